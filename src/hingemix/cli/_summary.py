"""What ``fit`` and ``show`` say about a model: as plain data, and as lines of text."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from hingemix.io import PreparedModel, listing, quoted
from hingemix.svm import Certificate, worst_certificate

_UNREMARKABLE = ("n_jobs", "verbose", "random_state")
_SCALINGS = {
    "standard": "each feature by its deviation",
    "range": "each feature by its range",
    "max": "all features by the largest value",
}


def summarise(model: PreparedModel, search: Any = None) -> dict[str, Any]:
    """Strict JSON's types only. ``search`` is the tuning, if the model does not hold it."""
    outer, preparation = model.estimator, model.preparation
    search = outer if hasattr(outer, "best_params_") else search
    estimator = getattr(outer, "best_estimator_", outer)
    layout = preparation.layout
    summary = {
        "model": type(outer).__name__,
        "description": _describe(outer),
        "parameters": outer.get_params(deep=False),
        "n_features": outer.n_features_in_,
        "columns": preparation.column_names or None,
        "categories": dict(zip(layout.text_names, preparation.categories, strict=True)),
        "scale": preparation.scale,
        "fills_missing": preparation.fills is not None,
        "target": layout.target_name,
        "classes": getattr(outer, "classes_", None),
        "best_params": getattr(search, "best_params_", None),
        "best_score": getattr(search, "best_score_", None),
        "criterion": _criterion(search),
        "oob_score": getattr(outer, "oob_score_", None),
        **_of_machines(getattr(estimator, "estimators_", [estimator])),
        **_of_mixture(estimator),
    }
    return {key: _plain(value) for key, value in summary.items() if value is not None}


def _describe(estimator: Any) -> str:
    """The class, with the parameters that shape the model and are not its defaults."""
    defaults = type(estimator)().get_params(deep=False)
    changed = [
        f"{name}={_describe(value) if isinstance(value, BaseEstimator) else _brief(value)}"
        for name, value in estimator.get_params(deep=False).items()
        if name not in _UNREMARKABLE and repr(value) != repr(defaults[name])
    ]
    return f"{type(estimator).__name__}({', '.join(changed)})"


def _brief(value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else " ".join(repr(value).split())
    return text if len(text) <= 70 else text[:69] + "…"


def _criterion(search: Any) -> str | None:
    if search is None or hasattr(search, "criterion"):
        return None if search is None else search.criterion.upper()
    names = (search.refit, search.scoring, "accuracy" if search.scoring is None else "score")
    return "cross-validated " + next(name for name in names if isinstance(name, str))


def _of_machines(members: list[Any]) -> dict[str, Any]:
    """Of several members: the support vectors of any, and the worst certificate."""
    found: dict[str, Any] = {}
    if kernel_machines := [one for one in members if hasattr(one, "support_")]:
        found["n_support"] = len(np.unique(np.concatenate([m.support_ for m in kernel_machines])))
        if kernel_machines[0].kernel in ("rbf", "poly", "sigmoid"):
            found["gamma"] = kernel_machines[0]._gamma
    if certificates := [one.certificate_ for one in members if hasattr(one, "certificate_")]:
        found["certificate"] = asdict(worst_certificate(certificates))
    return found | {"steps": getattr(members[0], "t_", None)}


def _of_mixture(estimator: Any) -> dict[str, Any]:
    if not hasattr(estimator, "means_"):
        return {}
    names = ("weights", "means", "covariances", "converged", "n_iter", "n_parameters")
    return {name: getattr(estimator, f"{name}_", None) for name in names}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, BaseEstimator):
        return {"model": type(value).__name__, "parameters": _plain(value.get_params(deep=False))}
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if isinstance(value, int | str | None) else str(value)


def summary_facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    return [("Model", summary["description"]), *_data_facts(summary), *_fit_facts(summary)]


def _data_facts(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Features", f"{summary['n_features']:,}"
    if "columns" in summary:
        yield "Columns", quoted(summary["columns"])
    for name, values in summary["categories"].items():
        yield "Encoded", f"{name!r}: {quoted(values)}"
    if summary["fills_missing"]:
        yield "Missing numbers", "filled with the training medians"
    if summary["scale"] in _SCALINGS:
        yield "Scaled", _SCALINGS[summary["scale"]]
    if "classes" in summary:
        yield "Classes", listing(map(repr, summary["classes"]))


def _fit_facts(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if "best_params" in summary:
        yield "Chosen", ", ".join(f"{k}={_brief(v)}" for k, v in summary["best_params"].items())
    if "best_score" in summary:
        yield "Best score", f"{float(summary['best_score']):.6g} ({summary['criterion']})"
    if "oob_score" in summary:
        kind = "accuracy" if "classes" in summary else "R²"
        yield "Out-of-bag score", f"{float(summary['oob_score']):.4g} ({kind})"
    if "gamma" in summary:
        yield "γ", f"{summary['gamma']:.6g}"
    if "n_support" in summary:
        yield "Support vectors", f"{summary['n_support']:,}"
    if "certificate" in summary:
        parts: Any = {
            k: float(v) if isinstance(v, str) else v for k, v in summary["certificate"].items()
        }
        yield "Certificate", str(Certificate(**parts))
    if "steps" in summary:
        yield "Steps", f"{summary['steps']:,}"
    if "converged" in summary:
        verdict = "converged" if summary["converged"] else "not converged"
        yield "EM", f"{verdict} after {summary['n_iter']:,} iterations"
