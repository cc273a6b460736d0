"""The names that hingemix takes from scikit-learn and that have no public form there.

scikit-learn may change them in any release, so no other module imports a private name of it.
Estimators also rely on ``BaseEstimator._validate_params``, which reads these constraints.
``_safe_indexing`` is in scikit-learn's reference, but that page calls it private too.
"""

from importlib import import_module
from typing import Any

from sklearn.linear_model._base import SparseCoefMixin
from sklearn.metrics._scorer import _BaseScorer as BaseScorer
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.validation import _num_samples as num_samples

__all__ = [
    "BaseScorer",
    "HasMethods",
    "Interval",
    "RealNotInt",
    "SparseCoefMixin",
    "StrOptions",
    "num_samples",
    "private_module",
    "safe_indexing",
    "validate_parameter_constraints",
]


def private_module(name: str) -> Any:
    """A module in which ``_patch`` replaces names. It asks only once it has checked the version."""
    return import_module(f"sklearn.{name}")
