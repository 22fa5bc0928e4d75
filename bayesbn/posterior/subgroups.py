"""Reading which rows an effect is about: ``among`` some of them, and ``by`` some column."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.causal.diagram import Moment, read_moment
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError
from bayesbn.posterior.evidence import Evidence, Settings, read_evidence, read_number

# A numeric column with more values than this is cut at its quartiles.
_FEW_VALUES, _ROUNDING = 8, 1e-9

# What gives a node's values in some rows.
type Column = Callable[[Moment], Array]


@dataclass(frozen=True, eq=False)
class Subgroups:
    """The conditions on nodes and on grouping columns, and what to split the rows by.

    Attributes
    ----------
    among, levels
        Each node's condition as it was written, and each grouping column's levels.
    by
        A node, the name of a grouping column, or None.
    cuts
        For a numeric node, the upper ends of all its bands but the last.
    labels
        The name of each subgroup.
    """

    schema: Schema
    among: dict[Moment, Any]
    levels: dict[str, list[int]]
    by: Moment | str | None = None
    cuts: tuple[float, ...] = ()
    labels: tuple[Any, ...] = ("",)

    @classmethod
    def read(
        cls, schema: Schema, among: Settings, by: Any, lasting: Collection[str]
    ) -> "Subgroups":
        """Check both arguments. A numeric ``by`` may still need its `bands`."""
        if not isinstance(among, Mapping | None):
            raise ModelError(f"among must be a dictionary from columns to values, not {among!r}.")
        network, nodes, levels = schema.network, {}, {}
        for name, value in (among or {}).items():
            if name in network.groups:
                labels = value if isinstance(value, list | tuple | set) else [value]
                levels[name] = sorted({schema.group_code(label, name) for label in labels})
            elif value is not None:
                moment = read_moment(network, name, lasting)
                variable = schema.variables[schema.node(moment.name)]
                unordered = variable.discrete and variable.name not in schema.declared.ordinal
                listed = unordered and isinstance(value, list | tuple)
                several = listed or isinstance(value, set | frozenset)
                nodes[moment] = dict.fromkeys(value, 1) if several else value
        found = cls(schema, nodes, levels)
        _ = found.words
        return found if by is None else found._split(by, lasting)

    def _split(self, by: Any, lasting: Collection[str]) -> "Subgroups":
        schema, cuts = self.schema, None
        if isinstance(by, Mapping) and len(by) == 1:
            ((by, cuts),) = by.items()
        if not isinstance(by, str):
            raise ModelError(
                f"by takes one column, or one with its cuts as in {{'age': [40, 60]}}, not {by!r}."
            )
        if by in schema.network.groups and cuts is None:
            return replace(self, by=by, labels=schema.grouping(by).labels)
        moment = read_moment(schema.network, by, lasting)
        variable = schema.variables[schema.node(moment.name)]
        found = replace(self, by=moment, labels=variable.states)
        if cuts is None:
            return found
        if variable.discrete or not np.size(cuts):
            raise ModelError(f"by can cut only a numeric column, at one value or more: {by!r}.")
        return found._cut_at(np.unique([read_number(variable, cut) for cut in np.ravel(cuts)]))

    def _cut_at(self, cuts: Array) -> "Subgroups":
        ends = [f"{cut:.6g}" for cut in cuts]
        inner = (f"over {low} to {high}" for low, high in pairwise(ends))
        labels = f"up to {ends[0]}", *inner, f"over {ends[-1]}"
        return replace(self, cuts=tuple(cuts), labels=labels)

    def bands(self, seen: Column) -> "Subgroups":
        """Choose a numeric ``by``'s bands from the values that were seen, unless it has some."""
        if self.labels or not isinstance(self.by, Moment):
            return self
        if not len(values := seen(self.by)):
            name = str(self.by)
            raise ModelError(f"No row has {name!r}, so say where to cut it: by={{{name!r}: [0]}}.")
        if len(own := np.unique(values)) > _FEW_VALUES:
            cuts = np.quantile(values, [0.25, 0.5, 0.75], method="lower")
            if span := np.ptp(cuts):
                # Short labels. Rounded up, a cut keeps the values that are tied with it.
                step = 10 ** np.floor(np.log10(span / 30))
                cuts = np.ceil(cuts / step - 1e-6) * step + 0.0
            return self._cut_at(np.unique(cuts))
        labels = [int(value) if value.is_integer() else value for value in own.tolist()]
        return replace(self, cuts=tuple((own[:-1] + own[1:]) / 2), labels=tuple(labels))

    @property
    def nodes(self) -> list[Moment]:
        """The nodes that it reads."""
        named = dict.fromkeys([*self.among, self.by])
        return [own for own in named if isinstance(own, Moment)]

    def _condition(self, moment: Moment) -> Evidence:
        return read_evidence(self.schema, {moment.name: self.among[moment]}, None)

    @property
    def words(self) -> list[str]:
        """The conditions, for a label."""
        found = []
        for moment, value in self.among.items():
            words = self._condition(moment).words
            if isinstance(value, Mapping) and set(value.values()) == {1}:
                words = (f"{moment.name} in {{{', '.join(sorted(map(str, value)))}}}",)
            found += [word.replace(moment.name, str(moment), 1) for word in words]
        for column, levels in self.levels.items():
            labels = self.schema.grouping(column).labels
            found.append(f"{column}={' or '.join(str(labels[level]) for level in levels)}")
        return found

    def weights(self, column: Column, group: Array) -> Array:
        """Give 1 for each row that meets the conditions, and 0 for the others.

        Here and in `members`, the values are standardised.
        """
        schema, found = self.schema, np.ones(len(group))
        for moment in self.among:
            node, values, known = schema.node(moment.name), column(moment), self._condition(moment)
            if node in known.soft:
                found *= known.soft[node][values.astype(int)]
            elif node in known.bounds:
                # A count's lower end lies one below the range.
                (low, high), sign = known.bounds[node][0], 1 if schema.counts[node] else -1
                found *= (values > low + sign * _ROUNDING) & (values <= high + _ROUNDING)
            elif not np.isnan(value := schema.standardise(known.values)[node]):
                found *= np.abs(values - value) < _ROUNDING
        for name, levels in self.levels.items():
            found *= np.isin(schema.levels(group, name), levels)
        return found

    def members(self, column: Column, group: Array) -> Array:
        """Give each row's subgroup."""
        if not isinstance(self.by, Moment):
            return 0 * group if self.by is None else self.schema.levels(group, self.by)
        variable, values = self.schema.variables[self.schema.node(self.by.name)], column(self.by)
        if variable.discrete:
            return values.astype(np.int64)
        cuts = (np.array(self.cuts) - variable.centre) / variable.scale
        return np.searchsorted(cuts + _ROUNDING, values)

    def as_evidence(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Give each subgroup as a query's ``evidence`` and ``group``."""
        evidence, group = {own.name: value for own, value in self.among.items()}, {}
        for column, levels in self.levels.items():
            if len(levels) != 1:
                raise ModelError(f"Without rows, among takes one level of {column!r}.")
            group[column] = self.schema.grouping(column).labels[levels[0]]
        if self.by in (*self.among, *self.levels):
            raise ModelError(f"Without rows, {str(self.by)!r} can be in among or by, not in both.")
        if not isinstance(self.by, Moment):
            return [(evidence, group | ({self.by: own} if self.by else {})) for own in self.labels]
        values: Any = self.labels
        if self.cuts:
            lows = [None, *(cut + _ROUNDING * max(abs(cut), 1) for cut in self.cuts)]
            values = zip(lows, [*self.cuts, None], strict=True)
        return [(evidence | {self.by.name: value}, group) for value in values]
