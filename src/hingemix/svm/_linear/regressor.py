"""The linear support vector regressor."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hingemix._compute.blocks import Block
from hingemix._compute.rows import Floats
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._streaming import RegressorMixin, load_together
from hingemix._validation import all_or_nothing, check_features, check_target, check_weights
from hingemix.svm._linear.base import LinearSVM, check_size
from hingemix.svm._linear.design import is_far
from hingemix.svm._linear.loss import Loss


class LinearSVR(RegressorMixin, LinearSVM):
    """Linear support vector regressor, solved to a certified duality gap.

    Minimises ``w @ w / 2 + C * sum(weight * loss(y - w @ x - b))``.

    Parameters
    ----------
    epsilon : float, default=0.0
        Residuals up to this size cost nothing.
    tol : float, default=1e-4
        The largest relative duality gap at which a fit has converged.
    C : float, default=1.0
        The weight of the loss.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
        ``max(0, abs(residual) - epsilon)``, squared or not.
    fit_intercept : bool, default=True
        Whether the model has ``b``.
    intercept_scaling : float or None, default=None
        None leaves ``b`` unpenalised. A number makes it the weight of a constant feature with
        that value, as in scikit-learn.
    dual : "auto" or bool, default="auto"
        Has no effect: the solver is chosen from the shape of the data.
    verbose : int, default=0
        Whether to show a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the order in which coordinate ascent visits the rows. None is the same as 0, so
        fits repeat exactly, and NumPy's global generator is not used.
    max_iter : int, default=1000
        The most Newton steps and rounds of coordinate ascent.
    max_time : float or None, default=None
        Seconds after which the fit returns the best model so far, and warns.
    warm_start : bool, default=False
        Whether to start from the last fit.
    n_jobs : int or None, default=None
        The number of threads; None uses every core. The model does not depend on it.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        The weights ``w``.
    intercept_ : ndarray of shape (1,)
        The intercept ``b``.
    certificate_ : Certificate
        The objective, a lower bound on it and their gap.
    n_iter_ : int
        The number of iterations taken.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    See Also
    --------
    SVR : The same loss with kernels.
    certify : Computes the certificate again from the data.

    References
    ----------
    Hsieh, Chang, Lin, Keerthi and Sundararajan, "A dual coordinate descent method for large-scale
    linear SVM", ICML 2008.

    Keerthi and DeCoste, "A modified finite Newton method for fast solution of large scale linear
    SVMs", JMLR 6, 2005.

    Examples
    --------
    >>> from hingemix import LinearSVR
    >>> model = LinearSVR(C=10, tol=1e-9).fit([[0], [1], [2], [3], [4]], [1, 3, 5, 70, 9])
    >>> model.predict([[10]]).round(3).tolist()  # The outlier has no effect.
    [21.0]
    """

    _parameter_constraints: dict = {  # noqa: RUF012
        **LinearSVM._parameter_constraints,
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "loss": [StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})],
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: str | bool = "auto",
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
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
            The rows.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as two copies of the row. Rows of weight 0 are not read.

        Returns
        -------
        self
            The fitted estimator. If the call fails, the estimator stays as it was.
        """
        limits = self._limits()
        X, y, sample_weight = load_together(X, y, sample_weight)
        X = check_features(self, X, reset=True)
        targets = check_target(self, X, y, numeric=True)
        weights = check_weights(sample_weight, len(targets))
        largest = float(self.C) * float(weights.max())
        check_size("C times the weights reaches", largest, "Lower C or the weights.")
        costs = self.C * weights
        selection = np.flatnonzero(costs)
        if not len(selection):
            raise ValueError("C times every sample weight rounds to zero. Raise C or the weights.")
        used = targets[selection]
        check_size("y holds the value", used[np.abs(used).argmax()], "Scale y.")
        offset = float(used[0]) if self._intercept_form()[0] and is_far(used, used[0]) else 0.0
        loss = Loss.named(self.loss, used - offset, costs[selection], self.epsilon)
        outcomes = self._fit_problems(X, selection, [lambda: loss], "l2", limits, offset)
        self.coef_, whole = self.coef_[0], Block(0, X, targets, weights)
        self._conclude(outcomes, lambda function: function(whole), len(targets), limits)
        return self

    def predict(self, X: Any) -> Floats:
        """The fitted linear function.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            ``w @ x + b`` for each row.
        """
        return self._scores(X)[:, 0]
