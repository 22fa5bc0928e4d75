"""Splitting each row's LOO score among its nodes.

By the chain rule, a row's score is the sum over nodes of log P(node | the observed nodes before
it, all other rows). With one order for all models, their terms compare like with like even if
the graphs differ.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from bayesbn.arrays import Array, chunks
from bayesbn.posterior import elpd
from bayesbn.posterior.fit import Fit
from bayesbn.posterior.rows import CHUNK, distinct_rows, log_likelihood

_DRAWS = 1000


def loo_by_node(fit: Fit, order: Sequence[str]) -> Array:
    """Give (row, node) scores that add up to each row's LOO, for all observed nodes in an order."""
    joint = fit.joint.take(slice(None, None, max(1, fit.joint.n_draws // _DRAWS)))
    nodes, (table, which) = [fit.schema.node(name) for name in order], distinct_rows(fit.rows)
    so_far = np.zeros((len(table), len(nodes) + 1))
    for rows in chunks(len(table), CHUNK / joint.n_draws):
        part = table.take(rows)
        log_weights = elpd.smoothed_weights(log_likelihood(fit.schema, joint, part), 1.0)[0]
        values = np.full_like(part.values, np.nan)
        for count, node in enumerate(nodes[:-1], 1):
            values[:, node] = part.values[:, node]
            log_prob = log_likelihood(fit.schema, joint, replace(part, values=values))
            so_far[rows, count] = logsumexp(log_weights + log_prob, axis=1)
    so_far = so_far[which]
    # From a row's last observed node on, the score is the whole row's, known from all draws.
    seen = np.cumsum(~np.isnan(fit.rows.values[:, nodes]), axis=1)
    np.copyto(so_far[:, 1:], fit.pointwise("loo").elpd[:, None], where=seen == seen[:, -1:])
    return np.diff(so_far, axis=1)
