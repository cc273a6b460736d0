"""``hingemix show``: what a model file holds."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hingemix.cli._output import JsonOption, print_facts, print_json, print_table

ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", show_default=False, help="A file from fit, cluster or hingemix.save."
    ),
]
_MOST_MEANS_SHOWN = 4


def show(model_file: ModelPath, as_json: JsonOption = False) -> None:
    """Check a model file, and describe the model: its parameters, columns and certificate.

    Example: hingemix show digits.hmx
    """
    from hingemix.cli._summary import summarise, summary_facts
    from hingemix.io import read_model

    model = read_model(model_file)
    summary = summarise(model)
    if as_json:
        print_json(summary)
        return
    print_facts(summary_facts(summary))
    if "means" in summary:
        typer.echo()
        _print_components(summary, model.preparation)


def _print_components(summary: dict[str, Any], preparation: Any) -> None:
    """Each weight, and the first features' means in the data's own units."""
    import numpy as np

    means = np.array(summary["means"])[:, : preparation.layout.n_features]
    if preparation.divisors is not None:
        means *= preparation.divisors
    if preparation.offsets is not None:
        means += preparation.offsets
    means = means[:, :_MOST_MEANS_SHOWN]
    names = [repr(name)[1:-1] for name in preparation.feature_names]
    names = names[: means.shape[1]] or [f"x{j + 1}" for j in range(means.shape[1])]
    rows = [
        [str(k), f"{weight:.4f}", *(f"{value:.5g}" for value in mean)]
        for k, (weight, mean) in enumerate(zip(summary["weights"], means, strict=True))
    ]
    print_table(["component", "weight", *(f"mean {name}" for name in names)], rows)
    if len(names) < summary["n_features"]:
        typer.echo(f"These are the first {len(names)} features; --json gives them all.")
