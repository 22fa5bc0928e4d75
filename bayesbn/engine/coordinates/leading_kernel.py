"""The leading coefficients of a regression with few rows, given its residual sds.

The coefficients are ``mean + sd * v``, with standard normal priors on ``v``. Under a quadratic
approximation for the likelihood, their posterior given all scales is normal, and the coordinates
are its standard scores. The quadratic affects only speed: the map is invertible and its Jacobian is
counted.
"""

from typing import Any

from bayesbn.arrays import Array
from bayesbn.engine.coordinates import cholesky
from bayesbn.engine.pools import record
from bayesbn.jit import inner, view

LEADING = record(
    *("x", "n", "coefficients", "mean", "n_static", "n_parts"),
    *("n_weighted", "sigmas", "usual_sigmas"),  # residual sds that parts of the quadratic follow
    "parts",  # (part, column + 1, column): the curvature, and below it the linear term
    "cross",  # (static parameter, column)
    *("shift", "sds", "quadratic", "system", "solution"),  # scratch
)


@inner
def _weight(h: Any, ints: Array, floats: Array, theta: Array, part: int) -> float:
    if part >= h.n_weighted:
        return 1.0
    return (floats[h.usual_sigmas + part] / theta[ints[h.sigmas + part]]) ** 2


@inner
def _weigh_parts(h: Any, ints: Array, floats: Array, theta: Array, work: Array) -> None:
    """Sum the quadratic's parts at these residual sds, given the block's static parameters."""
    size = h.n * (h.n + 1)
    total, linear = view(work, h.quadratic, size), view(work, h.quadratic + size - h.n, h.n)
    for i in range(size):
        total[i] = 0.0
    for p in range(h.n_parts):
        part, weight = view(floats, h.parts + p * size, size), _weight(h, ints, floats, theta, p)
        for i in range(size):
            total[i] += weight * part[i]
    for s in range(h.n_static):
        cross = view(floats, h.cross + s * h.n, h.n)
        weight = _weight(h, ints, floats, theta, 0) * work[h.shift + s]
        for i in range(h.n):
            linear[i] -= weight * cross[i]


@inner
def _weigh_parts_backward(
    h: Any, ints: Array, floats: Array, theta: Array, work: Array, back: Array, d_theta: Array
) -> None:
    size, d_first = h.n * (h.n + 1), 0.0
    d_total, d_linear = view(back, h.quadratic, size), view(back, h.quadratic + size - h.n, h.n)
    for s in range(h.n_static):
        cross, slope = view(floats, h.cross + s * h.n, h.n), 0.0
        for i in range(h.n):
            slope -= cross[i] * d_linear[i]
        back[h.shift + s] += slope * _weight(h, ints, floats, theta, 0)
        d_first += slope * work[h.shift + s]
    for p in range(h.n_weighted):
        part, slope = view(floats, h.parts + p * size, size), d_first if p == 0 else 0.0
        for i in range(size):
            slope += part[i] * d_total[i]
        at = ints[h.sigmas + p]
        d_theta[at] -= 2 * slope * _weight(h, ints, floats, theta, p) / theta[at]


@inner
def forward(
    h: Any, ints: Array, floats: Array, x: Array, theta: Array, work: Array, grad: Array
) -> float:
    """Set a block's leading coefficients, and return their log-density in ``x``."""
    n, sd, solution = h.n, view(work, h.sds, h.n), view(work, h.solution, h.n)
    quadratic, system = view(work, h.quadratic, (n + 1, n)), view(work, h.system, (n + 1, n))
    _weigh_parts(h, ints, floats, theta, work)
    for i in range(n):
        for j in range(i + 1):
            system[i, j] = (i == j) + sd[i] * sd[j] * quadratic[i, j]
        system[n, i] = sd[i] * quadratic[n, i]
    cholesky.eliminate(system)
    total = cholesky.substitute(system, view(x, h.x, n), solution)
    for i in range(n):
        theta[h.coefficients + i] = floats[h.mean + i] + sd[i] * solution[i]
    return total


@inner
def backward(
    h: Any,
    ints: Array,
    floats: Array,
    x: Array,
    theta: Array,
    work: Array,
    back: Array,
    d_theta: Array,
    grad: Array,
) -> None:
    """Carry the gradient back through `forward`. ``back`` holds the adjoints of ``work``."""
    n, shape = h.n, (h.n + 1, h.n)
    sd, d_log_sd = view(work, h.sds, n), view(back, h.sds, n)
    solution, d_solution = view(work, h.solution, n), view(back, h.solution, n)
    quadratic, d_quadratic = view(work, h.quadratic, shape), view(back, h.quadratic, shape)
    system, d_system = view(work, h.system, shape), view(back, h.system, shape)
    for i in range(n):
        d_solution[i] = d_theta[h.coefficients + i] * sd[i]
        d_log_sd[i] += d_solution[i] * solution[i]
    cholesky.substitute_backward(system, solution, d_solution, view(grad, h.x, n), d_system)
    cholesky.eliminate_backward(system, d_system)
    for i in range(n):
        for j in range(n):
            d_quadratic[i, j] = d_system[i, j] * sd[i] * sd[j] if j <= i else 0.0
            d_log_sd[i] += d_quadratic[i, j] * quadratic[i, j]
            d_log_sd[j] += d_quadratic[i, j] * quadratic[i, j]
        d_quadratic[n, i] = d_system[n, i] * sd[i]
        d_log_sd[i] += d_quadratic[n, i] * quadratic[n, i]
    _weigh_parts_backward(h, ints, floats, theta, work, back, d_theta)
