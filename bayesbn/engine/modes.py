"""Climbing to the posterior's modes.

A *guide* is the same rows with some hidden values filled in. Climbing it first picks a mode.
"""

from collections.abc import Callable, Sequence

import numpy as np
import scipy

from bayesbn.arrays import Array
from bayesbn.engine.components import start_at_components
from bayesbn.engine.coordinates.curvature import Probe
from bayesbn.engine.coordinates.density import Density, fit_quadratics
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.prior import positives
from bayesbn.model.regression import Regression

_SCATTERED_STARTS = 10

# A log-density with its gradient.
type Function = Callable[[Array], tuple[float, Array]]


def plain_density(likelihood: Likelihood) -> Density:
    """Give the non-centred density, which knows nothing of the data's curvature."""
    layout = likelihood.layout
    theta = np.zeros(layout.size)
    for node, at in zip(layout.nodes, layout.positions, strict=True):
        theta[at.coefficients] = node.coefficient_prior[0]
        for variation in at.groups:
            theta[variation.shape] = 0.5
        for _, prior, positions in positives(node, at):
            theta[positions] = prior.typical
    unknown = np.zeros(layout.n_unknown), np.ones(layout.n_unknown)
    flat = fit_quadratics(Probe(likelihood, np.zeros_like, np.zeros(0), theta[None], 0))
    return Density(likelihood, flat, unknown, {})


def latent_nodes(likelihood: Likelihood) -> list[Regression]:
    """Give the discrete latent nodes that the rows are summed over, children before parents."""
    nodes, summed = likelihood.layout.nodes, likelihood.cases.hidden.any(axis=0)
    found = (nodes[n] for n in nodes[0].schema.order[::-1] if summed[n])
    return [node for node in found if node.variable.latent and node.variable.discrete]


def find_modes(
    density: Density, rng: np.random.Generator, scatter: bool, guides: Sequence[Likelihood | None]
) -> list[Array]:
    """Climb a plain density by each guide, with ``scatter`` from random starts; highest first."""
    origin, free = _origin(density, rng)
    modes = [
        _follow(density, guide, origin + free * rng.normal(0, 0.5 * scatter, len(free)), free)
        for guide in guides
        for _ in range(_SCATTERED_STARTS if scatter else 1)
    ]
    return [x for _, x in sorted(modes, key=lambda mode: -mode[0])]


def mode_heights(
    likelihood: Likelihood, guides: Sequence[Likelihood], rng: np.random.Generator
) -> list[float]:
    """Give the log-density, up to one constant, at the mode that each guide leads to."""
    density = plain_density(likelihood)
    origin, free = _origin(density, rng)
    modes = (_follow(density, guide, origin, free)[1] for guide in guides)
    return [climb(density, x, free, steps=2000)[0] for x in modes]


def _origin(density: Density, rng: np.random.Generator) -> tuple[Array, Array]:
    """Give a point to climb from, and the coordinates to move."""
    x = density.start + rng.standard_normal(density.size) * density.is_unknown
    if any(node.response.standard for node in density.layout.nodes):
        x = density.plain_coordinates(
            start_at_components(density.likelihood, density.values(x), rng)
        )
    return x, ~density.is_scale & density.climbable


def _follow(
    density: Density, guide: Likelihood | None, start: Array, free: Array
) -> tuple[float, Array]:
    if guide is not None:
        start = climb(plain_density(guide), start, free)[1]
    return climb(density, start, free)


def climb(density: Density, start: Array, free: Array, steps: int = 150) -> tuple[float, Array]:
    """Move some coordinates towards a mode."""
    return maximise(density.function(), start, free, steps)


def maximise(function: Function, start: Array, free: Array, steps: int) -> tuple[float, Array]:
    """Move some coordinates towards a function's maximum, and give its value there."""
    x = start.copy()

    def loss(values: Array) -> tuple[float, Array]:
        x[free] = values
        value, grad = function(x)
        fine = np.isfinite(value) and np.isfinite(grad).all()
        return (-value, -grad[free]) if fine else (1e100, 0 * values)

    options = {"maxiter": steps, "gtol": 1e-2, "ftol": 1e-12}
    result = scipy.optimize.minimize(
        loss, start[free], jac=True, method="L-BFGS-B", options=options
    )
    x[free] = result.x
    return -result.fun, x
