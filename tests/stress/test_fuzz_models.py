"""A model file that was changed, and given a right checksum, is refused or safe to use."""

import warnings
from contextlib import suppress
from copy import deepcopy

import numpy as np

from hingemix.cli._show import summarise, summary_facts
from hingemix.io import TableModel
from hingemix.io._export import export_model
from hingemix.io._models import files, load, read_model
from tests.io.models.test_damage import split
from tests.io.models.test_stored_files import CURRENT, rows_for
from tests.io.models.zoo import X, outputs
from tests.stress.seeded import pick
from tests.stress.test_fuzz_arrays import share_read

_ODDITIES = (
    *(None, True, False, -1, 0, 1, 2, 2**31, 2**70, 0.5, 1e300, 1e-320, [], {}, [[]], [None]),
    *("", "linear", "poly", "precomputed", "tied", "VVV", "ovo", "SVC", "LinearSVR", "cuda"),
    *({"float": "nan"}, {"float": "inf"}, {"range": [0, 2**40, 1]}, {"dict": []}, {"tuple": []}),
)


def places(node):
    """Every (container, key) in a document."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def change_document(rng, document):
    every = list(places(document))
    (node, key), (other, other_key) = pick(rng, *every), pick(rng, *every)
    if rng.random() < 0.1:
        del node[key]
    else:
        node[key] = deepcopy(other[other_key] if rng.random() < 0.3 else pick(rng, *_ODDITIES))


def change_tensor(rng, array):
    array = np.atleast_1d(array)
    if not array.size or rng.random() < 0.4:
        options = array[1:], array[:0], array[::-1], array.T, array.astype(pick(rng, *"ilfdB?"))
        return pick(rng, *options).copy()
    limits = np.iinfo if array.dtype.kind in "iu" else np.finfo
    values = (0, 1) if array.dtype == bool else (0, 1, 2, 29, limits(array.dtype).max)
    array = array.copy()
    array.flat[pick(rng, slice(None), rng.integers(array.size))] = pick(rng, *values)
    return array


def check_model_file(rng, name, folder):
    source, path = pick(rng, *sorted(CURRENT.glob("*.hmx"))), folder / "suspect.hmx"
    document, tensors = split(source.read_bytes())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(pick(rng, 1, 1, 1, 2, 3)):
            if tensors and rng.random() < 0.35:
                key = pick(rng, *sorted(tensors))
                tensors[key] = change_tensor(rng, tensors[key])
            else:
                change_document(rng, document)
        path.write_bytes(files.pack(document, tensors))
        try:
            model = load(path)
        except ValueError as error:
            assert "suspect.hmx" in str(error)
            return None
        # A change can strip a model of its preparation, and leave a sound estimator.
        rows = rows_for(source.stem)
        rows = rows if isinstance(model, TableModel) else getattr(rows, "X", rows)
        with suppress(ValueError):
            assert all(len(one) == len(X) for one in outputs(model, rows).values())
        with suppress(ValueError):
            summary_facts(summarise(read_model(path)))
        with suppress(ValueError):
            export_model(read_model(path), folder / pick(rng, "out.model", "out.onnx"))
    return model


def test_model_files(tmp_path):
    assert 0 < share_read(500, check_model_file, "model", tmp_path) < 1
