"""Seeded problems, and objectives written out in plain NumPy."""

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from hingemix import LinearSVC, LinearSVR

LOSSES = ["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]


def estimator(loss, **options):
    if loss.endswith("hinge"):
        return LinearSVC(loss=loss, **options)
    return LinearSVR(loss=loss, **{"epsilon": 0.2, **options})


def make_data(loss, n_rows=120, n_features=8, seed=0, density=1.0, n_classes=2):
    """Noisy linear data with a mean away from zero; CSR if ``density`` is below one."""
    random = np.random.default_rng(seed)
    X = random.normal(0.5, 1, (n_rows, n_features))
    X *= random.random(X.shape) < density
    signal = X @ random.normal(size=n_features)
    y = signal / (signal.std() or 1) + random.normal(0, 0.4, n_rows)
    if loss.endswith("hinge"):
        y = np.argsort(np.argsort(y + 0.3 * y**2)) * n_classes // n_rows
    return (X if density == 1 else sparse.csr_matrix(X)), y


def objective(model, X, y, weights=1.0):
    """Of a model with one row of coefficients, ours or scikit-learn's."""
    w, b = np.ravel(model.coef_), float(np.ravel(model.intercept_)[0])
    scores = X @ w + b
    if is_classifier(model):
        losses = np.maximum(0, 1 - np.where(y == model.classes_[1], 1, -1) * scores)
    else:
        losses = np.maximum(0, np.abs(y - scores) - model.epsilon)
    if model.intercept_scaling is not None:
        w = np.append(w, b / model.intercept_scaling)
    penalty = np.abs(w).sum() if getattr(model, "penalty", "l2") == "l1" else w @ w / 2
    return penalty + model.C * np.sum(weights * losses ** (1 + model.loss.startswith("squared")))
