import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import zoom
from sklearn.datasets import load_digits

SCRIPT = Path(__file__).parents[2] / "examples" / "svm_head_mnist.py"


@pytest.mark.skipif(not find_spec("torch"), reason="torch is not installed")
def test_both_heads_learn_a_few_enlarged_digits(tmp_path):
    digits = load_digits()
    X, y = zoom(15 * digits.images[:700], (1, 3.5, 3.5), order=1).astype(np.uint8), digits.target
    path = tmp_path / "digits.npz"
    np.savez(path, Xtrain=X[:500], ytrain=y[:500], Xtest=X[500:], ytest=y[500:700])
    command = [sys.executable, SCRIPT, path, "--epochs", "20"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    accuracies = dict(re.findall(r"(\S.*?) +test accuracy ([\d.]+)%", printed))
    assert list(accuracies) == ["SVM head", "Cross-entropy"]
    assert min(map(float, accuracies.values())) > 70
