"""Placing a directed acyclic graph in layers, after Sugiyama, Tagawa and Toda (1981).

An arc that skips layers gets a place of its own in each, so no node can stand in its way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import networkx as nx
import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array, eye_array, hstack, vstack

from bayesbn.arrays import Array

type Pairs = Sequence[tuple[int, int]]

_LONE_NODES_IN_A_ROW = 6


@dataclass(frozen=True, eq=False)
class Layers:
    """Places in layers. The first places are the nodes; the others are where arcs pass.

    Attributes
    ----------
    rows
        The places of each layer, in order.
    routes
        For each arc, its places from parent to child.
    borders
        The layers that end a tier of nodes.
    """

    rows: list[list[int]]
    routes: list[list[int]]
    borders: Sequence[int] = ()

    @property
    def steps(self) -> list[tuple[int, int]]:
        """The pairs of places that arcs join."""
        return [step for route in self.routes for step in pairwise(route)]

    def spread(self, breadths: Array, space: float) -> Array:
        """Position the places along their layers, keeping arcs as short and straight as can be."""
        n_nodes, n, steps = len(breadths), sum(map(len, self.rows)), self.steps
        room = np.append(breadths + space, np.full(n - n_nodes, 0.7 * space))
        beside = [pair for row in self.rows for pair in pairwise(row)]
        # Each step costs its sideways shift up to a node's breadth, and twice that beyond, which
        # centres a node between its neighbours. A bend in a long arc costs most.
        weights = np.array([(1, 2, 6)[(a >= n_nodes) + (b >= n_nodes)] for a, b in steps], float)
        shifts, slack = _differences(steps, n), eye_array(len(steps))
        nothing = coo_array((len(steps), len(steps)))
        constraints = [
            hstack([-_differences(beside, n), coo_array((len(beside), 2 * len(steps)))]),
            *(hstack([sign * shifts, -slack, nothing]) for sign in (1, -1)),
            *(hstack([sign * shifts, nothing, -slack]) for sign in (1, -1)),
        ]
        bounds = [
            np.array([-(room[a] + room[b]) / 2 for a, b in beside]),
            np.zeros(2 * len(steps)),
            np.full(2 * len(steps), 0.6 * room[:n_nodes].mean()),
        ]
        costs = np.concatenate([np.full(n, 1e-3), weights, weights])
        at = linprog(costs, vstack(constraints), np.concatenate(bounds)).x[:n]
        joined = {place for step in steps for place in step}
        middle = ((at - room / 2).min() + (at + room / 2).max()) / 2
        for row in (row for row in self.rows if joined.isdisjoint(row)):
            at[row] = middle + np.cumsum(room[row]) - room[row] / 2 - room[row].sum() / 2
        return at - (at - room / 2).min()


def closing_cycles(tiers: Sequence[int], arcs: Pairs) -> list[bool]:
    """Tell which arcs must be turned round: each leads to a higher tier, or would close a cycle."""
    graph, found = nx.empty_graph(len(tiers), nx.DiGraph), []
    for parent, child in arcs:
        found.append(tiers[parent] > tiers[child] or nx.has_path(graph, child, parent))
        graph.add_edge(*((child, parent) if found[-1] else (parent, child)))
    return found


def arrange(n_nodes: int, arcs: Pairs, tiers: Sequence[int] | None = None) -> Layers:
    """Put parents in layers before their children, ordered so that few arcs cross.

    Each tier of nodes has its own layers, below those of lower numbers.
    """
    tier, layer, borders = np.array(tiers or [0] * n_nodes), [0] * n_nodes, [-1]
    joined = np.isin(np.arange(n_nodes), arcs)
    for own in (tier == k for k in np.unique(tier)):
        depths = _depths(n_nodes, [(a, b) for a, b in arcs if own[a] and own[b]])
        lone = np.flatnonzero(own & ~joined)
        step = max(_LONE_NODES_IN_A_ROW, int(len(lone) ** 0.5))
        depths[lone] = depths[own & joined].max(initial=-1) + 1 + np.arange(len(lone)) // step
        layer = np.where(own, borders[-1] + 1 + depths, layer).tolist()
        borders.append(max(layer))
    routes = []
    for parent, child in arcs:
        between = range(layer[parent] + 1, layer[child])
        routes.append([parent, *range(len(layer), len(layer) + len(between)), child])
        layer += between
    rows = [[p for p, own in enumerate(layer) if own == k] for k in range(max(layer) + 1)]
    rows = _untangle(Layers(rows, routes), len(layer)) if arcs else rows
    return Layers(rows, routes, borders[1:-1])


def _depths(n_nodes: int, arcs: Pairs) -> Array:
    """Give the layers that make the arcs shortest."""
    if not arcs:
        return np.zeros(n_nodes, int)
    # The constraints are totally unimodular, so the shortest arcs have whole lengths.
    lengths = _differences(arcs, n_nodes)
    best = linprog(lengths.sum(axis=0) + 1e-6, -lengths, -np.ones(len(arcs)))
    return np.rint(best.x).astype(int)


def crossings(layers: Layers) -> int:
    """Count the pairs of arcs that cross."""
    where = {place: (k, i) for k, row in enumerate(layers.rows) for i, place in enumerate(row)}
    ends = np.array([(*where[a], where[b][1]) for a, b in layers.steps]).reshape(-1, 3)
    total = 0
    for k in range(len(layers.rows)):
        upper, lower = ends[ends[:, 0] == k, 1:].T
        total += int(((upper[:, None] < upper) & (lower[:, None] > lower)).sum())
    return total


def _differences(pairs: Pairs, n: int) -> coo_array:
    """Give the matrix that takes each pair's first entry from its second."""
    where = np.repeat(np.arange(len(pairs)), 2), np.array(pairs, int).ravel()
    return coo_array((np.tile([-1.0, 1.0], len(pairs)), where), (len(pairs), n))


def _untangle(layers: Layers, n_places: int) -> list[list[int]]:
    """Sweep up and down, sorting each layer by its neighbours, from several starts."""
    above: list[list[int]] = [[] for _ in range(n_places)]
    below: list[list[int]] = [[] for _ in range(n_places)]
    for a, b in layers.steps:
        below[a].append(b)
        above[b].append(a)
    rng, rows = np.random.default_rng(0), [list(row) for row in layers.rows]
    best, fewest = layers.rows, crossings(layers)
    joined = {place for step in layers.steps for place in step}
    for _ in range(int(np.clip(2000 // len(layers.steps), 1, 30))):
        rank = {place: i for row in rows for i, place in enumerate(row)}
        for sweep in range(8):
            if not fewest:
                return best
            near = below if sweep % 2 else above
            for row in rows[:: -1 if sweep % 2 else 1]:
                pull = {p: sum(rank[q] for q in near[p]) / len(near[p]) for p in row if near[p]}
                moved = iter(sorted(pull, key=pull.__getitem__))
                row[:] = [next(moved) if place in pull else place for place in row]
                rank.update({place: i for i, place in enumerate(row)})
            for row in rows * 2:
                _swap_neighbours(row, rank, (above, below))
            if (count := crossings(Layers(rows, layers.routes))) < fewest:
                best, fewest = [list(row) for row in rows], count
        rows = [rng.permutation(row).tolist() if joined & set(row) else row for row in rows]
    return best


def _swap_neighbours(
    row: list[int], rank: dict[int, int], sides: Sequence[list[list[int]]]
) -> None:
    for i in range(len(row) - 1):
        a, b = row[i : i + 2]
        gaps = [rank[p] - rank[q] for near in sides for p in near[a] for q in near[b]]
        # Swapping on a tie lets the search drift across a plateau.
        if 0 < sum(gap > 0 for gap in gaps) >= sum(gap < 0 for gap in gaps):
            row[i : i + 2], rank[a], rank[b] = (b, a), i + 1, i
