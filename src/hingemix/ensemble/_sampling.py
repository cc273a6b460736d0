"""Draws each member's rows and features from its seed.

Without groups, a seed gives the same sample as in scikit-learn.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.random import sample_without_replacement

from hingemix._compute.rows import Floats, Indices
from hingemix._random import random_generator

SEED_LIMIT = 2**31 - 1


class Draw(NamedTuple):
    """One member's seed and sample. ``rows`` may repeat. None stands for all, in order."""

    seed: int
    rows: Indices | None
    features: Indices | None = None


def draw_seeds(random_state: Any, count: int) -> Indices:
    """Seeds from an int, RandomState or Generator. None leaves NumPy's global state alone."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state).integers(SEED_LIMIT, size=count)
    return random_generator(random_state).randint(SEED_LIMIT, size=count).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Resampling:
    """How members are drawn. A unit is a group if there are groups, and otherwise a row."""

    n_rows: int
    n_features: int
    units_drawn: int
    features_drawn: int
    bootstrap: bool = True
    bootstrap_features: bool = False
    #: Each row's weight, the largest being 1. None if all are equal.
    weights: Floats | None = None
    #: Each row's group, numbered from zero.
    groups: Indices | None = None

    @classmethod
    def for_ensemble(
        cls,
        ensemble: Any,
        shape: tuple[int, int],
        weights: Floats | None = None,
        groups: ArrayLike | None = None,
    ) -> "Resampling":
        """What an ensemble's parameters mean for data of this shape."""
        n_rows, n_features = shape
        is_even = weights is None or weights.min() == weights.max()
        weights = None if weights is None or is_even else weights / weights.max()
        codes = None if groups is None else _number_groups(groups, n_rows)
        units = np.arange(n_rows) if codes is None else codes
        n_units = int(units.max()) + 1
        if not ensemble.bootstrap:
            n_units = int(np.count_nonzero(np.bincount(units, weights)))
        units_drawn = _how_many(ensemble.max_samples, n_units)
        if units_drawn > n_units and not ensemble.bootstrap:
            raise ValueError(
                f"max_samples={units_drawn} must be at most {n_units}, the number of "
                f"{'rows' if codes is None else 'groups'} with weight, when bootstrap=False."
            )
        if (features_drawn := _how_many(ensemble.max_features, n_features)) > n_features:
            raise ValueError(f"max_features={features_drawn} must be <= n_features={n_features}.")
        replace = bool(ensemble.bootstrap), bool(ensemble.bootstrap_features)
        return cls(n_rows, n_features, units_drawn, features_drawn, *replace, weights, codes)

    @property
    def keeps_features(self) -> bool:
        return self.features_drawn == self.n_features and not self.bootstrap_features

    def equals(self, other: "Resampling") -> bool:
        return all(np.array_equal(value, vars(other)[name]) for name, value in vars(self).items())

    def draw(self, seed: int) -> Draw:
        random = random_generator(seed)
        features, units = self._features(random), self._units(random)
        rows = units if self.groups is None else self._rows_of(units, self.groups, random)
        return Draw(int(seed), rows, features)

    def left_out(self, seed: int) -> NDArray[np.bool_]:
        """The rows whose unit the member never drew."""
        random = random_generator(seed)
        self._features(random)
        is_unused = np.bincount(self._units(random), minlength=self.n_rows) == 0
        return is_unused if self.groups is None else is_unused[self.groups]

    def _features(self, random: np.random.RandomState) -> Indices | None:
        if self.keeps_features:
            return None
        return _choose(random, self.n_features, self.features_drawn, self.bootstrap_features)

    def _units(self, random: np.random.RandomState) -> Indices:
        if (weights := self._unit_weights()) is not None:
            chances = weights / weights.sum()
            return random.choice(len(chances), self.units_drawn, self.bootstrap, chances)
        n_units = self.n_rows if self.groups is None else int(self.groups.max()) + 1
        return _choose(random, n_units, self.units_drawn, self.bootstrap)

    def _unit_weights(self) -> Floats | None:
        if self.weights is None or self.groups is None:
            return self.weights
        heaviest = np.zeros(self.groups.max() + 1)
        np.maximum.at(heaviest, self.groups, self.weights)
        return heaviest

    def _rows_of(self, units: Indices, groups: Indices, random: np.random.RandomState) -> Indices:
        counts = np.bincount(units, minlength=self.n_rows)[groups]
        if (heaviest := self._unit_weights()) is not None:
            # A group is drawn by its largest weight w, so a row of weight v stays with chance v/w.
            tops = heaviest[groups]
            counts = random.binomial(counts, self.weights / np.where(tops > 0, tops, 1))
        return np.repeat(np.arange(self.n_rows), counts)


def _choose(random: np.random.RandomState, population: int, count: int, replace: bool) -> Indices:
    if replace:
        return random.randint(0, population, count).astype(np.int64, copy=False)
    return sample_without_replacement(population, count, random_state=random).astype(np.int64)


def _how_many(wanted: float | None, population: int) -> int:
    if wanted is None:
        return population
    return int(wanted) if isinstance(wanted, Integral) else max(1, int(wanted * population))


def _number_groups(groups: ArrayLike, n_rows: int) -> Indices:
    groups = np.asarray(groups)
    if groups.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups has shape {groups.shape}; expected ({n_rows},).")
    try:
        if (groups != groups).any():
            raise ValueError("groups contains NaN; every row needs a group.")
        return np.unique(groups.ravel(), return_inverse=True)[1].astype(np.int64, copy=False)
    except TypeError as error:
        raise ValueError(f"groups mixes types or has gaps ({error}).") from None
