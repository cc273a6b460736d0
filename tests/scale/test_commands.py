"""``--stream`` and ``--scheduler`` give what the plain commands give."""

import io
import socket

import numpy as np
import pandas as pd
import pytest

from hingemix import load
from hingemix.cli import _cluster, _options
from tests.scale.samples import classes, table, write_parquet

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Two blocks, with a constant column and a category that only the second has."""
    monkeypatch.chdir(tmp_path)
    X, y = classes(1400, 3, 3, seed=2)
    town = np.where(np.arange(len(y)) < 1300, np.array(["x", "y"])[(X[:, 0] > 1) * 1], "z")
    frame = table(100 * X + 5, np.array(["a", "b", "c"])[y]).assign(same=0.1, town=town)
    return write_parquet(frame, tmp_path / "data.parquet")


@pytest.fixture
def address(cluster, client):
    return cluster.scheduler_address


def assert_same_fit(run, data, options, extra):
    ours = run("fit", data, *options, *extra, "--out", "ours.hmx")
    expected = run("fit", data, *options, "--out", "expected.hmx")
    assert ours["train_accuracy"] == pytest.approx(expected["train_accuracy"])
    frame = pd.DataFrame({"x0": [50.0], "x1": [200.0], "x2": [0.0], "same": [0.1], "town": ["z"]})
    scores = [load(name).decision_function(frame) for name in ("ours.hmx", "expected.hmx")]
    np.testing.assert_allclose(*scores, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize("scale", ["standard", "range"])
def test_a_streamed_fit_scales_and_encodes(scale, run, data):
    options = ["--model", "linear-svc", "--scale", scale, "--tol", 1e-12]
    assert_same_fit(run, data, options, ["--stream"])


@pytest.mark.parametrize(
    ("options", "extra"),
    [
        (["--model", "linear-svc", "--tol", 1e-12], ["--stream"]),
        (["--model", "linear-svc", "--tol", 1e-12], []),
        ([], []),
    ],
    ids=["streamed", "loaded", "pairs"],
)
def test_a_fit_on_a_cluster(options, extra, run, data, address, client):
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert_same_fit(run, data, [*options, "--scale", "standard"], [*extra, "--scheduler", address])
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert all(after[worker] > count for worker, count in before.items())


def test_centres_from_a_stream_and_on_a_cluster(run, data, address, client):
    options = ["--model", "nystroem-svr", "--components", 9, "--target", "x0", "--scale", "range"]
    expected = run("fit", data, *options, "--folds", 0)
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    for extra in (["--stream"], ["--stream", "--scheduler", address]):
        ours = run("fit", data, *options, *extra)
        assert ours["train_r2"] == pytest.approx(expected["train_r2"], abs=1e-3)
        assert ours["certificate"]["converged"]
    assert client.run(lambda dask_worker: dask_worker.state.executed_count) != before


@pytest.mark.parametrize("kind", ["pegasos", "mixture"])
def test_the_other_models_stream_from_numpy_files(kind, run, tmp_path):
    X, y = classes(3000)
    np.savez(tmp_path / "data.npz", X=X, y=y)
    fit = ["fit", tmp_path / "data.npz", "--model", kind, "--out", tmp_path / "model.hmx"]
    key, options = (
        ("train_log_density", []) if kind == "mixture" else ("train_accuracy", ["--lambda", 0.01])
    )
    assert run(*fit, *options, "--stream")[key] == pytest.approx(run(*fit, *options)[key], rel=0.01)


@pytest.mark.parametrize("options", [[], ["--model", "linear-svr", "--target", "x0"]])
@pytest.mark.parametrize("extra", ["--stream", "--scheduler"])
def test_predictions(options, extra, run, data, request, tmp_path):
    extra = (
        [extra, request.getfixturevalue("address"), "--stream"] if extra != "--stream" else [extra]
    )
    run("fit", data, "--scale", "standard", *options)
    ours = run("predict", "model.hmx", data, *extra, "--out", "out.csv")
    written = (tmp_path / "out.csv").read_text()
    assert ours == pytest.approx(run("predict", "model.hmx", data, "--out", "out.csv"))
    expected = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(written)), expected)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_clusters(on_cluster, run, tmp_path, request, monkeypatch):
    monkeypatch.setattr(_cluster, "_SAMPLE_ROWS", 400)
    X, y = classes(2000, 2)
    X += 8 * y[:, None]
    data = tmp_path / "data.npy"
    np.save(data, X)
    extra = ["--scheduler", request.getfixturevalue("address")] if on_cluster else []
    found = run(
        "cluster", data, "--components", 2, "--family", "VVV", "--stream", *extra, "--out", tmp_path
    )
    labels = pd.read_csv(tmp_path / "labels.csv")["component"]
    assert (labels == y).all() or (labels != y).all()
    assert (found["rows"], found["sizes"]) == (2000, np.bincount(labels).tolist())
    assert found["bic"] == pytest.approx(load(tmp_path / "model.hmx").bic(X))
    assert any("All 2,000 rows were fitted" in note for note in found["notes"])


def test_a_streamed_table_is_clustered_by_its_measurements(run, data):
    found = run("cluster", data, "--components", 1, "--family", "VVV", "--stream")
    assert found["columns"] == ["x0", "x1", "x2"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--stream needs --model linear-svc"),
        (["--model", "linear-svc", "--bag", 3], "without --tune or --bag"),
        (["--model", "linear-svc", "--fill-missing"], "needs medians"),
        (["--model", "linear-svc", "--loss", "hinge"], "takes only penalty='l2'"),
    ],
)
def test_refusals(options, message, cli, data):
    outcome = cli("fit", data, "--stream", *options)
    assert outcome.code == 1
    assert message in " ".join(outcome.err.split())


def test_a_scheduler_that_does_not_answer(cli, data, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(_options, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        outcome = cli("fit", data, "--scheduler", f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    assert outcome.code == 1
    assert "No Dask scheduler answers" in outcome.err
