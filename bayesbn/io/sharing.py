"""What a file or a report that is made for sharing must leave out."""

from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.identifiers import FEW_ROWS, MANY_STATES, one_row_each
from bayesbn.data.schema import Schema, Table, Variable
from bayesbn.errors import DataError, ModelError, listing
from bayesbn.inference.rows import scored_rows
from bayesbn.io.fit_file import Contents
from bayesbn.model.coding import centred_parents
from bayesbn.model.regression import regressions


def small_groups(schema: Schema, table: Table | None) -> Array:
    """Mark the groups whose label or parameters could point to a person."""
    if table is None or not schema.groups:
        return np.array(schema.group_sizes, int) < FEW_ROWS
    return np.bincount(table.group, scored_rows(schema, table), len(schema.groups)) < FEW_ROWS


def redact(text: str, schema: Schema, small: Array) -> str:
    """Take the labels of small groups out of a message."""
    for code in np.flatnonzero(small):
        text = text.replace(f"group {schema.groups[code]!r}", "a small group")
    return text


def refuse_identifiers(schema: Schema, table: Table) -> None:
    """Refuse to share a node whose states, read from the data, name rows or a small group."""
    small = np.flatnonzero(small_groups(schema, table))
    for variable, values in zip(schema.variables, table.values.T, strict=True):
        if variable.family.name != "nominal" or schema.network.states(variable.name):
            continue
        codes, group = values[~np.isnan(values)].astype(int), table.group[~np.isnan(values)]
        counts = np.unique(codes, return_counts=True)[1]
        states, groups = np.unique([codes, group], axis=1)
        common = np.bincount(states)[states] > 1
        if one_row_each(counts) or (len(counts) > MANY_STATES and np.median(counts) <= 2):
            what = "Most states of {!r} belong to one or two rows"
        elif np.isin(small, np.setdiff1d(groups, groups[common])).any():
            what = "A group of under 5 rows has states of {!r} all to itself"
        else:
            continue
        raise DataError(
            f"{what.format(variable.name)}, so sharing the states would reveal those rows. Take "
            "that node out of the graph, or declare its states if they are no secret."
        )


def for_sharing(contents: Contents) -> Contents:
    """Leave out the rows, and the labels and parameters of small groups."""
    schema, rows, small = (
        contents.schema,
        contents.rows,
        small_groups(contents.schema, contents.rows),
    )
    if rows is not None:
        refuse_identifiers(schema, rows)
    if not small.any():
        return replace(contents, rows=None)
    if small.all() and (apart := [n.name for n in regressions(schema) if n.pooling == "none"]):
        raise ModelError(
            f"Every group has under {FEW_ROWS} rows, so none of the parameters of {listing(apart)} "
            "(pooling='none') can be shared. Fit with partial or complete pooling."
        )
    sizes, kept = np.array(schema.group_sizes), np.flatnonzero(~small)
    variables = schema.variables
    if rows is not None and (small[rows.group] & scored_rows(schema, rows)).sum() < FEW_ROWS:
        variables = _rescaled(schema, rows.take(~small[rows.group]))
    shared = replace(
        schema,
        variables=variables,
        groups=tuple(schema.groups[code] for code in kept),
        group_sizes=tuple(sizes[kept].tolist()),
        withheld=(int(small.sum()), int(sizes[small].sum())),
    )
    posterior, diagnostics = (
        part.isel(group=kept, missing_dims="ignore")
        if len(kept)
        else part.drop_dims("group", errors="ignore")
        for part in (contents.posterior, contents.diagnostics)
    )
    texts = {
        k: redact(v, schema, small) for k, v in diagnostics.attrs.items() if isinstance(v, str)
    }
    diagnostics = diagnostics.assign_attrs(texts)
    return replace(contents, schema=shared, posterior=posterior, diagnostics=diagnostics, rows=None)


def _rescaled(schema: Schema, table: Table) -> tuple[Variable, ...]:
    """Take centres and scales from some rows, or the others' values could be found by subtraction.

    The draws are in the user's units, so this changes no answer. A centre stays if some
    parameter is defined at it.
    """
    anchors: set[int] = set()
    for own in regressions(schema):
        anchors.update(centred_parents(own), own.design.inputs.sides)
        anchors.update(p for term in own.hierarchy.terms for p in term.parents)
    variables = list(schema.variables)
    for node, (variable, values) in enumerate(zip(schema.variables, table.values.T, strict=True)):
        values, declared = values[~np.isnan(values)], schema.network.continuous.get(variable.name)
        if (
            not (variable.discrete or declared or node in schema.events.values())
            and len(np.unique(values)) > 1
        ):
            centre = variable.centre if node in anchors else float(values.mean())
            variables[node] = replace(variable, centre=centre, scale=float(values.std(ddof=1)))
    return tuple(variables)
