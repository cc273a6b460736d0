"""What an ensemble may assume of an estimator, and the form in which it gives it data."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array

from hingemix._validation import check_matrix
from hingemix.svm import KernelMachine, LinearSVM, PegasosClassifier


def is_kernel_machine(estimator: Any) -> bool:
    """Whether clones can be fitted together. A subclass with its own ``fit`` cannot."""
    return isinstance(estimator, KernelMachine) and type(estimator).fit is KernelMachine.fit


def is_exact_svm(estimator: Any) -> bool:
    """Whether whole weights give the very model that repeating the rows gives."""
    return is_kernel_machine(estimator) or isinstance(estimator, LinearSVM)


def is_own_svm(estimator: Any) -> bool:
    return is_exact_svm(estimator) or isinstance(estimator, PegasosClassifier)


def fits_in_threads(estimator: Any) -> bool:
    """Others may hold the GIL or, like LIBSVM and LIBLINEAR, share one random generator."""
    return is_own_svm(estimator) or isinstance(estimator, BaseDecisionTree)


def is_pairwise(estimator: Any) -> bool:
    return bool(get_tags(estimator).input_tags.pairwise)


def as_member_input(estimator: Any, X: Any) -> Any:
    """``X`` in the form that the estimator works on, so that no member converts it again."""
    if is_own_svm(estimator):
        return check_matrix(X)
    if isinstance(estimator, Pipeline) and hasattr(X, "columns"):
        # Its steps may choose columns by name or by type.
        return X
    dtype = np.float32 if isinstance(estimator, BaseDecisionTree) else None
    return check_array(
        X, accept_sparse=["csr", "csc"], dtype=dtype, ensure_all_finite=False, input_name="X"
    )
