"""The posterior over graphs, through their layers: exactly, or by MCMC.

Removing a graph's roots again and again cuts its nodes into layers. Each graph has just one
layering, so a sum over layerings counts it once, where a sum over orders would count it once for
each order that it fits. A node's parents lie in earlier layers, at least one in the last of them.
"""

from math import exp, log
from typing import NamedTuple

import numpy as np

from bayesbn.arrays import Array
from bayesbn.jit import kernel
from bayesbn.vector_math import add_logs

COOLING, _BETWEEN_SWAPS = 0.82, 2


class Tables(NamedTuple):
    """Log-weights of parent sets, each a bit mask over the node's candidate parents.

    Attributes
    ----------
    candidates
        Shape (node, candidate).
    weights
        Shape (node, set): one set's own.
    within
        Shape (node, set, candidate): the sum over the set's subsets that hold the candidate.
    """

    candidates: Array
    weights: Array
    within: Array


def tabulate(candidates: Array, weights: Array) -> Tables:
    """Sum the weights over subsets."""
    (n, size), k = weights.shape, candidates.shape[1]
    holds = (np.arange(size)[:, None] >> np.arange(k)) & 1
    within = np.where(holds, weights[:, :, None], -np.inf)
    for bit in range(k):
        halves = within.reshape(n, -1, 2, k << bit)
        halves[:, :, 1] = np.logaddexp(halves[:, :, 0], halves[:, :, 1])
    return Tables(np.ascontiguousarray(candidates), weights, within)


@kernel
def _hitting(within: Array, node: int, pool: int, needed: int) -> float:
    """Sum over the subsets of ``pool`` that meet ``needed``, by their first member there.

    The difference of two sums over all subsets would be the same but for cancellation.
    """
    total = -np.inf
    for bit in range(within.shape[2]):
        if needed >> bit & 1:
            total = add_logs(total, within[node, pool, bit])
            pool &= ~(1 << bit)
    return total


@kernel
def _without(nodes: int, node: int) -> int:
    """Renumber a set of nodes as a set of one node's candidates, which are all the others."""
    return nodes & ((1 << node) - 1) | nodes >> (node + 1) << node


@kernel
def _next_layers(t: Tables, placed: int, last: int, own: Array, layer: Array) -> None:
    """Fill in the weight of each node as a member of the next layer, and of each such layer."""
    n = len(t.weights)
    for node in range(n):
        own[node] = t.weights[node, 0]
        if placed:
            own[node] = _hitting(t.within, node, _without(placed, node), _without(last, node))
    free, members, layer[0] = (1 << n) - 1 - placed, 0, 0.0
    while members != free:
        members, node = (members - free) & free, 0
        while not members >> node & 1:
            node += 1
        layer[members] = layer[members ^ (1 << node)] + own[node]


@kernel
def _onward(t: Tables) -> Array:
    """Sum over all later layers, by the nodes placed so far and the last layer among them."""
    n = len(t.weights)
    everyone, after = (1 << n) - 1, np.full((1 << n, 1 << n), -np.inf)
    own, layer, after[everyone] = np.empty(n), np.empty(1 << n), 0.0
    for placed in range(everyone - 1, -1, -1):
        for last in range(min(placed, 1), placed + 1):
            if last & ~placed:
                continue
            _next_layers(t, placed, last, own, layer)
            free, members = everyone - placed, 0
            while members != free:
                members = (members - free) & free
                onward = layer[members] + after[placed | members, members]
                after[placed, last] = add_logs(after[placed, last], onward)
    return after


@kernel
def exact_arcs(t: Tables) -> Array:
    """Give the (parent, child) probabilities, summing forwards and backwards over layers."""
    n, after = len(t.weights), _onward(t)
    everyone, arcs, before = (1 << n) - 1, np.zeros((n, n)), np.full(after.shape, -np.inf)
    own, layer, share, before[0, 0] = np.empty(n), np.empty(1 << n), np.empty(n), 0.0
    for placed in range(everyone):
        for last in range(min(placed, 1), placed + 1):
            if last & ~placed:
                continue
            _next_layers(t, placed, last, own, layer)
            free, members, share[:] = everyone - placed, 0, 0.0
            while members != free:
                members = (members - free) & free
                path = before[placed, last] + layer[members]
                before[placed | members, members] = add_logs(
                    before[placed | members, members], path
                )
                probability = exp(path + after[placed | members, members] - after[0, 0])
                for node in range(n):
                    share[node] += probability * (members >> node & 1)
            for node in range(n):
                for parent in range(n):
                    if share[node] > 0 and placed >> parent & 1:
                        pool = _without(placed & ~(1 << parent), node)
                        rest = _hitting(t.within, node, pool, _without(last, node) & pool)
                        arcs[parent, node] += share[node] * (1 - exp(rest - own[node]))
    return arcs


@kernel
def exact_graphs(t: Tables, count: int, rng: np.random.Generator) -> Array:
    """Draw independent graphs, as (graph, node) sets of candidates, a layer at a time."""
    n, after = len(t.weights), _onward(t)
    graphs, own, layer = np.zeros((count, n), np.int64), np.empty(n), np.empty(1 << n)
    for parents in graphs:
        placed = last = 0
        while placed != (1 << n) - 1:
            _next_layers(t, placed, last, own, layer)
            free, members, chosen, u = (1 << n) - 1 - placed, 0, 0, rng.random()
            while members != free and u >= 0:
                members = (members - free) & free
                share = exp(layer[members] + after[placed | members, members] - after[placed, last])
                chosen, u = members if share > 0 else chosen, u - share
            for node in range(n):
                if placed and chosen >> node & 1:
                    pool, needed = _without(placed, node), _without(last, node)
                    parents[node] = _draw_parents(t, node, pool, needed, rng)
            placed, last = placed | chosen, chosen
    return graphs


@kernel
def _pools(candidates: Array, level: Array, node: int) -> tuple[int, int]:
    """Give a node's candidates in earlier layers, and those in the last of them."""
    pool = needed = 0
    for bit in range(candidates.shape[1]):
        gap = level[node] - level[candidates[node, bit]]
        pool |= (gap > 0) << bit
        needed |= (gap == 1) << bit
    return pool, needed


@kernel
def _layering_weight(t: Tables, level: Array) -> float:
    total = 0.0
    for node in range(len(level)):
        pool, needed = _pools(t.candidates, level, node)
        total += _hitting(t.within, node, pool, needed) if level[node] else t.weights[node, 0]
        if total == -np.inf:
            break
    return total


@kernel
def _shift(level: Array, lowest: int, by: int) -> None:
    for node in range(len(level)):
        level[node] += by * (level[node] >= lowest)


@kernel
def _propose(level: Array, rng: np.random.Generator) -> float:
    """Change a layering in place, and give the log of the Hastings ratio."""
    n, n_layers, kind = len(level), level.max() + 1, rng.random()
    node, chosen = int(n * rng.random()), int(n_layers * rng.random())
    if kind < 0.2:
        other = int(n * rng.random())
        level[node], level[other] = level[other], level[node]
        return 0.0
    if kind < 0.8:
        # Take a node out, and put it into any layer or any gap between layers.
        old, level[node] = level[node], -1
        if not (level == old).any():
            _shift(level, old, -1)
            n_layers -= 1
        place = int((2 * n_layers + 1) * rng.random())
        _shift(level, place // 2, 1 - place % 2)
        level[node] = place // 2
        return 0.0
    if kind < 0.9:
        if chosen == n_layers - 1:
            return -np.inf
        _shift(level, chosen + 1, -1)
        return log(n_layers / (n_layers - 1)) - (level == chosen).sum() * log(2)
    size = moved = 0
    _shift(level, chosen + 1, 1)
    for member in range(n):
        if level[member] == chosen:
            up = rng.random() < 0.5
            level[member] += up
            size, moved = size + 1, moved + up
    return log(n_layers / (n_layers + 1)) + size * log(2) if 0 < moved < size else -np.inf


@kernel
def _total(t: Tables, node: int, pool: int, needed: int) -> float:
    """Sum over the subsets of ``pool`` that meet ``needed``, or over all if that is -1."""
    total = _hitting(t.within, node, pool, needed & pool)
    return add_logs(total, t.weights[node, 0]) if needed < 0 else total


@kernel
def _draw_parents(t: Tables, node: int, pool: int, needed: int, rng: np.random.Generator) -> int:
    """Draw from the sets that `_total` sums: the first member in ``needed``, then the rest."""
    chosen, left = 0, _total(t, node, pool, needed)
    first, u = -1, rng.random()
    for bit in range(t.within.shape[2]):
        if first < 0 and (needed & pool) >> bit & 1:
            share = exp(t.within[node, pool, bit] - left)
            if u < share:
                first, u, left = bit, u / share, t.within[node, pool, bit]
            else:
                u -= share
                pool &= ~(1 << bit)
    if first < 0:
        return 0
    others, subset = pool & ~(1 << first), 0
    while True:
        weight = t.weights[node, subset | 1 << first]
        if weight > -np.inf:
            chosen, u = subset | 1 << first, u - exp(weight - left)
        if u < 0 or subset == others:
            return chosen
        subset = (subset - others) & others


@kernel
def _acyclic_pool(candidates: Array, parents: Array, node: int) -> int:
    """Give the candidates that do not descend from a node."""
    below, grew, pool = np.zeros(len(parents), np.bool_), True, 0
    below[node] = True
    while grew:
        grew = False
        for child in range(len(parents)):
            for bit in range(candidates.shape[1] if parents[child] and not below[child] else 0):
                if parents[child] >> bit & 1 and below[candidates[child, bit]]:
                    below[child] = grew = True
    for bit in range(candidates.shape[1]):
        pool |= (not below[candidates[node, bit]]) << bit
    return pool


@kernel
def _redraw_pair(t: Tables, parents: Array, a: int, b: int, rng: np.random.Generator) -> None:
    """Propose new parents for two nodes together, so that an arc between them can turn.

    Node ``a`` draws first, as if ``b`` had no parents, and ``b`` draws from what stays acyclic.
    With even odds, the proposal is instead made to reverse an arc from ``a`` to ``b``, as in
    Grzegorczyk and Husmeier's move.
    """
    a_for_b = b_for_a = 0
    for bit in range(t.candidates.shape[1]):
        a_for_b |= (t.candidates[b, bit] == a) << bit
        b_for_a |= (t.candidates[a, bit] == b) << bit
    old_a, old_b, turn = parents[a], parents[b], rng.random() < 0.5
    if turn and not (old_b & a_for_b and b_for_a):
        return
    parents[a] = parents[b] = 0
    pool = _acyclic_pool(t.candidates, parents, a)
    if turn:
        ratio = _total(t, a, pool, b_for_a)
        ratio -= _total(t, b, _acyclic_pool(t.candidates, parents, b), a_for_b)
        parents[b] = old_b
        ratio -= _total(t, a, _acyclic_pool(t.candidates, parents, a), -1)
    else:
        parents[a] = old_a
        ratio = -_total(t, b, _acyclic_pool(t.candidates, parents, b), -1)
    if ratio > -np.inf:
        parents[a], parents[b] = _draw_parents(t, a, pool, b_for_a if turn else -1, rng), 0
        pool = _acyclic_pool(t.candidates, parents, b)
        if log(rng.random()) < ratio + _total(t, b, pool, -1):
            parents[b] = _draw_parents(t, b, pool, -1, rng)
            return
    parents[a], parents[b] = old_a, old_b


@kernel
def _levels(candidates: Array, parents: Array) -> Array:
    level, grew = np.zeros(len(parents), np.int64), True
    while grew:
        grew = False
        for node in range(len(parents)):
            for bit in range(candidates.shape[1]):
                if parents[node] >> bit & 1 and level[candidates[node, bit]] >= level[node]:
                    level[node], grew = level[candidates[node, bit]] + 1, True
    return level


@kernel
def sweep(
    t: Tables, pairs: Array, parents: Array, n_sweeps: int, rng: np.random.Generator
) -> Array:
    """Move a graph in place, and give the share of sweeps that end with each (parent, child) arc.

    A sweep moves between layerings, draws a graph given the layering, and then redraws the
    parents of some of the ``pairs``, a list that has each pair both ways round.
    """
    n = len(parents)
    arcs = np.zeros((n, n))
    for _ in range(n_sweeps):
        level = _levels(t.candidates, parents)
        weight = _layering_weight(t, level)
        for _ in range(2 * n):
            proposal = level.copy()
            ratio = _propose(proposal, rng)
            if ratio > -np.inf:
                new_weight = _layering_weight(t, proposal)
                if log(rng.random()) < new_weight - weight + ratio:
                    level, weight = proposal, new_weight
        for node in range(n):
            pool, needed = _pools(t.candidates, level, node)
            parents[node] = _draw_parents(t, node, pool, needed, rng) if level[node] else 0
        for _ in range(4 * n if len(pairs) else 0):
            pick = int(len(pairs) * rng.random())
            _redraw_pair(t, parents, pairs[pick, 0], pairs[pick, 1], rng)
        for node in range(n):
            for bit in range(t.candidates.shape[1]):
                arcs[t.candidates[node, bit], node] += parents[node] >> bit & 1
    return arcs / n_sweeps


def sample_arcs(
    ladder: list[Tables], pairs: Array, start: Array, draws: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Run one chain. Give the share of its graphs that have each arc, and some of those graphs.

    Rung ``i`` of the ladder has the log-weights times ``COOLING ** i``. Its flatter posterior lets
    a graph cross between modes, and neighbouring rungs swap graphs. Half as many sweeps as
    ``draws`` come first and are discarded.
    """
    nodes, graphs = np.arange(len(start)), np.tile(start, (len(ladder), 1))
    n_rounds, total = -(-draws // _BETWEEN_SWAPS), np.zeros((len(start), len(start)))
    kept = np.empty((n_rounds, len(start)), np.int64)
    for count in range(-(n_rounds // 2), n_rounds):
        total += sweep(ladder[0], pairs, graphs[0], _BETWEEN_SWAPS, rng) * (count >= 0)
        kept[max(count, 0)] = graphs[0]
        for tables, graph in zip(ladder[1:], graphs[1:], strict=True):
            sweep(tables, pairs, graph, 1, rng)
        weights = ladder[0].weights[nodes, graphs].sum(axis=1)
        for i in range(count % 2, len(ladder) - 1, 2):
            if log(rng.random()) < COOLING**i * (1 - COOLING) * (weights[i + 1] - weights[i]):
                graphs[[i, i + 1]] = graphs[[i + 1, i]]
    return total / n_rounds, kept
