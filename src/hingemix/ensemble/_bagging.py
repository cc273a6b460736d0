"""Bagging: the mean of B models, each fitted to a random sample of the training set.

    f(x) = (1/B) Σ_b f_b(x)

Averaging lowers the variance of an unstable model and leaves its bias about the same. A classifier
averages probabilities or votes. The members whose samples lack a training row give its out-of-bag
prediction, which estimates the test error. `_sampling` draws the samples, and `_members` fits and
evaluates the f_b.

Breiman, "Bagging predictors", Machine Learning 24, 1996.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.metrics import accuracy_score, r2_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import resolve_n_jobs, spans
from hingemix._sklearn_private import HasMethods, Interval, RealNotInt
from hingemix._streaming import ClassifierMixin, RegressorMixin, load_together
from hingemix._validation import all_or_nothing, check_target, check_weights, encode_classes
from hingemix.ensemble._members import (
    BLOCK_NUMBERS,
    Member,
    OneClassMember,
    Output,
    Predictor,
    RunningMoments,
    Trainer,
    as_member_input,
    is_own_svm,
    is_pairwise,
    predicting_output,
)
from hingemix.ensemble._sampling import Resampling, draw_seeds

_COUNT_OR_SHARE = [
    Interval(Integral, 1, None, closed="left"),
    Interval(RealNotInt, 0, 1, closed="right"),
]


class BaseBagging(MetaEstimatorMixin, BaseEstimator, ABC):
    """What the bagging classifier and regressor share.

    The samples are not stored. They are drawn again from ``_seeds``, which has a seed for each
    member, and ``_resampling``, which holds the fields of a `Resampling`.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [HasMethods(["fit", "predict"]), None],
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "max_samples": [None, *_COUNT_OR_SHARE],
        "max_features": _COUNT_OR_SHARE,
        "bootstrap": ["boolean"],
        "bootstrap_features": ["boolean"],
        "oob_score": ["boolean"],
        "warm_start": ["boolean"],
        "n_jobs": [Integral, None],
        "random_state": ["random_state", np.random.Generator],
        "verbose": ["verbose"],
    }
    _default_member: ClassVar[type]
    _oob_attribute: ClassVar[str]

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.bootstrap_features = bootstrap_features
        self.oob_score = oob_score
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit each member to its own sample.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The targets. A regressor's may have several columns, if its members accept that.
        sample_weight : array-like of shape (n_samples,), default=None
            A row's chance of being drawn is in proportion to its weight. Only ratios matter.
        groups : array-like of shape (n_samples,), default=None
            Whole groups are drawn and left out, and ``max_samples`` counts groups.

        Returns
        -------
        self
            The fitted ensemble. After an error it is as it was before the call.
        """
        self._validate_params()
        resolve_n_jobs(self.n_jobs)
        X, y, sample_weight, groups = load_together(X, y, sample_weight, groups)
        kept = self._members() if self.warm_start and hasattr(self, "estimators_") else []
        template = clone(self._member())
        if self.n_jobs == 1 and is_own_svm(template):
            template.n_jobs = template.n_jobs or 1
        X = self._check_input(template, X, reset=not kept)
        y = self._read_target(X, y, is_resumed=bool(kept))
        weights = None if sample_weight is None else check_weights(sample_weight, len(y))
        plan = Resampling.for_ensemble(self, X.shape, weights, groups)
        self._check_plan(template, plan, len(kept))

        seeds = draw_seeds(self.random_state, self.n_estimators)[len(kept) :]
        if not len(seeds):
            warnings.warn(
                "Warm-start fitting without increasing n_estimators adds no member.", stacklevel=3
            )
            return self
        draws = [partial(plan.draw, seed) for seed in seeds]
        members = kept + Trainer(template, X, y, plan.weights).fit(draws, self.n_jobs, self.verbose)

        if kept and plan.equals(Resampling(**self._resampling)):
            seeds = np.concatenate([self._seeds, seeds])
        every = np.arange(X.shape[1])
        self.estimator_ = template
        self.estimators_ = [member.estimator for member in members]
        self.estimators_features_ = [every if m.features is None else m.features for m in members]
        self._seeds: Indices = seeds
        self._resampling: dict[str, Any] = dict(vars(plan))
        for name in ("oob_score_", self._oob_attribute):
            self.__dict__.pop(name, None)
        if self.oob_score:
            self._score_out_of_bag(X, y, plan)
        return self

    @property
    def estimators_samples_(self) -> list[Indices]:
        """The rows that each member was fitted to, with repeats; drawn anew on each use."""
        check_is_fitted(self)
        if len(self._seeds) < len(self.estimators_):
            raise AttributeError(
                "The earlier members' samples are unknown: a warm start changed the resampling."
            )
        plan = Resampling(**self._resampling)
        return [np.asarray(plan.draw(seed).rows) for seed in self._seeds]

    def __len__(self) -> int:
        return len(self.estimators_)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimators_")

    def __sklearn_tags__(self) -> Tags:
        tags, own = super().__sklearn_tags__(), get_tags(self._member()).input_tags
        for name in ("sparse", "allow_nan", "pairwise"):
            setattr(tags.input_tags, name, getattr(own, name))
        return tags

    @abstractmethod
    def _read_target(self, X: Any, y: Any, *, is_resumed: bool) -> NDArray:
        """The checked targets, as the members get them."""

    @abstractmethod
    def _score_out_of_bag(self, X: Any, y: NDArray, plan: Resampling) -> None:
        """Set the out-of-bag predictions and ``oob_score_``."""

    def _member(self) -> Any:
        return self._default_member() if self.estimator is None else self.estimator

    def _members(self) -> list[Member]:
        every = np.arange(self.n_features_in_)
        return [
            Member(estimator, None if np.array_equal(features, every) else features)
            for estimator, features in zip(self.estimators_, self.estimators_features_, strict=True)
        ]

    def _check_input(self, template: Any, X: Any, *, reset: bool) -> Any:
        # Check the names first: wrong columns are a more useful message than the NaN they cause.
        if has_names := hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
        X = as_member_input(template, X)
        return X if has_names else validate_data(self, X, reset=reset, skip_check_array=True)

    def _check_plan(self, template: Any, plan: Resampling, n_kept: int) -> None:
        if self.n_estimators < n_kept:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least the {n_kept} members that "
                "there are when warm_start=True."
            )
        if self.oob_score and self.warm_start:
            raise ValueError("An out-of-bag score needs warm_start=False.")
        if self.oob_score and not self.bootstrap and _is_everything(self.max_samples):
            raise ValueError("An out-of-bag score needs bootstrap=True, or a lower max_samples.")
        if is_pairwise(template) and not plan.keeps_features:
            raise ValueError("Features cannot be drawn from a precomputed kernel or distances.")
        if plan.weights is not None and not self.bootstrap:
            warnings.warn(
                "With bootstrap=False a row is drawn at most once, whatever its sample_weight. "
                "Use bootstrap=True for the weights to count in full.",
                stacklevel=4,
            )

    def _predictor(self, output: Output, members: list[Member]) -> Predictor:
        # After a warm start with another estimator, X is converted for no member in particular.
        kinds = {type(estimator) for estimator, _ in members} - {OneClassMember}
        template = self.estimator_ if kinds <= {type(self.estimator_)} else None
        return Predictor(template, output, getattr(self, "classes_", np.empty(0)), self.n_jobs)

    def _average(
        self,
        X: Any,
        output: Output,
        return_std: bool = False,
        then: Callable[[Floats], NDArray] = np.asarray,
    ) -> Any:
        """The members' mean output. ``then`` is applied to each block of rows of the mean."""
        check_is_fitted(self)
        members = self._members()
        results: list[NDArray] = []
        predictor = self._predictor(output, members)
        X = self._check_input(predictor.template, X, reset=False)
        for span, block in predictor.blocks(members, X):
            moments = RunningMoments(with_variance=return_std)
            for own in predictor.outputs(members, block):
                moments.add(own)
            parts = [then(moments.mean())]
            if return_std:
                parts.append(np.sqrt(moments.squares / moments.count))
            results = results or [np.empty((X.shape[0], *p.shape[1:]), p.dtype) for p in parts]
            for result, part in zip(results, parts, strict=True):
                result[span] = part
        return tuple(results) if return_std else results[0]

    def _out_of_bag_means(
        self, X: Any, plan: Resampling, output: Output, shape: tuple[int, ...]
    ) -> Floats:
        """Each row's mean output over the members that left it out; NaN if there are none."""
        members = self._members()
        predictor = self._predictor(output, members)
        sums, counts = np.zeros(shape), np.zeros(plan.n_rows)
        # A member's mask takes a byte for each row, so only some members' are held at once.
        for batch in spans(len(members), max(1, 8 * BLOCK_NUMBERS // plan.n_rows)):
            some, masks = members[batch], [plan.left_out(seed) for seed in self._seeds[batch]]
            for span, block in predictor.blocks(some, X):
                if not (used := [k for k, mask in enumerate(masks) if mask[span].any()]):
                    continue
                rows = [masks[k][span] for k in used]
                outputs = predictor.outputs([some[k] for k in used], block, rows)
                for own, values in zip(rows, outputs, strict=True):
                    sums[span][np.flatnonzero(own)] += values
                    counts[span] += own
        counts[counts == 0] = np.nan
        np.divide(sums.T, counts, out=sums.T)
        return sums

    def _set_oob_score(
        self, metric: Callable[..., float], y: NDArray, predicted: NDArray, plan: Resampling
    ) -> None:
        """Score the rows that have weight and an out-of-bag prediction."""
        scored = ~np.isnan(getattr(self, self._oob_attribute).reshape(len(y), -1)[:, 0])
        if not scored.all():
            warnings.warn(
                f"{np.sum(~scored):,} of {len(y):,} rows were never left out. They are NaN in "
                f"{self._oob_attribute} and are not scored. More members would cover them.",
                stacklevel=5,
            )
        if (weights := plan.weights) is not None:
            scored &= weights > 0
            weights = weights[scored]
        self.oob_score_ = np.nan
        if scored.any():
            self.oob_score_ = float(metric(y[scored], predicted[scored], sample_weight=weights))


def _is_everything(max_samples: float | None) -> bool:
    return max_samples is None or (max_samples == 1 and not isinstance(max_samples, Integral))


def _member_has_scores(ensemble: Any) -> bool:
    return hasattr(getattr(ensemble, "estimator_", ensemble._member()), "decision_function")


class BaggingClassifier(ClassifierMixin, BaseBagging):
    """Averages classifiers that were each fitted to a random sample of the rows.

    hingemix's SVMs as members share the data. Its kernel machines also share one kernel cache,
    resolve ``gamma="scale"`` once on all rows, and predict through the union of their support
    vectors.

    Parameters
    ----------
    estimator : estimator, default=None
        The member; by default, a decision tree. It is fitted to the caller's labels. A member's
        ``max_time`` limits each member's fit, not their sum.
    n_estimators : int, default=10
        The number of members.
    max_samples : int or float, default=None
        How many rows, or what share of them, each member draws; by default, as many as there are.
    max_features : int or float, default=1.0
        How many features, or what share of them, each member draws.
    bootstrap : bool, default=True
        Draw rows with replacement.
    bootstrap_features : bool, default=False
        Draw features with replacement.
    oob_score : bool, default=False
        Predict each training row by the members that left it out, and score that.
    warm_start : bool, default=False
        Keep the members of the last fit, and add more until there are ``n_estimators``.
    n_jobs : int, default=None
        By default, the cores that the process may use. The model does not depend on it.
    random_state : int, RandomState or Generator, default=None
        Draws the samples, and seeds the members. None takes fresh entropy from the operating
        system, so every fit differs; ``numpy.random.seed`` has no effect on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    estimator_ : estimator
        The unfitted estimator of which the members are clones.
    estimators_ : list of estimators
        The fitted members.
    estimators_features_ : list of ndarray
        Each member's columns. ``estimators_samples_`` has its rows.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_classes_ : int
        The number of classes.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Out-of-bag probabilities; NaN for a row that no member left out.
    oob_score_ : float
        The weighted accuracy over the rows that have an out-of-bag prediction.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if ``X`` had names that are all strings.

    References
    ----------
    .. [1] L. Breiman, "Bagging predictors", Machine Learning 24, 1996.
    .. [2] T. K. Ho, "The random subspace method for constructing decision forests", IEEE
       Transactions on Pattern Analysis and Machine Intelligence 20, 1998.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import SVC, BaggingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BaggingClassifier(SVC(), 40, oob_score=True, random_state=0).fit(X, y)
    >>> model.predict(X[[0, 75, 140]])
    array([0, 1, 2])
    >>> model.oob_score_ > 0.9
    True
    """

    _default_member = DecisionTreeClassifier
    _oob_attribute = "oob_decision_function_"

    def predict(self, X: Any) -> NDArray:
        """The class with the highest mean probability or, if members have none, most votes.

        SVMs with a ``class_weight`` always vote, because their probabilities do not reflect it.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Values of ``classes_``.
        """
        check_is_fitted(self)
        output = predicting_output(self.estimator_, self.estimators_)
        return self.classes_[self._average(X, output, then=lambda mean: mean.argmax(axis=1))]

    def predict_proba(self, X: Any, return_std: bool = False) -> Any:
        """The members' mean probabilities or, if they have none, each class's share of the votes.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.
        return_std : bool, default=False
            Also return the standard deviation among the members.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        std : ndarray
            Of the same shape; only with ``return_std=True``.
        """
        return self._average(X, "probabilities", return_std)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Minus infinity where the probability is 0.
        """
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(probabilities, out=probabilities)

    @available_if(_member_has_scores)
    def decision_function(self, X: Any, return_std: bool = False) -> Any:
        """The mean of the members' decision functions.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.
        return_std : bool, default=False
            Also return the standard deviation among the members.

        Returns
        -------
        scores : ndarray
            Of the shape that one member gives.
        std : ndarray
            Of the same shape; only with ``return_std=True``.
        """
        return self._average(X, "scores", return_std)

    def _read_target(self, X: Any, y: Any, *, is_resumed: bool) -> NDArray:
        if get_tags(member := self._member()).estimator_type not in ("classifier", None):
            raise ValueError(
                f"BaggingClassifier needs a classifier as member, and {member} is not one. "
                "For a regressor, use BaggingRegressor."
            )
        y = check_target(self, X, y)
        classes, _ = encode_classes(y)
        if is_resumed and not np.array_equal(classes, self.classes_):
            raise ValueError(f"A warm start needs the same classes as before: {self.classes_}.")
        self.classes_: NDArray = classes
        self.n_classes_ = len(classes)
        return y

    def _score_out_of_bag(self, X: Any, y: NDArray, plan: Resampling) -> None:
        shape = len(y), self.n_classes_
        means = self._out_of_bag_means(X, plan, output := predicting_output(self.estimator_), shape)
        predicted = means.argmax(axis=1)
        if output != "probabilities":
            del means
            means = self._out_of_bag_means(X, plan, "probabilities", shape)
        self.oob_decision_function_ = means
        self._set_oob_score(accuracy_score, np.searchsorted(self.classes_, y), predicted, plan)


class BaggingRegressor(RegressorMixin, BaseBagging):
    """Averages regressors that were each fitted to a random sample of the rows.

    hingemix's SVMs as members share the data. Its kernel machines also share one kernel cache,
    resolve ``gamma="scale"`` once on all rows, and predict through the union of their support
    vectors.

    Parameters
    ----------
    estimator : estimator, default=None
        The member; by default, a decision tree. Any regressor will do. A member's
        ``max_time`` limits each member's fit, not their sum.
    n_estimators : int, default=10
        The number of members.
    max_samples : int or float, default=None
        How many rows, or what share of them, each member draws; by default, as many as there are.
    max_features : int or float, default=1.0
        How many features, or what share of them, each member draws.
    bootstrap : bool, default=True
        Draw rows with replacement.
    bootstrap_features : bool, default=False
        Draw features with replacement.
    oob_score : bool, default=False
        Predict each training row by the members that left it out, and score that.
    warm_start : bool, default=False
        Keep the members of the last fit, and add more until there are ``n_estimators``.
    n_jobs : int, default=None
        By default, the cores that the process may use. The model does not depend on it.
    random_state : int, RandomState or Generator, default=None
        Draws the samples, and seeds the members. None takes fresh entropy from the operating
        system, so every fit differs; ``numpy.random.seed`` has no effect on it.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    estimator_ : estimator
        The unfitted estimator of which the members are clones.
    estimators_ : list of estimators
        The fitted members.
    estimators_features_ : list of ndarray
        Each member's columns. ``estimators_samples_`` has its rows.
    oob_prediction_ : ndarray of shape (n_samples,)
        The mean prediction of the members that left the row out; NaN if none did.
    oob_score_ : float
        The weighted R² over the rows that have an out-of-bag prediction.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if ``X`` had names that are all strings.

    References
    ----------
    .. [1] L. Breiman, "Bagging predictors", Machine Learning 24, 1996.
    .. [2] T. K. Ho, "The random subspace method for constructing decision forests", IEEE
       Transactions on Pattern Analysis and Machine Intelligence 20, 1998.

    Examples
    --------
    >>> import numpy as np
    >>> from hingemix import SVR, BaggingRegressor
    >>> X = np.linspace(0, 3, 60)[:, None]
    >>> model = BaggingRegressor(SVR(epsilon=0.01), random_state=0).fit(X, np.sin(X[:, 0]))
    >>> mean, std = model.predict([[np.pi / 2]], return_std=True)
    >>> print(mean.round(1), std.round(1))
    [1.] [0.]
    """

    _default_member = DecisionTreeRegressor
    _oob_attribute = "oob_prediction_"

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of the members' predictions.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.
        return_std : bool, default=False
            Also return the standard deviation among the members.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The ensemble's predictions.
        std : ndarray
            Of the same shape; only with ``return_std=True``.
        """
        return self._average(X, "values", return_std)

    def _read_target(self, X: Any, y: Any, *, is_resumed: bool) -> NDArray:
        if y is None or (y := np.asarray(y)).shape[1:] in ((), (1,)):
            return check_target(self, X, y, numeric=True)
        check_consistent_length(X, y)
        return check_array(y, dtype=np.float64, input_name="y")

    def _score_out_of_bag(self, X: Any, y: NDArray, plan: Resampling) -> None:
        self.oob_prediction_ = self._out_of_bag_means(X, plan, "values", y.shape)
        self._set_oob_score(r2_score, y, self.oob_prediction_, plan)
