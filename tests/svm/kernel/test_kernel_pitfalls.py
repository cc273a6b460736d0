"""Inputs on which other libraries have hung, crashed or gone wrong."""

import multiprocessing
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from hingemix import SVC, NuSVC, certify
from tests.svm.kernel.machines import in_storage, make_problem
from tests.watching import assert_ctrl_c_stops, posix_only, traced_peak


def decisions(X, y):
    return SVC(n_jobs=2).fit(X, y).decision_function(X)


def test_two_close_points_far_from_the_origin():
    X = np.array([[1, 99999], [2, 99999]])
    assert list(SVC(kernel="poly", degree=2, gamma=0.5).fit(X, [0, 1]).predict(X)) == [0, 1]


def test_an_enormous_polynomial_kernel_converges():
    X, y = load_iris(return_X_y=True)
    model = SVC(kernel="poly", degree=7, gamma=4178, C=0.665).fit(X, y)
    assert certify(model, X, y).converged
    assert model.score(X, y) == 1


def test_a_margin_below_rounding_stops_with_advice():
    X = np.array([[1, 1e9], [2, 1e9]])
    with pytest.warns(ConvergenceWarning, match="duality gap of .* Scale the data"):
        SVC(kernel="poly", degree=2, gamma=0.5).fit(X, [0, 1])


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("n_rows", [4, 400])
def test_a_feature_of_1e100(kernel, n_rows):
    y = np.arange(n_rows) % 2
    X = 1e100 * y[:, None]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        assert SVC(kernel=kernel).fit(X, y).score(X, y) == 1
    with pytest.raises(ValueError, match=r"1e\+100"):
        SVC(kernel="poly", gamma=1).fit(X, y)


@pytest.mark.parametrize("absent", [0, 1, 2])
@pytest.mark.parametrize("machine", [SVC, NuSVC])
def test_a_class_without_weight(machine, absent):
    X, y = make_problem("SVC")
    kept = y != absent
    model = machine(probability=True, random_state=0, tol=1e-9).fit(X, y, kept)
    assert model.decision_function(X).shape == model.predict_proba(X).shape == (len(X), 3)
    assert absent not in model.predict(X)
    assert absent not in model.decision_function(X).argmax(axis=1)
    alone = machine(tol=1e-9).fit(X[kept], y[kept])
    assert (model.support_ == np.flatnonzero(kept)[alone.support_]).all()


@pytest.mark.parametrize("storage", ["float32", "over 255", "sparse"])
def test_a_row_alone_in_a_batch_and_sparse(storage):
    X, y = make_problem("SVC", 300, 12)
    X, plain = in_storage(X, storage)
    model = SVC(probability=True, random_state=0).fit(X, y)
    for method in (model.decision_function, model.predict_proba):
        expected = method(X)[7]
        for form in (plain, plain[:8], sparse.csr_array(plain), sparse.csr_array(plain[:8])):
            np.testing.assert_allclose(method(form)[7], expected, atol=1e-11)
        np.testing.assert_allclose(method(plain[7:8])[0], expected, atol=1e-11)


def test_a_model_of_bytes_predicts_values_that_are_not_bytes():
    X, y = make_problem("SVC", 300, 12, n_classes=2)
    X, _ = in_storage(X, "over 255")
    model, fresh = SVC(gamma=1).fit(X, y), X.copy()
    fresh[-1, -1] += 1e-3
    kernel = np.exp(-np.square(fresh[:, None] - model.support_vectors_).sum(axis=2))
    expected = kernel @ model.dual_coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(fresh), expected, atol=1e-11)


def test_a_class_for_each_row_is_refused():
    with pytest.raises(ValueError, match="looks continuous"):
        SVC().fit(np.zeros((47_000, 1)), np.arange(47_000))


def test_awkward_layouts_give_one_model_and_stay_unchanged(tmp_path):
    X, y = make_problem("SVC", 300)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for layout in (np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], mapped):
        assert (decisions(layout, y) == decisions(X, y)).all()

    columns = np.tile(np.tile(np.arange(6)[::-1], 2), 300)
    halves = np.tile(X[:, ::-1] / 2, 2).ravel()
    messy = sparse.csr_array((halves.copy(), columns.copy(), np.arange(301) * 12), shape=X.shape)
    assert messy.indices.dtype == np.int64
    assert (decisions(messy, y) == decisions(sparse.csr_array(X), y)).all()
    assert (messy.indices == columns).all()
    assert (messy.data == halves).all()


@pytest.mark.parametrize("storage", ["bytes", "float32"])
def test_narrow_data_are_not_widened(storage):
    X, y = make_problem("SVC", 1000, 2000, n_classes=2)
    X, _ = in_storage(X + 3 * y[:, None], storage)
    assert traced_peak(lambda: SVC(cache_size=1).fit(X, y)) < X.nbytes + 3e6 < 8 * X.size


@pytest.mark.parametrize("n_classes", [2, 5])
def test_the_cache_bounds_memory_and_not_the_answer(n_classes):
    X, y = make_problem("SVC", 5000, 50, n_classes=n_classes)
    small = SVC(cache_size=4, n_jobs=2)
    assert traced_peak(lambda: small.fit(X, y)) < 4 * 2**20 + X.nbytes + 400 * len(X)
    assert certify(small, X, y).converged
    huge = SVC(cache_size=8000).fit(X, y)
    np.testing.assert_allclose(small.intercept_, huge.intercept_, atol=1e-3)


@posix_only
@pytest.mark.parametrize("n_classes", [2, 5])
def test_ctrl_c_stops_a_fit_and_its_threads(n_classes):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(100_000, 10)), random.integers(n_classes, size=100_000)
    assert_ctrl_c_stops(lambda: SVC(C=1e6, n_jobs=2).fit(X, y))


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_after_its_parent():
    X, y = make_problem("SVC", 2000, 30, n_classes=2)
    expected = decisions(X, y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(decisions, (X, y)).get(timeout=120) == expected).all()
