"""A question in full: averaged over the given values that it lacks, and about any summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesbn.arrays import Array, evenly, log_mean
from bayesbn.data.table import Table
from bayesbn.inference.cases import Bounds, Cases, require_possible
from bayesbn.inference.covariates import FEW, Covariates, Pairs, lacking_cells, pair_up, require
from bayesbn.inference.downstream import downstream
from bayesbn.inference.joint import Joint
from bayesbn.inference.new_group import warn_if_unusual
from bayesbn.inference.pinned import with_sure_values
from bayesbn.inference.question import Question, Scope
from bayesbn.inference.rows import CHUNK, log_standard
from bayesbn.inference.structure import Structure
from bayesbn.progress import once_slow

_PILOT_DRAWS, _MANY_DRAWS = 8, 400
# About how many terms one dimension of a quadrature takes, and the update of new levels.
_POINTS, _SKEWED_POINTS, _A_SWEEP = 30, 300, 200


@dataclass(frozen=True, eq=False)
class Inquiry:
    """Targets to infer from standardised rows.

    Attributes
    ----------
    scope, table, targets, cut
        As for `Question`.
    covariates, averaged
        The fitted rows, and the given nodes whose gaps are averaged over those. Any other has a
        model for its gaps.
    bounds
        Ranges that hold for all rows, each shaped (1, 2).
    n_cases
        How many rows are asked about in all, if these are only some.
    power, whole
        As for `Question`.
    """

    scope: Scope
    table: Table
    targets: Sequence[int]
    cut: Sequence[int] = ()
    covariates: Covariates | None = None
    averaged: Sequence[int] = ()
    bounds: Bounds = field(default_factory=dict)
    n_cases: int | None = None
    power: int = 1
    whole: Joint | None = None

    def answer(self, ranges: Array | None = None) -> tuple[Array, float]:
        """Give (row, state, draw) probabilities or (row, 1, draw) means, and their error.

        With ``ranges``, the probabilities are those of a numeric target's lying in each.
        """
        if not self._bearing.any():
            return self._without_rows(ranges).answer()
        if not self._bearing.all():
            parts = [
                replace(self, table=self.table.take(own)) for own in (self._bearing, ~self._bearing)
            ]
            found, errors = zip(*(part.answer(ranges) for part in parts), strict=True)
            order = np.argsort(np.argsort(~self._bearing, kind="stable"))
            return np.concatenate(found)[order], max(errors)
        n_states = self._n_states(ranges)
        top = np.full((len(self.table), 1, self.scope.joint.n_draws), -1e300)
        total, mass, worst = np.zeros((len(top), n_states, top.shape[2])), np.zeros(top.shape), 0.0
        for pairs, scope, log_weights in self._weighed(n_states):
            possible = np.isfinite(log_weights).all(axis=1)
            results = np.zeros((len(pairs.table), *total.shape[1:]))
            if possible.any():
                table = pairs.table.take(possible)
                results[possible], error = self._given(scope, table, ranges, pairs.effective)
                worst = max(worst, error)
            log_weights = pairs.by_row(np.where(possible[:, None], log_weights, -np.inf)[:, None])
            rows, highest = pairs.rows, np.maximum(top[pairs.rows], log_weights.max(axis=1))
            weights, decay = np.exp(log_weights - highest[:, None]), np.exp(top[rows] - highest)
            total[rows] = decay * total[rows] + (weights * pairs.by_row(results)).sum(axis=1)
            mass[rows], top[rows] = decay * mass[rows] + weights.sum(axis=1), highest
        require_possible(np.where(mass.min(axis=(1, 2)) > 0, 0, -np.inf), self.table.names)
        return total / mass, worst

    @property
    def pilot(self) -> "Inquiry | None":
        """The same under a few draws, if it is about one case under many."""
        scope, joint = self.scope, self.scope.joint
        if len(self.table) > 1 or scope.population or joint.n_draws < _MANY_DRAWS:
            return None
        return replace(
            self,
            scope=replace(scope, joint=joint.take(evenly(joint.n_draws, _PILOT_DRAWS))),
            whole=joint,
        )

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw a numeric target once for each (row, draw)."""
        if not self._bearing.any():
            return self._without_rows().sample(rng)[:, 0]
        best = np.full((len(self.table), self.scope.joint.n_draws), -np.inf)
        drawn, target = np.zeros(best.shape), self.targets[0]
        for pairs, scope, log_weights in self._weighed(1):
            scores = log_weights + rng.gumbel(size=(len(log_weights), best.shape[1]))
            scores[~np.isfinite(log_weights).all(axis=1)] = -np.inf
            by_row = pairs.by_row(scores)
            ahead = by_row.max(axis=1) > best[pairs.rows]
            picks = by_row.argmax(axis=1) + by_row.shape[1] * np.arange(len(by_row))[:, None]
            if len(used := np.unique(picks[ahead])):
                table = pairs.table.take(used)
                values = np.broadcast_to(table.values[:, [target]], (len(used), best.shape[1]))
                if target not in self.averaged:
                    values = self._question(scope, table).sample(rng)[:, 0]
                row, draw = np.nonzero(ahead)
                drawn[pairs.rows[row], draw] = values[np.searchsorted(used, picks[ahead]), draw]
                best[pairs.rows] = np.maximum(best[pairs.rows], by_row.max(axis=1))
        require_possible(best.min(axis=1), self.table.names)
        return drawn

    @cached_property
    def lacking(self) -> Array:
        """Shape (row, node): the given values that the answer needs and the rows lack."""
        structure, wanted = self.scope.joint.structure, [*self.targets, *self.bounds]
        return lacking_cells(structure, self.table, self.averaged, wanted, self.cut)

    @cached_property
    def _bearing(self) -> Array:
        """Whether each row's answer averages over given values, or a mix beside new levels."""
        structure, lacking = self.scope.joint.structure, self.lacking
        population = self.scope.population
        if population and self.scope.mix:
            return np.ones(len(lacking), bool)
        if self.scope.mix or (population and population.dependent) or not lacking.any():
            return lacking.any(axis=1)
        cases = self.cases(structure, self._filled(), self.targets)
        opened = replace(cases, values=np.where(lacking, np.nan, cases.values))
        return (opened.tied_to(list(self.targets)) & lacking).any(axis=1)

    def _filled(self) -> Table:
        """Give the rows with any value in the cells that they lack."""
        return replace(self.table, values=np.where(self.lacking, 0.0, self.table.values))

    def _without_rows(self, ranges: Array | None = None) -> Question:
        return self._question(self.scope, self._filled(), ranges, bool(self.lacking.any()))

    def _n_states(self, ranges: Array | None) -> int:
        sizes = self.scope.joint.structure.sizes[list(self.targets)]
        return int(sizes.prod()) or 1 if ranges is None else len(ranges)

    def _bounds(self, n_rows: int) -> Bounds:
        own = (node for node in self.bounds if node not in self.averaged)
        return {node: np.broadcast_to(self.bounds[node], (n_rows, 2)) for node in own}

    def cases(self, structure: Structure, table: Table, keep: Sequence[int] = ()) -> Cases:
        """Give the cases of rows that have all their given values."""
        cut = [*self.cut, *self.averaged]
        return Cases.of(structure, table, cut, keep, self._bounds(len(table)))

    def _question(
        self, scope: Scope, table: Table, ranges: Array | None = None, pruned: bool = False
    ) -> Question:
        cut, bounds = [*self.cut, *self.averaged], self._bounds(len(table))
        return Question(
            scope, table, self.targets, cut, bounds, ranges, pruned, self.power, self.whole
        )

    def _given(
        self, scope: Scope, table: Table, ranges: Array | None, n_averaged: float
    ) -> tuple[Array, float]:
        """Answer for rows that have all their given values, and so many of which are averaged."""
        if self.targets[0] not in self.averaged:
            plain = not (scope.population or scope.barred or self._bounds(1) or self.power > 1)
            arguments = table, self.targets, [*self.cut, *self.averaged], ranges, n_averaged
            n_draws = (self.whole or scope.joint).n_draws
            if plain and (
                found := downstream(scope.joint, *arguments, lambda _, own: own, n_draws)
            ):
                return np.concatenate(found[0]), found[1]
            return self._question(scope, table, ranges).answer()
        values = table.values[:, self.targets[0]]
        if ranges is None and not scope.joint.structure.sizes[self.targets[0]]:
            return values[:, None, None], 0.0
        if ranges is None:
            return (values[:, None] == np.arange(self._n_states(ranges)))[..., None], 0.0
        values = values[:, None] - 1e-12
        return ((values > ranges[:, 0]) & (values <= ranges[:, 1]))[..., None], 0.0

    def pairs(self, size: float) -> Iterator[Pairs]:
        """Yield about ``size`` pairs of a row and a fitted row or group at a time."""
        structure, population = self.scope.joint.structure, self.scope.population
        covariates = Covariates(np.zeros((1, 0)), np.zeros(1, np.int64), np.ones(1))
        if self.lacking.any():
            covariates = require(self.covariates, structure, self.lacking)
        # Each pair takes a sweep of its own where effects depend on each other.
        n_cases = max(
            self.n_cases or len(self.table), FEW if population and population.dependent else 1
        )
        arguments = self.table, self.lacking, size, self.scope.mix, self.bounds, n_cases
        # Soft evidence adds nodes.
        added = [(0, 0), (0, len(structure.names) - covariates.values.shape[1])]
        return pair_up(replace(covariates, values=np.pad(covariates.values, added)), *arguments)

    @property
    def needed(self) -> Array:
        """Whether the answer about one case needs each node's distribution."""
        wanted = ~np.isnan(self.table.values[:1])
        wanted[:, [*self.targets, *self.bounds]] = True
        return self.scope.joint.structure.needed(wanted, [*self.cut, *self.averaged])[0]

    @property
    def terms(self) -> float:
        """A rough and high count of the terms in the answer about one case."""
        joint, population = self.scope.joint, self.scope.population
        structure, missing, needed = joint.structure, np.isnan(self.table.values[0]), self.needed
        integrated, mixed = set[int](), set[int]()
        for node in np.flatnonzero(needed).tolist():
            gaps = [
                parent for parent in structure.parents[node] if missing[parent] & needed[parent]
            ]
            linear, numbers = joint.conditionals[node].response.linear, not structure.sizes[node]
            integrated.update(
                p for p in gaps if not structure.sizes[p] and (joint.curved[p] or not linear)
            )
            if numbers or not structure.sizes[gaps].all():
                mixed.update(parent for parent in gaps if structure.sizes[parent])
        n_pairs = sum(len(pairs.table) for pairs in self.pairs(1e9))
        n_draws = _A_SWEEP * population.joint.n_draws if population else joint.n_draws
        points = np.where(joint.curved[list(integrated)], _SKEWED_POINTS, _POINTS)
        ways = points.prod(dtype=float) * structure.sizes[list(mixed)].prod(dtype=float)
        return ways * needed.sum() * n_pairs * n_draws

    def _weighed(self, n_states: int) -> Iterator[tuple[Pairs, Scope, Array]]:
        """Yield pairs with their scope and their (pair, draw or 1) weights given the evidence."""
        # One fitted row may make the evidence unusual. What counts is whether they all do.
        population = self.scope.population and replace(self.scope.population, warns=False)
        scope, overall = replace(self.scope, mix=None, population=population), None
        chunks = self.pairs(CHUNK / (n_states * max(scope.joint.n_draws, 200) * scope.breadth))
        if self.n_cases == len(self.table):
            chunks = once_slow(chunks, "Averaging over the rows", lambda pairs: pairs.done)
        for pairs in chunks:
            log_shares = np.tile(pairs.log_shares, len(pairs.rows))[:, None]
            log_weights = log_shares + self._log_evidence(scope, pairs.table)
            if population is not None:
                if overall is None:
                    overall = np.full((len(self.table), population.joint.n_draws), -np.inf)
                own = np.logaddexp.reduce(pairs.by_row(log_weights), axis=1)
                overall[pairs.rows] = np.logaddexp(overall[pairs.rows], own)
                # Each pair's question resamples the draws by its evidence, which leaves the mean.
                log_weights = log_mean(log_weights)[:, None]
            yield pairs, scope, log_weights
        if overall is not None:
            warn_if_unusual(np.maximum(overall, -1e300))

    def _log_evidence(self, scope: Scope, table: Table) -> Array:
        joint = scope.joint
        cases = self.cases(joint.structure, table).conditioned()
        if not cases.active.any():
            return np.zeros((1, 1))
        scope.refuse_barred(cases.active.any(axis=0))
        if scope.population is not None:
            return scope.population.log_standard(cases)
        return log_standard(joint, with_sure_values(joint, cases))[0]
