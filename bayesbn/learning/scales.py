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
from bayesbn.learning.quadratic import integrate, sums_of_squares
from bayesbn.priors import HALF_LOG_2PI, Gamma
from bayesbn.terms import correlation

_GAIN_LEFT, _MOST_STEPS, _LONGEST_STEP, _NUDGE = 1e-6, 500, 1.5, 1e-4
# In its standard errors, how far from zero an sd starts.
_OFF_ZERO = 0.3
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
    entries
        As `Layout.entries` gives them.
    slots
        For each pair of what varies, its parameter, or -1 for none.
    first, shapes
        If there are partial correlations: each column's term's first column, and their priors.
    forms
        The priors of all that comes before the partial correlations.
    """

    bayes: bool
    n_slots: int
    n_tails: int
    mean: Array
    precision: Array
    tail_of: Array
    entries: Array
    slots: Array
    first: Array
    shapes: Array
    forms: Array


class Solution(NamedTuple):
    """The best scales ``x``, the objective and its gradient there, and the coefficients' mode.

    Attributes
    ----------
    inverse
        What the climb has learned of the inverse curvature.
    coefficients
        Shape (group, coefficient).
    height
        The log-likelihood at that mode.
    residuals, freedom
        Each group's sum of standardised squares there, and its share of the effective number of
        parameters that were integrated out.
    shared
        The shared parameters' covariance, with their mode as one more column.
    """

    value: float
    x: Array
    gradient: Array
    inverse: Array
    coefficients: Array
    height: float
    residuals: Array
    freedom: Array
    shared: Array


def scales_of(layout: Layout, bayes: bool) -> tuple[Scales, float]:
    """Describe a node's priors, and give the constant that they add to its marginal likelihood.

    Unless the node is linear, its log auxiliaries follow its coefficients as shared parameters.
    """
    node, hierarchy, q = layout.node, layout.hierarchy, len(layout.sd_of)
    k, linear = node.n_predictors, node.response.linear
    n_linear = k * layout.width
    size = n_linear if linear else layout.n_free
    mean, precision, tail_of = np.zeros(size), np.full(size, _FLAT), np.full(size, -1)
    slots = np.full((q, q), -1)
    np.fill_diagonal(slots, layout.sd_of)
    shapes, priors, constant = np.zeros(0), [], 0.0
    if bayes:
        means, sds = node.coefficient_prior
        mean[: means.size] = means.T.ravel()
        precision[:n_linear] = np.repeat(np.append(sds, layout.between_sd) ** -2.0, k)
        shapes = hierarchy.shapes.astype(float) if hierarchy else shapes
        priors = node.aux_priors * node.n_strata * linear + layout.sd_priors
        constant = 0.5 * np.log(precision[:n_linear]).sum() + HALF_LOG_2PI * (size - n_linear)
        constant -= (betaln(shapes, shapes) + (2 * shapes - 1) * log(2)).sum()
        for tail, (columns, nu) in enumerate(node.heavy_tails):
            tail_of[k * columns.start : k * columns.stop] = tail
            priors.append(Gamma(nu / 2, nu / 2))
            # Laplace's method gives Stirling's formula for the weight's integral, less this term.
            constant += 1 / (6 * (nu + np.sum(tail_of == tail)))
    elif layout.correlated:
        lower = np.tril_indices(q)
        slots[lower] = np.arange(len(lower[0]))
    n_slots, n_tails = (int(indices.max(initial=-1)) + 1 for indices in (slots, tail_of))
    forms = np.array([prior.form for prior in priors], float).reshape(-1, FORM_SIZE)
    first = hierarchy.first if hierarchy else layout.columns
    scales = Scales(
        bayes,
        n_slots,
        n_tails,
        mean,
        precision,
        tail_of,
        layout.entries(),
        slots,
        first,
        shapes,
        forms,
    )
    return scales, node.n_units * constant


@kernel
def _evaluate(
    x: Array, blocks: Array, counts: Array, s: Scales, with_squares: bool
) -> tuple[float, Array, Array, Array, Array]:
    """Give the objective and its gradient, and from `integrate` coefficients, squares and shared.

    Only a linear node has ``counts`` of rows, and residual sds.
    """
    n_sds, q = len(counts), len(s.slots)
    first_pair = len(x) - len(s.shapes)
    weights, partial = np.ones(len(blocks)), np.tanh(x[first_pair:])
    for v in range(n_sds):
        weights[v] = exp(-2 * x[v])
    factor = np.eye(q)
    if len(partial):
        factor = correlation.factors(partial, s.first, np.zeros(q * q), False).reshape(q, q)
    loadings = np.empty(len(s.entries))
    for e in range(len(loadings)):
        i, j = s.entries[e, 2], s.entries[e, 3]
        if s.bayes:
            loadings[e] = exp(x[n_sds + s.slots[i, i]]) * factor[i, j]
        else:
            loadings[e] = x[n_sds + s.slots[i, j]]
    precision, first_tail = s.precision.copy(), first_pair - s.n_tails
    for i in range(len(precision)):
        if s.tail_of[i] >= 0:
            precision[i] *= exp(x[first_tail + s.tail_of[i]])
    value, squares, shared, d_loadings, coefficients = integrate(
        blocks, weights, s.entries, loadings, s.mean, precision, s.bayes, with_squares
    )

    gradient, d_factor = np.zeros(len(x)), np.zeros(q * q)
    for v in range(n_sds):
        value -= counts[v] * (x[v] + HALF_LOG_2PI)
        gradient[v] = weights[v] * squares[v].sum() - counts[v]
    for i in range(len(precision)):
        if s.tail_of[i] >= 0:
            value += 0.5 * x[first_tail + s.tail_of[i]]
            miss = (shared[i, -1] - s.mean[i]) ** 2 + shared[i, i]
            gradient[first_tail + s.tail_of[i]] += 0.5 * (1 - precision[i] * miss)
    for e in range(len(loadings)):
        i, j = s.entries[e, 2], s.entries[e, 3]
        if s.bayes:
            d_factor[i * q + j] += d_loadings[e] * exp(x[n_sds + s.slots[i, i]])
            gradient[n_sds + s.slots[i, i]] += d_loadings[e] * loadings[e]
        else:
            gradient[n_sds + s.slots[i, j]] += d_loadings[e]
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
        none = np.zeros((0, 4), np.int64), np.zeros(0)
        squares = integrate(blocks, np.ones(n_sds), *none, s.mean, s.precision, False, True)[1]
        usual = sqrt((abs(squares.sum()) + 1e-12) / (counts.sum() + 1e-12))
        for v in range(n_sds):
            # A stratum that fits its few rows exactly must not start at zero.
            extra = 1.0 if s.bayes or not counts[v] else 0.0
            x[v] = 0.5 * log((abs(squares[v].sum()) + extra * usual**2) / (counts[v] + extra))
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
        slope = _evaluate(nudged, blocks, counts, s, len(counts) > 0)[1]
        for j in range(len(x)):
            curvature[i, j] = (gradient[j] - slope[j]) / _NUDGE
    return curvature


def log_volume(best: Solution, blocks: Array, counts: Array, s: Scales) -> float:
    """Give what Laplace's method adds to the objective at its mode."""
    return log_width(_curvature(best.x, best.gradient, blocks, counts, s), _LEAST_CURVATURE)


def fit_scales(blocks: Array, counts: Array, s: Scales, near: Solution | None = None) -> Solution:
    """Find the best scales, starting from the solution for blocks that were ``near``, if any."""
    if near is None:
        return _climb(blocks, counts, s, np.zeros(0), np.zeros((0, 0)))
    return _climb(blocks, counts, s, near.x, near.inverse)


@kernel
def _climb(blocks: Array, counts: Array, s: Scales, x: Array, inverse: Array) -> Solution:
    """Run BFGS, compiled because a search does so thousands of times."""
    x, inverse = (x.copy(), inverse.copy()) if len(x) else _start(blocks, counts, s)
    for i in range(len(s.slots) * (not s.bayes)):
        # An sd of zero has no slope, even where it is no longer the best.
        own = len(counts) + s.slots[i, i]
        least = _OFF_ZERO * sqrt(abs(inverse[own, own]))
        x[own] = x[own] if abs(x[own]) > least else least
    value, gradient, coefficients, squares, shared = _evaluate(
        x, blocks, counts, s, len(counts) > 0
    )
    n = len(x)
    for _ in range(_MOST_STEPS if n else 0):
        step = inverse @ gradient
        if not step @ gradient > _GAIN_LEFT:
            break
        step *= min(1.0, _LONGEST_STEP / np.abs(step).max())
        improved = False
        for _ in range(25):
            trial = _evaluate(x + step, blocks, counts, s, len(counts) > 0)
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
    if not len(counts):
        squares = _evaluate(x, blocks, counts, s, len(counts) == 0)[3]
    height, residuals, freedom = 0.0, np.zeros(len(coefficients)), np.zeros(len(coefficients))
    for v in range(len(blocks)):
        log_sd, count = (x[v], counts[v]) if len(counts) else (0.0, 0.0)
        least, weight = sums_of_squares(blocks[v], coefficients), exp(-2 * log_sd)
        height -= count * (log_sd + HALF_LOG_2PI)
        for g in range(len(least)):
            height -= 0.5 * weight * least[g]
            residuals[g] += weight * least[g]
            freedom[g] += weight * (squares[v, g] - least[g])
    return Solution(value, x, gradient, inverse, coefficients, height, residuals, freedom, shared)
