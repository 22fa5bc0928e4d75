"""What varies within groups: the residuals of least squares on levels and on smooth patterns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from scipy.sparse.linalg import splu

from bayesbn.arrays import Array, starts
from bayesbn.terms.structures import Structure

# Crossed columns share their mean, so their normal equations need this much of a ridge.
_RIDGE = 1e-10
MOST_RELATED, _MOST_PATTERNS = 5000, 500
# A pattern is part of a trend if it holds this multiple of the noise. So many more are then taken.
_ABOVE_NOISE, _MARGIN = 1.5, 1.5
_SHAPE = 0.9


class Patterns(NamedTuple):
    """The leading principal components of a structure, as (level, pattern), and their variances."""

    vectors: Array
    variances: Array


def sums_by(codes: Array, values: Array, n: int) -> Array:
    """Sum (row, column) values for each of ``n`` codes."""
    found = np.empty((n, values.shape[1]))
    for column, own in enumerate(values.T):
        found[:, column] = np.bincount(codes, own, n)
    return found


def trends(structure: Structure, present: Array, features: Array) -> Patterns:
    """Give the patterns that hold the trend of any of some (present level, feature) values.

    They are at most half as many as the levels. Patterns of equal variance are taken all or none,
    since the choice among them would go by the order of the levels.
    """
    n, most = len(present), min(len(present) // 2, _MOST_PATTERNS)
    if n < 4:
        return Patterns(np.zeros((structure.n_levels, 0)), np.zeros(0))
    root = structure.effects(np.eye(structure.rank)[..., None], np.full((1, 1), _SHAPE))
    root = root[present, :, 0] - root[present, :, 0].mean(axis=0)
    variances, vectors = eigh(root @ root.T, subset_by_index=(n - most - 1, n - 1))
    variances, vectors = variances[::-1], vectors[:, ::-1]
    drops = -np.diff(variances) > 1e-7 * variances[:-1] + 1e-10 * variances[0]
    ends = np.append(0, 1 + np.flatnonzero(drops))
    centred = features - features.mean(axis=0)
    held = np.cumsum(np.pad((vectors.T @ centred) ** 2, [(1, 0), (0, 0)]), axis=0)[ends]
    noise = ((centred**2).sum(axis=0) - held[-1]) / (n - 1 - ends[-1])
    needed = ends[np.argmax(held - (_ABOVE_NOISE * noise + 1e-9) * ends[:, None], axis=0)].max()
    size = ends[min(np.searchsorted(ends, _MARGIN * needed), len(ends) - 1)]
    found = np.zeros((structure.n_levels, size))
    found[present] = vectors[:, :size]
    return Patterns(found, variances[:size])


class Within:
    """Weighted least squares of some cells' values on their levels, and on some other columns.

    Parameters
    ----------
    levels
        For each grouping column, each cell's level.
    patterns
        Any further (cell, column) regressors.

    Attributes
    ----------
    rank
        The degrees of freedom that it takes, if the columns are connected and none is nested.
    """

    def __init__(self, weights: Array, levels: Sequence[Array], patterns: Sequence[Array]) -> None:
        n = len(weights)
        codes = [np.unique(own, return_inverse=True)[1] for own in levels or [np.zeros(n, int)]]
        self._edges = starts(np.array([own.max() + 1 for own in codes]))
        columns = (np.transpose(codes) + self._edges[:-1]).ravel()
        self._z = sparse.csr_array((np.ones(len(columns)), columns, np.arange(n + 1) * len(codes)))
        self._across = self._z.T.tocsr()
        normal = self._across @ sparse.diags_array(weights) @ self._z
        normal += sparse.diags_array(_RIDGE * (len(codes) > 1) * normal.diagonal())
        self._factor = splu(
            normal.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        self._basis = np.zeros((n, 0))
        if (others := np.hstack([self._basis, *patterns])).size:
            size = (weights @ others**2).max()
            others = others - self.fitted(weights[:, None] * others)
            squares, axes = np.linalg.eigh(others.T * weights @ others)
            kept = squares > 1e-9 * size
            self._basis = others @ (axes[:, kept] / np.sqrt(squares[kept]))
        self.rank = min(int(self._edges[-1]) + 1 - len(codes) + self._basis.shape[1], n)

    def _effects(self, sums: Array) -> Array:
        return self._factor.solve(self._across @ sums)

    def first_effects(self, sums: Array) -> Array:
        """Give the effects of those of the first column's levels that occur, net of the others'."""
        return self._effects(sums)[: self._edges[1]]

    def fitted(self, sums: Array) -> Array:
        """Give the (cell, column) fitted values, from the cells' weighted values."""
        return self._z @ self._effects(sums) + self._basis @ (self._basis.T @ sums)
