"""Single instructions on 64-bit numbers that Numba has no name for."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from boxcull._cpu.lanes import call_llvm

# Numba tests every signed index for being negative. Row numbers and positions fit in 32 bits.
unsigned: Any = np.uint32


def _zero_count(instruction: str) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        name = f"llvm.{instruction}.i64"
        return call_llvm(builder, name, values[0].type, values[0], cgutils.false_bit)

    return intrinsic(lambda _, number: (types.int64(types.int64), emit))


def _reinterpretation(source: types.Type, target: types.Type) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        return builder.bitcast(values[0], context.get_value_type(target))

    return intrinsic(lambda _, number: (target(source), emit))


trailing_zeros = _zero_count("cttz")
leading_zeros = _zero_count("ctlz")
float_to_bits = _reinterpretation(types.float64, types.int64)
bits_to_float = _reinterpretation(types.int64, types.float64)
