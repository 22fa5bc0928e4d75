"""The map of a `Sequencing`, and its gradient."""

from math import sqrt
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.pools import record
from bayesbn.engine.products import add_dots, add_rows, add_sparse_dots, add_sparse_rows
from bayesbn.jit import inline, inner, view
from bayesbn.vector_math import log

SEQUENCE = record(
    *("x", "n", "n_head", "n_rotated", "information", "linear", "constant", "coupling", "n_before"),
    *("runs", "n_runs"),  # (run, 4): end, entry of the table, first weight, and the weights' stride
    *("turns", "n_turns"),  # (set, 3): its variables, its values, and its rotation or -1
    *("sources", "n_sources", "dense"),
    *("sparse_first", "sparse_source", "sparse_value"),
    *("fixed_first", "fixed_source", "fixed_value"),  # the links that no scale bears on
    *("link_first", "link_source", "link_value", "link_kind"),
    *("stages", "n_stages"),  # (stage, 3): a range of the tail, and how it is drawn
    *("n_outputs", "at", "offset", "n_entries", "output_target", "output_source", "output_value"),
    "state",  # scratch: the head's variables, the values, and each variable's residual
    *("steps", "picked"),  # scratch: each variable's precision, weight, spread and data
)
IN_TURN, TOGETHER, FILTERED = range(3)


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
def _steps(s: Any, work: Array, low: int, n: int) -> tuple[Array, Array, Array, Array]:
    at, rest = s.steps + low, s.steps + low + 2 * s.n
    return (
        view(work, at, n),
        view(work, at + s.n, n),
        view(work, rest, n),
        view(work, rest + s.n, n),
    )


@inner
def _spreads(
    s: Any, ints: Array, floats: Array, work: Array, table: Array, weights: Array
) -> float:
    """Set all that does not depend on the variables, and give the prior's and the map's volumes."""
    precision, weight, spread, data = _steps(s, work, 0, s.n)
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
        spread[i] = sqrt(variance)
        total += 0.5 * log(variance * precision[i])
    for i in range(s.n):
        data[i] = linear[i]
    return total


@inline
def _sparse(s: Any, ints: Array, floats: Array) -> tuple[Array, Array, Array]:
    first = view(ints, s.sparse_first, s.n + 1)
    return first, view(ints, s.sparse_source, first[s.n]), view(floats, s.sparse_value, first[s.n])


@inline
def _fixed(s: Any, ints: Array, floats: Array) -> tuple[Array, Array, Array]:
    first = view(ints, s.fixed_first, s.n + 1)
    return first, view(ints, s.fixed_source, first[s.n]), view(floats, s.fixed_value, first[s.n])


@inline
def _links(s: Any, ints: Array, floats: Array) -> tuple[Array, Array, Array, Array]:
    n = ints[s.link_first + s.n]
    first, source = view(ints, s.link_first, s.n + 1), view(ints, s.link_source, n)
    return first, source, view(ints, s.link_kind, n), view(floats, s.link_value, n)


@inner
def _draw(
    s: Any, ints: Array, floats: Array, x: Array, work: Array, table: Array, low: int, high: int
) -> float:
    """Set the head's variables, or some of the tail's, in turn; give their prior's exponent."""
    (state, _, residual), (precision, weight, spread, data) = (
        _state(s, work),
        _steps(s, work, 0, s.n),
    )
    t, z, total = view(state, s.n_rotated if low else 0, s.n), view(x, s.x, s.n), 0.0
    first, source, value = _sparse(s, ints, floats)
    link_first, link_source, link_kind, link_value = _links(s, ints, floats)
    fixed_first, fixed_source, fixed_value = _fixed(s, ints, floats)
    for i in range(np.uint32(low), np.uint32(high)):
        told, mean = data[i], 0.0
        if not low:
            coupling = view(floats, s.coupling + i * s.n_head, s.n_head)
            for j in range(ints[s.n_before + i]):
                told -= coupling[j] * t[j]
        for a in range(np.uint32(first[i]), np.uint32(first[i + 1])):
            told -= value[a] * state[np.uint32(source[a])]
        for a in range(np.uint32(fixed_first[i]), np.uint32(fixed_first[i + 1])):
            mean += fixed_value[a] * state[np.uint32(fixed_source[a])]
        for a in range(np.uint32(link_first[i]), np.uint32(link_first[i + 1])):
            mean += (
                link_value[a] * table[np.uint32(link_kind[a])] * state[np.uint32(link_source[a])]
            )
        own = spread[i] * (spread[i] * (weight[i] * told + precision[i] * mean) + z[i])
        data[i], t[i], residual[i] = told, own, own - mean
        total -= 0.5 * precision[i] * (own - mean) ** 2
    return total


@inner
def _draw_together(
    s: Any, ints: Array, floats: Array, x: Array, work: Array, low: int, high: int
) -> float:
    """Do what `_draw` does, in loops that vectorise, for variables that do not read each other."""
    (state, _, residuals), n, total = _state(s, work), high - low, 0.0
    precision, weight, spread, data = _steps(s, work, low, n)
    first, source, value = _sparse(s, ints, floats)
    add_sparse_dots(view(first, low, n + 1), source, value, state, -1.0, data)
    t, residual, z = (
        view(state, s.n_rotated + low, n),
        view(residuals, low, n),
        view(x, s.x + low, n),
    )
    for i in range(n):
        t[i] = spread[i] * (spread[i] * weight[i] * data[i] + z[i])
    for i in range(n):
        residual[i] = t[i]
        total -= 0.5 * precision[i] * t[i] * t[i]
    return total


@inner
def _filter(
    s: Any, ints: Array, floats: Array, work: Array, table: Array, low: int, high: int
) -> float:
    """Tell each variable of an autoregression of the later ones, and give the change in volume."""
    (precision, _, spread, data), total = _steps(s, work, 0, s.n), 0.0
    first, _, kind, _ = _links(s, ints, floats)
    for i in range(high - 1, low, -1):
        slope, kept = table[kind[first[i]]], precision[i] * spread[i] ** 2
        growth = 1.0 + slope * slope * precision[i] * (1.0 - kept) * spread[i - 1] ** 2
        data[i - 1] += slope * kept * data[i]
        spread[i - 1] /= sqrt(growth)
        total -= 0.5 * log(growth)
    return total


@inner
def _filter_backward(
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
    precision, _, spread, data = _steps(s, work, 0, s.n)
    (d_log_precision, d_weight, d_total, d_data), first = (
        _steps(s, back, 0, s.n),
        ints[s.link_first + low + 1],
    )
    for i in range(low + 1, high):
        kind = ints[s.link_kind + first + i - low - 1]
        slope, kept = table[kind], precision[i] * spread[i] ** 2
        d_gain, d_message = d_data[i - 1] * data[i], d_total[i - 1] * slope * precision[i]
        d_data[i] += d_data[i - 1] * slope * kept
        d_table[kind] += d_gain * kept + 2 * d_message * (1.0 - kept)
        d_log_kept = (d_gain - d_message) * slope * kept
        d_total[i] -= d_log_kept * spread[i] ** 2
        d_log_precision[i] += (d_log_kept + d_message * slope) * (1.0 - kept)
        d_weight[i] -= d_log_kept * spread[i] ** 2 * floats[s.information + i]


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
    data = _steps(s, work, s.n_head, n_tail)[3]
    add_rows(view(floats, s.dense, s.n_sources * n_tail), n_tail, picked, data, False)
    stages = view(ints, s.stages, (s.n_stages, 3))
    for k in range(s.n_stages):
        if stages[k, 2] == FILTERED:
            total += _filter(s, ints, floats, work, table, stages[k, 0], stages[k, 1])
        if stages[k, 2] == TOGETHER:
            total += _draw_together(s, ints, floats, x, work, stages[k, 0], stages[k, 1])
        else:
            total += _draw(s, ints, floats, x, work, table, stages[k, 0], stages[k, 1])

    at, offset = view(ints, s.at, s.n_outputs), view(floats, s.offset, s.n_outputs)
    for i in range(s.n_outputs):
        theta[np.uint32(at[i])] = offset[i]
    target, source, value = _output(s, ints, floats)
    for a in range(len(value)):
        theta[np.uint32(target[a])] += value[a] * values[np.uint32(source[a])]
    return total


@inline
def _output(s: Any, ints: Array, floats: Array) -> tuple[Array, Array, Array]:
    n = s.n_entries
    return (
        view(ints, s.output_target, n),
        view(ints, s.output_source, n),
        view(floats, s.output_value, n),
    )


@inner
def _draw_together_backward(
    s: Any, ints: Array, floats: Array, work: Array, back: Array, low: int, high: int
) -> None:
    n, d_state = high - low, _state(s, back)[0]
    (precision, weight, spread, _), d_data = _steps(s, work, low, n), _steps(s, back, low, n)[3]
    t, d_t = view(work, s.state + s.n_rotated + low, n), view(d_state, s.n_rotated + low, n)
    d_residual = view(_state(s, back)[2], low, n)
    for i in range(n):
        d_t[i] += d_residual[i] - precision[i] * t[i]
    for i in range(n):
        d_data[i] = d_t[i] * spread[i] * spread[i] * weight[i]
    first, source, value = _sparse(s, ints, floats)
    add_sparse_rows(view(first, low, n + 1), source, value, d_data, -1.0, d_state)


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
    (state, _, residual), (precision, weight, spread, _) = _state(s, work), _steps(s, work, 0, s.n)
    (d_state, _, d_residual), d_data = _state(s, back), _steps(s, back, 0, s.n)[3]
    d_t = view(d_state, s.n_rotated if low else 0, s.n)
    first, source, value = _sparse(s, ints, floats)
    link_first, link_source, link_kind, link_value = _links(s, ints, floats)
    fixed_first, fixed_source, fixed_value = _fixed(s, ints, floats)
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
        for a in range(np.uint32(fixed_first[i]), np.uint32(fixed_first[i + 1])):
            d_state[np.uint32(fixed_source[a])] += fixed_value[a] * d_mean
        for a in range(np.uint32(link_first[i]), np.uint32(link_first[i + 1])):
            kind, other = np.uint32(link_kind[a]), np.uint32(link_source[a])
            d_state[other] += link_value[a] * table[kind] * d_mean
            d_table[kind] += link_value[a] * state[other] * d_mean


@inner
def _spreads_backward(
    s: Any, floats: Array, x: Array, work: Array, back: Array, grad: Array, low: int, high: int
) -> None:
    """Set the gradient in some scores, in the logs of their precisions, and in their weights."""
    n, shift = high - low, low + (s.n_rotated if low else 0)
    t, d_t = view(work, s.state + shift, n), view(back, s.state + shift, n)
    residual, information = view(_state(s, work)[2], low, n), view(floats, s.information + low, n)
    z, d_z = view(x, s.x + low, n), view(grad, s.x + low, n)
    precision, _, spread, data = _steps(s, work, low, n)
    d_precision, d_weight, d_total, _ = _steps(s, back, low, n)
    for i in range(n):
        d_z[i] = d_t[i] * spread[i]
    for i in range(n):
        d_total[i] = -spread[i] * spread[i] * (d_t[i] * (t[i] - 0.5 * spread[i] * z[i]) + 0.5)
    for i in range(n):
        in_mean = d_z[i] * spread[i] * (t[i] - residual[i]) - 0.5 * residual[i] * residual[i]
        d_precision[i] = precision[i] * (d_total[i] + in_mean) + 0.5
    for i in range(n):
        d_weight[i] = d_total[i] * information[i] + d_z[i] * spread[i] * data[i]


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
    target, source, value = _output(s, ints, floats)
    for a in range(len(value)):
        d_values[np.uint32(source[a])] += value[a] * d_theta[np.uint32(target[a])]

    stages = view(ints, s.stages, (s.n_stages, 3))
    for k in range(s.n_stages - 1, -1, -1):
        low, high = stages[k, 0], stages[k, 1]
        if stages[k, 2] == TOGETHER:
            _draw_together_backward(s, ints, floats, work, back, low, high)
        else:
            _draw_backward(s, ints, floats, work, back, table, d_table, low, high)
        _spreads_backward(s, floats, x, work, back, grad, low, high)
        if stages[k, 2] == FILTERED:
            _filter_backward(s, ints, floats, work, back, table, d_table, low, high)
    (d_precision, d_weight, _, d_data), n_tail = _steps(s, back, 0, s.n), s.n - s.n_head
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
