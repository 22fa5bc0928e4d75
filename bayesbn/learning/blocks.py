"""Summing rows into the blocks that `bayesbn.learning.quadratic` integrates."""

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.positive import log_positive
from bayesbn.engine.products import add_dots
from bayesbn.families.kernels import backward, forward
from bayesbn.jit import kernel, view
from bayesbn.vector_math import exp


@kernel
def cross_products(rows: Array, block_of: Array, n_blocks: int) -> Array:
    """Give the (block, column, column) cross-products of the rows in each block."""
    n = rows.shape[1]
    out = np.zeros((n_blocks, n, n))
    for row in range(len(rows)):
        block = block_of[row]
        for i in range(n):
            for j in range(n):
                out[block, i, j] += rows[row, i] * rows[row, j]
    return out


@kernel
def log_priors(log_aux: Array, forms: Array) -> Array:
    """Give each group's equal part of what `log_positive` gives for (group, aux) values."""
    found = np.empty((3, *log_aux.shape))
    for g in range(len(log_aux)):
        for a in range(len(forms)):
            own = log_positive(exp(log_aux[g, a]), log_aux[g, a], forms[a])
            for i in range(3):
                found[i, g, a] = own[i] / len(log_aux)
    return found


@kernel
def evaluate(
    key: int, eta: Array, aux: Array, constants: Array, value: Array, stratum: Array, n_kept: int
) -> tuple[Array, Array]:
    """Run a numeric family's kernel on points sorted by stratum, for (trial, stratum, aux) values.

    Where the auxiliaries vary, a stratum is here one group's part of one. Returns the
    (trial, point) log-densities, and what it keeps, shaped (trial, row, point).
    """
    density, kept = np.empty((len(aux), len(eta))), np.empty((len(aux), n_kept, len(eta)))
    low = 0
    for high in range(1, len(eta) + 1):
        if high < len(eta) and stratum[high] == stratum[low]:
            continue
        cells, own = np.empty((1, high - low)), np.empty((n_kept, high - low))
        predictor = eta[low:high].reshape(1, high - low)
        values = np.ascontiguousarray(value[low:high].T)
        for trial in range(len(aux)):
            forward(key, predictor, aux[trial, stratum[low]], constants, values, cells, own)
            for i in range(high - low):
                density[trial, low + i] = cells[0, i]
            for row in range(n_kept):
                for i in range(high - low):
                    kept[trial, row, low + i] = own[row, i]
        low = high
    return density, kept


@kernel
def expand(
    key: int, design: Array, group: Array, counts: Array, theta: Array, offset: Array
) -> tuple[float, Array, Array]:
    """Give a discrete node's log-likelihood, and each group's gradient and Fisher information.

    The points and ``theta`` are shaped as in `bayesbn.learning.scoring`. The family's kernel takes
    each point's log auxiliaries as further predictors, and a last column of ones multiplies those.
    """
    (n_groups, size), (n, width), k = theta.shape, design.shape, offset.shape[1]
    n_aux, columns = size - width * k, np.ones((width + 1, n))
    eta = np.empty((k + n_aux, n))
    for i in range(n):
        own = theta[group[i]]
        for c in range(width):
            columns[c, i] = design[i, c]
        for a in range(k):
            total = offset[i, a]
            for c in range(width):
                total += design[i, c] * own[c * k + a]
            eta[a, i] = total
        for a in range(n_aux):
            eta[k + a, i] = own[width * k + a]
    total, score, local = _by_point(key, eta, counts, n_aux)
    gradient, information, low = np.zeros(theta.shape), np.zeros((n_groups, size, size)), 0
    for high in range(1, n + 1):
        if high == n or group[high] != group[low]:
            g = group[low]
            _add_points(columns, score, local, k, low, high, gradient[g], information[g])
            low = high
    return total, gradient, information


@kernel
def _by_point(key: int, eta: Array, counts: Array, n_aux: int) -> tuple[float, Array, Array]:
    """Give the log-likelihood, and each point's gradient and lower triangle of information."""
    (n_local, n), n_states, total = eta.shape, counts.shape[1], 0.0
    cells, kept = np.empty((n_states, n)), np.empty((2 * n_states + 2, n))
    aux, d_aux, rows, expected = np.ones(n_aux), np.zeros(n_aux), np.zeros(n), np.empty(n)
    state, slope = np.zeros((n_states, n)), np.empty((n_local, n))
    score, local = np.zeros((n_local, n)), np.zeros((n_local, n_local, n))
    forward(key, eta, aux, aux, eta, cells, kept)
    for i in range(n):
        for s in range(n_states):
            rows[i] += counts[i, s]
            total += counts[i, s] * cells[s, i]
    for s in range(n_states):
        # The family's gradient for a single count is that state's score.
        for i in range(n):
            state[s, i], expected[i] = 1.0, rows[i] * exp(cells[s, i])
        backward(key, state, aux, kept, slope, d_aux)
        for i in range(n):
            state[s, i] = 0.0
        for a in range(n_local):
            for i in range(n):
                score[a, i] += counts[i, s] * slope[a, i]
            for b in range(a + 1):
                for i in range(n):
                    local[a, b, i] += expected[i] * slope[a, i] * slope[b, i]
    return total, score, local


@kernel
def _add_points(
    columns: Array,
    score: Array,
    local: Array,
    k: int,
    low: int,
    high: int,
    gradient: Array,
    information: Array,
) -> None:
    """Add the points of one group. The block of two predictors is symmetric in the columns."""
    width, n, m = len(columns) - 1, columns.shape[1], high - low
    weighted, dots = np.empty(m), np.empty(width)
    for a in range(len(score)):
        for c in range(width) if a < k else range(width, width + 1):
            row, column = c * k + a - k * (a >= k), view(columns, c * n + low, m)
            own, total = view(score, a * n + low, m), 0.0
            for i in range(m):
                total += own[i] * column[i]
            gradient[row] += total
            for b in range(a + 1):
                own = view(local, (a * len(score) + b) * n + low, m)
                for i in range(m):
                    weighted[i] = own[i] * column[i]
                first, count = (0, min(c + 1, width)) if b < k else (width, 1)
                for d in range(count):
                    dots[d] = 0.0
                add_dots(view(columns, first * n + low, 1), n, weighted, dots[:count], False)
                for d in range(first, first + count):
                    other = d * k + b - k * (b >= k)
                    value = information[other, row] = information[row, other] + dots[d - first]
                    information[row, other] = value
                    if a < k:
                        information[d * k + a, c * k + b] = information[c * k + b, d * k + a] = (
                            value
                        )
