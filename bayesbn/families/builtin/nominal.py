"""The multinomial logit, with logits that sum to zero over the states."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from bayesbn.arrays import Array
from bayesbn.families.builtin.ordinal import ORDINAL, Ordinal
from bayesbn.families.family import Family, Parameter
from bayesbn.families.kernels import register
from bayesbn.families.response import (
    NUMPY,
    FiniteFamily,
    Maths,
    Response,
    Tensor,
    contrasts,
    differences,
)
from bayesbn.jit import inner
from bayesbn.vector_math import exp, log


class Nominal(Response):
    """An unordered node, with one predictor for each contrast between its states."""

    symmetric = True

    def __init__(self, family: Family, n_states: int) -> None:
        self.family, self.n_predictors, self.n_kept = family, n_states - 1, n_states + 2

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the log-softmax of the logits."""
        return maths.log_softmax(maths.xp.tensordot(contrasts(1 + self.n_predictors), eta, axes=1))

    def probabilities(self, eta: Array, aux: Array) -> Array:
        """Give the softmax, which for two states takes just one exponential."""
        if self.n_predictors > 1:
            return super().probabilities(eta, aux)
        found = np.empty((2, *eta.shape[1:]))
        odds = np.exp(np.minimum(eta[0] * -differences(2)[0, 0], 700.0), out=found[0])
        np.reciprocal(1 + odds, out=found[1])
        odds *= found[1]
        return found

    @property
    def kernel(self) -> int:
        """The key of the pair below or, for two states, of the ordinal pair, which does less."""
        if self.n_predictors == 1:
            return Ordinal(ORDINAL, 2).kernel
        return register("nominal", _forward, _backward)

    @property
    def readout(self) -> Array:
        """Read log-odds against the first state."""
        return differences(1 + self.n_predictors)

    def predictor_labels[T](self, states: Sequence[T]) -> Sequence[T]:
        """Name each log-odds after its state."""
        return states[1:]


NOMINAL = FiniteFamily(
    "nominal",
    Nominal,
    support="states",
    parameters={"logit_p": Parameter("identity")},
    distribution="Categorical",
)


@inner
def _forward(
    eta: Array, aux: Array, constants: Array, value: Array, cells: Array, kept: Array
) -> None:
    """Fill ``cells`` (state, point) with log-probabilities, and ``kept`` with probabilities."""
    n_states, n = cells.shape
    # The contrasts are Helmert's, so one running sum gives all the logits.
    for i in range(n):
        cells[0, i] = 0.0
    for k in range(n_states - 1, 0, -1):
        unit = 1.0 / sqrt(2.0 * k * (k + 1))
        for i in range(n):
            cells[k, i] = cells[0, i] + k * unit * eta[k - 1, i]
            cells[0, i] -= unit * eta[k - 1, i]
    top, total = kept[n_states], kept[n_states + 1]
    for i in range(n):
        top[i], total[i] = cells[0, i], 0.0
    for k in range(1, n_states):
        for i in range(n):
            top[i] = max(top[i], cells[k, i])
    for k in range(n_states):
        for i in range(n):
            kept[k, i] = exp(cells[k, i] - top[i])
            total[i] += kept[k, i]
    for i in range(n):
        top[i] += log(total[i])
        total[i] = 1.0 / total[i]
    for k in range(n_states):
        for i in range(n):
            cells[k, i] -= top[i]
            kept[k, i] *= total[i]


@inner
def _backward(counts: Array, aux: Array, kept: Array, d_eta: Array, d_aux: Array) -> None:
    """Turn the cells' expected counts into the gradient in the predictors."""
    n_states, n = counts.shape
    total, below = kept[n_states], kept[n_states + 1]
    for i in range(n):
        total[i] = 0.0
    for k in range(n_states):
        for i in range(n):
            total[i] += counts[k, i]
    for i in range(n):
        below[i] = counts[0, i] - total[i] * kept[0, i]
    for k in range(1, n_states):
        unit = 1.0 / sqrt(2.0 * k * (k + 1))
        for i in range(n):
            residual = counts[k, i] - total[i] * kept[k, i]
            d_eta[k - 1, i] = unit * (k * residual - below[i])
            below[i] += residual
