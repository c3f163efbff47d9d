"""Reads Python's lists of numbers, several times as fast as NumPy does.

It walks the objects through CPython's stable ABI, holding the GIL. It touches only plain lists,
tuples and numbers, so no Python code can run meanwhile. Anything else is left to NumPy.
"""

import functools
import sys
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy import empty

from boxcull._cpu.jit import Array, Kernel, step

# The types' addresses differ from process to process, so they cannot be compiled in.
_TYPES = np.array(
    [id(t) for t in (list, tuple, float, np.float32, np.float64, int, np.int32, np.int64)]
)
_LIST, _TUPLE, _FLOAT, _FLOAT32, _FLOAT64, _INT, _INT32, _INT64 = range(8)
_EXACT = 2**53
# Without the GIL, another thread could free a row while the kernel reads it.
_HAS_GIL = "free-threading" not in sys.version


def _c(name: str, result: Any, *arguments: Any) -> Any:
    return types.ExternalFunction(name, result(*arguments))


_OBJECT = types.intp
_length = _c("PyObject_Size", types.intp, _OBJECT)
_list_item = _c("PyList_GetItem", _OBJECT, _OBJECT, types.intp)
_tuple_item = _c("PyTuple_GetItem", _OBJECT, _OBJECT, types.intp)
_as_float = _c("PyFloat_AsDouble", types.float64, _OBJECT)
_as_int = _c("PyLong_AsLongLong", types.int64, _OBJECT)
_error = _c("PyErr_Occurred", _OBJECT)
_clear_error = _c("PyErr_Clear", types.void)


def read_list(values: list[Any], dtype: np.dtype[Any]) -> Array | None:
    """Numbers, or rows of them, as float64 or int64. None unless that is exactly what they are."""
    if not _HAS_GIL:
        return None
    first = values[0] if values else None
    width = len(first) if type(first) is list or type(first) is tuple else 0
    if width > 64:  # No row of ours is so long, and the others may not be.
        return None
    out = empty((len(values), width) if width else len(values), dtype)
    return out if _reader(dtype)(id(values), _TYPES, len(out), width, out.ravel()) else None


@functools.cache
def _reader(dtype: np.dtype[Any]) -> Any:
    return _read.entry_point(0, _TYPES, 0, 0, empty(0, dtype))


@functools.partial(Kernel, nogil=False)
def _read(values: int, known: Array, count: int, width: int, out: Array) -> bool:
    if _length(values) != count:
        return False
    for i in range(count if width else 1):
        row, numbers = (_list_item(values, i), out[i * width :][:width]) if width else (values, out)
        if not _read_numbers(row, known, numbers):
            return False
    return True


@step
def _read_numbers(row: int, known: Array, out: Array) -> bool:
    is_list, floats = _exact_type(row) == known[_LIST], out.dtype.type(0.5) > 0
    if not (is_list or _exact_type(row) == known[_TUPLE]) or _length(row) != len(out):
        return False
    for i in range(len(out)):
        item = _list_item(row, i) if is_list else _tuple_item(row, i)
        kind = _exact_type(item)
        if floats and (kind == known[_FLOAT] or kind == known[_FLOAT32] or kind == known[_FLOAT64]):
            out[i] = _as_float(item)
        elif kind == known[_INT] or kind == known[_INT32] or kind == known[_INT64]:
            out[i] = number = _as_int(item)
            if (number == -1 and _error()) or (floats and not -_EXACT < number < _EXACT):
                _clear_error()
                return False
        else:
            return False
    return True


@intrinsic
def _exact_type(_: Any, value: Any) -> Any:
    """`Py_TYPE`: the last word of an object's header."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        end = builder.add(values[0], cgutils.intp_t(object.__basicsize__))
        words = builder.inttoptr(end, cgutils.intp_t.as_pointer())
        return builder.load(builder.gep(words, [cgutils.intp_t(-1)]))

    return _OBJECT(_OBJECT), emit
