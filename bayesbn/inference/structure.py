"""The shape of a network, as sums and integrals need it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.families.support import OR_MORE
from bayesbn.inference.timeline import Timeline


class Counts(NamedTuple):
    """A count's centre and scale, and how many values from 0 up are summed; 0 if not yet chosen.

    In an ``open_ended`` sum, the last value stands for all from there up.
    """

    centre: float
    scale: float
    cut: int = 0
    open_ended: bool = False

    def standardise(self, counts: Array) -> Array:
        """Put the summed counts on the model's scale."""
        last = self.open_ended & (counts == self.cut - 1)
        return (counts + OR_MORE * last - self.centre) / self.scale


@dataclass(frozen=True, eq=False)
class Structure:
    """The shape of a network. Node ``v`` owns factor ``v``, its distribution given its parents.

    Attributes
    ----------
    sizes
        Each node's number of states; 0 if it is numeric.
    order
        The nodes with parents before children.
    grouped
        Whether each node's distribution depends on the group.
    counts
        The numeric nodes that hold counts.
    given, unmodelled
        The nodes that are conditioned on, and those of them that have no factor.
    events, zeros
        By node, the event column of a time, and the standardised zero of a hurdle.
    switched
        The hurdles whose missing values are both summed, over zero and not, and unknown. Only a
        sampler needs that, since it cannot visit a single point.
    restricted
        For a node that depends on only some grouping columns, what drops the others from codes.
    timeline
        In a network with lags, whose value each node is, and when.
    ties
        For each node that shares another's parameters, that one.
    """

    names: tuple[str, ...]
    sizes: Array
    parents: tuple[tuple[int, ...], ...]
    order: tuple[int, ...]
    grouped: tuple[bool, ...]
    counts: Mapping[int, Counts]
    given: tuple[int, ...] = ()
    unmodelled: tuple[int, ...] = ()
    events: Mapping[int, int] = field(default_factory=dict)
    zeros: Mapping[int, float] = field(default_factory=dict)
    switched: tuple[int, ...] = ()
    restricted: Mapping[int, Callable[[Array], Array]] = field(default_factory=dict)
    timeline: Timeline | None = None
    ties: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, schema: Schema) -> "Structure":
        """Take the structure of a schema."""
        network = schema.resolved if schema.given.any() else schema.network
        nodes = [(n, v) for n, v in enumerate(schema.variables) if v.modelled]
        grouped = {n: tuple(own) for n, v in nodes if (own := network.settings(v.name).groups)}
        timeline = Timeline.of(schema)
        counts = {n: Counts(v.centre, v.scale) for n, v in nodes if v.family.counts}
        return cls(
            network.names,
            schema.sizes,
            schema.parents,
            schema.order,
            tuple(node in grouped for node in range(len(schema.variables))),
            timeline.spread(counts) if timeline else counts,
            tuple(np.flatnonzero(schema.given).tolist()),
            tuple(np.flatnonzero(~schema.modelled).tolist()),
            schema.events,
            timeline.spread(schema.zeros) if timeline else schema.zeros,
            restricted={
                node: partial(schema.restrict, columns=columns)
                for node, columns in grouped.items()
                if len(columns) < len(schema.groupings)
            },
            timeline=timeline,
            ties={schema.node(tied): schema.node(own) for tied, own in network.ties.items()},
        )

    def group_of(self, node: int, group: Array) -> Array:
        """Give group codes that differ only where a node's distribution can."""
        group = group * self.grouped[node]
        return self.restricted[node](group) if node in self.restricted else group

    @cached_property
    def discrete(self) -> tuple[list[int], ...]:
        """Each node's discrete parents."""
        return tuple([p for p in above if self.sizes[p]] for above in self.parents)

    @cached_property
    def continuous(self) -> tuple[list[int], ...]:
        """Each node's numeric parents."""
        return tuple([p for p in above if not self.sizes[p]] for above in self.parents)

    def scope(self, node: int) -> list[int]:
        """Give the discrete variables of a factor, its own last."""
        return self.discrete[node] + [node] * bool(self.sizes[node])

    def numeric(self, node: int) -> list[int]:
        """Give the numeric variables of a factor, its own last."""
        return self.continuous[node] + [node] * (not self.sizes[node])

    def summed(self, node: int) -> list[int]:
        """Give the variables of a factor that sums can run over: its counts, and its `scope`."""
        numbers = (v for v in self.numeric(node) if v in self.counts or v in self.switched)
        return [*numbers, *self.scope(node)]

    @cached_property
    def ranges(self) -> Array:
        """How many values a sum over each node has."""
        ranges = self.sizes.copy()
        ranges[list(self.counts)] = [own.cut for own in self.counts.values()]
        ranges[list(self.switched)] = 2
        return ranges

    def needed(self, wanted: Array, cut: Collection[int] = ()) -> Array:
        """Mark the (case, node) pairs that are ``wanted`` or lead to one, short of ``cut``."""
        needed = wanted.copy()
        for node in reversed(self.order):
            if node in cut:
                needed[:, node] = False
            for parent in self.parents[node]:
                needed[:, parent] |= needed[:, node]
        return needed
