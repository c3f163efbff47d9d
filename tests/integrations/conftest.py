import pytest

from boxcull._ops import suppression


@pytest.fixture
def calls(monkeypatch):
    """The number of boxes in each call that boxcull answers, so that a silent fallback shows."""
    counts, suppress = [], suppression._suppress

    def counted(boxes, *others):
        result = suppress(boxes, *others)
        counts.append(len(boxes))
        return result

    monkeypatch.setattr(suppression, "_suppress", counted)
    return counts
