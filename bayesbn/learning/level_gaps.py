"""Redrawing the missing values of nodes that describe a group, given rows that are completed.

Summing over each row's own gaps as well would take seconds, and a search does this dozens of times.
So it takes one Gibbs step: a level's value competes with draws from its distribution, by the
likelihood of its children.
"""

import numpy as np

from bayesbn.arrays import Array, choose
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.values import levels_of
from bayesbn.inference.simulation import draw_node

_RIVALS, _FEWEST_RIVALS, _MOST_CELLS = 100, 5, 2**23


def redraw_levels(
    schema: Schema, joint: Joint, rows: Table, completed: Array, rng: np.random.Generator
) -> Array:
    """Give the (row, node) values of some rows, with only the gaps of such nodes filled."""
    completed, found, levels = completed.copy(), rows.values.copy(), levels_of(schema, rows.group)
    for node in (node for node in schema.order if node in levels):
        if not len(gaps := np.flatnonzero(np.isnan(rows.values[:, node]))):
            continue
        _, first, level = np.unique(levels[node][gaps], return_index=True, return_inverse=True)
        n = int(np.clip(_MOST_CELLS // completed[gaps].size, _FEWEST_RIVALS, _RIVALS))
        own = np.tile(gaps[first], n)
        rivals = draw_node(joint, node, completed[own], rows.group[own], rng).reshape(n, -1)
        rivals[0], weights = completed[gaps[first], node], np.zeros(rivals.shape)
        for child in (child for child, above in enumerate(schema.parents) if node in above):
            units = np.arange(len(gaps))
            if child in levels:
                units = np.unique(levels[child][gaps], return_index=True)[1]
            own = np.tile(gaps[units], n)
            values = completed[own]
            values[:, node] = rivals[:, level[units]].ravel()
            density = _log_density(joint, child, values, rows.group[own]).reshape(n, -1)
            np.add.at(weights.T, level[units], density.T)
        chosen = rivals[choose(weights, rng), np.arange(len(first))]
        completed[gaps, node] = found[gaps, node] = chosen[level]
    return found


def _log_density(joint: Joint, node: int, values: Array, group: Array) -> Array:
    conditional, codes = joint.conditionals[node], values[:, joint.structure.discrete[node]]
    if not conditional.response.n_predictors:
        return np.zeros(len(values))
    slopes, aux = conditional.at(group, codes.astype(int))
    eta, aux = conditional.inputs.arguments(slopes, aux, dict(enumerate(values.T[:, :, None])))
    return conditional.response.log_observed(eta, aux, values[:, [node]])[:, 0]
