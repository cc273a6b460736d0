"""Bootstrap aggregation (Breiman, "Bagging predictors", Machine Learning 24, 1996)."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    MetaEstimatorMixin,
    clone,
)
from sklearn.metrics import r2_score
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
from hingemix._sklearn_private import HasMethods, Interval, RealNotInt, safe_indexing
from hingemix._streaming import ClassifierMixin, RegressorMixin, load_together
from hingemix._validation import check_target, check_weights, encode_classes
from hingemix.ensemble._answers import Kind, Question
from hingemix.ensemble._fitting import Member, Trainer
from hingemix.ensemble._kinds import as_member_input, is_kernel_machine, is_own_svm, is_pairwise
from hingemix.ensemble._sampling import Resampling, draw_seeds

# Rows are predicted in blocks, so that all members' answers together hold about this many numbers.
_ANSWERS_PER_BLOCK = 1 << 23
_LEAST_BLOCK = 256
_COUNT_OR_SHARE = [
    Interval(Integral, 1, None, closed="left"),
    Interval(RealNotInt, 0, 1, closed="right"),
]


class _Bagging(MetaEstimatorMixin, BaseEstimator, ABC):
    """The private fitted state is plain data, from which each member's sample is drawn again.

    ``_seeds`` has a seed for each member, and ``_resampling`` holds the fields of a `Resampling`.
    Kernel machines that share their ``_pool`` predict in one pass.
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
    _kind: ClassVar[Kind]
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
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            A row's chance of being drawn is in proportion to its weight. Only ratios matter.
        groups : array of shape (n_samples,), optional
            Whole groups are drawn and left out, and ``max_samples`` counts groups.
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
                "Warm-start fitting without increasing n_estimators adds no member.", stacklevel=2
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
    def _score(self, y: NDArray, answers: Floats, weights: Floats | None) -> float:
        """What ``score`` gives for these mean answers."""

    def _member(self) -> Any:
        return self._default_member() if self.estimator is None else self.estimator

    def _members(self) -> list[Member]:
        every = np.arange(self.n_features_in_)
        return [
            Member(estimator, None if np.array_equal(features, every) else features)
            for estimator, features in zip(self.estimators_, self.estimators_features_, strict=True)
        ]

    def _check_input(self, template: Any, X: Any, *, reset: bool) -> Any:
        # Names come first, since a frame with other columns is better told so than that it has NaN.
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
                stacklevel=3,
            )

    def _question(self, kind: Kind) -> Question:
        return Question(kind, getattr(self, "classes_", np.empty(0)))

    def _blocks(self, X: Any) -> Iterator[tuple[slice, Any]]:
        width = len(getattr(self, "classes_", ())) or 1
        if is_kernel_machine(self.estimator_):
            width += width * (width - 1) // 2
        size = max(_LEAST_BLOCK, _ANSWERS_PER_BLOCK // (width * len(self)))
        for span in spans(X.shape[0], size):
            yield span, X if size >= X.shape[0] else safe_indexing(X, span)

    def _average(self, X: Any, kind: Kind, return_std: bool) -> Any:
        check_is_fitted(self)
        X = self._check_input(self.estimator_, X, reset=False)
        members, question, means, deviations = self._members(), self._question(kind), [], []
        for _, block in self._blocks(X):
            answers = question.ask(members, block, self.n_jobs)
            means.append(mean := sum(answers) / len(answers))
            if return_std:
                squares = sum(np.square(answer - mean) for answer in answers)
                deviations.append(np.sqrt(squares / len(answers)))
        whole = np.concatenate(means)
        return (whole, np.concatenate(deviations)) if return_std else whole

    def _score_out_of_bag(self, X: Any, y: NDArray, plan: Resampling) -> None:
        left_out = np.array([plan.left_out(seed) for seed in self._seeds])
        members, question = self._members(), self._question(self._kind)
        sums = np.zeros((len(y), len(question.classes)) if len(question.classes) else y.shape)
        for span, block in self._blocks(X):
            asked = np.flatnonzero(left_out[:, span].any(axis=1))
            rows = [np.flatnonzero(left_out[k, span]) for k in asked]
            if rows:
                answers = question.ask([members[k] for k in asked], block, self.n_jobs, rows)
                for own, answer in zip(rows, answers, strict=True):
                    sums[span][own] += answer
        counts = left_out.sum(axis=0)
        means = (sums.T / np.where(counts > 0, counts, np.nan)).T
        setattr(self, self._oob_attribute, means)
        if not counts.all():
            warnings.warn(
                f"{np.sum(counts == 0):,} of {len(y):,} rows were never left out. They are NaN in "
                f"{self._oob_attribute} and are not scored. More members would cover them.",
                stacklevel=3,
            )
        scored = counts > 0 if plan.weights is None else (counts > 0) & (plan.weights > 0)
        weights = None if plan.weights is None else plan.weights[scored]
        self.oob_score_ = self._score(y[scored], means[scored], weights) if scored.any() else np.nan


def _is_everything(max_samples: float | None) -> bool:
    return max_samples is None or (max_samples == 1 and not isinstance(max_samples, Integral))


def _member_has_scores(ensemble: Any) -> bool:
    return hasattr(getattr(ensemble, "estimator_", ensemble._member()), "decision_function")


class BaggingClassifier(ClassifierMixin, _Bagging):
    """Averages classifiers that were each fitted to a random sample of the rows.

    hingemix's SVMs as members share the data. Its kernel machines also share one kernel cache,
    resolve ``gamma="scale"`` once on all rows, and predict through the union of their support
    vectors.

    Parameters
    ----------
    estimator : estimator, optional
        The member; by default, a decision tree. It is fitted to the caller's labels.
    n_estimators : int, default=10
    max_samples : int or float, optional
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
        Keep the members that there are, and add more.
    n_jobs : int, optional
        By default, the cores that the process may use. The model does not depend on it.
    random_state : int, RandomState or Generator, optional
        Draws the samples, and seeds the members.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    estimators_ : list of estimators
    estimators_samples_, estimators_features_ : list of ndarray
        Each member's rows and columns.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        Out-of-bag probabilities; NaN for a row that no member left out.
    oob_score_ : float
        The weighted accuracy over the rows that have an out-of-bag prediction.
    estimator_, classes_, n_classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _default_member = DecisionTreeClassifier
    _kind = "shares"
    _oob_attribute = "oob_decision_function_"

    def predict(self, X: Any) -> NDArray:
        """The class with the highest mean probability or, if members have none, most votes."""
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def predict_proba(self, X: Any, return_std: bool = False) -> Any:
        """The members' mean probabilities or, if they have none, each class's share of the votes.

        ``return_std`` adds the standard deviation among the members, in the same shape.
        """
        return self._average(X, "shares", return_std)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @available_if(_member_has_scores)
    def decision_function(self, X: Any, return_std: bool = False) -> Any:
        """The members' mean decision function and, with ``return_std``, its spread among them."""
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

    def _score(self, y: NDArray, answers: Floats, weights: Floats | None) -> float:
        return float(np.average(self.classes_[answers.argmax(axis=1)] == y, weights=weights))


class BaggingRegressor(RegressorMixin, _Bagging):
    """Averages regressors that were each fitted to a random sample of the rows.

    The parameters and attributes are those of `BaggingClassifier`, apart from these.

    Attributes
    ----------
    oob_prediction_ : ndarray of shape (n_samples,)
        The mean prediction of the members that left the row out; NaN if none did.
    oob_score_ : float
        The weighted R² over the rows that have an out-of-bag prediction.
    """

    _default_member = DecisionTreeRegressor
    _kind = "values"
    _oob_attribute = "oob_prediction_"

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The members' mean and, with ``return_std``, their standard deviation around it."""
        return self._average(X, "values", return_std)

    def _read_target(self, X: Any, y: Any, *, is_resumed: bool) -> NDArray:
        if y is None or (y := np.asarray(y)).shape[1:] in ((), (1,)):
            return check_target(self, X, y, numeric=True)
        check_consistent_length(X, y)
        return check_array(y, dtype=np.float64, input_name="y")

    def _score(self, y: NDArray, answers: Floats, weights: Floats | None) -> float:
        return float(r2_score(y, answers, sample_weight=weights))
