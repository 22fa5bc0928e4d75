"""Finding the nodes whose columns were computed from other nodes' columns.

A screen on a few rows names some candidates for each node, in time that grows with the square of
the number of nodes. Only a candidate that passes an exact test on those rows is tested on all.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, distinct, evenly, members_of
from bayesbn.data import exact
from bayesbn.data.exact import Measure
from bayesbn.data.schema import Derivation, Schema
from bayesbn.data.table import Table

# In nats, so that chance passes about one candidate in 500 million.
_ENOUGH = 20.0
_SCREENED_ROWS, _PAIRED_ROWS = 240, 60
# More repeats than about this many add next to no evidence.
_COUNTED_ROWS = 1_000_000
# The candidates for a node: single sources, first sources of a pair, and seconds for each first.
_SINGLES, _FIRSTS, _SECONDS = 10, 4, 2
# Enough for a node's rank among its screened rows.
_RANK_BITS = (2 * _SCREENED_ROWS).bit_length()


def with_derivations(schema: Schema, table: Table) -> Schema:
    """Add to a schema the nodes that are exact functions of others in these rows."""
    table = table.expanded(most=1 + _COUNTED_ROWS // max(len(table), 1))
    with np.errstate(all="ignore"):
        # Copies and start regressions repeat the written nodes' values.
        values = np.where(
            np.arange(len(schema.variables)) < len(schema.written), table.values, np.nan
        )
        found = _Search(
            schema, replace(table, values=values) if schema.network.lags else table
        ).run()
    # Where all are followed for equally long, the event column follows from the time.
    events = {schema.variables[event].name for event in schema.events.values()}
    return replace(schema, derivations=tuple(d for d in found if events.isdisjoint(d.members)))


class _Search:
    def __init__(self, schema: Schema, table: Table) -> None:
        self._schema, self._group, self._discrete = schema, table.group, schema.sizes > 0
        self._columns = np.array(table.values.T, order="C")
        self._measures = [Measure(column) for column in self._columns]
        self._found: dict[tuple[int, tuple[int, ...]], tuple[str, bool]] = {}
        # Whether the row's node is a function of the column's alone.
        self._follows = np.eye(len(self._columns), dtype=bool)
        for node, variable in enumerate(schema.variables):
            if variable.states and all(isinstance(state, int | float) for state in variable.states):
                seen = ~np.isnan(column := self._columns[node])
                column[seen] = np.array(variable.states, float)[column[seen].astype(int)]
        # A gap has rank -1. The low bits take a second key, as a sort is much faster than argsort.
        ranks = [pd.factorize(column, sort=True)[0] << _RANK_BITS for column in self._columns]
        self._ranks = np.array(ranks, np.min_scalar_type(-(len(table) + 1 << _RANK_BITS)))

    def run(self) -> tuple[Derivation, ...]:
        samples = {node: self._sample(node) for node in range(len(self._columns))}
        samples = {node: rows for node, rows in samples.items() if len(rows)}
        for node, rows in samples.items():
            for source in self._singles(node, rows):
                if form := self._test(node, (source,), rows):
                    self._found[node, (source,)] = form, True
                    self._follows[node, source] = True
        for node, rows in samples.items():
            for sources in self._pairs(node, rows):
                self._add_several(node, sources, rows)
        for node, sources in self._sums():
            self._add_several(node, sources, samples[node])
        names = self._schema.network.names
        return tuple(
            Derivation(names[node], tuple(names[source] for source in sources), *rest)
            for (node, sources), rest in sorted(self._found.items())
        )

    def _sample(self, node: int) -> Array:
        """Pick rows that show a node's values, even its rare ones; none if it is constant."""
        rows = np.flatnonzero(~np.isnan(self._columns[node]))
        first, which = distinct([self._columns[node, rows]], len(rows))
        if len(first) < 2:
            return rows[:0]
        if len(first) > _SCREENED_ROWS / 2:
            half = _SCREENED_ROWS // 2
            return rows[np.union1d(first[evenly(len(first), half)], evenly(len(rows), half))]
        each = -(-_SCREENED_ROWS // len(first))
        parts = [own[evenly(len(own), each)] for own in members_of(which.astype(np.int16))]
        return rows[np.sort(np.concatenate(parts))]

    def _singles(self, node: int, rows: Array) -> list[int]:
        """List the columns along which a node's rank moves least."""
        rank = pd.factorize(self._columns[node, rows], sort=True)[0].astype(self._ranks.dtype)
        keys = np.sort(self._ranks.take(rows, axis=1) + rank, axis=1)
        seen = keys[:, :-1] >= 0
        steps = np.abs(np.diff(keys & (2**_RANK_BITS - 1), axis=1)) * seen
        # The order of states means nothing, nor does that of a discrete source's.
        labels = self._discrete[node] | self._discrete
        distance = steps.sum(axis=1) / (1 + rank.max() / 6)
        roughness = np.where(labels, np.count_nonzero(steps, axis=1), distance) / seen.sum(axis=1)
        roughness[node] = np.nan
        return [other for other in np.argsort(roughness)[:_SINGLES] if roughness[other] <= 1]

    def _pairs(self, node: int, rows: Array) -> Iterator[tuple[int, ...]]:
        """Yield pairs of columns that leave little of a node unexplained."""
        y, others = self._columns[node, rows], self._columns.take(rows, axis=1)
        usable = ~self._follows[node] & (self._discrete | ~self._discrete[node])
        order = np.argsort(-_relatedness(others, node))
        for first in order[usable[order]][:_FIRSTS]:
            both = np.flatnonzero(~np.isnan(others[first]))
            seconds = np.flatnonzero(usable & ~self._follows[first] & ~self._follows[:, first])
            if not len(both) or not len(seconds):
                continue
            if self._discrete[node]:
                misfits = [_clashes(y, others[first], others[seconds])]
            else:
                both = both[evenly(len(both), _PAIRED_ROWS)]
                columns = y[both], others[first, both], others[:, both][seconds]
                misfits = [_misfit(formula, *columns) for formula in exact.OF_TWO]
            misfit = np.fmin.reduce(misfits)
            for best in np.argsort(misfit)[:_SECONDS]:
                if misfit[best] < exact.LOOSEST:
                    yield tuple(sorted((first, seconds[best])))

    def _sums(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield continuous nodes that three or more columns nearly add up to."""
        values = self._columns[:, evenly(self._columns.shape[1], 2000 + len(self._columns))]
        spent = {node for node, sources in self._found if len(sources) > 1 or sources[0] < node}
        nodes = [n for n in np.argsort(np.isnan(values).sum(axis=1)) if n not in spent]
        # As many columns, of those with the fewest gaps, as leave enough complete rows.
        complete = np.logical_and.accumulate(~np.isnan(values[nodes]), axis=0)
        count = int(np.sum(complete.sum(axis=1) >= np.arange(len(nodes)) + 30))
        if count < 4:
            return
        kept, values = (
            np.array(nodes[:count]),
            _standard(values[nodes[:count]][:, complete[count - 1]]),
        )
        values, spare = np.nan_to_num(values), values.shape[1] - count
        precision = np.linalg.inv(values @ values.T / values.shape[1] + 1e-9 * np.eye(count))
        scale = np.sqrt(np.diag(precision))
        linked = np.abs(precision / np.outer(scale, scale)) > min(0.6, 6 / np.sqrt(spare))
        for at in np.flatnonzero((scale > 1 / exact.LOOSEST) & ~self._discrete[kept]):
            if len(sources := sorted(set(kept[linked[at]]) - {kept[at]})) > 2:
                yield kept[at], tuple(sources)

    def _add_several(self, node: int, sources: tuple[int, ...], rows: Array) -> None:
        members = {node, *sources}
        if any(members == {other, *own} for other, own in self._found):
            return
        if form := self._test(node, sources, rows):
            if form == "table":
                nodes = [n for n in members if self._test(n, sorted(members - {n}), rows)]
            else:
                nodes = [n for n in members if not self._discrete[n]]
            derived, sure = self._likeliest(sorted(nodes), members)
            sources = tuple(sorted(members - {derived}))
            if derived != node and form != "linear":
                form = self._test(derived, sources, rows) or "curve"
            self._found[derived, sources] = form, sure

    def _likeliest(self, nodes: list[int], members: set[int]) -> tuple[int, bool]:
        """Say which of some members was computed from the others, and whether that is sure.

        The graph may say so, or one may have far more digits. Otherwise it is usually the last.
        """
        for node in nodes:
            if members <= {node, *self._schema.parents[node]}:
                return node, True
        fineness = {node: self._measures[node].fineness for node in nodes}
        nodes = [node for node in nodes if 30 * fineness[node] > max(fineness.values())]
        return nodes[-1], len(nodes) == 1

    def _test(self, node: int, sources: Sequence[int], rows: Array) -> str | None:
        """Give the form of an exact function, if there is enough evidence for one."""
        members = [node, *sources]
        if not any(evidence > 0 for _, evidence in self._evidence(members, rows)):
            return None
        rows = np.arange(self._columns.shape[1])
        names = {self._schema.variables[member].name for member in members}
        if described := [own for own in self._schema.groupings if names <= set(own.constant)]:
            # Columns that describe the groups have one case for each.
            level = self._schema.levels(self._group, min(described, key=len).column)
            seen = np.flatnonzero(~np.isnan(self._columns[members]).any(axis=0))
            rows = seen[distinct([level[seen]], len(seen))[0]]
        return next((form for form, e in self._evidence(members, rows) if e > _ENOUGH), None)

    def _evidence(self, members: list[int], rows: Array) -> Iterator[tuple[str, float]]:
        """Try the forms in which the first member could follow from the others, simplest first."""
        values = self._columns[np.ix_(members, rows)]
        values = values[:, ~np.isnan(values).any(axis=0)]
        if not values.size or (np.ptp(values, axis=1) == 0).any():
            return
        (y, *sources), measures = values, [self._measures[member] for member in members]
        discrete, single = self._discrete[members], len(members) == 2
        if discrete[1:].all() and (discrete[0] or single):
            yield "table", exact.table_evidence(y, sources)
            return
        banded = 0.0
        if single and (discrete[0] or measures[0].has_levels):
            banded = exact.bands_evidence(y, sources[0], numeric=not discrete[0])
            # Levels follow from a measurement only as bands, whatever formula comes close.
            if not banded and not measures[1].has_levels:
                return
        if not discrete[0]:
            # Equal rows are one piece of evidence for a formula, however often they occur.
            point, *at = values[:, distinct(values, len(y))[0]]
            if not single and _is_reducible(point, at, measures):
                return
            formulas = exact.OF_ONE if single else (exact.LINEAR, *exact.OF_TWO * (len(at) == 2))
            for formula in formulas:
                yield formula.form, exact.formula_evidence(formula, point, at, measures)
            if single:
                yield "curve", exact.curve_evidence(point, at[0], measures[0], measures[1])
        yield "bands" if discrete[0] else "curve", banded


def _is_reducible(y: Array, sources: list[Array], measures: list[Measure]) -> bool:
    """Tell whether all but one of the sources give ``y`` to within its rounding already."""
    return any(
        exact.formula_evidence(
            exact.LINEAR, y, sources[:i] + sources[i + 1 :], measures[: i + 1] + measures[i + 2 :]
        )
        for i in range(len(sources))
    )


def _standard(values: Array) -> Array:
    """Centre and scale along the last axis, passing over NaN."""
    count = np.sum(~np.isnan(values), axis=-1, keepdims=True)
    centred = values - np.nansum(values, axis=-1, keepdims=True) / count
    return centred / np.sqrt(np.nansum(centred**2, axis=-1, keepdims=True) / count)


def _relatedness(columns: Array, node: int) -> Array:
    """Give each column's correlation with a complete one, or that of their sizes if it is greater.

    A product of centred columns is related to them only in its distance from the centre.
    """
    gaps, found = np.isnan(columns), []
    values, seen = np.where(gaps, 0, columns), 1.0 - gaps
    count = seen.sum(axis=1)
    for _ in range(2):
        values -= (values.sum(axis=1) / count)[:, None]
        values *= seen
        sd = np.sqrt(np.vecdot(values, values) / count)
        found.append(np.abs(values @ values[node]) / (count * sd * sd[node]))
        np.abs(values, out=values)
    return np.maximum(*found)


def _clashes(y: Array, first: Array, seconds: Array) -> Array:
    """Give, for each second column, 1 if ``y`` differs where both agree, or else much less."""
    # A few pairs of rows rule out most columns, which then need no sorting.
    pairs = np.flatnonzero((first[:, None] == first) & (y[:, None] < y))
    one, other = np.divmod(pairs[evenly(len(pairs), _PAIRED_ROWS)], len(y))
    left, misfit = ~(seconds[:, one] == seconds[:, other]).any(axis=1), np.ones(len(seconds))
    seconds = seconds[left]
    order = np.lexsort([seconds, np.broadcast_to(first, seconds.shape)])
    same = (np.diff(np.take_along_axis(seconds, order, axis=1)) == 0) & (np.diff(first[order]) == 0)
    clash = (same & (np.diff(y[order]) != 0)).any(axis=1)
    misfit[left] = np.where(clash, 1, 1 / (10 + same.sum(axis=1)))
    return misfit


def _misfit(formula: exact.Formula, y: Array, first: Array, seconds: Array) -> Array:
    """Give, for each second column, the share of the spread of ``y`` that a formula leaves."""
    columns = np.stack(np.broadcast_arrays(*formula.terms(first, seconds), formula.link(y)), axis=1)
    usable = np.isfinite(columns).all(axis=1, keepdims=True)
    count = usable.sum(axis=2, keepdims=True)
    columns = np.where(usable, columns, 0)
    columns = (columns - columns.sum(axis=2, keepdims=True) / count.clip(1)) * usable
    columns /= np.abs(columns).max(axis=2, keepdims=True) + 1e-300
    columns /= np.linalg.norm(columns, axis=2, keepdims=True) + 1e-300
    products = np.nan_to_num(columns @ columns.mT) + 1e-12 * np.eye(columns.shape[1])
    left = np.linalg.inv(products)[:, -1, -1] ** -0.5
    return np.where((count[:, 0, 0] > 6) & (products[:, -1, -1] > 0.5), left, np.nan)
