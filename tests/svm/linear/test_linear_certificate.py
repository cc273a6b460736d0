"""Certificates hold whenever a fit stops, and cannot be fooled."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from hingemix import LinearSVC
from hingemix.svm._certify import linear
from hingemix.svm._certify.linear import certify_linear
from tests.svm.linear.problems import LOSSES, estimator, make_data, objective


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("limit", "event"),
    [({"max_iter": 0}, "max_iter"), ({"max_iter": 1}, "max_iter"), ({"max_time": 1e-9}, "time")],
)
def test_an_early_stop_warns_and_brackets_the_optimum(loss, limit, event):
    X, y = make_data(loss)
    optimum = objective(estimator(loss, C=100, tol=1e-10).fit(X, y), X, y)
    with pytest.warns(ConvergenceWarning, match=f"{event} at a relative duality gap of .* Raise"):
        model = estimator(loss, C=100, tol=1e-10, **limit).fit(X, y)
    for certificate in (model.certificate_, certify_linear(model, X, y)):
        assert not certificate.converged
        assert certificate.dual <= optimum < certificate.primal
        assert certificate.primal == pytest.approx(objective(model, X, y))


@pytest.mark.parametrize("loss", LOSSES)
def test_hopeless_scales_stall_with_advice(loss):
    X, y = make_data(loss)
    with pytest.warns(ConvergenceWarning, match="stalled at .* Scale the features"):
        model = estimator(loss, max_iter=10**9).fit(X * 1e30, y)
    assert np.isfinite(model.coef_).all()
    assert model.n_iter_ < 1000


@pytest.mark.parametrize("loss", LOSSES)
def test_recomputing_in_blocks_agrees_with_the_fit(loss, monkeypatch):
    monkeypatch.setattr(linear, "_VALUES_PER_RUN", 100)
    X, y = make_data(loss)
    model = estimator(loss, tol=1e-9).fit(X, y)
    again = certify_linear(model, X, y)
    assert again.primal == pytest.approx(model.certificate_.primal, rel=1e-12)
    assert again.dual == pytest.approx(model.certificate_.dual, rel=1e-9)
    assert max(again.kkt_violation, model.certificate_.kkt_violation) < 1e-4


@pytest.mark.parametrize("attribute", ["coef_", "intercept_"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_changed_model_is_exposed(loss, attribute):
    X, y = make_data(loss)
    model = estimator(loss).fit(X, y)
    getattr(model, attribute).flat[0] += 0.3
    certificate = certify_linear(model, X, y)
    assert not certificate.converged
    assert certificate.kkt_violation > 0.01


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("factor", [-1, 3, np.nan])
def test_changed_multipliers_cannot_raise_the_bound(penalty, factor):
    X, y = make_data("hinge")
    model = LinearSVC(penalty, "hinge", tol=1e-9).fit(X, y)
    model._multipliers.data[::2] *= factor
    assert 0 <= certify_linear(model, X, y).dual <= objective(model, X, y)


def test_other_data_are_exposed():
    X, y = make_data("hinge")
    model = LinearSVC(loss="hinge").fit(X, y)
    assert not certify_linear(model, X[:80], y[:80]).converged
    assert not certify_linear(model, X, y, 1 + 3 * y).converged
    with pytest.raises(ValueError, match="labels"):
        certify_linear(model, X, y + 1)


def test_newton_keeps_nothing_for_each_row():
    X, y = make_data("hinge", 5000)
    model = LinearSVC().fit(X, y)
    assert model._multipliers is None
    assert certify_linear(model, X, y).converged


@pytest.mark.parametrize("max_iter", [2, 1000])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_l1_certificate_equals_that_of_certify(loss, max_iter):
    X, y = make_data(loss, 200, 20)
    model = LinearSVC("l1", loss, max_iter=max_iter).fit(X, y)
    assert certify_linear(model, X, y).gap == pytest.approx(model.certificate_.gap, abs=1e-9)


@pytest.mark.parametrize("seed", range(36, 40))
def test_an_l1_certificate_is_confirmed_on_data_far_from_the_origin(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(40, 10))
    X, y = X + 1e4, X[:, 0] + random.normal(size=40) > 0
    model = LinearSVC(penalty="l1", C=100, intercept_scaling=1).fit(X, y)
    assert certify_linear(model, X, y).converged
