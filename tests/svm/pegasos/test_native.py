"""The estimates must never change a step, so their paths are compared with exact arithmetic."""

import numpy as np
import pytest
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.rows import native_rows
from hingemix._compute.threads import Workers
from hingemix.svm._pegasos.solver import Iterate, Problems, Solver, random_visits
from tests.svm.pegasos.literal import make_data


def advance(X, codes, sums, start, n_steps, lamda, stretch=None, prepare=True):
    iterate = Iterate(sums.astype(float), None, start)
    problems = Problems(X, codes, range(len(sums)), lamda, constant=1.0)
    solver = Solver(problems, iterate, random_visits(0, X.shape[0]), Workers(1))
    if prepare:
        solver.prepare_for(10**9)
    for stop in range(start, start + n_steps, stretch or n_steps):
        solver.run_to(stop + (stretch or n_steps))
    return iterate.sums


def advance_in_integers(X, codes, sums, start, n_steps, lamda):
    X, sums = np.c_[X, np.ones(len(X), int)], sums.astype(np.int64)
    signs = np.where(codes[:, None] == np.arange(len(sums)), 1, -1)
    for done, i in enumerate(random_visits(0, len(X))(start, start + n_steps).tolist(), start):
        violated = (signs[i] * (sums @ X[i]) < lamda * done) | (done == 0)
        sums += np.outer(signs[i] * violated, X[i])
    return sums


@pytest.mark.parametrize(
    ("width", "n_problems"), [(3, 1), (33, 8), (128, 1), (161, 8), (200, 3), (4200, 1)]
)
@pytest.mark.parametrize("lamda", [1, 3000, 10**7])
def test_byte_sums_are_exact(level, width, n_problems, lamda):
    X, codes = make_data(60, width, max(2, n_problems), np.uint8)
    arguments = X, codes, np.zeros((n_problems, width + 1)), 0, 2501, lamda
    np.testing.assert_array_equal(advance(*arguments), advance_in_integers(*arguments))


@pytest.mark.parametrize("size", [32_700, 2**22, 2**29 - 700_000, 2**29 - 1000, 2**33])
@pytest.mark.parametrize("sign", [1, -1])
def test_sums_that_grow_as_fast_as_possible_do_not_overflow(level, size, sign):
    X, codes = np.full((2, 4200), 255, np.uint8), np.full(2, sign < 0)
    start = np.full((1, 4201), sign * size)
    sums = advance(X, codes, start, 5, 1500, lamda=1e20)
    np.testing.assert_array_equal(sums[:, :-1], sign * (size + 255 * 1500))


@pytest.mark.parametrize("size", [100, 2**17, 2**28])
def test_a_margin_of_exactly_one_adds_nothing(level, size):
    rng = np.random.default_rng(size)
    X = np.tile(rng.integers(256, size=4200, dtype=np.uint8), (2, 1))
    sums = rng.integers(size, size=(1, 4201))
    product = float(sums[0, :-1] @ X[0] + sums[0, -1])
    assert (advance(X, np.zeros(2), sums, 1, 1, lamda=product) == sums).all()
    assert (advance(X, np.zeros(2), sums, 1, 1, lamda=product + 1) != sums).any()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("start", [2**31 - 100, 2**32 - 100, 2**45])
def test_step_numbers_past_32_bits(level, storage, start):
    X, codes = make_data(30, 130, 3, np.uint8)
    arguments = codes, np.zeros((3, 131)), start, 400, 1e6 / start
    expected = advance_in_integers(X, *arguments)
    np.testing.assert_array_equal(advance(storage(X), *arguments), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("n_problems", [1, 2, 8])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_rows_of_every_length_ignore_the_values_after_them(level, dtype, n_problems, storage):
    rng = np.random.default_rng(0)
    for width in range(1, 19):
        lengths = rng.permutation(np.arange(2 * width + 2) // 2)
        X = rng.integers(1, 256, (len(lengths), width)) * (np.arange(width) < lengths[:, None])
        codes = rng.integers(max(2, n_problems), size=len(X))
        arguments = codes, np.zeros((n_problems, width + 1)), 0, 200, 500
        sums = advance(storage(X.astype(dtype)), *arguments, prepare=False)
        np.testing.assert_array_equal(sums, advance_in_integers(X, *arguments))


@pytest.mark.parametrize("scale", [1e-60, 1e-22, 1, 1e22, 1e60])
def test_float32_estimates_of_sparse_rows_change_no_step(level, scale):
    X, codes = make_data(80, 300, 13, density=0.1)
    X = sparse.csr_array(X * scale)
    arguments = X, codes, np.zeros((13, 301)), 0, 2000, 0.01 * scale**2
    # Short stretches do not repay the float32 copy, so they use exact products throughout.
    np.testing.assert_array_equal(advance(*arguments), advance(*arguments, stretch=20))


def test_float32_estimates_defer_when_terms_cancel(level):
    X = sparse.csr_array(np.tile([1.0, -1.0], (4, 1)))
    sums = np.tile([2.0**30 + 60, 2.0**30, 0], (3, 1))
    # In float32 the product of 60 is lost, and the first problem would add its rows.
    assert (advance(X, np.zeros(4), sums, 1, 40, lamda=1)[0] == sums[0]).all()


@pytest.mark.parametrize(
    ("n_codes", "row", "shape"),
    [(3, 0, (1, 3)), (2, 2, (1, 3)), (2, -1, (1, 3)), (2, 0, (1, 2)), (2, 0, (17, 3))],
)
def test_native_code_checks_its_arguments(n_codes, row, shape):
    rows, codes = native_rows(np.eye(2)), np.zeros(n_codes, np.int32)
    with pytest.raises(ValueError, match=r"shapes differ|out of range|too many"):
        core().pegasos_steps(
            rows, codes, None, np.array([row]), 0, 1.0, 0.0, 0, np.zeros(shape), None, None
        )


@pytest.mark.parametrize("column", [-(2**31), -1, 40])
@pytest.mark.parametrize("position", [0, 20, 39])
def test_a_column_outside_the_matrix_is_refused(level, column, position):
    X = sparse.csr_array(np.eye(40))
    X.indices[position] = column
    with pytest.raises(ValueError, match="column index is out of range"):
        native_rows(X)
