"""The compiled kernels as PyTensor operations, each with its gradient."""

from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import (
    get_numba_type,
    numba_njit,
    register_funcify_default_op_cache_key,
)

from bayesbn.arrays import Array
from bayesbn.engine.likelihood_kernel import evaluate
from bayesbn.families.binding import response_of
from bayesbn.inference.circuit.gradient import root_logs, root_logs_backward
from bayesbn.jit import by_name, kernel, source_stamp
from bayesbn.terms.correlation import factors

_NO_HESSIAN = (
    "This model has no second derivatives. Those need to_pymc(..., by_node=True), and data in "
    "which no missing state or count is summed out."
)


class _Kernel(Op):
    """A function of one float vector, whose other inputs are data."""

    __props__ = ()
    output_ranks: tuple[int, ...] = (1,)

    @staticmethod
    def compute(*inputs: Any) -> Any:
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        outputs = [pt.tensor(dtype="float64", shape=(None,) * rank) for rank in self.output_ranks]
        return Apply(self, [pt.as_tensor_variable(value) for value in inputs], outputs)

    def perform(self, node: Apply, inputs: Any, storage: Any) -> None:
        results = self.compute(*inputs)
        for cell, result in zip(storage, results if len(storage) > 1 else [results], strict=True):
            cell[0] = result

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        # Any later output is itself a gradient.
        if not all(isinstance(other.type, DisconnectedType) for other in cotangents[1:]):
            raise NotImplementedError(_NO_HESSIAN)
        data = (grad_undefined(self, i, inputs[i]) for i in range(1, len(inputs)))
        return [self.gradient(inputs, outputs, cotangents[0]), *data]

    def gradient(self, inputs: Any, outputs: Any, cotangent: Any) -> Any:
        raise NotImplementedError(_NO_HESSIAN)


class LogLikelihood(_Kernel):
    """The whole log-likelihood of the packed parameters, with its gradient as a second output.

    ``responses`` holds arguments of `response_of`, each with its number of varying auxiliaries. The
    kernel calls their compiled families, so a process that unpickles it compiles those too.
    """

    output_ranks = (0, 1)

    def __init__(self, responses: Collection[tuple[Any, ...]]) -> None:
        self._responses = responses
        for arguments, n_varying in responses:
            response: Any = response_of(*arguments).varying(n_varying)
            _ = response.kernel, response.prepares and response.prepared_kernel

    def __reduce__(self) -> tuple[Any, ...]:
        return LogLikelihood, (self._responses,)

    @staticmethod
    def compute(theta: Array, ints: Array, floats: Array) -> tuple[Array, Array]:
        """Run the kernel."""
        flat = np.ascontiguousarray(ints), np.ascontiguousarray(floats)
        value, grad = evaluate(theta.copy(), flat[0], flat[1])
        return np.asarray(value), grad

    def gradient(self, inputs: Any, outputs: Any, cotangent: Any) -> Any:
        """Scale the second output."""
        return cotangent * outputs[1]


class SumOut(_Kernel):
    """The logs of a circuit's roots, from the logs of its leaves."""

    @staticmethod
    def compute(leaves: Array, terms: Array, roots: Array) -> Array:
        """Run the kernel."""
        return root_logs(leaves.copy(), terms.copy(), roots.copy())

    def gradient(self, inputs: Any, outputs: Any, cotangent: Any) -> Any:
        """Sweep backwards."""
        return _SumOutGradient()(*inputs, cotangent)


class _SumOutGradient(_Kernel):
    @staticmethod
    def compute(leaves: Array, terms: Array, roots: Array, weights: Array) -> Array:
        return root_logs_backward(leaves.copy(), terms.copy(), roots.copy(), weights.copy())


class CorrelationFactors(_Kernel):
    """Cholesky factors, end to end, from partial correlations. ``blank`` gives their size."""

    @staticmethod
    def compute(partial: Array, first: Array, blank: Array) -> Array:
        """Run the kernel."""
        return factors(partial.copy(), first.copy(), blank.copy(), np.bool_(False))

    def gradient(self, inputs: Any, outputs: Any, cotangent: Any) -> Any:
        """Undo the rotations."""
        return _CorrelationFactorsGradient()(inputs[0], inputs[1], cotangent)


class _CorrelationFactorsGradient(_Kernel):
    @staticmethod
    def compute(partial: Array, first: Array, derivative: Array) -> Array:
        return factors(partial.copy(), first.copy(), derivative.copy(), np.bool_(True))


_compiled = cache(kernel)


@register_funcify_default_op_cache_key(_Kernel)
def _compile(op: _Kernel, node: Apply, **kwargs: Any) -> tuple[Any, int]:
    call = by_name(_compiled(op.compute), tuple(get_numba_type(own.type) for own in node.inputs))

    def compute(*inputs: Array) -> Any:
        return call(inputs)

    # PyTensor's disk cache does not look at a kernel's code, only at this number.
    return numba_njit(compute), int(source_stamp(__name__), 16)
