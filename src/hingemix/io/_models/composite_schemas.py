"""What a file holds of the models that contain others: searches and bagged ensembles.

Each model within has been checked by its own schema. These check that they belong together.
"""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from hingemix.ensemble import OneClassMember
from hingemix.io._models.state import FLOAT64, INTEGERS, State
from hingemix.svm import SVC, SVR, Kernel, KernelMachine, LinearSVC, LinearSVR

# Machines with one pool of support vectors predict through the first one's kernel and layout.


def tuned_classifier(model: Any, state: State) -> None:
    state.classes()
    if (best := _search(model, state, SVC | LinearSVC, 1)) is not None:
        same = np.array_equal(best.classes_, state.used["classes_"])
        state.require(same, "best_estimator_", "has other classes")


def tuned_regressor(model: Any, state: State) -> None:
    _search(model, state, SVR | LinearSVR, len(state.items("epsilons_", Real)))


def _search(model: Any, state: State, kind: Any, n_epsilons: int) -> Any:
    """The best estimator, if there is one."""
    d = state.features()
    n_Cs, n_gammas = len(state.items("Cs_", Real)), len(state.items("gammas_", Real | str))
    n_candidates = n_Cs * n_epsilons * max(1, n_gammas)
    state.integer("n_splits_", 1)
    results = state.part("cv_results_")
    results.items("params", dict, n_candidates)
    for name in state.used["cv_results_"].keys() - {"params"}:
        dtypes = ("object", *FLOAT64) if str(name).startswith("param_") else FLOAT64 + INTEGERS
        results.array(name, dtypes, [n_candidates], finite=False)
    if state.has("best_index_"):
        state.integer("best_index_", 0, n_candidates - 1)
        state.part("best_params_").number("C", 0)
    if state.has("best_score_"):
        state.instance("best_score_", Real)
    if not model.refit:
        return None
    state.number("refit_time_")
    return state.fitted("best_estimator_", kind, d)


def bagged_classifier(model: Any, state: State) -> None:
    n_classes = state.classes()
    state.integer("n_classes_", n_classes, n_classes)
    members, n_rows = _ensemble(state)
    for member in members:
        known = is_classifier(member) and np.isin(member.classes_, state.used["classes_"]).all()
        state.require(known, "estimators_", "has a member with other classes")
    if state.has("oob_score_"):
        state.instance("oob_score_", Real)
        state.array("oob_decision_function_", FLOAT64, [n_rows, n_classes], finite=False)


def bagged_regressor(model: Any, state: State) -> None:
    members, n_rows = _ensemble(state)
    state.require(all(map(is_regressor, members)), "estimators_", "has a member of another kind")
    if state.has("oob_score_"):
        state.instance("oob_score_", Real)
        state.array("oob_prediction_", FLOAT64, [n_rows], finite=False)


def one_class_member(model: Any, state: State) -> None:
    state.require(state.classes(fewest=1) == 1, "classes_", "has more than one class")


def _ensemble(state: State) -> tuple[list[Any], int]:
    """The members, and the number of rows that they were drawn from."""
    d = state.features()
    state.instance("estimator_", BaseEstimator)
    members = state.items("estimators_", BaseEstimator)
    state.require(members, "estimators_", "is empty")
    features = state.part("estimators_features_", [str(k) for k in range(len(members))])
    leaders: dict[int, Any] = {}
    for k, member in enumerate(members):
        width = len(features.array(str(k), INTEGERS, [None], low=0, below=d))
        fits = getattr(member, "n_features_in_", None) == width
        constant = isinstance(member, OneClassMember) and hasattr(member, "classes_")
        state.require(fits or constant, "estimators_", "has a member that is not fitted to them")
        if isinstance(member, KernelMachine):
            alike = _layout(member) == _layout(
                leaders.setdefault(id(member._model.vectors), member)
            )
            state.require(alike, "estimators_", "has unlike members that share support vectors")
    n_seeds = len(state.array("_seeds", INTEGERS, [None], low=0, below=2**32))
    state.require(n_seeds <= len(members), "_seeds", "outnumber the members")
    return members, _resampling(state.part("_resampling"), d)


def _layout(machine: Any) -> tuple:
    """What members must have in common to predict in one pass. Each γ gets a pass of its own."""
    kernel = machine._model.kernel
    kernel = replace(kernel, gamma=0.0) if isinstance(kernel, Kernel) else kernel
    return type(machine), len(machine.intercept_), kernel


def _resampling(plan: State, d: int) -> int:
    n_rows = plan.integer("n_rows", 1)
    plan.integer("n_features", d, d)
    plan.integer("units_drawn", 1)
    plan.integer("features_drawn", 1, d)
    plan.flag("bootstrap")
    plan.flag("bootstrap_features")
    if not plan.is_none("weights"):
        plan.array("weights", FLOAT64, [n_rows], low=0)
    if not plan.is_none("groups"):
        plan.array("groups", INTEGERS, [n_rows], low=0, below=n_rows)
    return n_rows
