"""Saves and loads models. See docs/model-format.md for the format and its promises.

A command saves a model together with its columns, and reads any model file, like this::

    preparation = Preparation.learn(dataset)
    estimator.fit(preparation.apply(dataset.train))
    save(PreparedModel(estimator, preparation), path)

    model = read_model(path)  # with .estimator and .preparation
"""

from hingemix.io._models.files import load, model_bytes, read_model, save
from hingemix.io._models.preparation import Preparation, PreparedModel

__all__ = ["Preparation", "PreparedModel", "load", "model_bytes", "read_model", "save"]
