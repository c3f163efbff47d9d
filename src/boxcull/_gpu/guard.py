"""Decides whether kernels may run on a device, and keeps their failures from the caller."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from boxcull._errors import InputError, warn

Result = TypeVar("Result")

_OLDEST_TRITON = (3, 6)
_OLDEST_GPU = (8, 0)

unused: dict[Any, str] = {}  # Each device on which no kernel will run, and why.


def mode() -> str:
    """BOXCULL_GPU, read on every call so that a program can change it."""
    setting = os.environ.get("BOXCULL_GPU") or "auto"
    if setting not in ("auto", "off", "always"):
        raise InputError(f"BOXCULL_GPU must be auto, off or always, not {setting!r}")
    return setting


def run(device: Any, work: Callable[[], Result]) -> Result | None:
    """Do the `work` on `device`. None leaves the call to the CPU.

    Kernels write only to memory that the call has allocated, so work that stops halfway has
    changed nothing.
    """
    torch = sys.modules["torch"]
    try:
        if (cause := _why_unsupported(device)) is None:
            with torch.cuda.device(-1 if device.index is None else device.index):
                return work()
        is_failure = mode() == "always"  # Otherwise a device without kernels is ordinary.
    except torch.cuda.OutOfMemoryError:
        return None  # The CPU needs little of the device's memory, and the next call may fit.
    except Exception as error:  # Triton passes on those of its compilers, the driver and the disk.
        cause, is_failure = f"{type(error).__name__}: {error}", True

    unused[device] = cause
    if is_failure:
        message = f"boxcull will copy from {device} to the CPU, as its kernels cannot run: {cause}"
        warn(RuntimeWarning(message))
    return None


@functools.cache
def _why_unsupported(device: Any) -> str | None:
    torch = sys.modules["torch"]
    if torch.version.hip:
        return "there are no kernels for ROCm"
    if (capability := torch.cuda.get_device_capability(device)) < _OLDEST_GPU:
        return "its compute capability is {}.{}, below {}.{}".format(*capability, *_OLDEST_GPU)
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    version = importlib.import_module("triton").__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_TRITON:
        return "Triton {} is older than {}.{}".format(version, *_OLDEST_TRITON)
    return None
