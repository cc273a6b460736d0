"""GaussianMixtureSearch: mclust's choices, hard shapes, and no degenerate winner."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from hingemix import GaussianMixture, GaussianMixtureSearch
from hingemix._compute.threads import Workers
from tests.mixture.plain_em import blobs, with_gaps


def assert_reaches(X, bic, seed):
    search = GaussianMixtureSearch(random_state=seed).fit(X)
    model = search.best_estimator_
    assert search.best_score_ <= bic
    assert model.bic(X) == pytest.approx(search.best_score_, abs=1e-6)
    assert len(search.results_["bic"]) == 9 * 14
    standardised = model.covariances_ / np.outer(X.std(axis=0), X.std(axis=0))
    assert np.linalg.eigvalsh(standardised).min() > 1e-3
    assert model.weights_.min() * len(X) > 10


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("load", "bic"), [(load_iris, 561.729), (load_wine, 6849.387)])
def test_equals_or_beats_mclust(load, bic, seed):
    assert_reaches(load().data, bic, seed)


@pytest.mark.parametrize("seed", range(3))
def test_equals_or_beats_mclust_on_old_faithful(data_dir, seed):
    assert_reaches(np.loadtxt(data_dir / "faithful" / "faithful.txt"), 2314.316, seed)


def test_penguins_with_their_gaps(data_dir):
    table = pd.read_csv(data_dir / "penguins" / "penguins.csv")
    sizes = table.filter(regex="_mm|_g")
    search = GaussianMixtureSearch(range(1, 6), random_state=0).fit(sizes)
    assert adjusted_rand_score(table["species"], search.predict(sizes)) > 0.7
    assert list(search.best_estimator_.feature_names_in_) == list(sizes)


@pytest.mark.parametrize("d", [2, 5])
@pytest.mark.parametrize("seed", range(2))
def test_long_thin_clusters(d, seed):
    random = np.random.default_rng(seed)
    X, labels = random.normal(size=(600, d)), np.arange(600) % 3
    X[:, 0] *= 40
    X[:, 1] += 8 * labels
    X = X @ np.linalg.qr(random.normal(size=(d, d)))[0]
    search = GaussianMixtureSearch(range(1, 6), ["EEE", "VVV"], random_state=seed)
    assert adjusted_rand_score(labels, search.fit_predict(X)) > 0.99
    from_k_means = GaussianMixture(3, random_state=seed).fit_predict(X)
    assert adjusted_rand_score(labels, from_k_means) < 0.9


@pytest.mark.parametrize(("d", "families"), [(700, ["diag", "EII"]), (110, ["tied", "VII"])])
def test_many_features(d, families):
    X, labels = blobs(600, d, 3, spread=0.6)
    search = GaussianMixtureSearch([2, 3, 4], families, random_state=0)
    assert adjusted_rand_score(labels, search.fit_predict(X)) == 1


def test_long_thin_clusters_along_the_axes():
    X, labels = np.random.default_rng(0).normal(size=(600, 2)), np.arange(600) % 3
    X[:, 1] += 8 * labels
    search = GaussianMixtureSearch(range(1, 6), "diag", random_state=0)
    assert adjusted_rand_score(labels, search.fit_predict(X * [40, 1])) == 1


@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_weights_and_gaps_beyond_the_sample(criterion):
    X = with_gaps(blobs(6000, 3, 3, seed=1, spread=6)[0], 0.05)
    weights = np.random.default_rng(0).uniform(0, 2, len(X))
    one, two = (
        GaussianMixtureSearch(
            [2, 3, 4], ["full", "VEI", "tied"], criterion=criterion, random_state=0, n_jobs=n_jobs
        ).fit(X, sample_weight=weights)
        for n_jobs in (1, 2)
    )
    assert one.best_params_ == {"n_components": 3, "covariance_type": "full"}
    assert one.best_score_ == pytest.approx(getattr(one, criterion)(X, weights), abs=1e-6)
    assert one.best_score_ == pd.DataFrame(one.results_)[criterion].min()
    assert_array_equal(one.results_["bic"], two.results_["bic"])


@pytest.mark.parametrize("seed", [1, 7])
def test_the_order_of_tasks_changes_nothing(seed, monkeypatch):
    X, _ = blobs(300, 2, 3, seed=seed, spread=1.5)

    def scores():
        return GaussianMixtureSearch([2, 3, 4], random_state=0, n_jobs=1).fit(X).results_["bic"]

    expected = scores()
    assert np.isfinite(expected).mean() > 0.9
    monkeypatch.setattr(
        Workers, "map", lambda _, task, items: [task(item) for item in [*items][::-1]][::-1]
    )
    assert_array_equal(scores(), expected)


def test_icl_prefers_separate_clusters():
    X = np.random.default_rng(0).normal(size=(3000, 1)) + np.tile([[0], [2.5]], (1500, 1))
    by_bic, by_icl = (
        GaussianMixtureSearch([1, 2, 3], criterion=name, random_state=0).fit(X)
        for name in ("bic", "icl")
    )
    assert by_bic.best_params_ == {"n_components": 2, "covariance_type": "EII"}
    assert by_icl.best_params_["n_components"] == 1


def test_the_unit_does_not_matter():
    X = load_iris().data
    small, large = (
        GaussianMixtureSearch([1, 2, 3], random_state=0).fit(X * s) for s in (1e-7, 1e7)
    )
    assert small.best_params_ == large.best_params_
    assert_allclose(large.best_score_ - small.best_score_, 2 * X.size * np.log(1e14), atol=0.01)


@pytest.mark.parametrize("reg_covar", [0, 1e-6])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_collapsed_model_never_wins(reg_covar, missing):
    X = blobs(150, 2, 2, spread=6)[0]
    X[:40] = 20
    X[40:70, 0] = -15
    search = GaussianMixtureSearch(range(1, 6), reg_covar=reg_covar, random_state=0)
    results = search.fit(with_gaps(X, missing)).results_
    assert np.linalg.eigvalsh(search.best_estimator_.covariances_).min() > 1e-3
    assert results["degenerate"].any()
    assert_array_equal(np.isnan(results["bic"]), results["degenerate"])


@pytest.mark.parametrize("reg_covar", [0, 1e-6])
@pytest.mark.parametrize("code", ["VEI", "VEE"])
def test_a_common_shape_cannot_collapse_behind_one_huge_component(code, reg_covar):
    X = blobs(400, 4, 2, spread=6)[0]
    X[12:, 0] = 0
    search = GaussianMixtureSearch([1, 2, 3], code, reg_covar=reg_covar, random_state=0).fit(X)
    assert np.linalg.eigvalsh(search.best_estimator_.covariances_).min() > 1e-3


def test_more_components_than_distinct_rows():
    X = np.array([[0.0, 0], [1, 3], [5, 1]]).repeat(10, axis=0)
    assert GaussianMixtureSearch(random_state=0).fit(X).best_params_["n_components"] < 3
    with pytest.raises(ValueError, match="Every model has a collapsed component"):
        GaussianMixtureSearch().fit(X[:10])


def test_weights_that_sum_to_one_are_questioned():
    with pytest.warns(UserWarning, match="weights sum to 1"):
        GaussianMixtureSearch([1, 2], "EII").fit(load_iris().data, sample_weight=1 / 150)


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": []},
        {"n_components": [0, 1]},
        {"n_components": 151},
        {"covariance_types": ["VVX"]},
        {"criterion": "aic"},
    ],
)
def test_bad_parameters(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        GaussianMixtureSearch(**settings).fit(load_iris().data)


@pytest.mark.filterwarnings("ignore:Even one component")
@parametrize_with_checks([GaussianMixtureSearch((1, 2), ("EII", "VVV"))])
def test_estimator_checks(estimator, check):
    check(estimator)
