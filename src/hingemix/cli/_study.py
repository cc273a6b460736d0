"""``hingemix study``: from a data file to a tuned Pegasos SVM and its report."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from hingemix._scaling import Scale
from hingemix._study import Settings
from hingemix.cli._options import DataPath, with_data_options
from hingemix.cli._output import (
    JsonOption,
    display_name,
    print_facts,
    print_json,
    print_notes,
    print_table,
    to_json,
)
from hingemix.io import (
    Dataset,
    check_folder,
    read_data,
    refuse_missing,
    refuse_text,
    require_target,
    write_files,
)

# Left from an earlier run, these would contradict this run's results.
_OPTIONAL_FILES = ("report.pdf", "mistakes.png")
_DEFAULT_LAMBDAS = ",".join(f"{lamda:g}" for lamda in Settings.lambdas)


@with_data_options(without=["no_target"])
def study(
    data: DataPath,
    reading: dict[str, Any],
    classes: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="A B", help="Two classes to tell apart.", show_default="all classes"),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path("out"),
    lambdas: Annotated[
        str, typer.Option(metavar="LIST", help="The values of λ to try, separated by commas.")
    ] = _DEFAULT_LAMBDAS,
    epochs: Annotated[int, typer.Option(help="Epochs of the final run.")] = Settings.epochs,
    search_epochs: Annotated[
        int | None, typer.Option(help="Epochs for each λ.", show_default="--epochs")
    ] = None,
    curve_points: Annotated[
        int, typer.Option(help="Points on the training curves.")
    ] = Settings.curve_points,
    validation_share: Annotated[
        float, typer.Option(help="Share of the training rows to validate on, if no split is given.")
    ] = Settings.validation_share,
    test_share: Annotated[
        float, typer.Option(help="Share of the rows to test on, if no split is given.")
    ] = Settings.test_share,
    scale: Annotated[
        Scale, typer.Option(metavar="RULE", help="standard, range or max, as in `hingemix fit`.")
    ] = Settings.scale,
    exact_time: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Time limit for finding the exact optimum; 0 skips it.",
            show_default="2 for two classes, up to 15 for more",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the splits and the steps.")] = Settings.seed,
    n_jobs: Annotated[int | None, typer.Option(help="Threads.", show_default="all cores")] = None,
    pdf: Annotated[bool, typer.Option("--pdf", help="Also write report.pdf.")] = False,
    derivations: Annotated[
        bool,
        typer.Option("--derivations", help="Write report.pdf as a write-up, with the derivations."),
    ] = False,
    author: Annotated[
        str, typer.Option(metavar="NAME", help="A name to put under the title.")
    ] = "",
    as_json: JsonOption = False,
) -> None:
    """Choose λ for a Pegasos SVM, train it, and write results.json, figures and report.html.

    Example: hingemix study digits --classes 3 8 --out out
    """
    settings = Settings(
        classes=classes,
        lambdas=_parse_lambdas(lambdas),
        epochs=epochs,
        search_epochs=search_epochs,
        curve_points=curve_points,
        validation_share=validation_share,
        test_share=test_share,
        scale=scale,
        exact_time=exact_time,
        seed=seed,
        n_jobs=n_jobs,
    )
    # Imported here, so that other commands and --help do not wait for the solvers or matplotlib.
    from hingemix._study import notes, results, run_study
    from hingemix.report import (
        report_files,
        require_typst,
        study_report,
        study_write_up,
        to_pdf,
        validation_table,
    )
    from hingemix.report import study_highlights as highlights

    check_folder(out)
    if pdf or derivations:
        require_typst()
    dataset = read_data(data, **reading)
    print_notes(dataset.notes)
    outcome = run_study(_labelled_splits(dataset), settings)
    remarks, source = notes(outcome), display_name(data)

    summary = {"data": source, **results(outcome), "notes": [*dataset.notes, *remarks]}
    author = os.fsencode(author).decode(errors="replace")  # The shell may use another encoding.
    report = study_report(outcome, dataset, source, remarks, author)
    files = {"results.json": to_json(summary) + "\n", **report_files(report)}
    if pdf or derivations:
        document = study_write_up(report) if derivations else report
        files["report.pdf"] = to_pdf(document, derivations=derivations)
    write_files(out, dict.fromkeys(_OPTIONAL_FILES) | files)

    print_notes(remarks)
    if as_json:
        print_json(summary)
        return
    table = validation_table(outcome)
    print_table(table.header, table.rows, marked_row=table.marked_row, text_columns=0)
    typer.echo()
    reports = ", ".join(str(out / name) for name in files if name.startswith("report."))
    print_facts([*highlights(outcome), ("Report", reports)])


def _parse_lambdas(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(word) for word in text.replace(",", " ").split())
    except ValueError:
        raise ValueError(f"--lambdas takes numbers separated by commas; got {text!r}.") from None


def _labelled_splits(dataset: Dataset) -> dict[str, Any]:
    require_target(dataset)
    refuse_text(dataset)
    refuse_missing(dataset)
    for name, split in dataset.splits.items():
        if split.y is None:
            raise ValueError(f"The {name} split has no labels, so it cannot be scored.")
    return {name: (split.X, split.y) for name, split in dataset.splits.items()}
