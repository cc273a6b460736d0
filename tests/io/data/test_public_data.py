import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import loadmat
from sklearn.datasets import load_digits

from hingemix import read_data


@pytest.mark.parametrize(
    ("name", "sizes", "width", "n_classes", "image_shape"),
    [
        ("mnist", [60000, 10000], 784, 10, (28, 28)),
        ("mat_course/mnist35.mat", [2000, 1902], 784, 2, (28, 28)),
        ("mat_course/mnist_49_3000.mat", [3000], 784, 2, (28, 28)),
        ("mat_course/mnist_train_val_test.mat", [8000, 1000, 1000], 784, 10, (28, 28)),
        ("mat_course/digits-normal.mat", [1000, 500, 500], 784, 10, (28, 28)),
        ("mat_course/usps_2v3_per_class.mat", [600, 600], 256, 2, (16, 16)),
        ("heart_scale/heart_scale", [270], 13, 2, None),
        ("abalone/abalone.trn.bz2", [4177], 8, 28, None),
        ("letter/letter-recognition.data", [20000], 16, 26, None),
        ("magic04/magic04.data", [19020], 10, 2, None),
        ("winequality/winequality-white.csv", [4898], 11, 7, None),
    ],
)
def test_files_that_need_no_option(data_dir, name, sizes, width, n_classes, image_shape):
    data = read_data(data_dir / name)
    assert [split.X.shape for split in data.splits.values()] == [(n, width) for n in sizes]
    assert [len(split.y) for split in data.splits.values()] == sizes
    assert (len(np.unique(data.train.y)), data.image_shape) == (n_classes, image_shape)


def test_values_agree_with_other_readers(data_dir):
    path = data_dir / "mat_course/mnist_49_3000.mat"
    assert_array_equal(read_data(path).train.X, loadmat(path)["x"].T)
    path = data_dir / "faithful/faithful.txt"
    assert_array_equal(read_data(path).train.X, np.loadtxt(path))


def test_penguins_keep_their_missing_cells(data_dir):
    train = read_data(data_dir / "penguins/penguins.csv", target="species").train
    assert (train.X.shape, list(train.text)) == ((344, 5), ["island", "sex"])
    assert np.isnan(train.X).sum() + train.text["sex"].tolist().count(None) == 19


def test_digits_are_embedded_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_array_equal(read_data("digits").train.X, load_digits().data)
    (tmp_path / "digits").write_text("1 1:2\n")
    assert read_data("digits").train.X.shape == (1, 1)
    with pytest.raises(FileNotFoundError, match="no file or folder 'letters'"):
        read_data("letters")
