"""Counts whose log mean is linear."""

from scipy.special import gammaln, pdtr, xlogy

from bayesbn.families.family import Family, Parameter

POISSON = Family(
    "poisson",
    support="counts",
    parameters={"mu": Parameter("log")},
    distribution="Poisson",
    log_density=lambda y, mu: xlogy(y, mu) - mu - gammaln(y + 1),
    cdf=lambda y, mu: pdtr(y, mu),
    mean=lambda mu: mu,
    draw=lambda rng, mu: rng.poisson(mu),
)
