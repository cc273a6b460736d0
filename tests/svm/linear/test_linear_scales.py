"""Certificates are true at the scales of real tables, by exact arithmetic."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from hingemix import LinearSVC, certify
from tests.scale.samples import in_blocks
from tests.stress.seeded import for_seeds, pick
from tests.svm.linear.oracle import exact_gap, exact_objectives
from tests.svm.linear.problems import LOSSES, estimator, make_data


def random_problem(rng):
    n_rows, n_features = rng.integers(8, 40), rng.integers(1, 6)
    X = rng.normal(size=(n_rows, n_features))
    y = X @ rng.normal(size=n_features) + pick(rng, 0, 0.3, 3) * rng.normal(size=n_rows)
    if rng.random() < 0.3:
        X = X.round()
    if rng.random() < 0.3:
        X[: n_rows // 3] = X[-1]
    if rng.random() < 0.4:
        X *= 10.0 ** rng.integers(-6, 7, n_features)
    if rng.random() < 0.5:
        X += 10.0 ** rng.integers(3, 13, n_features) * (rng.random(n_features) < 0.6)
    if rng.random() < 0.1:
        X[::2, 0] += 10.0 ** rng.integers(3, 13)
    weights = np.ones(n_rows)
    if rng.random() < 0.3:
        weights = 10.0 ** rng.integers(-8, 9, n_rows)
    options = {
        "C": pick(rng, 1e-6, 0.01, 1, 1, 1, 100, 1e8, 1e16),
        "tol": pick(rng, 1e-4, 1e-4, 1e-8),
        "max_iter": 200,
        **pick(rng, {}, {}, {}, {"fit_intercept": False}, {"intercept_scaling": 1}),
    }
    if (loss := pick(rng, *LOSSES)).endswith("hinge"):
        cuts = pick(rng, [n_rows // 2], [1], [2, n_rows // 2])
        y = np.searchsorted(cuts, np.argsort(np.argsort(y)), side="right")
        options["penalty"] = pick(rng, "l2", "l2", "l1")
        options["class_weight"] = pick(rng, None, None, None, {0: 1e6}, {1: 1e-30}, {0: 1e-320})
        if options["class_weight"] == {0: 1e-320}:
            options["C"], weights = 1, np.ones(n_rows)
    else:
        y = y * pick(rng, 1, 1, 1e-6, 1e6) + pick(rng, 0, 0, 1e6, 1e12)
        options["epsilon"] = pick(rng, 0, 0.1)
    X = X.astype(pick(rng, np.float64, np.float64, np.float32))
    return estimator(loss, **options), pick(rng, X, X, sparse.csr_array(X)), y, weights


def check_certificate(rng):
    model, X, y, weights = random_problem(rng)
    is_default = model.loss == "squared_hinge" and model.penalty == "l2"
    rows = in_blocks(X, 7) if is_default and not sparse.issparse(X) and rng.random() < 0.3 else X
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        own = model.fit(rows, y, weights).certificate_
    assert [each.category for each in caught] == [ConvergenceWarning] * (not own.converged)
    gap, again = exact_gap(model, X, y, weights), certify(model, rows, y, weights)
    primals = [float(primal) for primal, _ in exact_objectives(model, X, y, weights)]
    assert any(again.primal == pytest.approx(each, rel=1e-6, abs=1e-322) for each in primals)
    assert gap <= max(3 * again.gap, model.tol * 1.001)
    # Beyond this, rounding the dual variables to float64 may weaken the bound that they give.
    values = X.toarray() if sparse.issparse(X) else X
    is_free = model.fit_intercept and not model.intercept_scaling
    if model.C * weights.max() * np.abs(values - is_free * values[0]).max() < 1e6:
        assert again.gap == pytest.approx(gap, rel=0.02, abs=model.tol / 100)
    assert own.converged == again.converged
    if own.converged:
        assert gap <= model.tol * 1.001
    else:
        assert own.gap == pytest.approx(again.gap, rel=0.02)
    return model


def test_random_problems():
    for_seeds(50, check_certificate)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loss", [*LOSSES, "l1"])
def test_an_offset_of_1e12_costs_only_the_rounding_of_the_intercept(loss, storage):
    model = LinearSVC("l1") if loss == "l1" else estimator(loss)
    X, y = make_data(model.loss, 200, 3)
    far = X + np.array([1e12, 0, 1e9])
    near = model.fit(far - [1e12, 0, 1e9], y).certificate_.primal
    assert model.fit(storage(far), y).certificate_.primal == pytest.approx(near, rel=2e-4)
    assert exact_gap(model, far, y, np.ones(len(y))) <= model.tol
    assert model.set_params(warm_start=True).fit(storage(far), y).n_iter_ < 3


@pytest.mark.parametrize("weight", [1e-30, 1e-320])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize(("loss", "each"), [("hinge", 2), ("squared_hinge", 4)])
def test_a_class_of_almost_no_weight_gives_the_constant_model(loss, each, penalty, weight):
    X, y = make_data(loss)
    model = LinearSVC(penalty, loss, class_weight={0: weight}).fit(X, y)
    assert (model.n_iter_, model.intercept_[0], np.abs(model.coef_).max()) == (0, 1, 0)
    for certificate in (model.certificate_, certify(model, X, y)):
        assert certificate.converged
        assert certificate.primal == pytest.approx(each * weight * sum(y == 0), rel=1e-4, abs=0)


def test_certify_is_not_converged_where_the_objective_overflows():
    X, y = make_data("hinge")
    certificate = certify(LinearSVC().fit(X, y), X * 1e300, y)
    assert (certificate.primal, certificate.gap, certificate.converged) == (np.inf, 1, False)


def test_steps_that_gain_only_rounding_end_the_fit():
    """Here each step takes a whole line search, and moves the weights by their last bit."""
    model, X, y, weights = random_problem(np.random.default_rng(1412))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert model.fit(in_blocks(X, len(X)), y, weights).n_iter_ < 15
