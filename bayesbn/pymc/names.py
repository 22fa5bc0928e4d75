"""What the nodes of the generative PyMC model are called, and what they observe."""

import zlib

import numpy as np

from bayesbn.arrays import Array
from bayesbn.inference.levels.values import first_rows
from bayesbn.model.labelled import part_key, parts
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.spec.labels import safe_name

INCOMPLETE, SEQUENCES, GAP = "incomplete", "sequences", -1


def missing_names(node: Regression) -> tuple[str, str]:
    """Name the variable that holds a node's sampled missing values, and its dimension."""
    name = f"{safe_name(node.name)}.missing"
    name += " values" * ("missing" in node.response.aux_names)
    return name, f"{name}.row"


def level_dim(node: Regression, column: str) -> str:
    """Name the dimension of the nodes that describe a column's levels: those that have rows."""
    return part_key(node, "group", column) + " with rows" * (
        0 in node.schema.grouping(column).sizes
    )


def entries(program: Program, node: Regression) -> tuple[Array, Array | None]:
    """Give the row that each entry of a node's variable is read from, and each level's entry.

    Only a modelled node that describes a level has an entry for each level, and not for each row.
    """
    if (column := node.variable.level) is None or not node.variable.modelled:
        return np.arange(len(program.table)), None
    first = first_rows(program.schema, program.table, column)
    seen = program.schema.levels(program.table.group[first], column)
    # A level without rows has no entry, and looking it up is an error.
    place = np.full(len(program.schema.grouping(column)), len(seen))
    place[seen] = range(len(seen))
    return first, place


def variable_names(program: Program) -> list[str]:
    """Name each node, and then each grouping, after its column, if PyMC and xarray allow that."""
    nodes, gaps = program.nodes, bool(program.schema.events or np.isnan(program.table.values).any())
    taken = {"chain", "draw", "row", *[INCOMPLETE] * gaps}
    for node in nodes:
        taken.update(missing_names(node) * gaps)
        taken.update([level_dim(node, node.variable.level)] if node.variable.level else ())
        for part in parts(node).values():
            taken.update([part.name, *part.coords])
    network = program.schema.network
    names, columns = [], [*network.names, *network.groups]
    for name in map(str, columns):
        if name in taken or "/" in name or name.endswith((":", "__")):
            name = f"{safe_name(name)}.observed"
            while name in taken or name in columns:
                name += ".observed"
        names.append(name)
        taken.add(name)
    return names


def checksums(program: Program) -> Array:
    """Give what the variable of whole sequences observes: for each, a checksum of its rows."""
    table, n_written = program.table, len(program.schema.network.written.names)
    rows = np.column_stack([np.nan_to_num(table.values[:, :n_written], nan=np.inf), table.group])
    each = np.split(rows + 0.0, np.flatnonzero(table.step == 0)[1:])
    return np.array([zlib.crc32(own.tobytes()) for own in each], float)


def observations(program: Program) -> list[Array]:
    """Give the columns of `variable_names`. A gap is -1 among states and counts, or else NaN."""
    schema = program.schema
    values = np.where(schema.sizes == 1, 0.0, program.table.values)
    columns = [values[entries(program, node)[0], node.node] for node in program.nodes]
    return [
        np.nan_to_num(column, nan=GAP).astype(np.int64) if whole else column
        for column, whole in zip(columns, (schema.sizes > 0) | schema.counts, strict=True)
    ] + [schema.levels(program.table.group, own).astype(np.int64) for own in schema.network.groups]
