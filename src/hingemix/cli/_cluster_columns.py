"""Chooses the columns of a table that a Gaussian mixture can describe."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.memory import check_size
from hingemix.io import Dataset, Split, quoted

_MOST_CODES = 10
_ROWS_PER_CODE = 10
_DOMINANT_SHARE = 0.9
_COUNTER_NAME = re.compile(r"(^|[\W_])(id|index|row|time|timestamp|event)$", re.IGNORECASE)
_LABEL_NAME = re.compile(r"labels?|class|target|cluster", re.IGNORECASE)
_CONSTANT, _CODES = "constant", "codes rather than measurements"


@dataclass(frozen=True)
class Columns:
    #: The data with only the columns to cluster, as one dense split.
    data: Dataset
    #: By name, why each other column is not used.
    left_out: dict[str, str]
    #: The values of those that may hold categories.
    others: dict[str, NDArray]

    @property
    def names(self) -> list[str]:
        """Of the columns in use."""
        width = self.data.train.X.shape[1]
        return list(self.data.feature_names or (f"Feature {j}" for j in range(width)))

    def notes(self) -> list[str]:
        notes = [f"Columns used: {quoted(self.names)}."] if self.data.feature_names else []
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name, own in self.left_out.items() if own == reason]
            notes.append(f"Left out ({reason}): {quoted(names)}.")
        if set(self.left_out.values()) - {"text", "the target"}:
            notes.append("To choose the columns yourself, list them with --features.")
        return notes


def choose_columns(data: Dataset, *, are_named: bool) -> Columns:
    """Every numeric column if the user named them; otherwise those that look like measurements."""
    X, y, text = data.train.X, data.train.y, data.train.text
    if not X.shape[1]:
        raise ValueError(f"A mixture needs numbers, but every column is text: {quoted(text)}.")
    if sparse.issparse(X):
        check_size(8 * X.shape[0] * X.shape[1], "A mixture needs the sparse rows in dense form")
        X = X.toarray()
    left_out, others = dict.fromkeys(text, "text"), dict(text)
    if y is not None:
        target = data.target_name or "label"
        left_out[target], others[target] = "the target", y
    if (names := data.feature_names) and not are_named:
        unfit = _unfit_columns(dict(zip(names, X.T, strict=True)))
        left_out |= unfit
        others |= {name: X[:, j] for j, name in enumerate(names) if unfit.get(name) == _CODES}
        X = X.compress([name not in unfit for name in names], axis=1)
        names = tuple(name for name in names if name not in unfit)
    return Columns(
        Dataset(Split(X), feature_names=names, first_index=data.first_index), left_out, others
    )


def _unfit_columns(columns: dict[str, NDArray]) -> dict[str, str]:
    reasons = {name: why for name, one in columns.items() if (why := _why_unfit(name, one))}
    if len(reasons) == len(columns):
        reasons = {name: why for name, why in reasons.items() if why == _CONSTANT}
    if len(reasons) == len(columns):
        raise ValueError(f"There is nothing to cluster: {quoted(columns)} never vary.")
    return reasons


def _why_unfit(name: str, column: NDArray) -> str | None:
    """A component would collapse onto one value of such a column, or learn the order of rows."""
    column = column[~np.isnan(column)].astype(np.float64)
    values, counts = np.unique(column, return_counts=True)
    if len(values) < 2:
        return _CONSTANT
    if counts.max() >= _DOMINANT_SHARE * len(column):
        return "nearly constant"
    is_whole, steps = not (values % 1).any(), np.diff(column)
    is_few = len(values) <= min(_MOST_CODES, len(column) / _ROWS_PER_CODE)
    if is_whole and (is_few or _LABEL_NAME.fullmatch(name)):
        return _CODES
    is_clock = _COUNTER_NAME.search(name) and np.mean(steps >= 0) > 0.99
    if is_clock or np.mean(steps == 1) >= _DOMINANT_SHARE:
        return "a counter or clock"
    return None
