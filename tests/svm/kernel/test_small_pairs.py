"""Pairs of small classes, solved in batches, against the general solver and scikit-learn."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import _sigmoid_calibration
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

import hingemix
from hingemix import SVC, SVCCV, BaggingClassifier, NuSVC, certify
from hingemix._compute.native import core
from hingemix.svm._kernel import batch, class_blocks, scheduler
from hingemix.svm._kernel.precision import CertifiedSolver
from hingemix.svm._kernel.probability import fit_sigmoids
from hingemix.svm._kernel.problem import LOWER, UPPER
from tests.svm.kernel.machines import make_problem

EXACT = {"tol": 1e-6, "decision_function_shape": "ovo"}


def one_by_one(model, *data):
    """A clone that was fitted with every pair in the dual solver."""
    with mock.patch.object(scheduler, "_SMALL_RANGE", (0, 0)):
        return clone(model).fit(*data)


def assert_same_decisions(ours, expected, X):
    assert_allclose(ours.decision_function(X), expected.decision_function(X), 0.01, 0.01)


@pytest.fixture
def batches_only(monkeypatch):
    monkeypatch.setattr(CertifiedSolver, "solve", lambda *_: pytest.fail("a pair was left over"))


@given(
    n_classes=st.integers(7, 14),
    size=st.integers(2, 30),
    kernel=st.sampled_from(["rbf", "linear", "poly"]),
    C=st.sampled_from([0.01, 1, 100, 1e6]),
)
def test_batches_equal_their_pairs_one_by_one(level, n_classes, size, kernel, C):
    X, y = make_problem("SVC", n_classes * size + 3, 4, seed=size, n_classes=n_classes)
    weights = np.random.default_rng(size).uniform(0.5, 2, len(y))
    weights[-2:] = 0
    model = SVC(kernel=kernel, C=C, **EXACT | {"tol": 1e-5}).fit(X, y, weights)
    assert model.certificate_.converged
    assert certify(model, X, y, weights).converged
    assert_same_decisions(model, one_by_one(model, X, y, weights), X)


# With other values, rounding decides which of several best margins LIBSVM takes.
@pytest.mark.parametrize("nu", [0.25, 0.5, 0.77])
@pytest.mark.parametrize("size", [2, 4, 7, 20])
def test_nu_classifiers_equal_libsvms(level, batches_only, nu, size):
    X, y = make_problem("SVC", 9 * size + 3, seed=size, n_classes=9)
    model, theirs = NuSVC(nu=nu, **EXACT).fit(X, y), svm.NuSVC(nu=nu, **EXACT).fit(X, y)
    assert certify(model, X, y).converged
    assert_array_equal(np.sort(model.support_), np.sort(theirs.support_))
    assert_same_decisions(model, theirs, X)


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_folds_that_the_dual_solver_finishes_give_the_same_probabilities(n_classes):
    X, y = make_problem("SVC", 150, n_classes=n_classes)
    model = SVC(probability=True, random_state=0, tol=1e-6)
    expected, solve = clone(model).fit(X, y).predict_proba(X), batch.Batch._solve_small

    def leave_folds_unfinished(self, duals, *arguments):
        solve(self, duals, *arguments)
        is_fold = (duals.table[LOWER] == duals.table[UPPER]).any()
        arguments[-1][:, batch.STOP] = is_fold

    with mock.patch.object(batch.Batch, "_solve_small", leave_folds_unfinished):
        assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=1e-4)


def test_probabilities_of_unscaled_wine_with_a_linear_kernel():
    X, y = load_wine(return_X_y=True)
    model = SVC(kernel="linear", probability=True, random_state=0).fit(X, y)
    assert np.mean(model.predict_proba(X).argmax(axis=1) == y) > 0.97


def test_repeated_rows_do_not_swell_a_nu_classifier(batches_only):
    X, y = (np.repeat(a, 8, axis=0) for a in make_problem("SVC", 30, n_classes=3))
    ours, theirs = NuSVC(nu=0.1).fit(X, y), svm.NuSVC(nu=0.1).fit(X, y)
    assert len(ours.support_) <= 1.3 * len(theirs.support_)


def test_a_margin_within_the_solvers_error_is_not_taken_for_one():
    X, y = np.random.default_rng(1).normal(size=(90, 2)), np.arange(90) % 3
    with pytest.warns(ConvergenceWarning, match="no margin"):
        NuSVC(kernel="linear", nu=0.2, max_gap=None).fit(X, y)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_rows_without_weight_leave_probabilities_alone(n_classes):
    X, y = make_problem("SVC", 120, n_classes=n_classes)
    kept = np.random.default_rng(0).random(len(y)) < 0.7
    model = SVC(probability=True, random_state=0, **EXACT)
    expected = clone(model).fit(X[kept], y[kept]).predict_proba(X)
    assert_allclose(model.fit(X, y, 1.0 * kept).predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("machine", [SVC, NuSVC])
@pytest.mark.parametrize("size", [3, 4, 12])
def test_probabilities_equal_those_of_pairs_one_by_one(machine, size):
    X, y = make_problem("SVC", 8 * size + 4, seed=size, n_classes=8)
    weights = np.random.default_rng(0).uniform(0.8, 1.2, len(y)) * (y != 6)
    model = machine(probability=True, class_weight={0: 1.3}, random_state=0, **EXACT)
    ours, expected = (
        m.predict_proba(X) for m in (model.fit(X, y, weights), one_by_one(model, X, y, weights))
    )
    assert_allclose(ours, expected, atol=1e-4)


def test_each_sigmoid_of_many_is_scikit_learns():
    random = np.random.default_rng(0)
    starts = np.array([0, 6, 46, 246, 260])
    signs, weights = (-1.0) ** np.arange(260), random.uniform(0.5, 2, 260)
    decisions = (signs + random.normal(size=260)) * np.repeat([1, 0.1, 20, 3], np.diff(starts))
    pieces = zip(*(np.split(a, starts[1:-1]) for a in (decisions, signs, weights)), strict=True)
    expected = [_sigmoid_calibration(*piece) for piece in pieces]
    assert_allclose(fit_sigmoids(decisions, signs, weights, starts), expected, 1e-3, 1e-4)


@pytest.mark.parametrize("cache_size", [1, 8])
def test_a_matrix_beyond_the_cache_is_taken_in_blocks(batches_only, cache_size):
    X, y = make_problem("SVC", 1200, 200, n_classes=30)
    y[::3] //= 2
    whole, cut = (SVC(cache_size=size).fit(X, y) for size in (200, cache_size))
    assert_allclose(cut.dual_coef_, whole.dual_coef_, atol=1e-9)
    assert certify(cut, X, y).converged


@pytest.mark.parametrize("n_features", [3, 300])
@pytest.mark.parametrize(
    "options", [{"loss": "squared_hinge"}, {"max_time": 100}, {"warm_start": True}]
)
def test_every_option_keeps_the_batches(batches_only, options, n_features):
    X, y = make_problem("SVC", 240, n_features, n_classes=12)
    assert certify(SVC(**options).fit(X, y).set_params(C=2).fit(X, y), X, y).converged


def test_wide_margins_are_settled(batches_only):
    X, y = make_problem("SVC", 120, 100, n_classes=12)
    model = SVC(kernel="linear").fit(100 * X, y)
    assert certify(model, 100 * X, y).gap <= 0.01


@pytest.mark.parametrize("machine", ["SVC", "NuSVC"])
def test_max_iter_holds(machine):
    X, y = make_problem("SVC", 120, n_classes=6)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = getattr(hingemix, machine)(max_iter=3).fit(X, y)
    assert model.n_iter_.max() == 3


def test_bagged_members_that_lack_classes(batches_only):
    X, y = make_problem("SVC", 36, n_classes=12)
    bag = BaggingClassifier(SVC(**EXACT), 8, random_state=0).fit(X, y)
    lacking = 0
    for member, rows in zip(bag.estimators_, bag.estimators_samples_, strict=True):
        lacking += len(set(y[rows])) < 12
        alone = svm.SVC(gamma=member.gamma, tol=1e-6).fit(X[rows], y[rows])
        assert_array_equal(member.predict(X), alone.predict(X))
    assert lacking


@pytest.mark.parametrize("most_steps", [5000, 12])
def test_tuning_equals_grid_search_however_many_pairs_are_left_over(monkeypatch, most_steps):
    monkeypatch.setattr("hingemix.svm._kernel.batch.ROUND_WORK", most_steps)
    monkeypatch.setattr("hingemix.svm._kernel.batch.STEPS_PER_VARIABLE", 0)
    X, y = make_problem("SVC", 90, n_classes=10)
    grid = {"C": [0.3, 3, 30], "gamma": [0.05, 0.5]}
    ours = SVCCV(Cs=grid["C"], gammas=grid["gamma"], cv=3, tol=1e-6).fit(X, y)
    theirs = GridSearchCV(svm.SVC(tol=1e-6), grid, cv=3).fit(X, y)
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in (ours, theirs)))


@pytest.mark.parametrize("kernel", ["rbf", "poly", lambda A, B: np.round(A @ B.T, 6)])
@given(seed=st.integers(0, 10**6), cache_size=st.sampled_from([0.02, 0.3, 200]))
def test_blocks_of_classes_change_no_bit(level, kernel, seed, cache_size):
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(24).repeat(random.integers(1, 25, 24)))
    X = random.normal(size=(len(y), 6)) + random.normal(size=(24, 6))[y]
    # Some rows have no weight, and at times the whole of the first or the last classes.
    weights = (random.random(len(y)) < 0.9) * (y >= seed % 3) * (y < 24 - seed // 3 % 3)
    model = SVC(kernel=kernel, C=0.1, cache_size=cache_size, n_jobs=1)
    choose = scheduler.Plan.choose
    with mock.patch.object(
        scheduler.Plan,
        "choose",
        lambda *given: choose(*given)._replace(
            copies_from_matrix=True, small_work=1e9, small_bytes=1
        ),
    ):
        whole = clone(model).set_params(cache_size=200).fit(X, y, weights)
        with mock.patch.object(class_blocks, "_ROWS_PER_BLOCK", 30):
            cut = model.set_params(n_jobs=1 + seed % 2).fit(X, y, weights)
    assert_array_equal(cut.dual_coef_, whole.dual_coef_)
    assert_array_equal(cut.intercept_, whole.intercept_)
    assert certify(cut, X, y, weights).converged


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n_samples", "n_classes"), [(1, 2), (1, 9), (16, 3), (17, 4), (23, 12)])
def test_votes_and_margins_equal_those_of_numpy(level, order, n_samples, n_classes):
    first, second = np.eye(n_classes)[np.array(np.triu_indices(n_classes, 1))]
    # Whole numbers add up exactly, and a zero is a vote for the second class.
    decisions = np.random.default_rng(0).integers(-3, 4, (n_samples, len(first))).astype(float)
    votes, margins = np.full((2, n_samples, n_classes), np.nan)
    core().count_votes(np.asarray(decisions, order=order), votes, margins)
    assert_array_equal(votes, (decisions > 0) @ first + (decisions <= 0) @ second)
    assert_array_equal(margins, decisions @ (first - second))
