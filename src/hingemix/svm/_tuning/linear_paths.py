"""Fits every path of the linear kernel with the linear solvers, a pair of classes at a time."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hingemix._compute.kernel_features import Features
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix.svm._kernel.classifiers import SVC
from hingemix.svm._kernel.fitting import BinaryFit, deadline_after
from hingemix.svm._kernel.one_vs_one import class_pairs
from hingemix.svm._linear import LinearSVC
from hingemix.svm._linear.choice import Solver, Start
from hingemix.svm._linear.design import Design
from hingemix.svm._linear.limits import Limits
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.problem import BestSoFar, SquaredNorm
from hingemix.svm._tuning.folds import Path

# Below this many stored values, threads cost more than they save.
_SMALL_DATA = 200_000


def linear_twin(machine: SVC) -> LinearSVC:
    """The machine's problem for two classes, as the linear solvers take it."""
    shared: Any = ("C", "loss", "class_weight", "max_time", "n_jobs", "verbose")
    twin = LinearSVC(**{name: getattr(machine, name) for name in shared})
    # Their `tol` is a duality gap, which must be far smaller to pin the decisions as closely.
    twin.tol = max(min(machine.tol / 100, machine.max_gap or 1), 1e-12)
    twin.max_iter = twin.max_iter if machine.max_iter == -1 else machine.max_iter
    return twin


def fit_linear_paths(
    features: Features,
    codes: Indices,
    paths: list[Path],
    workers: Workers,
    advance: Callable[[float], None],
) -> None:
    """Fill in the trials of every path."""
    pairs = class_pairs(len(paths[0].fold.machine.classes_))
    workers = Workers(1) if features.X.size < _SMALL_DATA else workers
    for path in paths:
        for trial in path.trials.values():
            trial.decisions = np.empty((len(path.fold.scored), len(pairs)))

    def fit_pair(task: tuple[Path, int]) -> None:
        path, pair = task
        started, fold = time.perf_counter(), path.fold
        scored = Design(features.values, fold.scored, features.scale, 1.0, workers)
        steps = _climb(features, codes, path, pair, workers)
        for trial, (fit, theta) in zip(path.trials.values(), steps, strict=True):
            assert trial.decisions is not None
            trial.fits[pair] = fit
            trial.decisions[:, pair] = fold.machine._layout_sign * scored.dot(theta)
            trial.seconds.append(time.perf_counter() - started)
            started = time.perf_counter()
            advance(1)

    # Overflow on wild data shows in the certificates.
    with single_threaded_blas(), np.errstate(all="ignore"):
        workers.map(fit_pair, [(path, pair) for path in paths for pair in range(len(pairs))])


def _climb(
    features: Features, codes: Indices, path: Path, pair: int, workers: Workers
) -> Iterator[tuple[BinaryFit, Floats]]:
    """The fit at each C, with its weights and intercept."""
    machine, weights = path.fold.machine, path.fold.weights
    if (constant := machine._walkover(pair)) is not None:
        theta = np.append(np.zeros(features.X.shape[1]), constant.intercept)
        yield from ((constant, theta) for _ in path.trials)
        return
    first, second = class_pairs(len(machine.classes_))[pair]
    rows = np.flatnonzero(((codes == first) | (codes == second)) & (weights > 0))
    signs, twin = np.where(codes[rows] == first, 1.0, -1.0), linear_twin(machine)
    design = Design(features.values, rows, features.scale, 1.0, workers)
    solver = Solver(design, SquaredNorm(True), twin._limits(), 0, lambda amount: None)
    start = None
    for C in path.trials:
        solver.limits = Limits(twin.tol, twin.max_iter, deadline_after(twin.max_time))
        record = solver.solve(Loss.named(machine.loss, signs, C * weights[rows]), start)
        start = Start(record.point.theta, record.own_multipliers())
        yield _as_kernel_fit(record, rows), record.point.theta


def _as_kernel_fit(record: BestSoFar, rows: Indices) -> BinaryFit:
    beta = record.problem.loss.costs * record.bound.multipliers
    support, reason = beta.nonzero()[0], record.stop_reason
    return BinaryFit(
        rows[support],
        beta[support],
        float(record.point.theta[-1]),
        record.certificate(),
        record.n_iter,
        reason if reason in ("max_iter", "max_time") else None,
    )
