"""Putting the rows of a long table into sequences, with a row for each step."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.arrays import Array, distinct, spans, starts
from bayesbn.data.column import Column
from bayesbn.data.grouping import Grouping, one_value
from bayesbn.data.level_nodes import never_varies
from bayesbn.data.schema import Schema, Variable
from bayesbn.data.sheet import Sheet
from bayesbn.data.table import Table
from bayesbn.data.times import Clock
from bayesbn.deferred import nx
from bayesbn.errors import DataError, LimitError
from bayesbn.spec.network import Network

# More skipped steps than this for each row mean uneven times, or a slip, rather than gaps.
_MOST_SKIPPED, _ALWAYS_ALLOWED = 10, 200
# In steps. Thirds of a year, rounded to 0.33, must pass, and so must a visit that is a day late.
_ROUNDING = 0.04


@dataclass(frozen=True, eq=False)
class Steps:
    """Where each of a sheet's rows lies.

    Attributes
    ----------
    sequence, step
        Its sequence, in the order of their labels, and its position there.
    keys
        Its cells in the sequence and time columns.
    clock
        What turned labels into steps, if anything did.
    """

    sequence: Array
    step: Array
    keys: pd.DataFrame
    clock: Clock | None

    @cached_property
    def lengths(self) -> Array:
        """Each sequence's steps, with those that were skipped."""
        return pd.Series(self.step).groupby(self.sequence).max().to_numpy() + 1

    @property
    def n_skipped(self) -> int:
        """The steps that have no row."""
        return int(self.lengths.sum()) - len(self.step)

    def laid_out(self, ahead: int | Array = 0) -> tuple[Array, Array, Array]:
        """Give each step's sequence, its position there, and its row of the sheet or -1."""
        lengths: Array = self.lengths + ahead
        source = np.full(lengths.sum(), -1)
        source[starts(lengths)[self.sequence] + self.step] = np.arange(len(self.step))
        return np.repeat(np.arange(len(lengths)), lengths), spans(0 * lengths, lengths), source


def key_columns(network: Network) -> list[str]:
    """List the sequence and time columns that are neither nodes nor grouping columns."""
    keys = (network.sequence, network.time)
    return [c for c in keys if c is not None and c not in (*network.parents, *network.groups)]


def find_steps(
    network: Network, sheet: Sheet, within: Sequence[Array] = (), clock: Clock | None = None
) -> Steps:
    """Place the rows. Sequences of one label are different ones ``within`` different data sets.

    Without a fitted ``clock``, a step is the shortest gap between the times of a sequence.
    """
    n_rows, keys, sequence = len(sheet.frame), {}, np.zeros(len(sheet.frame), np.int64)
    if network.sequence in sheet.frame:
        column = _key(network, sheet, str(network.sequence), "sequence")
        labels = column.states(ordered=False, apart=True)
        sequence = column.match(labels, "")
        keys[column.name] = pd.Categorical.from_codes(sequence, pd.Index(labels))
    for outer in within:
        sequence = outer * (sequence.max() + 1) + sequence
    sequence = np.unique(sequence, return_inverse=True)[1]
    if network.time not in sheet.frame:
        step = pd.Series(sequence).groupby(sequence).cumcount().to_numpy()
        return Steps(sequence, step, pd.DataFrame(keys, range(n_rows)), clock)
    column, learning = _key(network, sheet, str(network.time), "time"), clock is None
    times, clock = _times(column, clock)
    by_time = np.argsort(times, kind="stable")
    codes, shown = pd.factorize(np.array(_time_labels(column), dtype=object)[by_time])
    keys[column.name] = pd.Categorical.from_codes(
        codes[np.argsort(by_time)][column.codes], pd.Index(list(shown)), ordered=True
    )
    frame, times = pd.DataFrame(keys), times[column.codes]
    _refuse_repeats(network, sheet, frame, sequence, times)
    order = np.lexsort((times, sequence))
    follows = np.flatnonzero(np.diff(sequence[order]) == 0)
    gaps = np.diff(times[order])[follows]
    if learning and clock is not None and len(gaps):
        unit = _one_step(gaps, np.diff(np.unique(times)))
        gaps, clock = gaps / unit, replace(clock, origin=0.0, step=clock.step * unit)
    moves = np.zeros(n_rows)
    moves[follows + 1] = np.rint(gaps) if network.lags else 1
    if network.lags:
        _refuse_uneven(column, clock, gaps, order[follows], order[follows + 1])
    step = np.empty(n_rows, np.int64)
    step[order] = pd.Series(moves).groupby(sequence[order]).cumsum()
    return Steps(sequence, step, frame, clock)


def _key(network: Network, sheet: Sheet, name: str, role: str) -> Column:
    column = Column(sheet, name, (), network.missing if isinstance(network.missing, tuple) else ())
    if (column.codes < 0).any():
        raise DataError(
            f"The {role} column {name!r} is empty in {column.where(-1)}. Every row needs its "
            f"{role}: fill those cells, or leave the rows out."
        )
    return column


def _times(column: Column, clock: Clock | None) -> tuple[Array, Clock | None]:
    """Give each label's time."""
    if column.categorical and column.series.cat.ordered and clock is None:
        states = column.states(ordered=True)
        if None in column.numbers:
            first = distinct([column.codes], len(column.codes))[0]
            times = np.empty(len(column.labels))
            times[column.codes[first]] = column.match(states, "")[first]
            return times, None
    labels = _time_labels(column)
    if clock is None and len(labels) == 1:
        return np.zeros(1), None
    clock = clock or Clock.learn(column.name, labels)
    return clock.times(column.name, labels), clock


def _time_labels(column: Column) -> list[Any]:
    return column.labels if None in column.numbers else column.numbers


def _one_step(gaps: Array, of_all: Array) -> float:
    """Give the shortest gap within a sequence or, if that leaves fractions, between any times."""
    for own in (gaps, of_all):
        shortest = float(own[own < own.min() * (1 + 2 * _ROUNDING)].mean())
        if _whole(gaps / shortest).all():
            return shortest
    return float(np.median(gaps))


def _whole(gaps: Array) -> Array:
    return (np.abs(gaps - np.rint(gaps)) < _ROUNDING * gaps.clip(1, 4)) & (gaps > 0.5)


def _refuse_repeats(
    network: Network, sheet: Sheet, keys: pd.DataFrame, sequence: Array, times: Array
) -> None:
    first, which = distinct([sequence, times], len(times))
    if len(first) == len(times):
        return
    repeated = np.flatnonzero(np.bincount(which) > 1)
    shown = [
        ", ".join(f"{name} {own.iloc[[first[kind]]].tolist()[0]!r}" for name, own in keys.items())
        + f" ({sheet.name_rows(np.flatnonzero(which == kind).tolist())})"
        for kind in repeated[:3]
    ]
    more = f"; and {len(repeated) - 3:,} more" * (len(repeated) > 3)
    advice = "Keep one row for each time, or give each sequence a label of its own."
    if network.sequence not in keys:
        advice = "If these are several sequences, they need a column that sequence= names."
    raise DataError(f"A time is repeated within a sequence: {'; '.join(shown)}{more}. {advice}")


def _refuse_uneven(column: Column, clock: Clock | None, gaps: Array, *ends: Array) -> None:
    def between(gap: int) -> str:
        early, late = (column.labels[column.codes[own[gap]]] for own in ends)
        where = column.sheet.name_rows([int(own[gap]) for own in ends])
        return f"from {early!r} to {late!r} ({where})"

    advice = (
        "Correct any slip. If the rows are successive waves, number those 1, 2, 3 and use that "
        "column as the time."
    )
    for gap in np.flatnonzero(~_whole(gaps))[:1]:
        raise DataError(
            f"Lags need times in even steps, and one step of {column.name!r} is {clock}. But "
            f"{between(gap)} is {gaps[gap]:.3g} steps. {advice}"
        )
    skipped = (np.rint(gaps) - 1).sum()
    if skipped > max(_MOST_SKIPPED * len(column.codes), _ALWAYS_ALLOWED):
        raise DataError(
            f"In steps of {clock or 1}, {column.name!r} skips {skipped:,.0f} times for "
            f"{len(column.codes):,} rows. The longest gap is {between(int(gaps.argmax()))}. "
            + advice
        )


def steady_columns(network: Network, columns: Mapping[str, Column], steps: Steps) -> list[str]:
    """List the given columns that never vary within a sequence, as a person's sex does not."""
    given = (n for n in network.written.given if network.role(n) != "event" and network.lags)
    return [
        name
        for name in given
        if never_varies(
            steps.sequence, np.where(columns[name].codes < 0, np.nan, columns[name].codes)
        )
    ]


def gaps_in_steps(
    network: Network, columns: Mapping[str, Column], steps: Steps, steady: Collection[str]
) -> dict[str, int]:
    """Count each given column's missing values once the rows are steps."""
    gaps = {}
    for name in network.written.given if network.lags else ():
        seen = columns[name].codes >= 0
        if name in steady:
            gaps[name] = int(steps.lengths @ (np.bincount(steps.sequence, seen) == 0))
        elif name != network.time or None in columns[name].numbers or network.states(name):
            gaps[name] = int((~seen).sum()) + steps.n_skipped
    return gaps


def gaps_by_step(network: Network, name: str, seen: Array, steps: Steps) -> Array:
    """Count a column's missing values that each step reads: its own, and those of its lags.

    Those past the last that was ``seen`` in a sequence need no sum, and are not counted.
    """
    last = np.zeros_like(steps.lengths)
    np.maximum.at(last, steps.sequence[seen], steps.step[seen])
    sequence, step, source = steps.laid_out()
    lacking = (step < last[sequence]) & ((source < 0) | ~seen[source])
    lags = {0, *(lag.steps for lag in network.lags if lag.parent == name)}
    return np.sum([np.roll(lacking, lag) & (step >= lag) for lag in lags], axis=0)


def with_copies(network: Network, written: Sequence[Variable]) -> tuple[Variable, ...]:
    """Add the variables of earlier values and of start regressions."""
    by_name, added = {variable.name: variable for variable in written}, []
    for name in network.names[len(written) :]:
        timing = network.timing(name)
        given = {"given": True, "imputed_from": None} if timing.lag else {}
        added.append(replace(by_name[timing.source], name=name, **given))  # type: ignore[arg-type]
    return (*written, *added)


def in_sequences(schema: Schema, table: Table, steps: Steps, ahead: int | Array = 0) -> Table:
    """Sort coded rows into sequences, with a row for each skipped time and some ``ahead``."""
    network, lengths = schema.network, steps.lengths + ahead
    if lengths.sum() * len(schema.variables) > limits.TABLE_CELLS:
        raise LimitError(
            f"The sequences have {lengths.sum():,} steps of {len(schema.variables)} values; the "
            f"limit is {limits.TABLE_CELLS:,} cells. Use a sample of the sequences."
        )
    sequence, step, source = steps.laid_out(ahead)
    real, position = source >= 0, np.arange(len(source))
    latest = source[np.maximum.accumulate(np.where(real, position, 0))]
    values = np.where(real[:, None], table.values[latest], np.nan)
    for node in map(schema.node, schema.steady):
        one = one_value(sequence, values[:, node], len(lengths))[sequence]
        np.copyto(values[:, node], one, where=np.isnan(values[:, node]))
    keys, group = steps.keys.iloc[latest].reset_index(drop=True), table.group[latest]
    if network.time in keys and not real.all():
        since = position - np.maximum.accumulate(np.where(real, position, 0))
        like = _rows_of_the_same_time(schema, keys[network.time].array, since)
        keys[network.time] = keys[network.time].array.take(like, allow_fill=True)
        if network.time in network.groups:
            levels = {column: schema.levels(group, column) for column in network.groups}
            levels[str(network.time)] = levels[str(network.time)][
                np.where(like < 0, position, like)
            ]
            group = schema.combine(list(levels.values()))
        elif network.time in network.parents:
            node = schema.node(network.time)
            values[:, node] = np.append(values[:, node], np.nan)[like]
            if schema.clock and schema.clock.unit == "number" and not schema.sizes[node]:
                values[:, node] = table.values[latest, node] + schema.clock.step * since
    notes = table.notes
    if skipped := steps.n_skipped:
        notes += (f"Took {skipped:,} skipped time{'s' * (skipped > 1)} as missing rows.",)
    rows = Table(values, group, table.names[latest], notes, None, step)
    return with_earlier(schema, replace(rows, source=source, keys=keys))


def continued(schema: Schema, table: Table, length: int) -> Table:
    """Add missing steps to the sequences that are shorter than this.

    A given column that has no model of its gaps keeps its last value.
    """
    if not (ahead := (length - np.bincount(table.sequence)).clip(min=0)).any():
        return table
    real = table.take(kept := np.asarray(table.source) >= 0)
    keys = pd.DataFrame(index=range(len(real))) if real.keys is None else real.keys
    steps = Steps(table.sequence[kept], np.asarray(real.step), keys, schema.clock)
    longer = in_sequences(schema, real, steps, ahead)
    known = [node for node in schema.written if not schema.variables[node].modelled]
    longer.values[:, known] = pd.DataFrame(longer.values[:, known]).groupby(longer.sequence).ffill()
    return with_earlier(schema, longer)


def _rows_of_the_same_time(schema: Schema, latest: pd.Categorical, since: Array) -> Array:
    """Give each row one that is real and has its time, or -1."""
    times = np.arange(len(latest.categories), dtype=float)
    if schema.clock is not None:
        times = schema.clock.times(str(schema.network.time), latest.categories.tolist())
    which = pd.factorize(np.round(times[latest.codes] + since, 1))[0]
    like = np.full(which.max() + 1, -1)
    like[which[since == 0]] = np.flatnonzero(since == 0)
    return np.where(since == 0, np.arange(len(since)), like[which])


def sequence_labels(schema: Schema, table: Table) -> pd.Index:
    """Give each sequence's label or, where those do not tell them apart, its position."""
    first, column = np.flatnonzero(table.step == 0), schema.network.sequence
    if table.keys is not None and column in table.keys:
        labels = pd.Index(np.asarray(table.keys[column].iloc[first]), name="sequence")
        if labels.is_unique:
            return labels
    return pd.RangeIndex(len(first), name="sequence")


def with_earlier(schema: Schema, table: Table) -> Table:
    """Fill the columns of copies and start regressions from the written ones, at their steps."""
    network, values, step = schema.network, table.values.copy(), table.step
    assert step is not None
    for node in range(len(network.written.names), len(network.names)):
        source, lag, first, end = network.timing(network.names[node])
        own = np.roll(values[:, schema.node(source)], lag)
        values[:, node] = np.where((first <= step) & (step < end), own, np.nan)
    return replace(table, values=values)


def graph_with_lags(network: Network) -> "nx.DiGraph":
    """Give the written graph with an arc for each lag, so that it may have cycles."""
    graph = network.written.graph
    graph.add_edges_from(lag[:2] for lag in network.lags)
    return graph


def feeding_back(network: Network) -> set[str]:
    """List the written nodes whose values bear on their own later ones."""
    graph = graph_with_lags(network)
    loops = {n for own in nx.strongly_connected_components(graph) if len(own) > 1 for n in own}
    return loops | set(nx.nodes_with_selfloops(graph))


def behind_means(schema: Schema, table: Table) -> Array:
    """Give the (row, node) values that levels' means read: of such a node, only the first seen."""
    network, found = schema.network, table.values.copy()
    loops = feeding_back(network)
    for column, name in zip(found.T, network.names, strict=True):
        if (source := network.timing(name).source) in loops:
            values = table.values[:, schema.node(source)]
            seen, column[:] = np.flatnonzero(~np.isnan(values)), np.nan
            seen = seen[np.unique(table.sequence[seen], return_index=True)[1]]
            column[seen] = values[seen]
    return found


def with_first_values(schema: Schema, table: Table) -> tuple[Grouping, ...]:
    """Describe the levels. A node that feeds back on itself has its sequences' first values.

    Its mean in a level would hold the very outcomes that a between-group term is to explain, and
    so bias the lag's effect. The first values do not, and they let a level's effect depend on where
    it started.
    """
    network, found = schema.network, []
    kept = [n for n, name in enumerate(network.names) if not network.timing(name).is_start]
    variables, firsts = [schema.variables[n] for n in kept], behind_means(schema, table)[:, kept]
    for own in schema.groupings:
        level, once = schema.levels(table.group, own.column), np.ones(len(table))
        means = own.describing(level, variables, firsts, once).means
        found.append(
            replace(own.describing(level, variables, table.values[:, kept], once), means=means)
        )
    return tuple(found)
