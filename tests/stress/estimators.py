"""Every estimator with settings drawn at random, and plain checks that a fitted one is right."""

from itertools import combinations

import numpy as np
from scipy import sparse, special, stats
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.mixture import BayesianGaussianMixture

import hingemix as hm
from tests.stress.seeded import pick

_FAMILIES = ("full", "tied", "diag", "spherical", "EII", "VEI", "EVI", "VEE", "EVE", "VVE", "VEV")
METHODS = ("predict", "decision_function", "predict_proba", "score_samples", "transform")


def _kernel(rng):
    return {
        "kernel": pick(rng, "rbf", "rbf", "linear", "poly", "sigmoid"),
        "degree": pick(rng, 1, 2, 3),
        "coef0": pick(rng, 0.0, 1.0),
        "cache_size": pick(rng, 200, 0.02),
    }


def _linear_classifier(rng):
    penalty, loss = pick(rng, ("l2", "hinge"), ("l2", "squared_hinge"), ("l1", "squared_hinge"))
    return hm.LinearSVC(penalty, loss, fit_intercept=pick(rng, True, True, False))


def _bagged(kind, *members):
    def make(rng):
        member = ESTIMATORS[pick(rng, *members)](rng)
        return kind(member, 3, max_features=pick(rng, 1.0, 1.0, 0.7), random_state=0)

    return make


ESTIMATORS = {
    "PegasosClassifier": lambda rng: hm.PegasosClassifier(
        np.pi / 100, epochs=3, average=pick(rng, True, False), random_state=0
    ),
    "LinearSVC": _linear_classifier,
    "LinearSVR": lambda rng: hm.LinearSVR(
        epsilon=pick(rng, 0.0, 0.1), loss=pick(rng, "", "squared_") + "epsilon_insensitive"
    ),
    "SVC": lambda rng: hm.SVC(
        loss=pick(rng, "hinge", "squared_hinge"),
        probability=pick(rng, False, False, True),
        decision_function_shape="ovo",
        random_state=0,
        **_kernel(rng),
    ),
    "NuSVC": lambda rng: hm.NuSVC(decision_function_shape="ovo", **_kernel(rng)),
    "SVR": lambda rng: hm.SVR(**_kernel(rng)),
    "NuSVR": lambda rng: hm.NuSVR(**_kernel(rng)),
    "OneClassSVM": lambda rng: hm.OneClassSVM(**_kernel(rng)),
    "SVCCV": lambda rng: hm.SVCCV(
        [0.3, 3], ["scale"], cv=2, decision_function_shape="ovo", **_kernel(rng)
    ),
    "PolynomialKernelMap": lambda rng: hm.PolynomialKernelMap(
        pick(rng, 1, 2), coef0=pick(rng, 0.0, 1.0)
    ),
    "GaussianMixture": lambda rng: hm.GaussianMixture(
        pick(rng, 1, 2, 3),
        covariance_type=pick(rng, *_FAMILIES),
        init_params=pick(rng, "kmeans", "k-means++", "random", "random_from_data"),
        reg_covar=0.01,
        max_iter=20,
        random_state=0,
    ),
    "BayesianGaussianMixture": lambda rng: hm.BayesianGaussianMixture(
        pick(rng, 1, 2, 3),
        covariance_type=pick(rng, "full", "tied", "diag", "spherical"),
        weight_concentration_prior_type=pick(rng, "dirichlet_process", "dirichlet_distribution"),
        reg_covar=0.01,
        max_iter=20,
        random_state=0,
    ),
    "GaussianMixtureSearch": lambda rng: hm.GaussianMixtureSearch(
        [1, 2], ["EII", pick(rng, *_FAMILIES[5:])], max_iter=20, random_state=0
    ),
    "BaggingClassifier": _bagged(hm.BaggingClassifier, "SVC", "LinearSVC", "PegasosClassifier"),
    "BaggingRegressor": _bagged(hm.BaggingRegressor, "SVR", "LinearSVR"),
}


def targets(rng, model, n_rows):
    if is_classifier(model):
        return rng.permutation(n_rows) % min(pick(rng, 2, 2, 3, 5), max(2, n_rows // 2))
    return rng.normal(size=n_rows) if is_regressor(model) else None


def answers(model, X):
    return {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}


def dense(array):
    return array.toarray() if sparse.issparse(array) else np.asarray(array)


def plain_scores(model, X):
    """The model's scores of float64 rows from its public attributes, and their scale."""
    if isinstance(model, hm.GaussianMixture):
        scores = _log_densities(model, X)
        return scores, np.abs(scores).max()
    if isinstance(model, hm.BayesianGaussianMixture):
        peer = BayesianGaussianMixture()
        vars(peer).update(vars(model))
        vars(peer).pop("feature_names_in_", None)
        scores = peer.score_samples(X)
        return scores, np.abs(scores).max()
    if hasattr(model, "support_"):
        basis, weights = _kernel_values(model, X), _pair_weights(model)
    else:
        basis, weights = X, np.atleast_2d(dense(model.coef_))
    scale = (np.abs(basis) @ np.abs(weights.T) + np.abs(model.intercept_)).max()
    return basis @ weights.T + model.intercept_, scale


def _kernel_values(model, X):
    if not len(model.support_):
        return np.empty((len(X), 0))
    settings = {"gamma": model._gamma, "degree": model.degree, "coef0": model.coef0}
    vectors = dense(model.support_vectors_)
    return pairwise_kernels(X, vectors, model.kernel, filter_params=True, **settings)


def _pair_weights(model):
    coefficients = dense(model.dual_coef_)
    if len(coefficients) == 1:
        return coefficients
    owner = np.repeat(np.arange(len(model.n_support_)), model.n_support_)
    pairs = combinations(range(len(model.n_support_)), 2)
    return np.array(
        [coefficients[j - 1] * (owner == i) + coefficients[i] * (owner == j) for i, j in pairs]
    )


def _log_densities(model, X):
    covariances = model.covariances_.astype(np.float64)
    if model.covariance_type == "tied":
        covariances = [covariances] * model.n_components
    components = zip(model.weights_, model.means_, covariances, strict=True)
    terms = [np.log(w) + stats.multivariate_normal(m, c).logpdf(X) for w, m, c in components]
    return special.logsumexp(terms, axis=0)
