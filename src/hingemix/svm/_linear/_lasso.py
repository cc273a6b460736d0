"""Minimises a convex quadratic plus a weighted sum of absolute values.

Coordinate descent finds the signs quickly and the values slowly when features are correlated, so
it alternates with exact steps on the features in use, as in feature-sign search (Lee, Battle,
Raina and Ng, "Efficient sparse coding algorithms", 2007).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Matrix, native_rows
from hingemix.svm._linear._cholesky import factorise

_ROUNDS = 20
_SWEEPS_PER_ROUND = 30
_VALUES_PER_CALL = 1e8
# A budget for the cubes of the orders that one round factorises.
_FACTORISING = 3e7


@dataclass
class Lasso:
    """Each method takes the quadratic's gradient at ``start``, and returns the best point found."""

    thresholds: Floats
    #: The largest error in a slope at which to stop.
    tolerance: float
    stop: Callable[[], bool]

    def on_hessian(self, hessian: Floats, gradient: Floats, start: Floats) -> Floats:
        point, slopes, sweeps = start.copy(), gradient.copy(), _sweeps(hessian)
        for done in range(_ROUNDS):
            error = core().lasso_on_hessian(
                hessian, self.thresholds, point, slopes, sweeps, self.tolerance
            )
            # Small errors can hide a long valley, which only an exact step finds.
            if (done and error <= self.tolerance) or self.stop():
                break
            self._descend_with_fixed_signs(hessian, point, slopes)
        return point

    def on_columns(
        self, columns: Matrix, damping: Floats, gradient: Floats, start: Floats
    ) -> tuple[Floats, bool]:
        """For the Hessian ``columns @ columns.T + diag(damping)``; also whether it converged."""
        point, slopes, image = start.copy(), gradient.copy(), np.zeros(columns.shape[1])
        rows, diagonal = native_rows(columns), np.empty(len(start))
        rows.squared_norms(0, diagonal)
        diagonal += damping
        for _ in range(_ROUNDS // 2):
            error = core().lasso_on_columns(
                *(rows, diagonal, damping, self.thresholds, point, slopes, image),
                *(_sweeps(columns), self.tolerance),
            )
            if error <= self.tolerance or self.stop():
                break
        return point, error <= self.tolerance

    def _descend_with_fixed_signs(self, hessian: Floats, point: Floats, slopes: Floats) -> None:
        """Step until no value crosses zero, or the factorisations have cost enough."""
        for _ in range(1 + int(_FACTORISING / (1 + np.count_nonzero(point)) ** 3)):
            count = np.count_nonzero(point)
            self._step_with_fixed_signs(hessian, point, slopes)
            if np.count_nonzero(point) == count:
                return

    def _step_with_fixed_signs(self, hessian: Floats, point: Floats, slopes: Floats) -> None:
        """Move towards the minimum for the present signs, leaving crossing values at zero."""
        used = np.flatnonzero((point != 0) | (self.thresholds == 0))
        if not len(used):
            return
        old, rows = point[used], hessian[used]
        signs, block = self.thresholds[used] * np.sign(old), rows.take(used, axis=1)
        gradient = slopes[used] + signs
        newton = -factorise(block, np.zeros(len(used)))(gradient)
        # Stopping at the first crossing always gains; going further often gains more.
        crossing = signs * newton < 0
        first = np.min(-old[crossing] / newton[crossing], initial=1.0)
        changes = np.outer(first ** np.linspace(0, 1, 6), newton)
        changes = np.where(signs * (old + changes * (1 + 1e-12)) < 0, -old, changes)
        values = changes @ gradient + ((changes @ block) * changes).sum(axis=1) / 2
        if values.min() < 0:
            change = changes[values.argmin()]
            point[used] += change
            slopes += change @ rows


def _sweeps(matrix: Matrix) -> int:
    return int(np.clip(_VALUES_PER_CALL / max(1, matrix.size), 1, _SWEEPS_PER_ROUND))
