"""The machines on centres on the command line, and what a long exact fit says of them."""

import io
import re
import sys

import numpy as np
import pytest
from sklearn.datasets import make_circles

from hingemix import SVC, NystroemSVC, _progress, load
from hingemix._fitting import auto
from hingemix.svm._kernel import base
from tests.scale.samples import classes, table


@pytest.fixture
def rings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = make_circles(400, noise=0.2, factor=0.4, random_state=0)
    frame = table(X, np.array(["outer", "inner"])[y]).assign(area=100 * np.square(X).sum(axis=1))
    frame.to_csv("rings.csv", index=False)
    return ["rings.csv", "--features", "x0,x1", "--folds", 2]


def test_fit_tune_and_show(cli, run, rings):
    options = ["--target", "label", "--model", "nystroem-svc", "--components", 12]
    found = run("fit", *rings, *options, "--tune", "--C", "1e-6,1", "--gamma", "1,1000")
    assert found["best_params"] == {"C": 1, "gamma": 1}
    assert found["cv_accuracy"] >= 85
    shown = cli("show", "model.hmx").out
    assert re.search(r"Centres\W+12", shown)
    assert "restricted to the centres" in " ".join(shown.split())


@pytest.mark.parametrize(("target", "name"), [("label", "SVC"), ("area", "SVR")])
def test_auto_moves_to_centres_only_if_the_exact_fit_is_long(target, name, run, rings, monkeypatch):
    options = ["--target", target, "--auto", "--C", 3]
    # The rows alone would pass this limit, but few of them are support vectors.
    monkeypatch.setattr(auto, "_MOST_KERNEL_VALUES", 0.9 * 400**2)
    exact = run("fit", *rings, *options)
    assert exact["model"] == name
    monkeypatch.setattr(auto, "_MOST_KERNEL_VALUES", 400)
    monkeypatch.setattr(auto, "_N_CENTRES", 30)
    found = run("fit", *rings, *options)
    assert found["model"] == type(load("model.hmx").estimator_).__name__ == f"Nystroem{name}"
    assert sum("would take too long" in choice for choice in found["choices"]) == 1
    score = "cv_auc" if name == "SVC" else "cv_r2"
    assert found[score] >= exact[score] - 0.02
    assert run("fit", *rings, *options, "--model", name)["model"] == name
    run("fit", *rings, *options, "--components", 9)
    assert len(load("model.hmx").estimator_.support_) == 9


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("model", "n_notes"), [(SVC(), 1), (NystroemSVC(20), 0)])
def test_a_terminal_shows_the_gap(model, n_notes, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(_progress, "LONG_FIT", 0)
    monkeypatch.setattr(base, "_MANY_ROWS", 0)
    model.set_params(verbose=True).fit(*classes(3000))
    written = sys.stderr.getvalue()
    assert float(re.findall(r"gap (\d[\d.e-]*)", written)[-1]) <= 0.01
    assert written.count("NystroemSVC (--model") == n_notes
