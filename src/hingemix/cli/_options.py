"""The options that several commands share: for the data, for a model, and for scaling out.

A group of options reaches a command as one dictionary::

    @with_data_options()
    def study(data: DataPath, reading: dict[str, Any], seed: int = 0) -> None:
        dataset = read_data(data, **reading)
"""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import hingemix
from hingemix._compute.stored import StoredArray

_Command = Callable[..., None]
DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        show_default=False,
        help="A MATLAB, NumPy, LIBSVM, CSV, .xlsx, ARFF or Parquet file, a folder of IDX or "
        "Parquet files, or 'digits'.",
    ),
]
ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL", show_default=False, help="A file from fit, cluster or hingemix.save."
    ),
]
_CLASSES = {
    "svc": "SVC",
    "nu-svc": "NuSVC",
    "nystroem-svc": "NystroemSVC",
    "linear-svc": "LinearSVC",
    "pegasos": "PegasosClassifier",
    "svr": "SVR",
    "nu-svr": "NuSVR",
    "nystroem-svr": "NystroemSVR",
    "linear-svr": "LinearSVR",
    "one-class": "OneClassSVM",
    "mixture": "GaussianMixture",
}
ModelKind = StrEnum("ModelKind", {kind: kind for kind in _CLASSES})  # type: ignore[misc]
#: By parameter: its type, flag, placeholder and help.
_PARAMETERS = {
    "C": (str, "--C", "NUMBER", "The cost of an error. With --tune, a list: 1,10,100."),
    "kernel": (str, "--kernel", "NAME", "rbf (the default), linear, poly or sigmoid."),
    "gamma": (str, "--gamma", "NUMBER", "The kernel's γ, or scale or auto. With --tune, a list."),
    "degree": (int, "--degree", "N", "The polynomial kernel's degree."),
    "coef0": (float, "--coef0", "NUMBER", "The constant of the polynomial or sigmoid kernel."),
    "nu": (float, "--nu", "SHARE", "The largest share of margin errors or of outliers."),
    "epsilon": (str, "--epsilon", "NUMBER", "The error that costs nothing. With --tune, a list."),
    "loss": (str, "--loss", "NAME", "hinge or squared_hinge; (squared_)epsilon_insensitive."),
    "penalty": (str, "--penalty", "l2|l1", "The penalty of linear-svc."),
    "class_weight": (str, "--class-weight", "balanced|none", "Give every class the same weight."),
    "probability": (bool, "--probability", None, "Calibrate probabilities."),
    "lamda": (float, "--lambda", "NUMBER", "The regularisation of pegasos."),
    "epochs": (int, "--epochs", "N", "The epochs of pegasos."),
    "n_components": (int, "--components", "N", "The size of a mixture, or the number of centres."),
    "covariance_type": (str, "--family", "NAME", "full, tied, diag, spherical or an mclust code."),
    "tol": (float, "--tol", "NUMBER", "The tolerance of the stopping rule."),
    "max_gap": (float, "--max-gap", "SHARE", "The largest duality gap of a kernel SVM."),
    "max_iter": (int, "--max-iter", "N", "Stop with a warning after so many iterations."),
    "max_time": (float, "--max-time", "SECONDS", "Stop with a warning after so long."),
    "cache_size": (float, "--cache-size", "MB", "Memory for kernel values."),
    "device": (str, "--device", "NAME", "Fit a kernel SVM or mixture on a GPU: cuda or cuda:N."),
}
_LISTED = {"C", "gamma", "epsilon"}
DateOrder = StrEnum("DateOrder", {order: order for order in ("dmy", "mdy", "ymd")})  # type: ignore[misc]
DateOrderOption = Annotated[
    DateOrder | None,
    typer.Option(
        metavar="dmy|mdy|ymd",
        help="How to read dates such as 03/04/2020.",
        show_default=False,
        case_sensitive=False,
        rich_help_panel="Reading the data",
    ),
]
_SCALING_PANEL = "Scaling out"
_SECONDS_TO_CONNECT = 10
StreamOption = Annotated[
    bool,
    typer.Option(
        "--stream",
        help="Read a Parquet or NumPy file in blocks, instead of loading it.",
        rich_help_panel=_SCALING_PANEL,
    ),
]
#: Passed to the reader as ``keep``. ``with_kept`` puts ``Split.kept`` before the results.
KeepOption = Annotated[
    list[str] | None,
    typer.Option(
        "--keep",
        metavar="COLUMNS",
        help="Columns to copy to the output, such as an identifier, separated by commas.",
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Use this Dask scheduler's workers. With --stream, they read the file themselves.",
        rich_help_panel=_SCALING_PANEL,
    ),
]


def _group_option(panel: str, kind: Any, flag: str, metavar: str | None, help: str) -> Any:
    """The annotation of an option that is None unless the user sets it."""
    details = typer.Option(
        flag, metavar=metavar, help=help, show_default=False, rich_help_panel=panel
    )
    return Annotated[kind | None, details]


def _with_option_group(
    group: str, options: dict[str, Any], convert: Callable[[dict], dict] = dict
) -> Callable[[_Command], _Command]:
    """The command's parameter ``group`` receives the options that were set, after ``convert``."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            values = {name: arguments.pop(name, None) for name in options}
            given = {name: value for name, value in values.items() if value not in (None, [])}
            command(**{group: convert(given)}, **arguments)

        # Typer builds a command from its signature and annotations.
        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [parameter for parameter in own if parameter.name != group] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


_data_option = partial(_group_option, "Reading the data")


_DATA_OPTIONS = {
    "target": _data_option(
        str, "--target", "NAME", "The column or variable that holds the labels."
    ),
    "no_target": _data_option(bool, "--no-target", None, "Read no labels."),
    "features": _data_option(
        list[str],
        "--features",
        "NAMES",
        "The columns to use, separated by commas, or the variable that holds the samples.",
    ),
    "ignore": _data_option(list[str], "--ignore", "NAMES", "Columns or variables to leave out."),
    "text": _data_option(
        list[str], "--text", "NAMES", "Columns to keep as text, even if they look like numbers."
    ),
    "test": _data_option(Path, "--test", "FILE", "A second file, with the test samples."),
    "samples_in": _data_option(
        str, "--samples-in", "rows|columns", "Which way the samples lie in an array."
    ),
    "separator": _data_option(
        str, "--separator", "CHAR", "What separates cells: a character, 'tab' or 'space'."
    ),
    "decimal": _data_option(str, "--decimal", "CHAR", "The decimal mark: '.' or ','."),
    "encoding": _data_option(str, "--encoding", "NAME", "The text's encoding, if it is not UTF-8."),
    "header": _data_option(
        bool, "--header/--no-header", None, "Whether the first row names the columns."
    ),
    "skip_rows": _data_option(int, "--skip-rows", "N", "How many lines stand above the table."),
    "missing": _data_option(
        list[str], "--missing", "TEXT", "A cell value that means 'missing'. May be repeated."
    ),
    "sheet": _data_option(str, "--sheet", "NAME", "The sheet of a workbook."),
    "first_index": _data_option(
        int, "--first-index", "0|1", "The index of the first feature in LIBSVM text."
    ),
}


def with_data_options(without: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Give a command the data options, apart from those named in ``without``.

    The command's parameter ``reading`` receives those that the user set, as keywords for
    ``read_data`` or ``read_for_model``.
    """
    options = {name: kind for name, kind in _DATA_OPTIONS.items() if name not in without}
    return _with_option_group("reading", options, _reading_keywords)


def _reading_keywords(given: dict[str, Any]) -> dict[str, Any]:
    if given.pop("no_target", None):
        if given.get("target") is not None:
            raise ValueError("Give --target or --no-target, not both.")
        given["target"] = False
    return given


_model_option = partial(_group_option, "Parameters (by default, those of the Python class)")


def _read_lists(given: dict[str, Any]) -> dict[str, Any]:
    """``C``, ``gamma`` and ``epsilon`` become lists."""
    if given.get("class_weight") == "none":
        given["class_weight"] = None
    for name in given.keys() & _LISTED:
        words = ("scale", "auto") if name == "gamma" else ()
        try:
            given[name] = [w if w in words else float(w) for w in given[name].split(",")]
        except ValueError:
            raise ValueError(f"--{name} takes numbers; got {given[name]!r}.") from None
    return given


#: The command's parameter ``parameters`` receives those that the user set.
with_model_options = _with_option_group(
    "parameters",
    {name: _model_option(*details) for name, details in _PARAMETERS.items()},
    _read_lists,
)


def make_estimator(kind: str, parameters: dict[str, Any], **run_settings: Any) -> Any:
    """An unfitted estimator. It gets those of ``run_settings``, such as the seed, that it has."""
    estimator, parameters = getattr(hingemix, _CLASSES[kind])(), dict(parameters)
    known = estimator.get_params()
    if inapplicable := [_PARAMETERS[name][1] for name in parameters if name not in known]:
        raise ValueError(f"--model {kind} takes no {' or '.join(inapplicable)}.")
    for name in parameters.keys() & _LISTED:
        if len(parameters[name]) > 1:
            raise ValueError(f"Several values of --{name} need --tune. The decimal mark is '.'.")
        (parameters[name],) = parameters[name]
    estimator.set_params(**parameters, **{k: v for k, v in run_settings.items() if k in known})
    estimator._validate_params()
    return estimator


def set_run_settings(model: Any, **run_settings: Any) -> None:
    """Set parameters such as ``n_jobs`` on a fitted model and on the models within it."""
    for name in vars(model).keys() & run_settings.keys():
        setattr(model, name, run_settings[name])
    within = [getattr(model, name, None) for name in ("best_estimator_", "estimator_")]
    for part in (*within, *getattr(model, "estimators_", ())):
        if part is not None:
            set_run_settings(part, **run_settings)


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """The Dask client, or None. Within this block, Dask arrays and independent fits use it."""
    if address is None:
        yield None
        return
    import joblib

    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("--scheduler needs Dask: pip install 'hingemix[dask]'") from error
    try:
        client = Client(address or "?", timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise OSError(f"No Dask scheduler answers at {address!r}: {error}") from None
    with client, joblib.parallel_config(backend="dask"):
        if not client.nthreads():
            typer.echo(f"Note: The scheduler at {address} has no workers yet. Waiting.", err=True)
            client.wait_for_workers(1)
        yield client


def as_dask_array(X: Any, client: Any) -> Any:
    """The workers read a streamed file themselves. Rows in memory get a block for each thread."""
    import dask.array as da

    if isinstance(X, StoredArray):
        return X.to_dask()
    length = -(-X.shape[0] // max(1, sum(client.nthreads().values())))
    return da.from_array(X, chunks=(length, -1), name=False, asarray=False)
