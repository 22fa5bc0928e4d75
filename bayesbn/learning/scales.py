"""Maximising over, or integrating out, a node's residual sds and its groups' covariance.

The free vector holds the log residual sds and then the loading's parameters. Under the priors
those are log group sds and inverse-tanh partial correlations, whose mode is interior. Under
maximum likelihood they are the loading's own entries, since that optimum often has a zero sd.
"""

from math import exp, log, pi, sqrt
from typing import NamedTuple

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.positive import log_positive
from bayesbn.jit import kernel
from bayesbn.learning.quadratic import integrate
from bayesbn.terms import correlation

LOG_2PI = log(2 * pi)
_GAIN_LEFT, _MOST_STEPS, _LONGEST_STEP, _NUDGE = 1e-6, 500, 1.5, 1e-4
# A mode that is flatter than this in some direction is held there by rounding, not by a prior.
_LEAST_CURVATURE = 0.05


class Scales(NamedTuple):
    """What the kernels need to know of a node's priors and pooling.

    Attributes
    ----------
    bayes
        Whether to integrate under the priors, or else maximise the likelihood.
    prior
        The block of the shared coefficients' prior.
    slots
        For each entry of one predictor's loading, its parameter, or -1 for none.
    first, shapes
        If there are partial correlations: each column's term's first column, and their priors.
    extra_prior, group_prior
        Their forms.
    """

    bayes: bool
    n_predictors: int
    prior: Array
    slots: Array
    first: Array
    shapes: Array
    aux_prior: Array
    group_prior: Array


@kernel
def _evaluate(x: Array, blocks: Array, counts: Array, s: Scales) -> tuple[float, Array, Array]:
    """Give the objective, its gradient and the coefficients. Discrete nodes have no counts."""
    n_sds, q, k = len(counts), len(s.slots), s.n_predictors
    first_pair = len(x) - len(s.shapes)
    weights, partial = np.ones(len(blocks)), np.tanh(x[first_pair:])
    for v in range(n_sds):
        weights[v] = exp(-2 * x[v])
    factor = np.eye(q)
    if len(partial):
        factor = correlation.factors(partial, s.first, np.zeros(q * q), False).reshape(q, q)
    loading = np.zeros((q * k, q * k))
    for i in range(q):
        for j in range(i + 1):
            entry = x[n_sds + s.slots[i, j]] if s.slots[i, j] >= 0 else 0.0
            if s.bayes:
                entry = exp(x[n_sds + s.slots[i, i]]) * factor[i, j]
            for p in range(k):
                loading[i * k + p, j * k + p] = entry
    value, squares, d_loading, coefficients = integrate(blocks, weights, loading, s.prior, s.bayes)

    gradient, d_factor = np.zeros(len(x)), np.zeros(q * q)
    for v in range(n_sds):
        value -= counts[v] * (x[v] + 0.5 * LOG_2PI)
        gradient[v] = weights[v] * squares[v] - counts[v]
    for i in range(q):
        for j in range(i + 1):
            derivative = 0.0
            for p in range(k):
                derivative += d_loading[i * k + p, j * k + p]
            if s.bayes:
                d_factor[i * q + j] = derivative * exp(x[n_sds + s.slots[i, i]])
                gradient[n_sds + s.slots[i, i]] += d_factor[i * q + j] * factor[i, j]
            elif s.slots[i, j] >= 0:
                gradient[n_sds + s.slots[i, j]] += derivative
    for i in range(first_pair * s.bayes):
        density, slope, _ = log_positive(
            exp(x[i]), x[i], s.aux_prior if i < n_sds else s.group_prior
        )
        value += density
        gradient[i] += slope
    if len(partial):
        d_partial = correlation.factors(partial, s.first, d_factor, True)
        for i in range(len(partial)):
            room = 1 - partial[i] * partial[i]
            value += s.shapes[i] * log(room)
            gradient[first_pair + i] = d_partial[i] * room - 2 * s.shapes[i] * partial[i]
    return value, gradient, coefficients


@kernel
def _start(blocks: Array, counts: Array, s: Scales) -> tuple[Array, Array]:
    """Start from the fit without group effects, and guess the inverse curvature."""
    n_sds, q, n_slots, usual = len(counts), len(s.slots), 0, 0.5
    for i in range(q):
        n_slots = max(n_slots, s.slots[i, i] + 1)
    x = np.zeros(n_sds + n_slots + len(s.shapes))
    inverse = np.eye(len(x)) / blocks.shape[3]
    if n_sds:
        squares = integrate(blocks, np.ones(n_sds), np.zeros((0, 0)), s.prior, False)[1]
        usual = sqrt((abs(squares.sum()) + 1e-12) / (counts.sum() + 1e-12))
        for v in range(n_sds):
            # A stratum that fits its few rows exactly must not start at zero.
            aux = 1.0 if s.bayes or not counts[v] else 0.0
            x[v] = 0.5 * log((abs(squares[v]) + aux * usual**2) / (counts[v] + aux))
            inverse[v, v] = 0.5 / (counts[v] + 1)
        usual *= 0.5
    for i in range(q):
        x[n_sds + s.slots[i, i]] = log(usual) if s.bayes else usual
    for i in range(n_sds, len(x) * (not s.bayes)):
        inverse[i, i] *= usual * usual
    return x, inverse


@kernel
def _log_volume(x: Array, gradient: Array, blocks: Array, counts: Array, s: Scales) -> float:
    """Give what Laplace's method adds to the objective at its mode."""
    curvature = np.empty((len(x), len(x)))
    for i in range(len(x)):
        nudged = x.copy()
        nudged[i] += _NUDGE
        slope = _evaluate(nudged, blocks, counts, s)[1]
        for j in range(len(x)):
            curvature[i, j] = (gradient[j] - slope[j]) / _NUDGE
    if not np.isfinite(curvature.sum()):
        return -np.inf
    total = 0.0
    for root in np.linalg.eigvalsh(curvature + curvature.T):
        total += 0.5 * (LOG_2PI - log(max(0.5 * root, _LEAST_CURVATURE)))
    return total


@kernel
def fit_scales(blocks: Array, counts: Array, s: Scales) -> tuple[float, Array, Array]:
    """Run BFGS, compiled because a search does so thousands of times.

    Returns
    -------
    value
        The maximised log-likelihood or, but for the normalisers of the priors of coefficients
        and correlations, the log marginal likelihood.
    sds
        Each stratum's residual standard deviation.
    coefficients
        Shape (coefficient, group).
    """
    x, inverse = _start(blocks, counts, s)
    value, gradient, coefficients = _evaluate(x, blocks, counts, s)
    n = len(x)
    for _ in range(_MOST_STEPS if n else 0):
        step = inverse @ gradient
        if not step @ gradient > _GAIN_LEFT:
            break
        step *= min(1.0, _LONGEST_STEP / np.abs(step).max())
        improved = False
        for _ in range(25):
            new_value, new_gradient, new_coefficients = _evaluate(x + step, blocks, counts, s)
            improved = new_value >= value + 1e-4 * (step @ gradient)
            if improved:
                break
            step *= 0.35
        if not improved:
            break
        change = gradient - new_gradient
        x, value, gradient, coefficients = x + step, new_value, new_gradient, new_coefficients
        bend = step @ change
        if bend > 0:
            turned = inverse @ change
            stretch = 1 + (change @ turned) / bend
            for i in range(n):
                for j in range(n):
                    inverse[i, j] += (
                        stretch * step[i] * step[j] - step[i] * turned[j] - turned[i] * step[j]
                    ) / bend
        else:
            # The objective is convex along this step, so longer ones are safe.
            inverse *= 2.0
    if s.bayes and n:
        value += _log_volume(x, gradient, blocks, counts, s)
    return value, np.exp(x[: len(counts)]), coefficients
