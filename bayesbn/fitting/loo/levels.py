"""Leaving out a row of a small group, with that group's effects integrated out.

Under each draw, the group's effects are replaced by a lattice of candidates from their prior given
all other parameters, those of its neighbours or relatives included. The draw's own effects are one
of the lattice, and could have been any. So a row's weight, averaged over the candidates in
proportion to the group's likelihood, keeps its mean on any lattice and loses its heavy tail.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtr, ndtri

from bayesbn.arrays import Array, chunks, evenly, members_of
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.joint import Deviations, Joint, Regressed, joint_of
from bayesbn.inference.rows import CHUNK, log_cases, stack, without
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.terms.structures import BYM2, Autoregressive, Structure

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit

# Pareto k is only estimated. Where a heavy tail is to be expected, a lower one is repaired too.
DOUBTFUL_K = 0.5
# A group's effects are integrated on ever finer lattices, if it has no more than so many rows.
CANDIDATES, SMALL_GROUP = (17, 67, 257), 30
# Many rows, or many candidates, get fewer draws, though never under so many.
_CELLS, _TRIALS, _LEAST_DRAWS = 1_000_000, 68_000, 1000
_ROUNDING = 1e-6


class LevelIntegral:
    """Scores of some ``factors`` of rows, or of a target, with one column's effects integrated."""

    def __init__(self, fit: "Fit", column: str, factors: Array | None, target: int | None) -> None:
        self._fit, self._column, self._target = fit, column, target
        self._level, cases = (
            fit.schema.levels(fit.tallied.group, column),
            cases_of(fit.schema, fit.tallied),
        )
        self._cases = cases if factors is None else replace(cases, active=cases.active & factors)
        self._nodes = [
            node
            for node in fit.regressions
            if node.hierarchies and column in node.groups and self._cases.active[:, node.node].any()
            # The likelihood that weighs the candidates has no term for a given column's own cells.
            if not node.variable.given
        ]

    def log_prob(self, rows: Array, count: int) -> Iterator[tuple[Array, Array]]:
        """Yield positions among some rows, and minus the logs of their (row, draw) weights.

        ``count`` is a prime. Rows are passed over if their level's effects cannot move alone.
        """
        fit, level = self._fit, self._level
        wanted = np.unique(level[rows[self._cases.active[rows].any(axis=1)]])
        if not (len(wanted) and self._nodes):
            return
        size = int(np.isin(level, wanted).sum())
        picks = evenly(fit.joint.n_draws, max(_LEAST_DRAWS, min(_CELLS // size, _TRIALS // count)))
        draws = [own.draws(picks) for own in fit.parameters]
        priors = [LevelPrior(node, self._column, draws[node.node]) for node in self._nodes]
        joint, width = joint_of(fit.regressions, draws), sum(prior.width for prior in priors)
        for some in chunks(len(wanted), CHUNK / len(picks) / (width + size / len(wanted))):
            levels = wanted[some][priors[0].movable(wanted[some])]
            if len(found := np.flatnonzero(np.isin(level[rows], levels))):
                lattices = [prior.lattice(levels, count) for prior in priors]
                yield found, self._in_levels(joint, lattices, rows[found], count)

    def _in_levels(self, joint: Joint, lattices: list["Lattice"], rows: Array, count: int) -> Array:
        """Add up the scores of the sets of factors that no gap in a level ties to each other."""
        members = np.flatnonzero(np.isin(self._level, self._level[rows]))
        cases, place = self._cases.take(members), np.searchsorted(members, rows)
        first, level = np.unique(self._level[members], return_index=True, return_inverse=True)[1:]
        gaps, active = np.zeros((2, len(first), cases.active.shape[1]), bool)
        np.logical_or.at(gaps, level, np.isnan(cases.values))
        np.logical_or.at(active, level, cases.active)
        rest = None
        if self._target is not None:
            gaps[:, self._target] = True
            rest = cases_of(self._fit.schema, without(self._fit.tallied.take(rows), self._target))
        merged = replace(cases.take(first), values=np.where(gaps, np.nan, 0), active=active)
        # Tied nodes have equal lattices, and one candidate must serve all their factors.
        whole = any(node.sharers[1:] for node in self._nodes)
        parts, owner = (merged, np.arange(len(merged))) if whole else merged.parts()
        total = np.zeros((len(rows), joint.n_draws))
        masks, kind = np.unique(parts.active, axis=0, return_inverse=True)
        for mask, own in zip(masks, members_of(kind), strict=True):
            inside = np.flatnonzero(np.isin(level, owner[own]))
            if self._target is None or mask[self._target]:
                scored = np.flatnonzero(np.isin(place, inside))
                moved = [lattice for lattice in lattices if mask[lattice.node.node]]
                total[scored] += self._average(
                    (_with(joint, moved, k) for k in range(count if moved else 1)),
                    _only(cases.take(inside), mask),
                    None if rest is None else _only(rest.take(scored), mask),
                    np.unique(level[inside], return_inverse=True)[1],
                    np.searchsorted(inside, place[scored]),
                )
        return total

    def _average(
        self, joints: Iterator[Joint], cases: Cases, rest: Cases | None, level: Array, rows: Array
    ) -> Array:
        """Give the log of the level's mean likelihood with each of some rows, over that without."""
        schema, order = self._fit.schema, np.argsort(level, kind="stable")
        edges = np.searchsorted(level[order], np.arange(level.max() + 1))
        sums = np.full((2, 1, 1), -np.inf)
        for joint in joints:
            # A row that is impossible under some candidate must still cancel from the level's sum.
            each = np.maximum(stack(log_cases(schema, joint, cases)), -1e9)
            whole = np.add.reduceat(each[order], edges)[level[rows]]
            left = whole - each[rows]
            if rest is not None:
                left += stack(log_cases(schema, joint, rest))
            sums = np.logaddexp(sums, [whole, left])
        return sums[0] - sums[1]


def _only(cases: Cases, factors: Array) -> Cases:
    return replace(cases, active=cases.active & factors)


def _with(joint: Joint, lattices: list["Lattice"], candidate: int) -> Joint:
    conditionals = list(joint.conditionals)
    for lattice in lattices:
        conditionals[lattice.node.node] = lattice.conditional(candidate)
    return replace(joint, conditionals=tuple(conditionals))


@dataclass(frozen=True, eq=False)
class Lattice:
    """Candidates for some levels' effects on one node.

    ``scores`` are the draws' own in their conditional prior, ``places`` their quantiles and ``sds``
    that prior's. Each is shaped (level, effect, draw), with the auxiliaries' effects last.
    """

    node: Regression
    index: int
    draws: Parameters
    levels: Array
    scores: Array
    places: Array
    sds: Array
    strides: Array

    def conditional(self, candidate: int) -> Regressed:
        """Give the node's distribution in those levels. Candidate 0 is the draw itself."""
        if not candidate:
            return self.at(self.scores)
        return self.at(
            ndtri(np.clip((self.places + candidate * self.strides) % 1, 1e-16, 1 - 1e-16))
        )

    def at(self, scores: Array) -> Regressed:
        """Give the node's distribution where those levels' effects have some scores."""
        hierarchy, own = self.node.hierarchies[self.index], self.draws.groups[self.index]
        effects, aux = own.effects[self.levels], own.aux[self.levels]
        steps, n = (scores - self.scores) * self.sds, effects[0, ..., 0].size
        effects += hierarchy.effects(steps[:, :n].reshape(effects.shape), own.sd, own.factor)
        aux += steps[:, n:] * hierarchy.aux_sd(own.sd)
        whole = Regressed.of(self.node, self.draws)
        deviations = list(whole.deviations)
        deviations[self.index] = Deviations(hierarchy.columns, effects, aux, self._place)
        return replace(whole, deviations=tuple(deviations))

    def _place(self, group: Array) -> Array:
        level = self.node.schema.levels(group, self.node.groups[self.index])
        return np.searchsorted(self.levels, level)


class LevelPrior:
    """The prior of each level's effects on one node, given all the other parameters.

    Effects that must sum to zero cannot move alone. There all of them also take a common step
    back, which the population's intercept makes up for, so that no other level's rows feel it.
    """

    def __init__(self, node: Regression, column: str, draws: Parameters) -> None:
        self._node, self._draws, self._index = node, draws, node.groups.index(column)
        hierarchy, own = node.hierarchies[self._index], draws.groups[self._index]
        self._structure, self._own = hierarchy.structure, own
        z = hierarchy.scores(own.deviations(hierarchy), own.sd, own.factor)
        z = np.hstack([z.reshape(len(z), -1, z.shape[-1]), own.aux / hierarchy.aux_sd(own.sd)])
        self._z, self.width = self._structure.scores(z, own.shape), z.shape[1]
        self._intercepts = np.arange(node.n_predictors) * hierarchy.width

    def _directions(self, levels: Array) -> tuple[Array, Array, Array]:
        """Give each level's move in the scores, its common step, and whether it can be made."""
        structure, none = self._structure, self._own.shape[:, :1]
        units = np.arange(structure.n_levels)[:, None] == levels
        moves = np.column_stack([units, np.ones(len(units))])
        scores = structure.scores(moves, none)
        barred = moves - structure.effects(scores, none)
        common = barred[:, -1] @ barred[:, :-1] / max(barred[:, -1] @ barred[:, -1], _ROUNDING)
        left = np.abs(barred[:, :-1] - barred[:, -1:] * common).max(axis=0)
        return scores[:, :-1] - scores[:, -1:] * common, common, left < _ROUNDING

    def movable(self, levels: Array) -> Array:
        """Tell which of some levels can have their effects changed, and no others."""
        if self._structure.rank == self._structure.n_levels:
            return np.ones(len(levels), bool)
        return self._directions(levels)[2]

    def lattice(self, levels: Array, count: int) -> Lattice:
        """Spread a prime number of candidates over that prior."""
        rng = np.random.default_rng(count)
        if self._structure.independent or self._structure.shape_name:
            precision, slope = _given_others(self._structure, self._z, self._own.shape, levels)
            precision = precision[:, None]
        else:
            precision, slope = self._along_directions(levels, rng)
        scores = slope / np.sqrt(precision)
        strides = rng.integers(1, count, scores.shape) / count
        parts = levels, scores, ndtr(scores), precision**-0.5, strides
        return Lattice(self._node, self._index, self._draws, *parts)

    def _along_directions(self, levels: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Give the curvature and the slope of minus the log-prior along each level's move."""
        (moves, common, _), node = self._directions(levels), self._node
        slope = np.tensordot(moves.T, self._z, axes=1)
        precision = np.broadcast_to((moves**2).sum(axis=0)[:, None, None], slope.shape).copy()
        mean, sd = node.coefficient_prior
        z, weight = (self._draws.coefficients[0, :, 0] - mean[:, :1]) / sd[0], 1.0
        for nu in (tail.nu for tail in node.heavy_tails if tail.columns.start == 0):
            # A Student-t is normal given a precision, which is drawn given the intercept.
            weight = rng.gamma((nu + len(z)) / 2, 2 / (nu + (z**2).sum(axis=0)))
        step = common[:, None, None] * self._own.sd[0] / sd[0]
        precision[:, self._intercepts] += weight * step**2
        slope[:, self._intercepts] += weight * step * z
        # Only the intercept's prior is allowed for, so the other effects are then held.
        others = np.setdiff1d(np.arange(self.width), self._intercepts)
        precision[np.flatnonzero(np.abs(common) > _ROUNDING)[:, None], others] = np.inf
        return precision, slope


def _given_others(
    structure: Structure, z: Array, shape: Array, levels: Array
) -> tuple[Array, Array]:
    """Give minus the log-prior's (level, draw) curvature and its (level, effect, draw) slope."""
    if isinstance(structure, BYM2):
        values, vectors = structure.spectrum
        variances = 1 + shape * (values[:, None] - 1)
        slope = np.tensordot(vectors[levels], z / np.sqrt(variances)[:, None], axes=1)
        return vectors[levels] ** 2 @ (1 / variances), slope
    if isinstance(structure, Autoregressive):
        (field,), factors = structure.fields, structure.factors(shape)
        now = np.argsort(structure.timeline.order)[levels]
        later = np.minimum(now + 1, len(z) - 1)
        own = 1 / factors[field.sd_factor[now]]
        next_ = factors[field.mean_factor[later]] / factors[field.sd_factor[later]]
        next_ *= (later > now)[:, None]
        return own**2 + next_**2, own[:, None] * z[now] - next_[:, None] * z[later]
    return np.ones((len(levels), 1)), z[levels]
