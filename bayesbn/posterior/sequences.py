"""Reading the sequences that a question is about, with the groups that they may lie in."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesbn.arrays import Array, evenly
from bayesbn.data.encode import as_sequences, encode_present, open_new_rows
from bayesbn.data.schema import Schema
from bayesbn.data.sequences import with_first_values
from bayesbn.data.sheet import Sheet
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.errors import ModelError, listing
from bayesbn.inference.joint import Regressed
from bayesbn.inference.levels.values import with_known, without_levels
from bayesbn.inference.mix import Mix, choose_levels, even_points
from bayesbn.inference.sequences.inquiry import SequenceInquiry
from bayesbn.inference.sequences.new_levels import with_new_levels
from bayesbn.inference.sequences.scores import in_pieces
from bayesbn.posterior.base import Base
from bayesbn.posterior.groups import Place, inside, places_of_rows, read_group

_NEW_LEVELS, _MOST_MIXED = 256, 1000
# Results by draws that one piece of the sequences may take, and the fewest draws to thin them to.
_HELD, _FEWEST_DRAWS = 2**25, 200


@dataclass(frozen=True, eq=False)
class Sequences:
    """Standardised sequences, the model that has their levels, and the columns of their ``own``."""

    model: Base
    sheet: Sheet
    table: Table
    place: Place
    own: Collection[str]

    @classmethod
    def read(
        cls, base: Base, data: Data, group: Any, ignored: Collection[int] = (), ahead: int = 0
    ) -> "Sequences":
        """Read rows, or with some steps ``ahead`` the history of one sequence."""
        schema, (place, unfitted) = base.schema, read_group(base.schema, group)
        refuse_one_time(schema, place)
        wanted, time = place.mixed(schema), str(schema.network.time)
        sheet = open_new_rows(schema, data, False, ignore=ignored)
        own, others = base._own_levels(sheet, wanted)
        if (column := schema.network.sequence) in {*wanted} - {*own} and _is_pooled(base, column):
            # A fitted level goes with its own first values, so it cannot stand in for this one.
            place = replace(place, new=place.new | inside(schema, [str(column)]).difference(own))
            wanted = place.mixed(schema)
        model = base._with_levels({**unfitted, **others}, [c for c in wanted if c not in own])
        codes = model.schema.combine(
            [{**place.levels, **own}.get(c, 0) for c in schema.network.groups]
        )
        table = encode_present(model.schema, sheet, codes, ignored)
        table = as_sequences(model.schema, sheet, table, one=bool(ahead), ahead=ahead)
        if ahead and time in base._used and time in own:
            model, table = _at_later_times(model, table, ahead)
        elif time in base._used and time not in own:
            raise ModelError(f"{time!r} has effects of its own, so each row needs its time.")
        unknown = set(schema.network.groups) - {*own, *place.levels}
        table = with_known(without_levels(model.schema, unknown), table)
        table = replace(table, values=schema.standardise(table.values))
        return cls(model, sheet, table, place, tuple(own))

    def inquiries(
        self, targets: Sequence[int], asked: Array, every_draw: bool = True
    ) -> Iterator[tuple[Array, SequenceInquiry]]:
        """Yield the ``asked`` rows of some sequences at a time, with the question about them."""
        model, table = self.model, self.table
        width = max(int(model.schema.sizes[list(targets)].prod()), 2)
        for rows, place in self._alike():
            alone = any(place.new & {*own.groups} for own in _settings(model.schema))
            size = 1 if alone else min(_HELD / (width * model.joint.n_draws), 5000)
            fitted = None if alone else self._mix(place)
            for _, piece in in_pieces(table.sequence[rows], size):
                some = rows[piece]
                part, wanted = table.take(some), np.flatnonzero(asked[some])
                joint, mix = model.joint, fitted
                if mix is None:
                    joint, mix = self._with_new_levels(part, place)
                    part = replace(part, group=part.group * _NEW_LEVELS)
                most = max(_HELD // (width * len(wanted)), _FEWEST_DRAWS)
                if joint.n_draws > most and not every_draw:
                    joint = joint.take(evenly(joint.n_draws, most))
                yield some[wanted], SequenceInquiry(joint, part, targets, wanted, mix, alone)

    def _alike(self) -> Iterator[tuple[Array, Place]]:
        """Sort the sequences into sets that mix the same levels."""
        table = self.table
        first = table.group[table.step == 0]
        for members, place in places_of_rows(self.model.schema, self.place, self.own, first):
            yield np.flatnonzero(np.isin(table.sequence, members)), place

    def _mixed(self, place: Place) -> list[str]:
        schema, columns = self.model.schema, place.mixed(self.model.schema)
        return [c for c in columns if any(c in own.groups for own in _settings(schema))]

    def _mix(self, place: Place) -> Mix:
        return Mix.of(self.model.schema, self._mixed(place), place.levels, _MOST_MIXED, {})

    def _with_new_levels(self, table: Table, place: Place) -> tuple[Any, Mix]:
        model, schema = self.model, self.model.schema
        means, column = {}, schema.network.sequence
        if column in place.new:
            seen = replace(table, values=table.values * schema.scales + schema.centres)
            own = with_first_values(schema, seen)[list(schema.network.groups).index(column)]
            means = {name: values[:1] for name, values in own.means.items()}
        joint = with_new_levels(
            schema,
            model.joint,
            *model._population_draws(),
            dict.fromkeys(place.new, _NEW_LEVELS),
            means,
        )
        points = (even_points(_NEW_LEVELS, k) for k in range(len(schema.groupings)))
        codes = choose_levels(schema, self._mixed(place), place.levels, points)
        return joint, Mix(
            codes * _NEW_LEVELS + np.arange(_NEW_LEVELS), np.full(_NEW_LEVELS, 1 / _NEW_LEVELS)
        )


def _is_pooled(model: Base, column: str | None) -> bool:
    nodes = (own.regression for own in model.joint.conditionals if isinstance(own, Regressed))
    return {node.pooling for node in nodes if column in node.groups} == {"partial"}


def _settings(schema: Schema) -> Iterator[Any]:
    return (schema.resolved.settings(v.name) for v in schema.variables if v.modelled)


def _at_later_times(model: Base, table: Table, ahead: int) -> tuple[Base, Table]:
    """Give the last steps their own levels of the time column, fitted or not."""
    schema, column = model.schema, str(model.schema.network.time)
    if schema.clock is None or table.keys is None:
        raise ModelError(f"{column!r} has effects of its own, and no later times follow from it.")
    last = schema.clock.times(column, [table.keys[column].iloc[-ahead - 1]])
    labels, grouping = schema.clock.labels(last + 1 + np.arange(ahead)), schema.grouping(column)
    times = schema.clock.times(column, grouping.labels)
    found = [np.flatnonzero(np.abs(times - last - 1 - k) < 0.1) for k in range(ahead)]
    new = [label for label, own in zip(labels, found, strict=True) if not len(own)]
    later, added = (
        model._with_levels({column: new} if new else {}),
        iter(range(len(grouping), 10**9)),
    )
    levels = {c: schema.levels(table.group, c).copy() for c in schema.network.groups}
    levels[column][-ahead:] = [own[0] if len(own) else next(added) for own in found]
    return later, replace(table, group=later.schema.combine(list(levels.values())))


def refuse_one_time(schema: Schema, place: Place) -> None:
    """Refuse one level of the time column for all steps."""
    if (time := schema.network.time) in {*place.levels, *place.new}:
        raise ModelError(
            f"Each step has the effects of its own {time!r}, so group cannot set that. Name only "
            "the other grouping columns, in a dictionary."
        )


def require_written(schema: Schema, nodes: Collection[int]) -> None:
    """Refuse an earlier value or a start regression, where a question is about sequences."""
    if others := [schema.variables[node].name for node in nodes if node not in schema.written]:
        source = schema.network.timing(others[0]).source
        raise ModelError(
            f"Here each step has its own value, so name {source!r}, not {listing(others)}."
        )
