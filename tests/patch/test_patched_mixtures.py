"""Under the patch, scikit-learn's mixtures keep their starts and their iterates."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

from tests.patch.samples import (
    assert_same_attributes,
    assert_sped_up,
    blobs,
    error_and_warnings,
    reasons,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TYPES = ["full", "tied", "diag", "spherical"]
KINDS = {
    "EM": GaussianMixture,
    "process": partial(BayesianGaussianMixture, weight_concentration_prior=1e-3),
    "distribution": partial(
        BayesianGaussianMixture, weight_concentration_prior_type="dirichlet_distribution"
    ),
}


def outputs(model, X):
    return [model.predict(X), model.predict_proba(X), model.score_samples(X)]


def assert_same_fit(model, X, patched, tolerance=1e-7):
    ours, theirs = clone(model), clone(model)
    new = np.vstack([X, X[:20] * 100]) if X.dtype == np.float64 else X
    expected = [theirs.fit_predict(X), *outputs(theirs, new)]
    with patched() as calls:
        found = [ours.fit_predict(X), *outputs(ours, new)]
    assert_same_attributes(ours, theirs, tolerance)
    for own, other in zip(found, expected, strict=True):
        assert own.dtype == other.dtype
        np.testing.assert_allclose(own, other, 100 * tolerance, 100 * tolerance)
    return calls


@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_gives_the_same_fit(kind, covariance_type, start, patched):
    model = KINDS[kind](n_components=4, covariance_type=covariance_type, init_params=start)
    model.set_params(random_state=5, max_iter=12, reg_covar=1e-3)
    X = blobs(n_features=3)[0]
    X = np.asfortranarray(X) if start == "random" else X
    assert_sped_up(assert_same_fit(model, X, patched), "fit", "predict")


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("kind", ["EM", "process"])
def test_float32_gives_the_same_types(kind, covariance_type, patched):
    model = KINDS[kind](n_components=2, covariance_type=covariance_type, random_state=0)
    X = blobs(n_features=3)[0].astype(np.float32)
    calls = assert_same_fit(model.set_params(tol=0, max_iter=5), X, patched, 1e-3)
    assert_sped_up(calls, "fit", "predict")


def test_one_column_with_components_that_empty(patched):
    X = np.random.default_rng(0).normal(size=(500, 1)) + np.arange(500)[:, None] % 2 * 9
    model = KINDS["process"](n_components=8, random_state=0, max_iter=300)
    assert_sped_up(assert_same_fit(model, X, patched), "fit", "predict")
    assert (model.fit(X).weights_ < 1e-4).any()


@pytest.mark.parametrize("covariance_type", TYPES)
def test_an_empty_component_moves_to_the_origin(covariance_type, patched):
    X = blobs(n_features=2)[0] + 20
    model = GaussianMixture(2, covariance_type=covariance_type, means_init=[[20, 20], [900, 900]])
    assert_sped_up(assert_same_fit(model.set_params(random_state=0), X, patched), "fit", "predict")
    assert np.abs(model.fit(X).means_[1]).max() < 1e-9


@pytest.mark.parametrize("kind", KINDS)
def test_warm_starts_and_several_starts(kind, patched):
    X = blobs()[0]
    model = KINDS[kind](n_components=3, n_init=3, warm_start=True, max_iter=3, random_state=2)
    # k-means can give one start in two orders, and then rounding would choose between them.
    model.set_params(init_params="random_from_data")
    theirs = clone(model).fit(X).fit(X)
    with patched() as calls:
        assert_same_attributes(model.fit(X).fit(X), theirs, 1e-8)
    assert_sped_up(calls, "fit")


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (GaussianMixture(2, max_iter=1), blobs()[0]),
        (GaussianMixture(2, reg_covar=0), np.eye(2).repeat(10, axis=0)),
        (GaussianMixture(2), np.full((9, 2), np.nan)),
        (GaussianMixture(2, init_params="random"), blobs()[0] * 1e160),
        (BayesianGaussianMixture(n_components=9), np.eye(3)),
    ],
)
def test_errors_and_warnings(model, X, patched):
    fit = partial(model.set_params(random_state=0).fit, X)
    expected = error_and_warnings(fit)
    assert expected != (None, [])
    with patched():
        assert error_and_warnings(fit) == expected


def test_verbose_prints_the_same(patched, capsys):
    fit = partial(GaussianMixture(3, verbose=1, verbose_interval=2, random_state=0).fit, blobs()[0])
    fit()
    expected = capsys.readouterr()
    with patched() as calls:
        fit()
    assert_sped_up(calls, "fit")
    assert capsys.readouterr() == expected


class Tempered(GaussianMixture):
    def _m_step(self, X, log_resp, **options):
        super()._m_step(X, log_resp / 2, **options)


class Named(GaussianMixture):
    def describe(self):
        return f"{self.n_components} clusters"


def test_a_subclass_keeps_its_own_steps(patched):
    X = blobs()[0]
    assert reasons(assert_same_fit(Tempered(2, random_state=0), X, patched, 0)) == {
        "it has steps of its own"
    }
    assert_sped_up(assert_same_fit(Named(2, random_state=0), X, patched), "fit", "predict")


@pytest.mark.parametrize("is_upper", [True, False])
def test_parameters_that_were_set_by_hand(is_upper, patched):
    model, factor = GaussianMixture(2), np.array([[1.0, 0.5], [0, 2]])
    model.weights_, model.means_ = np.array([0.2, 0.3]), np.eye(2)
    model.precisions_cholesky_ = np.array([factor, factor if is_upper else factor.T])
    X = blobs(n_features=2)[0]
    expected = model.score_samples(X)
    with patched() as calls:
        np.testing.assert_allclose(model.score_samples(X), expected)
    assert bool(reasons(calls)) != is_upper
