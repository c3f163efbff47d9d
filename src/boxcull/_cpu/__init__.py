"""The CPU backend: Numba kernels on plain arrays. It reports bad input and leaves the words to
`_inputs`.

A *shape* supplies bounds and overlap, a *strategy* finds the pairs worth measuring, and a *rule*
says what overlap does to a score. `engine` puts the three together for some images, and `batches`
deals the images out to threads.
"""

from boxcull._cpu.batches import compile_batch_kernels, suppress
from boxcull._cpu.conversion import convert
from boxcull._cpu.pairwise import overlaps
from boxcull._cpu.shapes import as_shapes

__all__ = ["as_shapes", "compile_batch_kernels", "convert", "overlaps", "suppress"]
