"""The native SMO and its choice of variables against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hingemix._compute.native import core
from hingemix._compute.threads import Workers
from hingemix.svm._kernel.arithmetic import Features, feature_source
from hingemix.svm._kernel.cache import Arena
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.problem import BETA, RESIDUAL, SHIFT, DualProblem, table_at_zero
from hingemix.svm._kernel.views import whole_matrix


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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(
    seed=st.integers(0, 10**6),
    size=st.sampled_from([2, 37, 64, 130, 300]),
    n_features=st.sampled_from([1, 5, 70]),
    name=st.sampled_from(["rbf", "linear", "poly"]),
    rows_of_memory=st.sampled_from([0, 3, 400]),
)
def test_rows_on_demand_give_the_steps_of_the_stored_matrix(
    level, dtype, seed, size, n_features, name, rows_of_memory
):
    random = np.random.default_rng(seed)
    X = random.normal(size=(400, n_features)) * (random.random((400, n_features)) < 0.5)
    features = Features(X, Workers(1), try_bytes=False)
    source = feature_source(Kernel(name, 1 / n_features), features, features, may_pair=False)
    source, y = replace(source, dtype=np.dtype(dtype)), random.choice([-1.0, 1], 500)
    table = table_at_zero(y, np.minimum(y, 0), np.maximum(y, 0))
    members, rows = random.permutation(500)[:size], random.integers(400, size=size)
    gram = whole_matrix(source, rows, Workers(1), Arena.of_size(0))
    stored, on_demand = np.empty((2, size))
    core().smo(table, 500, members, gram, 1e-4, 10**6, stored)
    core().smo_from_features(
        *(table, 500, members, rows, source.left, source.origin, source.function),
        *(np.full((rows_of_memory, 320), np.nan, dtype), 1e-4, 10**6, on_demand),
    )
    kernel, y = gram[:, :size].astype(float), y[members]
    # The other kernels' diagonals are summed in another order, which can change the steps.
    if name == "rbf":
        np.testing.assert_array_equal(on_demand, stored)
    objectives = [beta @ y - beta @ kernel @ beta / 2 for beta in (stored, on_demand)]
    assert objectives[1] == pytest.approx(objectives[0], rel=1e-4, abs=1e-4)


def ill_conditioned(seed, size, dtype, bound):
    random = np.random.default_rng(seed)
    X = random.normal(size=(size, 3))
    gram = np.zeros((size, size + 16), dtype)
    gram[:, :size] = np.exp(-np.square(X[:, None] - X).sum(axis=2))
    return table_at_zero(random.normal(size=size), -bound, bound), gram


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(
    seed=st.integers(0, 10**6),
    size=st.sampled_from([4, 23, 60]),
    bound=st.sampled_from([0.5, 5, 50]),
    shift=st.sampled_from([0, 0.1]),
    has_two_groups=st.booleans(),
)
def test_every_step_gains_and_the_last_is_optimal(
    level, dtype, seed, size, bound, shift, has_two_groups
):
    table, gram = ill_conditioned(seed, size, dtype, bound)
    table[SHIFT] = shift * (1 + np.arange(size) % 3)
    hessian, target = gram[:, :size] + np.diag(table[SHIFT]), table[RESIDUAL]
    split, beta, objectives = size // 2 if has_two_groups else size, np.empty(size), []
    for most_steps in [*range(40), 10**6]:
        core().smo(table, split, np.arange(size), gram, 1e-2, most_steps, beta)
        objectives.append(beta @ (target - hessian @ beta / 2))
        assert np.abs(beta).max() <= bound
        assert abs(beta[:split].sum()) + abs(beta[split:].sum()) <= 1e-11 * bound
    assert np.diff(objectives).min() >= -1e-6 * objectives[-1]
    for group in filter(len, np.split(np.arange(size), [split])):
        residual = (target - hessian @ beta)[group]
        highest, lowest = residual[beta[group] < bound].max(), residual[beta[group] > -bound].min()
        assert highest - lowest <= 1.1e-2


@pytest.mark.parametrize("shift", [0, 0.01])
def test_conjugate_steps_are_fewer_than_steps_of_pairs(level, shift):
    table, gram = ill_conditioned(0, 80, np.float64, np.inf)
    table[SHIFT] = shift
    hessian, residual, n_plain = gram[:, :80] + shift * np.eye(80), table[RESIDUAL].copy(), 0
    while np.ptp(residual) > 1e-3:
        up = residual.argmax()
        excess, curvature = residual[up] - residual, 2 * (1 + shift - hessian[up]) + 1e-12
        down = (excess**2 / curvature).argmax()
        residual -= excess[down] / curvature[down] * (hessian[up] - hessian[down])
        n_plain += 1
    assert core().smo(table, 80, np.arange(80), gram, 1e-3, 10**6, np.empty(80)) < 0.7 * n_plain


@given(
    seed=st.integers(0, 10**6),
    size=st.integers(2, 700),
    each=st.integers(1, 60),
    decimals=st.sampled_from([0, 9]),
    has_two_groups=st.booleans(),
)
def test_violators_and_unsettled_variables(level, seed, size, each, decimals, has_two_groups):
    random = np.random.default_rng(seed)
    table = table_at_zero(random.normal(size=size).round(decimals), -1, 1)
    beta, residual = table[BETA], table[RESIDUAL]
    beta[:] = random.choice([-1, 0, 1], size, p=random.dirichlet([1, 1, 1]))
    residual += 3 * beta
    problem = DualProblem(table, size // 2 if has_two_groups else size)
    groups = list(filter(len, np.split(np.arange(size), [problem.split])))
    worst, unsettled = set(), set()
    for group in groups:
        risers, fallers = group[beta[group] < 1], group[beta[group] > -1]
        for sign, own, others in ((1, risers, fallers), (-1, fallers, risers)):
            worst.update(own[np.argsort(-sign * residual[own], kind="stable")[:each]])
            bar = (sign * residual[others]).min(initial=np.inf) - 0.25
            unsettled.update(own[sign * residual[own] >= bar])
    assert problem.worst_violators(2 * each * len(groups)).tolist() == sorted(worst)
    assert problem.unsettled(0.25).tolist() == sorted(unsettled)


def test_steps_gain_on_a_matrix_that_rounding_has_made_indefinite(level):
    signs, beta = np.resize([1.0, -1], 8), np.empty(8)
    table = table_at_zero(signs, np.minimum(1e6 * signs, 0), np.maximum(1e6 * signs, 0))
    for seed in range(1000):
        X = np.random.default_rng(seed).normal(size=(8, 2)) * [100, 1]
        gram = np.zeros((8, 16), np.float32)
        gram[:, :8] = X @ X.T
        core().smo(table, 8, np.arange(8), gram, 1e-3, 2000, beta)
        assert beta @ (signs - gram[:, :8] @ beta / 2) > 0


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
