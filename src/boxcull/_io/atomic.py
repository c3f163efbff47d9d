"""Writes a file or a folder whole, or not at all."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path at which to make a file or folder, which takes the place of `path` if all goes well.

    A folder replaces another only if it has a new version of everything in that one.
    """
    target = Path(path).resolve()  # So that a link is written through.
    check_writable(path)
    with tempfile.TemporaryDirectory(prefix=".boxcull-", dir=target.parent) as folder:
        draft, former = Path(folder, f"new{Path(path).suffix}"), Path(folder, "old")
        yield draft
        if target.exists():
            _check_nothing_is_lost(draft, target, str(path))
            shutil.copymode(target, draft)
        try:
            if target.is_dir():
                target.rename(former)
            draft.replace(target)
        finally:
            if former.exists() and not target.exists():
                former.rename(target)


def check_writable(path: str | os.PathLike[str]) -> None:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
    if not os.access(target.parent, os.W_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        raise PermissionError(errno.EACCES, "it may not be written", str(path))


def _check_nothing_is_lost(draft: Path, target: Path, shown: str) -> None:
    if not (target.is_dir() if draft.is_dir() else target.is_file()):
        kind = "folder" if draft.is_dir() else "file"
        raise FileExistsError(errno.EEXIST, f"it exists, and is not a {kind}", shown)
    for entry in target.iterdir() if target.is_dir() else ():
        if not (entry.is_file() and (draft / entry.name).is_file()):
            complaint = f"it holds {entry.name!r}, which would be lost; choose a new folder"
            raise FileExistsError(errno.EEXIST, complaint, shown)
