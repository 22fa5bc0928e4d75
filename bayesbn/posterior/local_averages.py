"""One node's regression, averaged over the fitted rows with its parents as they are."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayesbn.arrays import Array, evenly
from bayesbn.causal.diagram import Moment
from bayesbn.causal.standardisation import Asked, Rows
from bayesbn.causal.worlds import Worlds
from bayesbn.inference import new_rows
from bayesbn.inference.joint import Regressed
from bayesbn.inference.levels.values import with_known
from bayesbn.inference.sequences.scores import complete
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.populations import OverRows
from bayesbn.posterior.subgroups import Subgroups

# A frequency table of more rows is averaged over so many, evenly spaced.
_MOST_TALLIED = 100_000
_MOST_COMPLETIONS, _LEAST_COMPLETIONS, _COMPLETED_ROWS = 20, 8, 30_000
# Draws are thinned to keep draws times rows near this, but not below a usable number.
_PAIRS, _LEAST_DRAWS = 40_000_000, 1000


class FittedRows:
    """A fit's rows. Their gaps are filled in once, to serve the averages of all its nodes."""

    def __init__(self, fit: Draws) -> None:
        table = fit.tallied
        if table.counts is not None:
            table = table.among_all(evenly(table.n_rows, _MOST_TALLIED))
        self.fit, self.schema, self.table = fit, fit.schema, with_known(fit.schema, table)
        self.lasting = {v.name for v in self.schema.variables if v.level} | {*self.schema.steady}

    def moment(self, node: int) -> Moment:
        """Tell whose value a node is, and how many steps back."""
        source, lag, *_ = self.schema.network.timing(self.schema.variables[node].name)
        return Moment(source, lag * (source not in self.lasting))

    def parents(self, node: int) -> list[int]:
        """List the parents that a node's regression has terms for."""
        variables = self.schema.variables
        sides = self.schema.resolved.settings(variables[node].name).sides.values()
        parents = () if variables[node].given else self.schema.parents[node]
        return [parent for parent in parents if variables[parent].name not in sides]

    def thinned(self, model: Draws, n_rows: float) -> Draws:
        """Keep as many draws as can soon be taken through so many rows."""
        every = int(model.joint.n_draws / max(_PAIRS / max(n_rows, 1), _LEAST_DRAWS))
        return model.thin(every) if every > 1 else model

    @cached_property
    def completions(self) -> list[tuple[Array, Array]]:
        """Standardised (row, node) values without gaps in any parent, each with its draws."""
        schema, table, every = self.schema, self.table, np.arange(self.fit.joint.n_draws)
        standard, unknown = schema.standardise(table.values), np.isnan(table.values)
        for node, event in schema.events.items():
            unknown[:, node] |= table.values[:, event] == 0
        modelled = (node for node in schema.written if not schema.given[node])
        parents = {p for node in modelled for p in schema.parents[node]} - {*schema.events.values()}
        read = [schema.node(self.moment(parent).name) for parent in parents]
        if not len(rows := np.flatnonzero(unknown[:, read].any(axis=1))):
            return [(standard, every)]
        count = np.clip(_COMPLETED_ROWS // len(rows), _LEAST_COMPLETIONS, _MOST_COMPLETIONS)
        blocks = np.array_split(every, min(count, len(every)))
        joint = self.fit.joint.take(np.array([own[0] for own in blocks]))
        rng = np.random.default_rng(self.fit._source)
        if table.step is None:
            filled, some = np.tile(standard, (len(blocks), 1, 1)), table.take(rows)
            filled[:, rows] = new_rows.complete(schema, joint, some, self.fit._donors(some), rng)
        else:
            filled = complete(joint, replace(table, values=standard), rng)
        return list(zip(filled, blocks, strict=True))


class LocalAverage(OverRows):
    """The average of a node's probabilities or mean, given each row's groups and parents.

    Parameters
    ----------
    model
        The fit, or some of its draws.
    node, parent
        The second, if any, is set to one value in all rows.
    subgroups
        What to split the rows by.
    left_out
        Marks any rows that are not to count.
    """

    def __init__(
        self,
        model: Draws,
        rows: FittedRows,
        node: int,
        parent: int | None = None,
        subgroups: Subgroups | None = None,
        left_out: Array | None = None,
    ) -> None:
        self._fitted, self._node, outcome = rows, node, rows.moment(node)
        self._left_out = np.zeros(len(rows.table), bool) if left_out is None else left_out
        # No node reads its own value, so setting that leaves all its parents as they are.
        self._forced = outcome if parent is None else rows.moment(parent)
        worlds = Worlds(rows.schema, outcome, [outcome], [self._forced], lasting=rows.lasting)
        super().__init__(model, rows.table, worlds, subgroups or Subgroups(rows.schema, {}, {}))

    def _sets(self) -> Iterator[tuple[Array, Rows]]:
        completions, lacking = self._fitted.completions, np.zeros(len(self.rows), bool)
        first, every = completions[0][0], np.arange(self._fitted.fit.joint.n_draws)
        for moment in self._worlds.inputs:
            each = [self._column(values, self.rows, moment) for values, _ in completions]
            lacking |= np.ptp(each, axis=0) > 0
        for marked, tables in ((~lacking, [(first, every)]), (lacking, completions)):
            marked = marked & ~self._left_out[self.rows]
            rows = self.rows[marked]
            for values, draws in tables:
                column = partial(self._column, values, rows)
                yield np.flatnonzero(marked), self._rows(rows, column, draws)

    def mean(self, value: float | None = None, without: str | None = None) -> Array:
        """Give the (subgroup, state, draw) averages in the data's units.

        The parent has some ``value``, and the effects of the grouping column ``without`` are zero.
        """
        joint, worlds, settings = self._joint, self._worlds, {}
        if value is not None:
            parent = self.schema.variables[self.schema.node(self._forced.name)]
            standard = (value - parent.centre) / parent.scale
            settings = dict.fromkeys(worlds.slots[self._forced], standard)
        if without is not None:
            conditionals = list(joint.conditionals)
            own = conditionals[worlds.target]
            assert isinstance(own, Regressed)
            pairs = zip(own.regression.hierarchies, own.deviations, strict=True)
            kept = tuple(effects for h, effects in pairs if h.column != without)
            conditionals[worlds.target] = replace(own, deviations=kept)
            joint = replace(joint, conditionals=tuple(conditionals))
        found, _ = self._averages.average(
            Asked(joint, worlds.target, settings, None, joint.n_draws)
        )
        return found * self.schema.scales[self._node] + self.schema.centres[self._node]
