"""A fitted model changes only by a fit that succeeds, and predicts in little memory."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.mixture import GaussianMixture as Peer

from hingemix import GaussianMixture, GaussianMixtureSearch, load, save
from hingemix.mixture._em import Run
from tests.mixture.plain_em import blobs, with_gaps
from tests.watching import traced_peak

FITS = [
    *((GaussianMixture(2, random_state=0), m) for m in ("fit", "fit_predict", "partial_fit")),
    (GaussianMixture(2, random_state=0, warm_start=True), "fit"),
    *((GaussianMixtureSearch(2, "full", random_state=0), m) for m in ("fit", "fit_predict")),
]


@pytest.mark.parametrize(("model", "method"), FITS)
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_fit_that_fails_leaves_the_model_as_it_was(model, method, is_fitted, monkeypatch):
    X = pd.DataFrame(blobs(80, 3, 2, spread=9)[0], columns=list("abc"))
    model = clone(model).fit(X) if is_fitted else clone(model)
    before, fit, step = pickle.dumps(model), getattr(model, method), Run._record

    def interrupt(run, *found):
        if run.lower_bounds:
            raise KeyboardInterrupt
        step(run, *found)

    with pytest.raises(ValueError):
        fit(X[["c", "a"]], sample_weight=-1)
    assert pickle.dumps(model) == before
    monkeypatch.setattr(Run, "_record", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(X + 1)
    assert pickle.dumps(model) == before


def test_a_search_without_a_winner_keeps_its_old_table():
    search = GaussianMixtureSearch([1, 2], "full").fit(blobs(80, 3, 2)[0])
    before = pickle.dumps(search)
    with pytest.raises(ValueError, match="Every model"):
        search.fit(np.ones((10, 2)))
    assert pickle.dumps(search) == before


@pytest.mark.parametrize("fitted", ["full", "tied", "diag", "spherical", "EEV"])
@pytest.mark.parametrize("changed", ["full", "tied", "diag", "spherical", "EII"])
def test_new_parameters_wait_for_the_next_fit(fitted, changed, tmp_path):
    # With as many components as features, "tied" and "diag" have attributes of one shape.
    X = blobs(150, 3, 3, seed=1)[0]
    model = GaussianMixture(3, covariance_type=fitted, random_state=0).fit(X)

    def answers(one):
        marginal, conditional = one.marginal([0, 1]), one.conditional([2], [0.5])
        derived = [marginal.bic(X[:, :2]), conditional.bic(X[:, :2])]
        return [*one.score_samples(X), *one.sample(5)[0].ravel(), one.icl(X), *derived]

    expected = answers(model)
    model.set_params(covariance_type=changed, n_components=5, reg_covar=3.0, fixed="means")
    assert_array_equal(answers(model), expected)
    save(model, tmp_path / "model.hmx")
    assert_array_equal(answers(load(tmp_path / "model.hmx")), expected)


def test_a_warm_start_does_not_take_variances_for_a_matrix():
    X = blobs(150, 3, 3, seed=1)[0]
    model = GaussianMixture(3, covariance_type="diag", warm_start=True, random_state=0).fit(X)
    with pytest.raises(ValueError, match="has changed"):
        model.set_params(covariance_type="tied").fit(X)


@pytest.mark.parametrize("method", ["predict", "score_samples", "icl", "impute", "predict_proba"])
@pytest.mark.parametrize("kind", ["complete", "missing", "integers", "masked", "frame"])
def test_a_method_needs_its_output_and_one_block(method, kind, monkeypatch):
    monkeypatch.setattr("hingemix.mixture._distribution._VALUES_PER_SCORED_BLOCK", 20_000)
    means = np.random.default_rng(0).normal(size=(20, 2))
    model = GaussianMixture.from_parameters([0.05] * 20, means, np.eye(2), covariance_type="tied")
    X, results = blobs(100_000, 2, 1)[0], []
    plain = X = {"missing": with_gaps(X, 0.5), "integers": X.astype(np.int16)}.get(kind, X)
    if kind == "masked":
        plain = with_gaps(X, 0.5)
        X = np.ma.array(X, mask=np.isnan(plain))
    elif kind == "frame":
        X = pd.DataFrame(X).astype({0: np.int16})
        plain = X.to_numpy()
    getattr(model, method)(X[:10])
    peak = traced_peak(lambda: results.append(getattr(model, method)(X)))
    assert peak < np.asarray(results[0]).nbytes + 500_000
    monkeypatch.undo()
    np.testing.assert_allclose(results[0], getattr(model, method)(plain.astype(float)), rtol=1e-12)


def test_the_score_of_a_frame_in_pieces_takes_each_rows_weight(monkeypatch):
    X = pd.DataFrame(blobs(300, 2, 2)[0], columns=["a", "b"], index=np.arange(300)[::-1])
    model, weights = GaussianMixture(2, random_state=0).fit(X), np.arange(-99, 201).clip(0)
    expected = np.average(model.score_samples(X), weights=weights)
    monkeypatch.setattr("hingemix.mixture._distribution._VALUES_PER_SCORED_BLOCK", 1000)
    np.testing.assert_allclose(model.score(X, sample_weight=weights), expected)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X[["b", "a"]])


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_one_row_sees_changed_attributes_and_calls_may_overlap(covariance_type):
    X = pd.DataFrame(blobs(60, 3, 2)[0], columns=list("abc"))
    settings = {"covariance_type": covariance_type, "random_state": 0}
    model, peer = (kind(2, **settings).fit(X) for kind in (GaussianMixture, Peer))
    model.score_samples(X[:1])
    for one in model, peer:
        one.means_[0] += 1
        one.weights_[:] = 0.9, 0.1
        one.precisions_cholesky_ *= 0.5
    for method in "predict", "predict_proba", "score_samples":
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(getattr(model, method), [X[i : i + 1] for i in range(60)]))
        np.testing.assert_allclose(np.concatenate(found), getattr(peer, method)(X), 1e-7, 1e-9)
