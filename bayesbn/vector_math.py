"""``exp`` and ``log`` for kernels. Calls to the C library would stop a loop from vectorising."""

from math import factorial, inf, nan
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from bayesbn.jit import kernel

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Adding this rounds to an integer, which is then in the low bits.
_ROUNDER = 1.5 * 2**52
_EXP_SERIES = tuple(1 / factorial(k) for k in range(13, -1, -1))
_LOG_SERIES = tuple(2 / k for k in range(21, 0, -2))
_SQRT_HALF_BITS = int(np.array(0.5**0.5).view(np.int64))
_TINY = float(np.finfo(float).tiny)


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
