"""The terms of the likelihood, with the factors of each level's nodes counted once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, hstack

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.engine.gaussian.blocks import Blocks, eliminable
from bayesbn.engine.levels_kernel import TIES
from bayesbn.engine.pools import Pools
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import Cells
from bayesbn.inference.circuit.build import Circuit, sums_of
from bayesbn.inference.levels.ties import tie
from bayesbn.inference.levels.units import Units
from bayesbn.inference.levels.values import levels_of, of_levels
from bayesbn.inference.stars import Star, find_stars
from bayesbn.model.program import Omissions
from bayesbn.model.regression import Regression


@dataclass(frozen=True, eq=False)
class Terms:
    """The cells and the roots of a circuit, in that order, and how their logs add up.

    Attributes
    ----------
    blocks, sampled
        What is integrated out, whose cells are the last; and the other unknown values' numbers.
    counted, unknown
        Shape (case, node): the factors and the values to sample, with a level's in just one case.
    weights
        Each term's weight in the log-likelihood.
    tables, outer
        Where levels lack states: the (entry, term) weights in the tables of their `Ties`, and
        the circuit over those. The entries may instead be the components of `Omissions`.
    offsets
        What is added to those entries.
    stars
        The sums over one grid, which the circuit leaves out.
    """

    cells: Cells
    blocks: Blocks
    sampled: Array
    counted: Array
    unknown: Array
    weights: Array
    tables: csr_array | None = None
    outer: Circuit | None = None
    offsets: Array | float = 0.0
    stars: Sequence[Star] = ()

    @property
    def in_sums(self) -> Array:
        """Mark the cells whose weights depend on the parameters."""
        marked = np.zeros(len(self.weights), bool)
        marked[self.cells.circuit.leaves] = True
        for star in self.stars:
            marked[star.cells(self.cells)] = True
        if self.tables is not None:
            marked[self.tables.indices] = True
        return marked[: self.cells.start[-1]]

    def store_ties(self, pools: Pools, moved: Array) -> int:
        """Store the tables and their circuit, given where the terms went; or else give 0."""
        if (tables := self.tables) is None or (outer := self.outer) is None:
            return 0
        header = {
            **{k: pools.ints(getattr(outer, k)) for k in ("left", "right", "out", "roots")},
            **{k: pools.work(outer.n_values) for k in ("value", "flow")},
            "first": pools.ints(tables.indptr),
            "terms": pools.ints(moved[tables.indices]),
            "weights": pools.floats(tables.data),
            "offsets": pools.floats(np.broadcast_to(self.offsets, len(outer.leaves))),
            "n_entries": len(outer.leaves),
            "n_terms": len(outer.out),
            "n_roots": len(outer.roots),
            "n_values": outer.n_values,
        }
        return pools.records(TIES, [header])


def find_terms(
    nodes: Sequence[Regression],
    cases: Cases,
    repeats: Array,
    eliminate: bool,
    omissions: Omissions | None = None,
) -> Terms:
    """Find the terms of rows that occur so many times. A level counts once if any row does."""
    schema = nodes[0].schema
    counted, unknown, slots = _once(schema, cases)
    allowed = eliminate & ~of_levels(schema)[unknown.nonzero()[1]]
    chosen = eliminable(nodes, cases, slots, allowed)
    exact = np.append(chosen, False)[slots]
    unknown, numbers = unknown & ~exact, np.where(exact, slots, -1)
    slots = np.append(np.where(chosen, -1, np.cumsum(~chosen) - 1), -1).astype(np.int32)[slots]
    if cases.step is not None:
        # The steps of a sequence weigh alike.
        repeats = repeats[cases.step == 0]
    if cases.step is not None or not of_levels(schema).any():
        whole, stars = find_stars(cases)
        whole = whole if omissions is None else _with_copies(whole, omissions)
        # The added cases have no unknown values, and count only through stars or omissions.
        added = (0, len(whole) - len(cases))
        numbers, slots = (
            np.pad(own, [added, (0, 0)], constant_values=-1) for own in (numbers, slots)
        )
        blocks = Blocks.of(whole.for_sampling(), numbers)
        cells, repeats = blocks.cells(slots), np.pad(repeats, added)
        found = Terms(cells, blocks, slots, counted, unknown, _weights(cells, repeats), stars=stars)
        return found if omissions is None else _mixed(found, omissions)
    units = Units.of(schema, cases.for_sampling())
    structure, weights, slots = units.cases.structure, units.weights(repeats), slots[units.row]
    for index, column in enumerate(units.columns):
        own, level = units.column == index, schema.levels(cases.group, column)
        weights[own] = np.bincount(level, repeats)[level[units.row[own]]] > 0

    # A shared number has its slot, and a shared state gets copies, so neither is missing any more.
    values, shared = units.cases.values.copy(), units.shared >= 0
    values[:, units.nodes] = np.where(shared, 0.0, values[:, units.nodes])
    filled = replace(units, cases=replace(units.cases, values=values))
    variables = np.where(structure.ranges[units.nodes] > 0, units.shared, -1)
    if not (tied := (variables >= 0).any(axis=1)).any():
        blocks = _own_blocks(filled.cases, exact[units.row])
        cells = blocks.cells(slots)
        return Terms(cells, blocks, slots, counted, unknown, _weights(cells, weights))

    summed = replace(units, shared=variables).take(tied)
    ties = tie(summed, summed.shared, structure.ranges[units.nodes[summed.owners[1]]])
    # Only the factors that the states bear on are copied.
    held = summed.split()[0].active
    source = np.append(np.arange(len(units)), np.flatnonzero(tied)[ties.unit])
    both, switches = filled.cases.take(source), np.full((len(source), values.shape[1]), -1)
    both.active[: len(units)][tied] &= ~held
    both.active[len(units) :] = held[ties.unit]
    for j, node in enumerate(units.nodes.tolist()):
        copies = np.flatnonzero(summed.shared[ties.unit, j] >= 0)
        states = ties.states[copies, j]
        if node in structure.counts:
            states = structure.counts[node].standardise(states)
        (switches if node in structure.switched else both.values)[len(units) + copies, node] = (
            states
        )
    blocks = _own_blocks(both, exact[units.row[source]])
    cells = blocks.cells(slots[source], switches)
    terms = _row_terms(cells)
    tables = ties.adding(weights[tied]) @ terms[len(units) :]
    weights = weights @ terms[: len(units)]
    return Terms(cells, blocks, slots[source], counted, unknown, weights, tables, ties.circuit)


def _row_terms(cells: Cells) -> csr_array:
    return hstack([cells.circuit.row_cells, cells.circuit.row_roots], format="csr")


def _with_copies(cases: Cases, omissions: Omissions) -> Cases:
    n = len(cases)
    whole = cases.take(np.append(np.arange(n), omissions.rows))
    whole.values[n:], whole.active[n:] = omissions.values, omissions.active
    return whole


def _mixed(terms: Terms, omissions: Omissions) -> Terms:
    """Add the sums over the components of omissions, whose copies are the last cases."""
    order = np.argsort(omissions.mixture, kind="stable")
    tables = csr_array(omissions.powers) @ _row_terms(terms.cells)[-len(omissions.rows) :]
    outer = sums_of(order, np.bincount(omissions.mixture))
    return replace(terms, tables=tables, outer=outer, offsets=omissions.log_shares)


def _own_blocks(cases: Cases, exact: Array) -> Blocks:
    """Find the blocks of units, each copy of which integrates out its marked values afresh."""
    exact = exact & cases.active
    return Blocks.of(cases, np.where(exact, exact.cumsum().reshape(exact.shape) - 1, -1))


def _weights(cells: Cells, repeats: Array) -> Array:
    return np.append(repeats @ cells.circuit.row_cells, repeats @ cells.circuit.row_roots)


def _once(schema: Schema, cases: Cases) -> tuple[Array, Array, Array]:
    """Give `Terms.counted` and `Terms.unknown`, and the number of each case's unknown values."""
    # The cases of sequences have each level's factors once already.
    counted, levels = (
        cases.active.copy(),
        levels_of(schema, cases.group) if cases.step is None else {},
    )
    for node, level in levels.items():
        rows = np.flatnonzero(counted[:, node])
        counted[:, node] = False
        counted[rows[np.unique(level[rows], return_index=True)[1]], node] = True
    unknown, slots = cases.unknown & counted, np.full(counted.shape, -1, np.int32)
    slots[unknown] = np.arange(unknown.sum())
    for node, level in levels.items():
        by_level = np.full(level.max() + 1, -1)
        by_level[level[unknown[:, node]]] = slots[unknown[:, node], node]
        slots[:, node] = by_level[level]
    return counted, unknown, cases.everywhere(slots)
