"""A sparse factorisation ``(D + M)' inv(D) (D + M)``, with ``M`` strictly lower triangular.

Row ``i`` of ``D + M`` gives variable ``i`` given the earlier ones, with the later ones integrated
out. It is exact where that leaves it sparse. Otherwise it keeps the matrix's own pattern, as for
large crossed columns, and serves to precondition conjugate gradients.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from bayesbn.arrays import Array
from bayesbn.jit import kernel

# The most entries that an exact factor may have: so many, and a multiple of the matrix's.
_SPARE, _GROWTH = 20_000, 3


@kernel
def _filled(first: Array, columns: Array, most: int) -> tuple[Array, Array]:
    """Give the exact factor's rows, last first, and their ends; no rows if they are too long."""
    n, used = len(first) - 1, 0
    found, ends = np.empty(most + n, np.int64), np.zeros(n + 1, np.int64)
    marks, child, sibling = np.full(n, -1), np.full(n, -1), np.full(n, -1)
    for i in range(n - 1, -1, -1):
        marks[i], parent, source, later = i, -1, columns[first[i] : first[i + 1]], child[i]
        while True:
            for j in source:
                if marks[j] != i:
                    marks[j], found[used], parent = i, j, max(parent, j)
                    used += 1
            if later < 0:
                break
            source, later = found[ends[later + 1] : ends[later]], sibling[later]
        if used > most:
            return found[:0], ends
        ends[i] = used
        if parent >= 0:
            sibling[i], child[parent] = child[parent], i
    return found[:used], ends


@kernel
def _eliminate(first: Array, columns: Array, values: Array, diagonal: Array, least: Array) -> None:
    place = np.full(len(diagonal), -1)
    for i in range(len(diagonal) - 1, -1, -1):
        diagonal[i] = max(diagonal[i], least[i])
        for a in range(first[i], first[i + 1]):
            place[columns[a]] = a
        for a in range(first[i], first[i + 1]):
            j, share = columns[a], values[a] / diagonal[i]
            diagonal[j] -= share * values[a]
            for b in range(first[j], first[j + 1]):
                if place[columns[b]] >= 0:
                    values[b] -= share * values[place[columns[b]]]
        for a in range(first[i], first[i + 1]):
            place[columns[a]] = -1


@kernel
def _substitute(
    first: Array, columns: Array, values: Array, diagonal: Array, x: Array, both: bool
) -> Array:
    x = x.copy()
    for i in range(len(x) - 1 if both else -1, -1, -1):
        for a in range(first[i], first[i + 1]):
            x[columns[a]] -= values[a] * x[i] / diagonal[i]
    for i in range(len(x)):
        for a in range(first[i], first[i + 1]):
            x[i] -= values[a] * x[columns[a]]
        x[i] /= diagonal[i]
    return x


def _arrays(matrix: sparse.csr_array) -> tuple[Array, Array, Array]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


class Factor:
    """The factorisation of a positive definite matrix, whose pivots are at least ``least``.

    Attributes
    ----------
    diagonal, lower
        ``D`` and ``M``.
    """

    def __init__(self, matrix: sparse.csr_array, least: Array) -> None:
        self._matrix, n, lower = matrix, len(least), sparse.tril(matrix, -1, "csr")
        columns, ends = _filled(*_arrays(lower)[:2], _SPARE + _GROWTH * lower.nnz)
        self._exact = len(columns) >= lower.nnz
        if len(columns) > lower.nnz:
            own, rows = lower.tocoo(), np.arange(n)[::-1].repeat(np.diff(ends[::-1]))
            places = np.append(own.row, rows), np.append(own.col, columns)
            lower = sparse.csr_array((np.append(own.data, 0.0 * rows), places), (n, n))
        self.lower, self.diagonal = lower, matrix.diagonal()
        self._parts = (*_arrays(lower), self.diagonal)
        _eliminate(*self._parts, least)

    def solve(self, right: Array) -> Array:
        """Solve the matrix's system for each column."""
        columns, shape = np.ascontiguousarray(right.T), self._matrix.shape
        rough = LinearOperator(shape, lambda x: _substitute(*self._parts, x, True), dtype=float)
        if self._exact:
            return np.array([rough @ own for own in columns]).T
        return np.array(
            [cg(self._matrix, own, rtol=1e-8, maxiter=200, M=rough)[0] for own in columns]
        ).T

    def spread(self, z: Array) -> Array:
        """Turn columns of standard normal scores into draws with about the matrix's precision."""
        columns = np.ascontiguousarray(z.T * np.sqrt(self.diagonal))
        return np.array([_substitute(*self._parts, own, False) for own in columns]).T
