"""Each kernel machine's primal, dual and KKT conditions, from their definitions.

Distances come from direct differences wherever products could cancel. If the rounding of float64
could still matter to the result, everything is computed again in NumPy's extended precision.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier

from hingemix._compute.rows import Floats, Indices
from hingemix._sklearn_private import safe_indexing
from hingemix._validation import check_features, check_target, check_weights
from hingemix.svm._certificate import Certificate, relative_gap, worst_certificate
from hingemix.svm._kernel import SVC, NuSVR, OneClassSVM
from hingemix.svm._kernel.formulations import finite
from hingemix.svm._kernel.kernels import Kernel

_BLOCK = 1024
# With more features, only those take direct differences in which γ x² can exceed the second number.
_MOST_DIRECT_FEATURES, _LARGE_EXPONENT = 64, 16.0
_OF_PRODUCTS = {
    "linear": lambda products, kernel: products,
    "poly": lambda products, kernel: (kernel.gamma * products + kernel.coef0) ** kernel.degree,
    "sigmoid": lambda products, kernel: np.tanh(kernel.gamma * products + kernel.coef0),
}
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
class _Objectives:
    primal: float
    dual: float
    violation: float
    #: How far β is outside the dual's constraints, relative to its size.
    infeasibility: float
    #: False for a ν-classifier whose margin has no width, and whose decisions mean nothing.
    has_margin: bool = True
    #: The model's decisions are multiplied by this in the problem that was solved.
    unit: float = 1.0


def certify_kernel(
    model: Any, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None
) -> Certificate:
    """The certificate of a fitted kernel machine."""
    if not callable(model._model.kernel):
        X = check_features(model, X, reset=False)
    X = X.tocsr() if sparse.issparse(X) else X
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    if n_rows != model.shape_fit_[0]:
        raise ValueError(f"The model was fitted to {model.shape_fit_[0]} rows; X has {n_rows}.")
    weights = check_weights(sample_weight, n_rows)
    coefficients = np.zeros((model.dual_coef_.shape[0], n_rows))
    coefficients[:, model.support_] = _dense(model.dual_coef_)
    if is_classifier(model):
        problems = _of_pairs(model, X, check_target(model, X, y), weights, coefficients)
    else:
        if isinstance(model, OneClassSVM):
            evaluate: Callable = partial(_one_class, nu=model.nu)
        else:
            evaluate = partial(_regression, y=check_target(model, X, y, numeric=True), model=model)
            weights = finite(model.C) * weights
        binary = _Binary(coefficients[0], np.empty(0), float(model.intercept_[0]), weights)
        problems = [_evaluate(model, X, np.arange(n_rows), binary, evaluate)]
    return worst_certificate(_certificate(found, model) for found in problems)


def _evaluate(
    model: Any, X: Any, rows: Indices, binary: _Binary, evaluate: Callable[[_Binary], _Objectives]
) -> _Objectives:
    """``binary`` lacks its outputs, which are computed here as exactly as the result needs."""
    kernel = model._model.kernel
    outputs, size = _outputs(kernel, X, rows, binary.beta, np.float64)
    found = evaluate(replace(binary, outputs=outputs))
    error = 64 * np.finfo(np.float64).eps * size * found.unit
    objective = max(abs(found.primal), abs(found.dual))
    if error <= model.tol / 100 and error * binary.weights.sum() <= 1e-4 * objective:
        return found
    return evaluate(
        replace(binary, outputs=_outputs(kernel, X, rows, binary.beta, np.longdouble)[0])
    )


def _certificate(found: _Objectives, model: Any) -> Certificate:
    feasible = found.infeasibility <= _SLACK
    # Outside its constraints, the dual objective bounds nothing.
    dual = found.dual if feasible else -np.inf
    gap = relative_gap(found.primal, dual) if feasible else np.inf
    violation = found.violation if feasible else max(found.violation, found.infeasibility)
    is_usable = feasible and found.has_margin
    converged = is_usable and violation <= model.tol and gap <= (model.max_gap or np.inf)
    kernel = model._model.kernel
    indefinite = not (isinstance(kernel, Kernel) and kernel.definition.is_definite(kernel))
    return Certificate(
        float(found.primal),
        float(dual),
        float(gap),
        float(violation),
        bool(converged),
        indefinite,
    )


def _of_pairs(
    model: Any, X: Any, y: NDArray, weights: Floats, coefficients: Floats
) -> list[_Objectives]:
    if len(unknown := np.setdiff1d(y, model.classes_)):
        raise ValueError(f"y holds the class {unknown[0]}, which the model was not fitted to.")
    codes = np.searchsorted(model.classes_, y)
    weights = weights * model.class_weight_[codes]
    flip = -1.0 if len(model.classes_) == 2 else 1.0
    problems = []
    for pair, (first, second) in enumerate(combinations(range(len(model.classes_)), 2)):
        if not (weights[codes == first].any() and weights[codes == second].any()):
            continue
        rows = np.flatnonzero((codes == first) | (codes == second))
        signs = np.where(codes[rows] == first, 1.0, -1.0)
        beta = flip * coefficients[np.where(signs > 0, second - 1, first), rows]
        intercept = flip * float(model.intercept_[pair])
        if isinstance(model, SVC):
            loss = _hinge if model.loss == "hinge" else _squared_hinge
            evaluate, costs = partial(loss, signs=signs), finite(model.C) * weights[rows]
        else:
            evaluate, costs = partial(_nu_classification, signs=signs, nu=model.nu), weights[rows]
        problems.append(
            _evaluate(model, X, rows, _Binary(beta, np.empty(0), intercept, costs), evaluate)
        )
    return problems or [_Objectives(0.0, 0.0, 0.0, 0.0)]


def _hinge(binary: _Binary, signs: Floats) -> _Objectives:
    alpha, costs = signs * binary.beta, binary.weights
    slack = np.maximum(0, 1 - signs * (binary.outputs + binary.intercept))
    return _Objectives(
        binary.half_norm + float(costs @ slack),
        alpha.sum() - binary.half_norm,
        _violation(signs - binary.outputs, signs, alpha, costs, binary.intercept),
        _infeasibility(alpha, costs, binary.beta.sum()),
    )


def _squared_hinge(binary: _Binary, signs: Floats) -> _Objectives:
    alpha, costs = signs * binary.beta, binary.weights
    slack = np.maximum(0, 1 - signs * (binary.outputs + binary.intercept))
    implied_slack = np.divide(alpha, 2 * costs, out=np.zeros(len(costs)), where=costs > 0)
    limits = np.where(costs > 0, np.inf, 0.0)
    wanted = signs * (1 - implied_slack) - binary.outputs
    return _Objectives(
        binary.half_norm + costs @ slack**2,
        alpha.sum() - binary.half_norm - alpha @ implied_slack / 2,
        _violation(wanted, signs, alpha, limits, binary.intercept),
        _infeasibility(alpha, limits, binary.beta.sum()),
    )


def _nu_classification(binary: _Binary, signs: Floats, nu: float) -> _Objectives:
    # The model was divided by its margin ρ, which the constraint Σ α = νW gives back.
    budget, weights = nu * binary.weights.sum(), binary.weights
    if not binary.beta.any():
        return _Objectives(0.0, 0.0, 0.0, np.inf)
    unit = rho = budget / np.abs(binary.beta).sum()
    alpha, outputs = rho * signs * binary.beta, rho * binary.outputs
    margins = signs * (outputs + rho * binary.intercept)
    half_norm = float(rho * binary.beta @ outputs) / 2
    # A model with no margin was not divided. The best one has the share ν of the weight inside.
    if abs(rho - 1) < _SLACK:
        rho = np.quantile(margins, nu, weights=weights, method="inverted_cdf")
    slack = np.maximum(0, rho - margins)
    return _Objectives(
        half_norm - budget * rho + weights @ slack,
        -half_norm,
        max(
            _violation(-outputs, signs, alpha * own, weights * own)
            for own in (signs > 0, signs < 0)
        ),
        _infeasibility(alpha, weights, signs @ alpha),
        has_margin=bool(rho > 0),
        unit=unit,
    )


def _one_class(binary: _Binary, nu: float) -> _Objectives:
    alpha, weights, budget = binary.beta, binary.weights, nu * binary.weights.sum()
    slack = np.maximum(0, -(binary.outputs + binary.intercept))
    return _Objectives(
        binary.half_norm + budget * binary.intercept + weights @ slack,
        -binary.half_norm,
        _violation(-binary.outputs, np.ones(len(alpha)), alpha, weights, binary.intercept),
        _infeasibility(alpha, weights, alpha.sum() - budget),
    )


def _regression(binary: _Binary, y: Floats, model: Any) -> _Objectives:
    # The multipliers add up to zero, so the intercept can be taken from the targets. Targets far
    # from zero would otherwise lose their digits.
    costs, size, y = binary.weights, np.abs(binary.beta), y - binary.intercept
    wanted = y - binary.outputs
    errors = np.abs(wanted)
    sides = [(sign * np.ones(len(y)), np.maximum(0, sign * binary.beta)) for sign in (1, -1)]
    infeasibility = _infeasibility(size, costs, binary.beta.sum())
    dual = float(y @ binary.beta) - binary.half_norm
    if isinstance(model, NuSVR):
        # The best tube leaves the share ν of the weight outside it.
        budget = model.nu * costs.sum()
        # Each β is the difference of two multipliers, and has their rounding.
        imbalance = max(0.0, abs(binary.beta.sum()) - _SLACK / 100 * budget)
        infeasibility = _infeasibility(size, costs, imbalance)
        epsilon = np.quantile(errors, 1 - model.nu, weights=costs, method="inverted_cdf")
        primal = binary.half_norm + budget * epsilon + costs @ np.maximum(0, errors - epsilon)
        violation = max(_violation(wanted, signs, alpha, costs) for signs, alpha in sides)
        return _Objectives(primal, dual, violation, max(infeasibility, size.sum() / budget - 1))
    signs, alpha = np.concatenate(sides, axis=1)
    wanted = np.tile(wanted, 2) - signs * model.epsilon
    return _Objectives(
        binary.half_norm + costs @ np.maximum(0, errors - model.epsilon),
        dual - model.epsilon * size.sum(),
        _violation(wanted, signs, alpha, np.tile(costs, 2), 0.0),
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


def _outputs(kernel: Any, X: Any, rows: Indices, beta: Floats, real: Any) -> tuple[Floats, float]:
    """Kβ in the type ``real``, and the size of the numbers whose rounding reaches it."""
    support, outputs, sizes = np.flatnonzero(beta), np.zeros(len(rows), real), np.zeros(len(rows))
    for first in range(0, len(support), _BLOCK):
        columns = support[first : first + _BLOCK]
        for start in range(0, len(rows), _BLOCK):
            run = slice(start, start + _BLOCK)
            block, size = kernel_block(kernel, X, rows[run], rows[columns], real)
            outputs[run] += block @ beta[columns].astype(real)
            sizes[run] += float(size) * np.abs(beta[columns]).sum()
    return outputs, float(sizes.max())


def kernel_block(
    kernel: Any, X: Any, rows: Indices, columns: Indices, real: Any
) -> tuple[Floats, float]:
    """The kernel's values, and the size of the numbers whose rounding reaches them."""
    if callable(kernel) or isinstance(kernel, str):
        block = _dense(
            kernel(safe_indexing(X, rows), safe_indexing(X, columns))
            if callable(kernel)
            else X[np.ix_(rows, columns)]
        )
        return block.astype(real), np.abs(block).max()
    A, B = X[rows].astype(real), X[columns].astype(real)
    A, B = (sparse.csr_array(M) if sparse.issparse(M) else M for M in (A, B))
    if kernel.name == "rbf":
        distances, longest = _squared_distances(A, B, kernel.gamma)
        return np.exp(-kernel.gamma * distances), 1 + kernel.gamma * longest
    if kernel.name not in _OF_PRODUCTS:
        raise ValueError(f"certify has no formula for the kernel {kernel.name!r}.")
    largest = np.sqrt((A * A).sum(axis=1).max()) * np.sqrt((B * B).sum(axis=1).max())
    if kernel.name != "linear":
        largest = kernel.gamma * largest + abs(kernel.coef0)
    size = kernel.degree * largest**kernel.degree + 1 if kernel.name == "poly" else largest
    return _OF_PRODUCTS[kernel.name](_product(A, B), kernel), size


def _squared_distances(A: Any, B: Any, gamma: float) -> tuple[Floats, float]:
    """Also gives the largest squared length that went through ‖x‖² + ‖z‖² − 2x·z."""
    if A.shape[1] <= _MOST_DIRECT_FEATURES:
        return _by_differences(*(M.toarray() if sparse.issparse(M) else M for M in (A, B))), 0.0
    if sparse.issparse(A):
        large = np.union1d(*(M.indices[gamma * M.data**2 > _LARGE_EXPONENT] for M in (A, B)))
        direct = (
            _by_differences(A[:, large].toarray(), B[:, large].toarray()) if len(large) else 0.0
        )
        for M in (A, B):
            M.data[np.isin(M.indices, large)] = 0
    else:
        centre = B[len(B) // 2]
        is_large = gamma * np.square(np.vstack([A, B]) - centre).max(axis=0) > _LARGE_EXPONENT
        direct = _by_differences(A[:, is_large], B[:, is_large]) if is_large.any() else 0.0
        A, B = (A - centre) * ~is_large, (B - centre) * ~is_large
    lengths = np.add.outer((A * A).sum(axis=1), (B * B).sum(axis=1))
    return direct + np.maximum(lengths - 2 * _product(A, B), 0), lengths.max()


def _by_differences(A: Floats, B: Floats) -> Any:
    if A.dtype == np.float64:
        return cdist(A, B, "sqeuclidean")
    return sum(np.square(np.subtract.outer(a, b)) for a, b in zip(A.T, B.T, strict=True))


def _product(A: Any, B: Any) -> Floats:
    return (A @ B.T).toarray() if sparse.issparse(A) else A @ B.T


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=np.float64)
