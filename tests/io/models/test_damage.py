"""A file is refused by name, or gives a model that is safe to use."""

import json
from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import safetensors.numpy

import hingemix as hm
from hingemix.io._models import files, model_bytes
from tests.io.models.zoo import SIGNS, ZOO, X, fitted


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "suspect.hmx"


def split(content):
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    document = json.loads(header["__metadata__"]["hingemix"])
    del document["sha256"]
    return document, safetensors.numpy.load(content)


@cache
def original(name):
    model, rows = fitted(name)
    return split(model_bytes(model)), rows


def parts(name):
    """A model's document and tensors, to be changed."""
    return deepcopy(original(name)[0])


def load(path, document, tensors):
    """With a right checksum, as a faulty or hostile program would write it."""
    path.write_bytes(files.pack(document, tensors))
    return hm.load(path)


def test_every_changed_byte_and_every_cut_is_refused(path):
    content = model_bytes(fitted("linear_svr")[0])
    for k in range(len(content)):
        flipped = content[:k] + bytes([content[k] ^ 1 << k % 8]) + content[k + 1 :]
        for damaged in flipped, content[:k]:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"suspect\.hmx"):
                hm.load(path)


@pytest.mark.parametrize(
    "content",
    [b"", b"a,b\n1,2\n" * 9, b"\xff" * 8 + b"{}", safetensors.numpy.save({"a": np.ones(2)})],
)
def test_other_files_are_not_models(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"suspect\.hmx is not a hingemix model file"):
        hm.load(path)


def test_a_newer_file_is_refused_by_its_version(path):
    document, tensors = parts("svc")
    with pytest.raises(ValueError, match=r"suspect\.hmx has format version 99, from a newer"):
        load(path, document | {"format": 99}, tensors)


def test_a_file_beyond_memory_is_refused_before_it_is_read(path, monkeypatch):
    hm.save(fitted("svc")[0], path)
    monkeypatch.setattr(files, "_COPIES_IN_MEMORY", 10**12)
    with pytest.raises(ValueError, match="the limit is the memory"):
        hm.load(path)


@pytest.mark.parametrize(
    ("name", "tensor", "value", "cause"),
    [
        ("svc", "_pool_rows", 10**6, "_pool_rows holds 1e.06"),
        ("svc", "_pool_rows", -1, "_pool_rows holds -1"),
        ("svc", "support_", 30, "support_ holds 30"),
        ("svc", "n_support_", 0, "does not add up"),
        ("svc_precomputed", "_pool", 30, "_pool holds 30"),
        ("svc_sparse", "_pool.indices", 3, "indices holds 3"),
        ("svc_sparse", "_pool.indptr", 10**6, "indptr does not rise"),
        ("svc_sparse", "classes_", 9, "not in order"),
        ("svc", "_pool", np.inf, "_pool holds NaN or infinity"),
        ("pegasos", "_sums", np.nan, "_sums holds NaN"),
        ("mixture", "precisions_cholesky_", 0, "not positive"),
        ("mixture", "weights_", 0, "does not add up"),
        ("bagged_rare_class", "estimators_features_[0]", 3, "holds 3"),
    ],
)
def test_values_out_of_range(name, tensor, value, cause, path):
    document, tensors = parts(name)
    tensors[f"model.{tensor}"].flat[0] = value
    with pytest.raises(ValueError, match=rf"suspect\.hmx is damaged: .*{cause}"):
        load(path, document, tensors)


@pytest.mark.parametrize("name", ZOO)
def test_the_type_and_rank_of_every_array_is_checked(name, path):
    document, tensors = parts(name)
    for key, array in tensors.items():
        changes = [array[..., None]] + [np.ones_like(array, np.float16)] * ("classes_" not in key)
        for changed in changes:
            with pytest.raises(ValueError, match="is damaged"):
                load(path, document, tensors | {key: changed})


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"estimator": {"class": "load", "parameters": {}}}, "unknown class 'load'"),
        ({"foreign": {"class": "GridSearchCV", "state": {"dict": []}}}, "unknown class"),
        ({"pickle": "gASV"}, "unknown kind 'pickle'"),
        ({"array": {"dtype": "U99999999", "shape": [9], "items": ["a"] * 9}}, "limit of 256 MiB"),
        ({"dict": {"range": [0, 2**40, 1]}}, "limit of 256 MiB"),
        ({"array": {"dtype": "V8", "shape": [0], "items": []}}, "unknown type"),
    ],
)
def test_a_file_can_name_nothing_but_data(value, cause, path):
    document, tensors = parts("svc")
    document["model"]["estimator"]["parameters"]["class_weight"] = value
    with pytest.raises(ValueError, match=cause):
        load(path, document, tensors)


def test_a_file_cannot_replace_a_method(path):
    document, tensors = parts("svc")
    document["model"]["estimator"]["fitted"]["predict"] = 1
    with pytest.raises(ValueError, match="'predict' is not in the format"):
        load(path, document, tensors)


def test_a_random_generator_cannot_read_beyond_its_buffer(path):
    model = hm.SVC(random_state=np.random.RandomState(0)).fit(X, SIGNS)
    document, tensors = split(model_bytes(model))
    document = json.loads(json.dumps(document).replace('"pos", 624', '"pos", 99999999'))
    with pytest.raises(ValueError, match="position is out of range"):
        load(path, document, tensors)
