"""What the nodes of the generative PyMC model are called, and what they observe."""

import numpy as np

from bayesbn.arrays import Array
from bayesbn.model.labelled import parts
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.spec.labels import safe_name

INCOMPLETE, GAP = "incomplete", -1


def missing_names(node: Regression) -> tuple[str, str]:
    """Name the variable that holds a node's sampled missing values, and its dimension."""
    name = f"{safe_name(node.name)}.missing"
    name += " values" * ("missing" in node.response.aux_names)
    return name, f"{name}.row"


def variable_names(program: Program) -> list[str]:
    """Name each node, and then any groups, after its column, if PyMC and xarray allow that."""
    nodes, gaps = program.nodes, bool(program.schema.events or np.isnan(program.table.values).any())
    taken = {"chain", "draw", "row", *[INCOMPLETE] * gaps}
    for node in nodes:
        taken.update(missing_names(node) * gaps)
        for part in parts(node).values():
            taken.update([part.name, *part.coords])
    network = program.schema.network
    names, columns = [], [*network.names, *[network.group] * bool(network.group)]
    for name in map(str, columns):
        if name in taken or "/" in name or name.endswith((":", "__")):
            name = f"{safe_name(name)}.observed"
            while name in taken or name in columns:
                name += ".observed"
        names.append(name)
        taken.add(name)
    return names


def observations(program: Program) -> list[Array]:
    """Give the columns of `variable_names`. A gap is -1 among states and counts, or else NaN."""
    schema = program.schema
    values = np.where(schema.sizes == 1, 0.0, program.table.values)
    return [
        np.nan_to_num(column, nan=GAP).astype(np.int64) if whole else column.copy()
        for column, whole in zip(values.T, (schema.sizes > 0) | schema.counts, strict=True)
    ] + [program.table.group.astype(np.int64)] * bool(schema.network.group)
