"""Sparse Gaussian elimination, for whole arrays of small systems at once.

Factors are merged by Gentleman's (1973) rotations. Adding up their precisions would lose every
digit where one sd is a hundred million times another, as it is in some draws from a prior.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.priors import HALF_LOG_2PI

type Residual = tuple[Any, dict[int, Any], Array]

# The precision of a variable that no factor has reached yet.
_FLAT = 1e-150


class NormalSystem:
    """The normal distribution that is proportional to a product of Gaussian factors.

    Parameters
    ----------
    order
        The variables, in the order of elimination.
    residuals
        For each factor ``(constant, slopes, variance)``: the residual
        ``constant + sum(slopes[v] * x[v])`` is normal around zero. Arrays broadcast.

    Attributes
    ----------
    log_peak
        The log of the product at its mode.
    """

    def __init__(self, order: Sequence[int], residuals: Iterable[Residual]) -> None:
        self.order, self._rank = order, {variable: i for i, variable in enumerate(order)}
        # Each variable's residual given the later ones, with a precision in place of the variance.
        self._given: dict[int, Residual] = {}
        self.log_peak: Any = 0.0
        others = []
        for constant, slopes, variance in residuals:
            self.log_peak = self.log_peak - HALF_LOG_2PI - 0.5 * np.log(variance)
            first = self._first(slopes) if slopes else None
            if first is not None and isinstance(slopes[first], float) and slopes[first] == 1:
                # A variable's own factor has that form already, if its parents come later.
                later = {v: slope for v, slope in slopes.items() if v != first}
                self._given[first] = constant, later, 1 / variance
            else:
                others.append((constant, dict(slopes), 1 / variance))
        for residual in others:
            self._absorb(*residual)

    def _first(self, variables: Iterable[int]) -> int:
        return min(variables, key=self._rank.__getitem__)

    def _absorb(self, constant: Any, slopes: dict[int, Any], precision: Array) -> None:
        """Rotate a factor into each of its variables' residuals, until a constant is left."""
        while slopes:
            lead = slopes.pop(pivot := self._first(slopes))
            offset, later, held = self._given.get(pivot, (0.0, {}, np.full(1, _FLAT)))
            total = held + (pull := precision * lead) * lead
            gain, kept = pull / total, held / total
            merged = _combined(kept, later, gain, slopes)
            self._given[pivot] = kept * offset + gain * constant, merged, total
            constant, precision = constant - lead * offset, kept * precision
            slopes |= {v: slopes.get(v, 0.0) - lead * slope for v, slope in later.items()}
        self.log_peak = self.log_peak - 0.5 * precision * constant**2

    def point(self, z: Mapping[int, Array]) -> dict[int, Array]:
        """Map standard normal values to the variables.

        A variable with no value in ``z`` gets its mean given the later ones.
        """
        x: dict[int, Array] = {}
        for v in reversed(self.order):
            offset, later, precision = self._given[v]
            noise = z[v] / np.sqrt(precision) if v in z else np.zeros(precision.shape)
            x[v] = noise - sum((slope * x[u] for u, slope in later.items()), offset)
        return x

    def loadings(self, variables: Sequence[int]) -> dict[int, Array]:
        """Give the slopes of some consecutive variables in their standard normal values.

        Each has a first axis for those values, and then the three of (point, case, draw).
        """
        found: dict[int, Array] = {}
        units = np.eye(len(variables))[:, :, None, None, None]
        for v, unit in zip(reversed(variables), units[::-1], strict=True):
            _, later, precision = self._given[v]
            moved = (slope * found[u] for u, slope in later.items() if u in found)
            found[v] = unit / np.sqrt(precision) - sum(moved)
        return found

    def log_volume(self, variables: Iterable[int]) -> Any:
        """Give minus the log-density of some last variables at their mean."""
        return sum(HALF_LOG_2PI - 0.5 * np.log(self._given[v][2]) for v in variables)


def _combined(a: Any, first: dict[int, Any], b: Any, second: dict[int, Any]) -> dict[int, Any]:
    found = {v: a * slope for v, slope in first.items()}
    return found | {v: found[v] + b * s if v in found else b * s for v, s in second.items()}
