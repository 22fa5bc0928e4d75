"""Linear-Gaussian clusters in closed form, at a cost linear in their length.

Each factor is a standardised residual that is linear in the unknowns. In order of time their
precision matrix is banded, and its factorisation does the work of a Kalman filter and smoother.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bayesbn.arrays import Array, distinct, starts, summing
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint
from bayesbn.jit import kernel
from bayesbn.priors import HALF_LOG_2PI


class Solution(NamedTuple):
    """Each sequence's log-probability, and each unknown's value and variance, all by draw."""

    log_prob: Array
    values: Array
    variances: Array


class NormalClusters:
    """The factors of whole sequences that have a cluster's ``label``, or else -1.

    Attributes
    ----------
    cells
        The flat owner of each unknown.
    size
        About how many numbers one draw takes.
    """

    def __init__(self, cases: Cases, label: Array) -> None:
        assert cases.step is not None
        cells = np.flatnonzero(cases.unknown & (label >= 0))
        self._cases, self.cells = cases, cells[np.argsort(label.flat[cells], kind="stable")]
        slots = np.full(label.shape, -1)
        slots.flat[self.cells] = np.arange(len(cells))
        slots, sequence = cases.everywhere(slots), cases.sequence
        self._factors, reach = [], np.arange(len(cells))
        for node in np.flatnonzero((label >= 0).any(axis=0)).tolist():
            rows = np.flatnonzero(label[:, node] >= 0)
            own = np.ascontiguousarray(slots[:, cases.structure.numeric(node)][rows])
            np.maximum.at(reach, np.where(own < 0, len(cells), own).min(axis=1), own.max(axis=1))
            self._factors.append((node, rows, own, summing(sequence[rows], sequence[-1] + 1)))
        self._first = starts(np.maximum.accumulate(reach) - np.arange(len(cells)) + 1)
        self._sum: csr_array = summing(sequence[self.cells // label.shape[1]], sequence[-1] + 1)
        self.size = 2 * int(self._first[-1]) + sum(3 * own.size for _, _, own, _ in self._factors)

    def solve(
        self, joint: Joint, rng: np.random.Generator | None = None, variances: bool = False
    ) -> Solution:
        """Integrate the unknowns out, and give their means or, with an ``rng``, a joint draw."""
        shape = len(self.cells), joint.n_draws
        band, x = np.zeros((self._first[-1], joint.n_draws)), np.zeros(shape)
        residuals = [self._residuals(joint, *factor[:3]) for factor in self._factors]
        for (_, _, slots, _), (constant, slopes, _) in zip(self._factors, residuals, strict=True):
            _add(slots, constant, slopes, self._first, band, x)
        _factorise(self._first, band, x)
        pivots = band[self._first[:-1]]
        x /= pivots
        _substitute(self._first, band, x)
        log_prob = self._sum @ (HALF_LOG_2PI - 0.5 * np.log(pivots))
        for (_, _, slots, adding), (z, slopes, log_sd) in zip(
            self._factors, residuals, strict=True
        ):
            z = z + (slopes * x[slots]).sum(axis=1)
            log_prob -= adding @ (0.5 * z**2 + log_sd + HALF_LOG_2PI)
        if rng is not None:
            noise = rng.standard_normal(shape) / np.sqrt(pivots)
            _substitute(self._first, band, noise)
            x += noise
        if not variances:
            return Solution(log_prob, x, np.zeros(0))
        return Solution(log_prob, x, _inverse(self._first, band)[self._first[:-1]])

    def _residuals(
        self, joint: Joint, node: int, rows: Array, slots: Array
    ) -> tuple[Array, Array, Array]:
        """Give the residuals where the unknowns are 0, their slopes in those, and their log sd."""
        cases, conditional = self._cases, joint.conditionals[node]
        structure, numeric = cases.structure, cases.structure.numeric(node)
        group = structure.group_of(node, cases.group[rows])
        codes = cases.codes(rows, structure.discrete[node])
        first, config = distinct([group, *codes.T], len(rows))
        effects, aux = conditional.at(group[first], codes[first])
        effects = effects[:, :, config] if len(first) > 1 else effects
        sd = aux[0, config * (aux.shape[1] > 1)] if conditional.response.scaled else 1.0
        values = np.nan_to_num(cases.values[:, numeric][rows])
        known = dict(zip(numeric, values.T[:, :, None], strict=True))

        def residual(changed: dict[int, Array]) -> Array:
            mean = conditional.inputs.arguments(effects, aux, known | changed)[0][0]
            return ((known | changed)[node] - mean) / sd

        constant, slopes = residual({}), np.zeros((*slots.shape, joint.n_draws))
        for j in np.flatnonzero((slots >= 0).any(axis=0)):
            slopes[:, j] = (
                residual({numeric[j]: known[numeric[j]] + (slots[:, [j]] >= 0)}) - constant
            )
        return np.ascontiguousarray(constant), slopes, np.log(sd)


@kernel
def _add(slots: Array, constant: Array, slopes: Array, first: Array, band: Array, b: Array) -> None:
    """Add some residuals to the upper band of the precision, and to the right-hand side."""
    for row in range(len(slots)):
        for j in range(slots.shape[1]):
            i = slots[row, j]
            if i < 0:
                continue
            for d in range(b.shape[1]):
                b[i, d] -= slopes[row, j, d] * constant[row, d]
            for k in range(slots.shape[1]):
                if slots[row, k] >= i:
                    at = first[i] + slots[row, k] - i
                    for d in range(b.shape[1]):
                        band[at, d] += slopes[row, j, d] * slopes[row, k, d]


@kernel
def _factorise(first: Array, band: Array, b: Array) -> None:
    """Turn the band into D and L of L D L', and solve with L."""
    share = np.empty(b.shape[1])
    for i in range(len(b)):
        at, width = first[i], first[i + 1] - first[i]
        for k in range(1, width):
            for d in range(len(share)):
                share[d] = band[at + k, d] / band[at, d]
                b[i + k, d] -= share[d] * b[i, d]
            for m in range(k, width):
                for d in range(len(share)):
                    band[first[i + k] + m - k, d] -= share[d] * band[at + m, d]
            for d in range(len(share)):
                band[at + k, d] = share[d]


@kernel
def _substitute(first: Array, band: Array, x: Array) -> None:
    """Solve with L'."""
    for i in range(len(x) - 1, -1, -1):
        for k in range(1, first[i + 1] - first[i]):
            for d in range(x.shape[1]):
                x[i, d] -= band[first[i] + k, d] * x[i + k, d]


@kernel
def _inverse(first: Array, band: Array) -> Array:
    """Give the covariances within the band, by Takahashi's recursion."""
    found = np.zeros(band.shape)
    for i in range(len(first) - 2, -1, -1):
        at, width = first[i], first[i + 1] - first[i]
        for k in range(width - 1, -1, -1):
            for m in range(1, width):
                other = first[i + min(k, m)] + abs(k - m)
                for d in range(band.shape[1]):
                    found[at + k, d] -= band[at + m, d] * found[other, d]
        for d in range(band.shape[1]):
            found[at, d] += 1 / band[at, d]
    return found
