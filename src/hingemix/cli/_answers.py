"""Predictions and scores, also for rows that are streamed or spread over a cluster."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import get_tags

from hingemix.cli._output import print_notes
from hingemix.cli._prediction_table import prediction_table
from hingemix.cli._scores import score
from hingemix.io import (
    Dataset,
    PreparedModel,
    Split,
    csv_text,
    is_streamed,
    map_pieces,
    refuse_missing,
)

Table = dict[str, NDArray]
# What a piece reports only so that scores can be combined.
_HELPERS = ("rows", "mean", "variance")


@dataclass
class Answers:
    """``tables`` gives the predictions piece by piece. After that, ``scores`` covers all rows."""

    model: PreparedModel
    split: Split
    methods: dict[str, str]
    _pieces: list[dict[str, float]] = field(default_factory=list)

    def tables(self, *, in_pieces: bool = True) -> Iterator[Table]:
        said: set[str] = set()
        answer = partial(_answer, self.model, self.methods)
        split = self.split
        found = map_pieces(answer, split, "Predicting") if in_pieces else [answer(split)]
        for table, scores, notes in found:
            print_notes(note for note in notes if note not in said)
            said.update(notes)
            self._pieces.append(scores)
            yield table

    def scores(self) -> dict[str, float]:
        if not self._pieces:
            for _ in self.tables():
                pass

        if len(self._pieces) == 1:
            return {key: value for key, value in self._pieces[0].items() if key not in _HELPERS}

        def column(key: str) -> NDArray:
            return np.array([piece[key] for piece in self._pieces])

        mean, known = partial(np.average, weights=column("rows")), self._pieces[0]
        if "rmse" not in known:
            return {key: float(mean(column(key))) for key in known if key not in _HELPERS}
        error, centres = float(mean(column("rmse") ** 2)), column("mean")
        spread = float(mean(column("variance") + (centres - mean(centres)) ** 2))
        return ({"r2": 1 - error / spread} if spread else {}) | {"rmse": error**0.5}


def _answer(model: PreparedModel, methods: dict[str, str], piece: Split) -> tuple:
    preparation = model.preparation
    if preparation.fills is None and not get_tags(model.estimator).input_tags.allow_nan:
        names = tuple(preparation.layout.feature_names or ()) or None
        refuse_missing(Dataset(piece, feature_names=names))
    X, notes = model.transform(piece), list[str]()
    table = prediction_table(model, X, methods)
    scores: dict[str, Any] = score(model, X, piece.y, table.get("prediction"), notes.extend)
    if "rmse" in scores and piece.y is not None:
        scores |= {"mean": piece.y.mean(), "variance": piece.y.var()}
    return table, scores | {"rows": X.shape[0]}, notes


def score_splits(model: PreparedModel, data: Dataset) -> dict[str, float]:
    """The scores of the held-out splits or, if they have none, of the training split."""

    def score_split(split: Split) -> dict[str, float]:
        if is_streamed(split):
            return Answers(model, split, {}).scores()
        return score(model, model.transform(split), split.y)

    def scores_of(*names: str) -> dict[str, float]:
        return {
            f"{name}_{key}": value
            for name, split in data.splits.items()
            if name in names
            for key, value in score_split(split).items()
        }

    return scores_of("validation", "test") or scores_of("train")


def csv_pieces(tables: Iterable[Table]) -> Iterator[str]:
    """The tables, one below the other, under one header."""
    for number, table in enumerate(tables):
        yield from islice(csv_text(table), min(number, 1), None)


def joined(tables: Iterable[Table]) -> Table:
    parts = list(tables)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
