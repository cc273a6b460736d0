import os
from pathlib import Path

import pytest

from hingemix.io._atomic import check_folder, write_file, write_files


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_files_are_replaced_added_and_removed_and_others_stay(tmp_path):
    out = tmp_path / "new" / "out"
    write_files(out, {"a": "1", "b": b"2", "mine": "x"})
    write_files(out, {"a": "λ", "b": None, "c": iter(["3", b"4"]), "never there": None})
    assert contents(out) == {"a": "λ".encode(), "c": b"34", "mine": b"x"}


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failure_while_writing_changes_nothing(tmp_path, failure):
    def pieces():
        yield "half"
        raise failure

    write_files(tmp_path, {"a": "old", "b": "old"})
    with pytest.raises(type(failure)):
        write_files(tmp_path, {"a": "new", "b": pieces()})
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}


def test_a_failure_while_moving_files_in_is_undone(tmp_path, monkeypatch):
    write_files(tmp_path, {"a": "old", "gone": "old", "z": "old"})
    real = Path.replace

    def replace(source, destination):
        if source.read_text() == "last":
            raise PermissionError("in use")
        return real(source, destination)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(PermissionError):
        write_files(tmp_path, {"a": "new", "added": "new", "gone": None, "z": "last"})
    assert contents(tmp_path) == {"a": b"old", "gone": b"old", "z": b"old"}


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_a_link_and_a_mode_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o600)
    link.symlink_to(real)
    write_file(link, "new")
    assert link.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o600)


def test_files_and_folders_are_not_confused(tmp_path):
    (tmp_path / "file").write_text("x")
    with pytest.raises(ValueError, match="is a file, not a folder"):
        check_folder(tmp_path / "file" / "out")
    with pytest.raises(ValueError, match="it is a folder"):
        write_file(tmp_path, "x")
