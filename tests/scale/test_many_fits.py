"""Independent fits spread over two worker processes, with the data sent once."""

import os
import signal
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.tree import DecisionTreeClassifier

from hingemix import (
    SVC,
    SVCCV,
    SVR,
    BaggingClassifier,
    BaggingRegressor,
    GaussianMixtureSearch,
    LinearSVC,
)
from hingemix._compute import executor as spreading
from tests.scale.samples import classes


@pytest.fixture
def on_dask(client, monkeypatch):
    """Runs a block on the cluster, and checks that both workers helped and ``X`` went once."""
    dumps, sent = spreading._dumps, []
    monkeypatch.setattr(spreading, "_dumps", lambda *given: sent.append(dumps(*given)) or sent[-1])

    def count_tasks(dask_worker):
        return dask_worker.state.executed_count

    @contextmanager
    def run(X):
        before = client.run(count_tasks)
        with joblib.parallel_config(backend="dask"):
            yield
        assert all(count > before[worker] for worker, count in client.run(count_tasks).items())
        assert sum(X[-1].tobytes() in payload for payload in sent) == 1

    return run


@pytest.mark.parametrize("options", [{}, {"probability": True, "random_state": 0}])
def test_class_pairs(options, on_dask):
    X, y = classes(900, n_classes=5)
    with on_dask(X):
        model = SVC(**options).fit(X, y)
    expected = SVC(**options).fit(X, y)
    for name in ("dual_coef_", "support_", "intercept_", "probA_", "certificate_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(expected, name))


def test_a_time_limit_holds_on_workers(on_dask):
    X, y = classes(900, n_classes=3)
    with on_dask(X), pytest.warns(ConvergenceWarning, match="max_time"):
        SVC(max_time=1e-6).fit(X, y)


@pytest.mark.parametrize(
    ("kind", "member", "options"),
    [
        (BaggingClassifier, SVC(tol=1e-7), {}),
        (BaggingRegressor, SVR(tol=1e-7), {"max_samples": 0.1}),
        (BaggingClassifier, SVC(tol=1e-7), {"max_features": 0.5}),
        (BaggingClassifier, LinearSVC(), {}),
        (BaggingClassifier, DecisionTreeClassifier(), {}),
    ],
)
def test_bagging(kind, member, options, on_dask):
    X, y = classes(300)
    X = X.astype(np.float32)
    with on_dask(X):
        model = kind(member, 5, random_state=0, **options).fit(X, y)
    expected = kind(member, 5, random_state=0, **options).fit(X, y)
    method = "predict_proba" if kind is BaggingClassifier else "predict"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(expected, method)(X), atol=1e-5)


@pytest.mark.parametrize("n_rows", [300, 5000])
def test_the_mixture_search(n_rows, on_dask):
    X, _ = classes(n_rows, 2, 3)
    options = {"n_components": [1, 2, 3], "covariance_types": ["VVV", "EII"], "random_state": 0}
    with on_dask(X):
        search = GaussianMixtureSearch(**options).fit(X)
    expected = GaussianMixtureSearch(**options).fit(X)
    np.testing.assert_array_equal(search.results_["bic"], expected.results_["bic"])
    np.testing.assert_array_equal(search.best_estimator_.means_, expected.best_estimator_.means_)


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [(2, {"gammas": [0.03, 0.1, 1]}), (3, {"gammas": [0.1]}), (2, {"kernel": "linear"})],
)
def test_tuning(n_classes, options, on_dask):
    X, y = classes(400, n_classes=n_classes)
    options = {"Cs": [0.1, 10], "cv": 3, "tol": 1e-6, **options}
    with on_dask(X):
        search = SVCCV(**options).fit(X, y)
    expected = SVCCV(**options).fit(X, y)
    for split in range(3):
        key = f"split{split}_test_score"
        np.testing.assert_array_equal(search.cv_results_[key], expected.cv_results_[key])
    assert search.best_params_ == expected.best_params_


def test_tuning_warns_of_fits_on_workers(on_dask):
    X, y = classes(400)
    with on_dask(X), pytest.warns(ConvergenceWarning, match="SVCCV reached max_iter"):
        SVCCV(Cs=[10], gammas=[0.1], max_iter=3, refit=False).fit(X, y)


def test_a_client_alone_changes_nothing(client):
    assert spreading.chosen_client() is None
    with joblib.parallel_config(backend="dask"):
        assert spreading.chosen_client() is client
        calls = [joblib.delayed(spreading.chosen_client)()] * 2
        assert joblib.Parallel(-1)(calls) == [None, None]


def test_errors_and_progress_come_back(client):
    amounts = []
    advance = amounts.append
    with joblib.parallel_config(backend="dask"), spreading.Cluster([], advance) as cluster:
        assert cluster.map(lambda item: advance(item) or -item, [1, 2, 3]) == [-1, -2, -3]
        assert sorted(amounts) == [1, 2, 3]
        with pytest.raises(ZeroDivisionError):
            cluster.map(lambda item: 1 / item, [1, 0])


def test_the_only_worker_with_the_data_dies(client):
    data = np.arange(1000)
    with joblib.parallel_config(backend="dask"), spreading.Cluster([data]) as cluster:
        (victim,) = cluster.map(lambda item: os.getpid(), [0])

        def deadly(item):
            if os.getpid() == victim:
                os.kill(victim, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)
            return data[item]

        assert cluster.map(deadly, [5, 6, 7]) == [5, 6, 7]
