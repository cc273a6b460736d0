from ._clustering import Clustering as Clustering
from ._clustering import find_clusters as find_clusters
from ._estimator import GaussianMixture as GaussianMixture
from ._families import CODES as CODES
from ._families import COVARIANCE_TYPES as COVARIANCE_TYPES
from ._families import Family as Family
from ._parameters import Mixture as Mixture
from ._parameters import attribute_shape as attribute_shape
from ._search import GaussianMixtureSearch as GaussianMixtureSearch

__all__ = ["GaussianMixture", "GaussianMixtureSearch"]
