"""Fits the paths of the linear kernel with the linear solvers, a binary problem at a time."""

import math
import time
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from hingemix._compute.blocks import Block
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import OutOfTimeError, Workers, single_threaded_blas
from hingemix.svm._certificate import Certificate, relative_gap
from hingemix.svm._certify.linear import certify_checked
from hingemix.svm._kernel.arithmetic import Features
from hingemix.svm._kernel.batch import INTERCEPT, STOP
from hingemix.svm._kernel.scheduler import Fit, Targets
from hingemix.svm._kernel.stopping import Stop
from hingemix.svm._linear import LinearSVC, LinearSVR
from hingemix.svm._linear.choice import Solver, Start
from hingemix.svm._linear.design import Design, is_far, subtract_offsets
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.outcome import Magnitudes, Outcome
from hingemix.svm._linear.problem import BestSoFar, Problem, SquaredNorm
from hingemix.svm._tuning.paths import Path

# Below this many stored values, threads cost more than they save.
_SMALL_DATA = 200_000
# For a kernel model, if `max_gap` is None.
_WIDEST_GAP = 0.01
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
    *,
    are_kernel_models: bool = False,
) -> list[list[Fit]]:
    """For each path, the fit at each C, with the decisions on its fold's scored rows.

    The decisions come from the weights. A kernel model has the multipliers instead, and loses far
    more to rounding. With ``are_kernel_models``, each certificate holds for that form too.
    """
    workers = Workers(1) if features.X.size < _SMALL_DATA else workers
    fits = []
    for path in paths:
        fits.append([Fit.unsolved(targets.sides, path.job.has_weight) for _ in path.machines])
        for fit in fits[-1]:
            fit.decisions = np.tile(fit.outcomes[:, INTERCEPT], (len(path.fold.scored), 1))
    # The intercept absorbs any offset, so subtracting one leaves each problem the same.
    moved, offsets = subtract_offsets(features.values, np.arange(len(targets.y)))
    first_target = float(targets.y[0])
    target_offset = first_target * bool(not targets.n_classes and is_far(targets.y, first_target))

    def fit_pair(task: tuple[int, int]) -> None:
        number, pair = task
        path = paths[number]
        if not fits[number][0].outcomes[pair, STOP]:
            advance(len(path.machines))
            return
        started, weights = time.monotonic(), path.job.weights
        rows, y, lines = _binary_problem(targets, pair, weights)
        linear, y = as_linear(path.machines[0]), y - target_offset
        epsilon, seconds = getattr(linear, "epsilon", 0.0), linear.max_time or math.inf
        design, scored = (
            Design(moved, own, features.scale, 1.0, workers) for own in (rows, path.fold.scored)
        )
        solver = Solver(design, SquaredNorm(True), linear._limits(), 0, lambda amount: None)
        start = None
        for machine, fit in zip(path.machines, fits[number], strict=True):
            # All the pairs of one fit share its time. One that has none left stays unsolved.
            solver.limits = replace(solver.limits, deadline=started + seconds - sum(fit.seconds))
            if not solver.limits.is_overdue():
                linear.C = machine.C
                found = solver.solve(
                    Loss.named(linear.loss, y, machine.C * weights[rows], epsilon), start
                )
                theta, beta = found.point.theta, found.problem.loss.costs * found.bound.multipliers
                start = Start(theta, found.own_multipliers())
                certificate = _checked_certificate(found, linear, design, weights[rows])
                intercept = theta[-1] + target_offset
                intercept -= 0 if offsets is None else offsets @ theta[:-1]
                if are_kernel_models:
                    given = Design(features.values, rows, features.scale, 1.0, workers)
                    model = np.append(given.combine(beta)[:-1], intercept - target_offset)
                    primal = Problem(given, found.problem.loss, solver.penalty).point(model).value
                    certificate = _with_primal(certificate, primal, machine.max_gap or _WIDEST_GAP)
                support = beta.nonzero()[0]
                fit.pieces.append((lines[support], rows[support], beta[support]))
                fit.outcomes[pair, : INTERCEPT + 1] = _outcome(found, certificate, intercept)
                assert fit.decisions is not None
                fit.decisions[:, pair] = scored.dot(theta) + target_offset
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


def _checked_certificate(
    found: BestSoFar, linear: Any, design: Design, weights: Floats
) -> Certificate:
    """As in `LinearSVC`: where rounding could change the verdict, ``certify`` computes it again."""
    loss, theta = found.problem.loss, found.point.theta
    target = None if is_classifier(linear) else float(np.abs(loss.targets).max()) + loss.epsilon
    magnitudes = Magnitudes(
        *(len(design), design.most_values, math.sqrt(design.squared_norms.max()) + 1, 1.0),
        *(float(loss.costs.sum()), target, loss.is_smooth),
    )
    outcome = Outcome.of(found, magnitudes)
    if not (outcome.gap_error and np.isfinite(theta).all()):
        return outcome.widened()
    # The costs have the class weights already.
    model = copy(linear)
    vars(model).update(class_weight=None, classes_=np.array([-1.0, 1.0]))
    model.coef_, model.intercept_ = theta[None, :-1], theta[-1:]
    model._multipliers = sparse.csr_array(found.bound.multipliers[None])
    rows = Block(0, design.X[design.selection] * np.float64(design.scale), loss.targets, weights)
    try:
        with found.limits.enforced():
            return certify_checked(model, lambda function: function(rows), len(design))
    except OutOfTimeError:
        return outcome.widened()


def _with_primal(certificate: Certificate, primal: float, max_gap: float) -> Certificate:
    gap = relative_gap(primal, certificate.dual)
    converged = certificate.converged and gap <= max_gap
    return replace(certificate, primal=primal, gap=gap, converged=converged)


def _outcome(found: BestSoFar, certificate: Certificate, intercept: float) -> tuple[float, ...]:
    """A row of the kernel solver's table of outcomes, up to its intercept."""
    stop = Stop.CONVERGED if certificate.converged else _LIMITS.get(found.stop_reason, Stop.STALLED)
    objectives = certificate.kkt_violation, certificate.primal, certificate.dual
    return *objectives, intercept, intercept, found.n_iter, stop, intercept
