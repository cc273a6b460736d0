"""The primal and the dual of a kernel machine on centres, from their definitions.

Row i asks that σᵢ f(xᵢ) ≥ tᵢ: in classification σ is its sign and t is 1, and in regression it asks
twice, with σ = ±1 and t = ±y − ε. Let K be the centres' kernel matrix, and k(x) their kernel at x.

    primal = ½ βᵀKβ + Σ cᵢ max(0, tᵢ − σᵢ f(xᵢ))²
    dual = Σ (αᵢ tᵢ − αᵢ² / 4cᵢ) − ½ vᵀK⁺v,  where v = Σ σᵢ αᵢ k(xᵢ), α ≥ 0 and Σ σᵢ αᵢ = 0

The multipliers are the slopes of the losses. Those of one sign are scaled down to meet the sum.
"""

from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import lapack, solve_triangular
from sklearn.base import is_classifier

from hingemix._compute.blocks import Block, comes_in_blocks
from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.threads import Workers, spans
from hingemix._streaming import block_weights, check_blocks, load_together
from hingemix._validation import check_features, check_matrix, check_target, check_weights
from hingemix.svm._certificate import Certificate, relative_gap, worst_certificate
from hingemix.svm._certify.kernel import kernel_block

_ROWS_PER_BLOCK = 1024
# A centre with no coefficient counts as spanned by the others, up to this share of its length².
_SPANNED = 1e-7


class _Binary(NamedTuple):
    """One binary model. A pair's decision favours its first class."""

    classes: tuple[int, ...]
    centres: Indices
    beta: Floats
    intercept: float


def certify_on_centres(
    model: Any, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None
) -> Certificate:
    """The certificate of a fitted ``NystroemSVC`` or ``NystroemSVR`` on these data."""
    problems = _problems(model)
    add_rows = partial(_add_rows, model, problems)
    if comes_in_blocks(X):
        with Workers(model.n_jobs) as workers:
            sums = check_blocks(model, X, y, sample_weight, workers, reset=False).sum(add_rows)
    else:
        X, y, sample_weight = load_together(X, y, sample_weight)
        X = check_features(model, X, reset=False)
        sums = add_rows(Block(0, X, y, check_weights(sample_weight, X.shape[0])))
    return worst_certificate(map(partial(_certificate, model), problems, sums))


def _problems(model: Any) -> list[_Binary]:
    fitted = model._model
    beta, owners = fitted.dense_coefficients, np.arange(len(fitted.counts)).repeat(fitted.counts)
    if not is_classifier(model):
        return [_Binary((), np.arange(len(owners)), beta[0], fitted.intercepts[0])]
    flip, problems = -1.0 if len(fitted.counts) == 2 else 1.0, []
    for pair, (first, second) in enumerate(combinations(range(len(fitted.counts)), 2)):
        if fitted.has_weight[[first, second]].all():
            own = np.flatnonzero((owners == first) | (owners == second))
            signed = flip * beta[np.where(owners[own] == first, second - 1, first), own]
            problems.append(_Binary((first, second), own, signed, flip * fitted.intercepts[pair]))
    return problems


def _kernel(model: Any, X: Matrix, centres: Matrix) -> Floats:
    if not centres.shape[0]:
        return np.empty((X.shape[0], 0))
    is_sparse = sparse.issparse(X) or sparse.issparse(centres)
    parts = [sparse.csr_array(part) if is_sparse else part for part in (X, centres)]
    both = sparse.vstack(parts, "csr") if is_sparse else np.vstack(parts)
    rows, columns = np.split(np.arange(both.shape[0]), [X.shape[0]])
    return kernel_block(model._model.kernel, both, rows, columns, np.float64)[0]


def _add_rows(model: Any, problems: list[_Binary], block: Block) -> tuple[Floats, ...]:
    """For each problem and sign: Σ α k(x), followed by Σ α, Σ α t and the loss."""
    X, costs = check_matrix(block.X), model.C * block_weights(block)
    y = check_target(model, X, block.y, numeric=not is_classifier(model))
    if is_classifier(model):
        if len(unknown := np.setdiff1d(y, model.classes_)):
            raise ValueError(f"y holds the class {unknown[0]}, which the model was not fitted to.")
        y = model.classes_.searchsorted(y)
        costs *= model.class_weight_[y]
    sums = tuple(np.zeros((2, len(problem.centres) + 3)) for problem in problems)
    for run in spans(len(y), _ROWS_PER_BLOCK):
        kernel = _kernel(model, X[run], model._model.vectors)
        for problem, total in zip(problems, sums, strict=True):
            for side, sign in enumerate((1, -1)):
                # The multipliers add up to zero, so the intercept can be taken from the targets.
                if problem.classes:
                    rows = np.flatnonzero(y[run] == problem.classes[side])
                    t = np.full(len(rows), 1 - sign * problem.intercept)
                else:
                    rows = np.arange(len(kernel))
                    t = sign * (y[run] - problem.intercept) - model.epsilon
                own = kernel[np.ix_(rows, problem.centres)]
                excess = np.maximum(0, t - sign * (own @ problem.beta))
                alpha = 2 * costs[run][rows] * excess
                total[side] += np.append(alpha @ own, [alpha.sum(), alpha @ t, alpha @ excess / 2])
    return sums


def _certificate(model: Any, problem: _Binary, sums: Floats) -> Certificate:
    centres = model._model.vectors[problem.centres]
    K, pulls, (totals, gains, losses) = _kernel(model, centres, centres), sums[:, :-3], sums.T[-3:]
    primal = problem.beta @ K @ problem.beta / 2 + losses.sum()
    scales = np.array([totals.min() / total if total else 1.0 for total in totals])
    v = scales[0] * pulls[0] - scales[1] * pulls[1]
    # α = 0 is feasible too, and its dual objective is zero.
    dual = max(0.0, scales @ gains - scales**2 @ losses - _squared_length(K, v, problem.beta) / 2)
    gradient = np.append(K @ problem.beta - pulls[0] + pulls[1], totals[1] - totals[0])
    gap = float(relative_gap(primal, dual))
    violation = float(np.abs(gradient).max())
    return Certificate(
        float(primal), float(dual), gap, violation, gap <= model.tol, restricted=True
    )


def _squared_length(K: Floats, v: Floats, beta: Floats) -> float:
    """vᵀK⁺v, by elimination: first the centres that have a coefficient, and then the others."""
    diagonal = K.diagonal()
    lengths = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    K, v, total = K / np.outer(lengths, lengths), v / lengths, 0.0
    for own, least in ((np.flatnonzero(beta), 1e-13), (np.flatnonzero(beta == 0), _SPANNED)):
        if not K.diagonal()[own].max(initial=0) > least:
            continue
        factor, order, rank, _ = lapack.dpstrf(K[np.ix_(own, own)], tol=least, lower=1)
        pivots = own[order[:rank] - 1]
        solved = solve_triangular(factor[:rank, :rank], np.c_[K[pivots], v[pivots]], lower=True)
        features, u = solved[:, :-1], solved[:, -1]
        K, v, total = K - features.T @ features, v - u @ features, total + u @ u
    return total
