"""``hingemix cluster``: from a data file to a Gaussian mixture, its clusters and a report."""

import re
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from hingemix.cli._cluster_columns import choose_columns
from hingemix.cli._data_options import DataPath, with_data_options
from hingemix.cli._output import (
    JsonOption,
    check_output,
    display_name,
    print_facts,
    print_json,
    print_notes,
    print_table,
    to_json,
)
from hingemix.cli._scale_options import SchedulerOption, StreamOption, connected
from hingemix.io import Content, check_folder, csv_text, read_data, write_files

_MOST_COMPONENTS = 1000
_MANY_FEATURES = 50
_OUTPUTS = {"Labels": "labels.csv", "Model": "model.hmx", "Report": "report.html"}
# Left from an earlier run, these would contradict this run's results.
_OPTIONAL_FILES = ("criterion.png", "pairs.png")


class Criterion(StrEnum):
    bic = "bic"
    icl = "icl"


@with_data_options(without=["test"])
def cluster(
    context: typer.Context,
    data: DataPath,
    reading: dict[str, Any],
    components: Annotated[
        str, typer.Option(metavar="LIST", help="The sizes to try, such as 3, 2-6 or 2,4,8.")
    ] = "1-9",
    family: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="The covariance families to try: full, tied, diag, spherical, or mclust's codes.",
            show_default="all 14 codes",
        ),
    ] = None,
    criterion: Annotated[
        Criterion, typer.Option(help="What chooses the model. ICL favours separate clusters.")
    ] = Criterion.bic,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path("out"),
    starts: Annotated[int, typer.Option(min=1, help="How many sets of starts to draw.")] = 1,
    max_iter: Annotated[int, typer.Option(min=1, help="Most EM iterations for a model.")] = 1000,
    reg_covar: Annotated[float, typer.Option(min=0, help="Added to every variance.")] = 0.0,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the starts.")] = 0,
    n_jobs: Annotated[int | None, typer.Option(help="Threads.", show_default="all cores")] = None,
    device: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run EM on a GPU: cuda or cuda:N.")
    ] = None,
    stream: StreamOption = False,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find clusters with a Gaussian mixture; write labels.csv, model.hmx and report.html.

    It searches over sizes and covariance families, unless given one of each. Missing cells are
    allowed. Text columns and --target are not used, only compared with the clusters.

    Example: hingemix cluster digits --components 8-12 --family spherical --out out
    """
    # Imported here, so that other commands and --help do not wait for the solvers or matplotlib.
    from hingemix.cli import _streamed_cluster as streamed
    from hingemix.cli._cluster_results import label_columns, remarks, results
    from hingemix.io import Preparation, PreparedModel, model_bytes
    from hingemix.mixture import find_clusters
    from hingemix.report import cluster_highlights as highlights
    from hingemix.report import cluster_report, ranking_table, report_files

    sizes, families = _parse_sizes(components), _parse_families(family)
    check_folder(out)
    for name in (*_OUTPUTS.values(), "results.json"):
        check_output(out / name, inputs=[data])
    reading.setdefault("target", False)
    dataset = whole = read_data(data, stream=stream, **reading)
    context.with_resource(connected(scheduler))
    if stream:
        dataset = replace(whole, train=streamed.sample_rows(whole.train))
    columns = choose_columns(dataset, are_named="features" in reading)
    X, notes = columns.data.train.X, [*dataset.notes, *columns.notes()]
    if len(dataset.splits) > 1:
        notes.append("Only the training split is clustered; `hingemix predict` labels the others.")
    print_notes(notes)
    if X.shape[1] > _MANY_FEATURES and family is None:
        print_notes([f"A search in {X.shape[1]:,} dimensions is slow; --family narrows it."])

    settings: dict[str, Any] = {"n_init": starts, "max_iter": max_iter, "reg_covar": reg_covar}
    settings |= {"random_state": seed, "verbose": 1, "n_jobs": n_jobs, "device": device}
    rows = streamed.only_columns(whole, columns.data.feature_names) if stream else X
    fitted = streamed.to_search(rows, len(sizes) * len(families)) if stream else X
    found = find_clusters(X, sizes, families, columns.others, criterion.value, fitted, **settings)
    found.model.set_params(verbose=0, n_jobs=None, device=None)
    model = PreparedModel(found.model, Preparation.learn(columns.data))
    source, findings = display_name(data), remarks(found, X)
    if stream:
        found = replace(found, all_sizes=streamed.count_members(found.model, rows))
        findings[:0] = streamed.sample_notes(len(X), len(rows))
    summary = {"data": source, **results(found, columns), "notes": [*notes, *findings]}
    report = cluster_report(found, model, X, columns.names, columns.left_out, source, findings)
    files: dict[str, Content | None] = {
        **dict.fromkeys(_OPTIONAL_FILES),
        "labels.csv": streamed.labels_csv(found, rows)
        if stream
        else csv_text(label_columns(found)),
        "model.hmx": model_bytes(model),
        "results.json": to_json(summary) + "\n",
        **report_files(report),
    }
    write_files(out, files)

    print_notes(findings)
    if as_json:
        print_json(summary)
        return
    if found.search is not None:
        table = ranking_table(found.search)
        print_table(table.header, table.rows, marked_row=table.marked_row)
        typer.echo()
    counts = ("Cluster sizes", "; ".join(f"{size:,}" for size in found.sizes))
    paths = [(label, str(out / name)) for label, name in _OUTPUTS.items()]
    print_facts([*highlights(found), counts, *paths])


def _parse_sizes(text: str) -> list[int]:
    sizes: set[int] = set()
    for word in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[-–:]\s*(\d{1,9})\s*)?", word)
        low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= low <= high <= _MOST_COMPONENTS:
            raise ValueError(
                f"--components takes sizes from 1 to {_MOST_COMPONENTS:,}, written as 3, 2-6 or "
                f"2,4,8; got {text!r}."
            )
        sizes.update(range(low, high + 1))
    return sorted(sizes)


def _parse_families(text: str | None) -> list[str]:
    from hingemix.mixture import CODES, COVARIANCE_TYPES

    if text is None:
        return list(CODES)
    known, words = {name.lower(): name for name in COVARIANCE_TYPES}, text.lower().split(",")
    if not all(word.strip() in known for word in words):
        raise ValueError(f"--family takes some of {', '.join(COVARIANCE_TYPES)}; got {text!r}.")
    return list(dict.fromkeys(known[word.strip()] for word in words))
