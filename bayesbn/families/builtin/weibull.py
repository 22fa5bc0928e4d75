"""Times to an event, whose log scale is linear: the accelerated failure time form."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from bayesbn.arrays import Array
from bayesbn.families.family import Family, Parameter
from bayesbn.priors import LogNormal


def _distribution(scale: Any, shape: Any) -> Any:
    import pymc as pm

    return pm.Weibull.dist(alpha=shape, beta=scale)


def _log_hazard(y: Array, scale: Array, shape: Array) -> Array:
    """Give the log of the cumulative hazard."""
    return shape * (np.log(y) - np.log(scale))


def _log_density(y: Array, scale: Array, shape: Array) -> Array:
    log_hazard = _log_hazard(y, scale, shape)
    return np.log(shape) - np.log(y) + log_hazard - np.exp(log_hazard)


WEIBULL = Family(
    "weibull",
    support="positive",
    parameters={"scale": Parameter("log"), "shape": Parameter("log", LogNormal(0.5, 1))},
    distribution=_distribution,
    log_density=_log_density,
    cdf=lambda y, scale, shape: -np.expm1(-np.exp(_log_hazard(y, scale, shape))),
    log_survival=lambda y, scale, shape: -np.exp(_log_hazard(y, scale, shape)),
    mean=lambda scale, shape: scale * np.exp(gammaln(1 + 1 / shape)),
    draw=lambda rng, scale, shape: scale * rng.weibull(shape, np.broadcast(scale, shape).shape),
)
