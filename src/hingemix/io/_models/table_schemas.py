"""What a file holds of a table's preparation, and of the rest of a `TableModel`."""

from dataclasses import fields
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from hingemix.io._data import Layout
from hingemix.io._models.state import FLOAT64, State
from hingemix.io._table.calibration import Calibration
from hingemix.io._table.dates import CYCLES, DATE_ORDERS, Dates
from hingemix.io._table.estimator import TableModel, as_table_model, record_columns
from hingemix.io._table.fitting import decides_by_pairs
from hingemix.io._table.preparation import Preparation
from hingemix.io._table.prepared import PreparedModel
from hingemix.io._table.text import Categories, Encoder, Words

_SMALLEST = float(np.nextafter(0, 1))
_KINDS = {Categories: "categories", Dates: "dates", Words: "words"}
#: The keys must never change.
_LAYOUT_KEYS = (
    *("n_features", "feature_names", "text_names"),
    *("target_name", "text_target", "first_index"),
)


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def stored_preparation(preparation: Preparation) -> dict[str, Any]:
    stored = {key: getattr(preparation.layout, key) for key in _LAYOUT_KEYS}
    stored |= {key: getattr(preparation, key) for key in ("fills", "offsets", "divisors", "scale")}
    if preparation.layout.missing:
        stored["missing"] = preparation.layout.missing
    if preparation.log_units is not None:
        stored["log_units"] = preparation.log_units
    encoders = [{"kind": _KINDS[type(one)], **_fields(one)} for one in preparation.encoders]
    return stored | {"encoders": encoders}


def restored_preparation(state: State, n_model_features: int) -> Preparation:
    d = state.integer("n_features")
    layout = Layout(
        d,
        None if state.is_none("feature_names") else state.items("feature_names", str, d),
        state.items("text_names", str),
        state.instance("target_name", str | None),
        state.flag("text_target"),
        None if state.is_none("first_index") else state.integer("first_index", 0, 1),
        state.items("missing", str) if state.has("missing") else (),
    )
    keys = [str(k) for k in range(len(layout.text_names))]
    if state.has("encoders"):
        listed = state.part("encoders", keys)
        encoders = tuple(_encoder(listed.part(key)) for key in keys)
    else:
        # Version 1 has only categories, which must be spelt exactly.
        listed = state.part("categories", keys)
        encoders = tuple(Categories(tuple(listed.items(key, str))) for key in keys)
    least = {"fills": -np.inf, "offsets": -np.inf, "divisors": _SMALLEST}
    vectors = {
        name: None if state.is_none(name) else state.array(name, FLOAT64, [d], low=low)
        for name, low in least.items()
    }
    if state.has("log_units"):
        vectors["log_units"] = state.array("log_units", FLOAT64, [d], low=0)
    found = Preparation(layout, encoders, scale=state.instance("scale", str), **vectors)
    state.require(found.width == n_model_features, "n_features", "does not suit the model")
    names = found.column_names
    state.require(len(set(names)) == len(names), "feature_names", "has a name twice")
    state.require(len(names) in (0, d + len(encoders)), "feature_names", "is missing")
    return found


def _encoder(state: State) -> Encoder:
    kind = state.instance("kind", str)
    state.require(kind in _KINDS.values(), "kind", "is unknown")
    if kind == "categories":
        values, rare = (tuple(state.items(key, str)) for key in ("values", "rare"))
        return Categories(values, rare, state.flag("pools"), state.flag("is_exact"))
    if kind == "dates":
        order, cycles = state.instance("order", str | None), tuple(state.items("cycles", str))
        state.require(order in (None, *DATE_ORDERS), "order", "is unknown")
        state.require(CYCLES.keys() >= set(cycles), "cycles", "has an unknown one")
        amplitude = state.number("amplitude", 0) if state.has("amplitude") else 1.0
        return Dates(order, state.number("origin"), state.number("unit", 1e-30), cycles, amplitude)
    words = tuple(state.items("vocabulary", str))
    state.require(len(set(words)) == len(words), "vocabulary", "has a word twice")
    return Words(words, state.array("weights", FLOAT64, [len(words)], low=0, below=1e3))


def stored_table(table: TableModel) -> dict[str, Any]:
    """The parts of a model that `TableModel.fit` or ``--auto`` made."""
    model, parameters = table._model, table.get_params(deep=False)
    names = vars(table).get("feature_names_in_")
    return {
        "parameters": {name: value for name, value in parameters.items() if name != "estimator"},
        "n_columns": table.n_features_in_,
        "columns": None if names is None else names.tolist(),
        "target_scaling": model.target_scaling,
        "calibration": model.calibration and _fields(model.calibration),
        "residuals": model.residuals,
        "notes": model.notes,
    }


def restored_table(state: State, estimator: Any, preparation: Preparation) -> TableModel:
    scaling = residuals = calibration = None
    if not state.is_none("target_scaling"):
        state.require(is_regressor(estimator), "target_scaling", "needs a regressor")
        pair = state.part("target_scaling", ["offset", "unit"])
        scaling = pair.number("offset"), pair.number("unit", _SMALLEST)
    if not state.is_none("residuals"):
        state.require(is_regressor(estimator), "residuals", "need a regressor")
        residuals = state.array("residuals", FLOAT64, [None])
        state.require((residuals[:-1] <= residuals[1:]).all(), "residuals", "are not in order")
    if not state.is_none("calibration"):
        calibration = _calibration(state, estimator)
    notes = tuple(state.items("notes", str))
    model = PreparedModel(estimator, preparation, scaling, calibration, residuals, notes)
    table = as_table_model(model, **state.instance("parameters", dict))
    table._validate_params()
    n_columns = state.integer("n_columns", 1)
    names = None if state.is_none("columns") else state.items("columns", str, n_columns)
    record_columns(table, n_columns, names)
    return table


def _calibration(state: State, estimator: Any) -> Calibration:
    has_scores = is_classifier(estimator) and hasattr(estimator, "decision_function")
    suits = has_scores and not decides_by_pairs(estimator)
    state.require(suits, "calibration", "needs a score for each class")
    part, n_classes = state.part("calibration"), len(estimator.classes_)
    shape = [1 if n_classes == 2 else n_classes]
    slopes = part.array("slopes", FLOAT64, shape, low=1e-300, below=1e300)
    return Calibration(slopes, part.array("biases", FLOAT64, shape), part.flag("moves_boundary"))
