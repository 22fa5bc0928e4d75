"""Learning a schema from data, and replaying it on new rows."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array
from bayesbn.data.codes import refuse_codes
from bayesbn.data.column import Column
from bayesbn.data.descriptions import refuse_descriptions
from bayesbn.data.group_columns import declared_groupings, group_codes, learn_groupings
from bayesbn.data.grouping import Grouping, combine
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.data.level_nodes import (
    fill_level_nodes,
    find_level_nodes,
    is_constant,
    once_a_level,
    with_levels,
)
from bayesbn.data.outside import refuse_outside
from bayesbn.data.schema import Schema, Variable
from bayesbn.data.sequences import (
    Steps,
    find_steps,
    gaps_by_step,
    gaps_in_steps,
    in_sequences,
    key_columns,
    steady_columns,
    with_copies,
    with_first_values,
)
from bayesbn.data.sheet import Sheet
from bayesbn.data.sides import check_sides, read_events
from bayesbn.data.source import Data, open_sheet, skip_blank_rows
from bayesbn.data.table import Table, require_room
from bayesbn.data.times import Clock
from bayesbn.data.totals import refuse_totals
from bayesbn.data.variables import declared_variables, learn_variables, require_declared
from bayesbn.errors import DataError, DataWarning, LimitError, ModelError, listing
from bayesbn.spec.group import as_one_column
from bayesbn.spec.labels import Label
from bayesbn.spec.network import Network

# A regression fits a few rows exactly. If its sd may then go far down, the posterior is a funnel.
_START_SD = 0.5
_ADD_STATE = (
    "Declare that state or correct it. If it means unknown, leave those cells empty or list it in "
    "missing=[...]."
)


def _require_network(network: object) -> None:
    if not isinstance(network, Network):
        raise ModelError(f"The first argument must be a Network, not a {type(network).__name__}.")


def learn(network: Network, data: Data, tallied: bool = False) -> tuple[Schema, Table]:
    """Read the data that a network is to be fitted to, with frequencies ``tallied`` or expanded."""
    _require_network(network)
    return learn_from_sheet(*open_network(network, data), tallied)


def open_network(network: Network, data: Data) -> tuple[Network, Sheet]:
    """Open a network's columns, and settle whether a group "a/b" is two of them or one."""
    network = network.sliced
    readings = [network]
    if whole := _as_one_column(network):
        # The keys of a dictionary would fill a column of any name.
        readings.insert(isinstance(data, Mapping), whole)
    refusals = []
    for own in readings:
        names = [name for name in own.written.names if name not in own.latent]
        names += [n for n in (*own.groups, own.frequency, *key_columns(own)) if n is not None]
        try:
            return own, _open(own, data, names, (), keep_blank=False)
        except DataError as error:
            refusals.append(error)
    raise refusals[readings.index(network)]


def _open(
    network: Network, data: Data, required: Sequence[str], optional: Sequence[str], keep_blank: bool
) -> Sheet:
    keyed = dict.fromkeys(filter(None, [*network.groups, network.sequence]))
    keep_blank = _is_one_series(network) if network.lags else keep_blank
    sheet = open_sheet(
        data, required, optional, group=keyed, nodes=network.names, keep_blank=keep_blank
    )
    if _is_one_series(network) and not sheet.typed and sheet.frame.shape[1] == 1:
        for gap in np.flatnonzero(np.diff(sheet.frame.index) > 1)[:1].tolist():
            raise DataError(
                f"What follows {sheet.name_rows([gap])} is blank, which could be a step with no "
                "value or just a space. Write NA for a missing value, or remove the blanks."
            )
    return sheet


def _is_one_series(network: Network) -> bool:
    """Tell whether rows have no labels at all, so that a blank one is a step with nothing seen."""
    return bool(network.lags) and not (network.sequence or network.time or network.groups)


def _as_one_column(network: Network) -> Network | None:
    whole, named = (
        as_one_column(network.groups),
        any(n.groups or n.level for n in network.nodes.values()),
    )
    return network.replace(group=whole) if whole and not named else None


def learn_from_sheet(network: Network, sheet: Sheet, tallied: bool = False) -> tuple[Schema, Table]:
    """Learn a schema from a sheet that has all of the network's columns."""
    repeats = _frequencies(sheet, network)
    if not repeats.sum():
        raise DataError("The data have no rows.")
    if not repeats.all():
        sheet, repeats = replace(sheet, frame=sheet.frame[repeats > 0]), repeats[repeats > 0]
    columns = {
        name: Column(sheet, name, network.states(name) or (), network.missing_codes(name))
        for name in network.written.names
        if name not in network.latent
    }
    if not columns:
        raise ModelError("Every node is latent, so there is nothing to fit.")
    for name in network.latent.keys() & set(sheet.frame.columns):
        sheet.notes.append(f"Ignored column {name!r}, since that node is declared latent.")
    refuse_descriptions(sheet, network)
    for name in (name for name, column in columns.items() if not column.labels):
        require_declared(network, name)
    groupings, levels = learn_groupings(network, sheet, columns.values(), repeats)
    network = _with_relations(network, groupings)
    group = combine(groupings, list(levels.values())) + 0 * repeats

    steps = _steps(network, sheet, levels.get, None) if network.dynamic else None
    fixed = steady_columns(network, columns, steps) if steps else []
    gaps = gaps_in_steps(network, columns, steps, fixed) if steps else {}

    def gaps_by_row(name: str) -> Array:
        seen = columns[name].codes >= 0
        if steps and network.lags:
            return gaps_by_step(network, name, seen, steps)
        return np.repeat(~seen, repeats)

    def read(weights: Mapping[str, Array], found: Mapping[str, str]) -> tuple[Schema, Table]:
        scopes = _scopes(groupings, found)
        written = learn_variables(network, columns, repeats, weights, scopes, gaps, gaps_by_row)
        variables = with_copies(network, written)
        schema = Schema(network, with_levels(variables, found), groupings)
        return schema, _table(network, variables, sheet, columns, group)

    n_notes = len(sheet.notes)
    # A group's one far value recurs in all its rows, and must not be taken for a code by that.
    steady = {
        name: once_a_level(level, column.codes >= 0)
        for level in sorted(levels.values(), key=np.max, reverse=True)
        for name, column in columns.items()
        if is_constant(level, np.where(column.codes < 0, np.nan, column.codes))
    }
    schema, table = read(steady, {})
    found, notes = find_level_nodes(schema, table, repeats) if groupings else ({}, [])
    if found or steady:
        # Such a node's family, centre and scale come from one value for each level.
        del sheet.notes[n_notes:]
        seen = found.keys() & columns.keys()
        schema, table = read(
            {n: once_a_level(levels[found[n]], columns[n].codes >= 0) for n in seen}, found
        )
        table = fill_level_nodes(schema, table)
    table, variables = replace(table, notes=(*table.notes, *notes)), schema.variables
    numbers = {
        v.name: table.values[:, i]
        for i, v in enumerate(variables[: len(schema.written)])
        if not v.discrete and network.role(v.name) != "event"
    }
    if network.frequency is not None:
        numbers[network.frequency] = repeats
    refuse_totals(sheet, numbers, levels.get(str(sheet.keyed), 0 * repeats))
    if steps and network.lags:
        start_sd = _START_SD * (len(steps.lengths) < FEW_ROWS)
        schema = replace(schema, clock=steps.clock, steady=tuple(fixed), start_sd=start_sd)
        table = fill_level_nodes(schema, in_sequences(schema, table, steps))
        return replace(schema, groupings=with_first_values(schema, table)), table
    groupings = tuple(
        own.describing(levels[own.column], variables, table.values, repeats) for own in groupings
    )
    table = table.repeated(repeats)
    return Schema(network, variables, groupings), table if tallied else table.expanded()


def _steps(
    network: Network, sheet: Sheet, level_of: Callable[[str], Array | None], clock: Clock | None
) -> Steps:
    """Place the rows in sequences, whose labels may repeat between data sets and outer levels."""
    nested = (own := network.groups.get(str(network.sequence))) and own.outer
    within = [level_of(c) for c in (sheet.keyed, nested) if c and c in network.groups]
    return find_steps(network, sheet, [level for level in within if level is not None], clock)


def as_sequences(
    schema: Schema, sheet: Sheet, table: Table, one: bool = False, ahead: int = 0
) -> Table:
    """Put new rows into sequences, if there are lags. For just ``one``, labels are optional."""
    if not (network := schema.network).lags:
        return table
    needed = [] if one else [network.time or network.sequence]
    for column in (c for c in needed if c is not None and c not in sheet.frame):
        raise DataError(f"The network has lags, so the data need the column {column!r}.")
    steps = _steps(network, sheet, partial(schema.levels, table.group), schema.clock)
    if one and steps.sequence.max():
        labels = steps.keys.get(str(network.sequence), pd.Series(["data sets"])).unique()
        raise DataError(f"The history must be of one sequence, but it has {listing(labels)}.")
    return in_sequences(schema, table, steps, ahead)


def _with_relations(network: Network, groupings: Sequence[Grouping]) -> Network:
    """Put in a network what was read from its files, so that it needs them no more."""
    read = {
        own.column: network.groups[own.column].with_relation(own.relation)
        for own in groupings
        if own.relation is not network.groups[own.column].relation and own.relation
    }
    return network.replace(group={**network.groups, **read}) if read else network


def _scopes(groupings: Sequence[Grouping], found: Mapping[str, str]) -> dict[str, list[str]]:
    """Give each node that describes a column that column, and those nested in it."""
    return {
        name: [own.column for own in groupings if column in (own.column, *own.outer)]
        for name, column in found.items()
    }


def declared_schema(network: Network, groups: Iterable[Any] | None) -> Schema:
    """Make a schema without data, from what a network declares and the groups' labels or sizes."""
    _require_network(network)
    network = network.sliced
    variables = with_copies(network, declared_variables(network))
    if (whole := _as_one_column(network)) and not _is_by_column(network, groups):
        network = whole
    groupings = declared_groupings(network, groups)
    schema = Schema(_with_relations(network, groupings), variables, groupings)
    if not groupings:
        return schema
    empty = Table(np.zeros((0, len(variables))), np.zeros(0, np.int64), pd.RangeIndex(0))
    found = find_level_nodes(schema, empty, np.zeros(0))[0]
    described = tuple(
        replace(
            own, constant=tuple(n for n, c in _scopes(groupings, found).items() if own.column in c)
        )
        for own in groupings
    )
    return replace(schema, variables=with_levels(variables, found), groupings=described)


def _is_by_column(network: Network, groups: object) -> bool:
    return groups is None or (isinstance(groups, Mapping) and bool(groups.keys() & network.groups))


def encode(schema: Schema, data: Data, grouped: bool) -> Table:
    """Code new rows that have all the fitted columns, the group's too if it matters."""
    network = schema.network
    required = [name for name in network.written.names if name not in network.latent]
    optional = [*network.groups] * grouped + ([network.frequency] if network.frequency else [])
    sheet = _open(
        network, data, required, [*dict.fromkeys([*optional, *_keys(network)])], keep_blank=True
    )
    codes = group_codes(schema, sheet, empty_rows_exempt=True) if grouped else 0
    table = as_sequences(schema, sheet, encode_present(schema, sheet, codes))
    table = fill_level_nodes(schema, table) if grouped else table
    return table.repeated(_frequencies(sheet, network)).expanded()


def _keys(network: Network) -> list[str]:
    return [c for c in (network.sequence, network.time) if c is not None and network.lags]


def open_new_rows(
    schema: Schema, data: Data, by_group: bool, ignore: Collection[int] = (), expand: bool = False
) -> Sheet:
    """Open rows that may lack some columns.

    ``by_group`` says that their own groups will be used, so a file's blank rows must go.
    ``expand`` repeats them by their frequencies.
    """
    network = schema.network
    written = enumerate(schema.variables[: len(schema.written)])
    names = [v.name for node, v in written if not (v.latent or node in ignore)]
    optional = names + [name for name in (*network.groups, network.frequency) if name is not None]
    optional += [name for name in _keys(network) if name not in optional]
    sheet = _open(network, data, [], optional, keep_blank=True)
    named = any(name in sheet.frame for name in network.groups) and not network.lags
    if by_group and named and not isinstance(data, pd.DataFrame):
        skip_blank_rows(sheet)
    if names and not set(optional).intersection(sheet.frame.columns):
        raise DataError(f"The data have none of the network's columns: {listing(names)}.")
    used = [*names, *[*network.groups] * by_group]
    absent = [name for name in used if name not in sheet.frame]
    if absent and (unused := [h for h in sheet.frame if h not in {*network.names, *optional}]):
        warnings.warn(
            f"The data have no column for {listing(absent)}, taken as unknown, and have "
            f"{listing(unused)}, not used. Rename any that are the same.",
            DataWarning,
            stacklevel=3,
        )
    if expand and network.frequency in sheet.frame:
        repeats = _frequencies(sheet, network)
        require_room(int(repeats.sum()), len(network.names))
        rows = np.repeat(np.arange(len(sheet.frame)), repeats)
        sheet.frame = sheet.frame.iloc[rows].assign(**{str(network.frequency): 1})
    return sheet


def encode_present(
    schema: Schema, sheet: Sheet, group: Array | int, ignore: Collection[int] = ()
) -> Table:
    """Code the nodes that a sheet has, and take the others as missing."""
    if not len(sheet.frame):
        raise DataError("The data have no rows.")
    columns = {
        v.name: _fitted_column(schema, sheet, v.name, v.states)
        for node, v in enumerate(schema.variables[: len(schema.written)])
        if v.name in sheet.frame and not (v.latent or node in ignore)
    }
    table = _table(
        schema.network, schema.variables, sheet, columns, np.broadcast_to(group, len(sheet.frame))
    )
    for node, variable in enumerate(schema.variables):
        if variable.name in columns and not (variable.discrete or node in schema.events.values()):
            refuse_codes(columns[variable.name], schema.network, variable)
            refuse_outside(columns[variable.name], variable, schema.network)
            if variable.name in sheet.value_codes:
                # So that imputed numbers do not land among labels.
                sheet.frame[variable.name] = table.values[:, node]
    return table


def _fitted_column(schema: Schema, sheet: Sheet, name: str, states: Sequence[Label]) -> Column:
    return Column(sheet, name, states, schema.network.missing_codes(name))


def _frequencies(sheet: Sheet, network: Network) -> Array:
    counts = np.ones(len(sheet.frame))
    if network.frequency in sheet.frame:
        column = Column(sheet, str(network.frequency))
        for position, number in enumerate(column.numbers):
            if not isinstance(number, int) or number < 0:
                raise DataError(
                    f"Frequency column {column.name!r} holds {column.labels[position]!r} in "
                    f"{column.where(position)}. It must count rows: 0, 1, 2 and so on."
                )
        if (column.codes < 0).any():
            raise DataError(
                f"Frequency column {column.name!r} is empty in {column.where(-1)}. "
                "Write 0 for a combination that never occurred."
            )
        counts = column.measure()
    require_room(len(counts), len(network.names))
    if counts.sum() > limits.COUNTED_ROWS:
        raise LimitError(
            f"The frequencies add up to {counts.sum():,.0f} rows; the limit is "
            f"{limits.COUNTED_ROWS:,}. Use a sample of the rows."
        )
    return counts.astype(np.int64)


def _table(
    network: Network,
    variables: Sequence[Variable],
    sheet: Sheet,
    columns: dict[str, Column],
    group: Array,
) -> Table:
    values = np.full((len(sheet.frame), len(variables)), np.nan)
    markers = Counter[str]()
    for node, variable in enumerate(variables):
        if (column := columns.get(variable.name)) is None:
            continue
        markers.update(column.markers)
        if not variable.discrete:
            is_event = network.role(variable.name) == "event"
            values[:, node] = read_events(column) if is_event else column.measure()
            continue
        codes = column.match(variable.states, _ADD_STATE)
        values[:, node] = np.where(codes < 0, np.nan, codes)
    check_sides(network, sheet, values, list(columns))
    notes = list(sheet.notes)
    if markers:
        counts = (f"{repr(mark) if mark else 'blank'} ({n:,})" for mark, n in markers.most_common())
        notes.append(f"Took as missing: {', '.join(counts)}.")
    names = sheet.frame.index.to_flat_index().rename(sheet.row_word)
    return Table(values, np.array(group, np.int64), names, tuple(notes))
