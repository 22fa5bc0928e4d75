"""The scores of a static block's shrunk coefficients. `shrunk` says what they are."""

from math import exp, sqrt
from typing import Any

from bayesbn.arrays import Array
from bayesbn.engine.products import add_dots, add_rows
from bayesbn.jit import inner, view
from bayesbn.vector_math import log

# What a static block's header holds for them.
FIELDS = (
    *("n_shrunk", "column", "n_before", "coupling", "information", "linear", "loadings"),
    "follow",  # the slope of the data's log-weight in the first auxiliary
    *("sds", "scores", "steps"),  # scratch; steps is the weight, then four numbers for each score
)


@inner
def forward(b: Any, ints: Array, floats: Array, x: Array, work: Array) -> float:
    """Complete the block's shift, and return the scores' log-prior with the log-Jacobian."""
    n, total = b.n_shrunk, 0.0
    t, shift = view(work, b.scores, n), view(work, b.shift, b.n)
    steps, follow = view(work, b.steps + 1, (n, 4)), floats[b.follow]
    weight = work[b.steps] = exp(follow * shift[b.n_coefficients]) if follow else 1.0
    for i in range(n):
        coupling, linear = view(floats, b.coupling + i * n, n), floats[b.linear + i]
        for j in range(ints[b.n_before + i]):
            linear -= coupling[j] * t[j]
        precision = 1.0 / work[b.sds + ints[b.column + i]] ** 2
        variance = 1.0 / (weight * floats[b.information + i] + precision)
        spread, z = sqrt(variance), x[b.x + i]
        t[i] = weight * linear * variance + spread * z
        steps[i, 0], steps[i, 1], steps[i, 2], steps[i, 3] = linear, precision, spread, z
        total += 0.5 * (log(variance * precision) - t[i] * t[i] * precision)
        shift[i] = 0.0 if b.dense else t[i]
    if b.dense:
        add_rows(view(floats, b.loadings, n * b.n), b.n, t, shift, False)
    loadings = view(floats, b.loadings + n * b.n * b.dense, b.n)
    for i in range(b.n):
        shift[i] += loadings[i]
    return total


@inner
def backward(b: Any, ints: Array, floats: Array, work: Array, back: Array, grad: Array) -> None:
    """Carry the gradient in the block's shift back through `forward`."""
    n, weight, d_weight = b.n_shrunk, work[b.steps], 0.0
    t, d_t, d_shift = view(work, b.scores, n), view(back, b.scores, n), view(back, b.shift, b.n)
    steps = view(work, b.steps + 1, (n, 4))
    for i in range(n):
        d_t[i] = 0.0 if b.dense else d_shift[i]
    if b.dense:
        add_dots(view(floats, b.loadings, n * b.n), b.n, d_shift, d_t, False)
    for i in range(n - 1, -1, -1):
        linear, precision, spread, z = steps[i, 0], steps[i, 1], steps[i, 2], steps[i, 3]
        slope, variance = d_t[i] - t[i] * precision, spread * spread
        d_total = -variance * (slope * (weight * linear * variance + 0.5 * spread * z) + 0.5)
        grad[b.x + i] = slope * spread
        back[b.sds + ints[b.column + i]] += (t[i] * t[i] - 2 * d_total) * precision - 1.0
        d_weight += d_total * floats[b.information + i] + slope * variance * linear
        coupling, d_linear = view(floats, b.coupling + i * n, n), slope * variance * weight
        for j in range(ints[b.n_before + i]):
            d_t[j] -= d_linear * coupling[j]
    if floats[b.follow]:
        d_shift[b.n_coefficients] += d_weight * weight * floats[b.follow]
