"""``python -m hingemix`` is the ``hingemix`` command."""

from hingemix.cli import main

if __name__ == "__main__":
    main()
