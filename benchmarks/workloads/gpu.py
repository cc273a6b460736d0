"""K1, N2 and G2 on a CUDA card, against hingemix's own CPU path. Skipped without a card.

The times include sending the data. They exclude starting CUDA, which a process does once.
"""

import warnings
from importlib import import_module
from importlib.util import find_spec
from time import perf_counter

from sklearn.base import clone

from benchmarks import datasets
from benchmarks.workload import Peer, Row, Timed, Unavailable, expect, workload
from benchmarks.workloads.kernel import first_pair_objective
from benchmarks.workloads.mixture import check_likelihood, fashion_components
from hingemix import SVC, GaussianMixture, NystroemSVC

DEVICE, NATIVE = "cuda", "hingemix on the CPU"
CACHE_SIZE = 2000
ITERATIONS = 20


def card_name():
    if not find_spec("torch") or not (torch := import_module("torch")).cuda.is_available():
        raise Unavailable("PyTorch with a CUDA card")
    SVC(device=DEVICE).fit([[0], [1]], [0, 1])
    return torch.cuda.get_device_name()


def svc_row(work, data, accuracy):
    X, y, X_test, y_test = data
    gamma = 1 / (X.shape[1] * X.var(dtype=float))

    def fit(device):
        return SVC(C=10, gamma=gamma, cache_size=CACHE_SIZE, device=device).fit(X, y)

    def check(ours, answers):
        expect(ours.certificate_.converged, f"stopped: {ours.certificate_}")
        score, objective = 100 * ours.score(X_test, y_test), first_pair_objective(ours, X, y)
        expect(abs(score - accuracy) <= 0.05, f"accuracy {score:.2f}%")
        for native in answers.values():
            best = first_pair_objective(native, X, y)
            expect(objective >= best * (1 - 1e-4), f"objective {objective} against {best}")
        return f"accuracy {score:.2f}%, KKT violation {ours.certificate_.kkt_violation:.1g}"

    return Row(f"`SVC`, {work}", lambda: fit(DEVICE), [Peer(NATIVE, lambda: fit(None))], check)


def iteration_row(work, X, covariance_type):
    """Both sides take the same iterations from the same start."""
    start = GaussianMixture(32, covariance_type=covariance_type, max_iter=0, random_state=0).fit(X)
    weights = start.weights_.astype(float)
    template = clone(start).set_params(weights_init=weights / weights.sum(), tol=0)
    template.set_params(means_init=start.means_, precisions_init=start.precisions_)

    def per_iteration(device):
        model = clone(template).set_params(max_iter=ITERATIONS, device=device)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            started = perf_counter()
            model.fit(X)
            return Timed((perf_counter() - started) / ITERATIONS, model)

    return Row(
        f"EM iteration, {covariance_type}, {work}",
        ours=lambda: per_iteration(DEVICE),
        peers=[Peer(NATIVE, lambda: per_iteration(None))],
        check=check_likelihood(X, slack=1e-3),
    )


@workload("K1-gpu")
def all_images():
    card = card_name()
    yield svc_row(f"MNIST, 60,000 rows, on {card}", datasets.mnist().over_255(), 98.37)
    yield svc_row(f"Fashion, 60,000 rows, on {card}", datasets.fashion().over_255(), 90.02)


@workload("N2-gpu")
def centres():
    work = f"`NystroemSVC`, 3,000 centres, 300,000 noisy rows, on {card_name()}"
    X, y, X_test, y_test = datasets.noisy_rows(300_000)

    def fit(device):
        return NystroemSVC(3000, gamma=1 / 18, device=device).fit(X, y)

    def check(ours, answers):
        expect(ours.certificate_.converged, f"stopped: {ours.certificate_}")
        for native in answers.values():
            best, objective = native.certificate_.primal, ours.certificate_.primal
            expect(abs(objective - best) <= 1e-3 * best, f"objective {objective} against {best}")
        return f"accuracy {ours.score(X_test, y_test):.2%}, {ours.n_iter_[0]} passes"

    yield Row(work, lambda: fit(DEVICE), [Peer(NATIVE, lambda: fit(None))], check)


@workload("G2-gpu")
def fifty_features():
    work = f"Fashion's first 50 principal components, 32 components, float32, on {card_name()}"
    X = fashion_components()[:, :50].copy()
    for covariance_type in ("full", "tied", "diag"):
        yield iteration_row(work, X, covariance_type)
