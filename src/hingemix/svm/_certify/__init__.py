"""Checks a fitted SVM against its data, in float64 NumPy that shares nothing with the solvers."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from hingemix._streaming import load_together
from hingemix.svm._certificate import Certificate
from hingemix.svm._certify.centres import certify_on_centres
from hingemix.svm._certify.kernel import certify_kernel
from hingemix.svm._certify.linear import certify_linear
from hingemix.svm._kernel.base import KernelMachine
from hingemix.svm._linear import LinearSVC, LinearSVR
from hingemix.svm._nystroem import NystroemMachine


def certify(
    model: Any, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
) -> Certificate:
    """Recompute a fitted SVM's certificate from its coefficients and its training data.

    Parameters
    ----------
    model : estimator
        A fitted kernel or linear SVM of hingemix, or a search whose best estimator is one.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows that the model was fitted to, in the same order.
    y : array-like of shape (n_samples,), default=None
        Their classes or targets. `OneClassSVM` has none.
    sample_weight : array-like of shape (n_samples,), default=None
        The weights that the fit was given.

    Returns
    -------
    Certificate
        ``primal``, ``dual``, ``gap``, ``kkt_violation`` and ``converged``, of the worst binary
        problem.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import SVC, certify
    >>> X, y = load_iris(return_X_y=True)
    >>> certify(SVC().fit(X, y), X, y).converged
    True
    """
    if hasattr(model, "preparation") and (model.preparation.changes_values or model.target_scaling):
        raise TypeError(
            "This model scales or encodes its data. certify takes the estimator inside it, with "
            "model.transform(X) and the targets that it was fitted to."
        )
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, KernelMachine | LinearSVC | LinearSVR):
        raise TypeError(
            "certify takes one of hingemix's kernel or linear SVMs; "
            f"got {type(model).__module__}.{type(model).__name__}."
        )
    check_is_fitted(model)
    if isinstance(model, NystroemMachine):
        return certify_on_centres(model, X, y, sample_weight)
    if isinstance(model, KernelMachine):
        return certify_kernel(model, *load_together(X, y, sample_weight))
    return certify_linear(model, X, y, sample_weight)
