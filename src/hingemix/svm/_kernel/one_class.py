"""Novelty detection by a kernel machine that parts the data from the origin."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OutlierMixin

from hingemix._compute.rows import Floats, Indices
from hingemix.svm._kernel import formulations
from hingemix.svm._kernel.base import FRACTION, KernelMachine
from hingemix.svm._kernel.fitting import Bench, BinaryFit
from hingemix.svm._kernel.samples import count_samples

_ROUNDING = 1e-10


class OneClassSVM(OutlierMixin, KernelMachine):
    """Find a region that holds most of the data.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of the weight is left outside, and at least this share is on support
        vectors.

    The kernel's and solver's parameters, and the attributes, are those of `SVC`. ``offset_`` is
    ``score_samples`` minus ``decision_function``.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **KernelMachine._parameter_constraints,
        "nu": [FRACTION],
    }
    _remedy = "use the RBF kernel, since another may not part the data from the origin"
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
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

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the region, and set ``certificate_``. ``y`` is ignored."""
        return super().fit(X, None, sample_weight)

    def _read_target(self, X: Any, y: ArrayLike | None) -> NDArray:
        return np.zeros(count_samples(X))

    def _fit_binary(
        self, y: NDArray, weights: Floats, start: Floats | None, index: int, bench: Bench
    ) -> BinaryFit:
        rows = bench.subject.rows
        problem = formulations.one_class(weights[rows], self.nu)
        return bench.solve(problem, None if start is None else start[0, rows])

    @property
    def offset_(self) -> Floats:
        return -self.intercept_

    def decision_function(self, X: Any) -> Floats:
        """Positive inside the region, and negative outside it."""
        decisions = self._decisions(X)[:, 0]
        # Free support vectors lie on the boundary, and rounding must not make outliers of them.
        return np.where(np.abs(decisions) > _ROUNDING * np.abs(self.intercept_), decisions, 0.0)

    def score_samples(self, X: Any) -> Floats:
        """The decision without its intercept: higher for more usual samples."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> Indices:
        """1 for samples inside the region, and -1 for outliers."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
