"""The products, factorisations and Newton systems, each against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from hingemix._compute.threads import Workers
from hingemix.svm._linear import newton
from hingemix.svm._linear.design import Design, as_sparse, factorise
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.newton import RowObjective
from hingemix.svm._linear.problem import SquaredNorm
from tests.svm.linear.problems import make_data


def assert_close(found, expected):
    np.testing.assert_allclose(
        found, expected, 0, 1e-11 * (1 + np.abs(expected).max()), equal_nan=False
    )


@pytest.mark.parametrize("density", [None, 0.6, 0.05])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(3, 1), (21, 4), (40, 33), (400, 64), (1403, 101), (9, 1100), (70_000, 9)]
)
def test_products(level, shape, dtype, density):
    random = np.random.default_rng(0)
    dense = (random.integers(0, 256, shape) * (random.random(shape) < (density or 1))).astype(dtype)
    selection = random.permutation(shape[0])[: 1 + shape[0] * 4 // 5]
    rows = np.hstack([0.5 * dense[selection].astype(float), np.full((len(selection), 1), 3.0)])
    theta, factors = random.normal(size=shape[1] + 1), random.choice([0, 0.5, 2], len(rows))
    with Workers(2) as workers:
        X = dense if density is None else sparse.csr_array(dense)
        design = Design(X, selection, 0.5, 3.0, workers)
        assert_close(design.dot(theta), rows @ theta)
        assert_close(design.combine(factors), factors @ rows)
        assert_close(design.combine_squares(factors), factors @ rows**2)
        assert_close(design.squared_norms, (rows[:, :-1] ** 2).sum(axis=1))

        centre = design.centre * design.needs_centring
        centred, gram = rows - centre, np.ones((len(theta),) * 2)
        design.add_gram(gram, factors - 0.5, centre)
        assert_close(np.triu(gram), np.triu(1 + centred.T @ ((factors - 0.5)[:, None] * centred)))
        products = design.take(slice(2)).inner_products(design, centre)
        assert_close(products, centred[:2, :-1] @ centred[:, :-1].T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_rows_that_are_mostly_zeros_become_sparse(level, dtype):
    random = np.random.default_rng(0)
    X = (random.normal(size=(9000, 70)) * (random.random((9000, 70)) < 0.05)).astype(dtype)
    with Workers(2) as workers:
        found = as_sparse(X, workers)
        np.testing.assert_array_equal(found.toarray(), X)
        assert found.nnz == np.count_nonzero(X)
        X[1::3] = 1
        assert as_sparse(X, workers) is None


@pytest.mark.parametrize("row", [-1, 3, -(2**63)])
def test_a_row_out_of_range_is_refused(level, row):
    design = Design(np.ones((3, 2)), np.array([0, row]), 1.0, 0.0, Workers(1))
    with pytest.raises(ValueError, match="out of range"):
        design.dot(np.ones(3))


@given(order=st.integers(1, 60) | st.just(300), seed=st.integers(0, 100))
def test_cholesky(level, order, seed):
    random = np.random.default_rng(seed)
    root, shift, right = (
        random.normal(size=(5, order)),
        1 + random.random(order),
        random.random(order),
    )
    matrix = root.T @ root
    spoilt = np.where(np.tri(order, k=-1, dtype=bool), np.nan, matrix)
    assert_close(factorise(spoilt, shift)(right), np.linalg.solve(matrix + np.diag(shift), right))


def test_cholesky_solves_a_consistent_singular_system(level):
    root = np.random.default_rng(0).normal(size=(10, 40))
    matrix = root.T @ root
    solution = factorise(matrix, np.zeros(40))(matrix[0])
    np.testing.assert_allclose(matrix @ solution, matrix[0], atol=1e-8)


@pytest.mark.parametrize("free", [True, False])
@pytest.mark.parametrize("density", [1, 0.1])
def test_every_newton_system_solves_the_same_equations(level, density, free, monkeypatch):
    monkeypatch.setattr(newton, "_RESIDUAL_SHARE", 1e-13)
    X, y = make_data("hinge", 60, 40, density=density)
    rows = np.hstack([sparse.csr_array(X).toarray(), np.ones((60, 1))])
    random, penalty = np.random.default_rng(0), SquaredNorm(free)
    loss = Loss.named("squared_hinge", 2.0 * y - 1, random.uniform(1, 2, 60))
    design = Design(X, np.arange(60), 1.0, 1.0, Workers(1))
    objective = RowObjective(design, loss, np.zeros(41), np.zeros(60), centred=free)
    by_rows = newton.RowSystem(objective, penalty)
    # Rows enter and leave as the point moves, so the later solves use updated matrices.
    for _ in range(4):
        objective.along(random.normal(0, 0.2, 41))
        objective.advance(1)
        curvatures = 2 * loss.costs * (loss.targets * (rows @ objective.theta) < 1)
        hessian = rows.T @ (curvatures[:, None] * rows) + np.diag([1] * 40 + [not free])
        right = random.normal(size=41)
        for found in (
            newton.solve_by_features(objective, penalty, right),
            newton.solve_by_products(objective, penalty, right, 500, lambda: False)[0],
            by_rows.solve(right),
        ):
            np.testing.assert_allclose(hessian @ found, right, atol=1e-8)
