"""Support vector machines that choose their own parameters by cross-validation."""

from collections.abc import Callable
from typing import Any, ClassVar

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from hingemix._compute.rows import Floats
from hingemix._sklearn_private import Interval, RealNotInt
from hingemix.svm._kernel.classifiers import SVC
from hingemix.svm._kernel.regressors import SVR
from hingemix.svm._tuning.search import COUNT, KernelSearch, passed_on, refits


def _has_probability(search: Any) -> bool:
    return refits(search) and bool(search.probability)


class SVCCV(ClassifierMixin, KernelSearch):
    """``GridSearchCV(SVC(), {"C": Cs, "gamma": gammas})``, with shared kernel work.

    Parameters
    ----------
    Cs : sequence of float or int, optional
        The values to try, or how many to take from 0.1 to 1000; five by default. For the linear
        kernel that range moves with the scale of the data.
    gammas : sequence of float, "scale" and "auto", or int, optional
        The values to try, or how many to take from 1/16 to 16 times "scale"; five by default. For
        "poly" and "sigmoid", three that end at "scale". Other kernels ignore it.
    cv : int, splitter or iterable of (train, test), optional
        As in scikit-learn; five stratified folds by default.
    scoring : str, callable, list or dict, optional
        As in ``GridSearchCV``; accuracy by default.
    refit : bool, str or callable, default=True
        Fit the best candidate to all rows. With several metrics, the name of the one that decides.
        A callable takes ``cv_results_`` and returns ``best_index_``.
    return_train_score : bool, default=False
        Also score each fit on its training rows.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        A callable takes two sets of samples and returns their kernel matrix.
    degree : int, default=3
        The power of the polynomial kernel, (γ x·z + coef0) ** degree.
    coef0 : float, default=0.0
        The constant of the polynomial and sigmoid kernels.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        The loss of a row is max(0, 1 − y f(x)), or its square.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each class's rows. ``predict`` then follows the decisions, and the
        probabilities stay calibrated to the data as they are.
    probability : bool, default=False
        Calibrate probabilities by five-fold cross-validation. Without ``class_weight``, ``predict``
        then gives the most probable class.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        A score for each class, or for each pair of classes.
    break_ties : bool, default=False
        Settle tied votes by the decisions, and not by the order of the classes.
    random_state : int or RandomState, default=None
        Draws the folds for ``probability``; ``cv`` has its own. None takes NumPy's global
        generator, so the probabilities differ a little from fit to fit.
    tol : float, default=1e-3
        The largest violation of the optimality (KKT) conditions to accept, as in LIBSVM.
    max_gap : float or None, default=0.01
        The largest relative duality gap to accept. The fit goes on until this and ``tol`` hold.
    max_iter : int, default=-1
        The most steps of the solver for each binary problem of each fit; -1 for no limit.
    max_time : float, default=None
        Seconds for each fit, that is, for one candidate on one split with all its pairs of classes.
        A fit that reaches them stops, and the search warns.
    shrinking : bool, default=True
        Late in a fit, leave out the multipliers that have settled at a bound.
    cache_size : float, default=200
        Megabytes for kernel values, for the whole search.
    n_jobs : int, default=None
        Threads; by default, the cores that the process may use. The model does not depend on it.
    verbose : bool, default=False
        Show a progress bar on a terminal.

    Attributes
    ----------
    best_estimator_ : SVC or LinearSVC
        Fitted to all rows, unless ``refit=False``. A `LinearSVC` for the linear kernel on two
        classes.
    best_params_ : dict
        The best candidate's C and γ.
    best_score_ : float
        Its mean score on the test rows of the splits.
    best_index_ : int
        Its position in ``cv_results_``.
    cv_results_ : dict
        The scores and times of all candidates, as in ``GridSearchCV``.
    n_splits_ : int
        The number of splits.
    refit_time_ : float
        The seconds that ``best_estimator_`` took to fit.
    Cs_, gammas_ : list
        The grid. ``cv_results_`` runs through ``gammas_`` within each C. For a kernel without γ,
        ``gammas_`` is empty.
    classes_ : ndarray of shape (n_classes,)
        The classes in order.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all text.
    certificate_ : Certificate
        That of ``best_estimator_``.
    n_iter_ : int
        The most steps that one of its binary problems took, and at least 1.

    References
    ----------
    DeCoste and Wagstaff, "Alpha seeding for support vector machines", KDD 2000.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import SVCCV
    >>> search = SVCCV(Cs=[0.01, 10], gammas=[0.1]).fit(*load_iris(return_X_y=True))
    >>> search.best_params_
    {'C': 10.0, 'gamma': 0.1}
    """

    _machine_class = SVC
    _parameter_constraints: ClassVar[dict[str, list]] = {
        **passed_on(SVC),
        **KernelSearch._parameter_constraints,
    }
    probability: bool
    score = KernelSearch.score

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        *,
        scoring: Any = None,
        refit: bool | str | Callable = True,
        return_train_score: bool = False,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        loss: str = "hinge",
        class_weight: dict | str | None = None,
        probability: bool = False,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        tol: float = 1e-3,
        max_gap: float | None = 0.01,
        max_iter: int = -1,
        max_time: float | None = None,
        shrinking: bool = True,
        cache_size: float = 200,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    @available_if(refits)
    def decision_function(self, X: Any) -> Floats:
        """The best model's scores.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray
            As from ``best_estimator_``.
        """
        return self._best().decision_function(X)

    @available_if(_has_probability)
    def predict_proba(self, X: Any) -> Floats:
        """The best model's probabilities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray
            As from ``best_estimator_``.
        """
        return self._best().predict_proba(X)

    @available_if(_has_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray
            As from ``best_estimator_``.
        """
        return self._best().predict_log_proba(X)


class SVRCV(RegressorMixin, KernelSearch):
    """``GridSearchCV(SVR(), {"C": Cs, "epsilon": epsilons, "gamma": gammas})``, with shared work.

    The default grids are in *units* of the power of ten that is nearest to the targets' deviation.

    Parameters
    ----------
    Cs : sequence of float or int, optional
        The values to try, or how many to take from 0.1 to 100 units; four by default. For the
        linear kernel that range moves with the scale of the data.
    gammas : sequence of float, "scale" and "auto", or int, optional
        The values to try, or how many to take from 1/16 to 16 times "scale"; five by default. For
        "poly" and "sigmoid", three that end at "scale". Other kernels ignore it.
    cv : int, splitter or iterable of (train, test), optional
        As in scikit-learn; five folds by default, which are not shuffled.
    epsilons : sequence of float or int, optional
        The half-widths of the tube to try, or how many to take from 0.01 to 0.5 units. By default
        only 0.1 units.
    scoring : str, callable, list or dict, optional
        As in ``GridSearchCV``; R² by default.
    refit : bool, str or callable, default=True
        Fit the best candidate to all rows. With several metrics, the name of the one that decides.
        A callable takes ``cv_results_`` and returns ``best_index_``.
    return_train_score : bool, default=False
        Also score each fit on its training rows.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        A callable takes two sets of samples and returns their kernel matrix.
    degree : int, default=3
        The power of the polynomial kernel, (γ x·z + coef0) ** degree.
    coef0 : float, default=0.0
        The constant of the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        The largest violation of the optimality (KKT) conditions to accept, as in LIBSVM.
    max_gap : float or None, default=0.01
        The largest relative duality gap to accept. The fit goes on until this and ``tol`` hold.
    max_iter : int, default=-1
        The most steps of the solver for each fit; -1 for no limit.
    max_time : float, default=None
        Seconds for each fit, that is, for one candidate on one split. A fit that reaches them
        stops, and the search warns.
    shrinking : bool, default=True
        Late in a fit, leave out the multipliers that have settled at a bound.
    cache_size : float, default=200
        Megabytes for kernel values, for the whole search.
    n_jobs : int, default=None
        Threads; by default, the cores that the process may use. The model does not depend on it.
    verbose : bool, default=False
        Show a progress bar on a terminal.

    Attributes
    ----------
    best_estimator_ : SVR or LinearSVR
        Fitted to all rows, unless ``refit=False``. A `LinearSVR` for the linear kernel.
    best_params_ : dict
        The best candidate's C, ε and γ.
    best_score_ : float
        Its mean score on the test rows of the splits.
    best_index_ : int
        Its position in ``cv_results_``.
    cv_results_ : dict
        The scores and times of all candidates, as in ``GridSearchCV``.
    n_splits_ : int
        The number of splits.
    refit_time_ : float
        The seconds that ``best_estimator_`` took to fit.
    Cs_, epsilons_, gammas_ : list
        The grid. ``cv_results_`` runs through ``gammas_`` within each ε, and those within each C.
        For a kernel without γ, ``gammas_`` is empty.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all text.
    certificate_ : Certificate
        That of ``best_estimator_``.
    n_iter_ : int
        The steps that it took, and at least 1.

    References
    ----------
    DeCoste and Wagstaff, "Alpha seeding for support vector machines", KDD 2000.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from hingemix import SVRCV
    >>> search = SVRCV(Cs=[1, 100], gammas=[5], epsilons=[10]).fit(*load_diabetes(return_X_y=True))
    >>> search.best_params_
    {'C': 100.0, 'epsilon': 10.0, 'gamma': 5.0}
    """

    _machine_class = SVR
    _parameter_constraints: ClassVar[dict[str, list]] = {
        **passed_on(SVR),
        **KernelSearch._parameter_constraints,
        "epsilons": [None, COUNT, Interval(RealNotInt, 0, None, closed="left"), "array-like"],
    }
    score = KernelSearch.score

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        *,
        epsilons: Any = None,
        scoring: Any = None,
        refit: bool | str | Callable = True,
        return_train_score: bool = False,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        max_gap: float | None = 0.01,
        max_iter: int = -1,
        max_time: float | None = None,
        shrinking: bool = True,
        cache_size: float = 200,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})
