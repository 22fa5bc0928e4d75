"""What a file or a report that is made for sharing must leave out."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.arrays import Array, distinct
from bayesbn.data.identifiers import FEW_ROWS, MANY_STATES, one_row_each
from bayesbn.data.schema import Schema, Variable
from bayesbn.data.table import Table
from bayesbn.data.tied import matched_columns
from bayesbn.errors import DataError, ModelError, listing
from bayesbn.io.fit_file import Contents
from bayesbn.io.withholding import (
    exposed_rows,
    fixed_centres,
    small_groups,
    sums_to_zero,
    without_levels,
)
from bayesbn.model.labelled import from_dataset, parts, to_dataset
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression, regressions
from bayesbn.terms.hierarchy import Hierarchy


def redact(text: str, schema: Schema, small: Mapping[str, Array]) -> str:
    """Take the labels of small groups out of a message."""
    for own in schema.groupings if "group " in text else ():
        for code in np.flatnonzero(small[own.column]):
            text = text.replace(f"group {own.labels[code]!r}", "a small group")
    return text


def refuse_identifiers(schema: Schema, table: Table) -> None:
    """Refuse to share a node whose states, read from the data, name rows or a small group."""
    small = small_groups(schema, table)
    for variable, values in ((schema.variables[n], table.values[:, n]) for n in schema.written):
        if variable.family.name != "nominal" or schema.network.states(variable.name):
            continue
        codes, group = values[~np.isnan(values)].astype(int), table.group[~np.isnan(values)]
        counts = np.unique(codes, return_counts=True)[1]
        if one_row_each(counts) or (len(counts) > MANY_STATES and np.median(counts) <= 2):
            what = "Most states of {!r} belong to one or two rows"
        elif any(_has_own_states(codes, schema.levels(group, c), small[c]) for c in small):
            what = "A group of under 5 rows has states of {!r} all to itself"
        else:
            continue
        raise DataError(
            f"{what.format(variable.name)}, so sharing the states would reveal those rows. Take "
            "that node out of the graph, or declare its states if they are no secret."
        )


def _has_own_states(codes: Array, level: Array, small: Array) -> bool:
    first = distinct([codes, level], len(codes))[0]
    states, levels = codes[first], level[first]
    return bool(small[np.setdiff1d(levels, levels[np.bincount(states)[states] > 1])].any())


def for_sharing(contents: Contents) -> Contents:
    """Leave out the rows, and the labels and parameters of small groups."""
    schema, rows = contents.schema, contents.rows
    if rows is not None:
        refuse_identifiers(schema, rows)
    elif any(size < FEW_ROWS for own in schema.groupings for size in own.sizes):
        # Format 1, which has one column, kept the small groups of a file without rows.
        group = np.repeat(np.arange(len(schema.groupings[0])), schema.groupings[0].sizes)
        rows = Table(np.zeros((len(group), len(schema.variables))), group, pd.Index(group))
    else:
        return contents
    nodes, small = regressions(schema), small_groups(schema, rows)
    if apart := [n.name for n in nodes if n.pooling == "none" and small[n.groups[0]].all()]:
        raise ModelError(
            f"Every group has under {FEW_ROWS} rows, so none of the parameters of {listing(apart)} "
            "(pooling='none') can be shared. Fit with partial or complete pooling."
        )
    if any(own.any() for own in small.values()) and not all(v.discrete for v in schema.variables):
        rows = rows.expanded()
    shared = without_levels(schema, rows, small)
    posterior, diagnostics = contents.posterior, contents.diagnostics
    for node, after in zip(nodes, regressions(shared), strict=True):
        posterior = _recentred(posterior, node, after, small)
    laid_out = (part for node in nodes for part in parts(node).values() if "group" in part.axes)
    for dim, column in {part.dim("group"): part.column for part in laid_out if part.column}.items():
        posterior, diagnostics = (
            own.drop_dims(dim, errors="ignore")
            if small[column].all()
            else own.isel({dim: ~small[column]}, missing_dims="ignore")
            for own in (posterior, diagnostics)
        )
    texts = {
        k: redact(v, schema, small) for k, v in diagnostics.attrs.items() if isinstance(v, str)
    }
    return replace(
        contents,
        schema=replace(shared, variables=_rescaled(schema, rows, small)),
        posterior=posterior,
        diagnostics=diagnostics.assign_attrs(texts),
        rows=None,
    )


def _recentred(
    posterior: xr.Dataset, node: Regression, after: Regression, small: Mapping[str, Array]
) -> xr.Dataset:
    """Move into the population's parameters what the kept levels' effects now have in common.

    Every level's own distribution stays as it was.
    """
    if node.tied or not node.hierarchies:
        return posterior
    draws, moved = from_dataset(node, posterior), False
    for index, new in enumerate(after.hierarchies):
        moved |= _move(node, draws, index, new, small[new.column])
    if moved:
        posterior = posterior.assign(to_dataset([node], [draws], posterior.sizes["chain"]))
    # A parent that only the withheld levels were unbalanced in has lost its between-group term.
    for key, part in parts(node).items():
        own = parts(after).get(key)
        if part.kind == "between" and (own is None or own.shape != part.shape):
            dim = part.dim("level")
            posterior = posterior.sel({dim: own.coords[dim]}) if own else posterior.drop_dims(dim)
    return posterior


def _move(node: Regression, draws: Parameters, index: int, new: Hierarchy, small: Array) -> bool:
    old, own = node.hierarchies[index], draws.groups[index]
    shift, aux = np.zeros(own.effects.shape[1:]), np.zeros(own.aux.shape[1:])
    if sums_to_zero(node.schema, old.grouping) and 0 < small.sum() < FEW_ROWS and new.n_levels:
        # Or the sum of the others would give that of the few withheld effects.
        shift, aux = own.deviations(old)[~small].mean(axis=0), own.aux[~small].mean(axis=0)
    if old.n_between:
        parents = [term.parents[0] for term in old.between]
        steps = np.hstack([new.centres.get(p, old.centres[p]) - old.centres[p] for p in parents])
        shift[:, 0] += np.einsum("kbd,b->kd", own.between, steps)
    if np.abs(shift).max() < 1e-10:
        return False
    own.effects -= shift
    own.aux -= aux
    draws.coefficients[:, :, old.columns] += shift
    draws.aux[:, :, : old.n_aux] *= np.exp(aux)
    return True


def _rescaled(schema: Schema, table: Table, small: Mapping[str, Array]) -> tuple[Variable, ...]:
    """Take centres and scales from other rows, where a few values could be found by subtraction.

    The draws are in the user's units, so this changes no answer about a kept level. A new level's
    slopes then turn about a slightly different centre.
    """
    anchors, declared = fixed_centres(schema), schema.network.centre_and_scale
    variables, exposed = list(schema.variables), exposed_rows(schema, table, small)
    matched = {name: names for names in matched_columns(schema.network) for name in names}
    for node, variable in enumerate(schema.variables):
        if node not in schema.written:
            source = variables[schema.node(schema.network.timing(variable.name).source)]
            variables[node] = replace(variable, centre=source.centre, scale=source.scale)
            continue
        names = matched.get(variable.name, [variable.name])
        nodes = list(map(schema.node, names))
        each = (_with_hidden(schema, table, other, exposed, small) for other in nodes)
        values, hidden = map(np.concatenate, zip(*each, strict=True))
        values = values[~(np.isnan(values) | hidden)]
        fixed = any(declared(name) or name in schema.network.latent for name in names)
        fixed |= variable.discrete or node in schema.events.values()
        if hidden.any() and not fixed and len(np.unique(values)) > 1:
            centre = variable.centre if anchors.intersection(nodes) else float(values.mean())
            variables[node] = replace(variable, centre=centre, scale=float(values.std(ddof=1)))
    return tuple(variables)


def _with_hidden(
    schema: Schema, table: Table, node: int, exposed: Array, small: Mapping[str, Array]
) -> tuple[Array, Array]:
    """Give a node's values, one for each row or level, and mark those that must not show."""
    variable = schema.variables[node]
    if variable.level is None:
        return table.values[:, node], exposed
    values = schema.grouping(variable.level).means.get(variable.name, np.zeros((0, 1)))[:, 0]
    hidden = small[variable.level][: len(values)] & ~np.isnan(values)
    return values, hidden & (hidden.sum() < FEW_ROWS)
