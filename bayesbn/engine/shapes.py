"""The kernels of effects that are not straight: curves in unknown values, and monotonic steps."""

from math import exp
from typing import Any

from bayesbn.arrays import Array
from bayesbn.engine.pools import record
from bayesbn.jit import inner, view

CURVE = record(
    *("parent", "feature", "width", "n_pieces", "breaks"),
    "cubics",  # (piece, column, 4): highest power first, in the distance from the piece's break
)
STEPS = record(
    *("first", "width", "contrasts", "shares", "wholes", "n_wholes"),
    "products",  # (whole, step): what the steps' columns multiply, after the packed vector
)


@inner
def piece_of(c: Any, floats: Array, x: float) -> tuple[int, float]:
    """Give where the cubics of a value's piece begin, and its distance from that piece's break."""
    piece = 0
    while piece < c.n_pieces - 1 and floats[c.breaks + piece + 1] <= x:
        piece += 1
    return c.cubics + 4 * c.width * piece, x - floats[c.breaks + piece]


@inner
def cubic(floats: Array, at: int, x: float) -> tuple[float, float]:
    """Give a cubic's value and slope."""
    a, b, c = floats[at], floats[at + 1], floats[at + 2]
    return ((a * x + b) * x + c) * x + floats[at + 3], (3 * a * x + 2 * b) * x + c


@inner
def steps_forward(s: Any, ints: Array, floats: Array, theta: Array, work: Array) -> None:
    """Do what `Design.effective` does, for the whole effect and for each level's deviation."""
    n, shares = s.width + 1, view(work, s.shares, s.width + 1)
    contrasts, total = view(floats, s.contrasts, (n, s.width)), 0.0
    for k in range(n):
        log_step = 0.0
        for j in range(s.width):
            log_step += contrasts[k, j] * theta[s.first + j]
        shares[k] = exp(log_step)
        total += shares[k]
    for k in range(n):
        shares[k] /= total
    wholes, products = (
        view(ints, s.wholes, s.n_wholes),
        view(theta, s.products, (s.n_wholes, n - 1)),
    )
    excess = 0.0
    for j in range(s.width):
        excess += shares[j] - 1.0 / n
        for i in range(s.n_wholes):
            products[i, j] = theta[wholes[i]] * excess


@inner
def steps_backward(
    s: Any, ints: Array, floats: Array, theta: Array, work: Array, grad: Array
) -> None:
    """Carry the gradient back through `steps_forward`."""
    n, shares = s.width + 1, view(work, s.shares, s.width + 1)
    contrasts, slopes = view(floats, s.contrasts, (n, s.width)), view(work, s.shares + n, n)
    wholes, products = view(ints, s.wholes, s.n_wholes), view(grad, s.products, (s.n_wholes, n - 1))
    for k in range(n):
        slopes[k] = 0.0
    for i in range(s.n_wholes):
        later = 0.0
        for k in range(s.width - 1, -1, -1):
            later += products[i, k]
            grad[wholes[i]] += later * (shares[k] - 1.0 / n)
            slopes[k] += later * theta[wholes[i]]
    mean = 0.0
    for k in range(n):
        mean += slopes[k] * shares[k]
    for j in range(s.width):
        for k in range(n):
            grad[s.first + j] += contrasts[k, j] * shares[k] * (slopes[k] - mean)
