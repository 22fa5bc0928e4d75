"""A node's prior, as draws and as a density. Draws run along the last axis."""

from collections.abc import Iterator

import numpy as np

from bayesbn.arrays import Array
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.priors import Positive, log_student


def positives(node: Regression, parameters: Parameters) -> Iterator[tuple[str, Positive, Array]]:
    """Yield the positive parameters, as views, each after its entry of `Priors` and its prior."""
    yield "group_sd", node.priors.group_sd, parameters.group_sd
    for slot, own in node.scale_slots.items():
        yield slot, getattr(node.priors, slot), parameters.scales[:, own]
    for j, (name, prior) in enumerate(zip(node.response.aux_names, node.aux_priors, strict=True)):
        yield name, prior, parameters.aux[:, :, j]


def draw(node: Regression, n: int, rng: np.random.Generator) -> Parameters:
    """Draw a node's parameters from their prior."""
    draws, hierarchy = Parameters.zeros(node, n), node.hierarchy
    for _, prior, values in positives(node, draws):
        values[:] = prior.draw(rng, values.shape)
    z = rng.standard_normal((node.n_units, *draws.coefficients.shape[1:]))
    for columns, nu in node.heavy_tails:
        z[:, :, columns] /= np.sqrt(rng.chisquare(nu, (node.n_units, 1, 1, n)) / nu)
    top = node.coefficient_prior[0][..., None] + node.coefficient_scales(draws.scales) * z
    draws.coefficients[:] = draws.top[:] = top
    if hierarchy.correlated:
        draws.factor[:] = hierarchy.draw_factor(n, rng)
    z = rng.standard_normal((node.n_groups, node.n_predictors, node.n_random, n))
    draws.coefficients[:, :, : node.n_random] += hierarchy.effects(z, draws.group_sd, draws.factor)
    return draws


def _total(terms: Array) -> Array:
    return terms.sum(axis=tuple(range(terms.ndim - 1)))


def _log_coefficients(node: Regression, draws: Parameters, chosen: Array) -> Array:
    """Give the log-prior of the coefficients in some whole terms, which a mask of columns marks."""
    scales = node.coefficient_scales(draws.scales)
    squares = ((draws.top - node.coefficient_prior[0][..., None]) / scales) ** 2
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
    return total + node.hierarchy.log_correlation(draws.factor)


def log_given_scales(node: Regression, draws: Parameters) -> Array:
    """Give the rest of the log-prior: that of what has a learned scale, given the correlations."""
    hierarchy = node.hierarchy
    own = hierarchy.scores(draws.effects(node), draws.group_sd, draws.factor)
    groups = _total(own**2 / 2 + np.log(draws.group_sd[hierarchy.term_of]))
    return _log_coefficients(node, draws, node.scale_of >= 0) - groups
