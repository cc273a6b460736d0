"""One kernel at several values of γ, which all follow from the same distances or dot products."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.kernel_cache import Arena, padded_bytes
from hingemix._compute.kernel_features import Kernel
from hingemix._compute.kernel_sources import FeatureSource, KernelSource
from hingemix._compute.kernel_views import whole_matrix
from hingemix._compute.rows import Indices
from hingemix._compute.threads import Workers, spans
from hingemix.svm._kernel.samples import Training

# The rest of an arena is for working sets.
_SHARE_FOR_MATRICES = 0.8
# Products that cost less than this are computed again sooner than they are stored and read.
_LEAST_COST_TO_SHARE = 32
_VALUES_PER_TASK = 1 << 20


class KernelFamily(Training):
    """Training samples whose γ can be changed without looking at them again."""

    def at(self, gamma: float) -> Self:
        member = copy(self)
        if isinstance(self._kernel, Kernel):
            member.gamma, member._kernel = gamma, replace(self._kernel, gamma=gamma)
        return member

    def products(self, source: KernelSource) -> KernelSource | None:
        """What the source's kernel is a function of, if that is worth keeping."""
        if not isinstance(source, FeatureSource) or source.cost < _LEAST_COST_TO_SHARE:
            return None
        plain = Kernel("distance" if self._kernel.takes_distances else "linear")
        return replace(source, function=plain.native())


class WholeMatrices:
    """The kernel among some rows at one γ after another, in the same memory."""

    def __init__(self, rows: Indices, workers: Workers, arena: Arena) -> None:
        self._rows, self._workers, self._arena = rows, workers, arena
        self._room = _SHARE_FOR_MATRICES * arena.free_bytes
        self._products: NDArray | None = None

    def holds(self, count: int, dtype: np.dtype) -> bool:
        return count * len(self._rows) * padded_bytes(len(self._rows), dtype) <= self._room

    def keep(self, products: KernelSource) -> None:
        """Compute the products once, if they fit beside a kernel matrix."""
        if self.holds(2, products.dtype):
            self._products = whole_matrix(products, self._rows, self._workers, self._arena)

    def compute(self, source: KernelSource, arena: Arena) -> NDArray:
        """Bit for bit the same matrix, whether or not the products were kept."""
        products, size = self._products, len(self._rows)
        if products is None or not isinstance(source, FeatureSource):
            return whole_matrix(source, self._rows, self._workers, arena)
        matrix = arena.take(size, size, source.dtype)

        def finish(span: slice) -> None:
            source.function.apply(products[span].ravel(), matrix[span].ravel())
            matrix[span, size:] = 0

        self._workers.map(finish, spans(size, _VALUES_PER_TASK // size + 1))
        return matrix
