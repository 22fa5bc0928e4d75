"""Sums over one grid, where a row lacks nothing else that bears on that latent node.

Such a row's factors form a star around the node, and each is a *table* with one cell for each
point. Whole tables are multiplied at a time, and a product that many rows share is made once. With
thirty items that is tens of times faster than the circuit, which goes term by term.
"""

from dataclasses import dataclass

import numpy as np

from bayesbn.arrays import Array, distinct
from bayesbn.inference import stars_kernel
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import Cells
from bayesbn.inference.grids import grids_of

# A product is worth keeping if it serves this many rows on average.
_SHARED = 4


@dataclass(frozen=True, eq=False)
class Star:
    """The rows of one latent node. Vector 0 is all ones; then come the tables, and the products.

    Attributes
    ----------
    rows, points
        The cases, and the grid's values.
    cases
        Shape (table, point): the case that `find_stars` added for each cell.
    pairs
        Shape (product, 2): the vectors that each multiplies.
    tables, vectors
        For each row, its tables, and fewer vectors with the same product.
    """

    node: int
    rows: Array
    points: Array
    cases: Array
    pairs: Array
    tables: Array
    vectors: Array

    def cells(self, cells: Cells) -> Array:
        """Give the (table, point) cells, from those of the cases."""
        own = cells.circuit.row_cells
        return own.indices[own.indptr[self.cases]].astype(np.int32)

    def evaluate(self, cells: Array, logs: Array, power: int) -> tuple[Array, Array]:
        """Give the (row, draw) log of each sum, and the mean of a power of the node."""
        arrays = cells, self.pairs, self.tables, self.vectors, self.points**power
        return stars_kernel.by_draw(np.ascontiguousarray(logs.T), *arrays)

    def products(self, cells: Array, logs: Array) -> tuple[Array, Array]:
        """Give the (row, point) products under one draw, as shares, and the logs of their sums."""
        return stars_kernel.products(logs, cells, self.pairs, self.tables, self.vectors)


def find_stars(cases: Cases) -> tuple[Cases, list[Star]]:
    """Take the stars' factors out of some cases, and append a case for each of their cells."""
    structure, whole, stars = cases.structure, cases, list[Star]()
    for node, grid in grids_of(cases).items():
        holders = np.array([node in structure.numeric(f) for f in range(len(structure.names))])
        alone = cases.hidden[:, node].copy()
        for f in np.flatnonzero(holders).tolist():
            lacking = np.isnan(cases.values[:, _others(cases, f, node)]).any(axis=1)
            alone &= ~(cases.active[:, f] & lacking)
        if len(rows := np.flatnonzero(alone)):
            whole, star = with_star(whole, node, rows, cases.active[rows] & holders, grid.points)
            stars.append(star)
    return whole, stars


def with_star(
    cases: Cases, node: int, rows: Array, held: Array, points: Array
) -> tuple[Cases, Star]:
    """Do the same for the (row, factor) pairs of one node that are ``held``."""
    members = np.flatnonzero(held.any(axis=0))
    tables, sources = np.zeros((len(rows), len(members)), np.int32), list[Array]()
    for f, column in zip(members.tolist(), tables.T, strict=True):
        own = rows[held[:, f]]
        values = cases.values[np.ix_(own, _others(cases, f, node))]
        first, which = distinct(
            [cases.structure.group_of(f, cases.group[own]), *values.T], len(own)
        )
        column[held[:, f]] = 1 + sum(map(len, sources)) + which
        sources.append(own[first])
    source, factor = np.concatenate(sources), members.repeat(list(map(len, sources)))
    whole = cases.take(np.append(np.arange(len(cases)), source.repeat(len(points))))
    added = np.arange(len(cases), len(whole)).reshape(len(source), -1)
    whole.active[rows] &= ~held
    whole.active[len(cases) :] = False
    whole.active[added, factor[:, None]], whole.values[added, node] = True, points
    pairs, vectors = _shared_products(tables, 1 + len(source))
    return whole, Star(node, rows, points, added, pairs, tables, vectors)


def _others(cases: Cases, factor: int, node: int) -> list[int]:
    return [v for v in (factor, *cases.structure.parents[factor]) if v != node]


def _shared_products(tables: Array, n_vectors: int) -> tuple[Array, Array]:
    """Multiply pairs of columns, those with the fewest values first, while rows share enough."""
    columns, pairs = list(tables.T), [np.zeros((0, 2), np.int32)]
    sizes, done = [len(np.unique(column)) for column in columns], list[Array]()
    while len(columns) > 1:
        a, b = sorted(np.argsort(sizes, kind="stable")[:2].tolist())
        first, which = distinct([columns[a], columns[b]], len(tables))
        if len(first) * _SHARED > len(tables):
            larger = a if sizes[a] > sizes[b] else b
            done.append(columns.pop(larger))
            del sizes[larger]
            continue
        pairs.append(np.column_stack([columns[a][first], columns.pop(b)[first]]))
        columns[a], n_vectors = n_vectors + which, n_vectors + len(first)
        sizes[a] = len(first)
        del sizes[b]
    return np.vstack(pairs).astype(np.int32), np.column_stack(columns + done).astype(np.int32)
