from ._numbers import evaluate as evaluate
from ._problem import smoothness as smoothness
from ._stationary import StationaryPoints as StationaryPoints
from ._stationary import stationary_points as stationary_points

__all__ = ["stationary_points"]
