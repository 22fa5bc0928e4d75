"""``python -m bayesbn``."""

from bayesbn.presentation.cli import main

main()
