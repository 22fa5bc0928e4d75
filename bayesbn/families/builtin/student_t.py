"""Linear regression with heavy-tailed residuals, whose degrees of freedom are learned."""

import numpy as np
from scipy.special import betaln, stdtr

from bayesbn.arrays import Array
from bayesbn.families.builtin.gaussian import SIGMA
from bayesbn.families.family import Family, Parameter
from bayesbn.priors import Gamma


def _log_density(y: Array, mu: Array, sigma: Array, nu: Array) -> Array:
    constant = betaln(0.5, nu / 2) + np.log(sigma * np.sqrt(nu))
    return -(nu + 1) / 2 * np.log1p(((y - mu) / sigma) ** 2 / nu) - constant


STUDENT_T = Family(
    "student_t",
    support="real",
    parameters={"mu": Parameter("identity"), "sigma": SIGMA, "nu": Parameter("log", Gamma(2, 0.1))},
    distribution="StudentT",
    log_density=_log_density,
    cdf=lambda y, mu, sigma, nu: stdtr(nu, (y - mu) / sigma),
    # Up to one degree of freedom there is no mean, and this is the median.
    mean=lambda mu, sigma, nu: mu,
    draw=lambda rng, mu, sigma, nu: mu + sigma * rng.standard_t(nu, np.broadcast(mu, nu).shape),
)
