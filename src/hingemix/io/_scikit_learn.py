"""Converts scikit-learn's fitted SVMs and Gaussian mixtures to ours."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import mixture, svm
from sklearn.utils.validation import check_is_fitted

import hingemix
from hingemix._sklearn_private import safe_indexing
from hingemix._validation import check_matrix
from hingemix.svm import KernelModel, OneVsOneModel, may_follow_probabilities, resolve_kernel


def from_sklearn(model: Any) -> Any:
    """Convert a fitted scikit-learn model, to predict with it quickly without fitting it again.

    Parameters
    ----------
    model : estimator
        An SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR, GaussianMixture or
        BayesianGaussianMixture. It is left as it is, and shares no memory with the result.

    Returns
    -------
    estimator
        hingemix's class of the same name, with the same parameters and coefficients. An SVM has no
        ``certificate_``, since no solver of ours has seen its data; `certify` computes one.

    Examples
    --------
    >>> from sklearn import datasets, svm
    >>> from hingemix import from_sklearn
    >>> X, y = datasets.load_iris(return_X_y=True)
    >>> theirs = svm.SVC().fit(X, y)
    >>> bool((from_sklearn(theirs).predict(X) == theirs.predict(X)).all())
    True
    """
    kind = type(model)
    if kind not in _CONVERTERS:
        names = ", ".join(known.__name__ for known in _CONVERTERS)
        raise TypeError(
            f"from_sklearn takes scikit-learn's {names}; got {kind.__module__}.{kind.__name__}. "
            "Of a pipeline, pass the last step, and of a search, its best_estimator_."
        )
    check_is_fitted(model)
    ours = getattr(hingemix, kind.__name__)()
    known = ours.get_params().keys() - {"verbose"}
    given = {name: value for name, value in model.get_params(deep=False).items() if name in known}
    ours.set_params(**{name: v if callable(v) else deepcopy(v) for name, v in given.items()})
    for name in vars(model).keys() & {"n_features_in_", "feature_names_in_", "classes_"}:
        setattr(ours, name, deepcopy(getattr(model, name)))
    _CONVERTERS[kind](model, ours)
    return ours


def _kernel_machine(model: Any, ours: Any) -> None:
    ours.n_iter_, ours.fit_status_ = deepcopy(model.n_iter_), int(model.fit_status_)
    ours.shape_fit_ = tuple(model.shape_fit_)
    if callable(model.kernel):
        samples = model._BaseLibSVM__Xfit
        samples = samples.tocsr() if sparse.issparse(samples) else samples
        vectors = safe_indexing(samples, model.support_)
    elif model.kernel == "precomputed":
        vectors = model.support_.astype(np.int64)
    elif len(model.support_):
        vectors = check_matrix(model.support_vectors_.copy())
    else:
        vectors = np.empty((0, model.n_features_in_))
    ours._model = KernelModel(
        kernel=resolve_kernel(model.kernel, float(model._gamma), model.coef0, model.degree),
        vectors=vectors,
        vector_rows=np.arange(len(model.support_)),
        support=model.support_.astype(np.int32),
        counts=np.array([len(model.support_)], np.int32),
        coefficients=model.dual_coef_.copy(),
        intercepts=model.intercept_.copy(),
    )


def _kernel_classifier(model: Any, ours: Any) -> None:
    if len(model.n_support_) != len(model.classes_):
        raise ValueError(
            "A class of this model had no weight, and scikit-learn's coefficients then do not say "
            "which classes they belong to. Fit it again without that class."
        )
    _kernel_machine(model, ours)
    ours.class_weight_ = model.class_weight_.astype(np.float64)
    # The public names of the sigmoids are deprecated.
    slopes, offsets = (np.array(getattr(model, name, ())) for name in ("_probA", "_probB"))
    ours.probability = hasattr(model, "predict_proba") and len(slopes) > 0
    ours._model = OneVsOneModel(
        **vars(ours._model) | {"counts": model.n_support_.astype(np.int32)},
        has_weight=np.ones(len(model.classes_), bool),
        slopes=slopes,
        offsets=offsets,
        may_follow_probabilities=may_follow_probabilities(ours, len(slopes)),
    )


def _linear(model: Any, ours: Any) -> None:
    # A sparse matrix, after sparsify(). An array's copy is in C order.
    ours.coef_ = model.coef_.copy().astype(np.float64)
    n_problems = ours.coef_.shape[0] if ours.coef_.ndim == 2 else 1
    ours.intercept_ = np.zeros(n_problems) + model.intercept_
    ours.n_iter_, ours._multipliers = int(model.n_iter_), None


def _mixture(model: Any, ours: Any) -> None:
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_"):
        setattr(ours, name, getattr(model, name).copy())
    ours.n_parameters_ = int(model._n_parameters())


def _bayesian_mixture(model: Any, ours: Any) -> None:
    for name, value in vars(model).items():
        if name.endswith("_"):
            setattr(ours, name, deepcopy(value))
    # Version 1.6 keeps only the last bound. With a tied covariance, each bound is an array of one.
    bounds = getattr(model, "lower_bounds_", [math.nan] * model.n_iter_)
    ours.lower_bounds_ = np.ravel(bounds).tolist()
    ours.lower_bound_ = np.asarray(model.lower_bound_).item()


_CONVERTERS = {
    svm.SVC: _kernel_classifier,
    svm.NuSVC: _kernel_classifier,
    svm.SVR: _kernel_machine,
    svm.NuSVR: _kernel_machine,
    svm.OneClassSVM: _kernel_machine,
    svm.LinearSVC: _linear,
    svm.LinearSVR: _linear,
    mixture.GaussianMixture: _mixture,
    mixture.BayesianGaussianMixture: _bayesian_mixture,
}
