"""A short way through scikit-learn's checks of input, for an array that needs no conversion.

Those checks take much of the time of a small fit or of one prediction. What this saves pays for the
patch's own decisions, so that a call that falls back is not slower than without the patch.
"""

from typing import Any

import numpy as np
from sklearn.utils import validation

from hingemix._validation import plain_features

_NO_TARGET = "no_validation"


def validate_data(estimator: Any, /, X: Any, y: Any = _NO_TARGET, **options: Any) -> Any:
    """scikit-learn's function, as its SVMs and mixtures call it. They all take float64 as it is."""
    if (
        _is_plain(X, 2)
        and X.dtype == np.float64
        and len(X) >= options.get("ensure_min_samples", 1)
        and (y is _NO_TARGET or (_is_plain_target(y) and len(y) == len(X)))
        and plain_features(vars(estimator), X, options.get("reset", True)) is X
    ):
        return X if y is _NO_TARGET else (X, y)
    return validation.validate_data(estimator, X, y, **options)


def _is_plain(array: Any, ndim: int) -> bool:
    return type(array) is np.ndarray and array.ndim == ndim and array.flags.c_contiguous


def _is_plain_target(y: Any) -> bool:
    if not _is_plain(y, 1):
        return False
    return y.dtype.kind in "biuU" or (y.dtype == np.float64 and bool(np.isfinite(y).all()))
