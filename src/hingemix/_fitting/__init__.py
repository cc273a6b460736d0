"""From a table to a model that one can defend: choices, tuning, and honest scores."""

import lazy_loader as _lazy

__all__: list[str] = []

# The stub says where each name lives. Its names beyond `__all__` are for hingemix's own packages.
__getattr__, _, _ = _lazy.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
