"""Bending a table's log-odds inside the density's kernel. `warp` says why, and learns how far."""

from math import sqrt
from typing import Any

from bayesbn.arrays import Array
from bayesbn.engine.products import add_dots, add_rows
from bayesbn.jit import inner, view
from bayesbn.vector_math import log

# The bend is a hyperbola, whose slope goes from 1 - skew to 1 + skew within about this of zero.
WIDTH = 1.5


@inner
def forward(b: Any, floats: Array, work: Array, back: Array) -> float:
    """Turn a static block's shift from scores into coefficients, and return the log-Jacobian."""
    n, total = b.n, 0.0
    shift, skew, bent = view(work, b.shift, n), view(floats, b.skew, n), view(back, b.spare, n)
    slopes, d_jacobian = view(work, b.slopes, n), view(work, b.spare, n)
    for i in range(n):
        radius = sqrt(shift[i] * shift[i] + WIDTH**2)
        bent[i] = shift[i] + skew[i] * (radius - WIDTH)
        slopes[i] = 1.0 + skew[i] * shift[i] / radius
        d_jacobian[i] = skew[i] * WIDTH**2 / (radius * radius * radius * slopes[i])
        total += log(slopes[i])
        shift[i] = 0.0
    add_dots(view(floats, b.basis, n * n), n, bent, shift, False)
    return total


@inner
def backward(b: Any, floats: Array, work: Array, back: Array) -> None:
    """Turn the gradient in the block's coefficients into that in its scores."""
    n = b.n
    derivative, d_bent = view(back, b.shift, n), view(back, b.spare, n)
    slopes, d_jacobian = view(work, b.slopes, n), view(work, b.spare, n)
    for i in range(n):
        d_bent[i] = 0.0
    add_rows(view(floats, b.basis, n * n), n, derivative, d_bent, False)
    for i in range(n):
        derivative[i] = d_bent[i] * slopes[i] + d_jacobian[i]
