"""Stationary points under constraints, by Lagrange multipliers. Needs the extra ``lagrange``."""

try:
    import sympy as _sympy  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Lagrange multipliers need SymPy: pip install "hingemix[lagrange]"'
    ) from error

from hingemix.lagrange._stationary import stationary_points

__all__ = ["stationary_points"]
