"""Reading which levels a question is about."""

import enum
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbn.arrays import Array, distinct, members_of
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError, listing
from bayesbn.inference.mix import sizes_within
from bayesbn.spec.group import outermost_first
from bayesbn.spec.labels import Label, to_label


class _Group(enum.Enum):
    NEW = "new"

    def __repr__(self) -> str:
        return "NEW_GROUP"


NEW_GROUP = _Group.NEW
"""Stands for a data set that was not fitted, with effects drawn from the population."""

# By grouping column, labels that were not fitted. Their levels follow the fitted ones.
type Unfitted = Mapping[str, list[Label]]


@dataclass(frozen=True)
class Place:
    """The level of each of some grouping columns, and the columns that have a new one.

    All other columns are mixed.
    """

    levels: Mapping[str, int]
    new: frozenset[str] = frozenset()

    def code(self, schema: Schema) -> int:
        """Give the group code, to which a mix adds its own."""
        return int(schema.combine([self.levels.get(c, 0) for c in schema.network.groups]))

    def mixed(self, schema: Schema) -> list[str]:
        """List the other columns."""
        return [c for c in schema.network.groups if c not in self.levels and c not in self.new]

    def rowless(self, schema: Schema) -> frozenset[str]:
        """Give the columns whose levels are known only by their relations to others."""
        return frozenset(c for c, at in self.levels.items() if not schema.grouping(c).sizes[at])

    def filled(self, schema: Schema) -> "Place":
        """Make new any mixed column that has no fitted level here."""
        groupings = map(schema.grouping, self.mixed(schema))
        empty = {own.column for own in groupings if not sizes_within(own, self.levels).any()}
        return Place(self.levels, self.new | empty)

    def words(self, schema: Schema, columns: Collection[str]) -> list[str]:
        """Name the levels of some columns, for a label."""
        labels = {c: schema.grouping(c).labels[level] for c, level in self.levels.items()}
        return [f"{c}={labels.get(c, 'new')}" for c in schema.network.groups if c in columns]


def by_column(schema: Schema, group: Any) -> dict[str, Any]:
    """Give a ``group`` argument as the label, or `NEW_GROUP`, of each column that it names."""
    columns = schema.network.groups
    if group is None:
        return {}
    if not columns:
        what = "NEW_GROUP" if group is NEW_GROUP else f"group={group!r}"
        raise ModelError(f"The network has no groups, so {what} means nothing.")
    if isinstance(group, Mapping):
        return {schema.grouping(c).column: own for c, own in group.items() if own is not None}
    if group is not NEW_GROUP and len(columns) > 1:
        raise ModelError(
            f"The network has the grouping columns {listing(columns)}, so say which has "
            f"{group!r}, as in group={{{next(iter(columns))!r}: {group!r}}}."
        )
    return dict.fromkeys(columns, group)


def read_group(schema: Schema, group: Any) -> tuple[Place, Unfitted]:
    """Read a ``group`` argument. A level implies those that it lies in, and a new one new ones."""
    named = by_column(schema, group)
    new = inside(schema, [column for column, label in named.items() if label is NEW_GROUP])
    levels, unfitted = dict[str, int](), dict[str, list[Label]]()
    for own in (schema.grouping(c) for c in outermost_first(schema.network.groups) if c in named):
        if (label := named[own.column]) is NEW_GROUP:
            continue
        outer = levels.get(own.within or "")
        if schema.network.groups[own.column].structured and own.find(label, outer) is None:
            own.relations_of([label])
            levels[own.column], unfitted[own.column] = len(own), [to_label(label)]
        else:
            levels[own.column] = schema.group_code(label, own.column, outer)
    for own in [schema.grouping(column) for column in levels if column not in unfitted]:
        for column, outer_of in own.outer.items():
            level = int(outer_of[levels[own.column]])
            if level >= 0 and (column in new or levels.setdefault(column, level) != level):
                raise ModelError(
                    f"{own.column}={own.labels[levels[own.column]]!r} lies in "
                    f"{column}={schema.grouping(column).labels[level]!r}, so it cannot be in "
                    f"another level of {column!r}. Leave one of the two out."
                )
    return Place(levels, new.difference(levels)), unfitted


def inside(schema: Schema, columns: Collection[str]) -> frozenset[str]:
    """Give some columns with all that are nested in them."""
    nested = (own.column for own in schema.groupings if own.outer.keys() & set(columns))
    return frozenset((*columns, *nested))


def places_of_rows(
    schema: Schema, place: Place, own: Collection[str], group: Array
) -> Iterator[tuple[Array, Place]]:
    """Sort rows that have their ``own`` levels of some columns into sets that one scope serves."""
    levels = {column: schema.levels(group, column) for column in own}
    mixed = (schema.grouping(column) for column in place.mixed(schema) if column not in own)
    keys = [levels[c] for c in levels.keys() & {c for grouping in mixed for c in grouping.outer}]
    keys += [np.equal(schema.grouping(c).sizes, 0)[level] for c, level in levels.items()]
    for rows in members_of(distinct(keys, len(group))[1]):
        first = {column: int(level[rows[0]]) for column, level in levels.items()}
        yield rows, Place({**place.levels, **first}, place.new).filled(schema)
