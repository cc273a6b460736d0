"""The ``hingemix`` command, with a file for each subcommand.

``--help`` loads every command's file. So these files import scikit-learn, the solvers and
matplotlib only inside functions, or through the packages' lazy names.
"""

from hingemix.cli._app import main

__all__ = ["main"]
