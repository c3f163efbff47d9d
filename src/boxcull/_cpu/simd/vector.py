"""Eight numbers in a vector register, as a Numba type with the usual operators.

Left to itself, LLVM vectorises only long, plain loops; ours are short and stop early. These are
portable LLVM vectors: AVX on x86, NEON on Arm. A number beside `Vector` fills all eight.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
Vector: TypeAlias = Any  # To a type checker. To Numba, it is a LanesType.

INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: VectorType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, WIDTH))


_MASK = VectorType(types.boolean)


def indices(values: Any) -> ir.Constant:
    values = list(values)
    return ir.Constant(ir.VectorType(INT32, len(values)), values)


def emit_broadcast(builder: Any, value: ir.Value) -> ir.Value:
    blank = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    first = builder.insert_element(blank, value, INT32(0))
    return builder.shuffle_vector(first, blank, indices([0] * WIDTH))


def emit_vector(context: Any, builder: Any, value: ir.Value, given: Any, lanes: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    return emit_broadcast(builder, context.cast(builder, value, given, lanes.dtype))


def call_llvm(builder: Any, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def _common(a: Any, b: Any) -> Any:
    """The type of an operation on `a` and `b`; None unless there are Lanes of just one type."""
    kinds = {kind for kind in (a, b) if isinstance(kind, VectorType)}
    return kinds.pop() if len(kinds) == 1 else None


# Operators


def _holds_integers(vector: ir.Value) -> bool:
    return isinstance(vector.type.element, ir.IntType)


def _add(builder: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    return (builder.add if _holds_integers(a) else builder.fadd)(a, b)


def _compare(builder: Any, symbol: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return (builder.icmp_unsigned if _holds_integers(a) else builder.fcmp_ordered)(symbol, a, b)


def _greater(builder: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(_compare(builder, ">", a, b), a, b)


def _binary(function: Any, emit: Callable[..., ir.Value], result: Any = None) -> Any:
    @type_callable(function)
    def infer(_: Any) -> Any:
        return lambda a, b: _common(a, b) and (result or _common(a, b))

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        lanes = _common(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(emit_vector(context, builder, *pair, lanes) for pair in pairs))

    return function


def _comparison(function: Any, symbol: str) -> None:
    _binary(function, lambda builder, a, b: _compare(builder, symbol, a, b), _MASK)


def maximum(a: Vector, b: Vector) -> Vector:
    """The greater in each lane; `b` where `a` is NaN."""


def minimum(a: Vector, b: Vector) -> Vector:
    """The lesser in each lane; `b` where `a` is NaN."""


_binary(maximum, _greater)
_binary(minimum, lambda builder, a, b: builder.select(_compare(builder, "<", a, b), a, b))
_binary(operator.add, _add)
_binary(operator.sub, ir.IRBuilder.fsub)
_binary(operator.mul, ir.IRBuilder.fmul)
_binary(operator.truediv, ir.IRBuilder.fdiv)
_binary(operator.and_, ir.IRBuilder.and_)
_binary(operator.or_, ir.IRBuilder.or_)
_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.gt, ">")
_comparison(operator.ge, ">=")
_comparison(operator.eq, "==")


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` in the lanes of the mask, `b` in the others."""
    lanes = _common(a, b)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        chosen = emit_vector(context, builder, values[1], a, lanes)
        return builder.select(values[0], chosen, emit_vector(context, builder, values[2], b, lanes))

    return lanes(mask, a, b), emit


@intrinsic
def absolute(_: Any, lanes: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        name = f"llvm.fabs.v{WIDTH}{values[0].type.element.intrinsic_name}"
        return call_llvm(builder, name, values[0].type, values[0])

    return lanes(lanes), emit


@intrinsic
def widen(_: Any, lanes: Any) -> Any:
    """The same values in float64."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return builder.fpext(values[0], ir.VectorType(ir.DoubleType(), WIDTH))

    return VectorType(types.float64)(lanes), emit


# Between numbers and lanes


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """One number in every lane."""
    lanes = VectorType(types.unliteral(number))
    return lanes(lanes.dtype), lambda _, builder, __, values: emit_broadcast(builder, values[0])


@intrinsic
def counting_from(_: Any, start: Any) -> Any:
    """`start`, `start + 1` and so on, as uint32."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return builder.add(emit_broadcast(builder, values[0]), indices(range(WIDTH)))

    return VectorType(types.uint32)(types.uint32), emit


@intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    """The number in one lane."""
    return lanes.dtype(lanes, index), lambda _, builder, __, values: builder.extract_element(
        *values
    )


@intrinsic
def with_lane(_: Any, lanes: Any, index: Any, number: Any) -> Any:
    """A copy with the number in one lane replaced."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return builder.insert_element(values[0], values[2], values[1])

    return lanes(lanes, index, lanes.dtype), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return builder.zext(builder.bitcast(values[0], ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def shuffled(_: Any, lanes: Any, pattern: Any) -> Any:
    """Lane i takes the number in lane `pattern[i]`. A constant pattern becomes one instruction."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        result = values[0]
        for place, source in enumerate(cgutils.unpack_tuple(builder, values[1])):
            number = builder.extract_element(values[0], source)
            result = builder.insert_element(result, number, INT32(place))
        return result

    return lanes(lanes, types.UniTuple(types.int64, WIDTH)), emit


def _reduction(combine: Callable[..., ir.Value]) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        best = values[0]
        for half in (4, 2, 1):
            other = builder.shuffle_vector(best, best, indices(i ^ half for i in range(WIDTH)))
            best = combine(builder, best, other)
        return builder.extract_element(best, INT32(0))

    return intrinsic(lambda _, lanes: (lanes.dtype(lanes), emit))


reduce_max = _reduction(_greater)
total = _reduction(_add)
