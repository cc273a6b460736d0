"""The three ways in which the covariances of K components in d dimensions are held."""

import math
from enum import Enum, auto

import numpy as np

from hingemix._compute.em_pass import whiten
from hingemix._compute.rows import Floats


class Layout(Enum):
    """Each has its own arithmetic."""

    #: Shape (K, d).
    DIAGONAL = auto()
    #: Shape (1, d, d): one matrix for all components.
    SHARED = auto()
    #: Shape (K, d, d).
    FULL = auto()

    def shape(self, n_components: int, d: int) -> tuple[int, ...]:
        if self is Layout.DIAGONAL:
            return n_components, d
        return 1 if self is Layout.SHARED else n_components, d, d


def diagonals(covariances: Floats) -> Floats:
    """The variances, one row for each matrix."""
    return covariances if covariances.ndim == 2 else covariances.diagonal(axis1=1, axis2=2)


def log_determinants(covariances: Floats) -> Floats:
    """NaN for a matrix that is not positive definite."""
    return np.log(covariances).sum(axis=1) if covariances.ndim == 2 else whiten(covariances)[1]


def all_definite(covariances: Floats) -> bool:
    """Whether every covariance is positive definite."""
    if covariances.ndim == 2:
        return bool(covariances.min() > 0)
    return math.isfinite(sum(whiten(covariances)[1].tolist()))


def as_matrices(covariances: Floats, n_components: int) -> Floats:
    """The full layout. Whiteners and precisions are expanded in the same way."""
    if covariances.ndim == 2:
        return covariances[:, :, None] * np.eye(covariances.shape[1], dtype=covariances.dtype)
    return covariances if len(covariances) == n_components else covariances.repeat(n_components, 0)


def compact(matrices: Floats) -> Floats:
    """The cheapest layout that holds these matrices exactly."""
    if np.count_nonzero(matrices) == np.count_nonzero(diagonals(matrices)):
        return diagonals(matrices).copy()
    return matrices[:1] if (matrices == matrices[0]).all() else matrices


def pool(covariances: Floats, weights: Floats) -> Floats:
    """The weighted sum, as a stack of one."""
    flat = weights @ covariances.reshape(len(weights), -1)
    return flat.reshape(1, *covariances.shape[1:])


def outer_squares(vectors: Floats, weights: Floats, like: Floats) -> Floats:
    """Each vector times its own transpose, in the layout of ``like``; ``weights`` pool them."""
    if like.ndim == 2:
        return vectors * vectors
    if len(like) < len(vectors):
        scaled = vectors * np.sqrt(weights)[:, None]
        return (scaled.T @ scaled)[None]
    return vectors[:, :, None] * vectors[:, None, :]
