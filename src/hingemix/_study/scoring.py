"""How linear one-vs-rest models fare on labelled rows.

``coef`` has a row for each class, or just one, whose positive side is the second of two classes.
"""

from dataclasses import dataclass

import numpy as np

from hingemix._compute.rows import Floats, Indices, linear_scores
from hingemix._compute.threads import Workers, single_threaded_blas, spans
from hingemix._study.splits import Samples

_VALUES_PER_TASK = 1 << 18


@dataclass(frozen=True, eq=False)
class Mistakes:
    """Misclassified rows, worst first. ``margins`` are the true score less the winning one."""

    positions: Indices
    predicted: Indices
    margins: Floats


def accuracies(models: Floats, samples: Samples, workers: Workers) -> Floats:
    """The accuracy in percent of each ``coef`` in a stack of them."""
    X, columns = samples.X, np.ascontiguousarray(models.reshape(-1, models.shape[2]).T)

    def count_correct(rows: slice) -> Indices:
        # With hundreds of models, a matrix product repays widening a few rows to float64.
        scores = (X[rows].astype(np.float64, copy=False) @ columns).reshape(-1, *models.shape[:2])
        return (_class_scores(scores).argmax(axis=2) == samples.codes[rows, None]).sum(axis=0)

    rows_per_task = max(1, _VALUES_PER_TASK // max(columns.shape[1], X.size // len(samples)))
    with single_threaded_blas():
        correct = workers.map(count_correct, spans(len(samples), rows_per_task))
    return 100 * np.sum(correct, axis=0) / len(samples)


def confusions(coef: Floats, samples: Samples, workers: Workers) -> tuple[Indices, Mistakes]:
    """The counts of true (rows) against predicted (columns) classes, and the mistakes."""
    scores = _class_scores(linear_scores(samples.X, coef, workers))
    predicted = scores.argmax(axis=1)
    counts = np.zeros((scores.shape[1],) * 2, dtype=np.int64)
    np.add.at(counts, (samples.codes, predicted), 1)
    wrong = np.flatnonzero(predicted != samples.codes)
    margins = scores[wrong, samples.codes[wrong]] - scores[wrong, predicted[wrong]]
    order = np.argsort(margins, kind="stable")
    return counts, Mistakes(wrong[order], predicted[wrong[order]], margins[order])


def _class_scores(scores: Floats) -> Floats:
    """A score for each class, along the last axis. The first of two classes scores zero."""
    return np.concatenate([np.zeros_like(scores), scores], -1) if scores.shape[-1] == 1 else scores
