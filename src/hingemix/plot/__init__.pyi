from ._axes import BLUE as BLUE
from ._axes import GREY as GREY
from ._axes import PALETTE as PALETTE
from ._bagging import LOSS_TITLES as LOSS_TITLES
from ._bagging import bias_variance_curve as bias_variance_curve
from ._bagging import term_titles as term_titles
from ._bagging import variance_law as variance_law
from ._boundary import decision_boundary as decision_boundary
from ._lagrange import lagrange_contours as lagrange_contours
from ._mixture import MOST_POINTS as MOST_POINTS
from ._mixture import criterion_curves as criterion_curves
from ._mixture import likelihood_curve as likelihood_curve
from ._mixture import mixture_density as mixture_density
from ._mixture import mixture_ellipses as mixture_ellipses
from ._mixture import mixture_uncertainty as mixture_uncertainty
from ._scores import calibration as calibration
from ._scores import importances as importances
from ._scores import precision_recall as precision_recall
from ._scores import predictions as predictions
from ._scores import residuals as residuals
from ._scores import roc_curves as roc_curves
from ._study import accuracy_curves as accuracy_curves
from ._study import confusion_matrix as confusion_matrix
from ._study import largest_weights as largest_weights
from ._study import objective_curve as objective_curve
from ._study import pictures as pictures
from ._study import validation_error as validation_error
from ._tuning import validation_surface as validation_surface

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
