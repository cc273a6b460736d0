"""Chooses the format from the file's name, and writes the file."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from hingemix.io._atomic import write_file
from hingemix.io._export.libsvm import libsvm_lines
from hingemix.io._export.parts import Parts
from hingemix.io._table.prepared import PreparedModel


class Exported(NamedTuple):
    format: str
    model: str
    n_features: int
    #: The names of the features in order; none, unless the model was fitted to a table.
    features: list[str]
    outputs: list[str]
    notes: list[str]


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
