"""A short way through scikit-learn's checks of input, for a small array or list of numbers.

Those checks take much of the time of a small fit or of one prediction. What this saves pays for the
patch's own decisions, so that a call that falls back is not slower than without the patch.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import validation

from hingemix._validation import plain_features

_NO_TARGET = "no_validation"
# More rows are not converted here, because scikit-learn might have to convert them again.
_MOST_CONVERTED_ROWS = 1000


def validate_data(estimator: Any, /, X: Any, y: Any = _NO_TARGET, **options: Any) -> Any:
    """scikit-learn's function, as its SVMs and mixtures call it."""
    rows = _checked_form(X, wants_float64=options.get("dtype") is np.float64)
    if (
        rows is not None
        and len(rows) >= options.get("ensure_min_samples", 1)
        and (y is _NO_TARGET or (_is_plain_target(y) and len(y) == len(rows)))
        and plain_features(vars(estimator), rows, options.get("reset", True)) is rows
    ):
        return rows if y is _NO_TARGET else (rows, y)
    return validation.validate_data(estimator, X, y, **options)


def _checked_form(X: Any, *, wants_float64: bool) -> NDArray | None:
    """The array that the check returns, or None if that is not clear at once.

    The SVMs want float64 in C order. The mixtures keep a float32 array as it is.
    """
    is_list = type(X) is list and len(X) <= _MOST_CONVERTED_ROWS
    try:
        X = np.asarray(X) if is_list else X
    except ValueError:
        return None
    if type(X) is not np.ndarray or X.ndim != 2:
        return None
    if wants_float64 and len(X) <= _MOST_CONVERTED_ROWS and np.can_cast(X.dtype, np.float64):
        return np.ascontiguousarray(X, np.float64)
    is_kept = X.dtype == np.float64 or (X.dtype == np.float32 and not (wants_float64 or is_list))
    return X if is_kept and X.flags.c_contiguous else None


def _is_plain_target(y: Any) -> bool:
    if type(y) is not np.ndarray or y.ndim != 1 or not y.flags.c_contiguous:
        return False
    return y.dtype.kind in "biuU" or (y.dtype == np.float64 and bool(np.isfinite(y).all()))
