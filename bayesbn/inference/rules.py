"""Ever finer rules for an expectation over independent standard normal variables."""

from functools import cache

import numpy as np
from scipy.special import log_softmax, ndtri, roots_hermitenorm

from bayesbn.arrays import Array, all_codes

_HERMITE = (3, 5, 8, 12, 20, 32)
# An even grid beats Gauss-Hermite once the integrand has a step, such as a steep logit.
_GRID = (45, 65, 91, 129, 181, 257, 513, 1025, 2049)
_REACH, _CORNER = 8.0, 7.0
_MOST_POINTS = 70_000
_MOST_PRODUCT_DIMENSIONS = 4
_SOBOL_POWERS = range(8, 16)


def n_levels(dimensions: int) -> int:
    """Count the rules on offer."""
    if dimensions > _MOST_PRODUCT_DIMENSIONS:
        return len(_SOBOL_POWERS)
    return sum(n**dimensions <= _MOST_POINTS for n in _HERMITE + _GRID) if dimensions else 1


@cache
def rule(dimensions: int, level: int) -> tuple[Array, Array]:
    """Give the (dimension, point) nodes and the log-weights of a rule."""
    if dimensions > _MOST_PRODUCT_DIMENSIONS:
        from scipy.stats import qmc

        # Each level is scrambled afresh, so that two levels differ by their real error.
        cube = qmc.Sobol(dimensions, bits=52, rng=level).random_base2(_SOBOL_POWERS[level])
        return ndtri(cube).T, np.full(len(cube), -np.log(len(cube)))
    if level < len(_HERMITE):
        nodes, weights = roots_hermitenorm(_HERMITE[level])
        log_weights = np.log(weights)
    else:
        nodes = np.linspace(-_REACH, _REACH, _GRID[level - len(_HERMITE)])
        log_weights = -0.5 * nodes**2
    picks = all_codes([len(nodes)] * dimensions)
    if dimensions > 1:
        # The corners of a product rule weigh nothing, and are most of its points.
        picks = picks[(nodes[picks] ** 2).sum(axis=1) < _CORNER**2]
    return nodes[picks].T, log_softmax(log_weights[picks].sum(axis=1))
