"""Random variables whose draws and log-density are written separately."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.logprob.transform_value import TransformedValue
from pymc.logprob.transforms import Transform

from bayesbn.families.response import Tensor


class Law:
    """A distribution. Its methods take, after any value, the tensors that it depends on.

    Attributes
    ----------
    label
        What PyMC prints and draws as its name.
    by_row
        Whether its log-density has a term for each entry, and not just one in all.
    shape
        That of a draw, if it is not that of the noise.
    """

    label: str
    by_row = False
    shape: tuple[int, ...] | None = None

    def noise(self, *inputs: Tensor) -> Tensor:
        """Give the unnamed random variable that its draws are made from."""
        raise NotImplementedError

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Turn that into a draw."""
        return noise.copy()

    def start(self, shape: Any) -> Tensor:
        """Give the noise at which a sampler starts."""
        return pt.zeros(shape)

    def logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-density."""
        raise NotImplementedError

    def variable(self, *inputs: Tensor) -> Tensor:
        """Give a random variable with this law, outside any model."""
        outer = [*inputs, self.noise(*inputs)]
        *inner, noise = (variable.type() for variable in outer)
        draw = self.backward(noise, *inner)
        draw = pt.specify_shape(draw, self.shape or noise.type.shape)
        op = _Variable([*inner, noise], [draw], ndim_supp=0 if self.by_row else draw.ndim)
        op.law, op._print_name = self, (self.label, rf"\operatorname{{{self.label}}}")
        return op(*outer)

    def add(self, name: str, *inputs: Tensor, dims: Any = None) -> Tensor:
        """Add a free variable with this law to the current model."""
        transform, model = self if isinstance(self, Transform) else None, pm.modelcontext(None)
        return model.register_rv(
            self.variable(*inputs), name, dims=dims, default_transform=transform
        )


def observe(name: str, variable: Tensor, rows: Tensor, dim: str = "row") -> Tensor:
    """Add an observed variable to the current model. ``observed=`` would narrow its integers."""
    model, variable.name = pm.modelcontext(None), name
    model.create_value_var(variable, default_transform=None, transform=None, value_var=rows)
    model.add_named_variable(variable, (dim,))
    model.observed_RVs.append(variable)
    return variable


class Mapped(Law, Transform):
    """A one-to-one map of standardised noise. The variable is the result; NUTS sees the noise."""

    name = "standard"

    def log_noise(self, noise: Tensor) -> Tensor:
        """Give the log-density of the noise."""
        raise NotImplementedError

    def logp(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-density, by a change of variables."""
        # Where the sampler's own value is at hand, there is no need to map it there and back.
        if value.owner and isinstance(value.owner.op, TransformedValue):
            noise = value.owner.inputs[1]
            if getattr(noise.tag, "transform", None) is self:
                return self.log_noise(noise) - self.log_jac_det(noise, *inputs)
        noise = self.forward(value, *inputs)
        logp = self.log_noise(noise) - self.log_jac_det(noise, *inputs)
        return pt.switch(pt.isnan(logp), -np.inf, logp)


class _Variable(SymbolicRandomVariable):
    """The operation of a law's variable. Its last input is the noise."""

    law: Law

    def dist_params(self, node: Any) -> Any:
        return node.inputs[:-1]


@_logprob.register(_Variable)
def _logp(op: _Variable, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    return op.law.logp(values[0], *inputs[:-1])


@_support_point.register(_Variable)
def _start(op: _Variable, variable: Tensor, *inputs: Tensor) -> Tensor:
    return op.law.backward(op.law.start(inputs[-1].shape), *inputs[:-1])
