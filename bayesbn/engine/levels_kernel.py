"""Summing out the states that whole levels lack, over all of those levels' rows together."""

from typing import Any

from bayesbn.arrays import Array
from bayesbn.engine.pools import record
from bayesbn.inference.circuit.gradient import backward_logs, forward_logs
from bayesbn.jit import inner, view

TIES = record(
    *("first", "terms", "weights"),  # a sparse matrix, by rows, from terms to the tables' entries
    "offsets",  # added to those
    *("left", "right", "out", "roots", "value", "flow"),  # the circuit over those
    *("n_entries", "n_terms", "n_roots", "n_values"),
)


@inner
def add_ties(t: Any, ints: Array, floats: Array, work: Array, logs: Array, counts: Array) -> float:
    """Return the log-probability of the tied units, and add its gradient in ``logs`` to ``counts``.

    A product over many rows would underflow, so all of it is in logs.
    """
    value, flow = view(work, t.value, t.n_values), view(work, t.flow, t.n_values)
    left, right = view(ints, t.left, t.n_terms), view(ints, t.right, t.n_terms)
    first, out = view(ints, t.first, t.n_entries + 1), view(ints, t.out, t.n_terms)
    terms, weights = view(ints, t.terms, first[-1]), view(floats, t.weights, first[-1])
    for e in range(t.n_entries):
        total = floats[t.offsets + e]
        for i in range(first[e], first[e + 1]):
            total += weights[i] * logs[terms[i]]
        value[e] = total
    forward_logs(left, right, out, t.n_entries, value)
    total = 0.0
    for i in range(len(flow)):
        flow[i] = 0.0
    for root in view(ints, t.roots, t.n_roots):
        total += value[root]
        flow[root] = 1.0
    backward_logs(left, right, out, value, flow)
    for e in range(t.n_entries):
        for i in range(first[e], first[e + 1]):
            counts[terms[i]] += weights[i] * flow[e]
    return total
