"""Summing rows into the blocks that `bayesbn.learning.quadratic` integrates."""

from math import exp

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.positive import log_positive
from bayesbn.families.kernels import backward, forward
from bayesbn.jit import kernel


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

    The points and ``theta`` are shaped as in `bayesbn.learning.scoring`.
    """
    (n_groups, size), n_states, k = theta.shape, counts.shape[1], offset.shape[1]
    n_linear = design.shape[1] * k
    n_local, by_group = k + size - n_linear, np.exp(theta[:, n_linear:])
    total, gradient, information = 0.0, np.zeros(theta.shape), np.zeros((n_groups, size, size))
    eta, d_eta, d_aux = np.empty((k, 1)), np.empty((k, 1)), np.empty(size - n_linear)
    cells, kept = np.empty((n_states, 1)), np.empty((n_states + 2, 1))
    state, slope, local = np.zeros((n_states, 1)), np.empty(n_local), np.empty((n_local, n_local))
    score, factor, source = np.empty(n_local), np.ones(size), np.empty(size, np.int64)
    spread = np.empty((n_local, size))
    for i in range(size):
        source[i] = i % k if i < n_linear else k + i - n_linear
    for point in range(len(design)):
        g, n_rows = group[point], 0.0
        aux = by_group[g]
        for a in range(n_local):
            score[a] = 0.0
            for b in range(n_local):
                local[a, b] = 0.0
        for p in range(k):
            eta[p, 0] = offset[point, p]
            for column in range(design.shape[1]):
                factor[column * k + p] = design[point, column]
                eta[p, 0] += design[point, column] * theta[g, column * k + p]
        forward(key, eta, aux, slope, eta, cells, kept)
        for s in range(n_states):
            # The family's gradient for a single count is that state's score.
            for e in range(len(aux)):
                d_aux[e] = 0.0
            state[s, 0] = 1.0
            backward(key, state, aux, kept, d_eta, d_aux)
            state[s, 0] = 0.0
            for a in range(n_local):
                slope[a] = d_eta[a, 0] if a < k else d_aux[a - k] * aux[a - k]
            count, probability = counts[point, s], exp(cells[s, 0])
            total += count * cells[s, 0]
            n_rows += count
            for a in range(n_local):
                score[a] += count * slope[a]
                for b in range(n_local):
                    local[a, b] += probability * slope[a] * slope[b]
        for a in range(n_local):
            for j in range(size):
                spread[a, j] = n_rows * factor[j] * local[a, source[j]]
        for i in range(size):
            weight, a = factor[i], source[i]
            if weight != 0:
                gradient[g, i] += weight * score[a]
                for j in range(i + 1):
                    information[g, i, j] += weight * spread[a, j]
    for g in range(n_groups):
        for i in range(size):
            for j in range(i):
                information[g, j, i] = information[g, i, j]
    return total, gradient, information
