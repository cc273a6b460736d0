"""Converts fitted models from scikit-learn's classes to ours, and from ours to scikit-learn's."""

import math
import warnings
from copy import deepcopy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble, mixture, svm
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree
from sklearn.utils.validation import check_is_fitted

import hingemix
from hingemix._sklearn_private import safe_indexing
from hingemix._validation import check_matrix
from hingemix.ensemble import OneClassMember, predicting_output
from hingemix.mixture import SCIKIT_LEARN_CODES
from hingemix.svm import (
    NO_SCORE,
    KernelModel,
    OneVsOneModel,
    may_follow_probabilities,
    resolve_kernel,
)

_DESCRIPTION_OF_DATA = {"n_features_in_", "feature_names_in_", "classes_"}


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
    for name in vars(model).keys() & _DESCRIPTION_OF_DATA:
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


def has_counterpart(model: Any) -> bool:
    """Whether `from_sklearn` takes this class."""
    return type(model) in _CONVERTERS


def to_sklearn(model: Any) -> Any:
    """Convert a fitted model to scikit-learn's own class, for tools that know only those.

    Parameters
    ----------
    model : estimator or Pipeline
        One of hingemix's SVMs, mixtures, searches or bagged ensembles, or a pipeline with such
        steps. It is left as it is, and shares no memory with the result.

    Returns
    -------
    estimator or Pipeline
        scikit-learn's class of the same name, with the same predictions. A search gives its best
        model, and `PegasosClassifier` an ``SGDClassifier``. Parameters that scikit-learn lacks are
        dropped, so fitting the result again may give another model.

    Raises
    ------
    TypeError
        If scikit-learn has no such class.
    ValueError
        If the model is not fitted, or scikit-learn's class cannot predict as it does.

    Warns
    -----
    UserWarning
        If ``predict`` follows the probabilities. scikit-learn's follows the decision function.

    See Also
    --------
    from_sklearn : The other direction.

    Examples
    --------
    >>> from sklearn import datasets, svm
    >>> from hingemix import SVC, to_sklearn
    >>> X, y = datasets.load_iris(return_X_y=True)
    >>> ours = SVC().fit(X, y)
    >>> theirs = to_sklearn(ours)
    >>> type(theirs) is svm.SVC, bool((theirs.predict(X) == ours.predict(X)).all())
    (True, True)
    """
    if not (isinstance(model, BaseEstimator) or is_ours(model)):
        raise TypeError(f"to_sklearn takes a fitted estimator; got a {type(model).__name__}.")
    return _converted(model)


def is_ours(value: Any) -> bool:
    """Whether its class, or one that it derives from, is hingemix's."""
    return any(kind.__module__.startswith("hingemix.") for kind in type(value).__mro__)


def _converted(model: Any) -> Any:
    name = type(model).__name__
    if isinstance(model, Pipeline):
        # The copy takes each step from this table.
        return deepcopy(model, {id(step): _converted(step) for _, step in model.steps})
    if not is_ours(model):
        parameters = model.get_params() if isinstance(model, BaseEstimator) else {}
        if inner := [type(value).__name__ for value in parameters.values() if is_ours(value)]:
            raise TypeError(
                f"This {name} holds hingemix's {inner[0]}, and to_sklearn looks inside pipelines "
                "only. Of a search, pass its best_estimator_. Otherwise fit it with "
                "scikit-learn's classes, under patch_sklearn()."
            )
        return deepcopy(model)
    if name not in (*_TO_SKLEARN, *_SEARCHES) or type(model) is not getattr(hingemix, name):
        raise TypeError(
            f"scikit-learn has no counterpart of {name}. to_sklearn takes hingemix's "
            f"{', '.join([*_TO_SKLEARN, *_SEARCHES])}, and pipelines with them."
        )
    check_is_fitted(model)
    if name in _SEARCHES:
        if not hasattr(model, "best_estimator_"):
            raise ValueError("This search was made with refit=False, so it has no model.")
        theirs = _converted(model.best_estimator_)
    else:
        kind, fill = _TO_SKLEARN[name]
        fill(model, theirs := _with_parameters(kind, model))
    for attribute in vars(model).keys() & _DESCRIPTION_OF_DATA:
        setattr(theirs, attribute, deepcopy(getattr(model, attribute)))
    return theirs


def _with_parameters(kind: type, ours: Any) -> Any:
    """Not fitted, and with those of our parameters that mean the same there."""
    theirs, given = kind(), ours.get_params(deep=False)
    for name in theirs.get_params(deep=False).keys() & given.keys() - {"verbose", "estimator"}:
        value = given[name]
        # scikit-learn has no free intercept, and warns of any value of `probability`.
        if name not in ("intercept_scaling", "probability") or value:
            setattr(theirs, name, value if callable(value) else deepcopy(value))
    return theirs


def _to_kernel_machine(ours: Any, theirs: Any) -> None:
    model, n_vectors = ours._model, len(ours.support_)
    is_classifier = isinstance(model, OneVsOneModel)
    theirs.support_, theirs.shape_fit_ = model.support.astype(np.int32), tuple(ours.shape_fit_)
    theirs.support_vectors_ = vectors = ours.support_vectors_.copy()
    if callable(model.kernel):
        # We keep only the support vectors, so they stand for the training rows.
        theirs._BaseLibSVM__Xfit = deepcopy(safe_indexing(model.vectors, model.vector_rows))
        theirs.support_ = np.arange(n_vectors, dtype=np.int32)
        theirs.shape_fit_ = (n_vectors, *ours.shape_fit_[1:])
    coefficients = np.array(model.dense_coefficients, np.float64, order="C")
    theirs._sparse = sparse.issparse(vectors)
    if theirs._sparse:
        vectors.indices, vectors.indptr = (
            indices.astype(np.int32) for indices in (vectors.indices, vectors.indptr)
        )
        # LIBSVM reads the stored values as a full matrix, so zeros must be stored too.
        values, coefficients = coefficients.ravel(), type(vectors)(np.ones(coefficients.shape))
        coefficients.data = values
    sign = model.sign if is_classifier else 1.0
    theirs.dual_coef_, theirs._dual_coef_ = coefficients, sign * coefficients
    theirs.intercept_, theirs._intercept_ = model.intercepts.copy(), sign * model.intercepts
    theirs._n_support = np.array(model.counts if is_classifier else [n_vectors] * 2, np.int32)
    theirs._gamma, theirs._effective_probability = model.gamma, False
    theirs._probA, theirs._probB = np.empty(0), np.empty(0)
    theirs.fit_status_, theirs.n_iter_ = int(ours.fit_status_), deepcopy(ours.n_iter_)
    theirs._num_iter = np.array(ours.n_iter_, ndmin=1).astype(np.intc)


def _to_kernel_classifier(ours: Any, theirs: Any) -> None:
    _to_kernel_machine(ours, theirs)
    model, theirs.class_weight_ = ours._model, ours.class_weight_.copy()
    if not (ours.probability and len(model.slopes)):
        return
    if not model.has_weight.all():
        raise ValueError(
            "A class of this model had no weight, and scikit-learn cannot give it the probability "
            "0. Fit it again without that class, or with probability=False."
        )
    theirs._probA, theirs._probB = model.slopes.copy(), model.offsets.copy()
    theirs._effective_probability = True
    if ours._follows_probabilities:
        warnings.warn(
            "This model predicts its most probable class. scikit-learn's predict follows the "
            "decision function, so the two can differ near the boundary.",
            stacklevel=4,
        )


def _to_one_class(ours: Any, theirs: Any) -> None:
    _to_kernel_machine(ours, theirs)
    theirs.intercept_ = ours._exported_intercept
    theirs._intercept_, theirs.offset_ = theirs.intercept_.copy(), -theirs.intercept_


def _to_linear(ours: Any, theirs: Any) -> None:
    theirs.coef_, theirs.intercept_ = ours.coef_.copy(), np.array(ours.intercept_)
    theirs.n_iter_ = int(ours.n_iter_)


def _to_sgd(ours: Any, theirs: Any) -> None:
    theirs.set_params(loss="hinge", alpha=ours.lamda, max_iter=ours.epochs, tol=None, average=False)
    theirs.coef_, theirs.intercept_ = ours.coef_.copy(), np.array(ours.intercept_)
    if len(ours.classes_) > 2:
        theirs.intercept_[ours._class_totals == 0] = NO_SCORE
    theirs.n_iter_, theirs.t_ = ours.epochs, ours.t_ + 1.0


def _to_mixture(ours: Any, theirs: Any) -> None:
    # mclust's families have full matrices as their attributes.
    kind = ours._fitted_type()
    theirs.covariance_type = kind if kind in SCIKIT_LEARN_CODES else "full"
    for name, value in vars(ours).items():
        if name.endswith("_") and name not in ("collapsed_", "n_parameters_"):
            setattr(theirs, name, deepcopy(value))


def _to_bagging(ours: Any, theirs: Any) -> None:
    if any(isinstance(member, OneClassMember) for member in ours.estimators_):
        raise ValueError("A member's sample held one class, and scikit-learn has no such member.")
    with warnings.catch_warnings():
        # An ensemble takes its members' probabilities, and not their labels.
        warnings.filterwarnings("ignore", "This model predicts its most probable class")
        theirs.estimators_ = [_converted(member) for member in ours.estimators_]
    theirs.estimators_features_ = deepcopy(ours.estimators_features_)
    theirs.estimator_ = clone(theirs.estimators_[0])
    theirs.estimator = None if ours.estimator is None else clone(theirs.estimator_)
    theirs.max_samples = ours.max_samples or 1.0
    for name in vars(ours).keys() & {"oob_score_", "oob_decision_function_", "oob_prediction_"}:
        setattr(theirs, name, deepcopy(getattr(ours, name)))


def _to_bagged_classifier(ours: Any, theirs: Any) -> None:
    if predicting_output(ours.estimator_, ours.estimators_) == "votes":
        raise ValueError(
            "Members with both class_weight and probability=True vote, and scikit-learn would "
            "average their probabilities. Fit the ensemble again without one of the two."
        )
    _to_bagging(ours, theirs)
    theirs.n_classes_ = ours.n_classes_
    # scikit-learn's members predict positions among the classes. Ours predict the labels.
    are_positions = ours.classes_.dtype.kind in "iu" and np.array_equal(
        ours.classes_, np.arange(ours.n_classes_)
    )
    for member in () if are_positions else theirs.estimators_:
        last = member[-1] if isinstance(member, Pipeline) else member
        if not (has_counterpart(last) or isinstance(last, BaseDecisionTree | SGDClassifier)):
            raise ValueError(
                f"Members of the class {type(last).__name__} can be converted only if the labels "
                "are the integers 0, 1, 2 and so on."
            )
        last.classes_ = ours.classes_.searchsorted(last.classes_)


_SEARCHES = ("SVCCV", "SVRCV", "GaussianMixtureSearch")
# By the name of our class: scikit-learn's, and what gives it its fitted attributes.
_TO_SKLEARN = {
    "SVC": (svm.SVC, _to_kernel_classifier),
    "NuSVC": (svm.NuSVC, _to_kernel_classifier),
    "SVR": (svm.SVR, _to_kernel_machine),
    "NuSVR": (svm.NuSVR, _to_kernel_machine),
    "OneClassSVM": (svm.OneClassSVM, _to_one_class),
    "NystroemSVC": (svm.SVC, _to_kernel_classifier),
    "NystroemSVR": (svm.SVR, _to_kernel_machine),
    "LinearSVC": (svm.LinearSVC, _to_linear),
    "LinearSVR": (svm.LinearSVR, _to_linear),
    "PegasosClassifier": (SGDClassifier, _to_sgd),
    "GaussianMixture": (mixture.GaussianMixture, _to_mixture),
    "BayesianGaussianMixture": (mixture.BayesianGaussianMixture, _to_mixture),
    "BaggingClassifier": (ensemble.BaggingClassifier, _to_bagged_classifier),
    "BaggingRegressor": (ensemble.BaggingRegressor, _to_bagging),
}
