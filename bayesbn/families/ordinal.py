"""The cumulative logit with shared slopes: P(y <= k) = sigmoid(cutpoint[k] - eta).

The auxiliaries are the gaps between cutpoints. Cutpoints are centred on zero and the intercept
carries their location, so they are ordered by construction and reversing the levels only
flips signs.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import expm1

import numpy as np

from bayesbn.arrays import Array
from bayesbn.families.base import NUMPY, Family, Maths, Tensor, length
from bayesbn.jit import inner
from bayesbn.spec.labels import Label
from bayesbn.vector_math import exp, log


def _cutpoints(gaps: Tensor, maths: Maths = NUMPY) -> Tensor:
    n_gaps = length(gaps)
    above = np.tri(n_gaps + 1, n_gaps, k=-1)
    return maths.xp.tensordot(above - above.mean(axis=0), gaps, axes=1)


class Ordinal(Family):
    """An ordered node."""

    name, code, aux_prior, aux_name = "ordinal", 1, "gaps", "cutpoint"

    def n_predictors(self, n_states: int) -> int:
        """Count the one shared predictor."""
        return 1

    def n_aux(self, n_states: int) -> int:
        """Count the gaps between cutpoints."""
        return n_states - 2

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the log of the differences between cumulative probabilities."""
        # sigmoid(hi) - sigmoid(lo) = sigmoid(hi) * sigmoid(-lo) * (1 - exp(lo - hi)). The left
        # side rounds to zero in either tail; the right does not.
        xp, excess = maths.xp, eta - _cutpoints(aux, maths)
        at_most = -maths.softplus(excess)
        over = excess + at_most
        middle = at_most[1:] + over[:-1] + xp.log(-xp.expm1(-aux))
        return xp.concatenate([at_most[:1], middle, over[-1:]], axis=0)

    def show_aux(self, aux: Array, intercept: Array) -> Array:
        """Show cutpoints that have absorbed the intercept, as R's ``polr`` does."""
        return _cutpoints(aux) - intercept

    def read_aux(self, shown: Array) -> Array:
        """Recover the gaps."""
        return np.diff(shown, axis=0)

    def aux_labels(self, states: Sequence[Label]) -> list[str]:
        """Name each cutpoint after the levels on either side."""
        return [f"{low}|{high}" for low, high in pairwise(states)]


@inner
def forward(eta: Array, gaps: Array, cells: Array, kept: Array) -> None:
    """Fill ``cells`` (state, point) with log-probabilities, and ``kept`` with P(y > k)."""
    n_states, n = cells.shape
    n_cuts, cut = n_states - 1, 0.0
    for k in range(n_cuts - 1):
        cut -= gaps[k] * (n_cuts - 1 - k) / n_cuts
    for i in range(n):
        cells[0, i] = 0.0
    for k in range(n_cuts):
        width = log(-expm1(-gaps[k])) if k < n_cuts - 1 else 0.0
        for i in range(n):
            excess = eta[0, i] - cut
            small = exp(-abs(excess))
            bend = log(1.0 + small)
            kept[k, i] = (1.0 if excess > 0 else small) / (1.0 + small)
            cells[k, i] -= max(excess, 0.0) + bend
            cells[k + 1, i] = min(excess, 0.0) - bend + width
        if k < n_cuts - 1:
            cut += gaps[k]


@inner
def backward(counts: Array, gaps: Array, kept: Array, d_eta: Array, d_gaps: Array) -> None:
    """Turn the cells' expected counts into the gradient in the predictor and the gaps."""
    n_states, n = counts.shape
    n_cuts, total = n_states - 1, 0.0
    for i in range(n):
        d_eta[0, i] = 0.0
    for k in range(n_cuts - 1, -1, -1):
        derivative, count = 0.0, 0.0
        for i in range(n):
            d_excess = counts[k + 1, i] - (counts[k, i] + counts[k + 1, i]) * kept[k, i]
            d_eta[0, i] += d_excess
            derivative += d_excess
            count += counts[k, i]
        total += derivative
        if k > 0:
            d_gaps[k - 1] += count / expm1(gaps[k - 1]) - total
    for k in range(n_cuts - 1):
        d_gaps[k] += total * (n_cuts - 1 - k) / n_cuts
