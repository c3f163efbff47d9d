"""The CPU backend: Numba kernels on plain arrays. It reports bad input and leaves the words to
`_inputs`.

A *shape* supplies bounds and overlap, a *strategy* finds the pairs worth measuring, and a *rule*
says what overlap does to a score. `engine` puts the three together for some images, and `batches`
deals the images out to threads.
"""

from boxcull._cpu.batches import suppress
from boxcull._cpu.claims import NO_MATCH, Claims, claim
from boxcull._cpu.clusters import cluster
from boxcull._cpu.conversion import as_integers, convert, converter
from boxcull._cpu.engine import prepare
from boxcull._cpu.lists import read_list
from boxcull._cpu.pairs import close_pairs
from boxcull._cpu.pairwise import matrix_filler, overlaps
from boxcull._cpu.plans import FEW
from boxcull._cpu.seams import join_objects, views_of_seams
from boxcull._cpu.shapes import as_shapes
from boxcull._cpu.sort import edges_of_runs, falling_order
from boxcull._cpu.yolo import decode, promising_anchors, to_photograph

__all__ = [
    "FEW",
    "NO_MATCH",
    "Claims",
    "as_integers",
    "as_shapes",
    "claim",
    "close_pairs",
    "cluster",
    "convert",
    "converter",
    "decode",
    "edges_of_runs",
    "falling_order",
    "join_objects",
    "matrix_filler",
    "overlaps",
    "prepare",
    "promising_anchors",
    "read_list",
    "suppress",
    "to_photograph",
    "views_of_seams",
]
