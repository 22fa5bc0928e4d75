"""Refusing data under which a model has no posterior worth sampling."""

from collections.abc import Sequence

import numpy as np

from bayesbn.arrays import Array, distinct, members_of
from bayesbn.data.level_nodes import SPARE_ROWS, advice
from bayesbn.errors import DataError, listing
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.model.signs import check_latents
from bayesbn.terms.hierarchy import Hierarchy

_NO_RESIDUAL, _ROUNDING = 1e-7, 1e-10


def check_soundness(program: Program) -> None:
    """Refuse a continuous node with no residuals, and a parent of which nothing is known."""
    check_latents(program.nodes)
    table = program.table
    values = program.schema.standardise(table.values)
    for node in (node for node in program.nodes if not node.tied):
        rows, group = node.stacked(values), np.tile(table.group, len(node.sharers))
        if node.n_aux and not (node.variable.discrete or node.variable.family.counts):
            _check_variation(node, rows, group)
        if node.response.scaled:
            _check_residuals(node, rows, group)
        if node.n_predictors:
            _check_parents(node, rows, group)


def _in_group(node: Regression, unit: int) -> str:
    if node.pooling != "none":
        return ""
    return f" in group {node.schema.grouping(node.groups[0]).labels[unit]!r}"


def _check_residuals(node: Regression, values: Array, group: Array) -> None:
    rows, matrix, stratum = node.complete_rows(values)
    both, group = np.column_stack([matrix, values[rows, node.node]]), group[rows]
    if node.variable.level is not None:
        keys = [
            node.schema.levels(group, node.variable.level),
            rows * len(node.sharers) // len(values),
        ]
        first = distinct(keys, len(group))[0]
        both, group, stratum = both[first], group[first], stratum[first]
    unit = node.unit(group)
    for members in members_of(unit * node.n_strata + stratum):
        for hierarchy in (None, *node.hierarchies):
            rest, spare = both[members], len(members)
            if hierarchy is not None:
                level = node.schema.levels(group[members], hierarchy.column)
                rest, spare = _within_levels(rest, level, hierarchy.columns.tolist())
            if spare > SPARE_ROWS and _is_exact(rest, spare):
                raise _no_residual(node, hierarchy, int(unit[members[0]]))


def _within_levels(table: Array, level: Array, columns: Sequence[int]) -> tuple[Array, int]:
    """Regress a table on some of its columns in each level; give what is left, and its freedom."""
    order = np.argsort(level, kind="stable")
    table, (_, edges, level) = table[order], np.unique(level[order], True, True)
    spare = len(table)
    for column in columns:
        length = np.sqrt(np.add.reduceat(table[:, column] ** 2, edges))
        direction = table[:, column] / np.where(length > _ROUNDING, length, np.inf)[level]
        table -= direction[:, None] * np.add.reduceat(direction[:, None] * table, edges)[level]
        spare -= int(np.count_nonzero(length > _ROUNDING))
    return np.delete(table, columns, axis=1), spare


def _is_exact(table: Array, spare: int) -> bool:
    table = np.where(np.abs(table) < _ROUNDING, 0, table)
    slopes, _, rank, _ = np.linalg.lstsq(table[:, :-1], table[:, -1])
    residuals = table[:, -1] - table[:, :-1] @ slopes
    return bool(spare - rank > SPARE_ROWS and np.abs(residuals).max() < _NO_RESIDUAL)


def _check_variation(node: Regression, values: Array, group: Array) -> None:
    """Refuse a measurement that its groups' own effects would give exactly, in any family."""
    schema, name, level = node.schema, node.name, node.variable.level
    for own in map(schema.grouping, node.groups if level is None else ()):
        if node.sharers[1:] or name not in own.constant:
            continue
        seen = schema.levels(group[~np.isnan(values[:, node.node])], column := own.column)
        if len(seen) - len(np.unique(seen)) > SPARE_ROWS:
            varying = [p for p in schema.network.parents[name] if p not in own.constant]
            raise DataError(
                f"{name!r} never varies within {column!r}, so its residual sd is zero. "
                + (
                    f"It describes those groups, and cannot depend on {listing(varying)} of their "
                    f"rows. {advice(varying[0], name, column)}"
                    if varying
                    else f"If it describes those groups, give it Node(level={column!r})."
                )
            )


def _no_residual(node: Regression, hierarchy: Hierarchy | None, unit: int) -> DataError:
    partly = node.n_strata > 1 or node.n_units > 1
    return DataError(
        f"{node.name!r} is an exact function of its parents"
        f"{' and group' * (hierarchy is not None)}"
        f"{' for some of their states' * (node.n_strata > 1)}"
        f"{_in_group(node, unit)}, so its residual sd is zero. Take the node "
        "or a parent out of the graph, or declare it nominal"
        + (", or give it one sd: variance='shared' and partial pooling." if partly else ".")
    )


def _check_parents(node: Regression, values: Array, group: Array) -> None:
    schema, unit = node.schema, node.unit(group)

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
