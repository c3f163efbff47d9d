"""Import, threads, fork and the disk cache, as deployments meet them."""

import compileall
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
from boxcull._cpu import disk_cache, target

OUR_CACHE = {key: value for key, value in os.environ.items() if key == "NUMBA_CACHE_DIR"}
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


def test_a_damaged_cache_is_compiled_again(tmp_path):
    script = CONVERT.format(dtype="f4")
    finish(start(script, NUMBA_CACHE_DIR=tmp_path))
    (entry,) = tmp_path.rglob("*.kernel")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:4096] + bytes(4096) + whole[8192:])
    assert finish(start(script, NUMBA_CACHE_DIR=tmp_path)) == "compiled"
    assert finish(start(script, NUMBA_CACHE_DIR=tmp_path)) == "cached"


@pytest.mark.parametrize("length", [0, 20, 50])
def test_an_entry_that_is_cut_short_is_not_loaded(tmp_path, monkeypatch, length):
    monkeypatch.setattr(disk_cache, "folders", lambda: [tmp_path])
    disk_cache.save("entry", bytes(99))
    assert disk_cache.load("entry") == bytes(99)
    os.truncate(tmp_path / "entry", length)
    assert disk_cache.load("entry") is None


def test_a_zip_of_bytecode_works(install):
    compileall.compile_dir(install, quiet=1, legacy=True)
    for source in install.rglob("*.py"):
        source.unlink()
    archive = shutil.make_archive(install / "frozen", "zip", install, "boxcull")
    script = CONVERT.format(dtype="f4") + "assert '.zip' in boxcull.__file__"
    for expected in "compiled", "cached":
        assert finish(start(script, PYTHONPATH=archive, XDG_CACHE_HOME=install)) == expected


def test_a_disabled_jit_gets_one_clear_line():
    code = "import boxcull\ntry: boxcull.nms\nexcept RuntimeError as error: print(error)"
    assert finish(start(code, NUMBA_DISABLE_JIT=1)).endswith("unset NUMBA_DISABLE_JIT")


@pytest.mark.skipif(target.level() != "x86-64-v4", reason="needs a narrower level to compare with")
@pytest.mark.parametrize("level", ["x86-64-v3", "x86-64"])
def test_every_vector_width_gives_the_same_bits(level):
    code = """
import hashlib, boxcull
from benchmarks import scenes
digest = hashlib.sha256()
for count, classes in (50, 3), (3000, 20), (9000, 1):
    boxes, scores, labels = scenes.objects(count, classes=classes)
    keep, decayed = boxcull.soft_nms(boxes, scores, labels=labels)
    for result in keep, decayed, boxcull.nms(boxes, scores, labels=labels):
        digest.update(result.tobytes())
    digest.update(boxcull.iou(boxes[:45], boxes).tobytes())
"""
    here = {}
    exec(code, here)
    there = start(code + "print(digest.hexdigest())", BOXCULL_CPU_LEVEL=level, **OUR_CACHE)
    assert finish(there) == here["digest"].hexdigest()


@pytest.mark.skipif(target.level() != "x86-64-v4", reason="needs two levels")
def test_a_cache_warmed_on_a_lesser_processor_serves_this_one(tmp_path):
    code = """
import boxcull, numpy as np
from boxcull import _warm_up
boxcull.convert(np.ones((1, 4), "f4"), "xywh", "xyxy")
_warm_up._compile_for("x86-64-v4")
"""
    finish(start(code, NUMBA_CACHE_DIR=tmp_path, BOXCULL_CPU_LEVEL="x86-64-v2"))
    assert finish(start(CONVERT.format(dtype="f4"), NUMBA_CACHE_DIR=tmp_path)) == "cached"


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
    assert finish(start(code, **OUR_CACHE)) == "0"
