"""Support vector classifiers with kernels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats
from hingemix._sklearn_private import StrOptions
from hingemix.svm._certificate import Certificate, relative_gap
from hingemix.svm._kernel import formulations
from hingemix.svm._kernel.base import FRACTION, UP_TO_INFINITY, BatchFitter
from hingemix.svm._kernel.batch import Batch, Solutions
from hingemix.svm._kernel.fitting import Bench, BinaryFit
from hingemix.svm._kernel.one_vs_one import OneVsOneClassifier
from hingemix.svm._kernel.problem import DualProblem
from hingemix.svm._kernel.stopping import Goal

# Dividing by a smaller margin could overflow.
_LEAST_MARGIN = 1e-200


class SVC(OneVsOneClassifier):
    """Minimise ½‖w‖² + C Σ lossᵢ with a kernel, for each pair of classes.

    Parameters
    ----------
    C : float, default=1.0
        The price of a margin violation.
    loss : {"hinge", "squared_hinge"}, default="hinge"
    probability : bool, default=False
        Calibrate probabilities by cross-validation. ``predict`` then follows them.
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's rows.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        A score for each class, or for each pair.
    break_ties : bool, default=False
        Settle tied votes by the margins, not by the order of the classes.
    random_state : int or RandomState, optional
        Draws the folds for ``probability``; nothing else is random.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        A callable takes two sets of samples and returns their kernel matrix.
    degree : int, default=3
    gamma : float, "scale" or "auto", default="scale"
        "scale" is 1 / (n_features × the weighted variance of X), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
    tol : float, default=1e-3
        The largest KKT violation to accept, as in LIBSVM.
    shrinking : bool, default=True
        Work on the unsettled variables alone while they are few.
    cache_size : float, default=200
        Megabytes for kernel values, for all threads together.
    verbose : bool, default=False
        Show a progress bar.
    max_iter : int, default=-1
        The most SMO steps for each binary problem; -1 for no limit.
    max_gap : float or None, default=0.01
        The largest relative duality gap to accept. The fit goes on until this and ``tol`` hold.
    max_time : float, optional
        Seconds after which the fit stops with a warning.
    warm_start : bool, default=False
        Start from the last fit, if it had as many rows.
    n_jobs : int, optional
        Threads; by default, the cores that the process may use. The model does not depend on it.
    device : str, optional
        Fit through PyTorch on "cuda", "cuda:N" or "cpu". The fitted model does not need it.

    Attributes
    ----------
    certificate_ : Certificate
        ``primal``, ``dual``, ``gap``, ``kkt_violation`` and ``converged``.
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in scikit-learn, with the same layout and signs.
    probA_, probB_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **OneVsOneClassifier._parameter_constraints,
        "C": [UP_TO_INFINITY],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
    }
    C: float
    loss: str

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "hinge",
        probability: bool = False,
        class_weight: dict | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_gap: float | None = 0.01,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _fit_pair(
        self, bench: Bench, signs: Floats, weights: Floats, guess: Floats | None
    ) -> tuple[BinaryFit, Floats]:
        formulate = formulations.hinge if self.loss == "hinge" else formulations.squared_hinge
        problem = formulate(signs, formulations.finite(self.C) * weights)
        fit = bench.solve(problem, guess)
        decisions = problem.outputs() + fit.intercept
        if fit.certificate.converged or fit.limit or self.loss != "hinge":
            return fit, decisions
        return _clear_margin(fit, decisions, problem, bench.settings.goal)

    def _batch_fitter(self, y: NDArray) -> BatchFitter | None:
        return super()._batch_fitter(y) if self.loss == "hinge" else None

    def _fit_batch(self, batch: Batch, weights: Floats) -> Solutions:
        return batch.solve(formulations.hinge(batch.signs, formulations.finite(self.C) * weights))


def _clear_margin(
    fit: BinaryFit, decisions: Floats, problem: DualProblem, goal: Goal
) -> tuple[BinaryFit, Floats]:
    """Certify a hard margin, where C is so large that mere rounding makes most of the loss.

    A model that is larger by a hair has every row clear of its margin, and no loss at all.
    """
    hair, violation = min(goal.tol, goal.max_gap, 1e-3) / 10, fit.certificate.kkt_violation
    gain, sizes = 1 + hair, np.abs(problem.beta)
    if violation > hair / 2 or (gain * sizes > problem.upper - problem.lower).any():
        return fit, decisions
    primal = gain**2 * float((problem.beta * problem.outputs()).sum()) / 2
    dual = gain * float(sizes.sum()) - primal
    certificate = Certificate(primal, dual, relative_gap(primal, dual), violation + 2 * hair, True)
    return replace(_times(fit, gain), certificate=certificate), gain * decisions


def _times(fit: BinaryFit, factor: float) -> BinaryFit:
    return replace(fit, coefficients=factor * fit.coefficients, intercept=factor * fit.intercept)


class NuSVC(OneVsOneClassifier):
    """A support vector classifier whose share of margin errors is set in place of C.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        At most this share of each pair's weight is inside the margin, and at least this share is
        on support vectors.

    The other parameters and the attributes are those of `SVC`.
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **OneVsOneClassifier._parameter_constraints,
        "nu": [FRACTION],
    }
    _remedy = "raise nu, since a small one may leave no margin"
    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        probability: bool = False,
        class_weight: dict | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        max_gap: float | None = 0.01,
        max_time: float | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _prepare(self, y: NDArray, weights: Floats) -> Floats:
        weights = super()._prepare(y, weights)
        totals = np.bincount(y, weights)
        lightest, heaviest = totals[totals > 0].min(), totals.max()
        if self.nu > (largest := 2 * lightest / (lightest + heaviest)) * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: with classes this unequal, nu={self.nu} must "
                f"be at most {largest:.4g}."
            )
        return weights

    def _fit_pair(
        self, bench: Bench, signs: Floats, weights: Floats, guess: Floats | None
    ) -> tuple[BinaryFit, Floats]:
        problem = formulations.nu_classification(signs, weights, self.nu)
        if guess is not None and guess.any():
            guess = guess * (2 * problem.totals[0] / np.abs(guess).sum())
        fit = bench.solve(problem, guess)
        # The groups' levels are b − ρ and b + ρ. Dividing by ρ puts the margins at ±1.
        positive_level, negative_level = problem.survey().levels
        rho = (negative_level - positive_level) / 2
        if not rho > _LEAST_MARGIN * weights.max():
            rho = 1.0
            fit = replace(fit, certificate=replace(fit.certificate, converged=False), margin=False)
        return _times(fit, 1 / rho), (problem.outputs() + fit.intercept) / rho

    def _fit_batch(self, batch: Batch, weights: Floats) -> Solutions:
        # The box is that of the hinge. A sparse start keeps repeated rows out of the model.
        problems, sides = formulations.hinge(batch.signs, weights), batch.side_sums(weights)
        halves = np.minimum(self.nu * sides.sum(axis=1) / 2, sides.min(axis=1))
        problems.target[:] = 0
        problems.beta[:] = batch.signs * batch.fill_in_order(weights, halves)
        found = batch.solve(problems, sides_are_groups=True)
        rho = (found.levels[1] - found.levels[0]) / 2
        found.is_settled &= rho > np.maximum(found.violation, _LEAST_MARGIN * weights.max())
        found.beta /= batch.by_pair(rho)
        found.decisions /= batch.by_pair(rho)
        found.intercepts /= rho
        return found
