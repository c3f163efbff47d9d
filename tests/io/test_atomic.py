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
