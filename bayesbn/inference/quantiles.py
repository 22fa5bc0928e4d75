"""Quantiles of a numeric target under each draw, from its cdf on a grid that closes in on them."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from bayesbn.arrays import Array
from bayesbn.families.numeric import Numeric
from bayesbn.progress import once_slow

# Brackets are narrowed to this, in normal scores of their probabilities. Few go on to the second.
_NARROW, _NARROWEST = 0.03, 1e-7
_ROUNDS, _NEW_POINTS, _MOST_POINTS, _FARTHEST = 40, 24, 1000, 30.0
# After a pilot: the step of the first grid, and how far it reaches in sds.
_STEP, _REACH = 0.125, 5.0
# A bracket up to this wide will do if the cubic term of its interpolation is under some scores, and
# under some share of the quantile's spread over the draws.
_WIDEST, _CUBIC_TERM, _SHARE_OF_SPREAD = 0.6, 3e-4, 0.03
# The brackets that will do for a pilot, and where the cdf is costly or rough.
_FOR_A_PILOT, WIDE = 0.5, 0.25

# What gives the (row, range, draw) probabilities of some (range, 2) ranges, and their error.
type Chances = Callable[[Array], tuple[Array, float]]


def quantiles(
    chances: Chances,
    response: Numeric,
    levels: Array,
    pilot: Chances | None = None,
    narrow: float | None = None,
) -> tuple[Array, float]:
    """Give the standardised (row, level, draw) quantiles, and their error.

    The grid is even in the inverse hyperbolic sine of the support's link, so it reaches far in few
    steps. Where each of its points is costly, a ``pilot`` under a few draws says where to put them.
    Brackets that are as ``narrow`` as some normal scores will do.
    """
    whole = response.support.whole

    def value(t: Array) -> Array:
        if whole:
            return response.snap(np.maximum(np.sinh(t), -response.centre / response.scale))
        with np.errstate(over="ignore", invalid="ignore"):
            return response.snap(response.from_line(np.sinh(t).clip(-1e9, reach))[0])

    reach = 200 / response.line[1] if response.support.bounded else np.inf
    grid, new, error = np.zeros(0), np.linspace(-2, 2, 9), 0.0
    parts = list[Array]()
    if pilot is not None:
        rough = quantiles(pilot, response, levels, narrow=_FOR_A_PILOT)[0]
        rough = np.arcsinh(rough if whole else response.to_line(rough))
        mean, spread = rough.mean(axis=2).ravel(), _REACH * rough.std(axis=2).ravel()
        ends = zip((mean - spread) // _STEP, (mean + spread) // _STEP + 2, strict=True)
        if (
            len(near := np.unique(np.concatenate([np.arange(*own) for own in ends])))
            < _MOST_POINTS / 10
        ):
            # A cubic takes a further point on either side.
            padded = narrow is None and len(near) < 5
            new = _STEP * (np.unique([near - 1, near, near + 1]) if padded else near)
    for _ in once_slow(range(_ROUNDS), "Closing in", lambda done: 1 - 0.5 ** (done + 1)):
        edges, which = np.unique(value(new), return_inverse=True)
        found, own = chances(np.column_stack([np.full(len(edges), -np.inf), edges]))
        parts.append(found[:, which])
        grid, error = np.append(grid, new), max(error, own)
        order = np.argsort(grid)
        t, cdf = grid[order], np.concatenate(parts, axis=1)[:, order]
        # The first point at which each level is reached.
        above = np.stack([(cdf < level - 1e-12).sum(axis=1) for level in levels], axis=1)
        upper, lower = above.clip(max=len(t) - 1), (above - 1).clip(min=0)
        scores = [
            ndtri(np.take_along_axis(cdf, i, 1).clip(1e-15, 1 - 1e-15))
            for i in ((above + k).clip(0, len(t) - 1) for k in (-2, -1, 0, 1))
        ]
        line = [np.sinh(t)[(above + k).clip(0, len(t) - 1)] for k in (-2, -1, 0, 1)]
        found, doubt = _interpolated(scores, line, ndtri(levels)[:, None], error)
        gaps = scores[2] - scores[1]
        # A straight line need be no closer than the cdf itself is.
        if narrow is None and pilot is not None and 20 * error > _NARROW**2:
            narrow = min(np.sqrt(20 * error), WIDE)
        new = _further_points(t, value, above, np.where(doubt < np.inf, 0, gaps), response, narrow)
        if not len(new) or len(grid) + len(new) > _MOST_POINTS:
            break
    if whole:
        return value(t[upper]), float(
            np.median(value(t[upper]) - value(t[lower]) > 1.5 / response.scale)
        )
    width = value(t[upper]) - value(t[lower])
    slope = width / np.maximum(gaps, 1e-12)
    errors = np.minimum(width * gaps / 8, np.minimum(doubt, 1) * slope) + 2.5 * error * slope
    return value(np.arcsinh(found)), float(np.median(errors))


def _interpolated(
    scores: list[Array], line: list[Array], wanted: Array, error: float
) -> tuple[Array, Array]:
    """Interpolate between the middle two of four points: by a cubic where that is to be trusted.

    Gives also the cubic term, in scores, which is infinite where a straight line was taken.
    """
    gap, width = scores[2] - scores[1], line[2] - line[1]
    share = ((wanted - scores[1]) / np.maximum(gap, 1e-300)).clip(0, 1)
    # The cdf's own error shows in that term too, and no further point would take it away.
    allowed = np.clip(5 * error, _CUBIC_TERM, 10 * _CUBIC_TERM)
    straight = line[1] + share * width
    with np.errstate(all="ignore"):
        slopes = [(line[k + 1] - line[k]) / (scores[k + 1] - scores[k]) for k in range(3)]
        left, right = ((slopes[k + 1] - slopes[k]) / (scores[k + 2] - scores[k]) for k in range(2))
        bend = left + (right - left) * (wanted - scores[0]) / (scores[3] - scores[0])
        doubt = np.abs((right - left) / slopes[1]) * gap**2 / 8
        spread = straight.std(axis=-1, keepdims=True) / slopes[1]
        trusted = (doubt < np.minimum(allowed, _SHARE_OF_SPREAD * spread)) & (gap < _WIDEST)
        cubic = straight - share * (1 - share) * gap**2 * bend
    return np.where(trusted, cubic, straight), np.where(trusted, doubt, np.inf)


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
