"""Gaussian mixtures against scikit-learn, and the search against R's mclust."""

import shutil
import subprocess
import tempfile
import warnings
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from benchmarks import datasets
from benchmarks.measure import best_time
from benchmarks.workload import Peer, Row, Timed, Unavailable, expect, workload
from hingemix import BayesianGaussianMixture, GaussianMixture, GaussianMixtureSearch

ITERATIONS = 4
MCLUST = """
if (!suppressMessages(require(mclust))) quit(status = 3)
X <- as.matrix(read.table(commandArgs(TRUE)[1]))
set.seed(0)
seconds <- system.time(fit <- Mclust(X, verbose = FALSE))[["elapsed"]]
cat(seconds, -fit$bic)
"""


def log_likelihood(model, X):
    """The mean over the rows, from the parameters alone and in float64."""
    n_components, d = model.means_.shape
    covariances = model.covariances_.astype(np.float64)
    if model.covariance_type in ("diag", "spherical"):
        covariances = covariances.reshape(n_components, -1, 1) * np.eye(d)
    covariances = np.broadcast_to(covariances, (n_components, d, d))
    joint = [
        np.log(weight) + multivariate_normal(mean, covariance).logpdf(X)
        for weight, mean, covariance in zip(model.weights_, model.means_, covariances, strict=True)
    ]
    return logsumexp(joint, axis=0).mean()


def check_likelihood(X, slack):
    def check(ours, peers):
        some = X[:: 1 + len(X) // 20_000]
        value = log_likelihood(ours, some)
        expect(abs(value - ours.score(some)) < 1e-3, "score differs from the likelihood")
        quality = f"log-likelihood {value:.3f}"
        for peer in peers.values():
            theirs = log_likelihood(peer, some)
            expect(value >= theirs - slack, f"log-likelihood {value:g} against {theirs:g}")
            quality += f" (peer {theirs:.3f})"
        return quality

    return check


def blobs(n_rows, d, n_components, dtype):
    """Overlapping round clusters."""
    random = np.random.default_rng(0)
    centres = 2 * random.normal(size=(n_components, d))
    rows = centres[random.integers(n_components, size=n_rows)] + random.normal(size=(n_rows, d))
    return rows.astype(dtype)


@cache
def fashion_components():
    X = datasets.fashion().over_255(np.float32).X
    X -= X.mean(axis=0)
    return X @ np.linalg.eigh(X.T @ X)[1][:, :-301:-1]


def memory_limit(X, n_components):
    """Some copies of the parameters and a sample of the rows, however many rows there are."""
    return 16e6 + 8 * X.shape[1] * (24 * n_components * X.shape[1] + 4 * 8192)


def iteration_row(work, X, n_components, covariance_type="full", reg_covar=1e-6):
    """Both sides take the same few iterations from the same k-means start."""
    settings = {"n_components": n_components, "covariance_type": covariance_type}
    settings["reg_covar"] = reg_covar
    start = GaussianMixture(**settings, max_iter=0, random_state=0).fit(X)
    weights = start.weights_.astype(np.float64)
    settings |= {"weights_init": (weights / weights.sum()).astype(X.dtype), "tol": 0}
    settings |= {"means_init": start.means_, "precisions_init": start.precisions_}

    def per_iteration(estimator, n_passes):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            started = perf_counter()
            model = estimator(**settings, max_iter=ITERATIONS).fit(X)
            return Timed((perf_counter() - started) / n_passes, model)

    return Row(
        f"EM iteration, {covariance_type}, {work}, {n_components} components, {X.dtype}",
        ours=lambda: per_iteration(GaussianMixture, ITERATIONS),
        # Its fit ends with one more E-step, which is counted in its favour as a whole iteration.
        peers=[
            Peer("scikit-learn", lambda: per_iteration(mixture.GaussianMixture, ITERATIONS + 1))
        ],
        check=check_likelihood(X, slack=1e-3),
        memory_limit=memory_limit(X, n_components),
    )


def fit_row(work, X, n_components, covariance_type="full"):
    """With defaults. The starts may differ, and so may the local optima."""
    settings = {"covariance_type": covariance_type, "random_state": 0}
    return Row(
        f"`GaussianMixture`, whole fit, {covariance_type}, {work}, {n_components} components",
        ours=lambda: GaussianMixture(n_components, **settings).fit(X),
        peers=[
            Peer("scikit-learn", lambda: mixture.GaussianMixture(n_components, **settings).fit(X))
        ],
        check=check_likelihood(X, slack=0.02 * X.shape[1]),
        memory_limit=memory_limit(X, n_components),
    )


def variational_row(work, X, n_components=10, n_iterations=100):
    """Whole fits of a fixed length. Each side makes its own start, so the optima may differ."""
    settings = {"n_components": n_components, "max_iter": n_iterations, "tol": 0, "random_state": 0}

    def fit(estimator):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return estimator(**settings).fit(X)

    def check(ours, peers):
        expect(ours.n_iter_ == n_iterations, f"it took {ours.n_iter_} iterations")
        value = log_likelihood(ours, X)
        # A lower bound on the predictive density, and a close one after so many rows.
        expect(0 < value - ours.score(X) < 0.01, "score differs from the likelihood")
        quality = f"log-likelihood {value:.3f}, bound {ours.lower_bound_ / len(X):.3f} a row"
        for peer in peers.values():
            theirs, bound = log_likelihood(peer, X), peer.lower_bound_ / len(X)
            expect(value >= theirs - 2e-3, f"log-likelihood {value:g} against {theirs:g}")
            expect(ours.lower_bound_ / len(X) >= bound - 2e-3, "the bound is below the peer's")
            quality += f" (peer {theirs:.3f}, {bound:.3f})"
        return quality

    return Row(
        f"`BayesianGaussianMixture`, {work}, {n_components} components, {n_iterations} iterations",
        ours=lambda: fit(BayesianGaussianMixture),
        peers=[Peer("scikit-learn", lambda: fit(mixture.BayesianGaussianMixture))],
        check=check,
        memory_limit=memory_limit(X, n_components),
    )


def mclust(X):
    if not (rscript := shutil.which("Rscript")):
        raise Unavailable("install Debian's r-cran-mclust")
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "search.R"), Path(folder, "rows.txt")
        script.write_text(MCLUST)
        np.savetxt(table, X)
        done = subprocess.run([rscript, script, table], capture_output=True, text=True, check=False)
    if done.returncode == 3:
        raise Unavailable("install Debian's r-cran-mclust")
    done.check_returncode()
    return Timed(*map(float, done.stdout.split()))


def search_row(work, X, peers):
    def check(ours, answers):
        model = ours.best_estimator_
        bic = -2 * len(X) * log_likelihood(model, X) + model.n_parameters_ * np.log(len(X))
        expect(abs(bic - ours.best_score_) < 0.01, "the reported BIC is not the model's")
        # The channels hold whole numbers.
        expect(np.linalg.eigvalsh(model.covariances_).min() > 0.1, "a component is degenerate")
        quality = f"{model.covariance_type}, {model.n_components}: BIC {bic:.0f}"
        for theirs in answers.values():
            expect(bic <= theirs, f"BIC {bic:.0f} against {theirs:.0f}")
            quality += f" (peer {theirs:.0f})"
        return quality

    work = f"BIC search, 14 families × 1–9, cytometry, {work}"
    return Row(work, lambda: GaussianMixtureSearch(random_state=0).fit(X), peers, check, 32e6)


@workload("G1")
def many_rows():
    for dtype in (np.float32, np.float64):
        yield iteration_row("2²⁰ × 8", blobs(2**20, 8, 16, dtype), 16)


@workload("G2")
def fifty_features():
    X = fashion_components()[:, :50].copy()
    for covariance_type in ("full", "tied", "diag"):
        yield iteration_row("Fashion's first 50 principal components", X, 32, covariance_type)


@workload("G3")
def search():
    X = datasets.cytometry()[::32].copy()
    yield search_row("every 32nd row", X, [Peer("mclust", lambda: mclust(X))])


@workload("G4")
def whole_fits():
    yield fit_row("2¹⁸ × 8 in float64", blobs(2**18, 8, 16, np.float64), 16)
    X = fashion_components()[:, :50].copy()
    for covariance_type in ("tied", "diag"):
        yield fit_row("Fashion's first 50 principal components", X, 32, covariance_type)
    yield search_row("all 319,396 rows", datasets.cytometry(), [])


@workload("G5")
def other_widths():
    yield iteration_row("2²⁰ × 1", blobs(2**20, 1, 4, np.float64), 4)
    for covariance_type in ("full", "tied", "diag"):
        work = "Fashion's first 300 principal components"
        # Within one kind of garment these are nearly dependent, and components would collapse.
        yield iteration_row(work, fashion_components(), 8, covariance_type, reg_covar=1e-3)


@workload("G6")
def growth_with_rows():
    X = blobs(10 * 2**20, 8, 16, np.float32)
    large, small = iteration_row("10 × 2²⁰ × 8", X, 16), iteration_row("", X[: 2**20], 16)

    def check(ours, peers):
        growth = best_time(large.ours).seconds / best_time(small.ours).seconds
        expect(growth < 20, f"ten times the rows took {growth:.0f} times as long")
        return f"{growth:.1f} times as long as 2²⁰ rows"

    yield Row(large.work, large.ours, [], check, large.memory_limit)


@workload("B1")
def variational_bayes():
    for d in (1, 8):
        yield variational_row(f"100,000 × {d}", blobs(100_000, d, 5, np.float64))


@workload("S1-mixture")
def iris():
    yield fit_row("iris", load_iris().data, 3)
