"""Fits every size and family of a search, spending the effort where it can change the choice.

1. On a sample, each model runs a few iterations from every start, and the best goes on. What one
   family finds is a start for the next.
2. Each model continues on all rows.
3. The leading models try every solution of their size, and that of the next size less each
   component in turn, and converge tightly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from hingemix._compute.executor import Cluster, chosen_client
from hingemix._compute.threads import Workers
from hingemix.mixture._distribution import bic
from hingemix.mixture._em import OverrelaxedRun, Run, Source
from hingemix.mixture._families import Family
from hingemix.mixture._layouts import Layout
from hingemix.mixture._maximiser import Maximiser
from hingemix.mixture._proposals import distinct, propose
from hingemix.mixture._rows import Rows
from hingemix.mixture._starts import Sample
from hingemix.mixture._statistics import Statistics

#: A size and a family.
Cell: TypeAlias = tuple[int, Family]
Heats: TypeAlias = tuple[tuple[int, int], ...]

# These go first, and their solutions start the others.
_SCOUTS = ("VVV", "EEE", "VVI", "VII")
# After each number of steps, this many starts stay in the race.
_QUICK_HEATS = ((3, 1),)
_LONG_HEATS = ((4, 3), (10, 1))
# Multiples of tol for a fit that will go on with more rows, and for a leading model.
_ROUGH, _TIGHT = 10, 0.01
_MOST_LEADERS = 5
# Below this many operations in a pass, threads would only wait for each other's Python.
_OPERATIONS_FOR_THREADS = 1_000_000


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
    workers: Workers | Cluster
    #: Called with 1 when a model has finished one of the first two stages.
    advance: Callable[[float], None]

    def fit(self, source: Source, random: np.random.RandomState) -> dict[Cell, Candidate]:
        """The best fit found for each size and family."""
        n_rows, d = source.shape
        sizes = sorted({size for size, _ in self.cells}, reverse=True)
        n_wanted = max(min(max(n_rows // 4, 2048), 16384), 20 * sizes[0] * d)
        rows = _canonical(source.sample(n_wanted, random))
        sample = Sample(rows)
        rounds = [
            propose(sample, sizes, random, diagonal=self._is_diagonal) for _ in range(self.n_init)
        ]
        starts = {size: distinct([s for one in rounds for s in one[size]]) for size in sizes}
        everything = rows if n_rows <= n_wanted else source
        # Rows in blocks or on a device already run elsewhere.
        if chosen_client() is None or type(source) is not Rows or len(self.cells) == 1:
            return self._fit_cells(rows, everything, starts)
        with Cluster([rows, everything], self.advance) as cluster:
            return replace(self, workers=cluster)._fit_cells(rows, everything, starts)

    def _fit_cells(
        self, rows: Rows, everything: Source, starts: dict[int, list[Statistics]]
    ) -> dict[Cell, Candidate]:
        sizes, d = list(starts), rows.shape[1]
        work = len(rows.X) * sizes[0] * (d * d + 32) * (4 if rows.has_gaps else 1)
        is_worth_it = work > _OPERATIONS_FOR_THREADS or isinstance(self.workers, Cluster)
        workers = self.workers if is_worth_it else Workers(1)
        tol = self.tol * (1 if everything is rows else _ROUGH)
        explored = workers.map(lambda size: self._explore(rows, size, starts[size], tol), sizes)
        on_sample = {cell: one for part in explored for cell, one in part.items()}
        finished = self.workers.map(
            lambda one: self._finish(one, everything), list(on_sample.values())
        )
        found = dict(zip(on_sample, finished, strict=True))
        self._refine_leaders(found, rows, everything)
        return found

    def _explore(
        self, rows: Rows, size: int, starts: list[Statistics], tol: float
    ) -> dict[Cell, Candidate]:
        families = [family for other, family in self.cells if other == size]
        scouts = [Family(code) for code in _SCOUTS if Family(code) in families]
        found: dict[Cell, Candidate] = {}
        solutions: list[Statistics] = []
        for family in scouts:
            one = self._race(rows, family, distinct([*solutions, *starts]), _LONG_HEATS, tol)
            found[size, family] = one
            if not one.degenerate:
                solutions.append(self._as_start(one, rows))
        solutions = distinct(solutions if len(solutions) == len(_SCOUTS) else solutions + starts)
        for family in families:
            if family not in scouts:
                found[size, family] = self._race(rows, family, solutions, _QUICK_HEATS, tol)
        self.advance(len(families))
        return found

    def _race(
        self, source: Source, family: Family, starts: Sequence[Statistics], heats: Heats, tol: float
    ) -> Candidate:
        """The start that leads after a few steps goes on; if it collapses, the next does."""
        maximise = Maximiser(family, self.reg_covar)
        sound = [start for start in starts if not maximise.collapsed(start, source.precision).any()]
        runs: list[Run] = [
            OverrelaxedRun(source, maximise, maximise(start)) for start in sound or starts[:1]
        ]
        # A start that has collapsed recovers at once or never.
        if not sound and runs[0].iterate(tol, min(2, self.max_iter)).collapsed().any():
            return Candidate(runs[0], True, False)
        n_racing = len(runs)
        for n_steps, n_staying in heats:
            racing = [run.iterate(tol, min(n_steps, self.max_iter)) for run in runs[:n_racing]]
            runs[:n_racing] = sorted(racing, key=lambda run: -run.lower_bound)
            n_racing = n_staying
        for run in runs:
            if not (one := self._converge(run, tol)).degenerate:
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
            one = self._converge(
                OverrelaxedRun(source, one.run.maximise, one.run.mixture), self.tol
            )
        self.advance(1)
        return one

    def _refine_leaders(self, found: dict[Cell, Candidate], rows: Rows, source: Source) -> None:
        refined: set[Cell] = set()

        def refine(cell: Cell) -> Candidate:
            peers = [one for key, one in found.items() if key[0] == cell[0] and not one.degenerate]
            starts = [self._as_start(one, rows) for one in peers]
            if (larger := found.get((cell[0] + 1, cell[1]))) is not None:
                whole, components = self._as_start(larger, rows), np.arange(cell[0] + 1)
                starts += [whole.take(components[components != k]) for k in components]
            starts = distinct(starts)
            rival = self._race(rows, cell[1], starts, _LONG_HEATS, self.tol)
            if source is not rows:
                rival = self._converge(
                    OverrelaxedRun(source, rival.run.maximise, rival.run.mixture), self.tol
                )
            pair = [found[cell]] if rival.degenerate else [found[cell], rival]
            best = min(pair, key=lambda one: one.score(self.criterion))
            # A copy, because the other leaders are starting from this run.
            run = replace(best.run, lower_bounds=[*best.run.lower_bounds])
            # On few rows, further digits are almost free.
            return self._converge(run, self.tol * (_TIGHT**2 if source is rows else _TIGHT))

        # A leader may collapse when it is fitted further, and then another takes its place.
        while leaders := [cell for cell in self._leaders(found) if cell not in refined]:
            found.update(zip(leaders, self.workers.map(refine, leaders), strict=True))
            refined.update(leaders)

    def _as_start(self, one: Candidate, rows: Rows) -> Statistics:
        """Statistics in a layout that every family can start from."""
        if self._is_diagonal or one.run.maximise.family.layout is Layout.FULL:
            return one.statistics
        return rows.statistics(one.run.mixture.in_layout(Layout.FULL), self.reg_covar)

    @cached_property
    def _is_diagonal(self) -> bool:
        return all(family.layout is Layout.DIAGONAL for _, family in self.cells)

    def _leaders(self, found: dict[Cell, Candidate]) -> list[Cell]:
        """The best model, and those near enough that a better fit might put them ahead."""
        scores = {
            cell: one.score(self.criterion) for cell, one in found.items() if not one.degenerate
        }
        ranked = sorted(scores, key=scores.__getitem__)[:_MOST_LEADERS]
        near = [
            cell
            for cell in ranked
            if scores[cell] - scores[ranked[0]] < 30 + 0.02 * found[cell].statistics.total
        ]
        # The best may hold a spare component, if the next smaller model had only poor starts.
        smaller = [(size - 1, family) for size, family in ranked[:1]]
        return near + [cell for cell in smaller if cell in scores and cell not in near]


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
