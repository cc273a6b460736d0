"""``hingemix bias-variance``, its report and its figures."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.datasets import make_moons

from hingemix import SVC, SVR, bagging_curve, plot

QUICK = "--members", 3, "--rounds", 5
X, y = make_moons(120, noise=0.3, random_state=0)


@pytest.fixture
def run(cli, tmp_path):
    return lambda data, *options: cli(
        "bias-variance", data, *QUICK, "--out", tmp_path / "out", *options
    )


@pytest.fixture
def table(tmp_path):
    """A table with markup in its name, a text column, a gap and two possible targets."""
    path = tmp_path / "<b>moons.csv"
    lines = [
        f"{a},{b},{'uv'[k % 2]},{'ab'[c]},{a - b}"
        for k, ((a, b), c) in enumerate(zip(X, y, strict=True))
    ]
    lines[5] = "," + lines[5].partition(",")[2]
    path.write_text("\n".join(["x1,x2,side,kind,amount", *lines]))
    return path


def test_the_results_are_the_librarys(run, tmp_path):
    np.savez(tmp_path / "d.npz", Xtrain=X[:80], ytrain=y[:80], Xtest=X[80:], ytest=y[80:])
    outcome = run(tmp_path / "d.npz", "--model", "svm", "--C", 50, "--seed", 4, "--json")
    results = json.loads(outcome.out)
    data = X[:80], y[:80], X[80:], y[80:]
    curve = bagging_curve(SVC(C=50), *data, sizes=[1, 2, 3], n_rounds=5, random_state=4)
    for name in "sizes", "loss", "bias", "variance", "net_variance", "rho":
        assert_allclose(results[name], getattr(curve, name), equal_nan=False)
    assert_allclose(results["law"], curve.law(), equal_nan=False)
    assert "resampled, and so smaller, training sets" in outcome.err
    assert "resampled, and so smaller" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert results["unbagged"]["bias"] == curve.unbagged.bias
    assert json.loads((tmp_path / "out" / "results.json").read_text()) == results


@pytest.mark.parametrize(
    ("options", "loss", "model"),
    [
        (["--target", "amount"], "squared", "DecisionTreeRegressor()"),
        (["--target", "kind", "--loss", "log", "--model", "svm"], "log", "SVC(probability=True)"),
        (["--target", "kind", "--model", "linear-svm"], "zero_one", "LinearSVC()"),
    ],
)
def test_a_table_becomes_a_report(run, table, tmp_path, options, loss, model):
    outcome = run(table, *options, "--fill-missing", "--scale", "standard", "--max-rows", 50)
    assert outcome.code == 0, outcome.err
    assert "no bagging" in outcome.out
    assert "50 of the 84 training rows" in outcome.err
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert (results["loss_name"], results["model"]) == (loss, model)
    assert (results["train_rows"], results["test_rows"]) == (50, 36)
    assert_allclose(np.add(results["bias"], results["net_variance"]), results["loss"])
    html = (tmp_path / "out" / "report.html").read_text()
    assert html.count("data:image/png") == 2
    assert "&lt;b&gt;moons" in html
    assert "<b>moons" not in html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "svm"], "--fill-missing"),
        (["--C", 3], "--model tree takes no --C"),
        (["--loss", "squared"], "holds text"),
        (["--loss", "log", "--model", "linear-svm"], "needs probabilities"),
        (["--model", "svm", "--fill-missing", "--C", -1], "'C' parameter"),
        (["--test-share", "nan"], "between 0 and 1"),
        (["--test-share", 0.001], "too few"),
        (["--n-jobs", 0], "n_jobs"),
    ],
)
def test_a_mistake_gives_one_message_and_no_files(run, table, tmp_path, options, message):
    outcome = run(table, "--target", "kind", *options)
    assert outcome.code == 1
    assert message in outcome.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_the_figures_draw_the_curve():
    def targets(X, rng):
        return X[:, 0] + rng.normal(size=len(X))

    curve = bagging_curve(SVR(), X, targets, X, sizes=[1, 4], n_rounds=4, random_state=0)
    upper, lower = Figure().subplots(2)
    lines = {line.get_label(): line for line in plot.bias_variance_curve(curve, ax=upper).lines}
    for label, values in ("noise", curve.noise), ("bias²", curve.bias), ("loss", curve.loss):
        assert_allclose(
            lines[label].get_xydata(), np.column_stack([[1, 4], values]), equal_nan=False
        )

    law, _, measured = plot.variance_law(curve, ax=lower).lines
    B, drawn = law.get_data()
    assert_allclose(
        drawn, curve.rho * curve.sigma2 + (1 - curve.rho) * curve.sigma2 / B, equal_nan=False
    )
    assert_allclose(measured.get_xydata()[:, 1], curve.variance)


def test_a_warning_from_every_fit_is_shown_once(run, tmp_path):
    rows = "".join(f"{k % 7},{k % 5},{min(k, 45)}\n" for k in range(60))
    (tmp_path / "many.csv").write_text("a,b,label\n" + rows)
    assert run(tmp_path / "many.csv", "--loss", "log").err.count("regression problem") == 1
