"""The squared hinge on rows in blocks. Each answer is the sum of the blocks' ``RowObjective``s."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from hingemix._compute.blocks import Block, Sum, add
from hingemix._compute.rows import Floats
from hingemix._compute.threads import Workers, checkpoint, spans
from hingemix._streaming import block_matrix, block_weights
from hingemix.svm._linear._design import Design
from hingemix.svm._linear._loss import Loss
from hingemix.svm._linear._objective import Line, RowObjective

# Up to this order a Hessian costs less than another pass, so every pass brings one along.
_CHEAP_ORDER = 65
# Short rows are taken this many at a time, so that several products find them in the cache.
_ROWS_IN_CACHE = 12_000


@dataclass(frozen=True)
class ClassRows:
    """Makes any block into the rows of one class against the rest."""

    label: Any
    own_cost: float
    other_cost: float
    constant: float

    def ask(
        self, question: Callable[[RowObjective], Any], theta: Floats, centre: Floats, block: Block
    ) -> Any:
        """Put a question to the block's objective at ``theta``."""
        checkpoint()
        n_rows = block.X.shape[0]
        runs = spans(n_rows, _ROWS_IN_CACHE if len(theta) <= _CHEAP_ORDER else n_rows)
        with np.errstate(all="ignore"):
            objectives = (self._objective(theta, centre, block.take(rows)) for rows in runs)
            return reduce(add, map(question, objectives))

    def _objective(self, theta: Floats, centre: Floats, block: Block) -> RowObjective:
        own = block.y == self.label
        costs = self.other_cost + np.zeros(len(own))
        if self.own_cost != self.other_cost:
            costs[own] = self.own_cost
        if block.weights is not None:
            costs *= block_weights(block)
        kept = np.arange(len(own)) if costs.all() else np.flatnonzero(costs)
        if len(kept) < len(own):
            own, costs = own[kept], costs[kept]
        design = Design(block_matrix(block), kept, 1.0, self.constant, Workers(1))
        loss = Loss.named("squared_hinge", 2.0 * own - 1, costs)
        objective = RowObjective(design, loss, theta, design.dot(theta), centred=False)
        objective.centre = centre
        return objective


class Sums(NamedTuple):
    """What one pass finds at some parameters."""

    value: float
    gradient: Floats
    n_curved: int
    #: The costs times the multipliers, of the positive rows and of the negative ones.
    totals: tuple[float, float]
    #: The slope and the curvature in the direction of the search.
    line: tuple[float, float]
    hessian: Floats | None


def _sums(direction: Floats | None, objective: RowObjective) -> Sums:
    return Sums(
        objective.value(),
        objective.gradient(),
        int(np.count_nonzero(objective.curved)),
        objective.loss.native.totals(objective.multipliers),
        (0.0, 0.0) if direction is None else objective.along(direction)(0.0),
        objective.hessian() if len(objective.theta) <= _CHEAP_ORDER else None,
    )


def _hessian_product(vector: Floats, objective: RowObjective) -> Floats:
    return objective.hessian_product(vector)


class BlockObjective:
    """An ``Objective`` that keeps nothing for any row, so each new point costs a pass."""

    softness = 0.5

    def __init__(self, total: Sum, rows: ClassRows, theta: Floats, centre: Floats) -> None:
        self._total, self._rows, self.theta, self.centre = total, rows, theta, centre
        self.sums: Sums = self.ask(partial(_sums, None))

    def ask(self, question: Callable[[RowObjective], Any], theta: Floats | None = None) -> Any:
        """The sum of the blocks' answers, at the present parameters unless others are given."""
        checkpoint()
        theta = self.theta if theta is None else theta
        return self._total(partial(self._rows.ask, question, theta, self.centre))

    def is_curved(self) -> bool:
        return self.sums.n_curved > 0

    def value(self) -> float:
        return self.sums.value

    def gradient(self) -> Floats:
        return self.sums.gradient

    def hessian(self) -> Floats:
        known = self.sums.hessian
        return self.ask(RowObjective.hessian) if known is None else known.copy()

    def hessian_product(self, vector: Floats) -> Floats:
        return self.ask(partial(_hessian_product, vector))

    def hessian_diagonal(self) -> Floats:
        return self.ask(RowObjective.hessian_diagonal)

    def along(self, direction: Floats) -> Line:
        self._direction, self._tried = direction, {0.0: self.sums}
        return lambda step: self._try(step).line

    def advance(self, step: float) -> None:
        self.sums, self.theta = self._try(step), self.theta + step * self._direction

    def _try(self, step: float) -> Sums:
        if step not in self._tried:
            theta = self.theta + step * self._direction
            self._tried = {step: self.ask(partial(_sums, self._direction), theta)}
        return self._tried[step]
