"""Choosing a family for a numeric column that is not declared."""

import numpy as np
from scipy import special

from bayesbn.arrays import Array
from bayesbn.families.family import BUILT_IN, Family
from bayesbn.families.support import CLOSEST
from bayesbn.families.zeros import with_zeros

# The share of a Gaussian that may lie below zero.
_BELOW_ZERO = 0.01
# Larger whole numbers are amounts, such as prices, and too many to sum over.
_LARGEST_COUNT = 500
# In nats. Numbers that are all under 1 may only be in large units, where a beta is a gamma.
_CLEARLY = 3.0


def choose_family(values: Array) -> tuple[Family | None, str]:
    """Give a family that cannot be negative, if a column needs one, and say why."""
    spread = values.std()
    if (
        values.min() < 0
        or not spread
        or (below := special.ndtr(-values.mean() / spread)) < _BELOW_ZERO
    ):
        return None, ""
    cause = f"it is never negative, and a Gaussian would put {below:.0%} of it below zero"
    if (values % 1 == 0).all() and values.max() <= _LARGEST_COUNT:
        return BUILT_IN["negative_binomial"], f"{cause}; its values are whole numbers"
    positive = values[values > 10 * CLOSEST * (spread + values.mean())]
    fits = _log_likelihoods(positive) if np.ptp(positive) else {"gamma": 0.0}
    best = max(fits, key=lambda name: fits[name] - _CLEARLY * (name == "beta"))
    cause += f"; {best} fits its values best"
    if len(positive) == len(values):
        return BUILT_IN[best], cause
    return with_zeros(BUILT_IN[best]), f"{cause}, and {len(values) - len(positive):,} are zero"


def _log_likelihoods(y: Array) -> dict[str, float]:
    """Fit each candidate to the column alone, by estimates that are close to the maximum."""
    logs, mean = np.log(y), y.mean()
    # Minka's (2002) approximation, which is within 1.5%.
    excess = max(np.log(mean) - logs.mean(), 1e-12)
    shape = (3 - excess + np.sqrt((excess - 3) ** 2 + 24 * excess)) / (12 * excess)
    estimates = {
        "gamma": {"mu": mean, "shape": shape},
        "lognormal": {"mu": logs.mean(), "sigma": logs.std()},
    }
    if y.max() < 1 - 1e3 * CLOSEST:
        phi = mean * (1 - mean) / y.var() - 1
        estimates["beta"] = {"logit_mu": special.logit(mean), "phi": phi}
    return {
        name: float(BUILT_IN[name].function("log_density")(y, **own).sum())
        for name, own in estimates.items()
    }
