"""Which unknown numbers have a closed-form integral, and the blocks that they fall into.

A *block* is some unknown numbers, with all the factors that hold any of them. Those factors are
Gaussian, and their residuals are linear in the unknowns.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array, hstack
from scipy.sparse.csgraph import connected_components

from bayesbn.arrays import Array, distinct, members_of, spans, starts, summing
from bayesbn.families.response import Response
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import Cells, find_cells
from bayesbn.inference.further import with_tables
from bayesbn.model.regression import Regression

# A block is integrated once for each combination of its hidden states. Past this many, sampling
# its numbers is cheaper.
MOST_STATES = 64
# So it is where a factor holds unknowns that lie further apart, as under a very long lag. Each
# unknown costs the square of that distance.
MOST_BAND = 128


@dataclass(frozen=True, eq=False)
class Blocks:
    """The blocks of some cases, first those that read hidden states.

    Attributes
    ----------
    slots
        Shape (case, node): the numbers of the values to integrate out, and -1 elsewhere.
    row, node, first
        The factors, block by block and in the order of the cases, and where each block's begin.
    hidden
        Blocks, ascending, and below them the flat owners of the hidden states that they read.
    """

    cases: Cases
    slots: Array
    row: Array
    node: Array
    first: Array
    hidden: Array

    @classmethod
    def of(cls, cases: Cases, slots: Array) -> "Blocks":
        """Find the blocks of the values that have a number in (case, node) ``slots``."""
        row, node, block = _components(cases, slots)
        found = [np.zeros(0, np.int64)]
        for own in members_of(node):
            above = cases.structure.discrete[node[own[0]]]
            cells = owners(cases, row[own], above)
            found.append(
                (block[own, None] * slots.size + cells)[np.isnan(cases.values.flat[cells])]
            )
        reader, cell = np.divmod(np.unique(np.concatenate(found)), slots.size)
        alone = np.bincount(reader, minlength=block.max(initial=-1) + 1) == 0
        number = np.argsort(np.argsort(alone, kind="stable"))
        order = np.lexsort((node, row, number[block]))
        factors = row[order], node[order], starts(np.bincount(number[block]))
        return cls(cases, slots, *factors, np.array([number[reader], cell]))

    def __len__(self) -> int:
        return len(self.first) - 1

    @cached_property
    def n_states(self) -> Array:
        """The combinations of each block's hidden states, as floats since they may be very many."""
        (block, cell), sizes = self.hidden, self.cases.structure.sizes
        logs = np.bincount(block, np.log(sizes[cell % len(sizes)]), len(self))
        return np.exp(logs.clip(max=100)).round()

    @cached_property
    def scope(self) -> Array:
        """Shape (block, any): the owners of its hidden states, padded with -1."""
        counts = np.bincount(self.hidden[0])
        scope = np.full((len(self), counts.max(initial=0)), -1)
        scope[self.hidden[0], spans(0 * counts, counts)] = self.hidden[1]
        return scope

    @cached_property
    def ranks(self) -> Array:
        """Each slot's position in its block, which is by time in a sequence; last -1, for none."""
        slot = self.slots[self.row, self.node]
        block = np.repeat(np.arange(len(self)), np.diff(self.first))[slot >= 0]
        counts, ranks = np.bincount(block), np.full(self.slots.max() + 2, -1)
        ranks[slot[slot >= 0]] = spans(0 * counts, counts)
        return ranks

    def bands(self) -> Array:
        """Give the furthest that two unknowns of one factor lie apart, in each block."""
        apart = np.zeros(len(self.row), np.int64)
        for own in members_of(self.node):
            numeric = self.cases.structure.numeric(self.node[own[0]])
            ranks = self.ranks[self.slots[self.row[own, None], numeric]]
            last = ranks.max(axis=1, keepdims=True)
            apart[own] = np.where(ranks < 0, 0, last - ranks).max(axis=1)
        return np.maximum.reduceat(apart, self.first[:-1])

    def cells(self, sampled: Array, switches: Array | None = None) -> Cells:
        """Do what `find_cells` does, with a last cell for each block and combination of states."""
        active, home = self.cases.active.copy(), self.row[self.first[1:] - 1]
        active[self.row, self.node] = False
        rest, n = replace(self.cases, active=active), self.hidden[0].max(initial=-1) + 1
        if n:
            cells = with_tables(
                rest, self.cases.hidden, self.scope[:n], home[:n], sampled, switches
            )[0]
        else:
            cells = find_cells(rest, sampled, switches)
        # The others are plain factors of their row or sequence.
        circuit, step = cells.circuit, self.cases.step
        unit = home[n:] if step is None else np.cumsum(step == 0)[home[n:]] - 1
        row_cells = hstack([circuit.row_cells, summing(unit, circuit.row_cells.shape[0])], "csr")
        start = np.append(cells.start, row_cells.shape[1])
        return Cells(cells.points, start, replace(circuit, row_cells=row_cells))


def owners(cases: Cases, rows: Array, nodes: list[int]) -> Array:
    """Give the flat positions whose factors give some (row, node) values."""
    cells = rows[:, None] * cases.values.shape[1] + np.array(nodes, np.int64)
    return cells if cases.owner is None else cases.owner.flat[cells]


def _components(cases: Cases, slots: Array) -> tuple[Array, Array, Array]:
    """List the rows and nodes of the factors that hold slots, and label those that are tied."""
    factors, pairs = [np.zeros((3, 0), np.int64)], [np.zeros((2, 0), np.int64)]
    present = (slots >= 0).any(axis=0)
    for node in range(len(present)):
        own = slots[:, [v for v in cases.structure.numeric(node) if present[v]]]
        last = own.max(axis=1, initial=-1)
        rows = np.flatnonzero(cases.active[:, node] & (last >= 0))
        factors.append(np.array([rows, np.full(len(rows), node), last[rows]]))
        held, column = np.nonzero(own[rows] >= 0)
        pairs.append(np.array([last[rows[held]], own[rows[held], column]]))
    (row, owner, slot), ends = np.hstack(factors), np.hstack(pairs)
    n = int(slots.max(initial=-1)) + 1
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (n, n))
    return row, owner, distinct([connected_components(graph, directed=False)[1][slot]], len(row))[1]


def eliminable(nodes: Sequence[Regression], cases: Cases, slots: Array, allowed: Array) -> Array:
    """Tell which of the numbered unknown values to integrate out, of those that are ``allowed``."""
    # A last entry takes what is written for the slot -1.
    chosen = np.append(allowed, False)
    chosen[slots[cases.ranged]] = False
    for node in nodes:
        numeric = cases.structure.numeric(node.node)
        rows = np.flatnonzero(cases.active[:, node.node] & (slots[:, numeric] >= 0).any(axis=1))
        chosen[slots[rows][:, numeric][~_linear(node, cases, rows)]] = False
    if not chosen.any():
        return chosen[:-1]
    blocks = Blocks.of(cases, np.where(chosen[slots], slots, -1))
    costly = (blocks.n_states > MOST_STATES) | (blocks.bands() > MOST_BAND)
    refused = np.repeat(costly, np.diff(blocks.first))
    chosen[slots[blocks.row[refused], blocks.node[refused]]] = False
    return chosen[:-1]


def _is_gaussian(response: Response) -> bool:
    """Tell whether the noise is normal, if perhaps with an sd that has slopes."""
    return response.linear or (response.located and response.family.name == "gaussian")


def _linear(node: Regression, cases: Cases, rows: Array) -> Array:
    """Mark the (row, numeric variable) pairs in which a node's factor is linear and Gaussian."""
    structure, inputs = cases.structure, node.design.inputs
    numeric = structure.numeric(node.node)
    missing = dict(zip(numeric, np.isnan(cases.values[rows][:, numeric]).T, strict=True))
    linear = np.full((len(rows), len(numeric)), _is_gaussian(node.response))
    for other in {*inputs.sides, *structure.counts, *structure.zeros}.intersection(numeric):
        linear[missing[other]] = False
    for curve in inputs.curves:
        linear[:, numeric.index(curve.parents[0])] = False
    for monomial in (own for own in inputs.monomials if len(own) > 1):
        product = np.sum([missing[parent] for parent in monomial], axis=0) > 1
        linear[np.ix_(product, [numeric.index(parent) for parent in monomial])] = False
    return linear
