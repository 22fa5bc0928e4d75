"""The functions of a family that gives only its PyMC distribution."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.special

from bayesbn.arrays import Array
from bayesbn.errors import ModelError

# A PyTensor function keeps its arguments in itself, so only one thread may be inside.
_LOCK = threading.RLock()


class Derived:
    """A distribution's log-density, cdf, mean and draws, each as a function of NumPy arrays."""

    def __init__(self, name: str, names: Sequence[str], make: Callable[..., Any]) -> None:
        import pytensor.tensor as pt

        self._name, self._inputs = name, {key: pt.dscalar(key) for key in names}
        self._make = make
        try:
            self._variable = make(**self._inputs)
            self._value = pt.scalar(dtype=self._variable.dtype)
        except (AttributeError, TypeError, ValueError) as error:
            raise ModelError(
                f"The distribution of family {name!r} does not give a PyMC variable for the "
                f"parameters {', '.join(names)}: {error}"
            ) from error

    @cached_property
    def log_density(self) -> Callable[..., Any]:
        """PyMC's formula, replayed in NumPy's functions so that a kernel can be made of it."""
        import pymc as pm

        output = pm.logp(self._variable, self._value)

        def evaluate(value: Any, **parameters: Any) -> Any:
            known = {self._inputs[key]: given for key, given in parameters.items()}
            return _replay(self._name, output, known | {self._value: value})

        return evaluate

    @cached_property
    def cdf(self) -> Callable[..., Array] | None:
        """The cumulative distribution function, if PyMC has it."""
        import pymc as pm
        import pytensor.tensor as pt

        value = pt.dvector()
        return self._compiled(lambda variable: pt.exp(pm.logcdf(variable, value)), value)

    @cached_property
    def mean(self) -> Callable[..., Array] | None:
        """The mean, if there is one and PyMC has it."""
        from pymc.distributions.moments.means import mean

        return self._compiled(mean)

    @cached_property
    def draw(self) -> Callable[..., Array]:
        """Random values."""
        import pytensor.tensor as pt
        from pymc.pytensorf import compile, find_rng_nodes, reseed_rngs

        inputs = {key: pt.dvector(key) for key in self._inputs}
        variable = self._make(**inputs)
        function = _flat(compile(list(inputs.values()), variable, mode="FAST_COMPILE"))

        def draw(rng: np.random.Generator, **parameters: Array) -> Array:
            with _LOCK:
                reseed_rngs(find_rng_nodes([variable]), int(rng.integers(2**63)))
                return function(*(parameters[key] for key in inputs))

        return draw

    def _compiled(self, build: Callable[[Any], Any], *first: Any) -> Callable[..., Array] | None:
        import pytensor
        import pytensor.tensor as pt
        from pymc.exceptions import UndefinedMomentException

        inputs = {key: pt.dvector(key) for key in self._inputs}
        try:
            output = build(self._make(**inputs))
        except (NotImplementedError, UndefinedMomentException):
            return None
        function = pytensor.function(
            [*first, *inputs.values()], output, mode="FAST_COMPILE", on_unused_input="ignore"
        )
        return lambda *value, **parameters: _flat(function)(*value, *map(parameters.get, inputs))


def _flat(function: Callable[..., Array]) -> Callable[..., Array]:
    def call(*arguments: Any) -> Array:
        arrays = np.broadcast_arrays(*arguments)
        with _LOCK:
            return function(*(np.ravel(a).astype(float) for a in arrays)).reshape(arrays[0].shape)

    return call


def _replay(name: str, variable: Any, known: dict[Any, Any]) -> Any:
    """Evaluate a graph of scalars. A short vector, as of a mixture's components, is a list."""
    if variable not in known:
        known[variable] = _step(name, variable, known)
    return known[variable]


def _step(name: str, variable: Any, known: dict[Any, Any]) -> Any:
    if variable.owner is None:
        return np.asarray(variable.data).tolist()
    op, inputs = variable.owner.op, variable.owner.inputs
    kind = type(op := getattr(op, "scalar_op", op)).__name__
    # The links keep every parameter valid, and broadcasting is left to NumPy.
    if kind in ("CheckParameterValue", "Alloc", "DimShuffle", "Cast", "Identity", "Second"):
        return _replay(name, inputs[kind == "Second"], known)
    arguments = [_replay(name, given, known) for given in inputs]
    if kind == "MakeVector":
        return arguments
    if kind == "LogSumExp":
        return reduce(np.logaddexp, arguments[0])
    function = _function(name, kind, op)
    if width := max((len(a) for a in arguments if isinstance(a, list)), default=0):
        rows = (a * (width // len(a)) if isinstance(a, list) else [a] * width for a in arguments)
        return list(map(function, *rows))
    return function(*arguments)


_SPECIAL_CASES: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: reduce(np.add, terms),
    "Mul": lambda *factors: reduce(np.multiply, factors),
    "Softplus": lambda x: np.logaddexp(0.0, x),
    "Log1mexp": lambda x: np.log(-np.expm1(x)),
    "Pow": np.float_power,
}


def _function(name: str, kind: str, op: Any) -> Callable[..., Any]:
    if kind in _SPECIAL_CASES:
        return _SPECIAL_CASES[kind]
    if not getattr(op, "nfunc_spec", None):
        raise ModelError(
            f"PyMC's log-density for the family {name!r} uses {kind}, which cannot be compiled. "
            "Give the family a log_density of its own."
        )
    module, _, function = op.nfunc_spec[0].rpartition(".")
    return getattr(scipy.special if module == "scipy.special" else np, function)
