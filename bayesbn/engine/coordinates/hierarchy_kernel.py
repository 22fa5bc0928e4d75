"""Coefficients whose priors have learned scales, from coordinates in which NUTS sees no funnel.

For one predictor, group ``g``'s coefficients are ``mean + loading @ [u_g, v]`` with standard
normal priors on the group's own ``u_g`` and the shared ``v``. Under a quadratic approximation for
the likelihood, their posterior given the scales is normal, and the coordinates are its standard
scores. That is the centred form where a group has many rows, the non-centred form where it has
few, and it moves between them as the scales do. The quadratic affects only speed: the map is
invertible and its Jacobian is counted.
"""

from math import log, tanh
from typing import Any

from bayesbn.arrays import Array
from bayesbn.engine.coordinates import cholesky
from bayesbn.engine.pools import record
from bayesbn.engine.positive import FORM_SIZE, constrain
from bayesbn.jit import inline, inner, view
from bayesbn.terms import correlation

HIERARCHY = record(
    *("n_predictors", "width", "n_groups", "n_columns", "n_random", "n_terms"),
    *("n_pairs", "n_static", "n_parts"),
    "x",  # scales, partial correlations, v by predictor, u by predictor
    *("coefficients", "scales", "factor"),  # in the packed vector; scales are by term
    *("n_weighted", "sigmas", "usual_sigmas"),  # residual sds that parts of the quadratic follow
    *("term_of", "first", "shapes", "prior", "mean"),
    "rotation",  # (predictor, predictor): to axes along which the quadratic is uncorrelated
    "parts",  # for each, (predictor, column, column, group), then (predictor, column, group)
    "cross",  # (static parameter, predictor, column, group)
    *(
        "shift",
        "sds",
        "slopes",
        "partial",
        "scratch",
        "loading",
        "quadratic",
    ),  # scratch, as are these:
    *("systems", "tops", "solutions", "top_solutions", "deviations"),
)


@inner
def _sizes(h: Any) -> tuple[int, int, int, int]:
    return h.n_predictors, h.n_columns, h.n_random, h.n_groups


@inner
def _rows(h: Any, i: int) -> range:
    """Give the rows in which column ``i`` of the loading can be other than zero."""
    low = i if i < h.n_random else i - h.n_random
    return range(low, h.n_random if h.n_pairs and i < h.n_random else low + 1)


@inline
def _quadratic(h: Any, work: Array, k: int) -> tuple[Array, Array]:
    """Give one predictor's curvature and linear term."""
    n_predictors, n_columns, _, n_groups = _sizes(h)
    linear = h.quadratic + n_predictors * n_columns * n_columns * n_groups
    return (
        view(work, h.quadratic, (n_predictors, n_columns, n_columns, n_groups))[k],
        view(work, linear, (n_predictors, n_columns, n_groups))[k],
    )


@inner
def _weight(h: Any, ints: Array, floats: Array, theta: Array, part: int) -> float:
    if part >= h.n_weighted:
        return 1.0
    return (floats[h.usual_sigmas + part] / theta[ints[h.sigmas + part]]) ** 2


@inner
def _weigh_parts(h: Any, ints: Array, floats: Array, theta: Array, work: Array) -> None:
    """Sum the quadratic's parts at these residual sds, given the block's static parameters."""
    n_linear = h.n_predictors * h.n_columns * h.n_groups
    size = n_linear * (h.n_columns + 1)
    total, linear = (
        view(work, h.quadratic, size),
        view(work, h.quadratic + size - n_linear, n_linear),
    )
    for i in range(size):
        total[i] = 0.0
    for p in range(h.n_parts):
        part, weight = view(floats, h.parts + p * size, size), _weight(h, ints, floats, theta, p)
        for i in range(size):
            total[i] += weight * part[i]
    for s in range(h.n_static):
        cross = view(floats, h.cross + s * n_linear, n_linear)
        weight = _weight(h, ints, floats, theta, 0) * work[h.shift + s]
        for i in range(n_linear):
            linear[i] -= weight * cross[i]


@inner
def _weigh_parts_backward(
    h: Any, ints: Array, floats: Array, theta: Array, work: Array, back: Array, d_theta: Array
) -> None:
    n_linear = h.n_predictors * h.n_columns * h.n_groups
    size, d_first = n_linear * (h.n_columns + 1), 0.0
    d_total, d_linear = (
        view(back, h.quadratic, size),
        view(back, h.quadratic + size - n_linear, n_linear),
    )
    for s in range(h.n_static):
        cross, slope = view(floats, h.cross + s * n_linear, n_linear), 0.0
        for i in range(n_linear):
            slope -= cross[i] * d_linear[i]
        back[h.shift + s] += slope * _weight(h, ints, floats, theta, 0)
        d_first += slope * work[h.shift + s]
    for p in range(h.n_weighted):
        part, slope = view(floats, h.parts + p * size, size), d_first if p == 0 else 0.0
        for i in range(size):
            slope += part[i] * d_total[i]
        at = ints[h.sigmas + p]
        d_theta[at] -= 2 * slope * _weight(h, ints, floats, theta, p) / theta[at]


@inner
def forward(
    h: Any, ints: Array, floats: Array, x: Array, theta: Array, work: Array, grad: Array
) -> float:
    """Set a block's group sds and leading coefficients; return their log-density in ``x``."""
    n_predictors, n_columns, n_random, n_groups = _sizes(h)
    n, total = n_random + n_columns, _scales(h, ints, floats, x, theta, work, grad)
    loading = view(work, h.loading, (n_columns, n))
    _weigh_parts(h, ints, floats, theta, work)
    at = h.x + h.n_terms + h.n_pairs
    deviations = view(work, h.deviations, (n_predictors, n_columns, n_groups + 1))
    for k in range(n_predictors):
        system, top, solution, shared = _systems(h, work, k)
        curvature, linear = _quadratic(h, work, k)
        for i in range(n):
            for j in range(i + 1):
                for g in range(n_groups):
                    system[i, j, g] = i == j and i < n_random
                for a in _rows(h, i):
                    for b in _rows(h, j):
                        weight = loading[a, i] * loading[b, j]
                        for g in range(n_groups):
                            system[i, j, g] += weight * curvature[a, b, g]
            for g in range(n_groups):
                system[n, i, g] = 0.0
            for a in _rows(h, i):
                weight = loading[a, i]
                for g in range(n_groups):
                    system[n, i, g] += weight * linear[a, g]

        cholesky.eliminate(system, n_random)
        for i in range(n_columns + 1):
            for j in range(min(i + 1, n_columns)):
                entry = 1.0 if i == j else 0.0
                for g in range(n_groups):
                    entry += system[n_random + i, n_random + j, g]
                top[i, j, 0] = entry
        cholesky.eliminate(top, n_columns)
        v, u = _coordinates(h, x, at, k)
        total += cholesky.substitute(top, v, shared)
        for a in range(n_columns):
            for g in range(n_groups):
                solution[n_random + a, g] = shared[a, 0]
        total += cholesky.substitute(system, u, solution)

        for a in range(n_columns):
            population = loading[a, n_random + a] * shared[a, 0]
            for g in range(n_groups + 1):
                deviations[k, a, g] = population
        for i in range(n_random):
            for a in _rows(h, i):
                weight = loading[a, i]
                for g in range(n_groups):
                    deviations[k, a, g] += weight * solution[i, g]

    rotation = view(floats, h.rotation, (n_predictors, n_predictors))
    mean = view(floats, h.mean, (n_predictors, n_columns))
    # Under partial pooling the population's coefficients follow the last group's.
    shape = (n_groups + (n_random > 0), n_predictors, h.width)
    coefficients = view(theta, h.coefficients, shape)
    for g in range(shape[0]):
        for k in range(n_predictors):
            for a in range(n_columns):
                entry = mean[k, a]
                for other in range(n_predictors):
                    entry += rotation[k, other] * deviations[other, a, g]
                coefficients[g, k, a] = entry
    return total


@inline
def _systems(h: Any, work: Array, k: int) -> tuple[Array, Array, Array, Array]:
    """Give one predictor's systems for the groups and for the population, and their solutions."""
    n_predictors, n_columns, n_random, n_groups = _sizes(h)
    n = n_random + n_columns
    return (
        view(work, h.systems, (n_predictors, n + 1, n, n_groups))[k],
        view(work, h.tops, (n_predictors, n_columns + 1, n_columns, 1))[k],
        view(work, h.solutions, (n_predictors, n, n_groups))[k],
        view(work, h.top_solutions, (n_predictors, n_columns, 1))[k],
    )


@inline
def _coordinates(h: Any, x: Array, at: int, k: int) -> tuple[Array, Array]:
    n_predictors, n_columns, n_random, n_groups = _sizes(h)
    own = at + n_predictors * n_columns + k * n_random * n_groups
    return view(x, at + k * n_columns, (n_columns, 1)), view(x, own, (n_random, n_groups))


@inner
def _scales(
    h: Any, ints: Array, floats: Array, x: Array, theta: Array, work: Array, grad: Array
) -> float:
    """Set the scales, the correlations and the loading; start the gradient with their prior's."""
    _, n_columns, n_random, _ = _sizes(h)
    prior, total = view(floats, h.prior, FORM_SIZE), 0.0
    for i in range(h.n_terms):
        value, d_value, log_density, grad[h.x + i] = constrain(x[h.x + i], prior)
        theta[h.scales + i], work[h.slopes + i], total = value, d_value, total + log_density
    partial, factor = view(work, h.partial, h.n_pairs), view(theta, h.factor, (n_random, n_random))
    for i in range(h.n_pairs):
        partial[i] = tanh(x[h.x + h.n_terms + i])
        total += floats[h.shapes + i] * log(1.0 - partial[i] * partial[i])
    if h.n_pairs:
        scratch = view(work, h.scratch, (3, n_random, n_random))
        correlation.forward(partial, view(ints, h.first, n_random), factor, scratch)
    loading = view(work, h.loading, (n_columns, n_random + n_columns))
    for i in range(n_random):
        for a in _rows(h, i):
            sd = theta[h.scales + ints[h.term_of + a]]
            loading[a, i] = sd * factor[a, i] if h.n_pairs else sd
    for a in range(n_columns):
        loading[a, n_random + a] = work[h.sds + a]
    return total


@inner
def backward(
    h: Any,
    ints: Array,
    floats: Array,
    theta: Array,
    work: Array,
    back: Array,
    d_theta: Array,
    grad: Array,
) -> None:
    """Carry the gradient back through `forward`. ``back`` holds the adjoints of ``work``."""
    n_predictors, n_columns, n_random, n_groups = _sizes(h)
    n = n_random + n_columns
    d_quadratic = view(back, h.quadratic, n_predictors * n_columns * (n_columns + 1) * n_groups)
    for i in range(len(d_quadratic)):
        d_quadratic[i] = 0.0
    loading, d_loading = (
        view(work, h.loading, (n_columns, n)),
        view(back, h.loading, (n_columns, n)),
    )
    for i in range(n):
        for a in _rows(h, i):
            d_loading[a, i] = 0.0
    rotation = view(floats, h.rotation, (n_predictors, n_predictors))
    d_coefficients = view(d_theta, h.coefficients, (n_groups + 1, n_predictors, h.width))
    at = h.x + h.n_terms + h.n_pairs
    d_deviation = view(back, h.deviations, (n_columns, n_groups))
    for k in range(n_predictors):
        system, top, solution, shared = _systems(h, work, k)
        d_system, d_top, d_solution, d_shared = _systems(h, back, k)
        for a in range(n_columns):
            slope = 0.0
            for g in range(n_groups):
                entry = 0.0
                for other in range(n_predictors):
                    entry += rotation[other, k] * d_coefficients[g, other, a]
                d_deviation[a, g], d_solution[n_random + a, g] = entry, 0.0
                slope += entry
            for other in range(n_predictors if n_random else 0):
                slope += rotation[other, k] * d_coefficients[n_groups, other, a]
            d_loading[a, n_random + a] += slope * shared[a, 0]
            d_shared[a, 0] = slope * loading[a, n_random + a]
        for i in range(n_random):
            for g in range(n_groups):
                d_solution[i, g] = 0.0
            for a in _rows(h, i):
                weight, slope = loading[a, i], 0.0
                for g in range(n_groups):
                    d_solution[i, g] += weight * d_deviation[a, g]
                    slope += d_deviation[a, g] * solution[i, g]
                d_loading[a, i] += slope

        d_v, d_u = _coordinates(h, grad, at, k)
        cholesky.substitute_backward(system, solution, d_solution, d_u, d_system)
        for a in range(n_columns):
            for g in range(n_groups):
                d_shared[a, 0] += d_solution[n_random + a, g]
        cholesky.substitute_backward(top, shared, d_shared, d_v, d_top)
        cholesky.eliminate_backward(top, n_columns, d_top)
        for i in range(n_columns + 1):
            for j in range(min(i + 1, n_columns)):
                entry = d_top[i, j, 0]
                for g in range(n_groups):
                    d_system[n_random + i, n_random + j, g] = entry
        cholesky.eliminate_backward(system, n_random, d_system)

        (curvature, linear), (d_curvature, d_linear) = (
            _quadratic(h, work, k),
            _quadratic(h, back, k),
        )
        for i in range(n):
            for a in _rows(h, i):
                for j in range(i + 1):
                    for b in _rows(h, j):
                        slope = 0.0
                        for g in range(n_groups):
                            slope += d_system[i, j, g] * curvature[a, b, g]
                        d_loading[a, i] += slope * loading[b, j]
                        d_loading[b, j] += slope * loading[a, i]
                        weight = loading[a, i] * loading[b, j]
                        for g in range(n_groups if h.n_weighted else 0):
                            d_curvature[a, b, g] += weight * d_system[i, j, g]
                weight, slope = loading[a, i], 0.0
                for g in range(n_groups):
                    d_linear[a, g] += weight * d_system[n, i, g]
                    slope += d_system[n, i, g] * linear[a, g]
                d_loading[a, i] += slope
    _weigh_parts_backward(h, ints, floats, theta, work, back, d_theta)
    _scales_backward(h, ints, floats, theta, work, back, grad)


@inner
def _scales_backward(
    h: Any, ints: Array, floats: Array, theta: Array, work: Array, back: Array, grad: Array
) -> None:
    _, n_columns, n_random, _ = _sizes(h)
    d_loading = view(back, h.loading, (n_columns, n_random + n_columns))
    factor = view(theta, h.factor, (n_random, n_random))
    d_factor = view(back, h.scratch, (n_random, n_random))
    for a in range(n_random):
        term = ints[h.term_of + a]
        slope = 0.0 if h.n_pairs else d_loading[a, a]
        for i in range(n_random if h.n_pairs else 0):
            d_factor[a, i] = d_loading[a, i] * theta[h.scales + term] if i <= a else 0.0
            slope += d_loading[a, i] * factor[a, i] if i <= a else 0.0
        grad[h.x + term] += slope * work[h.slopes + term]
    for a in range(n_columns):
        back[h.sds + a] += d_loading[a, n_random + a] * work[h.sds + a]
    if h.n_pairs:
        partial = view(work, h.partial, h.n_pairs)
        d_raw = view(grad, h.x + h.n_terms, h.n_pairs)
        scratch = view(work, h.scratch, (3, n_random, n_random))
        correlation.backward(partial, view(ints, h.first, n_random), d_factor, d_raw, scratch)
        for i in range(h.n_pairs):
            d_raw[i] = d_raw[i] * (1.0 - partial[i] ** 2) - 2 * floats[h.shapes + i] * partial[i]
