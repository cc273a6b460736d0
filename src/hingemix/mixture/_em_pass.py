"""Calls the native loops of EM. A pass is cut into tasks, which are added in a fixed order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from hingemix._compute.native import core, level
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, checkpoint, spans

#: Forms of a log-density, and rules for a row's responsibilities. cpp/mixture/ defines them.
LINEAR, DIAGONAL, TRIANGULAR, TRANSPOSED = range(4)
POSTERIOR, EVENLY = range(2)

_OPERATIONS_PER_TASK = 1 << 24
_MOST_OPERATIONS_PER_TASK = 1 << 31
# Below this, handing half of a pass to another thread costs more than it saves.
_LEAST_SHARED_OPERATIONS = 1 << 22
_TILE_ROWS = 512
# Clearing and adding a task's second moments takes as long as about 200 rows do.
_LEAST_ROWS_FOR_MOMENTS = 1024
# A usual step of k-means measures about one in this many rows.
_ROWS_PER_DOUBTFUL_ROW = 2
_BYTES_PER_BATCH = 1 << 21
# LAPACK has wide vectors at every level, so it overtakes the narrow levels sooner.
_LAPACK_FROM_WIDTH = {"avx512": 600, "avx2": 450, "dotprod": 160, "baseline": 160}


class Densities(NamedTuple):
    """Weighted log-densities of components. The arrays' type is the working precision."""

    form: int
    offsets: NDArray
    means: NDArray
    factors: NDArray


class Moments(NamedTuple):
    """What a pass adds up."""

    #: For each component: its count, then its first and second moments about its centre.
    sums: Floats
    log_likelihood: float
    #: The classification entropy of ICL: the sum of −ln of each row's largest responsibility.
    entropy: float


class Scores(NamedTuple):
    """One result for each row."""

    log_density: Floats
    labels: Indices
    responsibilities: NDArray | None


class Partition:
    """Rows in groups for k-means. A row goes to its label if known, or to its nearest centre."""

    def __init__(
        self, X: Floats, weights: Floats, labels: Indices | None, centres: Floats, workers: Workers
    ) -> None:
        self.centres, self.groups = np.array(centres, order="C"), np.empty(len(X), np.int64)
        #: For each group: its weight, then its first moments about its centre.
        self.sums = np.zeros((len(centres), 1 + X.shape[1]))
        known = self.groups[:0] if labels is None else labels
        self._native = core().Partition(X, weights, known, self.centres, self.groups, self.sums)
        self._workers, per_row = workers, centres.size + 4 * X.shape[1] + 16
        self._update_tasks = _tasks(len(X), per_row // _ROWS_PER_DOUBTFUL_ROW)
        #: The weighted sum of the rows' squared distances from the first centres.
        self.first_inertia = self._assign(_tasks(len(X), per_row), is_update=False)

    def step(self) -> float:
        """Move the centres to their groups' means, and the rows to their nearest centres.

        Only rows in doubt are measured. Returns the sum of the squared moves.
        """
        movement: float = self._native.move_centres()
        self._assign(self._update_tasks, is_update=True)
        return movement

    def least_weight(self) -> float:
        return self._native.least_weight()

    def _assign(self, tasks: list[slice], *, is_update: bool) -> float:
        if len(tasks) == 1:
            checkpoint()
            return self._native.assign(0, len(self.groups), is_update, self.sums)

        def over(span: slice) -> Moments:
            sums = np.zeros(self.sums.shape)
            return Moments(sums, self._native.assign(span.start, span.stop, is_update, sums), 0.0)

        sums, inertia, _ = _add_up(over, tasks, self.sums.nbytes, self._workers)
        self.sums += sums
        return inertia


def moments(
    X: NDArray,
    weights: Floats | None,
    labels: Indices | None,
    rule: int,
    densities: Densities,
    centres: NDArray,
    workers: Workers,
) -> Moments:
    """One pass over complete rows. The responsibilities are used at once and not stored."""
    width = 1 + X.shape[1] + (0 if densities.form == LINEAR else densities.factors.shape[1])

    def over(span: slice) -> Moments:
        sums = np.empty((len(centres), width))
        likelihood, entropy = core().em_moments(
            X, span.start, span.stop, weights, labels, rule, *densities, centres, sums
        )
        return Moments(sums, likelihood, entropy)

    tasks = _tasks(len(X), _operations_per_row(densities), _LEAST_ROWS_FOR_MOMENTS)
    return _add_up(over, tasks, 8 * len(centres) * width, workers)


def incomplete_moments(
    X: Floats,
    weights: Floats,
    labels: Indices,
    densities: Densities,
    reg_covar: float,
    workers: Workers,
) -> Moments:
    """The expected moments about the means of rows with NaN.

    It is fastest if rows that lack the same features are adjacent.
    The second moments lack the part of ``reg_covar`` that the missing values already carry.
    """
    model = _by_columns(densities)
    shape = (len(densities.offsets), 1 + X.shape[1] + densities.factors.shape[1])

    def over(span: slice) -> Moments:
        sums = np.empty(shape)
        likelihood, entropy = core().incomplete_moments(
            X[span], weights[span], labels[span], *model, reg_covar, sums
        )
        return Moments(sums, likelihood, entropy)

    return _add_up(over, _incomplete_tasks(X, densities), 8 * shape[0] * shape[1], workers)


def scores(
    X: NDArray, densities: Densities, workers: Workers, responsibilities: NDArray | None = None
) -> Scores:
    """The scores of complete rows. It also fills ``responsibilities``, if given."""
    n_rows = len(X)
    log_density, labels = np.empty(n_rows), np.empty(n_rows, np.int64)

    def over(span: slice) -> None:
        part = None if responsibilities is None else responsibilities[span]
        core().em_scores(X, span.start, *densities, log_density[span], labels[span], part)

    tasks = _tasks(n_rows, _operations_per_row(densities))
    if len(tasks) == 1:
        core().em_scores(X, 0, *densities, log_density, labels, responsibilities)
    else:
        workers.map(over, tasks)
    return Scores(log_density, labels, responsibilities)


def add_best_centre(X: Floats, weights: Floats, candidates: Floats, distances: Floats) -> Floats:
    """The candidate that lowers the rows' squared ``distances`` most. It lowers them in place."""
    checkpoint()
    return candidates[core().add_best_centre(X, weights, candidates, distances)]


def score_and_fill(X: Floats, densities: Densities, workers: Workers) -> Scores:
    """The scores of rows with NaN, which is replaced in place by its expectation."""
    model = _by_columns(densities)
    log_density, responsibilities = np.empty(len(X)), np.empty((len(X), len(densities.offsets)))
    workers.map(
        lambda span: core().incomplete_scores(
            X[span], *model, log_density[span], responsibilities[span]
        ),
        _incomplete_tasks(X, densities),
    )
    return Scores(log_density, responsibilities.argmax(axis=1), responsibilities)


def centre(
    sums: Floats, centres: NDArray, limit: float, harmless: float
) -> tuple[Floats, Floats, Floats, bool]:
    """Counts, means and flattened scatter matrices from moments about ``centres``.

    The flag says whether each mean's squared shift is within ``limit`` variances or ``harmless``.
    """
    n_components, d = centres.shape
    counts, means = np.empty(n_components), np.empty((n_components, d))
    scatters = np.empty((n_components, sums.shape[1] - 1 - d))
    centres = np.ascontiguousarray(centres, np.float64)
    return (
        counts,
        means,
        scatters,
        core().centre_moments(sums, centres, limit, harmless, counts, means, scatters),
    )


def whiten(covariances: Floats) -> tuple[Floats, Floats]:
    """The inverse of each matrix's lower Cholesky factor, and each log-determinant.

    The log-determinant of a matrix that is not positive definite is NaN.
    """
    covariances = np.ascontiguousarray(covariances)
    whiteners, log_determinants = np.empty(covariances.shape), np.empty(len(covariances))
    if covariances.shape[1] < _LAPACK_FROM_WIDTH[level()]:
        core().whiten_all(covariances, whiteners, log_determinants)
        return whiteners, log_determinants
    for k, covariance in enumerate(covariances):
        checkpoint()
        upper, failed = lapack.dpotrf(covariance.T)
        if failed or not (upper.diagonal() ** 2 > 1e-15 * covariance.diagonal()).all():
            log_determinants[k] = np.nan
            continue
        log_determinants[k] = 2 * np.log(upper.diagonal()).sum()
        whiteners[k] = lapack.dtrtri(upper, overwrite_c=True)[0].T
    return whiteners, log_determinants


def rotate_axes(scatters: Floats, variances: Floats, axes: Floats) -> None:
    """One sweep of plane rotations, in place, that lowers ``sum(diagonals / variances)``."""
    for span in spans(len(axes), max(1, _OPERATIONS_PER_TASK // scatters.size)):
        core().rotate_axes(scatters, variances, axes, span.start, span.stop)


def _by_columns(densities: Densities) -> tuple[Floats, Floats, Floats]:
    form, offsets, means, factors = densities
    if form == TRIANGULAR:
        factors = factors.reshape(*means.shape, -1).transpose(0, 2, 1).reshape(len(means), -1)
    return offsets, means, np.ascontiguousarray(factors)


def _operations_per_row(densities: Densities) -> int:
    return densities.factors.size + 32 * len(densities.offsets)


def _tasks(n_rows: int, per_row: int, least_rows: int = 256) -> list[slice]:
    """Equal runs of rows, long enough to outweigh the clearing and adding of their sums."""
    size = n_rows * per_row // _LEAST_SHARED_OPERATIONS
    if not size:
        return [slice(0, n_rows)]
    rows = max(_OPERATIONS_PER_TASK // per_row, 8 * _TILE_ROWS)
    rows = min(rows, max(_MOST_OPERATIONS_PER_TASK // per_row, 64))
    # A short pass is still cut into 2, 4 or 8, as its size passes 1, 4 and 16.
    few = min(1 << (size.bit_length() + 1) // 2, 8, max(1, n_rows // 256))
    while few > 2 and n_rows < few * least_rows:
        few //= 2
    n_tasks = few if n_rows <= rows else max(few, 4 * -(-n_rows // (4 * rows)))
    return spans(n_rows, 64 * -(-n_rows // (64 * n_tasks)))


def _incomplete_tasks(X: Floats, densities: Densities) -> list[slice]:
    per_row = 8 * densities.factors.size + 256 * len(densities.offsets)
    return spans(len(X), max(_OPERATIONS_PER_TASK // per_row, 32))


def _add_up(
    over: Callable[[slice], Moments], tasks: list[slice], bytes_each: int, workers: Workers
) -> Moments:
    """Runs a few tasks at a time, so that the sums that wait to be added take little memory."""
    if len(tasks) == 1:
        checkpoint()
        return over(tasks[0])
    sums, likelihood, entropy = None, 0.0, 0.0
    per_thread = min(max(_BYTES_PER_BATCH // bytes_each, 1), 64)
    for batch in spans(len(tasks), per_thread * workers.count):
        for part in workers.map(over, tasks[batch]):
            sums = part.sums if sums is None else np.add(sums, part.sums, out=sums)
            likelihood += part.log_likelihood
            entropy += part.entropy
    assert sums is not None
    return Moments(sums, likelihood, entropy)
