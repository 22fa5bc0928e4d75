"""R-hat and effective sample sizes (Vehtari et al. 2021) of many parameters at once.

ArviZ takes one parameter at a time, which would be a fifth of the time of a fit. The values here
equal its own.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import numpy as np
import xarray as xr
from scipy import fft
from scipy.special import ndtri

from bayesbn.arrays import Array

STATISTICS = ("ess_bulk", "ess_tail", "r_hat")


def diagnose(posterior: xr.Dataset, cores: int) -> xr.Dataset:
    """Compute the `STATISTICS` of every parameter."""
    series = (
        draws
        for variable in posterior.values()
        for draws in np.moveaxis(variable.to_numpy().reshape(*variable.shape[:2], -1), -1, 0)
    )
    with ThreadPoolExecutor(cores) as pool:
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
    halves = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    bulk = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    low, high = np.quantile(draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
    with np.errstate(all="ignore"):
        tail = np.minimum(_ess(halves <= low), _ess(halves <= high))
        return np.array([_ess(bulk), tail, np.maximum(_r_hat(bulk), _r_hat(folded))])


def _normal_scores(draws: Array) -> Array:
    """Replace (parameter, chain, draw) draws by the normal scores of their ranks."""
    flat = draws.reshape(len(draws), -1)
    n, order = flat.shape[1], np.argsort(flat, axis=1)
    ascending, position = np.take_along_axis(flat, order, axis=1), np.arange(flat.shape[1])
    # Tied draws share their mean rank, which is half the sum of the first and the last.
    steps = np.diff(ascending, axis=1, prepend=-np.inf, append=np.inf) != 0
    first = np.maximum.accumulate(np.where(steps[:, :-1], position, 0), axis=1)
    last = np.minimum.accumulate(np.where(steps[:, 1:], position, n)[:, ::-1], axis=1)[:, ::-1]
    table, scores = ndtri((np.arange(2 * n - 1) / 2 + 1 - 3 / 8) / (n + 1 / 4)), np.empty_like(flat)
    np.put_along_axis(scores, order, table[first + last], axis=1)
    return scores.reshape(draws.shape)


def _variances(chains: Array) -> tuple[Array, Array]:
    """Estimate each parameter's variance within a chain, and over all chains."""
    within = chains.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / chains.shape[2]) + chains.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(chains: Array) -> Array:
    within, total = _variances(chains)
    return np.sqrt(total / within)


def _ess(chains: Array) -> Array:
    """Sum autocorrelations in pairs while those are positive and falling (Geyer 1992)."""
    count, length = chains[0].size, chains.shape[2]
    within, total = _variances(chains)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(chains - chains.mean(axis=2, keepdims=True), padded)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), padded) / length
    lags = 2 * max(1, (length - 1) // 2)
    correlation = 1 - (within[:, None] - covariance[:, :lags]) / total[:, None]
    correlation[:, 0] = 1
    even = correlation[:, ::2]
    pairs = even + correlation[:, 1::2]
    summed = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    time = 2 * np.sum(np.minimum.accumulate(pairs[:, :-1], axis=1), axis=1, where=summed) - 1
    # Half of the next pair steadies the estimate for chains that anticorrelate.
    after = np.arange(len(chains)), summed.sum(axis=1)
    time += np.where((even[after] > 0) | (pairs[after] >= 0), even[after], 0)
    return np.where(total > 1e-30, count / np.maximum(time, 1 / np.log10(count)), count)
