"""One step of the native SMO against NumPy, at sizes on both sides of its grouped search."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hingemix._compute.native import core
from hingemix.svm._kernel.problem import BETA, RESIDUAL, table_at_zero


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(
    seed=st.integers(0, 10**6),
    size=st.sampled_from([3, 37, 250, 261, 515, 1030, 1099]),
    scale=st.sampled_from([1e-8, 1, 1e8]),
    at_the_end=st.booleans(),
    has_constant_diagonal=st.booleans(),
)
def test_a_step_moves_the_highest_riser_and_a_nearly_best_partner(
    level, dtype, seed, size, scale, at_the_end, has_constant_diagonal
):
    random = np.random.default_rng(seed)
    X = random.normal(size=(size, 30))
    gram = np.zeros((size, size + 16), dtype)
    if has_constant_diagonal:
        X *= 5 / np.linalg.norm(X, axis=1, keepdims=True)
    gram[:, :size] = scale * (X @ X.T).round(9)
    table = table_at_zero(random.normal(size=size), -1 / scale, 1 / scale)
    beta, residual = table[BETA], table[RESIDUAL]
    beta[1:-1] = random.integers(-1, 2, size - 2) / scale
    if at_the_end:
        residual[-1] = random.choice([-20, 20])
    values, members = np.empty(size), np.arange(size)

    assert core().smo(table, size, members, gram, 0, 1, values) == 1
    (riser,), (faller,) = np.flatnonzero(values > beta), np.flatnonzero(values < beta)
    assert residual[riser] >= residual[beta < 1 / scale].max() - 0.01
    excess = np.maximum(residual[riser] - residual, 0) * (beta > -1 / scale)
    gains = excess**2 / np.maximum(np.square(X - X[riser]).sum(axis=1), 1e-9)
    assert gains[faller] >= 0.8 * gains.max()

    assert core().smo(table, size, members, gram, 0.999 * excess.max(), 1, values) == 1
    assert core().smo(table, size, members, gram, excess.max() + 0.02, 1, values) == 0


def test_a_negative_curvature_takes_a_step_to_the_bounds(level):
    gram, values = np.eye(2, 16), np.empty(2)
    gram[0, 1] = gram[1, 0] = 3
    core().smo(table_at_zero(np.array([1.0, -1]), -2, 2), 2, np.arange(2), gram, 1e-3, 9, values)
    assert values.tolist() == [2, -2]


def test_residuals_beyond_float32_take_no_step(level):
    gram, values = np.eye(64, 80, dtype=np.float32), np.empty(64)
    table = table_at_zero(np.full(64, np.inf), -1, 1)
    assert core().smo(table, 64, np.arange(64), gram, 1e-3, 9, values) == 0
    assert not values.any()


def test_a_step_that_ends_just_short_of_a_bound_keeps_the_sum(level):
    gram, values = np.eye(2, 16), np.empty(2)
    table = table_at_zero(np.array([1 - 5e-12, -1 + 5e-12]), [0, -2], [1, 0])
    core().smo(table, 2, np.arange(2), gram, 1e-3, 1, values)
    assert values.tolist() == [1, -1]
