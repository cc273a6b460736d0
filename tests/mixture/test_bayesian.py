"""BayesianGaussianMixture against scikit-learn, and what it adds against plain formulas."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from hingemix import BayesianGaussianMixture, from_sklearn, load, read_data, save
from hingemix._compute import stored
from tests.mixture.plain_em import SCIKIT_LEARN_TYPES, blobs, with_gaps

Peer = mixture.BayesianGaussianMixture
PRIORS = ["dirichlet_process", "dirichlet_distribution"]
METHODS = ["predict", "predict_proba", "score_samples", "score"]

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_same_fit(found, expected, tolerance):
    for name in (name for name in vars(expected) if name.endswith("_")):
        one, other = (np.asarray(getattr(model, name), float) for model in (found, expected))
        # With a tied covariance, each of scikit-learn's bounds is an array of one.
        other = other.reshape(one.shape) if name.startswith("lower_bound") else other
        assert one.shape == other.shape, name
        assert_allclose(one, other, tolerance, tolerance, equal_nan=False, err_msg=name)


def assert_same_answers(found, expected, X, tolerance):
    for method in METHODS:
        one, other = (getattr(model, method)(X) for model in (found, expected))
        assert_allclose(one, other, tolerance, tolerance, equal_nan=False, err_msg=method)


@parametrize_with_checks([BayesianGaussianMixture()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_takes_every_parameter_with_its_default():
    assert Peer().get_params().items() <= BayesianGaussianMixture().get_params().items()


@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    ("d", "n_components", "max_iter"), [(1, 5, 12), (3, 1, 5), (3, 2, 100), (9, 6, 12), (2, 3, 0)]
)
def test_the_same_seed_gives_the_same_iterates(covariance_type, prior, d, n_components, max_iter):
    X = blobs(300, d, 2, seed=d)[0]
    settings = {"n_components": n_components, "covariance_type": covariance_type}
    settings |= {"weight_concentration_prior_type": prior, "max_iter": max_iter, "random_state": d}
    ours, theirs = BayesianGaussianMixture(**settings).fit(X), Peer(**settings).fit(X)
    assert_same_fit(ours, theirs, 1e-8)
    assert_same_answers(ours, theirs, X, 1e-8)
    assert type(ours.weight_concentration_) is type(theirs.weight_concentration_)
    assert_allclose(ours.sample(9)[0], theirs.sample(9)[0], atol=1e-6)


@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
@pytest.mark.parametrize("prior", PRIORS)
def test_given_priors_and_a_warm_start(covariance_type, prior):
    X = blobs(200, 2, 3)[0]
    covariance = {"diag": [2, 3], "spherical": 2.5}.get(covariance_type, [[2, 1], [1, 3]])
    settings = {
        **{"n_components": 5, "covariance_type": covariance_type, "random_state": 0},
        **{"weight_concentration_prior_type": prior, "weight_concentration_prior": 1e-5},
        **{"mean_precision_prior": 0.3, "mean_prior": [1, -2], "degrees_of_freedom_prior": 1.5},
        **{"covariance_prior": covariance, "reg_covar": 1e-2, "max_iter": 6, "warm_start": True},
    }
    ours, theirs = BayesianGaussianMixture(**settings), Peer(**settings)
    for rows in X, X[:150]:
        assert_same_fit(ours.fit(rows), theirs.fit(rows), 1e-8)
        for model in ours, theirs:
            model.set_params(mean_prior=None, covariance_prior=None)


def test_one_component_has_the_exact_posterior():
    X = blobs(40, 3, 1)[0]
    prior = {"mean_prior": np.ones(3), "mean_precision_prior": 4, "covariance_prior": np.eye(3)}
    model = BayesianGaussianMixture(**prior, reg_covar=0).fit(X)
    mean = (X.sum(axis=0) + 4) / 44
    scale = np.eye(3) + X.T @ X + 4 - 44 * np.outer(mean, mean)
    assert_allclose(model.means_[0], mean)
    assert_allclose(model.covariances_[0], scale / 43)


@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
def test_weights_count_as_repeated_rows(covariance_type):
    X = blobs(150, 3, 3)[0]
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    settings = {"covariance_type": covariance_type, "random_state": 0, "max_iter": 10}
    weighted = BayesianGaussianMixture(4, **settings).fit(X, sample_weight=weights)
    repeated = Peer(n_components=4, **settings).fit(X.repeat(weights, axis=0))
    assert_same_fit(weighted, repeated, 1e-8)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_the_bound_rises_and_needless_components_vanish(prior, missing, seed):
    X = with_gaps(blobs(300, 2, 2, seed, spread=20)[0], missing, seed)
    settings = {"weight_concentration_prior_type": prior, "weight_concentration_prior": 1e-3}
    model = BayesianGaussianMixture(4, **settings, reg_covar=0, max_iter=500, random_state=seed)
    assert np.diff(model.fit(X).lower_bounds_).min() > -1e-8
    assert model.converged_
    assert missing or (model.weights_ > 0.05).sum() == 2


def test_the_default_prior_is_that_of_the_observed_cells():
    X = with_gaps(blobs(300, 3, 2)[0] + 1e6, 0.3)
    model = BayesianGaussianMixture(2, covariance_type="diag", random_state=0).fit(X)
    assert_allclose(model.mean_prior_, np.nanmean(X, axis=0), 1e-10)
    assert_allclose(model.covariance_prior_, np.nanvar(X, axis=0) * 300 / 299, 1e-3)


@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
@pytest.mark.parametrize("reg_covar", [0, 1e-6])
def test_degenerate_rows_and_extreme_weights_stay_finite(covariance_type, reg_covar):
    X = blobs(60, 3, 2)[0]
    tables = [np.ones((9, 2)), np.c_[X, np.full(60, 0.1)], np.c_[X, X[:, 0]], X.T.repeat(2, 0)]
    for rows, weight in [*((table, None) for table in tables), (X, 1e-60), (X, 1e60)]:
        model = BayesianGaussianMixture(5, covariance_type=covariance_type, reg_covar=reg_covar)
        model.set_params(random_state=0, max_iter=20).fit(rows, sample_weight=weight)
        assert np.isfinite([*model.lower_bounds_, *model.score_samples(rows)]).all()
        assert_allclose(model.predict_proba(rows).sum(axis=1), 1)


@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
def test_an_offset_changes_only_the_means(covariance_type):
    X = blobs(200, 2, 2, spread=8)[0]
    settings = {"covariance_type": covariance_type, "random_state": 0, "tol": 0, "max_iter": 9}
    near, far = (BayesianGaussianMixture(3, **settings).fit(X + shift) for shift in (0, 1e9))
    assert_allclose(far.covariances_, near.covariances_, 1e-4, 1e-4)
    assert_allclose(far.lower_bounds_, near.lower_bounds_, 1e-6)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_threads_files_and_dask_give_the_same_model(covariance_type, tmp_path, monkeypatch):
    X = blobs(60_000, 2, 3)[0].astype(np.float32)
    weights = np.random.default_rng(0).integers(0, 3, len(X)).astype(float)

    def fit(rows, n_jobs=1):
        settings = {"covariance_type": covariance_type, "max_iter": 3, "random_state": 0}
        return BayesianGaussianMixture(9, **settings, n_jobs=n_jobs).fit(rows, None, weights)

    expected = fit(X)
    assert_allclose(expected.mean_prior_, np.average(X.astype(float), 0, weights))
    assert_same_fit(fit(X, 3), expected, 0)
    assert_same_fit(fit(X.astype(float)), expected, 1e-9)
    monkeypatch.setattr(stored, "BLOCK_BYTES", 1 << 19)
    np.save(tmp_path / "X.npy", X)
    streamed = read_data(tmp_path / "X.npy", stream=True).train.X
    assert len(streamed.spans) > 1
    for rows in streamed, pytest.importorskip("dask.array").from_array(X, (25_000, 2)):
        assert_same_fit(model := fit(rows), expected, 1e-9)
        assert_array_equal(model.predict(rows), model.predict(X))
        assert_allclose(model.score(rows), model.score(X))


def test_a_start_from_a_sample_weighs_as_all_rows():
    X = blobs(40_000, 1, 2)[0]
    model = BayesianGaussianMixture(3, max_iter=0, random_state=0).fit(X)
    assert_allclose(model.mean_precision_.sum(), 40_003)


def test_more_starts_keep_the_best():
    X = blobs(200, 2, 6)[0]
    settings = {"init_params": "random_from_data", "random_state": 0, "max_iter": 5}
    with pytest.warns(ConvergenceWarning) as caught:
        one, many = [BayesianGaussianMixture(6, n_init=n, **settings).fit(X) for n in (1, 8)]
    assert many.lower_bound_ > one.lower_bound_
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"degrees_of_freedom_prior": 1}, "greater than 1"),
        ({"mean_prior": [0]}, "'mean_prior' should have the shape"),
        ({"covariance_prior": 1.0}, "'covariance_prior' should have the shape"),
        ({"covariance_prior": [[1, 2], [2, 1]]}, "positive-definite"),
        ({"covariance_prior": [1, 0], "covariance_type": "diag"}, "should be positive"),
        ({"covariance_prior": [1, 1], "covariance_type": "spherical"}, "should have the shape"),
        ({"covariance_type": "VEV"}, "covariance_type"),
        ({"n_components": 31}, "n_samples >= n_components"),
    ],
)
def test_a_wrong_parameter_is_named_and_leaves_no_fit(settings, message):
    model = BayesianGaussianMixture(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(blobs(30, 2, 2)[0])
    assert not [name for name in vars(model) if name.endswith("_")]


@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
@pytest.mark.parametrize("prior", PRIORS)
def test_saved_and_converted_models_answer_and_continue_alike(covariance_type, prior, tmp_path):
    X = blobs(100, 2, 2)[0]
    settings = {"covariance_type": covariance_type, "weight_concentration_prior_type": prior}
    settings |= {"n_components": 3, "max_iter": 3, "warm_start": True, "random_state": 0}
    ours, theirs = BayesianGaussianMixture(**settings).fit(X), Peer(**settings).fit(X)
    continued = copy.deepcopy(theirs).fit(X)
    for model in ours, from_sklearn(theirs):
        save(model, tmp_path / "model.hmx")
        loaded = load(tmp_path / "model.hmx")
        assert_same_answers(loaded, model, X, 0)
        assert_same_answers(loaded, theirs, X, 1e-9)
        assert_same_fit(loaded.fit(X), continued, 1e-8)
