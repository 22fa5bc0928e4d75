"""The multinomial logit, with logits that sum to zero over the states."""

from collections.abc import Sequence
from math import sqrt

from bayesbn.arrays import Array
from bayesbn.families.base import NUMPY, Family, Maths, Tensor, contrasts, differences, length
from bayesbn.jit import inner
from bayesbn.spec.labels import Label
from bayesbn.vector_math import exp, log


class Nominal(Family):
    """An unordered node."""

    name, code, symmetric = "nominal", 0, True

    def n_predictors(self, n_states: int) -> int:
        """Count one predictor for each contrast between states."""
        return n_states - 1

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the log-softmax of the logits."""
        n_states = 1 + length(eta)
        return maths.log_softmax(maths.xp.tensordot(contrasts(n_states), eta, axes=1))

    def readout(self, n_states: int) -> Array:
        """Read log-odds against the first state."""
        return differences(n_states)

    def predictor_labels(self, states: Sequence[Label]) -> Sequence[Label]:
        """Name each log-odds after its state."""
        return states[1:]


@inner
def forward(eta: Array, cells: Array, kept: Array) -> None:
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
def backward(counts: Array, kept: Array, d_eta: Array) -> None:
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
