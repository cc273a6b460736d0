"""What scikit-learn's mixture lacks: weights, gaps, batches, labels and derived mixtures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone

from hingemix import GaussianMixture
from hingemix.mixture._families import CODES
from tests.mixture import plain_em
from tests.mixture.plain_em import ALL_TYPES, SCIKIT_LEARN_TYPES, blobs, identity_start, with_gaps

no_convergence = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fitted(covariance_type, d=4):
    X = blobs(400, d, 3, seed=1, spread=1)[0]
    return GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X), X


def assert_same_parameters(one, other, tolerance=1e-9):
    for ours, theirs in zip(plain_em.parameters(one), plain_em.parameters(other), strict=True):
        assert_allclose(ours, theirs, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("covariance_type", ALL_TYPES)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_whole_weights_are_repeats(covariance_type, missing):
    X = with_gaps(blobs(200, 3, 3, seed=1)[0], missing)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    repeated = X.repeat(weights, axis=0)
    one, other = (
        GaussianMixture(3, covariance_type=covariance_type, random_state=0) for _ in range(2)
    )
    assert_same_parameters(one.fit(X, sample_weight=weights), other.fit(repeated), 1e-7)
    assert one.bic(X, weights) == pytest.approx(other.bic(repeated))
    assert one.icl(X, weights) == pytest.approx(other.icl(repeated))


def test_a_start_from_a_sample_follows_the_weights():
    X, labels = blobs(30_000, 2, 5, spread=50)
    model = GaussianMixture(2, random_state=0).fit(X, sample_weight=labels < 2)
    expected = [X[labels == k].mean(axis=0) for k in range(2)]
    assert_allclose(np.sort(model.means_, axis=0), np.sort(expected, axis=0))


@pytest.mark.parametrize("missing", [0, 0.01])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_start_from_a_sample_finds_a_few_distant_rows(missing, weighted):
    X = np.random.default_rng(0).normal(size=(200_000, 2))
    X[::2] += 8
    X[::25_001] += 3000
    X[:, 1] = with_gaps(X[:, 1], missing)
    weights = np.full(len(X), 3.0) if weighted else None
    for seed in range(4):
        model = GaussianMixture(3, random_state=seed).fit(X, sample_weight=weights)
        assert_allclose(np.sort(model.means_[:, 0]), [0, 8, 3004], atol=1)


def test_masked_values_are_missing():
    X = with_gaps(blobs(100, 3, 2)[0], 0.1)
    masked = np.ma.array(np.nan_to_num(X, nan=-999), mask=np.isnan(X))
    assert_same_parameters(GaussianMixture().fit(masked), GaussianMixture().fit(X), 0)


@pytest.mark.parametrize("code", CODES[:-1])
def test_given_covariances_must_suit_their_family(code):
    model = fitted("full")[0]
    parameters = model.weights_, model.means_, model.covariances_
    with pytest.raises(ValueError, match=f"constraint of '{code}'"):
        GaussianMixture.from_parameters(*parameters, covariance_type=code)


@no_convergence
@pytest.mark.parametrize("covariance_type", SCIKIT_LEARN_TYPES)
def test_gaps_and_labels_follow_plain_em(covariance_type):
    X, labels = blobs(120, 3, 2)
    X, labels = with_gaps(X, 0.3), np.where(np.arange(120) < 20, labels, -1)
    settings = identity_start(X, 2, covariance_type) | {"reg_covar": 0, "tol": 0}
    weights, means, covariances = plain_em.parameters(
        GaussianMixture(**settings, max_iter=0).fit(X)
    )
    model = GaussianMixture(**settings, max_iter=4).fit(X, known_labels=labels)
    for found in model.lower_bounds_:
        weights, means, spreads, bound = plain_em.em_step(
            X, weights, means, covariances, labels=labels
        )
        covariances = plain_em.constrain(spreads, weights, covariance_type)
        assert found == pytest.approx(bound, abs=1e-10)
    assert_allclose(plain_em.matrices(model), covariances, atol=1e-10)


def test_gaps_that_depend_on_other_columns_leave_no_bias():
    """With one column complete, the maximum has a closed form (Anderson 1957)."""
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 500)
    seen = X[:, 0] < 0.3
    slope, intercept = np.polyfit(*X[seen].T, 1)
    X[~seen, 1] = np.nan
    model = GaussianMixture(reg_covar=0, tol=1e-14, max_iter=1000).fit(X)
    assert model.means_[0, 1] == pytest.approx(intercept + slope * X[:, 0].mean(), abs=1e-5)
    assert model.covariances_[0, 0, 1] == pytest.approx(slope * X[:, 0].var(), abs=1e-5)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "spherical", "EVI"])
def test_impute(level, covariance_type):
    model, X = fitted(covariance_type)
    X = with_gaps(X[:40], 0.5)
    X[0], before = np.nan, X[1:].copy()
    weights, means, covariances = plain_em.parameters(model)
    shares = softmax(plain_em.log_joint(X, weights, means, covariances), axis=1)
    expected = [
        share @ [plain_em.condition(x, *one)[0] for one in zip(means, covariances, strict=True)]
        for x, share in zip(X, shares, strict=True)
    ]
    filled = model.impute(X)
    assert_allclose(filled, expected, atol=1e-12)
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert_array_equal(X[1:], before)


@pytest.mark.parametrize("covariance_type", ALL_TYPES)
def test_batches_add_up_to_the_whole(covariance_type):
    X, labels = blobs(600, 3, 3, seed=1)
    settings = {"covariance_type": covariance_type, "tol": 1e-13, "max_iter": 1000}
    whole = GaussianMixture(3, **settings).fit(X, known_labels=labels)
    model = GaussianMixture(3, **settings)
    for part in np.split(np.arange(600), [100, 101, 350]):
        model.partial_fit(X[part], known_labels=labels[part])
    assert_same_parameters(model, whole, 1e-5)


def test_a_stream_comes_close_to_the_whole_fit():
    X = with_gaps(blobs(10_000, 3, 3, seed=1, spread=2)[0], 0.02)
    model = GaussianMixture(3, random_state=0)
    for batch in np.split(X, 50):
        model.partial_fit(batch)
    assert model.score(X) > GaussianMixture(3, random_state=0).fit(X).score(X) - 0.005


@pytest.mark.parametrize("covariance_type", ["full", "tied", "spherical", "VEI"])
@pytest.mark.parametrize(
    "fixed", [("weights",), ("means",), ("covariances",), ("weights", "covariances")]
)
def test_fixed_parameters(covariance_type, fixed):
    X = blobs(300, 2, 2, seed=1)[0]
    settings = identity_start(X, 2, covariance_type) | {"reg_covar": 0}
    start = GaussianMixture(**settings, max_iter=0).fit(X)
    model = GaussianMixture(**settings, fixed=fixed, tol=1e-12, max_iter=5000).fit(X)
    for name in ["weights", "means", "covariances"]:
        kept = np.allclose(getattr(model, name + "_"), getattr(start, name + "_"), 1e-14, 0)
        assert kept == (name in fixed)
    assert np.diff(model.lower_bounds_).min() > -1e-12
    assert model.n_parameters_ < start.n_parameters_


@pytest.mark.parametrize("code", [code for code in CODES if code != "VVV"])
def test_fixed_covariances_must_belong_to_the_family(code):
    X = blobs(300, 2, 2, seed=1)[0]
    free = GaussianMixture(2, covariance_type=code, random_state=0).fit(X)
    fixed = clone(free).set_params(fixed="covariances", precisions_init=free.precisions_)
    assert_allclose(fixed.fit(X).covariances_, free.covariances_, atol=1e-12)
    with pytest.raises(ValueError, match=f"constraint of '{code}'"):
        fixed.set_params(precisions_init=[[[1, 0.5], [0.5, 2]], [[9, 0], [0, 1]]]).fit(X)


def test_covariance_about_a_fixed_mean():
    X = blobs(100, 2, 1)[0]
    model = GaussianMixture(means_init=[[0, 0]], fixed=["means"], reg_covar=0).fit(X)
    assert_allclose(model.covariances_[0], X.T @ X / len(X))
    assert model.n_parameters_ == 3


@pytest.mark.parametrize("n_rows", [300, 40_000])
def test_a_few_labels_name_the_components(n_rows):
    X, labels = blobs(n_rows, 2, 4, spread=30)
    known = np.full(n_rows, -1)
    for k in (0, 1, 3):
        known[np.flatnonzero(labels == k)[5]] = k
    found = GaussianMixture(4, random_state=0).fit_predict(X, known_labels=known)
    assert_array_equal(found, labels)


def test_y_is_ignored():
    model, X = fitted("full")
    assert_same_parameters(model, GaussianMixture(3, random_state=0).fit(X, np.arange(400) % 3), 0)


def test_two_unit_gaussians():
    model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
    assert np.exp(model.score_samples([[0]])) == pytest.approx([0.3204565], abs=1e-7)
    assert_allclose(model.predict_proba([[0]]), [[0.622459, 0.377541]], atol=1e-6)


@pytest.mark.parametrize("covariance_type", ALL_TYPES)
def test_derived_mixtures(covariance_type):
    model, X = fitted(covariance_type)
    parameters = model.weights_, model.means_, model.covariances_
    copy = GaussianMixture.from_parameters(*parameters, covariance_type=covariance_type)
    assert copy.bic(X) == pytest.approx(model.bic(X), rel=1e-12)

    hidden = X.copy()
    hidden[:, [1, 2]] = np.nan
    joint = plain_em.log_joint(hidden, *plain_em.parameters(model))
    marginal = model.marginal([3, 0]).score_samples(X[:, [3, 0]])
    assert_allclose(marginal, np.logaddexp.reduce(joint, axis=1))
    for x, given in zip(X[:3], marginal[:3], strict=True):
        rest = model.conditional([3, 0], x[[3, 0]]).score([x[[1, 2]]])
        assert rest + given == pytest.approx(model.score([x]))


def test_features_by_name():
    frame = pd.DataFrame(blobs(100, 3, 2)[0], columns=["a", "b", "c"])
    model = GaussianMixture(2, random_state=0).fit(frame)
    assert_array_equal(model.marginal("c").means_, model.means_[:, [2]])
    assert list(model.conditional(["b"], [1.0]).feature_names_in_) == ["a", "c"]
    for features in [["z"], [3], [0, "a"], [], [0.5]]:
        with pytest.raises(ValueError, match="feature"):
            model.marginal(features)
    with pytest.raises(ValueError, match="none is left"):
        model.conditional([0, 1, 2], [0, 0, 0])


@pytest.mark.parametrize("covariance_type", [*SCIKIT_LEARN_TYPES, "EEV"])
def test_sample(covariance_type):
    model = fitted(covariance_type)[0]
    X, labels = model.sample(100_000)
    assert_allclose(np.bincount(labels) / len(X), model.weights_, atol=0.01)
    for k, covariance in enumerate(plain_em.matrices(model)):
        assert_allclose(X[labels == k].mean(axis=0), model.means_[k], atol=0.05)
        assert_allclose(np.cov(X[labels == k].T), covariance, atol=0.1)
    assert_array_equal(model.sample(3)[0], model.sample(3)[0])


def test_icl_adds_the_entropy_to_bic():
    model, X = fitted("full")
    shares = softmax(plain_em.log_joint(X, *plain_em.parameters(model)), axis=1)
    assert model.icl(X) == pytest.approx(model.bic(X) - 2 * np.log(shares.max(axis=1)).sum())


def test_sample_keeps_features_of_very_different_units():
    correlations, units = 0.5 + 0.5 * np.eye(3), np.array([1e-9, 1e9, 1])
    covariance = correlations * units * units[:, None]
    model = GaussianMixture.from_parameters([1], [[0, 0, 0]], [covariance], random_state=0)
    assert_allclose(np.cov((model.sample(20_000)[0] / units).T), correlations, atol=0.05)


def test_conditional_reads_named_values_by_name():
    frame = pd.DataFrame(fitted("full")[1], columns=list("abcd"))
    model = GaussianMixture(3, random_state=0).fit(frame)
    expected, named = model.conditional(["a", "b"], [1, 2]), {"b": 2, "a": 1}
    for values in named, pd.Series(named), pd.DataFrame([named]), pd.Series([1, 2]):
        assert_same_parameters(model.conditional(["a", "b"], values), expected)
    with pytest.raises(ValueError, match="not all of a, c"):
        model.conditional(["a", "c"], pd.Series(named))


@pytest.mark.parametrize(
    "settings",
    [
        {"fixed": "weights", "weights_init": [0.8, 0.2]},
        {"fixed": "weights", "weights_init": [0.8, 0.2], "covariance_type": "tied"},
        {"fixed": "covariances", "precisions_init": [[[9]], [[0.25]]]},
        {"fixed": "covariances", "precisions_init": [[[9]], [[0.25]]], "covariance_type": "VVI"},
        {"fixed": "covariances", "precisions_init": [9, 0.25], "covariance_type": "spherical"},
    ],
)
def test_fixed_parameters_go_to_the_clusters_that_they_describe(settings):
    random = np.random.default_rng(0)
    X = np.concatenate([random.normal(0, 1 / 3, (120, 1)), random.normal(15, 2, (30, 1))])
    for seed in range(12):
        model = GaussianMixture(2, random_state=seed, **settings).fit(X)
        assert_allclose(model.means_.ravel(), [0, 15], atol=1)


def test_a_batch_that_collapses_a_component_warns():
    model = GaussianMixture.from_parameters([0.5, 0.5], [0, 9], [1, 1])
    with pytest.warns(UserWarning, match="Component 1 collapsed"):
        model.partial_fit([[-1], [0], [1], [9]])
