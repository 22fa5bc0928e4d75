"""Correlations between the random columns of different terms, from partial correlations.

Row ``i`` of the Cholesky factor starts as the unit vector ``i`` and is rotated, once for each
column of an earlier term, towards what the rows before it in its own term have left free. Rows
of one term so stay orthogonal, which makes the prior blind to the order of a parent's states.
"""

from math import sqrt

import numpy as np

from bayesbn.arrays import Array
from bayesbn.jit import inner, kernel


@inner
def _rotate(a: Array, b: Array, sine: float) -> None:
    cosine = sqrt(1.0 - sine * sine)
    for i in range(len(a)):
        a[i], b[i] = cosine * a[i] + sine * b[i], cosine * b[i] - sine * a[i]


@inner
def _term_rows(partial: Array, at: int, first: Array, low: int, factor: Array, free: Array) -> int:
    """Fill the rows of the term that starts at ``low``, and return where it ends."""
    n, row = len(first), low
    for j in range(low):
        for i in range(n):
            free[j, i] = i == j
    while row < n and first[row] == low:
        for i in range(n):
            factor[row, i] = i == row
        for j in range(low - 1, -1, -1):
            _rotate(factor[row], free[j], partial[at + (row - low) * low + j])
        row += 1
    return row


@inner
def forward(partial: Array, first: Array, factor: Array, scratch: Array) -> None:
    """Fill the factor. ``first`` gives the first column of each column's term."""
    low = at = np.int64(0)
    while low < len(first):
        high = _term_rows(partial, at, first, low, factor, scratch[0])
        low, at = high, at + (high - low) * low


@inner
def backward(
    partial: Array, first: Array, d_factor: Array, d_partial: Array, scratch: Array
) -> None:
    """Set the gradient in the partial correlations. ``d_factor`` is used up."""
    free, d_free, factor = scratch[0], scratch[1], scratch[2]
    low = at = np.int64(0)
    while low < len(first):
        high = _term_rows(partial, at, first, low, factor, free)
        for j in range(low):
            for i in range(len(first)):
                d_free[j, i] = 0.0
        for row in range(high - 1, low - 1, -1):
            for j in range(low):
                sine, d_angle = partial[at + (row - low) * low + j], 0.0
                for i in range(len(first)):
                    d_angle += d_factor[row, i] * free[j, i] - d_free[j, i] * factor[row, i]
                d_partial[at + (row - low) * low + j] = d_angle / sqrt(1.0 - sine * sine)
                _rotate(factor[row], free[j], -sine)
                _rotate(d_factor[row], d_free[j], -sine)
        low, at = high, at + (high - low) * low


@kernel
def factors(partial: Array, first: Array, d_factors: Array, backwards: bool) -> Array:
    """Give several nodes' factors end to end or, going backwards, the gradient in ``partial``.

    A zero in ``first`` begins a node, whose first term is the one-column intercept.
    """
    result = np.zeros(len(partial) if backwards else len(d_factors))
    low = at = filled = 0
    while low < len(first):
        high, count = low + 1, 0
        while high < len(first) and first[high]:
            count += first[high]
            high += 1
        n, scratch = high - low, np.empty((3, high - low, high - low))
        if backwards:
            derivative = d_factors[filled : filled + n * n].copy().reshape(n, n)
            backward(partial[at:], first[low:high], derivative, result[at:], scratch)
        else:
            factor = result[filled : filled + n * n].reshape(n, n)
            forward(partial[at:], first[low:high], factor, scratch)
        low, at, filled = high, at + count, filled + n * n
    return result
