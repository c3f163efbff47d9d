import pytest
from hypothesis import HealthCheck, settings

from benchmarks import scenes
from boxcull._calls import everyday
from boxcull._cpu import engine, plans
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


@pytest.fixture(params=["chosen", "brute force", "index", "tree"])
def strategy(request, monkeypatch):
    """Runs a test under the library's own choice, and with each strategy forced on every group."""

    def forced(rule, shapes, few):
        plan, bytes_per_box = plans.choose_plan(rule, shapes, False)
        switch = NEVER if request.param == "brute force" else 0
        if type(rule) is not Hard:
            return plan._replace(size=switch), bytes_per_box
        if request.param == "tree":
            _, bytes_per_box = plans.choose_plan(Hard(0.0), shapes, False)
            return plans.ScanThenTree(rule.threshold * shapes.follows_bounds, 3), bytes_per_box
        return plan._replace(kept=switch), bytes_per_box

    if request.param != "chosen":
        monkeypatch.setattr(engine, "choose_plan", forced)
        monkeypatch.setattr(everyday, "_suppressor", everyday._suppressor.__wrapped__)


@pytest.fixture(scope="session")
def recorded():
    def load(name):
        return scenes.recorded(name) or pytest.skip(f"no real detector output in {scenes.DATA}")

    return load
