"""Averages over rows under each draw, with the rows' own sampling error.

Rows are weighted anew in each draw, as in Rubin's Bayesian bootstrap. They are dealt at random into
**bags** that share a weight, which gives an average the same variance at a cost that does not grow
with the rows. A fit always has the same weights, so its answers pair up draw by draw.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayesbn.arrays import Array, chunks, distinct, evenly, summing
from bayesbn.data.table import Table
from bayesbn.inference.downstream import Keep, downstream
from bayesbn.inference.joint import Joint
from bayesbn.inference.question import Question, Scope
from bayesbn.inference.rows import CHUNK
from bayesbn.progress import counting, once_slow

_BAGS = 2000
# Past this many distinct rows times draws, the draws meet a sample with some of every subgroup.
_MOST_PAIRS, _LEAST_ROWS, _OF_SUBGROUP, _PILOT_DRAWS = 10_000_000, 2500, 200, 16


@dataclass(frozen=True, eq=False)
class Rows:
    """Complete rows that stand under some draws, each with its subgroup, weight and unit.

    Rows of one unit, such as a sequence, were sampled together.
    """

    values: Array
    group: Array
    member: Array
    weights: Array
    unit: Array
    draws: Array


@dataclass(frozen=True, eq=False)
class _Part:
    """The distinct ones of some `Rows`.

    ``bags`` has each one's weight by bag. Those ``chosen`` for all the draws stand for ``times``
    their own weight.
    """

    table: Table
    member: Array
    bags: csr_array
    draws: Array
    chosen: Array
    times: Array


@dataclass(frozen=True, eq=False)
class Asked:
    """A target, or the chances of some of its ``ranges``, with the values of some nodes set.

    ``n_draws`` and ``effort`` are as `downstream` takes them.
    """

    joint: Joint
    target: int
    settings: Mapping[int, float]
    ranges: Array | None
    n_draws: int
    effort: float = 1.0

    @property
    def n_states(self) -> int:
        """The numbers in one answer."""
        sizes = self.joint.structure.sizes
        return max(int(sizes[self.target]), 1) if self.ranges is None else len(self.ranges)

    def of[T](self, table: Table, n_averaged: float, keep: Keep[T]) -> tuple[list[T], float]:
        """Answer for some rows, which it changes, as `downstream` does."""
        table.values[:, list(self.settings)] = list(self.settings.values())
        arguments = table, [self.target], np.flatnonzero(~np.isnan(table.values[0])).tolist()
        if found := downstream(
            self.joint, *arguments, self.ranges, n_averaged, keep, self.n_draws, self.effort
        ):
            return found
        answers, error = Question(Scope(self.joint), *arguments, ranges=self.ranges).answer()
        return [keep(slice(None), answers)], error


class Standardisation:
    """Sets of rows, to average a target over by subgroup.

    Parameters
    ----------
    sets
        Under any draw, each row of the data is in at most one of them.
    n_subgroups, n_units, seed
        The seed is the fit's.
    kept, n_draws
        The draws that a thinned fit has, of how many.

    Attributes
    ----------
    present
        Whether each subgroup has rows under every draw.
    """

    def __init__(
        self,
        sets: Sequence[Rows],
        n_subgroups: int,
        n_units: int,
        seed: int,
        kept: Array,
        n_draws: int,
    ) -> None:
        rng, self._n_subgroups = np.random.default_rng(seed), n_subgroups
        self._n_draws = n_draws
        n_bags = min(n_units, _BAGS)
        bag = rng.permutation(n_units) % n_bags
        weights = rng.standard_exponential((n_bags, n_draws), np.float32)
        self._weights = weights if len(kept) == n_draws else weights.take(kept, axis=1)
        found = (
            self._part(own, bag, np.flatnonzero(np.isin(kept, own.draws)), rng) for own in sets
        )
        self._parts = [part for part in found if len(part.table) and len(part.draws)]
        mass, squares = np.zeros((2, n_subgroups, len(kept)))
        for part in self._parts:
            totals = part.bags.sum(axis=1)[part.chosen] * part.times
            member = part.member[part.chosen]
            mass[:, part.draws] += np.bincount(member, totals, n_subgroups)[:, None]
            squares[:, part.draws] += np.bincount(member, totals**2, n_subgroups)[:, None]
        self.present = (mass > 0).all(axis=1)
        effective = mass[self.present] ** 2 / squares[self.present]
        self._n_averaged = float(np.median(effective)) if effective.size else 1.0

    def _part(self, rows: Rows, bag: Array, draws: Array, rng: np.random.Generator) -> _Part:
        own = np.flatnonzero(rows.weights > 0)
        read = rows.values[own][:, ~np.isnan(rows.values[:1]).all(axis=0)]
        first, which = distinct([rows.member[own], rows.group[own], *read.T], len(own))
        shape = len(first), len(self._weights)
        bags = csr_array((rows.weights[own], (which, bag[rows.unit[own]])), shape)
        first, totals = own[first], bags.sum(axis=1)
        table = Table(rows.values[first], rows.group[first], pd.Index(first, name="row"))
        member, chances = rows.member[first], np.ones(len(first))
        if len(first) > (most := max(_MOST_PAIRS / self._n_draws, _LEAST_ROWS)):
            sizes = np.bincount(member, totals)[member]
            chances = (totals * np.maximum(most / totals.sum(), _OF_SUBGROUP / sizes)).clip(max=1)
        chosen = np.flatnonzero(rng.random(len(first)) < chances)
        times = 1 / chances[chosen]
        drawn = np.bincount(member[chosen], totals[chosen] * times)[member[chosen]]
        times *= np.bincount(member, totals)[member[chosen]] / drawn
        return _Part(table, member, bags, draws, chosen, times)

    def average(self, asked: Asked) -> tuple[Array, float]:
        """Give the (subgroup, state, draw) averages, and their error."""
        total, worst = np.zeros((self._n_subgroups, asked.n_states + 1, asked.joint.n_draws)), 0.0
        for part in counting(self._parts, "Standardising"):
            draws = slice(part.draws[0], part.draws[-1] + 1)
            own = replace(asked, joint=asked.joint.take(draws))
            sums, error = self._sums(own, part, part.chosen, partial(self._bootstrap, part, draws))
            total[..., draws] += sums
            if len(part.chosen) < len(part.table):
                # All rows, under a few draws, say how far the sample is off.
                total[..., draws] += self._shortfall(own, part)
            worst = max(worst, error)
        return total[self.present, :-1] / total[self.present, -1:], worst

    def pilot(self, asked: Asked) -> Array:
        """Give rough averages, under a few draws and without sampling error."""
        total: Any = sum(self._rough(asked, own, own.chosen, own.times) for own in self._parts[:2])
        return total[self.present, :-1] / total[self.present, -1:]

    def _shortfall(self, asked: Asked, part: _Part) -> Array:
        """Give what all the rows add up to beyond the chosen ones."""
        # This error is shared by all the part's draws, so its few get the particles of many.
        effort, n_rows = len(part.draws) / _PILOT_DRAWS, len(part.table)
        chosen = self._rough(replace(asked, effort=effort), part, part.chosen, part.times)
        asked = replace(asked, effort=effort * len(part.chosen) / n_rows)
        every = self._rough(asked, part, np.arange(n_rows), np.ones(n_rows))
        return (every - chosen).mean(axis=2, keepdims=True)

    def _rough(self, asked: Asked, part: _Part, rows: Array, times: Array) -> Array:
        asked = replace(asked, joint=asked.joint.take(evenly(asked.joint.n_draws, _PILOT_DRAWS)))
        weights = part.bags.sum(axis=1)[rows] * times
        return self._sums(asked, part, rows, lambda at: weights[at, None])[0]

    def _bootstrap(self, part: _Part, draws: slice, at: Array) -> Array:
        """Give the (row, draw) weights of some of the chosen rows."""
        bags, times = part.bags[part.chosen[at]], part.times[at, None]
        weights = bags.astype(np.float32) @ self._weights[:, draws]
        if (times == 1).all():
            return weights
        # A row that stands for several has less sampling error than one row has.
        return np.sqrt(times) * weights + bags.sum(axis=1)[:, None] * (times - np.sqrt(times))

    def _sums(
        self, asked: Asked, part: _Part, rows: Array, weigh: Callable[[Array], Array]
    ) -> tuple[Array, float]:
        """Give each subgroup's weighted totals over some rows, and last that of the weights."""
        total = np.zeros((self._n_subgroups, asked.n_states + 1, asked.joint.n_draws))
        worst = 0.0

        def add(positions: Array, some: slice, found: Array) -> tuple[Array, Array]:
            at = positions[some]
            weights = np.broadcast_to(weigh(at), found[:, 0].shape)
            members, which = np.unique(part.member[rows[at]], return_inverse=True)
            adding = summing(which, len(members))
            terms = (*(own * weights for own in found.swapaxes(0, 1)), weights)
            return members, np.stack([adding @ own for own in terms], axis=1)

        blocks = chunks(len(rows), 4 * CHUNK / asked.n_states / max(asked.joint.n_draws, 200))
        for some in once_slow(blocks, "Standardising", lambda own: own.stop / len(rows)):
            digests, error = asked.of(
                part.table.take(rows[some]), self._n_averaged, partial(add, np.r_[some])
            )
            for members, sums in digests:
                total[members] += sums
            worst = max(worst, error)
        return total, worst
