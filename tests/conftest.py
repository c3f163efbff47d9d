import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from benchmarks import scenes
from boxcull._cpu import engine, plans
from boxcull._cpu.jit import Kernel
from boxcull._cpu.shapes.boxes import as_shapes
from boxcull._cpu.shapes.protocol import follows_bounds
from boxcull._ops import suppression
from boxcull._rules import Hard

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

NEVER = 1 << 40


def _types(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    if type(value) is tuple and isinstance(value[0], np.ndarray):  # The bare fields of boxes.
        value = as_shapes(value)
    return (type(value), *map(_types, value)) if isinstance(value, tuple) else type(value)


def _is_contiguous(value):
    if isinstance(value, tuple):
        return all(map(_is_contiguous, value))
    return not isinstance(value, np.ndarray) or value.flags.c_contiguous


def _checked_entry_point(kernel, *examples, unchecked=Kernel.entry_point):
    """Entry points skip Numba's dispatch, so every test checks their arguments instead."""
    compiled, expected = unchecked(kernel, *examples), list(map(_types, examples))

    def call(*arguments):
        assert list(map(_types, arguments)) == expected
        assert kernel._layout == "A" or _is_contiguous(arguments)
        return compiled(*arguments)

    return call


Kernel.entry_point = _checked_entry_point


@pytest.fixture(params=["chosen", "brute force", "index", "tree"])
def strategy(request, monkeypatch):
    """Runs a test under the library's own choice, and with each strategy forced on every group."""

    def forced(rule, shapes):
        plan, bytes_per_box = plans.choose_plan(rule, shapes)
        switch = NEVER if request.param == "brute force" else 0
        if type(rule) is not Hard:
            return plan._replace(size=switch), bytes_per_box
        if request.param == "tree":
            _, bytes_per_box = plans.choose_plan(Hard(0.0), shapes)
            return plans.ScanThenTree(rule.threshold * follows_bounds(shapes), 3), bytes_per_box
        return plan._replace(kept=switch), bytes_per_box

    if request.param != "chosen":
        monkeypatch.setattr(engine, "choose_plan", forced)
        monkeypatch.setattr(suppression, "_remembered", suppression._check)


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def recorded():
    def load(name):
        return scenes.recorded(name) or pytest.skip(f"no real detector output in {scenes.DATA}")

    return load
