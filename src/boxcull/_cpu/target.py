"""The instruction-set level that kernels are compiled for.

A level, unlike a model of processor, is shared by many machines, so a warm cache can travel.
"""

import functools
import os
import platform

from llvmlite.binding import get_host_cpu_features

from boxcull._errors import InputError

# The x86-64 psABI's levels, and the features that each adds. LLVM knows them by these names.
_X86_LEVELS = {
    "x86-64": "",
    "x86-64-v2": "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
LEVELS = list(_X86_LEVELS) if platform.machine().lower() in ("x86_64", "amd64") else ["generic"]

# Set by `warm_up` in a process that compiles for another level, and runs no kernel.
CROSS_COMPILING = "_BOXCULL_COMPILE_FOR"


@functools.cache
def level() -> str:
    """The highest that this processor has, or a lower one that BOXCULL_CPU_LEVEL names."""
    if CROSS_COMPILING in os.environ:
        return os.environ[CROSS_COMPILING]
    usable = LEVELS[:1]
    for name in LEVELS[1:]:
        if not all(map(get_host_cpu_features().get, _X86_LEVELS[name].split())):
            break
        usable.append(name)
    chosen = os.environ.get("BOXCULL_CPU_LEVEL") or usable[-1]
    if chosen not in usable:
        problem = f"must be one of {', '.join(usable)} on this processor, not {chosen!r}"
        raise InputError(f"BOXCULL_CPU_LEVEL {problem}")
    return chosen


def vector_bits() -> int:
    return {"x86-64-v4": 512, "x86-64-v3": 256}.get(level(), 128)
