"""Completing rows under the posterior over graphs, by data augmentation.

Rows completed from one graph and one estimate make that graph look surer than the observed cells
do. Averaging over completions gives the right arc probabilities only if they come from the whole
posterior. So the graph, its parameters and the gaps are drawn in turn.
"""

import contextlib

import networkx as nx
import numpy as np

from bayesbn.arrays import Array, choose, members_of
from bayesbn.errors import LimitError
from bayesbn.learning.climbing import to_arcs, toggled
from bayesbn.learning.constraints import Constraints
from bayesbn.learning.models import Graph, Models
from bayesbn.learning.problem import Problem
from bayesbn.learning.scores import Scorer
from bayesbn.parallel import one_blas_thread

_ROUNDS = 12


def augment(
    problem: Problem,
    models: Models,
    constraints: Constraints,
    graph: Graph,
    values: Array,
    seed: int,
) -> Array:
    """Draw a (row, node) completion, by a chain that starts from a graph and another completion."""
    rng, rows = np.random.default_rng(seed), problem.rows
    with one_blas_thread():
        for _ in range(_ROUNDS):
            graph = _redraw_pairs(problem.scorer(models, values[None]), constraints, graph, rng)
            # The mode for a bootstrap sample stands in for a draw of the parameters.
            sample = np.empty_like(values)
            for members in members_of(rows.group):
                sample[members] = values[rng.choice(members, len(members))]
            # A graph can be too dense to sum over; the next may not be.
            with contextlib.suppress(LimitError):
                schema, joint, _ = problem.scorer(models, sample[None]).mode(graph)
                values = problem.complete(schema, joint, values[None], rng)[0]
    return values


def _redraw_pairs(
    scorer: Scorer, constraints: Constraints, graph: Graph, rng: np.random.Generator
) -> Graph:
    """Draw for each pair in turn, given all others, no arc or one of the two."""
    allowed, required, parents = constraints.allowed, constraints.required, list(graph)
    arcs = nx.DiGraph(to_arcs(graph))

    def gain(parent: int, child: int) -> float:
        own = parents[child]
        if not allowed[parent, child] or len(own) >= constraints.most[child]:
            return -np.inf
        if nx.has_path(arcs, child, parent):
            return -np.inf
        more = scorer.local(child, toggled(own, parent))
        return more - scorer.local(child, own) if more > -np.inf else more

    free = np.triu((allowed | allowed.T) & ~(required | required.T))
    for a, b in rng.permutation(np.argwhere(free)).tolist():
        options = [(a, b), (b, a)]
        arcs.remove_edges_from(options)
        parents[a], parents[b] = (tuple(sorted(arcs.predecessors(node))) for node in (a, b))
        if pick := choose(np.array([0.0, gain(a, b), gain(b, a)]), rng):
            parent, child = options[pick - 1]
            arcs.add_edge(parent, child)
            parents[child] = toggled(parents[child], parent)
    return tuple(parents)
