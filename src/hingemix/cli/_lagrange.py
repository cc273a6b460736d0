"""``hingemix lagrange``: the Lagrangian, its derivatives and its stationary points."""

import math
import warnings
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any

import typer

from hingemix.cli._output import JsonOption, print_facts, print_json, print_notes, print_table
from hingemix.io import write_file


def lagrange(
    objective: Annotated[str, typer.Argument(help="The function to make stationary.")],
    constraints: Annotated[
        list[str] | None, typer.Argument(help="Equations and inequalities, each in quotes.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw two variables' contours to a .png, .svg or .pdf file.")
    ] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds after which to give up.")] = 30.0,
    as_json: JsonOption = False,
) -> None:
    """Find and classify stationary points by Lagrange multipliers.

    Example: hingemix lagrange "a**2 + 2*b**2" "a**2 + b**2 = 1" --plot circle.png
    """
    from hingemix.lagrange import stationary_points

    # Unknown options arrive as formulas, so that a formula may start with a minus sign.
    for formula in [objective, *(constraints or [])]:
        if formula.startswith("--"):
            raise ValueError(f"No such option: {formula}")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"The plot's name must end in .png, .svg or .pdf; got {plot}.")
    # The warning repeats the notes.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        result = stationary_points(objective, constraints, time_limit=time_limit)
    if plot:
        _save_plot(result, plot)
    if as_json:
        print_json(_as_data(result))
    else:
        _print_working(result)
        _print_points(result)
        print_notes(result.notes)


def _save_plot(result: Any, path: Path) -> None:
    from matplotlib.figure import Figure

    from hingemix.plot import lagrange_contours

    figure, image = Figure((7, 5.4), layout="constrained"), BytesIO()
    lagrange_contours(result, ax=figure.add_subplot())
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=150)
    write_file(path, image.getvalue())


def _print_working(result: Any) -> None:
    constraints = [("Constraint", f"{g} {relation} 0") for g, relation in result.constraints]
    derivatives = [(f"∂L/∂{x}", str(slope)) for x, slope in result.derivatives.items()]
    print_facts([*constraints, ("Lagrangian", f"L = {result.lagrangian}"), *derivatives])
    typer.echo()


def _print_points(result: Any) -> None:
    if not result:
        typer.echo("There are no stationary points." if result.complete else "No points to list.")
        return
    # Numbered marks tie each remark to its rows.
    remarks = list(dict.fromkeys(each.remark for each in result if each.remark))
    rows = [
        [
            each.kind + (f" ({remarks.index(each.remark) + 1})" if each.remark else ""),
            *map(_text, each.point.values()),
            *map(_text, each.multipliers or [None] * len(result.constraints)),
            _text(each.value),
        ]
        for each in result
    ]
    print_table(["Kind", *map(str, result.derivatives), "Value"], rows)
    for number, remark in enumerate(remarks, 1):
        typer.echo(f"({number}) {remark}")


def _text(number: Any) -> str:
    if number is None:
        return "none"
    return str(number) if len(str(number)) <= 20 else str(number.evalf(8))


def _as_data(result: Any) -> dict[str, Any]:
    def numbers(each: Any, convert: Any) -> dict[str, Any]:
        return {
            "point": {name: convert(number) for name, number in each.point.items()},
            "multipliers": each.multipliers and list(map(convert, each.multipliers)),
            "value": convert(each.value),
        }

    return {
        "constraints": [f"{g} {relation} 0" for g, relation in result.constraints],
        "lagrangian": str(result.lagrangian),
        "derivatives": {str(x): str(slope) for x, slope in result.derivatives.items()},
        "points": [
            {**numbers(p, _float), "kind": p.kind, "remark": p.remark, "exact": numbers(p, str)}
            for p in result
        ],
        "complete": result.complete,
        "notes": result.notes,
    }


def _float(number: Any) -> float | None:
    """JSON has no number beyond the range of a float."""
    return float(number) if math.isfinite(float(number)) else None
