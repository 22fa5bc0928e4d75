"""Which value each cell of a table of sequences stands for.

One value of ``y`` stands in up to three kinds of column: its own, that of a start regression, and
copies in later rows. Its *owner* is the cell whose factor gives it. So is the first row of a level,
for a node that describes one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesbn.arrays import Array, distinct, starts
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError
from bayesbn.jit import kernel


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each node's `Timing` as arrays, and how to find the levels of those that describe one."""

    source: Array
    lag: Array
    first: Array
    end: Array
    levels: Mapping[int, Callable[[Array], Array]]

    @classmethod
    def of(cls, schema: Schema) -> "Timeline | None":
        """Take that of a schema, if it has lags."""
        return cls.along(schema) if schema.network.lags else None

    @classmethod
    def along(cls, schema: Schema) -> "Timeline":
        """Take that of any schema, so that its rows can be scored as sequences."""
        network = schema.network
        source, lag, first, end = zip(*map(network.timing, network.names), strict=True)
        described = ((n, v.level) for n, v in enumerate(schema.variables) if v.level)
        levels = {node: partial(schema.levels, column=column) for node, column in described}
        sources = np.array(list(map(schema.node, source)))
        return cls(sources, np.array(lag), np.array(first), np.array(end), levels)

    def regressions_of(self, node: int) -> list[int]:
        """Give a written node with its start regressions."""
        return np.flatnonzero((self.source == node) & (self.lag == 0)).tolist()

    def spread[T](self, by_node: Mapping[int, T]) -> dict[int, T]:
        """Give each copy what its written node has."""
        sources = enumerate(self.source.tolist())
        return {n: by_node[own] for n, own in sources if own in by_node} | dict(by_node)

    def largest(self, by_node: Mapping[int, Any]) -> dict[int, Any]:
        """Give all nodes that stand for one written node the most that any of them has."""
        most = {int(self.source[n]): own for n, own in sorted(by_node.items(), key=lambda p: p[1])}
        return self.spread(most)

    def owners(self, step: Array, group: Array) -> Array:
        """Give each (row, node) the flat position of its owner; itself, if it is before a start."""
        if len(step) and (step[0] or ((np.diff(step) != 1) & (step[1:] != 0)).any()):
            raise ModelError("This works on single rows, and the network has lags.")
        n_nodes, nodes = len(self.source), np.arange(len(self.source))
        # Past the longest lag and the last start, all steps are alike.
        steps = np.arange(self.lag.max() + self.first.max() + 1)
        factor = np.tile(nodes, (len(steps), 1))
        for node in np.flatnonzero(np.isfinite(self.end)).tolist():
            factor[self.first[node] : int(self.end[node]), self.source[node]] = node
        then = steps[:, None] - self.lag
        offsets = np.where(then < 0, nodes, factor[then.clip(0), self.source] - n_nodes * self.lag)
        owner = offsets[np.minimum(step, steps[-1])] + n_nodes * np.arange(len(step))[:, None]
        for node, level_of in self.levels.items():
            first, which = distinct([np.cumsum(step == 0), level_of(group)], len(step))
            owner[:, node] = n_nodes * first[which] + node
        return owner

    def needed(
        self, structure: Any, owner: Array, wanted: Array, cut: Array
    ) -> tuple[Array, Array]:
        """Mark the owners that are wanted or lead to one, short of ``cut``, and the read ones."""
        needed, read = wanted.flatten(), np.zeros(wanted.size, bool)
        _trace(*_graph(structure), owner, cut.flatten(), needed, read)
        return needed.reshape(wanted.shape), read.reshape(wanted.shape)

    def waits(self, structure: Any, owner: Array, lacking: Array) -> Array:
        """Give the longest chain of lacking owners up to each; infinite if one has no model."""
        waits = 1.0 * lacking
        waits[:, list(structure.unmodelled)] = np.where(
            waits[:, list(structure.unmodelled)], np.inf, 0
        )
        _wait(*_graph(structure), owner, waits.ravel())
        return waits

    def count_levels_once(self, active: Array, group: Array) -> None:
        """Leave each factor of a level to the first of its sequences, in place."""
        for node, level_of in self.levels.items():
            rows = np.flatnonzero(active[:, node])
            active[:, node] = False
            active[rows[distinct([level_of(group[rows])], len(rows))[0]], node] = True

    def spanning(self, step: Array, group: Array) -> Array:
        """Tell which nodes describe a level that has rows in several sequences."""
        found = np.zeros(len(self.source), bool)
        for node, level_of in self.levels.items():
            level = level_of(group)
            pairs = distinct([np.cumsum(step == 0), level], len(step))[0]
            found[node] = len(pairs) > len(np.unique(level))
        return found

    def refuse_shared_gaps(
        self, names: Sequence[str], step: Array, group: Array, gaps: Array
    ) -> None:
        """Refuse a value that several sequences lack together, which would tie them."""
        for node in np.flatnonzero(self.spanning(step, group) & gaps.any(axis=0)).tolist():
            raise ModelError(
                f"{names[node]!r} describes levels that hold several sequences, and is missing in "
                "a whole level. With lags that cannot be summed out. Supply the value, or use "
                "Node(level=False)."
            )


def _graph(structure: Any) -> tuple[Array, Array, Array]:
    parents = np.array([parent for above in structure.parents for parent in above], np.int64)
    return np.array(structure.order), parents, starts(np.array(list(map(len, structure.parents))))


@kernel
def _wait(order: Array, parents: Array, first: Array, owner: Array, waits: Array) -> None:
    for row in range(len(owner)):
        for node in order:
            at = row * len(order) + node
            for p in range(first[node], first[node + 1] if waits[at] else 0):
                waits[at] = max(waits[at], waits[owner[row, parents[p]]] + 1)


@kernel
def _trace(
    order: Array, parents: Array, first: Array, owner: Array, cut: Array, needed: Array, read: Array
) -> None:
    for row in range(len(owner) - 1, -1, -1):
        for k in range(len(order) - 1, -1, -1):
            node = order[k]
            at = row * len(order) + node
            needed[at] &= not cut[at]
            for p in range(first[node], first[node + 1] if needed[at] else 0):
                needed[owner[row, parents[p]]] = read[owner[row, parents[p]]] = True
