"""Settles what ``hingemix fit`` does with a file's targets, gaps and text, and says so."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils import get_tags

from hingemix.cli._output import print_notes
from hingemix.io import Dataset, Preparation, is_streamed, quoted, refuse_missing, require_target

_FEW_CLASSES, _MANY_CLASSES = 10, 200


def is_too_many_classes(n_values: int, n_rows: int) -> bool:
    """Whether whole numbers with so many different values look like amounts."""
    return n_values > min(_MANY_CLASSES, max(_FEW_CLASSES, n_rows // 2))


def usual_kind(data: Dataset) -> str:
    y = data.train.y
    if y is None or y.dtype.kind == "U":
        return "svc"
    if y.dtype.kind == "i" and is_too_many_classes(count := len(np.unique(y)), len(y)):
        raise ValueError(
            f"The targets are {count:,} different whole numbers. Say whether they are amounts "
            "(--model svr) or classes (--model svc)."
        )
    if y.dtype.kind != "f":
        return "svc"
    print_notes(["The targets have fractions, so this is regression; --model changes that."])
    return "svr"


def prepare(data: Dataset, estimator: Any, scale: str, fill: bool) -> Preparation:
    """Refuse data that the estimator cannot use, and learn how to prepare the rest."""
    tags = get_tags(estimator)
    if tags.target_tags.required:
        require_target(data)
    if is_regressor(estimator) and data.train.y is not None and data.train.y.dtype.kind == "U":
        raise ValueError(f"Regression needs numbers, but {data.target_name!r} holds text.")
    if not (fill or tags.input_tags.allow_nan or is_streamed(data.train)):
        try:
            refuse_missing(data)
        except ValueError as error:
            raise ValueError(f"{error} --fill-missing gives them their column's median.") from None
    # A Gaussian collapses on a feature of zeros and ones.
    use_text = tags.estimator_type != "density_estimator"
    if not (use_text or data.train.X.shape[1]):
        raise ValueError("A mixture needs numeric columns, and the table has none.")
    preparation = Preparation.learn(data, scale=scale, fill=fill, use_text=use_text)
    if text := quoted(data.train.text):
        fate = "Each value becomes a 0/1 feature" if use_text else "They are left out"
        print_notes([f"These columns hold text: {text}. {fate}."])
    if scale in ("standard", "range") and data.train.X.shape[1] and preparation.offsets is None:
        print_notes(["The features are scaled but not shifted, so that they stay sparse."])
    return preparation
