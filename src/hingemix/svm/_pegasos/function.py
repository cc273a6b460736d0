"""Pegasos as one function, in the form that courses teach."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from hingemix._compute.rows import Floats
from hingemix._compute.threads import Workers
from hingemix._streaming import load_together
from hingemix._validation import check_matrix
from hingemix.svm._pegasos.solver import (
    MAX_STEPS,
    Iterate,
    Problems,
    Solver,
    Visits,
    draw_seed,
    listed_visits,
    random_visits,
)


def train(
    theta0: ArrayLike,
    Xtrain: Any,
    ytrain: ArrayLike,
    tot_iters: int,
    lamda: float,
    *,
    random_state: Any = None,
    indices: ArrayLike | None = None,
) -> Floats:
    """Train a linear SVM without an intercept by stochastic sub-gradient descent (Pegasos).

    The objective is ``mean(max(0, 1 - y * (X @ theta))) + lamda / 2 * theta @ theta``. Step t
    draws a row uniformly, with replacement, and tests whether ``y * theta @ x`` is below 1. It then
    multiplies θ by 1 − 1/t and, if the test held, adds ``y * x / (lamda * t)``. There is no
    projection, averaging or shuffling.

    Parameters
    ----------
    theta0 : array-like of shape (n_features,) or (n_features, 1)
        The starting point. The first step multiplies it by zero, so it affects only that step's
        test.
    Xtrain : array-like or sparse matrix of shape (n_samples, n_features)
        The rows. uint8 and float32 are not widened, and nothing is rescaled.
    ytrain : array-like of shape (n_samples,) or (n_samples, 1)
        The labels, −1 and +1.
    tot_iters : int
        The number of steps. An epoch is ``n_samples`` of them.
    lamda : float
        The strength of the penalty, above zero.
    random_state : int, RandomState or Generator, default=None
        Seeds the choice of rows. None takes a new seed from the system for each call. NumPy's
        global generator is not used.
    indices : array-like of shape (tot_iters,), default=None
        The row to visit at each step, instead of a random one.

    Returns
    -------
    theta : ndarray
        The last iterate, in float64 and in the shape of ``theta0``.

    References
    ----------
    Shalev-Shwartz, Singer, Srebro and Cotter, "Pegasos: primal estimated sub-gradient solver for
    SVM", Mathematical Programming 127, 2011.

    Examples
    --------
    >>> from hingemix import train
    >>> train([0, 0], [[2, 0], [0, 1]], [1, -1], 2, lamda=0.5, indices=[0, 1])
    array([ 2., -1.])
    """
    if not (isinstance(lamda, Real) and 0 < float(lamda) < np.inf):
        raise ValueError(f"lamda must be a finite number above zero; got {lamda!r}.")
    if not (isinstance(tot_iters, Real) and 0 <= tot_iters <= MAX_STEPS and tot_iters % 1 == 0):
        raise ValueError(f"tot_iters must be a whole number from 0 to 2**53; got {tot_iters!r}.")
    n_steps = int(tot_iters)
    Xtrain, ytrain = load_together(Xtrain, ytrain)
    X = check_matrix(Xtrain, "Xtrain")
    start = _check_vector(theta0, "theta0", X.shape[1], "columns")
    y = _check_signs(ytrain, X.shape[0])
    visits = _choose_visits(indices, random_state, n_steps, X.shape[0])
    if n_steps == 0:
        return start.reshape(np.shape(theta0))

    iterate = Iterate.zero(1, X.shape[1])
    first = visits(0, 1)
    if (y[first] * (X[first] @ start)).item() >= 1:
        iterate.steps = 1  # The first step only erases theta0.
    with Workers(None) as workers:
        solver = Solver(Problems(X, y, range(1, 2), float(lamda)), iterate, visits, workers)
        solver.prepare_for(n_steps)
        solver.run_to(n_steps)
    return solver.model()[0].reshape(np.shape(theta0))


def _check_vector(values: ArrayLike, name: str, length: int, counted: str) -> Floats:
    shape = np.shape(values)
    if shape not in [(length,), (length, 1), (1, length)]:
        raise ValueError(f"{name} has shape {shape}, but Xtrain has {length:,} {counted}.")
    return check_array(np.ravel(values), ensure_2d=False, input_name=name).astype(np.float64)


def _check_signs(ytrain: ArrayLike, n_rows: int) -> np.ndarray:
    labels = np.ravel(ytrain)
    if len(strays := labels[~np.isin(labels, (-1, 1))]):
        raise ValueError(
            f"ytrain must hold only the labels -1 and +1, but it holds {strays[:1].tolist()[0]!r}. "
            "Use np.where(y == positive_class, 1, -1), or PegasosClassifier, which takes any."
        )
    y = _check_vector(ytrain, "ytrain", n_rows, "rows").astype(np.int8)
    if n_rows > 1 and y.min() == y.max():
        raise ValueError(f"ytrain has only one class ({y[0]:+d}); it needs both -1 and +1.")
    return y


def _choose_visits(
    indices: ArrayLike | None, random_state: Any, n_steps: int, n_rows: int
) -> Visits:
    if indices is None:
        return random_visits(draw_seed(random_state), n_rows)
    rows = np.asarray(indices)
    if rows.shape != (n_steps,):
        raise ValueError(f"indices has shape {rows.shape}, but tot_iters is {n_steps:,}.")
    if n_steps and rows.dtype.kind not in "iu":
        raise ValueError(f"indices must be integers; got {rows.dtype}.")
    if n_steps and not 0 <= rows.min() <= rows.max() < n_rows:
        raise ValueError(
            f"indices run from {rows.min()} to {rows.max()}, "
            f"but the rows of Xtrain are 0 to {n_rows - 1}."
        )
    return listed_visits(rows)
