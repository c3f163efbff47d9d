"""Moved to `evaluate`."""

from boxcull._cli.evaluate import evaluate, tune  # noqa: F401
