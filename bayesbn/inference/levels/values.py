"""The one value that a node has in each level of its grouping column."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.grouping import one_value
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference.cases import cases_of
from bayesbn.inference.structure import Structure


def level_nodes(schema: Schema) -> dict[str, list[int]]:
    """Give the nodes of each grouping column that has any, with coarser columns first."""
    found: dict[str, list[int]] = {}
    for node, variable in enumerate(schema.variables):
        if variable.level is not None:
            found.setdefault(variable.level, []).append(node)
    order = sorted(found, key=lambda column: (len(schema.grouping(column).outer), column))
    return {column: found[column] for column in order}


def of_levels(schema: Schema) -> Array:
    """Tell which nodes describe a level."""
    return np.array([variable.level is not None for variable in schema.variables])


def levels_of(schema: Schema, group: Array) -> dict[int, Array]:
    """Give, for each node that describes a level, the level of each of some group codes."""
    described = ((node, v.level) for node, v in enumerate(schema.variables) if v.level)
    return {node: schema.levels(group, column) for node, column in described}


def needs_groups(schema: Schema, structure: Structure) -> bool:
    """Tell whether new rows must name their groups."""
    return any(structure.grouped) or bool(of_levels(schema).any())


def idle_columns(schema: Schema) -> list[str]:
    """List the columns that nodes describe but none has effects of, where any level can be new."""
    settings = (schema.resolved.settings(v.name) for v in schema.variables if v.modelled)
    used = {column for own in settings for column in own.groups}
    return [column for column in level_nodes(schema) if column not in used]


def without_levels(schema: Schema, columns: Collection[str]) -> Schema:
    """Take the nodes of some columns as a row's own, as they are if each row is a level."""
    variables = (replace(v, level=None) if v.level in columns else v for v in schema.variables)
    return replace(schema, variables=tuple(variables))


def first_rows(schema: Schema, table: Table, column: str) -> Array:
    """Give the position of one row of each level that has any."""
    return np.unique(schema.levels(table.group, column), return_index=True)[1]


def with_shared(schema: Schema, table: Table) -> Table:
    """Fill the empty cells of levels' nodes from the other rows of each level."""
    if not (levels := levels_of(schema, table.group)):
        return table
    values = table.values.copy()
    levels |= {event: levels[node] for node, event in schema.events.items() if node in levels}
    for node, level in levels.items():
        own, gaps = values[:, node], np.isnan(values[:, node])
        own[gaps] = one_value(level, own, level.max(initial=0) + 1)[level[gaps]]
    return replace(table, values=values)


def fitted_values(schema: Schema, group: Array) -> Array:
    """Give the (row, node) values that the fitted rows showed some levels to have, or NaN."""
    values = np.full((len(group), len(schema.variables)), np.nan)
    for node, level in levels_of(schema, group).items():
        variable = schema.variables[node]
        if (means := schema.grouping(variable.level).means.get(variable.name)) is None:
            continue
        known = means[:, 0]
        if variable.discrete:
            known = np.where(np.isnan(known), np.nan, means.argmax(axis=1))
        values[:, node] = np.rint(known[level]) if variable.family.counts else known[level]
    return values


def with_known(schema: Schema, table: Table) -> Table:
    """Fill those cells from the level's other rows, or else from the fit, in the data's units."""
    if not of_levels(schema).any():
        return table
    values = with_shared(schema, table).values
    known = fitted_values(schema, table.group)
    return replace(table, values=np.where(np.isnan(values), known, values))


def tied_rows(schema: Schema, table: Table) -> Array:
    """Tell which rows have observed cells that depend on a missing value of one of their levels."""
    described, tied = of_levels(schema), np.zeros(len(table), bool)
    if not described.any():
        return tied
    gaps = np.isnan(with_shared(schema, table).values) & (schema.sizes != 1)
    needed = Structure.of(schema).needed(~np.isnan(table.values))
    for node in np.flatnonzero(~described):
        above = [parent for parent in schema.parents[node] if described[parent]]
        tied |= needed[:, node] & gaps[:, above].any(axis=1)
    return tied


def linked_nodes(schema: Schema, table: Table) -> Array:
    """Tell which nodes some rows' gaps link to one that describes a level, or are such a node."""
    if not (described := of_levels(schema)).any():
        return described
    block = cases_of(schema, table).independent_blocks()
    return np.isin(block, block[described])
