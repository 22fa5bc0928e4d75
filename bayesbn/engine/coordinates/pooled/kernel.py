"""From a partially pooled node's coordinates to its parameters, and back with the gradient.

The hierarchies' sds, correlations and shapes come first, and fill the table. A first sequence then
sets the auxiliaries. If those include a residual sd, a second one sets the coefficients and their
effects, weighted by it; otherwise the first does.
"""

from math import exp, log, log1p, sqrt, tanh
from typing import Any

from bayesbn import vector_math
from bayesbn.arrays import Array
from bayesbn.engine.coordinates.pooled import sequence_kernel
from bayesbn.engine.coordinates.pooled.sequence_kernel import SEQUENCE
from bayesbn.engine.pools import record
from bayesbn.engine.positive import FORM_SIZE, constrain, log_positive, stretch
from bayesbn.engine.products import add_sparse_dots, add_sparse_rows
from bayesbn.jit import headers, inline, inner, view
from bayesbn.terms import correlation

POOLED = record(
    *("sds", "width", "hierarchies", "n_hierarchies", "sequences", "n_sequences"),
    *("kinds", "n_kinds", "n_factors"),  # (entry of the table, 4): its factors
    *("aux", "n_aux", "forms", "logged", "aux_centre"),
    *("n_sigmas", "n_shifts", "averaged", "shares"),  # the mean log residual sd: sds, then effects
    *("n_weights", "levels", "usual"),  # each later weight's effect, and every weight's log at 0
    *("n_mixed", "mixed_first", "mixed_source", "mixed_value"),  # the last, from the variances
    *("factors", "table", "weights", "variances", "aux_slopes"),  # scratch
)
HIERARCHY = record(
    "x",  # sds, partial correlations, shape
    *("n_sds", "sd", "forms", "factors"),
    "stretches",  # (sd, 2): what `stretch` takes, or 0 for `constrain`
    *("n_pairs", "n_random", "factor", "first", "shapes"),
    *("n_powers", "powers", "has_shape", "shape"),
    "numbers",  # the shape's lower end, its beta prior, and the steps between the levels
    *("slopes", "scratch"),  # scratch: the sds' slopes, then the partial correlations
)


@inline
def _n_factors(h: Any) -> int:
    return h.n_sds + 1 + 2 * h.n_powers + h.has_shape


@inner
def _hierarchy(
    h: Any, ints: Array, floats: Array, x: Array, theta: Array, work: Array, grad: Array
) -> float:
    """Set a hierarchy's own parameters and factors; start the gradient with their prior's."""
    factors, total, r = view(work, h.factors, _n_factors(h)), 0.0, h.n_random
    for i in range(h.n_sds):
        form, own = view(floats, h.forms + FORM_SIZE * i, FORM_SIZE), h.stretches + 2 * i
        if floats[own]:
            found = stretch(x[h.x + i], floats[own], floats[own + 1], form)
        else:
            found = constrain(x[h.x + i], form)
        factors[i], work[h.slopes + i], log_density, grad[h.x + i] = found
        theta[h.sd + i], total = factors[i], total + log_density
    factors[h.n_sds], partial = 1.0, view(work, h.slopes + h.n_sds, h.n_pairs)
    for i in range(h.n_pairs):
        partial[i] = tanh(x[h.x + h.n_sds + i])
        total += floats[h.shapes + i] * log(1.0 - partial[i] * partial[i])
    if h.n_pairs:
        factor, scratch = view(theta, h.factor, (r, r)), view(work, h.scratch, (3, r, r))
        correlation.forward(partial, view(ints, h.first, r), factor, scratch)
        for i in range(r * r):
            work[h.factors + len(factors) + i] = theta[h.factor + i]
    if h.has_shape:
        low, alpha, beta = floats[h.numbers], floats[h.numbers + 1], floats[h.numbers + 2]
        raw = x[h.x + h.n_sds + h.n_pairs]
        share = 1.0 / (1.0 + exp(-raw))
        theta[h.shape] = shape = low + (1.0 - low) * share
        total += alpha * raw - (alpha + beta) * (max(raw, 0.0) + log1p(exp(-abs(raw))))
        grad[h.x + h.n_sds + h.n_pairs] = alpha - (alpha + beta) * share
        for i in range(h.n_powers):
            factors[h.n_sds + 1 + i] = power = shape ** floats[h.powers + i]
            factors[h.n_sds + 1 + h.n_powers + i] = sqrt(1.0 - power * power)
        factors[-1] = 1.0 / sqrt(1.0 + floats[h.numbers + 3] * (1.0 - shape) / (1.0 + shape))
    return total


@inner
def _hierarchy_backward(
    h: Any, ints: Array, floats: Array, theta: Array, work: Array, back: Array, grad: Array
) -> None:
    n, r = _n_factors(h), h.n_random
    factors, d_factors = view(work, h.factors, n), view(back, h.factors, n)
    for i in range(h.n_sds):
        grad[h.x + i] += d_factors[i] * work[h.slopes + i]
    if h.n_pairs:
        partial, d_raw = (
            view(work, h.slopes + h.n_sds, h.n_pairs),
            view(grad, h.x + h.n_sds, h.n_pairs),
        )
        d_factor, scratch = view(back, h.factors + n, (r, r)), view(work, h.scratch, (3, r, r))
        correlation.backward(partial, view(ints, h.first, r), d_factor, d_raw, scratch)
        for i in range(h.n_pairs):
            d_raw[i] = d_raw[i] * (1.0 - partial[i] ** 2) - 2 * floats[h.shapes + i] * partial[i]
    if h.has_shape:
        shape, low = theta[h.shape], floats[h.numbers]
        slope = d_factors[-1] * factors[-1] ** 3 * floats[h.numbers + 3] / (1.0 + shape) ** 2
        for i in range(h.n_powers):
            at, rest, exponent = h.n_sds + 1 + i, h.n_sds + 1 + h.n_powers + i, floats[h.powers + i]
            d_power = d_factors[at] - d_factors[rest] * factors[at] / factors[rest]
            slope += d_power * exponent * shape ** (exponent - 1.0)
        grad[h.x + h.n_sds + h.n_pairs] += slope * (shape - low) * (1.0 - shape) / (1.0 - low)


@inner
def _auxiliaries(p: Any, ints: Array, floats: Array, theta: Array, work: Array) -> float:
    """Make the raw auxiliaries positive, and put their priors in place of the sequence's."""
    total = 0.0
    for i in range(p.n_aux):
        raw, form = theta[p.aux + i], view(floats, p.forms + FORM_SIZE * i, FORM_SIZE)
        if ints[p.logged + i]:
            value = slope = exp(raw)
            log_density, derivative, _ = log_positive(value, raw, form)
        else:
            value, slope, log_density, derivative = constrain(raw, form)
        excess = raw - floats[p.aux_centre + i]
        theta[p.aux + i], total = value, total + log_density + 0.5 * excess * excess
        work[p.aux_slopes + 2 * i], work[p.aux_slopes + 2 * i + 1] = slope, derivative + excess
    return total


@inner
def _weigh(p: Any, ints: Array, floats: Array, theta: Array, work: Array) -> None:
    """Set what `Weights` describes."""
    weights, mixed = (
        view(work, p.weights, p.n_weights),
        view(work, p.weights + p.n_weights, p.n_mixed),
    )
    n, mean = p.n_sigmas + p.n_shifts, 0.0
    at, shares = view(ints, p.averaged, n), view(floats, p.shares, n)
    for i in range(p.n_sigmas):
        mean += shares[i] * log(theta[at[i]])
    for i in range(p.n_sigmas, n):
        mean += shares[i] * theta[at[i]]
    levels, usual = view(ints, p.levels, p.n_weights), view(floats, p.usual, p.n_weights)
    weights[0] = 0.0
    for i in range(1, p.n_weights):
        weights[i] = theta[levels[i]]
    for i in range(p.n_weights):
        weights[i] = vector_math.exp(usual[i] - 2 * (mean + weights[i]))
    variances = view(work, p.variances, 1 + p.n_kinds + p.n_sigmas)
    variances[0] = 1.0 / weights[0]
    for i in range(p.n_kinds):
        variances[1 + i] = work[p.table + i] ** 2
    for i in range(p.n_sigmas):
        variances[1 + p.n_kinds + i] = theta[at[i]] ** 2
    for i in range(p.n_mixed):
        mixed[i] = 0.0
    first, source, value = _mixing(p, ints, floats)
    add_sparse_dots(first, source, value, variances, 1.0, mixed)
    for i in range(p.n_mixed):
        mixed[i] = 1.0 / mixed[i]


@inline
def _mixing(p: Any, ints: Array, floats: Array) -> tuple[Array, Array, Array]:
    first = view(ints, p.mixed_first, p.n_mixed + 1)
    return first, view(ints, p.mixed_source, first[-1]), view(floats, p.mixed_value, first[-1])


@inner
def _weigh_backward(
    p: Any, ints: Array, floats: Array, theta: Array, work: Array, back: Array, d_theta: Array
) -> None:
    weights, d_weights = view(work, p.weights, p.n_weights), view(back, p.weights, p.n_weights)
    n, levels = p.n_sigmas + p.n_shifts, view(ints, p.levels, p.n_weights)
    at, shares = view(ints, p.averaged, n), view(floats, p.shares, n)
    d_mixed = view(back, p.weights + p.n_weights, p.n_mixed)
    d_variances = view(back, p.variances, 1 + p.n_kinds + p.n_sigmas)
    for i in range(p.n_mixed):
        d_mixed[i] *= work[p.weights + p.n_weights + i] ** 2
    for i in range(len(d_variances)):
        d_variances[i] = 0.0
    first, source, value = _mixing(p, ints, floats)
    add_sparse_rows(first, source, value, d_mixed, -1.0, d_variances)
    for i in range(p.n_kinds):
        back[p.table + i] += 2 * work[p.table + i] * d_variances[1 + i]
    for i in range(p.n_sigmas):
        d_theta[at[i]] += 2 * theta[at[i]] * d_variances[1 + p.n_kinds + i]
    d_mean = 2 * (d_variances[0] / weights[0] - weights[0] * d_weights[0])
    for i in range(1, p.n_weights):
        slope = -2 * weights[i] * d_weights[i]
        d_theta[levels[i]] += slope
        d_mean += slope
    for i in range(n):
        d_theta[at[i]] += d_mean * shares[i] / (theta[at[i]] if i < p.n_sigmas else 1.0)


@inner
def forward(
    p: Any, ints: Array, floats: Array, x: Array, theta: Array, work: Array, grad: Array
) -> float:
    """Set all of a node's parameters but its learned scales; return their log-density in ``x``."""
    factors, table, total = view(work, p.factors, p.n_factors), view(work, p.table, p.n_kinds), 0.0
    factors[0] = 1.0
    for i in range(p.width):
        factors[1 + i] = work[p.sds + i]
    hierarchies = headers(ints, p.hierarchies, p.n_hierarchies, HIERARCHY)
    for i in range(len(hierarchies)):
        total += _hierarchy(hierarchies[i], ints, floats, x, theta, work, grad)
    kinds = view(ints, p.kinds, (p.n_kinds, 4))
    for i in range(p.n_kinds):
        below = factors[kinds[i, 2]] * factors[kinds[i, 3]]
        table[i] = factors[kinds[i, 0]] * factors[kinds[i, 1]] / below
    sequences = headers(ints, p.sequences, p.n_sequences, SEQUENCE)
    weights = view(work, p.weights, p.n_weights + p.n_mixed)
    weights[0] = 1.0
    for i in range(len(sequences)):
        if i == len(sequences) - 1:
            _weigh(p, ints, floats, theta, work)
        total += sequence_kernel.forward(sequences[i], ints, floats, x, theta, work, table, weights)
        if not i:
            total += _auxiliaries(p, ints, floats, theta, work)
    return total


@inner
def backward(
    p: Any,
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
    factors, d_factors = view(work, p.factors, p.n_factors), view(back, p.factors, p.n_factors)
    table, d_table = view(work, p.table, p.n_kinds), view(back, p.table, p.n_kinds)
    d_weights = view(back, p.weights, p.n_weights + p.n_mixed)
    for own in (d_factors, d_table, d_weights):
        for i in range(len(own)):
            own[i] = 0.0
    sequences = headers(ints, p.sequences, p.n_sequences, SEQUENCE)
    for s in range(len(sequences) - 1, -1, -1):
        for i in range(0 if s else p.n_aux):
            d_theta[p.aux + i] *= work[p.aux_slopes + 2 * i]
            d_theta[p.aux + i] += work[p.aux_slopes + 2 * i + 1]
        sequence_kernel.backward(
            sequences[s], ints, floats, x, work, back, d_theta, grad, table, d_table, d_weights
        )
        if s == len(sequences) - 1:
            _weigh_backward(p, ints, floats, theta, work, back, d_theta)
    kinds = view(ints, p.kinds, (p.n_kinds, 4))
    for i in range(p.n_kinds):
        a, b, c, d = kinds[i, 0], kinds[i, 1], kinds[i, 2], kinds[i, 3]
        d_factors[a] += d_table[i] * factors[b] / (factors[c] * factors[d])
        d_factors[b] += d_table[i] * factors[a] / (factors[c] * factors[d])
        d_factors[c] -= d_table[i] * table[i] / factors[c]
        d_factors[d] -= d_table[i] * table[i] / factors[d]
    for i in range(p.width):
        back[p.sds + i] += d_factors[1 + i] * factors[1 + i]
    hierarchies = headers(ints, p.hierarchies, p.n_hierarchies, HIERARCHY)
    for i in range(len(hierarchies)):
        _hierarchy_backward(hierarchies[i], ints, floats, theta, work, back, grad)
