"""Reads data files. See docs/data-files.md for the formats and the rules."""

from hingemix.io._data.dataset import Dataset, Split, refuse_missing, refuse_text, require_target
from hingemix.io._data.read import read_data, read_for_model
from hingemix.io._data.request import Layout

__all__ = [
    "Dataset",
    "Layout",
    "Split",
    "read_data",
    "read_for_model",
    "refuse_missing",
    "refuse_text",
    "require_target",
]
