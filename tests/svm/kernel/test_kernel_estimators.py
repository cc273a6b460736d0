"""The kernel machines as scikit-learn estimators."""

import pickle

import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import hingemix
from hingemix import SVC, NuSVC
from tests.svm.kernel.machines import MACHINES, decide, make_problem


def excused(estimator):
    if isinstance(estimator, NuSVC):
        return {"check_class_weight_classifiers": "nu is infeasible with weights so unequal"}
    return {}


@parametrize_with_checks(
    [getattr(hingemix, name)() for name in MACHINES] + [SVC(loss="squared_hinge")],
    expected_failed_checks=excused,
)
def test_scikit_learn_checks(estimator, check):
    if "sample_weight_equivalence" in check.func.__name__:
        estimator = clone(estimator).set_params(tol=1e-12)
        if hasattr(estimator, "nu"):
            estimator.set_params(nu=0.3)
    check(estimator)


@pytest.mark.parametrize("machine", MACHINES)
def test_defaults_are_scikit_learns(machine):
    theirs = getattr(svm, machine)().get_params()
    theirs.pop("probability", None)
    assert theirs.items() <= getattr(hingemix, machine)().get_params().items()


def test_search_over_a_pipeline_on_a_data_frame():
    X, y = load_iris(return_X_y=True, as_frame=True)
    searches = [
        GridSearchCV(
            make_pipeline(StandardScaler().set_output(transform="pandas"), home.SVC()),
            {"svc__C": [0.1, 10], "svc__gamma": ["scale", 3]},
        ).fit(X, y.astype(str))
        for home in (hingemix, svm)
    ]
    ours, theirs = (search.cv_results_["mean_test_score"] for search in searches)
    np.testing.assert_allclose(ours, theirs, atol=0.01)
    restored = pickle.loads(pickle.dumps(searches[0]))
    assert list(restored.best_estimator_[-1].feature_names_in_) == list(X)
    assert (restored.decision_function(X) == searches[0].decision_function(X)).all()


@pytest.mark.parametrize("machine", MACHINES)
def test_integer_weights_repeat_rows(machine):
    X, y = make_problem(machine)
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    model = getattr(hingemix, machine)(tol=1e-11)
    if machine.endswith("SVC"):
        model.set_params(class_weight="balanced")
    weighted = clone(model).fit(X, y, counts)
    repeated = model.fit(X.repeat(counts, axis=0), None if y is None else y.repeat(counts))
    np.testing.assert_allclose(decide(weighted, X), decide(repeated, X), atol=1e-7)


def test_class_weights_and_ties_follow_scikit_learn():
    X, y = make_problem("SVC", 200, 2, n_classes=5)
    fresh = np.random.default_rng(1).normal(0, 3, (500, 2))
    for break_ties in (False, True):
        settings = {"class_weight": {0: 5, 3: 0.2}, "break_ties": break_ties, "tol": 1e-9}
        ours, theirs = (home.SVC(**settings).fit(X, y) for home in (hingemix, svm))
        assert (ours.predict(fresh) == theirs.predict(fresh)).all()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("machine", ["SVC", "NuSVC"])
def test_probabilities_are_as_good_as_libsvms(machine, n_classes):
    X, y = make_problem(machine, 1200, n_classes=n_classes)
    ours, theirs = (
        getattr(home, machine)(probability=True, random_state=0).fit(X[:600], y[:600])
        for home in (hingemix, svm)
    )
    found, expected = ours.predict_proba(X[600:]), theirs.predict_proba(X[600:])
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert np.abs(found - expected).mean() < 0.02
    assert log_loss(y[600:], found) < 1.05 * log_loss(y[600:], expected)
    assert (ours.predict(X[600:]) == found.argmax(axis=1)).all()


@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize("cache_size", [1, 200])
def test_the_model_does_not_depend_on_n_jobs(n_classes, cache_size):
    X, y = make_problem("SVC", 2400, 60, n_classes=n_classes)
    one, three = (SVC(n_jobs=n, cache_size=cache_size).fit(X, y) for n in (1, 3))
    assert (one.dual_coef_ == three.dual_coef_).all()
    assert (one.decision_function(X) == three.decision_function(X)).all()


def test_a_callable_kernel_takes_any_samples():
    words = ["aab", "aaa", "aba", "bbb", "bab", "bba"]

    def letters_in_common(A, B):
        return np.array([[sum(a.count(c) * b.count(c) for c in "ab") for b in B] for a in A])

    model = SVC(kernel=letters_in_common).fit(words, [0, 0, 0, 1, 1, 1])
    assert list(model.predict(["aaaa", "bbbb"])) == [0, 1]
