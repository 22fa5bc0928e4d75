"""The cumulative logit with shared slopes: P(y <= k) = sigmoid(cutpoint[k] - eta).

This is equation 9 of Rijmen (2008), in which each cutpoint has the same design row and the same
coefficients. The auxiliary parameters are the spacings between cutpoints. Cutpoints are centred on
zero and the intercept carries their location, so they are ordered by construction and reversing
the levels only flips signs.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import expm1

import numpy as np

from bayesbn.arrays import Array
from bayesbn.families.family import Family, Parameter
from bayesbn.families.kernels import register
from bayesbn.families.response import NUMPY, FiniteFamily, Maths, Response, Tensor
from bayesbn.jit import inner
from bayesbn.vector_math import exp, log


class Ordinal(Response):
    """An ordered node."""

    n_predictors = 1

    def __init__(self, family: Family, n_states: int) -> None:
        self.family, self.n_kept = family, n_states - 1
        self.aux_names, self.aux_kinds = ("gaps",) * (n_states - 2), {"cutpoint": slice(None)}

    def cutpoints(self, spacings: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the cutpoints, centred on zero."""
        above = np.tri(self.n_aux + 1, self.n_aux, k=-1)
        return maths.xp.tensordot(above - above.mean(axis=0), spacings, axes=1)

    @property
    def kernel(self) -> int:
        """The key of the pair below."""
        return register("ordinal", _forward, _backward)

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the log of the differences between cumulative probabilities."""
        # sigmoid(hi) - sigmoid(lo) = sigmoid(hi) * sigmoid(-lo) * (1 - exp(lo - hi)). The left
        # side rounds to zero in either tail; the right does not.
        xp, excess = maths.xp, eta - self.cutpoints(aux, maths)
        at_most = -maths.softplus(excess)
        over = excess + at_most
        middle = at_most[1:] + over[:-1] + xp.log(-xp.expm1(-aux))
        return xp.concatenate([at_most[:1], middle, over[-1:]], axis=0)

    def show_aux(self, aux: Array, intercept: Array) -> Array:
        """Show cutpoints that have absorbed the intercept, as R's ``polr`` does."""
        return self.cutpoints(aux) - intercept

    def read_aux(self, shown: Array) -> Array:
        """Recover the spacings."""
        return np.diff(shown, axis=0)

    def aux_labels(self, states: Sequence[object]) -> list[str]:
        """Name each cutpoint after the levels on either side."""
        return [f"{low}|{high}" for low, high in pairwise(states)]


ORDINAL = FiniteFamily(
    "ordinal",
    Ordinal,
    support="states",
    parameters={"eta": Parameter("identity"), "gaps": Parameter("log")},
    distribution="OrderedLogistic",
)


@inner
def _forward(
    eta: Array, spacings: Array, constants: Array, value: Array, cells: Array, kept: Array
) -> None:
    """Fill ``cells`` (state, point) with log-probabilities, and ``kept`` with P(y > k)."""
    n_states, n = cells.shape
    n_cuts, cut = n_states - 1, 0.0
    for k in range(n_cuts - 1):
        cut -= spacings[k] * (n_cuts - 1 - k) / n_cuts
    for i in range(n):
        cells[0, i] = 0.0
    for k in range(n_cuts):
        width = log(-expm1(-spacings[k])) if k < n_cuts - 1 else 0.0
        for i in range(n):
            excess = eta[0, i] - cut
            small = exp(-abs(excess))
            bend = log(1.0 + small)
            kept[k, i] = (1.0 if excess > 0 else small) / (1.0 + small)
            cells[k, i] -= max(excess, 0.0) + bend
            cells[k + 1, i] = min(excess, 0.0) - bend + width
        if k < n_cuts - 1:
            cut += spacings[k]


@inner
def _backward(counts: Array, spacings: Array, kept: Array, d_eta: Array, d_spacings: Array) -> None:
    """Turn the cells' expected counts into the gradient in the predictor and the spacings."""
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
            d_spacings[k - 1] += count / expm1(spacings[k - 1]) - total
    for k in range(n_cuts - 1):
        d_spacings[k] += total * (n_cuts - 1 - k) / n_cuts
