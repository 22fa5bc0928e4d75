"""Rows, each with the set of factors that its probability needs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ImpossibleEvidenceError, ModelError, listing
from bayesbn.inference.structure import Structure

# By node, (case, 2) standardised ends: a missing value is above the first and at most the second.
type Bounds = Mapping[int, Array]


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows for which to multiply some factors, and to sum or integrate out what is missing.

    Attributes
    ----------
    values
        Shape (case, node): state codes and standardised numbers; NaN is missing.
    active
        Shape (case, node): the factors to multiply.
    origin
        Each case's position in ``names``, which holds what messages call it.
    bounds
        What is known of missing numbers, from a range or from censoring.
    kept, asked
        The nodes whose own values are wanted, and all those that a question is about.
    step
        If the cases are the steps of whole sequences, each one's position in its own. A value can
        then stand in several cases and nodes, and the masks mark only its `owner`.
    """

    structure: Structure
    values: Array
    group: Array
    active: Array
    origin: Array
    names: pd.Index
    bounds: Bounds = field(default_factory=dict)
    kept: tuple[int, ...] = ()
    asked: tuple[int, ...] = ()
    step: Array | None = None

    @classmethod
    def of(
        cls,
        structure: Structure,
        table: Table,
        cut: Collection[int] = (),
        keep: Iterable[int] = (),
        bounds: Bounds | None = None,
        uncensor: bool = False,
    ) -> "Cases":
        """Find the factors that standardised rows need.

        A missing node with no observed descendant sums to one, so it is left out unless it is
        in ``keep``. Nodes in ``cut`` were set by intervention, and lose their own factors.
        A censored time that a child reads, or with ``uncensor`` any, becomes a gap with a bound.
        """
        if structure.timeline and table.step is not None:
            nodes = np.arange(len(structure.names))
            marks = np.isin(nodes, list(cut)), np.isin(nodes, list(keep))
            return cls.of_steps(structure, table, *marks, bounds, uncensor)
        wanted, keep, bounds = ~np.isnan(table.values), tuple(keep), dict(bounds or {})
        wanted[:, list(keep)] = True
        for node, ends in bounds.items():
            wanted[:, node] |= np.isfinite(ends).any(axis=1)
        active, values = (
            structure.needed(wanted, cut),
            np.where(structure.sizes == 1, 0.0, table.values),
        )
        read = np.zeros_like(active)
        for node in structure.events:
            children = [child for child, above in enumerate(structure.parents) if node in above]
            read[:, node] = active[:, children].any(axis=1)
        _open_censored(structure, values, bounds, active, read | uncensor)
        _leave_out_unmodelled(structure, values, active)
        origin = np.arange(len(table))
        return cls(structure, values, table.group, active, origin, table.names, bounds, keep, keep)

    @classmethod
    def of_steps(
        cls,
        structure: Structure,
        table: Table,
        cut: Array,
        keep: Array,
        bounds: Bounds | None = None,
        uncensor: bool = False,
        apart: bool = False,
    ) -> "Cases":
        """Do the same for whole sequences, with (row or 1, node) marks for ``cut`` and ``keep``.

        Only the written nodes' values, marks and bounds are read. Sequences that are ``apart``
        share no level's values.
        """
        timeline, step, origin = structure.timeline, table.step, np.arange(len(table))
        assert timeline is not None
        assert step is not None
        owner, shape = timeline.owners(step, table.group), table.values.shape
        written = timeline.lag.size - np.count_nonzero(timeline.source != np.arange(shape[1]))

        def at_owners(cells: Array, blank: Any) -> Array:
            result, cells = np.full(shape, blank), np.broadcast_to(cells, shape)[:, :written]
            # Of a level's rows, any that has the value will do.
            own = ~np.isnan(cells) if cells.dtype == float else cells
            result.flat[owner[:, :written][own]] = cells[own]
            return result

        values = at_owners(np.where(structure.sizes == 1, 0.0, table.values), np.nan)
        wanted, kept, ends = at_owners(~np.isnan(table.values), False), at_owners(keep, False), {}
        for node, own in (bounds or {}).items():
            for other in timeline.regressions_of(node):
                mine = owner[:, other] == origin * shape[1] + other
                ends[other] = np.where(mine[:, None], own, [-np.inf, np.inf])
                wanted[:, other] |= np.isfinite(ends[other]).any(axis=1)
        active, read = timeline.needed(structure, owner, wanted | kept, at_owners(cut, False))
        _open_censored(structure, values, ends, active, read | uncensor)
        if not apart:
            gaps = active & np.isnan(values)
            timeline.refuse_shared_gaps(structure.names, step, table.group, gaps)
            timeline.count_levels_once(active, table.group)
        advice = " Supply them for every step: in a forecast, as evidence or by do."
        _leave_out_unmodelled(structure, values, active, advice)
        asked = tuple(np.flatnonzero(kept.any(axis=0)).tolist())
        found = values.ravel()[owner], table.group, active, origin, table.names
        return cls(structure, *found, ends, asked, asked, step)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def owner(self) -> Array | None:
        """Shape (case, node): in sequences, the flat position whose factor gives each value."""
        if self.step is None or self.structure.timeline is None:
            return None
        return self.structure.timeline.owners(self.step, self.group)

    @cached_property
    def sequence(self) -> Array:
        """The number of each case's sequence, where single rows are sequences of one."""
        return np.arange(len(self)) if self.step is None else np.cumsum(self.step == 0) - 1

    def everywhere(self, of_owners: Array) -> Array:
        """Copy (case, node) entries from each value's owner to wherever the value stands."""
        return of_owners if self.owner is None else of_owners.ravel()[self.owner]

    @cached_property
    def _missing(self) -> Array:
        return np.isnan(self.values) & self.active

    @cached_property
    def ranged(self) -> Array:
        """Shape (case, node): the missing values that have a bound."""
        ranged = np.zeros(self.values.shape, bool)
        for node, ends in self.bounds.items():
            ranged[:, node] = self._missing[:, node] & np.isfinite(ends).any(axis=1)
        return ranged

    @cached_property
    def read(self) -> Array:
        """Shape (case, node): the missing numbers whose values matter, beyond their own factors."""
        read = np.zeros(self.values.shape, bool)
        read[:, list(self.kept)] = self.ranged[:, list(self.kept)]
        gaps = self.everywhere(self._missing).any(axis=0)
        for child, parents in enumerate(self.structure.continuous):
            for parent in (parent for parent in parents if gaps[parent]):
                if self.owner is None:
                    read[:, parent] |= self.active[:, child]
                else:
                    read.flat[self.owner[self.active[:, child], parent]] = True
        return read & self._missing

    @cached_property
    def hidden(self) -> Array:
        """Shape (case, node): the states, and the counts that children read, to sum out."""
        hidden = self._missing & (self.structure.sizes > 0)
        numbers = [*self.structure.counts, *self.structure.switched]
        hidden[:, numbers] = self.read[:, numbers] & ~self.ranged[:, numbers]
        return hidden

    @cached_property
    def summed_counts(self) -> list[int]:
        """The counts that are summed over in some case."""
        return [node for node in self.structure.counts if self.read[:, node].any()]

    @cached_property
    def unknown(self) -> Array:
        """Shape (case, node): the other missing values, to integrate out."""
        switched = np.isin(np.arange(self.values.shape[1]), self.structure.switched)
        return self._missing & (~self.hidden | switched)

    def for_sampling(self) -> "Cases":
        """Give cases in which a missing hurdle is summed over being zero or not."""
        structure = replace(self.structure, switched=tuple(self.structure.zeros))
        return replace(self, structure=structure) if structure.switched else self

    def conditioned(self) -> "Cases":
        """Leave out the given columns' factors that hold no gap, which cancel from any answer."""
        active = self.active.copy()
        for node in self.structure.given:
            active[:, node] &= np.isnan(self.values[:, [node, *self.structure.parents[node]]]).any(
                1
            )
        return replace(self, active=active) if self.structure.given else self

    def codes(self, rows: Array | slice, nodes: list[int]) -> Array:
        """Give the state codes of some nodes, with -1 for missing and 0 for a known count."""
        values = self.values[:, nodes][rows] * (self.structure.sizes[nodes] > 0)
        codes = np.where(np.isnan(values), -1, values).astype(np.int16)
        return codes * ~self.everywhere(self.ranged)[:, nodes][rows] if self.bounds else codes

    def take(self, rows: Array | slice) -> "Cases":
        """Select cases."""
        return replace(
            self,
            values=self.values[rows],
            group=self.group[rows],
            active=self.active[rows],
            origin=self.origin[rows],
            step=None if self.step is None else self.step[rows],
            bounds={node: ends[rows] for node, ends in self.bounds.items()},
        )

    def around(self, marked: Array) -> "Cases":
        """Select the marked cases, with the rest of their sequences."""
        if self.step is not None:
            marked = np.isin(self.sequence, self.sequence[marked])
        return self.take(marked)

    def describe(self, row: int, nodes: Array) -> str:
        """Say which case lacks which nodes, for a message."""
        label = self.names[self.origin[row : row + 1]].tolist()[0]
        where = f"{self.names.name} {label!r}" if self.names.name else str(label)
        names = [self.structure.names[node] for node in np.flatnonzero(nodes)]
        return f"{where}, which lacks {listing(names)}"

    def _components(self, rows: Array) -> Array:
        """Label each (row, factor), alike where missing values tie factors together."""
        active, missing = self.active[rows], np.isnan(self.values[rows])
        vertex = np.arange(active.size).reshape(active.shape)
        ends, above = [np.zeros((2, 0), np.int64)], vertex
        if self.step is not None and (owner := self.take(rows).owner) is not None:
            above = owner
        for child, parents in enumerate(self.structure.parents):
            for parent in parents:
                tied = active[:, child] & missing[:, parent]
                ends.append(np.array([vertex[tied, child], above[tied, parent]]))
        tails, heads = np.concatenate(ends, axis=1)
        graph = coo_array((np.ones(len(tails), bool), (tails, heads)), (active.size, active.size))
        return connected_components(graph, directed=False)[1].reshape(active.shape)

    def tied_to(self, nodes: list[int]) -> Array:
        """Mark the (case, factor) pairs that missing values tie to some nodes."""
        label = self._components(np.arange(len(self)))
        return np.isin(label, label[:, nodes])

    def tied_to_cells(self, cells: Array) -> Array:
        """Mark the active factors that missing values tie to some flat (case, node) positions."""
        label = self._components(np.arange(len(self)))
        return np.isin(label, label.flat[cells]) & self.active

    def parts(self) -> tuple["Cases", Array]:
        """Give a case for each set of factors that missing values tie together, and its owner."""
        label = self._components(np.arange(len(self)))
        labels, first = np.unique(label[self.active], return_index=True)
        owner = np.nonzero(self.active)[0][first]
        active = self.active[owner] & (label[owner] == labels[:, None])
        return replace(self.take(owner), active=active), owner

    def without(self, parts: "Cases", owner: Array) -> "Cases":
        """Leave out the factors of some parts, each from the case that owns it."""
        active, (part, node) = self.active.copy(), np.nonzero(parts.active)
        active[owner[part], node] = False
        return replace(self, active=active)

    def holdings(self) -> Array:
        """Give, for sequences, flat factors and below them the owners of their missing values."""
        assert self.owner is not None
        found, missing = [np.zeros((2, 0), np.int64)], self.hidden | self.unknown
        for factor, above in enumerate(self.structure.parents):
            cells = self.owner[self.active[:, factor]][:, [factor, *above]]
            row, k = np.nonzero(missing.flat[cells])
            found.append(np.array([cells[row, 0], cells[row, k]]))
        return np.concatenate(found, axis=1)

    def links(self) -> Array:
        """Mark the (factor, factor) pairs that share parameters, or a missing value somewhere."""
        parents, missing = self.structure.parents, self.hidden | self.unknown
        linked = np.eye(len(parents), dtype=bool)
        for pair in self.structure.ties.items():
            linked[np.ix_(pair, pair)] = True
        if self.owner is not None:
            factors, cells = self.holdings()
            ends = cells, factors % len(parents)
            matrix = coo_array((np.ones(len(cells)), ends), (missing.size, len(parents)))
            return linked | ((matrix.T @ matrix).toarray() > 0)
        for node in np.flatnonzero(missing.any(axis=0)).tolist():
            holders = [node, *(child for child, above in enumerate(parents) if node in above)]
            present = self.active[:, holders][missing[:, node]].astype(np.float32)
            linked[np.ix_(holders, holders)] |= present.T @ present > 0
        return linked

    def independent_blocks(self) -> Array:
        """Label the nodes so that those with different labels have independent posteriors."""
        return connected_components(self.links(), directed=False)[1]

    def split(self, target: int | None = None) -> tuple["Cases", "Cases", Array]:
        """Factorise each case into what is tied to unknown values or a target, and the rest.

        Returns
        -------
        rest
            The cases, left with the factors that need no integral.
        parts
            One case for each set of factors that missing values tie together.
        owner
            The case that each part came from.
        """
        wanted = self.unknown.copy()
        if target is not None:
            wanted[:, target] |= self.hidden[:, target]
        rows = np.flatnonzero(wanted.any(axis=1))
        if not len(rows):
            return self, self.take(rows), rows
        label = self._components(rows)
        labels, first = np.unique(label[wanted[rows]], return_index=True)
        within = np.nonzero(wanted[rows])[0][first]
        rest = self.active.copy()
        rest[rows] &= ~np.isin(label, labels)
        parts = replace(self.take(rows[within]), active=label[within] == labels[:, None])
        return replace(self, active=rest), parts, rows[within]


def _open_censored(
    structure: Structure, values: Array, bounds: dict[int, Array], active: Array, wanted: Array
) -> None:
    """Turn the censored times whose values are ``wanted`` into gaps with a bound, in place."""
    for event in set(structure.events.values()):
        ended, values[:, event] = values[:, event] == 0, 1
        # A node and its start regressions have one event column.
        for node in (node for node, own in structure.events.items() if own == event):
            censored = ended & ~np.isnan(values[:, node]) & active[:, node]
            opened = censored & wanted[:, node]
            values[censored & ~opened, event] = 0
            if opened.any():
                bounds[node] = bounds.get(node, np.tile([-np.inf, np.inf], (len(values), 1))).copy()
                bounds[node][opened, 0], values[opened, node] = values[opened, node], np.nan


def _leave_out_unmodelled(
    structure: Structure, values: Array, active: Array, advice: str = ""
) -> None:
    """Drop the factors of given columns that have no model, and refuse gaps in those needed."""
    nodes = list(structure.unmodelled)
    if (lacking := (active & np.isnan(values))[:, nodes].any(axis=0)).any():
        names = listing(structure.names[node] for node in np.compress(lacking, nodes))
        raise ModelError(f"This needs values of {names}, which the network takes as given.{advice}")
    active[:, nodes] = False


def require_possible(log_prob: Array, names: pd.Index) -> None:
    """Refuse rows whose observed cells have probability zero."""
    if len(rows := np.flatnonzero(~np.isfinite(log_prob))):
        which = names[rows].tolist()
        what = f"{names.name} {listing(which, 5)}" if names.name else str(which[0])
        raise ImpossibleEvidenceError(
            f"The network gives probability zero to {what}, so nothing can be inferred from it. "
            "Check the values, or leave out one of those that conflict."
        )


def cases_of(
    schema: Schema, table: Table, keep: Iterable[int] = (), cut: Collection[int] = ()
) -> Cases:
    """Standardise rows, and find the factors that each needs, as `Cases.of` does."""
    standard = replace(table, values=schema.standardise(table.values))
    return Cases.of(Structure.of(schema), standard, cut, keep)
