"""``hingemix bias-variance``: from a data file to a bagging curve and its report."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hingemix._scaling import Scale
from hingemix.cli._data_options import DataPath, with_data_options
from hingemix.cli._output import (
    JsonOption,
    display_name,
    print_facts,
    print_json,
    print_notes,
    print_table,
    to_json,
)
from hingemix.io import check_folder, read_data, require_target, write_files


class MemberKind(StrEnum):
    tree = "tree"
    neighbours = "neighbours"
    svm = "svm"
    linear_svm = "linear-svm"


class LossName(StrEnum):
    squared = "squared"
    zero_one = "zero_one"
    log = "log"


def _parameter(flag: str, metavar: str, help: str, default: str, **limits: Any) -> Any:
    panel = "The member's parameters"
    return typer.Option(
        flag, metavar=metavar, help=help, show_default=default, rich_help_panel=panel, **limits
    )


@with_data_options(without=["no_target"])
def bias_variance(
    data: DataPath,
    reading: dict[str, Any],
    model: Annotated[
        MemberKind, typer.Option(metavar="KIND", help=f"The member: {', '.join(MemberKind)}.")
    ] = MemberKind.tree,
    loss: Annotated[
        LossName | None,
        typer.Option(
            metavar="NAME",
            help="squared for regression; zero_one or log for classes.",
            show_default="zero_one, or squared if the targets look continuous",
        ),
    ] = None,
    members: Annotated[
        int, typer.Option(metavar="B", min=2, max=10_000, help="The largest ensemble.")
    ] = 20,
    rounds: Annotated[
        int, typer.Option(metavar="N", min=5, max=100_000, help="How many training sets to draw.")
    ] = 30,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path("out"),
    max_rows: Annotated[
        int,
        typer.Option(metavar="N", min=0, help="The most training rows, and test rows; 0 for all."),
    ] = 2000,
    test_share: Annotated[
        float, typer.Option(help="Share of the rows to test on, if no split is given.")
    ] = 0.3,
    scale: Annotated[
        Scale, typer.Option(metavar="RULE", help="standard, range or max, as in `hingemix fit`.")
    ] = Scale.none,
    fill_missing: Annotated[
        bool, typer.Option("--fill-missing", help="Give a missing number its column's median.")
    ] = False,
    C: Annotated[float | None, _parameter("--C", "NUMBER", "An SVM's price of error.", "1")] = None,
    gamma: Annotated[
        float | None, _parameter("--gamma", "NUMBER", "The RBF kernel's γ.", "scale")
    ] = None,
    max_depth: Annotated[
        int | None, _parameter("--max-depth", "N", "A tree's depth.", "no limit", min=1)
    ] = None,
    neighbours: Annotated[
        int | None, _parameter("--neighbours", "K", "How many neighbours.", "5", min=1)
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Seeds whatever is random.")
    ] = 0,
    n_jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Parallel fits.", show_default="all cores")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what bagging does to bias and variance, and write results.json and report.html.

    Example: hingemix bias-variance digits --model svm --C 10 --out out
    """
    # Imported here, so that other commands and --help do not wait for the solvers or matplotlib.
    from hingemix.cli import _bias_variance_steps as steps
    from hingemix.cli._fit_data import prepare
    from hingemix.ensemble import bagging_curve, usual_sizes
    from hingemix.report import (
        Setup,
        bias_variance_report,
        report_files,
        terms_table,
    )
    from hingemix.report import bias_variance_highlights as highlights

    check_folder(out)
    dataset = read_data(data, **reading)
    print_notes(dataset.notes)
    require_target(dataset)
    name, notes = (loss.value, []) if loss else steps.usual_loss(dataset)
    given = {"C": C, "gamma": gamma, "max_depth": max_depth, "n_neighbors": neighbours}
    member = steps.make_member(model.value, name, given)
    train, test, remarks = steps.choose_rows(dataset, test_share, max_rows, seed)
    notes += remarks
    print_notes(notes)
    preparation = prepare(steps.only(dataset, train, test), member, scale.value, fill_missing)
    X, X_test = preparation.apply(train), preparation.apply(test)

    settings: dict[str, Any] = {"n_rounds": rounds, "random_state": seed, "n_jobs": n_jobs}
    sizes = usual_sizes(members)
    curve = bagging_curve(
        member, X, train.y, X_test, test.y, sizes=sizes, loss=name, verbose=True, **settings
    )

    shape = X.shape[0], X_test.shape[0], X.shape[1]
    setup = Setup(display_name(data), str(member), *shape, scale.value, seed)
    summary = asdict(setup) | steps.results(curve) | {"notes": [*dataset.notes, *notes]}
    report = bias_variance_report(curve, setup, notes)
    write_files(out, {"results.json": to_json(summary) + "\n", **report_files(report)})
    if as_json:
        print_json(summary)
        return
    table = terms_table(curve)
    print_table(table.header, table.rows)
    typer.echo()
    print_facts([*highlights(curve), ("Report", str(out / "report.html"))])
