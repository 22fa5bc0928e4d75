"""What a fit records so that it can be repeated and written up."""

import platform
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from bayesbn.seeds import Seed

# Each look-up searches the disk, and a search for interactions makes many fits.
_version = cache(metadata.version)


def provenance(engine: str, random_seed: Seed = None) -> dict[str, Any]:
    """Give the seed, if it is a number, and the versions of all that the draws depend on."""
    libraries = ["bayesbn", "nutpie", "numba", "numpy", *["pymc"] * (engine != "bayesbn")]
    versions = {name: _version(name) for name in libraries}
    return {
        "random_seed": int(random_seed) if isinstance(random_seed, int | np.integer) else None,
        "versions": {"Python": platform.python_version()} | versions,
    }
