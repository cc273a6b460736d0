"""``hingemix export``: a model for other programs to run."""

from pathlib import Path
from typing import Annotated

import typer

from hingemix.cli._options import ModelPath
from hingemix.cli._output import JsonOption, print_facts, print_json, print_notes


def export(
    model_file: ModelPath,
    out: Annotated[
        Path,
        typer.Argument(metavar="OUT", help="ONNX if it ends in .onnx, otherwise LIBSVM's text."),
    ],
    as_json: JsonOption = False,
) -> None:
    """Write an SVM or a mixture as ONNX, or an SVM as a model for LIBSVM's svm-predict.

    The model's scaling is part of the file, so it takes the features as the data file has them.

    Example: hingemix export digits.hmx digits.onnx
    """
    from hingemix.io import export_model, read_model

    model = read_model(model_file)
    if out.exists() and out.samefile(model_file):
        raise ValueError(f"{out} is the model itself. Choose another name for OUT.")
    exported = export_model(model, out)
    print_notes(exported.notes)
    if as_json:
        print_json({"path": str(out), **exported._asdict()})
        return
    names = f": {', '.join(map(repr, exported.features))}" if exported.features else ""
    facts = [
        ("Wrote", f"{out} ({exported.model} as {exported.format})"),
        ("Features", f"{exported.n_features:,}{names}"),
        ("Outputs", ", ".join(exported.outputs)),
    ]
    print_facts([fact for fact in facts if fact[1]])
