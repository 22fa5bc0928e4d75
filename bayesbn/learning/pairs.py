"""Screening for two parents that bear on a child together, though neither does alone.

An exclusive-or is the plainest case. No single arc gains anything there, so a climb has to add both
at once, and it cannot afford to score all pairs. Each column is turned into uncorrelated features
with mean 0 and variance 1. The sums of their three-way products are then Lancaster's interaction
statistic, which matrix products give for all triples.
"""

import numpy as np
from scipy.special import chdtrc

from bayesbn.arrays import Array, chunks, members_of, starts
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.learning.constraints import Constraints

# A child, and two parents of it.
type Pair = tuple[int, int, int]

_PAIRS_A_CHILD, _LEVEL, _CHUNK = 3, 0.001, 2**22
_FEWEST_ROWS, _MOST_LEVELS, _MOST_WORK = 16, 200, 2e9


def promising_pairs(schema: Schema, rows: Table, constraints: Constraints) -> tuple[Pair, ...]:
    """Choose a few pairs of parents for each child, from standardised rows with gaps."""
    nodes = slice(len(constraints.allowed))
    settings = [schema.network.settings(name) for name in schema.network.names[nodes]]
    numeric = schema.sizes[nodes] == 0
    # How many numeric parents a child's interactions can hold; with main effects, not even none.
    rooms = {1: -1, "discrete": 0, "saturated": 1}
    room = np.array([rooms.get(own.interactions or 1, 2) for own in settings])
    if constraints.max_parents < 2 or np.sort(numeric)[:2].sum() > room.max():
        return ()
    free = constraints.allowed & ~constraints.required
    blocks = list(map(features, rows.values.T, schema.sizes[nodes]))
    found = _screen([blocks], numeric, room, free)
    # An interaction whose sign differs between groups cancels in the sum over all rows.
    for column in schema.network.groups:
        varies = np.array([own.groups.get(column) == "all" for own in settings])
        parts = [m for m in members_of(schema.levels(rows.group, column)) if len(m) >= _FEWEST_ROWS]
        work = len(parts) * sum(block.shape[1] for block in blocks) ** 3
        if varies.any() and 1 < len(parts) <= _MOST_LEVELS and work <= _MOST_WORK:
            levels = [[block[own] - block[own].mean(axis=0) for block in blocks] for own in parts]
            found += _screen(levels, numeric, room, free & varies)
    return tuple(dict.fromkeys(found))


def _screen(parts: list[list[Array]], numeric: Array, room: Array, free: Array) -> list[Pair]:
    """Add up the statistics of some sets of rows, each given as every node's features."""
    widths, found = np.array([block.shape[1] for block in parts[0]]), []
    freedom = np.outer(widths, widths)
    # A numeric column has no part as a parent unless some child has room for it.
    parents = np.flatnonzero(numeric <= room.max())
    used = [np.hstack([blocks[p] for p in parents]) for blocks in parts]
    lengths = [np.column_stack([(block**2).sum(axis=1) for block in blocks]) for blocks in parts]
    alone = sum(
        _excess(stacked.T @ stacked, starts(widths)[:-1], own.T @ own, freedom)
        for stacked, own in zip(map(np.hstack, parts), lengths, strict=True)
    )
    first, upper = starts(widths[parents])[:-1], np.triu_indices(len(parents), 1)
    a, b = (parents[ends] for ends in upper)
    for child in np.flatnonzero((room >= 0) & (free.sum(axis=0) > 1)).tolist():
        each, excess = freedom[np.ix_(parents, parents)] * widths[child], np.zeros(len(a))
        for blocks, columns, own in zip(parts, used, lengths, strict=True):
            sums = np.array([_weighted(columns, feature) for feature in blocks[child].T])
            excess += _excess(sums, first, _weighted(own[:, parents], own[:, child]), each)[upper]
        usable = free[a, child] & free[b, child] & (1 * numeric[a] + numeric[b] <= room[child])
        usable &= chdtrc(len(parts) * each[upper], len(parts) * each[upper] + excess) < _LEVEL
        # What single arcs can see, they will find without help.
        single = np.asarray(alone)[:, child]
        hidden = np.where(usable, excess - single[a] - single[b], -np.inf)
        best = np.argsort(-hidden.round(2), kind="stable")[:_PAIRS_A_CHILD]
        found += [(child, int(a[i]), int(b[i])) for i in best if usable[i]]
    return found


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
