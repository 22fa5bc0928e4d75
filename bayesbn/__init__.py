"""Fully Bayesian networks: regression nodes, partial pooling, exact handling of gaps, LOO."""

import lazy_loader

from bayesbn.collector import rare_collections

# The names are listed in __init__.pyi. Each is imported on first use, so that a command which
# needs neither PyMC nor Matplotlib does not wait for them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = rare_collections()(__getattr__)
__version__ = "0.1.0"
