"""Brackets the minimum of Pegasos's objective with the exact solver's certificates.

With C = 1/(λN), that objective is λ times ½‖w‖² + C Σ hinge. So λ times the solver's dual and
primal values are a lower and an upper bound on its minimum, wherever the solver stops.
"""

import warnings
from dataclasses import dataclass
from time import perf_counter

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hingemix._compute.rows import Floats
from hingemix._compute.threads import Workers
from hingemix._progress import progress_bar
from hingemix._study.settings import Settings
from hingemix._study.splits import Samples
from hingemix.svm import LinearSVC

RELATIVE_GAP = 1e-4
_SECONDS_PER_PROBLEM = 2.0
_MOST_SECONDS = 15.0


@dataclass(frozen=True, eq=False)
class Optimum:
    """Bounds on the minimum, as a mean over the binary problems, and the solver's model."""

    lower: float
    upper: float
    converged: bool
    coef: Floats
    seconds: float


def find_optimum(
    samples: Samples, n_classes: int, lamda: float, settings: Settings, workers: Workers
) -> Optimum:
    positives = [1] if n_classes == 2 else list(range(n_classes))
    started, n_threads = perf_counter(), min(workers.count, len(positives))
    deadline = started + (
        settings.exact_time or min(_SECONDS_PER_PROBLEM * len(positives), _MOST_SECONDS)
    )

    def solve(position: int) -> LinearSVC:
        # Each problem has a fair share of the time that is left, so none goes without.
        rounds_left = -(-(len(positives) - position) // n_threads)
        model = LinearSVC(
            loss="hinge",
            C=1 / (lamda * len(samples)),
            fit_intercept=False,
            tol=RELATIVE_GAP,
            max_time=max((deadline - perf_counter()) / rounds_left, 1e-3),
            random_state=settings.seed,
            n_jobs=workers.count // n_threads,
        ).fit(samples.X, samples.codes == positives[position])
        advance(1)
        return model

    # A certificate describes only a model's worst problem, so each is fitted by itself.
    with progress_bar(True, "Exact optimum", len(positives)) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The study reports the bounds instead.
        models = workers.map(solve, range(len(positives)))
    certificates = [model.certificate_ for model in models]
    return Optimum(
        lower=lamda * float(np.mean([max(each.dual, 0) for each in certificates])),
        upper=lamda * float(np.mean([each.primal for each in certificates])),
        converged=all(each.converged for each in certificates),
        coef=np.vstack([model.coef_ for model in models]),
        seconds=perf_counter() - started,
    )
