"""Records the model and its objective at log-spaced steps of a run."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from hingemix._compute.rows import Floats
from hingemix._compute.threads import single_threaded_blas, spans
from hingemix.svm._pegasos.solver import Solver

_VALUES_PER_TASK = 1 << 18


def run_recording(
    solver: Solver, n_steps: int, n_points: int, advance: Callable[[float], None]
) -> dict[str, np.ndarray]:
    """Run all the steps and return the curve. The clock runs only while steps are taken."""
    steps = _log_spaced(n_steps, n_points)
    n_problems, n_features = len(solver.problems.positives), solver.X.shape[1]
    coef = np.empty((len(steps), n_problems, n_features))
    intercept, seconds = np.empty((len(steps), n_problems)), np.empty(len(steps))
    for point, stop in enumerate(steps.tolist()):
        started = perf_counter()
        solver.run_to(stop, advance)
        seconds[point] = perf_counter() - started
        coef[point], intercept[point] = solver.model()
    return {
        "steps": steps,
        "seconds": seconds.cumsum(),
        "objective": _objectives(solver, coef, intercept).mean(axis=1),
        "coef": coef,
        "intercept": intercept,
    }


def _log_spaced(n_steps: int, n_points: int) -> np.ndarray:
    """Distinct steps that end with the last; where a geometric series would repeat, 1, 2, 3..."""
    n_points = min(n_points, n_steps)
    steps = np.geomspace(n_steps, 1, n_points)[::-1].round().astype(np.int64)
    return np.maximum(steps, np.arange(1, n_points + 1))


def _objectives(solver: Solver, coef: Floats, intercept: Floats) -> Floats:
    """The objective of each recorded model of each problem, from one pass over the rows."""
    problems, X = solver.problems, solver.X
    columns = np.ascontiguousarray(coef.reshape(intercept.size, -1).T) * solver.unit
    weights = np.ones(X.shape[0]) if problems.weights is None else problems.weights

    def total_loss(rows: slice) -> Floats:
        scores = (X[rows].astype(np.float64, copy=False) @ columns).reshape(-1, *intercept.shape)
        signs = np.where(problems.codes[rows, None] == problems.positives, 1.0, -1.0)
        losses = np.maximum(0, 1 - signs[:, None] * (scores + intercept))
        return np.tensordot(weights[rows], losses, 1)

    rows_per_task = max(1, _VALUES_PER_TASK // max(intercept.size, X.size // X.shape[0]))
    with single_threaded_blas():
        loss = np.sum(solver.workers.map(total_loss, spans(X.shape[0], rows_per_task)), axis=0)
    squares = np.einsum("pkj,pkj->pk", coef, coef) + (intercept / (problems.constant or 1)) ** 2
    return loss / X.shape[0] + problems.lamda / 2 * squares
