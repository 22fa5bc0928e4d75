"""Reading the grouping columns: learning their levels, and finding those of new rows."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, distinct
from bayesbn.data.column import Column
from bayesbn.data.grouping import Grouping
from bayesbn.data.odd_states import refuse_odd_groups
from bayesbn.data.relations import check_islands, load, require_levels
from bayesbn.data.schema import Schema
from bayesbn.data.sheet import Sheet
from bayesbn.data.times import Clock
from bayesbn.errors import DataError, LimitError, ModelError, listing, require_count
from bayesbn.spec.group import Group, outermost_first
from bayesbn.spec.labels import Label, declared_states, in_order, loose, to_number
from bayesbn.spec.network import Network
from bayesbn.spec.relations import Covariance

# A row's levels are held as one 64-bit code.
_MOST_CODES = 10**18

type Levels = dict[str, Array]


def learn_groupings(
    network: Network, sheet: Sheet, nodes: Collection[Column], repeats: Array
) -> tuple[tuple[Grouping, ...], Levels]:
    """Learn each grouping column, and give each row's levels."""
    labels, codes = {}, {}
    for name in network.groups:
        keys = sheet.groups if name == sheet.keyed else ()
        column = Column(sheet, name, keys, network.missing_codes(name))
        _require_labels(column, nodes)
        labels[name], codes[name] = _learn_labels(column, keys)
    return _groupings(network, labels, codes, repeats)


def declared_groupings(network: Network, groups: Any) -> tuple[Grouping, ...]:
    """Make the grouping columns without data, from the labels or the sizes of their levels."""
    by_column = isinstance(groups, Mapping) and any(
        isinstance(own, Iterable) for own in groups.values()
    )
    given = groups if by_column else {} if groups is None else {network.group: groups}
    for name, group in network.groups.items():
        if name not in given and group.relation and (by_column or groups is None):
            given = {**given, name: load(group.relation).labels}
    if set(given) != set(network.groups):
        raise ModelError(
            "Without data, groups= is needed just when the network has a group column."
            + f" Give the labels of {listing(network.groups)} as groups={{column: labels}}."
            * (len(network.groups) > 1)
        )
    found: dict[str, Grouping] = {}
    for name in outermost_first(network.groups):
        group, labels = network.groups[name], declared_states(name, given[name])
        sizes = (
            list(given[name].values()) if isinstance(given[name], Mapping) else [1] * len(labels)
        )
        for size in sizes:
            require_count("A group's size", size)
        own, level = _structured(Grouping(name, labels), group, np.arange(len(labels)))
        own = replace(own, sizes=_sizes(level, np.array(sizes), len(own)))
        found[name] = _declared_within(own, found[group.outer]) if group.outer else own
    _require_room(found.values())
    return tuple(found[name] for name in network.groups)


def _declared_within(own: Grouping, outer: Grouping) -> Grouping:
    """Nest levels whose labels, such as "north/3", start with those of their outer levels."""
    parts = [str(label).rpartition("/") for label in own.labels]
    levels = [outer.find(part[0]) for part in parts]
    if None in levels:
        raise ModelError(
            f"Without data, each label of {own.column!r} must start with its level of "
            f"{outer.column!r}, as '{outer.labels[0]}/1' does, unlike "
            f"{own.labels[levels.index(None)]!r}."
        )
    above = {name: level[np.array(levels)] for name, level in outer.outer.items()}
    return replace(
        own,
        outer=above | {outer.column: np.array(levels)},
        within=outer.column,
        inner=tuple(part[2] for part in parts),
    )


def _learn_labels(column: Column, keys: Sequence[Label]) -> tuple[tuple[Label, ...], Array]:
    _require_few(column.name, len(column.labels))
    if not (keys or column.categorical):
        refuse_odd_groups(column)
    labels = in_order(keys) or column.states(ordered=False, apart=True)
    codes = column.match(labels, "")
    used = np.unique(codes[codes >= 0])
    return tuple(labels[code] for code in used), np.where(
        codes < 0, -1, np.searchsorted(used, codes)
    )


def _sizes(level: Array, repeats: Array, n_levels: int) -> tuple[int, ...]:
    return tuple(np.bincount(level, repeats, n_levels).astype(int).tolist())


def _groupings(
    network: Network, labels: Mapping[str, tuple[Label, ...]], codes: Levels, repeats: Array
) -> tuple[tuple[Grouping, ...], Levels]:
    # Only a row with no cell at all can lack a label.
    rows = np.flatnonzero(np.all([np.ones(len(repeats)), *(c >= 0 for c in codes.values())], 0))
    found: dict[str, Grouping] = {}
    levels: Levels = {}
    for name in outermost_first(network.groups):
        group, own = network.groups[name], Grouping(name, labels[name])
        own, level = _structured(own, group, codes[name][rows])
        if group.outer:
            own, level = _nested(own, level, found[group.outer], levels[group.outer], group)
        found[name], levels[name] = (
            replace(own, sizes=_sizes(level, repeats[rows], len(own))),
            level,
        )
    _require_room(found.values())
    groupings = tuple(_with_outer(found[name], found, levels) for name in network.groups)
    source = np.zeros(len(repeats), np.int64)
    source[rows] = np.arange(len(rows))
    return groupings, {name: levels[name][source] for name in network.groups}


def _structured(own: Grouping, group: Group, level: Array) -> tuple[Grouping, Array]:
    """Add how the levels are related. That may reorder them, or add some."""
    if group.time:
        clock = Clock.learn(own.column, own.labels)
        times, first, which = np.unique(clock.times(own.column, own.labels), True, True)
        tidy = clock.tidy(own.column, own.labels)
        labels = tuple(tidy[code] for code in first)
        return replace(own, labels=labels, times=times, clock=clock), which[level]
    if group.relation is None:
        return own, level
    own = replace(own, relation=(relation := load(group.relation, own.labels)))
    lacking = [own.labels[code] for code in np.flatnonzero(own.places < 0)]
    places, counts = np.unique(own.places[own.places >= 0], return_counts=True)
    for place in places[counts > 1]:
        forms = (own.labels[code] for code in np.flatnonzero(own.places == place))
        raise DataError(
            f"Column {own.column!r} holds {listing(forms)}, which both match "
            f"{relation.labels[place]!r} of its {relation.setting}. Spell the labels alike."
        )
    if isinstance(relation, Covariance):
        require_levels(own.column, lacking, relation)
        return own, level
    unused = [relation.labels[i] for i in np.setdiff1d(np.arange(len(relation.labels)), places)]
    check_islands(own.column, lacking, len(own), relation, unused)
    if not any(isinstance(label, str) for label in own.labels):
        # A file's labels are all text.
        unused = [n if str(n := to_number(label)) == label else label for label in unused]
    labels = in_order([*own.labels, *unused])
    position = {str(label): code for code, label in enumerate(labels)}
    return replace(own, labels=labels), np.array([position[str(x)] for x in own.labels])[level]


def _nested(
    own: Grouping, level: Array, outer: Grouping, above: Array, group: Group
) -> tuple[Grouping, Array]:
    """Tell apart the levels that share a label but lie in different outer levels."""
    own = replace(own, within=outer.column)
    pairs, which = np.unique(above * len(own) + level, return_inverse=True)
    if len(pairs) == len(np.unique(level)):
        return own, level
    above, level = np.divmod(pairs, len(own))
    if group.structured:
        raise DataError(
            f"{own.labels[np.bincount(level).argmax()]!r} in {own.column!r} lies in several levels "
            f"of {outer.column!r}. Levels that are related, or in time, must have one label each: "
            f"cross the columns, as in group={{{outer.column!r}: Group(), {own.column!r}: ...}}."
        )
    _require_few(own.column, len(pairs))
    inner = tuple(own.labels[code] for code in level)
    labels = tuple(f"{outer.labels[a]}/{label}" for a, label in zip(above, inner, strict=True))
    if len(set(labels)) < len(labels):
        raise DataError(
            f"The slashes in the labels of {outer.column!r} and {own.column!r} make two levels "
            "look the same. Use another character."
        )
    return replace(own, labels=labels, inner=inner), which


def _with_outer(own: Grouping, all_: Mapping[str, Grouping], levels: Levels) -> Grouping:
    """Find the columns that one is nested in. Of two that are the same, only one is outer."""

    def rank(grouping: Grouping) -> tuple[int, int, str]:
        depth, above = 0, grouping
        while above.within:
            depth, above = depth + 1, all_[above.within]
        return int(np.count_nonzero(grouping.sizes)), depth, grouping.column

    outer = {}
    for other in (other for other in all_.values() if rank(other) < rank(own)):
        found = np.full(len(own), -1)
        found[levels[own.column]] = levels[other.column]
        if (found[levels[own.column]] == levels[other.column]).all():
            outer[other.column] = found
    return replace(own, outer=outer)


def _require_few(column: str, count: int) -> None:
    if count > limits.GROUPS:
        raise LimitError(
            f"Group column {column!r} has {count:,} labels; the limit is {limits.GROUPS:,}. "
            "Use a sample of the groups."
        )


def _require_room(groupings: Collection[Grouping]) -> None:
    for own in groupings:
        _require_few(own.column, len(own))
    if (count := math.prod(map(len, groupings))) > _MOST_CODES:
        raise LimitError(
            f"The levels of {listing(own.column for own in groupings)} can be combined in "
            f"{count:.1e} ways; the limit is {_MOST_CODES:.0e}. Leave a column out."
        )


def _require_labels(column: Column, nodes: Iterable[Column] | None) -> None:
    """Refuse rows without a group. Given the nodes' columns, one with no cell needs none."""
    lacking = column.codes < 0
    if nodes is not None and lacking.any() and column.labels:
        lacking &= np.any([node.codes >= 0 for node in nodes], axis=0)
    if lacking.any():
        rows = column.sheet.name_rows(np.flatnonzero(lacking).tolist())
        marks = listing(mark for mark in column.markers if mark)
        raise DataError(
            f"Group column {column.name!r} has no label in {rows}"
            + (
                f" ({marks} means missing; if it is a label, rename it, or give missing= by column)"
                if marks
                else ""
            )
            + ". Give every row its group, or remove those rows."
        )


class Found(NamedTuple):
    """Some rows' levels in one column. Those past the fitted levels count through ``new``."""

    level: Array
    new: list[Label]


def find_levels(
    schema: Schema,
    sheet: Sheet,
    columns: Collection[str] | None = None,
    *,
    unfitted: Collection[str] = (),
    empty_rows_exempt: bool = False,
) -> dict[str, Found]:
    """Find new rows' levels in those of some grouping columns that they have, or that those imply.

    A label that was not fitted is refused, but in the ``unfitted`` columns.
    """
    network, found = schema.network, dict[str, Found]()
    wanted = set(network.groups if columns is None else columns)
    # An absent column follows from a finer one, and a repeated label needs its outer column.
    read = {own.column for own in schema.groupings if wanted & own.outer.keys() - {*sheet.frame}}
    read |= wanted
    for own in map(schema.grouping, reversed(outermost_first(network.groups))):
        read |= {str(own.within)} if own.inner and own.column in read else set()
    for name in (n for n in outermost_first(network.groups) if n in read and n in sheet.frame):
        own = schema.grouping(name)
        column = Column(sheet, name, own.inner or own.labels, network.missing_codes(name))
        nodes = (
            Column(sheet, v.name, v.states, network.missing_codes(v.name))
            for v in schema.variables
            if not v.latent and v.name in sheet.frame
        )
        _require_labels(column, nodes if empty_rows_exempt else None)
        above = found[own.within].level if own.within in found else None
        found[name] = _find(own, column, above, name in unfitted or name not in wanted)
    for own in [own for own in schema.groupings if own.column in found]:
        for name, outer in own.outer.items():
            level = np.append(outer, -1)[found[own.column].level.clip(max=len(own))]
            if name not in sheet.frame and (level >= 0).all():
                found[name] = Found(level, [])
    return {name: found[name] for name in network.groups if name in found and name in wanted}


def _find(own: Grouping, column: Column, above: Array | None, unfitted: bool) -> Found:
    first, which = distinct([column.codes, *([] if above is None else [above])], len(column.codes))
    labels, levels, new = column.labels, list[int](), dict[object, tuple[int, Label]]()
    if own.clock is not None and own.clock.unit != "number":
        # Together, since one date may show which way round the others are written.
        labels = own.clock.tidy(own.column, labels)
    for row in first:
        if (code := column.codes[row]) < 0:
            levels.append(0)
            continue
        label, outer = labels[code], None if above is None else int(above[row])
        number = column.numbers[code]
        if (level := own.find(label, outer)) is None and number is not None:
            level = own.find(number, outer)
        if level is None and unfitted:
            label = label if number is None or own.clock is None else number
            level = new.setdefault((loose(label), outer), (len(own) + len(new), label))[0]
        if level is None:
            there = f" for that level of {own.within!r}" * (outer is not None)
            raise DataError(
                f"Column {column.name!r} holds {column.labels[code]!r} in "
                f"{column.sheet.name_rows(np.flatnonzero(which == len(levels)).tolist())}, but its "
                f"fitted groups are {listing(own.labels, 30) or 'all withheld'}"
                f"{', none of them so named' * bool(there)}{there}. Fit again with such rows, or "
                "take them out. To predict them, pass group=bayesbn.NEW_GROUP (--new-group)."
            )
        levels.append(level)
    return Found(np.array(levels, np.int64)[which], [label for _, label in new.values()])


def group_codes(
    schema: Schema,
    sheet: Sheet,
    empty_rows_exempt: bool = False,
    columns: Collection[str] | None = None,
) -> Array:
    """Give each row's code: of its fitted levels in some columns, and the first in the others."""
    found = find_levels(schema, sheet, columns, empty_rows_exempt=empty_rows_exempt)
    for name in (
        n for n in (schema.network.groups if columns is None else columns) if n not in found
    ):
        raise DataError(f"The data have no column {name!r} to name each row's group.")
    levels = [found[name].level if name in found else 0 for name in schema.network.groups]
    return schema.combine(levels) + np.zeros(len(sheet.frame), np.int64)
