"""``hingemix fit``: from a data file to a model file, its scores and its report.

With ``--auto``, the library makes the choices. Without it, the command does as its flags say, and
gives notes where the defaults are unlikely to suit the data.
"""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any, Self

import numpy as np
import typer

from hingemix import _fitting, io, mixture, svm
from hingemix._scaling import Scale
from hingemix.cli._options import (
    DataPath,
    DateOrderOption,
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
from hingemix.cli._output import (
    JsonOption,
    check_output,
    display_name,
    print_facts,
    print_json,
    print_notes,
)
from hingemix.cli._show import summarise, summary_facts
from hingemix.io import (
    Dataset,
    check_folder,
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
_STREAMED_KINDS = ("linear-svc", "nystroem-svc", "nystroem-svr", "pegasos", "mixture")
_OTHER_TUNING = {
    "pegasos": "`hingemix study` chooses its λ, and --model linear-svc is a linear SVM too.",
    "mixture": "`hingemix cluster` chooses a mixture's size and family.",
}


@dataclass(frozen=True)
class _FitPlan:
    """An unfitted estimator, the search that tunes it and the ensemble that bags it, if any."""

    estimator: Any
    search: Any = None
    ensemble: Any = None

    @classmethod
    def of(cls, kind: str, settings: "_fitting.Settings", *, tune: bool) -> Self:
        from sklearn.base import is_classifier, is_regressor
        from sklearn.model_selection import KFold, StratifiedKFold

        from hingemix.ensemble import BaggingClassifier, BaggingRegressor

        if tune and kind not in _fitting.TUNED_KINDS:
            advice = _OTHER_TUNING.get(kind, "In Python, GridSearchCV tunes this model.")
            kinds = ", ".join(_fitting.TUNED_KINDS)
            raise ValueError(f"--tune is for --model {kinds}; not {kind}. {advice}")
        given = settings.parameters
        grids = {name: given[name] for name in _fitting.GRIDS if tune and name in given}
        estimator = settings.make(kind, given | {name: own[:1] for name, own in grids.items()})
        search = ensemble = None
        if tune:
            # Files are often sorted, so the folds are shuffled.
            splitter = StratifiedKFold if is_classifier(estimator) else KFold
            cv = splitter(settings.n_folds, shuffle=True, random_state=settings.seed)
            scoring = _fitting.scoring_name(settings.scoring, estimator)
            search = _fitting.make_search(
                estimator, grids, cv=cv, scoring=scoring, refit=not settings.bag
            )
        if settings.bag:
            if not (is_classifier(estimator) or is_regressor(estimator)):
                raise ValueError(f"--bag is for classifiers and regressors, not --model {kind}.")
            bagging = BaggingClassifier if is_classifier(estimator) else BaggingRegressor
            run = {"random_state": settings.seed, "n_jobs": estimator.n_jobs, "verbose": True}
            ensemble = bagging(n_estimators=settings.bag, **run)
        return cls(estimator, search, ensemble)

    def fit(
        self, data: Dataset, preparation: "io.Preparation", client: Any
    ) -> "tuple[io.PreparedModel, io.Answers | None]":
        """The model, and the answers of cross-validation if they came with it."""
        rows, member = data.train, self.estimator
        if self.search is not None:
            if self.ensemble is None:
                return _fitting.tune_with_answers(self.search, preparation, rows)
            _fitting.tune(self.search, preparation, rows)
            member = _fitting.best_candidate(member, self.search)
        if self.ensemble is not None:
            member.set_params(verbose=False, n_jobs=None)
            self.ensemble.set_params(estimator=member, oob_score=len(data.splits) == 1)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".* rows were never left out")
                return io.fit_prepared(self.ensemble, preparation, rows), None
        model = io.PreparedModel(member, preparation)
        X = model.features(rows)
        member.fit(X if client is None else _rows_for_cluster(member, X, rows.y, client), rows.y)
        return model, None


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
    auto: Annotated[
        bool,
        typer.Option(
            "--auto",
            help="Prepare the columns, tune a linear and an RBF model, and calibrate the better "
            "one. Any other option overrides its choice.",
        ),
    ] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write DIR/report.html.", show_default=False),
    ] = None,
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
        Scale | None,
        typer.Option(
            metavar="RULE",
            help="standard: mean 0 and deviation 1. range: from -1 to 1. max: divide all "
            "features by the largest value.",
            show_default="none",
        ),
    ] = None,
    fill_missing: Annotated[
        bool, typer.Option("--fill-missing", help="Give a missing number its column's median.")
    ] = False,
    tune: Annotated[
        bool,
        typer.Option("--tune", help="Choose C and γ by cross-validation, and draw the scores."),
    ] = False,
    scoring: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What tuning maximises: accuracy, balanced_accuracy, auc, f1, r2, mae, or another "
            "of scikit-learn's names.",
            show_default="accuracy or r2",
        ),
    ] = None,
    folds: Annotated[
        int,
        typer.Option(metavar="N", min=0, help="Folds of cross-validation; 0 for none."),
    ] = 5,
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
    date_order: DateOrderOption = None,
    stream: StreamOption = False,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a model, score it on rows that it has not seen, and save it.

    The preparation of the columns is saved with it. For a table, start with --target and --auto.

    Example: hingemix fit digits --C 10 --out digits.hmx
    """
    # Imported here, so that other commands and --help do not wait for the solvers.
    from hingemix.cli._predictions import Predictions, print_remarks

    check_output(out, inputs=[data, reading.get("test")])
    if report is not None:
        check_folder(report)
    _check_flags(model, parameters, tune or auto, bag, scoring, folds, stream=stream)
    dataset = _fitting.join_spellings(read_data(data, stream=stream, **reading))
    print_notes(dataset.notes)
    client = context.with_resource(connected(scheduler))
    text = io.named_by(reading.get("text"), dataset)
    settings = _fitting.Settings(
        make=partial(make_estimator, random_state=seed, n_jobs=n_jobs, verbose=True),
        kind=model and model.value,
        parameters=parameters,
        scale=scale and scale.value,
        scoring=scoring,
        n_folds=folds,
        bag=bag,
        seed=seed,
        date_order=date_order and date_order.value,
        text=text,
        chosen=[*text, *io.named_by(reading.get("features"), dataset)],
    )
    started = perf_counter()
    if auto:
        outcome = _fitting.fit_automatically(dataset, settings, lambda note: print_notes([note]))
    else:
        outcome = _fit_as_told(dataset, settings, client, tune=tune, fill=fill_missing)
    seconds, fitted = perf_counter() - started, outcome.model
    paths = _save(outcome, out, with_figure=tune)

    def assess_rows(rows: Any, source: str) -> Any:
        return Predictions(fitted, rows, {}, None, report is not None).assessment(source)

    n_notes = len(outcome.notes)
    set_run_settings(fitted.estimator, n_jobs=n_jobs)
    _fitting.assess_splits(outcome, assess_rows, folds, seed, with_training=as_json)
    print_notes(outcome.notes[n_notes:])
    print_remarks(outcome.assessments[0])
    set_run_settings(fitted.estimator, n_jobs=None)
    summary = summarise(fitted, outcome.search)
    if report is not None:
        paths["report"] = _write_report(outcome, summary, report, display_name(data), seed)
    _print_results(outcome, summary, paths, seconds, as_json=as_json)


def _check_flags(
    kind: str | None,
    parameters: dict[str, Any],
    tunes: bool,
    bag: int | None,
    scoring: str | None,
    n_folds: int,
    *,
    stream: bool,
) -> None:
    is_streamable = kind in _STREAMED_KINDS and not (tunes or bag)
    faults = {
        "--stream needs --model linear-svc, nystroem-svc, nystroem-svr, pegasos or mixture, "
        "without --tune or --bag, and without --auto.": stream and not is_streamable,
        "--tune and --auto run on the CPU only. Tune first, then fit with --device.": (
            tunes and "device" in parameters
        ),
        "--scoring needs --tune or --auto.": scoring and not tunes,
        "--folds must be 2 or more; or 0, if nothing is tuned.": n_folds == 1
        or (tunes and not n_folds),
    }
    _refuse([cause for cause, is_found in faults.items() if is_found])


@contextmanager
def _collecting(causes: list[str]) -> Iterator[None]:
    """A refusal becomes causes, so that one message can have them all."""
    try:
        yield
    except ValueError as error:
        causes.extend(str(error).splitlines())


def _refuse(causes: list[str], advice: str = "") -> None:
    if len(causes) == 1:
        raise ValueError(f"{causes[0]} {advice}".rstrip())
    if causes:
        lines = [f"There are {len(causes)} things to settle.", *(f"- {one}" for one in causes)]
        raise ValueError("\n".join([*lines, advice]).rstrip())


def _fit_as_told(
    data: Dataset, settings: "_fitting.Settings", client: Any, *, tune: bool, fill: bool
) -> "_fitting.Outcome":
    causes: list[str] = []
    kind, plan, scale = settings.kind or "svr", None, settings.scale or "none"
    with _collecting(causes):
        kind = settings.kind or _default_kind(data)
    with _collecting(causes):
        plan = _FitPlan.of(kind, settings, tune=tune)
    estimator, n_causes = plan.estimator if plan else make_estimator(kind, {}), len(causes)
    with _collecting(causes):
        preparation = learn_preparation(
            data, estimator, scale, fill, settings.text, settings.date_order
        )
    is_about_columns = any("--ignore" in cause for cause in causes[n_causes:])
    can_help = is_about_columns and not is_streamed(data.train)
    _refuse(causes, "--auto fills gaps, and deals with identifiers and free text." * can_help)
    assert plan is not None
    notes = _identifier_notes(data, preparation, settings.chosen)
    notes += _unit_notes(
        data, estimator, settings.parameters, is_scaled=scale != "none", is_tuned=tune
    )
    print_notes(notes)
    model, answers = plan.fit(data, preparation, client)
    if plan.search is not None:
        print_notes(edges := _fitting.edge_notes(plan.search, is_scaled=scale != "none"))
        notes += edges
    return _fitting.Outcome(model, model, data, plan.search, search_answers=answers, notes=notes)


def _save(outcome: "_fitting.Outcome", out: Path, *, with_figure: bool) -> dict[str, str]:
    # The progress bar and the threads belong to this run, not to the next user of the model.
    set_run_settings(outcome.model.estimator, verbose=False, n_jobs=None)
    if not with_figure or outcome.search is None:
        io.save(outcome.saved, out)
        return {"model_file": str(out)}
    figure = out.with_name(f"{out.stem}-validation.png")
    files = {
        out.name: io.model_bytes(outcome.saved),
        figure.name: _validation_figure(outcome.search),
    }
    write_files(out.parent, files)
    return {"model_file": str(out), "figure": str(figure)}


def _validation_figure(search: Any) -> bytes:
    from hingemix.plot import validation_surface
    from hingemix.report import draw

    return draw("validation", "", lambda ax: validation_surface(search, ax=ax), 0.8, 4.0).png


def _write_report(
    outcome: "_fitting.Outcome", summary: dict[str, Any], folder: Path, source: str, seed: int
) -> str:
    from hingemix.report import FIT_FIGURES, fit_report, report_files

    model, data = outcome.model, outcome.data
    choices = [*data.notes, *(model.notes or model.preparation.notes(data.train))]
    if not model.notes:
        shown = ("Missing numbers", "Scaled", "Chosen")
        choices += [f"{label}: {text}." for label, text in summary_facts(summary) if label in shown]
    files = report_files(fit_report(outcome, summary, source, choices, seed))
    write_files(folder, dict.fromkeys(f"{name}.png" for name in FIT_FIGURES) | files)
    return str(folder / "report.html")


def _print_results(
    outcome: "_fitting.Outcome",
    summary: dict[str, Any],
    paths: dict[str, str],
    seconds: float,
    *,
    as_json: bool,
) -> None:
    from hingemix.cli._predictions import score_facts

    n_rows, found = outcome.data.train.X.shape[0], outcome.assessments
    if as_json:
        scores: dict[str, Any] = {
            key: value for one in found for key, value in one.as_json().items()
        }
        warning = {"warning": found[0].warning} if found[0].warning else {}
        scores |= {"candidates": outcome.candidates()} if outcome.search is not None else {}
        print_json(summary | scores | warning | paths | {"rows": n_rows, "seconds": seconds})
        return
    # The choices of --auto have told of the columns already.
    told = ("Encoded", "Dates", "Free text", "Missing numbers", "Scaled") * bool(
        outcome.model.notes
    )
    print_facts(
        [
            *(fact for fact in summary_facts(summary) if fact[0] not in told),
            ("Fitted", f"{n_rows:,} rows in {seconds:.2f} s"),
            *(fact for one in found for fact in score_facts(one, by_class=one is found[0])),
            ("Saved", ", ".join(paths.values())),
        ]
    )


def is_too_many_classes(n_values: int, n_rows: int) -> bool:
    """Whether whole numbers with so many different values look like amounts."""
    return n_values > min(_MANY_CLASSES, max(_FEW_CLASSES, n_rows // 2))


def _default_kind(data: Dataset) -> str:
    y = data.train.y
    if y is None or y.dtype.kind == "U":
        return "svc"
    count = len(np.unique(y))
    if y.dtype.kind == "i" and is_too_many_classes(count, len(y)):
        raise ValueError(
            f"The targets are {count:,} different whole numbers. Say whether they are amounts "
            "(--model svr) or classes (--model svc)."
        )
    if y.dtype.kind != "f":
        if not is_streamed(data.train) and _fitting.looks_like_amounts(y, data.target_name):
            advice = "If they are amounts, --model svr gives regression."
            print_notes([f"The targets' {count:,} whole numbers are taken as classes. {advice}"])
        return "svc"
    print_notes(["The targets have fractions, so this is regression; --model changes that."])
    return "svr"


def learn_preparation(
    data: Dataset,
    estimator: Any,
    scale: str,
    fill: bool,
    never_dates: Collection[str] = (),
    date_order: str | None = None,
) -> "io.Preparation":
    """Learn how to prepare the columns. A refusal has a line for each cause."""
    from sklearn.base import is_regressor
    from sklearn.utils import get_tags

    tags, causes = get_tags(estimator), list[str]()
    if tags.target_tags.required:
        with _collecting(causes):
            require_target(data)
    if is_regressor(estimator) and data.train.y is not None and data.train.y.dtype.kind == "U":
        causes.append(f"Regression needs numbers, but {data.target_name!r} holds text.")
    if not (fill or tags.input_tags.allow_nan or is_streamed(data.train)):
        try:
            refuse_missing(data)
        except ValueError as error:
            causes.append(f"{error} --fill-missing gives them their column's median.")
    # A Gaussian collapses on a feature of zeros and ones.
    use_text = tags.estimator_type != "density_estimator"
    if not (use_text or data.train.X.shape[1]):
        causes.append("A mixture needs numeric columns, and the table has none.")
    with _collecting(causes):
        steps: dict[str, Any] = {"never_dates": never_dates, "date_order": date_order}
        preparation = io.Preparation.learn(data, scale=scale, fill=fill, use_text=use_text, **steps)
    if causes:
        raise ValueError("\n".join(causes))
    print_notes(preparation.notes(data.train))
    if data.train.text and not use_text:
        print_notes([f"These columns hold text: {quoted(data.train.text)}. They are left out."])
    if scale in ("standard", "range") and data.train.X.shape[1] and preparation.offsets is None:
        print_notes(["The features are scaled but not shifted, so that they stay sparse."])
    return preparation


def _identifier_notes(
    data: Dataset, preparation: "io.Preparation", chosen: Collection[str]
) -> list[str]:
    if is_streamed(data.train):
        data = replace(data, train=io.take_rows(data.train, data.train.X.spans[0]))
    used = set(preparation.column_names).difference(chosen)
    if not (names := quoted(one for one in io.identifiers(data, counters=True) if one in used)):
        return []
    return [
        f"These columns look like identifiers, from which a model learns only its own rows: "
        f"{names}. Leave them out with --ignore, or add --auto."
    ]


def _rows_for_cluster(estimator: Any, X: Any, y: Any, client: Any) -> Any:
    """A Dask array, if the estimator fits by blocks of rows. Class pairs spread by themselves."""
    if isinstance(estimator, svm.LinearSVC | svm.NystroemMachine | mixture.GaussianMixture):
        return as_dask_array(X, client)
    if not (isinstance(estimator, svm.OneVsOneClassifier) and len(np.unique(np.asarray(y))) > 2):
        print_notes(["This fit cannot be divided, so it runs here and not on the cluster."])
    return X


def _unit_notes(
    data: Dataset, estimator: Any, given: dict[str, Any], *, is_scaled: bool, is_tuned: bool
) -> list[str]:
    """An SVM's defaults suit features and targets of about unit size."""
    from sklearn.base import is_regressor

    if is_streamed(data.train) or io.is_mixture(estimator):
        return []
    notes = [] if is_scaled else _feature_notes(data)
    has_defaults = is_regressor(estimator) and not is_tuned
    return notes + (_target_notes(data, estimator, given) if has_defaults else [])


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
    is_squared = given.get("loss", "").startswith("squared") or isinstance(
        estimator, svm.NystroemSVR
    )
    if "C" not in given and not is_squared and deviation > _LARGEST_DEVIATION_OVER_C * estimator.C:
        return [f"{start} C may fit too loosely. Try --C {float(f'{deviation:.0e}'):g}."]
    epsilon = getattr(estimator, "epsilon", 0)
    if "epsilon" not in given and 0 < deviation < _LEAST_DEVIATION_OVER_EPSILON * epsilon:
        return [f"{start} ε ignores much of it. Try --epsilon {deviation / 10:.1g}."]
    return []
