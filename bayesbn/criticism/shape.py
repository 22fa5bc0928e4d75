"""Tests of whether residuals have the shape of a standard normal distribution.

Each gives a p-value and the size of the departure.
"""

import numpy as np
import scipy
from scipy import special

from bayesbn.arrays import Array

LEAST_ROWS = 20
# In standard deviations, each a whole number of tenths.
_WINDOWS, _REACH = (3, 6, 10), 5


def dispersion(z: Array) -> tuple[float, float]:
    """Test whether the variance is 1. The size is the variance."""
    variance, freedom = z.var(ddof=1), len(z) - 1
    chances = (
        special.chdtr(freedom, freedom * variance),
        special.chdtrc(freedom, freedom * variance),
    )
    return 2 * min(chances), variance


def zeros(seen: Array, chances: Array) -> tuple[float, float]:
    """Test whether more rows are zero than their chances allow. The size is the share too many."""
    count, expected = int(seen.sum()), chances.sum()
    if count <= expected:
        return 1.0, 0.0
    return float(scipy.stats.poisson_binom.sf(count - 1, chances.clip(0, 1))), (
        count - expected
    ) / len(seen)


def humps(z: Array) -> tuple[float, float]:
    """Look for a valley: a window with fewer residuals than one on its left and one on its right.

    The size is the valley's depth as a share of the lower hump.
    """
    bins = np.histogram((z - z.mean()) / z.std(), 20 * _REACH, (-_REACH, _REACH))[0]
    deepest, depth, tried = 0.0, 0.0, 0.0
    for width in _WINDOWS:
        counts = np.convolve(bins, np.ones(width), "valid")
        left, right = np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]
        hump, valley = np.minimum(left[: -2 * width], right[2 * width :]), counts[width:-width]
        # Where the density is flat, the difference of two counts has their sum as its variance.
        scores = (hump - valley) / np.sqrt(np.maximum(hump + valley, 1))
        tried += 2 * 20 / width
        if scores[best := scores.argmax()] > deepest:
            deepest, depth = scores[best], 1 - valley[best] / hump[best]
    return min(1.0, tried * special.ndtr(-deepest)), depth


def skew(z: Array) -> tuple[float, float]:
    """Compare the mean with the median, as Miao, Gel and Gastwirth (2006) do.

    Unlike the third moment, this is seldom set off by tails that are heavy on both sides. The
    size is the skewness.
    """
    deviations = z - np.median(z)
    spread = np.sqrt(np.pi / 2) * np.abs(deviations).mean()
    score = deviations.mean() / spread * np.sqrt(len(z) / (np.pi / 2 - 1))
    return 2 * special.ndtr(-abs(score)), np.mean((z - z.mean()) ** 3) / z.std() ** 3


def tails(z: Array) -> tuple[float, float]:
    """Test the fourth moment, as Anscombe and Glynn (1983) do. The size is the excess kurtosis."""
    return scipy.stats.kurtosistest(z).pvalue, np.mean((z - z.mean()) ** 4) / z.var() ** 2 - 3
