"""The probability of cases, with everything that is missing summed or integrated out."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesbn.arrays import (
    Array,
    choose,
    chunks,
    distinct,
    evenly,
    members_of,
    summing,
)
from bayesbn.inference import grids
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import find_cells
from bayesbn.inference.components import components_of
from bayesbn.inference.counts import cut_counts, lengthened
from bayesbn.inference.integral import Integral
from bayesbn.inference.joint import BLOCK, Joint
from bayesbn.inference.particles import split_costly
from bayesbn.inference.propagation import Propagation, propagation, suits
from bayesbn.inference.sums import Sums
from bayesbn.inference.weighting import Weighted, alike
from bayesbn.progress import counting

_PILOT_DRAWS, _ROUGH = 12, 0.01
_SHARE_OF_SPREAD, _FINEST = 0.01, 1e-8
# The error that a grid may leave. Under few draws it is held to the finest, which costs little.
_ON_GRID, _FEW_PIECES = 5e-5, 0.1
PROPOSALS = 256
# The points that take as long to evaluate as one more call does.
_WORTH_A_CALL = 10_000
# The rule by which to judge which values of a count matter, and the most slack that the rest get.
_SURVEY, _MOST_SLACK = 5, 100
# The gap between two rules of which only one finds any probability.
_NO_AGREEMENT = 1e3


class Marginal:
    """Cases prepared for evaluation under the draws of a joint distribution.

    A case is a product of *parts* that share no missing value. A part is a mixture of
    *components*, one for each state of the hidden discrete parents of its numeric factors, and
    each value of its hidden counts, and for a hurdle's being zero or not. A
    component is a product of *pieces*, each one `Integral` or part of one `Propagation`.

    Parameters
    ----------
    joint, cases
        What to evaluate.
    tolerance
        Each piece gets the first rule that the next one confirms this closely on a sample
        of the draws, in the log of the integral and in the target's standardised mean.
    target
        A numeric node whose mean is wanted.
    relative
        Tighten the tolerance to a small share of each piece's spread over the draws.
    whole
        What ``joint`` is a selection of. Rules are chosen for it, so the selection agrees with it.
    open_ended
        Whether a count's far tail may be taken as one value. That suits probabilities, but not
        means or draws.
    peers
        The number of consecutive cases that are added up, so that a negligible one needs no care.
    most_terms
        A part with several missing counts or skewed numbers, whose sums and quadrature would have
        more terms than this, is estimated from particles. `sample` then draws only its target.
    power
        2 gives the mean of the square of a target that is linear and Gaussian.
    gridded
        Whether to choose grids for the continuous latent nodes that have no closed form.
    drawing
        Whether only `sample` will be used, which needs no accurate integral outside a mixture.

    Attributes
    ----------
    cases
        The cases, with cuts for the sums over their missing counts, and with any grids.
    error
        For each case, the estimated error of integration; 0 where the result is exact.
    """

    def __init__(
        self,
        joint: Joint,
        cases: Cases,
        tolerance: float = 2e-3,
        target: int | None = None,
        relative: bool = False,
        whole: Joint | None = None,
        open_ended: bool = False,
        peers: int = 1,
        most_terms: float = np.inf,
        power: int = 1,
        gridded: bool = True,
        drawing: bool = False,
    ) -> None:
        self._relative, self._power = relative, power
        self._without_grids = partial(
            Marginal, joint, cases, tolerance, target, relative, whole, most_terms=most_terms
        )
        self._joint, self._target, self._n_cases = joint, target, len(cases)
        whole, self._weighted = whole or joint, list[tuple[Array, Weighted]]()
        if most_terms < np.inf:
            cases, costly, owners = split_costly(whole, cases, most_terms)
            sets = alike(costly, target)
            self._weighted = [
                (owners[own], Weighted(whole, costly.take(own), target, len(sets), power))
                for own in sets
            ]
        if any(not cases.structure.counts[node].cut for node in cases.summed_counts):
            cases = cut_counts(whole, cases, partial(_pilot_results, whole, target), open_ended)
        suited = grids.without_closed_form(
            [(c.response, c.inputs) for c in joint.conditionals], cases
        )
        if suited and gridded and not grids.grids_of(cases):
            cases = _on_grids(whole, cases, suited, target)
        self.cases, self._on_grid = cases, target in grids.grids_of(cases)
        rest, self._parts, self._case_of = cases.split(None if self._on_grid else target)
        self._rest = Sums(rest, target if self._on_grid else None, power)
        is_target = np.arange(cases.values.shape[1]) == target
        self._wanted = self._parts.unknown | (self._parts.hidden & is_target)
        self.error = np.zeros(len(cases))
        for owners, weighted in self._weighted:
            self.error[owners] += weighted.error
        self._integrals: list[tuple[Integral, Array, Array]] = []
        self._size = len(cases)
        self._propagated: list[tuple[Propagation, Array]] = []
        if not len(self._parts):
            return
        components, self._part_of, self._first, self._excluded = components_of(joint, self._parts)
        # The wanted values that a component fixes, and NaN for all others.
        self._fixed = np.where(self._wanted[self._part_of], components.values, np.nan)
        rest, pieces, self._component_of = components.split()
        self._component_rest, self._size = (
            find_cells(rest),
            len(cases) + len(components) + len(pieces),
        )
        self._part_sum = summing(self._case_of, len(cases))

        pilot = whole.take(evenly(whole.n_draws, _PILOT_DRAWS))
        patterns = np.packbits(
            np.hstack([pieces.active, pieces.hidden | pieces.unknown, pieces.ranged]), axis=1
        )
        pattern, errors = distinct(patterns.T, len(pieces))[1], np.zeros(len(components))
        others = np.arange(len(pieces))
        if suited and (chosen := propagation(pilot, pieces, suited, target)):
            propagated, component = chosen[0], self._component_of[chosen[1]]
            self._propagated, others = [(propagated, component)], np.delete(others, chosen[1])
            np.add.at(errors, component, propagated.evaluate(pilot, target, power)[2].max(axis=1))
        for members in (others[own] for own in members_of(pattern[others])):
            integral = Integral(pilot, pieces.take(members), target if power > 1 else None)
            levels = np.full(len(members), min(_SURVEY, integral.n_levels // 2))
            self._integrals.append((integral, self._component_of[members], levels))
        slack = np.ones(len(components))
        if self._parts.summed_counts:
            # Most values of a count weigh next to nothing, and are the hardest to integrate.
            shares = self._mix(self._components(pilot)[0])[1].max(axis=1)
            slack = np.maximum(10 * shares, _MOST_SLACK**-2.0).clip(max=1) ** -0.5
        if peers > 1 and any(integral.n_levels > 1 for integral, *_ in self._integrals):
            totals = (
                self._rest.evaluate(pilot)[0]
                + self._part_sum @ self._mix(self._components(pilot)[0])[0]
            )
            totals = np.maximum(totals, -1e300).reshape(-1, peers, pilot.n_draws)
            shares = np.exp(totals - totals.max(axis=1, keepdims=True)).max(axis=2).ravel()
            slack *= np.clip(100 * shares, 1e-30, 1)[self._case_of[self._part_of]] ** -0.5
        alone = (np.diff(self._first) == 1)[self._part_of] & drawing
        for integral, component, levels in counting(self._integrals, "Choosing rules"):
            own = slack[component], alone[component]
            levels[:], error = self._choose_levels(integral, pilot, tolerance, *own)
            errors[component] += error
        if errors.any() and not drawing:
            shares = self._mix(self._components(pilot)[0])[1].max(axis=1)
            by_part = np.add.reduceat(errors * shares, self._first[:-1])
            self.error += self._part_sum @ np.minimum(by_part, errors.max())

    def log_prob(self) -> Array:
        """Give the (case, draw) log-probability, on the standardised scale."""
        return self.log_prob_and_mean()[0]

    def log_prob_and_mean(self) -> tuple[Array, Array]:
        """Give the log-probability, and the target's mean in cases where it is unknown."""
        log_prob, mean = self._rest.evaluate(self._joint)
        if mean is None:
            mean = np.zeros(log_prob.shape if self._target is not None else 0)
        if (log_steps := grids.log_steps(self.cases)).any():
            log_prob += log_steps[:, None]
        for draws, joint in self._draw_blocks():
            components, means = self._components(joint)
            parts, shares = self._mix(components)
            log_prob[:, draws] += self._part_sum @ parts
            if self._target is not None:
                mean[:, draws] += self._part_sum @ np.add.reduceat(shares * means, self._first[:-1])
        for owners, weighted in self._weighted:
            own, own_mean = weighted.evaluate(self._joint)
            log_prob[owners] += own
            if weighted.target is not None:
                mean[owners] = own_mean
        return log_prob, mean

    def sample(self, rng: np.random.Generator, proposals: int = PROPOSALS) -> dict[int, Array]:
        """Draw the unknown continuous values jointly: by node, (case, draw), NaN where known.

        The draws are exact unless an unknown value has a skewed child or multiplies another.
        Those are resampled from at least some number of ``proposals``, but for a latent node's,
        which get the mean, the covariance and the skewness that propagation finds.
        """
        if self._on_grid:
            return self._without_grids(gridded=False).sample(rng, proposals)
        nodes = np.flatnonzero(self._wanted.any(axis=0)).tolist()
        values = {node: np.full((self._n_cases, self._joint.n_draws), np.nan) for node in nodes}
        for draws, joint in self._draw_blocks():
            scores = np.zeros((len(self._part_of), joint.n_draws))
            if len(scores) > len(self._parts):
                scores = self._components(joint)[0]
            scores += rng.gumbel(size=scores.shape)
            picked = scores == np.maximum.reduceat(scores, self._first[:-1])[self._part_of]
            for node in nodes:
                i, d = np.nonzero(picked & ~np.isnan(self._fixed[:, node, None]))
                values[node][self._case_of[self._part_of[i]], draws.start + d] = self._fixed[
                    i, node
                ]
            for propagated, component in self._propagated:
                case = self._case_of[self._part_of[component]]
                for node, value in propagated.sample(joint, rng).items():
                    i, d = np.nonzero(picked[component] & ~np.isnan(value))
                    values[node][case[i], draws.start + d] = value[i, d]
            for summed, component, levels in counting(self._integrals, "Drawing the gaps"):
                case = self._case_of[self._part_of[component]]
                integral, n_points = summed.for_drawing(joint, levels.max(), proposals)
                for members, some in _picked_blocks(integral, picked[component], n_points):
                    shape = (n_points, len(members), len(some))
                    z = {node: rng.standard_normal(shape) for node in integral.drawn}
                    log_weights, x = integral.evaluate(joint, members, some, z, rng)
                    point = choose(np.broadcast_to(log_weights, shape), rng)
                    i, d = np.nonzero(picked[component[members]][:, some])
                    for node, value in x.items():
                        where = case[members[i]], draws.start + some[d]
                        values[node][where] = np.broadcast_to(value, shape)[point[i, d], i, d]
        for owners, weighted in self._weighted:
            if weighted.target is not None:
                blank = np.full((self._n_cases, self._joint.n_draws), np.nan)
                drawn = weighted.evaluate(self._joint, rng)[1]
                values.setdefault(weighted.target, blank)[owners] = drawn
        return values

    def _draw_blocks(self) -> Iterator[tuple[slice, Joint]]:
        if len(self._parts):
            for draws in chunks(self._joint.n_draws, 32 * BLOCK / self._size):
                yield draws, self._joint.take(draws)

    def _components(self, joint: Joint) -> tuple[Array, Array]:
        """Give each component's log-probability, and the target's mean in it."""
        log_prob = joint.log_rows(self._component_rest)
        mean = np.zeros(log_prob.shape if self._target is not None else 0)
        log_prob[self._excluded] = -np.inf
        if self._target is not None:
            mean[:] = np.nan_to_num(self._fixed[:, self._target, None]) ** self._power
        for propagated, component in self._propagated:
            logs, means, _ = propagated.evaluate(joint, self._target, self._power)
            adding = summing(component, len(log_prob))
            log_prob += adding @ logs
            if self._target is not None:
                mean += adding @ means
        for integral, component, levels in counting(self._integrals, "Integrating"):
            for level in np.unique(levels):
                members = np.flatnonzero(levels == level)
                result = self._integrate(integral, joint, members, level)
                log_prob[component[members]] += result[0]
                if self._target in integral.nodes:
                    mean[component[members]] = result[1]
        return log_prob, mean

    def _mix(self, components: Array) -> tuple[Array, Array]:
        """Give each part's log-probability, and each component's share of its part."""
        if len(components) == len(self._parts):
            return components, np.ones_like(components)
        top = np.nan_to_num(np.maximum.reduceat(components, self._first[:-1]), neginf=0)
        weights = np.exp(components - top[self._part_of])
        total = np.add.reduceat(weights, self._first[:-1])
        with np.errstate(divide="ignore"):
            return top + np.log(total), weights / np.maximum(total, 1)[self._part_of]

    def _integrate(self, integral: Integral, joint: Joint, members: Array, level: int) -> Array:
        """Give the integral's log and, if it has the target, its mean: (1 or 2, case, draw)."""
        return integral.integrate(joint, members, level, self._target, self._power)

    def _choose_levels(
        self, integral: Integral, pilot: Joint, tolerance: float, slack: Array, alone: Array
    ) -> tuple[Array, Array]:
        n_cases, count = len(integral.cases), integral.n_levels
        levels, error, pending = np.zeros(n_cases, int), np.zeros(n_cases), np.arange(n_cases)
        if count == 1:
            return levels, error
        # With few draws the pilot has seen little, and the finer rule of a pair costs little.
        few = pilot.n_draws < _PILOT_DRAWS
        # Other numeric families can have a second mode, which two coarse rules would both miss.
        cautious = few or not integral.is_plain
        # A range's nodes take no account of the children, so a narrow peak moves among them.
        back = 0 if few else 1 + (cautious and not integral.cases.ranged[0].any())
        coarse, calm = self._integrate(integral, pilot, pending, 0), np.full(n_cases, not cautious)
        for level in range(1, count):
            fine = self._integrate(integral, pilot, pending, level)
            with np.errstate(invalid="ignore"):
                gap = np.where(fine == coarse, 0, np.abs(fine - coarse)).max(axis=(0, 2))
                gap = np.minimum(gap, _NO_AGREEMENT)
                spread = np.nan_to_num(fine.std(axis=2)).max(axis=0) if self._relative else np.inf
            close = gap < slack[pending] * np.clip(_SHARE_OF_SPREAD * spread, _FINEST, tolerance)
            done = close & calm
            error[pending], levels[pending] = gap, level - done * back
            done |= alone[pending] & integral.has_most_proposals(level)
            calm = (close | (not cautious))[~done]
            pending, coarse = pending[~done], fine[:, ~done]
            if not len(pending):
                break
        return levels, error


def _picked_blocks(
    integral: Integral, picked: Array, n_points: int
) -> Iterator[tuple[Array, Array]]:
    """Cover the marked (piece, draw) pairs with blocks: piece by piece, if most would be wasted."""
    wanted, every = np.flatnonzero(picked.any(axis=1)), np.arange(picked.shape[1])
    groups = [(wanted, every)]
    if n_points * (~picked[wanted]).sum() > _WORTH_A_CALL * len(wanted):
        groups = [(np.array([piece]), every[picked[piece]]) for piece in wanted]
    for pieces, draws in groups:
        for members, some in integral.blocks(pieces, len(draws), n_points):
            yield members, draws[some]


def longer_cuts(joint: Joint, cases: Cases) -> dict[int, int]:
    """Give longer cuts for the cases' missing counts, if theirs leave out more than a trace."""
    return lengthened(joint, cases, partial(_pilot_results, joint, None))


def _pilot_results(joint: Joint, target: int | None, cases: Cases) -> Array:
    pilot = joint.take(evenly(joint.n_draws, _PILOT_DRAWS))
    return np.append(*Marginal(pilot, cases, _ROUGH, target).log_prob_and_mean())


def _on_grids(joint: Joint, cases: Cases, suited: list[int], target: int | None) -> Cases:
    """Give cases with grids that are fine enough, or with none if those would cost too much."""
    if len(pieces := cases.split()[1]):
        # A grid beside other unknown values needs an integral at each of its points.
        beside = np.delete(pieces.unknown, suited, axis=1).any(axis=1)
        costly = beside | grids.is_tangled(cases, suited)
        own = pieces.unknown[:, suited].any(axis=1)
        if (costly & suits(joint, pieces, suited)).sum() > _FEW_PIECES * own.sum():
            return cases
    results = partial(grid_results, joint.take(evenly(joint.n_draws, _PILOT_DRAWS)), cases, target)
    tolerance = _FINEST if joint.n_draws < _PILOT_DRAWS and len(suited) == 1 else _ON_GRID
    found = grids.settle(dict.fromkeys(suited, grids.FIRST), results, tolerance)
    return grids.with_grids(cases, found or {})


def grid_results(
    joint: Joint, cases: Cases, target: int | None, chosen: grids.Grids
) -> tuple[Array, Array]:
    """Give log-probabilities and any means under some grids, and their error from other causes."""
    marginal = Marginal(joint, grids.with_grids(cases, chosen), _ROUGH, target)
    found = marginal.log_prob_and_mean()
    return np.array(found[: 1 + (target is not None)]), marginal.error[:, None]
