"""LOO and WAIC for the nodes that describe levels.

Leaving out a row leaves its level's values to the other rows. So those values are left out on their
own, a level at a time, and the level's rows share that score.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Table
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.matching import Matcher
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import joint_of
from bayesbn.inference.levels.scores import level_chunks, shares
from bayesbn.inference.levels.values import level_nodes
from bayesbn.model.parameters import Parameters
from bayesbn.parallel import one_blas_thread

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit


def with_levels(
    fit: "Fit", rows: elpd.Pointwise, target: int | None, criterion: str, most_matches: int = 0
) -> elpd.Pointwise:
    """Add to the scores of all of a fit's rows their shares of their levels' scores.

    Up to ``most_matches`` levels of each column get moment matching, if their Pareto k is high.
    """
    if target is not None or not (columns := sorted(level_nodes(fit.schema))):
        return rows
    parts, weights = np.zeros((2, len(rows.elpd), len(columns)))
    for index, column in enumerate(columns):
        with one_blas_thread():
            own = _scores(fit, fit.rows, column, criterion)
            own = _repaired(fit, column, own, most_matches) if criterion == "loo" else own
        level, share = shares(fit.schema, fit.rows, column)
        own, seen = own.take(level), ~np.isnan(fit.rows.values[:, _scored(fit, column)])
        parts[:, index], weights[:, index] = share * own.elpd, share * seen.any(axis=1)
        rows = replace(rows, elpd=rows.elpd + parts[:, index], p=rows.p + share * own.p)
        if own.pareto_k is not None and own.raw_k is not None:
            # Rows that were refitted have no k of their own.
            before = (0 if k is None else k for k in (rows.pareto_k, rows.raw_k))
            pareto_k, raw_k = map(np.maximum, before, (own.pareto_k, own.raw_k))
            rows = replace(rows, pareto_k=pareto_k, raw_k=raw_k)
    return replace(rows, of_levels=parts, shares=weights)


def by_node(fit: "Fit", nodes: Sequence[int], loo: elpd.Pointwise) -> Array:
    """Split the levels' part of each row's LOO among some nodes, each given those before it."""
    found, position = np.zeros((len(fit.rows), len(nodes))), np.arange(len(fit.schema.variables))
    for index, column in enumerate(sorted(level_nodes(fit.schema))):
        own, (level, share) = _scored(fit, column), shares(fit.schema, fit.rows, column)
        order = [node for node in nodes if node in own]
        places = [list(nodes).index(node) for node in order]
        for done, node in enumerate(order):
            values = np.where(np.isin(position, order[done + 1 :]), np.nan, fit.rows.values)
            known = np.broadcast_to(position != node, values.shape)
            scores = _scores(fit, replace(fit.rows, values=values), column, "loo", known)
            found[:, places[done]] = share * scores.elpd[level]
        assert loo.of_levels is not None
        # What repairs and joint weights changed goes to the values that were seen, equally.
        rest, seen = loo.of_levels[:, index] - found[:, places].sum(axis=1), found[:, places] != 0
        found[:, places] += seen * (rest / np.maximum(seen.sum(axis=1), 1))[:, None]
    return found


def _scored(fit: "Fit", column: str) -> list[int]:
    return [node for node in level_nodes(fit.schema)[column] if not fit.schema.given[node]]


def _scores(
    fit: "Fit", table: Table, column: str, criterion: str, known: Array | None = None
) -> elpd.Pointwise:
    chunks = level_chunks(fit.schema, fit.joint, table, column, known)
    n_levels = len(fit.schema.grouping(column))
    if criterion == "waic":
        return elpd.waic(chunks, n_levels)
    return elpd.psis(chunks, n_levels, fit.relative_ess)


def _repaired(fit: "Fit", column: str, raw: elpd.Pointwise, most: int) -> elpd.Pointwise:
    assert raw.pareto_k is not None
    high = np.flatnonzero(raw.pareto_k > elpd.good_k(fit.joint.n_draws))
    if not len(high := high[np.argsort(-raw.pareto_k[high])][:most]):
        return raw
    scores, pareto_k = raw.elpd.copy(), raw.pareto_k.copy()
    block = cases_of(fit.schema, fit.rows).independent_blocks()
    nodes = np.flatnonzero(np.isin(block, block[_scored(fit, column)])).tolist()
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
    return elpd.Pointwise(scores, raw.p + raw.elpd - scores, pareto_k, raw.raw_k)


def _log_inverse(fit: "Fit", column: str, level: int, draws: Sequence[Parameters]) -> Array:
    others = fit.schema.levels(fit.rows.group, column) != level
    known = np.broadcast_to(others[:, None], fit.rows.values.shape)
    chunks = level_chunks(fit.schema, joint_of(fit.regressions, draws), fit.rows, column, known)
    return -next(iter(chunks))[1][0]
