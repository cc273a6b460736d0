"""Bagging keeps the bias of one member, and its variance is ρσ² + (1 − ρ)σ²/B."""

import numpy as np
import pytest


@pytest.mark.parametrize("B", [1, 2, 5])
def test_the_variance_of_a_mean_of_equally_correlated_members(B):
    sympy = pytest.importorskip("sympy")
    rho, sigma = sympy.symbols("rho sigma")
    covariance = sympy.Matrix(B, B, lambda j, k: sigma**2 * (1 if j == k else rho))
    mean = sympy.ones(B, 1) / B
    assert (mean.dot(covariance * mean) - rho * sigma**2 - (1 - rho) * sigma**2 / B).expand() == 0


def test_a_simulation_of_bagged_nearest_neighbours():
    # Row k lies at x = k with target k + noise, and each member predicts at x = 0.
    random, n_sets, n_rows = np.random.default_rng(0), 40_000, 10
    targets = np.arange(n_rows) + random.normal(size=(n_sets, n_rows))
    nearest = random.integers(n_rows, size=(n_sets, 16, n_rows), dtype=np.uint8).min(axis=2)
    members = np.take_along_axis(targets, nearest.astype(int), axis=1)

    # The chance that row k is the nearest in a bootstrap sample gives every moment exactly.
    k = np.arange(n_rows)
    chance = (1 - k / n_rows) ** n_rows - (1 - (k + 1) / n_rows) ** n_rows
    bias = chance @ k
    variance = 1 + chance @ k**2 - bias**2
    rho = chance @ chance / variance

    truth = random.normal(size=n_sets)
    for B in 1, 4, 16:
        bagged = members[:, :B].mean(axis=1)
        law = rho * variance + (1 - rho) * variance / B
        assert bagged.mean() == pytest.approx(bias, abs=0.03)
        assert bagged.var() == pytest.approx(law, rel=0.03)
        assert ((truth - bagged) ** 2).mean() == pytest.approx(1 + bias**2 + law, rel=0.03)
    # The nearest neighbour in the whole training set has no bias here, but a member has.
    assert members.mean() - targets[:, 0].mean() > 0.4
