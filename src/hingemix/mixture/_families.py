"""Covariance families: each turns the components' scatter matrices into covariances.

Problem. Given scatter matrices Sₖ and weights wₖ, minimise Σ wₖ (ln|Σₖ| + tr(Σₖ⁻¹ Sₖ)) within the
family's constraint. This is the part of the M-step that concerns the covariances.

Method. A covariance is volume × orientation × shape × orientationᵀ. The three letters of a code
say whether volume, shape and orientation are Equal across components, Variable, or the Identity.
Nine of the 14 families have a closed form. VEI, VEE, VEV, EVE and VVE improve on the current
covariances by one round of exact block updates, so the likelihood still never falls. Common axes
are found by plane rotations.

Stopping rule. The rounds converge together with EM. At a start, which has no current covariances,
they go on until no variance changes by more than 1e-4 of itself, for 30 rounds at most.

Papers. Celeux and Govaert (1995), "Gaussian parsimonious clustering models". Flury and Gautschi
(1986), "An algorithm for simultaneous orthogonal transformation of several positive definite
symmetric matrices to nearly diagonal form".

``FAMILIES``, at the end, lists every family.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats
from hingemix.mixture._em_pass import rotate_axes, whiten
from hingemix.mixture._parameters import (
    SCIKIT_LEARN_CODES,
    Layout,
    Mixture,
    as_matrices,
    diagonals,
    log_determinants,
    pool,
)

#: mclust's families, which a search tries by default.
CODES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)

# Rounds of an iterative update when there are no current covariances to improve on.
_MOST_ROUNDS = 30
_ROUND_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Family(ABC):
    """A constraint on the covariances. The defaults suit any constraint on full matrices."""

    code: str

    @staticmethod
    def named(covariance_type: str) -> "Family":
        """From a code or from scikit-learn's name."""
        return FAMILIES[SCIKIT_LEARN_CODES.get(covariance_type, covariance_type)]

    @property
    @abstractmethod
    def description(self) -> str:
        """Completes the sentence "The components are ..." in a report."""

    @abstractmethod
    def n_parameters(self, n_components: int, d: int) -> int:
        """The number of free parameters in the covariances."""

    @abstractmethod
    def covariances(
        self, scatters: Floats, weights: Floats, current: Mixture | None
    ) -> tuple[Floats, Floats | None]:
        """The best covariances, in the layout of ``scatters``, and their common axes or None."""

    @property
    def layout(self) -> Layout:
        """How the scatter matrices and the covariances are stored."""
        return Layout.FULL

    @property
    def is_spherical(self) -> bool:
        """Whether a component has one variance for all features."""
        return False

    @property
    def rescales_scatters(self) -> bool:
        """Whether a component's covariance may hold a multiple of ``reg_covar`` other than 1."""
        return False

    def collapsed(self, scatters: Floats, weights: Floats, floors: Floats) -> NDArray[np.bool_]:
        """Which components must estimate a variance that their rows put under ``floors``.

        ``floors`` has a value for each scatter matrix and feature.
        """
        return np.isnan(whiten(scatters - as_matrices(floors, len(scatters)))[1])

    def simplest_equal(self, n_components: int, d: int) -> "Family":
        """The cheapest family that gives the same models at this size."""
        return self

    def of_fewer_features(self) -> "Family":
        """A family that holds the marginal and the conditional distributions."""
        return FAMILIES["VVV"]

    def with_constant_feature(self) -> "Family":
        """A family that holds these covariances and one more variance, the same for all."""
        return FAMILIES["VVV"]


def _equal_spheres(eigenvalues: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    return np.full(eigenvalues.shape, (weights @ eigenvalues).sum() / eigenvalues.shape[1])


def _spheres(eigenvalues: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    d = eigenvalues.shape[1]
    return (eigenvalues.sum(axis=1, keepdims=True) / d).repeat(d, axis=1)


def _equal(eigenvalues: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    return (weights @ eigenvalues)[None].repeat(len(eigenvalues), axis=0)


def _proportional(scatters: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    """Multiples of one diagonal or matrix. It alternates between that shape and the volumes."""
    n_components, d = scatters.shape[:2]
    flat = scatters.reshape(n_components, -1)
    n_rounds = _MOST_ROUNDS if volumes is None else 1
    volumes = np.ones(n_components) if volumes is None else volumes
    for _ in range(n_rounds):
        common = (weights / volumes) @ flat
        if scatters.ndim == 2:
            inverse = 1 / common
        else:
            whitener, log_determinant = whiten(common.reshape(1, d, d))
            if not np.isfinite(log_determinant[0]):
                raise np.linalg.LinAlgError("The common shape is singular.")
            inverse = (whitener[0].T @ whitener[0]).ravel()
        previous, volumes = volumes, flat @ inverse / d
        if n_rounds > 1 and _has_converged(previous, volumes):
            break
    return (volumes[:, None] * common).reshape(scatters.shape)


def _equal_volumes(scatters: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    own = np.exp(log_determinants(scatters) / scatters.shape[1])
    return (scatters.T * ((weights @ own) / own)).T


def _free(scatters: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    return scatters


#: By volume and shape: the best variances along given axes. The last three take matrices too.
_RULES: dict[str, Callable[[Floats, Floats, Floats | None], Floats]] = {
    "EI": _equal_spheres,
    "VI": _spheres,
    "EE": _equal,
    "VE": _proportional,
    "EV": _equal_volumes,
    "VV": _free,
}


def _has_converged(before: Floats, after: Floats) -> bool:
    return bool(np.abs(after / before - 1).max() < _ROUND_TOLERANCE)


def _from_eigenvectors(axes: Floats, variances: Floats) -> Floats:
    """The matrices with these eigenvectors, as rows, and these eigenvalues."""
    roots = np.sqrt(variances)[:, :, None] * axes
    return roots.transpose(0, 2, 1) @ roots


class DecomposedFamily(Family):
    """One of ``CODES``: a constraint on volume, shape and orientation."""

    @property
    def description(self) -> str:
        words = {"E": "equal", "V": "variable"}
        volume, shape, orientation = (words.get(letter) for letter in self.code)
        if shape is None:
            return f"spheres of {volume} volume"
        if orientation is None:
            return f"ellipsoids along the axes, of {volume} volume and {shape} shape"
        return f"ellipsoids of {volume} volume, {shape} shape and {orientation} orientation"

    @cached_property
    def layout(self) -> Layout:
        if self.code[2] == "I":
            return Layout.DIAGONAL
        return Layout.SHARED if self.code == "EEE" else Layout.FULL

    @property
    def is_spherical(self) -> bool:
        return self.code[1] == "I"

    @property
    def rescales_scatters(self) -> bool:
        return self.code[:2] in ("VE", "EV")

    def simplest_equal(self, n_components: int, d: int) -> Family:
        code = self.code[0] + "II" if d == 1 else self.code
        return FAMILIES[code.replace("V", "E") if n_components == 1 else code]

    def of_fewer_features(self) -> Family:
        # Constraints on determinants and on eigenvectors do not hold for a submatrix.
        if self.code in ("EVE", "VVE", "EEV", "VEV", "EVV"):
            return FAMILIES["VVV"]
        return FAMILIES["VVI"] if self.code == "EVI" else self

    def with_constant_feature(self) -> Family:
        volume, shape, orientation = tuple(self.code)
        return FAMILIES[volume + ("V" if "V" in (volume, shape) else "E") + orientation]

    def n_parameters(self, n_components: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": n_components}
        sizes = (1, d - 1, d * (d - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.code, sizes, strict=True))

    def covariances(
        self, scatters: Floats, weights: Floats, current: Mixture | None
    ) -> tuple[Floats, Floats | None]:
        if self.code in ("VVV", "EEE"):
            return scatters, None
        if self.code in ("EVE", "VVE"):
            return self._with_common_axes(scatters, weights, current)
        rule, volumes = _RULES[self.code[:2]], None
        if rule is _proportional and current is not None:
            volumes = np.exp(current.log_determinants / scatters.shape[1])
        if self.code in ("EEV", "VEV"):
            eigenvalues, vectors = np.linalg.eigh(scatters)
            return _from_eigenvectors(
                vectors.transpose(0, 2, 1), rule(eigenvalues, weights, volumes)
            ), None
        return rule(scatters, weights, volumes), None

    def _with_common_axes(
        self, scatters: Floats, weights: Floats, current: Mixture | None
    ) -> tuple[Floats, Floats]:
        if current is not None and current.axes is not None:
            variances, axes = self._rotate(current.axes, scatters, weights, 1)
            return _from_eigenvectors(axes, variances), axes
        guesses = [pool(scatters, weights)]
        if current is not None:
            # If the covariances share axes, a generic weighted sum of them has just those axes.
            coefficients = np.sqrt(np.arange(2, len(weights) + 2))
            guesses.append(pool(as_matrices(current.covariances, len(weights)), coefficients))
        found = [
            self._rotate(np.linalg.eigh(guess[0])[1].T, scatters, weights, _MOST_ROUNDS)
            for guess in guesses
        ]
        variances, axes = min(found, key=lambda pair: weights @ np.log(pair[0]).sum(axis=1))
        return _from_eigenvectors(axes, variances), axes

    def _rotate(
        self, axes: Floats, scatters: Floats, weights: Floats, n_rounds: int
    ) -> tuple[Floats, Floats]:
        """Alternates between the variances along the axes and a sweep of rotations."""
        rule, axes = _RULES[self.code[:2]], axes.copy()
        rotated = axes @ scatters @ axes.T
        variances = rule(diagonals(rotated).copy(), weights, None)
        for _ in range(n_rounds):
            rotate_axes(rotated, np.ascontiguousarray(variances / weights[:, None]), axes)
            previous, variances = variances, rule(diagonals(rotated).copy(), weights, None)
            if n_rounds > 1 and _has_converged(previous, variances):
                break
        return variances, axes

    def collapsed(self, scatters: Floats, weights: Floats, floors: Floats) -> NDArray[np.bool_]:
        volume, shape, orientation = tuple(self.code)
        if scatters.ndim == 2:
            excess = scatters - floors
        else:
            excess = scatters - as_matrices(floors, len(scatters))
        flags = np.zeros(len(weights), dtype=bool)
        if volume == "V":
            flags |= diagonals(excess).max(axis=1) <= 0
        if "V" not in (shape, orientation) and len(excess) > 1:
            excess = pool(excess, weights)
        if shape == "I":
            return flags | (excess.max(axis=1) <= 0)
        return flags | (
            excess.min(axis=1) <= 0 if excess.ndim == 2 else np.isnan(whiten(excess)[1])
        )


#: Every family, by its code. The estimators, the model files and the commands all read this table.
FAMILIES: dict[str, Family] = {code: DecomposedFamily(code) for code in CODES}
COVARIANCE_TYPES = (*SCIKIT_LEARN_CODES, *FAMILIES)
