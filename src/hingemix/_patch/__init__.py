"""Puts scikit-learn's SVMs and mixtures on our solvers. See docs/scikit-learn.md.

scikit-learn's classes stay in place, with their checks, errors and attributes. Only the calls
beneath them change: those to LIBSVM and LIBLINEAR, and the two steps of EM. Nothing of ours is left
in an estimator, so its pickle loads without hingemix.
"""

import lazy_loader as _lazy

__all__: list[str] = []

# The stub says where each name lives. Its names beyond `__all__` are for hingemix's own packages.
__getattr__, _, _ = _lazy.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
