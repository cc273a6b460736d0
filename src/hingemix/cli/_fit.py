"""``hingemix fit``: from a data file to a model file.

The command chooses an estimator, learns how to prepare the columns, fits, tunes or bags, and
gives notes where the defaults are unlikely to suit the data.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any, Self

import numpy as np
import typer
from numpy.typing import NDArray

from hingemix import io, mixture, svm
from hingemix._compute.rows import Matrix
from hingemix._scaling import Scale
from hingemix.cli._options import (
    DataPath,
    ModelKind,
    SchedulerOption,
    StreamOption,
    as_dask_array,
    connected,
    make_estimator,
    set_run_settings,
    with_data_options,
    with_model_options,
)
from hingemix.cli._output import JsonOption, check_output, print_facts, print_json, print_notes
from hingemix.cli._show import summarise, summary_facts
from hingemix.io import (
    Dataset,
    is_streamed,
    quoted,
    read_data,
    refuse_missing,
    require_target,
    write_files,
)

_FEW_CLASSES, _MANY_CLASSES = 10, 200
_LARGEST_RATIO_OF_RANGES = 100
_LARGEST_DEVIATION_OVER_C = 10
_LEAST_DEVIATION_OVER_EPSILON = 2
_GRIDS = {"C": "Cs", "gamma": "gammas"}
_OTHER_TUNING = {
    **dict.fromkeys(("linear-svc", "pegasos"), "For a linear SVM, give it --kernel linear."),
    "mixture": "`hingemix cluster` chooses a mixture's size and family.",
}


@dataclass(frozen=True)
class _FitPlan:
    """An unfitted estimator, the search that tunes it and the ensemble that bags it, if any."""

    estimator: Any
    search: Any = None
    ensemble: Any = None

    @classmethod
    def of(
        cls,
        kind: str,
        parameters: dict[str, Any],
        tune: bool,
        folds: int | None,
        bag: int | None,
        seed: int,
        n_jobs: int | None,
    ) -> Self:
        from sklearn.base import is_classifier, is_regressor
        from sklearn.model_selection import StratifiedKFold

        from hingemix.ensemble import BaggingClassifier, BaggingRegressor

        if tune and kind != "svc":
            advice = _OTHER_TUNING.get(kind, "In Python, GridSearchCV tunes this model.")
            raise ValueError(f"--tune is for --model svc, not {kind}. {advice}")
        if tune and "device" in parameters:
            raise ValueError("--tune runs on the CPU only. Tune first, then fit with --device.")
        if folds and not tune:
            raise ValueError("--folds needs --tune.")
        run_settings: dict[str, Any] = {"random_state": seed, "n_jobs": n_jobs, "verbose": True}
        fixed = {k: v for k, v in parameters.items() if not (tune and k in _GRIDS)}
        estimator, search, ensemble = make_estimator(kind, fixed, **run_settings), None, None
        if tune:
            grids: dict[str, Any] = {grid: parameters.get(name) for name, grid in _GRIDS.items()}
            # Files are often sorted, so the folds are shuffled.
            cv = StratifiedKFold(folds or 5, shuffle=True, random_state=seed)
            search = svm.SVCCV(cv=cv, refit=not bag, **grids, **fixed, **run_settings)
        if bag:
            if not (is_classifier(estimator) or is_regressor(estimator)):
                raise ValueError(f"--bag is for classifiers and regressors, not --model {kind}.")
            bagging = BaggingClassifier if is_classifier(estimator) else BaggingRegressor
            ensemble = bagging(n_estimators=bag, **run_settings)
        return cls(estimator, search, ensemble)

    def fit(self, X: Matrix, y: NDArray | None, *, out_of_bag: bool) -> tuple[Any, Any]:
        """The model to save, and the search if there was one."""
        from sklearn.base import clone

        model = self.search or self.estimator
        if self.search is not None or self.ensemble is None:
            model.fit(X, y)
        if self.ensemble is not None:
            best = {} if self.search is None else self.search.best_params_
            member = clone(self.estimator).set_params(verbose=False, n_jobs=None, **best)
            model = self.ensemble.set_params(estimator=member, oob_score=out_of_bag)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".* rows were never left out")
                model.fit(X, y)
        # The progress bar and the threads belong to this run, not to the next user of the model.
        set_run_settings(model, verbose=False, n_jobs=None)
        return model, self.search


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
    from hingemix.cli._predictions import score_facts, score_splits
    from hingemix.io import PreparedModel, model_bytes, save

    check_output(out, inputs=[data, reading.get("test")])
    if stream:
        _check_streamable(model, has_many_fits=tune or bool(bag))
    dataset = read_data(data, stream=stream, **reading)
    print_notes(dataset.notes)
    plan = _FitPlan.of(model or _default_kind(dataset), parameters, tune, folds, bag, seed, n_jobs)
    client = context.with_resource(connected(scheduler))
    preparation = learn_preparation(dataset, plan.estimator, scale.value, fill_missing)
    is_scaled = scale is not Scale.none
    print_notes(_unit_notes(dataset, plan.estimator, parameters, is_scaled=is_scaled))
    X = PreparedModel(plan.estimator, preparation).transform(dataset.train)
    if client is not None and plan.search is None and plan.ensemble is None:
        X = _rows_for_cluster(plan.estimator, X, dataset.train.y, client)

    started = perf_counter()
    estimator, search = plan.fit(X, dataset.train.y, out_of_bag=len(dataset.splits) == 1)
    seconds, fitted = perf_counter() - started, PreparedModel(estimator, preparation)

    paths = {"model_file": str(out)}
    if search is None:
        save(fitted, out)
    else:
        figure = out.with_name(f"{out.stem}-validation.png")
        write_files(
            out.parent, {out.name: model_bytes(fitted), figure.name: _validation_figure(search)}
        )
        paths["figure"] = str(figure)
        print_notes(_grid_edge_notes(search, is_scaled=is_scaled))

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


def _validation_figure(search: Any) -> bytes:
    from hingemix.plot import validation_surface
    from hingemix.report import draw

    return draw("validation", "", lambda ax: validation_surface(search, ax=ax), 0.8, 4.0).png


def is_too_many_classes(n_values: int, n_rows: int) -> bool:
    """Whether whole numbers with so many different values look like amounts."""
    return n_values > min(_MANY_CLASSES, max(_FEW_CLASSES, n_rows // 2))


def _default_kind(data: Dataset) -> str:
    y = data.train.y
    if y is None or y.dtype.kind == "U":
        return "svc"
    if y.dtype.kind == "i" and is_too_many_classes(count := len(np.unique(y)), len(y)):
        raise ValueError(
            f"The targets are {count:,} different whole numbers. Say whether they are amounts "
            "(--model svr) or classes (--model svc)."
        )
    if y.dtype.kind != "f":
        return "svc"
    print_notes(["The targets have fractions, so this is regression; --model changes that."])
    return "svr"


def learn_preparation(data: Dataset, estimator: Any, scale: str, fill: bool) -> "io.Preparation":
    """Refuse data that the estimator cannot use, and learn how to prepare the rest."""
    from sklearn.base import is_regressor
    from sklearn.utils import get_tags

    tags = get_tags(estimator)
    if tags.target_tags.required:
        require_target(data)
    if is_regressor(estimator) and data.train.y is not None and data.train.y.dtype.kind == "U":
        raise ValueError(f"Regression needs numbers, but {data.target_name!r} holds text.")
    if not (fill or tags.input_tags.allow_nan or is_streamed(data.train)):
        try:
            refuse_missing(data)
        except ValueError as error:
            raise ValueError(f"{error} --fill-missing gives them their column's median.") from None
    # A Gaussian collapses on a feature of zeros and ones.
    use_text = tags.estimator_type != "density_estimator"
    if not (use_text or data.train.X.shape[1]):
        raise ValueError("A mixture needs numeric columns, and the table has none.")
    preparation = io.Preparation.learn(data, scale=scale, fill=fill, use_text=use_text)
    if text := quoted(data.train.text):
        treatment = "Each value becomes a 0/1 feature" if use_text else "They are left out"
        print_notes([f"These columns hold text: {text}. {treatment}."])
    if scale in ("standard", "range") and data.train.X.shape[1] and preparation.offsets is None:
        print_notes(["The features are scaled but not shifted, so that they stay sparse."])
    return preparation


def _check_streamable(kind: str | None, *, has_many_fits: bool) -> None:
    if kind not in ("linear-svc", "pegasos", "mixture") or has_many_fits:
        raise ValueError(
            "--stream needs --model linear-svc, pegasos or mixture, without --tune or --bag."
        )


def _rows_for_cluster(estimator: Any, X: Any, y: Any, client: Any) -> Any:
    """A Dask array, if the estimator fits by blocks of rows. Class pairs spread by themselves."""
    if isinstance(estimator, svm.LinearSVC | mixture.GaussianMixture):
        return as_dask_array(X, client)
    if not (isinstance(estimator, svm.OneVsOneClassifier) and len(np.unique(np.asarray(y))) > 2):
        print_notes(["This fit cannot be divided, so it runs here and not on the cluster."])
    return X


def _unit_notes(
    data: Dataset, estimator: Any, given: dict[str, Any], *, is_scaled: bool
) -> list[str]:
    """An SVM's defaults suit features and targets of about unit size."""
    from sklearn.base import is_regressor

    from hingemix.cli._predictions import is_mixture

    if is_streamed(data.train) or is_mixture(estimator):
        return []
    notes = [] if is_scaled else _feature_notes(data)
    return notes + (_target_notes(data, estimator, given) if is_regressor(estimator) else [])


def _feature_notes(data: Dataset) -> list[str]:
    X, names = data.train.X, data.feature_names
    if not names or data.image_shape:
        return []
    ranges = np.fmax.reduce(X).astype(np.float64) - np.fmin.reduce(X)
    varying = np.flatnonzero(ranges > 0)
    if not len(varying):
        return []
    narrow, wide = varying[ranges[varying].argmin()], varying[ranges[varying].argmax()]
    if ranges[wide] / _LARGEST_RATIO_OF_RANGES < ranges[narrow]:
        return []
    return [
        f"Column {names[wide]!r} spans {ranges[wide]:g} and {names[narrow]!r} only "
        f"{ranges[narrow]:g}. If their units differ, add --scale standard."
    ]


def _target_notes(data: Dataset, estimator: Any, given: dict[str, Any]) -> list[str]:
    deviation = float(np.std(np.asarray(data.train.y)))
    start = f"The targets' deviation is {deviation:.3g}, so the default"
    # With a squared loss, C has no unit.
    is_squared = given.get("loss", "").startswith("squared")
    if "C" not in given and not is_squared and deviation > _LARGEST_DEVIATION_OVER_C * estimator.C:
        return [f"{start} C may fit too loosely. Try --C {float(f'{deviation:.0e}'):g}."]
    epsilon = getattr(estimator, "epsilon", 0)
    if "epsilon" not in given and 0 < deviation < _LEAST_DEVIATION_OVER_EPSILON * epsilon:
        return [f"{start} ε ignores much of it. Try --epsilon {deviation / 10:.1g}."]
    return []


def _grid_edge_notes(search: Any, *, is_scaled: bool) -> list[str]:
    """Where the score still rises at the end of the grid, the best value may lie beyond it."""
    scores, notes = search.cv_results_["mean_test_score"], []
    for name, best in search.best_params_.items():
        tried = search.cv_results_[f"param_{name}"]
        if tried.dtype == object or len(set(tried)) < 3 or tried.min() < best < tried.max():
            continue
        if scores[tried != best].max() < search.best_score_:
            advice = "" if is_scaled else ", or add --scale standard if the columns' units differ"
            notes.append(f"The best {name} is at the edge of the grid. Widen --{name}{advice}.")
    return notes
