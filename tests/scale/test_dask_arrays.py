"""Fits on Dask arrays, with two worker processes."""

import os

import numpy as np
import pytest
from scipy import sparse

from hingemix import LinearSVC, PegasosClassifier, certify
from tests.scale.samples import (
    assert_same_certificate,
    assert_same_linear_model,
    classes,
    kill_a_worker_in_pass,
    table,
    watched,
)

da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_linear_svc_equals_the_one_machine_fit(client, n_classes, tmp_path):
    X, y = classes(20_000, 20, n_classes)
    weights = np.random.default_rng(0).random(len(y))
    rows, labels = watched(X, 2000, tmp_path / "log"), da.from_array(y, chunks=3000)
    model = LinearSVC(class_weight="balanced").fit(rows, labels, weights)
    expected = LinearSVC(class_weight="balanced").fit(X, y, weights)
    assert_same_linear_model(model, expected)
    assert_same_certificate(certify(model, rows, labels, weights), expected.certificate_)
    assert model.score(rows, labels) == pytest.approx(expected.score(X, y))
    predicted = model.predict(rows)
    assert isinstance(predicted, da.Array)
    np.testing.assert_array_equal(predicted.compute(), expected.predict(X))
    holders = set(map(int, (tmp_path / "log").read_text().split()))
    assert holders == set(client.run(os.getpid).values())


def test_a_worker_dies_in_mid_fit(client, monkeypatch):
    X, y = classes(20_000, 20)
    rows, workers = da.from_array(X, chunks=(2500, -1)), set(client.nthreads())
    undisturbed = LinearSVC().fit(rows, y)
    passes = kill_a_worker_in_pass(4, client, monkeypatch)
    model = LinearSVC().fit(rows, y)
    assert len(passes) > 6
    assert len(workers - set(client.nthreads())) == 1
    np.testing.assert_array_equal(model.coef_, undisturbed.coef_)
    assert model.certificate_ == undisturbed.certificate_
    assert_same_linear_model(model, LinearSVC().fit(X, y))


def test_awkward_chunks_without_a_cluster():
    X, y = classes(3000)
    labels, kept = np.array(["a", "b"])[y], np.arange(3000) >= 1100
    rows, chosen = da.from_array(X, chunks=(500, 4)), da.from_array(kept, chunks=500)
    model = LinearSVC().fit(rows[chosen], da.from_array(labels, chunks=500)[chosen])
    assert_same_linear_model(model, LinearSVC().fit(X[kept], labels[kept]))
    scores = model.decision_function(rows[chosen])
    expected = model.decision_function(X[kept])
    model.fit(-X, y)
    np.testing.assert_allclose(scores.compute(), expected)


def test_sparse_chunks():
    X, y = classes(3000, 100)
    X *= X > 2.5
    rows = da.from_array(X, chunks=(1000, -1)).map_blocks(sparse.csr_matrix)
    model, expected = LinearSVC(tol=1e-12).fit(rows, y), LinearSVC(tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    np.testing.assert_array_equal(model.predict(rows).compute(), expected.predict(X))


def test_a_dask_data_frame_keeps_its_names():
    import dask.dataframe as dd

    X, y = classes(3000)
    frame = dd.from_pandas(table(X, np.array(["a", "b"])[y]), npartitions=3)
    features = frame.drop(columns="label")
    model = LinearSVC().fit(features, frame["label"])
    np.testing.assert_allclose(model.coef_, LinearSVC().fit(X, y).coef_)
    np.testing.assert_array_equal(model.predict(features).compute(), model.predict(table(X)))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(features[list(features.columns[::-1])])


def test_refusals(client):
    X, y = classes(300)
    rows = da.from_array(X, chunks=(100, -1))
    with pytest.raises(ValueError, match="takes only penalty='l2'"):
        LinearSVC(loss="hinge").fit(rows, y)
    with pytest.raises(ValueError, match="cannot be spread over Dask"):
        PegasosClassifier().fit(rows, y)
    with pytest.raises(ValueError, match="X contains NaN"):
        LinearSVC().fit(da.where(rows == X[-1, -1], np.nan, rows), y)
    with pytest.raises(ValueError, match="expecting 6 features"):
        LinearSVC().fit(X, y).predict(rows[:, 1:])
