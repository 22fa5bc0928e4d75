"""Integrating coefficients and group effects out of a quadratic log-likelihood.

A *block* ``S`` stands for the log-likelihood ``-r' S r / 2`` of one group's coefficients ``c``,
with ``r = (-c, 1)``. That is exact for a Gaussian node, where ``S`` is the cross-product of
``[X, y]``, and Laplace's approximation for any other. The leading parameters of group
``g`` deviate from the shared ones by ``loading @ u_g``, with standard normal ``u_g``. Groups run
along the last axis, so that the small matrix products vectorise over them.
"""

from math import log

import numpy as np

from bayesbn.arrays import Array
from bayesbn.jit import kernel


@kernel
def _each(a: Array, b: Array, transpose: bool) -> Array:
    """Multiply ``a`` by the leading rows of ``b``, or by its transpose, group by group."""
    n_columns = b.shape[0] if transpose else b.shape[1]
    out = np.zeros((a.shape[0], n_columns, a.shape[2]))
    for i in range(a.shape[0]):
        for j in range(n_columns):
            for k in range(a.shape[1]):
                row, column = (j, k) if transpose else (k, j)
                for g in range(a.shape[2]):
                    out[i, j, g] += a[i, k, g] * b[row, column, g]
    return out


@kernel
def _left(matrix: Array, b: Array) -> Array:
    """Multiply one matrix by the leading rows of every group's."""
    size = b.shape[1] * b.shape[2]
    out, flat = np.zeros((len(matrix), size)), b.reshape(len(b), size)
    for i in range(matrix.shape[0]):
        for k in range(matrix.shape[1]):
            entry = matrix[i, k]
            if entry != 0:
                for j in range(size):
                    out[i, j] += entry * flat[k, j]
    return out.reshape(len(matrix), b.shape[1], b.shape[2])


@kernel
def _flip(a: Array, n_columns: int) -> Array:
    """Transpose the leading columns of every group's matrix."""
    out = np.empty((n_columns, a.shape[0], a.shape[2]))
    for i in range(a.shape[0]):
        for j in range(n_columns):
            for g in range(a.shape[2]):
                out[j, i, g] = a[i, j, g]
    return out


@kernel
def _invert_each(m: Array) -> float:
    """Invert positive definite matrices in place, and sum their log-determinants."""
    n, total, factor = len(m), 0.0, np.empty(m.shape[2])
    for k in range(n):
        for g in range(len(factor)):
            total += log(m[k, k, g])
            factor[g], m[k, k, g] = 1.0 / m[k, k, g], 1.0
        for j in range(n):
            for g in range(len(factor)):
                m[k, j, g] *= factor[g]
        for i in range(n):
            if i != k:
                for g in range(len(factor)):
                    factor[g], m[i, k, g] = m[i, k, g], 0.0
                for j in range(n):
                    for g in range(len(factor)):
                        m[i, j, g] -= factor[g] * m[k, j, g]
    return total


@kernel
def _sweep(m: Array) -> float:
    """Turn a block into the inverse, the solution (last column) and the residual (corner).

    Returns the log-determinant. A column that the earlier ones determine gets coefficient 0.
    """
    n, total, least = len(m), 0.0, 1e-13 * np.diag(m)
    for k in range(n - 1):
        row = m[k].copy()
        pivot, row[k] = row[k], 1.0
        if pivot <= least[k]:
            m[k], m[:, k] = 0.0, 0.0
            continue
        total += log(pivot)
        for i in range(n):
            factor, m[i, k] = m[i, k] / pivot, 0.0
            for j in range(n):
                m[i, j] -= factor * row[j]
        for j in range(n):
            m[k, j] = row[j] / pivot
    return total


@kernel
def integrate(
    blocks: Array,
    weights: Array,
    entries: Array,
    loadings: Array,
    mean: Array,
    precision: Array,
    bayes: bool,
    with_squares: bool,
) -> tuple[float, Array, Array, Array, Array]:
    """Integrate out group effects, and integrate (``bayes``) or maximise over the rest.

    Parameters
    ----------
    blocks
        Shape (stratum, coefficient + 1, coefficient + 1, group).
    weights
        What multiplies each stratum's blocks: its residual precision.
    entries, loadings
        The row and column of each entry of the loading that need not be zero, and its value.
    mean, precision
        Those of the shared coefficients' priors.

    Returns
    -------
    value
        The log of the integral, without normalising constants of prior and residuals.
    squares
        If wanted, the (stratum, group) expected ``r' S r``: minus twice the derivative in a weight.
    shared
        The shared coefficients' covariance, with their mode as one more column.
    d_loadings
        The derivative in those.
    coefficients
        The (group, coefficient) mode.
    """
    n_strata, n, _, n_groups = blocks.shape
    m = q = 0
    for e in range(len(entries)):
        m, q = max(m, entries[e, 0] + 1), max(q, entries[e, 1] + 1)
    loading, across = np.zeros((m, q)), np.zeros((q, m))
    for e in range(len(entries)):
        i, j = entries[e, 0], entries[e, 1]
        loading[i, j] = across[j, i] = loadings[e]
    total = _left(weights.reshape(1, -1), blocks.reshape(n_strata, n * n, n_groups))
    total = total.reshape(n, n, n_groups)
    cross = _left(across, total)
    spread = _left(across, _flip(cross, m))
    for i in range(q):
        for g in range(n_groups):
            spread[i, i, g] += 1.0
    log_det = _invert_each(spread)
    # Given the shared coefficients, u_g has mean gain @ r and covariance spread.
    gain = _each(spread, cross, False)
    rest = _each(_flip(cross, n), gain, False)
    top = np.zeros((n, n))
    for i in range(n - 1):
        top[i, i] = precision[i]
        top[i, n - 1] = top[n - 1, i] = precision[i] * mean[i]
        top[n - 1, n - 1] += precision[i] * mean[i] * mean[i]
    for i in range(n):
        for j in range(n):
            for g in range(n_groups):
                rest[i, j, g] = total[i, j, g] - rest[i, j, g]
                top[i, j] += rest[i, j, g]
    log_det += _sweep(top) * bayes

    r, moments = -top[:, n - 1], np.empty((n, n))
    r[n - 1] = 1.0
    for i in range(n):
        for j in range(n):
            moments[i, j] = r[i] * r[j] + (top[i, j] if bayes and max(i, j) < n - 1 else 0.0)
    gain_flipped = _flip(gain, n)
    r_u = _left(moments, gain_flipped)
    d_loadings = np.empty(len(entries))
    for e in range(len(entries)):
        i, j, entry = entries[e, 0], entries[e, 1], 0.0
        for g in range(n_groups):
            entry -= gain[j, i, g]
        for k in range(n):
            for g in range(n_groups):
                entry += rest[i, k, g] * r_u[k, j, g]
        d_loadings[e] = entry

    squares = np.zeros((n_strata, n_groups))
    if with_squares:
        effect_r = _left(loading, _flip(r_u, q))
        effect_effect = _left(loading, _flip(_left(loading, _each(gain, r_u, False) + spread), q))
        for v in range(n_strata):
            for i in range(n):
                for j in range(n):
                    for g in range(n_groups):
                        squares[v, g] += blocks[v, i, j, g] * moments[i, j]
            for i in range(m):
                for j in range(n):
                    for g in range(n_groups):
                        squares[v, g] -= 2 * blocks[v, i, j, g] * effect_r[i, j, g]
                for j in range(m):
                    for g in range(n_groups):
                        squares[v, g] += blocks[v, i, j, g] * effect_effect[i, j, g]

    effects = _left(loading, _flip(_left(r.reshape(1, n), gain_flipped), q))
    coefficients = np.empty((n_groups, n - 1))
    for i in range(n - 1):
        for g in range(n_groups):
            coefficients[g, i] = (effects[i, 0, g] if i < m else 0.0) - r[i]
    return -0.5 * (top[n - 1, n - 1] + log_det), squares, top[: n - 1], d_loadings, coefficients


@kernel
def sums_of_squares(block: Array, coefficients: Array) -> Array:
    """Give each group's ``r' S r``, for (group, coefficient) values."""
    n, found = len(block) - 1, np.empty(len(coefficients))
    for g in range(len(coefficients)):
        total = block[n, n, g]
        for i in range(n):
            total -= 2 * block[i, n, g] * coefficients[g, i]
            for j in range(n):
                total += block[i, j, g] * coefficients[g, i] * coefficients[g, j]
        found[g] = total
    return found
