"""scikit-learn's two mixtures on our pass over the rows.

Its own ``fit_predict`` still checks the input, draws the starts, loops, stops and warns. Inside it,
the E-step gives sufficient statistics where scikit-learn has a matrix of log-responsibilities, and
the M-step reads those.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.utils.validation import check_is_fitted

from hingemix import mixture
from hingemix._compute.rows import Indices
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix._patch.checks import validate_data
from hingemix._patch.fallback import (
    ALTERED,
    LEAST_WORK,
    TOO_SMALL,
    Fallback,
    Outcome,
    attempt,
    quietly,
    record,
    require,
)
from hingemix._sklearn_private import private_module

# The methods that our steps leave out, or that would be given our statistics.
_STEPS = (
    "_e_step",
    "_m_step",
    "_compute_lower_bound",
    "_estimate_log_prob",
    "_estimate_log_prob_resp",
    "_estimate_log_weights",
    "_estimate_weighted_log_prob",
)
_NOT_FINITE = "the densities leave the range of floating point"
# For each row and component, a pass costs about as much as this many more features.
_COST_OF_A_DENSITY = 10


def replacements() -> Iterator[tuple[Any, str, Any]]:
    """For each function of scikit-learn that is replaced: its owner, its name, and ours."""
    base = private_module("mixture._base").BaseMixture
    table: tuple[tuple[Any, str, Callable], ...] = (
        (base, "fit_predict", _fit_predict),
        (base, "_e_step", _e_step),
        (GaussianMixture, "_m_step", partial(_m_step, _maximise_likelihood)),
        (BayesianGaussianMixture, "_m_step", partial(_m_step, _update_posterior)),
        (BayesianGaussianMixture, "_compute_lower_bound", _compute_lower_bound),
        *((base, name, partial(_scores, name)) for name in _SCORES),
        *(
            (private_module(f"mixture.{module}"), "_compute_precision_cholesky", _precision_factors)
            for module in ("_gaussian_mixture", "_bayesian_mixture")
        ),
    )
    for owner, name, replace in table:
        original = vars(owner)[name]
        yield owner, name, wraps(original)(replace(original))


def _require_ours(model: Any) -> None:
    require(not get_config()["array_api_dispatch"], "array_api_dispatch is on")
    kind, parent = type(model), _parent(type(model))
    require(
        parent is not None
        and vars(model).keys().isdisjoint(_STEPS)
        and (kind is parent or all(getattr(kind, s) is getattr(parent, s) for s in _STEPS)),
        "it has steps of its own",
    )


def _parent(kind: type) -> type | None:
    parents = GaussianMixture, BayesianGaussianMixture
    return next((parent for parent in parents if issubclass(kind, parent)), None)


def _require_work(kind: str, model: Any, X: NDArray) -> None:
    work = len(model.means_) * (X.size + _COST_OF_A_DENSITY * len(X))
    require(work >= LEAST_WORK[kind], TOO_SMALL)


def _mixture_of(model: Any, X: NDArray) -> Any:
    """The model's current parameters. As in scikit-learn, ``covariances_`` has no part in them."""
    kind, factors = model.covariance_type, np.asarray(model.precisions_cholesky_)
    shape = len(model.means_), X.shape[1]
    require(
        np.shape(model.means_) == shape and factors.shape == mixture.attribute_shape(kind, *shape),
        ALTERED,
    )
    # A pass reads one triangle of each factor, and one that was set by hand may have two.
    require(kind in ("diag", "spherical") or not np.tril(factors, -1).any(), ALTERED)
    # A start may lack the covariances, of which a pass reads only the shape.
    attributes = vars(model) | {"covariances_": factors}
    if isinstance(model, BayesianGaussianMixture):
        # Its weights are set when the fit ends, and its E-step does not use them.
        attributes["weights_"] = np.full(shape[0], 1 / shape[0])
        return mixture.read_posterior(SimpleNamespace(**attributes), kind)
    require(np.shape(model.weights_) == shape[:1], ALTERED)
    require(np.min(model.weights_) > 0, "a component has no weight")
    return mixture.read_mixture(SimpleNamespace(**attributes), kind)


class _Fit:
    """One call of ``fit_predict``."""

    def __init__(self, model: Any) -> None:
        self.model, self.resources = model, ExitStack()
        #: Why the rest of the fit is scikit-learn's; empty while it is ours.
        self.reason = ""
        self._rows: Any = None

    def rows(self, X: NDArray) -> Any:
        if self._rows is None:
            _require_work("mixture fit", self.model, X)
            precision = _precision(self.model, X)
            is_mixed = isinstance(self.model, GaussianMixture) and precision != X.dtype
            require(not is_mixed, "X is float32, and the start is not")
            self.resources.enter_context(single_threaded_blas())
            self._rows = _rows_of(X, precision, self.resources.enter_context(Workers(None)))
        return self._rows

    def fall_back(self, fallback: Fallback) -> None:
        self.reason = str(fallback)
        self.resources.close()


def _precision(model: Any, X: NDArray) -> np.dtype:
    """The type of scikit-learn's responsibilities."""
    if isinstance(model, BayesianGaussianMixture):
        return np.dtype(np.float64)
    arrays = X, model.weights_, model.means_, model.precisions_cholesky_
    return np.result_type(*map(np.asarray, arrays))


def _rows_of(X: NDArray, precision: np.dtype, workers: Workers) -> Any:
    X = X if mixture.is_native(X) else X.copy()
    return mixture.Rows(X, None, None, precision.type, False, workers)


_current_fit: ContextVar[_Fit | None] = ContextVar("current_fit", default=None)


class _Expectation:
    """The result of an E-step, in place of the matrix of log-responsibilities."""

    def __init__(self, rows: Any, parameters: Any) -> None:
        self._rows, self._parameters = rows, parameters
        self.statistics = found = rows.statistics(parameters)
        is_finite = math.isfinite(found.log_likelihood) and np.isfinite(found.scatters).all()
        require(is_finite and math.isclose(found.total, rows.shape[0], rel_tol=1e-3), _NOT_FINITE)

    def argmax(self, *_: Any, **__: Any) -> Indices:
        """NumPy calls this for the labels that ``fit_predict`` returns."""
        with np.errstate(all="ignore"):
            return mixture.Scorer(self._rows, self._parameters).labels()

    def entropy(self) -> float:
        """−Σ r ln r, for the variational mixture."""
        return self._parameters.entropy(self.statistics)

    def moments(self, model: Any) -> tuple[NDArray, NDArray, NDArray]:
        """scikit-learn's counts, means and regularised covariances.

        It adds a tiny weight to each count. So an empty component moves to the origin.
        """
        found, dtype, kind = self.statistics, self._rows.precision, model.covariance_type
        counts = found.counts + 10 * float(np.finfo(dtype).eps)
        shares = found.counts / counts
        means, pulls = shares[:, None] * found.means, (1 - shares)[:, None] * found.means
        if kind == "tied":
            scatter = found.total * found.scatters[0] + (found.counts * pulls.T) @ found.means
            covariances = (scatter + scatter.T) / (2 * counts.sum())
        elif kind == "full":
            outer = pulls[:, :, None] * pulls[:, None, :]
            covariances = shares[:, None, None] * (found.scatters + outer)
        else:
            covariances = shares[:, None] * found.scatters + means * pulls
            covariances = covariances if kind == "diag" else covariances.mean(axis=1)
        ridge = np.eye(means.shape[1]) if kind in ("full", "tied") else 1
        covariances += model.reg_covar * ridge
        return counts.astype(dtype), means.astype(dtype), covariances.astype(dtype, copy=False)


def _fit_predict(original: Callable) -> Callable:
    def fit_predict(self: Any, X: Any, y: Any = None) -> Any:
        fit = _Fit(self)
        with fit.resources:
            try:
                _require_ours(self)
            except Fallback as fallback:
                fit.fall_back(fallback)
            token = _current_fit.set(fit)
            try:
                labels = original(self, X, y)
            finally:
                _current_fit.reset(token)
        record(Outcome(type(self).__name__, "fit", fit.reason))
        return labels

    return fit_predict


def _e_step(original: Callable) -> Callable:
    def e_step(self: Any, X: Any, *arguments: Any, **options: Any) -> tuple:
        fit = _current_fit.get()
        if fit is not None and fit.model is self and not fit.reason:
            try:
                found = quietly(lambda: _Expectation(fit.rows(X), _mixture_of(self, X)))
                return fit.rows(X).precision(found.statistics.log_likelihood / len(X)), found
            except Fallback as fallback:
                fit.fall_back(fallback)
        return original(self, X, *arguments, **options)

    return e_step


def _m_step(update: Callable, original: Callable) -> Callable:
    def m_step(self: Any, X: Any, log_resp: Any, *arguments: Any, **options: Any) -> None:
        if isinstance(log_resp, _Expectation):
            update(self, *log_resp.moments(self))
        else:
            original(self, X, log_resp, *arguments, **options)

    return m_step


def _maximise_likelihood(model: Any, counts: NDArray, means: NDArray, covariances: NDArray) -> None:
    model.weights_, model.means_, model.covariances_ = counts / counts.sum(), means, covariances
    factorise = private_module("mixture._gaussian_mixture")._compute_precision_cholesky
    model.precisions_cholesky_ = factorise(covariances, model.covariance_type)


def _update_posterior(model: Any, counts: NDArray, means: NDArray, covariances: NDArray) -> None:
    model._estimate_weights(counts)
    model._estimate_means(counts, means)
    model._estimate_precisions(counts, means, covariances)


def _compute_lower_bound(original: Callable) -> Callable:
    def compute_lower_bound(self: Any, log_resp: Any, log_prob_norm: Any) -> float:
        if isinstance(log_resp, _Expectation):
            # Without rows, scikit-learn gives every term of the bound but the entropy.
            return original(self, np.empty(0), log_prob_norm) + log_resp.entropy()
        return original(self, log_resp, log_prob_norm)

    return compute_lower_bound


def _precision_factors(original: Callable) -> Callable:
    """scikit-learn's loop over the matrices takes longer than our pass over thousands of rows."""

    def precision_factors(covariances: Any, kind: str, *arguments: Any, **options: Any) -> Any:
        fit = _current_fit.get()
        if fit and not fit.reason and kind in ("full", "tied") and covariances.dtype == np.float64:
            stack = covariances if kind == "full" else covariances[None]
            whiteners, log_determinants = mixture.whiten(stack)
            # Near a singular matrix, scikit-learn decides whether it is an error.
            if np.isfinite(log_determinants).all():
                return whiteners.transpose(0, 2, 1).copy().reshape(covariances.shape)
        return original(covariances, kind, *arguments, **options)

    return precision_factors


# For each method: the same from our ``Scorer``, and from scikit-learn for rows that are checked.
_SCORES: dict[str, tuple[str, Callable[[Any, NDArray], NDArray]]] = {
    "predict": ("labels", lambda model, X: model._estimate_weighted_log_prob(X).argmax(axis=1)),
    "predict_proba": (
        "responsibilities",
        lambda model, X: np.exp(model._estimate_log_prob_resp(X)[1]),
    ),
    "score_samples": ("log_densities", lambda model, X: model._estimate_log_prob_resp(X)[0]),
}


def _scores(name: str, original: Callable) -> Callable:
    method, theirs = _SCORES[name]

    def scores(self: Any, X: Any) -> Any:
        estimator = type(self).__name__
        try:
            _require_ours(self)
        except Fallback as fallback:
            record(Outcome(estimator, "predict", str(fallback)))
        else:
            check_is_fitted(self)
            X = validate_data(self, X, reset=False)
            ours = partial(_score, self, X, method)
            return attempt(estimator, "predict", ours, partial(theirs, self, X))
        return original(self, X)

    return scores


def _score(model: Any, X: NDArray, method: str) -> NDArray:
    _require_work("mixture scores", model, X)
    precision = _precision(model, X)
    require(X.dtype.kind == "f" and precision.itemsize in (4, 8), "X is not float32 or float64")
    parameters = quietly(_mixture_of, model, X)
    with Workers(None) as workers, single_threaded_blas():
        scorer = quietly(mixture.Scorer, _rows_of(X, precision, workers), parameters)
        result = quietly(getattr(scorer, method))
    if method != "labels":
        require(result.min() > np.finfo(precision).min and np.isfinite(result.max()), _NOT_FINITE)
    return result
