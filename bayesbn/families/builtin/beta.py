"""Shares whose mean is linear on the logit scale, with a precision as in betareg."""

from typing import Any

import numpy as np
from scipy.special import betainc, expit, gammaln

from bayesbn.arrays import Array
from bayesbn.families.family import Family, Parameter
from bayesbn.priors import LogNormal

# Past this, a prior draw would give a shape that NumPy refuses to draw from.
_FARTHEST = 300.0


def _distribution(logit_mu: Any, phi: Any) -> Any:
    import pymc as pm

    logit_mu = pm.math.clip(logit_mu, -_FARTHEST, _FARTHEST)
    return pm.Beta.dist(phi * pm.math.sigmoid(logit_mu), phi * pm.math.sigmoid(-logit_mu))


def shapes(logit_mu: Array, phi: Array) -> tuple[Array, Array]:
    """Give the two shapes. They come from the logit, which keeps its digits near 1."""
    high = logit_mu > 0
    odds = np.exp(np.where(high, -logit_mu, logit_mu))
    larger = phi / (1 + odds)
    return np.where(high, larger, odds * larger), np.where(high, odds * larger, larger)


def _log_density(y: Array, logit_mu: Array, phi: Array) -> Array:
    a, b = shapes(logit_mu, phi)
    return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - gammaln(a) - gammaln(b) + gammaln(phi)


def draw_share(rng: np.random.Generator, logit_mu: Array, phi: Array) -> Array:
    """Draw values."""
    return rng.beta(*shapes(np.clip(logit_mu, -_FARTHEST, _FARTHEST), phi))


BETA = Family(
    "beta",
    support="unit",
    parameters={"logit_mu": Parameter("identity"), "phi": Parameter("log", LogNormal(2.5, 2))},
    distribution=_distribution,
    log_density=_log_density,
    cdf=lambda y, logit_mu, phi: betainc(*shapes(logit_mu, phi), y),
    mean=lambda logit_mu, phi: expit(logit_mu),
    draw=draw_share,
)
