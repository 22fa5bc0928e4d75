"""Bridge sampling (Meng and Wong, 1996): the ratio of two densities' normalising constants."""

import numpy as np
import scipy
from scipy.special import expit

from bayesbn.arrays import Array

# At this overlap, runs of 1,000 and 4,000 draws give their log-ratio with an error of about 0.1.
LEAST_OVERLAP = 0.15


def bridge_ratio(upper: Array, lower: Array) -> tuple[float, float]:
    """Give the log of the first constant over the second, and the densities' overlap from 0 to 1.

    The arguments hold the log of the first density over the second, at draws from each.
    """

    def imbalance(log_ratio: float) -> float:
        return float(expit(log_ratio - upper).mean() - expit(lower - log_ratio).mean())

    ends = max(upper.min(), -1e15) - 50, min(max(upper.max(), lower.max()), 1e15) + 50
    if imbalance(ends[0]) >= 0 or imbalance(ends[1]) <= 0:
        return float(np.median(upper)), 0.0
    log_ratio = scipy.optimize.brentq(imbalance, *ends, maxiter=1000)
    return log_ratio, 2 * float(expit(log_ratio - upper).mean())
