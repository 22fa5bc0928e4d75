"""Small matrices times vectors, inside kernels.

Rows are short, so starting and ending a loop costs more than its arithmetic. Four rows share each
loop. A matrix is ``matrix[i * stride + j]``; one that is ``lower`` holds zeros above its diagonal.
"""

import numpy as np

from bayesbn.arrays import Array
from bayesbn.jit import inline, inner, view


@inline
def add_dots(matrix: Array, stride: int, vector: Array, out: Array, lower: bool) -> None:
    """Add ``matrix @ vector`` to ``out``."""
    blocked = len(out) - len(out) % 4
    for i in range(0, blocked, 4):
        rows, a, b, c, d = view(matrix, i * stride, (4, stride)), 0.0, 0.0, 0.0, 0.0
        for j in range(i + 4 if lower else len(vector)):
            a, b = a + rows[0, j] * vector[j], b + rows[1, j] * vector[j]
            c, d = c + rows[2, j] * vector[j], d + rows[3, j] * vector[j]
        four = view(out, i, 4)
        four[0], four[1], four[2], four[3] = four[0] + a, four[1] + b, four[2] + c, four[3] + d
    for i in range(blocked, len(out)):
        row, a = view(matrix, i * stride, stride), 0.0
        for j in range(len(vector)):
            a += row[j] * vector[j]
        out[i] += a


@inline
def add_rows(matrix: Array, stride: int, weights: Array, out: Array, lower: bool) -> None:
    """Add ``weights @ matrix`` to ``out``."""
    blocked = len(weights) - len(weights) % 4
    for i in range(0, blocked, 4):
        rows, four = view(matrix, i * stride, (4, stride)), view(weights, i, 4)
        a, b, c, d = four[0], four[1], four[2], four[3]
        for j in range(i + 4 if lower else len(out)):
            out[j] += a * rows[0, j] + b * rows[1, j] + c * rows[2, j] + d * rows[3, j]
    for i in range(blocked, len(weights)):
        row, a = view(matrix, i * stride, stride), weights[i]
        for j in range(len(out)):
            out[j] += a * row[j]


@inner
def add_sparse_dots(
    first: Array, columns: Array, values: Array, vector: Array, sign: float, out: Array
) -> None:
    """Add ``sign * matrix @ vector`` to ``out``, for a matrix of compressed rows."""
    for i in range(len(out) if first[len(out)] > first[0] else 0):
        total = 0.0
        for a in range(np.uint32(first[i]), np.uint32(first[i + 1])):
            total += values[a] * vector[np.uint32(columns[a])]
        out[i] += sign * total


@inner
def add_sparse_rows(
    first: Array, columns: Array, values: Array, weights: Array, sign: float, out: Array
) -> None:
    """Add ``sign * weights @ matrix`` to ``out``, for a matrix of compressed rows."""
    for i in range(len(weights) if first[len(weights)] > first[0] else 0):
        weight = sign * weights[i]
        for a in range(np.uint32(first[i]), np.uint32(first[i + 1])):
            out[np.uint32(columns[a])] += values[a] * weight
