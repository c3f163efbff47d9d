"""Eight numbers in a vector register, as a Numba type with the usual operators.

Left to itself, LLVM vectorises only long, plain loops; ours are short and stop early. These are
portable LLVM vectors: AVX on x86, NEON on Arm. A number beside `Lanes` fills all eight.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
Lanes: TypeAlias = Any  # To a type checker. To Numba, it is a LanesType.

_INT32 = ir.IntType(32)


class LanesType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, WIDTH))


_MASK = LanesType(types.boolean)


def _indices(values: Any) -> ir.Constant:
    values = list(values)
    return ir.Constant(ir.VectorType(_INT32, len(values)), values)


def _spread(builder: Any, value: ir.Value) -> ir.Value:
    blank = ir.Constant(ir.VectorType(value.type, WIDTH), ir.Undefined)
    first = builder.insert_element(blank, value, _INT32(0))
    return builder.shuffle_vector(first, blank, _indices([0] * WIDTH))


def _as_lanes(context: Any, builder: Any, value: ir.Value, given: Any, lanes: LanesType) -> Any:
    if isinstance(given, LanesType):
        return value
    return _spread(builder, context.cast(builder, value, given, lanes.dtype))


def call_llvm(builder: Any, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def _common(a: Any, b: Any) -> Any:
    """The type of an operation on `a` and `b`; None unless there are Lanes of just one type."""
    kinds = {kind for kind in (a, b) if isinstance(kind, LanesType)}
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

    @lower_builtin(function, LanesType, LanesType)
    @lower_builtin(function, LanesType, types.Number)
    @lower_builtin(function, types.Number, LanesType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        lanes = _common(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_lanes(context, builder, *pair, lanes) for pair in pairs))

    return function


def _comparison(function: Any, symbol: str) -> None:
    _binary(function, lambda builder, a, b: _compare(builder, symbol, a, b), _MASK)


def maximum(a: Lanes, b: Lanes) -> Lanes:
    """The greater in each lane; `b` where `a` is NaN."""


def minimum(a: Lanes, b: Lanes) -> Lanes:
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
        chosen = _as_lanes(context, builder, values[1], a, lanes)
        return builder.select(values[0], chosen, _as_lanes(context, builder, values[2], b, lanes))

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

    return LanesType(types.float64)(lanes), emit


# Between numbers and lanes


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """One number in every lane."""
    lanes = LanesType(types.unliteral(number))
    return lanes(lanes.dtype), lambda _, builder, __, values: _spread(builder, values[0])


@intrinsic
def counting_from(_: Any, start: Any) -> Any:
    """`start`, `start + 1` and so on, as uint32."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        return builder.add(_spread(builder, values[0]), _indices(range(WIDTH)))

    return LanesType(types.uint32)(types.uint32), emit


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
            result = builder.insert_element(result, number, _INT32(place))
        return result

    return lanes(lanes, types.UniTuple(types.int64, WIDTH)), emit


def _reduction(combine: Callable[..., ir.Value]) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> ir.Value:
        best = values[0]
        for half in (4, 2, 1):
            other = builder.shuffle_vector(best, best, _indices(i ^ half for i in range(WIDTH)))
            best = combine(builder, best, other)
        return builder.extract_element(best, _INT32(0))

    return intrinsic(lambda _, lanes: (lanes.dtype(lanes), emit))


greatest = _reduction(_greater)
total = _reduction(_add)


# Memory. Arrays are C-contiguous, and positions count elements as if they were flat.


def _address(context: Any, builder: Any, kind: Any, values: Any, count: int) -> Any:
    array, start = values[:2]
    view = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, start, view.nitems)
        cgutils.do_boundscheck(
            context, builder, builder.add(start, start.type(count - 1)), view.nitems
        )
    element = builder.gep(view.data, [start])
    return builder.bitcast(
        element, ir.VectorType(context.get_data_type(kind.dtype), count).as_pointer()
    )


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Eight elements from `start` on."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        return builder.load(_address(context, builder, array, values, WIDTH), align=1)

    return LanesType(array.dtype)(array, types.intp), emit


@intrinsic
def load_spread(_: Any, array: Any, position: Any) -> Any:
    """One element in every lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        single = builder.load(_address(context, builder, array, values, 1), align=1)
        return _spread(builder, builder.extract_element(single, _INT32(0)))

    return LanesType(array.dtype)(array, types.intp), emit


@intrinsic
def load_or_zero(_: Any, array: Any, start: Any) -> Any:
    """Like `load`, with zeros in the lanes that lie past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        vector = context.get_value_type(signature.return_type)
        size = context.make_array(array)(context, builder, values[0]).nitems
        left = builder.trunc(builder.sub(size, values[1]), _INT32)
        inside = builder.icmp_unsigned("<", _indices(range(WIDTH)), _spread(builder, left))
        address = builder.bitcast(_address(context, builder, array, values, 1), vector.as_pointer())
        name = f"llvm.masked.load.v{WIDTH}{vector.element.intrinsic_name}.p0"
        return call_llvm(builder, name, vector, address, _INT32(1), inside, vector(None))

    return LanesType(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write eight elements from `start` on."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector = _as_lanes(context, builder, values[2], lanes, LanesType(array.dtype))
        builder.store(vector, _address(context, builder, array, values, WIDTH), align=1)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def gather_columns(_: Any, table: Any, rows: Any) -> Any:
    """The four columns of eight rows of an (N, 4) array."""
    columns = types.UniTuple(LanesType(table.dtype), 4)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        parts = []
        for index in range(WIDTH):
            row = builder.zext(builder.extract_element(values[1], _INT32(index)), cgutils.intp_t)
            start = builder.mul(row, row.type(4))
            parts.append(
                builder.load(_address(context, builder, table, (values[0], start), 4), align=1)
            )
        # Pairing row i with row i + 4 keeps the shuffles that follow within 128-bit halves.
        a, b, c, d = (
            builder.shuffle_vector(parts[i], parts[i + 4], _indices(range(8))) for i in range(4)
        )

        def weave(p: ir.Value, q: ir.Value) -> list[ir.Value]:
            low = (0, 8, 1, 9, 4, 12, 5, 13)
            return [builder.shuffle_vector(p, q, _indices(i + by for i in low)) for by in (0, 2)]

        (ac_low, ac_high), (bd_low, bd_high) = weave(a, c), weave(b, d)
        return context.make_tuple(builder, columns, weave(ac_low, bd_low) + weave(ac_high, bd_high))

    return columns(table, rows), emit


@intrinsic
def nonzero_bytes(_: Any, array: Any, start: Any) -> Any:
    """A bit for each of the 64 bytes from `start` on, set unless the byte is 0."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        loaded = builder.load(_address(context, builder, array, values, 64), align=1)
        return builder.bitcast(
            builder.icmp_unsigned("!=", loaded, loaded.type(None)), ir.IntType(64)
        )

    return types.int64(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Ask for an element to be brought into the cache."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, values, 1), cgutils.voidptr_t)
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1)
        )

    return types.none(array, types.intp), emit
