"""The unconstrained scale on which positive parameters are sampled.

That is the logarithm or, for a prior with a light tail, the inverse of softplus. On the log scale
such a tail is so steep that it makes NUTS diverge. Softplus is stretched to the mean of a wide
gamma prior, so that the values below that, as of a Student-t's ``nu``, are still logged.
"""

from collections.abc import Sequence
from math import cosh, exp, log, log1p, sinh, tanh

import numpy as np

from bayesbn import priors
from bayesbn.arrays import Array
from bayesbn.jit import kernel
from bayesbn.priors import Form, Positive

FORM_SIZE = len(Form._fields)

log_positive = kernel(priors.log_positive)


def are_logged(chosen: Sequence[Positive]) -> Array:
    """Tell which parameters are sampled as their logarithms."""
    return np.array([_is_logged.py_func(prior.form) for prior in chosen], bool)


def unconstrain(values: Array, chosen: Sequence[Positive]) -> tuple[Array, Array]:
    """Invert `constrain` for values whose last axis has some priors; give its derivative too."""
    logged, unit = are_logged(chosen), np.array([_unit.py_func(prior.form) for prior in chosen])
    bend = -np.expm1(-values / unit)
    raw = np.where(logged, np.log(values), values / unit + np.log(bend))
    return raw, np.where(logged, values, unit * bend)


@kernel
def _is_logged(form: Array) -> bool:
    return form[2] == 0 and form[3] == 0


@kernel
def _unit(form: Array) -> float:
    return max(form[1] / form[2], 1.0) if form[2] > 0 else 1.0


@kernel
def constrain(raw: float, form: Array) -> tuple[float, float, float, float]:
    """Give the value, its derivative, the log-density of ``raw`` and that one's derivative."""
    if _is_logged(form):
        value = exp(raw)
        log_density, derivative, _ = log_positive(value, raw, form)
        return value, value, log_density, derivative
    small = exp(-abs(raw))
    bend, slope = log1p(small), (1.0 if raw > 0 else small) / (1.0 + small)
    unit = _unit(form)
    value = unit * (max(raw, 0.0) + bend)
    log_value = log(value)
    log_density, derivative, _ = log_positive(value, log_value, form)
    log_density += min(raw, 0.0) - bend - log_value + log(unit)
    return value, unit * slope, log_density, (derivative - 1.0) * unit * slope / value + 1.0 - slope


@kernel
def stretch(
    raw: float, size: float, straight: float, form: Array
) -> tuple[float, float, float, float]:
    """Do what `constrain` does, for an sd of about a known size whose posterior may reach zero.

    On the log scale such a posterior has a long tail and a steep wall. This scale is straight from
    about ``size / straight`` to ``size``, and logarithmic on either side.
    """
    small = exp(-abs(raw))
    rise, angle = (
        (1.0 if raw > 0 else small) / (1.0 + small),
        (max(raw, 0.0) + log1p(small)) / straight,
    )
    value, slope = size * sinh(angle), size * cosh(angle) * rise / straight
    log_density, derivative, _ = log_positive(value, log(value), form)
    derivative = (derivative - 1.0) * slope / value + tanh(angle) * rise / straight + 1.0 - rise
    return value, slope, log_density + log(slope / value), derivative


def unstretch(values: Array, stretches: Array) -> Array:
    """Invert `stretch`, given its (value, 2) arguments."""
    bent = np.arcsinh(values / stretches[:, 0]) * stretches[:, 1]
    return bent + np.log(-np.expm1(-bent))
