"""``python -m hingemix`` is the ``hingemix`` command."""

from hingemix.cli._app import main

if __name__ == "__main__":
    main()
