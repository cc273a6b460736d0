"""The 14 families: published likelihoods, parameter counts, constraints and monotony."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import datasets

from hingemix import GaussianMixture
from hingemix.mixture._families import CODES
from tests.mixture.plain_em import blobs, with_gaps

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# What R's mclust 6.0.0 reaches on iris from the species, and its count of parameters.
IRIS = {
    "EII": (-401.80218, 15),
    "VII": (-384.31410, 17),
    "EEI": (-361.42552, 18),
    "VEI": (-339.46873, 20),
    "EVI": (-340.08558, 24),
    "VVI": (-306.86046, 26),
    "EEE": (-256.35404, 24),
    "VEE": (-237.56016, 26),
    "EVE": (-234.14024, 30),
    "VVE": (-215.24087, 32),
    "EEV": (-214.85038, 36),
    "VEV": (-186.07328, 38),
    "EVV": (-205.53588, 42),
    "VVV": (-180.18548, 44),
}


def assert_constraint(covariances, code):
    assert np.linalg.eigvalsh(covariances).min() > 0
    d = covariances.shape[1]
    volumes = np.linalg.det(covariances) ** (1 / d)
    shapes = covariances / volumes[:, None, None]
    close = {"rtol": 1e-7, "atol": 1e-7 * np.abs(shapes).max()}
    if code[0] == "E":
        assert_allclose(volumes, volumes[0], rtol=1e-7)
    if code[2] == "I":
        assert not (covariances * (1 - np.eye(d))).any()
    if code[2] == "E":
        for shape in shapes:
            scale = np.abs(shape @ shapes[0]).max()
            assert_allclose(shape @ shapes[0], shapes[0] @ shape, atol=1e-9 * scale)
    if code[1] == "I":
        assert_allclose(shapes - np.eye(d), 0, **close)
    if code[1] == "E":
        same = np.linalg.eigvalsh(shapes) if code[2] == "V" else shapes
        assert_allclose(same - same[0], 0, **close)


def assert_matches_mclust(data, code, log_likelihood, n_parameters):
    X, y = getattr(datasets, f"load_{data}")(return_X_y=True)
    model = GaussianMixture(3, covariance_type=code, reg_covar=0, max_iter=0, warm_start=True)
    model.fit(X, known_labels=y).set_params(tol=1e-12, max_iter=10_000).fit(X)
    excess = model.score(X) * len(X) - log_likelihood
    assert excess > -0.01
    # mclust's search for common axes stops short of the optimum.
    assert excess < 0.01 or code in ("EVE", "VVE")
    assert_constraint(model.covariances_, code)
    assert model.n_parameters_ == n_parameters
    assert model.aic(X) == pytest.approx(2 * n_parameters - 2 * len(X) * model.score(X))


@pytest.mark.parametrize("code", CODES)
def test_matches_mclust_on_iris(code):
    assert_matches_mclust("iris", code, *IRIS[code])


def test_matches_the_whole_reference_table(data_dir):
    path = data_dir.parent / "reference" / "mclust.csv"
    if not path.exists():
        pytest.skip(f"{path} is missing")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert {row["model"] for row in rows} == set(CODES)
    for row in rows:
        expected = float(row["log_likelihood"]), int(row["free_parameters"])
        assert_matches_mclust(row["data"], row["model"], *expected)


@pytest.mark.parametrize("code", CODES)
@settings(max_examples=10)
@given(
    d=st.integers(1, 6),
    n_components=st.integers(1, 4),
    missing=st.sampled_from([0, 0.15]),
    weighted=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_likelihood_never_falls_and_constraint_holds(
    code, d, n_components, missing, weighted, seed
):
    X = with_gaps(blobs(300, d, n_components, seed, spread=1.5)[0], missing, seed)
    weights = np.random.default_rng(seed).uniform(0.2, 2, len(X)) if weighted else None
    model = GaussianMixture(
        n_components, covariance_type=code, reg_covar=0, tol=0, max_iter=15, random_state=seed
    ).fit(X, sample_weight=weights)
    assert np.diff([*model.lower_bounds_, model.score(X, sample_weight=weights)]).min() > -1e-11
    assert_constraint(model.covariances_, code)


@pytest.mark.parametrize("code", CODES)
def test_regularisation_keeps_the_constraint(code):
    X = blobs(200, 4, 3)[0]
    model = GaussianMixture(3, covariance_type=code, reg_covar=0.5, random_state=0).fit(X)
    assert_constraint(model.covariances_, code)


@pytest.mark.parametrize("code", ["EVE", "VVE", "VEE"])
def test_likelihood_never_falls_across_warm_starts(code):
    X = datasets.load_wine().data
    model = GaussianMixture(
        3, covariance_type=code, reg_covar=0, max_iter=1, warm_start=True, random_state=0
    )
    assert np.diff([model.fit(X).score(X) for _ in range(12)]).min() > -1e-9


@pytest.mark.parametrize(
    ("name", "code"), [("full", "VVV"), ("tied", "EEE"), ("diag", "VVI"), ("spherical", "VII")]
)
def test_names_and_codes_are_the_same_models(name, code):
    X = blobs(200, 3, 3, seed=1)[0]
    named, coded = (
        GaussianMixture(3, covariance_type=kind, random_state=0).fit(X) for kind in (name, code)
    )
    assert coded.covariances_.shape == (3, 3, 3)
    assert named.bic(X) == pytest.approx(coded.bic(X), rel=1e-12)
