"""Compiled kernels on disk: one checksummed file each, named by a hash of all that went into it.

Numba's own cache does not suit an installed library. Processes race on its index, it misses changes
in other source files, it will not read a read-only folder, and it loads a damaged file.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import numba
from numba.misc.appdirs import user_cache_dir

from boxcull import __version__

_CHECKSUM_BYTES = 32
_TABLES = "boxcull", "boxcull._shapes"  # These only list other modules, and hold no kernel code.
_IMPORT = re.compile(r"^from (boxcull\S*) import (\([^)]*\)|.*)", re.MULTILINE)


def folders() -> list[Path]:
    """Each is searched in turn, and the first that is writable receives new kernels."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "boxcull")]
    return [Path(__file__).with_name("__pycache__"), Path(user_cache_dir("boxcull", False))]


def entry_name(function: str, modules: Iterable[str], identity: str) -> str:
    sources = [source_digest(module) for module in sorted(modules)]
    key = repr(
        (function, sources, identity, sys.implementation.cache_tag, getattr(sys, "abiflags", ""))
    )
    return f"{function.strip('_')}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"


def load(name: str) -> bytes | None:
    """None unless a folder holds the whole entry. The caller then compiles, and replaces it."""
    for folder in folders():
        with contextlib.suppress(OSError):
            stored = (folder / name).read_bytes()
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, payload):
                return payload
    return None


def save(name: str, payload: bytes) -> None:
    """A full or read-only disk is no reason to withhold the caller's answer."""
    for folder in folders():
        draft = folder / f"{name}.{os.urandom(8).hex()}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(name, payload) + payload)
            draft.replace(folder / name)
            return
        except OSError:
            with contextlib.suppress(OSError):
                draft.unlink()


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def source_digest(module: str) -> str:
    """A hash of a module's source, and of all of ours that it imports.

    Kernels ask for it on import, before an upgrade can replace the files.
    """
    digests, waiting = {}, [module]
    while waiting:
        name = waiting.pop()
        if name in sys.modules and name not in digests and name not in _TABLES:
            digests[name], imports = _read(name)
            waiting += imports
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


@functools.cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """An install without source, such as a frozen program, has only the version to go by."""
    loader = sys.modules[module].__loader__
    source = getattr(loader, "get_source", lambda _: None)(module) or __version__
    imports = [
        imported
        for parent, names in _IMPORT.findall(source)
        for imported in (parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names)))
    ]
    return hashlib.sha256(source.encode()).digest(), imports
