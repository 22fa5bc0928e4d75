"""Summing out the few directions in which a function has a heavy tail under the posterior.

Whole steps in those directions make a lattice through each draw. Given its lattice, a draw is at
each point in proportion to the posterior there. So the function's mean over those points has the
same expectation as the function, whatever the steps are, and good steps take away its tail.
"""

from collections.abc import Callable, Mapping

import numpy as np

from bayesbn.arrays import Array, chunks, distinct

# By node, the (coordinate, direction) steps.
type Steps = dict[int, Array]

# In posterior sds.
_STEP = 2.0
# The search stops at points this many nats below a draw's sums, and gives up past so many steps.
_NEGLIGIBLE, _MOST_STEPS, _MOST_POINTS = 6.0, 16, 150
# A node moves if it explains this share of the variance, and that many times what chance would.
_LEAST_SHARE, _CHANCE = 0.01, 3


def steps_for(points: Mapping[int, Array], log_f: Array, n_directions: int) -> Steps:
    """Find where a function rises, from each node's (coordinate, draw) points.

    The nodes that explain most of it get a direction each, and the others share the last.
    Gives nothing if fewer nodes than directions explain any.
    """
    scores, found = (log_f - log_f.mean()) / log_f.std(), []
    for node, own in points.items() if np.isfinite(scores).all() else ():
        slope, chance = own @ scores / len(scores), len(own) / len(scores)
        share = slope @ np.linalg.lstsq(np.atleast_2d(np.cov(own)), slope)[0]
        if share > _CHANCE * chance + _LEAST_SHARE:
            found.append((share - chance, node, slope))
    if len(found) < n_directions:
        return {}
    found.sort(key=lambda own: -own[0])
    direction = np.minimum(np.arange(len(found)), n_directions - 1)
    lengths = np.sqrt(np.bincount(direction, [share for share, *_ in found]))
    return {
        node: np.outer(slope, _STEP / lengths * (np.arange(n_directions) == own))
        for own, (_, node, slope) in zip(direction, found, strict=True)
    }


def log_means(
    at: Callable[[Array, Array], tuple[Array, Array]], n_draws: int, n_directions: int
) -> Array | None:
    """Give the log of the function's mean on each draw's lattice, or None if those reach too far.

    ``at`` takes some draws and their (direction, draw) numbers of steps. It gives the logs of the
    posterior and of the function there.
    """
    sums, axes = np.full((2, n_draws), -np.inf), np.eye(1 + n_directions, dtype=int)[1:]
    # A point is a draw and its steps.
    seen = edge = np.pad(np.arange(n_draws)[:, None], [(0, 0), (0, n_directions)])
    for _ in range(_MOST_STEPS):
        found = [at(edge[own, 0], edge[own, 1:].T) for own in chunks(len(edge), n_draws)]
        terms = np.hstack(found).cumsum(axis=0)
        for total, own in zip(sums, terms, strict=True):
            np.logaddexp.at(total, edge[:, 0], own)
        edge = edge[(terms > sums[:, edge[:, 0]] - _NEGLIGIBLE).any(axis=0)]
        both = np.vstack([seen, *(edge + step for step in (*axes, *-axes))])
        first = distinct(both.T, len(both))[0]
        seen, edge = both[first], both[first[len(seen) :]]
        if not len(edge):
            return sums[1] - sums[0]
        if len(seen) > _MOST_POINTS * n_draws:
            break
    return None
