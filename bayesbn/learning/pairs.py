"""Screening for two parents that bear on a child together, though neither does alone.

An exclusive-or is the plainest case. No single arc gains anything there, so a climb has to add both
at once, and it cannot afford to score all pairs. Each column is turned into uncorrelated features
with mean 0 and variance 1. The sums of their three-way products are then Lancaster's interaction
statistic, which matrix products give for all triples.
"""

import numpy as np
from scipy.special import chdtrc

from bayesbn.arrays import Array, chunks, starts
from bayesbn.data.schema import Schema
from bayesbn.learning.constraints import Constraints

# A child, and two parents of it.
type Pair = tuple[int, int, int]

_PAIRS_A_CHILD, _LEVEL, _CHUNK = 3, 0.001, 2**22


def promising_pairs(schema: Schema, values: Array, constraints: Constraints) -> tuple[Pair, ...]:
    """Choose a few pairs of parents for each child, from (row, node) values with gaps."""
    free = constraints.allowed & ~constraints.required
    orders = [schema.network.settings(name).interactions for name in schema.network.names]
    # How many numeric parents a child's interactions can hold; with main effects, not even none.
    room = np.array([{1: -1, "discrete": 0, "saturated": 1}.get(o or 1, 2) for o in orders])
    numeric = (schema.sizes == 0).astype(int)
    if constraints.max_parents < 2 or np.sort(numeric)[:2].sum() > room.max():
        return ()
    blocks = [features(own, size) for own, size in zip(values.T, schema.sizes, strict=True)]
    stacked, widths = np.hstack(blocks), np.array([block.shape[1] for block in blocks])
    lengths = np.column_stack([(block**2).sum(axis=1) for block in blocks])
    edges, found = starts(widths), []
    freedom = np.outer(widths, widths)
    # A numeric column has no part as a parent unless some child has room for it.
    parents = np.flatnonzero(numeric <= room.max())
    used, used_lengths = np.hstack([blocks[p] for p in parents]), lengths[:, parents]
    first = starts(widths[parents])[:-1]
    alone = _excess(stacked.T @ stacked, edges[:-1], lengths.T @ lengths, freedom)
    for child in np.flatnonzero((room >= 0) & (free.sum(axis=0) > 1)).tolist():
        sums = np.array([_weighted(used, feature) for feature in blocks[child].T])
        own = freedom[np.ix_(parents, parents)] * widths[child]
        excess = _excess(sums, first, _weighted(used_lengths, lengths[:, child]), own)
        a, b = (parents[ends] for ends in np.triu_indices(len(parents), 1))
        excess, own = (table[np.triu_indices(len(parents), 1)] for table in (excess, own))
        usable = free[a, child] & free[b, child] & (numeric[a] + numeric[b] <= room[child])
        usable &= chdtrc(own, own + excess) < _LEVEL
        # What single arcs can see, they will find without help.
        hidden = np.where(usable, excess - alone[a, child] - alone[b, child], -np.inf)
        best = np.argsort(-hidden.round(2), kind="stable")[:_PAIRS_A_CHILD]
        found += [(child, int(a[i]), int(b[i])) for i in best if usable[i]]
    return tuple(found)


def features(column: Array, size: int) -> Array:
    """Give (row, feature) values that span a column's states, or its number. A gap has zeros."""
    seen = ~np.isnan(column)
    raw = column[seen, None] == np.arange(size) if size else column[seen, None]
    centred = raw - raw.sum(axis=0) / max(seen.sum(), 1)
    variances, axes = np.linalg.eigh(centred.T @ centred / max(seen.sum(), 1))
    kept = variances > 1e-10
    found = np.zeros((len(column), max(int(kept.sum()), 1)))
    found[seen, : kept.sum()] = centred @ (axes[:, kept] / np.sqrt(variances[kept]))
    return found


def _weighted(columns: Array, weights: Array) -> Array:
    """Give the columns' weighted cross-products."""
    parts = chunks(len(columns), _CHUNK / columns.shape[1])
    return np.sum([(columns[rows].T * weights[rows]) @ columns[rows] for rows in parts], axis=0)


def _excess(sums: Array, first: Array, lengths: Array, freedom: Array) -> Array:
    """Give, by pair of nodes, how far a chi-squared statistic is above its degrees of freedom.

    It is measured against the products' own sizes, so that no rare state or outlier makes it.
    """
    squares = (sums**2).reshape(-1, *sums.shape[-2:]).sum(axis=0)
    squares = np.add.reduceat(np.add.reduceat(squares, first, axis=0), first, axis=1)
    return freedom * (squares / np.maximum(lengths, 1e-300) - 1)
