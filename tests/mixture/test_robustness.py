"""Awkward data give a finite, honest model, and bad input a clear error."""

import multiprocessing
import signal
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from hingemix import GaussianMixture
from tests.mixture import plain_em
from tests.mixture.plain_em import ALL_TYPES, blobs, identity_start, with_gaps


def assert_finite(model, X):
    for name in ["weights_", "means_", "covariances_", "precisions_", "lower_bounds_"]:
        assert np.isfinite(getattr(model, name)).all(), name
    assert np.isfinite(model.score_samples(X)).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1, atol=1e-5)
    assert np.isfinite(model.sample(5)[0]).all()
    assert np.isfinite(model.impute(X)).all()


@pytest.mark.parametrize("covariance_type", ALL_TYPES)
@pytest.mark.parametrize("d", [1, 2])
def test_distant_float32_points_keep_their_variance(covariance_type, d):
    X = np.array([[9999] * d, [0] * d], dtype=np.float32)
    with pytest.warns(UserWarning, match="collapsed"):
        model = GaussianMixture(2, covariance_type=covariance_type, reg_covar=0.1).fit(X)
    assert_allclose(plain_em.matrices(model), [0.1 * np.eye(d)] * 2, atol=1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_distant_start_costs_no_digits(level, covariance_type, missing):
    X = np.random.default_rng(0).normal(size=(2000, 2)) + 3e4
    X[::2] *= -1
    X[:, 1] = with_gaps(X[:, 1], missing)
    settings = identity_start(X, 2, covariance_type) | {"means_init": [[-1, -1], [1, 1]]}
    narrow, wide = (
        GaussianMixture(**settings, max_iter=1).fit(X.astype(np.float32).astype(dtype))
        for dtype in (np.float32, np.float64)
    )
    assert_allclose(narrow.covariances_, wide.covariances_, rtol=1e-4, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_a_random_start_leaves_the_saddle(covariance_type):
    X = np.random.default_rng(0).normal(size=(200, 1)) + np.repeat([[-10], [10]], 100, axis=0)
    for seed in range(30):
        settings = {"covariance_type": covariance_type, "random_state": seed}
        model = GaussianMixture(2, init_params="random", **settings).fit(X)
        assert_allclose(np.sort(model.means_.ravel()), [-10, 10], atol=0.3)


def degenerate_data(kind):
    X = blobs(60, 3, 2, spread=10)[0]
    if kind == "repeated rows":
        return np.vstack([X, np.full((30, 3), 100)]), 3
    if kind == "constant column":
        return np.column_stack([X, np.full(60, 0.1)]), 2
    if kind == "dependent column":
        return np.column_stack([X, X[:, 0] + X[:, 1]]) * 1e6, 2
    return X[:2].repeat(10, axis=0), 4


@pytest.mark.parametrize(
    "kind", ["repeated rows", "constant column", "dependent column", "few distinct rows"]
)
@pytest.mark.parametrize("reg_covar", [0, 1e-6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_collapse_is_finite_and_named(kind, reg_covar, dtype):
    X, n_components = degenerate_data(kind)
    X = X.astype(dtype)
    with pytest.warns(UserWarning, match=r"Components? \d.* collapsed") as caught:
        model = GaussianMixture(n_components, reg_covar=reg_covar, random_state=0).fit(X)
    assert_finite(model, X)
    if kind == "repeated rows":
        assert list(np.flatnonzero(model.collapsed_)) == list(model.predict(X[-1:]))
        assert f"Component {model.predict(X[-1:])[0]} " in str(caught[0].message)


@pytest.mark.parametrize("scales", [[1e-5, 1e-5], [1e-2, 1e8], [1e30, 1e30]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("error")
def test_sound_data_in_any_unit_do_not_collapse(scales, dtype):
    X, labels = blobs(200, 2, 2, spread=10)
    reference = GaussianMixture(2, reg_covar=0).fit(X, known_labels=labels)
    model = GaussianMixture(2, reg_covar=0).fit((X * scales).astype(dtype), known_labels=labels)
    assert_allclose(model.covariances_ / np.outer(scales, scales), reference.covariances_, 1e-3)


@pytest.mark.parametrize("covariance_type", ALL_TYPES)
@settings(max_examples=15)
@given(
    n_rows=st.integers(4, 30),
    d=st.integers(1, 7),
    n_components=st.integers(1, 4),
    n_values=st.sampled_from([1, 2, 3, 1000]),
    exponent=st.sampled_from([-30, -8, 0, 6, 14, 30]),
    dtype=st.sampled_from([np.float32, np.float64]),
    reg_covar=st.sampled_from([0, 1e-6]),
    missing=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 1000),
)
def test_no_data_abort_a_fit(
    covariance_type, n_rows, d, n_components, n_values, exponent, dtype, reg_covar, missing, seed
):
    random = np.random.default_rng(seed)
    X = (random.integers(n_values, size=(n_rows, d)) + seed % 2) * 10.0**exponent
    X = (X * 10.0 ** random.integers(-3, 3, d)).astype(dtype)
    X[1:] = with_gaps(X[1:], missing, seed)
    model = GaussianMixture(
        n_components, covariance_type=covariance_type, reg_covar=reg_covar, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        assert_finite(model.fit(X), X)
    assert np.isfinite(model.marginal([0]).covariances_).all()


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_point_far_from_every_component(level, covariance_type, dtype):
    X = blobs(200, 2, 2, seed=1)[0].astype(dtype)
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X)
    far = np.array([[3e3, -3e3], [1e12, np.nan]], dtype)
    joint = plain_em.log_joint(far.astype(float), *plain_em.parameters(model))
    assert_allclose(model.score_samples(far), joint.max(axis=1), rtol=1e-5)
    assert_allclose(model.predict_proba(far).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 31}, "n_samples >= n_components"),
        ({"covariance_type": "VVX"}, "covariance_type"),
        ({"reg_covar": -1}, "reg_covar"),
        ({"weights_init": [0.9]}, "normalized"),
        ({"means_init": [[0, 0, 0]]}, "shape"),
        ({"means_init": [[0, np.nan]]}, "NaN"),
        ({"precisions_init": [[[1, 2], [2, 1]]]}, "positive-definite"),
        ({"precisions_init": [[[1, 0.5], [0, 1]]]}, "symmetric"),
        ({"fixed": ["mean"]}, "fixed may hold"),
        ({"fixed": ["means"]}, "means_init"),
    ],
)
def test_bad_parameters(settings, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**settings).fit(blobs(30, 2, 1)[0])


@pytest.mark.parametrize(
    ("X", "keywords", "message"),
    [
        ([[0, np.nan], [np.inf, 1]], {}, "infinity"),
        ([[0, 1], [-1e200, 1]], {}, r"-1e\+200"),
        ([[0, np.nan], [1, np.nan]], {}, "Column 1"),
        ([[np.nan], [np.nan]], {}, "Column 0"),
        ([[0], [1]], {"sample_weight": [1, -1]}, "Negative"),
        ([[0], [1]], {"sample_weight": [1, 1e200]}, "largest sample weight"),
        ([[0], [1]], {"known_labels": [0, 1]}, "from 0 to 0"),
        ([[0], [1]], {"known_labels": ["a", "b"]}, "whole numbers"),
        ([[0], [1]], {"known_labels": [0]}, "shape"),
    ],
)
def test_bad_data(X, keywords, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture().fit(X, **keywords)


def test_sparse_data_are_refused():
    with pytest.raises(TypeError, match="dense data is required"):
        GaussianMixture().fit(sparse.eye_array(3, format="csr"))


@pytest.mark.parametrize(
    "change", [{"n_components": 3}, {"covariance_type": "diag"}, {"covariance_type": "EII"}]
)
def test_a_changed_model_cannot_be_continued(change):
    X = blobs(60, 3, 2, spread=10)[0]
    model = GaussianMixture(2, random_state=0).fit(X).set_params(**change)
    with pytest.raises(ValueError, match="has changed"):
        model.partial_fit(X)


def threaded_fit():
    GaussianMixture(8, tol=1, n_jobs=2, random_state=0).fit(blobs(100_000, 4, 8)[0])


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_can_fit():
    threaded_fit()
    child = multiprocessing.get_context("fork").Process(target=threaded_fit, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_an_endless_fit_can_be_interrupted():
    X = blobs(100_000, 4, 8)[0]
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            GaussianMixture(8, tol=0, max_iter=10**9, n_jobs=2).fit(X)
    finally:
        signal.signal(signal.SIGALRM, previous)
