"""Finding the missing values that keep a level's rows from being taken one at a time."""

import numpy as np

from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference.levels.values import of_levels


def shared_gaps(schema: Schema, table: Table) -> list[str]:
    """Name the nodes that describe a level, have children, and are missing or censored in some."""
    gaps = np.isnan(table.values).any(axis=0) & (schema.sizes != 1)
    for node, event in schema.events.items():
        gaps[node] |= (table.values[:, event] == 0).any()
    read = np.isin(np.arange(len(gaps)), [parent for above in schema.parents for parent in above])
    lacking = gaps & read & of_levels(schema) & schema.modelled
    return [schema.variables[node].name for node in np.flatnonzero(lacking)]
