"""Between `Lanes` and arrays, which are C-contiguous. Positions count elements as if flat."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from boxcull._cpu.lanes import INT32, WIDTH, LanesType, call_llvm, emit_lanes, emit_spread, indices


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


def _row_address(context: Any, builder: Any, table: Any, values: Any, index: int) -> Any:
    row = builder.zext(builder.extract_element(values[1], INT32(index)), cgutils.intp_t)
    return _address(context, builder, table, (values[0], builder.mul(row, row.type(4))), 4)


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
        return emit_spread(builder, builder.extract_element(single, INT32(0)))

    return LanesType(array.dtype)(array, types.intp), emit


@intrinsic
def load_or_zero(_: Any, array: Any, start: Any) -> Any:
    """Like `load`, with zeros in the lanes that lie past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        vector = context.get_value_type(signature.return_type)
        size = context.make_array(array)(context, builder, values[0]).nitems
        left = builder.trunc(builder.sub(size, values[1]), INT32)
        inside = builder.icmp_unsigned("<", indices(range(WIDTH)), emit_spread(builder, left))
        address = builder.bitcast(_address(context, builder, array, values, 1), vector.as_pointer())
        name = f"llvm.masked.load.v{WIDTH}{vector.element.intrinsic_name}.p0"
        return call_llvm(builder, name, vector, address, INT32(1), inside, vector(None))

    return LanesType(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write eight elements from `start` on."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector = emit_lanes(context, builder, values[2], lanes, LanesType(array.dtype))
        builder.store(vector, _address(context, builder, array, values, WIDTH), align=1)

    return types.none(array, types.intp, lanes), emit


@intrinsic
def gather_columns(_: Any, table: Any, rows: Any) -> Any:
    """The four columns of eight rows of an (N, 4) array."""
    columns = types.UniTuple(LanesType(table.dtype), 4)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> ir.Value:
        parts = [
            builder.load(_row_address(context, builder, table, values, index), align=1)
            for index in range(WIDTH)
        ]
        # Pairing row i with row i + 4 keeps the shuffles that follow within 128-bit halves.
        a, b, c, d = (
            builder.shuffle_vector(parts[i], parts[i + 4], indices(range(8))) for i in range(4)
        )

        def weave(p: ir.Value, q: ir.Value) -> list[ir.Value]:
            low = (0, 8, 1, 9, 4, 12, 5, 13)
            return [builder.shuffle_vector(p, q, indices(i + by for i in low)) for by in (0, 2)]

        (ac_low, ac_high), (bd_low, bd_high) = weave(a, c), weave(b, d)
        return context.make_tuple(builder, columns, weave(ac_low, bd_low) + weave(ac_high, bd_high))

    return columns(table, rows), emit


@intrinsic
def scatter_columns(_: Any, table: Any, rows: Any, columns: Any) -> Any:
    """The reverse of `gather_columns`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        a, b, c, d = cgutils.unpack_tuple(builder, values[2])
        ab, cd = (builder.shuffle_vector(*pair, indices(range(16))) for pair in ((a, b), (c, d)))
        for index in range(WIDTH):
            row = builder.shuffle_vector(ab, cd, indices(range(index, 32, WIDTH)))
            builder.store(row, _row_address(context, builder, table, values, index), align=1)

    return types.none(table, rows, columns), emit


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
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))

    return types.none(array, types.intp), emit
