"""These tests use a GPU if there is one. Otherwise CPU tensors pass for CUDA ones, and the kernels
run in Triton's interpreter or, under `gpu-check --emulate`, as compiled PTX in an emulator."""

import dataclasses
import functools
import os

import numpy as np
import pytest
import torch

from benchmarks import gpu_check
from boxcull import _gpu
from boxcull._gpu import guard
from tests.gpu.samples import IS_EMULATED, IS_INTERPRETED

if IS_INTERPRETED:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as each kernel is defined.
EMULATOR = gpu_check.install_emulator() if IS_EMULATED else None


@pytest.fixture
def put(request, monkeypatch):
    """Makes a tensor that the kernels will take, however small it is."""
    pytest.importorskip("triton")
    monkeypatch.setenv("BOXCULL_GPU", "always")
    monkeypatch.setattr(guard, "unused", {})
    if IS_INTERPRETED:
        request.getfixturevalue("interpreter")
    if IS_EMULATED:
        request.getfixturevalue("emulator")
    device = "cpu" if IS_INTERPRETED or IS_EMULATED else "cuda"
    return lambda array: None if array is None else torch.as_tensor(array).to(device)


@pytest.fixture
def emulator():
    """Fails the test if a kernel raced, or went out of bounds."""
    if not IS_EMULATED:
        pytest.skip("needs `python dev.py gpu-check --emulate`")
    EMULATOR.log.clear()
    yield EMULATOR
    assert EMULATOR.faults() == {}


@pytest.fixture
def self_checks(put):
    """Has the backend check its kernels afresh."""
    from boxcull._gpu import self_check

    self_check.suppression.cache_clear()
    self_check.overlaps.cache_clear()
    return self_check


@pytest.fixture
def only_requested_self_checks(request, monkeypatch):
    if "self_checks" not in request.fixturenames:
        for name in ("suppression", "overlaps"):
            monkeypatch.setattr(f"boxcull._gpu.self_check.{name}", lambda *kind: None)


@pytest.fixture
def interpreter(request, monkeypatch):
    if not IS_INTERPRETED:
        pytest.skip("needs Triton's interpreter")
    tl = pytest.importorskip("triton.language")
    from triton.runtime import JITFunction, interpreter

    from boxcull._gpu import rounds, sweep

    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(guard, "_why_unsupported", lambda device: None)
    request.getfixturevalue("only_requested_self_checks")  # Each would take seconds.

    # Small scenes must still go round every loop more than once.
    monkeypatch.setattr(rounds, "_TILES_AT_ONCE", tl.constexpr(2))
    monkeypatch.setattr(sweep, "BOXES_AT_ONCE", tl.constexpr(64))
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

    def set_rounds(count):
        monkeypatch.setattr("boxcull._gpu.engine._USUAL_SHARE", 0)
        rules = {rule: costs._replace(rounds=count) for rule, costs in _gpu._RULES.items()}
        monkeypatch.setattr(_gpu, "_RULES", rules)

    return set_rounds


@pytest.fixture
def launches(put, only_requested_self_checks, monkeypatch):
    """The name of each round and sweep launched."""
    from boxcull._gpu import engine

    log = []
    for name in ("run_round", "sweep"):

        def launch(*arguments, name=name, kernel=getattr(engine, name)):  # noqa: B008
            log.append(name)
            kernel(*arguments)

        monkeypatch.setattr(engine, name, launch)
    return log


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
