"""A family's distribution for one column, as a function of its linear predictors."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType
from typing import Any

import numpy as np

from bayesbn.arrays import Array, choose
from bayesbn.families.family import SLOPE, Family, Parameter
from bayesbn.priors import Positive

type Tensor = Any


@dataclass(frozen=True)
class Maths:
    """The array functions that the families are written in, from NumPy or from PyTensor."""

    xp: Any
    softplus: Callable[[Tensor], Tensor]
    log_softmax: Callable[[Tensor], Tensor]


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


class Response:
    """A node's distribution, given its linear predictors and its auxiliary parameters.

    Predictors, auxiliaries and states run along the first axis of every array; the other axes
    broadcast. Values are states' positions or standardised numbers. Auxiliaries are positive. After
    them come the standardised values of any side columns, such as an exposure.

    Attributes
    ----------
    aux_names
        For each auxiliary parameter, its entry of `Priors`.
    aux_kinds
        The posterior variables that show the auxiliaries, and which of them each shows.
    slope_kinds
        Those of them that hold slopes in some parents, and the parameter that each moves.
    offset, unit
        The predictor that a user reads is ``offset + unit * eta``.
    constants, n_kept
        What the kernel is given, and the rows of scratch space that it needs.
    n_values
        The rows of values that the kernel reads: the node's own, and any that go with them.
    discrete
        Whether it has states, each with a cell of its own.
    symmetric
        Whether reordering the states leaves the model as it is.
    located
        Whether the value is the predictor plus noise.
    scaled
        Whether, besides, the first auxiliary is the scale of that noise.
    linear
        Whether, besides, the noise is normal. Complete rows then have sufficient statistics, and
        unknown values integrate out in closed form.
    standard
        Whether, besides, the noise has an sd of 1 and the intercept is 0, as for a latent node.
    n_varying
        The leading auxiliaries to whose logs the kernel adds further rows of its predictors.
    log_linear
        Whether the value's log is linear in that sense, so that complete rows have them too.
    cells_apart
        Whether one state's probability costs far less than all, so that it has `fill_cells`.
    """

    family: Family
    n_predictors: int
    n_kept: int
    aux_names: tuple[str, ...] = ()
    aux_kinds: Mapping[str, slice] = MappingProxyType({})
    slope_kinds: Mapping[str, str] = MappingProxyType({})
    offset, unit, n_values = 0.0, 1.0, 1
    constants: tuple[float, ...] = ()
    discrete, symmetric, located, scaled, linear = True, False, False, False, False
    standard, log_linear, cells_apart, n_varying = False, False, False, 0

    @property
    def n_aux(self) -> int:
        """The auxiliary parameters of one distribution."""
        return len(self.aux_names)

    @property
    def prepares(self) -> bool:
        """Whether known values have a kernel of their own, which reads them prepared."""
        return not (self.discrete or self.located)

    @property
    def smooth(self) -> bool:
        """Whether the log-density has no kink in the predictors."""
        return True

    @property
    def kernel(self) -> int:
        """The key of its compiled pair. See `bayesbn.families.kernels`."""
        raise NotImplementedError

    def varying(self, count: int) -> "Response":
        """Give the same response with kernels in which that many auxiliaries differ by point."""
        found = copy(self)
        found.n_varying = count
        return found

    def aux_prior(self, name: str, prior: Any) -> Positive:
        """Give an auxiliary parameter's prior, from the one that its entry of `Priors` holds."""
        return self.parameter(name).positive_prior(name, prior)

    def parameter(self, name: str) -> Parameter:
        """Describe the auxiliary parameters that have some entry of `Priors`."""
        return SLOPE if name == "spread" else self.family.parameters[name]

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the log-probability of every state or, as one entry, the density of ``value``."""
        raise NotImplementedError

    def fill_cells(self, eta: Array, aux: Array, config: Array, used: Array, cells: Array) -> None:
        """Set some rows of the (state x point, draw) `log_prob` of (point, draw) predictors.

        Each point reads one ``config`` of the (aux, configuration, draw) auxiliaries.
        """
        raise NotImplementedError

    def probabilities(self, eta: Array, aux: Array) -> Array:
        """Give the probability of every state."""
        return np.exp(self.log_prob(eta, aux, None))

    def log_observed(self, eta: Array, aux: Array, value: Array) -> Array:
        """Give the log-probability or log-density of ``value`` alone."""
        log_prob = self.log_prob(eta, aux, value)
        if not self.discrete:
            return log_prob[0]
        shape = np.broadcast_shapes(np.shape(value), log_prob.shape[1:])
        return np.take_along_axis(log_prob, np.broadcast_to(value, shape).astype(int)[None], 0)[0]

    def draw(self, eta: Array, aux: Array, rng: np.random.Generator) -> Array:
        """Draw one value for each predictor."""
        return choose(self.log_prob(eta, aux, None), rng)

    def mean(self, eta: Array, aux: Array) -> Array:
        """Give a numeric node's standardised mean."""
        raise NotImplementedError

    def sd(self, aux: Array) -> Array:
        """Give the sd of a `linear` node's noise."""
        return aux[0] if self.scaled else np.ones(aux.shape[1:])

    @property
    def readout(self) -> Array:
        """The matrix that turns the linear predictors into those that a user reads."""
        return np.eye(self.n_predictors)

    def predictor_labels[T](self, states: Sequence[T]) -> Sequence[T] | None:
        """Name the predictors that a user reads, or return None if there is just the one."""
        return None

    def show_aux(self, aux: Array, intercept: Array) -> Array:
        """Turn auxiliaries into what a user reads."""
        return aux

    def read_aux(self, shown: Array) -> Array:
        """Invert `show_aux`."""
        return shown

    def aux_labels(self, states: Sequence[object]) -> list[str]:
        """Name the cutpoints, if `show_aux` gives those."""
        return []


class Unmodelled(Response):
    """A given column, which has no distribution and no parameters."""

    n_predictors = n_kept = 0

    def __init__(self, family: Family) -> None:
        self.family, self.discrete = family, family.finite

    def predictor_labels[T](self, states: Sequence[T]) -> Sequence[T]:
        """Name none."""
        return []


@dataclass(frozen=True, repr=False)
class FiniteFamily(Family):
    """A family whose values are states, with the response that it has for so many of them.

    Its kernels are written by hand. One that was generated would serve only one number of states.
    """

    response: Callable[[Family, int], Response]

    @property
    def finite(self) -> bool:
        """Whether its values are states."""
        return True

    __hash__ = Family.__hash__
