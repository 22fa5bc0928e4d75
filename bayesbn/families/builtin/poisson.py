"""Counts whose log mean is linear."""

import numpy as np
from scipy.special import gammaln, pdtr

from bayesbn.families.family import Family, Parameter

POISSON = Family(
    "poisson",
    support="counts",
    parameters={"mu": Parameter("log")},
    distribution="Poisson",
    log_density=lambda y, mu: np.where(y == 0, 0, y * np.log(mu)) - mu - gammaln(y + 1),
    cdf=lambda y, mu: pdtr(y, mu),
    mean=lambda mu: mu,
    draw=lambda rng, mu: rng.poisson(mu),
)
