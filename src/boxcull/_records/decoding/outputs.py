"""Finds the head and the mask prototypes among a runtime's outputs."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from boxcull._cpu.jit import Array, Kernel
from boxcull._errors import InputError, Option
from boxcull._inputs.arrays import FLOAT32, ArrayLike, as_floats, as_numpy, first_tensor, is_tensor
from boxcull._records.decoding.heads import USUAL_COEFFICIENTS, Claim
from boxcull._records.letterbox import Size

_COARSEST_STEP = 0.25


@dataclass(slots=True)
class Output:
    """On the host, floats of 16 or 32 bits or quantized integers. Or a tensor on its device."""

    values: Any
    quantization: tuple[float, float] | None = None

    def as_real(self, values: Any) -> Any:
        """Some of `self.values`, as float32."""
        if type(values) is not ndarray:
            real = values.float()
        elif values.dtype == np.float16:
            halves, real = np.ascontiguousarray(values), np.empty(values.shape, FLOAT32)
            _widen(halves.view(np.uint16).ravel(), real.view(np.uint32).ravel(), real.ravel())
        else:
            real = values.astype(FLOAT32, copy=self.quantization is not None)
        if self.quantization:
            real -= self.quantization[1]
            real *= self.quantization[0]
        return real


@Kernel
def _widen(halves: Array, patterns: Array, floats: Array) -> None:
    """NumPy takes ten times as long. `patterns` and `floats` are views of the same result."""
    for i in range(len(halves)):
        sign, size = np.uint32(halves[i] & 0x8000) << 16, np.uint32(halves[i] & 0x7FFF)
        bias = 224 if size >= 0x7C00 else 112  # Infinity and NaN keep the highest exponent.
        patterns[i] = sign | (size << 13) + (bias << 23)
    for i in range(len(halves)):
        subnormal = np.float32(np.int32(halves[i] & 0x7FFF)) * np.float32(2.0**-24)
        floats[i] = floats[i] if halves[i] & 0x7C00 else np.copysign(subnormal, floats[i])


@dataclass(slots=True)
class Outputs:
    head: Output  # Three-dimensional.
    prototypes: Output | None = None  # (batch, count, height, width), perhaps as a view.
    tensor: Any = None  # One on the device that the result goes to.


def as_outputs(raw: Any, quantization: Any, claim: Claim) -> Outputs:
    only = raw[0] if type(raw) is list and len(raw) == 1 else raw
    if type(only) is ndarray and only.dtype is FLOAT32 and only.ndim == 3 and quantization is None:
        return Outputs(Output(only))
    arrays = _arrays_in(raw, claim.task)
    if claim.task == "segment" and sorted(array.ndim for array in arrays) == [2, 3]:
        arrays = [array[None] for array in arrays]  # One image's, without the batch axis.
    pairs = _quantizations(quantization, arrays)
    heads, maps = [], []
    for array, pair in zip(arrays, pairs, strict=True):
        if array.ndim in (2, 3):
            heads.append((array, pair))
        elif array.ndim == 4:
            maps.append((array, pair))
    if len(heads) != 1:
        hint = "; pass that one, or for boxes and scores apart use from_scores" * (len(heads) > 1)
        raise _misshapen("hold one head of two or three dimensions", arrays, hint)
    if len(maps) > 1 and claim.task == "segment":
        raise _misshapen("be [head, prototypes]", arrays)

    given, pair = heads[0]
    head = _as_output(given if given.ndim == 3 else given[None], pair)
    if pair and pair[0] > _COARSEST_STEP:
        problem = (
            f"has steps of {pair[0]:g}, which round every score away; export the model with "
            "normalized boxes, or with a float output"
        )
        raise InputError(problem, argument="quantization")
    prototypes = None
    if len(maps) == 1:  # Several are feature maps, which the head was decoded from.
        prototypes = _as_output(*maps[0])
        if len(prototypes.values) != len(head.values) or 0 in prototypes.values.shape[1:]:
            raise _misshapen("hold prototypes for each image", arrays)
        if _is_channels_last(prototypes, head, claim.input_hw):
            turned = prototypes.values.swapaxes(1, 3).swapaxes(2, 3)
            prototypes = Output(turned, prototypes.quantization)
    return Outputs(head, prototypes, None if type(given) is ndarray else first_tensor(given))


def _misshapen(wanted: str, arrays: list[Any], hint: str = "") -> InputError:
    shapes = " and ".join(str(tuple(array.shape)) for array in arrays)
    return InputError(f"must {wanted}, not {shapes}{hint}", argument="raw")


def _arrays_in(raw: Any, task: str) -> list[Any]:
    if type(raw) is list and set(map(type, raw)) == {ndarray} and raw[0].ndim > 2:
        return raw
    if isinstance(raw, Mapping):
        raw = list(raw.values())
    if not (isinstance(raw, list | tuple) and any(a.ndim > 2 for a in _leaves(raw))):
        return [raw if is_tensor(raw) else as_numpy("raw", raw)]
    # A PyTorch model nests its outputs, and puts the maps that only training needs after them.
    while isinstance(raw[0], list | tuple) and raw[0]:
        raw = raw[0]
    arrays = [value for value in raw if hasattr(value, "ndim")]
    if task == "segment" and len(arrays) == 1 and isinstance(raw[-1], list | tuple):
        arrays += [value for value in raw[-1] if getattr(value, "ndim", 0) == 4]
    return arrays or list(_leaves(raw))


def _leaves(raw: Any) -> Iterator[Any]:
    """The arrays in a list of outputs, and in the lists inside it."""
    for value in raw:
        if hasattr(value, "ndim"):
            yield value
        elif isinstance(value, list | tuple):
            yield from _leaves(value[:1])


def _quantizations(given: Any, arrays: list[Any]) -> list[Any]:
    """A (scale, zero point) or None for each array."""
    are_quantized, pairs = list(map(_is_quantized, arrays)), [None] * len(arrays)
    if given is None and not any(are_quantized):
        return pairs
    if given is not None:
        pairs = [pair.tolist() for pair in _as_pairs(given)]
        if len(pairs) == 1 and sum(are_quantized) == 1:
            pairs = [pairs[0] if is_quantized else None for is_quantized in are_quantized]
    if len(pairs) != len(arrays):
        problem = f"must be a list of one (scale, zero_point) for each of {len(arrays)} outputs"
        raise InputError(problem, argument="quantization")
    # TFLite reports a scale of 0 for an output that is not quantized.
    pairs = [tuple(pair) if pair and pair[0] else None for pair in pairs]
    for array, is_quantized, pair in zip(arrays, are_quantized, pairs, strict=True):
        if is_quantized and pair is None:
            problem = f"holds {array.dtype}; pass the runtime's (scale, zero_point) as "
            raise InputError(problem, Option("quantization"), argument="raw")
        if pair and not is_quantized:
            problem = f"is for outputs of 8- or 16-bit integers, not {array.dtype}"
            raise InputError(problem, argument="quantization")
    return pairs


def _as_pairs(given: Any) -> ndarray[Any, Any]:
    if isinstance(given, list | tuple):
        given = [(0, 0) if pair is None else pair for pair in given]
    pairs = as_floats("quantization", given)
    is_shaped = pairs.ndim in (1, 2) and pairs.shape[-1] == 2
    if not (is_shaped and np.isfinite(pairs).all() and (pairs[..., 0] >= 0).all()):
        raise InputError(f"must be (scale, zero_point), not {given}", argument="quantization")
    return pairs.reshape(-1, 2)


def _is_quantized(array: Any) -> bool:
    if array.dtype.itemsize > 2:
        return False
    return not array.is_floating_point() if is_tensor(array) else array.dtype.kind in "iu"


def _as_output(array: ArrayLike, quantization: tuple[float, float] | None) -> Output:
    if array.dtype is FLOAT32:
        return Output(as_numpy("raw", array))
    if is_on_device(array):
        return Output(array.detach(), quantization)
    values = as_numpy("raw", array)
    if not (values.dtype.isnative and (quantization or values.dtype.char in "ef")):
        with np.errstate(over="ignore"):
            values = Output(None, quantization).as_real(as_floats("raw", values))
        quantization = None
    return Output(values, quantization)


def is_on_device(array: ArrayLike) -> bool:
    return is_tensor(array) and not array.is_cpu


def _is_channels_last(prototypes: Output, head: Output, input_hw: Size | None) -> bool:
    """ONNX puts the prototypes' channels first, and TFLite last."""
    first, last = _unlikeliness(prototypes.values.shape, head.values.shape, input_hw)
    if first != last:
        return last < first
    # Neighbouring pixels are alike, and neighbouring channels are not.
    real = prototypes.as_real(prototypes.values)
    along_first = abs(real[:, 1:] - real[:, :-1]).sum()
    return bool(abs(real[..., 1:] - real[..., :-1]).sum() > 1.5 * along_first)


@functools.lru_cache(maxsize=64)
def _unlikeliness(shape: Any, head_shape: Any, input_hw: Size | None) -> list[tuple[int, ...]]:
    """Of the channels coming first, and of their coming last."""
    return [
        (
            count + 4 >= min(head_shape[1:]),
            input_hw is not None and not covers(size, input_hw),
            count != USUAL_COEFFICIENTS,
            count,
        )
        for count, size in ((shape[1], shape[2:]), (shape[3], shape[1:3]))
    ]


def covers(prototype_hw: tuple[int, int], input_hw: Size) -> bool:
    """Whether they are the input at a usual stride or, if coarser, have its aspect ratio."""
    (rows, columns), (height, width) = prototype_hw, input_hw
    if height > 9 * rows or input_hw == (1, 1):
        return abs(rows * width - columns * height) <= max(input_hw)
    return any(abs(height / s - rows) < 1 and abs(width / s - columns) < 1 for s in (1, 2, 4, 8))
