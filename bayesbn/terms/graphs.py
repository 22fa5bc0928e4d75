"""Sparse algebra for effects that are alike between neighbours."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu, spsolve

from bayesbn.arrays import Array
from bayesbn.jit import kernel

# So few vertices are halved without a border.
_SMALL_PART = 8


def sequential_form(
    precision: sparse.sparray, ordered: bool = False
) -> tuple[Array, sparse.csr_array, Array]:
    """Write a normal vector as a sequence of sparse regressions, each on the entries before it.

    Unless they are ``ordered`` already, the entries are put in an order that keeps those sparse.

    Returns
    -------
    order
        The entries, in the order of the sequence.
    regression, sd
        In that order, the strictly lower triangle of coefficients, and each residual's sd.
    """
    rule, options = "NATURAL" if ordered else "MMD_AT_PLUS_A", {"SymmetricMode": True}
    factors = splu(sparse.csc_array(precision)[::-1, ::-1], rule, 0, options=options)
    regression = -sparse.tril(sparse.csr_array(factors.L.T)[::-1, ::-1], -1, "csr")
    return np.argsort(factors.perm_c[::-1])[::-1], regression, factors.U.diagonal()[::-1] ** -0.5


@kernel
def _variances(first: Array, earlier: Array, weights: Array, sd: Array) -> Array:
    """Give a `sequential_form`'s variances, from covariances on its own pattern (Takahashi)."""
    variances, covariances = np.empty(len(sd)), np.zeros(len(weights))
    place = np.full(len(sd), -1)
    for i in range(len(sd)):
        for a in range(first[i], first[i + 1]):
            place[earlier[a]] = a
        for a in range(first[i], first[i + 1]):
            j = earlier[a]
            covariances[a] += weights[a] * variances[j]
            for b in range(first[j], first[j + 1]):
                other = place[earlier[b]]
                if other >= 0:
                    covariances[a] += weights[other] * covariances[b]
                    covariances[other] += weights[a] * covariances[b]
        variances[i] = sd[i] ** 2
        for a in range(first[i], first[i + 1]):
            variances[i] += weights[a] * covariances[a]
            place[earlier[a]] = -1
    return variances


def centred_variances(laplacian: sparse.csr_array) -> Array:
    """Give the diagonal of the generalised inverse of a connected graph's Laplacian."""
    n, pinned = laplacian.shape[0], sparse.csc_array(laplacian[1:, 1:])
    order, regression, sd = sequential_form(pinned)
    variances, with_mean = np.zeros(n), np.append(0, spsolve(pinned, np.ones(n - 1))) / n
    first, earlier = regression.indptr.astype(np.int64), regression.indices.astype(np.int64)
    variances[1 + order] = _variances(first, earlier, regression.data, sd)
    return variances - 2 * with_mean + with_mean.mean()


def _dissect(adjacency: sparse.csr_array, members: Array, places: Array) -> list[Array]:
    """Halve some vertices along the best of some axes, and set the border between them apart."""
    orders = np.argsort(places[:, members], axis=1, kind="stable")
    if len(members) <= _SMALL_PART:
        return np.array_split(members[orders[np.ptp(places[:, members], axis=1).argmax()]], 2)
    upper = np.argsort(orders, axis=1) >= len(members) // 2
    sides = np.vstack([upper, ~upper])
    borders = sides & (~sides @ adjacency[members][:, members] > 0)
    best = borders.sum(axis=1).argmin()
    side, border = sides[best], borders[best]
    return [members[own] for own in (~side, side & ~border, border) if own.any()]


def zero_sum_basis(adjacency: sparse.csr_array) -> sparse.csr_array:
    """Give Haar wavelets on a connected graph: sparse, orthonormal columns that sum to zero.

    They follow a nested dissection, so that in their order a `sequential_form` stays sparse.
    """
    n, distances = adjacency.shape[0], [dijkstra(adjacency, indices=0, unweighted=True)]
    for _ in range(4):
        farthest = np.min(distances[1:] or distances, axis=0).argmax()
        distances.append(dijkstra(adjacency, indices=farthest, unweighted=True))
    # Distances from far-apart vertices serve as a map, so that each half lies close together.
    places = np.array([distances[1] - distances[2], distances[3] - distances[4], *distances[1:]])
    rows, values, pending = [], [], [np.arange(n)]
    while pending:
        parts = _dissect(adjacency, pending.pop(), places)
        for k in range(1, len(parts)):
            rows.append(np.concatenate(parts[k - 1 :]))
            a, b = len(parts[k - 1]), len(rows[-1]) - len(parts[k - 1])
            values.append(np.repeat([b, -a], [a, b]) / np.sqrt(a * b * (a + b)))
        pending += [own for own in parts if len(own) > 1]
    columns = np.repeat(np.arange(n - 1), list(map(len, rows)))
    return sparse.csr_array((np.concatenate(values), (np.concatenate(rows), columns)), (n, n - 1))
