from ._bagging import BaggingClassifier as BaggingClassifier
from ._bagging import BaggingRegressor as BaggingRegressor
from ._bagging_curve import BaggingCurve as BaggingCurve
from ._bagging_curve import bagging_curve as bagging_curve
from ._bagging_curve import usual_sizes as usual_sizes
from ._bias_variance import bias_variance as bias_variance
from ._decomposition import BiasVariance as BiasVariance
from ._decomposition import Terms as Terms
from ._members import OneClassMember as OneClassMember
from ._members import predicting_output as predicting_output

__all__ = ["BaggingClassifier", "BaggingRegressor", "bagging_curve", "bias_variance"]
