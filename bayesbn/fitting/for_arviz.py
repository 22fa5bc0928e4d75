"""A fit with the groups that ArviZ's checks need, by node. ``docs/arviz.md`` explains them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesbn import limits
from bayesbn.arrays import Array, chunks
from bayesbn.criticism.chain_rule import (
    draw_given_rest,
    given_parents,
    log_given_rest,
    only,
    total_log_likelihood,
    whole_factors,
)
from bayesbn.criticism.rows import chosen_nodes, counted_rows, with_starts
from bayesbn.criticism.sensitivity import stated_log_prior
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import LimitError, ModelError, listing, require_count
from bayesbn.fitting.loo.smoothing import varies
from bayesbn.inference.levels.shared_gaps import shared_gaps
from bayesbn.inference.rows import CHUNK
from bayesbn.model.labelled import coordinate, part_key
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.prior import draw_prior
from bayesbn.progress import Report, heeds_progressbar, progress_bar
from bayesbn.seeds import Seed, make_rng
from bayesbn.spec.labels import safe_name

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit

# ArviZ makes dimensions of these names, and fails on data that already have one.
_TAKEN = ("chain", "draw", "sample", "group", "component", "plot_axis")
_BY_ROW = ("observed_data", "posterior_predictive", "log_likelihood")


@heeds_progressbar
def to_arviz(
    fit: "Fit",
    nodes: str | Sequence[str] | None = None,
    *,
    thin: int = 1,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Give the draws with all that ArviZ's predictive checks and power scaling need.

    A node is predicted, and scored, in the rows that observe it, from the given columns and the
    observed nodes before it, parents first. So the nodes' log-likelihoods add up to the rows'.
    A node that describes a group has one entry for each, at its first row.

    With lags, a node is predicted one step ahead, in the rows that observe it and all its parents.
    Its start regressions are apart, and the rest of the log-likelihood is one total.

    Parameters
    ----------
    fit
        A fit that has its rows.
    nodes
        The nodes to predict. By default, all that are observed and not given.
    thin
        Keep one draw in this many.
    random_seed
        Makes the predictive and the prior draws repeat.
    progressbar
        Whether to show progress.

    Returns
    -------
    xarray.DataTree
        ``observed_data``, ``posterior_predictive``, ``log_likelihood`` and ``log_prior`` have a
        variable for each node, under its own name. Numbers are in the data's units, and states are
        codes from 0, whose labels are in ``constant_data``. So are the given columns, and under a
        censored node's name its events. ``prior`` is shaped like ``posterior``.
    """
    schema, table, rng = fit.schema, fit.rows, make_rng(random_seed)
    require_count("thin", thin)
    seen = ~np.isnan(table.values) & (schema.sizes != 1) & ~schema.given
    chosen, lagged = (
        with_starts(schema, named := chosen_nodes(schema, nodes), table, 1),
        table.step is not None,
    )
    if lagged:
        seen = (seen & whole_factors(schema, table))[table.passed]
        table = replace(table.take(table.passed), step=None)
    else:
        _require_no_shared_gaps(schema, table)
    if nodes is not None and (
        given := [schema.network.names[n] for n in chosen if schema.given[n]]
    ):
        raise ModelError(f"{listing(given)} is given, so the network has no prediction to check.")
    blank = [schema.variables[node].name for node in named if not seen[:, node].any()]
    if blank and nodes is not None:
        never = "is never observed" + " with all its parents," * lagged
        raise ModelError(f"{listing(blank)} {never} or has one state: nothing to check.")
    draws, chosen = fit.thin(thin), [node for node in chosen if seen[:, node].any()]
    _require_room(int(seen[:, chosen].sum()), draws.joint.n_draws, thin)

    names = _names(schema)
    groups: dict[str, dict[str, xr.DataArray]] = {group: {} for group in _BY_ROW}
    with progress_bar(progressbar) as advance, one_blas_thread():
        for count, node in enumerate(chosen, 1):
            report = advance(f"Predicting node {count} of {len(chosen)}")
            found = _by_row(draws, table, seen[:, node], node, f"{names[node]}.row", rng, report)
            for group, values in zip(_BY_ROW, found, strict=True):
                groups[group][names[node]] = values
        if lagged or seen.sum() > seen[:, chosen].sum():
            # Power scaling sums the group, so it must hold the whole likelihood.
            scores = groups["log_likelihood"]
            rest = draws._labelled(total_log_likelihood(schema, draws.joint, fit.rows))
            for name, own in scores.items():
                rest -= own.sum(f"{name}.row")
            if not lagged or float(abs(rest).max()) > 1e-6:
                scores[_free("other nodes", names)] = rest
    groups["log_prior"] = {
        name: draws._labelled(stated_log_prior(node, parameters))
        for name, node, parameters in zip(names, fit.regressions, draws.parameters, strict=True)
        if node.n_predictors and not node.tied
    }

    prior = draw_prior(fit.regressions, draws.joint.n_draws, rng)
    taken = ["row", "nodes.order", *names, *(f"{name}.states" for name in names)]
    taken += map(str, draws._labelled_draws.variables)
    dims = dict[str, str]()
    for column in schema.network.groups:
        dims[column] = _free(safe_name(column), [*taken, *dims.values()])
    constants = _constants(schema, table, names, dims)
    renamed = {part_key(fit.regressions[0], "group", column): dim for column, dim in dims.items()}
    for node in schema.events.keys() & chosen:
        # ArviZ's survival plot looks for a time's events under the time's own name.
        rows = groups["observed_data"][names[node]][f"{names[node]}.row"]
        event = schema.events[node]
        constants[names[node]] = rows.copy(data=_typed(schema, event, table.values[rows, event]))
    tree = {
        "posterior": _for_tree(draws._labelled_draws, renamed),
        "sample_stats": _for_tree(fit._sample_stats.thin(draw=thin), renamed),
        "prior": _for_tree(prior._labelled_draws, renamed),
        "constant_data": constants,
        **{group: xr.Dataset(variables) for group, variables in groups.items()},
    }
    return xr.DataTree.from_dict(tree)


def _require_no_shared_gaps(schema: Schema, table: Table) -> None:
    if names := shared_gaps(schema, table):
        raise ModelError(
            f"{listing(names)} describes a group and is missing in some, so the rows there cannot "
            "be predicted one at a time. Use fit.idata, fit.check_nodes() and plot_predictive."
        )


def _require_room(n_cells: int, n_draws: int, thin: int) -> None:
    if (excess := 2 * n_cells * n_draws / limits.DRAW_VALUES) > 1:
        raise LimitError(
            f"Predicting and scoring {n_cells:,} cells under {n_draws:,} draws takes more than "
            f"{limits.DRAW_VALUES:,} numbers. Choose some nodes, or pass "
            f"thin={math.floor(thin * excess) + 1}."
        )


def _free(name: str, taken: Collection[str] = ()) -> str:
    """Add underscores to a name until neither ArviZ nor anything else has it."""
    return _free(f"{name}_", taken) if name in _TAKEN or name in taken else name


def _names(schema: Schema) -> list[str]:
    """Name each node's variables, as its column is named if that can be."""
    names = [safe_name(variable.name) for variable in schema.variables]
    dims = [f"{name}.row" for name in names]
    # A given column lies among the constants, beside their coordinates.
    dims += ["row", "nodes.order", *(f"{name}.states" for name in names)] * bool(schema.given.any())
    return [_free(name, names + dims) if name in (*_TAKEN, *dims) else name for name in names]


def _by_row(
    draws: Draws,
    table: Table,
    seen: Array,
    node: int,
    dim: str,
    rng: np.random.Generator,
    report: Report,
) -> tuple[xr.DataArray, ...]:
    """Give a node's observed values, their predictive draws and their log-likelihood."""
    schema = draws.schema
    rows = counted_rows(draws.regressions[node], table, seen)
    earlier = [*np.flatnonzero(schema.given), *schema.order[: schema.order.index(node) + 1]]
    table = only(table.take(rows), earlier)
    drawn, log_prob = (np.empty((len(rows), draws.joint.n_draws)) for _ in range(2))
    for some in chunks(len(rows), CHUNK / draws.joint.n_draws / max(schema.sizes[node], 4)):
        report(some.start / len(rows), schema.variables[node].name)
        if schema.network.lags:
            drawn[some], log_prob[some] = given_parents(draws, table.take(some), node, rng)
        else:
            drawn[some] = draw_given_rest(draws, table.take(some), node, rng)
            log_prob[some] = log_given_rest(schema, draws.joint, table.take(some), node)

    # ArviZ cannot smooth the weights of a value that every draw takes to be certain.
    kept = varies(log_prob) | (draws.joint.n_draws == 1)
    coords = {dim: rows[kept]}
    drawn = schema.variables[node].in_units(drawn[kept])
    return (
        xr.DataArray(_typed(schema, node, table.values[kept, node]), coords, [dim]),
        draws._labelled(_typed(schema, node, drawn), **coords),
        draws._labelled(log_prob[kept], **coords),
    )


def _typed(schema: Schema, node: int, values: Array) -> Array:
    """Make states and counts integers, unless they have gaps."""
    whole = (schema.sizes[node] or schema.counts[node]) and not np.isnan(values).any()
    return values.astype(np.int64) if whole else values.copy()


def _for_tree(draws: xr.Dataset, renamed: Mapping[str, str]) -> xr.Dataset:
    """Copy draws, number them from 0, and name their groups' dimensions after their columns."""
    draws = draws.copy(deep=True).assign_coords(draw=np.arange(draws.sizes["draw"]))
    return draws.rename({old: new for old, new in renamed.items() if old in draws.dims})


def _constants(
    schema: Schema, table: Table, names: Sequence[str], dims: Mapping[str, str]
) -> xr.Dataset:
    """Give the labels of the states, the order of the nodes, the given columns and the groups."""
    labels = {
        f"{name}.states": coordinate(variable.states)
        for name, variable in zip(names, schema.variables, strict=True)
        if variable.discrete and not schema.network.timing(variable.name).lag
    }
    labels["nodes.order"] = coordinate(
        [names[node] for node in schema.order if not schema.given[node]]
    )
    constants = xr.Dataset(coords=labels | {"row": np.arange(len(table))})
    for node in np.flatnonzero(schema.given[: len(schema.written)]).tolist():
        constants[names[node]] = ("row", _typed(schema, node, table.values[:, node]))
    for own in schema.groupings:
        levels = schema.levels(table.group, own.column)
        constants[dims[own.column]] = ("row", coordinate(own.labels)[levels])
    return constants
