"""A map for coefficients with learned scales, whose cost is only the square of their number.

Those that share a prior sd ``s`` form a set. Each set is rotated to the axes of its curvature,
given the sets before it, with all later parameters integrated out at their typical scales. The
score along an axis is then

    t[i] = (linear[i] - coupling[i] @ t) * v + sqrt(v) * z[i],   v = 1 / (information[i] + 1 / s²).

Under a quadratic likelihood that makes ``z`` standard normal: at any ``s`` if there is one set, and
otherwise near the typical scales. The block's other parameters follow by regression.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesbn.arrays import Array, starts


@dataclass(frozen=True, eq=False)
class ShrunkMap:
    """The arrays of that formula.

    Attributes
    ----------
    rotation
        Shape (score, coefficient).
    member
        For each score, a coefficient of its set.
    n_before
        For each score, how many are in earlier sets.
    """

    rotation: Array
    member: Array
    n_before: Array
    coupling: Array
    information: Array
    linear: Array

    @classmethod
    def flat(cls, n: int) -> "ShrunkMap":
        """Give the non-centred map, which needs no matrices."""
        return cls(np.zeros(0), np.arange(n), np.zeros(n, int), np.zeros(0), *np.zeros((2, n)))

    @classmethod
    def fit(cls, curvature: Array, linear: Array, sd: Array, sets: Sequence[Array]) -> "ShrunkMap":
        """Fit it to the likelihood's quadratic around the priors' centre, and their typical sds."""
        # What the data say of a set depends least on the scales of those that they pin down best.
        sets = sorted(sets, key=lambda own: (np.diag(curvature) * sd**2)[own].mean())
        order, n = np.concatenate(sets), len(linear)
        curvature, linear = curvature[np.ix_(order, order)], linear[order]
        rotation, coupling, information = np.zeros((n, n)), np.zeros((n, n)), np.zeros(n)
        edges = starts(sizes := np.array([len(own) for own in sets]))
        for start, end in zip(edges[-2::-1], edges[:0:-1], strict=True):
            own, before = slice(start, end), slice(start)
            values, vectors = np.linalg.eigh(curvature[own, own])
            rotation[own, own], information[own] = vectors.T, np.maximum(values, 0)
            coupling[own, before] = cross = vectors.T @ curvature[own, before]
            linear[own] = vectors.T @ linear[own]
            explained = cross.T / (information[own] + sd[order[start]] ** -2)
            curvature[before, before] -= explained @ cross
            linear[before] -= explained @ linear[own]
        coupling, rotation = coupling @ rotation.T, rotation[:, np.argsort(order)]
        return cls(rotation, order, np.repeat(edges[:-1], sizes), coupling, information, linear)
