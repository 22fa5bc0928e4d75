"""Whom an effect is averaged over: some rows or, where there are none, the network's own cases."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.causal.diagram import Moment
from bayesbn.causal.standardisation import Asked, Rows, Standardisation
from bayesbn.causal.worlds import Worlds
from bayesbn.data.sequences import continued
from bayesbn.data.table import Table
from bayesbn.errors import ImpossibleEvidenceError, ModelError, listing
from bayesbn.inference import new_rows
from bayesbn.inference.levels.values import with_known
from bayesbn.inference.sequences.scores import complete
from bayesbn.posterior.base import Base
from bayesbn.posterior.evidence import read_evidence
from bayesbn.posterior.subgroups import Column, Subgroups

# Rows with gaps are completed so many times, each under a draw, or as often as so many rows allow.
_MOST_COMPLETIONS, _LEAST_COMPLETIONS, _COMPLETED_ROWS = 50, 10, 30_000
# A few sequences are resampled in stretches of steps, so that there are about this many.
_LEAST_UNITS = 20
_FEW_ARMS = 3


class OverRows:
    """The rows of a table, in the data's units.

    Attributes
    ----------
    rows, labels
        The rows that have the earlier steps that are needed, and the subgroups that have rows.
    member, weights
        Each of those rows' subgroup, and its weight, which is 0 if it fails a condition.
    """

    def __init__(self, model: Base, table: Table, worlds: Worlds, subgroups: Subgroups) -> None:
        self._model, self._worlds, self.schema = model, worlds, model.schema
        # Under a lasting treatment, those who dropped out belong to the population too.
        everyone = np.isfinite(worlds.last_step)
        table = continued(model.schema, table, int(worlds.last_step) + 1) if everyone else table
        self._table = table = with_known(model.schema, table)
        self.rows, self._unit = np.arange(len(table)), table.sequence
        self._weights = np.ones(len(table))
        if table.step is not None:
            first = max([worlds.first_step, *(own.lag for own in subgroups.nodes)])
            within = (table.step >= first) & (table.step <= worlds.last_step)
            self.rows = np.flatnonzero(within & (everyone | (np.asarray(table.source) >= 0)))
            if self._unit[-1] < _LEAST_UNITS:
                self._unit = np.arange(len(table)) // max(1, round(len(table) ** (1 / 3)))
        if level := self.schema.variables[self.schema.node(worlds.outcome.name)].level:
            # It has one value in each level, so each level counts once.
            self._unit = self.schema.levels(table.group, level)
            self._weights = 1 / np.bincount(self._unit)[self._unit]
        self.group, self._subgroups = table.group[self.rows], subgroups
        sets = list(self._sets())
        sizes = len(self._subgroups.labels), int(self._unit.max()) + 1
        whole = model._whole
        self._averages = Standardisation(
            [own for _, own in sets], *sizes, whole._source, model._kept, whole.joint.n_draws
        )
        if not self._averages.present.any():
            raise ImpossibleEvidenceError(
                f"No row has {', '.join(subgroups.words) or 'the earlier steps that this needs'}, "
                "so there is nothing to average over. For a number, give a range (low, high), or "
                "set it with do."
            )
        self.labels = [self._subgroups.labels[k] for k in np.flatnonzero(self._averages.present)]
        position = np.cumsum(self._averages.present) - 1
        self.member, self.weights = np.zeros(len(self.rows), np.int64), np.zeros(len(self.rows))
        for rows, own in sets[:2]:
            self.member[rows] = position[own.member].clip(0)
            self.weights[rows] = own.weights * self._averages.present[own.member]
        self._joint = worlds.joint(model.joint)

    @cached_property
    def _standard(self) -> Array:
        return self.schema.standardise(self._table.values)

    def _column(self, values: Array, rows: Array, moment: Moment) -> Array:
        return values[rows - moment.lag, self.schema.node(moment.name)]

    def seen(self, moment: Moment) -> Array:
        """Give a node's standardised values in the rows, with their gaps."""
        return self._column(self._standard, self.rows, moment)

    def _sets(self) -> Iterator[tuple[Array, Rows]]:
        """Yield the rows that lack nothing, and then each completion of the others."""
        model, schema, table = self._model._whole, self.schema, self._table
        unknown = np.isnan(table.values)
        for node, event in schema.events.items():
            unknown[:, node] |= table.values[:, event] == 0
        unknown[:, list(schema.events.values())] = False
        lacking = np.zeros(len(self.rows), bool)
        for moment in (*self._worlds.inputs, *self._subgroups.nodes):
            lacking |= self._column(unknown, self.rows, moment)
        every = np.arange(model.joint.n_draws)
        whole, open_ = np.flatnonzero(~lacking), np.flatnonzero(lacking)
        column = partial(self._column, self._standard, self.rows[whole])
        yield whole, self._rows(self.rows[whole], column, every)
        if not len(open_):
            return
        rows, rng = self.rows[open_], np.random.default_rng(model._source)
        count = np.clip(_COMPLETED_ROWS // len(rows), _LEAST_COMPLETIONS, _MOST_COMPLETIONS)
        blocks = np.array_split(every, min(count, len(every)))
        joint = model.joint.take(np.array([own[0] for own in blocks]))
        if table.step is None:
            some, at = table.take(rows), np.arange(len(rows))
            completed = new_rows.complete(schema, joint, some, model._donors(some), rng)
        else:
            completed, at = complete(joint, replace(table, values=self._standard), rng), rows
        for values, draws in zip(completed, blocks, strict=True):
            yield open_, self._rows(rows, partial(self._column, values, at), draws)

    def _rows(self, rows: Array, column: Column, draws: Array) -> Rows:
        worlds, subgroups, group = self._worlds, self._subgroups, self._table.group[rows]
        values = np.full((len(rows), worlds.width), np.nan)
        for moment, position in worlds.inputs.items():
            values[:, position] = 1 if position in self.schema.events.values() else column(moment)
        weights = subgroups.weights(column, group) * self._weights[rows]
        read = self.schema.restrict(group, self._columns) if self.schema.groupings else group
        members = subgroups.members(column, group)
        return Rows(values, read, members, weights, self._unit[rows], draws)

    @cached_property
    def _columns(self) -> list[str]:
        """The grouping columns that the changed nodes depend on."""
        settings, names = self.schema.resolved.settings, self.schema.network.names
        used = {c for node, _ in self._worlds.copies.values() for c in settings(names[node]).groups}
        return sorted(used)

    @property
    def levels(self) -> list[Array]:
        """The rows' levels in those columns."""
        return [self.schema.levels(self.group, column) for column in self._columns]

    def answer(
        self, settings: dict[int, float], ranges: Array | None, n_arms: int = 1
    ) -> tuple[Array, float]:
        """Give the outcome's (subgroup, state, draw) probabilities or mean, and their error.

        Many arms share the time that a few would be given, as more draws would.
        """
        return self._averages.average(self._asked(settings, ranges, n_arms))

    def pilot(self, settings: dict[int, float], ranges: Array, n_arms: int) -> tuple[Array, float]:
        """Do the same roughly, under a few draws."""
        return self._averages.pilot(self._asked(settings, ranges, n_arms)), 0.0

    def _asked(self, settings: dict[int, float], ranges: Array | None, n_arms: int) -> Asked:
        n_draws = self._joint.n_draws * max(n_arms // _FEW_ARMS, 1)
        return Asked(self._joint, self._worlds.target, settings, ranges, n_draws)


class OverNetwork:
    """The cases that a network itself gives, for known parameters or draws from a prior."""

    def __init__(self, model: Base, worlds: Worlds, subgroups: Subgroups) -> None:
        if model.network.lags:
            raise ModelError("With lags, an effect is averaged over steps. Pass some as data.")
        self._model, self._worlds = model, worlds
        self._cases, self.labels = subgroups.as_evidence(), list(subgroups.labels)

    def answer(self, settings: dict[int, float], ranges: Array | None) -> tuple[Array, float]:
        """Give what `OverRows.answer` does."""
        schema, worlds, found = self._model.schema, self._worlds, []
        for evidence, group in self._cases:
            known = read_evidence(schema, evidence, None)
            model, place = self._model._place(group or None)
            changed = [node for node, _ in worlds.copies.values()]
            scope = model._scope(place, bounds=known.bounds, free=changed)
            scope = replace(scope, joint=worlds.joint(scope.joint))
            for node, likelihood in known.soft.items():
                scope = scope.with_child(node, likelihood)
            values = np.full((1, worlds.width + len(known.soft)), np.nan)
            values[0, : len(known.values)] = schema.standardise(known.values)
            values[0, list(settings)], values[0, worlds.width :] = list(settings.values()), 0
            case = pd.Index([f"the subgroup with {listing(known.words) or 'all cases'}"])
            table = Table(values, np.array([place.code(model.schema)]), case)
            inquiry = model._inquiry(scope, table, [worlds.target], (*settings, *known.outside))
            found.append(replace(inquiry, bounds=known.bounds).answer(ranges))
        return np.concatenate([own for own, _ in found]), max(error for _, error in found)
