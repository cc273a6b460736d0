"""reg_covar does not build up through missing cells, hide a collapse, or swamp data in silence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from hingemix import GaussianMixture, GaussianMixtureSearch
from tests.mixture import plain_em
from tests.mixture.plain_em import ALL_TYPES, blobs, identity_start, with_gaps

quiet = pytest.mark.filterwarnings("ignore:reg_covar", "ignore:EM did not converge")


@quiet
@pytest.mark.parametrize("covariance_type", ["diag", "EEI", "VEI", "EVI"])
@pytest.mark.parametrize("seed", range(3))
def test_variances_are_those_of_the_observed_cells_plus_reg_covar(covariance_type, seed):
    random = np.random.default_rng(seed)
    X = with_gaps(random.normal(size=(60, 20)) * 10 ** random.uniform(-4, 4, 20), 0.5, seed)
    model = GaussianMixture(covariance_type=covariance_type).fit(X)
    assert_allclose(plain_em.matrices(model)[0].diagonal(), np.nanvar(X, axis=0) + 1e-6, 1e-9)
    assert np.diff(model.lower_bounds_).min() > -1e-9
    assert not model.collapsed_.any()


@quiet
@pytest.mark.filterwarnings("ignore:Component.* collapsed")
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("d", [3, 9])
def test_reg_covar_is_noise_on_the_observed_cells(level, covariance_type, d):
    """Rows moved by ± a step along each axis have that noise exactly, and need no reg_covar."""
    X, labels = blobs(24, d, 2)
    X, weights, noise = with_gaps(X, 0.3), np.linspace(1, 3, 24), 0.3
    steps = np.sqrt(noise * d) * np.vstack([np.eye(d), -np.eye(d)])
    noisy = (X[:, None] + steps).reshape(-1, d)
    settings = identity_start(X, 2, covariance_type) | {"reg_covar": noise, "tol": 0}
    parameters = plain_em.parameters(GaussianMixture(**settings, max_iter=0).fit(X))
    for _ in range(3):
        shares, means, covariances, _ = plain_em.em_step(
            noisy, *parameters, weights.repeat(2 * d), labels.repeat(2 * d)
        )
        parameters = shares, means, plain_em.constrain(covariances, shares, covariance_type)
    model = GaussianMixture(**settings, max_iter=3).fit(X, None, weights, known_labels=labels)
    assert_allclose(plain_em.matrices(model), parameters[2], atol=1e-10)


@quiet
@pytest.mark.parametrize("covariance_type", ALL_TYPES)
def test_batches_with_missing_cells_gain_reg_covar_once(covariance_type):
    X = with_gaps(1e-6 * blobs(600, 3, 1)[0], 0.6)
    model = GaussianMixture(covariance_type=covariance_type, tol=0, max_iter=10)
    for batch in np.split(X, 3):
        model.partial_fit(batch)
        assert_allclose(plain_em.matrices(model)[0].diagonal(), 1e-6, rtol=1e-4)


@quiet
@pytest.mark.parametrize(
    ("kind", "covariance_type"),
    [
        *(("constant", name) for name in ALL_TYPES if name not in ("spherical", "EII", "VII")),
        *(("repeated", name) for name in ("full", "diag", "spherical", "VEI", "VEV", "VVE")),
        *(
            ("dependent", name)
            for name in ("full", "tied", "VEE", "VEV", "EEV", "EVE", "VVE", "EVV")
        ),
    ],
)
@pytest.mark.parametrize("reg_covar", [0, 1e-6, 0.1])
def test_missing_cells_do_not_hide_a_collapse(kind, covariance_type, reg_covar):
    X, labels = blobs(200, 3, 2, spread=10)
    if kind == "constant":
        X[:, 1] = 0.1
    elif kind == "repeated":
        X[labels == 0] = 50
    else:
        X[:, 2] = X[:, 0] - X[:, 1]
    model = GaussianMixture(2, covariance_type=covariance_type, reg_covar=reg_covar, max_iter=300)
    with pytest.warns(UserWarning, match="collapsed"):
        model.fit(with_gaps(X, 0.25), known_labels=labels)
    assert model.collapsed_[0]


@quiet
@pytest.mark.filterwarnings("ignore:Component.* collapsed")
@pytest.mark.parametrize("covariance_type", ["VEE", "VEV", "EVE", "EVV"])
@pytest.mark.parametrize("reg_covar", [0.1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_unequal_volumes_hide_no_dependent_column_and_invent_none(covariance_type, reg_covar, seed):
    X, labels = blobs(200, 3, 2, seed, spread=5)
    X[labels == 0] *= 3
    model = GaussianMixture(2, covariance_type=covariance_type, reg_covar=reg_covar)
    for noise in 0, 1:
        rows = np.c_[X[:, :2], X[:, 0] - X[:, 1] + noise * X[:, 2]]
        model.fit(with_gaps(rows, 0.25, seed), known_labels=labels)
        assert model.collapsed_.any() == (noise == 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_a_column_that_one_cluster_lacks_is_no_collapse(covariance_type):
    X, labels = blobs(300, 3, 2, spread=10)
    X[labels == 0, 2] = np.nan
    model = GaussianMixture(2, covariance_type=covariance_type).fit(X, known_labels=labels)
    assert not model.collapsed_.any()


@pytest.mark.parametrize("covariance_type", ALL_TYPES)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_small_units_give_the_clusters_or_a_warning(covariance_type, method, recwarn):
    labels = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 2)) + 8 * labels[:, None]
    for unit in 10 ** np.arange(-9, 0, 0.5):
        recwarn.clear()
        model = GaussianMixture(2, covariance_type=covariance_type, random_state=0)
        found = getattr(model, method)(X * unit).predict(X * unit)
        warned = any("reg_covar=1e-06 swamps" in str(one.message) for one in recwarn)
        assert warned == (unit < 2e-3)
        assert warned or abs(np.mean(found == labels) - 0.5) == 0.5


@pytest.mark.parametrize(
    "model", [GaussianMixture(2, random_state=0), GaussianMixtureSearch(2, "full", reg_covar=1e-6)]
)
@pytest.mark.parametrize("missing", [0, 0.1])
def test_the_warning_names_the_column_and_the_caller(model, missing):
    X = with_gaps(blobs(200, 3, 2, spread=10)[0] * [1, 1e-5, 1e3], missing)
    with pytest.warns(UserWarning, match="swamps column 'b',") as caught:
        model.fit(pd.DataFrame(X, columns=list("abc")))
    assert [one.filename for one in caught] == [__file__]
