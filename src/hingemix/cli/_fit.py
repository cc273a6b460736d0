"""``hingemix fit``: from a data file to a model file."""

from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer

from hingemix._scaling import Scale
from hingemix.cli._data_options import DataPath, with_data_options
from hingemix.cli._model_options import ModelKind, with_model_options
from hingemix.cli._output import JsonOption, check_output, print_facts, print_json, print_notes
from hingemix.cli._scale_options import SchedulerOption, StreamOption, connected
from hingemix.io import read_data, write_files


@with_data_options()
@with_model_options
def fit(
    context: typer.Context,
    data: DataPath,
    reading: dict[str, Any],
    parameters: dict[str, Any],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")] = Path(
        "model.hmx"
    ),
    model: Annotated[
        ModelKind | None,
        typer.Option(
            metavar="KIND",
            help=f"One of {', '.join(ModelKind)}.",
            show_default="svc, or svr if the targets have fractions",
            case_sensitive=False,
        ),
    ] = None,
    scale: Annotated[
        Scale,
        typer.Option(
            metavar="RULE",
            help="standard: mean 0 and deviation 1. range: from -1 to 1. max: divide all "
            "features by the largest value.",
        ),
    ] = Scale.none,
    fill_missing: Annotated[
        bool, typer.Option("--fill-missing", help="Give a missing number its column's median.")
    ] = False,
    tune: Annotated[
        bool,
        typer.Option("--tune", help="Choose C and γ by cross-validation, and draw the scores."),
    ] = False,
    folds: Annotated[
        int | None, typer.Option(metavar="N", min=2, help="Folds of --tune.", show_default="5")
    ] = None,
    bag: Annotated[
        int | None,
        typer.Option(metavar="B", min=1, max=10_000, help="Average B fits to bootstrap samples."),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Seeds whatever is random.")
    ] = 0,
    n_jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Threads.", show_default="all cores")
    ] = None,
    stream: StreamOption = False,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a model, score it on the file's own test split, and save it.

    The scaling and the encoding of text columns are saved with it.

    Example: hingemix fit digits --C 10 --out digits.hmx
    """
    # Imported here, so that other commands and --help do not wait for the solvers.
    from hingemix.cli._answers import score_splits
    from hingemix.cli._fit_advice import edge_notes, unit_notes
    from hingemix.cli._fit_data import prepare, usual_kind
    from hingemix.cli._fit_plan import Plan
    from hingemix.cli._fit_rows import check_streamable, training_rows
    from hingemix.cli._scores import score_facts
    from hingemix.cli._summary import summarise, summary_facts
    from hingemix.io import PreparedModel, model_bytes, save

    check_output(out, inputs=[data, reading.get("test")])
    if stream:
        check_streamable(model, has_many_fits=tune or bool(bag))
    dataset = read_data(data, stream=stream, **reading)
    print_notes(dataset.notes)
    plan = Plan.of(model or usual_kind(dataset), parameters, tune, folds, bag, seed, n_jobs)
    context.with_resource(connected(scheduler))
    preparation = prepare(dataset, plan.estimator, scale.value, fill_missing)
    is_scaled = scale is not Scale.none
    print_notes(unit_notes(dataset, plan.estimator, parameters, is_scaled=is_scaled))
    X = training_rows(plan, preparation, dataset.train)

    started = perf_counter()
    estimator, search = plan.fit(X, dataset.train.y, out_of_bag=len(dataset.splits) == 1)
    seconds, fitted = perf_counter() - started, PreparedModel(estimator, preparation)

    paths = {"model_file": str(out)}
    if search is None:
        save(fitted, out)
    else:
        figure = out.with_name(f"{out.stem}-validation.png")
        write_files(out.parent, {out.name: model_bytes(fitted), figure.name: _surface(search)})
        paths["figure"] = str(figure)
        print_notes(edge_notes(search, is_scaled=is_scaled))

    summary, scores = summarise(fitted, search), score_splits(fitted, dataset)
    if as_json:
        print_json(summary | scores | paths | {"rows": X.shape[0], "seconds": seconds})
        return
    print_facts(
        [
            *summary_facts(summary),
            ("Fitted", f"{X.shape[0]:,} rows in {seconds:.2f} s"),
            *score_facts(scores),
            ("Saved", ", ".join(paths.values())),
        ]
    )


def _surface(search: Any) -> bytes:
    from hingemix.plot import validation_surface
    from hingemix.report import draw

    return draw("validation", "", lambda ax: validation_surface(search, ax=ax), 0.8, 4.0).png
