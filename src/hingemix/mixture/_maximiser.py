"""The M-step: from statistics to parameters, whatever has collapsed."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hingemix._compute.rows import Floats, Indices
from hingemix.mixture._families import Family
from hingemix.mixture._layouts import Layout, diagonals, outer_squares
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._statistics import Statistics

# Keeps an empty component's weight above zero.
_LEAST_WEIGHT = 1e-18
# The inverse of a smaller variance could overflow.
_LEAST_RIDGE = 1e-300
# Parts of a column's variance: what rounding its values can leave, and what counts as none.
_ROUNDING_VARIANCE, _ZERO_VARIANCE = 1e-32, 1e-28
# Beyond this part of a variance, reg_covar can merge clusters that are clearly apart.
_LARGE_REGULARISATION = 0.25
# Fractions of each variance that are added, in turn, until rounding leaves a matrix definite.
_JITTERS = (0.0, *np.logspace(-14, 0, 8))


class Maximiser:
    """The M-step of one family.

    ``reg_covar`` is added to the spreads before the family sees them, so that its constraint
    holds exactly. Parameters named in ``fixed`` keep their current values.
    """

    def __init__(self, family: Family, reg_covar: float, fixed: Collection[str] = ()) -> None:
        self.family, self.reg_covar, self.fixed = family, reg_covar, fixed
        self._ridge: Floats | None = None

    def __call__(self, statistics: Statistics, current: Mixture | None = None) -> Mixture:
        shares = statistics.weights + _LEAST_WEIGHT
        weights, means, spreads = (
            shares,
            statistics.means,
            statistics.in_layout(self.family.layout).spreads,
        )
        if self.fixed and current is not None:
            if "weights" in self.fixed:
                weights = current.weights
            if "means" in self.fixed:
                means = current.means
                spreads = spreads + outer_squares(statistics.means - means, shares, spreads)
            if "covariances" in self.fixed:
                return replace(current, weights=weights, means=means)
        if self._ridge is None:
            self._ridge = self._choose_ridge(statistics)
        for jitter in _JITTERS:
            padded = spreads + self._ridge if jitter == 0 else self._jittered(spreads, jitter)
            try:
                with np.errstate(all="ignore"):
                    covariances, axes = self.family.covariances(padded, shares, current)
                    return Mixture.from_covariances(weights, means, covariances, axes)
            except np.linalg.LinAlgError:
                continue
        raise ValueError("The covariances are out of floating-point range. Rescale the data.")

    def collapsed(
        self,
        statistics: Statistics,
        precision: DTypeLike,
        fitted: Mixture | None = None,
        *,
        has_gaps: bool = False,
    ) -> NDArray[np.bool_]:
        """Which components are empty, or have a variance that only regularisation keeps up."""
        weights, spreads = statistics.weights, statistics.in_layout(self.family.layout).spreads
        empty = weights < 1e-12
        if "covariances" in self.fixed:
            return empty
        variances = statistics.column_variances()
        rounding = 1e-6 if precision == np.float32 else 1e-11
        # A variance under reg_covar counts only if it is also small for its column.
        floors = np.maximum(
            np.minimum(self.reg_covar, 1e-4 * variances),
            self._zero_variances(statistics, variances, has_gaps),
        )
        floors = np.maximum(floors, rounding * diagonals(spreads))
        if fitted is not None:
            # A component's say in a common shape falls with its volume. One that grows without
            # bound can take every row that varies in some direction, and let the others collapse.
            sizes = fitted.log_determinants
            weights = weights * np.exp((sizes.min() - sizes) / len(variances))
        return empty | self.family.unsupported(spreads, weights, floors)

    def has_variance_under_reg_covar(self, statistics: Statistics) -> bool:
        """Whether ``reg_covar`` is more than some variance that the family estimates."""
        if not self.reg_covar or "covariances" in self.fixed:
            return False
        spreads = statistics.in_layout(self.family.layout).spreads
        floors = np.full(spreads.shape[:2], float(self.reg_covar))
        return bool(self.family.unsupported(spreads, statistics.weights, floors).any())

    def swamped_columns(self, statistics: Statistics, *, has_gaps: bool) -> Indices:
        """The columns that vary within the components, but little beside ``reg_covar``."""
        within = statistics.within_variances()
        # A sphere has one variance for all columns.
        fitted = np.full_like(within, within.mean()) if self.family.code[1] == "I" else within
        is_small = self.reg_covar > _LARGE_REGULARISATION * fitted
        if "covariances" in self.fixed or not is_small.any():
            return np.empty(0, np.int64)
        zero = self._zero_variances(statistics, statistics.column_variances(), has_gaps)
        return np.flatnonzero(is_small & (within > zero))

    def _zero_variances(self, statistics: Statistics, variances: Floats, has_gaps: bool) -> Floats:
        """For each column, the variance up to which rounding alone may be the cause."""
        zero = 1e-18 * statistics.within_variances() + _ZERO_VARIANCE * variances
        zero += (4e-16 * statistics.means[statistics.counts.argmax()]) ** 2
        if has_gaps and self._ridge is not None:
            # The E-step takes reg_covar off up to rounding, and leaves the ridge that replaces it.
            ridge = self._ridge if self._ridge.ndim == 1 else self._ridge.diagonal()
            zero += ridge * (1e4 if self.reg_covar < _LEAST_RIDGE else 1e-13)
        return zero

    def n_parameters(self, n_components: int, d: int) -> int:
        """The number of parameters that are estimated."""
        counts = {
            "weights": n_components - 1,
            "means": n_components * d,
            "covariances": self.family.n_parameters(n_components, d),
        }
        return sum(count for name, count in counts.items() if name not in self.fixed)

    def _choose_ridge(self, statistics: Statistics) -> Floats:
        ridge = np.full(statistics.means.shape[1], float(self.reg_covar))
        if self.reg_covar < _LEAST_RIDGE:
            # Too small to change a sound fit, but it keeps a collapsed one finite.
            variances = statistics.column_variances()
            varies = variances > 1e-270
            ridge = _ROUNDING_VARIANCE * np.where(
                varies, variances, variances.max() if varies.any() else 1.0
            )
        return ridge if self.family.layout is Layout.DIAGONAL else np.diag(ridge)

    def _jittered(self, spreads: Floats, jitter: float) -> Floats:
        sizes = np.abs(diagonals(spreads))
        # The second term is for eigenvalues, whose error follows the largest variance.
        extra = 2 * jitter * sizes + jitter**2 * sizes.max(axis=1, keepdims=True)
        if spreads.ndim == 3:
            extra = extra[:, :, None] * np.eye(spreads.shape[1])
        return spreads + extra + self._ridge
