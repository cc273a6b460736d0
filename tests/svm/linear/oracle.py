"""The primal and the dual objective of a linear SVM in exact rational arithmetic."""

from fractions import Fraction

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

exact = np.frompyfunc(lambda value: Fraction(float(value)), 1, 1)


def exact_objectives(model, X, y, weights):
    """For each row of ``coef_``, its objective and the best bound from its multipliers."""
    X = exact(X.toarray() if sparse.issparse(X) else X)
    costs = Fraction(model.C) * exact(weights)
    if not is_classifier(model):
        return [_objectives(model, 0, X, exact(y), costs, np.zeros(len(y), int))]
    factors = exact([(model.class_weight or {}).get(label, 1) for label in y])
    binary, found = len(model.classes_) == 2, []
    for k, label in enumerate(model.classes_[1:] if binary else model.classes_):
        signs = np.where(y == label, 1, -1)
        own_costs = costs * (factors if binary else np.where(y == label, factors, 1))
        found.append(_objectives(model, k, X, exact(signs), own_costs, signs))
    return found


def _objectives(model, k, X, targets, costs, signs):
    w, b = exact(np.atleast_2d(model.coef_)[k]), Fraction(model.intercept_[k])
    epsilon, squared = Fraction(getattr(model, "epsilon", 0)), model.loss.startswith("squared")
    l1 = getattr(model, "penalty", "l2") == "l1"
    residuals = targets - X @ w - b
    errors = residuals - np.clip(residuals, -epsilon, epsilon)
    errors[signs * errors < 0] = 0
    if model.fit_intercept and model.intercept_scaling:
        constant = Fraction(model.intercept_scaling)
        X, w = np.column_stack([X, [constant] * len(X)]), np.append(w, b / constant)
    primal = (abs(w).sum() if l1 else w @ w / 2) + costs @ abs(errors) ** (2 if squared else 1)

    def dual(a):
        a = np.where(signs * a < 0, 0, a if squared else np.clip(a, -1, 1))
        if model.fit_intercept and not model.intercept_scaling:
            up, down = costs @ np.maximum(a, 0), costs @ np.maximum(-a, 0)
            if up != down:
                a = np.where((a > 0) == (up > down), a * min(up, down) / max(up, down), a)
        sums, slope = (costs * a) @ X, (costs * a) @ targets - epsilon * (costs @ abs(a))
        curvature = (costs @ a**2 / 2 if squared else 0) + (0 if l1 else sums @ sums)
        multiple = 1 / max(Fraction(1), *abs(sums)) if l1 else 1
        if slope <= 0:
            return 0
        multiple = min(multiple, slope / curvature) if curvature else multiple
        return multiple * slope - multiple**2 * curvature / 2

    candidates = [2 * errors if squared else exact(np.sign(errors))]
    if signs.any() and not np.atleast_2d(model.coef_)[k].any():
        candidates.append(np.where(errors == 0, targets, candidates[0]))
    if model._multipliers is not None:
        candidates.append(exact(model._multipliers[[k]].toarray()[0]))
    # The dual variables, cost times multiplier, as float64 holds them.
    candidates += [exact(costs * a) / costs for a in candidates]
    return primal, max(map(dual, candidates))


def exact_gap(model, X, y, weights):
    pairs = exact_objectives(model, X, y, weights)
    return max(float(1 - dual / primal) if primal else 0.0 for primal, dual in pairs)
