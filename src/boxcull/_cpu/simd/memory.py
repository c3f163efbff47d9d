"""Vector loads and stores. Arrays are C-contiguous, and positions count elements as if flat."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from boxcull._cpu.simd.vector import (
    INT32,
    WIDTH,
    VectorType,
    call_llvm,
    emit_broadcast,
    emit_vector,
    indices,
)


def address(context: Any, builder: Any, kind: Any, values: Any, count: int) -> Any:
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
        return builder.load(address(context, builder, array, values, WIDTH), align=1)

    return VectorType(array.dtype)(array, types.intp), emit


@intrinsic
def load_like(_: Any, array: Any, start: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        return builder.load(address(context, builder, array, values, like.width), align=1)

    return VectorType(array.dtype, like.width)(array, types.intp, like), emit


@intrinsic
def load_or_zero(_: Any, array: Any, start: Any) -> Any:
    """Like `load`, with zeros in the lanes that lie past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        vector = context.get_value_type(signature.return_type)
        size = context.make_array(array)(context, builder, values[0]).nitems
        inside = _first_lanes(builder, builder.sub(size, values[1]), WIDTH)
        place = builder.bitcast(address(context, builder, array, values, 1), vector.as_pointer())
        name = f"llvm.masked.load.v{WIDTH}{vector.element.intrinsic_name}.p0"
        return call_llvm(builder, name, vector, place, INT32(1), inside, vector(None))

    return VectorType(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write a vector from `start` on, or a number `WIDTH` times."""
    kind = VectorType(array.dtype, getattr(lanes, "width", WIDTH))

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector = emit_vector(context, builder, values[2], lanes, kind)
        builder.store(vector, address(context, builder, array, values, kind.width), align=1)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def store_first(_: Any, array: Any, start: Any, vector: Any, count: Any) -> Any:
    """Like `store`, of the first `count` lanes only."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        kind = values[2].type
        inside = _first_lanes(builder, values[3], kind.count)
        place = builder.bitcast(address(context, builder, array, values, 1), kind.as_pointer())
        name = f"llvm.masked.store.v{kind.count}{kind.element.intrinsic_name}.p0"
        call_llvm(builder, name, ir.VoidType(), values[2], place, INT32(1), inside)

    return types.none(array, types.intp, vector, types.intp), emit


def _first_lanes(builder: Any, count: ir.Value, width: int) -> ir.Value:
    count = emit_broadcast(builder, builder.trunc(count, INT32), width)
    return builder.icmp_unsigned("<", indices(range(width)), count)


def _transposed(builder: Any, a: Any, b: Any, c: Any, d: Any) -> list[ir.Value]:
    """Each group of four lanes as a 4 x 4 matrix, so that no shuffle leaves its group."""
    width = a.type.count
    low = [group + i for group in range(0, width, 4) for i in (0, width, 1, width + 1)]

    def interleave(p: ir.Value, q: ir.Value) -> list[ir.Value]:
        return [builder.shuffle_vector(p, q, indices(i + by for i in low)) for by in (0, 2)]

    (ac_low, ac_high), (bd_low, bd_high) = interleave(a, c), interleave(b, d)
    return interleave(ac_low, bd_low) + interleave(ac_high, bd_high)


@intrinsic
def gather_columns(_: Any, table: Any, rows: Any) -> Any:
    """The four columns of some rows of an (N, 4) array."""
    columns = types.UniTuple(VectorType(table.dtype, rows.width), 4)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        parts = []
        for index in range(rows.width):
            row = builder.zext(builder.extract_element(values[1], INT32(index)), cgutils.intp_t)
            start = values[0], builder.mul(row, row.type(4))
            parts.append(builder.load(address(context, builder, table, start, 4), align=1))
        joined = (_concatenated(builder, parts[i::4]) for i in range(4))
        return context.make_tuple(builder, columns, _transposed(builder, *joined))

    return columns(table, rows), emit


def _concatenated(builder: Any, parts: list[ir.Value]) -> ir.Value:
    while len(parts) > 1:
        both = indices(range(2 * parts[0].type.count))
        parts = [builder.shuffle_vector(*parts[i : i + 2], both) for i in range(0, len(parts), 2)]
    return parts[0]


@intrinsic
def load_or_last(_: Any, array: Any, start: Any, like: Any) -> Any:
    """Like `load_like`, with the last element in the lanes that lie past the array's end.

    It loads them one by one, which suits rows that will be gathered.
    """
    kind = VectorType(array.dtype, like.width)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        size = context.make_array(array)(context, builder, values[0]).nitems
        vector, last = context.get_value_type(kind)(None), builder.sub(size, size.type(1))
        for index in range(like.width):
            at = builder.add(values[1], size.type(index))
            at = builder.select(builder.icmp_signed("<", at, last), at, last)
            single = builder.load(address(context, builder, array, (values[0], at), 1), align=1)
            number = builder.extract_element(single, INT32(0))
            vector = builder.insert_element(vector, number, INT32(index))
        return vector

    return kind(array, types.intp, like), emit


@intrinsic
def load_columns(_: Any, table: Any, start: Any) -> Any:
    """Like `gather_columns`, of the eight rows from `start` on."""
    columns = types.UniTuple(VectorType(table.dtype), 4)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        a, b, c, d = (
            builder.load(at, align=1) for at in _pair_addresses(context, builder, table, values)
        )
        pairs = _halves(builder, a, c) + _halves(builder, b, d)
        return context.make_tuple(builder, columns, _transposed(builder, *pairs))

    return columns(table, types.intp), emit


@intrinsic
def store_columns(_: Any, table: Any, start: Any, columns: Any) -> Any:
    """The reverse of `load_columns`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        p, q, r, s = _transposed(builder, *cgutils.unpack_tuple(builder, values[2]))
        (a, c), (b, d) = _halves(builder, p, q), _halves(builder, r, s)
        for pair, at in zip(
            (a, b, c, d), _pair_addresses(context, builder, table, values), strict=True
        ):
            builder.store(pair, at, align=1)

    return types.none(table, types.intp, columns), emit


def _pair_addresses(context: Any, builder: Any, table: Any, values: Any) -> list[Any]:
    first = builder.mul(values[1], cgutils.intp_t(4))
    starts = (builder.add(first, cgutils.intp_t(WIDTH * pair)) for pair in range(4))
    return [address(context, builder, table, (values[0], start), WIDTH) for start in starts]


def _halves(builder: Any, p: Any, q: Any) -> list[ir.Value]:
    """Their lower halves together, and their upper ones."""
    low = (0, 1, 2, 3, 8, 9, 10, 11)
    return [builder.shuffle_vector(p, q, indices(i + by for i in low)) for by in (0, 4)]


@intrinsic
def nonzero_bytes(_: Any, array: Any, start: Any) -> Any:
    """A bit for each of the 64 bytes from `start` on, set unless the byte is 0."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        loaded = builder.load(address(context, builder, array, values, 64), align=1)
        return builder.bitcast(
            builder.icmp_unsigned("!=", loaded, loaded.type(None)), ir.IntType(64)
        )

    return types.int64(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Ask for an element to be brought into the cache."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        place = builder.bitcast(address(context, builder, array, values, 1), cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), place, INT32(0), INT32(3), INT32(1))

    return types.none(array, types.intp), emit
