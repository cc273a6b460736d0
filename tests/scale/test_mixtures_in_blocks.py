"""Mixtures on files and on Dask equal those fitted in memory."""

import os

import numpy as np
import pytest

from hingemix import GaussianMixture, GaussianMixtureSearch
from tests.scale.samples import classes, in_blocks, kill_a_worker_in_pass, streamed, watched

pytestmark = pytest.mark.usefixtures("small_blocks")


def assert_same_mixture(ours, expected, rtol=1e-8):
    assert ours.n_iter_ == expected.n_iter_
    for name in ("weights_", "means_", "covariances_", "lower_bounds_"):
        np.testing.assert_allclose(
            getattr(ours, name), getattr(expected, name), rtol, rtol, equal_nan=False
        )


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical", "VEV"])
@pytest.mark.parametrize("n_rows", [500, 20_000], ids=["whole", "sampled"])
def test_each_layout_with_several_starts(family, n_rows):
    X, _ = classes(n_rows, 3, 3)
    options = {"covariance_type": family, "n_init": 2, "random_state": 0}
    model = GaussianMixture(3, **options).fit(in_blocks(X, n_rows // 7))
    assert_same_mixture(model, GaussianMixture(3, **options).fit(X))


@pytest.mark.parametrize("family", ["full", "tied"])
def test_weights_gaps_and_labels(family):
    X, y = classes(20_000, 3, 3)
    random = np.random.default_rng(0)
    weights, known = random.integers(3, size=len(y)), np.where(random.random(len(y)) < 0.2, y, -1)
    X[:9000][random.random((9000, 3)) < 0.1] = np.nan
    X[:3000, 0], weights[3000:6000] = np.nan, 0
    model, expected = (
        GaussianMixture(3, covariance_type=family, random_state=0).fit(
            rows, sample_weight=weights, known_labels=known
        )
        for rows in (in_blocks(X, 3000), X)
    )
    assert_same_mixture(model, expected)
    for method in ("score", "bic", "icl"):
        ours = getattr(model, method)(in_blocks(X, 3000), sample_weight=weights)
        assert ours == pytest.approx(getattr(expected, method)(X, sample_weight=weights))
    np.testing.assert_allclose(
        model.impute(in_blocks(X, 3000)), expected.impute(X), atol=1e-7, equal_nan=False
    )


@pytest.mark.parametrize("kind", ["memmap", "npz", "parquet"])
def test_files_of_float32(kind, tmp_path):
    X, y = classes(1500, 3)
    X = X.astype(np.float32)
    rows, _ = streamed(kind, X, y, tmp_path)
    model = GaussianMixture(2, random_state=0).fit(rows)
    assert model.means_.dtype == np.float32
    assert_same_mixture(model, GaussianMixture(2, random_state=0).fit(X), rtol=1e-4)
    np.testing.assert_allclose(model.predict_proba(rows), model.predict_proba(X), atol=1e-6)


def test_a_few_remote_rows_get_their_component():
    X, _ = classes(40_000, 3)
    X[[5, 20_001, 39_000]] += 10_000
    model = GaussianMixture(2, covariance_type="diag", random_state=0).fit(in_blocks(X, 7000))
    assert model.weights_.min() == pytest.approx(3 / len(X))
    assert_same_mixture(model, GaussianMixture(2, covariance_type="diag", random_state=0).fit(X))


def test_the_search():
    X, _ = classes(6000, 2, 2, seed=1)
    options = {"n_components": [1, 2], "covariance_types": ["VVV", "EII"], "random_state": 0}
    search = GaussianMixtureSearch(**options).fit(in_blocks(X, 2500))
    expected = GaussianMixtureSearch(**options).fit(X)
    np.testing.assert_allclose(search.results_["bic"], expected.results_["bic"], equal_nan=False)


def test_partial_fit():
    X, _ = classes(3000, 3)
    model, expected = GaussianMixture(2, random_state=0), GaussianMixture(2, random_state=0)
    for batch in np.split(X, 2):
        assert_same_mixture(model.partial_fit(in_blocks(batch, 400)), expected.partial_fit(batch))


@pytest.mark.parametrize(
    ("rows", "value", "options", "message"),
    [
        (-1, np.inf, {}, "infinity"),
        (slice(None), np.nan, {}, "Column 1 of X holds only NaN"),
        (0, 0, {"sample_weight": np.zeros(300)}, "Every sample weight is zero"),
        (0, 0, {"known_labels": np.arange(300) // 100}, "from 0 to 1"),
    ],
)
def test_refusals(rows, value, options, message):
    X, _ = classes(300, 3)
    X[rows, 1] = value
    with pytest.raises(ValueError, match=message):
        GaussianMixture(2).fit(in_blocks(X, 100), **options)


def test_on_dask_no_row_comes_to_the_caller(client, tmp_path, monkeypatch):
    X, _ = classes(20_000, 3, 3)
    expected = GaussianMixture(3, n_init=2, random_state=0).fit(X)
    # Only this process lacks it, and a sample of rows could not be made or unpickled without it.
    monkeypatch.delattr("hingemix.mixture._sampling.RowCopies")
    rows = watched(X, 4000, tmp_path / "log")
    model = GaussianMixture(3, n_init=2, random_state=0).fit(rows)
    assert_same_mixture(model, expected)
    assert model.bic(rows) == pytest.approx(expected.bic(X))
    np.testing.assert_array_equal(model.predict(rows).compute(), expected.predict(X))
    holders = set(map(int, (tmp_path / "log").read_text().split()))
    assert holders
    assert holders <= set(client.run(os.getpid).values())


def test_a_worker_dies_in_mid_fit(client, monkeypatch):
    import dask.array as da

    X, _ = classes(20_000, 3, 3)
    workers, passes = set(client.nthreads()), kill_a_worker_in_pass(5, client, monkeypatch)
    model = GaussianMixture(3, random_state=0).fit(da.from_array(X, chunks=(2500, -1)))
    assert len(passes) > 5
    assert len(workers - set(client.nthreads())) == 1
    assert_same_mixture(model, GaussianMixture(3, random_state=0).fit(X))


def test_small_units_and_constant_columns_in_blocks():
    X, _ = classes(3000, 3, 2)
    X[np.random.default_rng(0).random(X.shape) < 0.3] = np.nan
    with pytest.warns(UserWarning, match="swamps columns 0, 1, 2"):
        model = GaussianMixture(covariance_type="diag").fit(in_blocks(1e-4 * X, 700))
    np.testing.assert_allclose(model.covariances_[0], np.nanvar(1e-4 * X, axis=0) + 1e-6)
    options = {"n_components": [1, 2], "covariance_types": ["VVV", "EII"], "random_state": 0}
    with pytest.warns(UserWarning, match="left out column 1"):
        search = GaussianMixtureSearch(**options).fit(in_blocks(np.insert(X, 1, 7, axis=1), 700))
    expected = GaussianMixtureSearch(**options).fit(X)
    np.testing.assert_allclose(search.results_["bic"], expected.results_["bic"], equal_nan=False)
