"""Gives each pair of classes on centres its sigmoid, from the decisions on held-out rows.

The rows fall into five folds at random. Each fold is left out of a fit that starts from the model,
and a sample of its rows is scored. If every class is large, one fold has enough rows.
"""

from dataclasses import replace

import numpy as np

from hingemix._compute.rows import Floats
from hingemix._compute.threads import spans as runs
from hingemix._progress import gap_bar
from hingemix.svm._kernel.model import OneVsOneModel, class_pairs
from hingemix.svm._kernel.probability import N_FOLDS, rising_sigmoids
from hingemix.svm._nystroem.centres import kernel_block
from hingemix.svm._nystroem.passes import Function
from hingemix.svm._nystroem.rows import Rows, TrainingRows
from hingemix.svm._nystroem.solver import Outcome, Solver, Span

# For each class. They leave an error of about 1% in a probability.
_ENOUGH_HELD_OUT_ROWS = 4000
_MOST_VALUES = 1 << 23
_ROWS_PER_BLOCK = 1024


def calibrate(
    model: OneVsOneModel,
    solver: Solver,
    rows: TrainingRows,
    sample: Rows,
    spans: list[Span],
    verbose: bool | int,
) -> tuple[OneVsOneModel, list[Outcome]]:
    """The model with its sigmoids, and how the fits of the folds ended."""
    n_classes = len(rows.counts)
    values_per_row = sample.X.size / len(sample.y) + n_classes
    size = min(N_FOLDS * _ENOUGH_HELD_OUT_ROWS, _MOST_VALUES / n_classes / values_per_row)
    scored, _, folds = rows.draw(np.full(n_classes, max(size, 10.0 * N_FOLDS)))
    counts = np.zeros((n_classes, N_FOLDS), np.int64)
    np.add.at(counts, (scored.groups, folds), 1)
    n_folds = 1 if counts[rows.counts > 0, 0].min() >= 0.9 * _ENOUGH_HELD_OUT_ROWS else N_FOLDS
    scored, folds = scored.take(folds < n_folds), folds[folds < n_folds]
    # A pair with a class that is too small for folds is calibrated on its own decisions.
    has_folds = (counts.sum(axis=1) >= N_FOLDS) & (np.count_nonzero(counts, axis=1) > 1)
    members = {span.number: np.flatnonzero(np.isin(scored.groups, span.groups)) for span in spans}
    source = solver.centres.source(scored.X)

    def decide(span: Span, function: Function, positions: np.ndarray) -> Floats:
        theta, decisions = span.parameters(function), np.empty(len(positions))
        for run in runs(len(positions), _ROWS_PER_BLOCK):
            decisions[run] = kernel_block(source, positions[run], span.columns) @ theta[:-1]
        return decisions + theta[-1]

    fitted = Function(model.sign * model.dense_coefficients, model.sign * model.intercepts)
    own = {span.number: decide(span, fitted, members[span.number]) for span in spans}
    held_out = {number: decisions.copy() for number, decisions in own.items()}
    refitted, outcomes = [span for span in spans if has_folds[span.groups].all()], []
    for fold in range(n_folds if refitted else 0):
        with gap_bar(verbose, f"Calibrating, fold {fold + 1}", solver.limits.tol) as report:
            seen = rows.without_fold(fold)
            own_sample = seen.draw(solver.sample_sizes).rows
            function, found = solver.solve(seen, own_sample, refitted, fitted, report, is_warm=True)
        outcomes += found
        for span in refitted:
            is_held = folds[members[span.number]] == fold
            held_out[span.number][is_held] = decide(span, function, members[span.number][is_held])
    positions = np.concatenate(list(members.values()))
    starts = np.cumsum([0, *map(len, members.values())])
    first = class_pairs(n_classes)[list(members), 0].repeat(np.diff(starts))
    signs, weights = (
        np.where(scored.groups[positions] == first, 1.0, -1.0),
        scored.weights[positions],
    )
    all_held_out, all_own = (np.concatenate(list(each.values())) for each in (held_out, own))
    found_sigmoids = rising_sigmoids(all_held_out, all_own, signs, weights, starts)
    slopes, offsets = np.zeros((2, len(model.intercepts)))
    slopes[list(members)], offsets[list(members)] = found_sigmoids.T
    return replace(model, slopes=slopes, offsets=offsets), outcomes
