"""Support vector classifiers with kernels: a machine for each pair of classes, and their votes."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from hingemix._compute.rows import Floats, Indices
from hingemix._random import random_generator
from hingemix._sklearn_private import StrOptions
from hingemix._streaming import ClassifierMixin
from hingemix._validation import check_target, class_multipliers, encode_classes
from hingemix.svm._kernel.base import FRACTION, UP_TO_INFINITY, KernelMachine, model_attribute
from hingemix.svm._kernel.batch import OFFSET, SLOPE, STEPS
from hingemix.svm._kernel.formulations import Formulation, Hinge, NuClassification, SquaredHinge
from hingemix.svm._kernel.model import MAX_CLASSES, OneVsOneModel
from hingemix.svm._kernel.probability import Calibration
from hingemix.svm._kernel.scheduler import Fit, Job, Targets


def has_probability(classifier: Any) -> bool:
    if not classifier.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class OneVsOneClassifier(ClassifierMixin, KernelMachine):
    """What `SVC` and `NuSVC` share."""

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

    probA_ = model_attribute("slopes", "The slope of each pair's sigmoid.")
    probB_ = model_attribute("offsets", "The offset of each pair's sigmoid.")

    def _read_targets(self, X: Any, y: ArrayLike | None) -> Targets:
        classes, codes = encode_classes(check_target(self, X, y))
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(classes):,} classes, and one-vs-one takes at most {MAX_CLASSES:,}. "
                "Use LinearSVC, or a regressor if the target is continuous."
            )
        self.classes_ = classes
        return Targets(codes, len(classes))

    def _job(self, targets: Targets, weights: Floats, gamma: float) -> Job:
        self.class_weight_ = class_multipliers(self.class_weight, self.classes_, targets.y, weights)
        weighted = weights
        if self.class_weight is not None:
            weighted = weights * self.class_weight_[targets.y]
            if not weighted.any():
                raise ValueError("Every class has a weight of zero.")
        job = super()._job(targets, weighted, gamma)
        if self.probability:
            seed = int(random_generator(self.random_state).randint(2**31 - 1))
            job.calibration = Calibration.stratified(targets.y, weights * (weighted > 0), seed)
        return job

    def _make_model(self, parts: tuple, targets: Targets, job: Job, fit: Fit) -> OneVsOneModel:
        self.n_iter_ = fit.outcomes[:, STEPS].astype(np.int64)
        sigmoids = fit.outcomes if self.probability else fit.outcomes[:0]
        return OneVsOneModel(  # type: ignore[misc]
            *parts,
            has_weight=job.has_weight,
            slopes=sigmoids[:, SLOPE].copy(),
            offsets=sigmoids[:, OFFSET].copy(),
            may_follow_probabilities=may_follow_probabilities(self, len(sigmoids)),
        )

    def decision_function(self, X: Any) -> Floats:
        """Signed scores: one for two classes, and otherwise one for each class or pair.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With a precomputed kernel, their kernel with each training row.

        Returns
        -------
        ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            With ``decision_function_shape="ovr"``, a class has its votes, plus less than a third of
            a vote for its decisions.
        """
        return self._decide(X, self._scores_from)

    def predict(self, X: Any) -> NDArray:
        """The class with the most votes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With a precomputed kernel, their kernel with each training row.

        Returns
        -------
        ndarray of shape (n_samples,)
            The classes. With ``probability`` and no ``class_weight``, the most probable ones.
        """
        codes = self._decide(X, self._codes_from)
        return self.classes_[codes]

    @available_if(has_probability)
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, calibrated by five-fold cross-validation.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With a precomputed kernel, their kernel with each training row.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        return self._decide(X, self._probabilities_from)

    @available_if(has_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With a precomputed kernel, their kernel with each training row.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(probabilities, out=probabilities)

    @property
    def _follows_probabilities(self) -> bool:
        return bool(self.probability) and self._model.may_follow_probabilities

    def _scores_from(self, decisions: Floats) -> Floats:
        if len(self.classes_) == 2:
            return decisions[:, 0]
        if self.decision_function_shape == "ovo":
            return decisions
        return self._model.votes(decisions, with_margins=True)

    def _codes_from(self, decisions: Floats) -> Indices:
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return self._model.codes(
            decisions, by_probability=self._follows_probabilities, break_ties=self.break_ties
        )

    def _probabilities_from(self, decisions: Floats) -> Floats:
        if not len(self._model.slopes):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._model.probabilities(decisions)


def may_follow_probabilities(classifier: Any, n_sigmoids: int) -> bool:
    """Probabilities are calibrated to the data as they are, so they would undo class weights."""
    return n_sigmoids > 0 and classifier.class_weight is None


class SVC(OneVsOneClassifier):
    """Minimise ½‖w‖² + C Σ lossᵢ with a kernel, for each pair of classes.

    Parameters
    ----------
    C : float, default=1.0
        The price of a margin violation.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        The loss of a row is max(0, 1 − y f(x)), or its square.
    probability : bool, default=False
        Calibrate probabilities by five-fold cross-validation. Without ``class_weight``, ``predict``
        then gives the most probable class.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each class's rows. ``predict`` then follows the decisions, and the
        probabilities stay calibrated to the data as they are.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        A score for each class, or for each pair of classes.
    break_ties : bool, default=False
        Settle tied votes by the decisions, and not by the order of the classes.
    random_state : int or RandomState, default=None
        Draws the folds for ``probability``; nothing else is random. None takes NumPy's global
        generator, so the probabilities differ a little from fit to fit.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        A callable takes two sets of samples and returns their kernel matrix.
    degree : int, default=3
        The power of the polynomial kernel, (γ x·z + coef0) ** degree.
    gamma : float, "scale" or "auto", default="scale"
        The factor γ of the dot product or squared distance. "scale" is 1 / (n_features × the
        weighted variance of X), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant of the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        The largest violation of the optimality (KKT) conditions to accept, as in LIBSVM.
    shrinking : bool, default=True
        Late in a fit, leave out the multipliers that have settled at a bound.
    cache_size : float, default=200
        Megabytes for kernel values, for all threads together.
    verbose : bool, default=False
        Show a progress bar on a terminal.
    max_iter : int, default=-1
        The most steps of the solver for each binary problem; -1 for no limit.
    max_gap : float or None, default=0.01
        The largest relative duality gap to accept. The fit goes on until this and ``tol`` hold.
    max_time : float, default=None
        Seconds after which the fit stops with a warning.
    warm_start : bool, default=False
        Start from the last fit, if it had as many rows.
    n_jobs : int, default=None
        Threads; by default, the cores that the process may use. The model does not depend on it.
    device : str, default=None
        Fit through PyTorch on "cuda", "cuda:N" or "cpu". The fitted model does not need it.

    Attributes
    ----------
    certificate_ : Certificate
        How far the fit is from the optimum, and whether it converged.
    classes_ : ndarray of shape (n_classes,)
        The classes in order.
    class_weight_ : ndarray of shape (n_classes,)
        The multiplier of each class's weight.
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in the training data, class by class.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        Those rows; empty for a precomputed or callable kernel.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors of each class.
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_SV)
        Their signed multipliers, in scikit-learn's layout.
    intercept_ : ndarray of shape (n_pairs,)
        The constant of each pair's decision function.
    coef_ : ndarray or sparse matrix of shape (n_pairs, n_features)
        The weights of the features, for the linear kernel only.
    probA_, probB_ : ndarray of shape (n_pairs,)
        The slope and the offset of each pair's sigmoid; empty without ``probability``.
    n_iter_ : ndarray of shape (n_pairs,)
        The solver's steps.
    fit_status_ : int
        0 if the fit converged, and otherwise 1.
    shape_fit_ : tuple of int
        The shape of the training data.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all text.

    References
    ----------
    Cortes and Vapnik, "Support-vector networks", Machine Learning 1995.

    Chang and Lin, "LIBSVM: a library for support vector machines", ACM TIST 2011.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SVC(C=10).fit(X, y)
    >>> model.predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    >>> model.certificate_.converged
    True
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **OneVsOneClassifier._parameter_constraints,
        "C": [UP_TO_INFINITY],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
    }
    C: float
    loss: str

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "hinge",
        probability: bool = False,
        class_weight: dict | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_gap: float | None = 0.01,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return Hinge(self.C) if self.loss == "hinge" else SquaredHinge(self.C)


class NuSVC(OneVsOneClassifier):
    """A support vector classifier whose share of margin errors is set in place of C.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of each pair's weight is inside the margin, and at least this share is on
        support vectors.
    probability : bool, default=False
        Calibrate probabilities by five-fold cross-validation. Without ``class_weight``, ``predict``
        then gives the most probable class.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each class's rows. ``predict`` then follows the decisions, and the
        probabilities stay calibrated to the data as they are.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        A score for each class, or for each pair of classes.
    break_ties : bool, default=False
        Settle tied votes by the decisions, and not by the order of the classes.
    random_state : int or RandomState, default=None
        Draws the folds for ``probability``; nothing else is random. None takes NumPy's global
        generator, so the probabilities differ a little from fit to fit.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        A callable takes two sets of samples and returns their kernel matrix.
    degree : int, default=3
        The power of the polynomial kernel, (γ x·z + coef0) ** degree.
    gamma : float, "scale" or "auto", default="scale"
        The factor γ of the dot product or squared distance. "scale" is 1 / (n_features × the
        weighted variance of X), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant of the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        The largest violation of the optimality (KKT) conditions to accept, as in LIBSVM.
    shrinking : bool, default=True
        Late in a fit, leave out the multipliers that have settled at a bound.
    cache_size : float, default=200
        Megabytes for kernel values, for all threads together.
    verbose : bool, default=False
        Show a progress bar on a terminal.
    max_iter : int, default=-1
        The most steps of the solver for each binary problem; -1 for no limit.
    max_gap : float or None, default=0.01
        The largest relative duality gap to accept. The fit goes on until this and ``tol`` hold.
    max_time : float, default=None
        Seconds after which the fit stops with a warning.
    warm_start : bool, default=False
        Start from the last fit, if it had as many rows.
    n_jobs : int, default=None
        Threads; by default, the cores that the process may use. The model does not depend on it.
    device : str, default=None
        Fit through PyTorch on "cuda", "cuda:N" or "cpu". The fitted model does not need it.

    Attributes
    ----------
    certificate_ : Certificate
        How far the fit is from the optimum, and whether it converged.
    classes_ : ndarray of shape (n_classes,)
        The classes in order.
    class_weight_ : ndarray of shape (n_classes,)
        The multiplier of each class's weight.
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in the training data, class by class.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        Those rows; empty for a precomputed or callable kernel.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors of each class.
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_SV)
        Their signed multipliers, in scikit-learn's layout.
    intercept_ : ndarray of shape (n_pairs,)
        The constant of each pair's decision function.
    coef_ : ndarray or sparse matrix of shape (n_pairs, n_features)
        The weights of the features, for the linear kernel only.
    probA_, probB_ : ndarray of shape (n_pairs,)
        The slope and the offset of each pair's sigmoid; empty without ``probability``.
    n_iter_ : ndarray of shape (n_pairs,)
        The solver's steps.
    fit_status_ : int
        0 if the fit converged, and otherwise 1.
    shape_fit_ : tuple of int
        The shape of the training data.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all text.

    References
    ----------
    Schölkopf, Smola, Williamson and Bartlett, "New support vector algorithms", Neural Computation
    2000.

    Chang and Lin, "LIBSVM: a library for support vector machines", ACM TIST 2011.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import NuSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = NuSVC(nu=0.2).fit(X, y)
    >>> model.predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    >>> model.certificate_.converged
    True
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **OneVsOneClassifier._parameter_constraints,
        "nu": [FRACTION],
    }
    _remedy = "raise nu, since a small one may leave no margin"
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        probability: bool = False,
        class_weight: dict | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_gap: float | None = 0.01,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _formulation(self) -> Formulation:
        return NuClassification(self.nu)

    def _job(self, targets: Targets, weights: Floats, gamma: float) -> Job:
        job = super()._job(targets, weights, gamma)
        totals = np.bincount(targets.y, job.weights)
        lightest, heaviest = totals[totals > 0].min(), totals.max()
        if self.nu > (largest := 2 * lightest / (lightest + heaviest)) * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: with classes this unequal, nu={self.nu} must "
                f"be at most {largest:.4g}."
            )
        return job
