"""One-vs-one classification, in scikit-learn's layout.

Pairs (i, j) with i < j come in the order of ``np.triu_indices``, and a positive decision favours
i. Support vectors are grouped by class. One of class c keeps its coefficient against class k in
row k of ``dual_coef_`` if k < c, and in row k − 1 otherwise. With two classes, ``dual_coef_``,
``intercept_`` and the decision have the opposite sign.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, combinations, pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from hingemix._compute.kernel_sources import KernelSource
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix._sklearn_private import StrOptions
from hingemix._streaming import ClassifierMixin
from hingemix._validation import check_target, class_multipliers, encode_classes
from hingemix.svm._certificate import Certificate
from hingemix.svm._kernel import probability
from hingemix.svm._kernel.base import BatchFitter, KernelMachine
from hingemix.svm._kernel.batch import Batch, Solutions
from hingemix.svm._kernel.calibration import Calibration
from hingemix.svm._kernel.expansion import Term
from hingemix.svm._kernel.fitting import Bench, BinaryFit
from hingemix.svm._kernel.small_pairs import Entrant, are_small, fit_small_pairs

MAX_CLASSES = 2000


@cache
def class_pairs(n_classes: int) -> NDArray[np.int64]:
    """The pairs in order, one to a row."""
    return np.array(list(combinations(range(n_classes), 2)), np.int64).reshape(-1, 2)


@cache
def _pairs_of_each(n_classes: int) -> NDArray[np.int64]:
    return np.argsort(class_pairs(n_classes).ravel(), kind="stable").reshape(n_classes, -1) // 2


def _has_probability(classifier: Any) -> bool:
    if not classifier.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class OneVsOneClassifier(ClassifierMixin, KernelMachine):
    """A machine for each pair of classes, and their votes."""

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **KernelMachine._parameter_constraints,
        "probability": ["boolean"],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "decision_function_shape": [StrOptions({"ovr", "ovo"})],
        "break_ties": ["boolean"],
        "random_state": ["random_state"],
    }
    probability: bool
    class_weight: dict | str | None
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    @abstractmethod
    def _fit_pair(
        self, bench: Bench, signs: Floats, weights: Floats, guess: Floats | None
    ) -> tuple[BinaryFit, Floats]:
        """The fit, and its decision on every row of the bench, whatever that row's weight."""

    @abstractmethod
    def _fit_batch(self, batch: Batch, weights: Floats) -> Solutions:
        """What ``_fit_pair`` finds, for all the pairs of a batch."""

    def _read_target(self, X: Any, y: ArrayLike | None) -> NDArray:
        classes, codes = encode_classes(check_target(self, X, y))
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, and one-vs-one takes at most {MAX_CLASSES:,}. "
                "Use LinearSVC, or a regressor if the target is continuous."
            )
        self.classes_ = classes
        return codes

    def _prepare(self, y: NDArray, weights: Floats) -> Floats:
        self.class_weight_ = class_multipliers(self.class_weight, self.classes_, y, weights)
        weighted = weights * self.class_weight_[y]
        self._has_weight = np.bincount(y, weighted, len(self.classes_)) > 0
        if not self._has_weight.any():
            raise ValueError("Every class has a weight of zero.")
        if self.probability:
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            self._calibration = Calibration.stratified(y, weights * (weighted > 0), seed)
        return weighted

    def _row_sets(self, y: NDArray, used: NDArray[np.bool_]) -> list[Indices]:
        by_class = [np.flatnonzero(used & (y == code)) for code in range(len(self.classes_))]
        if sum(len(rows) > 0 for rows in by_class) < 2:
            raise ValueError("Only one class has any weight; a classifier needs two or more.")
        return [np.concatenate(pair) for pair in combinations(by_class, 2)]

    def _warm_coefficients(self, n_rows: int) -> Floats | None:
        coefficients = super()._warm_coefficients(n_rows)
        if coefficients is None or len(coefficients) != len(self.classes_) - 1:
            return None
        return self._layout_sign * coefficients

    @property
    def _layout_sign(self) -> float:
        return -1.0 if len(self.classes_) == 2 else 1.0

    def _fit_binary(
        self, y: NDArray, weights: Floats, start: Floats | None, index: int, bench: Bench
    ) -> BinaryFit:
        first, second = class_pairs(len(self.classes_))[index]
        rows = bench.subject.rows
        guess = None
        if start is not None:
            guess = start[np.where(y[rows] == first, second - 1, first), rows]
        return self._fit_and_decide(y, weights, guess, index, bench)[0]

    def _walkover(self, index: int) -> BinaryFit | None:
        """The constant fit of a pair in which a class has no weight."""
        first, second = self._has_weight[class_pairs(len(self.classes_))[index]]
        if first and second:
            return None
        lead, certificate = float(first) - float(second), Certificate(0.0, 0.0, 0.0, 0.0, True)
        return BinaryFit(np.empty(0, np.int64), np.empty(0), lead, certificate)

    def _fit_and_decide(
        self, y: NDArray, weights: Floats, guess: Floats | None, index: int, bench: Bench
    ) -> tuple[BinaryFit, Floats]:
        """A pair's calibrated fit, and its decision on every row of the bench."""
        rows = bench.subject.rows
        if (fit := self._walkover(index)) is not None:
            return fit, np.full(len(rows), fit.intercept)
        first = class_pairs(len(self.classes_))[index, 0]
        signs, weights = np.where(y[rows] == first, 1.0, -1.0), weights[rows]
        fit, decisions = self._fit_pair(bench, signs, weights, guess)
        if self.probability:
            fit.sigmoid = self._calibration.of_pair(
                *(rows, signs, decisions),
                lambda held: self._fit_pair(bench, signs, weights * ~held, None)[1],
            )
        return fit, decisions

    def _batch_fitter(self, y: NDArray) -> BatchFitter | None:
        is_plain = not (self.warm_start or self.device) and self.max_time is None
        return self._fit_in_batches if is_plain and are_small(y) else None

    def _fit_in_batches(
        self,
        machines: Sequence[Self],
        weights: Sequence[Floats],
        source: KernelSource,
        y: NDArray,
        workers: Workers,
        advance: Callable[[float], None],
    ) -> list[list[BinaryFit | None]]:
        solvers = [machine._fit_and_calibrate_batch for machine in machines]
        entrants, pairs = list(map(Entrant, weights, solvers)), class_pairs(len(self.classes_))
        found = fit_small_pairs(source, y, pairs, entrants, self._settings(), workers, advance)
        for machine, fits in zip(machines, found, strict=True):
            for index in np.flatnonzero(~machine._has_weight[pairs].all(axis=1)).tolist():
                fits[index] = machine._walkover(index)
                advance(1)
        return found

    def _fit_and_calibrate_batch(self, batch: Batch, weights: Floats) -> Solutions:
        found = self._fit_batch(batch, weights)
        if self.probability:
            self._calibration.apply_to_batch(
                batch, found, lambda held: self._fit_batch(batch, weights * ~held)
            )
        return found

    def _assemble(self, y: NDArray, fits: list[BinaryFit]) -> Floats:
        n_classes, sign = len(self.classes_), self._layout_sign
        rows = np.concatenate([fit.rows for fit in fits])
        support = np.flatnonzero(np.bincount(rows, minlength=len(y)))
        support = support[np.argsort(y[support], kind="stable")]
        column_of = np.empty(len(y), np.int64)
        column_of[support] = np.arange(len(support))
        first, second = class_pairs(n_classes).repeat([len(fit.rows) for fit in fits], axis=0).T
        coefficients = np.zeros((n_classes - 1, len(support)))
        coefficients[np.where(y[rows] == first, second - 1, first), column_of[rows]] = (
            sign * np.concatenate([fit.coefficients for fit in fits])
        )
        self.support_ = support.astype(np.int32)
        self.n_support_ = np.bincount(y[support], minlength=n_classes).astype(np.int32)
        self.intercept_ = np.array([sign * fit.intercept for fit in fits])
        self.n_iter_ = np.array([fit.steps for fit in fits])
        sigmoids = [fit.sigmoid for fit in fits] if self.probability else np.empty((0, 2))
        self.probA_, self.probB_ = np.array(sigmoids).T.copy()
        self.__dict__.pop("_calibration", None)
        return coefficients

    def _class_layout(self) -> list[tuple[slice, Indices]]:
        """For each class, its columns of ``dual_coef_`` and the pair that each row belongs to."""
        edges = pairwise(accumulate(self.n_support_.tolist(), initial=0))
        pairs_of = _pairs_of_each(len(self.classes_))
        return [(slice(*edge), own) for edge, own in zip(edges, pairs_of, strict=True)]

    def _terms(self) -> list[Term]:
        coefficients = self._coefficients()
        return [
            Term(self._pool_rows[columns], coefficients[:, columns], pairs)
            for columns, pairs in self._class_layout()
        ]

    def _pair_matrix(self) -> Any:
        coefficients = self._coefficients()
        pairs = np.repeat([own for _, own in self._class_layout()], self.n_support_, axis=0).T
        columns = np.broadcast_to(np.arange(len(self.support_)), pairs.shape)
        return sparse.csr_array(
            (coefficients.ravel(), (pairs.ravel(), columns.ravel())),
            shape=(len(self.intercept_), len(self.support_)),
        )

    def decision_function(self, X: Any) -> Floats:
        """Signed scores: one for two classes, and otherwise one for each class or pair.

        With ``decision_function_shape="ovr"``, a class's score is its votes, plus less than a third
        of a vote for its margins.
        """
        return self._scores_from(self._decisions(X))

    def predict(self, X: Any) -> NDArray:
        """The class with the most votes or, with ``probability=True``, the most probable one."""
        codes = self._codes_from(self._decisions(X))
        return self.classes_[codes]

    @available_if(_has_probability)
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, calibrated by five-fold cross-validation."""
        return self._probabilities_from(self._decisions(X))

    @available_if(_has_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _scores_from(self, decisions: Floats) -> Floats:
        if len(self.classes_) == 2:
            return decisions[:, 0]
        return decisions if self.decision_function_shape == "ovo" else self._tally(decisions, True)

    def _codes_from(self, decisions: Floats) -> Indices:
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self.probability and len(self.probA_):
            return self._probabilities_from(decisions).argmax(axis=1)
        if len(self.classes_) == 2:
            return (decisions[:, 0] >= 0).astype(np.int64)
        return self._tally(decisions, self.break_ties).argmax(axis=1)

    def _tally(self, decisions: Floats, with_margins: bool) -> Floats:
        pairs = class_pairs(len(self.classes_))
        sides = sparse.csr_array(
            (np.tile([1.0, -1.0], len(pairs)), pairs.ravel(), np.arange(0, pairs.size + 1, 2))
        )
        # Class c stands second in c pairs, and wins those whose decision is not positive.
        votes = (decisions > 0) @ sides + np.arange(len(self.classes_))
        if not with_margins:
            return votes
        margins = decisions @ sides
        return votes + margins / (3 * (np.abs(margins) + 1))

    def _probabilities_from(self, decisions: Floats) -> Floats:
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        live = self._has_weight[class_pairs(len(self.classes_))].all(axis=1)
        logits = (self._layout_sign * decisions * self.probA_ + self.probB_)[:, live]
        probabilities = np.zeros((len(decisions), len(self.classes_)))
        n_live = int(self._has_weight.sum())
        probabilities[:, self._has_weight] = probability.couple(logits, n_live) if n_live > 1 else 1
        return probabilities
