"""Points at which to integrate over one level's missing numbers, for all draws at once.

Most come from a normal distribution that is fitted to the numbers' posterior. The rest come from
a wide one, which covers what is left of that posterior without some row.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammaln, ndtri, stdtrit

from bayesbn.arrays import Array
from bayesbn.priors import HALF_LOG_2PI

# The wide distribution is a Student-t, in about the column's own sds.
_WIDE_NU, _WIDE_SCALE = 5, 1.5
# How far one step may narrow the normal. Too few points can put all the weight on one.
_NARROWING = 0.15
# The share of points at which a hurdle is zero.
_ZEROS = 0.25


@dataclass(frozen=True, eq=False)
class Proposal:
    """A normal distribution over the scores, along each response's line, of some numbers.

    ``zeros`` holds the standardised zero of each that is a hurdle, and otherwise None.
    """

    responses: list[Any]
    zeros: list[float | None]
    mean: Array
    root: Array

    @classmethod
    def wide(cls, responses: list[Any], zeros: list[float | None]) -> "Proposal":
        """Start from the columns' own centres and scales."""
        return cls(responses, zeros, np.zeros(len(zeros)), np.eye(len(zeros)))

    def points(self, fineness: int, shift: float = 0.5) -> tuple[Array, Array, Array]:
        """Give (point, number) scores, their standardised values, and the logs of their weights.

        Each step of ``fineness`` doubles the points. Another ``shift`` gives others.
        """
        d, hurdles = len(self.zeros), [i for i, zero in enumerate(self.zeros) if zero is not None]
        power = fineness + min(2 + 2 * (d + len(hurdles)), 8)
        near, far = (_cube(d + len(hurdles), own, shift) for own in (power, power - 1))
        # Draws far from the usual have their posteriors in the tails, which need points too.
        root = self.root * (1 + 0.7 / d)
        scores = np.vstack(
            [self.mean + ndtri(near[:, :d]) @ root.T, _WIDE_SCALE * stdtrit(_WIDE_NU, far[:, :d])]
        )
        z, log_wide = np.linalg.solve(root, (scores - self.mean).T), _log_wide(scores)
        log_near = -(0.5 * z**2 + HALF_LOG_2PI).sum(axis=0) - np.log(np.diag(root)).sum()
        log_weights = -np.logaddexp(
            np.log(len(near)) + log_near, np.log(len(far)) + log_wide.sum(axis=1)
        )
        pairs = zip(self.responses, scores.T, strict=True)
        values, log_volumes = np.transpose([r.from_line(own) for r, own in pairs], (1, 2, 0))
        for i, side in zip(hurdles, np.vstack([near, far])[:, d:].T, strict=True):
            # At zero the score stands for nothing, so it gets a density that integrates to one.
            zero = side < _ZEROS
            values[zero, i], log_volumes[zero, i] = self.zeros[i], log_wide[zero, i]
            log_weights -= np.log(np.where(zero, _ZEROS, 1 - _ZEROS))
        return scores, values, log_weights + log_volumes.sum(axis=1)

    def fitted(self, scores: Array, weights: Array) -> "Proposal":
        """Move to the moments of weighted scores."""
        mean = weights @ scores / weights.sum()
        covariance = ((scores - mean).T * weights) @ (scores - mean) / weights.sum()
        covariance += _NARROWING**2 * self.root @ self.root.T
        return replace(self, mean=mean, root=np.linalg.cholesky(covariance))

    def is_near(self, other: "Proposal") -> bool:
        """Tell whether another is so like it that a further step would gain little."""
        stretches = np.linalg.svd(np.linalg.solve(self.root, other.root), compute_uv=False)
        move = np.linalg.solve(self.root, other.mean - self.mean)
        return bool(np.abs(np.log(stretches)).max() < 0.4 and np.abs(move).max() < 1)


def _cube(dimensions: int, power: int, shift: float) -> Array:
    """Spread a power of two of points evenly over the unit cube."""
    from scipy.stats import qmc

    if dimensions == 1:
        return (np.arange(2**power)[:, None] + shift) / 2**power
    # Each size is scrambled afresh, so that two of them differ by their real error.
    return qmc.Sobol(dimensions, bits=52, rng=power + int(shift * 2**30)).random_base2(power)


def _log_wide(scores: Array) -> Array:
    half, nu = (_WIDE_NU + 1) / 2, _WIDE_NU
    constant = gammaln(half) - gammaln(nu / 2) - np.log(np.sqrt(nu * np.pi) * _WIDE_SCALE)
    return constant - half * np.log1p((scores / _WIDE_SCALE) ** 2 / nu)
