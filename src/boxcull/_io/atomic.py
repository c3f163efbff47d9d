"""Writes a file or a folder whole, or not at all."""

import contextlib
import errno
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path at which to make a file or folder, which takes the place of `path` if all goes well.

    A folder replaces another only if it has a new version of everything in that one.
    """
    check_writable(path)
    target = Path(os.path.realpath(path))  # So that a link is written through.
    # Not from `tempfile`: on Windows, a file keeps such a folder's private permissions.
    folder = target.parent / f".boxcull-{secrets.token_hex(6)}"
    draft, former = folder / f"new{Path(path).suffix}", folder / "old"
    with _unwinding_on_sigterm():
        try:
            folder.mkdir()
            yield draft
            if target.exists():
                _check_nothing_is_lost(draft, target, str(path))
                shutil.copymode(target, draft)
            if target.is_dir():
                target.rename(former)
            draft.replace(target)
        except OSError as error:
            if str(error.filename).startswith(str(draft)):
                error.filename = str(path) + str(error.filename).removeprefix(str(draft))
            raise
        finally:
            if former.exists() and not target.exists():
                former.rename(target)
            shutil.rmtree(folder, ignore_errors=True)


def check_writable(path: str | os.PathLike[str]) -> None:
    with contextlib.suppress(FileNotFoundError):
        Path(path).stat()  # Raises for a loop of links, or a name that is too long.
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
    if not all(os.access(some, os.W_OK) for some in (target.parent, target) if some.exists()):
        raise PermissionError(errno.EACCES, "it may not be written", str(path))


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends the process at once, which would leave the draft behind."""

    def stop(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _check_nothing_is_lost(draft: Path, target: Path, shown: str) -> None:
    if not (target.is_dir() if draft.is_dir() else target.is_file()):
        kind = "folder" if draft.is_dir() else "file"
        raise FileExistsError(errno.EEXIST, f"it exists, and is not a {kind}", shown)
    for entry in target.rglob("*") if target.is_dir() else ():
        name = entry.relative_to(target)
        if not ((draft / name).is_dir() if entry.is_dir() else (draft / name).is_file()):
            complaint = f"it holds {str(name)!r}, which would be lost; choose a new folder"
            raise FileExistsError(errno.EEXIST, complaint, shown)
