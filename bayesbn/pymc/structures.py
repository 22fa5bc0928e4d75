"""The maps of a `Structure` between scores and effects, as tensors.

Scores and effects are matrices with a column for each series of effects. A shape is a scalar, or
has an entry for each series.
"""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from bayesbn.arrays import Array
from bayesbn.families.response import Tensor
from bayesbn.terms.structures import BYM2, Autoregressive, Structure

_NO_SHAPE = np.zeros((0, 1))


class Across:
    """Independent levels, and the base of the others."""

    def __init__(self, structure: Structure) -> None:
        self._structure = structure

    def effects(self, z: Tensor, shape: Tensor) -> Tensor:
        """Turn scores into effects."""
        return z

    def scores(self, effects: Tensor, shape: Tensor) -> Tensor:
        """Invert `effects`."""
        return effects

    def log_volume(self, shape: Tensor) -> Tensor:
        """Give the log-Jacobian of one series' `effects`, for a scalar shape."""
        return np.float64(0)


class _Fixed(Across):
    """A structure without a shape, which is one matrix."""

    @cached_property
    def _root(self) -> Array:
        return self._structure.effects(np.eye(self._structure.rank), _NO_SHAPE)

    def effects(self, z: Tensor, shape: Tensor) -> Tensor:
        return pt.dot(self._root, z)

    def scores(self, effects: Tensor, shape: Tensor) -> Tensor:
        return pt.dot(self._structure.scores(np.eye(len(self._root)), _NO_SHAPE), effects)

    def log_volume(self, shape: Tensor) -> Tensor:
        return np.float64(self._structure.log_volume(_NO_SHAPE))


class _Spatial(Across):
    """BYM2, whose share moves the eigenvalues of its covariance and leaves the eigenvectors."""

    _structure: BYM2

    def _sds(self, shape: Tensor) -> Tensor:
        return pt.sqrt(1 + shape * (self._structure.spectrum[0][:, None] - 1))

    def effects(self, z: Tensor, shape: Tensor) -> Tensor:
        return pt.dot(self._structure.spectrum[1], z * self._sds(shape))

    def scores(self, effects: Tensor, shape: Tensor) -> Tensor:
        return pt.dot(self._structure.spectrum[1].T, effects) / self._sds(shape)

    def log_volume(self, shape: Tensor) -> Tensor:
        return pt.log(self._sds(shape)).sum()


class _InTime(Across):
    """AR(1), with the scores in the order of time."""

    _structure: Autoregressive

    def _links(self, shape: Tensor) -> Tensor:
        """Give each later time's correlation with the one before."""
        return shape ** self._structure.timeline.steps[:, None]

    def effects(self, z: Tensor, shape: Tensor) -> Tensor:
        line, links, reach = self._structure.timeline, self._links(shape), 1
        total = pt.concatenate([z[:1], z[1:] * pt.sqrt(1 - links**2)])
        # Each pass doubles how far back the sums go, so the graph needs no loop.
        while reach < len(line.order):
            total = total[reach:].inc(links * total[:-reach])
            links, reach = links[reach:] * links[:-reach], 2 * reach
        return total[np.argsort(line.order)]

    def scores(self, effects: Tensor, shape: Tensor) -> Tensor:
        own, links = effects[self._structure.timeline.order], self._links(shape)
        return pt.concatenate([own[:1], (own[1:] - links * own[:-1]) / pt.sqrt(1 - links**2)])

    def log_volume(self, shape: Tensor) -> Tensor:
        return pt.log1p(-(self._links(shape) ** 2)).sum() / 2


def across(structure: Structure) -> Across:
    """Give a structure's maps."""
    kinds = {Structure: Across, BYM2: _Spatial, Autoregressive: _InTime}
    return kinds.get(type(structure), _Fixed)(structure)
