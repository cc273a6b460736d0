"""The linear SVMs as scikit-learn estimators, on awkward input."""

import multiprocessing
import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from hingemix import LinearSVC, LinearSVR
from hingemix.svm._certify.linear import certify_linear
from hingemix.svm._linear.problem import BestSoFar
from tests.svm.linear.problems import LOSSES, estimator, make_data, objective
from tests.watching import traced_peak


@parametrize_with_checks([LinearSVC(), LinearSVC("l1", "hinge"), LinearSVR()])
def test_scikit_learn_checks(estimator, check):
    if "sample_weight_equivalence" in check.func.__name__:
        estimator = type(estimator)(loss=estimator.loss, tol=1e-12)
    check(estimator)


@pytest.mark.parametrize("kind", [LinearSVC, LinearSVR])
def test_defaults_are_scikit_learns(kind):
    expected = {**getattr(svm, kind.__name__)().get_params(), "intercept_scaling": None}
    assert expected.items() <= kind().get_params().items()


def test_search_over_a_pipeline_on_a_data_frame():
    X, y = load_iris(return_X_y=True, as_frame=True)
    labels = pd.Series(np.array(["a", "b", "c"])[y])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), LinearSVC())
    search = GridSearchCV(pipeline, {"linearsvc__C": [1e-4, 10]}, cv=3).fit(X, labels)
    assert search.best_params_ == {"linearsvc__C": 10}
    assert list(search.best_estimator_[-1].feature_names_in_) == list(X)
    assert pickle.loads(pickle.dumps(search)).score(X, labels) > 0.95


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_integer_weights_repeat_rows(loss, class_weight):
    X, y = make_data(loss, n_classes=3)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    options = {"loss": loss, "class_weight": class_weight, "tol": 1e-11}
    weighted = LinearSVC(**options).fit(X, y, counts)
    repeated = LinearSVC(**options).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(
        weighted.decision_function(X), repeated.decision_function(X), atol=1e-7
    )
    assert certify_linear(weighted, X, y, counts).gap < 1e-10


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("n_classes", "absent"), [(3, [1]), (3, [0, 2]), (2, [0]), (2, [1])])
def test_a_class_without_weight_is_never_predicted(n_classes, absent, fit_intercept):
    X, y = make_data("hinge", n_classes=n_classes)
    weights = ~np.isin(y, absent)
    model = LinearSVC(fit_intercept=fit_intercept).fit(X, y, weights)
    assert model.decision_function(X).shape[1:] == ((3,) if n_classes == 3 else ())
    assert not np.isin(model.predict(np.vstack([X, -100 * X])), absent).any()
    assert certify_linear(model, X, y, weights).converged


def awkward_forms(X, folder):
    np.save(folder / "X.npy", X)
    yield np.load(folder / "X.npy", mmap_mode="r")
    yield np.asfortranarray(X)
    yield X.repeat(2, axis=1)[:, ::2]
    yield X.astype(np.float32)
    yield sparse.csc_array(X)
    clean = sparse.csr_array(X[:, ::-1])
    halves = (np.repeat(clean.data / 2, 2), np.repeat(X.shape[1] - 1 - clean.indices, 2))
    repeated = sparse.csr_array((*halves, 2 * clean.indptr), shape=X.shape)
    repeated.indices, repeated.indptr = (
        a.astype(np.int64) for a in (repeated.indices, repeated.indptr)
    )
    yield repeated


@pytest.mark.parametrize("loss", LOSSES)
def test_storage_does_not_change_the_model(loss, tmp_path):
    X, y = make_data(loss, density=0.5)
    X = X.toarray().astype(np.float32).astype(np.float64)
    clean = estimator(loss, tol=1e-11).fit(X, y)
    scores = clean._scores(X)
    for form in awkward_forms(X, tmp_path):
        before = pickle.dumps(form)
        model = estimator(loss, tol=1e-11).fit(form, y)
        np.testing.assert_allclose(model.coef_, clean.coef_, atol=1e-7)
        np.testing.assert_allclose(clean._scores(form), scores, atol=1e-12)
        assert pickle.dumps(form) == before
    np.testing.assert_allclose(clean._scores(X[7:8]), scores[7:8], atol=1e-12)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_narrow_data_are_not_widened(dtype):
    random = np.random.default_rng(0)
    X = (200 * random.random((30_000, 300), dtype=np.float32)).astype(dtype)
    y = X[:, 0] + random.normal(0, 50, len(X)) > 100
    peak = traced_peak(lambda: LinearSVC(n_jobs=2).fit(X, y).predict(X))
    assert peak < 2 * X.size


@pytest.mark.parametrize("storage", ["bytes", "floats", "sparse"])
def test_threads_do_not_change_the_model(storage):
    X, y = make_data("hinge", 9000, 260, density=0.05 if storage == "sparse" else 1, n_classes=3)
    X = (30 * X + 100).clip(0, 255).astype(np.uint8) if storage == "bytes" else X
    for labels in (y, y > 0):
        one, three = (LinearSVC(n_jobs=count).fit(X, labels) for count in (1, 3))
        np.testing.assert_array_equal(one.coef_, three.coef_)
        assert one.certificate_ == three.certificate_


@pytest.mark.parametrize("loss", LOSSES)
def test_warm_starts(loss):
    X, y = make_data(loss, 200, 30)
    model = estimator(loss, warm_start=True)
    for C, rows in [(0.01, 200), (1, 200), (30, 200), (0.1, 200), (0.1, 150)]:
        model.set_params(C=C).fit(X[:rows], y[:rows])
        cold = estimator(loss, C=C).fit(X[:rows], y[:rows])
        assert objective(model, X[:rows], y[:rows]) == pytest.approx(
            cold.certificate_.primal, rel=2e-4
        )
    assert model.fit(X[:150], y[:150]).n_iter_ == 0
    assert model.fit(X[:, :5], y).certificate_.converged


def test_sparsified_coefficients():
    X, y = make_data("hinge", n_classes=3)
    model = LinearSVC("l1", C=0.05).fit(X, y)
    scores = model.decision_function(X)
    np.testing.assert_array_equal(model.sparsify().decision_function(X), scores)
    assert certify_linear(model, X, y).converged


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (LinearSVC(), [[0], [1e100]], [0, 1], r"X holds the value 1e\+100"),
        (LinearSVC(), sparse.csr_array([[0], [-1e300]]), [0, 1], r"X holds the value -1e\+300"),
        (LinearSVR(), [[0], [1]], [0, 1e200], r"y holds the value 1e\+200"),
        (LinearSVC(C=1e200), [[0], [1]], [0, 1], "Lower C"),
        (LinearSVC(C=0), [[0], [1]], [0, 1], "'C' parameter"),
        (LinearSVC(n_jobs=0), [[0], [1]], [0, 1], "'n_jobs' parameter"),
        (LinearSVC(multi_class="crammer_singer"), [[0], [1]], [0, 1], "not offered"),
        (LinearSVC(class_weight={0: 0, 1: 0}), [[0], [1]], [0, 1], "weight of zero"),
        (LinearSVC(), [[0], [1]], [1, 1], "one class"),
        (LinearSVC(), np.zeros((47_000, 1)), np.arange(47_000), "looks continuous"),
    ],
)
def test_refusals(model, X, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_ctrl_c_stops_every_thread(monkeypatch):
    count_iteration, calls = BestSoFar.count_iteration, []

    def interrupting(record):
        calls.append(record)
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        count_iteration(record)

    monkeypatch.setattr(BestSoFar, "count_iteration", interrupting)
    X, y = make_data("hinge", 2000, 100, n_classes=40)
    with pytest.raises(KeyboardInterrupt):
        LinearSVC(loss="hinge", C=100, n_jobs=2).fit(X, y)
    assert len(set(calls)) < 10
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("hingemix")]


def fit_in_threads():
    X, y = make_data("hinge", 2000, 30, n_classes=3)
    return LinearSVC(n_jobs=2).fit(X, y).coef_


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_can_fit():
    expected = fit_in_threads()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(fit_in_threads(), expected), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0
