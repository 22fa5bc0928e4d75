"""A `TableMap` inside the density's kernel."""

from math import sqrt
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.pools import record
from bayesbn.engine.products import add_dots, add_rows
from bayesbn.jit import headers, inline, inner, view
from bayesbn.vector_math import log

# The bend is a hyperbola, whose slope goes from 1 - skew to 1 + skew within about this of zero.
WIDTH = 1.5
TABLE = record(
    *("x", "at", "n_predictors", "width", "n_rows"),
    *("centre", "sd", "spread", "mix", "skew", "root", "mean", "precision"),
    "axes",  # (row, column), if there are fewer rows
    *("along", "scores", "eta", "moved", "slopes", "d_jacobian", "whitened"),  # scratch
)
_SINGLE = np.dtype(np.float32)


@inner
def _product(matrix: Array, vectors: Array, out: Array, transposed: bool) -> None:
    """Add ``vectors @ matrix.T``, or else ``vectors @ matrix``, to ``out``."""
    for j in range(len(vectors)):
        vector = view(vectors, j * vectors.shape[1], vectors.shape[1])
        own = view(out, j * out.shape[1], out.shape[1])
        if transposed:
            add_dots(matrix, len(vector), vector, own, False)
        else:
            add_rows(matrix, len(own), vector, own, False)


@inline
def _zeros(pool: Array, at: int, k: int, n: int) -> Array:
    flat = view(pool, at, k * n)
    for i in range(k * n):
        flat[i] = 0.0
    return view(pool, at, (k, n))


@inner
def forward(
    t: Any, ints: Array, floats: Array, x: Array, theta: Array, work: Array, grad: Array
) -> float:
    """Set a table's coefficients, and return their log-density in ``x``."""
    k, width, r, n, total = t.n_predictors, t.width, t.n_rows, t.n_predictors * t.n_rows, 0.0
    z, axes = view(x, t.x, (k, width)), view(floats, t.axes, r * width)
    along = view(z, 0, n)
    if r < width:
        _product(axes, z, _zeros(work, t.along, k, r), True)
        along = view(work, t.along, n)
    scores, skew = view(_zeros(work, t.scores, k, r), 0, n), view(floats, t.skew, n)
    add_dots(headers(floats, t.root, n * n, _SINGLE), n, along, scores, True)
    slopes, d_jacobian = view(work, t.slopes, n), view(work, t.d_jacobian, n)
    for i in range(n):
        radius = sqrt(scores[i] * scores[i] + WIDTH**2)
        inverse = 1.0 / (radius * (radius + skew[i] * scores[i]))
        slopes[i] = (radius + skew[i] * scores[i]) ** 2 * inverse
        d_jacobian[i] = skew[i] * WIDTH**2 * inverse * inverse * (radius + skew[i] * scores[i])
        scores[i] += skew[i] * (radius - WIDTH)
        total += log(slopes[i])
    eta, mix = _zeros(work, t.eta, k, r), view(floats, t.mix, (k, k, r))
    for j in range(k):
        for m in range(k):
            for i in range(r):
                eta[j, i] += mix[j, m, i] * scores[m * r + i]
    moved = _zeros(work, t.moved, k, r)
    _product(view(floats, t.spread, r * r), eta, moved, True)
    whitened = moved
    if r < width:
        whitened, flat = view(work, t.whitened, (k, width)), view(moved, 0, n)
        for i in range(n):
            flat[i] -= along[i]
        for i in range(k * width):
            work[t.whitened + i] = x[t.x + i]
        _product(axes, moved, whitened, False)
    centre, mean = view(floats, t.centre, (k, width)), view(floats, t.mean, (k, width))
    sd, precision = view(floats, t.sd, width), view(floats, t.precision, width)
    coefficients = view(theta, t.at, (k, width))
    for j in range(k):
        for i in range(width):
            value = coefficients[j, i] = centre[j, i] + sd[i] * whitened[j, i]
            total -= 0.5 * precision[i] * (value - mean[j, i]) ** 2
    return total


@inner
def backward(
    t: Any,
    ints: Array,
    floats: Array,
    x: Array,
    theta: Array,
    work: Array,
    back: Array,
    d_theta: Array,
    grad: Array,
) -> None:
    """Carry the gradient back through `forward`."""
    k, width, r, n = t.n_predictors, t.width, t.n_rows, t.n_predictors * t.n_rows
    coefficients, d_own = view(theta, t.at, (k, width)), view(d_theta, t.at, (k, width))
    sd, precision = view(floats, t.sd, width), view(floats, t.precision, width)
    mean, d_z = view(floats, t.mean, (k, width)), view(grad, t.x, (k, width))
    for j in range(k):
        for i in range(width):
            d_z[j, i] = sd[i] * (d_own[j, i] - precision[i] * (coefficients[j, i] - mean[j, i]))
    d_moved, axes = d_z, view(floats, t.axes, r * width)
    if r < width:
        d_moved = _zeros(back, t.moved, k, r)
        _product(axes, d_z, d_moved, True)
    d_eta, mix = _zeros(back, t.eta, k, r), view(floats, t.mix, (k, k, r))
    _product(view(floats, t.spread, r * r), d_moved, d_eta, False)
    d_bent = _zeros(back, t.scores, k, r)
    for j in range(k):
        for m in range(k):
            for i in range(r):
                d_bent[m, i] += mix[j, m, i] * d_eta[j, i]
    d_scores, d_along = view(d_bent, 0, n), view(d_moved, 0, n)
    slopes, d_jacobian = view(work, t.slopes, n), view(work, t.d_jacobian, n)
    for i in range(n):
        d_scores[i] = d_scores[i] * slopes[i] + d_jacobian[i]
        d_along[i] = -d_along[i] if r < width else 0.0
    add_rows(headers(floats, t.root, n * n, _SINGLE), n, d_scores, d_along, True)
    if r < width:
        _product(axes, d_moved, d_z, False)
