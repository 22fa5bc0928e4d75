"""One set of cells through a circuit: the weighted log-probability and its gradient.

The gradient in the log of a cell is that cell's expected count.
"""

from math import inf

import numpy as np

from bayesbn.arrays import Array
from bayesbn.inference.circuit.wide import backward_wide, forward_wide, log_of
from bayesbn.jit import inline, inner, kernel, view
from bayesbn.vector_math import add_logs, exp, log

# Products are taken in plain floats, which is fastest. What underflows there is below exp(-708),
# and at most exp(headroom) times that in a root, so it is negligible in a root above
# exp(FLOOR + headroom). Otherwise the sweep is redone with wide numbers.
FLOOR = -650.0
# A sequence of more steps than this is all but sure to need those.
LONG = 1000


@inner
def forward_logs(left: Array, right: Array, out: Array, n_leaves: int, value: Array) -> None:
    """Fill in the logs of the sums, after those of the leaves."""
    value[n_leaves] = 0.0
    for i in range(n_leaves + 1, len(value)):
        value[i] = -inf
    for t in range(len(out)):
        value[out[t]] = add_logs(value[out[t]], value[left[t]] + value[right[t]])


@inline
def _sums(
    lefts: Array, rights: Array, value: Array, adjoint: Array, at: int, forward: bool
) -> None:
    """Work out the sums of (sum, term) operands, or pass their adjoints back."""
    n, length = lefts.shape
    sums, d_sums = view(value, at, n), view(adjoint, at, n)
    if forward:
        for s in range(n):
            total = 0.0
            for t in range(length):
                total += value[np.uint32(lefts[s, t])] * value[np.uint32(rights[s, t])]
            sums[s] = total
    else:
        for s in range(n):
            d_sum = d_sums[s]
            for t in range(length):
                a, b = np.uint32(lefts[s, t]), np.uint32(rights[s, t])
                x, y = value[a], value[b]
                adjoint[a] += d_sum * y
                adjoint[b] += d_sum * x


@inner
def _sweep_run(
    left: Array,
    right: Array,
    term: int,
    length: int,
    value: Array,
    adjoint: Array,
    at: int,
    n: int,
    forward: bool,
) -> None:
    # A constant length lets the compiler unroll the inner loop.
    if length == 1:
        _sums(view(left, term, (n, 1)), view(right, term, (n, 1)), value, adjoint, at, forward)
    elif length == 2:
        _sums(view(left, term, (n, 2)), view(right, term, (n, 2)), value, adjoint, at, forward)
    elif length == 3:
        _sums(view(left, term, (n, 3)), view(right, term, (n, 3)), value, adjoint, at, forward)
    elif length == 4:
        _sums(view(left, term, (n, 4)), view(right, term, (n, 4)), value, adjoint, at, forward)
    else:
        shape = n, length
        _sums(view(left, term, shape), view(right, term, shape), value, adjoint, at, forward)


@inner
def sweep_forward(
    cells: Array,
    leaves: Array,
    leaf_start: Array,
    left: Array,
    right: Array,
    runs: Array,
    roots: Array,
    longest: int,
    value: Array,
    logs: Array,
) -> bool:
    """Write the roots' ``logs``, and tell whether plain floats would do.

    ``value`` has room for two numbers for each of the circuit's.
    """
    if longest <= LONG and _forward_plain(
        cells, leaves, leaf_start, left, right, runs, roots, longest, value, logs
    ):
        return True
    for i in range(len(leaves)):
        value[i] = cells[np.uint32(leaves[i])]
    forward_wide(left, right, runs, len(leaves), value)
    for r in range(len(roots)):
        logs[r] = log_of(value, roots[r])
    return False


@inner
def _forward_plain(
    cells: Array,
    leaves: Array,
    leaf_start: Array,
    left: Array,
    right: Array,
    runs: Array,
    roots: Array,
    longest: int,
    value: Array,
    logs: Array,
) -> bool:
    n_leaves, headroom = len(leaves), 0.0
    for factor in range(len(leaf_start) - 1):
        top = 0.0
        for i in range(np.uint32(leaf_start[factor]), np.uint32(leaf_start[factor + 1])):
            value[i] = cells[np.uint32(leaves[i])]
            top = max(top, value[i])
        headroom += top * longest
    if headroom > -FLOOR:
        return False
    for i in range(n_leaves):
        value[i] = exp(value[i])
    value[n_leaves], at, term = 1.0, n_leaves + 1, 0
    for run in range(len(runs)):
        n, length = runs[run, 0], runs[run, 1]
        _sweep_run(left, right, term, length, value, value, at, n, True)
        at, term = at + n, term + n * length

    floor, linear = exp(FLOOR + headroom), True
    # Gathered first, so that the logarithms vectorise.
    for r in range(len(roots)):
        logs[r] = value[np.uint32(roots[r])]
    for r in range(len(roots)):
        linear &= logs[r] > floor
        logs[r] = log(logs[r])
    return linear


@inner
def sweep_backward(
    linear: bool,
    leaves: Array,
    left: Array,
    right: Array,
    runs: Array,
    roots: Array,
    weights: Array,
    value: Array,
    adjoint: Array,
    counts: Array,
) -> None:
    """Add to the cells' ``counts`` the gradient of the weighted sum of the roots' logs."""
    for i in range(len(adjoint)):
        adjoint[i] = 0.0
    if not linear:
        for r in range(len(roots)):
            adjoint[roots[r]] = weights[r]
        backward_wide(left, right, runs, value, adjoint)
        for i in range(len(leaves)):
            counts[leaves[i]] += adjoint[i]
        return
    for r in range(len(roots)):
        adjoint[np.uint32(roots[r])] = weights[r] / value[np.uint32(roots[r])]
    at, term = len(adjoint), len(left)
    for run in range(len(runs) - 1, -1, -1):
        n, length = runs[run, 0], runs[run, 1]
        at, term = at - n, term - n * length
        _sweep_run(left, right, term, length, value, adjoint, at, n, False)
    for i in range(len(leaves)):
        counts[np.uint32(leaves[i])] += adjoint[i] * value[i]


@inner
def backward_logs(left: Array, right: Array, out: Array, value: Array, flow: Array) -> None:
    """Pass the gradient in the sums' logs back to the leaves'."""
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
    backward_logs(terms[0], terms[1], terms[2], value, flow)
    return flow[: len(leaves)].copy()
