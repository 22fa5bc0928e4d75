"""A node's prior."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.spec.priors import Exponential, Gamma, HalfNormal, LogNormal

# Up to constants, which power scaling does not see.
_LOG_DENSITIES: dict[type, Callable[[Any, Array], Array]] = {
    HalfNormal: lambda prior, x: -0.5 * (x / prior.sigma) ** 2,
    LogNormal: lambda prior, x: -0.5 * ((np.log(x) - prior.mu) / prior.sigma) ** 2 - np.log(x),
    Exponential: lambda prior, x: -prior.lam * x,
    Gamma: lambda prior, x: (prior.alpha - 1) * np.log(x) - prior.beta * x,
}


def log_prior(node: Regression, draws: Parameters) -> Array:
    """Give the log-density of a node's top-level priors for each draw, up to a constant.

    Distributions with a learned scale, of group effects or of interactions, are left out.
    """
    mean, sd = node.coefficient_prior
    top = draws.shared if node.n_random else draws.coefficients
    z = ((top - mean[..., None]) / sd[:, None])[:, :, node.order_of < 0]
    total = -0.5 * (z**2).sum(axis=(0, 1, 2))
    positive = [(draws.group_sd, "group_sd"), (draws.interaction_sd, "interaction_sd")]
    for values, slot in [*positive, (draws.aux, node.family.aux_prior)]:
        if values.size:
            prior, values = getattr(node.priors, slot), np.maximum(values, 1e-300)
            total += _LOG_DENSITIES[type(prior)](prior, values).reshape(-1, len(total)).sum(axis=0)
    if node.correlated:
        log_det = 2 * np.log(np.diagonal(draws.factor)).sum(axis=-1)
        total += (node.priors.correlation.eta - 1) * log_det
    return total
