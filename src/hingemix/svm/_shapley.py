"""Exact Shapley values of linear and RBF models.

A *player* is a feature, or a group of features. For a row x, the worth of a set of players is the
model's mean decision when those players have x's values, and the others have a background row's.
A player's Shapley value is what it adds to that worth, averaged over all orders of the players
(Shapley, "A value for n-person games", 1953).

In a linear model, feature j adds wⱼ(xⱼ − the background's mean of it), in every order.

An RBF kernel is a product over the players. For a support vector s and a background row z, let
aⱼ = exp(−γ‖xⱼ − sⱼ‖²) and bⱼ = exp(−γ‖zⱼ − sⱼ‖²). Owen's integral ("Multilinear extensions of
games", 1972) then gives

    φⱼ = Σₛ βₛ (aⱼ − bⱼ) ∫₀¹ Π_{k≠j} (t aₖ + (1 − t) bₖ) dt,

averaged over the background. The integrand is a polynomial, which Gauss–Legendre nodes integrate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import roots_legendre
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.memory import check_size
from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.threads import Workers, checkpoint, spans
from hingemix._random import random_generator
from hingemix._streaming import load_together
from hingemix._validation import check_features, finite_scores
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.model import KernelModel, class_pairs
from hingemix.svm._linear.base import LinearSVM
from hingemix.svm._linear_scores import affine_scores
from hingemix.svm._pegasos import PegasosClassifier

_DEFAULT_BACKGROUND_ROWS = 100
_VALUES_PER_BLOCK = 1 << 19
_ROWS_PER_BLOCK = 128
# A block of sparse rows has few of a wide model's players in it, but only if the block is small.
_MANY_PLAYERS, _ROWS_PER_WIDE_BLOCK = 256, 8
_FEWEST_VECTORS_PER_BLOCK = 8
# The support vectors are cut into this many tasks, however many threads there are.
_TASKS = 16


@dataclass(frozen=True, eq=False)
class Explanation:
    """What each feature adds to each row's decision, as `explain` returns it.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
        The Shapley values. There is a third axis if the model has more than two classes.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The background's mean decision, repeated for each row.
    feature_names : list of str
        The names that the model was fitted with, or else "x0", "x1" and so on.
    output_names : list or None
        Along the third axis, each class of a linear model, or each pair of classes of a kernel
        machine. A positive value favours a pair's first class. None if there is no third axis.
    """

    values: Floats
    base_values: Floats
    feature_names: list[str]
    output_names: list | None = None


def explain(model: Any, X: Any, background: Any = None) -> Explanation:
    """Split each row's decision among its features, by exact Shapley values.

    Parameters
    ----------
    model : estimator
        A fitted `LinearSVC`, `LinearSVR` or `PegasosClassifier`; a kernel machine with the linear
        or the RBF kernel; or a search whose best estimator is one of these.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to explain.
    background : array-like or sparse matrix of shape (n_background, n_features), default=None
        The rows to compare with, such as a sample of the training data. By default they are the
        rows of ``X``; for an RBF model, a fixed sample of at most 100 of them.

    Returns
    -------
    Explanation
        ``values``, ``base_values``, ``feature_names`` and ``output_names``.
        ``values.sum(axis=1) + base_values`` is ``decision_function(X)``, or ``predict(X)`` in
        regression. A kernel classifier's votes are not sums, so with more than two classes the
        values explain each pair's decision, as with ``decision_function_shape="ovo"``.

    Raises
    ------
    ValueError
        If the model has another kernel.

    Notes
    -----
    An RBF model takes time in proportion to rows × background rows × support vectors × features.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_diabetes
    >>> from hingemix import SVR, explain
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = SVR(C=100).fit(X, y)
    >>> found = explain(model, X[:5], background=X[:100])
    >>> found.values.shape
    (5, 10)
    >>> np.allclose(found.values.sum(axis=1) + found.base_values, model.predict(X[:5]))
    True
    """
    # A model that prepares its own features explains itself, through `explain_groups`. It may hold
    # a search, or be a search's best model.
    for each in (model, getattr(model, "best_estimator_", model)):
        if hasattr(each, "_explain"):
            return each._explain(X, background)
    return explain_groups(model, X, background)


def explain_groups(
    model: Any,
    X: Any,
    background: Any = None,
    players: Indices | None = None,
    names: Sequence[str] | None = None,
) -> Explanation:
    """`explain`, where feature j belongs to the player called ``names[players[j]]``.

    A player's features may lie anywhere, and a player with none gets zeros. By default, each
    feature is a player.
    """
    model = getattr(model, "best_estimator_", model)
    machine = _check_model(model)
    is_rbf = machine is not None and machine.kernel.name == "rbf"
    X, background = load_together(X, background)
    X = check_features(model, X, reset=False)
    background = _check_background(model, X, background, is_sampled=is_rbf)
    if players is None or names is None:
        players = np.arange(X.shape[1])
        names = getattr(model, "feature_names_in_", None)
        names = [f"x{j}" for j in range(X.shape[1])] if names is None else names
    players = np.asarray(players, np.int64)
    if players.shape != X.shape[1:] or not 0 <= players.min() <= players.max() < len(names):
        raise ValueError(f"Each of the {X.shape[1]:,} features needs one of the named players.")

    n_outputs = np.size(model.intercept_) if machine is None else len(machine.intercepts)
    shape = (X.shape[0], len(names), n_outputs)
    claim = "The explanation has {:,} rows × {:,} features × {:,} decisions".format(*shape)
    check_size(8 * math.prod(shape), claim)
    values = np.zeros(shape)
    if machine is not None and is_rbf:
        with Workers(model.n_jobs) as workers:
            _add_rbf_values(machine, X, background, players, values, workers)
    else:
        _add_linear_values(_weights(model), X, background, players, values)
    base_values = np.tile(_mean_decision(model, machine, background, n_outputs), (len(values), 1))
    names = [str(name) for name in names]
    if n_outputs == 1:
        return Explanation(values[:, :, 0], base_values[:, 0], names)
    outputs = model.classes_.tolist()
    if machine is not None:
        outputs = [(outputs[i], outputs[j]) for i, j in class_pairs(len(outputs))]
    return Explanation(values, base_values, names, outputs)


def _check_model(model: Any) -> KernelModel | None:
    """The fitted kernel machine, or None for a model that has only weights."""
    if hasattr(model, "fit"):
        check_is_fitted(model)
    if isinstance(model, LinearSVM | PegasosClassifier):
        return None
    machine = getattr(model, "_model", None)
    if not isinstance(machine, KernelModel):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(
            f"explain takes one of hingemix's linear or RBF SVMs; got {kind}. Convert an SVM of "
            "scikit-learn with from_sklearn. For a pipeline, pass its last step and the "
            "transformed rows. For a search, set refit=True."
        )
    kernel = machine.kernel.name if isinstance(machine.kernel, Kernel) else machine.kernel
    if callable(kernel) or kernel not in ("linear", "rbf"):
        raise ValueError(
            "explain has exact Shapley values for the linear and RBF kernels only, and this "
            f"model's kernel is {'a function' if callable(kernel) else repr(kernel)}. "
            "sklearn.inspection.permutation_importance ranks the features of any model."
        )
    return machine


def _check_background(model: Any, X: Matrix, background: Any, *, is_sampled: bool) -> Matrix:
    if background is not None:
        try:
            return check_features(model, background, reset=False)
        except ValueError as error:
            raise ValueError(f"The background cannot be used: {error}") from None
    if X.shape[0] == 1:
        raise ValueError(
            "One row has nothing to be compared with. Pass background=, such as 100 training rows."
        )
    if not is_sampled or X.shape[0] <= _DEFAULT_BACKGROUND_ROWS:
        return X
    return X[random_generator(0).choice(X.shape[0], _DEFAULT_BACKGROUND_ROWS, replace=False)]


def _dense(rows: Matrix) -> Floats:
    return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)


def _weights(model: Any) -> Floats:
    return np.atleast_2d(_dense(model.coef_))


def _blocks(n_rows: int, values_per_row: int) -> list[slice]:
    return spans(n_rows, max(1, _VALUES_PER_BLOCK // values_per_row))


def _mean_decision(
    model: Any, machine: KernelModel | None, background: Matrix, n_outputs: int
) -> Floats:
    total = np.zeros(n_outputs)
    for span in _blocks(background.shape[0], n_outputs):
        if machine is None:
            scores = affine_scores(
                background[span], _weights(model), model.intercept_, model.n_jobs
            )
        else:
            scores = machine.decide(background[span], model.n_jobs)
        total += scores.sum(axis=0)
    return total / background.shape[0]


def _add_linear_values(
    weights: Floats, X: Matrix, background: Matrix, players: Indices, values: Floats
) -> None:
    n_outputs, width = weights.shape
    # Measured from a background row, the mean keeps its digits at a large offset.
    origin, mean = _dense(background[:1]), np.zeros(width)
    places = (players[:, None] * n_outputs + np.arange(n_outputs)).ravel()
    by_player = sparse.csr_array(
        (weights.T.ravel(), places, np.arange(width + 1) * n_outputs), (width, values[0].size)
    )
    with np.errstate(over="ignore", invalid="ignore"):
        for span in _blocks(background.shape[0], width):
            mean += (_dense(background[span]) - origin).sum(axis=0) / background.shape[0]
        for span in _blocks(X.shape[0], max(width, values[0].size)):
            found = finite_scores((_dense(X[span]) - origin - mean) @ by_player, X)
            values[span] += found.reshape(values[span].shape)


def _add_rbf_values(
    machine: KernelModel,
    X: Matrix,
    background: Matrix,
    players: Indices,
    values: Floats,
    workers: Workers,
) -> None:
    n_players, n_background = values.shape[1], background.shape[0]
    coefficients = sparse.csr_array(machine.coefficient_matrix().T) / n_background
    is_wide = n_players > _MANY_PLAYERS and sparse.issparse(X) and sparse.issparse(background)
    size = _VALUES_PER_BLOCK // (2 * _FEWEST_VECTORS_PER_BLOCK * n_players)
    size = _ROWS_PER_WIDE_BLOCK if is_wide else max(1, min(size, _ROWS_PER_BLOCK))
    # Each task holds a result for the block's rows, which grows with the pairs of classes.
    for own in spans(X.shape[0], max(1, min(size, _VALUES_PER_BLOCK // values[0].size))):
        for compared in spans(n_background, size):
            rows = sparse.vstack([_compress(X[own]), _compress(background[compared])], "csr")
            block = _Block(machine, coefficients, rows, own.stop - own.start, players)
            if len(block.active):
                values[own, block.active] += block.values(workers)


def _compress(rows: Matrix) -> Any:
    compressed = sparse.csr_array(rows, dtype=np.float64, copy=True)
    compressed.sum_duplicates()
    return compressed


def _arrays(rows: Any) -> tuple[NDArray, ...]:
    return rows.data, rows.indices.astype(np.int64), rows.indptr.astype(np.int64)


class _Block:
    """``n_explained`` rows to explain, followed by some rows of the background."""

    def __init__(
        self, machine: KernelModel, coefficients: Any, rows: Any, n_explained: int, players: Indices
    ) -> None:
        self.machine, self.coefficients = machine, coefficients
        self.rows, self.n_rows, self.n_explained = _arrays(rows), rows.shape[0], n_explained
        # A player that is zero in all these rows adds nothing. All such share one last factor.
        self.active = np.unique(players[rows.indices])
        places = np.full(players.max() + 1, len(self.active))
        places[self.active] = np.arange(len(self.active))
        self.players = places[players]

    def values(self, workers: Workers) -> Floats:
        """By row, active player and decision."""
        n_vectors, n_outputs = self.coefficients.shape
        fewest = _FEWEST_VECTORS_PER_BLOCK
        room = _VALUES_PER_BLOCK // (self.n_rows * (len(self.active) + 1))
        room = min(room, _VALUES_PER_BLOCK // len(self.players))
        blocks = spans(n_vectors, max(1, room // fewest) * fewest)
        shape = (self.n_explained, len(self.active), n_outputs)

        def add_up(task: list[slice]) -> Floats:
            total = np.zeros(shape)
            for span in task:
                checkpoint()
                total += (self._kernel_values(span) @ self.coefficients[span]).reshape(shape)
            return total

        tasks = [blocks[k::_TASKS] for k in range(min(_TASKS, len(blocks)))]
        return sum(workers.map(add_up, tasks), np.zeros(shape))

    def _kernel_values(self, span: slice) -> Floats:
        """The values in each support vector's kernel, with a line for each row and player."""
        vectors = _compress(self.machine.vectors[self.machine.vector_rows[span]])
        factors = np.empty((self.n_rows, len(self.active) + 1, vectors.shape[0]))
        core().player_distances(*self.rows, *_arrays(vectors), self.players, factors)
        with np.errstate(over="ignore", under="ignore"):
            # With γ = 0, a distance that overflowed must not give NaN.
            np.minimum(factors, np.finfo(float).max, out=factors)
            np.exp(np.multiply(factors, -self.machine.gamma, out=factors), out=factors)
        a, b = factors[: self.n_explained], factors[self.n_explained :]
        # As |a − b| ≤ (1 − a) + (1 − b), this bounds ½ Σ |aₖ − bₖ|.
        spread = sum(factors.shape[1] - part.sum(axis=1).min() for part in (a, b)) / 2
        found = np.empty(a.shape)
        nodes = _gauss_legendre(len(self.active), math.ceil(spread))
        core().kernel_shapley_values(a, b, *nodes, found)
        return found[:, :-1].reshape(-1, vectors.shape[0])


@lru_cache(maxsize=1024)
def _gauss_legendre(n_players: int, spread: int) -> tuple[Floats, Floats]:
    """Nodes and weights on [0, 1] that give the integral exactly, or to within rounding.

    ⌈players / 2⌉ nodes are exact, but many players need far fewer. On the ellipse with foci 0 and 1
    and parameter ρ, the integrand is at most M = exp(spread × ((ρ + 1/ρ)/2 − 1)). So q nodes are
    off by at most (32/15) M ρ^(2 − 2q) / (ρ² − 1) (Trefethen, "Approximation theory and
    approximation practice", 2013, theorem 19.3).
    """
    rho = np.geomspace(1.01, 1000, 200)
    log_error = spread * ((rho + 1 / rho) / 2 - 1) + np.log(32 / 15 / (rho**2 - 1))
    enough = 1 + ((log_error - np.log(np.finfo(float).eps)) / (2 * np.log(rho))).min()
    together = core().SHAPLEY_NODES
    nodes, weights = roots_legendre(together * math.ceil(min(enough, n_players / 2) / together))
    return (nodes + 1) / 2, weights / 2
