"""``hingemix show``: what a model file holds. ``fit`` prints the same summary."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import typer

from hingemix import io, svm
from hingemix.cli._options import ModelPath
from hingemix.cli._output import JsonOption, print_facts, print_json, print_table
from hingemix.io import listing, quoted

_MOST_MEANS_SHOWN = 4
_RUN_SETTINGS = ("n_jobs", "verbose", "random_state", "cache_size")


def show(model_file: ModelPath, as_json: JsonOption = False) -> None:
    """Check a model file, and describe the model: its parameters, columns and certificate.

    Example: hingemix show digits.hmx
    """
    model = io.read_model(model_file)
    summary = summarise(model)
    if as_json:
        print_json(summary)
        return
    print_facts(summary_facts(summary))
    if model.notes:
        typer.echo("\n" + "\n".join(model.notes))
    if "means" in summary:
        typer.echo()
        _print_components(summary, model.preparation)


def _print_components(summary: dict[str, Any], preparation: Any) -> None:
    """Each weight, and the first features' means in the data's own units."""
    means = preparation.in_data_units(summary["means"])[:, :_MOST_MEANS_SHOWN]
    names = [repr(name)[1:-1] for name in preparation.feature_names]
    names = names[: means.shape[1]] or [f"x{j + 1}" for j in range(means.shape[1])]
    rows = [
        [str(k), f"{weight:.4f}", *(f"{value:.5g}" for value in mean)]
        for k, (weight, mean) in enumerate(zip(summary["weights"], means, strict=True))
    ]
    print_table(["component", "weight", *(f"mean {name}" for name in names)], rows)
    if preparation.log_units is not None:
        typer.echo("For a column that is taken as a logarithm, this is the component's median.")
    if len(names) < summary["n_features"]:
        typer.echo(f"These are the first {len(names)} features; --json gives them all.")


def _logarithms(preparation: Any) -> dict[str, list[str]]:
    if preparation.log_units is None:
        return {}
    names = preparation.feature_names
    positions = np.flatnonzero(preparation.log_units)
    return {"logarithms": [names[j] if names else f"x{j + 1}" for j in positions]}


def summarise(model: "io.PreparedModel", search: Any = None) -> dict[str, Any]:
    """The model in JSON's types. ``search`` is the tuning, if the model does not hold it."""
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
        "categories": {name: one.values for name, one in preparation.named(io.Categories)},
        "dates": [name for name, _ in preparation.named(io.Dates)] or None,
        "words": {name: one.width for name, one in preparation.named(io.Words)} or None,
        "target_scaling": model.target_scaling,
        "choices": model.notes or None,
        "scale": preparation.scale,
        **_logarithms(preparation),
        "fills_missing": preparation.fills is not None,
        "target": layout.target_name,
        "classes": getattr(outer, "classes_", None),
        "best_params": getattr(search, "best_params_", None),
        "best_score": getattr(search, "best_score_", None),
        "criterion": _criterion(search),
        "oob_score": getattr(outer, "oob_score_", None),
        **_svm_summary(getattr(estimator, "estimators_", [estimator])),
        **_mixture_summary(estimator),
    }
    return {key: _json_value(value) for key, value in summary.items() if value is not None}


def _describe(estimator: Any) -> str:
    """The class, with the parameters that shape the model and are not its defaults."""
    defaults = type(estimator)().get_params(deep=False)
    changed = [
        f"{name}={_describe(value) if _is_estimator(value) else _brief(value)}"
        for name, value in estimator.get_params(deep=False).items()
        if name not in _RUN_SETTINGS and repr(value) != repr(defaults[name])
    ]
    return f"{type(estimator).__name__}({', '.join(changed)})"


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params")


def _brief(value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else " ".join(repr(value).split())
    return text if len(text) <= 70 else text[:69] + "…"


def _criterion(search: Any) -> str | None:
    if search is None or hasattr(search, "criterion"):
        return None if search is None else search.criterion.upper()
    from sklearn.base import is_regressor

    usual = "R²" if is_regressor(search) else "accuracy"
    names = (search.refit, search.scoring, usual if search.scoring is None else "score")
    name = next(name for name in names if isinstance(name, str))
    return "cross-validated " + {"roc_auc": "AUC", "r2": "R²"}.get(name, name)


def _svm_summary(members: list[Any]) -> dict[str, Any]:
    """Of several members: the support vectors of any, and the worst certificate."""
    found: dict[str, Any] = {}
    if kernel_machines := [one for one in members if hasattr(one, "support_")]:
        found["n_support"] = len(np.unique(np.concatenate([m.support_ for m in kernel_machines])))
        kernel = kernel_machines[0]._model.kernel
        if isinstance(kernel, svm.Kernel) and "gamma" in kernel.definition.parameters:
            found["gamma"] = kernel_machines[0]._gamma
    if certificates := [one.certificate_ for one in members if hasattr(one, "certificate_")]:
        found["certificate"] = asdict(svm.worst_certificate(certificates))
    return found | {"steps": getattr(members[0], "t_", None)}


def _mixture_summary(estimator: Any) -> dict[str, Any]:
    if not hasattr(estimator, "means_"):
        return {}
    names = ("weights", "means", "covariances", "converged", "n_iter", "n_parameters")
    return {name: getattr(estimator, f"{name}_", None) for name in names}


def _json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if _is_estimator(value):
        return {
            "model": type(value).__name__,
            "parameters": _json_value(value.get_params(deep=False)),
        }
    if isinstance(value, dict):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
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
    if "dates" in summary:
        yield "Dates", quoted(summary["dates"])
    for name, count in summary.get("words", {}).items():
        yield "Free text", f"{name!r}: {count:,} words"
    if summary["fills_missing"]:
        yield "Missing numbers", "filled with the training medians"
    if "logarithms" in summary:
        yield "Logarithm of", quoted(summary["logarithms"])
    if summary["scale"] in io.SCALINGS:
        yield "Scaled", io.SCALINGS[summary["scale"]]
    if "target_scaling" in summary:
        yield "Targets", "less {:.6g}, over {:.6g}".format(*summary["target_scaling"])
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
        is_on_centres = summary.get("certificate", {}).get("restricted")
        yield "Centres" if is_on_centres else "Support vectors", f"{summary['n_support']:,}"
    if "certificate" in summary:
        parts: Any = {
            k: float(v) if isinstance(v, str) else v for k, v in summary["certificate"].items()
        }
        yield "Certificate", str(svm.Certificate(**parts))
    if "steps" in summary:
        yield "Steps", f"{summary['steps']:,}"
    if "converged" in summary:
        status = "converged" if summary["converged"] else "not converged"
        yield "EM", f"{status} after {summary['n_iter']:,} iterations"
