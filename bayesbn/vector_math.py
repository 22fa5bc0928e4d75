"""Special functions for kernels. Calls to the C library would stop a loop from vectorising."""

from math import factorial, inf, nan
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from bayesbn.jit import kernel
from bayesbn.priors import HALF_LOG_2PI

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this rounds to an integer, which is then in the low bits.
_ROUNDER = 1.5 * 2**52
_EXP_SERIES = tuple(1 / factorial(k) for k in range(13, -1, -1))
_LOG_SERIES = tuple(2 / k for k in range(21, 0, -2))
_SQRT_HALF_BITS = int(np.array(0.5**0.5).view(np.int64))
_TINY = float(np.finfo(float).tiny)
# From here up, the asymptotic series of the gamma function are exact to rounding.
_ASYMPTOTIC = 8.0


def _cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def _bits(typing: Any, value: Any) -> Any:
    return types.int64(types.float64), _cast


@intrinsic
def _from_bits(typing: Any, value: Any) -> Any:
    return types.float64(types.int64), _cast


def _scalar(function: Any) -> Any:
    # Reordering would undo the rounding trick and the two-part logarithm of 2.
    return kernel(function, fastmath={"contract"}, forceinline=True)


@_scalar
def exp(x: float) -> float:
    """Give ``e ** x`` to within two units in the last place, and 0 below ``e ** -708``."""
    rounded = x * 1.4426950408889634 + _ROUNDER
    k = rounded - _ROUNDER
    r, c = x - k * _LN2_HIGH - k * _LN2_LOW, _EXP_SERIES
    square = r * r
    odd = (
        ((((c[0] * square + c[2]) * square + c[4]) * square + c[6]) * square + c[8]) * square
        + c[10]
    ) * square + c[12]
    even = (
        ((((c[1] * square + c[3]) * square + c[5]) * square + c[7]) * square + c[9]) * square
        + c[11]
    ) * square
    result = (1.0 + (odd * r + even)) * _from_bits((_bits(rounded) + 1023) << 52)
    return 0.0 if x < -708.0 else inf if x > 709.0 else result


@_scalar
def log(x: float) -> float:
    """Give the natural logarithm to within two units in the last place, of 0 for a subnormal."""
    exponent = (_bits(x) - _SQRT_HALF_BITS) >> 52
    mantissa = _from_bits(_bits(x) - (exponent << 52))
    f, c = (mantissa - 1.0) / (mantissa + 1.0), _LOG_SERIES
    square = f * f
    fourth = square * square
    high = ((((c[0] * fourth + c[2]) * fourth + c[4]) * fourth + c[6]) * fourth + c[8]) * fourth
    low = ((((c[1] * fourth + c[3]) * fourth + c[5]) * fourth + c[7]) * fourth + c[9]) * square
    k = float(np.int32(exponent))
    result = k * _LN2_HIGH + (2.0 * f + (f * (high + low) + k * _LN2_LOW))
    return result if (x >= _TINY) & (x < inf) else x if x == inf else -inf if x >= 0.0 else nan


@_scalar
def log1p(x: float) -> float:
    """Give ``log(1 + x)``, also for tiny ``x``."""
    rounded = 1.0 + x
    return x if (rounded == 1.0) | (x == inf) else log(rounded) * (x / (rounded - 1.0))


@_scalar
def add_logs(a: float, b: float) -> float:
    """Give ``log(exp(a) + exp(b))``, also when both are minus infinity."""
    top = max(a, b)
    return top if top == -inf else top + log1p(exp(-abs(a - b)))


@_scalar
def _raised(x: float) -> tuple[float, float, float]:
    """Step up to the series' range; give also the product of the values passed, and its slope."""
    low = min(x, _ASYMPTOTIC)
    # The eight values pair up, first with last, into u, u + 6, u + 10 and u + 12.
    u = low * (low + 7.0)
    product = u * (u + 6.0) * ((u + 10.0) * (u + 12.0))
    slope = (2.0 * low + 7.0) * ((4.0 * u + 84.0) * (u * u) + (504.0 * u + 720.0))
    return (x + _ASYMPTOTIC, product, slope) if x < _ASYMPTOTIC else (x, 1.0, 0.0)


@_scalar
def gammaln(x: float) -> float:
    """Give the log of the gamma function of a positive number, by Stirling's series."""
    x, product, _ = _raised(x)
    inverse = 1.0 / x
    r = inverse * inverse
    last = 1 / 1188 - r * (691 / 360360 - r * (1 / 156))
    series = 1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r * last)))
    return (x - 0.5) * log(x) - x + HALF_LOG_2PI + series * inverse - log(product)


@_scalar
def digamma(x: float) -> float:
    """Give the derivative of `gammaln`."""
    x, product, slope = _raised(x)
    inverse = 1.0 / x
    r = inverse * inverse
    last = 1 / 132 - r * (691 / 32760 - r * (1 / 12))
    series = 1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r * last)))
    return log(x) - 0.5 * inverse - r * series - slope / product
