"""Maximising over, or integrating out, the scales of a node whose log-likelihood is quadratic.

The free vector holds the log residual sds, the loading's parameters, and between those that are
sds and those that are correlations, one log weight for each Student-t prior. Such a prior is a
normal one whose precision is multiplied by a gamma weight.

Under the priors, the loading's parameters are log group sds and inverse-tanh partial correlations,
whose mode is interior. Under maximum likelihood they are the loading's own entries, since that
optimum often has a zero sd.
"""

from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from bayesbn.arrays import Array
from bayesbn.engine.latent.mass import log_width
from bayesbn.engine.positive import FORM_SIZE, log_positive
from bayesbn.jit import kernel
from bayesbn.learning.layout import Layout
from bayesbn.learning.quadratic import integrate, sum_of_squares
from bayesbn.priors import HALF_LOG_2PI, Gamma
from bayesbn.terms import correlation

_GAIN_LEFT, _MOST_STEPS, _LONGEST_STEP, _NUDGE = 1e-6, 500, 1.5, 1e-4
# The precision that takes the place of no prior, so that a separated logit has a maximum.
_FLAT = 1e-8
# A mode that is flatter than this in some direction is held there by rounding, not by a prior.
_LEAST_CURVATURE = 0.05


class Scales(NamedTuple):
    """What the kernels need to know of a node's priors and pooling.

    Attributes
    ----------
    bayes
        Whether to integrate under the priors, or else maximise the likelihood.
    mean, precision, tail_of
        For each shared parameter, its normal prior, and which weight that has, or -1 for none.
    slots
        For each entry of one predictor's loading, its parameter, or -1 for none.
    first, shapes
        If there are partial correlations: each column's term's first column, and their priors.
    forms
        The priors of all that comes before the partial correlations.
    """

    bayes: bool
    n_predictors: int
    n_slots: int
    n_tails: int
    mean: Array
    precision: Array
    tail_of: Array
    slots: Array
    first: Array
    shapes: Array
    forms: Array


class Solution(NamedTuple):
    """The best scales ``x``, the objective and its gradient there, and the coefficients' mode.

    Attributes
    ----------
    coefficients
        Shape (group, coefficient).
    height
        The log-likelihood at that mode.
    freedom
        The effective number of parameters that were integrated out.
    shared
        The shared parameters' covariance, with their mode as one more column.
    """

    value: float
    x: Array
    gradient: Array
    coefficients: Array
    height: float
    freedom: float
    shared: Array


def scales_of(layout: Layout, bayes: bool) -> tuple[Scales, float]:
    """Describe a node's priors, and give the constant that they add to its marginal likelihood.

    Unless the node is linear, its log auxiliaries follow its coefficients as shared parameters.
    """
    node, hierarchy, q = layout.node, layout.hierarchy, len(layout.columns)
    k, linear = node.n_predictors, node.response.linear
    n_linear = k * node.design.width
    size = n_linear if linear else node.n_free
    mean, precision, tail_of = np.zeros(size), np.full(size, _FLAT), np.full(size, -1)
    slots = np.full((q, q), -1)
    np.fill_diagonal(slots, layout.term_of)
    shapes, priors, constant = np.zeros(0), [], 0.0
    if bayes:
        means, sds = node.coefficient_prior
        mean[:n_linear], precision[:n_linear] = means.T.ravel(), np.repeat(sds**-2.0, k)
        shapes = hierarchy.shapes.astype(float) if hierarchy else shapes
        priors = node.aux_priors * node.n_strata * linear
        priors += hierarchy.sd_priors[: len(hierarchy.terms)] if hierarchy else []
        constant = 0.5 * np.log(precision[:n_linear]).sum() + HALF_LOG_2PI * (size - n_linear)
        constant -= (betaln(shapes, shapes) + (2 * shapes - 1) * log(2)).sum()
        for tail, (columns, nu) in enumerate(node.heavy_tails):
            tail_of[k * columns.start : k * columns.stop] = tail
            priors.append(Gamma(nu / 2, nu / 2))
            # Laplace's method gives Stirling's formula for the weight's integral, less this term.
            constant += 1 / (6 * (nu + np.sum(tail_of == tail)))
    elif hierarchy and hierarchy.correlated:
        lower = np.tril_indices(q)
        slots[lower] = np.arange(len(lower[0]))
    n_slots, n_tails = (int(indices.max(initial=-1)) + 1 for indices in (slots, tail_of))
    forms = np.array([prior.form for prior in priors], float).reshape(-1, FORM_SIZE)
    first = hierarchy.first if hierarchy else layout.columns
    scales = Scales(
        bayes, k, n_slots, n_tails, mean, precision, tail_of, slots, first, shapes, forms
    )
    return scales, node.n_units * constant


@kernel
def _evaluate(
    x: Array, blocks: Array, counts: Array, s: Scales
) -> tuple[float, Array, Array, Array, Array]:
    """Give the objective and its gradient, and from `integrate` coefficients, squares and shared.

    Only a linear node has ``counts`` of rows, and residual sds.
    """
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
    precision, first_tail = s.precision.copy(), first_pair - s.n_tails
    for i in range(len(precision)):
        if s.tail_of[i] >= 0:
            precision[i] *= exp(x[first_tail + s.tail_of[i]])
    value, squares, shared, d_loading, coefficients = integrate(
        blocks, weights, loading, s.mean, precision, s.bayes
    )

    gradient, d_factor = np.zeros(len(x)), np.zeros(q * q)
    for v in range(n_sds):
        value -= counts[v] * (x[v] + HALF_LOG_2PI)
        gradient[v] = weights[v] * squares[v] - counts[v]
    for i in range(len(precision)):
        if s.tail_of[i] >= 0:
            value += 0.5 * x[first_tail + s.tail_of[i]]
            miss = (shared[i, -1] - s.mean[i]) ** 2 + shared[i, i]
            gradient[first_tail + s.tail_of[i]] += 0.5 * (1 - precision[i] * miss)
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
    for i in range(len(s.forms)):
        density, slope, _ = log_positive(exp(x[i]), x[i], s.forms[i])
        value += density
        gradient[i] += slope
    if len(partial):
        d_partial = correlation.factors(partial, s.first, d_factor, True)
        for i in range(len(partial)):
            room = 1 - partial[i] * partial[i]
            value += s.shapes[i] * log(room)
            gradient[first_pair + i] = d_partial[i] * room - 2 * s.shapes[i] * partial[i]
    return value, gradient, coefficients, squares, shared


@kernel
def _start(blocks: Array, counts: Array, s: Scales) -> tuple[Array, Array]:
    """Start from the fit without group effects, and guess the inverse curvature."""
    n_sds, q, usual = len(counts), len(s.slots), 0.5
    x = np.zeros(n_sds + s.n_slots + s.n_tails + len(s.shapes))
    inverse = np.eye(len(x)) / blocks.shape[3]
    if n_sds:
        squares = integrate(blocks, np.ones(n_sds), np.zeros((0, 0)), s.mean, s.precision, False)[1]
        usual = sqrt((abs(squares.sum()) + 1e-12) / (counts.sum() + 1e-12))
        for v in range(n_sds):
            # A stratum that fits its few rows exactly must not start at zero.
            extra = 1.0 if s.bayes or not counts[v] else 0.0
            x[v] = 0.5 * log((abs(squares[v]) + extra * usual**2) / (counts[v] + extra))
            inverse[v, v] = 0.5 / (counts[v] + 1)
        usual *= 0.5
    for i in range(q):
        x[n_sds + s.slots[i, i]] = log(usual) if s.bayes else usual
    for i in range(n_sds, len(x) * (not s.bayes)):
        inverse[i, i] *= usual * usual
    return x, inverse


@kernel
def _curvature(x: Array, gradient: Array, blocks: Array, counts: Array, s: Scales) -> Array:
    curvature = np.empty((len(x), len(x)))
    for i in range(len(x)):
        nudged = x.copy()
        nudged[i] += _NUDGE
        slope = _evaluate(nudged, blocks, counts, s)[1]
        for j in range(len(x)):
            curvature[i, j] = (gradient[j] - slope[j]) / _NUDGE
    return curvature


def log_volume(best: Solution, blocks: Array, counts: Array, s: Scales) -> float:
    """Give what Laplace's method adds to the objective at its mode."""
    return log_width(_curvature(best.x, best.gradient, blocks, counts, s), _LEAST_CURVATURE)


@kernel
def fit_scales(blocks: Array, counts: Array, s: Scales) -> Solution:
    """Run BFGS, compiled because a search does so thousands of times."""
    x, inverse = _start(blocks, counts, s)
    value, gradient, coefficients, squares, shared = _evaluate(x, blocks, counts, s)
    n = len(x)
    for _ in range(_MOST_STEPS if n else 0):
        step = inverse @ gradient
        if not step @ gradient > _GAIN_LEFT:
            break
        step *= min(1.0, _LONGEST_STEP / np.abs(step).max())
        improved = False
        for _ in range(25):
            trial = _evaluate(x + step, blocks, counts, s)
            improved = trial[0] >= value + 1e-4 * (step @ gradient)
            if improved:
                break
            step *= 0.35
        if not improved:
            break
        change = gradient - trial[1]
        x, (value, gradient, coefficients, squares, shared) = x + step, trial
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
    height = freedom = 0.0
    for v in range(len(blocks)):
        log_sd, count = (x[v], counts[v]) if len(counts) else (0.0, 0.0)
        least = sum_of_squares(blocks[v], coefficients)
        height -= 0.5 * exp(-2 * log_sd) * least + count * (log_sd + HALF_LOG_2PI)
        freedom += exp(-2 * log_sd) * (squares[v] - least)
    return Solution(value, x, gradient, coefficients, height, freedom, shared)
