"""Drawing each level's missing values once, given all of the level's rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema, Table
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels import sums as shared
from bayesbn.inference.levels.sums import Sums
from bayesbn.inference.levels.units import Units
from bayesbn.inference.levels.values import level_nodes, of_levels, tied_rows, with_shared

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
    for draw, values in enumerate(_with_shared_values(schema, joint, rows, rng)):
        one, own = joint.take(slice(draw, draw + 1)), replace(rows, values=values)
        # No other unit reads what is still missing, so any one row of a level can complete it.
        for column, nodes in level_nodes(schema).items():
            if len(open_ := np.flatnonzero(np.isnan(values[:, nodes]).any(axis=1))):
                level = schema.levels(rows.group[open_], column)
                _, first, which = np.unique(level, return_index=True, return_inverse=True)
                drawn, at = complete(one, own.take(open_[first]))[0], np.ix_(open_, nodes)
                values[at] = np.where(np.isnan(values[at]), drawn[:, nodes][which], values[at])
        completed[draw, lacking] = complete(one, own)[0]
    return completed


def _with_shared_values(
    schema: Schema, joint: Joint, table: Table, rng: np.random.Generator
) -> Array:
    """Give (draw, row, node) values in which only the shared ones have been drawn."""
    telling = tied_rows(schema, table)[:, None] | of_levels(schema)
    rows = replace(table, values=np.where(telling, table.values, np.nan))
    units = Units.of(schema, Cases.of(joint.structure, rows))
    completed, cuts = np.tile(table.values, (joint.n_draws, 1, 1)), shared.first_cuts(units)
    drawn = np.empty((len(units.owners[0]), joint.n_draws))
    for members in shared.batches(units):
        sums = shared.rough_sums(joint, units.take(members), np.ones(len(members)), cuts)
        sums = shared.for_drawing(shared.settled(sums, joint, Sums.log_prob), joint, rng)
        drawn[np.setdiff1d(units.shared[members], [-1])] = sums.sample(joint, rng)
    owner, position = units.owners
    for j in np.unique(position):
        node, own = units.nodes[j], np.flatnonzero(position == j)
        column = str(schema.variables[node].level)
        by_level = np.full((joint.n_draws, len(schema.grouping(column))), np.nan)
        by_level[:, schema.levels(units.cases.group[owner[own]], column)] = drawn[own].T
        found = by_level[:, schema.levels(table.group, column)]
        np.copyto(completed[..., node], found, where=~np.isnan(found))
    return completed
