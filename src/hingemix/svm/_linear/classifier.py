"""The linear support vector classifier."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hingemix._compute.blocks import Block, Blocks, comes_in_blocks
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix._progress import progress_bar
from hingemix._sklearn_private import SparseCoefMixin, StrOptions
from hingemix._streaming import (
    BlockClassifierMixin,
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
from hingemix.svm._linear.base import LinearSVM, check_size
from hingemix.svm._linear.block_newton import BlockSolver, ClassRows, summarise_rows
from hingemix.svm._linear.limits import Limits
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.outcome import TRIVIAL, Outcome
from hingemix.svm._linear.problem import SquaredNorm
from hingemix.svm._linear_scores import affine_scores, best_classes, check_rows_to_predict

# The score of a class without weight: finite, even in float32, and below every other.
NO_SCORE = -1e30


class LinearSVC(BlockClassifierMixin, SparseCoefMixin, LinearSVM):
    """Linear support vector classifier, solved to a certified duality gap.

    Minimises ``penalty(w) + C * sum(weight * loss(y * (w @ x + b)))``, one class against the rest.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        Half the squared norm of ``w``, or the sum of its absolute values.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        ``max(0, 1 - y * (w @ x + b))``, squared or not.
    dual : "auto" or bool, default="auto"
        Has no effect: the solver is chosen from the shape of the data.
    tol : float, default=1e-4
        The largest relative duality gap at which a fit has converged.
    C : float, default=1.0
        The weight of the loss.
    multi_class : {"ovr"}, default="ovr"
        ``"crammer_singer"`` is refused.
    fit_intercept : bool, default=True
        Whether the model has ``b``.
    intercept_scaling : float or None, default=None
        None leaves ``b`` unpenalised. A number makes it the weight of a constant feature with
        that value, as in scikit-learn.
    class_weight : dict, "balanced" or None, default=None
        Multiplies ``C`` for a class's rows. With more than two classes it does so only in that
        class's own problem, as in scikit-learn.
    verbose : int, default=0
        Whether to show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the order in which coordinate ascent visits the rows. None is the same as 0, so
        fits repeat exactly, and NumPy's global generator is not used.
    max_iter : int, default=1000
        The most Newton steps and rounds of coordinate ascent for each problem.
    max_time : float or None, default=None
        Seconds after which the fit returns the best model so far, and warns.
    warm_start : bool, default=False
        Whether to start from the last fit.
    n_jobs : int or None, default=None
        The number of threads; None uses every core. The model does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        ``w`` for each problem. With two classes, ``classes_[1]`` is the positive one.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        ``b`` for each problem.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    certificate_ : Certificate
        The objective, a lower bound on it and their gap, for the worst problem.
    n_iter_ : int
        The most iterations that a problem took.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    See Also
    --------
    SVC : Kernels, and one class against each other class.
    PegasosClassifier : The hinge loss by stochastic steps, with ``partial_fit``.
    certify : Computes the certificate again from the data.

    References
    ----------
    Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual coordinate descent method for large-scale
    linear SVM", ICML 2008.

    Keerthi and DeCoste, "A modified finite Newton method for fast solution of large scale linear
    SVMs", JMLR 6, 2005.

    Examples
    --------
    >>> from hingemix import LinearSVC
    >>> X, y = [[0, 0], [1, 0], [3, 0], [4, 1]], ["no", "no", "yes", "yes"]
    >>> model = LinearSVC(loss="hinge", tol=1e-9).fit(X, y)
    >>> model.predict([[1.5, 0], [2.5, 0]]).tolist()
    ['no', 'yes']
    >>> model.certificate_.converged, round(model.certificate_.primal, 6)
    (True, 0.5)
    """

    _parameter_constraints: dict = {  # noqa: RUF012
        **LinearSVM._parameter_constraints,
        "penalty": [StrOptions({"l1", "l2"})],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr", "crammer_singer"})],
        "class_weight": [None, dict, StrOptions({"balanced"})],
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: str | bool = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: dict | str | None = None,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and set ``certificate_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. Dask data, streamed files and memory maps too large to load are fitted in
            blocks, with the default ``penalty`` and ``loss`` only.
        y : array-like of shape (n_samples,)
            The labels, of two or more classes.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as two copies of the row. Rows of weight 0 are not read.

        Returns
        -------
        self
            The fitted estimator. If the call fails, the estimator stays as it was.
        """
        limits = self._limits()
        if self.multi_class != "ovr":
            raise ValueError(
                "multi_class='crammer_singer' is not offered. Use the default, 'ovr', or "
                "SVC(kernel='linear') for one-vs-one."
            )
        if comes_in_blocks(X):
            with Workers(self.n_jobs) as workers:
                blocks, outcomes = self._fit_blocks(X, y, sample_weight, limits, workers)
                self._conclude(outcomes, blocks.sum, blocks.shape[0], limits)
            return self
        X, y, sample_weight = load_together(X, y, sample_weight)
        X = check_features(self, X, reset=True)
        y = check_target(self, X, y)
        classes, codes = encode_classes(y)
        weights = check_weights(sample_weight, len(codes))
        factors = class_multipliers(self.class_weight, classes, codes, weights)
        self._check_costs(weights.max(), factors)
        costs = self.C * weights
        if len(classes) == 2 and self.class_weight is not None:
            costs *= factors[codes]
        selection = np.arange(len(costs)) if costs.all() else np.flatnonzero(costs)
        if not len(selection):
            raise ValueError("Every row has a weight of zero, or one that C rounds to zero.")
        if len(selection) < len(costs):
            codes, costs = codes[selection], costs[selection]
        losses = self._losses(codes, costs, factors)
        outcomes = self._fit_problems(X, selection, losses, self.penalty, limits)
        self.classes_ = classes
        self._conclude(outcomes, lambda function: function(Block(0, X, y, weights)), len(y), limits)
        return self

    def _check_costs(self, largest_weight: float, factors: Floats) -> None:
        largest = float(self.C) * float(largest_weight) * float(factors.max())
        check_size("C times the weights reaches", largest, "Lower C or the weights.")

    def _losses(
        self, codes: Indices, costs: Floats, factors: Floats
    ) -> list[Callable[[], Loss] | float]:
        """Each problem's loss, or its constant score where one side has no weight."""

        def against_rest(k: int) -> Loss:
            own, factor = codes == k, factors[k] if len(factors) > 2 else 1
            weighted = costs if factor == 1 else np.where(own, factor * costs, costs)
            return Loss.named(self.loss, np.where(own, 1.0, -1.0), weighted)

        scores = _constant_scores(np.bincount(codes, minlength=len(factors)) > 0, factors)
        return [partial(against_rest, k) if score is None else score for k, score in scores.items()]

    def _fit_blocks(
        self, X: Any, y: Any, sample_weight: Any, limits: Limits, workers: Workers
    ) -> tuple[Blocks, list[Outcome]]:
        if (self.penalty, self.loss) != ("l2", "squared_hinge"):
            raise ValueError(
                "On data in blocks (Dask, a streamed file, or a memory map too large to load), "
                "LinearSVC takes only penalty='l2' with loss='squared_hinge'; got "
                f"penalty={self.penalty!r} with loss={self.loss!r}. Use the defaults, or load X."
            )
        free, constant = self._intercept_form()
        with single_threaded_blas(), np.errstate(all="ignore"):
            blocks = check_blocks(self, X, y, sample_weight, workers, reset=True)
            summary = summarise_classes(blocks, summarise_rows)
            classes, totals = summary.classes, summary.totals.sum(axis=0)
            factors = class_multipliers(self.class_weight, classes, np.arange(len(classes)), totals)
            self._check_costs(summary.largest_weight, factors)
            scores = _constant_scores(totals > 0, factors)
            rest = factors[0] if len(classes) == 2 else 1.0
            unsolved = {
                row: ClassRows(classes[k], self.C * factors[k], self.C * rest, constant)
                for row, (k, score) in enumerate(scores.items())
                if score is None
            }
            starts = self._warm_parameters(len(scores), blocks.shape[1], constant)
            with progress_bar(self.verbose, type(self).__name__, len(unsolved)) as advance:
                solver = BlockSolver(blocks, summary, SquaredNorm(free), limits, advance)
                solved = solver.solve_all(unsolved, starts)
        self.coef_, outcomes = np.zeros((len(scores), blocks.shape[1])), [TRIVIAL] * len(scores)
        self.intercept_ = np.array([score or 0.0 for score in scores.values()])
        for row, (theta, outcome) in solved.items():
            self.coef_[row], self.intercept_[row] = theta[:-1], constant * theta[-1]
            outcomes[row] = outcome
        self.classes_ = classes
        return blocks, outcomes

    @by_blocks
    def decision_function(self, X: Any) -> Floats:
        """The score ``w @ x + b`` of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. Dask data, which give a lazy Dask array, and
            streamed files are read in blocks.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the score of ``classes_[1]`` alone.
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @by_blocks
    def predict(self, X: Any) -> NDArray:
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
        X = check_rows_to_predict(self, X)
        scores_of = partial(
            affine_scores, coef=self._weights(), intercept=self.intercept_, n_jobs=self.n_jobs
        )
        return best_classes(X, self.classes_, scores_of)


def _constant_scores(has_rows: NDArray[np.bool_], factors: Floats) -> dict[int, float | None]:
    """For each problem's own class, its constant score if one side has no weight, or else None."""
    present = has_rows & (factors > 0)
    if not present.any():
        raise ValueError("Every class has a weight of zero; at least one must be positive.")
    if len(factors) == 2:
        return {1: None if present.all() else 2.0 * present[1] - 1}
    if_present = 1.0 if has_rows.sum() == 1 else None
    return {k: if_present if present[k] else NO_SCORE for k in range(len(factors))}
