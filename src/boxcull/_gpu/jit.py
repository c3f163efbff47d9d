"""How every kernel is compiled and launched."""

import inspect
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

import triton  # type: ignore[import-untyped]

tl: Any = triton.language

# Triton evaluates annotations, and accepts only its own types there.
Pointer: TypeAlias = tl.tensor
Value: TypeAlias = tl.tensor  # One number, or a vector of them.
Bundle: TypeAlias = tl.tuple  # A tuple of pointers or of values.
Bits: TypeAlias = tl.int64  # A float64 on its way to a kernel: see `to_bits`.

inlined: Callable[[Callable[..., Any]], Callable[..., Any]] = triton.jit

INFINITY = tl.constexpr(float("inf"))


def kernel(warps: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Make a function launchable as `function(programs, *arguments)`."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        # Left alone, Triton compiles again for each size or address that 16 divides.
        variables = [
            name
            for name, parameter in inspect.signature(function).parameters.items()
            if parameter.annotation is not tl.constexpr
        ]
        jitted = triton.jit(function, do_not_specialize=variables)

        def launch(programs: int, *arguments: Any) -> None:
            # A fused multiply-add rounds once where the CPU rounds twice.
            jitted[(programs,)](*arguments, num_warps=warps, num_stages=1, enable_fp_fusion=False)

        return launch

    return decorate


def to_bits(number: float) -> int:
    """Triton narrows a Python float to float32, so a float64 travels as an integer."""
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


@inlined
def from_bits(bits: Value) -> Value:
    return bits.to(tl.int64).to(tl.float64, bitcast=True)


@inlined
def any_of(mask: Value) -> Value:
    return tl.max(mask.to(tl.int32)) > 0
