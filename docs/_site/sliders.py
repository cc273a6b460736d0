"""The panels of sliders.md. hingemix computes and draws every frame; the browser only picks one."""

import base64
import io
import itertools
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import jinja2
import matplotlib.style
import numpy as np
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.tree import DecisionTreeRegressor

from hingemix import SVC, BaggingRegressor, GaussianMixture, bagging_curve, plot

HERE = Path(__file__).parent
TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(HERE), autoescape=True)
SIZE = 7.4, 3.7
POOR_START = {
    "weights_init": np.full(3, 1 / 3),
    "means_init": [[-3.5, 2], [-1.5, 2.5], [-3.5, -2.5]],
    "precisions_init": [2 * np.eye(2)] * 3,
}


@dataclass
class Slider:
    label: str
    values: tuple
    start: int = 0


@dataclass
class Panel:
    sliders: list[Slider]
    #: One for each combination of values. The last slider changes fastest.
    frames: list[dict[str, str]]


def frame(figure, text):
    picture = io.BytesIO()
    figure.savefig(picture, format="webp", dpi=130, pil_kwargs={"quality": 82, "method": 2})
    address = "data:image/webp;base64," + base64.b64encode(picture.getvalue()).decode()
    return {"picture": address, "text": text}


def new_figure(columns, **edges):
    """With fixed edges, the axes stay still from frame to frame."""
    figure = Figure(SIZE, layout="none")
    edges = {"left": 0.09, "right": 0.98, "bottom": 0.13, "top": 0.92, "wspace": 0.3} | edges
    return figure, figure.subplots(1, columns, gridspec_kw=edges)


def moons():
    return make_moons(100, noise=0.25, random_state=0)


def svm_panel(Cs=(0.1, 0.3, 1, 3, 10, 100, 1000), gammas=(0.1, 0.3, 1, 3, 10, 50)):
    X, y = moons()
    new_rows = make_moons(2000, noise=0.25, random_state=1)
    frames = []
    for C, gamma in itertools.product(Cs, gammas):
        model = SVC(C=C, gamma=gamma).fit(X, y)
        figure, ax = new_figure(1, right=0.77, top=0.97)
        plot.decision_boundary(model, X, y, resolution=200, ax=ax)
        text = (
            f"{len(model.support_)} support vectors. Accuracy: {model.score(X, y):.0%} on these "
            f"{len(y)} rows, and {model.score(*new_rows):.1%} on new rows."
        )
        frames.append(frame(figure, text))
    sliders = [Slider("C", Cs, len(Cs) // 2), Slider("γ", gammas, len(gammas) // 3)]
    return Panel(sliders, frames)


def three_clusters():
    covariances = [[[1.6, 1.0], [1.0, 0.9]], [[0.3, 0], [0, 1.2]], [[0.9, -0.4], [-0.4, 0.5]]]
    truth = [0.4, 0.3, 0.3], [[-2, 0.5], [3, 1], [0, -2.2]], covariances
    return GaussianMixture.from_parameters(*truth, random_state=0).sample(400)[0]


def after_steps(X, steps):
    """EM from a poor start, stopped early on purpose."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianMixture(3, max_iter=steps, tol=0, **POOR_START).fit(X)


def em_panel(last_step=12):
    X, steps = three_clusters(), tuple(range(last_step + 1))
    models = [after_steps(X, step) for step in steps]
    scores = [model.score(X) for model in models]
    frames = []
    for step, model in enumerate(models):
        figure, (left, right) = new_figure(2, width_ratios=(3, 2))
        plot.mixture_ellipses(model, X, ax=left)
        left.set(xlim=(-6.5, 5.5), ylim=(-5, 5), xlabel="$x_1$", ylabel="$x_2$")
        # The start is so far below the rest that it would flatten the curve.
        right.plot(steps[1:], scores[1:], color=plot.GREY)
        right.plot([step][:step], [scores[step]][:step], "o", color="black")
        right.set(xlabel="Step", ylabel="Mean log-likelihood", xlim=(0, last_step + 1))
        weights = ", ".join(f"{weight:.2f}" for weight in model.weights_)
        text = f"Mean log-likelihood: {scores[step]:.3f}. Weights: {weights}."
        frames.append(frame(figure, text))
    return Panel([Slider("Step", steps)], frames)


def inputs(rng):
    return rng.uniform(-3, 3, (50, 1))


def targets(X, rng):
    return np.sin(X[:, 0]) + rng.normal(0, 0.3, len(X))


def bagging_panel(sizes=(1, 2, 3, 5, 10, 20, 30), n_rounds=50):
    grid, tree = np.linspace(-3, 3, 300)[:, None], DecisionTreeRegressor()
    curve = bagging_curve(
        tree, inputs, targets, grid, sizes=sizes, n_rounds=n_rounds, random_state=0
    )
    rng = np.random.default_rng(0)
    training_sets = [(X := inputs(rng), targets(X, rng)) for _ in range(6)]
    frames = []
    for size, bias, variance in zip(sizes, curve.bias, curve.variance, strict=True):
        figure, (left, right) = new_figure(2, right=0.77, wspace=0.4, left=0.05)
        for seed, (X, y) in enumerate(training_sets):
            model = BaggingRegressor(tree, size, random_state=seed).fit(X, y)
            left.plot(grid, model.predict(grid), color=plot.BLUE, linewidth=0.7, alpha=0.55)
        left.plot(grid, np.sin(grid), color="black")
        left.set(ylim=(-2, 2), yticks=range(-2, 3), xlabel="$x$", title="Six training sets")
        plot.bias_variance_curve(curve, right)
        right.axvline(size, color=plot.GREY, linewidth=7, alpha=0.25)
        frames.append(frame(figure, f"Bias²: {bias:.3f}. Variance: {variance:.3f}."))
    return Panel([Slider("Members", sizes)], frames)


def panels():
    with matplotlib.style.context(HERE / "figures.mplstyle"):
        return {"svm": svm_panel(), "em": em_panel(), "bagging": bagging_panel()}


def with_panels(markdown, panels):
    """Put each panel in the place of its comment, such as ``<!-- panel: svm -->``."""
    template = TEMPLATES.get_template("panel.html")
    return re.sub(
        r"<!-- panel: (\w+) -->",
        lambda found: template.render(name=found[1], panel=panels[found[1]]),
        markdown,
    )


def page(panels):
    """sliders.md as one HTML file that needs no other."""
    markdown = with_panels((HERE.parent / "sliders.md").read_text(encoding="utf-8"), panels)
    return TEMPLATES.get_template("alone.html").render(body=MarkdownIt().render(markdown))
