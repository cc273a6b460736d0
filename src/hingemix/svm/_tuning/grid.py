"""The values of C and γ to try."""

from numbers import Integral, Real
from typing import Any

import numpy as np

_DEFAULT_COUNT = 5


def costs_to_try(Cs: Any, kernel: Any, scale: float) -> list[float]:
    """The given values, or that many from 0.1 to 1000. ``scale`` is what γ="scale" stands for."""
    if Cs is not None and not isinstance(Cs, Integral):
        return [float(C) for C in _listed("Cs", Cs, ())]
    # The linear kernel has no γ to absorb the scale of the data, so C has to.
    unit = np.round(np.log10(scale)) if kernel == "linear" else 0.0
    return (10.0 ** (unit + _spread(-1, 3, int(Cs or _DEFAULT_COUNT), 0))).tolist()


def gammas_to_try(gammas: Any, kernel: str, scale: float) -> list[float | str]:
    """The given values, or that many around ``scale``."""
    if gammas is not None and not isinstance(gammas, Integral):
        values = _listed("gammas", gammas, ("scale", "auto"))
        return [gamma if isinstance(gamma, str) else float(gamma) for gamma in values]
    # Above "scale", a polynomial's values explode and a sigmoid's saturate.
    highest = 2 if kernel == "rbf" else 0
    return (scale * 4.0 ** _spread(-2, highest, int(gammas or highest + 3), 0)).tolist()


def _spread(low: float, high: float, count: int, alone: float) -> np.ndarray:
    return np.linspace(low, high, count) if count > 1 else np.array([alone])


def _listed(name: str, given: Any, words: tuple[str, ...]) -> list:
    values = [given] if isinstance(given, str | Real) else list(given)

    def is_valid(value: Any) -> bool:
        if isinstance(value, str):
            return value in words
        return isinstance(value, Real) and 0 < float(value) < np.inf

    if not values or not all(map(is_valid, values)):
        allowed = "".join(f" or {word!r}" for word in words)
        raise ValueError(f"{name} must hold finite, positive numbers{allowed}; got {given!r}.")
    return values
