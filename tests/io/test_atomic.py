import signal
import subprocess
import sys
from pathlib import Path

import pytest

from boxcull._io.atomic import replacing


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_text() for p in folder.rglob("*")}


def test_an_interruption_leaves_the_old_file_and_nothing_else(tmp_path):
    def interrupted():
        with replacing(tmp_path / "a.csv") as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert tree(tmp_path) == {"a.csv": "old"}


def test_links_and_permissions_outlive_the_content(tmp_path):
    (tmp_path / "a.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("a.csv")
    with replacing(tmp_path / "link.csv") as draft:
        draft.write_text("new")
    assert tree(tmp_path) == {"a.csv": "new", "link.csv": "new"}
    assert (tmp_path / "a.csv").stat().st_mode & 0o777 == 0o600


def test_a_folder_is_replaced_only_if_nothing_is_lost(tmp_path):
    def write(text, *names):
        with replacing(tmp_path / "out") as draft:
            draft.mkdir()
            for name in names:
                (draft / name).write_text(text)

    write("first", "a")
    write("second", "a", "b")
    with pytest.raises(FileExistsError, match="holds 'b', which would be lost"):
        write("third", "a")
    assert tree(tmp_path) == {"out": False, "out/a": "second", "out/b": "second"}


def test_sigterm_leaves_nothing_behind(tmp_path):
    def terminated():
        with replacing(tmp_path / "a.csv") as draft:
            draft.write_text("half")
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit):
        terminated()
    assert (tree(tmp_path), signal.getsignal(signal.SIGTERM)) == ({}, signal.SIG_DFL)


def test_paths_that_cannot_be_written_give_one_line(put, run):
    put("in.csv", f"image,x1,y1,x2,y2,score\n{'a' * 300},0,0,0.5,0.5,1\n")
    Path("loop.csv").symlink_to("loop.csv")
    assert run("nms in.csv -o loop.csv", status=1).stderr.startswith("boxcull: loop.csv: Too many")
    assert run("nms in.csv -o out", status=1).stderr.startswith("boxcull: out/aaa")
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "loop.csv"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a process that it is a fork")
def test_files_work_where_boxcull_is_first_imported_after_a_fork(put):
    put("in.csv", "x1,y1,x2,y2\n0,0,9,9\n")
    code = """
import os, signal, sys
if os.fork() == 0:  # Polars that is loaded after a fork needs no new interpreter.
    import polars, boxcull
    os._exit(len(boxcull._forks._inherited))
assert os.wait()[1] == 0
import polars
polars.read_csv("in.csv").select(polars.all() + 1)
if os.fork() == 0:
    signal.alarm(100)
    import boxcull
    print(len(boxcull.read("in.csv")), flush=True)
    os._exit(0)
os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"1\n"
