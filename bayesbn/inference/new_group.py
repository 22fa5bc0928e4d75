"""Levels that were not fitted: a draw from the population, which evidence updates."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesbn.arrays import Array, chunks, distinct
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import AccuracyWarning
from bayesbn.inference.between import Between
from bayesbn.inference.cases import Cases, require_possible
from bayesbn.inference.effects import Effects, relative, resample_draws
from bayesbn.inference.joint import Joint, Regressed
from bayesbn.inference.levels.values import of_levels
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.pinned import Pinned, pin_fitted
from bayesbn.inference.rows import CHUNK, log_cases, log_standard, stack
from bayesbn.inference.simulation import complete_cases
from bayesbn.inference.swept import Swept
from bayesbn.model.parameters import Parameters

# Any number of candidates is unbiased. More only lessen the noise, so costly rows get fewer.
CANDIDATES, _FEWER_CANDIDATES, _MANY_ROWS = 17, 5, 8
# The values drawn for gaps only steer the update, so they need less care than imputations.
_TOLERANCE, _PROPOSALS = 0.01, 32
_LEAST_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Population:
    """The levels that some columns could have, and one of each for each draw.

    A case keeps its fitted levels of the other columns.

    Attributes
    ----------
    joint
        The distribution in the fitted groups, under all the draws.
    columns
        The columns whose levels have no rows.
    effects, between
        How each node varies by those, and how nodes' effects depend on each other.
    kept
        The draws that answers are wanted for. A thinned model keeps the others too, so that
        evidence leads it to the same groups.
    known, pinned
        The nodes of fitted levels with their values, and those of new levels that get one value.
    forced
        The nodes whose values were set, and so say nothing of the group.
    warns
        Whether to warn of evidence that few draws allow.
    """

    joint: Joint
    columns: frozenset[str]
    effects: dict[int, Effects]
    between: Between
    seed: int
    kept: Array
    known: Mapping[int, Pinned] = field(default_factory=dict)
    pinned: frozenset[int] = frozenset()
    forced: Collection[int] = ()
    warns: bool = True

    @classmethod
    def of(
        cls,
        schema: Schema,
        joint: Joint,
        draws: Sequence[Parameters],
        seed: int,
        new: Collection[str],
        predicted: Collection[str] = (),
        known: Mapping[int, Pinned] | None = None,
    ) -> "Population":
        """Draw the levels that a seed stands for, of the ``new`` columns.

        A case's level of a ``predicted`` column has deviations in the joint, but had no rows.
        ``known`` is what `pin_fitted` gives, if that is at hand.
        """
        effects = {
            node: Effects.of(own, draws[node], new, seed)
            for node, own in enumerate(joint.conditionals)
            if isinstance(own, Regressed)
        }
        columns = frozenset((*new, *predicted))
        between = Between(schema, effects, draws, columns, seed)
        levels = {n: v.level for n, v in enumerate(schema.variables) if v.level is not None}
        pinned = frozenset(node for node in between.traced if levels.get(node) in columns)
        fitted = {node for node in levels if levels[node] not in columns}
        if known is None:
            known = pin_fitted(schema, joint, seed) if fitted and between.terms else {}
        known = {node: own for node, own in known.items() if node in fitted}
        return cls(joint, columns, effects, between, seed, np.arange(joint.n_draws), known, pinned)

    @cached_property
    def dependent(self) -> set[int]:
        """The nodes whose effects read others' means, are read, or are shared."""
        return self.between.traced.union(self.between.terms, self.between.tied)

    @cached_property
    def varying(self) -> list[int]:
        """The nodes whose distributions differ between the new levels."""
        varying = {node for node, own in self.effects.items() if own.new}
        return sorted(varying.union(self.between.terms, self.pinned))

    @property
    def breadth(self) -> int:
        """About how many numbers each case takes under each draw."""
        own = (self.effects[node] for node in self.varying)
        return sum(len(e.z) + e.regression.n_predictors * (1 + len(e.columns)) for e in own)

    def tied_to(self, cases: Cases, nodes: list[int]) -> Array:
        """Mark the (case, factor) pairs that missing values or effects tie to some nodes."""
        tied = np.zeros_like(cases.active)
        parts, owner = self._joined(cases, np.ones_like(tied))
        own = parts.active[:, nodes].any(axis=1)
        np.logical_or.at(tied, owner[own], parts.active[own])
        return tied

    def parts(self, cases: Cases) -> tuple[Cases, Array]:
        """Give what `Cases.parts` does, for `log_parts` to score."""
        return self._joined(cases := self._scored(cases), ~self.settled(cases))

    def _scored(self, cases: Cases) -> Cases:
        """Leave out the factors of given nodes, and of levels' nodes, that hold no gap."""
        schema = self.between.schema
        given = tuple(np.flatnonzero(schema.given | of_levels(schema)).tolist())
        found = replace(cases, structure=replace(cases.structure, given=given)).conditioned()
        return replace(cases, active=found.active)

    def _joined(self, cases: Cases, linked: Array) -> tuple[Cases, Array]:
        """Join each case's parts that hold ``linked`` nodes whose effects depend on each other."""
        (parts, owner), nodes = cases.parts(), sorted(self.dependent)
        if not nodes:
            return parts, owner
        part, node = np.nonzero((parts.active & linked[owner])[:, nodes])
        hub = (
            len(parts) + distinct([owner[part], self.between.component[nodes][node]], len(part))[1]
        )
        graph = coo_array((np.ones(len(part), bool), (part, hub)), (len(parts) + len(hub),) * 2)
        label = connected_components(graph, directed=False)[1][: len(parts)]
        first, which = distinct([label], len(parts))
        active = np.zeros((len(first), parts.active.shape[1]), bool)
        np.logical_or.at(active, which, parts.active)
        return replace(parts.take(first), active=active), owner[first]

    def settled(self, cases: Cases) -> Array:
        """Mark the nodes that a case has with their parents, as it has all that they depend on."""
        found, seen = np.zeros_like(cases.active), ~np.isnan(cases.values)
        for node in self.between.schema.order:
            behind = list(self.between.behind[node] - self.between.borrowed)
            found[:, node] = seen[:, [node, *cases.structure.parents[node]]].all(axis=1)
            found[:, node] &= found[:, behind].all(axis=1) & (node not in self.between.tied)
        return found

    def log_parts(self, cases: Cases, parts: Cases, owner: Array, count: int = CANDIDATES) -> Array:
        """Give the (part, draw) log-probabilities of some cases' `parts`, in the data's units.

        Each case is the only row of its new levels. The mean of a part's probabilities is its
        probability given the case's earlier parts, if the nodes' posteriors are independent.
        """
        schema, result = self.between.schema, np.empty((len(parts), self.joint.n_draws))
        if not self.varying:
            return stack(log_cases(schema, self.joint, parts))
        rows, owner = np.unique(owner, return_inverse=True)
        for some in chunks(len(rows), CHUNK / self.joint.n_draws / max(self.breadth, 1)):
            members = np.flatnonzero((owner >= some.start) & (owner < some.stop))
            own, active = owner[members] - some.start, parts.active[members]
            swept = Swept(self, self._scored(cases.take(rows[some])), count, resampled=True)
            joint, rest = swept.integrated()
            rest = replace(rest.take(own), active=rest.active[own] & active)
            units = schema.log_units(rest.values) * (active & swept.done[own])
            result[members] = stack(log_cases(schema, joint, rest)) + swept.log_weights(own, active)
            result[members] -= units.sum(axis=1, keepdims=True)
        return result

    def log_standard(self, cases: Cases) -> Array:
        """Give the (case, draw) log-probabilities as `rows.log_standard` does."""
        swept = Swept(self, cases, _count(cases))
        return log_standard(*swept.integrated())[0] + swept.log_weights()

    def donors(self, values: Array, group: int) -> dict[str, Array]:
        """Give the fitted levels that a row's new levels borrow from, by column and draw."""
        schema = self.between.schema
        fitted = (column for column in schema.network.groups if column not in self.columns)
        return self.between.donors(
            values, {c: int(schema.levels(np.array(group), c)) for c in fitted}
        )

    def deviations(self, group: int) -> dict[int, tuple[Array, Array]]:
        """Give, by node, the arrays of `Deviations` for the drawn level within a fitted group."""
        structure = self.joint.structure
        values, every = (
            np.full((1, len(structure.names)), np.nan),
            np.ones(len(structure.names), bool),
        )
        case = Cases.of(structure, Table(values, np.array([group]), pd.RangeIndex(1)))
        (sweep,), found = Swept(self, case, 1, every).sweeps, {}
        for node in (node for node in self.varying if self.effects[node].new):
            found[node] = self.effects[node].deviations(sweep.z[node][None])
            found[node][0][0, :, 0] += sweep.shifts.get(node, 0)
        return found

    def given(self, evidence: Cases, wanted: Array) -> tuple[Joint, Array, Array | None]:
        """Draw the levels again given each case, changing them as little as the evidence allows.

        After the `Sweep`, the gaps are drawn with the other effects integrated out. Given a whole
        row, each of those then has a posterior of its own. Last, the draws are resampled by the
        evidence's probability, since it also tells of the population.

        Returns
        -------
        joint, group
            The distribution of the nodes that a mask marks as ``wanted``, and each case's code.
        picks
            Shape (case, kept draw): which of the joint's draws stands for each, if not itself.
        """
        swept = Swept(self, evidence, _count(evidence), wanted)
        if not evidence.active.any():
            return *swept.drawn(), None
        (joint, rest), log_weights = swept.integrated(), swept.log_weights()
        marginal = Marginal(joint, rest, _TOLERANCE, open_ended=True)
        log_weights, rng = log_weights + marginal.log_prob(), np.random.default_rng(self.seed)
        require_possible(log_weights.max(axis=1), rest.names)
        if self.warns:
            warn_if_unusual(log_weights)
        picks = resample_draws(log_weights, rng)[:, self.kept]
        nodes = [node for node in swept.averaged if wanted[node] and rest.active[:, node].any()]
        values = complete_cases(joint, rest, rng, marginal, _PROPOSALS) if nodes else np.zeros(0)
        for row, sweep in zip(swept.first, swept.sweeps, strict=True):
            for node in (node for node in nodes if rest.active[row, node]):
                sweep.finish(node, values[:, row].T, rest.unknown[row])
        return *swept.drawn(), picks


def _count(cases: Cases) -> int:
    return _FEWER_CANDIDATES if len(cases) > _MANY_ROWS or cases.unknown.any() else CANDIDATES


def warn_if_unusual(log_weights: Array) -> None:
    """Warn if some row's evidence, by its (row, draw) probability, leaves few draws."""
    weights, n_draws = relative(log_weights, axis=1), log_weights.shape[1]
    if (least := 1 / (weights**2).mean(axis=1).max()) < _LEAST_SHARE:
        warnings.warn(
            "Such evidence is so unusual in a new group that the answer rests on about "
            f"{least * n_draws:,.0f} of {n_draws:,} draws. Check the values, or take more draws.",
            AccuracyWarning,
            stacklevel=7,
        )
