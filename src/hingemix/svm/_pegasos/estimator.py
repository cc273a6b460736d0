"""Pegasos as a scikit-learn classifier."""

from copy import deepcopy
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from hingemix._compute.blocks import Block, LocalBlocks, comes_in_blocks, is_dask
from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.threads import Workers
from hingemix._progress import progress_bar
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._streaming import (
    BlockClassifierMixin,
    block_matrix,
    block_weights,
    by_blocks,
    check_blocks,
    load_together,
    summarise_classes,
)
from hingemix._validation import (
    all_or_nothing,
    check_features,
    check_target,
    check_weights,
    class_multipliers,
    encode_classes,
)
from hingemix.svm._linear_scores import affine_scores, best_classes, check_rows_to_predict
from hingemix.svm._pegasos.curve import run_recording
from hingemix.svm._pegasos.solver import (
    MAX_STEPS,
    Iterate,
    Problems,
    Solver,
    draw_seed,
    listed_visits,
    measure_values,
    one_vs_rest,
    positive_classes,
    random_visits,
    run_epochs,
    sum_values,
    typical_value,
    warn_if_sorted,
)


class PegasosClassifier(BlockClassifierMixin, BaseEstimator):
    """A linear SVM trained by stochastic sub-gradient descent (Pegasos).

    Two classes make one problem, whose positive class is ``classes_[1]``. More make one problem
    for each class against the rest.

    Parameters
    ----------
    lamda : float, default=1e-4
        The objective is the mean hinge loss plus ``lamda / 2 * ‖θ‖²``. Its best value grows with
        the square of the features' scale.
    epochs : int, default=20
        ``fit`` takes ``epochs * n_samples`` steps, on rows drawn with replacement.
    fit_intercept : bool, default=True
        Add a constant feature, as large as the root mean square of the non-zero values of ``X``.
        Its coefficient is penalised like the others. With False, the steps are those of
        :func:`train`.
    average : bool, default=False
        Give the mean of the iterates, with step t weighted by t, instead of the last one.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights of each class.
    curve_points : int, default=0
        How many log-spaced steps ``fit`` records in ``curve_``. Recording changes no iterate.
    random_state : int, RandomState or Generator, default=None
        Seeds the choice of rows. None takes a new seed from the system for each fit, so fits
        differ. NumPy's global generator is not used.
    n_jobs : int, default=None
        Threads, by default one for each usable core. The result does not depend on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (n_problems, n_features)
        θ for each problem.
    intercept_ : ndarray of shape (n_problems,)
        The term of the constant feature in each problem's score.
    n_iter_ : int
        The epochs of the last call.
    t_ : int
        The steps taken in all.
    curve_ : dict of ndarray
        Set when ``curve_points > 0``. For each recorded point: ``steps``, ``seconds`` (the
        time spent on steps, without set-up or recording), ``objective`` (the mean over the
        problems), ``coef`` and ``intercept``. The last point is the fitted model.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    See Also
    --------
    train : The same steps as one function.
    LinearSVC : The exact optimum, with ``loss="hinge"`` and ``C = 1 / (lamda * n_samples)``.

    References
    ----------
    Shalev-Shwartz, Singer, Srebro and Cotter, "Pegasos: primal estimated sub-gradient solver for
    SVM", Mathematical Programming 127, 2011.

    Examples
    --------
    >>> from hingemix import PegasosClassifier
    >>> X, y = [[-2, 0], [-1, 1], [1, 0], [2, 1]], ["no", "no", "yes", "yes"]
    >>> model = PegasosClassifier(0.1, epochs=50, random_state=0).fit(X, y)
    >>> model.predict([[-3, 0], [3, 0]]).tolist(), model.t_
    (['no', 'yes'], 200)
    """

    _parameter_constraints: ClassVar[dict] = {
        "lamda": [Interval(Real, 0, None, closed="neither")],
        "epochs": [Interval(Integral, 1, None, closed="left")],
        "fit_intercept": ["boolean"],
        "average": ["boolean"],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "curve_points": [Interval(Integral, 0, None, closed="left")],
        "random_state": ["random_state", np.random.Generator],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        lamda: float = 1e-4,
        *,
        epochs: int = 20,
        fit_intercept: bool = True,
        average: bool = False,
        class_weight: dict | str | None = None,
        curve_points: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.lamda = lamda
        self.epochs = epochs
        self.fit_intercept = fit_intercept
        self.average = average
        self.class_weight = class_weight
        self.curve_points = curve_points
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train from θ = 0.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. A streamed file, or a memory map too large to load, is read in blocks. Each
            epoch visits them in a new random order, and draws rows within each.
        y : array-like of shape (n_samples,)
            The labels, of two or more classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Only ratios matter: the loss is the weighted mean.

        Returns
        -------
        self
            The fitted estimator. If the call fails, the estimator stays as it was.
        """
        self._validate_params()
        if comes_in_blocks(X):
            self._fit_blocks(X, y, sample_weight)
            return self
        X, y, sample_weight = load_together(X, y, sample_weight)
        X = check_features(self, X, reset=True)
        classes, codes = encode_classes(check_target(self, X, y))
        weights = self._row_weights(sample_weight, classes, codes)
        totals = _class_totals(codes, weights, classes)
        n_steps = self._count_steps(totals, X.shape[0])
        weights /= totals.sum() / X.shape[0]
        seed, curve = draw_seed(self.random_state), None
        with (
            Workers(self.n_jobs) as workers,
            progress_bar(self.verbose, "Pegasos", n_steps) as advance,
        ):
            constant = self._constant_for(X, weights, workers)
            problems = one_vs_rest(X, codes, len(classes), self.lamda, weights, constant)
            iterate = Iterate.zero(len(problems.positives), X.shape[1], self.average)
            solver = Solver(problems, iterate, random_visits(seed, X.shape[0]), workers)
            solver.prepare_for(n_steps)
            if self.curve_points:
                curve = run_recording(solver, n_steps, self.curve_points, advance)
            else:
                solver.run_to(n_steps, advance)
        self._keep(solver, classes, totals, X.shape[0], seed)
        self.n_iter_ = int(self.epochs)
        if curve is not None:
            self.curve_ = curve
        return self

    def _fit_blocks(self, X: Any, y: Any, sample_weight: Any) -> None:
        if is_dask(X):
            raise ValueError(
                "Pegasos takes one step after another, so it cannot be spread over Dask. Use "
                "LinearSVC, or stream the file with read_data(path, stream=True)."
            )
        if self.curve_points:
            raise ValueError("No curve is recorded on data in blocks. Set curve_points=0.")
        with Workers(self.n_jobs) as workers:
            blocks = cast(LocalBlocks, check_blocks(self, X, y, sample_weight, workers, reset=True))
            summary = summarise_classes(blocks, partial(measure_values, self.lamda))
            classes, (n_rows, n_features) = summary.classes, blocks.shape
            plain_totals, codes = summary.totals.sum(axis=0), np.arange(len(classes))
            totals = self._row_weights(plain_totals, classes, codes)
            n_steps = self._count_steps(totals, n_rows)
            warn_if_sorted(summary.totals)
            factors = class_multipliers(self.class_weight, classes, codes, plain_totals)
            factors = factors / (totals.sum() / n_rows)
            constant = typical_value(*summary.measured) if self.fit_intercept else 0.0

            def problems_of(block: Block) -> Problems:
                codes = np.searchsorted(classes, block.y)
                rows, weights = block_matrix(block), block_weights(block) * factors[codes]
                return one_vs_rest(rows, codes, len(classes), self.lamda, weights, constant)

            seed = draw_seed(self.random_state)
            iterate = Iterate.zero(len(positive_classes(len(classes))), n_features, self.average)
            with progress_bar(self.verbose, "Pegasos", n_steps) as advance:
                solver = run_epochs(
                    blocks, problems_of, iterate, self.epochs, seed, workers, advance
                )
        self._keep(solver, classes, totals, n_rows, seed)
        self.n_iter_ = int(self.epochs)

    def _count_steps(self, totals: Floats, n_rows: int) -> int:
        if np.count_nonzero(totals) < 2:
            raise ValueError("Fewer than two classes have any weight; a classifier needs two.")
        if (n_steps := int(self.epochs) * n_rows) > MAX_STEPS:
            raise ValueError(f"epochs={self.epochs} makes more than 2**53 steps.")
        return n_steps

    def _constant_for(self, X: Matrix, weights: Floats, workers: Workers) -> float:
        return typical_value(*sum_values(X, weights, workers)) if self.fit_intercept else 0.0

    @all_or_nothing
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Take one step on each row of a batch, in random order, continuing any earlier run.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows of the batch.
        y : array-like of shape (n_samples,)
            Their labels. A batch need not hold every class.
        classes : array-like of shape (n_classes,), default=None
            Every label that will occur. The first call needs it.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative to the mean weight of all the rows seen so far.

        Returns
        -------
        self
            The fitted estimator. If the call fails, the estimator stays as it was.
        """
        self._validate_params()
        if self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot work out class_weight="balanced" from one batch. Pass a dict.'
            )
        resuming = self.__sklearn_is_fitted__()
        classes = self._declared_classes(classes)
        X, y, sample_weight = load_together(X, y, sample_weight)
        X = check_features(self, X, reset=not resuming)
        codes = _positions(check_target(self, X, y), classes)
        weights = self._row_weights(sample_weight, classes, codes)
        totals, n_rows = _class_totals(codes, weights, classes), X.shape[0]
        if resuming:
            totals, n_rows = totals + self._class_totals, n_rows + self._rows_seen
        weights /= totals.sum() / n_rows or 1

        with (
            Workers(self.n_jobs) as workers,
            progress_bar(self.verbose, "Pegasos", len(codes)) as advance,
        ):
            if resuming:
                iterate, seed, constant = self._resumed_iterate(), self._seed, self._constant
            else:
                iterate = Iterate.zero(
                    len(positive_classes(len(classes))), X.shape[1], self.average
                )
                seed = draw_seed(self.random_state)
                constant = self._constant_for(X, weights, workers)
            problems = one_vs_rest(X, codes, len(classes), self.lamda, weights, constant)
            order = np.random.default_rng([seed, iterate.steps]).permutation(len(codes))
            solver = Solver(problems, iterate, listed_visits(order, iterate.steps), workers)
            solver.run_to(iterate.steps + len(order), advance)
        self._keep(solver, classes, totals, n_rows, seed)
        self.n_iter_ = 1
        return self

    @by_blocks
    def decision_function(self, X: Any) -> Floats:
        """The score of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. Dask data, which give a lazy Dask array, and
            streamed files are read in blocks.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the score of ``classes_[1]`` alone. Among more, a class that has had
            no weight scores below all the others.
        """
        scores = self._scores(check_rows_to_predict(self, X))
        return scores[:, 0] if len(self.classes_) == 2 else scores

    @by_blocks
    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. Dask data, which give a lazy Dask array, and
            streamed files are read in blocks.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        return best_classes(check_rows_to_predict(self, X), self.classes_, self._scores)

    def _scores(self, X: Matrix) -> Floats:
        scores = affine_scores(X, self.coef_, self.intercept_, self.n_jobs)
        if len(self.classes_) > 2 and not self._class_totals.all():
            lowest = scores.min(axis=1, keepdims=True)
            scores[:, self._class_totals == 0] = lowest - np.abs(lowest) - 1
        return scores

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _row_weights(
        self, sample_weight: ArrayLike | None, classes: np.ndarray, codes: Indices
    ) -> Floats:
        weights = check_weights(sample_weight, len(codes))
        with np.errstate(over="ignore", invalid="ignore"):
            weights *= class_multipliers(self.class_weight, classes, codes, weights)[codes]
            if not np.isfinite(weights.sum()):
                raise ValueError("The weights are too large to add up. Divide them by a constant.")
        return weights

    def _declared_classes(self, classes: ArrayLike | None) -> np.ndarray:
        if self.__sklearn_is_fitted__():
            if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(
                    f"classes={classes!r} is not the same as on the first call: {self.classes_!r}."
                )
            return self.classes_
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if len(distinct := np.unique(classes)) < 2:
            raise ValueError(f"classes is {classes!r}; a classifier needs more than one class.")
        return distinct

    def _resumed_iterate(self) -> Iterate:
        """A copy, so that an interrupted call leaves the model as it was."""
        if (self.average, self.fit_intercept) != (self._timed_sums is not None, self._constant > 0):
            raise ValueError(
                "fit_intercept and average cannot change between calls to partial_fit."
            )
        return deepcopy(Iterate(self._sums, self._timed_sums, self.t_))

    def _keep(
        self, solver: Solver, classes: np.ndarray, totals: Floats, n_rows: int, seed: int
    ) -> None:
        """Store the model, and what ``partial_fit`` needs in order to go on from it."""
        self.coef_, self.intercept_ = solver.model()
        iterate = solver.iterate
        for sums in (iterate.sums, iterate.timed_sums):
            if sums is not None and solver.unit != 1:
                sums[:, :-1] *= solver.unit
        self._sums, self._timed_sums, self.t_ = iterate.sums, iterate.timed_sums, iterate.steps
        self.classes_, self._class_totals = classes, totals
        self._rows_seen, self._seed, self._constant = n_rows, seed, solver.problems.constant
        if hasattr(self, "curve_"):
            del self.curve_


def _positions(y: np.ndarray, classes: np.ndarray) -> Indices:
    if len(strays := y[~np.isin(y, classes)]):
        raise ValueError(f"y holds {strays[:1].tolist()[0]!r}, which is not in classes {classes}.")
    return np.searchsorted(classes, y)


def _class_totals(codes: Indices, weights: Floats, classes: np.ndarray) -> Floats:
    return np.bincount(codes, weights, len(classes)).astype(np.float64)
