"""``hingemix predict``: a model file and a data file in, a table of predictions out."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hingemix.cli._options import (
    DataPath,
    DateOrderOption,
    KeepOption,
    ModelPath,
    SchedulerOption,
    StreamOption,
    connected,
    set_run_settings,
    with_data_options,
)
from hingemix.cli._output import (
    JsonOption,
    check_output,
    print_csv,
    print_facts,
    print_json,
    print_notes,
)
from hingemix.io import Dataset, Split, csv_text_of_parts, read_for_model, write_file


class SplitName(StrEnum):
    train = "train"
    validation = "validation"
    test = "test"


@with_data_options(without=["test"])
def predict(
    model_file: ModelPath,
    data: DataPath,
    reading: dict[str, Any],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The CSV file to write.", show_default="standard output"),
    ] = None,
    split: Annotated[
        SplitName | None,
        typer.Option(help="Which split of the data.", show_default="test, if there is one"),
    ] = None,
    decisions: Annotated[
        bool, typer.Option("--decisions", help="Add decision values, or a mixture's log-density.")
    ] = False,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add the probability of each class.")
    ] = False,
    interval: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Add lower and upper ends that hold this share of the targets, such as 0.9. The "
            "model must be a regressor from fit --auto.",
            show_default=False,
        ),
    ] = None,
    keep: KeepOption = None,
    date_order: DateOrderOption = None,
    n_jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Threads.", show_default="all cores")
    ] = None,
    stream: StreamOption = False,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Predict each row of a data file, and score the predictions if the file has targets.

    A table's columns are matched to the model's by name.

    Example: hingemix predict digits.hmx digits --out predictions.csv
    """
    # Imported here, so that other commands and --help do not wait for the solvers.
    from hingemix.cli._predictions import (
        Predictions,
        join_tables,
        print_remarks,
        score_facts,
        wanted_methods,
    )
    from hingemix.io import read_model

    if out is not None:
        check_output(out, inputs=[model_file, data])
    model = read_model(model_file)
    model = replace(model, preparation=model.preparation.with_date_order(date_order))
    set_run_settings(model.estimator, n_jobs=n_jobs)
    methods, ends = wanted_methods(model, decisions, probabilities, interval)
    dataset = read_for_model(data, model.preparation.layout, stream=stream, keep=keep, **reading)
    print_notes(dataset.notes)
    rows = _chosen_split(dataset, split)
    predictions, n_rows = Predictions(model, rows, methods, ends), rows.X.shape[0]
    with connected(scheduler):
        tables = predictions.tables(in_pieces=stream or scheduler is not None)
        if out is not None:
            write_file(out, csv_text_of_parts(tables))
        elif not as_json:
            print_csv(csv_text_of_parts(tables))
        if as_json:
            results = {"predictions": join_tables(tables)} if out is None else {"out": str(out)}
    found = predictions.assessment()
    print_remarks(found)
    facts, coverage = score_facts(found), predictions.coverage(found)
    facts += [("Coverage", f"{share:.2f}% of the targets") for share in coverage.values()]
    if as_json:
        print_json({"rows": n_rows} | found.as_json() | coverage | results)
    elif out is None:
        print_notes(f"{label}: {value}" for label, value in facts)
    else:
        print_facts([("Rows", f"{n_rows:,}"), *facts, ("Saved", str(out))])


def _chosen_split(data: Dataset, name: str | None) -> Split:
    if name is None:
        name = "test" if data.test else "train"
        if len(data.splits) > 1:
            print_notes([f"Predicting the {name} split; --split chooses another."])
    if name not in data.splits:
        raise ValueError(f"The data has no {name} split, only: {', '.join(data.splits)}.")
    return data.splits[name]
