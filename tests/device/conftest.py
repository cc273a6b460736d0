import sys

import pytest


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    threads = module.get_num_threads()
    # Its threads spin, which makes small operations crawl when tests run side by side.
    module.set_num_threads(1)
    yield module
    module.set_num_threads(threads)


@pytest.fixture
def card(torch, monkeypatch):
    """Makes "cuda" and "cuda:1" stand for memory that has a card's rules."""
    from tests.device.pretend_card import PretendCard

    return PretendCard(monkeypatch)


@pytest.fixture(params=["cpu", "pretend", "cuda"])
def device(request, torch):
    """Runs the test on PyTorch's CPU device, on the pretend card, and on a real one if any."""
    if request.param == "pretend":
        request.getfixturevalue("card")
        return "cuda:1"
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return request.param


@pytest.fixture
def without_torch(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("hingemix._compute.torch_")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "torch", None)
