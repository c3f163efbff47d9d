import numpy as np
import pytest

import boxcull
from boxcull import _memory
from boxcull._cpu.pairs import close_pairs
from boxcull._cpu.shapes.boxes import Boxes


@pytest.mark.parametrize(
    "files",
    [
        {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable: 3 kB"},
        {
            "proc/self/cgroup": "0::/pod/job",
            "sys/fs/cgroup/pod/job/memory.max": "max",
            "sys/fs/cgroup/pod/memory.max": "4096",
            "sys/fs/cgroup/pod/memory.stat": "anon 1024\nfile 2000",
        },
        {
            "proc/self/cgroup": "5:cpu:/\n4:memory:/outside/the/container",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "4096",
            "sys/fs/cgroup/memory/memory.stat": "total_rss 1024",
        },
    ],
    ids=["machine", "cgroup v2", "cgroup v1"],
)
def test_the_limit_is_what_is_still_free(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(_memory, "_ROOT", tmp_path)
    assert _memory.memory_limit() == 3072


def test_pairs_are_listed_if_they_fit_and_refused_if_not(monkeypatch):
    def pairs():
        boxes = Boxes(np.tile([0.0, 0, 1, 1], (1500, 1)))
        return close_pairs(boxes, np.array([1500]), np.ones(1500, bool), 0.5)

    assert len(pairs()[0]) == 1500 * 1499
    monkeypatch.setattr(_memory, "memory_limit", lambda: 1e8)
    with pytest.raises(MemoryError, match=r"0\.1 GB of free memory"):
        pairs()


def test_a_matrix_on_threads_equals_its_rows(monkeypatch):
    monkeypatch.setenv("BOXCULL_NUM_THREADS", "2")
    boxes = np.random.default_rng(0).random((3001, 4), np.float32).cumsum(axis=1)
    halves = [boxcull.iou(half, boxes) for half in np.array_split(boxes, 2)]
    np.testing.assert_array_equal(boxcull.iou(boxes, boxes), np.vstack(halves))
