"""Import, threads, fork and the disk cache, as deployments meet them."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import boxcull
from benchmarks import scenes

# Conversion has the kernel that compiles soonest; all kernels are cached the same way.
CONVERT = """
import numpy as np, boxcull
from boxcull._shapes import axis_aligned
boxes = np.array([[1, 2, 3, 4]], "{dtype}")
assert boxcull.convert(boxes, "xywh", "xyxy").tolist() == [[1, 2, 4, 6]]
kernel = axis_aligned._convert
print("cached" if kernel.stats.cache_hits else "compiled")
"""
# Root may write anywhere, so the refusal comes from an audit hook.
READ_ONLY = """
import os, sys
def refuse(event, arguments):
    if event == "os.mkdir" or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise PermissionError("read-only")
sys.addaudithook(refuse)
"""


def start(code, **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment = inherited | {key: str(value) for key, value in environment.items()}
    command = [sys.executable, "-W", "error::UserWarning", "-c", code]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    try:
        output, _ = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == 0
    return output.strip()


@pytest.fixture
def install(tmp_path):
    """A copy of the package with nothing compiled."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(boxcull.__file__).parent, tmp_path / "boxcull", ignore=ignore)
    return tmp_path


def test_import_and_help_load_no_framework():
    code = "import sys, boxcull, boxcull._cli.app; print({'numba', 'torch'} & set(sys.modules))"
    assert finish(start(code)) == "set()"


def test_a_call_on_arrays_does_not_load_torch():
    code = "import sys, boxcull; boxcull.nms([[0, 0, 1, 1]], [1]); print('torch' in sys.modules)"
    assert finish(start(code)) == "False"


def test_many_threads_at_once():
    images = [scenes.objects(n, classes=20, seed=n) for n in (30, 3000, 70_000)] * 8

    def run(image):
        soft, _ = boxcull.soft_nms(image.boxes, image.scores, labels=image.labels)
        return soft.tolist(), boxcull.nms(
            image.boxes, image.scores, image_ids=image.labels
        ).tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, images)) == [run(image) for image in images[:3]] * 8


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_forked_data_loader_workers_after_threads_were_used(monkeypatch):
    monkeypatch.setenv("BOXCULL_NUM_THREADS", "2")
    image = scenes.objects(70_000, classes=20)

    def run(_):
        return boxcull.nms(image.boxes, image.scores, image_ids=image.labels).tolist()

    expected = run(None)
    loader = torch.utils.data.DataLoader(
        range(2), num_workers=1, collate_fn=run, multiprocessing_context="fork", timeout=60
    )
    assert list(loader) == [expected] * 2


def test_fork_while_another_thread_compiles(install):
    code = """
import os, signal, threading, time, boxcull
convert = boxcull.convert
threading.Thread(target=boxcull.iou, args=([], [])).start()
time.sleep(0.3)
if os.fork() == 0:
    signal.alarm(60)
    print(convert([[1, 2, 3, 4]], "xywh", "xyxy").tolist(), flush=True)
    os._exit(0)
os.wait()
"""
    assert finish(start(code, PYTHONPATH=install)) == "[[1.0, 2.0, 4.0, 6.0]]"


def test_processes_fill_an_empty_cache_together(install):
    scripts = [CONVERT.format(dtype=dtype) for dtype in ("f4", "f8")]
    together = [start(script, PYTHONPATH=install) for script in scripts * 2]
    assert "compiled" in [finish(process) for process in together]
    afterwards = [start(script, PYTHONPATH=install) for script in scripts]
    assert [finish(process) for process in afterwards] == ["cached", "cached"]


def test_a_read_only_install_works_and_reads_a_warm_cache(install):
    script = CONVERT.format(dtype="f4")
    assert finish(start(READ_ONLY + script, PYTHONPATH=install)) == "compiled"
    assert finish(start(script, PYTHONPATH=install)) == "compiled"
    assert finish(start(READ_ONLY + script, PYTHONPATH=install)) == "cached"


def test_an_upgrade_does_not_run_stale_kernels(install):
    script = CONVERT.format(dtype="f4")
    finish(start(script, PYTHONPATH=install))
    with (install / "boxcull" / "_geometry.py").open("a") as file:
        file.write("# changed\n")
    assert finish(start(script, PYTHONPATH=install)) == "compiled"


def test_files_work_in_a_forked_child(tmp_path):
    code = f"""
import multiprocessing, boxcull
path = {str(tmp_path / "a.parquet")!r}
boxcull.write(boxcull.Detections([[0, 0, 1, 1]] * 9), path)
found = boxcull.read(path)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(boxcull.write, (found[:5], path)).get(60)
    print(len(pool.apply_async(boxcull.read, (path,)).get(60)), end=" ")
    try:
        pool.apply_async(boxcull.read, (path,), dict(score_column="x")).get(60)
    except ValueError as error:
        print("no column 'x'" in str(error))
"""
    assert finish(start(code)) == "5 True"


def test_nothing_compiles_after_a_warm_up():
    boxcull.warm_up()
    code = """
import numpy as np, boxcull
from numba.core import event
rows = np.random.default_rng(0).random((70_000, 6))
with event.install_recorder("numba:compile") as recorder:
    for table in rows, rows.astype("f4"), rows.astype("f2"), (rows * 99).astype(int):
        boxes = boxcull.convert(table[:, :4], "xywh", "xyxy")
        boxes += np.arange(70_000)[:, None]
        boxcull.explain(boxes[:9].tolist(), table[:9, 4], labels=[1] * 9, image_ids=np.ones(9))
        boxcull.iou(table[:9, :4], table[:9, :4], box_format="cxcywh", paired=True)
        for groups in {"labels": np.arange(70_000) % 9}, {"image_ids": np.arange(70_000) % 9}:
            boxcull.nms(boxes, rows[:, 4], 0.01, **groups)
            boxcull.nms(boxes, table[:, 4], **groups)
            boxcull.soft_nms(boxes, table[:, 4], decay="linear", **groups)
    found = boxcull.Detections(boxes[:9], rows[:9, 4], [1] * 9)
    boxcull.evaluate(found, found)
print(len(recorder.buffer))
"""
    cache = {key: value for key, value in os.environ.items() if key == "NUMBA_CACHE_DIR"}
    assert finish(start(code, **cache)) == "0"
