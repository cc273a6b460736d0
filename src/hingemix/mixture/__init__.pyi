from ._clustering import Clustering as Clustering
from ._clustering import find_clusters as find_clusters
from ._distribution import COVARIANCE_TYPES as COVARIANCE_TYPES
from ._estimator import GaussianMixture as GaussianMixture
from ._families import CODES as CODES
from ._families import SCIKIT_LEARN_CODES as SCIKIT_LEARN_CODES
from ._families import Family as Family
from ._inputs import attribute_shape as attribute_shape
from ._inputs import from_attribute as from_attribute
from ._layouts import as_matrices as as_matrices
from ._layouts import diagonals as diagonals
from ._mixture import Mixture as Mixture
from ._search import GaussianMixtureSearch as GaussianMixtureSearch

__all__ = ["GaussianMixture", "GaussianMixtureSearch"]
