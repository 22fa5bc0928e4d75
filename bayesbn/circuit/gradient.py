"""One set of cells through a circuit: the weighted log-probability and its gradient.

The gradient in the log of a cell is that cell's expected count.
"""

from math import inf, log1p

import numpy as np

from bayesbn.arrays import Array
from bayesbn.jit import inner, kernel
from bayesbn.vector_math import exp, log

# Products are taken in linear space, which is several times faster than log space. What
# underflows there is below exp(-708), and at most exp(headroom) times that in a root, so it is
# negligible in a root above exp(FLOOR + headroom). Otherwise the sweep is redone with logs.
FLOOR = -650.0


@inner
def add_logs(a: float, b: float) -> float:
    """Give ``log(exp(a) + exp(b))``, also when both are minus infinity."""
    top = max(a, b)
    return top if top == -inf else top + log1p(exp(-abs(a - b)))


@inner
def forward_logs(left: Array, right: Array, out: Array, n_leaves: int, value: Array) -> None:
    """Fill in the logs of the sums, after those of the leaves."""
    value[n_leaves] = 0.0
    for i in range(n_leaves + 1, len(value)):
        value[i] = -inf
    for t in range(len(out)):
        value[out[t]] = add_logs(value[out[t]], value[left[t]] + value[right[t]])


@inner
def sweep(
    cells: Array,
    leaves: Array,
    leaf_start: Array,
    left: Array,
    right: Array,
    out: Array,
    roots: Array,
    weights: Array,
    value: Array,
    adjoint: Array,
    counts: Array,
) -> float:
    """Return the weighted sum of the roots' logs, and add the expected counts to ``counts``."""
    n_leaves, headroom = len(leaves), 0.0
    for factor in range(len(leaf_start) - 1):
        top = 0.0
        for i in range(np.uint32(leaf_start[factor]), np.uint32(leaf_start[factor + 1])):
            value[i] = cells[np.uint32(leaves[i])]
            top = max(top, value[i])
        headroom += top
    for i in range(n_leaves):
        value[i] = exp(value[i])
    rest = value[n_leaves:]
    for i in range(len(rest)):
        rest[i] = 0.0
    rest[0] = 1.0
    for t in range(len(out)):
        value[np.uint32(out[t])] += value[np.uint32(left[t])] * value[np.uint32(right[t])]

    total, floor, safe = 0.0, exp(FLOOR + headroom), headroom < -FLOOR
    # Gathered first, so that the logarithms vectorise.
    for r in range(len(roots)):
        adjoint[r] = value[np.uint32(roots[r])]
    for r in range(len(roots)):
        safe &= adjoint[r] > floor
        total += weights[r] * log(adjoint[r])
    for i in range(len(adjoint)):
        adjoint[i] = 0.0
    if not safe:
        return _sweep_logs(cells, leaves, left, right, out, roots, weights, value, adjoint, counts)

    for r in range(len(roots)):
        adjoint[np.uint32(roots[r])] = weights[r] / value[np.uint32(roots[r])]
    for back in range(len(out)):
        at = np.uint32(len(out) - 1 - back)
        a, b, pull = np.uint32(left[at]), np.uint32(right[at]), adjoint[np.uint32(out[at])]
        adjoint[a] += pull * value[b]
        adjoint[b] += pull * value[a]
    for i in range(n_leaves):
        counts[np.uint32(leaves[i])] += adjoint[i] * value[i]
    return total


@inner
def _sweep_logs(
    cells: Array,
    leaves: Array,
    left: Array,
    right: Array,
    out: Array,
    roots: Array,
    weights: Array,
    value: Array,
    flow: Array,
    counts: Array,
) -> float:
    for i in range(len(leaves)):
        value[i] = cells[leaves[i]]
    forward_logs(left, right, out, len(leaves), value)
    total = 0.0
    for r in range(len(roots)):
        total += weights[r] * value[roots[r]]
        flow[roots[r]] = weights[r]
    _backward_logs(left, right, out, value, flow)
    for i in range(len(leaves)):
        counts[leaves[i]] += flow[i]
    return total


@inner
def _backward_logs(left: Array, right: Array, out: Array, value: Array, flow: Array) -> None:
    for t in range(len(out) - 1, -1, -1):
        if value[out[t]] > -inf:
            share = flow[out[t]] * exp(value[left[t]] + value[right[t]] - value[out[t]])
            flow[left[t]] += share
            flow[right[t]] += share


@kernel
def _value_logs(leaves: Array, terms: Array) -> Array:
    value = np.empty(terms[2, -1] + 1)
    for i in range(len(leaves)):
        value[i] = leaves[i]
    forward_logs(terms[0], terms[1], terms[2], len(leaves), value)
    return value


@kernel
def root_logs(leaves: Array, terms: Array, roots: Array) -> Array:
    """Give the roots' logs from the leaves'. ``terms`` stacks left, right and out."""
    return _value_logs(leaves, terms)[roots]


@kernel
def root_logs_backward(leaves: Array, terms: Array, roots: Array, weights: Array) -> Array:
    """Give the gradient of ``weights @ root_logs`` in the leaves."""
    value = _value_logs(leaves, terms)
    flow = np.zeros(len(value))
    for r in range(len(roots)):
        flow[roots[r]] = weights[r]
    _backward_logs(terms[0], terms[1], terms[2], value, flow)
    return flow[: len(leaves)].copy()
