"""Learning the coordinates in which to sample: first from a mode, then from a short pilot run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.coordinates.density import Density, fit_quadratics
from bayesbn.engine.coordinates.stretch import fit_stretch
from bayesbn.engine.coordinates.table import is_table, table_maps
from bayesbn.engine.coordinates.warp import fit_warps
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import climb, find_modes, latent_nodes, plain_density
from bayesbn.engine.nuts import run_nuts
from bayesbn.progress import Advance, Report, silent

_PILOT: dict[str, Any] = {"tune": 80, "draws": 40, "chains": 2, "maxdepth": 7}
_MOST_SDS = 10.0

# A well-scaled density, and a function from a seed to a chain's first point.
type Launch = tuple[Density, Callable[[int], Array]]


def warm_up(
    likelihood: Likelihood,
    rng: np.random.Generator,
    cores: int,
    guides: Sequence[Likelihood | None] = (None,),
    advance: Advance = silent,
) -> Launch:
    """Prepare to sample the best mode that the guides lead to; None is the way without a guide."""
    density = plain_density(likelihood)
    return warm_up_at(density, find_modes(density, rng, False, guides)[0], rng, cores, advance)


def warm_up_at(
    density: Density, x: Array, rng: np.random.Generator, cores: int, advance: Advance = silent
) -> Launch:
    """Prepare to sample around a mode of a plain density."""
    latent = bool(latent_nodes(density.likelihood))
    for _ in range(2):
        density = refit(density, x[None], 1)
        x, free = density.start, density.climbable
        # Far from its typical scales a pooled node's map misjudges volumes. Holding its scores at
        # zero while they move keeps a climb from making use of that.
        if (free & ~density.is_pooled).any():
            x = climb(density, x, free & ~density.is_pooled)[1]
        if density.is_pooled.any():
            x = climb(density, x, free & ~density.is_scale)[1]
    draws = x[None]
    # Warps find their own way from the mode, so a network of tables needs no pilot.
    if not only_tables(density.likelihood):
        density = refit(density, draws, 1)
        pilot = _pilot(density, rng, cores, advance("Pilot run"))
        # Chains may label latent states differently, and no one quadratic suits both.
        draws = pilot[0] if latent else pilot.reshape(-1, density.size)
    final = refit(density, draws, 6, rng, cores, advance)
    data = final.likelihood
    if not latent and (data.program.grids or (data.cases.unknown & ~data.unknown).any()):
        # What is integrated out ties the parameters of its readers together.
        free = ~final.is_scale & ~final.is_unknown
        final.stretch = fit_stretch(final.function(), final.start, free)

    def dispersed(seed: int) -> Array:
        chain_rng = np.random.default_rng(seed)
        x = chain_rng.uniform(-2, 2, final.size)
        drawn = final.start + chain_rng.choice(draws) - draws.mean(axis=0)
        x[final.is_scale] = 0.5 * x[final.is_scale] + drawn[final.is_scale]
        return _within_reach(final, x)

    return final, dispersed


def _within_reach(density: Density, x: Array) -> Array:
    """Pull a first point in along coordinates that are far narrower than 1, as under a tight prior.

    The integrator keeps energy so well that a chain from thousands of sds away may not arrive.
    """
    offset, function = x - density.start, density.function()
    squares = np.nan_to_num(np.abs(offset * (function(x)[1] - function(density.start)[1])))
    return density.start + offset * _MOST_SDS / np.sqrt(squares).clip(min=_MOST_SDS)


def only_tables(likelihood: Likelihood) -> bool:
    """Tell whether every modelled node is a table, and none is latent."""
    nodes = (node for node in likelihood.layout.nodes if node.n_free)
    return all(map(is_table, nodes)) and not latent_nodes(likelihood)


def _pilot(density: Density, rng: np.random.Generator, cores: int, report: Report) -> Array:
    def near_mode(seed: int) -> Array:
        offset = np.random.default_rng(seed).normal(0, 0.3, density.size)
        return _within_reach(density, density.start + offset)

    seed = int(rng.integers(2**63))
    return run_nuts(density, near_mode, seed=seed, cores=cores, report=report, **_PILOT).draws


def refit(
    density: Density,
    points: Array,
    n_curved: int,
    rng: np.random.Generator | None = None,
    cores: int = 1,
    advance: Advance = silent,
) -> Density:
    """Give a density whose coordinates suit some points of another; with ``rng``, warps too."""
    layout = density.layout
    thetas = np.array([density.parameters(x) for x in points])
    probe = density.probe(thetas, n_curved)
    # A table's map suits one labelling of latent states, and would trap a chain that finds another.
    tables = {} if latent_nodes(density.likelihood) else table_maps(probe)
    quadratics = fit_quadratics(probe, flat={node for node, _ in tables})
    if rng:
        tables = fit_warps(tables, probe, rng, cores, advance("Preparing"))
    unknown = thetas[:, layout.first_unknown :]
    scale = unknown.std(axis=0) + 1e-9 if len(points) > 1 else np.ones(layout.n_unknown)
    return Density(density.likelihood, quadratics, (unknown.mean(axis=0), scale), tables)
