"""Drawing from a small normal distribution in canonical form, with the gradient.

A system is shaped (n + 1, n): the lower triangle of a precision matrix, and below it the linear
term.
"""

from math import log, sqrt

from bayesbn.arrays import Array
from bayesbn.jit import inner


@inner
def eliminate(system: Array) -> None:
    """Factor a system in place."""
    n = system.shape[1]
    for j in range(n):
        # The reciprocal of the diagonal is what every later step needs.
        system[j, j] = 1.0 / sqrt(system[j, j])
        for i in range(j + 1, n + 1):
            system[i, j] *= system[j, j]
            for k in range(j + 1, min(i + 1, n)):
                system[i, k] -= system[i, j] * system[k, j]


@inner
def eliminate_backward(system: Array, d_system: Array) -> None:
    """Carry a gradient back through `eliminate`. On entry its diagonal is for the true root."""
    n = system.shape[1]
    for j in range(n - 1, -1, -1):
        for i in range(n, j, -1):
            for k in range(j + 1, min(i + 1, n)):
                d_system[i, j] -= d_system[i, k] * system[k, j]
                d_system[k, j] -= d_system[i, k] * system[i, j]
            d_system[i, j] *= system[j, j]
            d_system[j, j] -= d_system[i, j] * system[i, j]
        d_system[j, j] *= 0.5 * system[j, j]


@inner
def substitute(system: Array, z: Array, solution: Array) -> float:
    """Map ``z`` to the variables, and give their standard log-prior with the log-Jacobian."""
    n, total = len(z), 0.0
    for j in range(n - 1, -1, -1):
        solution[j] = system[n, j] + z[j]
        for i in range(j + 1, n):
            solution[j] -= system[i, j] * solution[i]
        solution[j] *= system[j, j]
        total += log(system[j, j]) - 0.5 * solution[j] * solution[j]
    return total


@inner
def substitute_backward(
    system: Array, solution: Array, d_solution: Array, d_z: Array, d_system: Array
) -> None:
    """Carry a gradient back through `substitute`, adding that of the value it returns."""
    n = len(d_z)
    for j in range(n):
        d_z[j] = d_system[n, j] = (d_solution[j] - solution[j]) * system[j, j]
        d_system[j, j] = -d_z[j] * solution[j] - system[j, j]
        for i in range(j + 1, n):
            d_system[i, j] = -d_z[j] * solution[i]
            d_solution[i] -= d_z[j] * system[i, j]
