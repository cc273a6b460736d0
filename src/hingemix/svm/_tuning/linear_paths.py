"""Fits the paths of the linear kernel with the linear solvers, a binary problem at a time."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix.svm._kernel.arithmetic import Features
from hingemix.svm._kernel.batch import INTERCEPT, STOP
from hingemix.svm._kernel.scheduler import Fit, Targets
from hingemix.svm._kernel.stopping import Stop
from hingemix.svm._linear import LinearSVC, LinearSVR
from hingemix.svm._linear.choice import Solver, Start
from hingemix.svm._linear.design import Design
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.problem import BestSoFar, SquaredNorm
from hingemix.svm._tuning.paths import Path

# Below this many stored values, threads cost more than they save.
_SMALL_DATA = 200_000
_LIMITS: dict[str | None, Stop] = {"max_iter": Stop.MAX_ITER, "max_time": Stop.MAX_TIME}


def as_linear(machine: Any) -> Any:
    """The problem of an `SVR`, or of an `SVC` for two classes, as the linear solvers take it."""
    linear: Any = LinearSVC() if is_classifier(machine) else LinearSVR()
    shared = ("C", "loss", "class_weight", "epsilon", "max_time", "n_jobs", "verbose")
    vars(linear).update({name: vars(machine)[name] for name in shared if name in vars(machine)})
    # Their `tol` is a duality gap, which must be far smaller to fix the decisions as closely.
    linear.tol = max(min(machine.tol / 100, machine.max_gap or 1), 1e-12)
    linear.max_iter = linear.max_iter if machine.max_iter == -1 else machine.max_iter
    return linear


def fit_linear_paths(
    features: Features,
    targets: Targets,
    paths: list[Path],
    workers: Workers,
    advance: Callable[[float], None],
) -> list[list[Fit]]:
    """For each path, the fit at each C, with the decisions on its fold's scored rows."""
    workers = Workers(1) if features.X.size < _SMALL_DATA else workers
    fits = []
    for path in paths:
        has_weight = np.ones(1, bool)
        if targets.n_classes:
            has_weight = np.bincount(targets.y, path.job.weights, targets.n_classes) > 0
        fits.append([Fit.unsolved(targets.sides, has_weight) for _ in path.machines])
        for fit in fits[-1]:
            fit.decisions = np.tile(fit.outcomes[:, INTERCEPT], (len(path.fold.scored), 1))

    def fit_pair(task: tuple[int, int]) -> None:
        number, pair = task
        path = paths[number]
        if not fits[number][0].outcomes[pair, STOP]:
            advance(len(path.machines))
            return
        started, weights = time.monotonic(), path.job.weights
        rows, y, lines = _binary_problem(targets, pair, weights)
        linear = as_linear(path.machines[0])
        epsilon = getattr(linear, "epsilon", 0.0)
        design, scored = (
            Design(features.values, own, features.scale, 1.0, workers)
            for own in (rows, path.fold.scored)
        )
        solver = Solver(design, SquaredNorm(True), linear._limits(), 0, lambda amount: None)
        start = None
        for machine, fit in zip(path.machines, fits[number], strict=True):
            solver.limits = linear._limits()
            found = solver.solve(
                Loss.named(linear.loss, y, machine.C * weights[rows], epsilon), start
            )
            start = Start(found.point.theta, found.own_multipliers())
            _record(fit, pair, found, lines, rows, scored.dot(found.point.theta))
            fit.seconds.append(time.monotonic() - started)
            started = time.monotonic()
            advance(1)

    # Overflow on wild data shows in the certificates.
    with single_threaded_blas(), np.errstate(all="ignore"):
        workers.map(
            fit_pair, [(k, pair) for k in range(len(paths)) for pair in range(len(targets))]
        )
    return fits


def _binary_problem(
    targets: Targets, pair: int, weights: Floats
) -> tuple[Indices, Floats, Indices]:
    """The rows, their targets, and the lines that their coefficients have in a kernel model."""
    if not targets.n_classes:
        rows = np.flatnonzero(weights)
        return rows, targets.y[rows], np.zeros(len(rows), np.int64)
    codes, (first, second) = targets.y, targets.sides[pair]
    rows = np.flatnonzero(((codes == first) | (codes == second)) & (weights > 0))
    is_first = codes[rows] == first
    return rows, np.where(is_first, 1.0, -1.0), np.where(is_first, second - 1, first)


def _record(
    fit: Fit, pair: int, found: BestSoFar, lines: Indices, rows: Indices, decisions: Floats
) -> None:
    beta, certificate = found.problem.loss.costs * found.bound.multipliers, found.certificate()
    support, intercept = beta.nonzero()[0], float(found.point.theta[-1])
    stop = Stop.CONVERGED if certificate.converged else _LIMITS.get(found.stop_reason, Stop.STALLED)
    fit.pieces.append((lines[support], rows[support], beta[support]))
    fit.outcomes[pair, : INTERCEPT + 1] = (
        *(certificate.kkt_violation, certificate.primal, certificate.dual),
        *(intercept, intercept, found.n_iter, stop, intercept),
    )
    assert fit.decisions is not None
    fit.decisions[:, pair] = decisions
