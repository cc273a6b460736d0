"""What a file holds of a fitted mixture, and of a search among mixtures."""

import math
from numbers import Real
from typing import Any

import numpy as np

from hingemix.io._models.state import BOOLEANS, FLOAT64, FLOATS, INTEGERS, State
from hingemix.mixture import COVARIANCE_TYPES, SCIKIT_LEARN_CODES, GaussianMixture, attribute_shape

_TINY = math.ulp(0.0)


def mixture(model: Any, state: State) -> None:
    k, d, _ = _gaussians(model, state)
    state.integer("n_parameters_")
    # A mixture that was made from its parameters has no history.
    if state.has("converged_"):
        _history(state)
        _statistics(state, k, d)


def bayesian_mixture(model: Any, state: State) -> None:
    k, d, covariance_type = _gaussians(model, state)
    state.require(covariance_type in SCIKIT_LEARN_CODES, "covariance_type", "is unknown")
    _history(state)
    if isinstance(state.instance("weight_concentration_", object), tuple):
        sticks = state.part("weight_concentration_", ["first", "second"])
        for name in ("first", "second"):
            sticks.array(name, FLOATS, [k], low=_TINY)
    else:
        state.array("weight_concentration_", FLOATS, [k], low=_TINY)
    state.array("mean_precision_", FLOATS, [k], low=_TINY)
    fewest = math.nextafter(d - 1, d)
    if covariance_type == "tied":
        state.number("degrees_of_freedom_", fewest)
    else:
        state.array("degrees_of_freedom_", FLOATS, [k], low=fewest)
    state.number("weight_concentration_prior_", _TINY)
    state.number("mean_precision_prior_", _TINY)
    state.number("degrees_of_freedom_prior_", fewest)
    state.array("mean_prior_", FLOATS, [d])
    if covariance_type == "spherical":
        state.number("covariance_prior_")
    else:
        state.array("covariance_prior_", FLOATS, [d] if covariance_type == "diag" else [d, d])


def _gaussians(model: Any, state: State) -> tuple[int, int, str]:
    """Returns the numbers of components and of features, and the type of the covariances."""
    d = state.features()
    weights = state.array("weights_", FLOATS, [None], low=0, below=2)
    state.require(abs(weights.sum() - 1) < 1e-3, "weights_", "does not add up to 1")
    k = len(weights)
    state.array("means_", FLOATS, [k, d])
    covariance_type = _fitted_type(model, state)
    for name in ("covariances_", "precisions_", "precisions_cholesky_"):
        values = state.array(name, FLOATS, attribute_shape(covariance_type, k, d))
        is_diagonal = covariance_type in ("diag", "spherical")
        least = (values if is_diagonal else values.diagonal(axis1=-2, axis2=-1)).min()
        state.require(least > 0, name, "has a diagonal that is not positive")
    return k, d, covariance_type


def _fitted_type(model: Any, state: State) -> str:
    """A file names the type of the fit only if the parameter was changed afterwards."""
    name = "_covariance_type"
    if not state.has(name):
        model._covariance_type = model.covariance_type
    elif getattr(model, name, None) != model.covariance_type:
        covariance_type = state.instance(name, str)
        state.require(covariance_type in COVARIANCE_TYPES, name, "is unknown")
        return covariance_type
    return model.covariance_type


def _history(state: State) -> None:
    state.flag("converged_")
    state.items("lower_bounds_", Real, state.integer("n_iter_"))
    state.instance("lower_bound_", Real)


def _statistics(state: State, k: int, d: int) -> None:
    state.array("collapsed_", BOOLEANS, [k])
    if state.items("_seen", np.ndarray):
        seen = state.part("_seen", ["counts", "means", "spreads"])
        seen.array("counts", FLOAT64, [k], low=0)
        seen.array("means", FLOAT64, [k, d])
        shape = seen.instance("spreads", np.ndarray).shape
        seen.array("spreads", FLOAT64, shape if shape in ((k, d), (1, d, d)) else (k, d, d))


def mixture_search(model: Any, state: State) -> None:
    state.fitted("best_estimator_", GaussianMixture, state.features())
    results = state.part("results_")
    n_models = len(results.items("covariance_type", str))
    for name in ("n_components", "n_parameters"):
        results.array(name, INTEGERS, [n_models], low=0)
    for name in ("bic", "icl", "log_likelihood"):
        results.array(name, FLOAT64, [n_models], finite=False)
    for name in ("converged", "degenerate"):
        results.array(name, BOOLEANS, [n_models])
    best = state.part("best_params_")
    best.integer("n_components", 1)
    best.instance("covariance_type", str)
    state.integer("best_index_", 0, n_models - 1)
    state.number("best_score_")
    state.integer("n_iter_")
