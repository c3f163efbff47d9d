import os
import sys

from benchmarks import (
    cluster,
    commands,
    dropins,
    everyday,
    records,
    scale,
    shapes,
    start,
    tuning,
    wide,
)

SUITES = {
    suite.__name__: suite
    for suite in (
        everyday.nms,
        everyday.small,
        everyday.soft,
        everyday.iou,
        scale.crowds,
        scale.millions,
        scale.floods,
        scale.unbounded,
        scale.batch,
        shapes.rotated,
        shapes.masks,
        shapes.spans,
        records.yolo,
        records.fuse,
        records.tiles,
        wide.wide,
        dropins.dropins,
        tuning.tune,
        commands.commands,
        start.start,
    )
}

USUAL = list(SUITES)
SUITES["cluster"] = cluster.cluster  # Takes minutes, so it runs only by name.

if not set(sys.argv[1:]) <= set(SUITES):
    sys.exit(f"The suites are: {', '.join(SUITES)}")
os.environ["BOXCULL_NUM_THREADS"] = "1"
for name in sys.argv[1:] or USUAL:
    SUITES[name]()
