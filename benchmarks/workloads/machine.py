"""The kernel product against the BLAS's float32 product, which stands for the machine's limit."""

import numpy as np

from benchmarks.measure import best_time
from benchmarks.workload import Peer, Row, expect, workload
from hingemix._compute.threads import Workers
from hingemix.svm._kernel.arithmetic import Features, feature_source
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.views import PackedColumns

N_ROWS, N_COLUMNS, N_FEATURES = 2000, 12_000, 784
GIGA_OPERATIONS = 2 * N_ROWS * N_COLUMNS * N_FEATURES / 1e9


def block_row(work, X):
    gamma, rows = 1 / (N_FEATURES * X.var()), np.arange(N_ROWS)
    features = Features(X, Workers(1))
    source = feature_source(Kernel("rbf", gamma), features, features).in_float32()
    floats, block = X.astype(np.float32), np.zeros((N_ROWS, N_COLUMNS), np.float32)
    products = block.copy()

    def fill():
        with Workers(None) as workers:
            PackedColumns(source, np.arange(N_COLUMNS), workers, N_ROWS).fill(rows, block, rows)
        return block

    def check(ours, answers):
        expected = np.exp(-gamma * np.square(X - X[N_ROWS - 1].astype(float)).sum(axis=1))
        expect(np.abs(ours[-1] - expected).max() < 1e-5, "the kernel values are wrong")
        return f"{GIGA_OPERATIONS / best_time(fill).seconds:.0f} G operations a second"

    peer = Peer("BLAS, product alone", lambda: np.matmul(floats[:N_ROWS], floats.T, out=products))
    return Row(f"RBF block, 2,000 × 12,000 × 784, {work}", fill, [peer], check)


@workload("M1")
def kernel_blocks():
    random = np.random.default_rng(0)
    yield block_row("float32", random.standard_normal((N_COLUMNS, N_FEATURES), np.float32))
    yield block_row("bytes", random.integers(0, 256, (N_COLUMNS, N_FEATURES), np.uint8))
