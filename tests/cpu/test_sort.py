"""The sort, on both sides of the switch from the network to radix, against NumPy's."""

import numpy as np
import pytest

from boxcull._cpu import sort
from boxcull._cpu.scratch import FIXED_BYTES

LABELS = {
    "none": lambda rng, n: np.empty(0, np.int64),
    "classes": lambda rng, n: rng.integers(1, 91, n),
    "any int64": lambda rng, n: rng.choice([-(2**63), -1, 0, 1, 2, 2**40, 2**63 - 1], n),
}
VALUES = {
    "scores": lambda rng, n: rng.random(n),
    "ties": lambda rng, n: rng.choice([-1.5, -0.0, 0.0, 0.25, 1e300], n),
    "last bits": lambda rng, n: rng.choice([-3, 0.5], n) + rng.integers(0, 50, n) * 2.0**-50,
}


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("values", VALUES)
def test_rows_come_by_label_then_falling_value_then_row(labels, values):
    rng = np.random.default_rng(0)
    for size in [*range(70), 255, 256, 257, 1000, 3000, 20_000]:
        given, keys = LABELS[labels](rng, size), VALUES[values](rng, size)
        rows = np.arange(size, dtype=np.uint32)
        sort._sort(rows, given, keys, np.empty(sort.BYTES_PER_ROW * size + FIXED_BYTES, np.uint8))
        expected = np.lexsort((-keys, ~given) if len(given) else (-keys,))
        assert rows.tolist() == expected.tolist()
