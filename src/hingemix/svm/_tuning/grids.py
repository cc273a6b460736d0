"""The values that a search tries. The default ones follow the scale of the data."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from hingemix._compute.rows import Floats


def costs_to_try(Cs: Any, unit: float, *, is_regression: bool) -> list[float]:
    """The given values, or that many from 0.1 to 1000 units; in regression, to 100 units."""
    if Cs is not None and not isinstance(Cs, Integral):
        return [float(C) for C in _listed("Cs", Cs)]
    highest = 2 if is_regression else 3
    return (10.0 ** (_magnitude(unit) + _spread(-1, highest, int(Cs or highest + 2), 0))).tolist()


def epsilons_to_try(epsilons: Any, unit: float) -> list[float]:
    """The given values, or that many from 0.01 to 0.5 units; by default, 0.1 units."""
    if epsilons is not None and not (isinstance(epsilons, Integral) and epsilons):
        return [float(epsilon) for epsilon in _listed("epsilons", epsilons, or_zero=True)]
    powers = _spread(-2, math.log10(0.5), int(epsilons or 1), -1)
    return (10.0 ** (_magnitude(unit) + powers)).tolist()


def target_unit(y: Floats, weights: Floats | None = None) -> float:
    """The targets' deviation."""
    variance = np.average(np.square(y - np.average(y, weights=weights)), weights=weights)
    return math.sqrt(variance) or 1.0


def _magnitude(value: float) -> int:
    return round(math.log10(value))


def gammas_to_try(gammas: Any, widest: float, scale: float) -> list[float | str]:
    """The given values, or that many from 1/16 to ``widest`` times ``scale``."""
    if gammas is not None and not isinstance(gammas, Integral):
        values = _listed("gammas", gammas, ("scale", "auto"))
        return [gamma if isinstance(gamma, str) else float(gamma) for gamma in values]
    highest = round(math.log(widest, 4))
    return (scale * 4.0 ** _spread(-2, highest, int(gammas or highest + 3), 0)).tolist()


def _spread(low: float, high: float, count: int, alone: float) -> np.ndarray:
    return np.linspace(low, high, count) if count > 1 else np.array([alone])


def _listed(name: str, given: Any, words: tuple[str, ...] = (), *, or_zero: bool = False) -> list:
    values = [given] if isinstance(given, str | Real) else list(given)

    def is_valid(value: Any) -> bool:
        if isinstance(value, str):
            return value in words
        return isinstance(value, Real) and (0 < float(value) < np.inf or (or_zero and not value))

    if not values or not all(map(is_valid, values)):
        allowed = "".join(f" or {word!r}" for word in words)
        raise ValueError(f"{name} must hold finite, positive numbers{allowed}; got {given!r}.")
    return values
