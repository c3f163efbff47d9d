"""What a kind of shape supplies: the members of `Shapes`, and bodies for the functions below."""

from typing import Any, Protocol, Self, TypeAlias

from llvmlite import ir
from numba.core import types
from numba.core.cgutils import pointer_add, unpack_tuple, voidptr_t
from numba.extending import intrinsic

from boxcull._cpu.jit import Array, Kernel, inlined
from boxcull._cpu.simd.blocks import Block
from boxcull._cpu.simd.vector import INT32, Vector, call_llvm


class Shapes(Protocol):
    """N shapes of one kind, as a named tuple. The class selects the code that is compiled."""

    @property
    def bounds(self) -> Array:
        """(N, 4) xyxy boxes. Shapes whose bounds do not intersect have no positive overlap."""

    def take(self, rows: Array | slice) -> Self:
        """The shapes in those rows."""


# `Shapes`, or for axis-aligned boxes a bare tuple of their fields; the bounds come first. An entry
# point takes either, and making a named tuple would add a tenth to a small call.
Fields: TypeAlias = Any


def follows_bounds(shapes: Shapes) -> bool:
    """Whether they promise no overlap above the IoU of the bounds, which lets indexes skip more."""
    return getattr(shapes, "follows_bounds", False)


def overlap(
    shapes: Shapes, a: Block, others: Shapes, b: Block, wanted: int, floor: float
) -> Vector:
    """The overlap of `a`, from `shapes`, with `b`, from `others`, lane by lane.

    Only lanes whose bit is set in `wanted` need be right. Where the overlap is not above `floor`
    (or 0, for metrics that cannot be negative), anything that is not above it will do, even NaN.
    """
    raise NotImplementedError("only compiled code can call this")


def layer_span(shapes: Shapes, row: int) -> tuple[float, float]:
    """Twice the centre, and the size, along a third axis that the grid cuts into layers.

    A layer for a shape of typical size is one unit thick.

    Needed only where `follows_bounds` can be true. Flat shapes give zeros.
    """
    raise NotImplementedError("only compiled code can call this")


@intrinsic
def extents_of(_: Any, shapes: Any) -> Any:
    """`bounds`, `depths` and whether there are any. Bare bounds stand for flat shapes.

    Solid shapes have (N, 4) `depths`, with a range along the third axis in columns 0 and 2.
    """
    fields = getattr(shapes, "fields", ())
    array, is_solid = shapes[0] if fields else shapes, "depths" in fields
    result = types.Tuple([array, array, types.boolean])

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bounds = builder.extract_value(values[0], 0) if fields else values[0]
        depths = builder.extract_value(values[0], fields.index("depths")) if is_solid else bounds
        flag = context.get_constant(types.boolean, is_solid)
        return context.make_tuple(builder, result, [bounds, depths, flag])

    return result(shapes), emit


@intrinsic
def prefetch_shape(_: Any, shapes: Any, row: Any) -> Any:
    """Prefetch a row of the two arrays that follow `bounds`, where a shape keeps its numbers."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        for kind, field in list(zip(shapes, unpack_tuple(builder, values[0]), strict=True))[1:3]:
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, field)
                stride = builder.extract_value(array.strides, 0)
                start = pointer_add(builder, array.data, builder.mul(values[1], stride), voidptr_t)
                for offset in (0, 64, 120)[: 1 if kind.ndim == 1 else 3]:
                    at, hints = pointer_add(builder, start, offset), map(INT32, (0, 3, 1))
                    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), at, *hints)

    return types.none(shapes, types.intp), emit


def write_shape(shapes: Shapes, row: int, values: Array) -> None:
    """Make one shape, and its bounds, from `values[row]`. For formats that are rows of numbers."""
    raise NotImplementedError("only compiled code can call this")


@Kernel
def write_shapes(shapes: Shapes, values: Array) -> None:
    for row in range(len(values)):
        write_shape(shapes, row, values)


@inlined
def write_span(bounds: Array, row: int, axis: int, centre: float, low: float, high: float) -> None:
    """Set bounds along one axis, a little outwards so that rounding keeps the shape inside."""
    margin = (abs(centre) + high - low) * 2 * epsilon_of(bounds)
    bounds[row, axis], bounds[row, axis + 2] = centre + low - margin, centre + high + margin


@inlined
def epsilon_of(values: Array) -> float:
    return 2.0**-23 if values.itemsize == 4 else 2.0**-52


def take_rows(shapes: Any, rows: Array | slice, *fields: str) -> Any:
    """A copy of `shapes` with only those rows of `fields`, which have a row per shape."""

    def taken(table: Array) -> Array:
        return table[rows] if isinstance(rows, slice) else table.take(rows, axis=0)

    return shapes._replace(**{field: taken(getattr(shapes, field)) for field in fields})
