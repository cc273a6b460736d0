"""The variance of bagged trees, measured and as the law predicts it."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from hingemix import bagging_curve, plot


def draw_inputs(rng):
    return rng.uniform(-3, 3, (50, 1))


def draw_targets(X, rng):
    return np.sin(X[:, 0]) + rng.normal(0, 0.3, len(X))


data = draw_inputs, draw_targets, np.linspace(-3, 3, 200)[:, None]
sizes = [1, 2, 3, 5, 10, 20]
plot.variance_law(
    bagging_curve(DecisionTreeRegressor(), *data, sizes=sizes, n_rounds=50, random_state=0)
)
