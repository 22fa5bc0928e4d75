"""Special functions for kernels. Calls to the C library would stop a loop from vectorising."""

from math import factorial, inf, nan
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from bayesbn.jit import kernel
from bayesbn.priors import HALF_LOG_2PI

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this rounds to an integer, which is then in the low bits.
_ROUNDER = 1.5 * 2**52
_SQRT_HALF_BITS, _ONE_BITS, _ROUNDER_BITS = (
    np.array([0.5**0.5, 1, _ROUNDER]).view(np.int64).tolist()
)
_TINY = float(np.finfo(float).tiny)
# From here up, the asymptotic series of the gamma function are exact to rounding.
_ASYMPTOTIC = 8.0


def _economised(series: list[float], low: float, high: float, n_terms: int) -> tuple[float, ...]:
    """Give fewer coefficients than a power series needs for the same accuracy on an interval."""
    spread = Polynomial(series).convert([low, high], Chebyshev)
    return tuple(spread.truncate(n_terms).convert(kind=Polynomial).coef.tolist())


_EXP_SERIES = _economised([1 / factorial(k) for k in range(2, 18)], -0.35, 0.35, 10)
_LOG_SERIES = _economised([2 / k for k in range(3, 31, 2)], 0, 0.0295, 7)
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_STIRLING, _DIGAMMA = (
    _economised([b / divisor(2 * k) for k, b in enumerate(_BERNOULLI, 1)], 0, _ASYMPTOTIC**-2, 5)
    for divisor in (lambda n: n * (n - 1), lambda n: n)
)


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
    even = (((c[8] * square + c[6]) * square + c[4]) * square + c[2]) * square + c[0]
    odd = (((c[9] * square + c[7]) * square + c[5]) * square + c[3]) * square + c[1]
    result = (1.0 + (r + square * (odd * r + even))) * _from_bits((_bits(rounded) + 1023) << 52)
    return 0.0 if x < -708.0 else inf if x > 709.0 else result


@_scalar
def _log_of_normal(x: float) -> float:
    # The exponent stays biased, since AVX2 can neither shift nor convert a negative integer.
    biased = ((_bits(x) + (_ONE_BITS - _SQRT_HALF_BITS)) >> 52) & 0xFFF
    mantissa = _from_bits(_bits(x) + _ONE_BITS - (biased << 52))
    k = _from_bits(_ROUNDER_BITS | biased) - (_ROUNDER + 1023)
    f, c = (mantissa - 1.0) / (mantissa + 1.0), _LOG_SERIES
    square = f * f
    fourth = square * square
    even = ((c[6] * fourth + c[4]) * fourth + c[2]) * fourth + c[0]
    odd = (c[5] * fourth + c[3]) * fourth + c[1]
    return k * _LN2_HIGH + (2.0 * f + (f * square * (odd * square + even) + k * _LN2_LOW))


@_scalar
def log(x: float) -> float:
    """Give the natural logarithm to within two units in the last place, of 0 for a subnormal."""
    result = _log_of_normal(x)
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
    raised, product, _ = _raised(x)
    inverse, c = 1.0 / raised, _STIRLING
    r = inverse * inverse
    series = c[0] + r * (c[1] + r * (c[2] + r * (c[3] + r * c[4])))
    result = (raised - 0.5) * _log_of_normal(raised) - raised + HALF_LOG_2PI + series * inverse
    return inf if x < _TINY else result - _log_of_normal(product)


@_scalar
def digamma(x: float) -> float:
    """Give the derivative of `gammaln`."""
    raised, product, slope = _raised(x)
    inverse, c = 1.0 / raised, _DIGAMMA
    r = inverse * inverse
    series = c[0] + r * (c[1] + r * (c[2] + r * (c[3] + r * c[4])))
    return _log_of_normal(raised) - 0.5 * inverse - r * series - slope / product
