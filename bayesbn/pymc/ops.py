"""The compiled kernels as PyTensor operations, each with its gradient."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bayesbn.arrays import Array
from bayesbn.engine.likelihood_kernel import evaluate
from bayesbn.inference.circuit.gradient import root_logs, root_logs_backward
from bayesbn.jit import source_stamp
from bayesbn.terms.correlation import factors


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

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == j == 0 for j in range(len(node.outputs))] for i in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        gradient = self.gradient(inputs, outputs, cotangents[0])
        return [gradient, *(disconnected_type() for _ in inputs[1:])]

    def gradient(self, inputs: Any, outputs: Any, cotangent: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} is a gradient, and has none itself.")


class LogLikelihood(_Kernel):
    """The whole log-likelihood of the packed parameters, with its gradient as a second output."""

    output_ranks = (0, 1)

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


@register_funcify_default_op_cache_key(_Kernel)
def _compile(op: _Kernel, node: Apply, **kwargs: Any) -> tuple[Any, int]:
    # PyTensor's disk cache does not look at a kernel's code, only at this number.
    return numba_njit(op.compute), int(source_stamp(__name__), 16)
