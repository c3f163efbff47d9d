"""What is refused before it is parsed."""

import errno
from pathlib import Path

from boxcull._errors import InputError
from boxcull._memory import memory_limit

MOST_COLUMNS = 2000
LONGEST_LINE = 1 << 20
DEEPEST = 100
_SHARE_OF_MEMORY = 10  # Parsed, a file takes several times its size.


def check_files(*paths: Path) -> None:
    for path in paths:
        if not path.is_file():
            path.stat()  # Says if it is missing.
            raise OSError(errno.EINVAL, "it is not an ordinary file", str(path))
    check_size(sum(path.stat().st_size for path in paths))


def check_size(size: int, share: int = _SHARE_OF_MEMORY) -> None:
    if size > (most := memory_limit() / share):
        raise InputError(
            f"it holds {size / 1e9:,.1f} GB, and the limit is {most / 1e9:,.1f} GB, 1/{share} of "
            "this machine's memory; split it by image, or suppress it as Parquet on Dask"
        )


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"it has {columns:,} columns, and the limit is {MOST_COLUMNS:,}")


def check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise InputError(f"it is nested more than {DEEPEST} deep, which is the limit")
