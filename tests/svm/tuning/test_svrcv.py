"""`SVRCV` and the search by warm starts give what `GridSearchCV` gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import hingemix as hm
from hingemix.svm import WarmStartSearch

_RANDOM = np.random.default_rng(0)
X = _RANDOM.normal(size=(90, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] + _RANDOM.normal(0, 0.2, 90)
WEIGHTS = _RANDOM.integers(0, 4, 90).astype(float)
CV = KFold(3, shuffle=True, random_state=0)


@parametrize_with_checks([hm.SVRCV([1.0], [0.1], 2, epsilons=[0.1], tol=1e-10)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(
    "scoring", [None, "neg_mean_absolute_error", lambda model, X, y: model.score(X, y)]
)
def test_it_is_grid_search(kernel, scoring):
    grid = {"C": [10, 0.5], "epsilon": [0, 0.3]}
    grid |= {"gamma": [0.1, "scale"]} if kernel == "rbf" else {}
    peer = GridSearchCV(svm.SVR(kernel=kernel, tol=1e-7), grid, cv=CV, scoring=scoring).fit(X, Y)
    options = {"epsilons": grid["epsilon"], "kernel": kernel, "scoring": scoring, "tol": 1e-7}
    for rows in X, sparse.csr_array(X):
        ours = hm.SVRCV(grid["C"], grid.get("gamma"), CV, **options).fit(rows, Y)
        assert ours.cv_results_["params"] == peer.cv_results_["params"]
        for key in "split0_test_score", "mean_test_score":
            assert_allclose(ours.cv_results_[key], peer.cv_results_[key], atol=2e-3)
        assert ours.score(rows, Y) == pytest.approx(peer.score(X, Y), abs=2e-3)
    assert type(ours.best_estimator_) is (hm.SVR if kernel == "rbf" else hm.LinearSVR)


def test_weights_count_in_fits_and_scores():
    ours = hm.SVRCV([2], [0.3], CV, tol=1e-7).fit(X, Y, WEIGHTS)
    train, test = next(CV.split(X))
    peer = svm.SVR(C=2, gamma=0.3, tol=1e-7).fit(X[train], Y[train], WEIGHTS[train])
    expected = peer.score(X[test], Y[test], WEIGHTS[test])
    assert ours.cv_results_["split0_test_score"] == pytest.approx([expected], abs=1e-5)


def test_the_default_grid_follows_the_targets_unit():
    small, large = (hm.SVRCV(gammas=1, cv=2).fit(X, unit * Y) for unit in (1, 1e4))
    assert small.Cs_ == [0.1, 1, 10, 100] and small.epsilons_ == [0.1]
    assert_allclose(large.predict(X), 1e4 * small.predict(X), atol=50)


@pytest.mark.parametrize(
    ("estimator", "y", "gammas"),
    [
        (hm.LinearSVC(tol=1e-9), np.digitize(Y, [-0.5, 0.5]), None),
        (hm.LinearSVR(tol=1e-9), Y, None),
        (hm.NuSVR(tol=1e-7), Y, [0.1, 1]),
    ],
    ids=["LinearSVC", "LinearSVR", "NuSVR"],
)
def test_warm_starts_change_no_score(estimator, y, gammas):
    grid = {"C": [1, 0.01]} | ({"gamma": gammas} if gammas else {})
    ours = WarmStartSearch(estimator, grid["C"], gammas, CV).fit(X, y)
    peer = GridSearchCV(estimator, grid, cv=CV).fit(X, y)
    assert_allclose(*(one.cv_results_["mean_test_score"] for one in (ours, peer)), atol=1e-3)
    assert ours.best_params_ == peer.best_params_
