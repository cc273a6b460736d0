"""SVCCV as an estimator: its grid, its memory, its threads and awkward input."""

import pickle
import threading
import time
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.datasets import load_digits, load_iris, load_wine, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.utils.estimator_checks import parametrize_with_checks

from hingemix import SVC, SVCCV, SVRCV, LinearSVC, certify
from hingemix.svm._kernel import scheduler
from hingemix.svm._kernel.batch import Batch
from hingemix.svm._linear.choice import Solver
from hingemix.svm._tuning import linear_paths
from tests.watching import traced_peak

SMALL = {"Cs": [1.0, 10.0], "gammas": 2, "cv": 2}


@parametrize_with_checks([SVCCV(**SMALL), SVCCV(**SMALL, kernel="linear")])
def test_scikit_learn_checks(estimator, check):
    if "sample_weight_equivalence" in check.func.__name__:
        estimator = SVCCV(**SMALL, kernel=estimator.kernel, tol=1e-10)
    if "class_weight_classifiers" in check.func.__name__:
        # The check allows 1,000 steps, and its weights, 10⁷ apart, may need more.
        warnings.filterwarnings("ignore", ".* reached max_iter")
    check(estimator)


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return X, y % 2


def scores(search):
    return np.array([search.cv_results_[f"split{k}_test_score"] for k in range(search.n_splits_)])


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_the_default_grid_follows_the_scale_of_the_data(kernel):
    X, y = load_iris(return_X_y=True)
    plain, large = (SVCCV(kernel=kernel).fit((X - X.mean(axis=0)) * k, y) for k in (1, 1000))
    assert plain.best_score_ >= 0.96
    np.testing.assert_allclose(scores(plain), scores(large), atol=0.04)
    assert len(plain.cv_results_["params"]) == {"rbf": 25, "poly": 15, "linear": 5}[kernel]


def test_counts_and_single_values():
    X, y = load_iris(return_X_y=True)
    search = SVCCV(3, 1).fit(X, y)
    assert search.Cs_ == pytest.approx([0.1, 10, 1000])
    assert search.gammas_ == pytest.approx([1 / (4 * X.var())])
    assert SVCCV(2.0, "auto").fit(X, y).best_params_ == {"C": 2.0, "gamma": "auto"}
    repeated = SVCCV([1, 1], [0.5, 0.5]).fit(X, y).cv_results_
    assert list(repeated["rank_test_score"]) == [1] * 4


def test_the_refit_is_a_plain_model_that_knows_the_columns():
    X, y = load_iris(return_X_y=True, as_frame=True)
    labels = pd.Series(np.array(["a", "b", "c"])[y])
    search = pickle.loads(pickle.dumps(SVCCV(**SMALL).fit(X, labels)))
    alone = SVC(**search.best_params_).fit(X, labels)
    assert search.best_estimator_.get_params() == alone.get_params()
    np.testing.assert_array_equal(search.decision_function(X), alone.decision_function(X))
    with pytest.raises(ValueError, match="feature names"):
        search.predict(X[X.columns[::-1]])


def test_the_linear_kernel_needs_no_kernel_solver(monkeypatch, digits):
    monkeypatch.delattr(Batch, "solve")
    search = SVCCV([0.001, 0.01], cv=2, kernel="linear").fit(*digits)
    assert isinstance(search.best_estimator_, LinearSVC)
    assert search.best_score_ > 0.85


def test_distances_are_computed_once(monkeypatch, digits):
    calls, compute = [], scheduler.whole_matrix
    monkeypatch.setattr(scheduler, "_SMALL_RANGE", (0, 0))
    monkeypatch.setattr(scheduler, "whole_matrix", lambda *a: calls.append(1) or compute(*a))
    X, y = digits
    SVCCV([1, 10], 3, cv=2, refit=False).fit(np.tile(X[:400] - 8, 2), y[:400])
    assert len(calls) == 1


@pytest.mark.parametrize("cache_size", [2, 20])
def test_a_small_cache_holds_and_gives_the_same_scores(digits, cache_size):
    X, y = digits[0].astype(np.float32) - 8, digits[1]
    options = {**SMALL, "scoring": "roc_auc", "refit": False}
    expected = SVCCV(**options).fit(X, y)
    search = SVCCV(**options, cache_size=cache_size, n_jobs=1)
    peak = traced_peak(lambda: search.fit(X, y))
    assert peak < cache_size * 2**20 + 2e6
    np.testing.assert_allclose(scores(search), scores(expected), atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_scores_do_not_depend_on_the_threads(n_classes, kernel):
    X, y = load_digits(return_X_y=True)
    options = {**SMALL, "kernel": kernel, "scoring": lambda m, X, y: m.decision_function(X).std()}
    one, three = (SVCCV(**options, n_jobs=n).fit(X[:700] / 16, y[:700] % n_classes) for n in (1, 3))
    np.testing.assert_array_equal(scores(one), scores(three))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_class_that_a_fold_lacks_is_never_predicted(kernel):
    X, y = load_iris(return_X_y=True)
    assert SVCCV(1, 1, KFold(3), kernel=kernel).fit(X, y).best_score_ == 0
    search = SVCCV(1, 1, LeaveOneOut(), kernel=kernel).fit(X[40:51], y[40:51])
    assert scores(search).ravel().tolist() == [1] * 10 + [0]


def test_refit_by_a_rule_or_not_at_all():
    X, y = load_iris(return_X_y=True)
    search = SVCCV(**SMALL, refit=lambda results: 3).fit(X, y)
    assert search.best_estimator_.C == 10
    search.set_params(refit=False).fit(X, y)
    assert search.best_score_ == search.cv_results_["mean_test_score"].max()
    assert not hasattr(search, "best_estimator_")
    assert not hasattr(search, "predict")


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_unfinished_fits_give_one_warning(kernel):
    with pytest.warns(ConvergenceWarning, match="SVCCV reached max_iter") as caught:
        SVCCV(**SMALL, kernel=kernel, max_iter=1, refit=False).fit(*load_wine(return_X_y=True))
    assert len(caught) == 1


@pytest.fixture
def clock(monkeypatch):
    """It moves only when the test moves it."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_the_linear_pairs_of_one_fit_share_its_time(monkeypatch, clock):
    solve = Solver.solve

    def for_a_second(*arguments):
        found = solve(*arguments)
        clock[0] += 1
        return found

    monkeypatch.setattr(Solver, "solve", for_a_second)
    search = SVCCV([1, 10], cv=2, kernel="linear", max_time=2.5, refit=False, n_jobs=1)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search.fit(np.eye(20), np.arange(20) % 5)
    # Each fit has ten pairs, and time to start three.
    assert search.cv_results_["mean_fit_time"].tolist() == [3, 3]


def test_the_batches_of_one_fit_share_its_time(monkeypatch, clock):
    solve, had_time = Batch.solve, []

    def for_a_second(batch, *arguments):
        had_time.append(clock[0] < batch.settings.deadline)
        found = solve(batch, *arguments)
        clock[0] += 1
        return found

    monkeypatch.setattr(Batch, "solve", for_a_second)
    monkeypatch.setattr(scheduler, "_SMALL_RANGE", (0, 0))
    search = SVCCV([1, 10], 1, cv=2, max_time=2.5, refit=False, n_jobs=1)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        search.fit(np.eye(20), np.arange(20) % 5)
    # Each of the four fits has ten pairs, and time to start three.
    assert sum(had_time) == 4 * 3


def epoch_times(offset, spread):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 3))
    y = X.sum(axis=1) + rng.normal(0, 0.5, 150) > 0
    X[:, 0] = offset + spread * X[:, 0]
    return X, y, np.arange(150) % 3 > 0


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize(("offset", "spread"), [(1.7e9, 1e7), (1.7e12, 1), (1.7e15, 100)])
def test_linear_paths_are_right_on_epoch_times(monkeypatch, loss, offset, spread):
    X, y, train = epoch_times(offset, spread)
    near = X - [offset, 0, 0]
    optimum = LinearSVC(loss=loss, tol=1e-9).fit(near[train], y[train])
    claims, outcome = [], linear_paths._outcome
    monkeypatch.setattr(linear_paths, "_outcome", lambda *a: claims.append(a[1]) or outcome(*a))
    search = SVCCV([1], cv=[(train, ~train)], kernel="linear", loss=loss, refit=False).fit(X, y)
    (claim,), least = claims, optimum.certificate_
    assert claim.converged
    assert claim.dual <= least.primal * (1 + 1e-12)
    assert claim.primal >= least.dual * (1 - 1e-12)
    assert search.best_score_ == optimum.score(near[~train], y[~train])


def test_a_scorer_is_not_told_that_a_ruined_model_has_converged():
    X, y, train = epoch_times(1.7e9, 1e3)

    def agrees(model, *_):
        return float(model.certificate_.converged == certify(model, X, y, train).converged)

    search = SVCCV([1], cv=[(train, ~train)], kernel="linear", scoring=agrees, refit=False)
    with pytest.warns(ConvergenceWarning, match="Scale the data"):
        assert search.fit(X, y).best_score_ == 1


@pytest.mark.parametrize("n_rows", [200, 2500])
@pytest.mark.parametrize("is_regression", [False, True])
def test_a_lone_fold_scores_as_scikit_learn_does(n_rows, is_regression):
    X, y = make_classification(n_rows, 6, flip_y=0.2, random_state=0)
    train, Cs = np.arange(n_rows) % 4 > 0, [0.3, 3.0]
    ours, theirs, scoring = (SVRCV, svm.SVR, "r2") if is_regression else (SVCCV, svm.SVC, "roc_auc")
    y = y + X[:, 0] if is_regression else y
    options = {"cv": [(train, ~train)], "scoring": scoring, "return_train_score": True}
    more = {"epsilons": [0.1]} if is_regression else {}
    found = ours(Cs=Cs, gammas=[0.2], **options, **more).fit(X, y).cv_results_
    expected = GridSearchCV(theirs(gamma=0.2), {"C": Cs}, **options).fit(X, y).cv_results_
    for key in ("mean_test_score", "mean_train_score"):
        np.testing.assert_allclose(found[key], expected[key], atol=2e-3)


def test_a_test_set_without_weight_is_reported():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(UserWarning, match="not finite"):
        SVCCV(1, 1, [(np.arange(1, 150), [0])]).fit(X, y, np.arange(150) > 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": []}, "Cs must hold"),
        ({"Cs": [1, -1]}, "Cs must hold"),
        ({"Cs": [np.nan]}, "Cs must hold"),
        ({"Cs": 10**9}, "'Cs' parameter"),
        ({"gammas": ["wide"]}, "gammas must hold"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0, 60], [150])]}, "not of X's rows"),
        ({"cv": [([0, 60], [])]}, "empty"),
        ({"scoring": "speed"}, "scoring"),
        ({"scoring": []}, "Empty list"),
        ({"scoring": ["accuracy", "f1_macro"]}, "refit must be one of"),
        ({"refit": lambda results: 99}, "number of a candidate"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        SVCCV(**{**SMALL, **options}).fit(*load_iris(return_X_y=True))


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_every_fit_on_a_stored_matrix_is_optimal(loss):
    X, y = make_classification(1500, 6, flip_y=0.1, random_state=0)
    train = np.arange(1500) % 5 > 0

    def violation(model, *_):
        return certify(model, X, y, train).kkt_violation

    search = SVCCV([0.1, 1, 100], [0.3], [(train, ~train)], scoring=violation, loss=loss)
    assert 0 < scores(search.set_params(refit=False).fit(X, y)).max() <= search.tol


def test_ctrl_c_stops_the_search_and_its_threads(monkeypatch, digits):
    solve, calls = Batch.solve, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return solve(*arguments)

    monkeypatch.setattr(Batch, "solve", interrupted)
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        SVCCV(n_jobs=3).fit(*digits)
    assert len(calls) < 20
    assert threading.active_count() == before


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr", ["accuracy", "neg_log_loss"]])
def test_a_scorer_of_probabilities_says_how_to_get_them(scoring):
    with pytest.raises(ValueError, match="set probability=True"):
        SVCCV(scoring=scoring, refit=False).fit(np.eye(10), np.arange(10) % 2)
