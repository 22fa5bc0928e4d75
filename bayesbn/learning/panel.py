"""Turning sequences into rows that a search can score one by one.

Each step past the start becomes a **window**: its own values, beside copies of the earlier ones.
Those are given columns, so they can only be parents.

Effects of persons need more. Within a person, earlier values are tied to the very residuals that
they are to explain, so centring would invent lags (Nickell 1981). Persons get a random intercept
instead, and every node is **adjusted** for its sequence's first values (Wooldridge 2005).
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, distinct, run_edges
from bayesbn.comparison.refits import without_rows
from bayesbn.data.column import Column
from bayesbn.data.covariates import imputation_order
from bayesbn.data.level_nodes import never_varies
from bayesbn.data.schema import Schema, Variable
from bayesbn.data.sequences import with_copies, with_earlier, with_first_values
from bayesbn.data.sheet import Sheet
from bayesbn.data.table import Table
from bayesbn.errors import DataError, LimitError, ModelError, listing
from bayesbn.families.family import BUILT_IN
from bayesbn.fitting.loo.sequences import Sequences
from bayesbn.learning.equivalence import side_arcs
from bayesbn.learning.pairs import features
from bayesbn.spec.columns import KINDS
from bayesbn.spec.lags import Lag, Timing
from bayesbn.spec.network import Network
from bayesbn.spec.node import Node

# Centring shifts a lag's z-score by about sqrt(levels / rows of a level). Up to 0.5 is allowed.
_ROWS_A_LEVEL = 4
_MOST_FIXED_LEVELS, _LONGEST_DELAY = 50, 2


def with_a_lag(network: Network, max_lag: int, steady: Collection[str] = ()) -> Network:
    """Give a network some lag, so that its data are read as steps."""
    changing = (n for n in network.names if n not in (*network.given, *steady))
    name = next((n for n in changing if not network.nodes.get(n, Node()).level), None)
    return network.replace(lags=[(name, name, max_lag)]) if max_lag and name else network


def as_steps(network: Network, sheet: Sheet, max_lag: int) -> Network:
    """Do what `with_a_lag` does, and condition on the columns that never change in a sequence.

    Such a column would count at every step, unless the sequences are groups for it to describe.
    """
    steady = []
    if network.sequence is not None:
        sequence = Column(sheet, network.sequence).codes + 1
        for name in (name for name in network.names if name not in network.given):
            codes = Column(sheet, name, (), network.missing_codes(name)).codes
            if never_varies(sequence, np.where(codes < 0, np.nan, codes)):
                steady.append(name)
    if not (lagged := with_a_lag(network, max_lag, steady)).lags:
        raise DataError(
            "No modelled column changes within a sequence, so there are no lags to try. Check "
            "sequence=, or use max_lag=0."
        )
    if not steady or network.sequence in network.groups:
        return lagged
    sheet.notes.append(f"Took as given what never changes in a sequence: {listing(steady, 30)}.")
    return lagged.replace(given=[*network.given, *steady])


def split_arcs(
    arcs: Iterable[tuple[str, str]], copies: dict[str, Timing]
) -> tuple[list[tuple[str, str]], list[Lag]]:
    """Give the arcs within one time, and the lags."""
    arcs = list(arcs)
    lags = [Lag(copies[p].source, child, copies[p].lag) for p, child in arcs if p in copies]
    return [arc for arc in arcs if arc[0] not in copies], lags


@dataclass(frozen=True, eq=False)
class Panel:
    """Sequences that were read under `as_steps`, and the longest lag to try."""

    schema: Schema
    table: Table
    max_lag: int

    @cached_property
    def copies(self) -> dict[str, Timing]:
        """The earlier values that can be parents. A censored time's are not known."""
        schema, network = self.schema, self.schema.network
        fixed = {*schema.steady, network.time}
        fixed |= {network.names[node] for pair in schema.events.items() for node in pair}
        return {
            Lag(v.name, v.name, lag).copy: Timing(v.name, lag, lag)
            for lag in range(1, self.max_lag + 1)
            for v in schema.variables[: len(schema.written)]
            if not (v.level or v.name in fixed)
        }

    def windows(self) -> tuple[Schema, Table, int]:
        """Give the windows, and how many of their columns are nodes or copies, which come first."""
        schema, table, (persons, adjusted) = self.schema, self.table, self._adjusted()
        rows, adjustments = self._rows, np.zeros((0, 0))
        if adjusted:
            rows, firsts = self._first_values()
            adjustments = np.hstack([firsts, self._other_levels(rows, persons, adjusted)])
        network, n_written = schema.declared.written, len(schema.written)
        variables, columns = list(schema.variables[:n_written]), [*table.values[rows, :n_written].T]
        kinds, nodes = {kind: dict(getattr(network, kind)) for kind in KINDS}, dict(network.nodes)
        for name, (source, lag, *_) in self.copies.items():
            variables.append(_copy(schema, name, source))
            columns.append(table.values[rows - lag, schema.node(source)])
            for declared in (own for own in kinds.values() if variables[-1].discrete):
                declared |= {name: declared[source]} if source in declared else {}
        n_nodes, arcs = len(variables), [a for a in network.arcs if a not in side_arcs(network)]
        for column in adjustments.T[adjustments.any(axis=0)]:
            name = f"(adjustment {len(variables)})"
            variables.append(Variable(name, BUILT_IN["gaussian"], given=True))
            columns.append(column)
            arcs += [(name, child) for child in adjusted]
        for name in adjusted:
            nodes[name] = replace(nodes.get(name, Node()), groups={persons: "intercept"})
        names = [variable.name for variable in variables]
        flat = network.replace(
            graph=[*names, *arcs],
            given=[*network.given, *names[n_written:]],
            nodes=nodes,
            **kinds,
            **dict.fromkeys(["sequence", "time", "lags"]),
        )
        notes = (*table.notes, *self._notes(len(rows), persons))
        windows = Table(np.column_stack(columns), table.group[rows], table.names[rows], notes)
        found = Schema(flat, _with_gap_models(flat, variables, windows, schema), schema.groupings)
        return without_rows(found, windows, rows[:0]), windows, n_nodes

    @cached_property
    def _rows(self) -> Array:
        """The steps past the start, less those that follow a step of which nothing is known.

        Whether a step is taken depends on the past alone, so this biases nothing.
        """
        schema, table = self.schema, self.table
        assert table.step is not None
        lagged = {schema.node(own.source) for own in self.copies.values()}
        seen = ~np.isnan(table.values[:, [n for n in lagged if not schema.given[n]] or [*lagged]])
        rows = np.flatnonzero(table.step >= self.max_lag)
        for lag in range(1, 1 + self.max_lag * bool(lagged)):
            rows = rows[seen[rows - lag].any(axis=1)]
        if not len(rows := rows[~np.isnan(table.values[rows][:, ~schema.given]).all(axis=1)]):
            raise DataError(
                f"No sequence has {self.max_lag + 1} steps in a row, so lags of {self.max_lag} "
                "cannot be tried. Check the sequence and time columns, or lower max_lag."
            )
        return rows

    def _adjusted(self) -> tuple[str, list[str]]:
        """Give the finest column that has many short levels of whole sequences, and its nodes."""
        schema, table = self.schema, self.table
        for own in sorted(schema.groupings, key=len, reverse=True):
            level = schema.levels(table.group, own.column)
            whole = len(distinct([table.sequence, level], len(table))[0]) == table.sequence[-1] + 1
            scored = (v.name for v in schema.variables[: len(schema.written)] if not v.level)
            settings = {n: schema.declared.settings(n) for n in scored}
            nodes = [
                name
                for name, node in settings.items()
                if node.pooling == "partial"
                and own.column in node.groups
                and name not in schema.network.given
            ]
            if not (whole and nodes and _ROWS_A_LEVEL * len(own) ** 2 > len(self._rows)):
                continue
            if schema.network.groups[own.column].structured:
                raise ModelError(
                    f"A search for lags cannot use how the levels of {own.column!r} are related. "
                    "Search with a plain grouping column, and add that to the learned network."
                )
            if any(settings[name].interactions not in (1, "discrete") for name in nodes):
                raise ModelError(
                    f"With effects of {own.column!r}, a search for lags takes "
                    "interactions='discrete' or 1. Set any other on the learned network."
                )
            return own.column, nodes
        return "", []

    def _first_values(self) -> tuple[Array, Array]:
        """Give the steps that follow their sequence's first values, and the features of those.

        A lag would stand in for a first value that is missing, so a sequence starts a little later
        if all its nodes have been seen by then.
        """
        schema, table, sequence = self.schema, self.table, self.table.sequence
        assert table.step is not None
        latest = pd.DataFrame(table.values).groupby(sequence).ffill().to_numpy()
        nodes = [schema.node(own.source) for own in self.copies.values()]
        lacking, ends = np.isnan(latest[:, nodes]).sum(axis=1), run_edges(sequence)[1:] - 1
        delays = np.bincount(sequence, lacking > lacking[ends][sequence]).astype(int)
        longest = min(_LONGEST_DELAY, int(np.median(table.step[self._rows] - self.max_lag)))
        delay = np.minimum(delays, longest)[sequence]
        rows = self._rows[(table.step >= self.max_lag + delay)[self._rows]]
        first, found = rows - table.step[rows] + delay[rows], [np.zeros((len(rows), 0))]
        for node, own in zip(nodes, self.copies.values(), strict=True):
            found.append(features(latest[first + own.lag - 1, node], schema.sizes[node]))
        return rows, np.hstack(found)

    def _other_levels(self, rows: Array, persons: str, adjusted: list[str]) -> Array:
        """Give features for the levels of the other grouping columns, as fixed effects."""
        schema, table, found = self.schema, self.table, [np.zeros((len(rows), 0))]
        used = {column for name in adjusted for column in schema.declared.settings(name).groups}
        for own in (own for own in schema.groupings if own.column in used - {persons}):
            if len(own) <= _MOST_FIXED_LEVELS:
                level = schema.levels(table.group[rows], own.column)
                found.append(features(level.astype(float), len(own)))
            elif own.column not in schema.grouping(persons).outer:
                raise LimitError(
                    f"Beside {persons!r}, a search for lags takes crossed columns of at most "
                    f"{_MOST_FIXED_LEVELS} levels, and {own.column!r} has {len(own):,}. Add it to "
                    "the learned network."
                )
        return np.hstack(found)

    def _notes(self, n_rows: int, persons: str) -> list[str]:
        steps = f"{self.max_lag} step{'s' * (self.max_lag > 1)}"
        notes = [f"Tried lags of up to {steps}, on the {n_rows:,} rows that have them."]
        if persons:
            notes.append(f"Arcs were judged given the first values, and an effect of {persons!r}.")
        return notes

    def under(self, network: Network) -> Sequences:
        """Give the sequences as a network with the same nodes would have read them."""
        written, network = self.schema.written, network.sliced
        variables = with_copies(network, self.schema.variables[: len(written)])
        schema = replace(self.schema, network=network, variables=variables)
        values = np.full((len(self.table), len(variables)), np.nan)
        values[:, written] = self.table.values[:, written]
        table = with_earlier(schema, replace(self.table, values=values))
        schema = replace(schema, groupings=with_first_values(schema, table))
        if not network.lags:
            assert table.source is not None
            sequence, table = table.sequence[table.source >= 0], table.take(table.source >= 0)
            table = replace(table, step=np.arange(len(table)) - np.searchsorted(sequence, sequence))
        return Sequences(schema, table)


def _copy(schema: Schema, name: str, source: str) -> Variable:
    """Give an earlier value's variable. Its gaps are Gaussian, if its family needs settings."""
    variable, node = schema.variables[schema.node(source)], schema.declared.settings(source)
    if node.sides or node.trials or node.zeros or node.bounds:
        variable = replace(variable, family=BUILT_IN["gaussian"], bounds=None)
    return replace(variable, name=name, given=True)


def _with_gap_models(
    network: Network, variables: list[Variable], windows: Table, schema: Schema
) -> tuple[Variable, ...]:
    """Let each given column with gaps read the others."""
    gaps = dict(zip(network.names, np.isnan(windows.values).sum(axis=0).tolist(), strict=True))
    within = {
        v.name: [own.column for own in schema.groupings if v.level in (own.column, *own.outer)]
        for v in variables
    }
    imputed = imputation_order(network, gaps, within)
    return tuple(replace(v, imputed_from=imputed.get(v.name)) for v in variables)
