"""Hill climbing over graphs, with a tabu list and restarts."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from heapq import merge
from typing import Any

import numpy as np

from bayesbn.arrays import Array, chunks
from bayesbn.learning.constraints import Constraints
from bayesbn.learning.models import Graph
from bayesbn.learning.pairs import Pair
from bayesbn.learning.scores import Scorer
from bayesbn.parallel import one_blas_thread, run_all
from bayesbn.progress import Report

# Smaller gains are the optimisers' noise, as between equivalent graphs.
LEAST_GAIN = 1e-4
_WAVES = 5


def to_graph(arcs: Array) -> Graph:
    """Turn a (parent, child) matrix into each node's parents."""
    return tuple(tuple(np.flatnonzero(column).tolist()) for column in arcs.T)


def to_arcs(graph: Graph) -> Array:
    """Invert `to_graph`."""
    arcs = np.zeros((len(graph), len(graph)), bool)
    for child, parents in enumerate(graph):
        arcs[list(parents), child] = True
    return arcs


def toggled(parents: tuple[int, ...], parent: int) -> tuple[int, ...]:
    """Add a parent, or remove it."""
    return tuple(sorted({parent}.symmetric_difference(parents)))


def changed(graph: Graph, parent: int, child: int, reverse: bool = False) -> Graph:
    """Add an arc or remove it, or else ``reverse`` it."""
    parents = list(graph)
    parents[child] = toggled(graph[child], parent)
    if reverse:
        parents[parent] = toggled(graph[parent], child)
    return tuple(parents)


def legal_moves(arcs: Array, constraints: Constraints) -> Array:
    """Mark the (parent, child) arcs that can be added or removed, and then those to reverse."""
    direct = arcs.astype(np.float32)
    paths = direct
    while (longer := np.minimum(paths + paths @ paths, 1)).sum() > paths.sum():
        paths = longer
    room = constraints.allowed & (arcs.sum(axis=0) < constraints.most)
    removable = arcs & ~constraints.required
    addable = room & ~arcs & (paths.T == 0)
    return np.array([addable | removable, removable & room.T & (direct @ paths == 0)])


def _rank(move: tuple[float, Graph]) -> float:
    return -round(move[0], 6)


class Position:
    """A graph, with the gain from each change of one parent, computed when first needed.

    Some ``pairs`` of parents can also be added in one move.
    """

    def __init__(
        self, scorer: Scorer, constraints: Constraints, graph: Graph, pairs: Sequence[Pair] = ()
    ) -> None:
        self._scorer, self._constraints, self._pairs = scorer, constraints, pairs
        self.graph, self._gains = graph, np.full((len(graph), len(graph)), np.nan)

    def neighbours(self) -> Iterator[tuple[float, Graph]]:
        """Give the graphs that are one move away with their gains, best first."""
        legal = legal_moves(to_arcs(self.graph), self._constraints)
        doubles = sorted(self._doubles(legal[0]), key=_rank)
        return merge(self._singles(legal), doubles, key=_rank)

    def _doubles(self, legal: Array) -> Iterator[tuple[float, Graph]]:
        graph, local = self.graph, self._scorer.local
        for child, a, b in self._pairs:
            new = tuple(sorted({*graph[child], a, b}))
            fits = len(graph[child]) + 2 == len(new) <= self._constraints.most[child]
            if fits and legal[a, child] and legal[b, child] and local(child, new) > -np.inf:
                gain = local(child, new) - local(child, graph[child])
                yield gain, (*graph[:child], new, *graph[child + 1 :])

    def _singles(self, legal: Array) -> Iterator[tuple[float, Graph]]:
        local = self._scorer.local
        for parent, child in np.argwhere((legal[0] | legal[1].T) & np.isnan(self._gains)).tolist():
            old = self.graph[child]
            self._gains[parent, child] = local(child, toggled(old, parent)) - local(child, old)
        gains = np.where(legal, [self._gains, self._gains + self._gains.T], -np.inf)
        # Rounded, so that ties between equivalent graphs go by name and not by rounding error.
        for move in np.argsort(-gains.round(6), axis=None, kind="stable"):
            reverse, parent, child = map(int, np.unravel_index(move, gains.shape))
            if gains[reverse, parent, child] == -np.inf:
                return
            graph = changed(self.graph, parent, child, bool(reverse))
            yield float(gains[reverse, parent, child]), graph

    def move(self, graph: Graph) -> None:
        """Go to another graph."""
        self._gains[:, [old != new for old, new in zip(self.graph, graph, strict=True)]] = np.nan
        self.graph = graph


@dataclass(frozen=True, eq=False)
class Climber:
    """How to search: under what constraints, for how long, and where restarts run.

    ``pairs`` are the parents that a move may add two at once.
    """

    constraints: Constraints
    tabu: int
    restarts: int
    executor: Executor | None = None
    pairs: Sequence[Pair] = ()

    def climb(self, scorer: Scorer, start: Graph) -> Graph:
        """Take the best move to a graph not recently visited, until none has helped for a while."""
        position, recent = (
            Position(scorer, self.constraints, start, self.pairs),
            deque([start], maxlen=self.tabu + 1),
        )
        best, lead, idle = start, 0.0, 0
        while idle <= self.tabu:
            move = next((move for move in position.neighbours() if move[1] not in recent), None)
            if move is None:
                break
            position.move(move[1])
            recent.append(move[1])
            lead, idle = lead + move[0], idle + 1
            if lead > LEAST_GAIN:
                best, lead, idle = move[1], 0.0, 0
        return best

    def search(
        self, scorer: Scorer, start: Graph, rng: np.random.Generator, report: Report
    ) -> list[Graph]:
        """Climb, and restart in waves from around the best so far. Give the summits, best first."""
        report(0, "first climb")
        summits = [self.climb(scorer, start)]
        seeds = rng.integers(2**63, size=self.restarts).tolist()
        for wave in chunks(self.restarts, -(-self.restarts // _WAVES)):
            report((wave.start + 1) / (self.restarts + 1), f"score {scorer.total(summits[0]):.1f}")
            restart = partial(replace(self, executor=None)._restart, scorer, summits[0])
            for summit, cache in run_all([partial(restart, s) for s in seeds[wave]], self.executor):
                scorer.cache.update(cache)
                better = scorer.total(summit) > scorer.total(summits[0]) + LEAST_GAIN
                summits.insert(0 if better else len(summits), summit)
        return summits

    def _restart(self, scorer: Scorer, graph: Graph, seed: int) -> tuple[Graph, dict[Any, Any]]:
        with one_blas_thread():
            start = perturb(scorer, self.constraints, graph, np.random.default_rng(seed))
            return self.climb(scorer, start), scorer.cache.copy()


def perturb(
    scorer: Scorer, constraints: Constraints, graph: Graph, rng: np.random.Generator
) -> Graph:
    """Reverse or remove the arcs around a few nodes.

    A climb is trapped where one early arc points the wrong way and others have been added to
    make up for it, so changes that are scattered over the graph would just be undone.
    """
    arcs = to_arcs(graph)
    for node in rng.permutation(len(graph))[: rng.integers(1, 4)]:
        joined, reverse = arcs | arcs.T, rng.random() < 0.5
        near = joined[node] | (np.arange(len(graph)) == node)
        for parent, child in rng.permutation(np.argwhere(arcs & near & near[:, None])):
            legal = legal_moves(arcs, constraints)[:, parent, child]
            arcs[parent, child] = not legal[0]
            arcs[child, parent] = legal[1] and reverse and node in (parent, child)
    return to_graph(arcs) if np.isfinite(scorer.total(to_graph(arcs))) else graph
