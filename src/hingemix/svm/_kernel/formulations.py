"""Each machine as the dual problem of problem.py. ``costs`` is C times each row's weight."""

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._kernel.problem import DualProblem

_INFINITE_C = 1e10


def finite(C: float) -> float:
    """The number that C stands for. An infinite one would leave no gap to measure."""
    return _INFINITE_C if np.isinf(C) else C


def hinge(signs: Floats, costs: Floats) -> DualProblem:
    """min ½‖w‖² + Σ costᵢ max(0, 1 − yᵢ f(xᵢ)) (Cortes and Vapnik 1995)."""
    bound = signs * costs
    return DualProblem.at_zero(signs, np.minimum(bound, 0), np.maximum(bound, 0))


def squared_hinge(signs: Floats, costs: Floats) -> DualProblem:
    """min ½‖w‖² + Σ costᵢ max(0, 1 − yᵢ f(xᵢ))²: a hard margin with 1/(2 cost) on the diagonal."""
    bound = np.where(costs > 0, signs * np.inf, 0.0)
    shift = np.divide(0.5, costs, out=np.zeros(len(costs)), where=costs > 0)
    return DualProblem.at_zero(signs, np.minimum(bound, 0), np.maximum(bound, 0), shift=shift)


def nu_classification(signs: Floats, weights: Floats, nu: float) -> DualProblem:
    """min ½‖w‖² − νWρ + Σ weightᵢ max(0, ρ − yᵢ f(xᵢ)), where W is the total weight.

    Schölkopf, Smola, Williamson and Bartlett 2000. The positive rows come first, as one group.
    """
    split, bound = int(np.count_nonzero(signs > 0)), signs * weights
    # A calibration fold may leave a class a little less weight than ν asks of it.
    half = min(nu * weights.sum() / 2, weights[:split].sum(), weights[split:].sum())
    return DualProblem.at_zero(
        0.0, np.minimum(bound, 0), np.maximum(bound, 0), totals=(half, -half), split=split
    )


def one_class(weights: Floats, nu: float) -> DualProblem:
    """min ½‖w‖² + νWb + Σ weightᵢ max(0, −f(xᵢ)) (Schölkopf et al. 2001)."""
    return DualProblem.at_zero(0.0, 0.0, weights, totals=(nu * weights.sum(),))


def epsilon_regression(y: Floats, costs: Floats, epsilon: float) -> DualProblem:
    """min ½‖w‖² + Σ costᵢ max(0, |yᵢ − f(xᵢ)| − ε) (Vapnik 1995).

    Each row has two variables: the first n pull f up, and the second n pull it down.
    """
    return DualProblem.at_zero(np.concatenate([y - epsilon, y + epsilon]), *_tube_bounds(costs))


def nu_regression(y: Floats, costs: Floats, nu: float) -> DualProblem:
    """ε-regression in which ε is a variable, at a price of ν Σ costᵢ (Schölkopf et al. 2000)."""
    half = nu * costs.sum() / 2
    return DualProblem.at_zero(
        np.tile(y, 2), *_tube_bounds(costs), totals=(half, -half), split=len(y)
    )


def _tube_bounds(costs: Floats) -> tuple[Floats, Floats]:
    zeros = np.zeros(len(costs))
    return np.concatenate([zeros, -costs]), np.concatenate([costs, zeros])
