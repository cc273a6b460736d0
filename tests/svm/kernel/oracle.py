"""Kernels, decisions and duality gaps from their definitions, in extended precision.

Distances come from direct differences. Only a model's public attributes are read.
"""

from itertools import combinations

import numpy as np
from scipy import sparse


def wide(matrix):
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, np.longdouble)


def exact_kernel(A, B, name, gamma, coef0, degree):
    A, B = wide(A), wide(B)
    if name == "rbf":
        return np.exp(-gamma * np.square(A[:, None] - B).sum(axis=2))
    base = gamma * (A @ B.T) + coef0
    return A @ B.T if name == "linear" else base**degree if name == "poly" else np.tanh(base)


def binary_models(model):
    """Each binary problem's classes, coefficients of all support vectors, and intercept."""
    coefficients, intercepts = wide(model.dual_coef_), wide(model.intercept_)
    if not hasattr(model, "classes_"):
        return [(None, coefficients[0], intercepts[0])]
    if len(model.classes_) == 2:
        return [(model.classes_[::-1], coefficients[0], intercepts[0])]
    owner = np.repeat(np.arange(len(model.classes_)), model.n_support_)
    pairs = combinations(range(len(model.classes_)), 2)
    return [
        (
            model.classes_[[i, j]],
            coefficients[j - 1] * (owner == i) + coefficients[i] * (owner == j),
            b,
        )
        for (i, j), b in zip(pairs, intercepts, strict=True)
    ]


def kernel_with_support(model, X):
    parameters = (model.kernel, model._gamma, model.coef0, model.degree)
    return exact_kernel(X, model.support_vectors_, *parameters)


def exact_decisions(model, X):
    """A column for each binary problem, and the size of the terms that add up to each decision."""
    K = kernel_with_support(model, X)
    _, coefficients, intercepts = map(np.array, zip(*binary_models(model), strict=True))
    return K @ coefficients.T + intercepts, np.abs(K) @ np.abs(coefficients.T) + np.abs(intercepts)


def exact_gap(model, X, y, weights):
    """The widest relative duality gap of the model's binary problems."""
    K, gaps = kernel_with_support(model, X), [0.0]
    if hasattr(model, "classes_"):
        weights = weights * model.class_weight_[np.searchsorted(model.classes_, y)]
    for classes, beta, intercept in binary_models(model):
        outputs = K @ beta
        norm = beta @ outputs[model.support_]
        if classes is None:
            primal, dual = _one_problem(model, y, weights, beta, outputs, intercept, norm)
        else:
            signs = 1.0 * (y == classes[0]) - (y == classes[1])
            if not (weights[signs > 0].any() and weights[signs < 0].any()):
                continue
            margins = signs * (outputs + intercept)
            primal, dual = _pair(model, weights * np.abs(signs), beta, margins, norm)
        gaps.append(float((primal - dual) / (max(abs(primal), abs(dual)) or 1)))
    return max(gaps)


def _pair(model, weights, beta, margins, norm):
    slack, total = np.maximum(0, 1 - margins), np.abs(beta).sum()
    if hasattr(model, "nu"):
        # The model was divided by its margin ρ, and its multipliers added up to νW before that.
        budget = model.nu * weights.sum()
        rho = budget / total
        return rho**2 * norm / 2 + rho * (weights @ slack - budget), -(rho**2) * norm / 2
    costs = model.C * weights
    if model.loss == "hinge":
        return norm / 2 + costs @ slack, total - norm / 2
    own = costs[model.support_][beta != 0]
    return norm / 2 + costs @ slack**2, total - norm / 2 - (beta[beta != 0] ** 2 / own).sum() / 4


def _one_problem(model, y, weights, beta, outputs, intercept, norm):
    if y is None:
        slack = np.maximum(0, -(outputs + intercept))
        return norm / 2 + model.nu * weights.sum() * intercept + weights @ slack, -norm / 2
    centred, costs = wide(y) - intercept, model.C * weights
    errors, dual = np.abs(centred - outputs), centred[model.support_] @ beta - norm / 2
    if hasattr(model, "epsilon"):
        loss = costs @ np.maximum(0, errors - model.epsilon)
        return norm / 2 + loss, dual - model.epsilon * np.abs(beta).sum()
    tubes = np.append(errors, 0)
    losses = model.nu * costs.sum() * tubes + np.maximum(0, errors - tubes[:, None]) @ costs
    return norm / 2 + losses.min(), dual
