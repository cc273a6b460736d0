"""The options that set an estimator's parameters, and the estimator that they ask for."""

from enum import StrEnum
from functools import partial
from typing import Any

import hingemix
from hingemix.cli._option_groups import group_option, with_option_group

_CLASSES = {
    "svc": "SVC",
    "nu-svc": "NuSVC",
    "linear-svc": "LinearSVC",
    "pegasos": "PegasosClassifier",
    "svr": "SVR",
    "nu-svr": "NuSVR",
    "linear-svr": "LinearSVR",
    "one-class": "OneClassSVM",
    "mixture": "GaussianMixture",
}
ModelKind = StrEnum("ModelKind", {kind: kind for kind in _CLASSES})  # type: ignore[misc]

#: By parameter: its type, flag, placeholder and help.
_PARAMETERS = {
    "C": (str, "--C", "NUMBER", "The price of an error. With --tune, a list: 1,10,100."),
    "kernel": (str, "--kernel", "NAME", "rbf (the default), linear, poly or sigmoid."),
    "gamma": (str, "--gamma", "NUMBER", "The kernel's γ, or scale or auto. With --tune, a list."),
    "degree": (int, "--degree", "N", "The polynomial kernel's degree."),
    "coef0": (float, "--coef0", "NUMBER", "The constant of the polynomial or sigmoid kernel."),
    "nu": (float, "--nu", "SHARE", "The largest share of margin errors or of outliers."),
    "epsilon": (float, "--epsilon", "NUMBER", "In regression, the error that costs nothing."),
    "loss": (str, "--loss", "NAME", "hinge or squared_hinge; (squared_)epsilon_insensitive."),
    "penalty": (str, "--penalty", "l2|l1", "The penalty of linear-svc."),
    "class_weight": (str, "--class-weight", "balanced", "Give every class the same weight."),
    "probability": (bool, "--probability", None, "Calibrate probabilities."),
    "lamda": (float, "--lambda", "NUMBER", "The regularisation of pegasos."),
    "epochs": (int, "--epochs", "N", "The epochs of pegasos."),
    "n_components": (int, "--components", "N", "The size of a mixture."),
    "covariance_type": (str, "--family", "NAME", "full, tied, diag, spherical or an mclust code."),
    "tol": (float, "--tol", "NUMBER", "The tolerance of the stopping rule."),
    "max_gap": (float, "--max-gap", "SHARE", "The largest duality gap of a kernel SVM."),
    "max_iter": (int, "--max-iter", "N", "Stop with a warning after so many iterations."),
    "max_time": (float, "--max-time", "SECONDS", "Stop with a warning after so long."),
    "cache_size": (float, "--cache-size", "MB", "Memory for kernel values."),
    "device": (str, "--device", "NAME", "Fit a kernel SVM or mixture on a GPU: cuda or cuda:N."),
}
_option = partial(group_option, "Parameters (by default, those of the Python class)")


def _read_lists(given: dict[str, Any]) -> dict[str, Any]:
    """``C`` and ``gamma`` become lists."""
    for name in given.keys() & {"C", "gamma"}:
        words = ("scale", "auto") if name == "gamma" else ()
        try:
            given[name] = [w if w in words else float(w) for w in given[name].split(",")]
        except ValueError:
            raise ValueError(f"--{name} takes numbers; got {given[name]!r}.") from None
    return given


#: The command's parameter ``parameters`` receives those that the user set.
with_model_options = with_option_group(
    "parameters", {name: _option(*details) for name, details in _PARAMETERS.items()}, _read_lists
)


def make_estimator(kind: str, parameters: dict[str, Any], **running: Any) -> Any:
    """An unfitted estimator. Of ``running``, such as the seed, it gets what it takes."""
    estimator, parameters = getattr(hingemix, _CLASSES[kind])(), dict(parameters)
    known = estimator.get_params()
    if idle := [_PARAMETERS[name][1] for name in parameters if name not in known]:
        raise ValueError(f"--model {kind} takes no {' or '.join(idle)}.")
    for name in parameters.keys() & {"C", "gamma"}:
        if len(parameters[name]) > 1:
            raise ValueError(f"Several values of --{name} need --tune. The decimal mark is '.'.")
        (parameters[name],) = parameters[name]
    estimator.set_params(**parameters, **{k: v for k, v in running.items() if k in known})
    estimator._validate_params()
    return estimator


def configure(model: Any, **running: Any) -> None:
    """Set how a fitted model runs, and how the models within it do."""
    for name in vars(model).keys() & running.keys():
        setattr(model, name, running[name])
    within = [getattr(model, name, None) for name in ("best_estimator_", "estimator_")]
    for part in (*within, *getattr(model, "estimators_", ())):
        if part is not None:
            configure(part, **running)
