"""The unconstrained scale on which positive parameters are sampled.

That is the logarithm or, for a prior with a light tail, the inverse of softplus. On the log scale
such a tail is so steep that it makes NUTS diverge.
"""

from collections.abc import Sequence
from math import exp, log, log1p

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
    logged, bend = are_logged(chosen), -np.expm1(-values)
    return np.where(logged, np.log(values), values + np.log(bend)), np.where(logged, values, bend)


@kernel
def _is_logged(form: Array) -> bool:
    return form[2] == 0 and form[3] == 0


@kernel
def constrain(raw: float, form: Array) -> tuple[float, float, float, float]:
    """Give the value, its derivative, the log-density of ``raw`` and that one's derivative."""
    if _is_logged(form):
        value = exp(raw)
        log_density, derivative, _ = log_positive(value, raw, form)
        return value, value, log_density, derivative
    small = exp(-abs(raw))
    bend, slope = log1p(small), (1.0 if raw > 0 else small) / (1.0 + small)
    value = max(raw, 0.0) + bend
    log_value = log(value)
    log_density, derivative, _ = log_positive(value, log_value, form)
    log_density += min(raw, 0.0) - bend - log_value
    return value, slope, log_density, (derivative - 1.0) * slope / value + 1.0 - slope
