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
STEPS = record("whole", "first", "width", "contrasts", "shares")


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
def steps_forward(s: Any, floats: Array, theta: Array, work: Array) -> None:
    """Do what `Design.effective` does, in place."""
    n, shares = s.width + 1, view(work, s.shares, s.width + 1)
    contrasts, total = view(floats, s.contrasts, (n, s.width)), 0.0
    for k in range(n):
        log_step = 0.0
        for j in range(s.width):
            log_step += contrasts[k, j] * theta[s.first + j]
        shares[k] = exp(log_step)
        total += shares[k]
    excess = 0.0
    for k in range(n):
        shares[k] /= total
    for j in range(s.width):
        excess += shares[j] - 1.0 / n
        theta[s.first + j] = theta[s.whole] * excess


@inner
def steps_backward(s: Any, floats: Array, theta: Array, work: Array, grad: Array) -> None:
    """Carry the gradient back through `steps_forward`, in place."""
    n, shares = s.width + 1, view(work, s.shares, s.width + 1)
    contrasts, mean, later = view(floats, s.contrasts, (n, s.width)), 0.0, 0.0
    for k in range(s.width - 1, -1, -1):
        later += grad[s.first + k]
        grad[s.whole] += later * (shares[k] - 1.0 / n)
        mean += later * shares[k]
    later = 0.0
    for k in range(s.width, -1, -1):
        later += grad[s.first + k] if k < s.width else 0.0
        shares[k] *= theta[s.whole] * (later - mean)
    for j in range(s.width):
        total = 0.0
        for k in range(n):
            total += contrasts[k, j] * shares[k]
        grad[s.first + j] = total
