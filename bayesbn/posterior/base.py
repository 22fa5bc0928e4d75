"""What every question needs: the draws, and the groups that it is about."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesbn.arrays import Array, chunks
from bayesbn.data.encode import open_new_rows
from bayesbn.data.group_columns import find_levels
from bayesbn.data.schema import Schema
from bayesbn.data.sheet import Sheet
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.errors import ModelError
from bayesbn.inference import rows as row_likelihood
from bayesbn.inference.cases import Bounds
from bayesbn.inference.covariates import Covariates
from bayesbn.inference.inquiry import Inquiry
from bayesbn.inference.joint import Joint, Regressed
from bayesbn.inference.levels.values import idle_columns, without_levels
from bayesbn.inference.mix import Mix
from bayesbn.inference.new_group import Population
from bayesbn.inference.pinned import Pinned, with_pinned
from bayesbn.inference.question import Scope
from bayesbn.model.parameters import Parameters
from bayesbn.posterior.answer import with_index
from bayesbn.posterior.groups import Place, Unfitted, read_group
from bayesbn.progress import once_slow
from bayesbn.spec.network import Network

# The most combinations of levels to mix, unless one column has more; and beside a new level.
_MOST_MIXED, _MOST_BESIDE_NEW = 2000, 256
_GRAPH_TAKEN_AS_KNOWN = (
    "The graph was learned from data, and these intervals take it as known, so they are too "
    "narrow. To average over graphs, use arc_probabilities(data).effect(...) or .query(...)."
)


class Base:
    """A network with draws of its parameters, which are ``fitted`` if rows gave them."""

    fitted = False

    def __init__(self, schema: Schema, joint: Joint, chains: int = 1, source: int = 0) -> None:
        self.schema, self.joint, self._chains, self._source = schema, joint, chains, source
        self._thinned_from: Self | None = None
        self._kept = np.arange(joint.n_draws)

    @property
    def _whole(self) -> Self:
        """The model with all its draws, from which a thinned one takes the same new levels."""
        return self._thinned_from or self

    @property
    def network(self) -> Network:
        """The network."""
        return self.schema.network.written

    @property
    def _notes(self) -> tuple[str, ...]:
        """What a reader of its intervals should know."""
        return (_GRAPH_TAKEN_AS_KNOWN,) * (self.network.learned and self._whole.fitted)

    @property
    def groups(self) -> Any:
        """The labels of the groups: a tuple or, with several columns, a dictionary of those."""
        labels = {own.column: own.labels for own in self.schema.groupings}
        return labels if len(labels) > 1 else next(iter(labels.values()), ())

    @property
    def rows(self) -> Table:
        """The coded rows that were fitted."""
        raise ModelError("This network was not fitted to rows, so it needs data to be passed.")

    @property
    def tallied(self) -> Table:
        """The same rows, in which one may stand for many that are equal."""
        return self.rows

    @property
    def _averaged_rows(self) -> Table:
        """The rows that an effect is averaged over."""
        return self.rows

    @cached_property
    def covariates(self) -> Covariates | None:
        """The rows over which given columns are averaged, if there are any."""
        return None

    def _donors(self, table: Table) -> Covariates | None:
        """Give `covariates`, which take some work, only if some rows could need them."""
        gaps = np.isnan(table.values[:, : len(self.schema.given)]).any(axis=0) & self.schema.given
        gaps[list(self.schema.events.values())] = False
        return self.covariates if gaps.any() else None

    def _inquiry(
        self,
        scope: Scope,
        table: Table,
        targets: list[int],
        cut: Sequence[int] = (),
        imputed: Sequence[int] = (),
    ) -> Inquiry:
        """Pose a question about standardised rows, whose ``imputed`` given nodes have models."""
        averaged = [node for node in scope.joint.structure.given if node not in imputed]
        return Inquiry(scope, table, targets, cut, self._donors(table), averaged, {}, len(table))

    def _ask(
        self,
        inquiry: Inquiry,
        keep: Callable[[Array], Array],
        ask: Callable[[Inquiry], tuple[Array, float]] = Inquiry.answer,
        n_states: float = 1,
    ) -> tuple[Array, float]:
        """Answer for many rows, a chunk at a time, keeping a digest of each chunk."""
        width = max(np.prod(self.schema.sizes[list(inquiry.targets)], dtype=float), n_states)
        width *= max(self.joint.n_draws, 200) * inquiry.scope.breadth
        results, worst = [], 0.0
        n_rows = len(inquiry.table)
        parts = chunks(n_rows, row_likelihood.CHUNK / width)
        for rows in once_slow(parts, "Answering", lambda rows: rows.stop / n_rows):
            result, error = ask(replace(inquiry, table=inquiry.table.take(rows)))
            results.append(keep(result))
            worst = max(worst, error)
        return np.concatenate(results), worst

    def _place(self, group: Any) -> tuple[Self, Place]:
        """Read a ``group`` argument, and give the model that has all the levels that it needs."""
        place, unfitted = read_group(self.schema, group)
        model = self._with_levels(unfitted, place.mixed(self.schema))
        return model, place.filled(model.schema)

    def _with_levels(self, unfitted: Unfitted, mixed: Collection[str] = ()) -> Self:
        """Give the model with some more labels, and with all that some ``mixed`` columns had."""
        for column, labels in unfitted.items():
            raise ModelError(f"There are no parameters for {column}={labels[0]!r}.")
        return self

    def _own_levels(
        self, sheet: Sheet, columns: Collection[str]
    ) -> tuple[dict[str, Array], Unfitted]:
        """Find rows' levels in those of some columns that they have."""
        related = [column for column in columns if self.network.groups[column].structured]
        unfitted = [*related, *idle_columns(self.schema)]
        found = find_levels(self.schema, sheet, columns, unfitted=unfitted)
        levels = {column: own.level for column, own in found.items()}
        return levels, {column: own.new for column, own in found.items() if own.new}

    def _reaching(self, data: Data | None) -> Self:
        """Give the model with the relatives and the times that some rows name."""
        related = [column for column, own in self.network.groups.items() if own.structured]
        idle = [column for column in idle_columns(self.schema) if column not in related]
        if data is None or not (related or idle):
            return self
        sheet, named = open_new_rows(self.schema, data, False), related + idle
        found = find_levels(self.schema, sheet, named, unfitted=named, empty_rows_exempt=True)
        model = self._with_levels({column: own.new for column, own in found.items() if own.new})
        if absent := set(idle).difference(found):
            model = copy(model)
            model.schema = without_levels(model.schema, absent)
        return model

    @cached_property
    def _used(self) -> set[str]:
        """The grouping columns whose levels make a difference."""
        pairs = zip(self.schema.variables, self.joint.structure.grouped, strict=True)
        used = {c for v, own in pairs if own for c in self.schema.resolved.settings(v.name).groups}
        return used | {str(self.schema.variables[node].level) for node in self._pinned}

    def _scope(
        self,
        place: Place,
        targets: Sequence[int] = (),
        forced: Collection[int] = (),
        bounds: Bounds | None = None,
        free: Collection[int] = (),
    ) -> Scope:
        """Give the scope of a question.

        A node of a level has that level's value, unless it is ``free`` or follows a ``forced`` one.
        """
        schema, rowless = self.schema, place.new | place.rowless(self.schema)
        outer = {column for own in rowless for column in schema.grouping(own).outer}
        mix = self._mix(place, self._used | outer, targets, bool(rowless))
        loose = self._below([*forced, *free])
        known = {
            n: own for n, own in self._pinned.items() if schema.variables[n].level not in rowless
        }
        for node in sorted(known.keys() & (bounds or {}).keys() - loose):
            codes = place.code(schema) + (mix.codes if mix else np.zeros(1, np.int64))
            inside = known[node].within(codes, (bounds or {})[node]).mean(axis=1)
            if not inside.any():
                loose |= self._below([node])
            elif mix:
                shares = (mix.shares * inside)[inside > 0]
                mix = Mix(mix.codes[inside > 0], shares / shares.sum())
        known = {node: own for node, own in known.items() if node not in loose}
        joint = with_pinned(self._whole.joint, known)
        population, barred = self._population(place) if rowless else (None, ())
        if population is not None:
            # A target's distribution says more than one value would, if nothing else reads that.
            loose |= self._below(set(targets) - population.between.traced)
            drawn = (
                n for n, v in enumerate(schema.variables) if v.level in rowless and not v.given
            )
            pinned = frozenset(drawn) - loose - set(barred)
            population = replace(population, joint=joint, pinned=pinned, forced=tuple(forced))
        if self._whole is not self:
            joint = joint.take(self._kept) if known else self.joint
        return Scope(joint, mix, barred, population)

    def _mix(self, place: Place, used: set[str], targets: Sequence[int], new: bool) -> Mix | None:
        columns = [column for column in place.mixed(self.schema) if column in used]
        if not columns:
            return None
        most = max(_MOST_MIXED, *(len(self.schema.grouping(column)) for column in columns))
        # A sample of the levels is spread along their effects on the target.
        ranks, own = {}, self._whole.joint.conditionals[targets[0]] if targets else None
        if isinstance(own, Regressed):
            pairs = zip(own.regression.hierarchies, own.deviations, strict=True)
            ranks = {h.column: np.argsort(d.effects[:, 0, 0].mean(axis=1)) for h, d in pairs}
        mix = Mix.of(self.schema, columns, place.levels, _MOST_BESIDE_NEW if new else most, ranks)
        return replace(mix, whole=not (place.levels or place.new))

    def _below(self, nodes: Collection[int]) -> set[int]:
        """Give some nodes with their descendants."""
        found = set(nodes)
        for node in self.schema.order:
            if found.intersection(self.schema.parents[node]) and not self.schema.given[node]:
                found.add(node)
        return found

    def _under(self, forced: Collection[int]) -> Self:
        """Give the model that answers for an intervention on some nodes."""
        return self

    def _shrunk_parents(self, node: int) -> set[int]:
        """Give the parents whose effects on a node have a learned scale."""
        return set()

    @property
    def _pinned(self) -> Mapping[int, Pinned]:
        """The nodes of fitted levels, with their values under all of `_whole`'s draws."""
        return {}

    def _population(self, place: Place) -> tuple[Population | None, tuple[int, ...]]:
        """Give what a place's new levels are drawn from, and the nodes that have no such thing."""
        return None, tuple(np.flatnonzero(self.joint.structure.grouped))

    def _population_draws(self) -> tuple[Sequence[Parameters], int]:
        """Give the parameters that new levels are drawn from, and the seed for that."""
        raise ModelError("This network has no population of groups to draw a new one from.")

    def _labelled(self, values: Array, **coords: Any) -> xr.DataArray:
        """Label an array whose last axis runs over draws."""
        values = np.moveaxis(values, -1, 0).reshape(self._chains, -1, *values.shape[:-1])
        axes = {"chain": np.arange(self._chains), "draw": np.arange(values.shape[1]), **coords}
        array = xr.DataArray(values, dims=list(axes))
        for dim, labels in axes.items():
            array = with_index(array, dim, labels)
        return array
