"""Positive numbers whose log mean is linear, and whose sd is in proportion to the mean."""

from typing import Any

import numpy as np
from scipy.special import gammainc, gammaln

from bayesbn.arrays import Array
from bayesbn.families.family import Family, Parameter
from bayesbn.priors import LogNormal


def _distribution(mu: Any, shape: Any) -> Any:
    import pymc as pm

    return pm.Gamma.dist(alpha=shape, beta=shape / mu)


def _log_density(y: Array, mu: Array, shape: Array) -> Array:
    constant = shape * np.log(shape) - gammaln(shape)
    return shape * (np.log(y) - np.log(mu) - y / mu) - np.log(y) + constant


GAMMA = Family(
    "gamma",
    support="positive",
    parameters={"mu": Parameter("log"), "shape": Parameter("log", LogNormal(1.5, 2))},
    distribution=_distribution,
    log_density=_log_density,
    cdf=lambda y, mu, shape: gammainc(shape, shape * y / mu),
    mean=lambda mu, shape: mu,
    draw=lambda rng, mu, shape: rng.gamma(shape, mu / shape),
)
