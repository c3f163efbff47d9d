"""`boxcull info`: what a bug report or a deployment check needs to know."""

import importlib.metadata
import importlib.util
import os
import platform
import warnings
from collections.abc import Iterator
from pathlib import Path

import boxcull
from boxcull._cli.terminal import messages, results, shown

_PACKAGES = ("numpy", "numba", "llvmlite", "torch", "triton")


def info() -> None:
    """Show the versions, the vector width, the kernel cache, and whether a GPU is used."""
    for heading, text in _facts():
        results.print(f"{heading:<10}{shown(text)}", soft_wrap=True)


def _facts() -> Iterator[tuple[str, str]]:
    from boxcull._cpu import disk_cache, target

    yield "boxcull", boxcull.__version__
    yield "Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for package in _PACKAGES:
        yield package, _version(package)
    yield "CPU", f"{target.level()}, {target.vector_bits()}-bit vectors"
    for folder in disk_cache.folders():
        yield "Cache", f"{folder} ({_cache_state(folder)})"
    for state in _gpu_states():
        yield "GPU", state


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _cache_state(folder: Path) -> str:
    sizes = [path.stat().st_size for path in folder.glob("*.kernel")]
    # A folder that is missing is made in the nearest one that exists.
    nearest = next(filter(os.path.exists, (folder, *folder.absolute().parents)))
    is_writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    access = "writable" if is_writable else "not writable"
    return f"kernels: {len(sizes):,}; {sum(sizes) / 1e6:.1f} MB; {access}"


def _gpu_states() -> Iterator[str]:
    from boxcull._gpu import guard, why_unused

    if (mode := guard.mode()) == "off":
        yield "not used: BOXCULL_GPU is off"
        return
    if importlib.util.find_spec("torch") is None:
        yield "not used: torch is not installed"
        return
    import torch

    if not torch.cuda.is_available():
        yield "not used: torch sees no CUDA device"
        return
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        # The cause is printed, so its warning would only repeat it.
        with messages.status(f"Checking {device}"), warnings.catch_warnings(action="ignore"):
            cause = why_unused(device)
        use = "calls of any size" if mode == "always" else "large calls"
        state = f"not used: {cause}" if cause else f"used for {use}; NMS agrees with the CPU"
        yield f"{device}, {torch.cuda.get_device_name(device)}: {state}"
