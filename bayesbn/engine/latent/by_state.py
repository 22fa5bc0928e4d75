"""How well each state of some hidden cells explains their rows, or the steps around them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesbn.arrays import Array, evenly
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import find_cells
from bayesbn.inference.joint import Joint
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.sequences.marginal import SequenceMarginal
from bayesbn.inference.structure import Structure

# Gives (state, cell, draw) log-probabilities, whose sum over the states scores a cell's case.
type ByState = Callable[[Joint], Array]

_TOLERANCE = 0.05
# Long sequences are cut into pieces of so many steps, which bounds the cost of any sample.
_PIECE = 25


class Spots(NamedTuple):
    """Some cells of written nodes, in the order of their rows."""

    rows: Array
    nodes: Array

    @classmethod
    def of(cls, marked: Array, nodes: Array) -> "Spots":
        """Give those that a (row, one of the nodes) mask marks."""
        rows, which = np.nonzero(marked)
        return cls(rows, nodes[which])

    def take(self, picks: Array | slice) -> "Spots":
        """Select cells."""
        return Spots(self.rows[picks], self.nodes[picks])

    def sample(self, step: Array | None, most: int) -> "Spots":
        """Give about so many at most, evenly spread: in sequences, all of some pieces."""
        if step is None or len(self.rows) <= most:
            return self.take(evenly(len(self.rows), most))
        pieces, which = np.unique(_pieces(step)[self.rows], return_inverse=True)
        return self.take(np.isin(which, evenly(len(pieces), -(-most * len(pieces) // len(which)))))


def hidden_cells(cases: Cases, nodes: Array) -> Array:
    """Mark the (case, one of some written nodes) states that are summed out."""
    return cases.everywhere(cases.hidden)[:, nodes]


def in_rows(cases: Cases, spots: Spots) -> ByState:
    """Prepare for cells of single rows."""
    n_states, n = cases.structure.sizes[spots.nodes[0]], len(spots.rows)
    copies = cases.take(np.tile(spots.rows, n_states))
    values = copies.values.copy()
    values[np.arange(len(copies)), np.tile(spots.nodes, n_states)] = np.repeat(range(n_states), n)
    copies = replace(copies, values=values)
    uncut = any(not copies.structure.counts[node].cut for node in copies.summed_counts)
    cells = None if uncut or copies.unknown.any() else find_cells(copies)

    def score(joint: Joint) -> Array:
        found = joint.log_rows(cells) if cells else Marginal(joint, copies, _TOLERANCE).log_prob()
        return found.reshape(n_states, n, joint.n_draws)

    return score


def in_sequences(schema: Schema, table: Table, spots: Spots) -> ByState:
    """Prepare for cells of sequences. Each is smoothed within its piece."""
    assert table.step is not None
    piece, keep = _pieces(table.step), np.zeros(table.values.shape, bool)
    rows, keep[spots] = np.flatnonzero(np.isin(piece, piece[spots.rows])), True
    values, step = schema.standardise(table.values[rows]), table.step[rows] % _PIECE
    pieces = replace(table.take(rows), values=values, step=step)
    cases = Cases.of_steps(Structure.of(schema), pieces, np.zeros(1, bool), keep[rows], apart=True)
    assert cases.owner is not None
    asked, cell = np.unique(
        cases.owner[np.searchsorted(rows, spots.rows), spots.nodes], return_inverse=True
    )
    _, which, counts = np.unique(piece[spots.rows], return_inverse=True, return_counts=True)

    def score(joint: Joint) -> Array:
        log_prob, chances = SequenceMarginal(joint, cases, asked[:, None]).infer()
        shares = (log_prob / counts[:, None])[which]
        return np.log(np.maximum(chances[cell], 1e-300)).swapaxes(0, 1) + shares

    return score


def _pieces(step: Array) -> Array:
    return np.cumsum(step % _PIECE == 0)
