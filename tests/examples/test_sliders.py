"""The page with sliders, on a few frames, in Chromium with the network turned off."""

import itertools
import re
import shutil

import pytest
from sklearn import mixture, svm

from docs._site import sliders

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
if not CHROMIUM:
    pytest.skip("Chromium is not installed", allow_module_level=True)
playwright = pytest.importorskip("playwright.sync_api")

CS, GAMMAS = (0.1, 10), (0.3, 3, 50)


def move(panel, label, position):
    """As a user would, with the keyboard."""
    slider = panel.get_by_role("slider", name=label, exact=True)
    for key in ["Home", *["ArrowRight"] * position]:
        slider.press(key)
    return float(slider.locator("..").locator("b").inner_text())


def shown(panel):
    """The picture, once the browser has decoded it, and the numbers below it."""
    picture = panel.locator("img")
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 500
    numbers = re.findall(r"-?\d+(?:\.\d+)?", panel.locator("output").inner_text())
    return picture.get_attribute("src"), [float(number) for number in numbers]


def check_svm(panel):
    (X, y), pictures = sliders.moons(), set()
    for (row, C), (column, gamma) in itertools.product(enumerate(CS), enumerate(GAMMAS)):
        assert (move(panel, "C", row), move(panel, "γ", column)) == (C, gamma)
        picture, (n_support, accuracy, *_) = shown(panel)
        peer = svm.SVC(C=C, gamma=gamma).fit(X, y)
        assert abs(n_support - len(peer.support_)) <= 1
        assert abs(accuracy - 100 * peer.score(X, y)) <= 1
        pictures.add(picture)
    assert len(pictures) == len(CS) * len(GAMMAS)


def check_em(panel):
    X, pictures = sliders.three_clusters(), set()
    for step in 1, 2:
        assert move(panel, "Step", step) == step
        picture, (likelihood, *_) = shown(panel)
        peer = mixture.GaussianMixture(3, max_iter=step, tol=0, **sliders.POOR_START).fit(X)
        assert likelihood == pytest.approx(peer.score(X), abs=1e-3)
        pictures.add(picture)
    assert len(pictures) == 2


def check_bagging(panel):
    assert move(panel, "Members", 0) == 1
    first, (bias_of_one, variance_of_one) = shown(panel)
    assert move(panel, "Members", 1) == 10
    second, (bias, variance) = shown(panel)
    assert first != second
    assert variance < 0.7 * variance_of_one
    assert bias == pytest.approx(bias_of_one, abs=0.01)


# One test, so that parallel workers do not each draw the frames and start a browser.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_each_slider_shows_the_frame_of_its_value(tmp_path):
    panels = {
        "svm": sliders.svm_panel(CS, GAMMAS),
        "em": sliders.em_panel(last_step=2),
        "bagging": sliders.bagging_panel((1, 10), n_rounds=20),
    }
    file = tmp_path / "sliders.html"
    file.write_text(sliders.page(panels), encoding="utf-8")
    requests, errors = [], []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(file.as_uri())
        check_svm(page.locator("#svm-panel"))
        check_em(page.locator("#em-panel"))
        check_bagging(page.locator("#bagging-panel"))
    assert not errors
    assert requests == [file.as_uri()]
