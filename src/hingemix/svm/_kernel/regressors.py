"""Support vector regression with kernels."""

from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hingemix._compute.rows import Floats
from hingemix._sklearn_private import Interval
from hingemix._streaming import RegressorMixin
from hingemix._validation import check_target
from hingemix.svm._kernel.base import FRACTION, UP_TO_INFINITY, KernelMachine
from hingemix.svm._kernel.formulations import EpsilonRegression, Formulation, NuRegression
from hingemix.svm._kernel.scheduler import Targets

_LARGEST_TARGET = 1e140


class KernelRegressor(RegressorMixin, KernelMachine):
    """What `SVR` and `NuSVR` share."""

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **KernelMachine._parameter_constraints,
        "C": [UP_TO_INFINITY],
    }
    C: float

    def _read_targets(self, X: Any, y: ArrayLike | None) -> Targets:
        y = check_target(self, X, y, numeric=True)
        if abs(extreme := y[np.abs(y).argmax()]) > _LARGEST_TARGET:
            raise ValueError(f"y holds the value {extreme:g}, which would overflow. Scale it.")
        return Targets(y)

    def predict(self, X: Any) -> Floats:
        """The fitted function at each sample.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With a precomputed kernel, their kernel with each training row.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted targets.
        """
        return self._decide(X)[:, 0]


class SVR(KernelRegressor):
    """Minimise ½‖w‖² + C Σ max(0, abs(yᵢ − f(xᵢ)) − ε) with a kernel.

    Parameters
    ----------
    C : float, default=1.0
        The price of an error beyond the tube.
    epsilon : float, default=0.1
        The half-width of the tube within which errors are free.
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
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in the training data.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        Those rows; empty for a precomputed or callable kernel.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    dual_coef_ : ndarray or sparse matrix of shape (1, n_SV)
        Their signed multipliers, in scikit-learn's layout.
    intercept_ : ndarray of shape (1,)
        The constant of the decision function.
    coef_ : ndarray or sparse matrix of shape (1, n_features)
        The weights of the features, for the linear kernel only.
    n_iter_ : int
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
    Smola and Schölkopf, "A tutorial on support vector regression", Statistics and Computing 2004.

    Chang and Lin, "LIBSVM: a library for support vector machines", ACM TIST 2011.

    Examples
    --------
    >>> import numpy as np
    >>> from hingemix import SVR
    >>> X = np.linspace(0, 6, 100)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 100)
    >>> model = SVR(C=10).fit(X, y)
    >>> bool(model.score(X, y) > 0.95), model.certificate_.converged
    (True, True)
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **KernelRegressor._parameter_constraints,
        "epsilon": [Interval(Real, 0, None, closed="left")],
    }
    epsilon: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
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
        return EpsilonRegression(self.C, self.epsilon)


class NuSVR(KernelRegressor):
    """Support vector regression that finds the width of its tube.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the weight is outside the tube, and at least this share is on support
        vectors.
    C : float, default=1.0
        The price of an error beyond the tube.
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
    support_ : ndarray of shape (n_SV,)
        The support vectors' rows in the training data.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        Those rows; empty for a precomputed or callable kernel.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    dual_coef_ : ndarray or sparse matrix of shape (1, n_SV)
        Their signed multipliers, in scikit-learn's layout.
    intercept_ : ndarray of shape (1,)
        The constant of the decision function.
    coef_ : ndarray or sparse matrix of shape (1, n_features)
        The weights of the features, for the linear kernel only.
    n_iter_ : int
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
    >>> import numpy as np
    >>> from hingemix import NuSVR
    >>> X = np.linspace(0, 6, 100)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 100)
    >>> model = NuSVR(nu=0.3).fit(X, y)
    >>> bool(model.score(X, y) > 0.95), model.certificate_.converged
    (True, True)
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **KernelRegressor._parameter_constraints,
        "nu": [FRACTION],
    }
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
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
        return NuRegression(self.C, self.nu)
