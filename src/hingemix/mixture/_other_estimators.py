"""Our loop and our pass, for an estimator that has scikit-learn's parameters and attributes.

The estimator makes its own checks and its own start, and is only read here. It counts as Bayesian
if it has ``weight_concentration_prior_type``. ``X`` is a finite float32 or float64 array.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix.mixture._distribution import Scorer
from hingemix.mixture._em import MStep, Run
from hingemix.mixture._families import Family
from hingemix.mixture._inputs import check_values, choose_precision
from hingemix.mixture._parameters import Layout, Mixture, read_mixture
from hingemix.mixture._sources import Rows, is_native
from hingemix.mixture._statistics import Statistics
from hingemix.mixture._variational import Prior, VariationalMStep, VariationalRun, read_posterior


class Outcome(NamedTuple):
    """What the iterations from one start found."""

    #: The fitted parameters, by the names and in the shapes of scikit-learn's attributes.
    attributes: dict[str, Any]
    #: One for each iteration.
    lower_bounds: list[float]
    converged: bool
    #: Whether a covariance was singular to within rounding. scikit-learn may raise an error there.
    was_singular: bool


def iterate_estimator(
    model: Any,
    X: NDArray,
    responsibilities: NDArray | None = None,
    *,
    lower_bound: float = -math.inf,
    n_jobs: int | None = None,
) -> Outcome:
    """Iterate from one start, by the ``tol``, ``max_iter`` and ``reg_covar`` of ``model``.

    The start is an M-step on ``responsibilities``, of the shape (n_samples, n_components), whose
    rows add up to 1. Without them it is what the attributes of ``model`` hold. A Bayesian model
    must have its ``*_prior_`` attributes. The first change is measured from ``lower_bound``.
    """
    family = Family.named(model.covariance_type)
    with Workers(n_jobs) as workers, single_threaded_blas():
        rows = _rows(model, X, workers, reset=True)
        m_step, kind = MStep(family, model.reg_covar), Run
        if _is_bayesian(model):
            m_step = VariationalMStep(family, model.reg_covar, Prior.of(model))
            rows, kind = rows.in_float64(), VariationalRun
        if responsibilities is None:
            start = _parameters(model)
        else:
            start = m_step(_statistics(rows, responsibilities, family.layout is Layout.DIAGONAL))
        run = kind(rows, m_step, start, lower_bound=lower_bound).iterate(model.tol, model.max_iter)
        was_singular = m_step.has_jittered or (not model.reg_covar and run.collapsed().any())
        attributes = run.mixture.attributes(model.covariance_type, rows.precision)
    return Outcome(attributes, run.lower_bounds, bool(run.change < model.tol), bool(was_singular))


@contextmanager
def scorer_of(model: Any, X: NDArray, n_jobs: int | None = None) -> Iterator[Scorer]:
    """It offers the ``labels()``, ``responsibilities()`` and ``log_densities()`` of ``X``."""
    with Workers(n_jobs) as workers, single_threaded_blas():
        yield Scorer(_rows(model, X, workers, reset=False), _parameters(model))


def _is_bayesian(model: Any) -> bool:
    return hasattr(model, "weight_concentration_prior_type")


def _rows(model: Any, X: NDArray, workers: Workers, *, reset: bool) -> Rows:
    largest, has_missing = check_values(X)
    precision = choose_precision(model, X.dtype, largest, reset=reset)
    return Rows(X if is_native(X) else X.copy(), None, None, precision, has_missing, workers)


def _parameters(model: Any) -> Mixture:
    """scikit-learn's start may lack ``covariances_`` or ``weights_``, where no E-step uses them."""
    n_components = len(model.means_)
    stand_ins = {
        "covariances_": np.full_like(model.precisions_cholesky_, np.nan),
        "weights_": np.full(n_components, 1 / n_components),
    }
    read = read_posterior if _is_bayesian(model) else read_mixture
    return read(SimpleNamespace(**stand_ins | vars(model)), model.covariance_type)


def _statistics(rows: Rows, responsibilities: NDArray, diagonal: bool) -> Statistics:
    """One pass if each row is wholly in one group, and otherwise one for each group."""
    counts = responsibilities.sum(axis=0, dtype=np.float64)
    centres = responsibilities.T @ rows.X / np.maximum(counts, 1e-300)[:, None]
    if np.count_nonzero(responsibilities) == len(rows.X):
        return rows.partition(responsibilities.argmax(axis=1), centres, diagonal=diagonal)
    groups = [
        replace(rows, weights=np.array(weights, np.float64)).partition(
            None, centre[None], diagonal=diagonal
        )
        for weights, centre in zip(responsibilities.T, centres, strict=True)
    ]
    means, scatters = zip(*((one.means, one.scatters) for one in groups), strict=True)
    return Statistics(counts, np.concatenate(means), np.concatenate(scatters))
