"""Support vector machines: estimators, formulations, solvers and certificates."""
