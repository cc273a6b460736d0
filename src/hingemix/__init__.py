"""Fast, certified support vector machines, Gaussian mixtures and bagging."""

from importlib.metadata import version as _version

import lazy_loader as _lazy

__version__ = _version("hingemix")

# Names load on first use, so that a program pays only for the libraries that it needs.
__getattr__, _, _names = _lazy.attach_stub(__name__, __file__)
# `import *` must not load the packages that need an extra.
__all__ = [name for name in _names if name not in ("lagrange", "plot", "torch")]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
