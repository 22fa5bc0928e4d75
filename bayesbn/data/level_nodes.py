"""Nodes that describe a group, such as a hospital's size, and so have one value in each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from bayesbn.arrays import Array
from bayesbn.data.grouping import Grouping, one_value
from bayesbn.data.schema import Schema, Variable
from bayesbn.data.table import Table
from bayesbn.errors import DataError, ModelError

# In nats: values that are dealt out to the rows at random pass once in a million times.
_ENOUGH = float(np.log(1e6))
# With more exact ties than this, a measurement's residual sd would collapse to zero.
SPARE_ROWS = 3


def find_level_nodes(
    schema: Schema, table: Table, repeats: Array
) -> tuple[dict[str, str], list[str]]:
    """Give the column that each such node describes, and notes that say why."""
    search = _Search(schema, table, repeats)
    return search.run(), [
        search.notes[name] for name in schema.network.names if name in search.notes
    ]


class _Search:
    def __init__(self, schema: Schema, table: Table, repeats: Array) -> None:
        self._schema, self._table, self._repeats = schema, table, repeats
        self._levels = {c: schema.levels(table.group, c) for c in schema.network.groups}
        self._settings = {name: node.level for name, node in schema.network.nodes.items()}
        self._settings |= dict.fromkeys((n for lag in schema.network.lags for n in lag[:2]), False)
        self._found: dict[str, str] = {}
        self.notes: dict[str, str] = {}

    def run(self) -> dict[str, str]:
        schema, network = self._schema, self._schema.network
        for name in (network.names[node] for node in schema.order):
            if isinstance(declared := self._settings.get(name), str):
                self._declare(name, declared)
            elif declared is None and network.defaults.levels == "found":
                self._try(name)
        return self._found

    def _values(self, name: str) -> Array:
        return self._table.values[:, self._schema.node(name)]

    def _declare(self, name: str, column: str) -> None:
        schema, node = self._schema, self._schema.network.nodes[name]
        _refuse_conflicts(schema, self._table, schema.node(name), column)
        if parent := self._adopt(name, column):
            raise DataError(
                f"{name!r} has one value in each level of {column!r}, so {parent!r}, which varies "
                f"within them, cannot be its parent. {advice(parent, name, column)}"
                + f" If {parent!r} describes those too, give it Node(level={column!r})."
                * bool(np.isnan(self._values(parent)).all())
            )
        for other in set(node.groups or ()).difference(schema.groups_above(column)):
            raise ModelError(
                f"{name!r} has one value in each level of {column!r}, so it cannot have effects "
                f"of {other!r}. Take that out of its groups."
            )
        self.notes[name] = f"{name!r} describes {column!r}, as declared, and counts once for each."

    def _try(self, name: str) -> None:
        variable, values = self._schema.variables[self._schema.node(name)], self._values(name)
        if variable.latent or self._schema.network.role(name) == "event":
            return
        columns = self._columns_of(variable, values)
        for column in columns:
            if not (parent := self._adopt(name, column)):
                self.notes[name] = (
                    f"Took {name!r} as describing {column!r}, so that it counts once for each: it "
                    "never varies within one, which chance could not explain. Use "
                    "Node(level=False) to count it in every row."
                )
                return
        if columns and parent:
            self.notes[name] = (
                f"{name!r} never varies within {column!r}, but its parent {parent!r} does, so it "
                "counts in every row, which overstates what the data say of it. "
                + advice(parent, name, column)
            )

    def _columns_of(self, variable: Variable, values: Array) -> list[str]:
        """List the columns that a node is constant in beyond chance, coarsest first."""
        found: list[Grouping] = []
        order = sorted(self._schema.groupings, key=lambda g: (-len(g.outer), -len(g), g.column))
        for own in order:
            level = self._levels[own.column]
            if not is_constant(level, values):
                continue
            cases = (level, values, self._repeats)
            for finer in (finer for finer in found if own.column in finer.outer):
                # The rows of a finer level are known to agree, so they are one case.
                one = one_value(self._levels[finer.column], values, len(finer))
                cases = (finer.outer[own.column], one, np.ones(len(finer)))
            if _surprise(*cases, not (variable.discrete or variable.family.counts)) > _ENOUGH:
                found.append(own)
        return [own.column for own in reversed(found)]

    def _adopt(self, name: str, column: str) -> str | None:
        """Put a node at a level, with any parents that fit there; or give one that does not."""
        schema, joining = self._schema, [name]
        allowed = {column, *schema.grouping(column).outer}
        for child in joining:
            for parent in schema.network.parents[child]:
                if self._found.get(parent) in allowed or parent in joining:
                    continue
                seen = not np.isnan(self._values(parent)).all()
                free = seen and self._settings.get(parent) is None
                own = self._found.get(parent)
                if not (
                    free
                    and (own is None or column in schema.grouping(own).outer)
                    and is_constant(self._levels[column], self._values(parent))
                ):
                    return parent
                joining.append(parent)
        for parent in joining[1:]:
            self.notes[parent] = (
                f"Took {parent!r} as describing {column!r}: it never varies within one, and bears "
                f"on {name!r}, which does so."
            )
        self._found |= dict.fromkeys(joining, column)
        return None


def advice(parent: str, child: str, column: str) -> str:
    """Say what to do about an arc from a row's node to one of its group's."""
    return (
        f"Reverse the arc from {parent!r} to {child!r} or remove it, or use a column with the "
        f"mean of {parent!r} in each level of {column!r}."
    )


def is_constant(level: Array, values: Array) -> bool:
    """Tell whether the values that are seen never differ within a level."""
    one = one_value(level, values, int(level.max(initial=0)) + 1)[level]
    return bool(((one == values) | np.isnan(values)).all())


def never_varies(level: Array, codes: Array) -> bool:
    """Tell whether they never do, and chance could not explain it."""
    return is_constant(level, codes) and _surprise(level, codes, np.ones(len(codes))) > _ENOUGH


def _surprise(level: Array, values: Array, weights: Array, measured: bool = False) -> float:
    """Give minus the log of the chance that cases which are drawn independently agree so."""
    seen = ~np.isnan(values)
    level, values, weights = level[seen], values[seen], weights[seen]
    sizes = np.bincount(level, weights)
    one = one_value(level, values, len(sizes))
    # A rare outcome that only lone rows have, as when it ends a follow-up, shows nothing.
    if len(np.unique(one[sizes > 1])) < 2:
        return 0.0
    repeated, counts = np.unique(sizes[sizes > 1], return_counts=True)
    if measured and counts @ (repeated - 1) > SPARE_ROWS:
        return np.inf
    shares = np.log(np.bincount(np.unique(values, return_inverse=True)[1], weights) / weights.sum())
    return -sum(n * logsumexp(size * shares) for size, n in zip(repeated, counts, strict=True))


def _refuse_conflicts(schema: Schema, table: Table, node: int, column: str) -> None:
    variable, own = schema.variables[node], schema.grouping(column)
    level, values = schema.levels(table.group, column), table.values[:, node]
    one = one_value(level, values, len(own))[level]
    for row in np.flatnonzero((one != values) & ~np.isnan(values))[:1]:
        rows = [row, np.flatnonzero((level == level[row]) & (values == one[row]))[0]]
        first, second = (
            f"{variable.states[int(v)] if variable.discrete else float(v)!r} in "
            f"{table.names.name} {name!r}"
            for v, name in zip(values[rows], table.names[rows].tolist(), strict=True)
        )
        raise DataError(
            f"{variable.name!r} has one value in each level of {column!r}, but in "
            f"{own.labels[level[row]]!r} it is {first} and {second}. Correct one or leave it "
            "empty; or, if it can vary there, fit with Node(level=False)."
        )


def fill_level_nodes(schema: Schema, table: Table) -> Table:
    """Fill the gaps of these nodes from the other rows of their levels, which must agree."""
    if not any(variable.level for variable in schema.variables):
        return table
    values = table.values.copy()
    for node, variable in enumerate(schema.variables):
        if variable.level is not None:
            _refuse_conflicts(schema, table, node, variable.level)
            level, own = schema.levels(table.group, variable.level), schema.grouping(variable.level)
            values[:, node] = one_value(level, values[:, node], len(own))[level]
    return replace(table, values=values)


def with_levels(variables: Sequence[Variable], found: Mapping[str, str]) -> tuple[Variable, ...]:
    """Mark the variables that describe a grouping column."""
    return tuple(replace(variable, level=found.get(variable.name)) for variable in variables)


def once_a_level(level: Array, seen: Array) -> Array:
    """Give the weight 1 to one row of each level, a ``seen`` one if there is any, and else 0."""
    order = np.argsort(~seen, kind="stable")
    weights = np.zeros(len(level), np.int64)
    weights[order[np.unique(level[order], return_index=True)[1]]] = 1
    return weights
