"""Drawing from many small normal distributions in canonical form, with the gradient.

A system is shaped (n + 1, n, group): the lower triangle of a precision matrix, and below it the
linear term. Groups are independent systems, and are innermost so that they vectorise.
"""

from math import sqrt

from bayesbn.arrays import Array
from bayesbn.jit import inner
from bayesbn.vector_math import log


@inner
def eliminate(system: Array, count: int) -> None:
    """Factor the first variables in place, and leave the marginal of the others behind them."""
    n, n_groups = system.shape[1], system.shape[2]
    for j in range(count):
        for g in range(n_groups):
            # The reciprocal of the diagonal is what every later step needs.
            system[j, j, g] = 1.0 / sqrt(system[j, j, g])
        for i in range(j + 1, n + 1):
            for g in range(n_groups):
                system[i, j, g] *= system[j, j, g]
            for k in range(j + 1, min(i + 1, n)):
                for g in range(n_groups):
                    system[i, k, g] -= system[i, j, g] * system[k, j, g]


@inner
def eliminate_backward(system: Array, count: int, d_system: Array) -> None:
    """Carry a gradient back through `eliminate`. On entry its diagonal is for the true root."""
    n, n_groups = system.shape[1], system.shape[2]
    for j in range(count - 1, -1, -1):
        for i in range(n, j, -1):
            for k in range(j + 1, min(i + 1, n)):
                for g in range(n_groups):
                    d_system[i, j, g] -= d_system[i, k, g] * system[k, j, g]
                    d_system[k, j, g] -= d_system[i, k, g] * system[i, j, g]
            for g in range(n_groups):
                d_system[i, j, g] *= system[j, j, g]
                d_system[j, j, g] -= d_system[i, j, g] * system[i, j, g]
        for g in range(n_groups):
            d_system[j, j, g] *= 0.5 * system[j, j, g]


@inner
def substitute(system: Array, z: Array, solution: Array) -> float:
    """Map standard normal ``z`` to the first variables, given the others in ``solution``.

    Returns their standard normal log-prior plus the map's log-Jacobian.
    """
    n, n_groups, total = system.shape[1], system.shape[2], 0.0
    for j in range(len(z) - 1, -1, -1):
        for g in range(n_groups):
            solution[j, g] = system[n, j, g] + z[j, g]
        for i in range(j + 1, n):
            for g in range(n_groups):
                solution[j, g] -= system[i, j, g] * solution[i, g]
        for g in range(n_groups):
            solution[j, g] *= system[j, j, g]
            total += log(system[j, j, g]) - 0.5 * solution[j, g] * solution[j, g]
    return total


@inner
def substitute_backward(
    system: Array, solution: Array, d_solution: Array, d_z: Array, d_system: Array
) -> None:
    """Carry a gradient back through `substitute`, adding that of the value it returns."""
    n, n_groups = system.shape[1], system.shape[2]
    for j in range(len(d_z)):
        for g in range(n_groups):
            d_z[j, g] = d_system[n, j, g] = (d_solution[j, g] - solution[j, g]) * system[j, j, g]
            d_system[j, j, g] = -d_z[j, g] * solution[j, g] - system[j, j, g]
        for i in range(j + 1, n):
            for g in range(n_groups):
                d_system[i, j, g] = -d_z[j, g] * solution[i, g]
                d_solution[i, g] -= d_z[j, g] * system[i, j, g]
