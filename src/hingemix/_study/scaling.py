"""Rescales the features, when asked to, by statistics of the training rows alone."""

from collections.abc import Callable
from dataclasses import replace

from scipy import sparse
from sklearn.preprocessing import StandardScaler

from hingemix._compute.rows import Matrix
from hingemix._study.settings import Scale
from hingemix._study.splits import Splits


def rescale(splits: Splits, scale: Scale) -> tuple[Splits, str]:
    """The scaled splits, and a sentence that says what was done to them."""
    X = splits.train.X
    low, high = float(X.min()), float(X.max())
    if scale == Scale.none:
        return splits, f"The features are used as they are, with values from {low:g} to {high:g}."
    if scale == Scale.max:
        size = max(-low, high) or 1.0
        return (
            _transformed(splits, lambda X: X / size),
            f"All features were divided by {size:g}, their largest absolute value in training.",
        )
    # Centring would fill a sparse matrix.
    scaler = StandardScaler(with_mean=not sparse.issparse(X)).fit(_floats(X))
    centred = "centred and " if scaler.with_mean else ""
    return (
        _transformed(splits, scaler.transform),
        f"Each feature was {centred}divided by its deviation over the training rows.",
    )


def _transformed(splits: Splits, transform: Callable[[Matrix], Matrix]) -> Splits:
    # ``search`` may be ``train`` itself, and is then transformed only once.
    new = {part: replace(part, X=transform(_floats(part.X))) for part in set(splits.parts.values())}
    return Splits(splits.classes, **{name: new[part] for name, part in splits.parts.items()})


def _floats(X: Matrix) -> Matrix:
    return X if X.dtype.kind == "f" else X.astype("float32")
