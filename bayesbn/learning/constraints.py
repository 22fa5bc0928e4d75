"""What is known of the graph beforehand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ModelError, listing, require_count
from bayesbn.learning.equivalence import side_arcs
from bayesbn.learning.within import sums_by
from bayesbn.spec.graph_tables import from_frame

type Arcs = Iterable[tuple[str, str]]
type Tiers = Iterable[str | Iterable[str]]


@dataclass(frozen=True, eq=False)
class Constraints:
    """The (parent, child) arcs that a graph may have and must have, and a limit on parents.

    Attributes
    ----------
    sides
        The arcs from exposures, trials and events. They are required, and count towards no limit.
    possible
        The arcs that can be scored, whatever the user has said.
    """

    allowed: Array
    required: Array
    max_parents: int
    sides: Array
    possible: Array

    @classmethod
    def of(
        cls,
        schema: Schema,
        table: Table,
        required: Arcs,
        forbidden: Arcs,
        tiers: Tiers,
        max_parents: int | None,
    ) -> "Constraints":
        """Read a user's constraints, and refuse those that no graph meets."""
        names = schema.network.names
        if max_parents is not None:
            require_count("max_parents", max_parents, least=0)
        most = len(names) if max_parents is None else int(max_parents)
        needed, barred = _arcs(schema, "required", required), _arcs(schema, "forbidden", forbidden)
        sides, tier = _arcs(schema, "nodes", side_arcs(schema.network)), _tiers(schema, tiers)
        events, needed = np.isin(range(len(names)), list(schema.events.values())), needed & ~sides
        backwards, unfit = tier[:, None] > tier, _against_levels(schema)
        unfit["starts at a node that is never observed where its child is"] = _unseen(schema, table)
        for clash, cause in (
            (barred, "is forbidden too"),
            (backwards, "points from a later tier to an earlier one"),
            (schema.given, "points to a given column"),
            *((arcs, cause) for cause, arcs in unfit.items()),
            (events[:, None], "starts at an event column, which bears on its own time alone"),
        ):
            for parent, child in np.argwhere(needed & clash):
                raise ModelError(
                    f"The required arc {names[parent]!r} -> {names[child]!r} {cause}. "
                    "Drop one of the two constraints."
                )
        graph = nx.DiGraph(np.argwhere(needed | sides).tolist())
        if not nx.is_directed_acyclic_graph(graph):
            cycle = [names[tail] for tail, _ in nx.find_cycle(graph)]
            path = " -> ".join(map(repr, [*cycle, cycle[0]]))
            raise ModelError(f"The required arcs form a cycle: {path}. Drop one of them.")
        for child in np.flatnonzero(needed.sum(axis=0) > most):
            parents = listing(names[p] for p in np.flatnonzero(needed[:, child]))
            raise ModelError(
                f"Node {names[child]!r} is required to have the parents {parents}, but "
                f"max_parents is {most}. Raise it, or require fewer arcs."
            )
        possible = ~(np.eye(len(names), dtype=bool) | schema.given | events[:, None])
        possible = possible & ~np.any(list(unfit.values()), axis=0) | sides
        allowed = possible & ~(barred | backwards) & (most > 0) | sides
        for time in schema.events:
            # Its censored values are drawn only if some allowed arc reads them.
            possible[time] &= allowed[time].any()
        return cls(allowed, needed | sides, most, sides, possible)

    @cached_property
    def most(self) -> Array:
        """The most parents of each node, with its side columns."""
        return self.max_parents + self.sides.sum(axis=0)

    def among_first(self, n: int) -> "Constraints":
        """Give the constraints on the first so many nodes."""
        matrices = (own[:n, :n] for own in (self.allowed, self.required, self.sides, self.possible))
        allowed, required, sides, possible = matrices
        return Constraints(allowed, required, self.max_parents, sides, possible)

    def loosened(self) -> "Constraints":
        """Give the constraints without the user's."""
        return replace(
            self, allowed=self.possible, required=self.sides, max_parents=len(self.sides)
        )

    def childless(self, nodes: Iterable[int]) -> "Constraints":
        """Bar all arcs from those of some nodes that need have no child."""
        kept = (self.required.any(axis=1) | ~np.isin(range(len(self.sides)), list(nodes)))[:, None]
        return replace(self, allowed=self.allowed & kept, possible=self.possible & kept)

    def fixed(self, names: Sequence[str], arcs: Array) -> list[tuple[str, str]]:
        """Give those of a graph's arcs that are required, or that may not be reversed."""
        one_way = arcs & (self.required | ~self.allowed.T)
        return [(names[a], names[b]) for a, b in np.argwhere(one_way)]


def _against_levels(schema: Schema) -> dict[str, Array]:
    """Mark the arcs that the nodes which describe a group cannot have, by the reason."""
    above = {own.column: {own.column, *own.outer} for own in schema.groupings}
    levels = [variable.level for variable in schema.variables]
    finer, unpooled, censored = np.zeros((3, len(levels), len(levels)), bool)
    for node, variable in enumerate(schema.variables):
        if variable.level:
            finer[:, node] = [level not in above[variable.level] for level in levels]
            censored[node] = node in schema.events
        if (settings := schema.resolved.settings(variable.name)).pooling == "none":
            unpooled[:, node] = [level in above[next(iter(settings.groups))] for level in levels]
    return {
        "points to a node that describes a group, from one that varies within it": finer,
        "starts at a node that describes a group, which a child with no pooling cannot tell from "
        "its intercept": unpooled,
        "starts at a censored time that describes a group": censored,
    }


def _unseen(schema: Schema, table: Table) -> Array:
    """Mark the arcs from nodes that have no value in a set of rows that the child is fitted to."""
    found, by_column = np.zeros((len(schema.variables),) * 2, bool), {}
    for node, variable in enumerate(schema.variables):
        settings = schema.resolved.settings(variable.name)
        column = next(iter(settings.groups)) if settings.pooling == "none" else None
        if column not in by_column:
            unit = schema.levels(table.group, column) if column else 0 * table.group
            by_column[column] = sums_by(unit, ~np.isnan(table.values), unit.max() + 1) > 0
        found[:, node] = (by_column[column][:, [node]] & ~by_column[column]).any(axis=0)
    return found


def _entries(setting: str, value: Any, example: str) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable | None):
        raise ModelError(f"{setting} must be a list such as {example}, not {value!r}.")
    return [] if value is None else list(value)


def _node(schema: Schema, setting: str, name: object) -> int:
    try:
        return schema.node(name)
    except ModelError as error:
        hint = " Earlier values go back max_lag steps, in columns that change with time."
        raise ModelError(f"In {setting}: {error}{hint * ('[t-' in str(name))}") from None


def read_arcs(setting: str, arcs: Arcs) -> list[tuple[str, str]]:
    """List some (parent, child) pairs, whose names are not yet checked."""
    if isinstance(arcs, pd.DataFrame):
        arcs = [arc for arc in from_frame(arcs) if not isinstance(arc, str)]
    arcs = _entries(setting, arcs, "[('parent', 'child')]")
    for arc in arcs:
        if not isinstance(arc, tuple | list) or len(arc) != 2:
            raise ModelError(f"Each {setting} arc must be a (parent, child) pair, not {arc!r}.")
    return [(parent, child) for parent, child in arcs]


def _arcs(schema: Schema, setting: str, arcs: Arcs) -> Array:
    matrix = np.zeros((len(schema.variables),) * 2, bool)
    for parent, child in read_arcs(setting, arcs):
        matrix[_node(schema, setting, parent), _node(schema, setting, child)] = True
    return matrix


def _tiers(schema: Schema, tiers: Tiers) -> Array:
    """Give each node's tier, or NaN, which is neither before nor after any."""
    tier, example = np.full(len(schema.variables), np.nan), "[['age', 'sex'], ['disease']]"
    for rank, members in enumerate(_entries("tiers", tiers, example)):
        for name in [members] if isinstance(members, str) else _entries("tiers", members, example):
            if tier[node := _node(schema, "tiers", name)] < rank:
                raise ModelError(f"Node {name!r} is in two tiers. Keep it in one.")
            tier[node] = rank
    return tier
