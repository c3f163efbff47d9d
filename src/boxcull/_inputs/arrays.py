"""Between the caller's arrays and NumPy. torch is looked at only if the caller has imported it."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray  # By name, since Python cannot cache a look-up in NumPy's module.
from numpy.typing import NDArray

from boxcull._errors import InputError, Option
from boxcull._inputs.foreign import converter_for, wrong_type
from boxcull._inputs.lists import read_list

Array: TypeAlias = NDArray[Any]
ArrayLike: TypeAlias = Any  # A NumPy array, a torch tensor, a list, or anything with `__array__`.

FLOAT32, FLOAT64, INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)
# The precision that we compute in, for the usual dtypes.
_PRECISIONS = {np.dtype(code): FLOAT32 if code in "ef" else FLOAT64 for code in "efdbhilqBHILQ"}
SEQUENCES = list, tuple


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def first_tensor(a: ArrayLike, b: ArrayLike = None) -> Any:
    """The argument whose device the result goes to, or None if the result is NumPy."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", ())
    return a if isinstance(a, tensor) else b if isinstance(b, tensor) else None


def in_graph() -> bool:
    """Whether torch is tracing, compiling or exporting the call. torch must be loaded."""
    torch = sys.modules["torch"]
    recording: bool = torch.compiler.is_compiling() or torch._C._is_tracing()
    return recording


def _refuse_in_graph(name: str, torch: Any) -> None:
    """What NumPy computes would become a constant. `torch.compile` runs such code as it is."""
    if torch._C._is_tracing() or torch.compiler.is_exporting():
        raise InputError(
            "would become a constant of the graph that torch is recording; only nms, soft_nms, "
            "matrix_nms, iou and convert, on tensors, can be part of one",
            argument=name,
        )


def records_gradient(value: ArrayLike) -> bool:
    asks = getattr(value, "requires_grad", False)  # Quicker than `is_tensor`, so it goes first.
    return asks and is_tensor(value) and sys.modules["torch"].is_grad_enabled()


def refuse_gradient(**arguments: ArrayLike) -> None:
    for name, value in arguments.items():
        if records_gradient(value):
            problem = f"requires grad, but only axis-aligned boxes have one; pass {name}.detach()"
            raise InputError(problem, argument=name)


def to_device_of(tensor: Any, result: Array) -> ArrayLike:
    """`result` on the device of `tensor`, or as it is if there is none."""
    if tensor is None:
        return result
    wrapped = sys.modules["torch"].from_numpy(result)
    # CUDA has read pageable memory by the time the copy returns, so there is no need to wait.
    return wrapped if tensor.is_cpu else wrapped.to(tensor.device, non_blocking=tensor.is_cuda)


def take(values: ArrayLike, rows: Array) -> ArrayLike:
    """Those rows, which may count from the end. Plain indexing is several times as slow."""
    if type(values) is ndarray:
        return values.take(rows, axis=0)
    if not is_tensor(values):
        return values[rows]
    _refuse_in_graph("the choice of rows", sys.modules["torch"])
    return values[to_device_of(values, rows)]


def ragged_range(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each pair, one after another."""
    offsets = np.repeat(starts + lengths - lengths.cumsum(), lengths)
    numbers: Array = offsets + np.arange(len(offsets))
    return numbers


def cast_to(values: ArrayLike, dtype: Any) -> ArrayLike:
    if type(values) is ndarray or not is_tensor(values):
        return values.astype(dtype)
    return values.to(
        getattr(sys.modules["torch"], dtype.name) if isinstance(dtype, np.dtype) else dtype
    )


def viewed(value: ArrayLike) -> ArrayLike:
    """A plain tensor as a NumPy view, sooner than `as_numpy` gives one. Not for use `in_graph`."""
    if type(value) is sys.modules["torch"].Tensor:
        try:
            return value.numpy()
        except (TypeError, RuntimeError):  # It is on a GPU, requires grad, or is bfloat16.
            pass
    return value


def as_numpy(name: str, value: ArrayLike) -> Array:
    """A view where that is possible. bfloat16 tensors, which NumPy cannot hold, are widened."""
    if type(value) is ndarray:
        return value
    if is_tensor(value):
        torch = sys.modules["torch"]
        if type(value) is not torch.Tensor or torch._C._is_tracing():  # Export passes a subclass.
            _refuse_in_graph(name, torch)
        array: Array = (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)
        return array
    if value is None:
        raise TypeError(f"{name} must be an array, not None")
    if converter_for(value) not in (None, "from_frame"):
        raise wrong_type(name, "an array", value)
    if hasattr(value, "box_format"):
        raise TypeError(
            f"{name} must be an array, not a {type(value).__name__}; "
            "call its own method, such as detections.nms(0.5), or pass its .boxes"
        )
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise InputError("has masked entries; remove those rows or fill them in", argument=name)
    if isinstance(value, SEQUENCES) and "torch" in sys.modules:  # It may hold tensors.
        _refuse_in_graph(name, sys.modules["torch"])
    try:
        return np.asarray(value)
    except ValueError as error:
        problem = f"has rows of different lengths{_first_odd_row(value)}"
        raise InputError(problem, argument=name) from error
    except RuntimeError as error:
        raise TypeError(f"{name} is a list of tensors; join them with torch.stack") from error


def as_floats(name: str, value: ArrayLike) -> Array:
    """The numbers in the precision that we compute in: float32 for it and below, else float64."""
    if type(value) is ndarray and (precision := _PRECISIONS.get(value.dtype)) is not None:
        return value if value.dtype is precision else value.astype(precision, "C")
    if type(value) is list and (numbers := read_list(value, FLOAT64)) is not None:
        return numbers
    array, from_list = as_numpy(name, value), isinstance(value, SEQUENCES)
    dtype = array.dtype
    if dtype is FLOAT64 or (dtype is FLOAT32 and not from_list):
        return array
    is_float = dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")
    if not is_float and dtype.kind not in "iuO":
        raise TypeError(f"{name} must hold real numbers, not {dtype.name}")
    narrow = is_float and dtype.itemsize <= 4 and not from_list
    try:
        return array.astype(FLOAT32 if narrow else FLOAT64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from error


def working_precision(*tensors: Any) -> Any:
    """The torch dtype that `as_floats` would compute them in."""
    torch = sys.modules["torch"]
    is_narrow = all(each.is_floating_point() and each.dtype != torch.float64 for each in tensors)
    return torch.float32 if is_narrow else torch.float64


def check_paired(rows: int, others: int) -> None:
    if rows != others:
        problem = f" needs equal lengths, but a has {rows} and b has {others}"
        raise InputError(Option("paired", True), problem)


def check_one_per_box(name: str, values: Any, count: int) -> None:
    if values.ndim != 1:
        hint = "; flatten it" if np.prod(values.shape) == count else ""
        raise InputError(
            f"must have shape ({count},), not {tuple(values.shape)}{hint}", argument=name
        )
    if len(values) != count:
        raise InputError(
            f"has {len(values)} entries for {count} boxes; give one per box", argument=name
        )


def _first_odd_row(rows: Any) -> str:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    odd = next((i for i, length in enumerate(lengths) if length != lengths[0]), None)
    return "" if odd is None else f": row {odd} has {lengths[odd]}, and row 0 has {lengths[0]}"
