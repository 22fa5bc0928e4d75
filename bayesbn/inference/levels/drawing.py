"""Drawing each level's missing values once, given all of the level's rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels import sums as shared
from bayesbn.inference.levels.units import Units
from bayesbn.inference.levels.values import (
    level_nodes,
    levels_of,
    of_levels,
    tied_rows,
    with_shared,
)

# What completes standardised rows one by one, as `complete_rows` does.
type Completer = Callable[[Joint, Table], Array]


def complete_levels(
    schema: Schema, joint: Joint, table: Table, complete: Completer, rng: np.random.Generator
) -> Array:
    """Complete standardised rows so that each level has one value of each of its nodes.

    Returns
    -------
    numpy.ndarray
        Shape (draw, row, node).
    """
    table = with_shared(schema, table)
    lacking = np.isnan(table.values[:, of_levels(schema)]).any(axis=1)
    if not lacking.any():
        return complete(joint, table)
    completed, rows = np.empty((joint.n_draws, *table.values.shape)), table.take(lacking)
    if not lacking.all():
        completed[:, ~lacking] = complete(joint, table.take(~lacking))
    found, levels = draw_missing(schema, joint, rows, rng, False), levels_of(schema, rows.group)
    for draw in range(joint.n_draws):
        values = rows.values.copy()
        for node, by_level in found.items():
            np.copyto(
                values[:, node], by_level[levels[node], draw], where=np.isnan(values[:, node])
            )
        one, own = joint.take(slice(draw, draw + 1)), replace(rows, values=values)
        # No other unit reads what is still missing, so any one row of a level can complete it.
        for column, nodes in level_nodes(schema).items():
            if len(open_ := np.flatnonzero(np.isnan(values[:, nodes]).any(axis=1))):
                level = schema.levels(rows.group[open_], column)
                _, first, which = np.unique(level, return_index=True, return_inverse=True)
                drawn, at = complete(one, own.take(open_[first]))[0], np.ix_(open_, nodes)
                values[at] = np.where(np.isnan(values[at]), drawn[:, nodes][which], values[at])
        whole = not (np.isnan(values).any() or schema.events)
        completed[draw, lacking] = values if whole else complete(one, own)[0]
    return completed


def draw_missing(
    schema: Schema, joint: Joint, table: Table, rng: np.random.Generator, every: bool = True
) -> dict[int, Array]:
    """Draw levels' missing values given standardised rows: by node, (level, draw), or else NaN.

    They are ``every`` one that has an observed descendant, or only those that units share.
    """
    telling = tied_rows(schema, table)[:, None] | of_levels(schema)
    rows = with_shared(schema, replace(table, values=np.where(telling, table.values, np.nan)))
    units = Units.of(schema, Cases.of(joint.structure, rows), every)
    (owner, position), cuts, found = units.owners, shared.first_cuts(units), {}
    drawn = np.empty((len(owner), joint.n_draws))
    for members in shared.batches(units):
        sums = shared.rough_sums(joint, units.take(members), np.ones(len(members)), cuts)
        sums = shared.for_drawing(sums, joint, rng)
        drawn[np.setdiff1d(units.shared[members], [-1])] = sums.sample(joint, rng)
    for j in np.unique(position):
        node, own = int(units.nodes[j]), position == j
        column = str(schema.variables[node].level)
        found[node] = np.full((len(schema.grouping(column)), joint.n_draws), np.nan)
        found[node][schema.levels(units.cases.group[owner[own]], column)] = drawn[own]
    return found
