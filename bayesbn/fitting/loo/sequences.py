"""A fit's rows as whole sequences, which are then the units of every score."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayesbn.arrays import Array, chunks, distinct, evenly
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ModelError, listing
from bayesbn.fitting.loo.own_effects import Candidates, Effects, Posterior
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint, joint_of
from bayesbn.inference.rows import CHUNK, without
from bayesbn.inference.sequences import scores
from bayesbn.inference.structure import Structure
from bayesbn.inference.timeline import Timeline
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression, regressions

_FITTED_DRAWS = 500
# The share of candidates from the prior: if the level's posterior is the goal, and if it is not.
_SAFE, _HALF = 0.1, 0.5


@dataclass(frozen=True, eq=False)
class Own:
    """The posteriors, by node, of the levels that some ``sequences`` have in one column."""

    column: str
    sequences: Array
    levels: Array
    posteriors: Mapping[int, Posterior]


@dataclass(frozen=True, eq=False)
class Sequences:
    """Sorted rows with their steps. The network need have no lags."""

    schema: Schema
    table: Table

    def __len__(self) -> int:
        return int(np.count_nonzero(self.table.step == 0))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Sequences, (self.schema, self.table)

    @cached_property
    def nodes(self) -> Sequence[Regression]:
        """The regressions."""
        return regressions(self.schema)

    @cached_property
    def timeline(self) -> Timeline:
        """Whose value each node is."""
        return Timeline.along(self.schema)

    @cached_property
    def given(self) -> Array:
        """Whether each node is conditioned on."""
        assert self.table.step is not None
        return self.schema.given | self.timeline.spanning(self.table.step, self.table.group)

    def joint(self, draws: Sequence[Parameters]) -> Joint:
        """Give the distribution of sequences under some draws."""
        joint = joint_of(self.nodes, draws)
        return replace(joint, structure=replace(joint.structure, timeline=self.timeline))

    def take(self, sequences: Array) -> Table:
        """Give the rows of some sequences, in the table's order."""
        return self.table.take(np.isin(self.table.sequence, sequences))

    def without(self, sequences: Array) -> Table:
        """Give all other rows, as the network is fitted to them."""
        table = self.table.take(~np.isin(self.table.sequence, sequences))
        return table if self.schema.network.lags else replace(table, step=None)

    def cases(self, table: Table) -> Cases:
        """Find the factors that some sequences need."""
        structure = replace(Structure.of(self.schema), timeline=self.timeline)
        return Cases.of(structure, replace(table, values=self.schema.standardise(table.values)))

    def parts(self, target: int | None) -> Array:
        """Give the (part, node) sets of factors whose posteriors and scores are independent."""
        cases = self.cases(self.table)
        links, scored = cases.links(), cases.active.any(axis=0) & ~self.given
        if target is not None:
            links |= self.cases(without(self.table, target)).links()
            scored &= self.timeline.source == target
        block = connected_components(links, directed=False)[1]
        return block == np.unique(block[scored])[:, None]

    def log_prob(
        self, joint: Joint, table: Table, target: int | None = None, factors: Array | None = None
    ) -> Array:
        """Give the (sequence, draw) log-probabilities of some sequences, or of some factors."""
        return scores.log_likelihood(self.schema, joint, table, target, self.given, factors)

    def levels(self, column: str) -> Array:
        """Give each sequence's level in a grouping column, or -1 if it has several."""
        level, sequence = self.schema.levels(self.table.group, column), self.table.sequence
        first = level[self.table.step == 0]
        return np.where(np.bincount(sequence, level != first[sequence]) > 0, -1, first)

    def unfitted(self, column: str, left_out: Array | None = None) -> Array:
        """Mark the sequences whose one level has no rows but for theirs, or those ``left_out``."""
        level, sequence = self.schema.levels(self.table.group, column), self.table.sequence
        own = self.levels(column)
        if left_out is not None:
            return (own >= 0) & ~np.isin(own, level[~np.isin(sequence, left_out)])
        return (own >= 0) & (np.bincount(level[distinct([level, sequence], len(level))[0]]) == 1)[
            own
        ]

    def strata(self) -> Array:
        """Give each sequence's level in the finest column whose levels hold several."""
        shared = [c for c in self.schema.network.groups if self.unfitted(c).mean() < 0.5]
        return max(map(self.levels, shared), key=np.max, default=np.zeros(len(self), np.int64))

    def require_pooled(self) -> None:
        """Refuse a network that has nothing to predict a sequence from."""
        apart = (node for node in self.nodes if node.pooling == "none")
        if names := [node.name for node in apart if self.unfitted(node.groups[0]).mean() > 0.5]:
            raise ModelError(
                f"A sequence that is left out takes its whole group along, and groups share "
                f"nothing (pooling='none') for {listing(names)}. Use partial pooling."
            )

    def own(self, draws: Sequence[Parameters], left_out: Array | None = None) -> Own | None:
        """Learn from all rows the finest levels that sequences take along as they are left out."""
        # A given column's cells are not left out, so the effects in its model for gaps stay.
        nodes = [n for n in self.nodes if n.hierarchies and not (n.tied or self.given[n.node])]
        columns = {column for node in nodes for column in node.groups}
        marks = {column: self.unfitted(column, left_out) for column in sorted(columns)}
        if not any(own.any() for own in marks.values()):
            return None
        column = max(marks, key=lambda c: (marks[c].sum(), len(self.schema.grouping(c))))
        levels, rng = np.unique(self.levels(column)[marks[column]]), np.random.default_rng(0)
        # The even draws are scored, so that no normal suits them better than it would others.
        picks = 1 + 2 * evenly(draws[0].aux.shape[-1] // 2, _FITTED_DRAWS)
        posteriors = {
            node.node: Posterior.fit(
                Effects(node, column, draws[node.node].draws(picks), levels, rng)
            )
            for node in nodes
            if column in node.groups
        }
        return Own(column, np.flatnonzero(marks[column]), levels, posteriors)

    def integrated(
        self,
        draws: Sequence[Parameters],
        sequences: Array,
        factors: Array,
        target: int | None,
        own: Own,
        count: int,
        fitted: bool,
    ) -> Iterator[tuple[Array, Array]]:
        """Yield some sequences, and their `sides` with ``count`` candidates for their effects.

        Draws that were ``fitted`` to the sequences have their own effects among those.
        """
        joint, rng = self.joint(draws), np.random.default_rng(count)
        level = self.levels(own.column)
        shared = len(own.levels) < len(own.sequences)
        share = _HALF if shared or target is not None else _SAFE
        owners = [node for node in own.posteriors if factors[node]]
        width = sum(own.posteriors[node].mean.shape[1] for node in owners)
        for piece in chunks(len(sequences), CHUNK / 2 / joint.n_draws / (width + 1)):
            some = sequences[piece]
            table, (levels, place) = self.take(some), np.unique(level[some], return_inverse=True)
            sources = {
                node: Candidates(
                    Effects(self.nodes[node], own.column, draws[node], levels, rng),
                    own.posteriors[node].take(np.searchsorted(own.levels, levels)),
                    share,
                )
                for node in owners
            }
            total = np.full(1, -np.inf)
            series = {node: source.draw(count, fitted, rng) for node, source in sources.items()}
            for _ in range(count):
                conditionals, log_weights = list(joint.conditionals), np.zeros(1)
                for node, source in sources.items():
                    z = next(series[node])
                    log_weights = log_weights + source.log_weights(z)[place]
                    for other in (other for other in self.nodes if other.owner == node):
                        conditionals[other.node] = source.effects.conditional(other, z)
                moved = replace(joint, conditionals=tuple(conditionals))
                with np.errstate(all="ignore"):
                    found = np.nan_to_num(self.sides(moved, table, target, factors), nan=-np.inf)
                total = np.logaddexp(total, found + log_weights)
            yield some, total - np.log(count)

    def sides(self, joint: Joint, table: Table, target: int | None, factors: Array) -> Array:
        """Give the log-probabilities of the sequences and, with a target, of the rest of each."""
        tables = [table] if target is None else [table, without(table, target)]
        return np.array([self.log_prob(joint, own, None, factors) for own in tables])
