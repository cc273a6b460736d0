"""Chooses the format from the file's name, and writes the file."""

import os
import warnings
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from hingemix.io._atomic import write_file
from hingemix.io._export.libsvm import libsvm_lines
from hingemix.io._export.parts import Parts
from hingemix.io._scikit_learn import from_sklearn, has_counterpart, is_ours
from hingemix.io._table.estimator import TableModel
from hingemix.io._table.preparation import Preparation
from hingemix.io._table.prepared import PreparedModel


class Exported(NamedTuple):
    format: str
    model: str
    n_features: int
    #: The names of the features in order; none, unless the model was fitted to a table.
    features: list[str]
    outputs: list[str]
    notes: list[str]


def export(model: Any, path: str | os.PathLike) -> None:
    """Write a fitted model for other programs to run: as ONNX, or as LIBSVM's text.

    An earlier file at ``path`` stays whole until the new one is on disk.

    Parameters
    ----------
    model : estimator
        An SVM or, for ONNX, a `GaussianMixture`. It may be the best model of a search, be inside a
        `TableModel`, come from `load`, or be scikit-learn's.
    path : str or path-like
        ONNX if it ends in ``.onnx``, which needs the extra ``onnx``. Otherwise LIBSVM's text.

    Raises
    ------
    ValueError
        If the model is not fitted, or the format cannot hold it.

    Warns
    -----
    UserWarning
        If the file needs other input than the model, or gives less.

    See Also
    --------
    save : A file for hingemix itself, which holds any of its models.
    to_sklearn : For tools that convert scikit-learn's classes and pipelines.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from hingemix import SVC, export
    >>> model = SVC().fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    >>> with TemporaryDirectory() as folder:
    ...     export(model, Path(folder, "svm.model"))
    ...     print(Path(folder, "svm.model").read_text().splitlines()[:2])
    ['svm_type c_svc', 'kernel_type rbf']
    """
    prepared = _as_prepared(model)
    exported = export_model(prepared, Path(path))
    if exported.notes:
        listed = f" Features: {exported.features}" if prepared.preparation.categories else ""
        warnings.warn(" ".join(exported.notes) + listed, stacklevel=2)


def _as_prepared(model: Any) -> PreparedModel:
    if isinstance(model, PreparedModel):
        return model
    if not isinstance(model, BaseEstimator):
        raise ValueError(
            f"A {type(model).__name__} is not an estimator. The order is export(model, path)."
        )
    check_is_fitted(model)
    if isinstance(model, TableModel):
        return model._prepared()
    if has_counterpart(model):
        model = from_sklearn(model)
        if getattr(model, "probability", False):
            # The file must predict as scikit-learn does: by votes.
            model._model = replace(model._model, may_follow_probabilities=False)
    elif not is_ours(model):
        raise ValueError(
            "Only single SVMs and GaussianMixture can be exported, and this is a "
            f"{type(model).__name__}. For a pipeline, pass to_sklearn(model) to skl2onnx."
        )
    if callable(getattr(model, "kernel", None)):
        raise ValueError("A callable kernel is code, which cannot be exported.")
    return PreparedModel(model, Preparation.implied_by(model))


def export_model(model: PreparedModel, path: Path) -> Exported:
    """Write ONNX if ``path`` ends in .onnx, and otherwise LIBSVM's text."""
    if path.suffix.lower() == ".hmx":
        raise ValueError(f"{path} would pass for a hingemix model. End it in .onnx or .model.")
    parts, notes = Parts.of(model), []
    if model.preparation.categories:
        notes.append("Text columns must be given as 0/1 features, in the order listed.")
    if any(categories.rare for _, categories in model.preparation.named()):
        notes.append("A feature NAME:rare is 1 for any value that has no feature of its own.")
    if model.calibration is not None or model.residuals is not None:
        lost = "probabilities" if model.residuals is None else "intervals"
        notes.append(f"The file gives the model's predictions, but not its {lost}.")
    if path.suffix.lower() == ".onnx":
        if find_spec("onnx") is None:
            raise ImportError("Writing ONNX needs the onnx package: pip install 'hingemix[onnx]'")
        from hingemix.io._export.onnx import onnx_model

        proto = onnx_model(parts)
        write_file(path, proto.SerializeToString())
        kind, outputs = "ONNX", [output.name for output in proto.graph.output]
    else:
        write_file(path, libsvm_lines(parts))
        kind, outputs = "LIBSVM", []
        if getattr(parts.estimator, "_follows_probabilities", False):
            notes.append("The model predicts by its probabilities: run svm-predict with -b 1.")
    return Exported(kind, parts.name, len(parts.offsets), parts.feature_names, outputs, notes)
