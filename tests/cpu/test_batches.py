"""Large calls are cut up and run on threads; the answer is that of a plain loop."""

import signal
import threading
import time

import numpy as np
import pytest

import boxcull
from benchmarks import scenes
from boxcull._cpu import batches


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.fixture(params=["1", "3"])
def threads(request, monkeypatch):
    monkeypatch.setenv("BOXCULL_NUM_THREADS", request.param)


def before_each_batch(monkeypatch, action):
    suppress = batches.suppress

    def watched(engine, *arguments):
        return suppress(lambda *batch: (action(), engine(*batch))[1], *arguments)

    monkeypatch.setattr(batches, "suppress", watched)


@pytest.fixture
def workers(monkeypatch):
    """The threads on which batches ran."""
    seen = []
    before_each_batch(monkeypatch, lambda: seen.append(threading.current_thread()))
    return seen


@pytest.mark.parametrize("call", ["nms", "soft_nms"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_images_equal_a_loop_over_them(threads, call, shuffled):
    sizes = [1, 40_000, *range(10, 3000, 100)]
    scene, ids = scenes.joined([scenes.objects(n, classes=4, seed=n) for n in sizes])
    order = np.random.default_rng(0).permutation(len(ids)) if shuffled else slice(None)
    boxes, scores, labels, ids = (column[order] for column in (*scene, ids * 1000 - 5000))
    scores = scores.round(2)

    def run(rows, **more):
        found = getattr(boxcull, call)(
            boxes[rows], scores[rows], labels=labels[rows], max_detections=150, **more
        )
        keep, *final = as_tuple(found)
        return np.stack([rows[keep], *final])

    loop = [run(np.flatnonzero(ids == image)) for image in np.unique(ids)]
    np.testing.assert_array_equal(run(np.arange(len(ids)), image_ids=ids), np.hstack(loop))


@pytest.mark.parametrize("call", ["nms", "soft_nms"])
@pytest.mark.parametrize("options", [{}, {"max_detections": 3000}, {"metric": "ciou"}])
def test_labels_on_threads_equal_labels_on_one(monkeypatch, workers, call, options):
    boxes, scores, labels = scenes.objects(80_000, classes=40)
    results = []
    for limit in "1", "3":
        monkeypatch.setenv("BOXCULL_NUM_THREADS", limit)
        results.append(getattr(boxcull, call)(boxes, scores.round(2), labels=labels, **options))
    assert len(workers) > 3  # One call on one thread, then several batches.
    assert len(set(workers)) <= 3
    np.testing.assert_array_equal(*results)


def test_batches_run_side_by_side(monkeypatch):
    monkeypatch.setenv("BOXCULL_NUM_THREADS", "2")
    before_each_batch(monkeypatch, threading.Barrier(2, timeout=30).wait)
    boxes, scores, _ = scenes.flood("identical boxes", 40_000)
    assert len(boxcull.nms(boxes, scores, image_ids=np.arange(40_000) // 20_000)) == 2


def test_small_calls_start_no_thread(monkeypatch, workers):
    monkeypatch.setenv("BOXCULL_NUM_THREADS", "8")
    boxes, scores, labels = scenes.objects(5000, classes=40)
    boxcull.nms(boxes, scores, image_ids=labels)
    assert workers == [threading.main_thread()]


def test_a_bad_thread_limit_is_named(monkeypatch):
    monkeypatch.setenv("BOXCULL_NUM_THREADS", "all")
    boxes, scores, labels = scenes.objects(40_000, classes=40)
    with pytest.raises(ValueError, match="BOXCULL_NUM_THREADS must be 1 or more, not 'all'"):
        boxcull.nms(boxes, scores, image_ids=labels)


def test_the_calling_thread_works_alone_if_no_other_can_start(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    boxes, scores, labels = scenes.objects(70_000, classes=40)
    monkeypatch.setenv("BOXCULL_NUM_THREADS", "2")
    expected = boxcull.nms(boxes, scores, image_ids=labels)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    np.testing.assert_array_equal(boxcull.nms(boxes, scores, image_ids=labels), expected)


def test_ctrl_c_leaves_the_remaining_batches_undone(threads, monkeypatch, workers):
    boxes, scores, _ = scenes.objects(400_000)
    ids = np.arange(len(scores)) // 20_000
    boxcull.nms(boxes, scores, image_ids=ids)
    all_batches = len(workers)
    workers.clear()
    once = threading.Lock()

    def interrupt():
        if once.acquire(blocking=False):
            time.sleep(0.1)  # Until all the threads have started.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)

    before_each_batch(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        boxcull.nms(boxes, scores, image_ids=ids)
    assert len(workers) < all_batches / 2
