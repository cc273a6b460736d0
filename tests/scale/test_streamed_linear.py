"""LinearSVC and Pegasos on files, a block at a time."""

import signal
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from hingemix import SVC, LinearSVC, PegasosClassifier, certify
from hingemix._compute.blocks import LocalBlocks, comes_in_blocks
from hingemix._compute.stored import StoredArray
from hingemix._compute.threads import spans
from hingemix.svm._linear import block_newton
from tests.scale.samples import (
    assert_same_certificate,
    assert_same_linear_model,
    classes,
    in_blocks,
    mapped,
    streamed,
)

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.mark.parametrize("kind", ["memmap", "npz", "parquet"])
def test_a_file_gives_the_model_of_the_array(kind, tmp_path):
    X, y = classes(2000)
    y = np.array(["no", "certainly"])[y]
    rows, labels = streamed(kind, X, y, tmp_path)
    assert comes_in_blocks(rows)
    model, expected = LinearSVC().fit(rows, labels), LinearSVC().fit(X, y)
    assert_same_linear_model(model, expected)
    assert_same_certificate(certify(model, rows, labels), model.certificate_)
    np.testing.assert_array_equal(model.predict(rows), expected.predict(X))
    np.testing.assert_allclose(model.decision_function(rows), expected.decision_function(X))
    assert model.score(rows, labels) == pytest.approx(expected.score(X, y))


@given(
    n_classes=st.integers(2, 4),
    length=st.integers(20, 400),
    dtype=st.sampled_from([np.uint8, np.int16, np.float32, np.float64]),
    options=st.fixed_dictionaries(
        {
            "C": st.sampled_from([1e-3, 1, 100]),
            "fit_intercept": st.booleans(),
            "intercept_scaling": st.sampled_from([None, 3]),
            "class_weight": st.sampled_from([None, "balanced", {0: 0.1, 1: 2}, {1: 0}]),
        }
    ),
    seed=st.integers(0, 100),
)
def test_any_blocks_reach_the_optimum(n_classes, length, dtype, options, seed):
    X, y = classes(300, 4, n_classes, seed)
    order = np.argsort(y)
    X, y = (10 * X[order] + 80).astype(dtype), y[order]
    weights = np.random.default_rng(seed).integers(0, 3, len(y))
    weights[20:60] = 0
    model = LinearSVC(tol=1e-12, **options).fit(in_blocks(X, length), y, weights)
    expected = LinearSVC(tol=1e-12, **options).fit(X, y, weights)
    np.testing.assert_allclose(
        model.decision_function(X), expected.decision_function(X), rtol=1e-5, atol=1e-5
    )
    assert certify(model, X, y, weights).gap < 1e-10


@pytest.mark.parametrize("largest_order", [4096, 10])
def test_many_features_that_separate_the_classes(largest_order, monkeypatch):
    monkeypatch.setattr(block_newton, "MAX_ORDER", largest_order)
    X, y = classes(120, 80)
    model = LinearSVC(C=100).fit(in_blocks(X, 70), y)
    assert_same_certificate(certify(model, X, y), model.certificate_)
    exact = LinearSVC(C=100, tol=1e-10).fit(X, y).certificate_.primal
    assert model.certificate_.primal == pytest.approx(exact, rel=1e-4)


def test_classes_share_their_passes_and_threads_change_nothing(monkeypatch):
    passes, total = [], LocalBlocks.sum
    monkeypatch.setattr(LocalBlocks, "sum", lambda *given: passes.append(1) or total(*given))
    X, y = classes(n_classes=8)
    one = LinearSVC(n_jobs=1).fit(in_blocks(X, 900), y)
    assert len(passes) < 30
    three = LinearSVC(n_jobs=3).fit(in_blocks(X, 900), y)
    np.testing.assert_array_equal(one.coef_, three.coef_)
    assert one.certificate_ == three.certificate_


@pytest.mark.parametrize("limit", [{"max_iter": 0}, {"max_iter": 1}, {"max_time": 1e-9}])
def test_an_early_stop_warns_and_can_be_resumed(limit):
    X, y = classes()
    rows, exact = in_blocks(X, 900), LinearSVC(tol=1e-10).fit(X, y).certificate_.primal
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model = LinearSVC(warm_start=True, **limit).fit(rows, y)
    assert model.certificate_.dual <= exact < model.certificate_.primal
    assert_same_certificate(certify(model, X, y), model.certificate_)
    assert model.set_params(max_iter=100, max_time=None).fit(rows, y).certificate_.converged
    assert model.fit(rows, y).n_iter_ == 0


def test_ctrl_c_ends_every_class(monkeypatch):
    X, y = classes(n_classes=5)
    reads = []

    def read(rows):
        reads.append(rows)
        if len(reads) == 12:
            signal.raise_signal(signal.SIGINT)
        return X[rows]

    with pytest.raises(KeyboardInterrupt):
        LinearSVC(n_jobs=2).fit(StoredArray(read, X.shape, X.dtype, spans(len(X), 1000)), y)
    assert len(reads) <= 14
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("hingemix")]


def spoilt(values, value):
    values = np.array(values, float)
    values[-1] = value
    return values


X, Y = classes(300)


@pytest.mark.parametrize("kind", [LinearSVC, PegasosClassifier])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((spoilt(X, np.nan), Y), "X contains NaN"),
        ((spoilt(X, 1e200), Y), r"1e\+200"),
        ((X, spoilt(Y, np.nan)), "y contains NaN"),
        ((X, X[:, 0]), "continuous"),
        ((X, 0 * Y), "only one class"),
        ((X, Y[1:]), r"y has shape \(299,\)"),
        ((X, None), "requires y"),
        ((X, Y, spoilt(Y, -1)), "Negative"),
        ((X, Y, 0 * Y), "Every sample weight is zero"),
        ((X[:, :0], Y), "must have rows and columns"),
    ],
)
def test_bad_input_in_the_last_block(kind, data, message):
    with pytest.raises(ValueError, match=message):
        kind(random_state=0).fit(in_blocks(data[0], 100), *data[1:])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearSVC(loss="hinge"), "takes only penalty='l2' with loss='squared_hinge'"),
        (LinearSVC(penalty="l1"), "takes only penalty='l2' with loss='squared_hinge'"),
        (PegasosClassifier(curve_points=3), "curve_points=0"),
        (SVC(), "These data are streamed"),
    ],
)
def test_what_cannot_stream_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(in_blocks(X, 100), Y)


def test_a_memory_map_that_fits_is_an_ordinary_array(tmp_path, monkeypatch):
    monkeypatch.setattr("hingemix._compute.blocks.memory_limit", lambda: 10**6)
    for model in (LinearSVC(loss="hinge"), PegasosClassifier(random_state=0)):
        expected = model.fit(X, Y).coef_
        np.testing.assert_array_equal(model.fit(mapped(X, tmp_path), Y).coef_, expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_pegasos_on_one_block_takes_the_usual_steps(n_classes):
    X, y = classes(500, n_classes=n_classes)
    weights = np.random.default_rng(0).random(len(y))
    options = {"class_weight": "balanced", "fit_intercept": False, "random_state": 0}
    model = PegasosClassifier(0.01, **options).fit(in_blocks(X, 500), y, weights)
    expected = PegasosClassifier(0.01, **options).fit(X, y, weights)
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-9)


@pytest.mark.parametrize("kind", ["memmap", "npz", "parquet"])
def test_streamed_pegasos_nears_the_optimum(kind, tmp_path):
    X, y = classes(2000)
    rows, labels = streamed(kind, X, y, tmp_path)
    model = PegasosClassifier(0.05, epochs=5, average=True, fit_intercept=False, random_state=0)
    theta = model.fit(rows, labels).coef_[0]
    objective = np.maximum(0, 1 - (2 * y - 1) * (X @ theta)).mean() + 0.025 * theta @ theta
    exact = LinearSVC(loss="hinge", C=1 / (0.05 * len(y)), fit_intercept=False).fit(X, y)
    assert objective < 1.01 * 0.05 * exact.certificate_.primal
    assert model.t_ == 5 * len(y)
    np.testing.assert_array_equal(model.predict(rows), model.predict(X))


def test_pegasos_shuffles_the_blocks_whatever_the_threads():
    starts = []

    def read(rows):
        starts.append(rows.start)
        return X[rows]

    rows = StoredArray(read, X.shape, X.dtype, spans(300, 50))
    one = PegasosClassifier(epochs=3, random_state=0, n_jobs=1).fit(rows, Y)
    epochs = np.reshape(starts, (-1, 6))[1:]
    assert (np.sort(epochs) == np.arange(0, 300, 50)).all()
    assert len(np.unique(epochs, axis=0)) == 3
    three = PegasosClassifier(epochs=3, random_state=0, n_jobs=3).fit(rows, Y)
    np.testing.assert_array_equal(one.coef_, three.coef_)


def test_pegasos_warns_of_sorted_rows():
    with pytest.warns(UserWarning, match="sorted by class"):
        PegasosClassifier().fit(in_blocks(X, 100), np.sort(Y))
