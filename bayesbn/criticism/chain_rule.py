"""A node given some of the other cells of its row: its log-likelihood, and draws of it.

By the chain rule, a row's log-likelihood is the sum over nodes, in any order, of log P(node | the
observed nodes before it). Where parents come first and are observed, that is P(node | parents).
A censored time stands for the true one, which is only known to be later.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array, chunks
from bayesbn.criticism.rows import predictors
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.scores import level_chunks
from bayesbn.inference.levels.values import level_nodes
from bayesbn.inference.rows import CHUNK, distinct_rows, log_cases, stack, with_and_without, without
from bayesbn.inference.sequences import scores as sequences
from bayesbn.inference.simulation import complete_cases, draw_node
from bayesbn.posterior.draws import Draws


def only(table: Table, nodes: Sequence[int]) -> Table:
    """Blank all columns but those of some nodes."""
    kept = np.isin(np.arange(table.values.shape[1]), nodes)
    return replace(table, values=np.where(kept, table.values, np.nan))


def log_given_rest(schema: Schema, joint: Joint, table: Table, node: int) -> Array:
    """Give the (row, draw) log-likelihood of a node given the rest of its row; 0 if missing."""
    top, bottom = with_and_without(schema, table, node)
    return stack(log_cases(schema, joint, top, levels=False, over=bottom))


def total_log_likelihood(schema: Schema, joint: Joint, table: Table) -> Array:
    """Give that of all nodes by draw, for rows that share no missing value of their level."""
    if table.step is not None:
        pieces = (table.take(rows) for _, rows in sequences.in_pieces(table.sequence))
        given = sequences.conditioned_on(schema, joint, table)
        each = (sequences.log_likelihood(schema, joint, own, None, given) for own in pieces)
        return np.sum([own.sum(axis=0) for own in each], axis=0)
    distinct, which = distinct_rows(table)
    counts, total = np.bincount(which, table.counts), np.zeros(joint.n_draws)
    for rows, log_prob in log_cases(schema, joint, cases_of(schema, distinct)):
        total += counts[rows] @ log_prob
    for column in level_nodes(schema):
        total += sum(own.sum(axis=0) for _, own in level_chunks(schema, joint, table, column))
    return total


def whole_factors(schema: Schema, table: Table) -> Array:
    """Mark the (row, node) factors of sequences that read no missing value, and are scored."""
    cases = cases_of(schema, table)
    lacking = np.isnan(cases.values)
    whole = [~lacking[:, [n, *above]].any(axis=1) for n, above in enumerate(schema.parents)]
    assert cases.structure.timeline is not None
    spanning = cases.structure.timeline.spanning(np.asarray(table.step), table.group)
    return np.column_stack(whole) & cases.active & ~spanning


def given_parents(
    fit: Draws, table: Table, node: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw a node, and give its log-likelihood, by (row, draw) where its parents are observed."""
    schema, parents = fit.schema, fit.schema.parents[node]
    cases = cases_of(schema, only(table, [node, *parents]), cut=parents)
    log_prob = stack(log_cases(schema, fit.joint, cases, levels=False))
    return draw_node(fit.joint, node, cases.values, table.group, rng), log_prob


def draw_given_rest(fit: Draws, table: Table, node: int, rng: np.random.Generator) -> Array:
    """Draw a node, standardised, for each (row, draw) of rows that hold no descendant of it."""
    schema, table = fit.schema, without(table, node)
    drawn = np.empty((len(table), fit.joint.n_draws))
    wanted = cases_of(schema, table, [node])
    lacking = np.isnan(wanted.values[:, list(schema.parents[node])]).any(axis=1)
    if not lacking.all():
        values, group = wanted.values[~lacking], table.group[~lacking]
        drawn[~lacking] = draw_node(fit.joint, node, values, group, rng)
    rows, width = np.flatnonzero(lacking), max(own.n_free for own in fit.regressions)
    for some in chunks(len(rows), 2 * CHUNK / fit.joint.n_draws / (width + len(schema.order))):
        drawn[rows[some]] = _draw_with_ancestors(fit, table.take(rows[some]), node, rng)
    return drawn


def _draw_with_ancestors(fit: Draws, table: Table, node: int, rng: np.random.Generator) -> Array:
    """Draw the missing ancestors that observed cells bear on, and then the others forwards."""
    wanted, needed = cases_of(fit.schema, table, [node]), cases_of(fit.schema, table).active
    tied = wanted.tied_to([node])
    values = complete_cases(fit.joint, replace(wanted, active=needed & tied), rng)
    for own in fit.schema.order:
        if (rows := tied[:, own] & ~needed[:, own]).any():
            regression = fit.regressions[own]
            given = predictors(regression, fit.parameters[own], values[:, rows], table.group[rows])
            values[:, rows, own] = regression.response.draw(*given, rng).T
    return values[..., node].T
