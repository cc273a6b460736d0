"""What is kept of each solved problem, and what a user is told when one fell short."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix.svm._certificate import Certificate
from hingemix.svm._linear._problem import Problem, Record

_ADVICE = {
    "max_time": ("ran out of time", "Raise max_time, or go on with warm_start=True"),
    "max_iter": ("reached max_iter", "Raise max_iter, scale the features or lower C"),
    "stalled": ("stalled", "Scale the features (with StandardScaler, say), lower C or raise tol"),
}


@dataclass(frozen=True)
class Outcome:
    certificate: Certificate
    n_iter: int
    stop_reason: str
    #: The caller's rows whose multipliers are kept, and those multipliers.
    support: Indices = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    multipliers: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(cls, record: Record[Problem]) -> "Outcome":
        multipliers = record.own_multipliers()
        multipliers = np.empty(0) if multipliers is None else multipliers
        kept = multipliers.nonzero()[0]
        return cls(
            record.certificate(),
            record.n_iter,
            record.stop_reason or "stalled",
            record.problem.design.selection[kept],
            multipliers[kept],
        )

    def complaint(self, tol: float) -> str:
        event, advice = _ADVICE[self.stop_reason]
        gap = self.certificate.gap
        return f"{event} at a relative duality gap of {gap:.2g}, above tol={tol:g}. {advice}."


#: For a problem that a constant solves.
TRIVIAL = Outcome(Certificate(0.0, 0.0, 0.0, 0.0, True), 0, "converged")


def stack_multipliers(outcomes: list[Outcome], n_rows: int) -> Matrix | None:
    """A CSR matrix with a row for each problem, or None if it would be empty."""
    starts = np.cumsum([0] + [len(outcome.support) for outcome in outcomes])
    if not starts[-1]:
        return None
    values = np.concatenate([outcome.multipliers for outcome in outcomes])
    columns = np.concatenate([outcome.support for outcome in outcomes])
    return sparse.csr_array((values, columns, starts), shape=(len(outcomes), n_rows))
