"""Refusals, PyTorch's settings, stored models and the command line."""

import json
import pickle
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from scipy import sparse

import hingemix
from hingemix import SVC, BaggingClassifier, GaussianMixture, certify
from tests.svm.kernel.machines import make_problem

X, y = make_problem("SVC", 1400, 50, n_classes=2)
X = X.astype(np.float32)
both = pytest.mark.parametrize("estimator", [SVC, GaussianMixture])


@both
def test_pytorch_is_missing(without_torch, estimator):
    with pytest.raises(ImportError, match=r"needs PyTorch.*hingemix\[torch\]"):
        estimator(device="cpu").fit(X, y)


@both
@pytest.mark.parametrize("name", ["gpu", "mps", "cuda:", "cuda:-1", "cpu:0", "", 0])
def test_unknown_names(torch, estimator, name):
    with pytest.raises(ValueError, match="device"):
        estimator(device=name).fit(X, y)


@both
def test_absent_cards(card, torch, monkeypatch, estimator):
    with pytest.raises(ValueError, match="'cuda:2' is absent: PyTorch finds 2"):
        estimator(device="cuda:2").fit(X, y)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match=r"'cuda' is absent: PyTorch .* (no GPU|without CUDA)"):
        estimator(device="cuda").fit(X, y)


@both
def test_memory_that_another_process_took(card, estimator):
    card.capacity = X.nbytes * 3 // 2
    with pytest.raises(MemoryError, match="'cuda' ran out of memory"):
        estimator(device="cuda").fit(X, y)


def test_data_too_large_are_refused_before_they_are_sent(card):
    wide = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), y)), shape=(len(y), 10**8))
    with pytest.raises(MemoryError, match="dense matrix the data take 1,120,000 MB"):
        SVC(device="cuda").fit(wide, y)
    assert card.bytes_sent == 0


@pytest.mark.parametrize("kernel", ["precomputed", np.inner])
def test_the_callers_kernels_are_refused(kernel):
    with pytest.raises(ValueError, match="built-in kernels only"):
        SVC(kernel=kernel, device="cpu").fit(X[:50], y[:50])


def test_gaps_and_blocks_are_refused(torch):
    with pytest.raises(ValueError, match="complete rows only"):
        GaussianMixture(device="cpu").fit(np.where(X > 3, np.nan, X))
    with pytest.raises(ValueError, match="takes data in memory"):
        GaussianMixture(device="cpu").fit(pytest.importorskip("dask.array").from_array(X))


@contextmanager
def matmul_precision(torch, name):
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)
    torch.set_float32_matmul_precision(name)
    try:
        chosen = [backend.fp32_precision for backend in backends]
        yield
        assert [backend.fp32_precision for backend in backends] == chosen
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("setting", ["high", "medium", "autocast", "inference"])
def test_the_callers_settings_spoil_nothing_and_stay(torch, device, setting):
    if setting == "autocast":
        context = torch.autocast("cuda" if device == "cuda" else "cpu", torch.bfloat16)
    else:
        is_inference = setting == "inference"
        context = torch.inference_mode() if is_inference else matmul_precision(torch, setting)
    mixture = GaussianMixture(2, random_state=0)
    expected = mixture.fit(X).covariances_
    with context:
        machine = SVC(C=10, tol=1e-4, device=device).fit(X, y)
        mixture.set_params(device=device).fit(X)
    assert certify(machine, X, y).kkt_violation <= 1e-4
    np.testing.assert_allclose(mixture.covariances_, expected, atol=2e-5)


def test_float32_products_are_kept_only_while_they_are_exact(torch, card, monkeypatch):
    from hingemix._compute.torch_device import Device

    device = Device("cuda")
    values = device.upload(np.full((1, 1), 1 + 2.0**-20, np.float32))
    device.product(values, values)
    assert card.products[-1][0] == torch.float32
    with matmul_precision(torch, "high"):
        assert (values @ values).item() == 1
        assert device.product(values, values).item() == 1 + 2.0**-19
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    device.product(values, values)
    assert card.products[-1][0] == torch.float64


WITHOUT_TORCH = """
import pickle, sys
from pathlib import Path

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name="torch")

sys.meta_path.insert(0, Absent())
import hingemix

folder = Path(sys.argv[1])
X, models, expected = pickle.loads((folder / "all.pickle").read_bytes())
for number, (model, labels) in enumerate(zip(models, expected, strict=True)):
    assert (model.predict(X) == labels).all()
    assert (hingemix.load(folder / f"{number}.hmx").predict(X) == labels).all()
print(len(models))
"""


def test_models_need_no_pytorch(torch, tmp_path):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    models = [
        SVC(device=device),
        GaussianMixture(2, covariance_type="tied", random_state=0, device=device),
        BaggingClassifier(SVC(device=device), 2, random_state=0),
    ]
    for number, model in enumerate(models):
        hingemix.save(model.fit(X, y), tmp_path / f"{number}.hmx")
    expected = [model.predict(X[:100]) for model in models]
    (tmp_path / "all.pickle").write_bytes(pickle.dumps((X[:100], models, expected)))
    command = [sys.executable, "-c", WITHOUT_TORCH, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "3", done.stderr


def test_pytorch_is_imported_only_for_a_device():
    script = (
        "import sys, hingemix; X = [[0.0], [1], [3], [5]]; hingemix.SVC().fit(X, [0, 0, 1, 1]); "
        "hingemix.GaussianMixture().fit(X); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def table(tmp_path):
    features, labels = make_problem("SVC", 2400, 2, n_classes=2)
    np.savez(tmp_path / "table.npz", X=features, y=labels)
    return tmp_path / "table.npz"


@pytest.mark.parametrize(
    "command",
    [["fit"], ["fit", "--model", "mixture"], ["cluster", "--components", "2", "--family", "VVV"]],
    ids=" ".join,
)
def test_commands(card, cli, table, tmp_path, command):
    out = tmp_path / ("model.hmx" if command[0] == "fit" else "out")
    refused = cli(*command, table, "--out", out, "--device", "cuda:7")
    assert (refused.code, out.exists()) == (1, False)
    assert "Error: device='cuda:7' is absent" in refused.err
    done = cli(*command, table, "--out", out, "--device", "cuda", "--json")
    assert done.code == 0, done.err
    assert json.loads(done.out)
    assert card.products


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--tune"], "CPU only"), (["--model", "linear-svc"], "takes no --device")],
)
def test_commands_refuse_what_has_no_device(cli, table, tmp_path, options, message):
    refused = cli("fit", table, "--out", tmp_path / "model.hmx", "--device", "cuda", *options)
    assert refused.code == 1
    assert message in refused.err


def test_the_pretend_card_catches_what_the_cpu_device_hides(torch, card):
    place = torch.device("cuda", 1)
    values, index = torch.zeros(3, device=place), torch.arange(3, device=place)
    for fault, message in [
        (lambda: values + torch.zeros(3), "mixes"),
        (lambda: values[np.arange(2)], "mixes"),
        (lambda: (2 * values).numpy(), "not an array"),
        (lambda: values.index_add_(0, index, values + 1), "not deterministic"),
        (lambda: values.index_copy_(0, index // 2, values + 1), "race"),
    ]:
        with pytest.raises(AssertionError, match=message):
            fault()
