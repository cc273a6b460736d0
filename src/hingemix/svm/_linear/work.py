"""Rough costs, from which the solvers choose among themselves.

The unit is one dense value read in a product with a vector, about a tenth of a nanosecond. Counting
work instead of reading the clock makes every choice, and so the model, the same on each run.
"""

import numpy as np

from hingemix.svm._linear.design import MAX_ORDER, Design

#: The time that Python itself takes in one iteration of any solver.
ITERATION = 1e6
_SPARSE_VALUE = 8
_BLAS_MULTIPLICATION = 0.5
_BYTE_MULTIPLICATION = 0.06


def row(design: Design) -> float:
    """One row times a vector."""
    return design.row_length * (_SPARSE_VALUE if design.is_sparse else design.X.itemsize**0.5) + 30


def visit(design: Design) -> float:
    """One step of coordinate ascent. With many rows, each visit waits for the memory."""
    return 2 * row(design) + (300 if len(design) < 30_000 else 600)


def hessian_product(design: Design, n_rows: float) -> float:
    return 2 * n_rows * row(design) + 40 * design.n_features + ITERATION / 4


def gram(design: Design, n_rows: float) -> float:
    """Adding rows to the Hessian."""
    if not design.suits_blas:
        return n_rows * design.row_length**2 / 2 * _SPARSE_VALUE
    each = _BYTE_MULTIPLICATION if design.has_byte_gram else _BLAS_MULTIPLICATION
    return n_rows * (design.n_features**2 / 2 * each + 5 * design.n_features)


def inner_products(design: Design, count: float) -> float:
    if design.suits_blas:
        return count * design.n_features * _BLAS_MULTIPLICATION
    return count * row(design)


def factorisation(order: float) -> float:
    return order**3 / 6 * _BLAS_MULTIPLICATION + 15 * order**2 if order <= MAX_ORDER else np.inf
