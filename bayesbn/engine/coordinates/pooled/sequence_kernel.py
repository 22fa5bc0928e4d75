"""The map of a `Sequencing`, and its gradient."""

from math import sqrt
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.pools import record
from bayesbn.engine.products import add_dots, add_rows
from bayesbn.jit import inline, inner, view
from bayesbn.vector_math import log

SEQUENCE = record(
    *("x", "n", "n_head", "n_rotated", "information", "linear", "constant", "coupling", "n_before"),
    *("runs", "n_runs"),  # (run, 4): end, entry of the table, first weight, and the weights' stride
    *("turns", "n_turns"),  # (set, 3): its variables, its values, and its rotation or -1
    *("sources", "n_sources", "dense"),
    *("sparse_first", "sparse_source", "sparse_value"),
    *("link_first", "link_source", "link_value", "link_kind"),
    *("n_outputs", "at", "offset", "output_first", "output_source", "output_value"),
    "state",  # scratch: the head's variables, the values, and each variable's residual
    *("steps", "picked"),  # scratch: each variable's precision, weight, spread and data
)


@inline
def _state(s: Any, work: Array) -> tuple[Array, Array, Array]:
    """Give the whole state, its values, and its residuals."""
    n_values = s.n_rotated + s.n - s.n_head
    return (
        view(work, s.state, s.n_head + n_values + s.n),
        view(work, s.state + s.n_head, n_values),
        view(work, s.state + s.n_head + n_values, s.n),
    )


@inline
def _steps(s: Any, work: Array) -> tuple[Array, Array, Array, Array]:
    at, n = s.steps, s.n
    return (
        view(work, at, n),
        view(work, at + n, n),
        view(work, at + 2 * n, n),
        view(work, at + 3 * n, n),
    )


@inner
def _spreads(
    s: Any, ints: Array, floats: Array, work: Array, table: Array, weights: Array
) -> float:
    """Set all that does not depend on the variables, and give the prior's and the map's volumes."""
    precision, weight, spread, data = _steps(s, work)
    constant, information = view(floats, s.constant, s.n), view(floats, s.information, s.n)
    runs, linear, low, total = (
        view(ints, s.runs, (s.n_runs, 4)),
        view(floats, s.linear, s.n),
        0,
        0.0,
    )
    for r in range(s.n_runs):
        n, factor, first = runs[r, 0] - low, 1.0 / table[runs[r, 1]] ** 2, runs[r, 2]
        own, given, own_weight = (
            view(precision, low, n),
            view(constant, low, n),
            view(weight, low, n),
        )
        for i in range(n):
            own[i], own_weight[i] = given[i] * factor, weights[first]
        followed = view(weights, first, n)
        for i in range(n * runs[r, 3]):
            own_weight[i] = followed[i]
        low += n
    for i in range(s.n):
        variance = 1.0 / (weight[i] * information[i] + precision[i])
        spread[i], data[i] = sqrt(variance), linear[i]
        total += 0.5 * log(variance * precision[i])
    return total


@inner
def _draw(
    s: Any, ints: Array, floats: Array, x: Array, work: Array, table: Array, low: int, high: int
) -> float:
    """Set the head's variables, or the tail's, and give their log-prior but for its volume."""
    (state, _, residual), (precision, weight, spread, data) = _state(s, work), _steps(s, work)
    t, z, total = view(state, s.n_rotated if low else 0, s.n), view(x, s.x, s.n), 0.0
    first, link_first = view(ints, s.sparse_first, s.n + 1), view(ints, s.link_first, s.n + 1)
    source, value = (
        view(ints, s.sparse_source, first[s.n]),
        view(floats, s.sparse_value, first[s.n]),
    )
    n_links = link_first[s.n]
    link_source, link_kind = view(ints, s.link_source, n_links), view(ints, s.link_kind, n_links)
    link_value = view(floats, s.link_value, n_links)
    for i in range(np.uint32(low), np.uint32(high)):
        told, mean = data[i], 0.0
        if not low:
            coupling = view(floats, s.coupling + i * s.n_head, s.n_head)
            for j in range(ints[s.n_before + i]):
                told -= coupling[j] * t[j]
        for a in range(np.uint32(first[i]), np.uint32(first[i + 1])):
            told -= value[a] * state[np.uint32(source[a])]
        for a in range(np.uint32(link_first[i]), np.uint32(link_first[i + 1])):
            mean += (
                link_value[a] * table[np.uint32(link_kind[a])] * state[np.uint32(link_source[a])]
            )
        own = spread[i] * (spread[i] * (weight[i] * told + precision[i] * mean) + z[i])
        data[i], t[i], residual[i] = told, own, own - mean
        total -= 0.5 * precision[i] * (own - mean) ** 2
    return total


@inner
def forward(
    s: Any,
    ints: Array,
    floats: Array,
    x: Array,
    theta: Array,
    work: Array,
    table: Array,
    weights: Array,
) -> float:
    """Set the sequence's parameters, and return their log-prior with the log-Jacobian."""
    total = _spreads(s, ints, floats, work, table, weights)
    total += _draw(s, ints, floats, x, work, table, 0, s.n_head)
    (state, values, _), turns = _state(s, work), view(ints, s.turns, (s.n_turns, 3))
    low = start = 0
    for k in range(s.n_turns):
        t, own = view(state, low, turns[k, 0]), view(values, start, turns[k, 1])
        for i in range(len(own)):
            own[i] = t[i] if turns[k, 2] < 0 else 0.0
        if turns[k, 2] >= 0:
            add_dots(view(floats, turns[k, 2], len(t) * len(own)), len(t), t, own, False)
        low, start = low + len(t), start + len(own)
    picked, n_tail = view(work, s.picked, s.n_sources), s.n - s.n_head
    for i in range(s.n_sources):
        picked[i] = -values[ints[s.sources + i]]
    data = view(_steps(s, work)[3], s.n_head, n_tail)
    add_rows(view(floats, s.dense, s.n_sources * n_tail), n_tail, picked, data, False)
    total += _draw(s, ints, floats, x, work, table, s.n_head, s.n)

    first, at = view(ints, s.output_first, s.n_outputs + 1), view(ints, s.at, s.n_outputs)
    source, value = view(ints, s.output_source, first[-1]), view(floats, s.output_value, first[-1])
    offset = view(floats, s.offset, s.n_outputs)
    for i in range(s.n_outputs):
        entry = offset[i]
        for a in range(np.uint32(first[i]), np.uint32(first[i + 1])):
            entry += value[a] * values[np.uint32(source[a])]
        theta[np.uint32(at[i])] = entry
    return total


@inner
def _draw_backward(
    s: Any,
    ints: Array,
    floats: Array,
    work: Array,
    back: Array,
    table: Array,
    d_table: Array,
    low: int,
    high: int,
) -> None:
    """Complete the gradient in some variables, and set that in their data."""
    (state, _, residual), (precision, weight, spread, _) = _state(s, work), _steps(s, work)
    (d_state, _, d_residual), d_data = _state(s, back), _steps(s, back)[3]
    d_t = view(d_state, s.n_rotated if low else 0, s.n)
    first, link_first = view(ints, s.sparse_first, s.n + 1), view(ints, s.link_first, s.n + 1)
    source, value = (
        view(ints, s.sparse_source, first[s.n]),
        view(floats, s.sparse_value, first[s.n]),
    )
    n_links = link_first[s.n]
    link_source, link_kind = view(ints, s.link_source, n_links), view(ints, s.link_kind, n_links)
    link_value = view(floats, s.link_value, n_links)
    for step in range(high - low):
        i = np.uint32(high - 1 - step)
        d_own = d_residual[i] - precision[i] * residual[i]
        d_t[i] = slope = d_t[i] + d_own
        slope *= spread[i] * spread[i]
        d_data[i] = d_told = slope * weight[i]
        if not low:
            coupling = view(floats, s.coupling + i * s.n_head, s.n_head)
            for j in range(ints[s.n_before + i]):
                d_t[j] -= coupling[j] * d_told
        for a in range(np.uint32(first[i]), np.uint32(first[i + 1])):
            d_state[np.uint32(source[a])] -= value[a] * d_told
        d_mean = slope * precision[i] - d_own
        for a in range(np.uint32(link_first[i]), np.uint32(link_first[i + 1])):
            kind, other = np.uint32(link_kind[a]), np.uint32(link_source[a])
            d_state[other] += link_value[a] * table[kind] * d_mean
            if kind:
                d_table[kind] += link_value[a] * state[other] * d_mean


@inner
def _spreads_backward(
    s: Any, floats: Array, x: Array, work: Array, back: Array, grad: Array, low: int, high: int
) -> None:
    """Set the gradient in some scores, in the logs of their precisions, and in their weights."""
    n, shift = high - low, low + (s.n_rotated if low else 0)
    t, d_t = view(work, s.state + shift, n), view(back, s.state + shift, n)
    residual, information = view(_state(s, work)[2], low, n), view(floats, s.information + low, n)
    at, z, d_z = s.steps + low, view(x, s.x + low, n), view(grad, s.x + low, n)
    precision, d_precision = view(work, at, n), view(back, at, n)
    d_weight, spread, data = (
        view(back, at + s.n, n),
        view(work, at + 2 * s.n, n),
        view(work, at + 3 * s.n, n),
    )
    for i in range(n):
        d_z[i] = d_t[i] * spread[i]
    for i in range(n):
        variance = spread[i] * spread[i]
        d_total = -variance * (d_t[i] * (t[i] - 0.5 * spread[i] * z[i]) + 0.5)
        d_mean = d_t[i] * variance * (t[i] - residual[i])
        d_precision[i] = precision[i] * (d_total + d_mean - 0.5 * residual[i] * residual[i]) + 0.5
        d_weight[i] = d_total * information[i] + d_t[i] * variance * data[i]


@inner
def backward(
    s: Any,
    ints: Array,
    floats: Array,
    x: Array,
    work: Array,
    back: Array,
    d_theta: Array,
    grad: Array,
    table: Array,
    d_table: Array,
    d_weights: Array,
) -> None:
    """Carry the gradient back through `forward`, adding to that in the table and the weights."""
    d_state, d_values, _ = _state(s, back)
    for i in range(len(d_state)):
        d_state[i] = 0.0
    first, at = view(ints, s.output_first, s.n_outputs + 1), view(ints, s.at, s.n_outputs)
    source, value = view(ints, s.output_source, first[-1]), view(floats, s.output_value, first[-1])
    for i in range(s.n_outputs):
        slope = d_theta[np.uint32(at[i])]
        for a in range(np.uint32(first[i]), np.uint32(first[i + 1])):
            d_values[np.uint32(source[a])] += value[a] * slope

    _draw_backward(s, ints, floats, work, back, table, d_table, s.n_head, s.n)
    (d_precision, d_weight, _, d_data), n_tail = _steps(s, back), s.n - s.n_head
    d_picked = view(back, s.picked, s.n_sources)
    for i in range(s.n_sources):
        d_picked[i] = 0.0
    dense = view(floats, s.dense, s.n_sources * n_tail)
    add_dots(dense, n_tail, view(d_data, s.n_head, n_tail), d_picked, False)
    for i in range(s.n_sources):
        d_values[ints[s.sources + i]] -= d_picked[i]
    turns, low, start = view(ints, s.turns, (s.n_turns, 3)), 0, 0
    for k in range(s.n_turns):
        d_t, own = view(d_state, low, turns[k, 0]), view(d_values, start, turns[k, 1])
        for i in range(len(own) if turns[k, 2] < 0 else 0):
            d_t[i] += own[i]
        if turns[k, 2] >= 0:
            add_rows(view(floats, turns[k, 2], len(d_t) * len(own)), len(d_t), own, d_t, False)
        low, start = low + len(d_t), start + len(own)
    _draw_backward(s, ints, floats, work, back, table, d_table, 0, s.n_head)

    _spreads_backward(s, floats, x, work, back, grad, 0, s.n_head)
    _spreads_backward(s, floats, x, work, back, grad, s.n_head, s.n)
    runs, low = view(ints, s.runs, (s.n_runs, 4)), 0
    for r in range(s.n_runs):
        n, in_precision, in_weight = runs[r, 0] - low, 0.0, 0.0
        own, own_weight = view(d_precision, low, n), view(d_weight, low, n)
        for i in range(n):
            in_precision, in_weight = in_precision + own[i], in_weight + own_weight[i]
        d_table[runs[r, 1]] -= 2 * in_precision / table[runs[r, 1]]
        d_weights[runs[r, 2]] += in_weight * (1 - runs[r, 3])
        followed = view(d_weights, runs[r, 2], n)
        for i in range(n * runs[r, 3]):
            followed[i] += own_weight[i]
        low += n
