"""Stationary points under constraints, by Lagrange multipliers. Needs the extra ``lagrange``."""

import lazy_loader as _lazy

try:
    import sympy as _sympy  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Lagrange multipliers need SymPy: pip install "hingemix[lagrange]"'
    ) from error

__all__ = ["stationary_points"]

# The stub says where each name lives. Its names beyond `__all__` are for hingemix's own packages.
__getattr__, _, _ = _lazy.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
