"""Working memory. Kernels allocate nothing; they carve arrays out of one buffer of bytes.

Python allocates that buffer once per call. Being one piece, it is reused by the allocator from call
to call, where many pieces would go back to the system and be faulted in again.
"""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

FIXED_BYTES = 16_384  # What a kernel may carve beside its bytes per box: counters and padding.

_CACHE_LINE = 64
_BYTES = types.Array(types.uint8, 1, "C")


@intrinsic
def carve(_: Any, scratch: Any, count: Any, dtype: Any) -> Any:
    """An unset array of `count` elements from the front of `scratch`, and the rest of `scratch`."""
    array = types.Array(dtype.dtype, 1, "C")
    result = types.BaseTuple.from_types([array, scratch])

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        buffer = context.make_array(scratch)(context, builder, values[0])
        address = builder.ptrtoint(buffer.data, cgutils.intp_t)
        padding = builder.and_(builder.neg(address), cgutils.intp_t(_CACHE_LINE - 1))
        piece = _view(context, builder, array, builder.gep(buffer.data, [padding]), values[1])
        used = builder.add(padding, builder.mul(piece.nitems, piece.itemsize))
        with builder.if_then(builder.icmp_unsigned(">", used, buffer.nitems), likely=False):
            context.call_conv.return_user_exc(builder, MemoryError, ("boxcull ran out of scratch",))
        rest = _view(
            context,
            builder,
            scratch,
            builder.gep(buffer.data, [used]),
            builder.sub(buffer.nitems, used),
        )
        return context.make_tuple(builder, result, [piece._getvalue(), rest._getvalue()])

    return result(scratch, types.intp, dtype), emit


@intrinsic
def on_stack(_: Any, size: Any) -> Any:
    """Scratch of a small, constant size that lasts as long as the calling function."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        data = cgutils.alloca_once(builder, cgutils.int8_t, size.literal_value)
        return _view(context, builder, _BYTES, data, cgutils.intp_t(size.literal_value))._getvalue()

    return _BYTES(size), emit


def _view(context: Any, builder: Any, kind: Any, data: Any, length: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    itemsize = cgutils.intp_t(context.get_abi_sizeof(array.data.type.pointee))
    data = builder.bitcast(data, array.data.type)
    populate_array(array, data, [length], [itemsize], itemsize, meminfo=None)
    return array
