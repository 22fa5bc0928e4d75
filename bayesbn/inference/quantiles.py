"""Quantiles of a numeric target under each draw, from its cdf on a grid that closes in on them."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from bayesbn.arrays import Array
from bayesbn.families.numeric import Numeric

# Brackets are narrowed to this, in normal scores of their probabilities. Few go on to the second.
_NARROW, _NARROWEST = 0.03, 1e-7
_ROUNDS, _NEW_POINTS, _MOST_POINTS, _FARTHEST = 40, 24, 1000, 30.0
# After a pilot: the step of the first grid, how far it reaches in sds, and how narrow will do.
_STEP, _REACH, _AFTER_PILOT = 0.125, 5.0, 0.25

# What gives the (row, range, draw) probabilities of some (range, 2) ranges, and their error.
type Chances = Callable[[Array], tuple[Array, float]]


def quantiles(
    chances: Chances, response: Numeric, levels: Array, pilot: Chances | None = None
) -> tuple[Array, float]:
    """Give the standardised (row, level, draw) quantiles, and their error.

    The grid is even in the inverse hyperbolic sine of the support's link, so it reaches far in few
    steps. Where each of its points is costly, a ``pilot`` under a few draws says where to put them.
    """
    whole = response.support.whole

    def value(t: Array) -> Array:
        if whole:
            return response.snap(np.maximum(np.sinh(t), -response.centre / response.scale))
        with np.errstate(over="ignore", invalid="ignore"):
            return response.snap(response.from_line(np.sinh(t).clip(-1e9, reach))[0])

    reach = 200 / response.line[1] if response.support.bounded else np.inf
    grid, new, error = np.zeros(0), np.linspace(-2, 2, 9), 0.0
    parts, narrow = list[Array](), None
    if pilot is not None:
        rough = quantiles(pilot, response, levels)[0]
        rough = np.arcsinh(rough if whole else response.to_line(rough))
        mean, spread = rough.mean(axis=2).ravel(), _REACH * rough.std(axis=2).ravel()
        ends = zip((mean - spread) // _STEP, (mean + spread) // _STEP + 2, strict=True)
        if (
            len(near := np.unique(np.concatenate([np.arange(*own) for own in ends])))
            < _MOST_POINTS / 10
        ):
            new, narrow = _STEP * near, _AFTER_PILOT
    for _ in range(_ROUNDS):
        edges, which = np.unique(value(new), return_inverse=True)
        found, own = chances(np.column_stack([np.full(len(edges), -np.inf), edges]))
        parts.append(found[:, which])
        grid, error = np.append(grid, new), max(error, own)
        order = np.argsort(grid)
        t, cdf = grid[order], np.concatenate(parts, axis=1)[:, order]
        # The first point at which each level is reached.
        above = np.stack([(cdf < level - 1e-12).sum(axis=1) for level in levels], axis=1)
        upper, lower = above.clip(max=len(t) - 1), (above - 1).clip(min=0)
        low, high = (
            ndtri(np.take_along_axis(cdf, i, 1).clip(1e-15, 1 - 1e-15)) for i in (lower, upper)
        )
        new = _further_points(t, value, above, high - low, response, narrow)
        if not len(new) or len(grid) + len(new) > _MOST_POINTS:
            break
    if whole:
        return value(t[upper]), float(
            np.median(value(t[upper]) - value(t[lower]) > 1.5 / response.scale)
        )
    share = (ndtri(levels)[:, None] - low) / np.maximum(high - low, 1e-300)
    left, right = np.sinh(t[lower]), np.sinh(t[upper])
    found = value(np.arcsinh(left + share.clip(0, 1) * (right - left)))
    width = value(t[upper]) - value(t[lower])
    slope = width / np.maximum(high - low, 1e-12)
    return found, float(np.median(width * (high - low) / 8 + 2.5 * error * slope))


def _further_points(
    t: Array,
    value: Callable[[Array], Array],
    above: Array,
    gaps: Array,
    response: Numeric,
    narrow: float | None,
) -> Array:
    """Give points past an end that some quantile lies beyond, and within each wide bracket."""
    points = [np.zeros(0)]
    for end, sign, beyond in ((t[0], -1, above == 0), (t[-1], 1, above == len(t))):
        further = end + sign * np.array([0.5, 1.0])
        if beyond.any() and abs(end) < _FARTHEST and value(further[1:]) != value(np.array([end])):
            points.append(further)
    inner = (above > 0) & (above < len(t))
    used, steps = np.unique(above[inner]), np.diff(value(t), prepend=0)
    if response.support.whole:
        wide = used[steps[used] > 1.5 / response.scale]
    else:
        wide = np.unique(
            above[inner & (gaps > (narrow or (_NARROW if len(used) > 4 else _NARROWEST)))]
        )
        wide = wide[steps[wide] > 1e-12]
    count = 1 if narrow else max(1, _NEW_POINTS // max(len(wide), 1))
    points += [np.linspace(t[i - 1], t[i], count + 2)[1:-1] for i in wide]
    return np.concatenate(points)
