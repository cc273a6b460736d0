"""matplotlib figures. Each function draws on ``ax``, or on new axes, and returns the axes."""

import lazy_loader as _lazy

__all__ = [
    "accuracy_curves",
    "bias_variance_curve",
    "confusion_matrix",
    "criterion_curves",
    "decision_boundary",
    "lagrange_contours",
    "largest_weights",
    "likelihood_curve",
    "mixture_density",
    "mixture_ellipses",
    "mixture_uncertainty",
    "objective_curve",
    "pictures",
    "validation_error",
    "validation_surface",
    "variance_law",
]

# The stub says where each name lives. Its names beyond `__all__` are for hingemix's own packages.
__getattr__, _, _ = _lazy.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return __all__
