"""Bagging, and the split of an error into bias and variance."""

import lazy_loader as _lazy

__all__ = ["BaggingClassifier", "BaggingRegressor", "bagging_curve", "bias_variance"]

# The stub says where each name lives. Its names beyond `__all__` are for hingemix's own packages.
__getattr__, _, _ = _lazy.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
