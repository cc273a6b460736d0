"""Kernel machines on centres, whose fits are passes over the rows."""

from hingemix.svm._nystroem.estimators import NystroemMachine, NystroemSVC, NystroemSVR

__all__ = ["NystroemMachine", "NystroemSVC", "NystroemSVR"]
