"""A node's prior, as draws and as a density. Draws run along the last axis."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import xlogy

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.model.parameters import Parameters, Variation, shared
from bayesbn.model.regression import Regression
from bayesbn.model.signs import check_latents, orient
from bayesbn.priors import Positive, log_student
from bayesbn.terms.hierarchy import Hierarchy

_MOST_ROUNDS = 200


def positives(node: Regression, parameters: Parameters) -> Iterator[tuple[str, Positive, Array]]:
    """Yield the positive parameters, as views, each after its entry of `Priors` and its prior."""
    for hierarchy, variation in zip(node.hierarchies, parameters.groups, strict=True):
        yield "group_sd", hierarchy.sd_priors[0], variation.sd[:1]
        if len(hierarchy.sd_priors) > 1:
            slot = "deviation_sd" if hierarchy.random == "all" else "group_sd"
            yield slot, hierarchy.sd_priors[1], variation.sd[1:]
    for slot, own in node.scale_slots.items():
        yield slot, getattr(node.priors, slot), parameters.scales[:, own]
    for j, (name, prior) in enumerate(zip(node.response.aux_names, node.aux_priors, strict=True)):
        yield name, prior, parameters.aux[:, :, j]


def draw(node: Regression, n: int, rng: np.random.Generator) -> Parameters:
    """Draw a node's parameters from their prior."""
    draws = Parameters.zeros(node, n)
    for _, prior, values in positives(node, draws):
        values[:] = prior.draw(rng, values.shape)
    z = rng.standard_normal(draws.coefficients.shape)
    for columns, nu in node.heavy_tails:
        z[:, :, columns] /= np.sqrt(rng.chisquare(nu, (node.n_units, 1, 1, n)) / nu)
    draws.coefficients[:] = node.coefficient_prior[0][..., None]
    draws.coefficients += node.coefficient_scales(draws.scales) * z
    for hierarchy, variation in zip(node.hierarchies, draws.groups, strict=True):
        _draw_variation(hierarchy, variation, rng)
    return draws


def draw_all(nodes: Sequence[Regression], n: int, rng: np.random.Generator) -> list[Parameters]:
    """Draw a network's parameters, with the first loading of each continuous latent positive."""

    def fresh(size: int) -> tuple[list[Parameters], Array]:
        found = shared(nodes, lambda node: draw(node, size, rng))
        return found, orient(nodes, found)

    check_latents(nodes)
    draws, allowed = fresh(n)
    for _ in range(_MOST_ROUNDS):
        if not len(gaps := np.flatnonzero(~allowed)):
            return draws
        others, good = fresh(max(n, 100))
        picks = np.flatnonzero(good)[: len(gaps)]
        gaps = gaps[: len(picks)]
        for own, other in zip(draws, others, strict=True):
            for values, new in zip(own.arrays(), other.arrays(), strict=True):
                values[..., gaps] = new[..., picks]
        allowed[gaps] = True
    raise ModelError(
        "The prior seldom makes all first loadings positive at once, so it cannot be drawn from. "
        "Centre the priors of the latent nodes' coefficients on zero, or pool their children."
    )


def _draw_variation(hierarchy: Hierarchy, own: Variation, rng: np.random.Generator) -> None:
    """Fill in all but the sds."""
    structure, low = hierarchy.structure, hierarchy.structure.shape_low
    if hierarchy.correlated:
        own.factor[:] = hierarchy.draw_factor(own.sd.shape[-1], rng)
    if prior := hierarchy.shape_prior:
        own.shape[:] = low + (1 - low) * rng.beta(prior.alpha, prior.beta, own.shape.shape)
    own.between[:] = hierarchy.between_sd[:, None] * rng.standard_normal(own.between.shape)
    z = structure.effects(rng.standard_normal((structure.rank, *own.effects.shape[1:])), own.shape)
    own.effects[:] = hierarchy.effects(z, own.sd, own.factor)
    own.effects[:, :, 0] += hierarchy.expected(own.between)
    if hierarchy.n_aux:
        z = structure.effects(rng.standard_normal((structure.rank, *own.aux.shape[1:])), own.shape)
        own.aux[:] = z * hierarchy.aux_sd(own.sd)


def _total(terms: Array) -> Array:
    return terms.sum(axis=tuple(range(terms.ndim - 1)))


def _log_coefficients(node: Regression, draws: Parameters, chosen: Array) -> Array:
    """Give the log-prior of the coefficients in some whole terms, which a mask of columns marks."""
    scales = node.coefficient_scales(draws.scales)
    squares = ((draws.coefficients - node.coefficient_prior[0][..., None]) / scales) ** 2
    total = -node.n_predictors * _total(np.log(scales[:, :, chosen & (node.scale_of >= 0)]))
    for columns, nu in node.heavy_tails:
        if chosen[columns.start]:
            own = squares[:, :, columns]
            total += _total(log_student(own.sum(axis=(1, 2)), own[0, ..., 0].size, nu)[0])
            own[:] = 0
    return total - _total(squares[:, :, chosen]) / 2


def log_prior(node: Regression, draws: Parameters) -> Array:
    """Give the log-density of a node's top-level priors, up to a constant."""
    total = sum(_total(prior.log_density(values)) for _, prior, values in positives(node, draws))
    total += _log_coefficients(node, draws, node.scale_of < 0)
    for hierarchy, own in zip(node.hierarchies, draws.groups, strict=True):
        total += hierarchy.log_correlation(own.factor)
        total -= _total((own.between / hierarchy.between_sd[:, None]) ** 2) / 2
        if prior := hierarchy.shape_prior:
            total += xlogy(prior.alpha - 1, own.shape[0] - hierarchy.structure.shape_low)
            total += xlogy(prior.beta - 1, 1 - own.shape[0])
    return total


def log_given_scales(node: Regression, draws: Parameters) -> Array:
    """Give the rest of the log-prior: that of what has a learned scale, given the correlations."""
    total = _log_coefficients(node, draws, node.scale_of >= 0)
    for hierarchy, own in zip(node.hierarchies, draws.groups, strict=True):
        structure, sd = hierarchy.structure, own.sd[hierarchy.term_of]
        parts = [(hierarchy.scores(own.deviations(hierarchy), own.sd, own.factor), sd)]
        if hierarchy.n_aux:
            parts.append((own.aux / hierarchy.aux_sd(own.sd), hierarchy.aux_sd(own.sd)))
        for values, sd in parts:
            z = structure.scores(values, own.shape)
            total -= _total(z**2 / 2 + np.log(sd))
            total -= math.prod(z.shape[1:-1]) * structure.log_volume(own.shape)
    return total
