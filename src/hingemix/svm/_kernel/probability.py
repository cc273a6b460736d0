"""Couples the probabilities of the pairs of classes into one for each class."""

import numpy as np
from scipy.special import expit

from hingemix._compute.rows import Floats
from hingemix._compute.threads import spans

LEAST_PROBABILITY = 1e-7


def couple(logits: Floats, n_classes: int) -> Floats:
    """Probabilities p that minimise Σ (rⱼᵢ pᵢ − rᵢⱼ pⱼ)², where rᵢⱼ = 1 / (1 + exp(logitᵢⱼ)).

    The second method of Wu, Lin and Weng, "Probability estimates for multi-class classification
    by pairwise coupling", JMLR 2004, solved as a linear system.
    """
    wins = np.clip(expit(-logits), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    if n_classes == 2:
        return np.hstack([wins, 1 - wins])
    first, second = np.triu_indices(n_classes, 1)
    diagonal = np.arange(n_classes)
    probabilities = np.empty((len(wins), n_classes))
    for span in spans(len(wins), (1 << 20) // n_classes**2 + 1):
        r = np.zeros((span.stop - span.start, n_classes, n_classes))
        r[:, first, second], r[:, second, first] = wins[span], 1 - wins[span]
        form = -r * r.transpose(0, 2, 1)
        form[:, diagonal, diagonal] = np.square(r).sum(axis=1)
        # Adding (Σ p)², which the constraint fixes, makes the form definite.
        solved = np.linalg.solve(form + 1, np.ones((len(r), n_classes, 1)))[..., 0].clip(1e-300)
        probabilities[span] = solved / solved.sum(axis=1, keepdims=True)
    return probabilities
