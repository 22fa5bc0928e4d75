"""The curvature of a categorical node with discrete parents, from the rows that reach its cells.

It is exact for complete rows, and takes one gradient for the whole network where differences take
one for each parameter.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bayesbn.arrays import Array, distinct, members_of
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.regression import Regression

_LEAST_WORTH = 0.1


@dataclass(frozen=True, eq=False)
class Tally:
    """One unit's (combination, discrete parent) ``codes``, and what their rows are worth.

    ``rows`` counts in complete rows.
    """

    codes: Array
    rows: Array


def tally(node: Regression, likelihood: Likelihood, counts: Array) -> list[Tally]:
    """Give the tally of each of a node's units, from the expected counts of all cells."""
    reached = [likelihood.reached[own] for own in node.sharers if own in likelihood.reached]
    unit = np.concatenate([np.zeros(0, int), *(node.unit(own.group) for own in reached)])
    codes = np.vstack([np.zeros((0, len(node.design.sizes)), int), *(own.codes for own in reached)])
    first, which = distinct([unit, *codes.T], len(unit))
    sure, expected = np.zeros((2, len(first)))
    if reached:
        sure = np.bincount(which, np.concatenate([own.sure for own in reached]))
        expected = np.bincount(which, np.hstack([counts[own.cells].sum(0) for own in reached]))
    # A row with gaps tells less than its expected counts would, and the less the more gaps.
    worth = max(np.sqrt(sure.sum() / max(expected.sum(), 1e-9)), _LEAST_WORTH)
    rows = sure + worth * np.nan_to_num(expected - sure).clip(min=0)
    found = [Tally(codes[:0], rows[:0])] * node.n_units
    for own in members_of(unit[first]):
        found[unit[first[own[0]]]] = Tally(codes[first[own]], rows[own])
    return found


def logits(node: Regression) -> Array:
    """Give the (state, predictor) matrix that turns a node's predictors into logits."""
    return np.vstack([np.zeros(node.n_predictors), node.response.readout])


def logit_curvature(node: Regression, eta: Array, rows: Array) -> Array:
    """Give the (combination, state, state) curvature at (combination, predictor) predictors."""
    p = softmax(eta @ logits(node).T, axis=1)
    return (rows[:, None] * p)[:, :, None] * (np.eye(node.n_states) - p[:, None])


def counted_curvature(node: Regression, own: Tally, coefficients: Array) -> Array:
    """Give the curvature in a unit's coefficients, averaged over (point, predictor, column)."""
    design, across = node.design.rows(own.codes), logits(node)
    mean = sum(logit_curvature(node, design @ point.T, own.rows) for point in coefficients)
    by_predictor = across.T @ mean @ across / len(coefficients)
    return np.vstack(
        [
            design.T @ (weights[:, :, None] * design[:, None]).reshape(len(design), node.n_free)
            for weights in by_predictor.swapaxes(0, 1)
        ]
    )
