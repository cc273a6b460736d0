"""Novelty detection by a kernel machine that separates the data from the origin."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from hingemix._compute.rows import Floats, Indices
from hingemix.svm._kernel.base import FRACTION, KernelMachine
from hingemix.svm._kernel.formulations import Formulation, OneClass
from hingemix.svm._kernel.scheduler import Targets
from hingemix.svm._kernel.sources import count_samples

# A decision within this share of the intercept counts as zero, and so as inside.
_ROUNDING = 1e-10


class OneClassSVM(OutlierMixin, KernelMachine):
    """Find a region that holds most of the data.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the weight is left outside, and at least this share is on support
        vectors.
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
    offset_ : ndarray of shape (1,)
        ``score_samples`` minus ``decision_function``.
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
    Schölkopf, Platt, Shawe-Taylor, Smola and Williamson, "Estimating the support of a
    high-dimensional distribution", Neural Computation 2001.

    Chang and Lin, "LIBSVM: a library for support vector machines", ACM TIST 2011.

    Examples
    --------
    >>> import numpy as np
    >>> from hingemix import OneClassSVM
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = OneClassSVM(nu=0.1, gamma=0.1).fit(X)
    >>> model.predict([[0, 0], [6, 6]]).tolist()
    [1, -1]
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **KernelMachine._parameter_constraints,
        "nu": [FRACTION],
    }
    _remedy = "use the RBF kernel, since another may not separate the data from the origin"
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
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

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the region, and set ``certificate_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With ``kernel="precomputed"``, their kernel matrix.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as two copies of the row.

        Returns
        -------
        self
            The fitted estimator. If the fit is refused, the estimator stays as it was.
        """
        return super().fit(X, None, sample_weight)

    def _read_targets(self, X: Any, y: ArrayLike | None) -> Targets:
        return Targets(np.zeros(count_samples(X)))

    def _formulation(self) -> Formulation:
        return OneClass(self.nu)

    @property
    def offset_(self) -> Floats:
        """``score_samples`` minus ``decision_function``."""
        return -self.intercept_

    @property
    def _exported_intercept(self) -> Floats:
        """For other programs: with it, the rows on the boundary get a positive decision."""
        return self.intercept_ + _ROUNDING * np.abs(self.intercept_) + np.finfo(float).tiny

    def decision_function(self, X: Any) -> Floats:
        """The signed distance from the boundary, in the kernel's space.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With a precomputed kernel, their kernel with each training row.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positive inside the region, and negative outside it.
        """
        decisions = self._decide(X)[:, 0]
        # Free support vectors lie on the boundary, and rounding must not make outliers of them.
        return np.where(np.abs(decisions) > _ROUNDING * np.abs(self.intercept_), decisions, 0.0)

    def score_samples(self, X: Any) -> Floats:
        """The decision without its intercept.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With a precomputed kernel, their kernel with each training row.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher for more usual samples.
        """
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Indices:
        """Whether each sample is inside the region.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With a precomputed kernel, their kernel with each training row.

        Returns
        -------
        ndarray of shape (n_samples,)
            1 inside the region, and -1 for outliers.
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)
