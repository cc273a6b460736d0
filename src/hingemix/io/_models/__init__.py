"""Saves and loads models. See docs/model-format.md for the format and its promises."""

from hingemix.io._models.files import load, model_bytes, read_model, save

__all__ = ["load", "model_bytes", "read_model", "save"]
