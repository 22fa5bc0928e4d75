"""The units on which a node is scored, and how its score allows for their groups.

Where groups may drive both a parent and its child, an arc is judged by what varies within them: the
parents lose their groups' effects, which the child's own effects then take up whatever its parents.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from bayesbn.arrays import Array, distinct
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import LimitError
from bayesbn.inference.levels.values import first_rows
from bayesbn.learning.pairs import features
from bayesbn.learning.within import MOST_RELATED, Patterns, Within, sums_by, trends
from bayesbn.terms.structures import structure_of


def units_of(schema: Schema, table: Table, level: str | None) -> Array:
    """Give the rows that count: all, or the first of each level of a column."""
    return np.arange(len(table)) if level is None else first_rows(schema, table, level)


class Scope:
    """The rows, or the levels of one column, with the grouping columns that a node depends on.

    Parameters
    ----------
    groups
        What varies by each of those columns.
    dispersed
        Whether the node's family has no use for an effect of each single row.

    Attributes
    ----------
    rows, group, cell
        The row that stands for each unit, its group code, and its combination of these levels.
    levels
        By column, each cell's level.
    centred
        Whether arcs are judged within groups.
    repeated, smooth
        The columns within whose levels they are judged, and those with too few units in a level for
        that, which lose their trends instead.
    plain
        The columns that give each level an independent effect.
    leads
        Those of them that take turns to be fitted anew, and in full, for each set of parents. The
        intercepts' effects of the others are found once.
    """

    def __init__(
        self,
        schema: Schema,
        table: Table,
        level: str | None,
        pooling: str,
        groups: Mapping[str, str],
        dispersed: bool,
    ) -> None:
        self.schema, self._table, self.pooling, self.groups = schema, table, pooling, groups
        self.rows = units_of(schema, table, level)
        self.group = table.group[self.rows]
        by_unit = {column: schema.levels(self.group, column) for column in groups}
        first, self.cell = distinct(by_unit.values(), len(self.rows))
        self.levels = {column: own[first] for column, own in by_unit.items()}
        self.sizes = np.bincount(self.cell).astype(float)
        self.present = {column: len(np.unique(own)) for column, own in self.levels.items()}
        structured = [column for column in groups if schema.network.groups[column].structured]
        self.centred = pooling == "partial" and (
            len(groups) > 1 or bool(structured) or "all" in groups.values()
        )
        self.repeated, self.smooth, self.plain = list[str](), list[str](), list(groups)
        self.leads: list[str | None] = [*groups] or [None]
        if not self.centred:
            return
        n, most_first = len(self.rows), sorted(groups, key=lambda column: -self.present[column])
        least = {c: 2 * self.present[c] if c in structured else self.present[c] + 1 for c in groups}
        self.repeated = [column for column in most_first if n >= least[column]]
        self.smooth = [column for column in structured if column not in self.repeated]
        single = [column for column in most_first if not (dispersed or column in self.repeated)][:1]
        self.plain = single + self.repeated
        rich = [column for column in self.repeated if groups[column] != "intercept"]
        finest = [c for c in self.repeated if self.present[c] == self.present[self.repeated[0]]]
        self.leads = [*(single or rich or finest)] or [None]

    def __getstate__(self) -> dict[str, Any]:
        # A sparse factorisation cannot be pickled.
        return {key: value for key, value in vars(self).items() if key != "within"}

    def random(self, column: str) -> str:
        """Say what varies by a column in a score."""
        return self.groups[column] if column in self.repeated or not self.centred else "intercept"

    def has_others(self, lead: str | None) -> bool:
        """Tell whether a lead leaves any effects to be found apart."""
        return self.centred and (bool(self.smooth) or len(self.plain) > (lead is not None))

    @cached_property
    def patterns(self) -> dict[str, Patterns]:
        """The patterns that hold the trends along each smooth column."""
        return {column: self._trends(column) for column in self.smooth}

    def _trends(self, column: str) -> Patterns:
        schema, values = self.schema, self._table.values
        if self.present[column] > MOST_RELATED:
            raise LimitError(
                f"A search takes at most {MOST_RELATED:,} related levels with under two rows each, "
                f"and {column!r} has {self.present[column]:,}. Use a part of the data."
            )
        present, level = np.unique(schema.levels(self._table.group, column), return_inverse=True)
        raw = np.hstack(list(map(features, values.T, schema.sizes)))
        means = sums_by(level, raw, len(present)) / np.bincount(level)[:, None]
        structure = structure_of(schema.network.groups[column], schema.grouping(column))
        return trends(structure, present, means)

    def weighted_within(self, weights: Array) -> Within:
        """Give the least squares that `within` is, under other weights of the cells."""
        coarser = {outer for own in self.repeated for outer in self.schema.grouping(own).outer}
        return Within(
            weights,
            [self.levels[column] for column in self.repeated if column not in coarser],
            [own.vectors[self.levels[column]] for column, own in self.patterns.items()],
        )

    @cached_property
    def within(self) -> Within:
        """The least squares whose residuals vary within groups."""
        return self.weighted_within(self.sizes)
