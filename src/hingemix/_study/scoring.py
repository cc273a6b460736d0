"""How linear one-vs-rest models fare on labelled rows.

``coef`` has a row for each class, or just one, whose positive side is the second of two classes.
"""

from dataclasses import dataclass

import numpy as np

from hingemix._compute.rows import Floats, Indices, linear_scores
from hingemix._compute.threads import Workers, spans
from hingemix._study.splits import Samples

_SCORES_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Mistakes:
    """Misclassified rows, worst first. ``margins`` are the true score less the winning one."""

    positions: Indices
    predicted: Indices
    margins: Floats


def accuracies(models: Floats, samples: Samples, workers: Workers) -> Floats:
    """The accuracy in percent of each ``coef`` in a stack of them."""
    _, n_problems, n_features = models.shape
    correct = []
    for batch in spans(len(models), max(1, _SCORES_AT_ONCE // (len(samples) * n_problems))):
        scores = linear_scores(samples.X, models[batch].reshape(-1, n_features), workers)
        predicted = _class_scores(scores.reshape(len(samples), -1, n_problems)).argmax(axis=2)
        correct.append((predicted == samples.codes[:, None]).sum(axis=0))
    return 100 * np.concatenate(correct) / len(samples)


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
