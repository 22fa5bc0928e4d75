"""A last linear map, along the few directions in which several nodes' parameters move together.

The other maps treat each node as if the rest were known. But the items of a factor share its
sampling error, so their intercepts are far less certain together than one by one.
"""

from collections.abc import Callable

import numpy as np

from bayesbn.arrays import Array

_STEP, _MOST_COORDINATES, _MOST_DIRECTIONS = 1e-4, 1000, 40
# Smaller changes of scale are not worth their cost, and larger ones are not to be trusted.
_LEAST, _MOST = 1.3, 100.0
# Unless some direction is this much wider than the rest, NUTS does as well without a map.
_WORTH = 3.0
# So many sds away, the log-density may have fallen by twice as much as a normal's.
_AWAY, _MOST_FALL = 3.0, 9.0
# The shares of the curvature's sd that are tried in turn.
_SHARES = (1.0, 0.85, 0.7)


def fit_stretch(function: Callable[[Array], tuple[float, Array]], x: Array, free: Array) -> Array:
    """Fit a map to the curvature at ``x``, in the ``free`` coordinates, which are zero there.

    Returns
    -------
    numpy.ndarray
        Shape (2, direction, coordinate): ``u`` and ``v`` of the symmetric ``z + (u @ z) @ v``.
    """
    n, none, (height, gradient) = int(free.sum()), np.zeros((2, 0, len(x))), function(x)
    if not 1 < n <= _MOST_COORDINATES:
        return none
    axes = np.zeros((n, len(x)))
    axes[:, free] = np.eye(n)
    curvature = np.array([gradient - function(x + _STEP * axis)[1] for axis in axes])[:, free]
    if not np.isfinite(curvature).all():
        return none
    values, vectors = np.linalg.eigh((curvature + curvature.T) / (2 * _STEP))
    sds = values.clip(_MOST**-2, _MOST**2) ** -0.5
    chosen = np.argsort(-np.abs(np.log(sds)))[:_MOST_DIRECTIONS]
    directions, sds = vectors.T[chosen] @ axes, sds[chosen]

    if sds.max() < _WORTH:
        return none

    def is_within_reach(step: Array) -> bool:
        return all(height - function(x + z * step)[0] < _MOST_FALL for z in (_AWAY, -_AWAY))

    for i in np.flatnonzero(sds > _LEAST):
        share = next((s for s in _SHARES if is_within_reach(s * sds[i] * directions[i])), None)
        if share is None:
            # A ridge that bends is flat only at its middle, and no linear map suits it.
            return none
        sds[i] = max(share * sds[i], 1)
    kept = np.abs(np.log(sds)) > np.log(_LEAST)
    return np.array([directions, (sds - 1)[:, None] * directions])[:, kept]
