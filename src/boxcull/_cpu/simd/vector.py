"""A SIMD vector as a Numba type, with the usual operators.

Left to itself, LLVM vectorises only long, plain loops; ours are short and stop early. These are
portable LLVM vectors: AVX on x86, NEON on Arm. A number beside a `Vector` fills all its lanes.

A vector has `WIDTH` lanes, unless it was made to be `like` a wider one. Every lane takes the same
IEEE steps at any width, so the width never changes an answer.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
MAX_WIDTH = 16  # Buffers are padded by this much.
Vector: TypeAlias = Any  # To a type checker. To Numba, it is a VectorType.

INT32 = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, width: int = WIDTH) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype} x {width})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def indices(values: Any) -> ir.Constant:
    values = list(values)
    return ir.Constant(ir.VectorType(INT32, len(values)), values)


def emit_broadcast(builder: Any, value: ir.Value, width: int = WIDTH) -> ir.Value:
    blank = ir.Constant(ir.VectorType(value.type, width), ir.Undefined)
    first = builder.insert_element(blank, value, INT32(0))
    return builder.shuffle_vector(first, blank, indices([0] * width))


def emit_vector(context: Any, builder: Any, value: ir.Value, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    return emit_broadcast(builder, context.cast(builder, value, given, vector.dtype), vector.width)


def call_llvm(builder: Any, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def _common(a: Any, b: Any) -> Any:
    """The type of an operation on `a` and `b`; None unless there are vectors of just one type."""
    kinds = {kind for kind in (a, b) if isinstance(kind, VectorType)}
    return kinds.pop() if len(kinds) == 1 else None


# Operators


def _holds_integers(vector: ir.Value) -> bool:
    return isinstance(vector.type.element, ir.IntType)


def _add(builder: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    return (builder.add if _holds_integers(a) else builder.fadd)(a, b)


def _compare(builder: Any, symbol: str, a: ir.Value, b: ir.Value) -> ir.Value:
    return (builder.icmp_unsigned if _holds_integers(a) else builder.fcmp_ordered)(symbol, a, b)


def _selection(symbol: str) -> Callable[..., ir.Value]:
    """Emits `a if a <symbol> b else b`."""
    return lambda builder, a, b: builder.select(_compare(builder, symbol, a, b), a, b)


def _binary(function: Any, emit: Callable[..., ir.Value], result: Any = None) -> Any:
    @type_callable(function)
    def infer(_: Any) -> Any:
        return lambda a, b: (v := _common(a, b)) and VectorType(result or v.dtype, v.width)

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        vector = _common(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(emit_vector(context, builder, *pair, vector) for pair in pairs))

    return function


def _comparison(function: Any, symbol: str) -> None:
    _binary(function, lambda builder, a, b: _compare(builder, symbol, a, b), types.boolean)


def _extreme(function: Any, symbol: str) -> None:
    """It takes two numbers too: Numba compiles its own `min` and `max` anew for each use."""
    _binary(function, _selection(symbol))

    @type_callable(function)
    def infer(context: Any) -> Any:
        return lambda a, b: None if _common(a, b) else context.unify_types(a, b, types.int64)

    @lower_builtin(function, types.Number, types.Number)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        kind, pairs = signature.return_type, zip(values, signature.args, strict=True)
        a, b = (context.cast(builder, *pair, kind) for pair in pairs)
        compare = builder.icmp_signed if kind == types.int64 else builder.fcmp_ordered
        return builder.select(compare(symbol, a, b), a, b)


def maximum(a: Vector, b: Vector) -> Vector:
    """The greater in each lane; `b` where `a` is NaN."""


def minimum(a: Vector, b: Vector) -> Vector:
    """The lesser in each lane; `b` where `a` is NaN."""


_extreme(maximum, ">")
_extreme(minimum, "<")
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
    vector = _common(a, b)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        chosen = emit_vector(context, builder, values[1], a, vector)
        return builder.select(
            values[0], chosen, emit_vector(context, builder, values[2], b, vector)
        )

    return vector(mask, a, b), emit


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        name = f"llvm.fabs.v{vector.width}{values[0].type.element.intrinsic_name}"
        return call_llvm(builder, name, values[0].type, values[0])

    return vector(vector), emit


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """The same values in float64."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return builder.fpext(values[0], ir.VectorType(ir.DoubleType(), vector.width))

    return VectorType(types.float64, vector.width)(vector), emit


# Between numbers and vectors


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """One number in every lane."""
    vector = VectorType(types.unliteral(number))
    return vector(vector.dtype), lambda _, builder, __, values: emit_broadcast(builder, values[0])


@intrinsic
def broadcast_like(_: Any, number: Any, like: Any) -> Any:
    vector = VectorType(types.unliteral(number), like.width)

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return emit_broadcast(builder, values[0], like.width)

    return vector(vector.dtype, like), emit


@intrinsic
def width_of(_: Any, vector: Any) -> Any:
    return types.intp(vector), lambda *_: cgutils.intp_t(vector.width)


@intrinsic
def counting_from(_: Any, start: Any) -> Any:
    """`start`, `start + 1` and so on, as uint32."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return builder.add(emit_broadcast(builder, values[0]), indices(range(WIDTH)))

    return VectorType(types.uint32)(types.uint32), emit


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    """The number in one lane."""
    return vector.dtype(vector, index), lambda _, builder, __, values: builder.extract_element(
        *values
    )


@intrinsic
def with_lane(_: Any, vector: Any, index: Any, number: Any) -> Any:
    """A copy with the number in one lane replaced."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return builder.insert_element(values[0], values[2], values[1])

    return vector(vector, index, vector.dtype), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def shuffled(_: Any, vector: Any, pattern: Any) -> Any:
    """Lane i takes the number in lane `pattern[i]`. A constant pattern becomes one instruction."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        result = values[0]
        for place, source in enumerate(cgutils.unpack_tuple(builder, values[1])):
            number = builder.extract_element(values[0], source)
            result = builder.insert_element(result, number, INT32(place))
        return result

    return vector(vector, types.UniTuple(types.int64, WIDTH)), emit


def _reduction(combine: Callable[..., ir.Value]) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        best = values[0]
        while (half := best.type.count // 2) > 0:
            halves = (indices(range(start, start + half)) for start in (0, half))
            best = combine(builder, *(builder.shuffle_vector(best, best, h) for h in halves))
        return builder.extract_element(best, INT32(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), emit))


reduce_max = _reduction(_selection(">"))
total = _reduction(_add)
