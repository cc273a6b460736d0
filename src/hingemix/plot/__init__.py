"""matplotlib figures. Each function draws on ``ax``, or on new axes, and returns the axes."""

from hingemix.plot._lagrange import lagrange_contours
from hingemix.plot._study import (
    accuracy_curves,
    confusion_matrix,
    largest_weights,
    objective_curve,
    pictures,
    validation_error,
)

__all__ = [
    "accuracy_curves",
    "confusion_matrix",
    "lagrange_contours",
    "largest_weights",
    "objective_curve",
    "pictures",
    "validation_error",
]
