"""Class probabilities: a sigmoid for each pair of classes, and the pairs coupled into one."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from hingemix._compute.rows import Floats
from hingemix._compute.threads import spans

N_FOLDS = 5
_LEAST_PROBABILITY = 1e-7


def stratified_folds(signs: Floats, weights: Floats, seed: list[int]) -> NDArray[np.int64]:
    """A fold for each row, dealt evenly within each class among the rows that have weight."""
    order = np.lexsort((np.random.default_rng(seed).random(len(signs)), signs, weights > 0))
    folds = np.empty(len(signs), np.int64)
    folds[order] = np.arange(len(signs)) % N_FOLDS
    return folds


def fit_sigmoid(decisions: Floats, signs: Floats, weights: Floats) -> tuple[float, float]:
    """A and B of P(y = 1) = 1 / (1 + exp(A f + B)), by maximum likelihood.

    Platt, "Probabilistic outputs for support vector machines", 1999, with the smoothed targets
    and damped Newton steps of Lin, Lin and Weng 2007.
    """
    positives, negatives = weights[signs > 0].sum(), weights[signs < 0].sum()
    targets = np.where(signs > 0, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    scale = max(1.0, float(np.abs(decisions[weights > 0]).max()))
    design = np.stack([decisions / scale, np.ones(len(signs))])
    shares = weights / weights.sum()

    def loss(parameters: Floats) -> float:
        logits = parameters @ design
        return float((shares * (np.logaddexp(0, logits) - (1 - targets) * logits)).sum())

    parameters = np.array([0.0, np.log((negatives + 1) / (positives + 1))])
    for _ in range(100):
        fitted = expit(-(parameters @ design))
        gradient = design @ (shares * (targets - fitted))
        hessian = (design * (shares * fitted * (1 - fitted))) @ design.T + 1e-12 * np.eye(2)
        step, current = -np.linalg.solve(hessian, gradient), loss(parameters)
        if -(gradient @ step) < 1e-14:
            break
        while loss(parameters + step) > current + 1e-4 * (gradient @ step):
            step /= 2
        parameters += step
    return float(parameters[0] / scale), float(parameters[1])


def couple(logits: Floats, n_classes: int) -> Floats:
    """Probabilities p that minimise Σ (rⱼᵢ pᵢ − rᵢⱼ pⱼ)², where rᵢⱼ = 1 / (1 + exp(logitᵢⱼ)).

    The second method of Wu, Lin and Weng, "Probability estimates for multi-class classification
    by pairwise coupling", JMLR 2004, solved as a linear system.
    """
    wins = np.clip(expit(-logits), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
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
