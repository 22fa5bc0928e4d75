"""Rows and levels as separate cases, so that each factor belongs to just one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ModelError
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.levels.values import level_nodes, of_levels, with_shared


@dataclass(frozen=True, eq=False)
class Units:
    """A case for each row, with the row's own factors, and one for each level, with the level's.

    A *shared value* is a level's missing value that another unit reads.

    Attributes
    ----------
    column
        The position in ``columns`` of each unit's grouping column; -1 for a row.
    row
        The row that each unit is, or one of those in its level.
    nodes
        The nodes that describe levels, in the order of their names.
    shared
        Shape (unit, one of those nodes): the number of the shared value there, or else -1.
    """

    cases: Cases
    columns: tuple[str, ...]
    column: Array
    row: Array
    nodes: Array
    shared: Array

    @classmethod
    def of(cls, schema: Schema, rows: Cases, every: bool = False) -> "Units":
        """Take the levels' factors out of rows in which each level's values are all alike.

        With ``every``, a missing value is taken as shared even if only its own unit reads it.
        """
        described, by_column = of_levels(schema), level_nodes(schema)
        for node in (node for node in rows.bounds if described[node]):
            raise ModelError(
                f"{schema.variables[node].name!r} describes a level and has children, so it cannot "
                "be censored. Take away its arcs, or make a column of states from it."
            )
        row, column = [np.arange(len(rows))], [np.full(len(rows), -1)]
        active, owners = [rows.active & ~described], dict[int, Array]()
        for index, (name, own) in enumerate(by_column.items()):
            _, first, which = np.unique(
                schema.levels(rows.group, name), return_index=True, return_inverse=True
            )
            owners |= dict.fromkeys(own, sum(map(len, row)) + which)
            active.append(np.zeros((len(first), len(described)), bool))
            for node in own:
                active[-1][which[rows.active[:, node]], node] = True
            row.append(first)
            column.append(np.full(len(first), index))
        source = np.concatenate(row)
        cases = replace(rows.take(source), active=np.concatenate(active))
        nodes = np.array(sorted(owners, key=rows.structure.names.__getitem__), np.int64)
        shared, count = np.full((len(cases), len(nodes)), -1), 0
        for j, node in enumerate(nodes.tolist()):
            children = [child for child, above in enumerate(schema.parents) if node in above]
            reads = np.isnan(cases.values[:, node]) & cases.active[:, children].any(axis=1)
            readers = np.flatnonzero(reads & (every | ~cases.active[:, node]))
            holders, which = np.unique(owners[node][source[readers]], return_inverse=True)
            shared[readers, j], shared[holders, j] = count + which, count + np.arange(len(holders))
            count += len(holders)
        return cls(cases, tuple(by_column), np.concatenate(column), source, nodes, shared)

    @classmethod
    def read(cls, schema: Schema, table: Table) -> "Units":
        """Find the units of rows that are in the data's units."""
        return cls.of(schema, cases_of(schema, with_shared(schema, table)))

    def __len__(self) -> int:
        return len(self.cases)

    def take(self, units: Array) -> "Units":
        """Select whole clusters of units, and number their shared values afresh."""
        shared = self.shared[units]
        shared[shared >= 0] = np.unique(shared[shared >= 0], return_inverse=True)[1]
        column, row = self.column[units], self.row[units]
        return replace(self, cases=self.cases.take(units), column=column, row=row, shared=shared)

    @cached_property
    def owners(self) -> tuple[Array, Array]:
        """For each shared value, the unit that has its factor, and its position in ``nodes``."""
        unit, position = np.nonzero((self.shared >= 0) & self.cases.active[:, self.nodes])
        order = np.argsort(self.shared[unit, position])
        return unit[order], position[order]

    @cached_property
    def cluster(self) -> Array:
        """A label for the units that shared values tie together, and -1 for any other."""
        return clusters(self.shared)[0]

    def weights(self, of_rows: Array) -> Array:
        """Give each unit's weight: a row's own, and 1 for a level."""
        return np.where(self.column < 0, of_rows[self.row], 1.0)

    def split(self) -> tuple[Cases, Cases]:
        """Part the factors that shared values can bear on from the rest."""
        cases = self.cases
        tied = cases.tied_to(self.nodes.tolist()) & (self.shared >= 0).any(axis=1, keepdims=True)
        held, rest = (replace(cases, active=cases.active & own) for own in (tied, ~tied))
        return held, rest


def clusters(variables: Array) -> tuple[Array, Array]:
    """Label rows of variables, padded with -1, alike where they hold the same ones.

    Returns also each variable's label. A row with no variable has the label -1.
    """
    n, (row, column) = int(variables.max(initial=-1)) + 1, np.nonzero(variables >= 0)
    last = variables.max(axis=1, initial=-1)
    graph = coo_array((np.ones(len(row), bool), (last[row], variables[row, column])), (n, n))
    label = connected_components(graph, directed=False)[1]
    return np.append(label, -1)[last], label


def log_units(schema: Schema, table: Table) -> float:
    """Give what standardising adds to the log-likelihood of all rows, with each level once."""
    cases = Units.read(schema, table).cases
    return float((cases.active * schema.log_units(cases.values)).sum())
