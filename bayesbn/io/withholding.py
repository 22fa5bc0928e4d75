"""Which levels are too small to share, and a schema without them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesbn.arrays import Array, distinct
from bayesbn.data.grouping import Grouping
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.data.schema import Schema
from bayesbn.data.sequences import behind_means, feeding_back, with_first_values
from bayesbn.data.table import Table
from bayesbn.model.coding import centred_parents
from bayesbn.model.regression import regressions
from bayesbn.terms.structures import structure_of

# The small levels are halved so often at most, to give the pools that stand for them.
_HALVINGS = 7


def sums_to_zero(schema: Schema, own: Grouping) -> bool:
    """Tell whether a column's only constraint is that all of its effects sum to zero."""
    group = schema.network.groups[own.column]
    return group.time == "random_walk" or not (group.independent or _map_parts(own).any())


def _map_parts(own: Grouping) -> Array:
    assert own.pairs is not None
    graph = sparse.coo_array((np.ones(len(own.pairs)), tuple(own.pairs.T)), (len(own),) * 2)
    return connected_components(graph, directed=False)[1]


def _counted(schema: Schema, table: Table) -> Array:
    """Mark the rows with a modelled cell of their own, and not only of their groups."""
    seen = ~schema.given & [not variable.latent for variable in schema.variables]
    own = seen & [variable.level is None for variable in schema.variables]
    return ~np.isnan(table.values[:, own if own.any() else seen]).all(axis=1)


def small_groups(schema: Schema, table: Table) -> dict[str, Array]:
    """Mark, in each column, the levels whose label or parameters could point to a person."""
    small = _small_groups(schema, table, False)
    exposed = exposed_rows(schema, table, small) & _counted(schema, table)
    if 0 < exposed.sum() < FEW_ROWS and fixed_centres(schema):
        return _small_groups(schema, table, True)
    return small


def fixed_centres(schema: Schema) -> set[int]:
    """List the columns whose mean over all rows defines a parameter, or shows in the knots."""
    found = {node for node, variable in enumerate(schema.variables) if variable.knots}
    for own in regressions(schema):
        found.update(centred_parents(own))
        found.update(map(schema.node, schema.resolved.settings(own.name).spread or ()))
    variables, declared = schema.variables, schema.network.centre_and_scale
    found = {schema.node(schema.network.timing(variables[n].name).source) for n in found}
    return {n for n in found if not (variables[n].discrete or declared(variables[n].name))}


def _small_groups(schema: Schema, table: Table, mean_is_known: bool) -> dict[str, Array]:
    counted, small = _counted(schema, table), {}
    for own in sorted(schema.groupings, key=lambda own: len(own.outer)):
        sizes = np.bincount(schema.levels(table.group, own.column), counted * table.tally, len(own))
        small[own.column] = hidden = sizes < FEW_ROWS
        for column, level in own.outer.items():
            hidden |= small[column][level]
        # Where the others add up to a few rows' mean, effect or kinship, the smallest goes too.
        sums = [*(level + 1 for level in own.outer.values()), np.ones(len(own), np.int64)]
        for part in [_summed_parts(schema, own), *sums * mean_is_known]:
            rows = np.bincount(part, sizes * hidden)
            for label in np.flatnonzero((rows[1:] > 0) & (rows[1:] < FEW_ROWS)) + 1:
                others = np.flatnonzero((part == label) & ~hidden)
                hidden[others[np.argsort(sizes[others], kind="stable")[:1]]] = True
    return small


def _summed_parts(schema: Schema, own: Grouping) -> Array:
    """Number from 1 the sets of levels that sum to zero, where no intercept can take that up."""
    if own.covariance is not None:
        # As in a genomic matrix from centred markers.
        centred = abs(own.covariance.sum()) < 0.01 * np.trace(own.covariance) / len(own)
        return np.full(len(own), int(centred))
    if not (schema.network.groups[own.column].independent or sums_to_zero(schema, own)):
        return _map_parts(own) + 1
    return np.zeros(len(own), np.int64)


def exposed_rows(schema: Schema, table: Table, small: Mapping[str, Array]) -> Array:
    """Mark the withheld rows that are so few, in all or in an outer level, that sums show them."""
    counted, exposed = _counted(schema, table), np.zeros(len(table), bool)
    for own in schema.groupings:
        hidden = small[own.column][schema.levels(table.group, own.column)]
        for pool in (0 * table.group, *(schema.levels(table.group, c) for c in own.outer)):
            exposed |= hidden & (np.bincount(pool, hidden & counted)[pool] < FEW_ROWS)
    return exposed


def without_levels(schema: Schema, table: Table, small: Mapping[str, Array]) -> Schema:
    """Give a schema that holds nothing of the small levels but their number and their pools."""
    network, exposed = schema.network, exposed_rows(schema, table, small)[:, None]
    rows = replace(table, values=np.where(exposed, np.nan, table.values))
    described = {own.column: own for own in _described(schema, rows)}
    needed = {schema.variables[parent].name for own in schema.parents for parent in own}
    needed |= {variable.name for variable in schema.variables if variable.level}
    groupings, groups, places = {}, dict(network.groups), dict[str, Array]()
    for own in sorted(schema.groupings, key=lambda own: len(own.outer)):
        hidden, level = small[own.column], schema.levels(rows.group, own.column)
        kept, sizes = np.flatnonzero(~hidden), np.array(own.sizes)
        fresh = described[own.column]
        # A parent that was balanced must stay so, or it would gain a between-group term.
        same = {n for n, m in own.means.items() if n in own.constant or _is_balanced(schema, n, m)}
        means = {n: (own if n in same else fresh).means[n] for n in own.means if n in needed}
        whole = replace(
            own, means=means, spreads={n: fresh.spreads[n] for n in needed & {*fresh.spreads}}
        )
        weights: Array = np.bincount(level, _counted(schema, rows) * rows.tally, len(own)) * hidden
        members, secret = np.flatnonzero(weights), _of_few_sequences(schema, rows, whole)
        if secret:
            members, weights = np.flatnonzero(sizes), np.min(list(secret.values()), axis=0)
        pools = _pools(_standardised(schema, whole), members, weights, _HALVINGS)
        places[own.column] = place = np.zeros(len(own) + 1, np.int64)
        for number, members in enumerate(pools, len(kept)):
            place[members] = number
        place[kept] = np.arange(len(kept))
        whole = replace(whole, outer={c: places[c][outer] for c, outer in own.outer.items()})
        blank = {name: np.nan * means[name] for name in secret}
        groupings[own.column] = shared = replace(
            _unrelated(replace(whole, means=means | blank), kept),
            withheld=(int(np.count_nonzero(sizes[hidden])), int(sizes[hidden].sum())),
            unit=structure_of(network.groups[own.column], own).unit,
            pools=_pooled(whole, pools) if pools and means else None,
        )
        if shared.relation is not None:
            groups[own.column] = groups[own.column].with_relation(shared.relation)
    return replace(
        schema,
        network=network.replace(group=groups),
        groupings=tuple(groupings[column] for column in network.groups),
    )


def _described(schema: Schema, table: Table) -> Iterable[Grouping]:
    if table.step is not None:
        return with_first_values(schema, table)
    variables, tally = schema.variables, table.tally
    return (
        own.describing(schema.levels(table.group, own.column), variables, table.values, tally)
        for own in schema.groupings
    )


def _of_few_sequences(schema: Schema, table: Table, own: Grouping) -> dict[str, Array]:
    """Count each level's sequences behind the means that give cells away, if any level has few.

    Those are means of first values, and those of earlier values, which lack only the last.
    """
    if table.step is None:
        return {}
    loops, level, counts = feeding_back(schema.network), schema.levels(table.group, own.column), {}
    for variable, values in zip(schema.variables, behind_means(schema, table).T, strict=True):
        (source, lag, *_), seen = schema.network.timing(variable.name), ~np.isnan(values)
        if variable.name in own.means and (lag or source in loops):
            first = distinct([level[seen], table.sequence[seen]], seen.sum())[0]
            counts[variable.name] = np.bincount(level[seen][first], minlength=len(own))
    return counts if any(((n > 0) & (n < FEW_ROWS)).any() for n in counts.values()) else {}


def _is_balanced(schema: Schema, name: str, means: Array) -> bool:
    seen = means[~np.isnan(means[:, 0])]
    return bool(np.all(np.abs(seen - seen[:1]) <= 1e-8 * schema.scales[schema.node(name)]))


def _unrelated(own: Grouping, kept: Array) -> Grouping:
    """Keep some levels, and of the matrix, the map or the clock only what is theirs."""
    shared = own.take(kept)
    if own.relation is not None:
        places = own.places[kept]
        return replace(shared, relation=own.relation.take(np.sort(places[places >= 0])))
    if own.clock is None or shared.times is None:
        return shared
    first = float(shared.times[0]) if len(kept) else 0.0
    origin = own.clock.origin + first * own.clock.step if len(kept) else 0.0
    return replace(shared, times=shared.times - first, clock=replace(own.clock, origin=origin))


def _standardised(schema: Schema, own: Grouping) -> Array:
    """Put the levels' means of the nodes that vary within them side by side, on one scale."""
    columns = [np.zeros((len(own), 1))]
    for name in sorted(own.means.keys() - set(own.constant)):
        variable = schema.variables[schema.node(name)]
        columns.append(np.nan_to_num((own.means[name] - variable.centre) / variable.scale))
    return np.hstack(columns)


def _pools(points: Array, members: Array, sizes: Array, halvings: int) -> list[Array]:
    """Split levels into sets of like ones, none of which has too few rows."""
    if sizes[members].sum() < FEW_ROWS:
        return []
    centred = points[members] - points[members].mean(axis=0)
    direction = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    order = members[np.argsort(centred @ direction, kind="stable")]
    below = np.cumsum(sizes[order])[:-1]
    least = np.minimum(below, sizes[order].sum() - below)
    if not halvings or least.max(initial=0) < FEW_ROWS or not centred.any():
        return [members]
    halves = np.split(order, [least.argmax() + 1])
    return [pool for half in halves for pool in _pools(points, half, sizes, halvings - 1)]


def _pooled(own: Grouping, pools: list[Array]) -> Grouping:
    sizes = np.array(own.sizes)

    def average(values: Array, members: Array) -> Array:
        weights = sizes[members] * ~np.isnan(values[members, 0])
        with np.errstate(invalid="ignore"):
            return weights @ np.nan_to_num(values[members]) / weights.sum()

    return Grouping(
        own.column,
        ("",) * len(pools),
        tuple(int(sizes[members].sum()) for members in pools),
        {column: outer[[members[0] for members in pools]] for column, outer in own.outer.items()},
        {
            name: np.array([average(v, members) for members in pools])
            for name, v in own.means.items()
        },
    )
