"""Working memory. Kernels allocate nothing; they carve arrays out of one buffer of bytes.

Python allocates that buffer once per call. Being one piece, it is reused by the allocator from call
to call, where many pieces would go back to the system and be faulted in again.
"""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_CACHE_LINE = 64


@intrinsic
def carve(_: Any, scratch: Any, count: Any, dtype: Any) -> Any:
    """An unset array of `count` elements from the front of `scratch`, and the rest of `scratch`."""
    array = types.Array(dtype.dtype, 1, "C")
    result = types.BaseTuple.from_types([array, scratch])

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def view(kind: Any, data: Any, length: Any) -> Any:
            made = context.make_array(kind)(context, builder)
            itemsize = cgutils.intp_t(context.get_abi_sizeof(made.data.type.pointee))
            data = builder.bitcast(data, made.data.type)
            populate_array(made, data, [length], [itemsize], itemsize, meminfo=None)
            return made

        buffer = context.make_array(scratch)(context, builder, values[0])
        address = builder.ptrtoint(buffer.data, cgutils.intp_t)
        padding = builder.and_(builder.neg(address), cgutils.intp_t(_CACHE_LINE - 1))
        piece = view(array, builder.gep(buffer.data, [padding]), values[1])
        used = builder.add(padding, builder.mul(piece.nitems, piece.itemsize))
        with builder.if_then(builder.icmp_unsigned(">", used, buffer.nitems), likely=False):
            context.call_conv.return_user_exc(builder, MemoryError, ("boxcull ran out of scratch",))
        rest = view(scratch, builder.gep(buffer.data, [used]), builder.sub(buffer.nitems, used))
        return context.make_tuple(builder, result, [piece._getvalue(), rest._getvalue()])

    return result(scratch, types.intp, dtype), emit
