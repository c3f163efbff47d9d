"""Work on the bits of 64-bit numbers that Numba has no name for."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from boxcull._cpu.jit import Array, inlined
from boxcull._cpu.simd.memory import load, store
from boxcull._cpu.simd.vector import WIDTH, call_llvm

# Numba tests every signed index for being negative. Row numbers and positions fit in 32 bits.
unsigned: Any = np.uint32


def _count(instruction: str, *flags: ir.Value) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        name = f"llvm.{instruction}.i64"
        return call_llvm(builder, name, values[0].type, values[0], *flags)

    return intrinsic(lambda _, number: (types.int64(types.int64), emit))


def _reinterpretation(source: types.Type, target: types.Type) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        return builder.bitcast(values[0], context.get_value_type(target))

    return intrinsic(lambda _, number: (target(source), emit))


trailing_zeros = _count("cttz", cgutils.false_bit)
leading_zeros = _count("ctlz", cgutils.false_bit)
count_ones = _count("ctpop")
float_to_bits = _reinterpretation(types.float64, types.int64)
bits_to_float = _reinterpretation(types.int64, types.float64)

# For each byte: the places of its set bits, and then of the others.
_PLACES = np.argsort(~np.arange(256)[:, None] >> np.arange(WIDTH) & 1, kind="stable").astype(
    np.uint32
)


@inlined
def list_set_bits(numbers: Array, count: int, base: int, byte: int) -> int:
    """Append `base + i` for each set bit i, and return the new count. Needs room for eight."""
    store(numbers, count, load(_PLACES, byte * WIDTH) + base)
    return count + count_ones(byte)
