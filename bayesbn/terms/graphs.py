"""Sparse algebra for effects that are alike between neighbours."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu, spsolve

from bayesbn.arrays import Array
from bayesbn.jit import kernel


def sequential_form(precision: sparse.sparray) -> tuple[Array, sparse.csr_array, Array]:
    """Write a normal vector as a sequence of sparse regressions, each on the entries before it.

    Returns
    -------
    order
        The entries, in the order of the sequence.
    regression, sd
        In that order, the strictly lower triangle of coefficients, and each residual's sd.
    """
    options = {"SymmetricMode": True}
    factors = splu(sparse.csc_array(precision), "MMD_AT_PLUS_A", 0, options=options)
    regression = -sparse.tril(sparse.csr_array(factors.L.T)[::-1, ::-1], -1, "csr")
    return np.argsort(factors.perm_c)[::-1], regression, factors.U.diagonal()[::-1] ** -0.5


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


def zero_sum_basis(adjacency: sparse.csr_array) -> sparse.csr_array:
    """Give Haar wavelets on a connected graph: sparse, orthonormal columns that sum to zero."""
    n, distances = adjacency.shape[0], [dijkstra(adjacency, indices=0, unweighted=True)]
    for _ in range(4):
        farthest = np.min(distances[1:] or distances, axis=0).argmax()
        distances.append(dijkstra(adjacency, indices=farthest, unweighted=True))
    # Distances from far-apart vertices serve as a map, so that each half lies close together.
    places = np.array([distances[1] - distances[2], distances[3] - distances[4]])
    rows, values, pending = [], [], [np.arange(n)]
    while pending:
        members = pending.pop()
        along = places[:, members]
        members = members[np.argsort(along[np.ptp(along, axis=1).argmax()], kind="stable")]
        a, b = len(members) // 2, len(members) - len(members) // 2
        rows.append(members)
        values.append(np.repeat([b, -a], [a, b]) / np.sqrt(a * b * (a + b)))
        pending += [half for half in (members[:a], members[a:]) if len(half) > 1]
    columns = np.repeat(np.arange(n - 1), list(map(len, rows)))
    return sparse.csr_array((np.concatenate(values), (np.concatenate(rows), columns)), (n, n - 1))
