"""The integral of a density around one mode: by Laplace's method, and by bridge sampling."""

from collections.abc import Callable
from math import log

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dsyev
from scipy.special import expit

from bayesbn.arrays import Array
from bayesbn.engine.bridging import bridge_ratio
from bayesbn.engine.coordinates.density import Density
from bayesbn.priors import HALF_LOG_2PI

_STEP, _FOLDS, BATCHES = 1e-5, 4, 20
# Along a ridge, only the prior bounds a mode. This is the curvature of the widest default.
_FLATTEST = 1 / 36
# Past this many coordinates, no matrix over all of them is formed.
MOST_COORDINATES = 1500


def laplace_width(density: Density, x: Array, free: Array) -> float:
    """Give the log of a mode's mass over its height, in some coordinates of a plain density."""
    function, moved = density.function(), np.flatnonzero(free)
    gradient, curvature = function(x)[1], np.empty((len(moved), len(moved)))
    for row, index in zip(curvature, moved, strict=True):
        stepped = x.copy()
        stepped[index] += _STEP
        row[:] = (gradient - function(stepped)[1])[moved] / _STEP
    return log_width(np.nan_to_num(curvature, posinf=0, neginf=0), _FLATTEST)


def log_width(curvature: Array, flattest: float) -> float:
    """Give the same by Laplace's method, from a curvature that counts as at least ``flattest``."""
    doubled = dsyev(curvature + curvature.T, compute_v=False)[0].tolist()
    return sum(HALF_LOG_2PI - log(max(value / 2, flattest)) / 2 for value in doubled)


class _Normal:
    """A normal fitted to draws, with its correlations shrunk as far as they may be noise."""

    def __init__(self, draws: Array) -> None:
        self._mean, self._sd = draws.mean(axis=0), draws.std(axis=0) + 1e-9
        self._root, (n, size) = None, draws.shape
        self._constant = size * HALF_LOG_2PI + np.log(self._sd).sum()
        if size <= MOST_COORDINATES:
            z = (draws - self._mean) / self._sd
            excess = z.T @ z / n - np.eye(size)
            kept = np.clip(1 - size * (size - 1) / n / (np.sum(excess**2) + 1e-9), 0, 0.99)
            self._root = np.linalg.cholesky(np.eye(size) + kept * excess)
            self._constant += np.log(np.diag(self._root)).sum()

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((n, len(self._mean)))
        return self._mean + self._sd * (z if self._root is None else z @ self._root.T)

    def log_density(self, x: Array) -> Array:
        z = ((x - self._mean) / self._sd).T
        if self._root is not None:
            z = solve_triangular(self._root, z, lower=True)
        return -0.5 * np.sum(z**2, axis=0) - self._constant


def bridge(
    density: Density, draws: Array, inside: Callable[[Array], Array], rng: np.random.Generator
) -> tuple[float, float]:
    """Give the log of a density's integral over a region, and its standard error.

    This is bridge sampling (Meng and Wong 1996) between (draw, coordinate) draws from the region
    and normal proposals. ``inside`` tells which of some points lie in the region.
    """
    function, at_draws, at_proposals = density.function(), [], []

    def log_ratio(points: Array, normal: _Normal) -> Array:
        return [function(x)[0] for x in points] - normal.log_density(points) + density.log_volume

    # A normal is never judged on the draws that it was fitted to, which would flatter it.
    for part in np.array_split(np.arange(len(draws)), _FOLDS):
        normal = _Normal(np.delete(draws, part, axis=0))
        proposals = normal.draw(len(part), rng)
        at_draws.append(log_ratio(draws[part], normal))
        at_proposals.append(np.where(inside(proposals), log_ratio(proposals, normal), -np.inf))
    own, other = np.concatenate(at_draws), np.concatenate(at_proposals)

    def terms(log_mass: float) -> Array:
        return expit([log_mass - own, other - log_mass])

    log_mass, overlap = bridge_ratio(own, other)
    if not overlap:
        return log_mass, np.inf
    # Means of batches allow for the draws' autocorrelation.
    batches = np.array([b.mean(axis=1) for b in np.array_split(terms(log_mass), BATCHES, axis=1)])
    variance = np.sum(batches.var(axis=0, ddof=1) / batches.mean(axis=0) ** 2) / BATCHES
    # Where the two samples barely overlap, their few shared points understate the error.
    error = np.sqrt(max(variance, 0.25 / terms(log_mass)[0].sum()))
    # Even then the answer lies between the two samples' means, by Jensen's inequality.
    landed = other[np.isfinite(other)]
    width = own.mean() - landed.mean() - np.log(len(landed) / len(other))
    return log_mass, float(min(error, max(width / 6, 0.5)))
