"""Measures and draws the figure of docs/scaling-out.md: python -m benchmarks.accuracy_and_time"""

import io
from pathlib import Path
from statistics import fmean
from time import perf_counter

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks import datasets
from hingemix import SVC, NystroemSVC
from hingemix.io._atomic import write_file

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "accuracy-and-time.svg"
N_ROWS = 300_000
#: By title: the data and their γ.
TABLES = {"Flights": (datasets.flights, 0.5), "Noisy rows": (datasets.noisy_rows, 1 / 18)}
#: By legend: the sizes, and a function from a size and γ to a model and its number of rows.
METHODS = {
    "SVC on a sample, by rows": ((5000, 20_000, 60_000), lambda n, gamma: (SVC(gamma=gamma), n)),
    "NystroemSVC, by centres": (
        (100, 300, 1000, 3000),
        lambda n, gamma: (NystroemSVC(n, gamma=gamma), N_ROWS),
    ),
    "scikit-learn's boosted trees, by trees": (
        (30, 100, 500),
        lambda n, gamma: (HistGradientBoostingClassifier(max_iter=n, random_state=0), N_ROWS),
    ),
}


def measure(title: str) -> dict[str, list[tuple[int, float, float]]]:
    """For each method and size: the size, the seconds of one fit and the test accuracy."""
    load, gamma = TABLES[title]
    X, y, X_test, y_test = load(N_ROWS)
    results: dict[str, list] = {name: [] for name in METHODS}
    for name, (sizes, make) in METHODS.items():
        # The first fit also imports and starts what the method needs.
        make(10, gamma)[0].fit(X[:1000], y[:1000])
        for size in sizes:
            (model, n_rows), started = make(size, gamma), perf_counter()
            model.fit(X[:n_rows], y[:n_rows])
            seconds = perf_counter() - started
            # Boosting stops early once more trees do not help.
            size = model.n_iter_ if isinstance(model, HistGradientBoostingClassifier) else size
            results[name].append((size, seconds, model.score(X_test, y_test)))
            print(title, name, *results[name][-1], flush=True)
    return results


def draw(results: dict[str, dict[str, list]]) -> str:
    figure = Figure(figsize=(9, 3.9), layout="constrained")
    styles = [("#7a7a7a", "s"), ("#2a6fb0", "o"), ("#c2571a", "^")]
    for ax, (title, methods) in zip(figure.subplots(1, 2), results.items(), strict=True):
        # The higher of the two SVMs' lines has its labels above it, and the others below.
        higher = max(list(methods)[:2], key=lambda name: fmean(one[2] for one in methods[name]))
        for (name, points), (colour, marker) in zip(methods.items(), styles, strict=True):
            _, seconds, accuracies = zip(*points, strict=True)
            ax.plot(seconds, accuracies, color=colour, marker=marker, label=name)
            text = {"textcoords": "offset points", "fontsize": 8, "color": colour}
            for size, *place in points:
                offset, side = ((-3, 5), "right") if name == higher else ((4, -11), "left")
                ax.annotate(f"{size:,}", place, offset, ha=side, **text)
        ax.set(title=title, xscale="log", xlabel="Seconds to fit", ylabel="Test accuracy")
        ax.margins(0.12)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    picture = io.StringIO()
    with mpl.rc_context({"svg.hashsalt": "hingemix", "svg.fonttype": "none"}):
        figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return picture.getvalue()


if __name__ == "__main__":
    write_file(PICTURE, draw({title: measure(title) for title in TABLES}))
