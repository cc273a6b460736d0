"""Other libraries' objects that parameters may hold: random generators and splitters."""

import inspect
from typing import Any

import numpy as np
from sklearn import model_selection

# Each with the largest position that its state may hold.
_BIT_GENERATORS = {"MT19937": 624, "Philox": 4, "PCG64": 0, "PCG64DXSM": 0, "SFC64": 0}
_SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "LeavePGroupsOut",
    "LeavePOut",
    "PredefinedSplit",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)


def describe_foreign(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and the state from which ``make_foreign`` rebuilds ``value``, if it can."""
    name = type(value).__name__
    if name in _SPLITTERS and type(value) is getattr(model_selection, name):
        known = vars(value) | getattr(value, "cvargs", {})
        return name, {key: known[key] for key in inspect.signature(type(value)).parameters}
    state: Any = {}
    if type(value) is np.random.RandomState:
        state = value.get_state(legacy=False)
    elif type(value) is np.random.Generator:
        state = value.bit_generator.state
    return (name, state) if state.get("bit_generator") in _BIT_GENERATORS else None


def make_foreign(name: str, state: Any) -> Any:
    if name in _SPLITTERS:
        return getattr(model_selection, name)(**state)
    if name not in ("RandomState", "Generator") or state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"it names the unknown class {name[:40]!r}")
    # NumPy reads its buffer at this position without checking it.
    for position in state["state"].get("pos", 0), state.get("buffer_pos", 0):
        if not 0 <= position <= _BIT_GENERATORS[state["bit_generator"]]:
            raise ValueError("a random generator's position is out of range")
    bits = getattr(np.random, state["bit_generator"])(0)
    if name == "Generator":
        bits.state = state
        return np.random.Generator(bits)
    legacy = np.random.RandomState(bits)
    legacy.set_state(state)
    return legacy
