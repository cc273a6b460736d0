"""The native pass against plain NumPy, on every instruction set and on ragged shapes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from hingemix import GaussianMixture
from hingemix._compute.native import core
from hingemix._compute.threads import Workers
from hingemix.mixture import _em_pass, _sources, _starts
from hingemix.mixture._parameters import Mixture, as_matrices
from hingemix.mixture._sources import Rows
from tests.mixture import plain_em


def true_mixture(X, labels, covariance_type):
    groups = [X[labels == k] for k in range(labels.max() + 1)]
    d = X.shape[1]
    covariances = np.array([np.cov(g.T, bias=True).reshape(d, d) + np.eye(d) for g in groups])
    if covariance_type == "diag":
        covariances = covariances.diagonal(axis1=1, axis2=2).copy()
    if covariance_type == "tied":
        covariances = covariances[:1]
    means = np.array([g.mean(axis=0) + 0.1 for g in groups])
    return Mixture.from_covariances(np.bincount(labels) / len(X), means, covariances)


def source(X, weights=None, labels=None):
    precision = np.float32 if X.dtype == np.float32 else np.float64
    return Rows(X, weights, labels, precision, bool(np.isnan(X).any()), Workers(1))


def assert_matches_plain_step(X, mixture, covariance_type, weights=None, labels=None):
    n_components = len(mixture.weights)
    found = source(X, weights, labels).statistics(mixture)
    start = mixture.weights, mixture.means, as_matrices(mixture.covariances, n_components)
    shares, means, spreads, bound = plain_em.em_step(X.astype(float), *start, weights, labels)
    tolerance = 2e-4 if X.dtype == np.float32 else 1e-10
    close = {"rtol": tolerance, "atol": tolerance, "equal_nan": False}
    assert_allclose(found.weights, shares, **close)
    assert_allclose(found.means, means, **close)
    expected = plain_em.constrain(spreads, shares, covariance_type)
    assert_allclose(as_matrices(found.scatters, n_components), expected, **close)
    assert_allclose(found.log_likelihood / found.counts.sum(), bound, **close)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_statistics_at_every_width(level, covariance_type, dtype):
    # Overlapping components take the rows by lanes, and separate ones pick theirs out.
    for d in [*range(1, 12), 16, 17, 33, 50, 67]:
        for n_components, spread in [(2, 0.3), (6, 9 / d**0.5)]:
            X, labels = plain_em.blobs(530 + d, d, n_components, seed=d, spread=spread)
            mixture = true_mixture(X, labels, covariance_type)
            assert_matches_plain_step(X.astype(dtype), mixture, covariance_type)


@given(d=st.integers(32, 140), distance=st.sampled_from([1, 1e9]), seed=st.integers(0, 1000))
def test_one_hot_columns_lose_no_digits(level, d, distance, seed):
    random = np.random.default_rng(seed)
    labels = np.sort(random.integers(0, 3, 400))
    X = np.eye(d)[random.geometric(0.3, 400) % d][:, random.permutation(d)]
    X[:, random.integers(0, d, 3)] = random.normal(size=(400, 3)) + labels[:, None]
    # A column that is zero in most strips, and far from zero in one component.
    X[:, random.integers(0, d)] = (labels == 2) * (distance + random.normal(size=400))
    mixture = true_mixture(X, labels, "full")
    joint = plain_em.log_joint(X, mixture.weights, mixture.means, mixture.covariances)
    found = source(X).statistics(mixture)
    assert_allclose(found.log_likelihood, logsumexp(joint, axis=1).sum(), rtol=1e-13)
    assert_allclose(found.counts, softmax(joint, axis=1).sum(axis=0), rtol=1e-12)


@settings(max_examples=30)
@given(
    n_rows=st.integers(12, 150),
    d=st.integers(1, 19),
    n_components=st.integers(1, 9),
    covariance_type=st.sampled_from(["full", "tied", "diag"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    missing=st.sampled_from([0, 0.05, 0.6]),
    seed=st.integers(0, 1000),
)
def test_statistics_with_weights_labels_and_gaps(
    level, n_rows, d, n_components, covariance_type, dtype, missing, seed
):
    X, labels = plain_em.blobs(n_rows, d, n_components, seed, spread=1)
    mixture = true_mixture(X, labels, covariance_type)
    random = np.random.default_rng(seed)
    weights = random.uniform(0.1, 2, n_rows) * 10.0 ** random.integers(-60, 60)
    known = np.where(random.uniform(size=n_rows) < 0.3, labels, -1)
    X = plain_em.with_gaps(X, missing, seed).astype(dtype)
    assert_matches_plain_step(X, mixture, covariance_type, weights, known)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.filterwarnings("ignore:Component.* collapsed", "ignore:reg_covar")
def test_scores(level, covariance_type, dtype, missing):
    for d, n_rows in [(1, 70), (3, 129), (14, 33), (37, 41)]:
        X, labels = plain_em.blobs(n_rows, d, 8, spread=1)
        X = X.astype(dtype)
        model = GaussianMixture(8, covariance_type=covariance_type, reg_covar=0.5, tol=1)
        model.fit(X, known_labels=labels)
        X = plain_em.with_gaps(X, missing)
        joint = plain_em.log_joint(X.astype(float), *plain_em.parameters(model))
        tolerance = 2e-5 if dtype == np.float32 else 1e-12
        assert_allclose(model.score_samples(X), logsumexp(joint, axis=1), tolerance, tolerance)
        assert_allclose(model.predict_proba(X), softmax(joint, axis=1), atol=tolerance)
        assert_allclose(joint[np.arange(n_rows), model.predict(X)], joint.max(axis=1), tolerance)
        alone = [model.score_samples(row[None])[0] for row in X[:5]]
        assert_array_equal(alone, model.score_samples(X)[:5])
        assert_array_equal(model.predict_proba(X[:7]), model.predict_proba(X)[:7])


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
def test_statistics_of_blocks_add_up(covariance_type):
    X, labels = plain_em.blobs(300, 3, 4, spread=30)
    mixture = true_mixture(X, labels, covariance_type)
    X = X[np.argsort(labels)]
    whole = source(X).statistics(mixture)
    first, second, third = (source(part).statistics(mixture) for part in np.split(X, [1, 100]))
    added = first + second + third
    for name in ["counts", "means", "scatters", "log_likelihood"]:
        assert_allclose(
            getattr(added, name), getattr(whole, name), rtol=1e-9, atol=1e-9, equal_nan=False
        )


def test_rows_with_gaps_in_many_blocks(monkeypatch):
    monkeypatch.setattr(_sources, "_VALUES_PER_BLOCK", 100)
    X, labels = plain_em.blobs(200, 3, 2)
    assert_matches_plain_step(plain_em.with_gaps(X, 0.2), true_mixture(X, labels, "full"), "full")


@settings(max_examples=40)
@given(
    n_rows=st.integers(1, 200),
    d=st.integers(1, 19),
    n_centres=st.integers(1, 10),
    offset=st.sampled_from([0, 1e12]),
    seed=st.integers(0, 1000),
)
def test_the_steps_of_k_means(level, n_rows, d, n_centres, offset, seed):
    random = np.random.default_rng(seed)
    X, centres = (random.normal(size=(n, d)) + offset for n in (n_rows, n_centres))
    weights, known = random.uniform(size=n_rows), random.integers(-n_centres, n_centres, n_rows)
    squares = ((X[:, None] - centres) ** 2).sum(axis=2)
    groups = np.where(known < 0, squares.argmin(axis=1), known)
    found = _em_pass.Partition(X, weights, known, centres, Workers(1))
    assert_allclose(found.first_inertia, weights @ squares[np.arange(n_rows), groups])
    for step in range(5):
        assert_array_equal(found.groups, groups)
        sums = np.eye(n_centres)[groups].T * weights @ np.c_[np.ones(n_rows), X - centres[groups]]
        assert_allclose(found.sums, sums, atol=1e-11 if step else 1e-12)
        assert found.least_weight() == found.sums[:, 0].min()
        movement, is_used = found.step(), sums[:, 0] > 0
        means = centres[is_used] + sums[is_used, 1:] / sums[is_used, :1]
        assert_allclose(found.centres[is_used], means, rtol=1e-15, atol=1e-9)
        assert_allclose(movement, ((found.centres - centres) ** 2).sum())
        centres = found.centres.copy()
        groups = np.where(
            known < 0, ((X[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1), known
        )
        # As in k_means: an emptied group would next move by its rounding errors.
        if found.least_weight() < 1e-7:
            found = _em_pass.Partition(X, weights, known, centres, Workers(1))

    squares, closest = ((X[:, None] - centres) ** 2).sum(axis=2), random.uniform(0, 4 * d, n_rows)
    outcomes = np.minimum(squares.T, closest)
    chosen = _em_pass.add_best_centre(X, weights, centres, closest)
    assert_allclose(closest, outcomes[(centres == chosen).all(axis=1).argmax()])
    assert_allclose(closest @ weights, (outcomes @ weights).min())


@given(n_groups=st.integers(1, 12), decades=st.sampled_from([0, 40]), seed=st.integers(0, 1000))
def test_k_means_ends_where_plain_steps_do(n_groups, decades, seed):
    random = np.random.default_rng(seed)
    X, weights = random.normal(size=(300, 3)), 10 ** random.uniform(-decades, 0, 300)
    sample = _starts.Sample(source(X, weights))
    found = sample.k_means(X, n_groups, np.random.RandomState(seed))
    centres = sample._k_means_plus_plus(X, n_groups, np.random.RandomState(seed))
    spread = np.cov(X.T, aweights=weights, bias=True).trace() / 3
    moves = np.inf
    while True:
        groups = ((X[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
        if np.sum(moves**2) <= 1e-4 * spread:
            break
        shares = np.eye(n_groups)[groups].T * weights
        moves = shares @ (X - centres[groups]) / np.maximum(shares.sum(axis=1), 1e-300)[:, None]
        centres = centres + moves
    assert_array_equal(found, groups)


def test_a_column_that_becomes_constant_needs_no_second_pass(monkeypatch):
    X, labels = plain_em.blobs(300, 3, 2, spread=30)
    X[:, 2] = 0.3 * labels + 0.1
    passes, moments = [], _em_pass.moments
    monkeypatch.setattr(_em_pass, "moments", lambda *given: passes.append(1) or moments(*given))
    found = source(X).statistics(true_mixture(X, labels, "full"), reg_covar=1e-6)
    assert len(passes) == 1
    assert_array_equal(found.scatters[:, 2, 2], 0)


@pytest.mark.parametrize("d", [1, 2, 7, 8, 9, 16, 17, 79, 80, 130, 170, 610])
def test_whiten(level, d):
    factors = np.random.default_rng(d).normal(size=(3, d, d + 5))
    covariances = factors @ factors.transpose(0, 2, 1)
    covariances[2, -1, -1] = -1
    whiteners, log_determinants = _em_pass.whiten(covariances)
    assert_allclose(whiteners[:2], np.linalg.inv(np.linalg.cholesky(covariances[:2])), atol=1e-11)
    assert_allclose(log_determinants[:2], np.linalg.slogdet(covariances[:2])[1])
    assert np.isnan(log_determinants[2])


def test_native_code_checks_shapes_and_labels(level):
    X, labels = plain_em.blobs(20, 2, 2)
    densities = true_mixture(X, labels, "full").densities(np.float64)

    def call(rows=X, stop=20, labels=None, width=7):
        out = np.empty((2, width))
        core().em_moments(rows, 0, stop, None, labels, 0, *densities, densities.means, out)

    call()
    wrongs = [{"stop": 21}, {"width": 6}, {"labels": labels + 1}, {"labels": labels[:5]}]
    for wrong in [*wrongs, {"rows": X[:, :1]}, {"rows": X.astype(np.int16)}]:
        with pytest.raises(ValueError):
            call(**wrong)
