"""Pegasos exactly as it is stated, one NumPy step at a time."""

import numpy as np

from hingemix.svm._pegasos.solver import draw_seed, random_visits


def iterates(theta0, X, y, lamda, indices, weights=None):
    theta, X = np.array(theta0, dtype=float), np.asarray(X, dtype=float)
    for t, i in enumerate(indices, start=1):
        eta = 1 / (lamda * t)
        violated = y[i] * (theta @ X[i]) < 1
        theta = (1 - lamda * eta) * theta
        if violated:
            theta = theta + eta * (1 if weights is None else weights[i]) * y[i] * X[i]
        yield theta


def last_iterate(*arguments):
    *_, theta = iterates(*arguments)
    return theta


def drawn_rows(random_state, n_rows, n_steps):
    return random_visits(draw_seed(random_state), n_rows)(0, n_steps)


def assert_close(actual, expected):
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=1e-9 * np.abs(expected).max(), equal_nan=False
    )


def make_data(n_rows, n_features, n_classes=2, dtype=np.float64, seed=0, density=1.0):
    """Overlapping classes, so that steps both add and skip their rows."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    X = rng.normal(size=(n_rows, n_features))
    X += 2 * rng.normal(size=(n_classes, n_features))[y] / np.sqrt(n_features)
    if dtype == np.uint8:
        X = np.clip(X * 80 + 100, 0, 255)
    return (X * (rng.random(X.shape) < density)).astype(dtype), y
