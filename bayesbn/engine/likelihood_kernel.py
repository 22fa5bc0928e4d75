"""The log-likelihood of the packed parameters, and its gradient, for any network.

Cells are computed segment by segment. A segment is the points of one node that share their
auxiliary parameters, sorted by configuration: the discrete parents' states, and perhaps a level of
one grouping column. `bayesbn.engine.predictors` lays them out.
"""

from math import exp
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine import shapes
from bayesbn.engine.gaussian.kernel import INTEGRALS, differentiate, integrate
from bayesbn.engine.levels_kernel import TIES, add_ties
from bayesbn.engine.pools import record
from bayesbn.engine.products import add_dots, add_rows
from bayesbn.engine.shapes import CURVE, STEPS
from bayesbn.engine.stars import STAR, add_star
from bayesbn.families import kernels
from bayesbn.families.kernels import D_AUX, D_VALUE
from bayesbn.inference.circuit.gradient import sweep_backward, sweep_forward
from bayesbn.jit import headers, inline, inner, kernel, view

ROOT = record(
    *("segments", "n_segments", "n_work", "n_cells", "cells", "counts", "weights"),
    *("leaves", "n_leaves", "leaf_start", "n_factors", "left", "right", "longest", "n_terms"),
    *("runs", "n_runs", "steps", "n_steps", "effective", "n_effective"),
    *("roots", "n_roots", "value", "adjoint", "n_values", "ties", "integrals"),
    *("stars", "n_stars"),
)
# In place of a family's key: each cell is the value less the predictor.
RESIDUAL = 0
SEGMENT = record(
    *("family", "n_states", "n_predictors", "n_features", "n_configs", "n_points"),
    *("n_blocks", "n_open", "n_numeric", "n_aux", "aux", "cells"),
    *("constants", "n_constants", "n_kept", "n_values", "curves", "n_curves"),
    *("gathers", "n_gathers", "n_varying"),
    *("shifts", "n_shifts"),  # the effects on the auxiliaries' logs, if the points share a level
    "lone",  # whether the slopes on the constant feature are the predictors themselves
    "blocks",  # (block, 6): one level's configurations, by neighbouring columns of one feature
    "design",  # (column, configuration)
    "first",  # (configuration + 1,): where each one's points begin
    "features",  # (feature + value, point): of known values, and last those that the family reads
    "open",  # (open point, 3 + n_numeric): point, configuration, where its unknown values are
    "members",  # (feature + value, n_numeric + 1): which values each row of features multiplies
    *("filled", "slopes", "d_slopes", "eta", "kept", "own_aux"),  # scratch
)
GATHER = record(
    "row",  # of the predictors, after which come the logs of the auxiliaries that vary
    *("at", "offsets"),  # where the effects begin, and each point's from there
    *("feature", "design"),  # what multiplies them at each point; feature is -1 for nothing
)


@kernel
def log_likelihood(theta: Array, ints: Array, floats: Array, work: Array, grad: Array) -> float:
    """Return the log-likelihood, and write its gradient to ``grad``."""
    root = headers(ints, 0, 1, ROOT)[0]
    segments = headers(ints, root.segments, root.n_segments, SEGMENT)
    # The logs of the circuit's roots come after the cells, and so do their weights and counts.
    n_logs = root.n_cells + root.n_roots
    cells, counts = view(work, root.cells, n_logs), view(work, root.counts, n_logs)
    steps, result = headers(ints, root.steps, root.n_steps, STEPS), grad
    if root.n_steps:
        for i in range(len(theta)):
            work[root.effective + i] = theta[i]
        theta = view(work, root.effective, root.n_effective)
        grad = view(work, root.effective + root.n_effective, root.n_effective)
    for i in range(len(grad)):
        grad[i] = 0.0
    for s in range(len(steps)):
        shapes.steps_forward(steps[s], ints, floats, theta, work)
    for s in range(len(segments)):
        _forward(segments[s], theta, ints, floats, work, cells)
    integrals = headers(ints, root.integrals, 1, INTEGRALS)[0]
    if root.integrals:
        integrate(integrals, ints, work, cells)
    total = _sum_out(root, ints, floats, work, cells, counts)
    if root.integrals:
        differentiate(integrals, ints, work, cells, counts)
    for s in range(len(segments)):
        _backward(segments[s], theta, ints, floats, work, counts, grad)
    for s in range(len(steps)):
        shapes.steps_backward(steps[s], ints, floats, theta, work, grad)
    for i in range(len(result) if root.n_steps else 0):
        result[i] = grad[i]
    return total


@inner
def _sum_out(
    root: Any, ints: Array, floats: Array, work: Array, cells: Array, counts: Array
) -> float:
    """Return the log-likelihood, given the cells, and write their expected counts."""
    leaves, roots = view(ints, root.leaves, root.n_leaves), view(ints, root.roots, root.n_roots)
    left, right = view(ints, root.left, root.n_terms), view(ints, root.right, root.n_terms)
    runs, longest = view(ints, root.runs, (root.n_runs, 2)), root.longest
    value = view(work, root.value, 2 * root.n_values)
    adjoint = view(work, root.adjoint, root.n_values)
    starts = view(ints, root.leaf_start, root.n_factors + 1)
    logs = view(cells, root.n_cells, root.n_roots)
    linear = sweep_forward(cells, leaves, starts, left, right, runs, roots, longest, value, logs)
    total, weights = 0.0, view(floats, root.weights, len(cells))
    for i in range(len(cells)):
        counts[i] = weights[i]
        total += weights[i] * cells[i] if weights[i] else 0.0
    stars = headers(ints, root.stars, root.n_stars, STAR)
    for s in range(len(stars)):
        total += add_star(stars[s], ints, floats, work, cells, counts)
    if root.ties:
        total += add_ties(headers(ints, root.ties, 1, TIES)[0], ints, floats, work, cells, counts)
    weights = view(counts, root.n_cells, root.n_roots)
    sweep_backward(linear, leaves, left, right, runs, roots, weights, value, adjoint, counts)
    return total


@kernel
def evaluate(theta: Array, ints: Array, floats: Array) -> tuple[float, Array]:
    """Return the log-likelihood and its gradient, in fresh memory."""
    grad = np.empty(len(theta))
    work = np.empty(headers(ints, 0, 1, ROOT)[0].n_work)
    return log_likelihood(theta, ints, floats, work, grad), grad


@inline
def _features(s: Any, floats: Array, work: Array) -> Array:
    shape = (s.n_features + s.n_values, s.n_points)
    return view(work, s.filled, shape) if s.n_open else view(floats, s.features, shape)


@inline
def _block(blocks: Array, b: int) -> tuple[int, int, int, int, int, int]:
    """Give a block's coefficients with their stride and count, its design, slopes and length."""
    return blocks[b, 0], blocks[b, 1], blocks[b, 2], blocks[b, 3], blocks[b, 4], blocks[b, 5]


@inline
def _predictors(s: Any, work: Array, slopes: int) -> Array:
    """Give the predictors, or their gradient, which may be some slopes themselves."""
    at = slopes if s.lone else s.eta
    return view(work, at, (s.n_predictors + s.n_varying, s.n_points))


@inner
def _gather(g: Any, ints: Array, floats: Array, theta: Array, features: Array, eta: Array) -> None:
    n, effects = len(eta), view(theta, g.at, len(theta) - g.at)
    offsets, design = view(ints, g.offsets, n), view(floats, g.design, n)
    if g.feature < 0:
        for i in range(n):
            eta[i] += effects[np.uint32(offsets[i])]
    else:
        feature = features[g.feature]
        for i in range(n):
            eta[i] += effects[np.uint32(offsets[i])] * design[i] * feature[i]


@inner
def _scatter(
    g: Any, ints: Array, floats: Array, grad: Array, features: Array, d_eta: Array
) -> None:
    n, effects = len(d_eta), view(grad, g.at, len(grad) - g.at)
    offsets, design = view(ints, g.offsets, n), view(floats, g.design, n)
    if g.feature < 0:
        for i in range(n):
            effects[np.uint32(offsets[i])] += d_eta[i]
    else:
        feature = features[g.feature]
        for i in range(n):
            effects[np.uint32(offsets[i])] += d_eta[i] * design[i] * feature[i]


@inner
def _d_feature(
    s: Any, theta: Array, ints: Array, floats: Array, work: Array, m: int, i: int, config: int
) -> float:
    """Give the gradient in one feature of one point."""
    slopes = view(work, s.slopes, (s.n_features, s.n_predictors, s.n_configs))
    d_eta, total = view(work, s.eta, (s.n_predictors, s.n_points)), 0.0
    for k in range(s.n_predictors):
        total += d_eta[k, i] * slopes[m, k, config]
    gathers = headers(ints, s.gathers, s.n_gathers, GATHER)
    for index in range(len(gathers)):
        g = gathers[index]
        if g.feature == m:
            total += d_eta[g.row, i] * theta[g.at + ints[g.offsets + i]] * floats[g.design + i]
    return total


@inner
def _forward(s: Any, theta: Array, ints: Array, floats: Array, work: Array, cells: Array) -> None:
    n_slopes = s.n_features * s.n_predictors * s.n_configs
    flat = view(work, s.slopes, n_slopes)
    for i in range(n_slopes):
        flat[i] = 0.0
    blocks = view(ints, s.blocks, (s.n_blocks, 6))
    for b in range(s.n_blocks):
        at, stride, width, design, slopes, n = _block(blocks, b)
        matrix = view(floats, s.design + design, width * s.n_configs)
        for k in range(s.n_predictors):
            coefficients = view(theta, at + k * stride, width)
            slope = view(flat, slopes + k * s.n_configs, n)
            add_rows(matrix, s.n_configs, coefficients, slope, False)

    if s.n_open:
        _fill(s, theta, ints, floats, work)
    features = _features(s, floats, work)
    eta = _predictors(s, work, s.slopes)
    if not s.lone:
        slopes = view(flat, 0, (s.n_features, s.n_predictors, s.n_configs))
        first = view(ints, s.first, s.n_configs + 1)
        for k in range(s.n_predictors):
            for c in range(s.n_configs):
                low, high = np.uint32(first[c]), np.uint32(first[c + 1])
                constant = slopes[0, k, c]
                for i in range(low, high):
                    eta[k, i] = constant * features[0, i]
                for m in range(1, s.n_features):
                    constant = slopes[m, k, c]
                    for i in range(low, high):
                        eta[k, i] += constant * features[m, i]
    for k in range(s.n_predictors, len(eta)):
        for i in range(s.n_points):
            eta[k, i] = 0.0
    gathers = headers(ints, s.gathers, s.n_gathers, GATHER)
    for g in range(len(gathers)):
        _gather(gathers[g], ints, floats, theta, features, eta[gathers[g].row])
    if s.family == RESIDUAL:
        residuals = view(cells, s.cells, s.n_points)
        for i in range(s.n_points):
            residuals[i] = features[s.n_features, i] - eta[0, i]
        for i in range(s.n_points if s.n_open else 0):
            work[s.kept + D_VALUE * s.n_points + i] = 1.0
        return
    aux = view(work, s.own_aux, s.n_aux)
    for j in range(s.n_aux):
        aux[j] = theta[s.aux + j] * (exp(theta[s.shifts + j]) if j < s.n_shifts else 1.0)
    kernels.forward(
        s.family,
        eta,
        aux,
        view(floats, s.constants, s.n_constants),
        features[s.n_features :],
        view(cells, s.cells, (s.n_states, s.n_points)),
        view(work, s.kept, (s.n_kept, s.n_points)),
    )


@inner
def _fill(s: Any, theta: Array, ints: Array, floats: Array, work: Array) -> None:
    """Multiply the unknown values into a copy of the features."""
    size = (s.n_features + s.n_values) * s.n_points
    known, filled = view(floats, s.features, size), view(work, s.filled, size)
    for i in range(size):
        filled[i] = known[i]
    points = view(ints, s.open, (s.n_open, s.n_numeric + 3))
    members = view(ints, s.members, (s.n_features + s.n_values, s.n_numeric + 1))
    curves = headers(ints, s.curves, s.n_curves, CURVE)
    for o in range(s.n_open):
        for index in range(len(curves)):
            c = curves[index]
            if points[o, 2 + c.parent] >= 0:
                at, x = shapes.piece_of(c, floats, theta[points[o, 2 + c.parent]])
                for j in range(c.width):
                    value = shapes.cubic(floats, at + 4 * j, x)[0]
                    filled[(c.feature + j) * s.n_points + points[o, 0]] = value
        for v in range(s.n_numeric + 1):
            if points[o, 2 + v] >= 0:
                for m in range(1, s.n_features + s.n_values):
                    if members[m, v]:
                        filled[m * s.n_points + points[o, 0]] *= theta[points[o, 2 + v]]


@inner
def _backward(
    s: Any, theta: Array, ints: Array, floats: Array, work: Array, counts: Array, grad: Array
) -> None:
    d_eta, features = _predictors(s, work, s.d_slopes), _features(s, floats, work)
    d_cells = view(counts, s.cells, (s.n_states, s.n_points))
    if s.family == RESIDUAL:
        for k in range(len(d_eta)):
            for i in range(s.n_points):
                d_eta[k, i] = 0.0 if k else -d_cells[0, i]
    else:
        aux, d_aux = view(work, s.own_aux, s.n_aux), view(work, s.own_aux + s.n_aux, s.n_aux)
        for j in range(s.n_aux):
            d_aux[j] = 0.0
        kernels.backward(
            s.family, d_cells, aux, view(work, s.kept, (s.n_kept, s.n_points)), d_eta, d_aux
        )
        for j in range(s.n_shifts):
            grad[s.shifts + j] += d_aux[j] * aux[j]
            d_aux[j] *= aux[j] / theta[s.aux + j]
        for j in range(s.n_aux):
            grad[s.aux + j] += d_aux[j]
    if s.n_open:
        _fill_backward(s, theta, ints, floats, work, counts, grad)
    gathers = headers(ints, s.gathers, s.n_gathers, GATHER)
    for g in range(len(gathers)):
        _scatter(gathers[g], ints, floats, grad, features, d_eta[gathers[g].row])
    if not s.lone:
        d_slopes = view(work, s.d_slopes, (s.n_features, s.n_predictors, s.n_configs))
        first = view(ints, s.first, s.n_configs + 1)
        for k in range(s.n_predictors):
            for c in range(s.n_configs):
                for m in range(s.n_features):
                    total = 0.0
                    for i in range(np.uint32(first[c]), np.uint32(first[c + 1])):
                        total += d_eta[k, i] * features[m, i]
                    d_slopes[m, k, c] = total

    blocks = view(ints, s.blocks, (s.n_blocks, 6))
    for b in range(s.n_blocks):
        at, stride, width, design, slopes, n = _block(blocks, b)
        matrix = view(floats, s.design + design, width * s.n_configs)
        for k in range(s.n_predictors):
            d_slope = view(work, s.d_slopes + slopes + k * s.n_configs, n)
            add_dots(matrix, s.n_configs, d_slope, view(grad, at + k * stride, width), False)


@inner
def _fill_backward(
    s: Any, theta: Array, ints: Array, floats: Array, work: Array, counts: Array, grad: Array
) -> None:
    points = view(ints, s.open, (s.n_open, s.n_numeric + 3))
    members = view(ints, s.members, (s.n_features + s.n_values, s.n_numeric + 1))
    curves = headers(ints, s.curves, s.n_curves, CURVE)
    for o in range(s.n_open):
        i, config, own = points[o, 0], points[o, 1], points[o, 2 + s.n_numeric]
        if own >= 0:
            grad[own] += counts[s.cells + i] * work[s.kept + D_VALUE * s.n_points + i]
        for index in range(len(curves)):
            c = curves[index]
            slot = points[o, 2 + c.parent]
            if slot >= 0:
                at, x = shapes.piece_of(c, floats, theta[slot])
                for j in range(c.width):
                    rise = shapes.cubic(floats, at + 4 * j, x)[1]
                    m = c.feature + j
                    grad[slot] += rise * _d_feature(s, theta, ints, floats, work, m, i, config)
        for v in range(s.n_numeric):
            if points[o, 2 + v] < 0:
                continue
            for side in range(1, s.n_values):
                if members[s.n_features + side, v]:
                    kept = work[s.kept + (D_AUX + s.n_aux + side - 1) * s.n_points + i]
                    grad[points[o, 2 + v]] += counts[s.cells + i] * kept
            for m in range(1, s.n_features):
                if members[m, v]:
                    others = floats[s.features + m * s.n_points + i]
                    for u in range(s.n_numeric):
                        if u != v and members[m, u] and points[o, 2 + u] >= 0:
                            others *= theta[points[o, 2 + u]]
                    slope = _d_feature(s, theta, ints, floats, work, m, i, config)
                    grad[points[o, 2 + v]] += others * slope
