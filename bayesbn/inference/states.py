"""The distributions of many discrete nodes given one case, from one circuit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array, chunks, starts
from bayesbn.inference.cases import Cases, require_possible
from bayesbn.inference.inquiry import Inquiry
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.pinned import Pinned
from bayesbn.inference.rows import CHUNK


def by_sums_alone(inquiry: Inquiry, nodes: Sequence[int]) -> list[int]:
    """Give those of some nodes whose answers need only sums over modelled states."""
    scope, structure = inquiry.scope, inquiry.scope.joint.structure
    pinned = any(isinstance(own, Pinned) for own in scope.joint.conditionals)
    if scope.population or scope.barred or inquiry.bounds or pinned or not nodes:
        return []
    missing, others = np.isnan(inquiry.table.values), structure.sizes == 0
    others[list(structure.given)] = True
    wanted = ~missing | (np.arange(missing.size) == np.array(nodes)[:, None])
    needed = structure.needed(wanted, inquiry.cut)
    return np.array(nodes)[~(needed & missing & others).any(axis=1)].tolist()


def distributions(inquiry: Inquiry, nodes: Sequence[int]) -> dict[int, Array]:
    """Give the (state, draw) probabilities of each of some nodes that `by_sums_alone` accepts."""
    scope, found = inquiry.scope, dict[int, Array]()
    states = scope.joint.structure.sizes[list(nodes)].max(initial=1)
    for part in chunks(len(nodes), CHUNK / (states * scope.breadth * scope.joint.n_draws)):
        found |= dict(zip(nodes[part], _together(inquiry, nodes[part]), strict=True))
    return found


def _together(inquiry: Inquiry, nodes: Sequence[int]) -> list[Array]:
    joint, mix, sizes = inquiry.scope.joint, inquiry.scope.mix, inquiry.scope.joint.structure.sizes
    edges = starts(sizes[list(nodes)])
    node, rows = np.repeat(nodes, np.diff(edges)), np.arange(edges[-1])
    table = inquiry.table.take(0 * rows)
    table.values[rows, node] = rows - np.repeat(edges[:-1], np.diff(edges))
    cases = Cases.of(joint.structure, table, inquiry.cut).conditioned()
    log_shares = np.zeros((1, 1))
    if mix is not None:
        cases, log_shares = cases.take(rows.repeat(len(mix))), np.log(mix.shares)[:, None]
        cases = replace(cases, group=cases.group + np.tile(mix.codes, len(rows)))
    logs = Marginal(joint, cases).log_prob().reshape(len(rows), len(log_shares), -1) + log_shares
    found = []
    for own in np.split(logs, edges[1:-1]):
        top = own.max(axis=(0, 1))
        require_possible(top.min(keepdims=True), inquiry.table.names)
        weights = np.exp(own - top).sum(axis=1)
        found.append(weights / weights.sum(axis=0))
    return found
