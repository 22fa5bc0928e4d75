"""Pareto-smoothed importance sampling (Vehtari and others, 2024) for many rows at once.

Each row of log-probabilities is left out by weights that are their inverses. The results are
those of ArviZ, which takes one row at a time.
"""

import math

import numpy as np

from bayesbn.arrays import Array, chunks
from bayesbn.errors import ModelError
from bayesbn.jit import kernel
from bayesbn.vector_math import exp, log, log1p

_LEAST_DRAWS = 25
# Zhang and Stephens's (2009) prior for the fit, and the draws' worth of a prior for k at 0.5.
_PRIOR_SCALE, _LEAST_POINTS, _PRIOR_DRAWS = 3, 30, 10
_NOISE, _IN_CACHE = 1e-10, 2**17


def varies(log_prob: Array) -> Array:
    """Tell which (row, draw) rows depend on the draw. PSIS has nothing to smooth in the others."""
    return np.ptp(log_prob, axis=1) > _NOISE


def smoothed_weights(log_prob: Array, r_eff: float) -> tuple[Array, Array]:
    """Give the (row, draw) log-weights that leave each row out, and each row's Pareto k."""
    size = _tail_size(log_prob.shape[1], r_eff)
    order = np.argpartition(log_prob, size, axis=1)
    tail = np.take_along_axis(log_prob, order[:, : size + 1], axis=1).argsort(axis=1)
    order[:, : size + 1] = np.take_along_axis(order, tail, axis=1)
    ordered, log_weights = np.take_along_axis(log_prob, order, axis=1), np.empty(log_prob.shape)
    found, pareto_k = _weights(np.ascontiguousarray(ordered, float), size)
    np.put_along_axis(log_weights, order, found, axis=1)
    return log_weights, pareto_k


def smoothed_scores(log_prob: Array, r_eff: float) -> Array:
    """Give the rows' LOO scores, their effective parameters and their Pareto k, as three rows."""
    size, found = _tail_size(log_prob.shape[1], r_eff), np.empty((3, len(log_prob)))
    for rows in chunks(len(log_prob), _IN_CACHE / log_prob.shape[1]):
        ordered = np.array(log_prob[rows], float, order="C")
        ordered.partition(size, axis=1)
        ordered[:, :size].sort(axis=1)
        found[:, rows] = _scores(ordered, size)
    return found


@kernel
def moments(log_prob: Array) -> Array:
    """Give the log of each row's mean probability, and below it the variance of its logs."""
    found, n = np.zeros((2, len(log_prob))), log_prob.shape[1]
    for row in range(len(log_prob)):
        own, total, squares = log_prob[row], 0.0, 0.0
        for d in range(n):
            total += own[d]
        for d in range(n):
            squares += (own[d] - total / n) ** 2
        found[0, row], found[1, row] = _log_sum(own) - math.log(n), squares / (n - 1)
    return found


def _tail_size(n_draws: int, r_eff: float) -> int:
    if n_draws < _LEAST_DRAWS:
        raise ModelError(f"LOO needs at least {_LEAST_DRAWS} draws, and a thousand to be good.")
    return int(3 * (n_draws / r_eff) ** 0.5) if n_draws * r_eff > 225 else n_draws // 5


@kernel
def _weights(ordered: Array, size: int) -> tuple[Array, Array]:
    log_weights, pareto_k, work = np.empty_like(ordered), np.empty(len(ordered)), _work(size)
    for row in range(len(ordered)):
        own = log_weights[row]
        pareto_k[row] = _smooth(ordered[row], own, work)
        total = _log_sum(own)
        for d in range(len(own)):
            own[d] -= total
    return log_weights, pareto_k


@kernel
def _scores(ordered: Array, size: int) -> Array:
    found, own, work = np.empty((3, len(ordered))), np.empty(ordered.shape[1]), _work(size)
    for row in range(len(ordered)):
        log_prob = ordered[row]
        found[2, row] = _smooth(log_prob, own, work)
        total = _log_sum(own)
        for d in range(len(own)):
            own[d] += log_prob[d]
        found[0, row] = _log_sum(own) - total
        found[1, row] = _log_sum(log_prob) - math.log(len(own)) - found[0, row]
    return found


@kernel
def _work(size: int) -> Array:
    """Give room for a tail, and below it the exponential quantiles, from the highest down."""
    work = np.empty((2, size))
    for i in range(size):
        work[1, i] = -math.log((i + 0.5) / size)
    return work


@kernel
def _largest(values: Array) -> float:
    # In lanes, since a running maximum does not vectorise.
    lanes, whole = np.full(32, -np.inf), len(values) // 32 * 32
    for first in range(0, whole, 32):
        some = values[first : first + 32]
        for i in range(len(some)):
            lanes[i] = some[i] if some[i] > lanes[i] else lanes[i]
    top = -np.inf
    for value in lanes:
        top = max(top, value)
    for value in values[whole:]:
        top = max(top, value)
    return top


@kernel
def _log_sum(values: Array) -> float:
    top, total = max(_largest(values), -1e300), 0.0
    for i in range(len(values)):
        total += exp(values[i] - top)
    return top + log(total)


@kernel
def _smooth(log_prob: Array, log_weights: Array, work: Array) -> float:
    """Write a row's log-weights, and give k. Its tail comes first, ascending, then the cutoff.

    k is infinite where the tail has too many ties to fit, as when a chain sticks.
    """
    excess, quantiles, size, least = work[0], work[1], work.shape[1], log_prob[0]
    constant = not _largest(log_prob) - least > _NOISE
    if constant or least == log_prob[size - 1]:
        for d in range(len(log_prob)):
            log_weights[d] = 0.0
        return 0.0 if constant else np.inf
    for d in range(len(log_prob)):
        log_weights[d] = least - log_prob[d]
    cutoff = math.exp(log_weights[size])
    for i in range(size):
        excess[i] = math.exp(log_weights[i]) - cutoff
    k, sigma = _fit_pareto(excess)
    if not math.isfinite(k):
        return np.inf
    for i in range(size):
        rise = math.expm1(k * quantiles[i]) / k if k else quantiles[i]
        log_weights[i] = min(math.log(cutoff + sigma * rise), 0.0)
    return k


@kernel
def _fit_pareto(excess: Array) -> tuple[float, float]:
    """Estimate the shape and the scale of a generalised Pareto sample in descending order."""
    n = len(excess)
    quartile, count = excess[n - int(n / 4 + 0.5)], _LEAST_POINTS + int(math.sqrt(n))
    if not quartile > excess[n - 1]:
        return np.nan, np.nan
    points, heights = np.empty(count), np.empty(count)
    for j in range(count):
        b = (1 - math.sqrt(count / (j + 0.5))) / (_PRIOR_SCALE * quartile) + 1 / excess[0]
        k = _shape(excess, b)
        points[j], heights[j] = b, n * (math.log(-b / k) - k - 1)
    total, b = _log_sum(heights), 0.0
    for j in range(count):
        b += points[j] * math.exp(heights[j] - total)
    k = _shape(excess, b)
    return (n * k + _PRIOR_DRAWS * 0.5) / (n + _PRIOR_DRAWS), -k / b


@kernel
def _shape(excess: Array, b: float) -> float:
    total = 0.0
    for i in range(len(excess)):
        total += log1p(-b * excess[i])
    return total / len(excess)
