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
from bayesbn.jit import inline, inner, kernel
from bayesbn.vector_math import exp, log


class Ordinal(Response):
    """An ordered node."""

    n_predictors, cells_apart = 1, True

    def __init__(self, family: Family, n_states: int) -> None:
        self.family, self.n_kept = family, 2 * n_states - 2
        self.aux_names, self.aux_kinds = ("gaps",) * (n_states - 2), {"cutpoint": slice(None)}

    def cutpoints(self, spacings: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the cutpoints, centred on zero."""
        above = np.tri(self.n_aux + 1, self.n_aux, k=-1)
        return maths.xp.tensordot(above - above.mean(axis=0), spacings, axes=1)

    @property
    def kernel(self) -> int:
        """The key of one of the pairs below."""
        if self.n_varying:
            return register("ordinal by point", _forward_by_point, _backward_by_point)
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

    def probabilities(self, eta: Array, aux: Array) -> Array:
        """Give the same product without its logs, which takes one exponential for each cutpoint."""
        odds = np.exp(np.minimum(eta - self.cutpoints(aux), 700.0))
        found = np.ones((1 + len(odds), *odds.shape[1:]))
        odds *= np.reciprocal(1 + odds, out=found[:-1])
        found[1:] *= odds
        found[1:-1] *= -np.expm1(-aux)
        return found

    def fill_cells(self, eta: Array, aux: Array, config: Array, used: Array, cells: Array) -> None:
        """Take only the cutpoints on either side of each cell's state."""
        ends = [(1, 1), (0, 0), (0, 0)]
        cuts = np.pad(self.cutpoints(aux), ends, constant_values=(-np.inf, np.inf))
        widths = np.pad(np.log(-np.expm1(-aux)), ends)
        _between_cuts(*map(np.ascontiguousarray, (eta, cuts, widths, config)), used, cells)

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


@inline
def _sides(excess: float) -> tuple[float, float, float]:
    """Give the chance of lying over a cutpoint, and the logs of lying at most at it and over it."""
    small = exp(-abs(excess))
    bend = log(1.0 + small)
    over = (1.0 if excess > 0 else small) / (1.0 + small)
    return over, -max(excess, 0.0) - bend, min(excess, 0.0) - bend


@kernel
def _between_cuts(
    eta: Array, cuts: Array, widths: Array, config: Array, used: Array, cells: Array
) -> None:
    for cell in used:
        state, point = divmod(cell, len(eta))
        low, high = cuts[state, config[point]], cuts[state + 1, config[point]]
        own, width, found = eta[point], widths[state, config[point]], cells[cell]
        for d in range(len(found)):
            found[d] = _sides(own[d] - high[d])[1] + _sides(own[d] - low[d])[2] + width[d]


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
            kept[k, i], at_most, over = _sides(eta[0, i] - cut)
            cells[k, i] += at_most
            cells[k + 1, i] = over + width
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


@inner
def _forward_by_point(
    eta: Array, spacings: Array, constants: Array, value: Array, cells: Array, kept: Array
) -> None:
    """Do what `_forward` does, with each point's own spacings, which end ``kept``."""
    n_cuts, n = len(cells) - 1, cells.shape[1]
    excess, own = kept[n_cuts], kept[n_cuts + 1 :]
    for i in range(n):
        cells[0, i], excess[i] = 0.0, eta[0, i]
    for k in range(n_cuts - 1):
        spacing, share = spacings[k], (n_cuts - 1 - k) / n_cuts
        for i in range(n):
            own[k, i] = spacing * exp(eta[1 + k, i])
            excess[i] += share * own[k, i]
    for k in range(n_cuts):
        for i in range(n):
            kept[k, i], at_most, cells[k + 1, i] = _sides(excess[i])
            cells[k, i] += at_most
        for i in range(n if k < n_cuts - 1 else 0):
            cells[k + 1, i] += log(_within(own[k, i]))
            excess[i] -= own[k, i]


@inline
def _within(spacing: float) -> float:
    """Give ``1 - exp(-spacing)``. The library's ``expm1`` would keep a loop from vectorising."""
    series = spacing * (1.0 - spacing * (0.5 - spacing / 6))
    return series if spacing < 1e-4 else 1.0 - exp(-spacing)


@inner
def _backward_by_point(
    counts: Array, spacings: Array, kept: Array, d_eta: Array, d_spacings: Array
) -> None:
    """Do what `_backward` does, and give the gradient in each point's log spacings too."""
    n_cuts, n = len(counts) - 1, counts.shape[1]
    own = kept[n_cuts + 1 :]
    for i in range(n):
        d_eta[0, i] = 0.0
    for k in range(n_cuts - 1, -1, -1):
        for i in range(n):
            d_eta[0, i] += counts[k + 1, i] - (counts[k, i] + counts[k + 1, i]) * kept[k, i]
        for i in range(n if k > 0 else 0):
            d_eta[k, i] = counts[k, i] * (1.0 / _within(own[k - 1, i]) - 1.0) - d_eta[0, i]
    for k in range(n_cuts - 1):
        share, total = (n_cuts - 1 - k) / n_cuts, 0.0
        for i in range(n):
            d_eta[1 + k, i] = (d_eta[1 + k, i] + share * d_eta[0, i]) * own[k, i]
            total += d_eta[1 + k, i]
        d_spacings[k] += total / spacings[k]
