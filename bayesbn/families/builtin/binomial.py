"""Successes in a known number of trials, with linear log-odds."""

import numpy as np
from scipy.special import betainc, expit, gammaln

from bayesbn.arrays import Array
from bayesbn.families.family import Family, Parameter


def _log_density(y: Array, logit_p: Array, n: Array) -> Array:
    failures = np.maximum(n - y, 0)
    ways = gammaln(n + 1) - gammaln(y + 1) - gammaln(failures + 1)
    # Written so, neither tail is a difference of two large numbers.
    bend = np.log1p(np.exp(np.where(logit_p > 0, -logit_p, logit_p)))
    linear = np.where(logit_p > 0, -failures, y) * logit_p
    return np.where(y > n, -np.inf, ways + linear - n * bend)


def _cdf(y: Array, logit_p: Array, n: Array) -> Array:
    return np.where(y >= n, 1.0, betainc(np.maximum(n - y, 1), y + 1, expit(-logit_p)))


BINOMIAL = Family(
    "binomial",
    support="counts",
    parameters={"logit_p": Parameter("identity")},
    trials="n",
    distribution="Binomial",
    log_density=_log_density,
    cdf=_cdf,
    mean=lambda logit_p, n: n * expit(logit_p),
    draw=lambda rng, logit_p, n: rng.binomial(np.asarray(n).astype(np.int64), expit(logit_p)),
)
