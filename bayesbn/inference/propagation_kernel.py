"""The iterations of `bayesbn.inference.propagation`, for many rows under one draw."""

from math import sqrt

import numpy as np

from bayesbn.arrays import Array
from bayesbn.jit import inner, kernel
from bayesbn.priors import HALF_LOG_2PI
from bayesbn.vector_math import exp, log

# The change in a mean or an sd, in sds, at which to stop. The log's error is about its square.
_SETTLED, _MOST_ROUNDS = 5e-4, 60
# Later rounds go half way, in case the sites oscillate.
_FULL_ROUNDS = 8


@inner
def _invert(matrix: Array) -> float:
    """Invert a positive definite matrix in place, by sweeps, and give its determinant's log."""
    n, determinant = len(matrix), 0.0
    for k in range(n):
        pivot = 1 / matrix[k, k]
        determinant -= log(pivot)
        matrix[k, k] = 1.0
        for j in range(n):
            matrix[k, j] *= pivot
        for i in range(n):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(n):
                    matrix[i, j] -= factor * matrix[k, j]
    return determinant


@inner
def _tilted(
    shares: Array, points: Array, centre: float, precision: float, around: float
) -> tuple[float, float, float, float, float]:
    """Give the sum, mean, variance, skewness and excess kurtosis of a site times a normal curve."""
    total = first = second = third = fourth = 0.0
    for k in range(len(shares)):
        x = points[k] - around
        weight = shares[k] * exp(-0.5 * precision * (points[k] - centre) ** 2)
        total += weight
        first += weight * x
        second += weight * x * x
        third += weight * x * x * x
        fourth += weight * x * x * x * x
    m, second, third, fourth = first / total, second / total, third / total, fourth / total
    # A grid that is too coarse can put all the mass on one point.
    variance = max(second - m * m, 1e-6 / precision)
    skewness = (third - 3 * m * second + 2 * m**3) / (variance * sqrt(variance))
    kurtosis = (fourth - 4 * m * third + 6 * m * m * second - 3 * m**4) / variance**2 - 3
    return total, around + m, variance, skewness, kurtosis


@inner
def _correction(covariance: Array, at: Array, shapes: Array) -> tuple[float, float]:
    """Give the first two terms by which the log differs from the exact one.

    They are those of Mehler's series for each pair of sites (Opper, Paquet and Winther 2013).
    """
    third = fourth = 0.0
    for s in range(len(at)):
        for t in range(s):
            i, j = at[s], at[t]
            correlation = covariance[i, j] / sqrt(covariance[i, i] * covariance[j, j])
            third += correlation**3 * shapes[s, 0] * shapes[t, 0] / 6
            fourth += correlation**4 * shapes[s, 1] * shapes[t, 1] / 24
    return third, fourth


@kernel
def propagate(
    precisions: Array,
    linears: Array,
    constants: Array,
    which: Array,
    at: Array,
    present: Array,
    shares: Array,
    grid: Array,
    sites: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """Give each row's log-integral, its error, the means and covariance, and the sites' shapes.

    Row ``r`` has the quadratic ``which[r]``. Its site ``s``, if ``present``, is in variable
    ``at[s]``, with the values ``shares[s, r]``. ``sites`` holds (row, site, 2) precisions and
    linear terms, to start from and then as they ended. A shape is a skewness and a kurtosis.
    """
    n_rows, size = len(which), linears.shape[1]
    logs, errors = np.empty(n_rows), np.empty(n_rows)
    means, covariances = np.empty((n_rows, size)), np.empty((n_rows, size, size))
    linear, all_shapes, points = np.empty(size), np.empty(sites.shape), np.zeros(shares.shape[2])
    for k in range(len(grid)):
        points[k] = grid[k]
    for row in range(n_rows):
        mean, covariance, own, shapes = means[row], covariances[row], sites[row], all_shapes[row]
        total, change, n_present = 0.0, 0.0, 0
        for s in range(len(at)):
            n_present += present[row, s]
        for round_ in range(_MOST_ROUNDS):
            for i in range(size):
                linear[i] = linears[which[row], i]
                for j in range(size):
                    covariance[i, j] = precisions[which[row], i, j]
            for s in range(len(at)):
                covariance[at[s], at[s]] += own[s, 0]
                linear[at[s]] += own[s, 1]
            total, change = size * HALF_LOG_2PI - _invert(covariance) / 2, 0.0
            for i in range(size):
                mean[i] = 0.0
                for j in range(size):
                    mean[i] += covariance[i, j] * linear[j]
                total += mean[i] * linear[i] / 2
            step = 1.0 if round_ < _FULL_ROUNDS else 0.5
            for s in range(len(at)):
                shapes[s, 0] = shapes[s, 1] = 0.0
                if present[row, s]:
                    # The cavity is the node's distribution without its own site.
                    old, spread = mean[at[s]], covariance[at[s], at[s]]
                    precision, shift = 1 / spread - own[s, 0], old / spread - own[s, 1]
                    centre = shift / precision
                    found = _tilted(shares[s, row], points, centre, precision, old)
                    mass, new, variance, shapes[s, 0], shapes[s, 1] = found
                    total += log(mass * (grid[1] - grid[0]) / sqrt(spread)) - HALF_LOG_2PI
                    total += (shift * centre - old * old / spread) / 2
                    if mass > 0:
                        # One of several may not widen its node, or a cavity could be improper.
                        tight = max(1 / variance - precision, 0.0 if n_present > 1 else -precision)
                        moved = abs(tight - own[s, 0]) * spread / 2
                        change = max(change, moved, abs(new - old) / sqrt(spread))
                        own[s, 0] += step * (tight - own[s, 0])
                        own[s, 1] += step * (new * (precision + tight) - shift - own[s, 1])
            if change < _SETTLED:
                break
        third, fourth = _correction(covariance, at, shapes)
        sound = abs(third + fourth) < 1
        logs[row] = constants[which[row]] + total + (third + fourth if sound else 0.0)
        errors[row] = change**2 + (abs(third) / 2 + abs(fourth) if sound else 1.0)
    return logs, errors, means, covariances, all_shapes
