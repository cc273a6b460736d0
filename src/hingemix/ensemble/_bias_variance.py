"""Measures the noise, bias and variance in an estimator's expected loss, by simulation.

Each round draws a training set, by the bootstrap or from the caller's functions, fits a clone of
the estimator to it and predicts the test points. After ``n_rounds`` rounds, `_decomposition` turns
the predictions into the terms of the loss. The bootstrap estimate is that of Domingos, "A unified
bias-variance decomposition and its applications", ICML 2000.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.utils import indexable
from sklearn.utils.validation import check_array

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import resolve_n_jobs, spans
from hingemix._progress import progress_bar
from hingemix._sklearn_private import safe_indexing
from hingemix._streaming import load_together
from hingemix._validation import encode_classes
from hingemix.ensemble._decomposition import (
    BiasVariance,
    GroupedSums,
    LogLoss,
    Loss,
    SquaredLoss,
    ZeroOneLoss,
    decompose,
)
from hingemix.ensemble._members import (
    BLOCK_NUMBERS,
    Output,
    Predictor,
    RunningMoments,
    Trainer,
    as_member_input,
    count_rows,
    fits_in_threads,
    is_exact_svm,
    is_pairwise,
)
from hingemix.ensemble._parallel import LEAST_THREADED_VALUES, in_processes, in_threads
from hingemix.ensemble._sampling import Draw, Resampling, draw_seeds

_OUTPUT_FOR_LOSS: dict[str, Output] = {
    "squared": "values",
    "zero_one": "votes",
    "log": "probabilities",
}
# A round's seed starts a separate stream for each purpose.
_TRAINING, _TARGETS, _MODELS = range(3)
# The most models that are fitted together.
_MOST_MODELS = 512
_ROUNDS_PER_THREAD = 4


def bias_variance(
    estimator: Any,
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any = None,
    *,
    loss: str | None = None,
    n_rounds: int = 200,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
) -> BiasVariance:
    """Fit an estimator to many training sets, and split its loss at the test points.

    Parameters
    ----------
    estimator : estimator
        Each round fits a clone, with a new seed for every ``random_state`` in it.
    X_train : array-like, sparse matrix, data frame or callable
        Rows are resampled by the bootstrap, unless ``y_train`` is a function. To generate the
        rows instead, pass a function ``rng -> X``, or ``rng -> (X, y)`` with ``y_train=None``.
        ``rng`` is a NumPy Generator.
    y_train : array-like of shape (n_samples,), callable or None
        The targets, or a function ``(X, rng) -> y`` that draws new ones in each round.
    X_test : array-like, sparse matrix or data frame
        The points at which the loss is measured.
    y_test : array-like or callable, default=None
        One target for each point, flat or as a column; then bias includes the noise. Noise is
        separated if there are several columns of repeated targets, or a function
        ``(X, rng) -> y`` that draws them. By default, that function is ``y_train``.
    loss : {"squared", "zero_one", "log"}, default=None
        By default, 0-1 loss for a classifier and squared loss for any other estimator. Under
        squared loss the terms are corrected for the finite number of rounds, so a bias near zero
        may come out below it. The other two are not. Log loss is in nats, and raises probabilities
        to at least 1e-15.
    n_rounds : int, default=200
        The number of training sets; at least 2.
    random_state : int, RandomState or Generator, default=None
        Draws the training sets and seeds the models. None takes fresh entropy from the operating
        system, so every call differs; ``numpy.random.seed`` has no effect on it.
    n_jobs : int, default=None
        By default, the cores that the process may use. The result does not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Returns
    -------
    BiasVariance
        ``loss``, ``bias``, ``variance``, ``net_variance`` and ``noise``, where
        ``loss = noise + bias + net_variance``. ``standard_errors`` has the same five names, and
        ``points`` has them as arrays over the test points.

    References
    ----------
    .. [1] S. Geman, E. Bienenstock and R. Doursat, "Neural networks and the bias/variance
       dilemma", Neural Computation 4, 1992.
    .. [2] P. Domingos, "A unified bias-variance decomposition and its applications", ICML 2000.
    .. [3] D. Wood et al., "A unified theory of diversity in ensemble learning", JMLR 24, 2023.

    Examples
    --------
    A model that predicts the mean of 25 targets of variance 1 has a variance of 1/25.

    >>> import numpy as np
    >>> from sklearn.dummy import DummyRegressor
    >>> from hingemix import bias_variance
    >>> X = np.zeros((25, 1))
    >>> def targets(X, rng):
    ...     return rng.normal(size=len(X))
    >>> result = bias_variance(DummyRegressor(), X, targets, X, random_state=0, n_jobs=1)
    >>> print(f"{result.noise:.1f} {result.variance:.2f}")
    1.0 0.04
    """
    experiment = Experiment(
        estimator, (X_train, y_train), (X_test, y_test), loss, n_rounds, random_state
    )
    name = experiment.loss_name
    measure, targets = experiment.loss(name)
    rounds = run_rounds(experiment, _OUTPUT_FOR_LOSS[name], n_jobs, verbose)
    predictions = GroupedSums(measure.of_prediction(own.outputs[0]) for own in rounds)
    return decompose(name, measure, predictions, targets)


class Experiment:
    """The checked training data, test points and loss. A round's seed fixes all its draws."""

    template: Any
    loss_name: str
    seeds: Indices
    is_bootstrap: bool
    X_test: Any
    #: Those of the test and the first training set; None under squared loss.
    classes: NDArray | None
    _training: tuple[Any, Any]
    _test_columns: Any
    _targets: NDArray

    def __init__(
        self,
        estimator: Any,
        training: tuple[Any, Any],
        test: tuple[Any, Any],
        loss: str | None,
        n_rounds: int,
        random_state: Any,
    ) -> None:
        self.template = clone(estimator)
        self.loss_name = _check_loss(loss, estimator)
        if not isinstance(n_rounds, Integral) or n_rounds < 2:
            raise ValueError(f"n_rounds must be an integer of 2 or more; got {n_rounds!r}.")
        self.seeds = draw_seeds(random_state, n_rounds)
        training, test = load_together(*training), load_together(*test)
        self._training, self._test_columns = training, getattr(test[0], "columns", None)
        self.is_bootstrap = not any(map(callable, training))
        self.X_test = self._check_samples(test[0])
        self._targets = self._test_targets(*test)
        self.classes = None if self.loss_name == "squared" else self._find_classes()

    @cached_property
    def first_set(self) -> tuple[Any, NDArray]:
        """With a bootstrap, these are the rows that every round resamples."""
        return self.training_set(self.seeds[0])

    def training_set(self, seed: int) -> tuple[Any, NDArray]:
        random, (X, y) = np.random.default_rng([seed, _TRAINING]), self._training
        if callable(X):
            X = X(random)
            if y is None and isinstance(X, tuple) and len(X) == 2:
                X, y = X
            elif not callable(y):
                raise ValueError(
                    "When X_train is a function, it must return (X, y) with y_train=None, or "
                    "return X with y_train a function of (X, rng)."
                )
        y = self._check_targets(y(X, random) if callable(y) else y, X, "y_train")
        if y.shape[1] > 1:
            raise ValueError(f"y_train has {y.shape[1]} columns; it must be flat or one column.")
        return self._check_samples(X), y[:, 0]

    def bootstrap_rows(self, seed: int) -> Indices:
        n_rows = len(self.first_set[1])
        return np.random.default_rng([seed, _TRAINING]).integers(n_rows, size=n_rows)

    def loss(self, name: str) -> tuple[Loss, GroupedSums]:
        """The loss of that name, and the sums of its statistics of the test targets."""
        repeats = self._targets.T

        def shape(values: NDArray) -> Floats:
            if self.classes is None:
                return values[:, None]
            return _class_columns(values, self.classes, self.is_bootstrap)

        losses: dict[str, Loss] = {
            "squared": SquaredLoss(shape(repeats[0])),
            "zero_one": ZeroOneLoss(),
            "log": LogLoss(),
        }
        return losses[name], GroupedSums(losses[name].of_target(shape(own)) for own in repeats)

    def _check_samples(self, X: Any) -> Any:
        ours, columns = self._test_columns, getattr(X, "columns", None)
        if ours is not None and columns is not None and list(ours) != list(columns):
            raise ValueError("X_train and X_test must have the same columns, in the same order.")
        if fits_in_threads(self.template):
            return as_member_input(self.template, X)
        return np.asarray(X) if isinstance(X, list | tuple) else indexable(X)[0]

    def _test_targets(self, X: Any, y: Any) -> NDArray:
        """A row for each point, and a column for each repeat."""
        y = self._training[1] if y is None and callable(self._training[1]) else y
        if not callable(y):
            return self._check_targets(y, X, "y_test")
        streams = (np.random.default_rng([seed, _TARGETS]) for seed in self.seeds)
        return np.hstack([self._check_targets(y(X, random), X, "y_test") for random in streams])

    def _check_targets(self, y: Any, X: Any, name: str) -> NDArray:
        if y is None:
            raise ValueError(f"{name} is None, and no function is given that draws it.")
        dtype = np.float64 if self.loss_name == "squared" else None
        try:
            y = check_array(np.asarray(y), ensure_2d=False, dtype=dtype, input_name=name)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{name} does not suit {self.loss_name} loss: {error}") from None
        if len(y) != (n_rows := count_rows(X)):
            raise ValueError(f"{name} has {len(y):,} rows, but its samples have {n_rows:,}.")
        return y.reshape(len(y), -1)

    def _find_classes(self) -> NDArray:
        trained = encode_classes(self.first_set[1])[0].tolist()
        tested = set(self._targets.ravel().tolist())
        if tested.isdisjoint(trained) or len({isinstance(c, str) for c in (*trained, *tested)}) > 1:
            raise ValueError(
                f"The labels of y_test, such as {self._targets.ravel()[:1].tolist()[0]!r}, do not "
                f"match those of y_train, such as {trained[0]!r}."
            )
        return np.array(sorted(tested.union(trained)), dtype=object)


def _check_loss(loss: str | None, estimator: Any) -> str:
    if loss is None:
        return "zero_one" if is_classifier(estimator) else "squared"
    if loss not in tuple(_OUTPUT_FOR_LOSS):
        raise ValueError(f"loss must be 'squared', 'zero_one' or 'log'; got {loss!r}.")
    if loss != "squared" and is_regressor(estimator):
        raise ValueError(f"{loss} loss needs a classifier, and {estimator} is a regressor.")
    if loss == "log" and not hasattr(estimator, "predict_proba"):
        raise ValueError(f"log loss needs probabilities, and {estimator} has no predict_proba.")
    return loss


def _class_columns(labels: NDArray, classes: NDArray, is_bootstrap: bool) -> Floats:
    """A row for each label, with a 1 in its class's column.

    Generated training sets may hold classes that no test point has. They share one more column.
    """
    columns = labels[:, None] == classes
    if not is_bootstrap:
        columns = np.column_stack([columns, ~columns.any(axis=1)])
    return columns.astype(np.float64)


class _Round(NamedTuple):
    """The training set is ``rows`` of ``X`` and ``y``, or all of them."""

    seed: int
    X: Any
    y: NDArray
    rows: Indices | None


class RoundResult(NamedTuple):
    """What the models of one round predict for the test points."""

    #: Of shape (1 + n_sizes, n_points, n_columns): first the model of the whole training set, and
    #: then the mean output of the first B members, for each ensemble size B.
    outputs: Floats
    #: The variance among the members, summed over the columns and averaged over the points.
    member_variance: float


@dataclass(frozen=True, eq=False)
class _RoundRunner:
    """Runs rounds. It is sent to workers, so it holds none of the caller's functions."""

    template: Any
    X_test: Any
    output: Output
    classes: NDArray | None
    is_bootstrap: bool
    ensemble: Any
    sizes: Sequence[int]

    @property
    def n_members(self) -> int:
        return max(self.sizes, default=0)

    def run_together(self, rounds: list[_Round], n_jobs: int | None) -> list[RoundResult]:
        """Run rounds that have the same ``X``, so that their models can share work."""
        X, y, n_points = rounds[0].X, rounds[0].y, count_rows(self.X_test)
        draws = [draw for round in rounds for draw in self._draws(round)]
        models = Trainer(self.template, X, y).fit(draws, n_jobs)
        labels, to_columns = np.empty(0), np.ones((1, 1))
        if self.classes is not None:
            labels = np.unique(y)
            to_columns = _class_columns(labels, self.classes, self.is_bootstrap)

        def in_columns(output: Floats) -> Floats:
            if not np.isfinite(output).all():
                raise ValueError("The estimator predicted NaN or infinity.")
            return output.reshape(len(output), 1) if self.classes is None else output @ to_columns

        results = np.empty((len(rounds), 1 + len(self.sizes), n_points, to_columns.shape[1]))
        squares, places = np.zeros(len(rounds)), {size: 1 + k for k, size in enumerate(self.sizes)}
        predictor = Predictor(self.template, self.output, labels, n_jobs)
        for span, block in predictor.blocks(models, self.X_test):
            outputs = map(in_columns, predictor.outputs(models, block))
            for k, result in enumerate(results):
                result[0, span] = next(outputs)
                members = RunningMoments(with_variance=True)
                for output in islice(outputs, self.n_members):
                    members.add(output)
                    if members.count in places:
                        result[places[members.count], span] = members.mean()
                squares[k] += np.sum(members.squares)
        variances = squares / (max(1, self.n_members - 1) * n_points)
        return list(map(RoundResult, results, variances.tolist()))

    def run_alone(self, round: _Round) -> RoundResult:
        """Run one round on a copy of its training set, with the repeated rows written out."""
        (seed, X, y, rows), runner = round, self
        if rows is not None:
            X, y = safe_indexing(X, rows), y[rows]
            if is_pairwise(self.template):
                X, X_test = (safe_indexing(each, rows, axis=1) for each in (X, self.X_test))
                runner = replace(self, X_test=X_test)
        return runner.run_together([_Round(seed, X, y, None)], 1)[0]

    def _draws(self, round: _Round) -> list[Callable[[], Draw]]:
        """One model for the whole training set, and then the ensemble's members."""
        first, *others = draw_seeds(
            np.random.default_rng([round.seed, _MODELS]), 1 + self.n_members
        )
        draws: list[Callable[[], Draw]] = [partial(Draw, int(first), round.rows)]
        if others:
            n_features = round.X.shape[1] if len(round.X.shape) > 1 else 1
            plan = Resampling.for_ensemble(self.ensemble, (len(round.y), n_features))
            draws += [partial(_draw_within, plan, round.rows, seed) for seed in others]
        return draws


def _draw_within(plan: Resampling, rows: Indices | None, seed: int) -> Draw:
    draw = plan.draw(seed)
    return draw if rows is None else draw._replace(rows=rows[draw.rows])


def run_rounds(
    experiment: Experiment,
    output: Output,
    n_jobs: int | None,
    verbose: bool | int,
    ensemble: Any = None,
    sizes: Sequence[int] = (),
) -> Iterator[RoundResult]:
    """Each round's result, in order. The parameters of ``ensemble`` say how members are drawn."""
    runner = _RoundRunner(
        experiment.template,
        experiment.X_test,
        output,
        experiment.classes,
        experiment.is_bootstrap,
        ensemble,
        sizes,
    )
    with progress_bar(verbose, "Rounds", len(experiment.seeds)) as advance:
        for result in _schedule(experiment, runner, n_jobs):
            advance(1)
            yield result


def _schedule(
    experiment: Experiment, runner: _RoundRunner, n_jobs: int | None
) -> Iterator[RoundResult]:
    """Run the rounds as joint fits, in threads or in processes, whichever suits the estimator."""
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
        numbers = width * max(len(y), width * count_rows(experiment.X_test))
        n_models = 1 + runner.n_members
        size = max(1, min(_MOST_MODELS, BLOCK_NUMBERS // numbers) // n_models)
        for span in spans(len(seeds), size):
            yield from runner.run_together(list(rounds(span)), n_jobs)
    elif fits_in_threads(template) and X.size >= LEAST_THREADED_VALUES:
        for span in spans(len(seeds), _ROUNDS_PER_THREAD * n_threads):
            yield from in_threads(runner.run_alone, rounds(span), n_jobs)
    else:
        yield from in_processes(runner.run_alone, rounds(slice(None)), len(seeds), n_jobs)
