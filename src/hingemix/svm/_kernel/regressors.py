"""Support vector regression with kernels."""

from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hingemix._compute.rows import Floats
from hingemix._sklearn_private import Interval
from hingemix._streaming import RegressorMixin
from hingemix._validation import check_target
from hingemix.svm._kernel import formulations
from hingemix.svm._kernel.base import FRACTION, UP_TO_INFINITY, KernelMachine
from hingemix.svm._kernel.fitting import Bench, BinaryFit

_LARGEST_TARGET = 1e140


class _KernelRegressor(RegressorMixin, KernelMachine):
    _parameter_constraints: ClassVar[dict[str, list]] = {
        **KernelMachine._parameter_constraints,
        "C": [UP_TO_INFINITY],
    }
    _copies = 2
    C: float

    def _read_target(self, X: Any, y: ArrayLike | None) -> NDArray:
        y = check_target(self, X, y, numeric=True)
        if abs(extreme := y[np.abs(y).argmax()]) > _LARGEST_TARGET:
            raise ValueError(f"y holds the value {extreme:g}, which would overflow. Scale it.")
        return y

    def predict(self, X: Any) -> Floats:
        """The fitted function at each sample."""
        return self._decisions(X)[:, 0]


def _two_sided(start: Floats | None, bench: Bench) -> Floats | None:
    """Both variables of a row start at its coefficient; their bounds then keep one of them."""
    return None if start is None else np.tile(start[0, bench.subject.rows], 2)


class SVR(_KernelRegressor):
    """Minimise ½‖w‖² + C Σ max(0, |yᵢ − f(xᵢ)| − ε) with a kernel.

    Parameters
    ----------
    C : float, default=1.0
        The price of an error beyond the tube.
    epsilon : float, default=0.1
        The half-width of the tube within which errors are free.

    The kernel's and solver's parameters, and the attributes, are those of `SVC`.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **_KernelRegressor._parameter_constraints,
        "epsilon": [Interval(Real, 0, None, closed="left")],
    }
    epsilon: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_gap: float | None = 0.01,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _fit_binary(
        self, y: NDArray, weights: Floats, start: Floats | None, index: int, bench: Bench
    ) -> BinaryFit:
        rows = bench.subject.rows
        costs = formulations.finite(self.C) * weights[rows]
        problem = formulations.epsilon_regression(y[rows], costs, self.epsilon)
        return bench.solve(problem, _two_sided(start, bench))


class NuSVR(_KernelRegressor):
    """Support vector regression that finds the width of its tube.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the weight is outside the tube, and at least this share is on
        support vectors.
    C : float, default=1.0
        The price of an error beyond the tube.

    The kernel's and solver's parameters, and the attributes, are those of `SVC`.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **_KernelRegressor._parameter_constraints,
        "nu": [FRACTION],
    }
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_gap: float | None = 0.01,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _fit_binary(
        self, y: NDArray, weights: Floats, start: Floats | None, index: int, bench: Bench
    ) -> BinaryFit:
        rows = bench.subject.rows
        costs = formulations.finite(self.C) * weights[rows]
        problem = formulations.nu_regression(y[rows], costs, self.nu)
        return bench.solve(problem, _two_sided(start, bench))
