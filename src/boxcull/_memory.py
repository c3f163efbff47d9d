"""Refuses a result that cannot fit. Linux would grant the memory, and kill us as we filled it."""

import contextlib
import math
import os
from pathlib import Path

ALWAYS_FITS = 1 << 27
_BYTES_PER_PAIR = 120  # With the arrays that voting makes of them.


def check_matrix_fits(rows: int, columns: int, itemsize: int) -> None:
    size = rows * columns * itemsize
    if size > ALWAYS_FITS and size > (memory := memory_limit()):
        raise MemoryError(
            f"the overlaps of {rows:,} x {columns:,} boxes would take {size / 1e9:,.1f} GB, and "
            f"there are {memory / 1e9:,.1f} GB; pass a in slices, or paired=True for row by row"
        )


def check_pairs_fit(count: int) -> None:
    size = count * _BYTES_PER_PAIR
    if size > ALWAYS_FITS and size > (memory := memory_limit()):
        raise MemoryError(
            f"{count:,} pairs of boxes overlap, which would take {size / 1e9:,.1f} GB, and there "
            f"are {memory / 1e9:,.1f} GB; suppress more of them first"
        )


def memory_limit() -> float:
    """The machine's memory, or the container's where that is less."""
    limit = math.inf  # Windows has no sysconf, but refuses such an allocation by itself.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return limit
