"""Layouts, memory, interruption and forking."""

import multiprocessing

import numpy as np
import pytest
from scipy import sparse

from hingemix import PegasosClassifier, train
from tests.svm.pegasos.literal import assert_close, make_data
from tests.watching import assert_ctrl_c_stops, posix_only, traced_peak


def fit(X, y):
    return PegasosClassifier(0.0317, random_state=0, n_jobs=2).fit(X, y).coef_


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_dense_layouts_give_one_model(dtype, tmp_path):
    X, y = make_data(40, 9, 3, dtype)
    original = X.copy()
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for layout in (np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], mapped):
        assert (fit(layout, y) == fit(X, y)).all()
        assert (layout == original).all()


def test_unsorted_repeated_64_bit_indices_give_the_dense_model():
    X, y = make_data(40, 9, 3)
    halves, columns = np.tile(X[:, ::-1] / 2, 2).ravel(), np.tile(np.arange(9)[::-1], 80)
    untidy = sparse.csr_array((halves.copy(), columns.copy(), np.arange(41) * 18), X.shape)
    assert untidy.indices.dtype == np.int64
    assert_close(fit(untidy, y), fit(X, y))
    assert (untidy.data == halves).all() and (untidy.indices == columns).all()


def test_empty_columns_change_nothing_even_by_the_million():
    X, y = make_data(50, 4)
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices * 500_000, narrow.indptr), (50, 2_000_000))
    # Touching every column at each of these steps would take an hour.
    narrow_theta, wide_theta = (
        train(np.zeros(rows.shape[1]), rows, 2 * y - 1, 2_000_000, 0.1, random_state=0)
        for rows in (narrow, wide)
    )
    assert (wide_theta[::500_000] == narrow_theta).all()


@pytest.mark.parametrize(
    ("dtype", "divisor", "copies"), [("u1", 1, 0), ("f4", 255, 1), ("f4", None, 0)]
)
def test_at_most_one_copy_in_bytes_is_made(dtype, divisor, copies):
    rng, y = np.random.default_rng(0), np.resize([1, -1], 10_000)
    X = rng.integers(256, size=(10_000, 1000), dtype=np.uint8)
    X = (X / divisor if divisor else rng.random(X.shape)).astype(dtype)
    model, limit = PegasosClassifier(epochs=3, curve_points=3, n_jobs=1), (copies + 0.5) * X.size
    assert traced_peak(lambda: model.fit(X, y).predict(X)) < limit
    assert traced_peak(lambda: train(np.zeros(1000), X, y, 30_000, 1)) < limit


@posix_only
@pytest.mark.parametrize("estimator", [False, True])
def test_ctrl_c_stops_a_trillion_steps_that_hold_no_indices(estimator):
    X, y = make_data(100, 500, 4)

    def work():
        if estimator:
            PegasosClassifier(epochs=10**10, n_jobs=2).fit(X, y)
        else:
            train(np.zeros(500), X, np.where(y, 1, -1), 10**12, 1)

    assert traced_peak(lambda: assert_ctrl_c_stops(work)) < 5e6


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_after_its_parent():
    X, y = make_data(100, 5, 4)
    expected = fit(X, y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(fit, (X, y)).get(timeout=120) == expected).all()
