"""The 14 covariance families: each turns the components' spreads into covariances.

A covariance is volume × orientation × shape × orientationᵀ, and a family's three letters say
whether volume, shape and orientation are Equal across components, Variable, or the Identity.
Given spreads Sₖ and weights wₖ, a family minimises Σ wₖ (ln|Σₖ| + tr(Σₖ⁻¹ Sₖ)) within its
constraint (Celeux and Govaert 1995, "Gaussian parsimonious clustering models").

VEI, VEE, VEV, EVE and VVE have no closed form. They improve on the current covariances by one
round of exact block updates, so that the likelihood still never falls, and the rounds converge
together with EM. Common axes are turned by plane rotations, as in Flury and Gautschi (1986).
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.em_pass import rotate_axes, whiten
from hingemix._compute.rows import Floats
from hingemix.mixture._layouts import Layout, as_matrices, diagonals, log_determinants, pool
from hingemix.mixture._mixture import Mixture

CODES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
SCIKIT_LEARN_CODES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}

# Rounds of an iterative update when there are no current covariances to improve on.
_MOST_ROUNDS = 30
_ROUND_TOLERANCE = 1e-4


def _equal_spheres(spectra: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    return np.full(spectra.shape, (weights @ spectra).sum() / spectra.shape[1])


def _spheres(spectra: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    d = spectra.shape[1]
    return (spectra.sum(axis=1, keepdims=True) / d).repeat(d, axis=1)


def _equal(spectra: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    return (weights @ spectra)[None].repeat(len(spectra), axis=0)


def _proportional(spreads: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    """Multiples of one diagonal or matrix, by turns the best for the volumes and the reverse."""
    n_components, d = spreads.shape[:2]
    flat = spreads.reshape(n_components, -1)
    n_rounds = _MOST_ROUNDS if volumes is None else 1
    volumes = np.ones(n_components) if volumes is None else volumes
    for _ in range(n_rounds):
        common = (weights / volumes) @ flat
        if spreads.ndim == 2:
            inverse = 1 / common
        else:
            whitener, log_determinant = whiten(common.reshape(1, d, d))
            if not np.isfinite(log_determinant[0]):
                raise np.linalg.LinAlgError("The common shape is singular.")
            inverse = (whitener[0].T @ whitener[0]).ravel()
        previous, volumes = volumes, flat @ inverse / d
        if n_rounds > 1 and _settled(previous, volumes):
            break
    return (volumes[:, None] * common).reshape(spreads.shape)


def _equal_volumes(spreads: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    own = np.exp(log_determinants(spreads) / spreads.shape[1])
    return (spreads.T * ((weights @ own) / own)).T


def _free(spreads: Floats, weights: Floats, volumes: Floats | None) -> Floats:
    return spreads


#: By volume and shape: the best variances along given axes. The last three take matrices too.
_RULES: dict[str, Callable[[Floats, Floats, Floats | None], Floats]] = {
    "EI": _equal_spheres,
    "VI": _spheres,
    "EE": _equal,
    "VE": _proportional,
    "EV": _equal_volumes,
    "VV": _free,
}


def _settled(before: Floats, after: Floats) -> bool:
    return bool(np.abs(after / before - 1).max() < _ROUND_TOLERANCE)


def _compose(axes: Floats, variances: Floats) -> Floats:
    roots = np.sqrt(variances)[:, :, None] * axes
    return roots.transpose(0, 2, 1) @ roots


@dataclass(frozen=True)
class Family:
    """One of ``CODES``."""

    code: str
    layout: Layout = field(init=False)

    def __post_init__(self) -> None:
        layout = Layout.SHARED if self.code == "EEE" else Layout.FULL
        object.__setattr__(self, "layout", Layout.DIAGONAL if self.code[2] == "I" else layout)

    @staticmethod
    def named(covariance_type: str) -> "Family":
        """From a code or from scikit-learn's name."""
        return Family(SCIKIT_LEARN_CODES.get(covariance_type, covariance_type))

    def simplest_equal(self, n_components: int, d: int) -> "Family":
        """Many families coincide for one component or one feature."""
        code = self.code[0] + "II" if d == 1 else self.code
        return Family(code.replace("V", "E") if n_components == 1 else code)

    def with_constant_feature(self) -> "Family":
        """The family after a feature is added that has one variance in all components."""
        volume, shape, orientation = tuple(self.code)
        return Family(volume + ("V" if "V" in (volume, shape) else "E") + orientation)

    def n_parameters(self, n_components: int, d: int) -> int:
        """The number of free parameters in the covariances."""
        copies = {"I": 0, "E": 1, "V": n_components}
        sizes = (1, d - 1, d * (d - 1) // 2)
        return sum(copies[letter] * size for letter, size in zip(self.code, sizes, strict=True))

    def covariances(
        self, spreads: Floats, weights: Floats, current: Mixture | None
    ) -> tuple[Floats, Floats | None]:
        """Covariances from spreads in this family's layout, and their common axes if turned."""
        if self.code == "EEE":
            return spreads, None
        if self.code in ("EVE", "VVE"):
            return self._with_common_axes(spreads, weights, current)
        rule, volumes = _RULES[self.code[:2]], None
        if rule is _proportional and current is not None:
            volumes = np.exp(current.log_determinants / spreads.shape[1])
        if self.code in ("EEV", "VEV"):
            spectra, vectors = np.linalg.eigh(spreads)
            return _compose(vectors.transpose(0, 2, 1), rule(spectra, weights, volumes)), None
        return rule(spreads, weights, volumes), None

    def _with_common_axes(
        self, spreads: Floats, weights: Floats, current: Mixture | None
    ) -> tuple[Floats, Floats]:
        if current is not None and current.axes is not None:
            variances, axes = self._turn(current.axes, spreads, weights, 1)
            return _compose(axes, variances), axes
        guesses = [pool(spreads, weights)]
        if current is not None:
            # If the covariances share axes, an irregular combination of them has no others.
            blend = np.sqrt(np.arange(2, len(weights) + 2))
            guesses.append(pool(as_matrices(current.covariances, len(weights)), blend))
        found = [
            self._turn(np.linalg.eigh(guess[0])[1].T, spreads, weights, _MOST_ROUNDS)
            for guess in guesses
        ]
        variances, axes = min(found, key=lambda pair: weights @ np.log(pair[0]).sum(axis=1))
        return _compose(axes, variances), axes

    def _turn(
        self, axes: Floats, spreads: Floats, weights: Floats, n_rounds: int
    ) -> tuple[Floats, Floats]:
        rule, axes = _RULES[self.code[:2]], axes.copy()
        turned = axes @ spreads @ axes.T
        variances = rule(diagonals(turned).copy(), weights, None)
        for _ in range(n_rounds):
            rotate_axes(turned, np.ascontiguousarray(variances / weights[:, None]), axes)
            previous, variances = variances, rule(diagonals(turned).copy(), weights, None)
            if n_rounds > 1 and _settled(previous, variances):
                break
        return variances, axes

    def unsupported(self, spreads: Floats, weights: Floats, floors: Floats) -> NDArray[np.bool_]:
        """Which components have a variance to estimate that their rows put under ``floors``.

        ``floors`` has a value for each spread and feature.
        """
        volume, shape, orientation = tuple(self.code)
        if spreads.ndim == 2:
            excess = spreads - floors
        else:
            excess = spreads - as_matrices(floors, len(spreads))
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
