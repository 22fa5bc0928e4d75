"""Sparse Gaussian elimination, for whole arrays of small systems at once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.priors import HALF_LOG_2PI

type Residual = tuple[Any, dict[int, Any], Array]


class NormalSystem:
    """The normal distribution that is proportional to a product of Gaussian factors.

    Parameters
    ----------
    order
        The variables, in the order of elimination.
    residuals
        For each factor ``(constant, slopes, variance)``: the residual
        ``constant + sum(slopes[v] * x[v])`` is normal around zero. Arrays broadcast.
    """

    def __init__(self, order: Sequence[int], residuals: Iterable[Residual]) -> None:
        self.order, rank = order, {variable: i for i, variable in enumerate(order)}
        # The precision's upper triangle, which becomes its Cholesky factor.
        self._upper: dict[int, dict[int, Any]] = {v: defaultdict(float) for v in order}
        self._linear: dict[int, Any] = dict.fromkeys(order, 0.0)
        for constant, slopes, variance in residuals:
            for u, slope in slopes.items():
                weighted = slope / variance
                self._linear[u] = self._linear[u] - weighted * constant
                for v in (v for v in slopes if rank[v] >= rank[u]):
                    self._upper[u][v] = self._upper[u][v] + weighted * slopes[v]
        self._root: dict[int, Array] = {}
        for pivot in order:
            root = self._root[pivot] = np.sqrt(self._upper[pivot].pop(pivot))
            row = self._upper[pivot] = {v: entry / root for v, entry in self._upper[pivot].items()}
            self._linear[pivot] = self._linear[pivot] / root
            for u in row:
                self._linear[u] = self._linear[u] - row[u] * self._linear[pivot]
                for v in (v for v in row if rank[v] >= rank[u]):
                    self._upper[u][v] = self._upper[u][v] - row[u] * row[v]

    def point(self, z: Mapping[int, Array]) -> dict[int, Array]:
        """Map standard normal values to the variables.

        A variable with no value in ``z`` gets its mean given the later ones.
        """
        x: dict[int, Array] = {}
        for v in reversed(self.order):
            known = sum(entry * x[u] for u, entry in self._upper[v].items())
            x[v] = (self._linear[v] + z.get(v, 0.0) - known) / self._root[v]
        return x

    def log_volume(self, variables: Iterable[int]) -> Any:
        """Give minus the log-density of some last variables at their mean."""
        return sum(HALF_LOG_2PI - np.log(self._root[v]) for v in variables)
