"""The evidence that an SVM fit is optimal."""

from collections.abc import Iterable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Certificate:
    """How far a fit is from the optimum, for the worst of its binary problems.

    Parameters
    ----------
    primal : float
        The objective of the model, raised by what rounding could hide.
    dual : float
        A lower bound on the objective of every model.
    gap : float
        ``primal - dual``, relative to the larger of the two in size.
    kkt_violation : float
        The largest violation of the optimality conditions.
    converged : bool
        Whether every stopping rule was met, in every binary problem.
    stationarity_only : bool
        True when the kernel is not known to be positive semi-definite. ``dual`` is then no
        bound, and a small gap shows only that the fit is a stationary point.
    restricted : bool
        True when the problem is restricted to functions on some centres, as that of `NystroemSVC`
        is. The certificate then says nothing of the exact SVM.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import SVC
    >>> certificate = SVC().fit(*load_iris(return_X_y=True)).certificate_
    >>> certificate.converged, certificate.gap <= 0.01
    (True, True)
    """

    primal: float
    dual: float
    gap: float
    kkt_violation: float
    converged: bool
    stationarity_only: bool = False
    restricted: bool = False

    def __str__(self) -> str:
        verdict = "converged" if self.converged else "not converged"
        caveat = "; the kernel may be indefinite, so this shows only stationarity"
        scope = "; of the problem restricted to the centres, not of the exact one"
        return (
            f"{verdict}: primal {self.primal:.8g}, dual {self.dual:.8g}, gap {self.gap:.2g}, "
            f"KKT violation {self.kkt_violation:.2g}{caveat if self.stationarity_only else ''}"
            f"{scope if self.restricted else ''}"
        )


def relative_gap(primal: float, dual: float) -> float:
    """The duality gap as a share of the objective; zero when both are zero."""
    size = max(abs(primal), abs(dual))
    return max(primal - dual, 0.0) / size if size else 0.0


def worst_certificate(certificates: Iterable[Certificate]) -> Certificate:
    """The problem with the widest gap, unconverged ones first, and the largest KKT violation."""
    candidates = list(certificates)
    return replace(
        max(candidates, key=lambda each: (not each.converged, each.gap)),
        kkt_violation=max(each.kkt_violation for each in candidates),
        stationarity_only=any(each.stationarity_only for each in candidates),
    )
