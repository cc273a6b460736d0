"""What estimators share for data in blocks: checking them, counting classes, and predicting."""

from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np
import sklearn.base
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from hingemix._compute.blocks import Block, Blocks, Largest, LocalBlocks, comes_in_blocks, is_dask
from hingemix._compute.rows import Floats, Matrix
from hingemix._compute.stored import StoredArray
from hingemix._compute.threads import Workers
from hingemix._validation import (
    WEIGHT_RANGE,
    check_matrix,
    check_target,
    check_weights,
    list_classes,
    require_two_classes,
)

Method = TypeVar("Method", bound=Callable[..., Any])


def load_together(*inputs: Any) -> tuple[Any, ...]:
    """The inputs, with any Dask collections among them computed in one run.

    Every entry point that loads its data whole calls this first. Computed one by one, the columns
    of a merged frame would each come in another order.
    """
    if not (lazy := [each for each in inputs if is_dask(each)]):
        return inputs
    from hingemix._compute.dask_blocks import compute_together

    loaded = iter(compute_together(lazy))
    return tuple(next(loaded) if is_dask(each) else each for each in inputs)


def check_blocks(
    estimator: BaseEstimator, X: Any, y: Any, weights: Any, workers: Workers, *, reset: bool
) -> Blocks:
    """The blocks of data that come in blocks. Shapes are checked here, and values in a pass."""
    X = _check_shape(estimator, X, reset=reset, is_alone=not (is_dask(y) or is_dask(weights)))
    if not is_dask(X):
        y, weights = load_together(y, weights)
    if weights is not None and not comes_in_blocks(weights) and not np.ndim(weights):
        weights = np.broadcast_to(weights, X.shape[:1])
    y, weights = _check_column(y, "y", X), _check_column(weights, "sample_weight", X)
    if not is_dask(X):
        return LocalBlocks(X, y, weights, workers)
    from hingemix._compute.dask_blocks import DaskBlocks

    return DaskBlocks(X, y, weights)


def _check_shape(estimator: BaseEstimator, X: Any, *, reset: bool, is_alone: bool = True) -> Any:
    """``X`` as an array, after recording or checking the estimator's feature count and names."""
    named = X._meta if is_dask(X) and hasattr(X, "columns") else None
    if is_dask(X):
        from hingemix._compute.dask_blocks import as_matrix

        X = as_matrix(X, optimise=is_alone)
    if X.ndim != 2 or not all(X.shape):
        raise ValueError(f"X must have rows and columns, but its shape is {X.shape}.")
    header = np.empty((0, X.shape[1])) if named is None else named
    validate_data(estimator, header, reset=reset, skip_check_array=True)
    return X


def _check_column(values: Any, name: str, X: Any) -> Any:
    if values is None:
        return None
    if is_dask(values):
        from hingemix._compute.dask_blocks import as_column

        values = as_column(values)
    elif hasattr(values, "iloc"):
        values = column_or_1d(values)
    elif not isinstance(values, StoredArray):
        values = np.asarray(values)
    if values.shape == (X.shape[0], 1) and not isinstance(values, StoredArray):
        return values[:, 0]
    if values.shape != X.shape[:1]:
        raise ValueError(f"{name} has shape {values.shape}; expected ({X.shape[0]},).")
    return values


def block_matrix(block: Block) -> Matrix:
    """The rows as the solvers take them. Their values were checked in an earlier pass."""
    if sparse.issparse(block.X):
        return check_matrix(block.X)
    dtype = block.X.dtype if block.X.dtype in (np.uint8, np.float32) else np.float64
    return np.require(block.X, dtype, ["C", "A", "E"])


def block_weights(block: Block) -> Floats:
    """As ``check_weights``, but one block may lack weight."""
    if block.weights is not None and np.abs(block.weights).max(initial=0) < WEIGHT_RANGE[0]:
        return np.zeros(len(block.weights))
    return check_weights(block.weights, block.X.shape[0])


def require_weight(total: float) -> None:
    if not total > 0:
        raise ValueError("Every sample weight is zero; at least one must be a non-zero number.")


class ClassSummary(NamedTuple):
    """What the first pass over labelled rows finds."""

    classes: NDArray
    #: The weight of each class (columns) in each block (rows).
    totals: Floats
    largest_weight: float
    #: The sum of what the caller measured.
    measured: Any


def summarise_classes(blocks: Blocks, measure: Callable[[Matrix, Floats], Any]) -> ClassSummary:
    """Check every value, find the classes, and add up ``measure(X, weights)``, in one pass."""
    found, largest, measured = blocks.sum(partial(_count, measure, blocks.shape[0]))
    classes = list_classes(np.concatenate([labels for labels, _ in found]), blocks.shape[0])[0]
    require_two_classes(classes)
    require_weight(largest)
    totals = np.zeros((len(found), len(classes)))
    for row, (labels, weights) in zip(totals, found, strict=True):
        row[np.searchsorted(classes, labels)] = weights
    return ClassSummary(classes, totals, float(largest), measured)


def _count(measure: Callable[[Matrix, Floats], Any], n_rows: int, block: Block) -> tuple:
    if block.y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    X, weights = check_matrix(block.X), block_weights(block)
    y = check_array(block.y, ensure_2d=False, dtype=None, input_name="y")
    labels, codes = list_classes(y, n_rows)
    return [(labels, np.bincount(codes, weights))], Largest(weights.max()), measure(X, weights)


def by_blocks(method: Method) -> Method:
    """Let a method with one result for each row take data in blocks.

    A Dask collection gives a lazy Dask array, and any other data a NumPy array.
    """

    @wraps(method)
    def run(self: Any, X: Any) -> Any:
        if not comes_in_blocks(X):
            return method(self, X)
        check_is_fitted(self)
        X = _check_shape(self, X, reset=False)
        on_rows = getattr(for_one_block(self), method.__name__)
        example = on_rows(np.zeros((1, X.shape[1]), X.dtype if X.dtype != object else float))
        if is_dask(X):
            from hingemix._compute.dask_blocks import map_rows

            return map_rows(on_rows, X, example)
        results = np.empty((len(X), *example.shape[1:]), example.dtype)
        with Workers(self.n_jobs) as workers:
            blocks = LocalBlocks(X, None, None, workers)
            parts = blocks.map(lambda block: on_rows(block.X), blocks.spans)
            for rows, part in zip(blocks.spans, parts, strict=True):
                results[rows] = part
        return results

    return run  # type: ignore[return-value]


def for_one_block(model: Any) -> Any:
    """The model as it is now, for one thread and for rows without column names."""
    model = copy(model)
    model.n_jobs = 1
    vars(model).pop("feature_names_in_", None)
    return model


class ClassifierMixin(sklearn.base.ClassifierMixin):
    """scikit-learn's, with a ``score`` that keeps Dask rows with their labels."""

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The weighted share of the rows that are predicted correctly.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true classes.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as two copies of the row.

        Returns
        -------
        float
            The accuracy, from 0 to 1.
        """
        return super().score(*load_together(X, y, sample_weight))


class RegressorMixin(sklearn.base.RegressorMixin):
    """scikit-learn's, with a ``score`` that keeps Dask rows with their targets."""

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The coefficient of determination, R².

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as two copies of the row.

        Returns
        -------
        float
            1 for perfect predictions, and 0 for ones as good as the mean of ``y``.
        """
        return super().score(*load_together(X, y, sample_weight))


class BlockClassifierMixin(ClassifierMixin):
    """A classifier whose ``score`` does not gather data that come in blocks."""

    @wraps(ClassifierMixin.score, assigned=["__doc__"])
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        if not comes_in_blocks(X):
            return super().score(X, y, sample_weight)
        check_is_fitted(self)
        with Workers(self.n_jobs) as workers:
            blocks = check_blocks(self, X, y, sample_weight, workers, reset=False)
            right, total = blocks.sum(partial(_count_right, for_one_block(self)))
        require_weight(total)
        return float(right / total)


def _count_right(model: Any, block: Block) -> tuple[float, float]:
    weights = block_weights(block)
    total = weights.sum()
    return total and total * model.score(block.X, block.y, weights), total


class BlockRegressorMixin(RegressorMixin):
    """A regressor whose ``score`` does not gather data that come in blocks."""

    @wraps(RegressorMixin.score, assigned=["__doc__"])
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        if not comes_in_blocks(X):
            return super().score(X, y, sample_weight)
        check_is_fitted(self)
        with Workers(self.n_jobs) as workers:
            blocks = check_blocks(self, X, y, sample_weight, workers, reset=False)
            parts = blocks.sum(partial(_sum_squares, for_one_block(self)))
        require_weight(len(parts))
        weights, means, spreads, errors = np.transpose(parts)
        spread = spreads.sum() + weights @ np.square(means - np.average(means, weights=weights))
        return float(1 - errors.sum() / spread if spread else not errors.any())


def _sum_squares(model: Any, block: Block) -> list[tuple]:
    """The weight, the mean target, and the squares about that mean and about the predictions."""
    weights = block_weights(block)
    if not weights.any():
        return []
    y = check_target(model, block.X, block.y, numeric=True)
    mean = np.average(y, weights=weights)
    squares = (weights @ np.square(y - centre) for centre in (mean, model.predict(block.X)))
    return [(weights.sum(), mean, *squares)]
