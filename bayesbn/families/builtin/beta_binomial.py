"""Successes in a known number of trials, whose chance varies between rows as a beta does."""

from typing import Any

import numpy as np
from scipy.special import expit, gammaln

from bayesbn.arrays import Array
from bayesbn.families.builtin.beta import draw_share, shapes
from bayesbn.families.family import Family, Parameter
from bayesbn.priors import LogNormal


def _distribution(logit_p: Any, phi: Any, n: Any) -> Any:
    import pymc as pm

    a, b = phi * pm.math.sigmoid(logit_p), phi * pm.math.sigmoid(-logit_p)
    return pm.BetaBinomial.dist(n=n, alpha=a, beta=b)


def _log_density(y: Array, logit_p: Array, phi: Array, n: Array) -> Array:
    (a, b), failures = shapes(logit_p, phi), np.maximum(n - y, 0)
    ways = gammaln(n + 1) - gammaln(y + 1) - gammaln(failures + 1)
    rises = gammaln(y + a) - gammaln(a) + gammaln(failures + b) - gammaln(b)
    return np.where(y > n, -np.inf, ways + rises - gammaln(n + phi) + gammaln(phi))


def _cdf(y: Array, logit_p: Array, phi: Array, n: Array) -> Array:
    a, b = shapes(logit_p, phi)
    log_term = _log_density(np.zeros(()), logit_p, phi, n)
    total = np.exp(log_term) + np.zeros(np.shape(y))
    with np.errstate(divide="ignore"):
        for k in range(1, 1 + int(np.max(np.minimum(y, n)))):
            left = np.maximum(n - k, 0)
            log_term = log_term + np.log((k <= n) * (left + 1) * (k - 1 + a) / (k * (left + b)))
            total += np.exp(log_term) * (k <= y)
    return np.where(y >= n, 1.0, np.minimum(total, 1))


BETA_BINOMIAL = Family(
    "beta_binomial",
    support="counts",
    parameters={"logit_p": Parameter("identity"), "phi": Parameter("log", LogNormal(2.5, 2))},
    trials="n",
    distribution=_distribution,
    log_density=_log_density,
    cdf=_cdf,
    mean=lambda logit_p, phi, n: n * expit(logit_p),
    draw=lambda rng, logit_p, phi, n: rng.binomial(
        np.asarray(n).astype(np.int64), draw_share(rng, logit_p, phi)
    ),
)
