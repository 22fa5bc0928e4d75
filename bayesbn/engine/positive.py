"""Priors for positive parameters, and the unconstrained scale on which they are sampled."""

from math import exp, log, log1p

import numpy as np

from bayesbn.arrays import Array
from bayesbn.jit import kernel
from bayesbn.spec.priors import Exponential, Gamma, HalfNormal, LogNormal, Prior


def encode(prior: Prior) -> Array:
    """Give (a, b, c, d, m) with ``log p(v) = a log v - b v - c v^2 - d (log v - m)^2 + const``."""
    match prior:
        case HalfNormal(sigma):
            return np.array([0, 0, 0.5 / sigma**2, 0, 0])
        case LogNormal(mu, sigma):
            return np.array([-1, 0, 0, 0.5 / sigma**2, mu])
        case Exponential(lam):
            return np.array([0, lam, 0, 0, 0])
        case Gamma(alpha, beta):
            return np.array([alpha - 1, beta, 0, 0, 0])
    raise TypeError(f"{prior!r} is not a prior for a positive parameter.")


def typical(prior: Array) -> float:
    """Give a value from the bulk of a prior."""
    a, b, c, d, m = prior
    return float(np.exp(m) if d else (a + 1) / b if b else 0.5 / np.sqrt(2 * c))


def unconstrain(value: Array | float, prior: Array) -> Array:
    """Invert `constrain`."""
    return np.log(value) if prior[3] else value + np.log(-np.expm1(-value))


@kernel
def constrain(raw: float, prior: Array) -> tuple[float, float, float, float]:
    """Give the value, its derivative, the log-density of ``raw`` and that one's derivative.

    A log-normal is sampled as its logarithm. The others go through softplus, since on the log
    scale their upper tails are so steep that they make NUTS diverge.
    """
    if prior[3] > 0:
        value = exp(raw)
        return value, value, -prior[3] * (raw - prior[4]) ** 2, -2 * prior[3] * (raw - prior[4])
    small = exp(-abs(raw))
    bend, slope = log1p(small), (1.0 if raw > 0 else small) / (1.0 + small)
    value = max(raw, 0.0) + bend
    log_density = min(raw, 0.0) - bend - (prior[1] + prior[2] * value) * value
    derivative = -prior[1] - 2 * prior[2] * value
    if prior[0] != 0:
        log_density, derivative = log_density + prior[0] * log(value), derivative + prior[0] / value
    return value, slope, log_density, derivative * slope + 1.0 - slope
