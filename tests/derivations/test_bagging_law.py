"""Bagging keeps the bias of one member, and its variance is ρσ² + (1 − ρ)σ²/B."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

from hingemix import BaggingRegressor, bagging_curve, bias_variance


@pytest.mark.parametrize("B", [1, 2, 5])
def test_the_variance_of_a_mean_of_equally_correlated_members(B):
    sympy = pytest.importorskip("sympy")
    rho, sigma = sympy.symbols("rho sigma")
    covariance = sympy.Matrix(B, B, lambda j, k: sigma**2 * (1 if j == k else rho))
    mean = sympy.ones(B, 1) / B
    assert (mean.dot(covariance * mean) - rho * sigma**2 - (1 - rho) * sigma**2 / B).expand() == 0


class FirstRow(RegressorMixin, BaseEstimator):
    """The nearest neighbour of a point to the left of all rows."""

    def fit(self, X, y):
        self.target_ = y[X.argmin()]
        return self

    def predict(self, X):
        return np.full(len(X), self.target_)


# Row k lies at x = k with the target k + noise, and the test points lie at x = 0.
ROWS = np.arange(10.0)
DATA = ROWS[:, None], lambda X, rng: X[:, 0] + rng.normal(size=len(X)), np.zeros((20, 1))
# The chance that row k is the nearest in a bootstrap sample gives every moment exactly.
CHANCE = (1 - ROWS / 10) ** 10 - (1 - (ROWS + 1) / 10) ** 10
BIAS = CHANCE @ ROWS
SIGMA2 = 1 + CHANCE @ ROWS**2 - BIAS**2
RHO = CHANCE @ CHANCE / SIGMA2


def assert_exact_terms(result, B):
    law = RHO * SIGMA2 + (1 - RHO) * SIGMA2 / B
    exact = {"noise": 1, "bias": BIAS**2, "variance": law, "loss": 1 + BIAS**2 + law}
    for name, value in exact.items():
        assert abs(getattr(result, name) - value) < 3 * getattr(result.standard_errors, name) < 0.6


def test_the_curve_of_bagged_nearest_neighbours():
    settings = {"sizes": [1, 2, 4, 8], "n_rounds": 600, "random_state": 0, "n_jobs": 1}
    curve = bagging_curve(FirstRow(), *DATA, **settings)
    for B, result in curve.by_size.items():
        assert_exact_terms(result, B)
    assert (np.diff(curve.variance) < 0).all()
    assert curve.sigma2 == pytest.approx(SIGMA2, rel=0.08)
    assert curve.rho == pytest.approx(RHO, abs=0.05)
    # The nearest neighbour in the whole training set has no bias here, but a member has.
    assert abs(curve.unbagged.bias) < 0.02 < 0.15 < curve.bias.min()


def test_the_estimator_itself_follows_the_law():
    model = BaggingRegressor(FirstRow(), 4, n_jobs=1)
    assert_exact_terms(bias_variance(model, *DATA, n_rounds=400, random_state=0, n_jobs=1), 4)
