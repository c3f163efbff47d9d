"""Labels and image ids, as integers that are equal and ordered just as the originals are."""

import numbers
import unicodedata
from typing import Any

import numpy as np
from numpy import ascontiguousarray, ndarray

from boxcull._cpu.jit import Kernel
from boxcull._errors import InputError
from boxcull._inputs.arrays import INT64, SEQUENCES, Array, ArrayLike, as_numpy, check_one_per_box
from boxcull._inputs.lists import read_list


def as_group_ids(name: str, value: ArrayLike, count: int) -> Array:
    """Contiguous int64."""
    if type(value) is ndarray:
        array = value
    elif type(value) is list and len(value) == count > 0 and type(value[0]) is str:
        return _ranks(name, value)
    else:
        array = as_id_array(name, value) if isinstance(value, SEQUENCES) else as_numpy(name, value)
    if array.ndim != 1 or len(array) != count:
        check_one_per_box(name, array, count)
    if array.dtype is INT64:
        return ascontiguousarray(array)
    kind = array.dtype.kind
    if kind == "u" and array.itemsize == 8:
        return array.astype(np.int64) ^ np.int64(-(2**63))
    if kind in "iub":
        return array.astype(INT64)
    if kind == "f" and (integers := _as_integers(array)) is not None:
        return integers
    return _ranks(name, array.tolist())


def as_id_array(name: str, value: ArrayLike) -> Array:
    """As objects where NumPy would round a list's huge integers, or turn its numbers into text."""
    if type(value) is list and value and (ints := read_list(value, INT64)) is not None:
        return ints
    array = as_numpy(name, value)
    kind = array.dtype.kind
    if isinstance(value, SEQUENCES) and array.ndim == 1 and kind in "fSU":
        types = set(map(type, value))
        has_integers = any(issubclass(given, numbers.Integral) for given in types)
        if len(types) > 1 if kind != "f" else has_integers and (abs(array) >= 2**53).any():
            return np.array(value, object)
    return array


def nfc(name: Any) -> Any:
    """Unicode's composed form, in which names are compared. macOS decomposes accents."""
    return unicodedata.normalize("NFC", name) if isinstance(name, str) else name


def _ranks(name: str, values: Any) -> Array:
    try:
        distinct = dict.fromkeys(values)
    except TypeError as error:
        raise TypeError(f"{name} must hold integers or strings: {error}") from None
    for value in distinct:
        if not (isinstance(value, str | bytes) or _is_whole(value)):
            row = next(row for row, other in enumerate(values) if other is value)
            problem = f"is {value!r}, not an integer or a string; is this the right column?"
            raise InputError(problem, argument=name, row=row)
    forms = list(map(nfc, distinct))
    _refuse_lookalikes(name, forms)
    ordered = sorted(forms, key=lambda form: (isinstance(form, str), isinstance(form, bytes), form))
    place_of = {form: place for place, form in enumerate(ordered)}
    rank = dict(zip(distinct, map(place_of.__getitem__, forms), strict=True))
    return np.fromiter(map(rank.__getitem__, values), np.int64, len(values))


def _refuse_lookalikes(name: str, forms: list[Any]) -> None:
    """Numbers and text may mix, but 17 beside "17" may be one id or two."""
    texts = {form for form in forms if isinstance(form, str)}
    for form in forms if 0 < len(texts) < len(forms) else ():
        if not isinstance(form, str):
            text = form.decode(errors="replace") if isinstance(form, bytes) else str(int(form))
            if text in texts:
                problem = f"holds both {form!r} and {text!r}; write each id in one way"
                raise InputError(problem, argument=name)


def _is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) or (
        isinstance(value, numbers.Real) and float(value).is_integer()
    )


def _as_integers(values: Array) -> Array | None:
    """None unless every float is whole, and small enough to stand for just one integer."""
    integers = np.empty(len(values), np.int64)
    return integers if _truncate(np.ascontiguousarray(values, float), integers) else None


@Kernel
def _truncate(values: Array, integers: Array) -> bool:
    whole = True
    for i in range(len(values)):
        integers[i] = values[i] if abs(values[i]) < 2.0**53 else 0.0
        whole &= integers[i] == values[i]
    return whole
