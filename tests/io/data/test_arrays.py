"""MATLAB, NumPy and IDX files."""

import gzip
import io
import struct
import zipfile

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

from hingemix.io._data import Layout, read_data, read_for_model, refuse_missing, require_target

rng = np.random.default_rng(0)
A, B, C = (rng.integers(0, 256, (n, 6), dtype=np.uint8) for n in (12, 4, 5))
a, b, c = (np.arange(n) % 3 for n in (12, 4, 5))


def save_v73(path, variables):
    def put(group, name, value):
        if isinstance(value, dict):
            inner = group.create_group(name)
            for field in value:
                put(inner, field, value[field])
        elif value.dtype.kind == "U":
            padded = np.strings.ljust(value, np.strings.str_len(value).max())
            codes = np.atleast_1d(padded)[..., None].view("u4").astype("u2")
            group.create_dataset(name, data=codes.T).attrs["MATLAB_class"] = np.bytes_("char")
        elif value.dtype == object:
            items = group.file.require_group("#refs#")
            keys = [f"{name}{k}" for k in range(len(value))]
            for key, item in zip(keys, value, strict=True):
                put(items, key, np.asarray(item))
            cell = group.create_dataset(
                name, data=[[items[k].ref] for k in keys], dtype=h5py.ref_dtype
            )
            cell.attrs["MATLAB_class"] = np.bytes_("cell")
        else:
            dataset = group.create_dataset(name, data=np.atleast_2d(value).T)
            dataset.attrs["MATLAB_class"] = np.bytes_(value.dtype.name.replace("float64", "double"))

    with h5py.File(path, "w", userblock_size=512) as file:
        for name in variables:
            put(file, name, variables[name])
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "v4.mat": lambda path, variables: savemat(path, variables, format="4"),
    "v5.mat": savemat,
    "v7.mat": lambda path, variables: savemat(path, variables, do_compression=True),
    "v73.mat": save_v73,
    "x.npz": lambda path, variables: np.savez_compressed(path, **variables),
}


@pytest.fixture
def write(tmp_path):
    def write(variables, name="v7.mat"):
        WRITERS[name](tmp_path / name, variables)
        return tmp_path / name

    return write


def assert_splits(data, *expected):
    assert len(data.splits) == len(expected)
    for split, (X, y) in zip(data.splits.values(), expected, strict=True):
        assert_array_equal(split.X, X, strict=True)
        assert_array_equal(split.y, y)
        assert split.X.flags.c_contiguous


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_every_version_in_both_orientations(write, name, turn):
    variables = {"Xtrain": turn(A), "ytrain": a * 1.0, "Xtest": turn(C), "ytest": c * 1.0}
    data = read_data(write(variables, name))
    assert_splits(data, (A, a), (C, c))
    assert data.validation is None
    assert data.train.y.dtype == np.int64


@pytest.mark.parametrize(
    "names",
    [
        "Xtrain ytrain Xval yval Xtest ytest",
        "train_data train_labels valid_data valid_labels test_data test_labels",
        "trainImages trainLabels validationImages validationLabels testImages testLabels",
        "xTr yTr xVa yVa xTe yTe",
        "X y X_cv y_cv X_test y_test",
        "XTRAIN YTRAIN XDEV YDEV XTEST YTEST",
        "train train_targets valid valid_targets test test_targets",
        "training_set training_set_labels val_set val_set_labels test_set test_set_labels",
    ],
)
def test_names_that_courses_use(write, names):
    variables = dict(zip(names.split(), (A, a, B, b, C, c), strict=True))
    assert_splits(read_data(write(variables)), (A, a), (B, b), (C, c))


@pytest.mark.parametrize("name", ["v7.mat", "v73.mat"])
def test_a_struct_for_each_split_with_stacked_images(write, name):
    def part(X, y):
        return {"images": X.reshape(-1, 2, 3).transpose(1, 2, 0), "labels": y}

    data = read_data(write({"training": part(A, a), "test": part(C, c)}, name))
    assert_splits(data, (A, a), (C, c))
    assert data.image_shape == (2, 3)


def test_a_set_vector_gives_the_splits_unless_ignored(write):
    X, y, marks = np.vstack([C, A, B]), np.r_[c, a, b], np.repeat([3, 1, 2], [5, 12, 4])
    path = write({"data": {"x": X, "y": y, "set": marks}})
    assert_splits(read_data(path), (A, a), (B, b), (C, c))
    assert_splits(read_data(path, ignore="data.set"), (X, y))


def test_a_matrix_for_each_class(write):
    data = read_data(write({"train10": B, "train2": A, "test2": C, "test10": B}))
    train, test = np.repeat([2, 10], [12, 4]), np.repeat([2, 10], [5, 4])
    assert_splits(data, (np.vstack([A, B]), train), (np.vstack([C, B]), test))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.eye(3)[a], a),
        (2 * np.eye(3)[a].T - 1, a),
        (np.array(["cat", "horse"] * 6), ["cat", "horse"] * 6),
        (np.array(["cat", "horse"] * 6, object), ["cat", "horse"] * 6),
        (a + 0.5, a + 0.5),
    ],
)
def test_kinds_of_labels(write, stored, expected):
    assert_splits(read_data(write({"X": A, "Y": stored})), (A, expected))


def cell_array(*items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


@pytest.mark.parametrize("name", ["v7.mat", "v73.mat"])
@pytest.mark.parametrize("labels", [list("gb" * 6), ["cat", "horse"] * 6, list("éγ" * 6)])
def test_characters_are_labels_in_every_version(write, name, labels):
    y = np.array(labels)
    for variables in (
        {"X": A, "y": y},
        {"X": A, "y": y.astype(object)},
        {"data": {"x": A, "y": y}},
        {"data": cell_array(A, y)},
    ):
        assert_splits(read_data(write(variables, name)), (A, labels))


def test_unused_v73_variables_cannot_spoil_the_file(write):
    pages = np.array([["ab", "cd"], ["ef", "gh"]])
    variables = {"data": {"x": A, "y": a, "pages": pages}, "p": pages, "q": cell_array(pages, a)}
    path = write(variables, "v73.mat")
    assert_splits(read_data(path), (A, a))
    with pytest.raises(ValueError, match="more than 2 dimensions"):
        read_data(path, target="q{2}")
    with h5py.File(path, "r+") as file:
        file.create_dataset("vast", (2**24, 2**24), "f8", chunks=(8, 8))
    assert_splits(read_data(path, ignore="vast"), (A, a))
    assert_splits(read_data(path, features="data.x"), (A, a))


def test_a_sparse_v73_matrix(write):
    path, matrix = write({"y": a}, "v73.mat"), sparse.csc_matrix(A * (A > 99) * 1.0)
    with h5py.File(path, "r+") as file:
        group = file.create_group("X")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(len(A)))
        group["data"], group["ir"], group["jc"] = matrix.data, matrix.indices, matrix.indptr
    assert_array_equal(read_data(path).train.X.toarray(), matrix.toarray())


def test_sparse_matrices_stay_sparse(write, tmp_path):
    sparse.save_npz(tmp_path / "s.npz", sparse.csc_matrix(A))
    for path in tmp_path / "s.npz", write({"fea": sparse.csc_matrix(A.T * 1.0), "gnd": a}):
        X = read_data(path).train.X
        assert X.format == "csr"
        assert_array_equal(X.toarray(), A)


def test_ambiguous_variables_are_listed_and_options_settle_them(write):
    path = write({"p": A, "q": C, "u": a, "v": c})
    with pytest.raises(ValueError, match=r"'p' \(12 × 6, uint8\).*--features \(features="):
        read_data(path)
    assert_splits(read_data(path, features="p,q", target=["u", "v"]), (A, a), (C, c))
    assert_splits(read_data(path, features="p"), (A, a))
    with pytest.raises(ValueError, match="no variable 'w'"):
        read_data(path, features="p", target="w")


def test_a_square_matrix_needs_its_orientation(write):
    path = write({"X": A[:6], "y": a[:6]})
    with pytest.raises(ValueError, match="--samples-in"):
        read_data(path)
    assert_splits(read_data(path, samples_in="columns"), (A[:6].T, a[:6]))


def test_labels_can_be_declined_or_absent(write):
    assert_splits(read_data(write({"X": A.T, "y": a}), target=False), (A, None))
    with pytest.raises(ValueError, match=r"no labels.*Not used: 'id'.*--target"):
        require_target(read_data(write({"X": A, "id": np.arange(12)})))


def test_one_sample_for_a_model(write):
    assert_splits(read_for_model(write({"X": A[:1]}), Layout(6)), (A[:1], None))
    with pytest.raises(ValueError, match="6 numeric features, but the model has 7"):
        read_for_model(write({"X": A}), Layout(7))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"X": A, "y": a[:-1]}, "Unequal lengths: 'y' has 11 labels"),
        ({"Xtrain": A, "ytrain": a, "Xtest": C[:, :4], "ytest": c}, "numbers of features"),
        ({"X": A, "y": np.where(a, 1, np.nan)}, "NaN or infinity as the label of sample 1"),
        ({"X": np.where(A[2, 1] == A, np.inf, A), "y": a}, "infinite value in column"),
        ({"X": A * 1j, "y": a}, "no matrix of real numbers"),
        ({"X": A, "y": a, "labels": a}, "could hold the labels"),
        ({"X": A, "y": A}, "a vector or one-hot"),
    ],
)
def test_refusals(write, variables, cause):
    with pytest.raises(ValueError, match=cause):
        read_data(write(variables))


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_matrix])
def test_nan_is_kept_until_a_command_refuses_it(write, store):
    X = A * 1.0
    X[2, 4] = np.nan
    with pytest.raises(ValueError, match="first in sample 3, in column '5'"):
        refuse_missing(read_data(write({"X": store(X), "y": a})))


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_never_read_wrongly(write, name):
    path = write({"y": a * 1.0, "X": A}, name)
    whole = path.read_bytes()
    for length in range(0, len(whole), max(1, len(whole) // 60)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"truncated|empty|no matrix"):
            read_data(path)


def test_damage_to_any_byte_of_a_matlab_file_is_survived(write):
    X = sparse.csc_matrix(np.eye(3, 2))
    path = write({"X": X, "s": {"y": a[:3], "note": np.array(["p", "q"], object)}}, "v5.mat")
    whole, refused = path.read_bytes(), 0
    for position in range(128, len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x48]) + whole[position + 1 :])
        try:
            assert read_data(path).train.X.nnz <= 2
        except ValueError:
            refused += 1
    assert refused > len(whole) / 3


def test_absurd_sizes_are_refused(write, tmp_path):
    v4 = write({"X": A}, "v4.mat")
    v4.write_bytes(v4.read_bytes()[:4] + struct.pack("=ii", 2**30, 2**30) + v4.read_bytes()[12:])
    v73 = write({"y": a}, "v73.mat")
    with h5py.File(v73, "r+") as file:
        file.create_dataset("X", (2**24, 2**24), "f8", chunks=(8, 8))
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (2**28, 2**28)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    sparse.save_npz(tmp_path / "s.npz", sparse.csc_matrix((2**40, 3)))
    for path in v4, v73, tmp_path / "x.npz", tmp_path / "s.npz":
        with pytest.raises(ValueError, match=r"claims|truncated or damaged"):
            read_data(path)


def test_objects_are_not_unpickled(write):
    path = write({"X": A, "y": a, "info": np.array([{"k": 1}])}, "x.npz")
    assert_splits(read_data(path), (A, a))
    with pytest.raises(ValueError, match="'info' is not an array of real numbers"):
        read_data(path, features="info")


def idx(array, code=8):
    return (
        bytes([0, 0, code, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + (array.tobytes())
    )


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(A.reshape(-1, 2, 3))))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx(a.astype("u1")))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(idx(C.reshape(-1, 2, 3)))
    (tmp_path / "t10k-labels-idx1-int").write_bytes(idx(c.astype(">i4"), 0x0C))
    (tmp_path / "README").write_text("digits")
    return tmp_path


def test_an_idx_folder_or_its_files(folder):
    data = read_data(folder)
    assert_splits(data, (A, a), (C, c))
    assert data.image_shape == (2, 3)
    pair = read_data(folder / "t10k-images-idx3-ubyte", test=folder / "train-images-idx3-ubyte.gz")
    assert_splits(pair, (C, c), (A, a))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (idx(C)[:-1], "truncated: 29 of 30 bytes"),
        (idx(C)[:7], "header is truncated"),
        (idx(C) + b"x", "more data follows"),
        (gzip.compress(idx(C), mtime=0)[:-6], "compressed data is truncated"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "the limit is the memory"),
        (b"<html>", "header is missing"),
        (idx(B.reshape(-1, 2, 3)), "Unequal lengths"),
    ],
)
def test_damaged_idx(folder, content, cause):
    (folder / "t10k-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_data(folder)
