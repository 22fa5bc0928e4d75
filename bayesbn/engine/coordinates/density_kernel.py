"""The log-posterior in the sampler's coordinates, and its gradient, for any network.

Four steps lead from the coordinates to the packed parameters. Learned scales come first. Static
blocks are a fixed linear map, except that shrunk coefficients follow their scales. A sparse table
or a partially pooled node has a map of its own. Anchored values are unknown continuous values that
are sampled as residuals, so that they follow their node's coefficients. Unknown values with bounds
are sampled on the scale of their link.

The maps count a normal prior for every coefficient. Where the prior is Student-t with a fixed
scale, the difference is added afterwards.
"""

from math import exp, log
from typing import Any

import numpy as np
from numba import carray, types

from bayesbn import priors
from bayesbn.arrays import Array
from bayesbn.engine.coordinates import scales_kernel, shrunk_kernel
from bayesbn.engine.coordinates.parts import PART, call_backward, call_forward
from bayesbn.engine.coordinates.scales_kernel import SCALES
from bayesbn.engine.likelihood_kernel import log_likelihood
from bayesbn.engine.pools import record
from bayesbn.engine.positive import FORM_SIZE, constrain
from bayesbn.engine.products import add_dots, add_rows
from bayesbn.jit import at_address, callback, headers, inner, kernel, view

ROOT = record(
    *("statics", "n_statics", "parts", "n_parts", "anchors", "n_anchors"),
    *("scales", "n_scales", "tails", "n_tails", "bounded", "n_bounded"),
    *("n_unknown", "unknown_centre", "unknown_scale", "n_theta", "n_work"),
)
STATIC = record(
    *("x", "n", "n_coefficients"),  # shrunk coefficients, other coefficients, then auxiliaries
    *("at", "centre", "root", "dense", "mean", "precision", "prior", "shift", "slopes"),
    *shrunk_kernel.FIELDS,
)
ANCHOR = record(
    *("at", "sigma", "shifts", "n_shifts"),  # its levels' effects on the log of that sd
    *("coefficients", "width", "row"),  # with its levels' effects
    "residual",  # scratch: the residual, and the sd
)
TAIL = record(
    *("n", "at", "mean"),
    "numbers",  # nu, the prior's scale, and the normal's multiple of it
)
BOUNDED = record(
    *("n", "at", "values"),
    "floors",  # where each value's zero lies, standardised: for a censored time, at that time
    "numbers",  # the line, the scale, 1 / upper bound
)

_log_student = kernel(priors.log_student)


@inner
def _heavy_tail(t: Any, ints: Array, floats: Array, theta: Array, d_theta: Array) -> float:
    nu, scale, widening = floats[t.numbers], floats[t.numbers + 1], floats[t.numbers + 2]
    at, mean, squares = view(ints, t.at, t.n), view(floats, t.mean, t.n), 0.0
    for i in range(t.n):
        squares += ((theta[at[i]] - mean[i]) / scale) ** 2
    log_density, slope = _log_student(squares, t.n, nu)
    for i in range(t.n):
        d_theta[at[i]] += (2 * slope + widening**-2) * (theta[at[i]] - mean[i]) / scale**2
    return log_density + 0.5 * squares / widening**2


@inner
def _bound(b: Any, ints: Array, floats: Array, theta: Array, work: Array) -> float:
    """Do what `Numeric.from_line` does, in place."""
    n, total = view(floats, b.numbers, 4), 0.0
    for i in range(b.n):
        value = work[b.values + i] = 1.0 / (n[3] + exp(-n[0] - n[1] * theta[ints[b.at + i]]))
        theta[ints[b.at + i]] = floats[b.floors + i] + value / n[2]
        total += log(value * (1.0 - n[3] * value) * n[1] / n[2])
    return total


@inner
def _bound_backward(b: Any, ints: Array, floats: Array, work: Array, d_theta: Array) -> None:
    n = view(floats, b.numbers, 4)
    for i in range(b.n):
        at, value = ints[b.at + i], work[b.values + i]
        slope = value * (1.0 - n[3] * value) / n[2]
        d_theta[at] = n[1] * (d_theta[at] * slope + 1.0 - 2 * n[3] * value)


@inner
def _static_forward(
    b: Any, ints: Array, floats: Array, x: Array, theta: Array, work: Array, back: Array
) -> float:
    n, n_coefficients, total = b.n, b.n_coefficients, 0.0
    shift, derivative = view(work, b.shift, n), view(back, b.shift, n)
    at, centre, m = view(ints, b.at, n), view(floats, b.centre, n), n - b.n_shrunk
    mean, precision = view(floats, b.mean, n), view(floats, b.precision, n)
    z, fixed = view(x, b.x + b.n_shrunk, m), view(shift, b.n_shrunk, m)
    root = view(floats, b.root, m * m)
    if b.dense:
        for i in range(m):
            fixed[i] = 0.0
        add_dots(root, m, z, fixed, True)
    else:
        for i in range(m):
            fixed[i] = root[i] * z[i]
    if b.n_shrunk:
        total += shrunk_kernel.forward(b, ints, floats, x, work)
    for i in range(n_coefficients):
        excess = centre[i] + shift[i] - mean[i]
        derivative[i] = -excess * precision[i]
        total += 0.5 * excess * derivative[i]
    for i in range(n_coefficients):
        theta[np.uint32(at[i])] = centre[i] + shift[i]
    for i in range(n_coefficients, n):
        found = constrain(
            centre[i] + shift[i],
            view(floats, b.prior + FORM_SIZE * (i - n_coefficients), FORM_SIZE),
        )
        theta[at[i]], work[b.slopes + i], log_density, derivative[i] = found
        total += log_density
    return total


@inner
def _static_backward(
    b: Any, ints: Array, floats: Array, work: Array, back: Array, d_theta: Array, grad: Array
) -> None:
    n, n_coefficients = b.n, b.n_coefficients
    at, derivative, m = view(ints, b.at, n), view(back, b.shift, n), n - b.n_shrunk
    for i in range(n_coefficients):
        derivative[i] += d_theta[np.uint32(at[i])]
    for i in range(n_coefficients, n):
        derivative[i] += d_theta[at[i]] * work[b.slopes + i]
    if b.n_shrunk:
        shrunk_kernel.backward(b, ints, floats, work, back, grad)
    d_z, d_fixed = view(grad, b.x + b.n_shrunk, m), view(derivative, b.n_shrunk, m)
    root = view(floats, b.root, m * m)
    if b.dense:
        for i in range(m):
            d_z[i] = 0.0
        add_rows(root, m, d_fixed, d_z, True)
    else:
        for i in range(m):
            d_z[i] = root[i] * d_fixed[i]


@kernel
def unwhiten(x: Array, ints: Array, floats: Array, theta: Array, work: Array, grad: Array) -> float:
    """Set ``theta``, anchored values still as residuals, and return the log-prior of ``x``."""
    root, total = headers(ints, 0, 1, ROOT)[0], 0.0
    statics = headers(ints, root.statics, root.n_statics, STATIC)
    back = view(work, root.n_work, root.n_work)
    scales = headers(ints, root.scales, root.n_scales, SCALES)
    for b in range(len(scales)):
        total += scales_kernel.forward(scales[b], ints, floats, x, theta, work, grad)
    for b in range(len(statics)):
        total += _static_forward(statics[b], ints, floats, x, theta, work, back)
    parts = headers(ints, root.parts, root.n_parts, PART)
    for b in range(len(parts)):
        header, code = headers(ints, parts[b].header, 1, PART)[0], int(floats[parts[b].code])
        total += call_forward(code, (header, ints, floats, x, theta, work, grad))
    for i in range(root.n_unknown):
        shift = floats[root.unknown_scale + i] * x[len(x) - root.n_unknown + i]
        theta[root.n_theta - root.n_unknown + i] = floats[root.unknown_centre + i] + shift
    return total


@kernel
def anchored_likelihood(
    theta: Array,
    ints: Array,
    floats: Array,
    work: Array,
    d_theta: Array,
    data_ints: Array,
    data_floats: Array,
) -> float:
    """Turn residuals in ``theta`` into values, and return the likelihood with that Jacobian."""
    root, total = headers(ints, 0, 1, ROOT)[0], 0.0
    anchors = headers(ints, root.anchors, root.n_anchors, ANCHOR)
    for i in range(len(anchors)):
        a = anchors[i]
        sd = theta[a.sigma]
        for j in range(a.n_shifts):
            sd *= exp(theta[ints[a.shifts + j]])
        work[a.residual], work[a.residual + 1] = theta[a.at], sd
        theta[a.at] *= sd
        total += log(sd)
        for j in range(a.width):
            theta[a.at] += floats[a.row + j] * theta[ints[a.coefficients + j]]
    bounded = headers(ints, root.bounded, root.n_bounded, BOUNDED)
    for i in range(len(bounded)):
        total += _bound(bounded[i], ints, floats, theta, work)
    total += log_likelihood(theta, data_ints, data_floats, work[2 * root.n_work :], d_theta)
    for i in range(len(bounded)):
        _bound_backward(bounded[i], ints, floats, work, d_theta)
    for i in range(len(anchors)):
        a = anchors[i]
        for j in range(a.width):
            d_theta[ints[a.coefficients + j]] += floats[a.row + j] * d_theta[a.at]
        d_theta[a.at] *= work[a.residual + 1]
        d_log_sd = work[a.residual] * d_theta[a.at] + 1.0
        d_theta[a.sigma] += d_log_sd / theta[a.sigma]
        for j in range(a.n_shifts):
            d_theta[ints[a.shifts + j]] += d_log_sd
    return total


@kernel
def log_density(
    x: Array,
    grad: Array,
    ints: Array,
    floats: Array,
    work: Array,
    data_ints: Array,
    data_floats: Array,
) -> float:
    """Return the log-posterior, up to a constant, and write its gradient to ``grad``.

    ``work`` holds the parameters, their gradient, the blocks' scratch and its adjoint, and
    last the likelihood's scratch.
    """
    root = headers(ints, 0, 1, ROOT)[0]
    theta, d_theta = view(work, 0, root.n_theta), view(work, root.n_theta, root.n_theta)
    work = view(work, 2 * root.n_theta, len(work) - 2 * root.n_theta)
    total = unwhiten(x, ints, floats, theta, work, grad)
    total += anchored_likelihood(theta, ints, floats, work, d_theta, data_ints, data_floats)
    tails = headers(ints, root.tails, root.n_tails, TAIL)
    for i in range(len(tails)):
        total += _heavy_tail(tails[i], ints, floats, theta, d_theta)

    back = view(work, root.n_work, root.n_work)
    scales = headers(ints, root.scales, root.n_scales, SCALES)
    for b in range(len(scales)):
        scales_kernel.clear(scales[b], back)
    parts = headers(ints, root.parts, root.n_parts, PART)
    for b in range(len(parts)):
        header, code = headers(ints, parts[b].header, 1, PART)[0], int(floats[parts[b].code + 1])
        call_backward(code, (header, ints, floats, x, theta, work, back, d_theta, grad))
    statics = headers(ints, root.statics, root.n_statics, STATIC)
    for b in range(len(statics)):
        _static_backward(statics[b], ints, floats, work, back, d_theta, grad)
    for b in range(len(scales)):
        scales_kernel.backward(scales[b], ints, work, back, grad)
    for i in range(root.n_unknown):
        derivative = d_theta[root.n_theta - root.n_unknown + i]
        grad[len(x) - root.n_unknown + i] = floats[root.unknown_scale + i] * derivative
    return total if np.isfinite(total) else -np.inf


@inner
def _stretch(stretch: Array, x: Array) -> None:
    """Apply what `fit_stretch` gave, in place. Its directions are orthogonal, so in any order."""
    for at in range(0, len(stretch) // 2, len(x)):
        u, v = view(stretch, at, len(x)), view(stretch, len(stretch) // 2 + at, len(x))
        along = 0.0
        for i in range(len(x)):
            along += u[i] * x[i]
        for i in range(len(x)):
            x[i] += along * v[i]


_DOUBLES = types.CPointer(types.double)


@callback(types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr))
def log_density_callback(size: int, x: Any, grad: Any, value: Any, data: Any) -> int:
    """Serve `log_density` to nutpie, with any stretch before it.

    ``data`` holds the scratch size, then addresses and sizes.
    """
    table, point, gradient = carray(data, 11, np.int64), carray(x, size), carray(grad, size)
    stretch = carray(at_address(table[9]), table[10], np.float64)
    if len(stretch):
        point = point.copy()
        _stretch(stretch, point)
    value[0] = log_density(
        point,
        gradient,
        carray(at_address(table[1]), table[2], np.int32),
        carray(at_address(table[3]), table[4], np.float64),
        np.empty(table[0]),
        carray(at_address(table[5]), table[6], np.int32),
        carray(at_address(table[7]), table[8], np.float64),
    )
    _stretch(stretch, gradient)
    finite = np.isfinite(value[0])
    for i in range(len(gradient)):
        finite &= np.isfinite(gradient[i])
    # A positive code makes nutpie reject the point and go on.
    return 0 if finite else 4


@callback(types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr))
def keep_callback(size: int, n_kept: int, x: Any, kept: Any, data: Any) -> int:
    """Tell nutpie to keep each draw as `log_density` takes it."""
    table = carray(data, 11, np.int64)
    for i in range(size):
        kept[i] = x[i]
    _stretch(carray(at_address(table[9]), table[10], np.float64), carray(kept, size))
    return 0
