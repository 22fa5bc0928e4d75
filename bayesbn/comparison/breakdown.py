"""Splitting each row's LOO score among its nodes.

By the chain rule, a row's score is the sum over nodes of log P(node | the observed nodes before
it, all other rows). With one order for all models, their terms compare like with like even if
the graphs differ.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array, chunks, log_mean, members_of
from bayesbn.criticism.chain_rule import log_given_rest, only
from bayesbn.data.table import Table
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.loo import elpd, level_values
from bayesbn.fitting.loo.smoothing import smoothed_weights
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.scores import row_chunks
from bayesbn.inference.levels.values import of_levels, tied_rows
from bayesbn.inference.rows import CHUNK, first_rows, log_likelihood
from bayesbn.progress import counting

_DRAWS = 1000


def loo_by_node(fit: Fit, order: Sequence[str], loo: elpd.Pointwise) -> Array:
    """Give (row, node) scores that add up to each row's LOO, for all scored nodes in an order."""
    nodes = np.array([fit.schema.node(name) for name in order])
    if loo.of_levels is None:
        return _of_rows(fit, nodes.tolist(), loo)
    # A row's own nodes are scored given its levels' values, so those come first.
    shares, own = level_values.by_node(fit, nodes.tolist(), loo), ~of_levels(fit.schema)[nodes]
    rows = replace(loo, elpd=loo.elpd - loo.of_levels.sum(axis=1))
    shares[:, own] = _of_rows(fit, nodes[own].tolist(), rows)
    return shares


def _of_rows(fit: Fit, nodes: Sequence[int], loo: elpd.Pointwise) -> Array:
    table = fit.rows if loo.counts is None else fit.tallied
    first, which = first_rows(table)
    table, loo = table.take(first), loo.take(first)
    uneven = np.asarray(loo.raw_k) > elpd.good_k(fit.joint.n_draws)
    shares, doubt = np.zeros((2, len(table), len(nodes)))
    few = fit.joint.take(slice(None, None, max(1, fit.joint.n_draws // _DRAWS)))
    for members in members_of(uneven):
        apart = uneven[members[0]]
        joint = fit.joint if apart else few
        for some in counting([*chunks(len(members), CHUNK / joint.n_draws)], "Splitting scores"):
            rows = members[some]
            shares[rows], doubt[rows] = _shares(fit, joint, table.take(rows), nodes, apart)
    if (tied := tied_rows(fit.schema, table)).any():
        counts = np.bincount(which)[tied]
        shares[tied], doubt[tied] = _tied_shares(fit, few, table.take(tied), counts, nodes)
    if loo.mended is not None:
        block = cases_of(fit.schema, table).independent_blocks()
        for label in np.unique(block[nodes]):
            mended = loo.mended[:, block == label].sum(axis=1)
            shares += _spread(mended, doubt * (block[nodes] == label))
    return (shares + _spread(loo.elpd - shares.sum(axis=1), doubt))[which]


def _shares(
    fit: Fit, joint: Joint, table: Table, nodes: Sequence[int], apart: bool
) -> tuple[Array, Array]:
    """Give the (row, node) scores by PSIS, and the variances of their terms over the draws.

    Where a whole row's weights are too uneven, each term is weighed ``apart``.
    """
    shares, variances = np.zeros((2, len(table), len(nodes)))
    if not apart:
        log_weights = smoothed_weights(log_likelihood(fit.schema, joint, table), 1.0)[0]
        log_weights += np.log(joint.n_draws)
    log_prob = np.zeros((len(table), joint.n_draws))
    for column, node in enumerate(nodes):
        term = log_given_rest(fit.schema, joint, _up_to(fit, table, nodes[: column + 1]), node)
        log_prob += term
        variances[:, column] = term.var(axis=1)
        if apart:
            shares[:, column] = elpd.psis([(slice(None), term)], len(term), fit.relative_ess).elpd
        else:
            shares[:, column] = log_mean(log_weights + log_prob) - shares.sum(axis=1)
    return shares, variances


def _tied_shares(
    fit: Fit, joint: Joint, table: Table, counts: Array, nodes: Sequence[int]
) -> tuple[Array, Array]:
    """Do the same for rows that share a level's missing value, each given the others."""
    shares, variances = np.zeros((2, len(table), len(nodes)))
    for column, node in enumerate(nodes):
        own = _up_to(fit, table, nodes[: column + 1])
        for rows, term in row_chunks(fit.schema, joint, own, counts, node):
            shares[rows, column] = elpd.psis([(slice(None), term)], len(term), 1.0).elpd
            variances[rows, column] = term.var(axis=1)
    return shares, variances


def _up_to(fit: Fit, table: Table, nodes: Sequence[int]) -> Table:
    return only(table, [*np.flatnonzero(fit.schema.given | of_levels(fit.schema)), *nodes])


def _spread(amounts: Array, variances: Array) -> Array:
    """Give each row's amount to the nodes whose terms are least certain."""
    blame = variances**2
    return amounts[:, None] * blame / np.maximum(blame.sum(axis=1, keepdims=True), 1e-300)
