"""Users' random seeds."""

import numpy as np

from bayesbn.errors import require_count

type Seed = int | np.random.Generator | None


def make_rng(seed: Seed) -> np.random.Generator:
    """Start a random generator from a user's seed."""
    if not isinstance(seed, np.random.Generator | None):
        require_count("random_seed", seed, least=0)
    return np.random.default_rng(seed)
