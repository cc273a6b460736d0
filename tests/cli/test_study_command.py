"""``hingemix study``, from its arguments to its files."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import savemat

from hingemix import train
from hingemix._study.experiment import Comparison, run_study
from hingemix._study.settings import Settings
from hingemix.io._data import Dataset, Split
from hingemix.report._study import NUMPY_PEGASOS, _excess, study_report

QUICK = ("--epochs", 5, "--exact-time", 0)
CHARTS = {"validation_error.png", "accuracy.png", "objective.png", "confusion_matrix.png"}
CHARTS |= {"accuracy_by_epoch.png", "objective_by_epoch.png"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.fixture
def table(tmp_path):
    """A CSV file whose names and labels look like markup."""
    random = np.random.default_rng(0)
    labels = ["<i>yes</i>", r"$\no$"]
    rows = [
        f"{random.normal(k % 2 - 0.5):.3f},{random.normal():.3f},{labels[k % 2]}" for k in range(80)
    ]
    path = tmp_path / "table.csv"
    path.write_text("\n".join([r"$\alpha_$,#b[/c],label", *rows]))
    return path


def test_the_default_study_of_the_digits(cli, tmp_path):
    run = cli("study", "digits", "--out", tmp_path)
    assert run.code == 0, run.err
    found = results(tmp_path)
    pictures = {"theta.png", "mistakes.png"}
    assert set(contents(tmp_path)) == {"results.json", "report.html"} | CHARTS | pictures
    assert found["classes"] == list(range(10))
    assert found["lambdas"] == [1000, 100, 10, 1, 0.1]
    assert found["best_lambda"] == found["lambdas"][np.argmin(found["validation_errors"])]
    assert found["curves"]["steps"][-1] == 200 * found["splits"]["train"]["rows"]
    assert found["splits"]["train"]["rows"] + found["splits"]["test"]["rows"] == 1797
    assert 92 < found["test_accuracy"] < found["train_accuracy"] < 100
    confusion = np.array(found["confusion_matrix"])
    assert found["test_accuracy"] == pytest.approx(100 * confusion.trace() / confusion.sum())
    assert 0 < found["optimum"]["lower_bound"] < found["objective"]
    assert (np.diff(found["curves"]["seconds"]) > 0).all()
    assert found["versions"]["numpy"] == np.__version__
    assert "stratified by class, with seed 0" in run.err
    assert f"{found['test_accuracy']:.2f}%" in run.out
    assert f"{found['test_accuracy']:.2f}%" in (tmp_path / "report.html").read_text("utf-8")


def test_options_reach_the_study_and_json_is_all_that_is_printed(cli, tmp_path):
    options = "--classes 8 3 --lambdas 0.5,2 --search-epochs 2 --curve-points 2 --seed 4"
    shares = "--test-share 0.5 --validation-share 0.1 --scale max --n-jobs 1 --json"
    run = cli("study", "digits", "--out", tmp_path, *QUICK, *options.split(), *shares.split())
    found = json.loads(run.out)
    assert found == results(tmp_path)
    assert (found["classes"], found["lambdas"], found["seed"]) == ([3, 8], [2, 0.5], 4)
    assert (found["epochs"], found["search_epochs"], found["optimum"]) == (5, 2, None)
    assert [part["rows"] for part in found["splits"].values()] == [178, 160, 18, 179]
    assert found["curves"]["steps"] == [1, 5 * 178]
    assert "divided by 16" in run.err
    assert "edge of the grid" in run.err


def test_a_table_with_markup_for_names(cli, table, tmp_path):
    pytest.importorskip("typst")
    out = tmp_path / "out"
    run = cli("study", table, "--target", "label", "--out", out, "--derivations", *QUICK)
    assert run.code == 0, run.err
    html = (out / "report.html").read_text("utf-8")
    assert "&lt;i&gt;yes&lt;/i&gt;" in html
    assert "<i>" not in html
    assert "The worst test mistakes" in html
    complete = (out / "report.pdf").read_bytes()

    cli("study", table, "--target", "label", "--out", out, "--pdf", *QUICK)
    assert b"soft-margin SVM" in complete
    assert b"soft-margin SVM" not in (out / "report.pdf").read_bytes()


def test_the_write_up_follows_the_course_on_a_file_labelled_plus_and_minus_one(cli, tmp_path):
    pytest.importorskip("typst")
    y = np.resize([-1, 1], 60)
    X = np.random.default_rng(0).normal(size=(60, 3)) + y[:, None]
    savemat(tmp_path / "mnist.mat", {"Xtrain": X, "ytrain": y[:, None]})
    author = "Zoë <b>#emph[$x$]"
    options = "--classes", 3, 8, "--pdf", "--derivations", "--author", author, *QUICK
    run = cli("study", tmp_path / "mnist.mat", "--out", tmp_path, *options)
    assert run.code == 0, run.err
    assert "--classes 3 8 has no effect" in run.err
    assert "Zoë &lt;b&gt;#emph[$x$]" in (tmp_path / "report.html").read_text("utf-8")
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not installed")
    command = ["pdftotext", "-layout", tmp_path / "report.pdf", "-"]
    cover, body = subprocess.check_output(command, encoding="utf-8").split("\f", 1)
    assert author in cover
    headings = [
        "1 The dual with squared slack",
        "2 A linear SVM by Pegasos",
        "2(a) The algorithm",
        "2(b) The run",
        "2(c) The choice of λ",
        "2(d) The final accuracies",
        "3 Bagging keeps bias",
        "4 EM with a tied covariance",
        "Appendix",
        "A The soft-margin SVM",
        "D Responsibilities",
    ]
    places = [re.sub(r"\s+", " ", body).index(heading) for heading in headings]
    assert places == sorted(places)


def test_the_write_ups_listing_takes_the_librarys_steps(monkeypatch):
    random = np.random.default_rng(0)
    X, y, rows = random.normal(size=(20, 3)), np.resize([-1, 1], 20), random.integers(20, size=99)
    visits, listing = iter(rows), {"np": np}
    monkeypatch.setattr(np.random, "randint", lambda n_rows: next(visits))
    exec(NUMPY_PEGASOS, listing)
    arguments = np.ones((3, 1)), X, y, 99, 0.3
    assert listing["train"](*arguments) == pytest.approx(train(*arguments, indices=rows))


@pytest.mark.parametrize(("shape", "signal"), [((6, 6), 200), ((3, 12), 0), ((4, 4, 3), 0)])
def test_pictures_of_any_shape_with_and_without_mistakes(shape, signal):
    y = np.arange(40) % 2
    X = np.random.default_rng(0).integers(50, size=(40, np.prod(shape)), dtype=np.uint8)
    X[np.arange(40), y] += signal
    study = run_study({"train": (X, y)}, Settings(lambdas=(1,), curve_points=2, exact_time=0))
    report = study_report(study, Dataset(Split(X, y), image_shape=shape), "noise", [])
    assert ("mistakes" in [figure.name for figure in report.figures()]) == (signal == 0)


@pytest.mark.parametrize(
    ("excess", "shown"),
    [
        ((1.31, 1.32), "1.3%"),
        ((0.054, 0.059), "0.054–0.059%"),
        ((0, 0.004), "< 0.01%"),
        ((0, 1234), "0–1,200%"),
        ((12, None), "≥ 12%"),
        ((0, None), "unknown"),
    ],
)
def test_the_excess_is_shown_no_more_precisely_than_it_is_known(excess, shown):
    assert _excess(Comparison(None, excess)) == shown


def test_an_earlier_pdf_does_not_outlive_its_results(cli, table, tmp_path):
    (tmp_path / "report.pdf").write_text("earlier")
    assert cli("study", table, "--target", "label", "--out", tmp_path, *QUICK).code == 0
    assert not (tmp_path / "report.pdf").exists()
    assert table.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--lambdas 1,0", "must be positive"),
        ("--lambdas -1", "must be positive"),
        ("--lambdas nan", "must be positive"),
        ("--lambdas one", "numbers separated by commas"),
        ("--lambdas ,", "1 to 100 values"),
        ("--epochs 0", "--epochs must be from 1"),
        ("--test-share 1", "between 0 and 1"),
        ("--seed -1", "--seed must be from 0"),
        ("--exact-time nan", "--exact-time must be from 0"),
        ("--n-jobs 0", "other than 0"),
        ("--classes 3 11", "no class '11'"),
        ("--pdf", "hingemix[pdf]"),
    ],
)
def test_bad_options_leave_earlier_output_whole(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setitem(sys.modules, "typst", None)
    (tmp_path / "results.json").write_text("earlier")
    run = cli("study", "digits", "--out", tmp_path, *arguments.split())
    assert (run.code, run.out) == (1, "")
    assert message in run.err
    assert contents(tmp_path) == {"results.json": b"earlier"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["1,2,0", "3,NaN,1"], "NaN"),
        (["1,2,0", "3,4,0"], "only one class"),
        (["1,a,0", "3,b,1"], "hold text"),
    ],
)
def test_bad_data_makes_no_folder(cli, tmp_path, rows, message):
    path = tmp_path / "bad.csv"
    path.write_text("\n".join(["a,b,label", *rows * 10]))
    run = cli("study", path, "--target", "label", "--out", tmp_path / "out")
    assert run.code == 1
    assert message in run.err
    assert not (tmp_path / "out").exists()


def test_mnist_3_against_8(cli, data_dir, tmp_path):
    run = cli("study", data_dir / "mnist", "--classes", 3, 8, "--out", tmp_path, "--exact-time", 0)
    assert run.code == 0, run.err
    found = results(tmp_path)
    assert [found["splits"][name]["rows"] for name in ("train", "test")] == [11982, 1984]
    assert 96.6 <= found["test_accuracy"] <= 97.2
    assert (found["best_lambda"], found["tied_lambdas"]) == (1000, [100])
    assert found["far_from_optimum"] == [1, 0.1]


@pytest.mark.parametrize(
    ("name", "test_rows", "accuracy"),
    [("mnist35", 1902, 90), ("mnist_49_3000", 600, 90), ("mnist_train_val_test", 1000, 85)],
)
def test_course_files_need_no_reading_option(cli, data_dir, tmp_path, name, test_rows, accuracy):
    run = cli(
        "study", data_dir / "mat_course" / f"{name}.mat", "--out", tmp_path, "--exact-time", 0
    )
    assert run.code == 0, run.err
    assert results(tmp_path)["splits"]["test"]["rows"] == test_rows
    assert results(tmp_path)["test_accuracy"] > accuracy
    assert (tmp_path / "mistakes.png").exists()
