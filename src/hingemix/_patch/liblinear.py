"""LIBLINEAR's training, as scikit-learn calls it, on our linear solvers.

scikit-learn predicts by one matrix product, which needs no replacement.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hingemix import svm
from hingemix._compute.rows import Floats
from hingemix._patch.fallback import LEAST_WORK, TOO_SMALL, attempt, fit_quietly, require
from hingemix._patch.stand_in import StandIn

# By LIBLINEAR's number for a solver. The other numbers are logistic regression.
_PROBLEMS: dict[int, tuple[str, dict[str, str]]] = {
    1: ("LinearSVC", {"loss": "squared_hinge"}),
    2: ("LinearSVC", {"loss": "squared_hinge"}),
    3: ("LinearSVC", {"loss": "hinge"}),
    4: ("LinearSVC", {"multi_class": "crammer_singer"}),
    5: ("LinearSVC", {"loss": "squared_hinge", "penalty": "l1"}),
    11: ("LinearSVR", {"loss": "squared_epsilon_insensitive"}),
    12: ("LinearSVR", {"loss": "squared_epsilon_insensitive"}),
    13: ("LinearSVR", {"loss": "epsilon_insensitive"}),
}
_DEFAULT_MAX_ITER = 1000
# LIBLINEAR's ``tol`` bounds a gradient, which leaves a far smaller gap. So we aim at this share of
# it, but not under what rounding can resolve.
_GAP_PER_TOL, _LEAST_GAP = 0.01, 1e-12


class Liblinear(StandIn):
    def train_wrap(self, *arguments: Any) -> tuple[Floats, NDArray[np.intc]]:
        if (solver := arguments[3]) not in _PROBLEMS:
            return self.module.train_wrap(*arguments)
        return attempt(
            _PROBLEMS[solver][0],
            "fit",
            lambda: self._train(*arguments),
            lambda: self.module.train_wrap(*arguments),
        )

    def _train(
        self, X: Any, y: Floats, is_sparse: bool, solver: int, tol: float, bias: float, C: float,
        class_weight: Floats, max_iter: int, seed: int, epsilon: float, weights: Floats,
    ) -> tuple[Floats, NDArray[np.intc]]:  # fmt: skip
        """The weights, with that of the constant feature ``bias`` last, and the iterations."""
        name, problem = _PROBLEMS[solver]
        n_problems = len(class_weight) if len(class_weight) > 2 else 1
        effort = n_problems**0.5
        if problem.get("loss") == "epsilon_insensitive":
            # With this loss, LIBLINEAR's sweeps grow with C until they reach max_iter.
            effort = min(max(10 * C, 1), 10)
        require(X.size * effort >= LEAST_WORK["linear fit"], TOO_SMALL)
        require("multi_class" not in problem, "hingemix has no solver for crammer_singer")
        require(max_iter >= _DEFAULT_MAX_ITER, "a lowered max_iter counts LIBLINEAR's iterations")
        require(not is_sparse or X.has_canonical_format, "X has unsorted or repeated entries")
        self.require_silence()
        options: dict[str, Any] = {"epsilon": epsilon}
        if name == "LinearSVC":
            y = y.astype(np.int64)
            require((np.bincount(y, weights) * class_weight > 0).all(), "a class has no weight")
            is_weighted = (class_weight != 1).any()
            options = {"class_weight": dict(enumerate(class_weight)) if is_weighted else None}
        model = getattr(svm, name)(
            C=C,
            tol=max(tol * _GAP_PER_TOL, _LEAST_GAP),
            fit_intercept=bias > 0,
            intercept_scaling=abs(bias),
            max_iter=max_iter,
            random_state=int(seed),
            **problem,
            **options,
        )
        fit_quietly(model, X, y, weights)
        is_close = model.certificate_.converged or model.certificate_.gap <= tol
        require(is_close and model.n_iter_ < max_iter, "hingemix's solver did not converge")
        coefficients = np.atleast_2d(model.coef_)
        if bias > 0:
            coefficients = np.column_stack([coefficients, model.intercept_ / bias])
        return np.asfortranarray(coefficients), np.full(n_problems, max(1, model.n_iter_), np.intc)
