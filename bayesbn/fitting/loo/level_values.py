"""LOO and WAIC for the nodes that describe levels.

Leaving out a row leaves its level's values to the other rows. So those values are left out on their
own, a level at a time, and the level's rows share that score.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, cast

import numpy as np

from bayesbn.arrays import Array, log_mean
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.levels import CANDIDATES, DOUBTFUL_K, SMALL_GROUP, LevelIntegral
from bayesbn.fitting.loo.matching import Matcher
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import joint_of
from bayesbn.inference.levels.scores import level_chunks, shares
from bayesbn.inference.levels.units import Units
from bayesbn.inference.levels.values import level_nodes, of_levels, without_levels
from bayesbn.model.parameters import Parameters
from bayesbn.parallel import one_blas_thread

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit


def scored_columns(schema: Schema) -> dict[str, list[int]]:
    """Give the nodes to score in each grouping column that has any, in the order of their names."""
    scored = [not (variable.given or variable.latent) for variable in schema.variables]
    found = {c: [n for n in own if scored[n]] for c, own in sorted(level_nodes(schema).items())}
    return {column: nodes for column, nodes in found.items() if nodes}


def with_levels(
    fit: "Fit",
    rows: elpd.Pointwise,
    criterion: str,
    most_matches: int = 0,
    refitted: Array | None = None,
) -> elpd.Pointwise:
    """Add to the scores of all of a fit's rows their shares of their levels' scores.

    Parameters
    ----------
    most_matches
        How many levels of each column may get moment matching; with none, nothing is repaired.
    refitted
        Shape (row, column): the scores of levels that a refit has left out, and otherwise NaN.
    """
    if not (columns := scored_columns(fit.schema)):
        return rows
    parts, weights = np.zeros((2, len(rows.elpd), len(columns)))
    for index, (column, nodes) in enumerate(columns.items()):
        level, share = shares(fit.schema, fit.rows, column)
        with one_blas_thread():
            own = _scores(fit, fit.rows, column, criterion)
            if criterion == "loo":
                exact = np.full(len(own.elpd), np.nan)
                exact[level] = np.nan if refitted is None else refitted[:, index]
                own = _repaired(fit, column, own, most_matches, exact)
        own, seen = own.take(level), ~np.isnan(fit.rows.values[:, nodes]).all(axis=1)
        parts[:, index], weights[:, index] = share * own.elpd, share * seen
        rows = replace(rows, elpd=rows.elpd + parts[:, index], p=rows.p + share * own.p)
        if own.pareto_k is not None and own.raw_k is not None:
            # Rows that were refitted have no k of their own.
            before = (0 if k is None else k for k in (rows.pareto_k, rows.raw_k))
            after = (np.where(seen, k, -np.inf) for k in (own.pareto_k, own.raw_k))
            pareto_k, raw_k = map(np.maximum, before, after)
            rows = replace(rows, pareto_k=pareto_k, raw_k=raw_k)
    return replace(rows, of_levels=parts, shares=weights)


def held_out(refit: "Fit", table: Table, rows: Array) -> Array:
    """Score the levels that have only some ``rows`` of a table, which a refit has left out.

    Returns
    -------
    numpy.ndarray
        Shape (one of those rows, column), with NaN where the level has other rows.
    """
    columns = scored_columns(refit.schema)
    found = np.full((len(rows), len(columns)), np.nan)
    for index, column in enumerate(columns):
        level = refit.schema.levels(table.group, column)
        fitted, scores = np.isin(level, np.delete(level, rows)), np.full(level.max() + 1, np.nan)
        for levels, log_prob in level_chunks(
            refit.schema, refit.joint, table, column, fitted[:, None]
        ):
            scores[levels] = log_mean(log_prob)
        found[:, index] = scores[level[rows]]
    return found


def by_node(fit: "Fit", nodes: Sequence[int], loo: elpd.Pointwise) -> Array:
    """Split the levels' part of each row's LOO among some nodes, each given those before it."""
    found, position = np.zeros((len(fit.rows), len(nodes))), np.arange(len(fit.schema.variables))
    for index, (column, own) in enumerate(scored_columns(fit.schema).items()):
        level, share = shares(fit.schema, fit.rows, column)
        order = [node for node in nodes if node in own]
        places = [list(nodes).index(node) for node in order]
        for done, node in enumerate(order):
            values = np.where(np.isin(position, order[done + 1 :]), np.nan, fit.rows.values)
            scores = _scores(fit, replace(fit.rows, values=values), column, "loo", position != node)
            found[:, places[done]] = share * scores.elpd[level]
        assert loo.of_levels is not None
        # What repairs and joint weights changed goes to the values that were seen, equally.
        rest, seen = loo.of_levels[:, index] - found[:, places].sum(axis=1), found[:, places] != 0
        found[:, places] += seen * (rest / np.maximum(seen.sum(axis=1), 1))[:, None]
    return found


def _scores(
    fit: "Fit", table: Table, column: str, criterion: str, known: Array | None = None
) -> elpd.Pointwise:
    chunks = level_chunks(fit.schema, fit.joint, table, column, known)
    n_levels = len(fit.schema.grouping(column))
    if criterion == "waic":
        return elpd.waic(chunks, n_levels)
    return elpd.psis(chunks, n_levels, fit.relative_ess)


def _repaired(
    fit: "Fit", column: str, raw: elpd.Pointwise, most: int, exact: Array
) -> elpd.Pointwise:
    assert raw.pareto_k is not None
    scores, pareto_k = np.where(np.isnan(exact), [raw.elpd, raw.pareto_k], [exact, 0 * exact])
    if most:
        _integrate(fit, column, np.isnan(exact), scores, pareto_k)
    high = np.flatnonzero(pareto_k > elpd.good_k(fit.joint.n_draws))
    if len(high := high[np.argsort(-pareto_k[high])][:most]):
        _match(fit, column, high, scores, pareto_k)
    return elpd.Pointwise(scores, raw.p + raw.elpd - scores, pareto_k, raw.raw_k)


def _integrate(fit: "Fit", column: str, open_: Array, scores: Array, pareto_k: Array) -> None:
    """Score some ``open_`` levels again in place, with effects that few levels hold integrated out.

    Above all, a level's one value is all that holds its own effect in a structured column.
    """
    schema, nodes = fit.schema, scored_columns(fit.schema)[column]
    varying = [fit.regressions[node] for node in nodes if fit.regressions[node].hierarchies]
    if not (columns := {name for node in varying for name in node.groups}):
        return
    finest, units = (
        max(sorted(columns), key=lambda c: len(schema.grouping(c))),
        Units.read(schema, fit.rows),
    )
    own = units.column == units.columns.index(column)
    table, factors = (
        fit.rows.take(units.row[own]),
        np.isin(np.arange(len(schema.given)), level_nodes(schema)[column]),
    )
    level, group = (schema.levels(table.group, name) for name in (column, finest))
    sizes, tied = np.bincount(group)[group], np.isin(group, group[units.cluster[own] >= 0])
    doubtful = (sizes == 1) | (pareto_k[level] > DOUBTFUL_K)
    rows = np.flatnonzero(doubtful & open_[level] & ~tied & (sizes <= SMALL_GROUP))

    # Seen one row a level, these nodes are like any others.
    above = of_levels(schema := without_levels(schema, [column]))
    table = replace(table, values=np.where(factors | above, table.values, np.nan))
    drawn = {key: getattr(fit, key) for key in ("regressions", "parameters", "joint")}
    view = cast("Fit", SimpleNamespace(schema=schema, tallied=table, **drawn))
    integral = LevelIntegral(view, finest, factors, None)
    for count in CANDIDATES:
        for some, log_prob in integral.log_prob(rows, count):
            found = elpd.psis([(slice(None), log_prob)], len(some), fit.relative_ess)
            scores[level[rows[some]]], pareto_k[level[rows[some]]] = found.elpd, found.pareto_k
        rows = rows[pareto_k[level[rows]] > DOUBTFUL_K]


def _match(fit: "Fit", column: str, high: Array, scores: Array, pareto_k: Array) -> None:
    """Mend some levels' scores and Pareto k in place."""
    block = cases_of(fit.schema, fit.rows).independent_blocks()
    nodes = np.flatnonzero(np.isin(block, block[scored_columns(fit.schema)[column]])).tolist()
    matcher, levels = (
        Matcher(fit.program, fit.parameters),
        fit.schema.levels(fit.rows.group, column),
    )
    for level in high:
        group = fit.rows.group[np.argmax(levels == level)]
        if matched := matcher.match(partial(_log_inverse, fit, column, level), nodes, group):
            if matched.reliable:
                scores[level], pareto_k[level] = -matched.log_mean, matched.pareto_k
            else:
                scores[level] = min(scores[level], -matched.log_mean)


def _log_inverse(fit: "Fit", column: str, level: int, draws: Sequence[Parameters]) -> Array:
    known = (fit.schema.levels(fit.rows.group, column) != level)[:, None]
    chunks = level_chunks(fit.schema, joint_of(fit.regressions, draws), fit.rows, column, known)
    return -next(iter(chunks))[1][0]
