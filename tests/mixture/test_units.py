"""The scales of real tables: offsets, far-apart groups, mixed units and constant columns."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

from hingemix import GaussianMixture, GaussianMixtureSearch
from hingemix.mixture import CODES
from tests.mixture import plain_em
from tests.mixture.plain_em import ALL_TYPES, blobs, with_gaps


def log_joint_by_differences(X, weights, means, covariances):
    """As ``plain_em.log_joint``, in each component's own units."""
    columns = []
    for weight, mean, covariance in zip(weights, means, covariances, strict=True):
        units = np.sqrt(covariance.diagonal())
        standard = [weight], np.zeros((1, len(mean))), (covariance / units / units[:, None])[None]
        joint = plain_em.log_joint((X - mean) / units, *standard)[:, 0]
        columns.append(joint - ~np.isnan(X) @ np.log(units))
    return np.column_stack(columns)


def check_random_table(seed):
    random = np.random.default_rng(seed)
    d, size = random.integers(1, 5), random.integers(1, 4)
    dtype, digits = [(np.float64, 12), (np.float32, 4)][random.random() < 0.3]
    covariance_type = random.choice(["full", "tied", "diag", "spherical"])
    X, labels = blobs(60 * size, d, size, seed)
    X += (10 ** random.uniform(0, digits, (size, d)) * (random.random((size, d)) < 0.3))[labels]
    X += 10 ** random.uniform(0, digits, d) * (random.random(d) < 0.3)
    X = (X * 10 ** random.uniform(-5, 5, d)).astype(dtype)
    weights = 10 ** random.uniform(-1, 1, len(X)) * 10.0 ** random.integers(-20, 20)
    model = GaussianMixture(size, covariance_type=covariance_type, reg_covar=0)
    model.fit(X, sample_weight=weights, known_labels=labels)
    assert not model.collapsed_.any(), seed

    groups = [(X[labels == k].astype(float), weights[labels == k]) for k in range(size)]
    own = [np.cov((x - x[0]).T, aweights=w, bias=True).reshape(d, d) for x, w in groups]
    expected = plain_em.constrain(np.array(own), np.bincount(labels, weights), covariance_type)
    units = np.sqrt(expected.diagonal(axis1=1, axis2=2))
    errors = (plain_em.matrices(model) - expected) / units[:, None] / units[:, :, None]
    tolerance = 1e-6 if dtype == np.float64 else 1e-3
    assert np.abs(errors).max() < tolerance, seed

    X = with_gaps(X, random.choice([0, 0.2]), seed)
    joint = log_joint_by_differences(X.astype(float), *plain_em.parameters(model))
    assert_allclose(model.score_samples(X), logsumexp(joint, 1), tolerance, tolerance, err_msg=seed)
    assert_allclose(model.predict_proba(X), softmax(joint, 1), atol=tolerance, err_msg=seed)


def test_random_tables_agree_with_direct_differences():
    for seed in range(60 * int(os.environ.get("HINGEMIX_STRESS", "1"))):
        check_random_table(seed)


def test_a_tied_covariance_keeps_its_digits_at_a_large_offset():
    labels = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 2)) + np.outer(labels, [500, 3]) + [0, 1e12]
    model = GaussianMixture(2, covariance_type="tied", reg_covar=0).fit(X, known_labels=labels)
    expected = np.mean([np.cov((X[k::2] - X[k]).T, bias=True) for k in range(2)], axis=0)
    assert_allclose(model.covariances_, expected, atol=1e-8)


def far_groups(distance):
    """Two pairs of clusters, with ``distance`` between the pairs."""
    labels = np.arange(400) % 4
    X = np.random.default_rng(0).normal(size=(400, 2))
    return X + np.column_stack([distance * (labels // 2), 30 * (labels % 2)]), labels


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariance_type", ALL_TYPES)
@pytest.mark.parametrize("distance", [1e3, 1e9, 1e12])
def test_clusters_within_far_apart_groups(covariance_type, distance):
    X, labels = far_groups(distance)
    model = GaussianMixture(4, covariance_type=covariance_type, random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.predict(X)) == 1
    assert_allclose(plain_em.matrices(model), [np.eye(2)] * 4, atol=0.4)


@pytest.mark.parametrize("distance", [1e9, 1e12])
def test_the_search_sees_clusters_within_far_apart_groups(distance):
    X, labels = far_groups(distance)
    search = GaussianMixtureSearch(range(1, 7), random_state=0)
    assert adjusted_rand_score(labels, search.fit_predict(X)) == 1
    assert_allclose(plain_em.matrices(search.best_estimator_), [np.eye(2)] * 4, atol=0.4)


@pytest.mark.parametrize("covariance_type", CODES[2:])
@pytest.mark.parametrize("unit", [30, 1e6])
def test_later_starts_do_not_depend_on_the_units(covariance_type, unit):
    labels = np.arange(400) % 2
    X = (np.random.default_rng(1).normal(size=(400, 2)) + np.outer(labels, [0, 8])) * [unit, 1]
    model = GaussianMixture(2, covariance_type=covariance_type, n_init=10, random_state=0)
    assert adjusted_rand_score(labels, model.fit_predict(X)) == 1


@pytest.mark.parametrize("families", [None, "spherical", "tied", "EII", "VEI", "VEV", "EVE"])
@pytest.mark.parametrize(("d", "missing"), [(1, 0), (3, 0), (3, 0.1)])
def test_constant_columns_change_nothing_in_a_search(families, d, missing):
    X = blobs(150, d, 2, seed=2, spread=6)[0]
    wide = with_gaps(np.column_stack([np.full(150, 0.1), X, np.full(150, 1e12)]), missing)
    X, weights = wide[:, 1:-1], np.arange(150) % 3
    wide[weights == 0, 0] = 5
    plain, search = (GaussianMixtureSearch([1, 2, 3], families, random_state=0) for _ in range(2))
    with pytest.warns(UserWarning, match=f"constant column.* columns 0, {d + 1}"):
        search.fit(wide, sample_weight=weights)
    assert_array_equal(search.results_["bic"], plain.fit(X, sample_weight=weights).results_["bic"])
    assert search.best_params_ == plain.best_params_
    assert_allclose(search.predict_proba(wide), plain.predict_proba(X), atol=1e-9)
    assert search.bic(wide, weights) == pytest.approx(search.best_score_)
    # This refuses covariances that break the constraint of their family.
    best = search.best_estimator_
    GaussianMixture.from_parameters(
        best.weights_, best.means_, best.covariances_, covariance_type=best.covariance_type
    )
    assert plain.best_estimator_.partial_fit(X).n_iter_ > 0
