"""These tests use a GPU if there is one, and otherwise CPU tensors in Triton's interpreter."""

import dataclasses
import functools
import os

import numpy as np
import pytest
import torch

from boxcull import _gpu

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as each kernel is defined.


@pytest.fixture
def put(request, monkeypatch):
    """Makes a tensor that the kernels will take, however small it is."""
    pytest.importorskip("triton")
    monkeypatch.setattr(_gpu, "_FEWEST", 1)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        request.getfixturevalue("interpreter")
    return lambda array: None if array is None else torch.as_tensor(array).to(device)


@pytest.fixture
def interpreter(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("needs Triton's interpreter")
    tl = pytest.importorskip("triton.language")
    from triton.runtime import JITFunction, interpreter

    from boxcull._gpu import rounds, sweep

    monkeypatch.setattr(_gpu, "serves", lambda tensor, box_format: box_format.is_axis_aligned)
    # Small scenes must still go round every loop more than once.
    monkeypatch.setattr(rounds, "_TILES_AT_ONCE", tl.constexpr(2))
    monkeypatch.setattr(sweep, "_BOXES_AT_ONCE", tl.constexpr(64))
    monkeypatch.setattr(sweep, "_PICKS_PER_PACKING", tl.constexpr(4))

    # Under NumPy 2.4, Triton 3.6 cannot turn its own scalars into the bounds of a loop.
    def loop(*bounds):
        return range(*(b.handle.data.item() if isinstance(b, tl.tensor) else b for b in bounds))

    for module in (rounds, sweep):
        monkeypatch.setattr(module, "range", loop, raising=False)

    # Patch the language once, not at each call of a helper, which is slow. If another test imported
    # Triton first, its own helpers were built for the compiler, and need interpreting too.
    patches = interpreter._patch_lang(tl.sum.fn)
    rewrite = functools.cache(lambda function: interpreter.InterpretedFunction(function).rewrite())
    for kind in (interpreter.InterpretedFunction, JITFunction):
        monkeypatch.setattr(kind, "__call__", lambda self, *a, **k: rewrite(self.fn)(*a, **k))

    # Also slow, and only a debug build reads the outcome.
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    monkeypatch.setattr(builder, "options", options)
    with np.errstate(all="ignore"):
        yield builder
    patches.restore()


@pytest.fixture
def set_rounds(put, monkeypatch):
    """Sets how many parallel rounds come before the sweep."""
    from boxcull._gpu import engine

    def set_rounds(count):
        for name in ("_ROUNDS_FOR_ONE_IMAGE", "_ROUNDS_FOR_A_BATCH"):
            monkeypatch.setattr(engine, name, dict.fromkeys(getattr(engine, name), count))

    return set_rounds


@pytest.fixture
def served(monkeypatch):
    """For each call that reached the GPU backend, whether that gave the result."""
    log = []

    def logged(function):
        def call(*args, **kwargs):
            result = function(*args, **kwargs)
            log.append(result is not None)
            return result

        return call

    for name in ("suppress", "overlaps", "convert"):
        monkeypatch.setattr(_gpu, name, logged(getattr(_gpu, name)))
    return log
