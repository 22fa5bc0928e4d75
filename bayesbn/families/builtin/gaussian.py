"""Linear regression with normal residuals."""

import numpy as np
from scipy.special import log_ndtr, ndtr

from bayesbn.families.family import Family, Parameter
from bayesbn.priors import HALF_LOG_2PI, LogNormal

SIGMA = Parameter("log", LogNormal(-0.5, 1), scale=True)

GAUSSIAN = Family(
    "gaussian",
    support="real",
    parameters={"mu": Parameter("identity"), "sigma": SIGMA},
    distribution="Normal",
    log_density=lambda y, mu, sigma: (
        -0.5 * ((y - mu) / sigma) ** 2 - (np.log(sigma) + HALF_LOG_2PI)
    ),
    cdf=lambda y, mu, sigma: ndtr((y - mu) / sigma),
    log_survival=lambda y, mu, sigma: log_ndtr((mu - y) / sigma),
    mean=lambda mu, sigma: mu,
    draw=lambda rng, mu, sigma: rng.normal(mu, sigma),
)
