"""Sweeps in which nothing underflows, since each value has an exponent of its own.

A value is ``mantissa * BASE ** exponent``, with a mantissa within a factor ``sqrt(BASE)`` of 1.
The base is so large that exponents seldom differ, and so a term costs little more than a product.
"""

from math import inf, log

import numpy as np

from bayesbn import vector_math
from bayesbn.arrays import Array
from bayesbn.jit import inline, inner, view

_BASE, _EDGE = 2.0**200, 2.0**100
_LOG_BASE = log(_BASE)
# The exponent of zero, which no product of other values reaches.
_NOTHING = -1e200


@inline
def _shifted(mantissa: float, by: float) -> float:
    """Multiply by a power of the base, which is at most 1. Three lower, nothing is left."""
    if by == 0:
        return mantissa
    return mantissa * (_BASE if by > 0 else 1 / _BASE if by == -1 else (by == -2) / _BASE**2)


@inner
def forward_wide(left: Array, right: Array, runs: Array, n_leaves: int, value: Array) -> None:
    """Work out the sums from the leaves' logs, with which ``value`` begins.

    Its first half gets the mantissas, and its second the exponents.
    """
    power = view(value, len(value) // 2, len(value) // 2)
    for i in range(n_leaves):
        own = max(np.rint(value[i] * (1 / _LOG_BASE)), _NOTHING)
        rest = value[i] - own * _LOG_BASE
        rest = rest if abs(rest) < _LOG_BASE or value[i] != value[i] else 0.0
        value[i], power[i] = vector_math.exp(rest) * (own > _NOTHING), own
    value[n_leaves], power[n_leaves], at, t = 1.0, 0.0, np.uint32(n_leaves + 1), np.uint32(0)
    for run in range(len(runs)):
        for _ in range(runs[run, 0]):
            a, b = np.uint32(left[t]), np.uint32(right[t])
            total, top, t = value[a] * value[b], power[a] + power[b], np.uint32(t + 1)
            for _ in range(runs[run, 1] - 1):
                a, b = np.uint32(left[t]), np.uint32(right[t])
                term, own, t = value[a] * value[b], power[a] + power[b], np.uint32(t + 1)
                if own == top:
                    total += term
                elif own < top:
                    total += _shifted(term, own - top)
                else:
                    total, top = term + _shifted(total, top - own), own
            if total < 1 / _EDGE:
                total, top = total * _BASE, max(top - 1, _NOTHING)
            elif total > _EDGE:
                total, top = total * (1 / _BASE), top + 1
            value[at], power[at], at = total, top, np.uint32(at + 1)


@inner
def log_of(value: Array, i: int) -> float:
    """Give the log of one of the values."""
    return -inf if value[i] == 0 else np.log(value[i]) + _LOG_BASE * value[len(value) // 2 + i]


@inner
def backward_wide(left: Array, right: Array, runs: Array, value: Array, flow: Array) -> None:
    """Pass the gradient in the sums' logs back to the leaves'."""
    power = view(value, len(flow), len(flow))
    at, t = np.uint32(len(flow)), np.uint32(len(left))
    for run in range(len(runs) - 1, -1, -1):
        for _ in range(runs[run, 0]):
            at = np.uint32(at - 1)
            rate, top = flow[at] / value[at] if value[at] != 0 else 0.0, power[at]
            for _ in range(runs[run, 1]):
                t = np.uint32(t - 1)
                a, b = np.uint32(left[t]), np.uint32(right[t])
                share = rate * _shifted(value[a] * value[b], power[a] + power[b] - top)
                flow[a] += share
                flow[b] += share
