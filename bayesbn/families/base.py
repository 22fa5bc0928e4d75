"""What every family provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from bayesbn.arrays import Array, choose
from bayesbn.spec.labels import Label

type Tensor = Any


@dataclass(frozen=True)
class Maths:
    """The array functions that the families are written in, from NumPy or from PyTensor."""

    xp: Any
    softplus: Callable[[Tensor], Tensor]
    log_softmax: Callable[[Tensor], Tensor]


def length(array: Tensor) -> int:
    """Give the first axis's length, which for a symbolic tensor is part of its type."""
    return (array.type if hasattr(array, "type") else array).shape[0]


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(axis=0)
    return shifted - np.log(np.exp(shifted).sum(axis=0))


NUMPY = Maths(np, _softplus, _log_softmax)


@cache
def contrasts(n_states: int) -> Array:
    """Give sum-to-zero contrasts, shaped (state, contrast).

    The columns are orthogonal and equally long, so independent coefficients with sd ``s``
    give every difference between two states the sd ``s``, whatever the states' order.
    """
    matrix = np.zeros((n_states, n_states - 1))
    for k in range(1, n_states):
        matrix[:k, k - 1], matrix[k, k - 1] = -1, k
        matrix[:, k - 1] /= np.sqrt(2 * k * (k + 1))
    matrix.flags.writeable = False
    return matrix


def differences(n_states: int) -> Array:
    """Give the matrix that turns contrasts into each later state's difference from the first."""
    return contrasts(n_states)[1:] - contrasts(n_states)[0]


class Family:
    """A node's distribution, given its linear predictors and its positive auxiliary parameters.

    Predictors, auxiliaries and states run along the first axis of every array; the other axes
    broadcast. Each family's module also holds the compiled ``forward`` and ``backward`` pair
    that gives the sampler this density's gradient.

    Attributes
    ----------
    name
        The name that ``Node(family=...)`` takes.
    code
        The number by which the compiled likelihood knows it.
    discrete
        Whether a missing value can be summed out.
    symmetric
        Whether reordering the states leaves the model as it is.
    extra_prior
        The entry of `Priors` for the auxiliary parameters.
    extra_name
        What the auxiliary parameters are called in a posterior.
    """

    name: str
    code: int
    discrete = True
    symmetric = False
    aux_prior = ""
    aux_name = ""

    def n_predictors(self, n_states: int) -> int:
        """Count the linear predictors."""
        raise NotImplementedError

    def n_aux(self, n_states: int) -> int:
        """Count the auxiliary parameters of one distribution."""
        return 0

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the log-probability of every state or, as one entry, the density of ``value``."""
        raise NotImplementedError

    def draw(self, eta: Array, aux: Array, rng: np.random.Generator) -> Array:
        """Draw one value for each predictor."""
        return choose(self.log_prob(eta, aux, None), rng)

    def observe(self, pm: Any, name: str, eta: Tensor, aux: Tensor, maths: Maths, **kw: Any) -> Any:
        """Add the node to a PyMC model as an observed variable."""
        return pm.Categorical(name, logit_p=self.log_prob(eta, aux, None, maths).T, **kw)

    def readout(self, n_states: int) -> Array:
        """Give the matrix that turns the linear predictors into those that a user reads."""
        return np.eye(self.n_predictors(n_states))

    def predictor_labels(self, states: Sequence[Label]) -> Sequence[Label] | None:
        """Name the predictors that a user reads, or return None if there is just the one."""
        return None

    def show_aux(self, aux: Array, intercept: Array) -> Array:
        """Turn auxiliaries into what a user reads."""
        return aux

    def read_aux(self, shown: Array) -> Array:
        """Invert `show_extras`."""
        return shown

    def aux_labels(self, states: Sequence[Label]) -> list[str]:
        """Name the entries that `show_extras` gives."""
        return []
