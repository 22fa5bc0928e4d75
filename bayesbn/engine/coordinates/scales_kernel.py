"""From the coordinates of a block's learned scales to the sd of each column's prior.

A Student-t term with a learned scale is sampled as a normal one whose precision has a gamma
multiple of its own. The maps then follow both, and a strong effect need not move with the scale.
"""

from math import sqrt
from typing import Any

from bayesbn.arrays import Array
from bayesbn.engine.pools import record
from bayesbn.engine.positive import FORM_SIZE, constrain
from bayesbn.jit import inner, view

SCALES = record(
    *("x", "n", "n_learned"),  # the learned scales come first, then the terms' own precisions
    *("at", "priors", "width", "sd"),
    "factor_of",  # (column, 2): its scale and its precision, or n for none
    *("factors", "slopes", "sds"),  # scratch; the adjoint of sds is the gradient in their logs
)


@inner
def forward(
    s: Any, ints: Array, floats: Array, x: Array, theta: Array, work: Array, grad: Array
) -> float:
    """Set the scales and the sds, return the log-prior, and start the gradient with its own."""
    factors, total = view(work, s.factors, s.n + 1), 0.0
    for i in range(s.n):
        prior = view(floats, s.priors + FORM_SIZE * i, FORM_SIZE)
        value, slope, log_density, grad[s.x + i] = constrain(x[s.x + i], prior)
        if i < s.n_learned:
            theta[s.at + i], factors[i], work[s.slopes + i] = value, value, slope / value
        else:
            factors[i], work[s.slopes + i] = 1.0 / sqrt(value), -0.5 * slope / value
        total += log_density
    factors[s.n], of = 1.0, view(ints, s.factor_of, (s.width, 2))
    for a in range(s.width):
        work[s.sds + a] = floats[s.sd + a] * factors[of[a, 0]] * factors[of[a, 1]]
    return total


@inner
def clear(s: Any, back: Array) -> None:
    """Get ready for the maps to add up their gradients."""
    for a in range(s.width):
        back[s.sds + a] = 0.0


@inner
def backward(s: Any, ints: Array, work: Array, back: Array, grad: Array) -> None:
    """Carry the gradient back through `forward`."""
    for j in range(2 * s.width):
        i = ints[s.factor_of + j]
        if i < s.n:
            grad[s.x + i] += back[s.sds + j // 2] * work[s.slopes + i]
