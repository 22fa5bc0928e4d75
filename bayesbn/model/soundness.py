"""Refusing data under which a model has no posterior worth sampling."""

import numpy as np

from bayesbn.arrays import Array, members_of
from bayesbn.errors import DataError
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression

# With more exact rows than this beyond the coefficients, the sd's posterior collapses to zero.
_SPARE_ROWS = 3
_NO_RESIDUAL = 1e-7


def check_soundness(program: Program) -> None:
    """Refuse a continuous node with no residuals, and a parent of which nothing is known."""
    table = program.table
    values = program.schema.standardise(table.values)
    for node in program.nodes:
        if node.response.scaled:
            _check_residuals(node, values, table.group)
        if node.n_predictors:
            _check_parents(node, values, table.group)


def _in_group(node: Regression, unit: int) -> str:
    return f" in group {node.schema.groups[unit]!r}" if node.pooling == "none" else ""


def _check_residuals(node: Regression, values: Array, group: Array) -> None:
    rows, matrix, stratum = node.complete_rows(values)
    group, y = group[rows] * (node.n_groups > 1), values[rows, node.node]
    for members in members_of(group * (node.n_units > 1) * node.n_strata + stratum):
        both, spare = np.column_stack([matrix[members], y[members]]), len(members)
        for own in members_of(group[members]) if node.n_random else ():
            slopes, _, rank, _ = np.linalg.lstsq(both[own, : node.n_random], both[own])
            both[own] -= both[own, : node.n_random] @ slopes
            spare -= rank
        rest = both[:, node.n_random :]
        rest[np.abs(rest) < 1e-11] = 0
        slopes, _, rank, _ = np.linalg.lstsq(rest[:, :-1], rest[:, -1])
        residuals = rest[:, -1] - rest[:, :-1] @ slopes
        if spare - rank > _SPARE_ROWS and np.abs(residuals).max() < _NO_RESIDUAL:
            partly = node.n_strata > 1 or node.n_units > 1
            raise DataError(
                f"{node.name!r} is an exact function of its parents"
                f"{' and group' * (node.n_random > 0)}"
                f"{' for some of their states' * (node.n_strata > 1)}"
                f"{_in_group(node, group[members[0]])}, so its residual sd is zero. Take the node "
                "or a parent out of the graph, or declare it nominal"
                + (", or give it one sd: variance='shared' and partial pooling." if partly else ".")
            )


def _check_parents(node: Regression, values: Array, group: Array) -> None:
    schema, unit = node.schema, group * (node.n_units > 1)

    def seen(column: int) -> Array:
        return np.bincount(unit, ~np.isnan(values[:, column]), node.n_units) > 0

    for index in schema.parents[node.node]:
        parent = schema.variables[index]
        if not parent.latent and len(parent.states) != 1:
            for blind in np.flatnonzero(seen(node.node) & ~seen(index)).tolist():
                way = f"Pool {node.name!r} partially" if node.n_units > 1 else "Declare it latent"
                raise DataError(
                    f"{parent.name!r} is never observed{_in_group(node, blind)}, so nothing can "
                    f"tell its effect on {node.name!r}. {way}, or remove the arc."
                )
