"""Gaussian mixtures: the estimator, the EM loop, covariance families and the search."""
