"""Recording a formula that is written with NumPy, and differentiating it.

PyTensor could do this, but importing it takes longer than most fits do.
"""

import math
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from bayesbn.errors import ModelError


class Symbol(NDArrayOperatorsMixin):
    """An input or a step of a formula. NumPy's functions give new steps, each made only once.

    Attributes
    ----------
    operation, arguments
        An input's name and nothing, or a key of `OPERATIONS` and symbols or numbers.
    inputs
        The names of the inputs that it depends on.
    """

    def __init__(self, steps: dict[Any, "Symbol"], operation: str, *arguments: Any) -> None:
        self.steps, self.operation, self.arguments = steps, operation, arguments
        self.name = f"s{len(steps)}"
        used = [a.inputs for a in arguments if isinstance(a, Symbol)]
        self.inputs: frozenset[str] = frozenset().union(*used) or frozenset([operation])
        steps[operation, *map(text, arguments)] = self

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Any:
        return self._apply(ufunc.__name__ if method == "__call__" else method, arguments)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return self._apply(function.__name__, arguments)

    def __bool__(self) -> bool:
        raise ModelError("A log-density cannot branch with `if`. Use numpy.where.")

    def __float__(self) -> float:
        raise ModelError("A log-density must use NumPy's and SciPy's functions, not math's.")

    def _apply(self, operation: str, arguments: Any) -> Any:
        arguments = [a if isinstance(a, Symbol) else float(a) for a in arguments]
        if operation in _REWRITES:
            return _REWRITES[operation](*arguments)
        if operation not in OPERATIONS:
            raise ModelError(
                f"A log-density cannot use {operation}. Give the Family a log_density that uses "
                f"only {', '.join(sorted({*OPERATIONS, *_REWRITES}))}."
            )
        if (simpler := _simplified(operation, *arguments)) is not None:
            return simpler
        key = (operation, *map(text, arguments))
        return self.steps[key] if key in self.steps else Symbol(self.steps, operation, *arguments)


def text(value: Any) -> str:
    """Write a symbol or a number as source code."""
    return value.name if isinstance(value, Symbol) else f"({float(value)!r})"


def _is(value: Any, number: float) -> bool:
    return not isinstance(value, Symbol) and value == number


def _simplified(operation: str, a: Any, b: Any = None, c: Any = None) -> Any:
    """Drop the zeros and ones that derivatives are full of, and logs of exponentials."""
    match operation:
        case "multiply" if _is(a, 0) or _is(b, 0):
            return 0.0
        case "multiply" | "add" if _is(a, neutral := float(operation == "multiply")) or _is(
            b, neutral
        ):
            return b if _is(a, neutral) else a
        case "log" if a.operation == "exp":
            return a.arguments[0]
        case "where" if not isinstance(a, Symbol) or text(b) == text(c):
            return b if isinstance(a, Symbol) or a else c
    return None


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Symbol) or exponent not in (-4, -3, -2, -1, 1, 2, 3, 4):
        return np.sqrt(base) if _is(exponent, 0.5) else np.exp(exponent * np.log(base))
    return reduce(np.multiply, [base if exponent > 0 else 1 / base] * abs(int(exponent)))


def _xlogy(a: Any, b: Any) -> Any:
    # The log of an exponential is its argument, which is finite.
    finite = isinstance(b, Symbol) and b.operation == "exp"
    return a * np.log(b) if finite else np.where(a == 0, 0.0, a * np.log(b))


def _log_ndtr(z: Any) -> Any:
    r = 1 / (z * z)
    series = np.log1p(-r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r))))
    far = series - 0.5 * z * z - np.log(-z * math.sqrt(2 * math.pi))
    return np.where(z > -25, np.log(0.5 * special.erfc(-z / math.sqrt(2))), far)


def _shares(total: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Give the slopes of ``logaddexp``, from the one exponential that it takes itself."""
    ratio = np.exp(-abs(a - b))
    larger = 1 / (1 + ratio)
    return np.where(a > b, larger, ratio * larger), np.where(a > b, ratio * larger, larger)


class Operation(NamedTuple):
    """Source code with a place for each argument, and from the result and those, the partials."""

    source: str
    partials: Callable[..., tuple[Any, ...]] = lambda *_: ()


_ERF_SLOPE = 2 / math.sqrt(math.pi)
OPERATIONS = {
    "add": Operation("{} + {}", lambda r, a, b: (1.0, 1.0)),
    "multiply": Operation("{} * {}", lambda r, a, b: (b, a)),
    "reciprocal": Operation("1.0 / {}", lambda r, a: (-(r * r),)),
    "sqrt": Operation("math.sqrt({})", lambda r, a: (0.5 / r,)),
    "exp": Operation("exp({})", lambda r, a: (r,)),
    "expm1": Operation("math.expm1({})", lambda r, a: (r + 1,)),
    "log": Operation("log({})", lambda r, a: (1 / a,)),
    "log1p": Operation("log1p({})", lambda r, a: (1 / (1 + a),)),
    "logaddexp": Operation("add_logs({}, {})", _shares),
    "expit": Operation("1.0 / (1.0 + exp(-{}))", lambda r, a: (r * (1 - r),)),
    "gammaln": Operation("gammaln({})", lambda r, a: (special.psi(a),)),
    "psi": Operation("digamma({})", lambda r, a: (np.nan,)),
    "erf": Operation("math.erf({})", lambda r, a: (_ERF_SLOPE * np.exp(-a * a),)),
    "erfc": Operation("math.erfc({})", lambda r, a: (-_ERF_SLOPE * np.exp(-a * a),)),
    "absolute": Operation("abs({})", lambda r, a: (np.sign(a),)),
    "rint": Operation("np.rint({})"),
    "where": Operation("{1} if {0} else {2}"),
    "greater": Operation("{} > {}"),
    "greater_equal": Operation("{} >= {}"),
    "equal": Operation("{} == {}"),
    "not_equal": Operation("{} != {}"),
}
_REWRITES: dict[str, Callable[..., Any]] = {
    "negative": lambda a: -1.0 * a,
    "subtract": lambda a, b: a + -b,
    "divide": lambda a, b: a * np.reciprocal(b),
    "square": lambda a: a * a,
    "power": _power,
    "float_power": _power,
    "maximum": lambda a, b: np.where(a > b, a, b),
    "minimum": lambda a, b: np.where(a > b, b, a),
    "sign": lambda a: np.where(a > 0, 1.0, np.where(a < 0, -1.0, 0.0)),
    "tanh": lambda a: 2 * special.expit(2 * a) - 1,
    "log_expit": lambda a: -np.logaddexp(0.0, -a),
    "log_ndtr": _log_ndtr,
    "betaln": lambda a, b: special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b),
    "xlogy": _xlogy,
    "less": lambda a, b: np.greater(b, a),
    "less_equal": lambda a, b: np.greater_equal(b, a),
    "isinf": lambda a: abs(a) == np.inf,
    "isnan": lambda a: a != a,
    "bitwise_and": lambda a, b: np.where(a, b, 0.0),
    "bitwise_or": lambda a, b: np.where(a, 1.0, b),
    "invert": lambda a: np.where(a, 0.0, 1.0),
}


def derivative(result: Any, of: Symbol) -> Any:
    """Give the derivative of a step in an input, as more steps.

    It is carried forwards, so that a branch which is not taken cannot spoil it with a NaN.
    """
    found: dict[str, Any] = {of.name: 1.0}
    for step in list(of.steps.values()):
        if step.arguments and of.operation in step.inputs:
            slopes = [found.get(text(argument), 0.0) for argument in step.arguments]
            if step.operation == "where":
                found[step.name] = np.where(step.arguments[0], *slopes[1:])
            else:
                partials = OPERATIONS[step.operation].partials(step, *step.arguments)
                found[step.name] = sum((p * s for p, s in zip(partials, slopes, strict=False)), 0.0)
        if step is result:
            break
    return found.get(text(result), 0.0)


def needed(results: list[Any], ready: Collection[str] = ()) -> list[Symbol]:
    """List the steps that some results use, in order, but not what the ``ready`` ones use."""
    symbols = [result for result in results if isinstance(result, Symbol)]
    wanted, steps = {symbol.name for symbol in symbols}, []
    for step in reversed(symbols[0].steps.values()) if symbols else ():
        if step.name in wanted:
            wanted.update(() if step.name in ready else map(text, step.arguments))
            steps.append(step)
    return steps[::-1]


def evaluate(results: list[Symbol], inputs: Mapping[str, Any]) -> list[Any]:
    """Compute some steps with NumPy, from arrays or numbers for the inputs."""
    found: dict[str, Any] = {}
    for step in needed(results):
        if step.arguments:
            function = getattr(np, step.operation, None) or getattr(special, step.operation)
            found[step.name] = function(*(1.0 * found.get(text(a), a) for a in step.arguments))
        else:
            found[step.name] = inputs[step.operation]
    return [found[result.name] for result in results]
