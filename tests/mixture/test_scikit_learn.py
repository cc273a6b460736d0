"""GaussianMixture as a replacement for scikit-learn's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture as Peer
from sklearn.utils.estimator_checks import parametrize_with_checks

from hingemix import GaussianMixture
from tests.mixture import plain_em
from tests.mixture.plain_em import SCIKIT_LEARN_TYPES, blobs, identity_start
from tests.watching import traced_peak

ARRAYS = ["weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"]


def assert_same_fit(ours, theirs, tolerance):
    history = ["lower_bounds_"] if hasattr(theirs, "lower_bounds_") else []  # Not in version 1.6.
    for name in [*ARRAYS, *history, "lower_bound_"]:
        found, expected = np.asarray(getattr(ours, name)), np.asarray(getattr(theirs, name))
        assert found.shape == expected.shape
        assert_allclose(
            found, expected, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=name
        )
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)


@pytest.mark.filterwarnings("ignore:Component.* collapsed")
@parametrize_with_checks([GaussianMixture(), GaussianMixture(covariance_type="VEV")])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_takes_every_parameter_with_its_default():
    assert Peer().get_params().items() <= GaussianMixture().get_params().items()


@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 2e-4)])
@pytest.mark.parametrize("d", [1, 4, 21])
def test_follows_the_same_iterates(covariance_type, dtype, tolerance, d):
    X = blobs(900, d, 3, spread=2 / d**0.5)[0].astype(dtype)
    settings = identity_start(X, 3, covariance_type) | {"tol": 0, "max_iter": 8}
    with pytest.warns(ConvergenceWarning):
        ours = GaussianMixture(**settings).fit(X)
    with pytest.warns(ConvergenceWarning):
        theirs = Peer(**settings).fit(X.astype(float))
    assert_same_fit(ours, theirs, tolerance)
    assert {getattr(ours, name).dtype for name in ARRAYS} == {np.dtype(dtype)}
    for method in ["score", "bic", "aic", "score_samples", "predict_proba"]:
        expected = getattr(theirs, method)(X.astype(float))
        assert_allclose(getattr(ours, method)(X), expected, tolerance, tolerance)


@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
@pytest.mark.parametrize("seed", range(3))
def test_the_same_seed_gives_the_same_model(covariance_type, seed):
    X = blobs(400, 3, 4, seed)[0]
    settings = {"covariance_type": covariance_type, "random_state": seed}
    assert_same_fit(GaussianMixture(4, **settings).fit(X), Peer(4, **settings).fit(X), 1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", ["full", "tied", "VEV", "EEI"])
def test_warm_start_continues(covariance_type):
    X = blobs(300, 3, 3, spread=1)[0]
    settings = {"covariance_type": covariance_type, "tol": 0, "random_state": 0}
    stepped = GaussianMixture(3, max_iter=2, warm_start=True, **settings).fit(X).fit(X)
    whole = GaussianMixture(3, max_iter=4, **settings).fit(X)
    assert_allclose(stepped.covariances_, whole.covariances_, atol=1e-12, equal_nan=False)


def test_no_iterations_gives_the_start():
    X = load_iris().data
    model = GaussianMixture(**identity_start(X, 2, "diag"), max_iter=0).fit(X)
    assert_array_equal(model.means_, X[:2])
    assert (model.n_iter_, model.lower_bound_, model.lower_bounds_) == (0, -np.inf, [])


def test_more_starts_find_a_better_optimum():
    X = blobs(300, 2, 8)[0]
    one, many = (
        GaussianMixture(8, n_init=n, init_params="random_from_data", random_state=0).fit(X)
        for n in (1, 10)
    )
    assert many.lower_bound_ > one.lower_bound_


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("missing", [0, 0.02])
def test_result_does_not_depend_on_n_jobs(covariance_type, missing):
    X = plain_em.with_gaps(blobs(70_000, 6, 8)[0], missing).astype(np.float32)
    settings = {"covariance_type": covariance_type, "random_state": 0, "tol": 0.1}
    one, three = (GaussianMixture(8, n_jobs=n, **settings).fit(X) for n in (1, 3))
    assert_same_fit(one, three, 0)


def test_any_array_gives_the_same_model(tmp_path):
    X = np.random.default_rng(0).integers(0, 256, (700, 5)).astype(float)
    np.save(tmp_path / "X.npy", X)
    expected = GaussianMixture(2, random_state=0).fit(X)
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    backwards = X[::-1].copy()[::-1]
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for variant in [np.asfortranarray(X), strided, backwards, mapped, X.astype("u1"), X.tolist()]:
        assert_same_fit(GaussianMixture(2, random_state=0).fit(variant), expected, 1e-12)
        assert_array_equal(expected.predict(variant), expected.predict(X))
        assert_array_equal(variant, X)
    assert_same_fit(pickle.loads(pickle.dumps(expected)), expected, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_memory_does_not_grow_with_the_rows(dtype):
    def peak(n_rows):
        X = np.random.default_rng(0).integers(0, 256, (n_rows, 4), np.uint8).astype(dtype)
        return traced_peak(lambda: GaussianMixture(3, tol=1, random_state=0).fit(X))

    # The threads' blocks may or may not overlap in time. One byte for each row would add 1.9 MB.
    assert peak(2_000_000) < peak(100_000) + 600_000


@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
def test_sample_draws_the_same_rows_from_attributes_set_by_hand(covariance_type):
    settings = {"covariance_type": covariance_type, "random_state": 0}
    X = load_iris().data
    peer, fitted = Peer(3, **settings).fit(X), GaussianMixture(3, **settings).fit(X)
    assert_allclose(fitted.sample(20)[0], peer.sample(20)[0], atol=1e-6)
    peer.covariances_ = 100 * peer.covariances_
    for model in fitted, GaussianMixture(3, **settings):
        for name in "weights_", "means_", "covariances_":
            setattr(model, name, getattr(peer, name))
        assert_allclose(model.sample(1e2)[0], peer.sample(100)[0], atol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_large_model_starts_from_more_rows():
    X = np.random.default_rng(0).normal(size=(17_000, 36)) * 0.7 ** np.arange(36).clip(max=9)
    settings = {"covariance_type": "diag", "max_iter": 1, "random_state": 0}
    assert_same_fit(GaussianMixture(16, **settings).fit(X), Peer(16, **settings).fit(X), 1e-6)
