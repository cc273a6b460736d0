"""Rescales the features, when asked to, by statistics of the training rows alone."""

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
        transform = lambda X: _floats(X) / size  # noqa: E731
        sentence = f"All features were divided by {size:g}, the largest training value in size."
    else:
        # Centring would fill a sparse matrix.
        scaler = StandardScaler(with_mean=not sparse.issparse(X)).fit(_floats(X))
        transform = lambda X: scaler.transform(_floats(X))  # noqa: E731
        centred = "centred and " if scaler.with_mean else ""
        sentence = f"Each feature was {centred}divided by its deviation over the training rows."
    scaled = {part: replace(part, X=transform(part.X)) for part in set(splits.parts.values())}
    return replace(splits, **{name: scaled[part] for name, part in splits.parts.items()}), sentence


def _floats(X: Matrix) -> Matrix:
    return X if X.dtype.kind == "f" else X.astype("float32")
