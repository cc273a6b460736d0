"""What a study may be asked to do, checked before any data is read."""

import math
from dataclasses import dataclass

from hingemix._scaling import Scale

MOST_LAMBDAS = 100


@dataclass(frozen=True)
class Settings:
    """The options of ``hingemix study``, under the same names."""

    classes: tuple[str, ...] | None = None
    lambdas: tuple[float, ...] = (1000, 100, 10, 1, 0.1)
    epochs: int = 200
    search_epochs: int | None = None
    curve_points: int = 60
    validation_share: float = 0.2
    test_share: float = 0.2
    scale: Scale = Scale.none
    exact_time: float | None = None
    seed: int = 0
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= len(self.lambdas) <= MOST_LAMBDAS:
            raise ValueError(f"--lambdas takes 1 to {MOST_LAMBDAS} values.")
        for lamda in self.lambdas:
            if not 0 < lamda < math.inf:
                raise ValueError(f"Each λ must be positive and finite; got {lamda:g}.")
        _check_range("--epochs", self.epochs, 1, 10**9)
        _check_range("--search-epochs", self.search_epochs, 1, 10**9)
        _check_range("--curve-points", self.curve_points, 2, 1000)
        _check_range("--exact-time", self.exact_time, 0, 10**6)
        _check_range("--seed", self.seed, 0, 2**32 - 1)
        for flag, share in ("validation", self.validation_share), ("test", self.test_share):
            if not 0 < share < 1:
                raise ValueError(f"--{flag}-share must lie between 0 and 1; got {share:g}.")

    @property
    def grid(self) -> list[float]:
        """The distinct values of λ, largest first."""
        return sorted(set(map(float, self.lambdas)), reverse=True)

    @property
    def epochs_per_lambda(self) -> int:
        return self.search_epochs or self.epochs


def _check_range(flag: str, value: float | None, low: int, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise ValueError(f"{flag} must be from {low} to {high:,}; got {value}.")
