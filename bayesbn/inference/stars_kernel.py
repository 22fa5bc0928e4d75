"""The sums of `bayesbn.inference.stars`, with their gradient or under many draws.

Each vector is held over its largest possible value, whose log is its ``top``.
"""

from math import inf

import numpy as np

from bayesbn.arrays import Array
from bayesbn.jit import inline, inner, kernel, view
from bayesbn.vector_math import exp, log

# Vectors are padded with zeros to a multiple of this, which leaves their loops no slow remainder.
_LANES = 16
# Below this, underflow in a product could matter, and the row is redone with logs.
_SAFE = 1e-250


@kernel
def padded(n_points: int) -> int:
    """Give the length of a vector."""
    return -(-n_points // _LANES) * _LANES


@inner
def _fill(logs: Array, cells: Array, pairs: Array, value: Array, top: Array) -> None:
    """Work out the tables and the shared products."""
    (n_tables, n), width = cells.shape, value.shape[1]
    top[0] = 0.0
    for k in range(width):
        value[0, k] = k < n
    for t in range(n_tables):
        own, highest = value[1 + t], -1e300
        for k in range(n):
            own[k] = logs[np.uint32(cells[t, k])]
            highest = max(highest, own[k])
        for k in range(n, width):
            own[k] = -inf
        for k in range(width):
            own[k] = exp(own[k] - highest)
        top[1 + t] = highest
    for p in range(len(pairs)):
        a, b, c = np.uint32(pairs[p, 0]), np.uint32(pairs[p, 1]), np.uint32(1 + n_tables + p)
        top[c] = top[a] + top[b]
        for k in range(width):
            value[c, k] = value[a, k] * value[b, k]


@inline
def _product(vectors: Array, row: int, value: Array, top: Array, out: Array) -> tuple[float, float]:
    """Write a row's product to ``out``, and give its sum and its top."""
    n, total, highest = vectors.shape[1], 0.0, 0.0
    for j in range(n):
        highest += top[np.uint32(vectors[row, j])]
    for j in range(0, n, 4):
        a = np.uint32(vectors[row, j])
        b = np.uint32(vectors[row, j + 1] if j + 1 < n else 0)
        c = np.uint32(vectors[row, j + 2] if j + 2 < n else 0)
        d = np.uint32(vectors[row, j + 3] if j + 3 < n else 0)
        total = 0.0
        if j:
            for k in range(len(out)):
                out[k] *= value[a, k] * value[b, k] * value[c, k] * value[d, k]
                total += out[k]
        else:
            for k in range(len(out)):
                out[k] = value[a, k] * value[b, k] * value[c, k] * value[d, k]
                total += out[k]
    return total, highest


@inner
def _in_logs(logs: Array, cells: Array, tables: Array, out: Array) -> tuple[float, float]:
    """Do what `_product` does, from one row's tables."""
    total, highest = 0.0, -1e300
    for k in range(cells.shape[1]):
        out[k] = 0.0
        for t in tables:
            out[k] += logs[cells[t - 1, k]] if t else 0.0
        highest = max(highest, out[k])
    for k in range(cells.shape[1]):
        out[k] = exp(out[k] - highest)
        total += out[k]
    return total, highest


@inline
def _row(
    logs: Array,
    cells: Array,
    tables: Array,
    vectors: Array,
    row: int,
    value: Array,
    top: Array,
    out: Array,
) -> tuple[float, float]:
    total, highest = _product(vectors, row, value, top, out)
    if not total > _SAFE:
        total, highest = _in_logs(logs, cells, tables[row], out)
    return total, highest


@inner
def with_gradient(
    logs: Array,
    cells: Array,
    pairs: Array,
    tables: Array,
    vectors: Array,
    weights: Array,
    work: Array,
    counts: Array,
) -> float:
    """Return the weighted sum of the rows' logs, and add its gradient in ``logs`` to ``counts``."""
    (n_tables, n), n_rows = cells.shape, len(vectors)
    size, width = 1 + n_tables + len(pairs), padded(n)
    value, flow = view(work, 0, (size, width)), view(work, size * width, (size, width))
    top, out = view(work, 2 * size * width, size), view(work, (2 * width + 1) * size, width)
    sums, result = view(work, (2 * width + 1) * size + width, n_rows), 0.0
    _fill(logs, cells, pairs, value, top)
    for i in range(size * width, 2 * size * width):
        work[np.uint64(i)] = 0.0
    for row in range(n_rows):
        total, highest = _row(logs, cells, tables, vectors, row, value, top, out)
        sums[row], share = total, weights[row] / total
        result += weights[row] * highest
        # In logs a product is a sum, so each of its factors gets the whole flow.
        for j in range(vectors.shape[1]):
            a = np.uint32(vectors[row, j])
            for k in range(width):
                flow[a, k] += share * out[k]
    for row in range(n_rows):
        result += weights[row] * log(sums[row])
    for p in range(len(pairs) - 1, -1, -1):
        c = np.uint32(1 + n_tables + p)
        for side in range(2):
            a = np.uint32(pairs[p, side])
            for k in range(width):
                flow[a, k] += flow[c, k]
    for t in range(n_tables):
        for k in range(n):
            counts[np.uint32(cells[t, k])] += flow[1 + t, k]
    return result


def work_size(cells: Array, pairs: Array, vectors: Array) -> int:
    """Give the scratch space that `with_gradient` takes."""
    width = padded(cells.shape[1])
    return (2 * width + 1) * (1 + len(cells) + len(pairs)) + width + len(vectors)


@kernel
def by_draw(
    logs: Array, cells: Array, pairs: Array, tables: Array, vectors: Array, points: Array
) -> tuple[Array, Array]:
    """Give the (row, draw) logs of the sums, and the means of ``points``, for (draw, cell) logs."""
    size, width, n_rows = 1 + len(cells) + len(pairs), padded(len(points)), len(vectors)
    value, top, out = np.empty((size, width)), np.empty(size), np.empty(width)
    sums, scores = np.empty(n_rows), np.zeros(width)
    found, means = np.empty((len(logs), n_rows)), np.empty((len(logs), n_rows))
    for k in range(len(points)):
        scores[k] = points[k]
    for draw in range(len(logs)):
        own = logs[draw]
        _fill(own, cells, pairs, value, top)
        for row in range(n_rows):
            total, highest = _row(own, cells, tables, vectors, row, value, top, out)
            moment = 0.0
            for k in range(width):
                moment += scores[k] * out[k]
            sums[row], found[draw, row] = total, highest
            means[draw, row] = moment / total if total else 0.0
        for row in range(n_rows):
            found[draw, row] += log(sums[row])
    return found.T, means.T


@kernel
def products(
    logs: Array, cells: Array, pairs: Array, tables: Array, vectors: Array
) -> tuple[Array, Array]:
    """Give the (row, padded point) products, each summing to 1, and the logs of their sums."""
    size, width = 1 + len(cells) + len(pairs), padded(cells.shape[1])
    value, top = np.empty((size, width)), np.empty(size)
    found, totals = np.empty((len(vectors), width)), np.empty(len(vectors))
    _fill(logs, cells, pairs, value, top)
    for row in range(len(vectors)):
        total, highest = _row(logs, cells, tables, vectors, row, value, top, found[row])
        totals[row] = highest + log(total)
        for k in range(width):
            found[row, k] /= total
    return found, totals
