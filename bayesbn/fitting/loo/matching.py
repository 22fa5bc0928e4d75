"""Moment matching (Paananen and others, 2021), for an average that the draws do not reach.

The posterior mean of a positive function is estimated from draws that have been shifted and
stretched towards where it is large, and weighted for that. Half of the draws choose the map and
the other half give the estimate, so that a map which suits only its own draws is found out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.special import softmax

from bayesbn.arrays import Array, evenly, log_mean
from bayesbn.engine.bridging import LEAST_OVERLAP, bridge_ratio
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.smoothing import smoothed_scores
from bayesbn.fitting.loo.unconstrained import Coordinates
from bayesbn.fitting.loo.whole import RowsLikelihood
from bayesbn.model.parameters import Parameters
from bayesbn.model.program import Program

type Function = Callable[[Sequence[Parameters]], Array]

_LEAST_DRAWS, _MOST_DRAWS, _RUN = 200, 2000, 25
_MOST_STEPS, _PATIENCE, _FAR, _SHARE_OF_GAIN = 100, 2, 0.4, 0.3
# Shares of the draws that are effective: in the weights of one step, and in an estimate.
_STEP_SHARE, _GOOD_SHARE, LEAST_SHARE = 0.25, 0.4, 0.025
_DRAWS_PER_COORDINATE, _FEW_COORDINATES = 4, 40
# In nats: a correction that takes moment matching far from the fit.
FAR = 3


@dataclass(frozen=True, eq=False)
class Matched:
    """Moved draws, their log-weights as a sample of the posterior, and what they estimate."""

    draws: Sequence[Parameters]
    log_weights: Array
    log_mean: float
    share: float
    pareto_k: float

    @classmethod
    def of(cls, draws: Sequence[Parameters], log_weights: Array, terms: Array) -> "Matched":
        """Sum up the logs of the terms whose mean is wanted."""
        # A draw far below the others weighs nothing, and only the upper tail is fitted.
        pareto_k = smoothed_scores(-np.maximum(terms, terms.max() - 500)[None], 1.0)[2, 0]
        summary = map(float, (log_mean(terms), elpd.effective_share(terms), pareto_k))
        return cls(draws, log_weights, *summary)

    @property
    def reliable(self) -> bool:
        """Whether enough draws are effective, and their weights' tail is light enough."""
        return self.share >= LEAST_SHARE and self.pareto_k <= elpd.good_k(len(self.log_weights))


@dataclass(frozen=True, eq=False)
class _Affine:
    """A map of some of one node's coordinates, from one system of them to another."""

    source: Coordinates
    target: Coordinates
    moved: Array
    matrix: Array
    offset: Array

    def __call__(self, points: Array) -> Array:
        points = points.copy()
        points[self.moved] = self.matrix @ points[self.moved] + self.offset
        return points


type Maps = dict[int, _Affine]


class _Attempt:
    """Some maps, and how well the draws that they move suit the function."""

    def __init__(self, maps: Maps, terms: Array) -> None:
        terms = _finite(terms)
        self.maps, self.height, self.power = maps, float(np.median(terms)), 1.0
        terms = terms - terms.max()
        while elpd.effective_share(self.power * terms) < _STEP_SHARE and self.power > 1e-12:
            self.power *= 0.9
        self.score = self.power * float(elpd.effective_share(self.power * terms))
        self.weights = softmax(self.power * terms)


class Matcher:
    """A fit's draws, ready to be moved towards one function after another."""

    def __init__(self, program: Program, draws: Sequence[Parameters]) -> None:
        self._nodes, self._draws, self._likelihood = program.nodes, draws, RowsLikelihood(program)
        self._systems: dict[int, Coordinates] = {}
        self._halves, self._unmoved = _halves(draws), lru_cache(maxsize=64)(self._likelihood)
        self._size = self._halves[0][0].aux.shape[-1]

    def match(self, log_f: Function, nodes: Sequence[int], group: Array) -> Matched | None:
        """Estimate the mean of a function that reads some nodes under one row's group code.

        Gives the first reliable estimate or else the best, and None if nothing can be moved.
        """
        found, nodes = [], self._owners(nodes)
        for unmoved in self._choices(nodes, group) if 2 * self._size >= _LEAST_DRAWS else ():
            with np.errstate(all="ignore"):
                draws, log_weights = self._move(self._halves[1], self._adapt(log_f, unmoved))
                terms = _finite(log_weights + log_f(draws))
            found.append(Matched.of(draws, log_weights, terms))
            if found[-1].reliable:
                return found[-1]
        # Draws that fall short of the function's mass make its mean too low, hardly ever too high.
        return max(found, key=lambda matched: matched.log_mean, default=None)

    def bridge_to(
        self, log_f: Function, nodes: Sequence[int], goal: Sequence[Parameters]
    ) -> float | None:
        """Give the log of that mean, given draws from the posterior times the function.

        The draws are moved to their moments, however far off, and bridge sampling
        joins the two sets of draws. Gives None if they still overlap too little.
        """
        (fitted, kept), forth, back = _halves(goal), {}, {}
        for node in self._owners(nodes):
            ours, own = self._system(node), (self._halves[0][node], fitted[node])
            (before, spread), (after, _) = map(_summary, own)
            # A map of a node that has hardly changed would only add noise.
            if (abs(after - before) > spread / 2).any() and len(ours.shared) <= self._size:
                ends = [(ours, own[0]), (Coordinates(self._nodes[node], own[1]), own[1])]
                forth[node], back[node] = _between(*ends), _between(*ends[::-1])
        with np.errstate(all="ignore"):
            draws, log_weights = self._move(self._halves[1], forth)
            lower, upper = log_weights + log_f(draws), log_f(kept) - self._move(kept, back)[1]
        log_ratio, overlap = bridge_ratio(_finite(upper), _finite(lower))
        return log_ratio if overlap >= LEAST_OVERLAP else None

    def _owners(self, nodes: Sequence[int]) -> list[int]:
        return list(dict.fromkeys(self._nodes[node].owner for node in nodes))

    def _system(self, node: int) -> Coordinates:
        if node not in self._systems:
            self._systems[node] = Coordinates(self._nodes[node], self._draws[node])
        return self._systems[node]

    def _choices(self, nodes: Sequence[int], group: Array) -> Iterator[Maps]:
        """List the coordinates to move: first a few, since each adds noise, and then all."""
        most, before = self._size / _DRAWS_PER_COORDINATE, 0
        for room in (_FEW_COORDINATES, most):
            maps = {}
            for node in nodes:
                system = self._system(node)
                moved = system.read_by(group)
                moved |= bool(self._nodes[node].hierarchies) and len(moved) <= room
                if 0 < (size := moved.sum()) <= most:
                    maps[node] = _Affine(system, system, moved, np.eye(size), np.zeros((size, 1)))
            if (count := sum(len(own.offset) for own in maps.values())) > before:
                yield maps
            before = count

    def _adapt(self, log_f: Function, movable: Maps) -> Maps:
        """Match moments step by step, with weights tempered until enough draws count."""

        def attempt(maps: Maps) -> _Attempt:
            draws, log_weights = self._move(self._halves[0], maps)
            return _Attempt(maps, log_weights + log_f(draws))

        points = {node: self._system(node).points(self._halves[0][node]) for node in movable}
        best = now = attempt({})
        reach, waited = 1.0, 0
        for _ in range(_MOST_STEPS):
            maps = movable | now.maps
            steps = {node: _step(maps[node], points[node], now.weights, reach) for node in maps}
            # Every map adds noise, so only the nodes that are furthest from the goal move.
            least = max(_SHARE_OF_GAIN * max(gain for gain, _ in steps.values()), 0)
            if not (maps := {node: new for node, (gain, new) in steps.items() if gain > least}):
                break
            new = attempt(now.maps | maps)
            # Far from the goal the weights stay uneven, and only their rise shows progress.
            rose = new.height > now.height + 1
            if reach > 1 and not rose:
                reach = max(1.0, reach / 4)
                continue
            waited = 0 if rose or new.score > 1.1 * best.score else waited + 1
            now, best = new, new if rose or new.score > best.score else best
            reach = 2 * reach if rose and new.power < _FAR else 1.0
            if waited == _PATIENCE or new.score >= _GOOD_SHARE:
                break
        return best.maps

    def _move(self, before: Sequence[Parameters], maps: Maps) -> tuple[list[Parameters], Array]:
        """Move draws, and give the log of the posterior's mass there over its mass before."""
        draws, log_weights = list(before), np.zeros(before[0].aux.shape[-1])
        for node, affine in maps.items():
            source, target = affine.source, affine.target
            draws[node] = target.parameters(affine(source.points(before[node])), before[node])
            log_weights += target.log_prior(draws[node]) - source.log_prior(before[node])
            log_weights += np.linalg.slogdet(affine.matrix)[1]
        draws = [draws[node.owner] for node in self._nodes]
        if nodes := tuple(node.node for node in self._nodes if node.owner in maps):
            log_weights += self._likelihood(draws, nodes) - self._unmoved(tuple(before), nodes)
        return draws, _finite(log_weights)


def _halves(draws: Sequence[Parameters]) -> list[list[Parameters]]:
    """Split draws in alternate runs, so that each half has every chain and few near neighbours."""
    side = np.arange(draws[0].aux.shape[-1]) // _RUN % 2
    sides = (np.flatnonzero(side == which) for which in (0, 1))
    return [[own.draws(picks[evenly(len(picks), _MOST_DRAWS)]) for own in draws] for picks in sides]


def _between(*ends: tuple[Coordinates, Parameters]) -> _Affine:
    """Give the map from one set of draws to another, each in coordinates of its own."""
    frames = []
    for system, draws in ends:
        points = system.points(draws)
        mean, covariance = points.mean(axis=1, keepdims=True), np.atleast_2d(np.cov(points))
        # A Cholesky factor in which only some shared coordinates, the scales first, explain others.
        root = np.zeros_like(covariance)
        for j in np.flatnonzero(system.shared)[::-1][:_FEW_COORDINATES]:
            root[:, j] = covariance[j] / np.sqrt(covariance[j, j])
            covariance -= np.outer(root[:, j], root[:, j])
        left = np.flatnonzero(~root.any(axis=0))
        root[left, left] = np.sqrt(covariance[left, left])
        frames.append((mean, root))
    (old_mean, old_root), (new_mean, new_root) = frames
    matrix = new_root @ np.linalg.inv(old_root)
    moved = np.ones(len(matrix), bool)
    return _Affine(ends[0][0], ends[1][0], moved, matrix, new_mean - matrix @ old_mean)


def _summary(draws: Parameters) -> tuple[Array, Array]:
    """Give the means and sds of what the likelihood reads."""
    parts = [draws.coefficients, draws.aux, *(p for v in draws.groups for p in (v.effects, v.aux))]
    values = np.vstack([part.reshape(-1, draws.aux.shape[-1]) for part in parts])
    return values.mean(axis=1), values.std(axis=1)


def _finite(log_weights: Array) -> Array:
    """Give no weight to a draw at which the density overflowed."""
    return np.where(np.isfinite(log_weights), log_weights, -1e300)


def _step(before: _Affine, points: Array, weights: Array, reach: float) -> tuple[float, _Affine]:
    """Extend a map to the weighted moments of its points, shifting ``reach`` times as far.

    Before it comes its gain: how much further it moves the points than chance would.
    """
    points = before(points)[before.moved]
    (size, count), mean = points.shape, points.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points, bias=True)))
    variances = np.maximum(variances, 1e-14 * variances[-1] + 1e-300)
    root, inverse = axes * np.sqrt(variances), axes.T / np.sqrt(variances)[:, None]
    white = inverse @ (points - mean)
    shift, noise = white @ weights[:, None], size * max(weights @ weights - 1 / count, 0)
    spreads, directions = np.linalg.eigh(((white - shift) * weights) @ (white - shift).T)
    spreads = np.sqrt(np.maximum(spreads, 0.01))
    # Chance alone scatters the spreads this far (Marchenko and Pastur), so those are pooled.
    alike = np.abs(spreads - np.median(spreads)) < 1.5 * np.sqrt(noise)
    if alike.any():
        spreads[alike] = np.sqrt(np.mean(spreads[alike] ** 2) + noise / size)
    gain = (shift**2).sum() + 2 * (np.log(spreads) ** 2).sum() - 2 * noise
    matrix = root @ (directions * spreads) @ directions.T @ inverse
    offset = mean + reach * root @ shift + matrix @ (before.offset - mean)
    return gain, replace(before, matrix=matrix @ before.matrix, offset=offset)
