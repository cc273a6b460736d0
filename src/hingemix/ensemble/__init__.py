"""Bagging, and the split of an error into bias and variance."""
