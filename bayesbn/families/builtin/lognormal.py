"""Positive numbers whose logarithm is a linear regression with normal residuals."""

import numpy as np
from scipy.special import log_ndtr, ndtr

from bayesbn.families.family import Family, Parameter
from bayesbn.priors import HALF_LOG_2PI, LogNormal

LOGNORMAL = Family(
    "lognormal",
    support="positive",
    parameters={"mu": Parameter("identity"), "sigma": Parameter("log", LogNormal(-0.5, 1.5))},
    distribution="LogNormal",
    log_density=lambda y, mu, sigma: (
        -0.5 * ((np.log(y) - mu) / sigma) ** 2 - np.log(y) - (np.log(sigma) + HALF_LOG_2PI)
    ),
    cdf=lambda y, mu, sigma: ndtr((np.log(y) - mu) / sigma),
    log_survival=lambda y, mu, sigma: log_ndtr((mu - np.log(y)) / sigma),
    mean=lambda mu, sigma: np.exp(mu + sigma**2 / 2),
    draw=lambda rng, mu, sigma: rng.lognormal(mu, sigma),
)
