"""The README's chart, drawn from the table in docs/performance.md."""

import io
import re

import matplotlib as mpl
from matplotlib.figure import Figure

# For each workload, the labels of its first rows.
HEADLINES = {
    "V1": "Everyday SVC or SVR|Everyday, linear kernel|Everyday OneClassSVM",
    "V1-C100": "Everyday SVC or SVR, C = 100",
    "V2": "Everyday LinearSVC or LinearSVR|Everyday GaussianMixture",
    "V3": "Everyday prediction, 2,000 rows|Everyday prediction, one row",
    "K1": "RBF SVC, all of MNIST",
    "K2": "RBF SVC, float32, 2 GB cache",
    "K3": "RBF SVC, a9a",
    "K5": "RBF SVC, prediction",
    "L1": "LinearSVC, Fashion-MNIST",
    "P1": "Pegasos, 200 epochs",
    "G1": "Gaussian mixture, one EM step",
    "G3": "Mixture search by BIC",
    "E1": "20 bagged SVMs",
    "E2": "Grid search over C and γ",
}


def draw_chart(rows: dict[str, list[str]], level: str) -> str:
    """An SVG with a bar for each headline that has a speed-up."""
    labels, ratios, notes = [], [], []
    for name, names in HEADLINES.items():
        for label, line in zip(names.split("|"), rows.get(name, []), strict=False):
            ours, peers, ratio = (cell.strip() for cell in re.split(r"(?<!\\)\|", line)[3:6])
            if ratio:
                labels.append(label)
                ratios.append(float(ratio.removesuffix("×")))
                peer = peers.partition(";")[0].replace("`", "")
                notes.append(f"{ratio} ({ours}; {peer})")
    figure = Figure(figsize=(9, 0.33 * len(labels) + 0.9), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(labels, [ratio - 1 for ratio in ratios], 0.65, left=1, color="#2a6fb0")
    ax.bar_label(bars, notes, padding=5, fontsize=8.5)
    ax.set(xscale="log", xlim=(1, 40 * max(ratios, default=1)))
    ax.set_xlabel(
        f"Times faster than the fastest peer, on two cores with {level.upper()}", loc="left"
    )
    ax.set_xticks([1, 3, 10, 30, 100], ["1×", "3×", "10×", "30×", "100×"])
    ax.minorticks_off()
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    picture = io.StringIO()
    with mpl.rc_context({"svg.hashsalt": "hingemix", "svg.fonttype": "none"}):
        figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return picture.getvalue()
