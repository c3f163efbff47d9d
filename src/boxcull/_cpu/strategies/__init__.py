"""Ways to find the boxes that a box may suppress. They differ in speed and never in the answer.

- `scan`: hard NMS against every box kept so far. Quickest while those are few.
- `spatial_hash`: hard NMS against the boxes of like size and place. Constant work per box.
- `sweep`: Soft-NMS; each kept box is compared with every box that is left.
- `tournament`: hard or Soft-NMS; each kept box sweeps only the leaves of a `bvh` that it reaches.
- `matrix`: Matrix NMS, on `neighbours`, which fusing and merging use too.
"""
