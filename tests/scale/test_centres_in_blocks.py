"""Machines on centres give the model that they give in memory, from files and on Dask."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone, is_classifier

from hingemix import NystroemSVC, NystroemSVR, certify
from hingemix._compute import blocks, stored
from tests.scale.samples import classes, kill_a_worker_in_pass, mapped, streamed, table
from tests.watching import traced_peak

METHODS = ("predict_proba", "decision_function", "predict")
MODELS = [NystroemSVC(12, class_weight="balanced", tol=1e-5), NystroemSVR(12, tol=1e-5)]


def problem(model):
    """Sorted by class, so that most blocks have only one."""
    X, y = classes(2400, 5, 3)
    X, y = X[y.argsort()], np.sort(y)
    weights = np.random.default_rng(0).random(len(y)) * (np.arange(len(y)) >= 650)
    return X, np.array(list("abc"))[y] if is_classifier(model) else X[:, 0] ** 2 + y, weights


def assert_same_fit(model, rows, labels, X, y, weights):
    ours, expected = clone(model).fit(rows, labels, weights), clone(model).fit(X, y, weights)
    assert ours.support_.tolist() == expected.support_.tolist()
    method = next(name for name in METHODS if hasattr(model, name))
    found = np.asarray(getattr(ours, method)(rows))
    assert np.abs(found - getattr(expected, method)(X)).max() <= 1e-2
    assert ours.score(rows, labels, weights) == pytest.approx(expected.score(X, y, weights), 1e-3)
    again = certify(ours, rows, labels, weights)
    assert again.converged
    assert again.primal == pytest.approx(ours.certificate_.primal, rel=1e-9)


@pytest.mark.parametrize(
    ("model", "kind"),
    [(clone(MODELS[0]).set_params(probability=True), "npz"), (MODELS[1], "parquet")],
)
def test_a_streamed_file(model, kind, tmp_path, small_blocks):
    X, y, weights = problem(model)
    assert_same_fit(model, *streamed(kind, X, y, tmp_path), X, y, weights)


def test_a_file_of_four_times_the_memory(tmp_path, monkeypatch):
    X, y = classes(400_000, 10)
    X = mapped(X.astype(np.float32), tmp_path)
    monkeypatch.setattr(stored, "BLOCK_BYTES", 800_000)
    monkeypatch.setattr(blocks, "memory_limit", lambda: X.nbytes // 4)
    model = NystroemSVC(30)
    assert traced_peak(lambda: model.fit(X, y)) < X.nbytes / 4
    assert model.certificate_.converged


@pytest.mark.parametrize("model", MODELS, ids=["classes", "amounts"])
def test_dask_arrays(model, client):
    import dask.array as da

    X, y, weights = problem(model)
    rows, labels = da.from_array(X, chunks=(1200, -1)), da.from_array(y, chunks=1000)
    assert_same_fit(model, rows, labels, X, y, weights)


def test_a_dask_data_frame():
    dd = pytest.importorskip("dask.dataframe")
    X, y = classes(3000)
    frame = dd.from_pandas(table(X, np.array(["a", "b"])[y]), npartitions=3)
    model = NystroemSVC(20).fit(frame.drop(columns="label"), frame["label"])
    assert model.feature_names_in_.tolist() == list(table(X))
    assert model.support_.tolist() == NystroemSVC(20).fit(X, y).support_.tolist()
    assert model.score(frame.drop(columns="label"), frame["label"]) >= 0.7


def test_what_a_pass_sends_does_not_grow_with_the_rows(client, monkeypatch):
    import dask.array as da

    from hingemix._compute.dask_blocks import DaskBlocks

    total, sizes = DaskBlocks.sum, {}

    def measured(self, function):
        results = total(self, lambda block: [function(block)])
        sizes.setdefault(self.shape[0], []).append(len(pickle.dumps((function, results))))
        return total(self, function)

    monkeypatch.setattr(DaskBlocks, "sum", measured)
    for n_rows in (5000, 100_000):
        X, y = classes(n_rows, 10)
        NystroemSVC(20).fit(da.from_array(X, chunks=(n_rows // 2, -1)), y)
    assert max(sizes[100_000]) <= 1.3 * max(sizes[5000]) <= X.nbytes / 100


def test_a_worker_dies_in_mid_fit(client, monkeypatch):
    import dask.array as da

    X, y = classes(20_000, 10)
    rows, workers = da.from_array(X, chunks=(5000, -1)), set(client.nthreads())
    undisturbed = NystroemSVC(30).fit(rows, y)
    passes = kill_a_worker_in_pass(4, client, monkeypatch)
    model = NystroemSVC(30).fit(rows, y)
    assert len(passes) > 5
    assert len(workers - set(client.nthreads())) == 1
    assert (model.dual_coef_ == undisturbed.dual_coef_).all()
    assert model.certificate_ == undisturbed.certificate_


def test_bad_values_in_a_late_block(tmp_path, small_blocks):
    X, y = classes(3000)
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        NystroemSVC().fit(mapped(X, tmp_path), y)
