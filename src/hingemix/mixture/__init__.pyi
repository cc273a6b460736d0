from ._bayesian import BayesianGaussianMixture as BayesianGaussianMixture
from ._clustering import Clustering as Clustering
from ._clustering import Statistic as Statistic
from ._clustering import find_clusters as find_clusters
from ._clustering import profile_clusters as profile_clusters
from ._distribution import Scorer as Scorer
from ._em_pass import whiten as whiten
from ._estimator import GaussianMixture as GaussianMixture
from ._families import CODES as CODES
from ._families import COVARIANCE_TYPES as COVARIANCE_TYPES
from ._families import Family as Family
from ._parameters import SCIKIT_LEARN_CODES as SCIKIT_LEARN_CODES
from ._parameters import Mixture as Mixture
from ._parameters import attribute_shape as attribute_shape
from ._parameters import read_mixture as read_mixture
from ._search import GaussianMixtureSearch as GaussianMixtureSearch
from ._sources import Rows as Rows
from ._sources import is_native as is_native
from ._variational import read_posterior as read_posterior

__all__ = ["BayesianGaussianMixture", "GaussianMixture", "GaussianMixtureSearch"]
