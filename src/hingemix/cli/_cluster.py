"""``hingemix cluster``: from a data file to a Gaussian mixture, its clusters and a report.

With ``--stream``, all rows are fitted and labelled, and a sample chooses the columns and is drawn.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray
from scipy import sparse

from hingemix import mixture
from hingemix._compute.memory import check_size
from hingemix._compute.stored import StoredArray
from hingemix._scaling import Scale, apply_logs, is_skewed, learn_scaling, log_unit
from hingemix._versions import versions
from hingemix.cli._options import (
    DataPath,
    KeepOption,
    SchedulerOption,
    StreamOption,
    as_dask_array,
    connected,
    with_data_options,
)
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
from hingemix.io import (
    Content,
    Dataset,
    Split,
    check_folder,
    csv_text,
    csv_text_of_parts,
    find_names,
    map_pieces,
    quoted,
    read_data,
    split_names,
    take_rows,
    with_kept,
    write_files,
)

if TYPE_CHECKING:
    from hingemix.io import Preparation

_MOST_COMPONENTS = 1000
_MANY_FEATURES = 50
_OUTPUTS = {"Labels": "labels.csv", "Model": "model.hmx", "Report": "report.html"}
# Left from an earlier run, these would contradict this run's results.
_OPTIONAL_FILES = ("criterion.png", "pairs.png")
_MOST_CODES = 10
_ROWS_PER_CODE = 10
_DOMINANT_SHARE = 0.9
_COUNTER_NAME = re.compile(r"(^|[\W_])(id|index|row|time|timestamp|event)$", re.IGNORECASE)
_LABEL_NAME = re.compile(r"labels?|class|target|cluster", re.IGNORECASE)
_CONSTANT, _NEARLY_CONSTANT = "constant", "nearly constant"
_CODES = "codes rather than measurements"
# Further digits would double the size of labels.csv, and are of no use.
_DECIMALS = 8
_SAMPLE_ROWS = 50_000
_SAMPLE_VALUES = 2_000_000
# Runs of adjacent rows still show that a column is a counter.
_RUN_LENGTH = 16


class _Criterion(StrEnum):
    bic = "bic"
    icl = "icl"


@dataclass(frozen=True)
class _Columns:
    #: The data with only the columns to cluster, as one dense split.
    data: Dataset
    #: By name, why each other column is not used.
    left_out: dict[str, str]
    #: The values of those that the clusters are compared with.
    others: dict[str, NDArray]

    @property
    def names(self) -> list[str]:
        """The names of the columns in use."""
        width = self.data.train.X.shape[1]
        return list(self.data.feature_names or (f"Feature {j}" for j in range(width)))

    def described(self) -> dict[str, NDArray]:
        """The columns that the profile shows. Those that hold categories are objects."""
        columns = dict(zip(self.names, self.data.train.X.T, strict=True))
        for name, column in self.others.items():
            if column.dtype.kind in "OU":
                column = column.astype(object)
            elif len(np.unique(column[~np.isnan(column)])) <= _MOST_CODES:
                codes = [None if np.isnan(code) else f"{code:.15g}" for code in column.tolist()]
                column = np.array(codes, dtype=object)
            columns[name] = column
        return columns

    def notes(self) -> list[str]:
        notes = [f"Columns used: {quoted(self.names)}."] if self.data.feature_names else []
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name, own in self.left_out.items() if own == reason]
            notes.append(f"Left out ({reason}): {quoted(names)}.")
        if set(self.left_out.values()) - {"text", "the target"}:
            notes.append("To choose the columns yourself, list them with --features.")
        return notes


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
        _Criterion, typer.Option(help="What chooses the model. ICL favours separate clusters.")
    ] = _Criterion.bic,
    scale: Annotated[
        Scale, typer.Option(help="Put the columns on one scale; standard suits most tables.")
    ] = Scale.none,
    log: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMNS", help="Take the logarithm of these columns; auto finds skewed ones."
        ),
    ] = None,
    keep: KeepOption = None,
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
    from hingemix.io import PreparedModel, model_bytes
    from hingemix.report import cluster_highlights as highlights
    from hingemix.report import cluster_report, ranking_table, report_files

    sizes, families = _parse_sizes(components), _parse_families(family)
    check_folder(out)
    for name in (*_OUTPUTS.values(), "results.json"):
        check_output(out / name, inputs=[data])
    reading.setdefault("target", False)
    dataset = whole = read_data(data, stream=stream, keep=keep or None, **reading)
    client = context.with_resource(connected(scheduler))
    if stream:
        dataset = replace(whole, train=_sample_rows(whole.train))
    columns = choose_columns(dataset, are_named="features" in reading)
    X, notes = columns.data.train.X, [*dataset.notes, *columns.notes()]
    preparation = _learn_preparation(columns, scale, log or [])
    logged = _logged_columns(columns, preparation)
    notes += _preparation_notes(columns, list(logged), scale, suggests=not log)
    if len(dataset.splits) > 1:
        notes.append("Only the training split is clustered; `hingemix predict` labels the others.")
    print_notes(notes)
    if X.shape[1] > _MANY_FEATURES and family is None:
        print_notes([f"A search in {X.shape[1]:,} dimensions is slow; --family narrows it."])

    settings: dict[str, Any] = {"n_init": starts, "max_iter": max_iter, "reg_covar": reg_covar}
    settings |= {"random_state": seed, "verbose": 1, "n_jobs": n_jobs, "device": device}
    rows = features = preparation.apply(Split(X))
    if stream:
        rows = _select_columns(whole, columns.data.feature_names)
        rows = preparation.apply(Split(rows)) if preparation.changes_values else rows
    if stream and len(sizes) * len(families) > 1 and len(rows.spans) > 1:
        print_notes(["Each model takes its own passes; --components and --family narrow them."])
    fitted = as_dask_array(rows, client) if stream and client is not None else rows
    found = mixture.find_clusters(
        features, sizes, families, columns.others, criterion.value, fitted, **settings
    )
    found.model.set_params(verbose=0, n_jobs=None, device=None)
    model = PreparedModel(found.model, preparation)
    source, findings = display_name(data), _result_notes(found, X)
    if stream:
        found = replace(found, all_sizes=_count_members(found.model, rows))
        findings[:0] = _sample_notes(len(X), len(rows))
    profile = mixture.profile_clusters(columns.described(), logged, found)
    summary = {"data": source, **_results(found, columns), "scale": scale, "log": list(logged)}
    summary |= {"profile": _profile_rows(profile), "notes": [*notes, *findings]}
    report = cluster_report(
        found, profile, model, X, columns.names, columns.left_out, source, findings
    )
    files: dict[str, Content | None] = {
        **dict.fromkeys(_OPTIONAL_FILES),
        "labels.csv": _streamed_labels_csv(found, Split(rows, kept=whole.train.kept))
        if stream
        else csv_text(with_kept(whole.train.kept, _label_columns(found))),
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


def choose_columns(data: Dataset, *, are_named: bool) -> _Columns:
    """Every numeric column if the user named them; otherwise those that look like measurements."""
    X, y, text = data.train.X, data.train.y, data.train.text
    if not X.shape[1]:
        raise ValueError(f"A mixture needs numbers, but every column is text: {quoted(text)}.")
    if sparse.issparse(X):
        check_size(8 * X.shape[0] * X.shape[1], "A mixture needs the sparse rows in dense form")
        X = X.toarray()
    left_out, others = (
        dict.fromkeys(text, "text"),
        {name: _one_spelling(text[name]) for name in text},
    )
    if y is not None:
        target = data.target_name or "label"
        left_out[target], others[target] = "the target", y
    if (names := data.feature_names) and not are_named:
        unsuitable = _unsuitable_columns(dict(zip(names, X.T, strict=True)))
        left_out |= unsuitable
        compared = {name for name, why in unsuitable.items() if why in (_CODES, _NEARLY_CONSTANT)}
        others |= {name: X[:, j] for j, name in enumerate(names) if name in compared}
        X = X.compress([name not in unsuitable for name in names], axis=1)
        names = tuple(name for name in names if name not in unsuitable)
    return _Columns(
        Dataset(Split(X), feature_names=names, first_index=data.first_index, missing=data.missing),
        left_out,
        others,
    )


def _one_spelling(cells: NDArray) -> NDArray:
    from hingemix.io import usual_spellings

    usual = usual_spellings(Counter(filter(None, cells.tolist())))
    return np.array([usual.get(cell) or None for cell in cells.tolist()], dtype=object)


def _unsuitable_columns(columns: dict[str, NDArray]) -> dict[str, str]:
    reasons = {name: why for name, one in columns.items() if (why := _why_unsuitable(name, one))}
    if len(reasons) == len(columns):
        reasons = {name: why for name, why in reasons.items() if why == _CONSTANT}
    if len(reasons) == len(columns):
        raise ValueError(f"There is nothing to cluster: {quoted(columns)} never vary.")
    return reasons


def _why_unsuitable(name: str, column: NDArray) -> str | None:
    """A component would collapse onto one value of such a column, or learn the order of rows."""
    column = column[~np.isnan(column)].astype(np.float64)
    values, counts = np.unique(column, return_counts=True)
    if len(values) < 2:
        return _CONSTANT
    if counts.max() >= _DOMINANT_SHARE * len(column):
        return _NEARLY_CONSTANT
    is_whole, steps = not (values % 1).any(), np.diff(column)
    is_few = len(values) <= min(_MOST_CODES, len(column) / _ROWS_PER_CODE)
    if is_whole and (is_few or _LABEL_NAME.fullmatch(name)):
        return _CODES
    is_clock = _COUNTER_NAME.search(name) and np.mean(steps >= 0) > 0.99
    if is_clock or np.mean(steps == 1) >= _DOMINANT_SHARE:
        return "a counter or clock"
    return None


def _learn_preparation(columns: _Columns, scale: Scale, log: list[str]) -> "Preparation":
    """The logarithms, and then the scaling."""
    from hingemix.io import Preparation

    X, wanted = columns.data.train.X, split_names(log, columns.names)
    chosen = find_names(wanted, columns.names)
    if unknown := [name for name in wanted if name not in chosen and name != "auto"]:
        raise ValueError(
            f"--log takes auto, or some of the columns in use: {quoted(columns.names)}; "
            f"got {quoted(unknown)}."
        )
    positions = set(chosen.values())
    if "auto" in wanted and "auto" not in chosen:
        positions |= {j for j, column in enumerate(X.T) if is_skewed(column)}
    units = None
    if positions:
        units = np.array([log_unit(one) if j in positions else 0 for j, one in enumerate(X.T)])
    offsets, divisors = learn_scaling(apply_logs(X, units), scale)
    plain = Preparation.learn(columns.data)
    return replace(plain, log_units=units, offsets=offsets, divisors=divisors, scale=scale.value)


def _logged_columns(columns: _Columns, preparation: "Preparation") -> dict[str, NDArray]:
    if preparation.log_units is None:
        return {}
    X, names = apply_logs(columns.data.train.X, preparation.log_units), columns.names
    return {names[j]: X[:, j] for j in np.flatnonzero(preparation.log_units)}


def _preparation_notes(
    columns: _Columns, logged: list[str], scale: Scale, *, suggests: bool
) -> Iterator[str]:
    if logged:
        yield f"Clustered by their logarithms: {quoted(logged)}."
    elif not suggests:
        yield "No column is skewed enough for --log auto."
    elif columns.data.feature_names and len(columns.names) <= _MANY_FEATURES:
        pairs = zip(columns.names, columns.data.train.X.T, strict=True)
        if skewed := [name for name, column in pairs if is_skewed(column)]:
            yield f"These columns are skewed: {quoted(skewed)}. Try --log auto."
    if logged or scale != Scale.none:
        yield "The likelihood, BIC and ICL are those of the transformed columns."


def _profile_rows(profile: list["mixture.Statistic"]) -> list[dict[str, Any]]:
    """JSON has no NaN, so the number of a cluster that has no value is null."""
    return [
        {
            **{key: getattr(one, key) for key in ("column", "kind", "category", "whole")},
            "clusters": [None if np.isnan(value) else value for value in one.clusters],
        }
        for one in profile
    ]


def _label_columns(found: "mixture.Clustering") -> dict[str, NDArray]:
    shares = found.responsibilities.round(_DECIMALS)
    return {
        "component": found.labels,
        **{f"responsibility_{k}": column for k, column in enumerate(shares.T)},
        "uncertainty": found.uncertainty.round(_DECIMALS),
    }


def _results(found: "mixture.Clustering", columns: _Columns) -> dict[str, Any]:
    model, search = found.model, found.search
    return {
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        **found.scores,
        "n_parameters": model.n_parameters_,
        "converged": model.converged_,
        "rows": found.sizes.sum(),
        "columns": columns.names,
        "left_out": columns.left_out,
        "sizes": found.sizes,
        "weights": model.weights_,
        "means": model.means_,
        "covariances": model.covariances_,
        "lower_bounds": model.lower_bounds_,
        "agreement": [asdict(one) for one in found.agreements],
        "criterion": search.criterion if search else None,
        "search": _search_rows(search.results_) if search else None,
        "seed": model.random_state,
        "versions": versions(),
    }


def _search_rows(table: dict[str, Any]) -> list[dict[str, Any]]:
    """JSON has no NaN, so a collapsed model's scores are null."""
    return [
        {
            name: None if isinstance(value, float) and np.isnan(value) else value
            for name, value in zip(table, row, strict=True)
        }
        for row in zip(*table.values(), strict=True)
    ]


def _result_notes(found: "mixture.Clustering", X: NDArray) -> list[str]:
    """What a reader of the results must know."""
    model, notes = found.model, []
    if (gaps := np.isnan(X)).any():
        notes.append(
            f"Missing cells: {gaps.sum():,}, in {gaps.any(axis=1).sum():,} of the rows. "
            "Such a row is fitted and labelled by the values that it has."
        )
    if n_empty := gaps.all(axis=1).sum():
        notes.append(f"Rows with no value at all: {n_empty:,}. They go to the largest component.")
    if found.search is not None:
        sizes = found.search.results_["n_components"]
        if model.n_components == sizes.max() > sizes.min():
            notes.append(
                f"The best size, {sizes.max()}, is the largest tried, so a larger one may score "
                "better: raise --components. Several components may be describing one cluster."
            )
    if model.collapsed_.any():
        numbers = ", ".join(map(str, np.flatnonzero(model.collapsed_)))
        notes.append(f"Collapsed components: {numbers}. The likelihood and BIC are inflated.")
    if not model.converged_:
        notes.append("EM did not converge: raise --max-iter.")
    return notes


def _sample_rows(split: Split) -> Split:
    """Short runs of rows from all over a streamed file, for choosing columns and for figures."""
    n_rows, width = split.X.shape
    size = min(_SAMPLE_ROWS, max(1000, _SAMPLE_VALUES // max(1, width)))
    sample = partial(_sample_runs, min(1, size / n_rows))
    parts = list(map_pieces(sample, replace(split, kept={}), "Sampling"))
    return Split(
        np.concatenate([part.X for part in parts]),
        None if split.y is None else np.concatenate([np.asarray(part.y) for part in parts]),
        {name: np.concatenate([part.text[name] for part in parts]) for name in split.text},
    )


def _sample_runs(share: float, piece: Split) -> Split:
    n_rows = len(piece.X)
    # In a very long file, a piece has less than one run to give.
    length = min(_RUN_LENGTH, int(np.ceil(share * n_rows)))
    kept: Any = np.flatnonzero(np.arange(n_rows) % round(length / share) < length)
    return take_rows(piece, kept)


def _sample_notes(n_sampled: int, n_rows: int) -> list[str]:
    note = (
        f"All {n_rows:,} rows were fitted and labelled. The choice of columns, their scaling, the "
        "profiles, the figures, the uncertainty, the agreements and any count of missing cells "
        f"rest on {n_sampled:,} of them."
    )
    return [note] if n_sampled < n_rows else []


def _select_columns(data: Dataset, names: tuple[str, ...] | None) -> StoredArray:
    X, found = data.train.X, data.feature_names
    if names is None or found is None or names == found:
        return X
    position = {name: j for j, name in enumerate(found)}
    read = partial(_select, X, [position[name] for name in names])
    return replace(X, read=read, shape=(len(X), len(names)))


def _select(X: StoredArray, columns: list[int], rows: slice) -> NDArray:
    return X[rows].take(columns, axis=1)


def _count_members(model: Any, X: StoredArray) -> NDArray:
    return reduce(np.add, map_pieces(partial(_count, model), Split(X), "Counting"))


def _count(model: Any, piece: Split) -> NDArray:
    return np.bincount(model.predict(piece.X), minlength=model.n_components)


def _streamed_labels_csv(found: "mixture.Clustering", rows: Split) -> Iterator[str]:
    pieces = map_pieces(partial(_label, found.model), rows, "Labelling")
    return csv_text_of_parts(
        with_kept(kept, _label_columns(replace(found, **labelled))) for kept, labelled in pieces
    )


def _label(model: Any, piece: Split) -> tuple[dict[str, NDArray], dict[str, Any]]:
    shares = model.predict_proba(piece.X).astype(np.float64, copy=False)
    return piece.kept, {"labels": model.predict(piece.X), "responsibilities": shares}
