"""Fits every size and family of a search, spending the effort where it can change the choice.

1. On a sample, each model runs a few iterations from every start, and the best goes on. What one
   family finds is a start for the next.
2. Each model continues on all rows.
3. The leading models try every solution of their size, and converge tightly.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from hingemix._compute.threads import Workers
from hingemix.mixture._distribution import bic
from hingemix.mixture._em import Maximiser, Run, Source
from hingemix.mixture._families import Family
from hingemix.mixture._layouts import Layout
from hingemix.mixture._proposals import distinct, propose
from hingemix.mixture._rows import Rows
from hingemix.mixture._starts import Sample
from hingemix.mixture._statistics import Statistics

#: A size and a family.
Cell: TypeAlias = tuple[int, Family]

# These go first, and their solutions start the others.
_SCOUTS = ("VVV", "EEE", "VVI", "VII")
_TRIAL_STEPS = 3
_SCOUT_TRIAL_STEPS = 10
_N_FINALISTS = 3
_FINAL_TIGHTENING = 0.01


@dataclass
class Candidate:
    """One size and family, as far as it has been fitted."""

    run: Run
    degenerate: bool
    converged: bool

    @property
    def n_parameters(self) -> int:
        return self.run.maximise.n_parameters(*self.run.mixture.means.shape)

    @property
    def statistics(self) -> Statistics:
        assert self.run.statistics is not None
        return self.run.statistics

    def as_scored(self) -> Run:
        """The run without its last M-step, so that its mixture has exactly these scores."""
        assert self.run.previous is not None
        return replace(self.run, mixture=self.run.previous)

    def score(self, criterion: str) -> float:
        """Its "bic" or "icl"."""
        found = self.statistics
        likelihood = found.log_likelihood - (found.doubt if criterion == "icl" else 0)
        return bic(likelihood, self.n_parameters, found.total)


@dataclass
class Grid:
    """The settings of a search."""

    cells: list[Cell]
    criterion: str
    tol: float
    reg_covar: float
    max_iter: int
    n_init: int
    workers: Workers
    #: Called with 1 when a model has finished one of the first two stages.
    advance: Callable[[float], None]

    def fit(self, source: Source, random: np.random.RandomState) -> dict[Cell, Candidate]:
        """The best fit found for each size and family."""
        n_rows, d = source.shape
        sizes = sorted({size for size, _ in self.cells}, reverse=True)
        n_wanted = max(min(max(n_rows // 4, 2048), 16384), 20 * sizes[0] * d)
        rows = _canonical(source.sample(n_wanted, random))
        sample = Sample(rows)
        rounds = [propose(sample, sizes, random) for _ in range(self.n_init)]
        starts = {size: distinct([s for one in rounds for s in one[size]]) for size in sizes}
        everything = rows if n_rows <= n_wanted else source

        explored = self.workers.map(lambda size: self._explore(rows, size, starts[size]), sizes)
        on_sample = {cell: one for part in explored for cell, one in part.items()}
        finished = self.workers.map(
            lambda one: self._finish(one, everything), list(on_sample.values())
        )
        found = dict(zip(on_sample, finished, strict=True))
        self._refine_leaders(found, rows, everything)
        return found

    def _explore(self, rows: Rows, size: int, starts: list[Statistics]) -> dict[Cell, Candidate]:
        families = [family for other, family in self.cells if other == size]
        scouts = [Family(code) for code in _SCOUTS if Family(code) in families]
        found, solutions = {}, []
        for family in scouts:
            one = self._race(rows, family, distinct([*solutions, *starts]), _SCOUT_TRIAL_STEPS)
            found[size, family] = one
            if not one.degenerate:
                solutions.append(_as_start(one, rows))
        solutions = distinct(solutions if len(solutions) == len(_SCOUTS) else solutions + starts)
        for family in families:
            if family not in scouts:
                found[size, family] = self._race(rows, family, solutions, _TRIAL_STEPS)
        self.advance(len(families))
        return found

    def _race(
        self, source: Source, family: Family, starts: Sequence[Statistics], n_steps: int
    ) -> Candidate:
        """The start that leads after a few steps goes on; if it collapses, the next does."""
        maximise = Maximiser(family, self.reg_covar)
        runs = [Run(source, maximise, maximise(start)) for start in starts]
        for run in runs:
            run.iterate(self.tol, min(n_steps, self.max_iter))
        runs.sort(key=lambda run: -run.lower_bound)
        for run in runs:
            if not (one := self._converge(run, self.tol)).degenerate:
                return one
        return Candidate(runs[0], True, False)

    def _converge(self, run: Run, tol: float) -> Candidate:
        """Iterates in stretches, so that little is spent on a model that has collapsed."""
        while True:
            run.iterate(tol, min(len(run.lower_bounds) + 20, self.max_iter))
            degenerate = bool(run.collapsed().any())
            if degenerate or run.change < tol or len(run.lower_bounds) >= self.max_iter:
                return Candidate(run, degenerate, run.change < self.tol)

    def _finish(self, one: Candidate, source: Source) -> Candidate:
        if one.run.source is not source:
            one = self._converge(Run(source, one.run.maximise, one.run.mixture), self.tol)
        self.advance(1)
        return one

    def _refine_leaders(self, found: dict[Cell, Candidate], rows: Rows, source: Source) -> None:
        refined: set[Cell] = set()

        def refine(cell: Cell) -> Candidate:
            peers = [one for key, one in found.items() if key[0] == cell[0] and not one.degenerate]
            starts = distinct([_as_start(one, rows) for one in peers])
            rival = self._race(rows, cell[1], starts, _SCOUT_TRIAL_STEPS)
            if source is not rows:
                rival = self._converge(Run(source, rival.run.maximise, rival.run.mixture), self.tol)
            pair = [found[cell]] if rival.degenerate else [found[cell], rival]
            best = min(pair, key=lambda one: one.score(self.criterion))
            return self._converge(best.run, self.tol * _FINAL_TIGHTENING)

        # A leader may collapse when it is fitted further, and then another takes its place.
        while leaders := [
            c for c in ranking(found, self.criterion)[:_N_FINALISTS] if c not in refined
        ]:
            found.update(zip(leaders, self.workers.map(refine, leaders), strict=True))
            refined.update(leaders)


def ranking(found: dict[Cell, Candidate], criterion: str) -> list[Cell]:
    """The cells that are not degenerate, best first."""
    scores = {cell: one.score(criterion) for cell, one in found.items() if not one.degenerate}
    return sorted((cell for cell in scores if math.isfinite(scores[cell])), key=scores.__getitem__)


def _as_start(one: Candidate, rows: Rows) -> Statistics:
    """Statistics in the full layout, which every family can start from."""
    if one.run.maximise.family.layout is Layout.FULL:
        return one.statistics
    return rows.statistics(one.run.mixture.in_layout(Layout.FULL))


def _canonical(rows: Rows) -> Rows:
    """Distinct rows in sorted order, so that neither order nor repetition changes the starts."""
    if rows.weights is not None:
        rows = rows.take(np.flatnonzero(rows.weights))
    # NaN is never equal to itself, and infinity is not in the data.
    X, which = np.unique(np.nan_to_num(rows.X, nan=np.inf), axis=0, return_inverse=True)
    weights = np.bincount(which.ravel(), rows.weights).astype(np.float64)
    if rows.has_gaps:
        X[np.isinf(X)] = np.nan
    return replace(rows, X=X, weights=None if (weights == 1).all() else weights)
