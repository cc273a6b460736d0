"""The table of built-in kernels.

Each kernel is a function of one *measure* of two rows: their dot product, or their squared
distance. Fitting, prediction, PyTorch and export all read this table. Two places have formulas of
their own: the hot loops (cpp/kernel/function.hpp), and ``certify``, which shares nothing with the
solvers on purpose. Both refuse a kernel that they do not know.

Rounding errors follow Higham, "Accuracy and stability of numerical algorithms", 2002, chapter 3.
Suppose that a computed dot product is off by at most κ‖x‖‖z‖, and a computed squared distance by at
most κ(‖x‖ + ‖z‖)². Each kernel then gives a number e(x) for each row, such that the computed
K(x, z) is off by at most √(e(x) e(z)).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hingemix._compute.native import core
from hingemix._compute.rows import Floats


@dataclass(frozen=True)
class Kernel:
    """A built-in kernel, with scikit-learn's names and parameters."""

    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3

    def __post_init__(self) -> None:
        if self.name not in KERNELS:
            raise ValueError(f"The kernel {self.name!r} is not one of {', '.join(KERNELS)}.")

    @property
    def definition(self) -> "Definition":
        return KERNELS[self.name]

    @property
    def gain(self) -> float:
        """The factor of the measure."""
        return self.gamma if "gamma" in self.definition.parameters else 1.0

    def steps(self) -> list[tuple[str, list[float]]]:
        """The operations that turn gain × measure into the kernel, with their operands."""
        steps = self.definition.steps
        return [(name, [getattr(self, one) for one in operands]) for name, *operands in steps]

    def native(self, scale: float = 1.0, *, by_differences: bool = False) -> Any:
        """The function for the hot loops, on rows that were divided by ``scale``."""
        return core().KernelFunction(
            *(self.name, self.definition.takes_distances, by_differences),
            *(scale**2 * self.gain, self.coef0, self.degree),
        )


@dataclass(frozen=True)
class Definition:
    """What hingemix knows of one kind of kernel."""

    #: Those of ``Kernel`` that it uses, in the order of LIBSVM's files.
    parameters: tuple[str, ...]
    libsvm_name: str
    takes_distances: bool
    #: Operations as PyTorch names them, each followed by the parameters that are its operands.
    #: With a capital letter, they are ONNX's names.
    steps: tuple[tuple[str, ...], ...]
    #: Whether it is positive semi-definite on all data.
    is_definite: Callable[[Kernel], bool]
    #: From squared lengths, m(x) such that |K(x, z)| ≤ √(m(x) m(z)). For a positive semi-definite
    #: kernel, it is the diagonal K(x, x).
    magnitudes: Callable[[Kernel, Floats], Floats]
    #: From squared lengths, κ and the unit roundoff, e(x).
    errors: Callable[[Kernel, Floats, float, float], Floats]
    #: The largest γ that tuning tries, as a multiple of "scale". Above "scale", a polynomial's
    #: values explode and a sigmoid's saturate.
    widest_gamma: float = 1.0


def _base(kernel: Kernel, lengths: Floats) -> Floats:
    """A bound on |γ x·z + coef0|, in the form of ``Definition.magnitudes``."""
    return kernel.gamma * lengths + abs(kernel.coef0)


def _polynomial_errors(kernel: Kernel, lengths: Floats, kappa: float, roundoff: float) -> Floats:
    return (
        np.expm1(kernel.degree * (kappa + 5 * roundoff)) * _base(kernel, lengths) ** kernel.degree
    )


def _rbf_errors(kernel: Kernel, lengths: Floats, kappa: float, roundoff: float) -> Floats:
    """This holds for every z, however long: a row that is far from x has a kernel near zero.

    Let a = √γ‖x‖ and t = √γ‖x − z‖. The exponent is off by at most κ(2a + t)², which is at most
    E(1 + t²/2) with E = κ(4a² + 2). So the kernel is off by at most E exp(E), and never by over 1.
    """
    exponent = np.minimum(lengths * (4 * kappa * kernel.gamma) + (2 * kappa + 5 * roundoff), 0.5)
    return exponent * (1 + 2 * exponent)


KERNELS = {
    "linear": Definition(
        parameters=(),
        libsvm_name="linear",
        takes_distances=False,
        steps=(),
        is_definite=lambda kernel: True,
        magnitudes=lambda kernel, lengths: lengths,
        errors=lambda kernel, lengths, kappa, roundoff: (kappa + 2 * roundoff) * lengths,
    ),
    "poly": Definition(
        parameters=("degree", "gamma", "coef0"),
        libsvm_name="polynomial",
        takes_distances=False,
        steps=(("add", "coef0"), ("pow", "degree")),
        is_definite=lambda kernel: kernel.coef0 >= 0 or kernel.degree <= 1,
        magnitudes=lambda kernel, lengths: _base(kernel, lengths) ** kernel.degree,
        errors=_polynomial_errors,
    ),
    "rbf": Definition(
        parameters=("gamma",),
        libsvm_name="rbf",
        takes_distances=True,
        steps=(("neg",), ("exp",)),
        is_definite=lambda kernel: True,
        magnitudes=lambda kernel, lengths: 1 + 0 * lengths,
        errors=_rbf_errors,
        widest_gamma=16.0,
    ),
    "sigmoid": Definition(
        parameters=("gamma", "coef0"),
        libsvm_name="sigmoid",
        takes_distances=False,
        steps=(("add", "coef0"), ("tanh",)),
        is_definite=lambda kernel: False,
        magnitudes=lambda kernel, lengths: 1 + 0 * lengths,
        errors=lambda kernel, lengths, kappa, roundoff: (
            (kappa + 4 * roundoff) * _base(kernel, lengths) + 8 * roundoff
        ),
    ),
}
