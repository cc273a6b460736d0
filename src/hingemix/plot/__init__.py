"""matplotlib figures. Each function draws on ``ax``, or on new axes, and returns the axes."""

from hingemix.plot._bagging import bias_variance_curve, variance_law
from hingemix.plot._boundary import decision_boundary
from hingemix.plot._lagrange import lagrange_contours
from hingemix.plot._mixture import (
    criterion_curves,
    likelihood_curve,
    mixture_density,
    mixture_ellipses,
    mixture_uncertainty,
)
from hingemix.plot._study import (
    accuracy_curves,
    confusion_matrix,
    largest_weights,
    objective_curve,
    pictures,
    validation_error,
)
from hingemix.plot._tuning import validation_surface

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
