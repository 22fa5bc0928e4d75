"""Making sure that fits are of the same cells, and pairing their rows."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from bayesbn.arrays import Array, distinct
from bayesbn.data.schema import Schema, Variable
from bayesbn.data.table import Table
from bayesbn.errors import DataError, listing
from bayesbn.fitting.fit import Fit
from bayesbn.spec.labels import Lookup

_ADVICE = "Predictive scores only compare on the same cells."


def _kind(schema: Schema, variable: Variable) -> str:
    if variable.discrete or variable.family.counts:
        return "discrete" if variable.discrete else "a count"
    censored = schema.node(variable.name) in schema.events
    return "continuous" + " with zeros" * variable.family.hurdle + " and censored" * censored


def _written(schema: Schema) -> tuple[Variable, ...]:
    return schema.variables[: len(schema.written)]


def _passed(table: Table) -> Table:
    return table if table.source is None else table.take(table.passed)


def check_same_nodes(schemas: Mapping[str, Schema]) -> None:
    """Refuse models whose scored nodes differ, or are not states, counts and continuous alike."""
    kinds = {
        name: {v.name: _kind(schema, v) for v in _written(schema) if not (v.latent or v.given)}
        for name, schema in schemas.items()
    }
    first_name, first = next(iter(kinds.items()))
    for name, own in kinds.items():
        if odd := own.keys() ^ first.keys():
            raise DataError(
                f"{name!r} and {first_name!r} differ in the observed nodes {listing(sorted(odd))}. "
                f"{_ADVICE} Keep such a node in both graphs, without arcs if need be, and given "
                "in both or in neither."
            )
        for node in (node for node in first if own[node] != first[node]):
            why = "A probability cannot be compared with a density."
            if "continuous" not in own[node] + first[node]:
                why = "States exclude the counts that were not seen, which flatters their score."
            raise DataError(
                f"{node!r} is {first[node]} in {first_name!r} and {own[node]} in {name!r}. {why} "
                "Declare it alike in both."
            )
        _check_same_levels(first_name, schemas[first_name], name, schemas[name], first)


def _check_same_levels(
    first_name: str, first: Schema, name: str, schema: Schema, nodes: Iterable[str]
) -> None:
    for node in nodes:
        levels = [own.variables[own.node(node)].level for own in (first, schema)]
        if levels[0] != levels[1]:
            one, other = ("row" if level is None else f"level of {level!r}" for level in levels)
            raise DataError(
                f"{node!r} counts once for each {one} in {first_name!r}, and for each {other} in "
                f"{name!r}. {_ADVICE} Make it given in both, or give both the grouping column "
                "(with pooling='complete' for no effects of it) and the same Node(level=...)."
            )


def same_steps(fits: Mapping[str, Fit]) -> None:
    """Refuse fits with lags whose sequences differ. Those are sorted, so no pairing is needed."""
    (first_name, first), *others = fits.items()
    shared = _shared(fits)
    for name, fit in others:
        if not np.array_equal(np.asarray(fit.rows.step), np.asarray(first.rows.step)):
            raise DataError(
                f"{name!r} and {first_name!r} have different sequences or times. {_ADVICE} Give "
                "both the same rows, and the same sequence and time columns."
            )
        differ = _cells(first, fit, fit.rows, shared) != _cells(first, first, first.rows, shared)
        if differ.any():
            raise _different(name, first_name, np.array(shared)[differ.any(axis=0)].tolist())


def _different(name: str, first_name: str, nodes: list[str]) -> DataError:
    return DataError(
        f"{name!r} and {first_name!r} were fitted to different rows"
        f"{f' (see {listing(nodes)})' if nodes else ''}. {_ADVICE}"
    )


def align(fits: Mapping[str, Fit]) -> dict[str, Array]:
    """Give, for each fit, the position in it of each of the first fit's rows, as passed."""
    check_same_nodes({name: fit.schema for name, fit in fits.items()})
    return _paired(fits, {name: _passed(fit.rows) for name, fit in fits.items()})


def align_tallies(fits: Mapping[str, Fit]) -> dict[str, Array] | None:
    """Do the same for tallied rows, if all fits have those and they pair up with equal counts."""
    check_same_nodes({name: fit.schema for name, fit in fits.items()})
    tables = {name: fit.tallied for name, fit in fits.items()}
    if all(table.counts is not None for table in tables.values()):
        with suppress(DataError):
            return _paired(fits, tables)
    return None


def _paired(fits: Mapping[str, Fit], tables: Mapping[str, Table]) -> dict[str, Array]:
    (first_name, first), *_ = fits.items()
    shared = _shared(fits)
    cells = {
        name: np.column_stack([_cells(first, fits[name], table, shared), table.tally])
        for name, table in tables.items()
    }
    for name, own in cells.items():
        if len(own) != (count := len(cells[first_name])):
            raise DataError(
                f"{name!r} has {len(own):,} rows and {first_name!r} has {count:,}. {_ADVICE}"
            )
    groups = {n: _groups(fits[n].schema, own.group) for n, own in tables.items() if own.group.any()}
    same_order = all(np.array_equal(table, cells[first_name]) for table in cells.values())

    # Rows that differ only in their group are told apart by it, where all have the same groups.
    orders = {
        name: np.lexsort([*([groups[name]] if name in groups else []), *table.T])
        for name, table in cells.items()
    }
    reference = cells[first_name][orders[first_name]]
    for name, order in orders.items():
        if not np.array_equal(cells[name][order], reference):
            columns = np.sort(cells[name], axis=0) != np.sort(reference, axis=0)
            raise _different(name, first_name, np.array(shared)[columns.any(axis=0)[:-1]].tolist())
    if len({tuple(labels[orders[name]]) for name, labels in groups.items()}) > 1:
        if same_order:
            return dict.fromkeys(fits, np.arange(len(reference)))
        ties = distinct(reference.T, len(reference))[1]
        for name, labels in groups.items():
            codes = np.unique(labels[orders[name]], return_inverse=True)[1]
            if len(distinct([ties, codes], len(ties))[0]) > ties.max() + 1:
                raise DataError(
                    "The fits have different groups and their rows are in different orders, so "
                    "equal rows cannot be paired. Fit them all to the rows in one order."
                )
    rank = np.argsort(orders[first_name])
    paired = {name: order[rank] for name, order in orders.items()}
    if same_order and len({tuple(labels) for labels in groups.values()}) <= 1:
        return dict.fromkeys(fits, np.arange(len(reference)))
    return paired


def _shared(fits: Mapping[str, Fit]) -> list[str]:
    """List the observed nodes that all fits have, and read as states or as numbers alike."""
    kinds = (
        {(v.name, v.discrete) for v in _written(f.schema) if not v.latent} for f in fits.values()
    )
    return sorted(name for name, _ in set.intersection(*kinds))


def _groups(schema: Schema, group: Array) -> Array:
    """Give each row's labels as one text."""
    found = np.full(len(group), "")
    for own in sorted(schema.groupings, key=lambda own: own.column):
        labels = np.array([f"{label}\n" for label in own.labels])
        found = np.char.add(found, labels[schema.levels(group, own.column)])
    return found


def _cells(first: Fit, fit: Fit, rows: Table, nodes: list[str]) -> Array:
    """Give a fit's cells in the first fit's codes, with infinity for missing."""
    columns = []
    for node in nodes:
        own, theirs = (f.schema.variables[f.schema.node(node)] for f in (fit, first))
        values = rows.values[:, fit.schema.node(node)]
        if own.discrete:
            codes = map(Lookup(theirs.states).find, own.states)
            recode = np.array([-1 if code is None else code for code in codes] + [np.nan])
            values = recode[np.nan_to_num(values, nan=-1).astype(int)]
        else:
            # Text parsers can disagree in the last binary digit.
            values = np.round((values - theirs.centre) / theirs.scale, 9)
        columns.append(np.nan_to_num(values, nan=np.inf))
    return np.column_stack(columns)
