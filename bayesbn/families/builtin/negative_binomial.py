"""Counts whose log mean is linear, with the variance ``mu + mu ** 2 / alpha``."""

import numpy as np
from scipy.special import betainc, gammaln

from bayesbn.arrays import Array
from bayesbn.families.family import Family, Parameter
from bayesbn.priors import LogNormal


def _log_density(y: Array, mu: Array, alpha: Array) -> Array:
    ways = gammaln(y + alpha) - gammaln(alpha) - gammaln(y + 1)
    odds = np.where(y == 0, 0, y * (np.log(mu) - np.log(alpha)))
    return ways + odds - (y + alpha) * np.log1p(mu / alpha)


NEGATIVE_BINOMIAL = Family(
    "negative_binomial",
    support="counts",
    # The prior leaves room for a huge alpha, which large counts need if they are nearly Poisson.
    parameters={"mu": Parameter("log"), "alpha": Parameter("log", LogNormal(2, 2))},
    distribution="NegativeBinomial",
    log_density=_log_density,
    cdf=lambda y, mu, alpha: betainc(alpha, y + 1, alpha / (alpha + mu)),
    mean=lambda mu, alpha: mu,
    draw=lambda rng, mu, alpha: rng.poisson(rng.gamma(alpha, mu / alpha)),
)
