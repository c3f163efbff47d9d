"""The allowances for rounding that make every index find the same pairs as brute force.

An index skips a pair when a bound on its overlap is below the threshold. Bound and overlap are
rounded differently, so the threshold is first multiplied by one of these. A test that feeds
another must allow more than it: GPU_TILE < MATCHING < INDEX < PROJECTION < 1.
"""

# A 3-D pair overlaps only if its 2-D projections pass this. It is stricter than INDEX, so no
# index drops a pair that would pass, even where volumes underflow.
PROJECTION = 0.99995

# For the spatial hash, the BVH and the test of a region's bounds. A float32 IoU is off by a few
# parts in ten million, and this is hundreds of times that.
INDEX = 0.9999

# COCO's matching measures xywh boxes by its own steps, among pairs that an index found on corners.
MATCHING = 0.999

# For the bound between two tiles of boxes on the GPU. Being generous there costs only a few more
# exact tests.
GPU_TILE = 0.99
