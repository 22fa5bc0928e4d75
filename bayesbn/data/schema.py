"""What was learned once about the columns."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.grouping import Grouping, combine
from bayesbn.data.table import Table
from bayesbn.data.times import Clock
from bayesbn.errors import ModelError, listing, suggestion
from bayesbn.families.family import Family, find_family
from bayesbn.families.support import CLOSEST, SUPPORTS, Support
from bayesbn.spec.graph import parents_first
from bayesbn.spec.labels import Label, Lookup, in_order
from bayesbn.spec.network import Network
from bayesbn.spec.node import Node

# A chosen hurdle has a share of zeros for each combination of its parents' states, up to this many.
_MOST_HURDLES = 32


@dataclass(frozen=True)
class Variable:
    """A node's family, and its states or else its centre and scale.

    Attributes
    ----------
    reach
        A power of four: so many scales around the centre held all fitted values. It is this coarse
        so as to give no row away, and 0 if unknown.
    signed
        False if no fitted value was negative.
    given
        Whether it is conditioned on, and adds nothing to any score.
    imputed_from
        For a given column with gaps, the other given columns that its model for those reads.
    bounds
        The ends of a share's scale, if not 0 and 1.
    knots
        Where any curve in it has its knots, in its units.
    level
        The grouping column that it describes, if it has one value in each level of that.
    """

    name: str
    family: Family
    states: tuple[Label, ...] = ()
    centre: float = 0.0
    scale: float = 1.0
    latent: bool = False
    reach: int = 0
    signed: bool = True
    given: bool = False
    imputed_from: tuple[str, ...] | None = None
    bounds: tuple[float, float] | None = None
    knots: tuple[float, ...] = ()
    level: str | None = None

    @property
    def modelled(self) -> bool:
        """Whether it has a distribution, if only for its gaps."""
        return not self.given or self.imputed_from is not None

    @property
    def support(self) -> Support:
        """The numbers that a numeric column can hold, in its units."""
        return SUPPORTS[self.family.support].stretched(self.bounds, self.family.hurdle)

    @property
    def discrete(self) -> bool:
        """Whether it has states."""
        return bool(self.states)

    def in_units(self, standard: Array) -> Array:
        """Turn standardised values into ones that the column can hold."""
        values = standard * self.scale + self.centre
        if self.family.counts:
            return np.rint(values) + 0.0
        if self.discrete or not (support := self.support).bounded:
            return values
        margin = CLOSEST * (self.scale + abs(self.centre - support.low))
        inside = values.clip(support.low + margin, support.high - margin)
        return (
            np.where(values <= support.low + margin, support.low, inside)
            if support.closed
            else inside
        )

    def code(self, state: object) -> int:
        """Give the position of one of the states."""
        code = Lookup(self.states).find(state)
        if code is None:
            raise ModelError(
                f"Node {self.name!r} has no state {state!r}. "
                f"Its states are {listing(self.states, 30)}."
            )
        return code


@dataclass(frozen=True)
class Derivation:
    """A node that, in the fitted rows, is an exact function of some others.

    Attributes
    ----------
    form
        ``"linear"``, a ``"product"`` with its linear terms, any other ``"curve"``, ``"bands"`` of
        a continuous source, or a ``"table"`` of discrete ones.
    sure
        False where the formula could as well have been used to compute one of the sources.
    """

    node: str
    sources: tuple[str, ...]
    form: str
    sure: bool = True

    @property
    def members(self) -> tuple[str, ...]:
        """The node and its sources."""
        return (self.node, *self.sources)

    def __str__(self) -> str:
        if not self.sure:
            return (
                f"one of {listing([*self.sources, self.node])} is an exact function of the others"
            )
        return f"{self.node!r} is an exact function of {listing(self.sources)}"


@dataclass(frozen=True)
class Schema:
    """A network's variables, in its order, and its grouping columns.

    The network is the sliced one, whose written nodes come first. Its ``derivations`` are None
    unless rows were searched for them. With lags, the ``clock`` counts a time in steps, and the
    ``steady`` given columns never varied within a fitted sequence. Few sequences set ``start_sd``,
    which `Defaults` describes.
    """

    network: Network
    variables: tuple[Variable, ...]
    groupings: tuple[Grouping, ...] = ()
    derivations: tuple[Derivation, ...] | None = field(default=None, compare=False)
    clock: Clock | None = None
    steady: tuple[str, ...] = ()
    start_sd: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "network", self.network.sliced)

    def grouping(self, column: object) -> Grouping:
        """Give a grouping column by its name."""
        for grouping in self.groupings:
            if grouping.column == column:
                return grouping
        raise ModelError(
            f"There is no grouping column {column!r}. {suggestion(column, self.network.groups)}"
        )

    def groups_above(self, column: str) -> list[str]:
        """List the columns that a node which describes one of them can have effects of."""
        own = [column] * self.network.groups[column].structured
        return [
            name for name in self.network.groups if name in (*self.grouping(column).outer, *own)
        ]

    def combine(self, levels: Sequence[Any]) -> Any:
        """Give the one code of a level in each grouping column."""
        return combine(self.groupings, levels)

    def levels(self, group: Array, column: str) -> Array:
        """Give the levels that some codes have in one grouping column."""
        if len(self.groupings) == 1:
            return group
        size, *later = (
            max(len(own), 1) for own in self.groupings[list(self.network.groups).index(column) :]
        )
        return group // math.prod(later) % size

    def restrict(self, group: Array, columns: Collection[str]) -> Array:
        """Give codes that keep their levels in some columns, and have the first in the others."""
        kept = [self.levels(group, c) if c in columns else 0 for c in self.network.groups]
        return self.combine(kept) + 0 * group

    @property
    def written(self) -> range:
        """The positions of the nodes that the user wrote, which leaves out what lags add."""
        return range(len(self.network.written.names))

    @cached_property
    def declared(self) -> Network:
        """The network with every kind, family, state, centre, scale and level declared."""
        written = self.variables[: len(self.written)]
        seen = [v for v in written if not v.latent]
        ordered = {
            v.name for v in seen if v.family.name == "ordinal" or v.name in self.network.ordinal
        }
        numeric = [v for v in seen if not v.discrete]
        nodes, usual = dict(self.network.written.nodes), self.network.defaults.continuous
        for v in numeric:
            if self.network.family_of(v.name) is None and v.family.name != usual:
                own = replace(nodes.get(v.name, Node()), family=v.family)
                nodes[v.name] = self._with_moving_zeros(v, own)
        for v in written:
            if v.level is not None:
                own, above = nodes.get(v.name, Node()), self.groups_above(v.level)
                groups = [name for name in above if own.groups is None or name in own.groups]
                kept = {c: own.groups[c] for c in groups} if type(own.groups) is dict else groups
                nodes[v.name] = replace(own, level=v.level, groups=kept)
        return self.network.replace(
            nodes=nodes,
            defaults={"start_sd": self.start_sd} | self.network.defaults.changed(),
            ordinal={v.name: v.states for v in seen if v.name in ordered},
            nominal={v.name: v.states for v in seen if v.discrete and v.name not in ordered},
            continuous={v.name: (v.centre, v.scale) for v in numeric if not v.family.counts},
            count={v.name: (v.centre, v.scale) for v in numeric if v.family.counts},
        )

    def _with_moving_zeros(self, variable: Variable, node: Node) -> Node:
        """Let the share of zeros follow the parents, in a hurdle that nobody asked for."""
        if "zeros" not in variable.family.parameters or variable.given or node.same_as:
            return node
        parents = [self.variables[p] for p in self.parents[self.node(variable.name)]]
        if 1 < math.prod(len(p.states) or 1 for p in parents) <= _MOST_HURDLES:
            node = replace(node, variance=node.variance or "by_parents")
        written = {*self.network.written.parents[variable.name]} - {*node.sides.values()}
        numbers = [p.name for p in parents if p.name in written and not (p.discrete or p.latent)]
        return replace(node, spread=numbers) if numbers and node.spread is None else node

    @cached_property
    def resolved(self) -> Network:
        """The `declared` network, in which given columns with gaps have their models for those."""
        network, imputed = self.declared, [v for v in self.variables if v.given and v.modelled]
        if not imputed:
            return network
        pooling = "complete" if network.pooling == "complete" else "partial"
        written = network.written
        nodes, graph = dict(written.nodes), [*written.names, *written.arcs]
        for v in imputed:
            own = nodes.get(v.name, Node())
            nodes[v.name] = replace(
                own,
                interactions=own.interactions or 1,
                pooling=own.pooling or pooling,
                random=own.random or "intercept",
            )
            graph += [(parent, v.name) for parent in v.imputed_from or ()]
        given = [v.name for v in self.variables if not v.modelled and v.name in written.parents]
        return network.replace(graph=graph, nodes=nodes, given=given)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {variable.name: node for node, variable in enumerate(self.variables)}

    def node(self, name: object) -> int:
        """Give the position of a node."""
        if not isinstance(name, str) or name not in self._positions:
            raise ModelError(f"There is no node {name!r}. {suggestion(name, self._positions)}")
        return self._positions[name]

    @cached_property
    def parents(self) -> tuple[tuple[int, ...], ...]:
        """The positions of each node's parents, or of the columns that impute its gaps."""
        return tuple(
            tuple(map(self.node, v.imputed_from or self.network.parents[v.name]))
            for v in self.variables
        )

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The nodes with parents before children."""
        parents = {name: list(above) for name, above in self.network.parents.items()}
        for variable in self.variables:
            parents[variable.name] += variable.imputed_from or ()
            # A node's children read the value that its start regression gives.
            if (timing := self.network.timing(variable.name)).is_start:
                parents[timing.source].append(variable.name)
        return tuple(map(self.node, parents_first(parents)))

    @cached_property
    def given(self) -> Array:
        """Whether each node is given."""
        return np.array([variable.given for variable in self.variables])

    @cached_property
    def modelled(self) -> Array:
        """Whether each node has a distribution."""
        return np.array([variable.modelled for variable in self.variables])

    @cached_property
    def events(self) -> dict[int, int]:
        """The event column of each node that has one."""
        named = ((name, node.event) for name, node in self.network.nodes.items() if node.event)
        return {self.node(name): self.node(event) for name, event in named}

    @cached_property
    def zeros(self) -> dict[int, float]:
        """The standardised zero of each node that has a hurdle."""
        hurdles = ((n, v) for n, v in enumerate(self.variables) if v.family.hurdle and v.modelled)
        return {n: (v.support.low - v.centre) / v.scale for n, v in hurdles}

    @cached_property
    def sizes(self) -> Array:
        """Each node's number of states; 0 if it is numeric."""
        return np.array([len(variable.states) for variable in self.variables])

    @cached_property
    def centres(self) -> Array:
        """Each node's centre; 0 if it is discrete."""
        return np.array([variable.centre for variable in self.variables])

    @cached_property
    def scales(self) -> Array:
        """Each node's scale; 1 if it is discrete."""
        return np.array([variable.scale for variable in self.variables])

    @cached_property
    def counts(self) -> Array:
        """Whether each node holds counts."""
        return np.array([variable.family.counts for variable in self.variables])

    def log_units(self, values: Array) -> Array:
        """Give what standardising adds to the log-density of (row, node) standardised cells.

        A gap adds nothing, and nor does a probability: of a state, a count, a zero or a censoring.
        """
        dense = ~np.isnan(values) & ~self.counts & self.modelled
        for node, event in self.events.items():
            dense[:, node] &= values[:, event] != 0
        for node, zero in self.zeros.items():
            dense[:, node] &= values[:, node] > zero + CLOSEST * (1 - zero)
        return dense * np.log(self.scales)

    def standardise(self, values: Array) -> Array:
        """Put the numeric columns of (row, node) values on the model's scale."""
        return (values - self.centres) / self.scales

    def in_units(self, values: Array) -> Array:
        """Invert `standardise`, so that counts are whole again and other numbers within bounds."""
        return np.stack([v.in_units(values[..., n]) for n, v in enumerate(self.variables)], -1)

    def group_code(self, label: object, column: str | None = None, outer: int | None = None) -> int:
        """Give a level of a grouping column, or of the only one, as `Grouping.find` does."""
        if not self.groupings:
            raise ModelError(f"The network has no groups, so group={label!r} means nothing.")
        if column is None and len(self.groupings) > 1:
            raise ModelError(
                f"The network has the grouping columns {listing(self.network.groups)}, so say "
                f"which has {label!r}, as in group={{{self.groupings[0].column!r}: {label!r}}}."
            )
        own = self.groupings[0] if column is None else self.grouping(column)
        if (code := own.find(label, outer)) is None:
            shown = listing(own.labels, 30) or "all withheld from this file"
            where = f" in {column!r}" * (len(self.groupings) > 1)
            where += f" for that level of {own.within!r}" * (None not in (outer, own.within))
            raise ModelError(
                f"There is no group {label!r}{where}. The fitted groups are {shown}; "
                "for one that was not fitted, use bayesbn.NEW_GROUP."
            )
        return code

    def to_frame(self, table: Table, nodes: Iterable[int] | None = None) -> pd.DataFrame:
        """Turn coded rows back into the user's labels. Latent nodes are left out by default."""
        columns: dict[str, Any] = {}
        table = table if table.source is None else table.take(table.passed)
        if nodes is None:
            nodes = [node for node in self.written if not self.variables[node].latent]
        for node in nodes:
            variable, values = self.variables[node], table.values[:, node]
            ordered = variable.name in self.resolved.ordinal
            columns[variable.name] = (
                _categorical(values, variable.states, ordered) if variable.discrete else values
            )
        for own in self.groupings:
            level, labels = self.levels(table.group, own.column), own.labels
            if own.inner:
                labels = in_order(set(own.inner))
                level = np.append(pd.Index(labels).get_indexer(pd.Index(own.inner)), -1)[
                    level.clip(max=len(own))
                ]
            columns[own.column] = _categorical(level, labels, False)
        keys = {} if table.keys is None else {name: own.array for name, own in table.keys.items()}
        return pd.DataFrame(keys | columns)

    def to_dict(self) -> dict[str, Any]:
        """Return plain data, arrays and relations for a file."""
        plain: dict[str, Any] = {
            "network": self.network.spelt_out(),
            "variables": [vars(v) | {"family": v.family.name} for v in self.variables],
            "groupings": [grouping.to_dict() for grouping in self.groupings],
        }
        if self.network.lags:
            plain |= {"clock": self.clock and vars(self.clock), "steady": list(self.steady)}
            plain["start_sd"] = self.start_sd
        if self.derivations is not None:
            plain["derivations"] = [asdict(derivation) for derivation in self.derivations]
        return plain

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> "Schema":
        """Invert `to_dict`."""
        derivations = (
            Derivation(**{**d, "sources": tuple(d["sources"])})
            for d in plain.get("derivations", ())
        )
        network = Network.from_dict(plain["network"])
        return cls(
            network,
            tuple(map(_variable, plain["variables"])),
            tuple(
                Grouping.from_dict(own, network.groups[own["column"]].relation)
                for own in plain["groupings"]
            ),
            tuple(derivations) if "derivations" in plain else None,
            Clock(**plain["clock"]) if plain.get("clock") else None,
            tuple(plain.get("steady", ())),
            plain.get("start_sd", 0.0),
        )


def _variable(plain: dict[str, Any]) -> Variable:
    tuples: dict[str, Any] = {
        key: tuple(value) for key, value in plain.items() if isinstance(value, list)
    }
    tuples["family"] = find_family(plain["family"])
    return Variable(**plain | tuples)


def _categorical(codes: Array, states: tuple[Label, ...], ordered: bool) -> pd.Categorical:
    known = np.where(codes < len(states), codes, -1).astype(np.int64)
    return pd.Categorical.from_codes(known, pd.Index(states), ordered=ordered)
