"""Every node given one case, by likelihood weighting.

An exact answer about a node multiplies the quadratures of all its unknown ancestors, for each group
and given row. One set of particles serves all nodes at a cost that only adds up over them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from bayesbn.arrays import Array, chunks, evenly, pick
from bayesbn.data.table import Table
from bayesbn.inference.cases import Cases
from bayesbn.inference.effects import relative
from bayesbn.inference.inquiry import Inquiry
from bayesbn.inference.joint import Joint
from bayesbn.inference.particles import Particles
from bayesbn.inference.pinned import with_sure_values
from bayesbn.parallel import in_threads

# New levels differ so much from draw to draw that more draws do more good than more particles.
_DRAWS, _DRAWS_OF_NEW_LEVELS = 400, 1000
# In each half of a pass, and in one block of it.
_PARTICLES, _BLOCK = 100_000, 25_000
# The effective particles under a typical draw that further passes aim for, and the least to trust.
_WANTED, _LEAST, _MOST_PASSES = 400, 25, 12
# Particles times nodes that take about a second.
_AFFORDABLE = 15_000_000
_LEAST_IN_ALL, _LEAST_DRAWS, _VALUES = 2000, 100, 20_000
_MOST_PAIRS, _PAIRS_A_SWEEP, _PILOT_DRAWS, _MOST_CALIBRATED = 1000, 64, 16, 50


@dataclass(frozen=True, eq=False)
class Simulated:
    """What particles say of some nodes, on the standardised scale.

    Attributes
    ----------
    draws
        By node, (state, draw) probabilities or (1, draw) means. A node is left out if its mean
        does not settle.
    values
        By numeric node, a sample of its values under all draws.
    """

    draws: dict[int, Array]
    values: dict[int, Array]


class _Run(NamedTuple):
    """Some particles under some draws: their weights, and each node's weighted sums and values."""

    half: int
    draws: slice
    size: int
    log_unit: Array
    mass: Array
    square: Array
    sums: dict[int, Array]
    values: dict[int, Array]


class _Remembering(Particles):
    """Particles that keep each node's predictors, and no control variates."""

    def __init__(self, *arguments: Any) -> None:
        self.kept: dict[int, tuple[Array, Array]] = {}
        super().__init__(*arguments)

    def arguments(self, node: int, rows: Array) -> tuple[Array, Array]:
        found = super().arguments(node, rows)
        if len(rows) == len(self._parts):
            self.kept[node] = found
        return found

    def _draw(self, response: Any, eta: Array, aux: Array, rng: Any, in_all: bool) -> Array:
        return super()._draw(response, eta, aux, rng, False)


def simulate_nodes(inquiry: Inquiry) -> Simulated | None:
    """Answer for each target on its own, or give None if the evidence is too unlikely."""
    new = inquiry.scope.population is not None
    places = list(_places(inquiry))
    n_draws, runs = places[0][0].n_draws, _runs(inquiry, places, range(1))
    masses, squares, _ = _totals(runs, n_draws)
    effective = np.median(masses.sum(axis=0) ** 2 / np.maximum(squares.sum(axis=0), 1e-300))
    least = max(_LEAST, _LEAST_IN_ALL / n_draws)
    if effective * _MOST_PASSES < least:
        return None
    # Passes that only steady the intervals are not worth a long wait.
    affordable = _AFFORDABLE / sum(run.size for run in runs) / len(inquiry.targets)
    passes = ceil(max(least / effective, 0 if new else min(_WANTED / effective, affordable)))
    passes = min(passes, _MOST_PASSES)
    return _combined(inquiry, runs + _runs(inquiry, places, range(1, passes)), n_draws)


def _places(inquiry: Inquiry) -> Iterator[tuple[Joint, Table, Array]]:
    """Yield the case in each of its groups and given rows, with the distribution and the shares."""
    scope, population = inquiry.scope, inquiry.scope.population
    if population is None:
        (pairs,) = inquiry.pairs(1e9)
        table, shares = pairs.table, np.exp(pairs.log_shares)
        if len(shares) > _MOST_PAIRS:
            table, shares = _some_pairs(inquiry, table, shares)
        # Each pair takes a particle, so many of them leave time for fewer draws.
        n_draws = np.clip(_PARTICLES // len(shares), _DRAWS // 2, _DRAWS)
        yield scope.joint.take(evenly(scope.joint.n_draws, n_draws)), table, shares
        return
    structure, kept = scope.joint.structure, population.kept
    everything = range(len(structure.names))
    wanted = inquiry.needed
    scope.refuse_barred(wanted)
    # As for many cases, since each given row may need levels of its own.
    for pairs in replace(inquiry, n_cases=_MOST_PAIRS).pairs(_PAIRS_A_SWEEP):
        joint, group, _ = population.given(Cases.of(structure, pairs.table, everything), wanted)
        joint = joint.take(kept[evenly(len(kept), _DRAWS_OF_NEW_LEVELS)])
        yield joint, replace(pairs.table, group=group), np.exp(pairs.log_shares)


def _some_pairs(inquiry: Inquiry, table: Table, shares: Array) -> tuple[Table, Array]:
    """Pick the pairs that the evidence favours, with shares that make them stand for all."""
    joint, rng = inquiry.scope.joint, np.random.default_rng(0)
    pilot = joint.take(np.resize(evenly(joint.n_draws, _PILOT_DRAWS), _PILOT_DRAWS))
    with np.errstate(all="ignore"):
        logs = _Remembering(pilot, _cases(inquiry, pilot, table), 1, rng).log_weights
    target = shares * relative(logs.ravel(), 0).reshape(len(shares), -1).mean(axis=1)
    # The pilot is rough, so every pair keeps some chance.
    chances = 0.7 * target / target.sum() + 0.3 * shares / shares.sum()
    places = (np.arange(_MOST_PAIRS) + rng.random(_MOST_PAIRS)) / _MOST_PAIRS
    picks, counts = np.unique(pick(chances, places), return_counts=True)
    weights = counts / chances[picks] / _MOST_PAIRS

    # As a survey's weights are calibrated: the given values' means become those of all pairs.
    columns = [np.ones(len(shares))]
    for node in np.flatnonzero(inquiry.lacking[0]):
        values, n_states = table.values[:, node], joint.structure.sizes[node]
        columns += [values == k for k in range(1, n_states)] if n_states else [values]
    x, own = np.column_stack(columns[:_MOST_CALIBRATED]), weights * target[picks]
    slopes = np.linalg.lstsq((own * x[picks].T) @ x[picks], target @ x - own @ x[picks])[0]
    return table.take(picks), shares[picks] * weights * (1 + x[picks] @ slopes).clip(0.2, 5)


def _cases(inquiry: Inquiry, joint: Joint, table: Table, keep: Sequence[int] = ()) -> Cases:
    return with_sure_values(joint, inquiry.cases(joint.structure, table, keep))


def _runs(inquiry: Inquiry, places: list[tuple[Joint, Table, Array]], passes: range) -> list[_Run]:
    n_draws = places[0][0].n_draws
    n_pairs = sum(len(shares) for *_, shares in places)
    size = ceil(_PARTICLES / n_draws / n_pairs)
    blocks = list(chunks(n_draws, _BLOCK * len(places) / size / n_pairs))
    tasks = list(product(passes, range(2), range(len(places)), range(len(blocks))))

    def run(task: tuple[int, ...]) -> _Run:
        _, half, place, block = task
        (joint, table, shares), rng = places[place], np.random.default_rng(task)
        found = _run(inquiry, joint.take(blocks[block]), table, shares, size, rng)
        return _Run(half, blocks[block], *found)

    return in_threads(run, tasks, "Simulating")


def _run(
    inquiry: Inquiry, joint: Joint, table: Table, shares: Array, size: int, rng: np.random.Generator
) -> tuple[Any, ...]:
    structure, cases = joint.structure, _cases(inquiry, joint, table, inquiry.targets)
    upstream = replace(inquiry, targets=()).needed
    with np.errstate(all="ignore"):
        particles = _Remembering(joint, cases, size, rng)
        logs = particles.log_weights + np.log(shares / size)[:, None, None]
        log_unit = logs.max(axis=(0, 1)).clip(min=-1e300)
        weights, sums, values = np.exp(logs - log_unit), {}, {}
        flat = weights.reshape(-1, joint.n_draws)
        places = (np.arange(n := ceil(len(flat) / 8)) + rng.random(n)) / n
        picks = np.column_stack([pick(own + 1e-300, places) for own in flat.T])
        for node in inquiry.targets:
            response: Any = joint.conditionals[node].response
            drawn, n_states = particles.values[node], structure.sizes[node]
            # With no evidence below it, a node's distribution given its parents has less noise.
            kept = None if upstream[node] else particles.kept.get(node)
            if n_states:
                states = np.arange(n_states)[:, None, None, None]
                terms = response.probabilities(*kept) if kept else drawn == states
            else:
                values[node] = np.take_along_axis(drawn.reshape(flat.shape), picks, axis=0)
                terms = response.mean(*kept) if kept and response.family.function("mean") else drawn
                terms = np.where(weights > 0, terms, 0)[None]
            sums[node] = (terms * weights).sum(axis=(1, 2))
    return flat.size, log_unit, flat.sum(axis=0), (flat**2).sum(axis=0), sums, values


def _totals(runs: list[_Run], n_draws: int) -> tuple[Array, Array, Array]:
    """Give the (half, draw) sums of the weights and of their squares, and each draw's log unit."""
    log_unit, (masses, squares) = np.full(n_draws, -np.inf), np.zeros((2, 2, n_draws))
    for run in runs:
        log_unit[run.draws] = np.maximum(log_unit[run.draws], run.log_unit)
    for run in runs:
        unit = np.exp(run.log_unit - log_unit[run.draws])
        masses[run.half, run.draws] += unit * run.mass
        squares[run.half, run.draws] += unit**2 * run.square
    return masses, squares, log_unit


def _combined(inquiry: Inquiry, runs: list[_Run], n_draws: int) -> Simulated | None:
    masses, squares, log_unit = _totals(runs, n_draws)
    if not masses.all():
        return None
    mass, of_draws = masses.sum(axis=0), np.ones(n_draws)
    if inquiry.scope.population is not None:
        # The evidence also says which of the draws' new levels are likely.
        of_draws = mass * np.exp(log_unit - log_unit.max())
        if of_draws.sum() ** 2 < min(_LEAST_DRAWS, n_draws / 2) * (of_draws**2).sum():
            return None
    picks = pick(of_draws, (np.arange(n_draws) + 0.5) / n_draws)
    units = [np.exp(run.log_unit - log_unit[run.draws]) for run in runs]
    found, sample = Simulated({}, {}), np.zeros(0, np.int64)
    if runs[0].values:
        shares = [u * r.mass * (of_draws / mass)[r.draws] for r, u in zip(runs, units, strict=True)]
        sample = _sample(runs, shares, int(min((mass**2 / squares.sum(axis=0)).sum(), _VALUES)))
    for node in inquiry.targets:
        sums = np.zeros((2, len(runs[0].sums[node]), n_draws))
        for run, unit in zip(runs, units, strict=True):
            sums[run.half, :, run.draws] += unit * run.sums[node]
        draws = (sums.sum(axis=0) / mass)[:, picks]
        with np.errstate(invalid="ignore", over="ignore"):
            # The halves differ by twice the noise of their mean.
            noise = (np.diff(sums / masses[:, None], axis=0)[0][:, picks] ** 2).mean(axis=1) / 4
        if node in runs[0].values:
            values = np.concatenate([run.values[node].ravel() for run in runs])[sample]
            found.values[node] = values = values[np.isfinite(values)]
            if not len(values):
                return None
            settled = np.sqrt(noise[0]) <= np.ptp(np.quantile(values, [0.01, 0.99])) / 4 + 1e-9
            if not (settled and np.isfinite(draws.var())):
                continue
        found.draws[node] = _without_noise(draws, noise)
    return found


def _sample(runs: list[_Run], shares: list[Array], count: int) -> Array:
    """Pick positions among any node's values in all runs, by each run's share of each draw."""
    sizes = (len(next(iter(run.values.values()))) for run in runs)
    chances = [np.tile(own / size, size) for own, size in zip(shares, sizes, strict=True)]
    return pick(np.concatenate(chances), np.random.default_rng(0).random(count))


def _without_noise(draws: Array, noise: Array) -> Array:
    """Shrink (state, draw) estimates so that their variance is that of the posterior alone."""
    mean, variance = draws.mean(axis=1, keepdims=True), draws.var(axis=1)
    kept = np.sqrt(np.maximum(variance - noise, 0) / np.maximum(variance, 1e-300))
    return mean + kept[:, None] * (draws - mean)
