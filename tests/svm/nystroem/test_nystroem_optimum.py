"""Machines on centres reach the optimum that independent programs find, and say how near."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from sklearn.base import is_classifier
from sklearn.datasets import load_digits, make_moons
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

from hingemix import SVC, LinearSVC, NystroemSVC, NystroemSVR, certify
from hingemix.svm._nystroem import solver
from tests.scale.samples import classes


def whitened(model, X, centres):
    kernel = {"gamma": model._gamma, "degree": model.degree, "coef0": model.coef0}
    K, features = (
        pairwise_kernels(A, centres, model.kernel, filter_params=True, **kernel)
        for A in (centres, X)
    )
    values, vectors = np.linalg.eigh(K)
    kept = values > 1e-12 * values.max()
    return features @ (vectors[:, kept] / np.sqrt(values[kept]))


def optimum(features, costs, lowest, highest):
    """The least objective when row i should lie from lowest[i] to highest[i], and its decisions."""

    def objective(theta):
        decisions = features @ theta[:-1] + theta[-1]
        errors = decisions - decisions.clip(lowest, highest)
        slopes = 2 * costs * errors
        gradient = np.append(theta[:-1] + slopes @ features, slopes.sum())
        return theta[:-1] @ theta[:-1] / 2 + costs @ errors**2, gradient

    found = minimize(objective, np.zeros(features.shape[1] + 1), jac=True, method="BFGS")
    return found.fun, features @ found.x[:-1] + found.x[-1]


@pytest.mark.parametrize("seed", range(12))
def test_the_optimum_and_its_bounds_on_random_problems(seed, level, monkeypatch):
    random = np.random.default_rng(seed)
    # Small problems then go the way of large ones: float32 first, and a start from the sample.
    monkeypatch.setattr(solver, "_WORK_OF_PYTHON", 1e7 if seed % 4 == 3 else 0)
    monkeypatch.setattr(solver, "_HESSIANS_FOR_A_START", seed % 2 * 100)
    X, y = classes(int(random.integers(200, 2500)), int(random.integers(2, 12)), seed=seed)
    X = X * (random.random(X.shape) < [1, 0.6, 0.2][seed % 3])
    weights = random.exponential(size=len(y)) * (random.random(len(y)) < 0.9)
    settings = {
        "n_components": int(random.integers(3, 30)),
        "kernel": random.choice(["rbf", "rbf", "poly", "linear"]),
        "coef0": 1.0,
        "C": 10 ** random.uniform(-2, 1),
    }
    if seed < 7:
        model, bounds = NystroemSVC(**settings), np.array([[-np.inf, -1], [1, np.inf]])[y].T
    else:
        y, epsilon = np.sin(X[:, 0]) + y + 5, [0, 0.3][seed % 2]
        model, bounds = NystroemSVR(epsilon=epsilon, **settings), (y - epsilon, y + epsilon)
    given = sparse.csr_array(X) if seed % 3 else X
    found = model.fit(given, y, weights).certificate_
    assert (weights[model.support_] > 0).all()
    best, decisions = optimum(whitened(model, X, X[model.support_]), model.C * weights, *bounds)
    assert found.converged
    assert found.restricted
    assert "restricted to the centres" in str(found)
    assert best * (1 - 1e-3) <= found.dual <= best * (1 + 1e-9) <= found.primal * (1 + 2e-9)
    again = certify(model, given, y, weights)
    assert (again.primal, again.dual) == pytest.approx((found.primal, found.dual), rel=1e-7)
    assert again.kkt_violation == pytest.approx(found.kkt_violation, rel=1e-3, abs=1e-6)
    assert model.set_params(tol=1e-11).fit(given, y, weights).certificate_.converged
    decide = model.decision_function if is_classifier(model) else model.predict
    np.testing.assert_allclose(decide(given), decisions, atol=1e-3)


def test_each_pair_is_the_optimum_on_the_centres_of_its_classes(level, monkeypatch):
    monkeypatch.setattr(solver, "_WORK_OF_PYTHON", 0)
    X, y = classes(1500, 4, 4)
    factors = {0: 1, 1: 3, 2: 0.5, 3: 1}
    model = NystroemSVC(37, class_weight=factors, decision_function_shape="ovo", tol=1e-10)
    decisions = model.fit(X, y).decision_function(X)
    assert y[model.support_].tolist() == np.repeat(range(4), model.n_support_).tolist()
    for pair, own in enumerate(combinations(range(4), 2)):
        rows, centres = np.isin(y, own), model.support_[np.isin(y[model.support_], own)]
        bounds = np.array([[1, np.inf], [-np.inf, -1]])[1 * (y[rows] == own[1])].T
        costs = np.array(list(factors.values()))[y[rows]]
        _, expected = optimum(whitened(model, X[rows], X[centres]), costs, *bounds)
        assert np.abs(decisions[rows, pair] - expected).max() <= 1e-3
    assert certify(model, X, y).converged


def test_with_every_row_as_a_centre_it_is_the_exact_machine():
    X, y = classes(150, 8, 3)
    shared = {"C": 3, "decision_function_shape": "ovo", "tol": 1e-9}
    ours = NystroemSVC(**shared).fit(X, y)
    exact = SVC(loss="squared_hinge", **shared).fit(X, y)
    assert ours._gamma == pytest.approx(exact._gamma, rel=1e-12)
    assert np.abs(ours.decision_function(X + 0.1) - exact.decision_function(X + 0.1)).max() <= 1e-4


def test_without_a_tube_it_is_kernel_ridge_regression():
    X, _ = classes(3000, 3)
    y = np.sin(X[:, 0]) * X[:, 1] + 1e6
    model = NystroemSVR(40, C=2, epsilon=0, tol=1e-12).fit(X, y)
    features = whitened(model, X, model.support_vectors_)
    expected = Ridge(alpha=1 / 4).fit(features, y).predict(features)
    assert np.abs(model.predict(X) - expected).max() <= 1e-5


def test_a_singular_kernel_matrix_leaves_fewer_centres():
    X, y = classes(2000, 5)
    model = NystroemSVC(100, kernel="linear", tol=1e-10).fit(X, y)
    assert len(model.support_) == 5
    np.testing.assert_allclose(model.coef_, LinearSVC(tol=1e-12).fit(X, y).coef_, atol=1e-5)
    X, y = make_moons(5000, noise=0.2, random_state=0)
    model = NystroemSVC(400, C=100, gamma=0.3).fit(X, y)
    assert len(model.support_) < 100
    assert certify(model, X, y).converged


def test_a_wide_kernel_with_a_large_c_takes_few_passes(monkeypatch):
    monkeypatch.setattr(solver, "_WORK_OF_PYTHON", 0)
    X, y = classes(10_000, 4)
    model = NystroemSVC(120, C=1e4, gamma=0.02).fit(X, y)
    assert certify(model, X, y).converged
    assert model.n_iter_[0] <= 45


def test_copies_of_a_row_make_one_centre():
    X, y = classes(40, 6)
    repeated = NystroemSVC(60, tol=1e-12).fit(np.tile(X, (10, 1)), np.tile(y, 10))
    assert len(np.unique(repeated.support_vectors_, axis=0)) == len(repeated.support_) == 40
    weighted = NystroemSVC(60, tol=1e-12).fit(X, y, np.full(40, 10))
    assert np.abs(repeated.decision_function(X) - weighted.decision_function(X)).max() <= 1e-5


def test_a_rare_class_gets_centres_and_is_found():
    X, _ = classes(20_000, 2)
    y = np.arange(len(X)) % 1000 == 7
    X[y] = 0.1 * X[y] + [7, -5]
    model = NystroemSVC(30, gamma=2).fit(X, y)
    assert model.n_support_[1] >= 1
    assert (model.predict(X) == y).all()


def test_a_large_c_on_classes_that_hardly_overlap():
    X, y = make_moons(20_000, noise=0.12, random_state=0)
    model = NystroemSVC(60, C=1000, gamma=3).fit(X, y)
    assert certify(model, X, y).converged


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_pixels(dtype, level, monkeypatch):
    monkeypatch.setattr(solver, "_WORK_OF_PYTHON", 0)
    X, y = load_digits(return_X_y=True)
    X, y = (X if dtype == np.uint8 else X / 255).astype(dtype), y % 3
    model = NystroemSVC(90, tol=1e-7).fit(X, y)
    assert certify(model, X, y).converged
    assert model.score(X, y) >= 0.93


def test_a_callable_kernel_equals_the_built_in_one():
    X, y = classes(900, 4, 3)
    ours = NystroemSVC(30, kernel=lambda A, B: rbf_kernel(A, B, gamma=0.3), tol=1e-10).fit(X, y)
    expected = NystroemSVC(30, gamma=0.3, tol=1e-10).fit(X, y)
    assert np.abs(ours.decision_function(X) - expected.decision_function(X)).max() <= 1e-4
    assert certify(ours, X, y).converged


def test_rows_far_from_the_origin_and_an_outlier(monkeypatch):
    monkeypatch.setattr(solver, "_WORK_OF_PYTHON", 0)
    X, y = classes(3000, 3)
    expected = NystroemSVC(20, gamma=0.5).fit(X, y).score(X, y)
    X = X + 1e9
    X[5] = 1e30
    model = NystroemSVC(20, gamma=0.5).fit(X, y)
    assert certify(model, X, y).converged
    assert model.score(X, y) >= expected - 0.01


def test_certify_sees_a_model_that_is_not_optimal():
    X, y = classes(1000)
    model = NystroemSVC(20).fit(X, y)
    best, fitted = model.certificate_.primal, model.dual_coef_
    for factor in (0, 1.2, np.arange(20) > 0):
        model.dual_coef_ = factor * fitted
        found = certify(model, X, y)
        assert not found.converged
        assert found.dual <= best <= found.primal
