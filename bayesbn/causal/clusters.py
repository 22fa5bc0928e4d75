"""The effects of nodes that whole groups share, such as the arm of a cluster-randomised trial.

A between-group term adjusts a child for each group's mean of a parent. If the arm changed that
mean, the term has taken over a part of the arm's effect. This gives it back: it moves from the
groups' effects to the arm's coefficient, which leaves the predictor of every fitted row as it was.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesbn.arrays import Array, starts, summing
from bayesbn.data.schema import Schema
from bayesbn.data.sequences import graph_with_lags
from bayesbn.deferred import nx
from bayesbn.inference.effects import stream
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.terms.hierarchy import Hierarchy
from bayesbn.terms.product import Product


def with_whole_effects(
    nodes: Sequence[Regression], parameters: Sequence[Parameters], seed: int
) -> list[Parameters]:
    """Give each node's parameters for an intervention."""
    found, effects = list(parameters), dict[tuple[str, int], Array]()
    for at in nodes[0].schema.order:
        node = nodes[at]
        found[at] = _moved(node, found[at], effects, seed)
        for cause, columns in _main_columns(node).items():
            effects[node.name, cause] = found[at].coefficients[0][:, columns].swapaxes(0, 1)
    return found


def _main_columns(node: Regression) -> dict[int, slice]:
    terms = enumerate(node.design.terms)
    main = ((at, term) for at, term in terms if isinstance(term, Product) and term.order == 1)
    return {term.parents[0]: node.design.columns(at) for at, term in main}


def _moved(
    node: Regression, draws: Parameters, effects: Mapping[tuple[str, int], Array], seed: int
) -> Parameters:
    """Change one node, given the (column, predictor, draw) ``effects`` on the earlier ones."""
    schema, found, main = node.schema, draws, _main_columns(node)
    n_draws = draws.coefficients.shape[-1]
    for at, hierarchy in enumerate(node.hierarchies):
        shared = {*map(schema.node, hierarchy.grouping.constant)} & main.keys()
        edges = starts(np.array([term.width for term in hierarchy.between], np.int64))
        for term, first in zip(hierarchy.between if shared else (), edges, strict=False):
            causes, others = _causes(schema, term.parents[0], shared)
            slopes = _slopes(hierarchy, schema, term.parents[0], causes, others, n_draws, seed)
            for cause, slope in slopes.items():
                found = draws.map(np.copy) if found is draws else found
                between = draws.groups[at].between[:, first : first + term.width]
                own = effects.get((schema.variables[term.parents[0]].name, cause))
                slope = slope if own is None or own.shape != slope.shape else _along(slope, own)
                moved = np.einsum("kbd,cbd->kcd", between, slope)
                values, centre = hierarchy.centred_means(schema, cause)
                found.coefficients[:, :, main[cause]] += moved
                found.coefficients[:, :, 0] -= np.einsum("kcd,c->kd", moved, centre)
                taken = np.einsum("kcd,gc->gkd", moved, values[: hierarchy.n_levels])
                found.groups[at].effects[:, :, 0] -= taken
    return found


def _along(draws: Array, guide: Array) -> Array:
    """Keep some draws' mean and covariance, and make them rise and fall with a ``guide``.

    The parent's own regression estimates the same effect from the same rows, so it errs alike.
    """
    mean = draws.mean(axis=-1, keepdims=True)
    own, other = (
        np.linalg.svd((a - a.mean(axis=-1, keepdims=True)).reshape(-1, a.shape[-1]), False)
        for a in (draws, guide)
    )
    return mean + ((own.U * own.S) @ own.U.T @ other.U @ other.Vh).reshape(draws.shape)


def _causes(schema: Schema, parent: int, shared: set[int]) -> tuple[list[int], list[int]]:
    """Give the ``shared`` nodes that lead to a parent, and its causes that they do not change."""
    graph, names = graph_with_lags(schema.network), schema.network.names
    above = nx.ancestors(graph, schema.network.timing(names[parent]).source)
    causes = above.intersection(names[node] for node in shared)
    others = above.difference(causes, *(nx.descendants(graph, name) for name in causes))
    return sorted(map(schema.node, causes)), sorted(map(schema.node, others))


def _slopes(
    hierarchy: Hierarchy,
    schema: Schema,
    parent: int,
    causes: list[int],
    others: list[int],
    n_draws: int,
    seed: int,
) -> dict[int, Array]:
    """Regress the levels' means of a parent on its causes, as (column, mean, draw) slopes."""
    if not causes:
        return {}
    levels = hierarchy.grouping.population
    blocks = {n: hierarchy.centred_means(schema, n)[0] for n in (parent, *causes, *others)}
    blocks = {node: own for node, own in blocks.items() if own.shape[1]}
    causes = [node for node in causes if node in blocks]
    names = (schema.variables[node].name for node in (parent, *causes))
    seen = ~np.isnan([levels.means[name][:, 0] for name in names]).any(axis=0)
    means, edges = blocks.pop(parent)[seen], starts(np.array([blocks[n].shape[1] for n in causes]))
    design = np.hstack([*blocks.values(), np.ones((len(seen), 1))])[seen]
    if 2 * design.shape[1] > len(design):
        design = design[:, [*range(edges[-1]), -1]]
    solve = np.linalg.pinv(design, rtol=1e-8)
    slopes, spare = solve @ means, 1 - np.einsum("gc,cg->g", design, solve)
    residuals = (means - design @ slopes) / np.sqrt(spare.clip(min=1e-6))[:, None]
    # A sandwich estimate of the slopes' error, by the coarsest level that shares a cause.
    column, cluster = levels.column, np.arange(len(seen))
    for outer in (schema.variables[node].level for node in causes):
        own = levels.outer.get(str(outer), cluster)
        if len(own) == len(cluster) and own.max() < cluster.max():
            column, cluster = str(outer), own
    pulls = (solve.T[:, :, None] * residuals[:, None]).reshape(len(design), -1)
    pulls = summing(cluster[seen], int(cluster.max()) + 1) @ pulls
    noise = stream(seed, column, "slopes").standard_normal((len(pulls), n_draws))
    drawn = slopes[..., None] + (pulls.T @ noise).reshape(*slopes.shape, -1)
    return dict(zip(causes, np.split(drawn, edges[1:]), strict=False))
