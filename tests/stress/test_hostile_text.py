"""Names and labels that hold markup, quotes or formulas stay text in all that commands write."""

import csv
import json
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

NAMES = ["<script>a()</script>", '"><img src=x>', "=1+1", r"$\frac{$ [/b]", "#panic() {{7*7}}"]
LABELS = ["=cmd|'/c x'!A1", '<i>"a", &lt;</i>', r"@x $\no$ *b* #a[/]"]
TARGET = "-</title><i>'; DROP--"


@pytest.fixture
def table(tmp_path):
    codes = np.arange(60) % 3
    X = np.random.default_rng(0).normal(size=(60, 5)) + 9 * np.eye(5)[codes]
    path = tmp_path / "<i>$a^$ #b&amp;.csv"
    with path.open("w", newline="") as stream:
        rows = ([*row, LABELS[code]] for row, code in zip(X.round(3), codes, strict=True))
        csv.writer(stream).writerows([[*NAMES, TARGET], *rows])
    return path


@pytest.fixture
def run(cli):
    def succeed(*arguments):
        outcome = cli(*arguments)
        assert outcome.code == 0, outcome.err
        return outcome.out

    return succeed


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "i")
        embedded = "data:image/png;base64,", "data:image/svg+xml;base64,"  # figures and formulas
        assert tag != "img" or dict(attributes)["src"].startswith(embedded)

    def handle_data(self, data):
        self.text += data


def cells_of(path):
    """Every cell of a CSV file, none of which a spreadsheet would run."""
    with path.open(newline="", encoding="utf-8") as stream:
        rows = list(csv.reader(stream))
    assert len({len(row) for row in rows}) == 1
    for cell in (cell for row in rows for cell in row):
        assert not cell.startswith(("=", "+", "-", "@")) or np.isfinite(float(cell))
    return rows


def test_fit_show_and_predict(run, table, tmp_path):
    model, predictions = tmp_path / "model.hmx", tmp_path / "predictions.csv"
    tuning = ("--tune", "--C", "1,2", "--gamma", "0.1")
    run("fit", table, f"--target={TARGET}", "--probability", *tuning, "--out", model)
    shown = run("show", model)
    assert all(repr(text) in shown for text in [*LABELS, *NAMES])
    assert json.loads(run("show", model, "--json"))["classes"] == sorted(LABELS)
    run("predict", model, table, "--probabilities", "--decisions", "--out", predictions)
    header, *rows = cells_of(predictions)
    assert {f"probability_{label}" for label in LABELS} <= set(header)
    assert [row[0] for row in rows[:3]] == ["'" + LABELS[0], LABELS[1], "'" + LABELS[2]]


def test_export(run, table, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    run("fit", table, f"--target={TARGET}", "--out", tmp_path / "model.hmx")
    run("export", tmp_path / "model.hmx", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(None, {session.get_inputs()[0].name: 9 * np.eye(3, 5, dtype="f4")})
    assert found[0].tolist() == LABELS


def test_study(run, table, tmp_path):
    pytest.importorskip("typst")
    run("study", table, f"--target={TARGET}", "--lambdas", "1", "--pdf", "--out", tmp_path / "out")
    text = Page(tmp_path / "out" / "report.html").text
    assert all(label in text for label in [*LABELS, table.name])
    if not shutil.which("pdftotext"):
        pytest.skip("the PDF compiled, but reading it needs pdftotext")
    printed = subprocess.check_output(["pdftotext", "-raw", tmp_path / "out" / "report.pdf", "-"])
    letters = "".join(printed.decode().split())
    assert all(label.replace(" ", "") in letters for label in [*LABELS, table.name])


def test_cluster(run, table, tmp_path):
    out = tmp_path / "out"
    run("cluster", table, f"--target={TARGET}", "--components", 3, "--family", "EII", "--out", out)
    text = Page(out / "report.html").text
    assert all(name in text for name in [*NAMES, table.name])
    assert [len(cells_of(path)) for path in out.glob("*.csv")].count(61) >= 1


def test_bias_variance(run, table, tmp_path):
    run(
        "bias-variance",
        table,
        f"--target={TARGET}",
        "--rounds",
        5,
        "--members",
        2,
        "--out",
        tmp_path / "out",
    )
    assert table.name in Page(tmp_path / "out" / "report.html").text


@pytest.mark.parametrize("command", ["fit", "study", "cluster", "bias-variance"])
def test_an_error_quotes_the_names(cli, table, command, tmp_path):
    outcome = cli(command, table, "--target", "[/absent]", "--out", tmp_path / "out")
    assert outcome.code == 1
    assert "[/absent]" in outcome.err
    assert NAMES[0] in outcome.err
