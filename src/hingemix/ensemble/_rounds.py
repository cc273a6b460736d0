"""Plays an experiment's rounds: fits models to each training set, and asks them about the test."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import resolve_n_jobs, spans
from hingemix._progress import progress_bar
from hingemix._sklearn_private import num_samples, safe_indexing
from hingemix.ensemble._answers import Kind, Question
from hingemix.ensemble._experiment import MODELS, Experiment
from hingemix.ensemble._fitting import Trainer
from hingemix.ensemble._kinds import fits_in_threads, is_exact_svm, is_pairwise
from hingemix.ensemble._sampling import Draw, Resampling, draw_seeds
from hingemix.ensemble._tasks import LEAST_THREADED_VALUES, in_processes, in_threads

# Limits on the models that are fitted together, and on the numbers that they hold or answer with.
_MOST_MODELS, _MOST_NUMBERS = 512, 1 << 23
_ROUNDS_PER_THREAD = 4


class _Round(NamedTuple):
    """The training set is ``rows`` of ``X`` and ``y``, or all of them."""

    seed: int
    X: Any
    y: NDArray
    rows: Indices | None


@dataclass(frozen=True, eq=False)
class _Player:
    """All that a round needs. It travels to workers, so it holds none of the caller's functions."""

    template: Any
    X_test: Any
    kind: Kind
    ensemble: Any

    def draws(self, round: _Round) -> list[Callable[[], Draw]]:
        """One model for the whole training set, and then the ensemble's members."""
        n_members = 0 if self.ensemble is None else self.ensemble.n_estimators
        first, *others = draw_seeds(np.random.default_rng([round.seed, MODELS]), 1 + n_members)
        draws: list[Callable[[], Draw]] = [partial(Draw, int(first), round.rows)]
        if others:
            n_features = round.X.shape[1] if len(round.X.shape) > 1 else 1
            plan = Resampling.for_ensemble(self.ensemble, (len(round.y), n_features))
            draws += [partial(_draw_within, plan, round.rows, seed) for seed in others]
        return draws

    def play_together(self, rounds: list[_Round], n_jobs: int | None) -> list[tuple]:
        """Rounds on one ``X``, which their models share. Each gives its classes and answers."""
        X, y = rounds[0].X, rounds[0].y
        draws = [draw for round in rounds for draw in self.draws(round)]
        members = Trainer(self.template, X, y).fit(draws, n_jobs)
        classes = np.empty(0) if self.kind == "values" else np.unique(y)
        answers = np.array(Question(self.kind, classes).ask(members, self.X_test, n_jobs))
        if not np.isfinite(answers).all():
            raise ValueError("The estimator predicted NaN or infinity.")
        return [(classes, own) for own in np.split(answers, len(rounds))]

    def play_alone(self, round: _Round) -> tuple:
        """The estimator sees the training set itself, with its rows repeated."""
        (seed, X, y, rows), player = round, self
        if rows is not None:
            X, y = safe_indexing(X, rows), y[rows]
            if is_pairwise(self.template):
                X, X_test = (safe_indexing(each, rows, axis=1) for each in (X, self.X_test))
                player = _Player(self.template, X_test, self.kind, self.ensemble)
        return player.play_together([_Round(seed, X, y, None)], 1)[0]


def _draw_within(plan: Resampling, rows: Indices | None, seed: int) -> Draw:
    draw = plan.draw(seed)
    return draw if rows is None else draw._replace(rows=rows[draw.rows])


def play_rounds(
    experiment: Experiment, kind: Kind, ensemble: Any, n_jobs: int | None, verbose: bool | int
) -> Iterator[Floats]:
    """Each round's answers, of shape (n_models, n_points, n_columns), in order.

    The first model is fitted to the whole training set. If there is an ``ensemble``, the others are
    its members, drawn as its parameters say.
    """
    player = _Player(experiment.template, experiment.X_test, kind, ensemble)
    with progress_bar(verbose, "Rounds", len(experiment.seeds)) as advance:
        for classes, answers in _schedule(experiment, player, n_jobs):
            advance(1)
            if kind == "values":
                yield answers.reshape(len(answers), num_samples(experiment.X_test), 1)
            else:
                yield answers @ experiment.class_columns(classes)


def _schedule(experiment: Experiment, player: _Player, n_jobs: int | None) -> Iterator[tuple]:
    template, seeds, (X, y) = experiment.template, experiment.seeds, experiment.first_set
    n_threads = resolve_n_jobs(n_jobs)

    def round_of(seed: int) -> _Round:
        if experiment.is_bootstrap:
            return _Round(seed, X, y, experiment.bootstrap_rows(seed))
        return _Round(seed, *((X, y) if seed == seeds[0] else experiment.training_set(seed)), None)

    def rounds(span: slice) -> Iterator[_Round]:
        # Unlike `map`, this does not take a StopIteration in the caller's function for the end.
        return (round_of(seed) for seed in seeds[span])

    if experiment.is_bootstrap and is_exact_svm(template):
        # Bootstrap samples of one matrix are counts, so many rounds can be one shared fit.
        width = 1 if experiment.classes is None else len(experiment.classes)
        numbers = width * max(len(y), width * num_samples(experiment.X_test))
        n_models = len(player.draws(round_of(seeds[0])))
        size = max(1, min(_MOST_MODELS, _MOST_NUMBERS // numbers) // n_models)
        for span in spans(len(seeds), size):
            yield from player.play_together(list(rounds(span)), n_jobs)
    elif fits_in_threads(template) and X.size >= LEAST_THREADED_VALUES:
        for span in spans(len(seeds), _ROUNDS_PER_THREAD * n_threads):
            yield from in_threads(player.play_alone, rounds(span), n_jobs)
    else:
        yield from in_processes(player.play_alone, rounds(slice(None)), len(seeds), n_jobs)
