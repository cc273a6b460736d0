"""A pass over the rows: the losses of a function on centres, and their gradients.

A row's *excess* is max(0, 1 − y f(x)) in classification, and max(0, |y − f(x)| − ε) in regression.
Its loss is cost × excess², and its multiplier is α = 2 × cost × excess. The row is on side 0 if f
is too low there, and on side 1 if f is too high. A pass computes the kernel values of a few rows,
then their decisions, and then adds α k(x, z) for each centre z. No more kernel values are kept.
All pairs of classes share the pass. The loop is in cpp/kernel/squared_losses.hpp.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import checkpoint, spans
from hingemix.svm._kernel.arithmetic import FeatureSource
from hingemix.svm._kernel.views import FINISHING_COST
from hingemix.svm._nystroem.centres import Centres, kernel_block
from hingemix.svm._nystroem.rows import Rows, TrainingRows

# In float32 multiplications: about 10 ms, after which Ctrl-C and the time limit get their turn.
_WORK_PER_TASK = 1 << 29
_ROWS_PER_TASK = (512, 1 << 16)
_VALUES_PER_CALL_OF_FUNCTION = 1 << 20


class Function(NamedTuple):
    """The decisions of all binary problems. That of a pair favours its first class."""

    #: With a column for each centre, and lines as in svm/_kernel/model.py.
    coefficients: Floats
    intercepts: Floats


class Sums(NamedTuple):
    """What a pass adds up."""

    #: By side, line and centre: Σ α k(x, z).
    pulls: Floats
    #: By problem and side: the loss, Σ α, and the number of rows that have a loss.
    totals: Floats
    #: For each group, the number of rows that have a loss in any problem.
    n_active: Indices

    @classmethod
    def zeros(cls, function: Function, n_groups: int) -> "Sums":
        pulls = np.zeros((2, *function.coefficients.shape))
        return cls(pulls, np.zeros((len(function.intercepts), 2, 3)), np.zeros(n_groups, np.int64))


#: A pass over some rows, from a function and whether float32 will do.
Pass: TypeAlias = Callable[[Function, bool], Sums]


def rows_per_task(n_centres: int, values_per_row: float) -> int:
    work = max(1, n_centres) * (values_per_row + FINISHING_COST)
    return int(np.clip(_WORK_PER_TASK / work, *_ROWS_PER_TASK))


def native_pass(rows: TrainingRows, centres: Centres, epsilon: float) -> Pass:
    def run(function: Function, in_float32: bool) -> Sums:
        return rows.sum(partial(_sums_of, centres, epsilon, function, in_float32))

    return run


def active_rows(
    centres: Centres, epsilon: float, function: Function, in_float32: bool, rows: Rows
) -> NDArray[np.bool_]:
    """Which rows have a loss."""
    return _add_losses(centres, epsilon, function, in_float32, rows)[1]


def _sums_of(*arguments: Any) -> Sums:
    return _add_losses(*arguments)[0]


def _add_losses(
    centres: Centres, epsilon: float, function: Function, in_float32: bool, rows: Rows
) -> tuple[Sums, NDArray[np.bool_]]:
    sums = Sums.zeros(function, len(centres.counts))
    used, columns = np.flatnonzero(rows.costs), np.arange(len(centres))
    is_active, y, costs = np.zeros(len(used), bool), rows.y[used], rows.costs[used]
    source = centres.source(rows.X, in_float32=in_float32)

    def arrays(span: slice) -> Any:
        checkpoint()
        results = (sums.pulls.ravel(), sums.totals.ravel(), is_active[span])
        return core().LossArrays(*function, centres.edges, epsilon, y[span], costs[span], *results)

    if isinstance(source, FeatureSource):
        packed = source.pack(columns).packed  # type: ignore[attr-defined]
        for span in spans(len(used), rows_per_task(len(centres), rows.X.size / len(rows.y))):
            packed.add_losses(source.left, used[span], _height(source), arrays(span))
    else:
        for span in spans(len(used), _VALUES_PER_CALL_OF_FUNCTION // len(centres) + 1):
            core().add_stored_losses(kernel_block(source, used[span], columns), arrays(span))
    sums.n_active[:] = np.bincount(rows.groups[used], is_active, len(centres.counts))
    return sums, is_active


def _height(source: FeatureSource) -> int:
    """The rows whose kernel values are kept together.

    Few rows stay in cache. But the centres are read again for each run of rows, which matters if
    they are wide or sparse.
    """
    if source.arithmetic == "Sparse":
        return 384
    return 48 * min(4, 1 + int(source.cost) // 64)
