"""File names and output streams that are not UTF-8."""

import io
import os
import sys

import duckdb
import numpy as np
import pytest
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from hingemix import read_data
from hingemix.cli._app import app, main
from tests.io.data.test_arrays import save_v73

Y = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 2)).round(3) + 4 * Y[:, None]
needs_any_name = pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes any name")


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"{a},{b},{'猫犬'[label]}\n" for (a, b), label in zip(X, Y, strict=True))
    (tmp_path / "t.csv").write_text("größe,重さ,label\n" + "".join(rows), encoding="utf-8")


@needs_any_name
@pytest.mark.parametrize("name", [b"caf\xe9", b"a[1]*?", b"a\\b", b"~'$1"])
def test_every_format_under_any_name(tmp_path, name):
    duckdb.sql("FROM 't.csv'").write_parquet("t.parquet")
    np.savez("t.npz", X=X, y=Y)
    savemat("t.mat", {"X": X, "y": Y})
    save_v73(tmp_path / "v73.mat", {"X": X, "y": Y})
    dump_svmlight_file(X, Y, "t.svm")
    files, folder = list(tmp_path.iterdir()), tmp_path / os.fsdecode(name)
    folder.mkdir()
    for file in files:
        path = file.rename(folder / (os.fsdecode(name) + file.name))
        for stream in {False, file.suffix in (".parquet", ".npz")}:
            found = read_data(path, stream=stream).train.X[:]
            np.testing.assert_allclose(found.toarray() if file.suffix == ".svm" else found, X)


@needs_any_name
@pytest.mark.parametrize(
    "command",
    [
        "cluster --components 2 --family full",
        "study --exact-time 0",
        "bias-variance --rounds 5 --members 2",
    ],
)
def test_a_report_names_a_file_whose_name_is_not_utf8(tmp_path, command, cli):
    path = (tmp_path / "t.csv").rename(tmp_path / os.fsdecode(b"caf\xe9.csv"))
    outcome = cli(*command.split(), path, "--out", os.fsdecode(b"\xe9"))
    assert outcome.code == 0, outcome.err
    report = tmp_path / os.fsdecode(b"\xe9") / "report.html"
    assert "caf\ufffd.csv" in report.read_text(encoding="utf-8")


def printed(encoding, monkeypatch, *arguments):
    """The bytes that a command writes to a pipe with this encoding."""
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2))
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "stdout", out)
        patch.setattr(sys, "stderr", err)
        main(list(arguments))
    assert not stop.value.code, err.buffer.getvalue()
    return out.buffer.getvalue()


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_help_in_any_encoding(encoding, monkeypatch):
    assert b"Choose lambda" in printed(encoding, monkeypatch, "--help")
    for command in app.registered_commands:
        name = command.callback.__name__.replace("_", "-")
        assert b"Example" in printed(encoding, monkeypatch, name, "--help")


def test_results_in_a_code_page_and_predictions_in_utf8(monkeypatch):
    for arguments in ("fit", "t.csv"), ("show", "model.hmx"):
        text = printed("cp1252", monkeypatch, *arguments).decode("cp1252")
        assert "'größe', '\\u91cd\\u3055'" in text
        assert "\ngamma " in text
    lines = printed("cp1252", monkeypatch, "predict", "model.hmx", "t.csv").decode().split()
    assert lines == ["prediction", *"猫犬" * 30]
