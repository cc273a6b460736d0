from ._certificate import Certificate as Certificate
from ._certificate import worst_certificate as worst_certificate
from ._certify import certify as certify
from ._kernel import SVC as SVC
from ._kernel import SVR as SVR
from ._kernel import NuSVC as NuSVC
from ._kernel import NuSVR as NuSVR
from ._kernel import OneClassSVM as OneClassSVM
from ._kernel.base import KernelMachine as KernelMachine
from ._kernel.base import decide_together as decide_together
from ._kernel.base import fit_together as fit_together
from ._kernel.batch import OFFSET as OFFSET
from ._kernel.batch import SLOPE as SLOPE
from ._kernel.batch import STOP as STOP
from ._kernel.classifiers import OneVsOneClassifier as OneVsOneClassifier
from ._kernel.classifiers import may_follow_probabilities as may_follow_probabilities
from ._kernel.kernels import KERNELS as KERNELS
from ._kernel.kernels import Kernel as Kernel
from ._kernel.model import MAX_CLASSES as MAX_CLASSES
from ._kernel.model import KernelModel as KernelModel
from ._kernel.model import OneVsOneModel as OneVsOneModel
from ._kernel.model import class_pairs as class_pairs
from ._kernel.model import pairs_of_each_class as pairs_of_each_class
from ._kernel.probability import LEAST_PROBABILITY as LEAST_PROBABILITY
from ._kernel.probability import N_FOLDS as N_FOLDS
from ._kernel.probability import fit_sigmoids as fit_sigmoids
from ._kernel.samples import resolve_kernel as resolve_kernel
from ._linear import LinearSVC as LinearSVC
from ._linear import LinearSVR as LinearSVR
from ._linear.base import LinearSVM as LinearSVM
from ._linear.classifier import NO_SCORE as NO_SCORE
from ._nystroem import NystroemMachine as NystroemMachine
from ._nystroem import NystroemSVC as NystroemSVC
from ._nystroem import NystroemSVR as NystroemSVR
from ._pegasos import PegasosClassifier as PegasosClassifier
from ._pegasos import train as train
from ._pegasos.solver import MAX_STEPS as MAX_STEPS
from ._polynomial_map import MAX_DEGREE as MAX_DEGREE
from ._polynomial_map import MAX_OUTPUT_FEATURES as MAX_OUTPUT_FEATURES
from ._polynomial_map import PolynomialKernelMap as PolynomialKernelMap
from ._shapley import Explanation as Explanation
from ._shapley import explain as explain
from ._shapley import explain_groups as explain_groups
from ._tuning import SVCCV as SVCCV
from ._tuning import SVRCV as SVRCV
from ._tuning.search import PreparedFold as PreparedFold
from ._tuning.search import Search as Search
from ._tuning.search import fit_in_prepared_folds as fit_in_prepared_folds
from ._tuning.search import keeping_decisions as keeping_decisions
from ._tuning.warm_starts import WarmStartSearch as WarmStartSearch

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "Certificate",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "NystroemSVC",
    "NystroemSVR",
    "OneClassSVM",
    "PegasosClassifier",
    "PolynomialKernelMap",
    "certify",
    "explain",
    "train",
]
