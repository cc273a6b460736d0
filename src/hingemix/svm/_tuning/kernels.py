"""One kernel at several values of γ, which all follow from the same distances or dot products."""

from copy import copy
from dataclasses import replace
from typing import Self

from numpy.typing import NDArray

from hingemix._compute.kernel_cache import Arena
from hingemix._compute.kernel_features import Kernel
from hingemix._compute.kernel_sources import FeatureSource, KernelSource
from hingemix._compute.kernel_views import whole_matrix
from hingemix._compute.rows import Indices
from hingemix._compute.threads import Workers, spans
from hingemix.svm._kernel.samples import Training

# Products that cost less than this are computed again sooner than they are stored and read.
_LEAST_COST_TO_SHARE = 32
# Each float32 fit is checked on some rows in float64. On a small matrix of costly values, all those
# checks take longer than one matrix in float64.
_MOST_FLOAT64_ROWS, _LEAST_FLOAT64_COST = 1500, 64
_VALUES_PER_TASK = 1 << 20


class KernelFamily(Training):
    """Training samples whose γ can be changed without looking at them again."""

    def at(self, gamma: float) -> Self:
        member = copy(self)
        if isinstance(self._kernel, Kernel):
            member.gamma, member._kernel = gamma, replace(self._kernel, gamma=gamma)
        return member

    def source_for_many(self, most_rows: int, codes: Indices) -> KernelSource:
        """The fastest source if each matrix serves many fits."""
        source = self.source(most_rows, codes)
        if not isinstance(source, FeatureSource) or source.arithmetic == "Byte":
            return source
        is_small = most_rows <= _MOST_FLOAT64_ROWS and source.cost >= _LEAST_FLOAT64_COST
        return source.in_float64() if is_small else source

    def products(self, source: KernelSource) -> KernelSource | None:
        """What the source's kernel is a function of, if that is worth keeping."""
        if not isinstance(source, FeatureSource) or source.cost < _LEAST_COST_TO_SHARE:
            return None
        plain = Kernel("distance" if self._kernel.takes_distances else "linear")
        return replace(source, function=plain.native())


def kernel_matrix(
    source: KernelSource, rows: Indices, products: NDArray | None, workers: Workers, arena: Arena
) -> NDArray:
    """The kernel among ``rows``: bit for bit the same, whether or not their products were kept."""
    size = len(rows)
    if products is None or not (size and isinstance(source, FeatureSource)):
        return whole_matrix(source, rows, workers, arena)
    matrix = arena.take(size, size, source.dtype)

    def finish(span: slice) -> None:
        source.function.apply(products[span].ravel(), matrix[span].ravel())
        matrix[span, size:] = 0

    workers.map(finish, spans(size, _VALUES_PER_TASK // size + 1))
    return matrix
