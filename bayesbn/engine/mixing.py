"""R-hat and effective sample sizes (Vehtari et al. 2021) of many parameters at once.

ArviZ takes one parameter at a time, which would be a fifth of the time of a fit. The values here
equal its own.
"""

import math
from functools import partial
from itertools import batched

import numpy as np
import xarray as xr
from scipy.special import ndtri

from bayesbn.arrays import Array
from bayesbn.jit import kernel
from bayesbn.parallel import Threads

STATISTICS = ("ess_bulk", "ess_tail", "r_hat")
# Reordered arithmetic would break ties between draws that lie as far from the median.
_exact_kernel = partial(kernel, fastmath=False)


def diagnose(posterior: xr.Dataset, cores: int) -> xr.Dataset:
    """Compute the `STATISTICS` of every parameter."""
    series = (
        draws
        for variable in posterior.values()
        for draws in np.moveaxis(variable.to_numpy().reshape(*variable.shape[:2], -1), -1, 0)
    )
    with Threads(cores) as pool:
        found = np.hstack(list(pool.map(lambda some: mixing(np.array(some)), batched(series, 32))))
    variables = {}
    for name, variable in posterior.items():
        own, found = np.hsplit(found, [math.prod(variable.shape[2:])])
        variables[name] = ("statistic", *variable.dims[2:]), own.reshape(-1, *variable.shape[2:])
    coords = posterior.drop_vars(["chain", "draw"]).coords
    return xr.Dataset(variables, {**coords, "statistic": np.array(STATISTICS, dtype=object)})


def mixing(draws: Array) -> Array:
    """Give the `STATISTICS` of (parameter, chain, draw) draws, along a new first axis."""
    half = draws.shape[-1] // 2
    if half < 4:
        return np.full((len(STATISTICS), len(draws)), np.nan)
    n = 2 * half * draws.shape[1]
    scores = ndtri((np.arange(2 * n - 1) / 2 + 1 - 3 / 8) / (n + 1 / 4))
    # Where each draw goes when the chains are split. The middle one of an odd number goes nowhere.
    place = np.full(draws.shape[1:], -1)
    place[:, :half], place[:, -half:] = np.arange(n).reshape(2, -1, half)
    flat = np.ascontiguousarray(draws, float).reshape(len(draws), place.size)
    return _statistics(flat, np.argsort(flat, axis=1), place.ravel(), scores, half)


def ess_of_mean(draws: Array) -> Array:
    """Give the effective sample size of each parameter's mean, from (chain, draw, ...) draws."""
    flat, half = draws.reshape(*draws.shape[:2], -1), draws.shape[1] // 2
    halves = (np.vstack([own[:, :half], own[:, -half:]]) for own in np.moveaxis(flat, -1, 0))
    return np.array([_ess(np.ascontiguousarray(own, float)) for own in halves])


@_exact_kernel
def _statistics(draws: Array, order: Array, place: Array, scores: Array, half: int) -> Array:
    n, found = (len(scores) + 1) // 2, np.empty((3, len(draws)))
    ascending, distance, series = np.empty(n), np.empty(n), np.empty(n)
    places, outward, chains = np.empty(n, np.int64), np.empty(n, np.int64), series.reshape(-1, half)
    for p in range(len(draws)):
        count = 0
        for i in order[p]:
            if place[i] >= 0:
                ascending[count], places[count] = draws[p, i], place[i]
                count += 1
        _rank(ascending, places, scores, series)
        found[0, p], bulk = _ess(chains), _r_hat(chains)
        # Distances from the median are two sorted runs, so they need no second sort.
        median, below, above = (ascending[n // 2 - 1] + ascending[n // 2]) / 2, n // 2 - 1, n // 2
        for i in range(n):
            down = above == n or (
                below >= 0 and median - ascending[below] <= ascending[above] - median
            )
            own = below if down else above
            distance[i], outward[i] = abs(ascending[own] - median), places[own]
            below, above = below - down, above + (not down)
        _rank(distance, outward, scores, series)
        found[1, p], found[2, p] = np.inf, np.maximum(bulk, _r_hat(chains))
        for share in (0.05, 0.95):
            at = share * (order.shape[1] - 1)
            low, high = draws[p, order[p, int(at)]], draws[p, order[p, int(at) + 1]]
            for i in range(n):
                series[places[i]] = ascending[i] <= low + (high - low) * (at - int(at))
            found[1, p] = min(found[1, p], _ess(chains))
    return found


@_exact_kernel
def _rank(ascending: Array, places: Array, scores: Array, series: Array) -> None:
    """Put the normal scores of sorted values' ranks in their places. Ties share their mean rank."""
    first = 0
    for last in range(len(places)):
        if last + 1 == len(places) or ascending[last + 1] != ascending[last]:
            for i in range(first, last + 1):
                series[places[i]] = scores[first + last]
            first = last + 1


@kernel
def _covariance(chains: Array, means: Array, lag: int) -> float:
    total, length = 0.0, chains.shape[1]
    for c in range(len(chains)):
        early, late, mean = chains[c, : length - lag], chains[c, lag:], means[c]
        for i in range(len(early)):
            total += (early[i] - mean) * (late[i] - mean)
    return total / chains.size


@kernel
def _variances(chains: Array) -> tuple[Array, float, float]:
    """Give the chains' means, and estimate the variance within a chain and over all chains."""
    means, length, between = np.zeros(len(chains)), chains.shape[1], 0.0
    for c in range(len(chains)):
        total = 0.0
        for i in range(length):
            total += chains[c, i]
        means[c] = total / length
    for mean in means:
        between += (mean - means.mean()) ** 2 / (len(means) - 1)
    within = _covariance(chains, means, 0)
    return means, within * length / (length - 1), within + between


@kernel
def _r_hat(chains: Array) -> float:
    _, within, total = _variances(chains)
    return math.sqrt(total / within) if total > 1e-30 else math.nan


@kernel
def _ess(chains: Array) -> float:
    """Sum autocorrelations in pairs while those are positive and falling (Geyer 1992)."""
    (means, within, total), time, least = _variances(chains), -1.0, np.inf
    if not total > 1e-30:
        return float(chains.size)
    n_pairs = max(1, (chains.shape[1] - 1) // 2)
    for k in range(n_pairs):
        even = 1 - (within - _covariance(chains, means, 2 * k)) / total if k else 1.0
        pair = even + 1 - (within - _covariance(chains, means, 2 * k + 1)) / total
        if pair <= 0 or k == n_pairs - 1:
            # Half of the next pair steadies the estimate for chains that anticorrelate.
            time += even if even > 0 or pair >= 0 else 0.0
            break
        least = min(least, pair)
        time += 2 * least
    return chains.size / max(time, 1 / math.log10(chains.size))
