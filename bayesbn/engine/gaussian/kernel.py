"""The Gaussian integrals of blocks, pattern by pattern, and their gradient.

A block's factors have residuals ``c + A u`` in its unknowns ``u``, and precisions ``P``. With
``Q = A' P A``, its integral is its density at the best ``u``, times ``det(Q / 2 pi) ** -0.5``.
The blocks of a pattern differ only in ``c``, so they share ``Q = L D L'``. That is held by columns,
each from the diagonal down to the envelope, so a sequence costs in proportion to its length.

All inputs are cells, and their gradient goes to the cells' counts.
"""

from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.gaussian.lanes import WIDTH, load, store, total, zeros
from bayesbn.engine.pools import record
from bayesbn.jit import headers, inline, inner, view
from bayesbn.priors import HALF_LOG_2PI
from bayesbn.vector_math import exp, log

INTEGRALS = record(
    *("patterns", "n_patterns", "n_factors", "n_entries", "n_unknown", "n_envelope", "n_best"),
    *("n_products", "n_pairs"),
    "peak",  # (factor,): the cell of its log-density at a residual of zero
    "residuals",  # (factor,): where the cells of c begin, one for each block of the pattern
    *("slope", "factor"),  # (entry of A,): its cell, and its factor
    *("residual", "column"),  # (entry of A,): that factor's c, and its unknown within the pattern
    "products",  # (product, 2): the entries of each distinct term of Q
    "pairs",  # (pair, 2): a product, and a place in the envelope that it is added to
    "edges",  # (unknown + 1,): where its column of the envelope begins
    *("precision", "a", "weighted", "terms", "lower", "inverse", "pivots", "best"),  # scratch
)
PATTERN = record(
    *("factor", "n_factors", "entry", "n_entries", "unknown", "n_unknown"),
    "n_blocks",  # 1, or a multiple of the lanes' width
    *("cells", "best"),  # where its integrals go, and its (lanes, unknown, lane) best values
)


@inner
def integrate(g: Any, ints: Array, work: Array, cells: Array) -> None:
    """Write the log-integrals to their cells, and leave those of ``c`` at the best residuals."""
    _assemble(g, ints, work, cells)
    _factorise(g, ints, work)
    _clear(view(work, g.best, g.n_best))
    patterns, peak = (
        headers(ints, g.patterns, g.n_patterns, PATTERN),
        view(ints, g.peak, g.n_factors),
    )
    for index in range(len(patterns)):
        p = patterns[index]
        shared = 0.0
        for f in range(p.n_factors):
            shared += _at(cells, _at(peak, p.factor + f))
        for c in range(p.n_unknown):
            shared += _at(work, g.pivots + p.unknown + c)
        if p.n_blocks == 1:
            _solve(g, p, 0, 1, 0.0, shared, ints, work, cells)
        else:
            for block in range(0, p.n_blocks, WIDTH):
                _solve(g, p, block, WIDTH, zeros(), shared, ints, work, cells)


@inner
def differentiate(g: Any, ints: Array, work: Array, cells: Array, counts: Array) -> None:
    """Pass the counts of the integrals back to the cells that they were made from."""
    patterns = headers(ints, g.patterns, g.n_patterns, PATTERN)
    for index in range(len(patterns)):
        p = patterns[index]
        if p.n_blocks == 1:
            weight = _through_residuals(g, p, 0, 1, 0.0, ints, work, cells, counts)
        else:
            weight = 0.0
            for j in range(0, p.n_blocks, WIDTH):
                weight += _through_residuals(g, p, j, WIDTH, zeros(), ints, work, cells, counts)
        for c in _between(p.unknown, p.unknown + p.n_unknown):
            work[np.uint32(g.pivots + c)] = weight
    _invert(g, ints, work)
    _through_determinant(g, ints, work, counts)


@inline
def _clear(values: Array) -> None:
    for i in range(len(values)):
        values[i] = 0.0


@inline
def _at(values: Array, index: int) -> Any:
    """Read an entry without the test for a negative index."""
    return values[np.uint32(index)]


@inline
def _between(low: int, high: int) -> Any:
    return range(np.uint32(low), np.uint32(high))


@inline
def _entries(at: int, p: Any, pool: Array) -> Array:
    return view(pool, at + p.entry, p.n_entries)


@inline
def _assemble(g: Any, ints: Array, work: Array, cells: Array) -> None:
    """Read P and A from the cells, and add up Q."""
    precision, peak = view(work, g.precision, g.n_factors), view(ints, g.peak, g.n_factors)
    for f in range(len(peak)):
        precision[f] = _at(cells, peak[f])
    for f in range(len(peak)):
        precision[f] = exp(2 * (precision[f] + HALF_LOG_2PI))
    a, slope = view(work, g.a, g.n_entries), view(ints, g.slope, g.n_entries)
    weighted, factor = view(work, g.weighted, g.n_entries), view(ints, g.factor, g.n_entries)
    for e in range(len(a)):
        a[e] = _at(cells, slope[e])
        weighted[e] = a[e] * _at(precision, factor[e])
    terms, products = view(work, g.terms, g.n_products), view(ints, g.products, (g.n_products, 2))
    for t in range(len(terms)):
        terms[t] = _at(weighted, products[t, 0]) * _at(a, products[t, 1])
    lower, pairs = view(work, g.lower, g.n_envelope), view(ints, g.pairs, (g.n_pairs, 2))
    _clear(lower)
    for i in range(len(pairs)):
        lower[np.uint32(pairs[i, 1])] += _at(terms, pairs[i, 0])


@inline
def _factorise(g: Any, ints: Array, work: Array) -> None:
    """Turn Q into L, with the inverse of D on its diagonal. All patterns make one matrix."""
    edges, pivots = view(ints, g.edges, g.n_unknown + 1), view(work, g.pivots, g.n_unknown)
    for c in range(g.n_unknown):
        own = view(work, g.lower + edges[c], edges[c + 1] - edges[c])
        pivots[c], own[0] = own[0], 1 / own[0]
        for i in _between(1, len(own)):
            ratio, later = own[i] * own[0], view(work, g.lower + _at(edges, c + i) - i, len(own))
            for h in _between(i, len(own)):
                later[h] -= ratio * own[h]
            own[i] = ratio
    for c in range(g.n_unknown):
        pivots[c] = HALF_LOG_2PI - 0.5 * log(pivots[c])


@inline
def _solve(
    g: Any,
    p: Any,
    block: int,
    width: int,
    zero: Any,
    shared: float,
    ints: Array,
    work: Array,
    cells: Array,
) -> None:
    """Integrate so many blocks at once."""
    residual, column = _entries(g.residual, p, ints), _entries(g.column, p, ints)
    a, weighted = _entries(g.a, p, work), _entries(g.weighted, p, work)
    residuals, precision = (
        view(ints, g.residuals, g.n_factors),
        view(work, g.precision, g.n_factors),
    )
    edges = view(ints, g.edges + p.unknown, p.n_unknown + 1)
    best = view(work, g.best + p.best + block * p.n_unknown, width * p.n_unknown)
    for e in range(p.n_entries):
        r, at = load(cells, residual[e] + block, zero), column[e] * width
        store(best, at, load(best, at, zero) - r * weighted[e])
    for c in range(p.n_unknown):
        own = view(work, g.lower + edges[c], edges[c + 1] - edges[c])
        value = load(best, c * width, zero)
        for i in _between(1, len(own)):
            store(best, (c + i) * width, load(best, (c + i) * width, zero) - value * own[i])
    for c in range(p.n_unknown - 1, -1, -1):
        own = view(work, g.lower + _at(edges, c), _at(edges, c + 1) - _at(edges, c))
        value = load(best, c * width, zero) * own[0]
        for i in _between(1, len(own)):
            value = value - load(best, (c + i) * width, zero) * own[i]
        store(best, c * width, value)
    # Squaring the best residuals avoids the cancellation in c' P c - u' Q u.
    for e in range(p.n_entries):
        at = residual[e] + block
        store(cells, at, load(cells, at, zero) + load(best, column[e] * width, zero) * a[e])
    squares = zero
    for f in _between(p.factor, p.factor + p.n_factors):
        r = load(cells, residuals[f] + block, zero)
        squares = squares + r * r * precision[f]
    store(cells, p.cells + block, squares * -0.5 + shared)


@inline
def _invert(g: Any, ints: Array, work: Array) -> None:
    """Find the part of the inverse of Q that lies in the envelope, by Takahashi's recurrence.

    It comes out multiplied by the patterns' weights, which stand in place of the pivots.
    """
    edges = view(ints, g.edges, g.n_unknown + 1)
    for c in range(g.n_unknown - 1, -1, -1):
        at, n = _at(edges, c), _at(edges, c + 1) - _at(edges, c)
        own, found = view(work, g.lower + at, n), view(work, g.inverse + at, n)
        for i in range(n - 1, 0, -1):
            later, ratio = view(work, g.inverse + _at(edges, c + i) - i, n), _at(own, i)
            entry = -ratio * _at(later, i)
            for h in _between(i + 1, n):
                entry -= later[h] * own[h]
                found[h] -= later[h] * ratio
            found[np.uint32(i)] = entry
        diagonal = own[0] * _at(work, g.pivots + c)
        for i in _between(1, n):
            diagonal -= own[i] * found[i]
        found[0] = diagonal


@inline
def _through_residuals(
    g: Any,
    p: Any,
    block: int,
    width: int,
    zero: Any,
    ints: Array,
    work: Array,
    cells: Array,
    counts: Array,
) -> float:
    """Differentiate so many blocks' squares, and give the sum of their counts.

    The best values are stationary, so nothing flows through them.
    """
    residual, column = _entries(g.residual, p, ints), _entries(g.column, p, ints)
    slope = _entries(g.slope, p, ints)
    residuals, peak = view(ints, g.residuals, g.n_factors), view(ints, g.peak, g.n_factors)
    best = view(work, g.best + p.best + block * p.n_unknown, width * p.n_unknown)
    weights = load(counts, p.cells + block, zero)
    for f in _between(p.factor, p.factor + p.n_factors):
        r = load(cells, residuals[f] + block, zero)
        d_r = r * weights * -_at(work, g.precision + f)
        store(counts, residuals[f] + block, d_r)
        counts[np.uint32(peak[f])] += total(d_r * r + weights)
    for e in range(p.n_entries):
        d_r = load(counts, residual[e] + block, zero)
        counts[np.uint32(slope[e])] += total(d_r * load(best, column[e] * width, zero))
    return total(weights)


@inline
def _through_determinant(g: Any, ints: Array, work: Array, counts: Array) -> None:
    d_terms, products = view(work, g.terms, g.n_products), view(ints, g.products, (g.n_products, 2))
    inverse, pairs = view(work, g.inverse, g.n_envelope), view(ints, g.pairs, (g.n_pairs, 2))
    _clear(d_terms)
    for i in range(len(pairs)):
        d_terms[np.uint32(pairs[i, 0])] -= _at(inverse, pairs[i, 1])
    a, weighted = view(work, g.a, g.n_entries), view(work, g.weighted, g.n_entries)
    slope, factor = view(ints, g.slope, g.n_entries), view(ints, g.factor, g.n_entries)
    for t in range(len(d_terms)):
        one, other = np.uint32(products[t, 0]), np.uint32(products[t, 1])
        # A term off the diagonal stands in Q twice.
        d_term = d_terms[t] * (0.5 if one == other else 1.0)
        counts[np.uint32(slope[one])] += d_term * weighted[other]
        counts[np.uint32(slope[other])] += d_term * weighted[one]
        counts[np.uint32(_at(ints, g.peak + factor[one]))] += 2 * d_term * weighted[one] * a[other]
