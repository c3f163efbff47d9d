"""Refuses a result that cannot fit. Linux would grant the memory, and kill us as we filled it."""

import contextlib
import math
import os
from pathlib import Path

ALWAYS_FITS = 1 << 27
_BYTES_PER_PAIR = 60  # With the arrays that callers make of them.

_ROOT = Path("/")
# By controller (none in v2): the file with the limit, and the field with the memory that is in use.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def check_matrix_fits(rows: int, columns: int, itemsize: int) -> None:
    size = rows * columns * itemsize
    if size > ALWAYS_FITS and size > (memory := memory_limit()):
        raise MemoryError(
            f"the overlaps of {rows:,} x {columns:,} boxes would take {size / 1e9:,.1f} GB, and "
            f"{memory / 1e9:,.1f} GB are free; pass a in slices, or paired=True for row by row"
        )


def most_pairs() -> int:
    return int(min(memory_limit() / _BYTES_PER_PAIR, 1 << 62))


def too_many_pairs(count: int) -> MemoryError:
    return MemoryError(
        f"over {count:,} pairs of boxes overlap, which is all that {memory_limit() / 1e9:,.1f} GB "
        "of free memory can hold; suppress more of them first"
    )


def memory_limit() -> float:
    """What this process can still get: the least that the machine, a cgroup or `ulimit` allows."""
    limits = [math.inf]  # Windows tells none of these, but refuses such an allocation by itself.
    for find in _physical, _available, _address_space, _cgroups:
        with contextlib.suppress(AttributeError, ImportError, OSError, ValueError):
            limits.append(find())
    return min(limits)


def _physical() -> float:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _available() -> float:
    return 1024 * _fields("/proc/meminfo").get("MemAvailable:", math.inf)


def _address_space() -> float:
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return math.inf
    return limit - 1024 * _fields("/proc/self/status").get("VmSize:", 0)


def _cgroups() -> float:
    """A limit may be set on this process's group or on any above it, in cgroup v1 or v2."""
    free = [math.inf]
    for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller in _CGROUP_FILES:
            limit_file, used_field = _CGROUP_FILES[controller]
            for place in Path(group), *Path(group).parents:
                folder = f"/sys/fs/cgroup/{controller}{place}"
                with contextlib.suppress(OSError, ValueError):  # No such folder here, or "max".
                    limit = int((_ROOT / folder[1:] / limit_file).read_text())
                    free.append(limit - _fields(f"{folder}/memory.stat").get(used_field, 0))
    return min(free)


def _fields(path: str) -> dict[str, float]:
    lines = (line.split() for line in (_ROOT / path[1:]).read_text().splitlines())
    return {words[0]: int(words[1]) for words in lines if words[1:] and words[1].isdecimal()}
