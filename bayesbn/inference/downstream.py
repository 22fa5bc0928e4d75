"""A target in many rows that hold nothing downstream of its unknown ancestors.

With no evidence to weigh, the expectation can be taken forwards, a node at a time, on plain arrays
of rows and draws. That is several times faster than `Question`, which it leaves all else to.
"""

import math
import zlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbn.arrays import Array, chunks, evenly
from bayesbn.data.table import Table
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import BLOCK, Joint, Regressed
from bayesbn.inference.particles import Particles
from bayesbn.inference.pinned import with_sure_values
from bayesbn.inference.predictor import Predictor
from bayesbn.inference.rules import n_levels, rule
from bayesbn.parallel import in_threads

# Up to this many rows times draws, `Question` is quick whatever it has to integrate.
_SMALL = 40_000
# The terms for one row and draw that are always worth adding up, those in all, and those ever.
_FEW_TERMS, _AFFORDABLE, _MOST_TERMS = 12, 100_000_000, 1000
_PILOT_ROWS, _PILOT_DRAWS = 100, 12
_TOLERANCE, _SHARE_OF_SPREAD, _FINEST = 1e-3, 0.01, 1e-8
# Particles for one average under each of the usual draws, and the most for all averages.
_PARTICLES, _MOST_PARTICLES, _USUAL_DRAWS = 512, 8192, 4000


# What is kept of some rows' (row, state, draw) answers, while those are still in cache.
type Keep[T] = Callable[[slice, Array], T]


def downstream[T](
    joint: Joint,
    table: Table,
    targets: Sequence[int],
    cut: Collection[int],
    ranges: Array | None,
    n_averaged: float,
    keep: Keep[T],
    n_draws: int | None = None,
    effort: float = 1.0,
) -> tuple[list[T], float] | None:
    """Give what `Question.answer` would, a block of rows at a time; or None if that is better.

    The rows will be averaged about ``n_averaged`` at a time. Where exact sums would take too long,
    only such averages are accurate, and the error is theirs. If these draws are some of
    ``n_draws``, the way is chosen for all of those. ``effort`` multiplies the particles under each.
    """
    if len(targets) > 1:
        return None
    target, values = targets[0], table.values.copy()
    values[:, target] = np.nan
    cases = Cases.of(joint.structure, replace(table, values=values), cut, [target]).conditioned()
    cases = with_sure_values(joint, cases)
    gaps = np.isnan(cases.values)
    if (gaps != gaps[0]).any() or cases.bounds:
        return None
    active = cases.active[0] & cases.take(slice(1)).tied_to([target])[0]
    nodes = [node for node in joint.structure.order if active[node]]
    if not all(gaps[0, node] and isinstance(joint.conditionals[node], Regressed) for node in nodes):
        return None
    cases = replace(cases, active=np.broadcast_to(active, gaps.shape))
    n_draws = n_draws or joint.n_draws
    size = max(len(cases), n_averaged) * n_draws
    most = np.clip(_AFFORDABLE / size, _FEW_TERMS, _MOST_TERMS if size > _SMALL else _FEW_TERMS)
    if found := _Sums(joint, cases, nodes, ranges).answer(most, keep):
        return found
    if joint.structure.sizes[nodes].all() or n_averaged * n_draws <= _SMALL:
        return None
    effort *= max(_USUAL_DRAWS // n_draws, 1)
    return _simulated(joint, cases, target, ranges, n_averaged, effort, keep)


def _asked(response: Any, eta: Array, aux: Array, ranges: Array | None) -> Array:
    """Give the probability of each state or range, or as one entry the mean."""
    if response.discrete:
        return response.probabilities(eta, aux)
    if ranges is None:
        return response.mean(eta, aux)[None]
    shape = np.broadcast_shapes(eta.shape[1:], aux.shape[1:])
    found = np.empty((len(ranges), *shape))
    for own, (low, high) in zip(found, ranges, strict=True):
        if response.linear and low == -np.inf:
            own[...] = response.cdf(eta, aux, high)
        else:
            np.exp(response.log_between(eta, aux, np.asarray(low), np.asarray(high)), out=own)
    return found


class _Sums:
    """Nested sums over the states of discrete nodes, and over points for Gaussian ones."""

    def __init__(self, joint: Joint, cases: Cases, nodes: list[int], ranges: Array | None) -> None:
        self._joint, self._cases, self._nodes, self._ranges = joint, cases, nodes, ranges
        self._numbers = [node for node in nodes if not joint.structure.sizes[node]]
        # The numbers whose means will do, since the answer is linear in them.
        # For the ranges of a Gaussian target, their variances are needed too.
        self._spread = ranges is not None and joint.conditionals[nodes[-1]].response.linear
        straight = ranges is None or self._spread
        self._linear = set(self._numbers).intersection(nodes[-1:] if straight else ())
        for node in reversed(self._numbers):
            readers = [own for own in nodes if node in joint.structure.parents[own]]
            normal = joint.conditionals[node].response.linear or not self._spread
            if normal and readers and all(self._is_linear(reader, node) for reader in readers):
                self._linear.add(node)
        self._curved = [node for node in self._numbers if node not in {*self._linear, nodes[-1]}]

    def _is_linear(self, child: int, parent: int) -> bool:
        own = self._joint.conditionals[child]
        inputs, numbers = own.inputs, set(self._numbers)
        return (
            child in self._linear
            and own.response.located
            and all(curve.parents[0] != parent for curve in inputs.curves)
            and all(len(numbers.intersection(m)) == 1 for m in inputs.monomials if parent in m)
        )

    def answer[T](self, most_terms: float, keep: Keep[T]) -> tuple[list[T], float] | None:
        """Give the answers and their error, if they take no more than so many terms."""
        joint, cases = self._joint, self._cases
        if not all(joint.conditionals[node].response.linear for node in self._curved):
            return None
        if (chosen := self._choose_level(most_terms)) is None:
            return None
        width = (
            len(self._ranges)
            if self._ranges is not None
            else joint.structure.sizes[self._nodes].max()
        )
        blocks = list(chunks(len(cases), BLOCK / joint.n_draws / max(width, 2)))

        def block(rows: slice) -> list[T]:
            found = self._total(joint, cases.take(rows), chosen[0])
            return [keep(rows, found)] if np.isfinite(found).all() else []

        parts = in_threads(block, blocks, "Averaging")
        return ([own for (own,) in parts], chosen[1]) if all(parts) else None

    def _choose_level(self, most_terms: float) -> tuple[int, float] | None:
        """Give the first rule that the next one confirms, and how closely."""
        n_states = self._joint.structure.sizes[self._nodes[:-1]].clip(min=1).prod(dtype=float)
        pilot = self._joint.take(evenly(self._joint.n_draws, _PILOT_DRAWS))
        cases, coarse = self._cases.take(evenly(len(self._cases), _PILOT_ROWS)), None
        for level in range(n_levels(1) - 1):
            if n_states * len(rule(1, level)[1]) ** len(self._curved) > most_terms:
                break
            if not self._curved:
                return level, 0.0
            coarse = self._total(pilot, cases, level) if coarse is None else coarse
            fine = self._total(pilot, cases, level + 1)
            if not np.isfinite(fine).all():
                break
            # It is the average that counts, but errors of both signs must not pass for none.
            gap, spread = np.abs(fine - coarse).mean(axis=0).max(), fine.mean(axis=0).std(axis=1)
            if gap < np.clip(_SHARE_OF_SPREAD * spread.max(), _FINEST, _TOLERANCE):
                return level, float(gap)
            coarse = fine
        return None

    def _total(self, joint: Joint, cases: Cases, level: int) -> Array:
        structure, (points, log_weights) = joint.structure, rule(1, level)
        made, known = dict[tuple[Any, ...], Predictor](), dict(enumerate(cases.values.T))
        noises = [None, *self._linear.difference(self._nodes[-1:])]

        def onwards(position: int, values: dict[int, Any]) -> Any:
            node = self._nodes[position]
            states, response = structure.discrete[node], joint.conditionals[node].response
            if (key := (node, *(values[p] for p in states if p in self._nodes))) not in made:
                codes = np.empty((len(cases), len(states)), np.int64)
                for column, parent in zip(codes.T, states, strict=True):
                    column[:] = np.ravel(values[parent])
                own, group = joint.conditionals[node], structure.group_of(node, cases.group)
                made[key] = Predictor.of(own, group, codes, known, self._numbers)
            eta, aux = made[key].arguments(values)
            if node == self._nodes[-1]:
                if len(eta) > 1 and self._spread:
                    eta, aux = eta[:1], np.sqrt(aux**2 + ((eta[1:] - eta[0]) ** 2).sum(axis=0))
                return _asked(response, eta, aux, self._ranges)
            if node in self._linear and self._spread:
                # Along a first axis: its mean, and then its value with each noise in turn at 1.
                own_noise = np.array([own == node for own in noises])[:, None, None]
                return onwards(position + 1, values | {node: eta + own_noise * response.sd(aux)})
            if node in self._linear:
                return onwards(position + 1, values | {node: response.mean(eta, aux)})
            if response.discrete:
                terms: Any = enumerate(_asked(response, eta, aux, None))
            else:
                numbers = (eta[0] + z * response.sd(aux) for z in points[0])
                terms = zip(numbers, np.exp(log_weights), strict=True)
            return sum(share * onwards(position + 1, values | {node: x}) for x, share in terms)

        with np.errstate(over="ignore", invalid="ignore"):
            return onwards(0, dict(enumerate(cases.values.T[:, :, None]))).swapaxes(0, 1)


def _simulated[T](
    joint: Joint,
    cases: Cases,
    target: int,
    ranges: Array | None,
    n_averaged: float,
    effort: float,
    keep: Keep[T],
) -> tuple[list[T], float]:
    """Draw the target's unknown ancestors: several times in each of few rows, or else in some rows.

    Those take turns under the draws. The others have their means over all draws, and the rows that
    are drawn make up for that, so every weighted sum keeps its expectation.
    """
    each = effort * min(_PARTICLES / n_averaged, _MOST_PARTICLES / len(cases))
    size, turns = math.ceil(each), max(1, min(int(1 / each), len(cases)))
    blocks = list(chunks(joint.n_draws, min(BLOCK / 8 * turns / size / len(cases), _USUAL_DRAWS)))
    turns, response = min(turns, len(blocks)), joint.conditionals[target].response
    # Rows that differ only in what was set for all of them get the same random numbers.
    seed = zlib.crc32(np.nan_to_num(cases.values - cases.values[0]).tobytes())
    order = np.random.default_rng(seed).permutation(len(cases))

    def block(index: int) -> tuple[Array, Array]:
        rows, rng = np.sort(order[index % turns :: turns]), np.random.default_rng([seed, index])
        particles = Particles(joint.take(blocks[index]), cases.take(rows), size, rng, but=target)
        terms = _asked(response, *particles.arguments(target, np.arange(len(rows))), ranges)
        terms = terms - particles.luck(terms - terms.mean(axis=(2, 3), keepdims=True))
        return rows, terms.mean(axis=2).swapaxes(0, 1)

    parts = in_threads(block, range(len(blocks)), "Simulating")
    total, count = np.zeros((len(cases), parts[0][1].shape[1], 1)), np.zeros((len(cases), 1, 1))
    for rows, own in parts:
        total[rows] += own.sum(axis=2, keepdims=True)
        count[rows] += own.shape[2]
    means, variance = total / count, 0.0
    for rows, own in parts:
        own -= means[rows]
        variance += own.var(axis=0).sum(axis=1).max() / joint.n_draws

    def of_rows(some: slice) -> T:
        found = np.repeat(means[some], joint.n_draws, axis=2)
        for draws, (rows, own) in zip(blocks, parts, strict=True):
            at = slice(*np.searchsorted(rows, [some.start, some.stop]))
            found[rows[at] - some.start, :, draws] += turns * own[at]
        return keep(some, found)

    pieces = list(chunks(len(cases), BLOCK / means.shape[1] / joint.n_draws))
    return in_threads(of_rows, pieces, "Averaging"), math.sqrt(variance * turns / n_averaged)
