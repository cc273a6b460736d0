"""Writes models in other programs' formats: ONNX and LIBSVM's text. See docs/export.md."""

from hingemix.io._export.files import Exported, export, export_model

__all__ = ["Exported", "export", "export_model"]
