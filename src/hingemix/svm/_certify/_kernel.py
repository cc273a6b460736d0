"""Each kernel machine's primal, dual and KKT conditions, from their definitions."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import is_classifier

from hingemix._compute.rows import Floats, Indices
from hingemix._sklearn_private import safe_indexing
from hingemix._validation import check_features, check_target, check_weights
from hingemix.svm._certificate import Certificate, relative_gap, worst_certificate
from hingemix.svm._kernel import SVC, NuSVR, OneClassSVM
from hingemix.svm._kernel.formulations import finite

_BLOCK = 2048
# How far rounding may leave a coefficient from its bound, or a sum from its total.
_SLACK = 1e-9


@dataclass(frozen=True)
class _Binary:
    """One binary model on its rows: f = Kβ + b."""

    beta: Floats
    outputs: Floats  # Kβ
    intercept: float
    weights: Floats

    @property
    def half_norm(self) -> float:
        """½‖w‖²"""
        return float(self.beta @ self.outputs) / 2


@dataclass(frozen=True)
class _Verdict:
    primal: float
    dual: float
    violation: float
    #: How far β is outside the dual's constraints, relative to its size.
    infeasibility: float
    #: False for a ν-classifier whose margin has no width, and whose decisions mean nothing.
    has_margin: bool = True


def certify_kernel(
    model: Any, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None
) -> Certificate:
    """The certificate of a fitted kernel machine."""
    if not callable(model.kernel):
        X = check_features(model, X, reset=False)
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    if n_rows != model.shape_fit_[0]:
        raise ValueError(f"The model was fitted to {model.shape_fit_[0]} rows; X has {n_rows}.")
    weights = check_weights(sample_weight, n_rows)
    coefficients = np.zeros((model.dual_coef_.shape[0], n_rows))
    coefficients[:, model.support_] = _dense(model.dual_coef_)
    if is_classifier(model):
        verdicts = _judge_pairs(model, X, check_target(model, X, y), weights, coefficients)
    else:
        outputs = _outputs(model, X, np.arange(n_rows), coefficients[0])
        binary = _Binary(coefficients[0], outputs, float(model.intercept_[0]), weights)
        if isinstance(model, OneClassSVM):
            verdicts = [_one_class(binary, model.nu)]
        else:
            verdicts = [_regression(binary, check_target(model, X, y, numeric=True), model)]
    return worst_certificate(_certificate(verdict, model) for verdict in verdicts)


def _certificate(verdict: _Verdict, model: Any) -> Certificate:
    feasible = verdict.infeasibility <= _SLACK
    # Outside its constraints, the dual objective bounds nothing.
    dual = verdict.dual if feasible else -np.inf
    gap = relative_gap(verdict.primal, dual) if feasible else np.inf
    violation = verdict.violation if feasible else max(verdict.violation, verdict.infeasibility)
    is_usable = feasible and verdict.has_margin
    converged = is_usable and violation <= model.tol and gap <= (model.max_gap or np.inf)
    is_definite_poly = model.kernel == "poly" and (model.coef0 >= 0 or model.degree <= 1)
    indefinite = not (model.kernel in ("linear", "rbf") or is_definite_poly)
    return Certificate(
        float(verdict.primal),
        float(dual),
        float(gap),
        float(violation),
        bool(converged),
        indefinite,
    )


def _judge_pairs(
    model: Any, X: Any, y: NDArray, weights: Floats, coefficients: Floats
) -> list[_Verdict]:
    if len(unknown := np.setdiff1d(y, model.classes_)):
        raise ValueError(f"y holds the class {unknown[0]}, which the model was not fitted to.")
    codes = np.searchsorted(model.classes_, y)
    weights = weights * model.class_weight_[codes]
    flip = -1.0 if len(model.classes_) == 2 else 1.0
    verdicts = []
    for pair, (first, second) in enumerate(combinations(range(len(model.classes_)), 2)):
        if not (weights[codes == first].any() and weights[codes == second].any()):
            continue
        rows = np.flatnonzero((codes == first) | (codes == second))
        signs = np.where(codes[rows] == first, 1.0, -1.0)
        beta = flip * coefficients[np.where(signs > 0, second - 1, first), rows]
        intercept = flip * float(model.intercept_[pair])
        binary = _Binary(beta, _outputs(model, X, rows, beta), intercept, weights[rows])
        if not isinstance(model, SVC):
            verdicts.append(_nu_classification(binary, signs, model.nu))
        else:
            judge = _hinge if model.loss == "hinge" else _squared_hinge
            verdicts.append(judge(replace(binary, weights=finite(model.C) * binary.weights), signs))
    return verdicts or [_Verdict(0.0, 0.0, 0.0, 0.0)]


def _hinge(binary: _Binary, signs: Floats) -> _Verdict:
    alpha, costs = signs * binary.beta, binary.weights
    slack = np.maximum(0, 1 - signs * (binary.outputs + binary.intercept))
    return _Verdict(
        binary.half_norm + float(costs @ slack),
        alpha.sum() - binary.half_norm,
        _violation(signs - binary.outputs, signs, alpha, costs, binary.intercept),
        _infeasibility(alpha, costs, binary.beta.sum()),
    )


def _squared_hinge(binary: _Binary, signs: Floats) -> _Verdict:
    alpha, costs = signs * binary.beta, binary.weights
    slack = np.maximum(0, 1 - signs * (binary.outputs + binary.intercept))
    implied_slack = np.divide(alpha, 2 * costs, out=np.zeros(len(costs)), where=costs > 0)
    limits = np.where(costs > 0, np.inf, 0.0)
    wanted = signs * (1 - implied_slack) - binary.outputs
    return _Verdict(
        binary.half_norm + costs @ slack**2,
        alpha.sum() - binary.half_norm - alpha @ implied_slack / 2,
        _violation(wanted, signs, alpha, limits, binary.intercept),
        _infeasibility(alpha, limits, binary.beta.sum()),
    )


def _nu_classification(binary: _Binary, signs: Floats, nu: float) -> _Verdict:
    # The model was divided by its margin ρ, which the constraint Σ α = νW gives back.
    budget, weights = nu * binary.weights.sum(), binary.weights
    rho = budget / np.abs(binary.beta).sum()
    alpha, outputs = rho * signs * binary.beta, rho * binary.outputs
    margins = signs * (outputs + rho * binary.intercept)
    half_norm = float(rho * binary.beta @ outputs) / 2
    # A model with no margin was not divided. The best one has the share ν of the weight inside.
    if abs(rho - 1) < _SLACK:
        rho = np.quantile(margins, nu, weights=weights, method="inverted_cdf")
    slack = np.maximum(0, rho - margins)
    return _Verdict(
        half_norm - budget * rho + weights @ slack,
        -half_norm,
        max(
            _violation(-outputs, signs, alpha * own, weights * own)
            for own in (signs > 0, signs < 0)
        ),
        _infeasibility(alpha, weights, signs @ alpha),
        has_margin=bool(rho > 0),
    )


def _one_class(binary: _Binary, nu: float) -> _Verdict:
    alpha, weights, budget = binary.beta, binary.weights, nu * binary.weights.sum()
    slack = np.maximum(0, -(binary.outputs + binary.intercept))
    return _Verdict(
        binary.half_norm + budget * binary.intercept + weights @ slack,
        -binary.half_norm,
        _violation(-binary.outputs, np.ones(len(alpha)), alpha, weights, binary.intercept),
        _infeasibility(alpha, weights, alpha.sum() - budget),
    )


def _regression(binary: _Binary, y: Floats, model: Any) -> _Verdict:
    costs, size = finite(model.C) * binary.weights, np.abs(binary.beta)
    wanted = y - binary.outputs
    errors = np.abs(wanted - binary.intercept)
    sides = [(sign * np.ones(len(y)), np.maximum(0, sign * binary.beta)) for sign in (1, -1)]
    infeasibility = _infeasibility(size, costs, binary.beta.sum())
    dual = float(y @ binary.beta) - binary.half_norm
    if isinstance(model, NuSVR):
        # The best tube leaves the share ν of the weight outside it.
        budget = model.nu * costs.sum()
        epsilon = np.quantile(errors, 1 - model.nu, weights=costs, method="inverted_cdf")
        primal = binary.half_norm + budget * epsilon + costs @ np.maximum(0, errors - epsilon)
        violation = max(_violation(wanted, signs, alpha, costs) for signs, alpha in sides)
        return _Verdict(primal, dual, violation, max(infeasibility, size.sum() / budget - 1))
    signs, alpha = np.concatenate(sides, axis=1)
    wanted = np.tile(wanted, 2) - signs * model.epsilon
    return _Verdict(
        binary.half_norm + costs @ np.maximum(0, errors - model.epsilon),
        dual - model.epsilon * size.sum(),
        _violation(wanted, signs, alpha, np.tile(costs, 2), binary.intercept),
        infeasibility,
    )


def _violation(
    wanted: Floats, signs: Floats, alpha: Floats, limits: Floats, intercept: float | None = None
) -> float:
    """LIBSVM's measure. ``wanted`` is the intercept that would put each row on its margin."""
    can_grow, can_shrink = alpha < limits * (1 - 1e-12), alpha > 0
    at_least = wanted[np.where(signs > 0, can_grow, can_shrink)].max(initial=-np.inf)
    at_most = wanted[np.where(signs > 0, can_shrink, can_grow)].min(initial=np.inf)
    if intercept is None:
        return max(0.0, at_least - at_most)
    return max(0.0, at_least - at_most, at_least - intercept, intercept - at_most)


def _infeasibility(alpha: Floats, limits: Floats, imbalance: float) -> float:
    outside = max(0.0, -alpha.min(), (alpha - limits).max(), abs(imbalance))
    return outside / np.abs(alpha).sum() if alpha.any() else outside


def _outputs(model: Any, X: Any, rows: Indices, beta: Floats) -> Floats:
    support, outputs = np.flatnonzero(beta), np.zeros(len(rows))
    for first in range(0, len(support), _BLOCK):
        columns = support[first : first + _BLOCK]
        for start in range(0, len(rows), _BLOCK):
            block = _kernel_block(model, X, rows[start : start + _BLOCK], rows[columns])
            outputs[start : start + _BLOCK] += block @ beta[columns]
    return outputs


def _kernel_block(model: Any, X: Any, rows: Indices, columns: Indices) -> Floats:
    if callable(model.kernel):
        return _dense(model.kernel(safe_indexing(X, rows), safe_indexing(X, columns)))
    if model.kernel == "precomputed":
        return _dense(X[np.ix_(rows, columns)])
    A, B = X[rows].astype(np.float64), X[columns].astype(np.float64)
    if model.kernel == "rbf":
        return np.exp(-model._gamma * _squared_distances(A, B))
    products = _dense(A @ B.T)
    if model.kernel == "linear":
        return products
    products = model._gamma * products + model.coef0
    return np.tanh(products) if model.kernel == "sigmoid" else products**model.degree


def _squared_distances(A: Any, B: Any) -> Floats:
    if sparse.issparse(A):
        A, B = sparse.csr_array(A), sparse.csr_array(B)
    else:
        centre = np.median(B[:65], axis=0)
        A, B = A - centre, B - centre
    lengths = np.add.outer((A * A).sum(axis=1), (B * B).sum(axis=1))
    distances = lengths - 2 * _dense(A @ B.T)
    return np.where(distances > 1e-15 * lengths, distances, 0.0)


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=np.float64)
