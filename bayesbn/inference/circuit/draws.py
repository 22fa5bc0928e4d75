"""Many sets of cells through a circuit at once, and sampling from it."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from bayesbn.arrays import Array
from bayesbn.inference.circuit.build import Circuit
from bayesbn.inference.circuit.gradient import FLOOR, LONG, forward_logs
from bayesbn.inference.circuit.wide import backward_wide, forward_wide, log_of
from bayesbn.jit import kernel
from bayesbn.vector_math import add_logs

# The draws that go through a circuit together fill one line of the cache.
_LANES = 8
# A larger circuit takes one draw at a time, to save memory.
_MOST_VALUES = 2**24


def log_rows(circuit: Circuit, cells: Array) -> Array:
    """Turn (cell, draw) log-probabilities into (row, draw) log-probabilities."""
    total = circuit.row_cells @ cells
    if len(circuit.roots):
        total += circuit.row_roots @ _log_roots(circuit, cells[circuit.leaves])
    return total


def _log_roots(circuit: Circuit, leaves: Array) -> Array:
    terms = circuit.left, circuit.right, circuit.runs
    roots, headroom = np.empty((len(circuit.roots), leaves.shape[1])), np.zeros(1)
    if circuit.longest > LONG or circuit.n_values > _MOST_VALUES:
        return _wide_logs(circuit, leaves, circuit.roots)
    if leaves.max() > 0:
        firsts = np.unique(circuit.leaf_start[circuit.leaf_start < len(leaves)])
        headroom = np.maximum(np.maximum.reduceat(leaves, firsts), 0).sum(axis=0) * circuit.longest
    room = np.empty((circuit.n_values + 2) * _LANES)
    value = room[-room.ctypes.data // room.itemsize % _LANES :][: len(room) - _LANES]
    with np.errstate(all="ignore"):
        _linear(np.exp(leaves), *terms, circuit.roots, value.reshape(-1, _LANES), roots)
        np.log(roots, out=roots)
    # The least of all is found far faster than that of each draw, and nearly always settles it.
    if roots.min() > FLOOR + headroom.max() and headroom.max() <= -FLOOR:
        return roots
    unsafe = np.flatnonzero(~(roots.min(axis=0) > FLOOR + headroom) | (headroom > -FLOOR))
    if len(unsafe):
        roots[:, unsafe] = _wide_logs(circuit, leaves[:, unsafe], circuit.roots)
    return roots


def _wide_logs(circuit: Circuit, leaves: Array, wanted: Array) -> Array:
    """Give the (value, draw) logs of some values."""
    return _sweep(circuit, leaves, wanted, np.zeros(0, np.int64))[0]


def leaf_shares(circuit: Circuit, cells: Array, wanted: Array) -> tuple[Array, Array]:
    """Give the rows' log-probabilities, and the share of some cells in those of their rows.

    Each ``wanted`` cell must be a leaf of just one row, and occur at most once in each product.
    """
    positions = np.searchsorted(circuit.leaves, wanted)
    roots, shares = _sweep(circuit, cells[circuit.leaves], circuit.roots, positions)
    return circuit.row_cells @ cells + circuit.row_roots @ roots, shares


def _sweep(circuit: Circuit, leaves: Array, wanted: Array, shared: Array) -> tuple[Array, Array]:
    logs, shares = (np.empty((leaves.shape[1], len(own))) for own in (wanted, shared))
    terms = circuit.left, circuit.right, circuit.runs
    work = np.empty(2 * circuit.n_values), np.empty(circuit.n_values)
    _wide(np.ascontiguousarray(leaves.T), *terms, wanted.astype(int), shared, *work, logs, shares)
    return logs.T, shares.T


@intrinsic
def _multiply_add(typing: Any, value: Any, out: Any, start: Any, a: Any, b: Any) -> Any:
    """Do ``value[out] = value[start] + value[a] * value[b]`` in vector instructions.

    The compiler would check for each term whether the rows overlap, which takes longer.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(value)(context, builder, arguments[0]).data
        rows = builder.bitcast(data, ir.VectorType(ir.DoubleType(), _LANES).as_pointer())
        target, *sources = (builder.gep(rows, [row]) for row in arguments[1:])
        total, x, y = (builder.load(source, align=8) for source in sources)
        product = builder.fmul(x, y, flags=["contract"])
        builder.store(builder.fadd(total, product, flags=["contract"]), target, align=8)
        return context.get_dummy_value()

    return types.none(value, *[types.intp] * 4), emit


@kernel
def _linear(
    leaves: Array, left: Array, right: Array, runs: Array, roots: Array, value: Array, result: Array
) -> None:
    """Work out the roots, `_LANES` draws at a time. The last row of ``value`` holds zeros."""
    (n_leaves, n_draws), zero = leaves.shape, len(value) - 1
    for d in range(_LANES):
        value[n_leaves, d], value[zero, d] = 1.0, 0.0
    for first in range(0, n_draws, _LANES):
        n = min(_LANES, n_draws - first)
        for i in range(n_leaves):
            for d in range(_LANES):
                value[i, d] = leaves[i, first + d] if d < n else 0.0
        out, t = n_leaves + 1, np.uint64(0)
        for run in range(len(runs)):
            length = runs[run, 1]
            for _ in range(runs[run, 0]):
                for k in range(length):
                    _multiply_add(value, out, out if k else zero, left[t], right[t])
                    t += np.uint64(1)
                out += 1
        for r in range(len(roots)):
            root = np.uint64(roots[r])
            for d in range(np.uint64(n)):
                result[r, np.uint64(first) + d] = value[root, d]


@kernel
def _wide(
    leaves: Array,
    left: Array,
    right: Array,
    runs: Array,
    wanted: Array,
    shared: Array,
    value: Array,
    flow: Array,
    logs: Array,
    shares: Array,
) -> None:
    for d in range(len(leaves)):
        for i in range(leaves.shape[1]):
            value[i] = leaves[d, i]
        forward_wide(left, right, runs, leaves.shape[1], value)
        for r in range(len(wanted)):
            logs[d, r] = log_of(value, wanted[r])
        if len(shared):
            for i in range(len(flow)):
                flow[i] = 0.0
            for r in range(len(wanted)):
                flow[wanted[r]] = 1.0
            backward_wide(left, right, runs, value, flow)
            for i in range(len(shared)):
                shares[d, i] = flow[shared[i]]


def log_shares(circuit: Circuit, leaves: Array, row_of: Array) -> tuple[Array, Array]:
    """Give the rows' log-probabilities, and the log of each leaf's share in its row's.

    Each row must be one root, and each cell a leaf of just one row. Draws are a last axis.
    """
    roots, shares = np.empty((len(circuit.roots), leaves.shape[1])), np.empty(leaves.shape)
    terms = circuit.left, circuit.right, circuit.out
    _outside(leaves, *terms, circuit.roots, np.empty((2, circuit.n_values)), roots, shares)
    rows = circuit.row_roots @ roots
    return rows, shares - rows[row_of]


@kernel
def _outside(
    leaves: Array,
    left: Array,
    right: Array,
    out: Array,
    roots: Array,
    work: Array,
    totals: Array,
    parts: Array,
) -> None:
    """Go back in logs too, so that a share keeps its digits however small it is."""
    value, outside = work[0], work[1]
    for d in range(leaves.shape[1]):
        for i in range(len(value)):
            value[i], outside[i] = leaves[i, d] if i < len(leaves) else 0.0, -np.inf
        forward_logs(left, right, out, len(leaves), value)
        for r in range(len(roots)):
            totals[r, d], outside[roots[r]] = value[roots[r]], 0.0
        for t in range(len(out) - 1, -1, -1):
            a, b = left[t], right[t]
            if a != len(leaves):
                outside[a] = add_logs(outside[a], outside[out[t]] + value[b])
            if b != len(leaves):
                outside[b] = add_logs(outside[b], outside[out[t]] + value[a])
        for i in range(len(leaves)):
            parts[i, d] = value[i] + outside[i]


def sample_cells(
    circuit: Circuit, cells: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Draw one term of each row's sum, in proportion to its size, given (cell, draw) logs.

    Returns
    -------
    draws, rows, cells
        Triples of a draw, a row, and a cell that is a factor of the term drawn for them.
    """
    n_leaves, n_draws, n_terms = len(circuit.leaves), cells.shape[1], len(circuit.out)
    value = _wide_logs(circuit, cells[circuit.leaves], np.arange(circuit.n_values))
    with np.errstate(invalid="ignore"):
        share = np.exp(value[circuit.left] + value[circuit.right] - value[circuit.out])
    # The draws' terms lie end to end, so that one search serves them all.
    edges = np.concatenate([[0], np.cumsum(np.nan_to_num(share.T))])
    first = np.searchsorted(circuit.out, np.arange(circuit.n_values + 1))

    rows, roots = np.tile(circuit.row_roots.nonzero(), n_draws)
    draws = np.arange(n_draws).repeat(len(rows) // n_draws)
    walk = np.array([draws, rows, circuit.roots[roots]])
    found = [walk[:, :0]]
    while walk.shape[1]:
        low, high = walk[0] * n_terms + first[[walk[2], walk[2] + 1]]
        term = np.searchsorted(edges, rng.uniform(edges[low], edges[high]), side="right") - 1
        term = np.clip(term, low, high - 1) % n_terms
        walk = np.tile(walk, 2)
        walk[2] = np.concatenate([circuit.left[term], circuit.right[term]])
        found.append(walk[:, walk[2] < n_leaves])
        walk = walk[:, walk[2] > n_leaves]
    draws, rows, leaves = np.concatenate(found, axis=1)
    return draws, rows, circuit.leaves[leaves]
