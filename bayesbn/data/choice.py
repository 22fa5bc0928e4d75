"""Choosing a family for a numeric column that is not declared."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import special

from bayesbn.arrays import Array
from bayesbn.families.family import BUILT_IN, Family
from bayesbn.families.support import CLOSEST, SUPPORTS
from bayesbn.families.zeros import with_zeros

# The share of a Gaussian that may lie below zero.
_BELOW_ZERO = 0.01
# Larger whole numbers are amounts, such as prices, and too many to sum over.
_LARGEST_COUNT = 500
# A sum reaches about this multiple of the largest count. So many terms take a millisecond a step.
_REACH, _MOST_TERMS = 3, 100_000
# In nats. Numbers that are all under 1 may only be in large units, where a beta is a gamma.
_CLEARLY = 3.0


def summable(columns: Mapping[str, Array], gaps_by_row: Callable[[str], Array]) -> set[str]:
    """Pick the columns that could be counts, whose gaps are then summed over.

    Sums over the gaps of one row multiply, and with lags a column can have several there. Where the
    terms would be too many, the columns with the largest values are left to be amounts, which are
    sampled.
    """
    sizes = {name: np.nanmax(v, initial=0) for name, v in columns.items() if not np.any(v % 1 > 0)}
    chosen, terms, n_gaps = set(), np.ones(1), np.zeros(1)
    for name in sorted(sizes, key=lambda name: (sizes[name], name)):
        gaps = gaps_by_row(name)
        with np.errstate(over="ignore"):
            more = terms * (_REACH * sizes[name]) ** gaps
        if sizes[name] <= _LARGEST_COUNT and more[n_gaps + gaps > 1].sum() <= _MOST_TERMS:
            chosen.add(name)
            terms, n_gaps = more, n_gaps + gaps
    return chosen


def _share_below_zero(values: Array) -> float:
    """Give what a Gaussian would put below zero, or 0 if the values themselves go there."""
    spread = values.std() if len(values) else 0
    return float(special.ndtr(-values.mean() / spread)) if spread and values.min() >= 0 else 0.0


def needs_family(values: Array) -> bool:
    """Tell whether a column is never negative, though a Gaussian would be."""
    return _share_below_zero(values[~np.isnan(values)]) >= _BELOW_ZERO


def choose_family(values: Array, count: bool) -> tuple[Family, str]:
    """Give a family that cannot be negative to a column without gaps, and say why."""
    below = _share_below_zero(values)
    cause = f"it is never negative, and a Gaussian would put {below:.0%} of it below zero"
    if count:
        return BUILT_IN["negative_binomial"], f"{cause}; its values are whole numbers"
    positive = values[values > SUPPORTS["positive"].margin(values)]
    fits = _log_likelihoods(positive) if np.ptp(positive) else {"gamma": 0.0}
    best = max(fits, key=lambda name: fits[name] - _CLEARLY * (name == "beta"))
    cause += f"; {best} fits its values best"
    if len(positive) == len(values):
        return BUILT_IN[best], cause
    return with_zeros(BUILT_IN[best]), f"{cause}, and {len(values) - len(positive):,} are zero"


def _log_likelihoods(y: Array) -> dict[str, float]:
    """Fit each candidate to the column alone, by estimates that are close to the maximum."""
    logs, mean = np.log(y), y.mean()
    # The usual closed form for the shape, which is within 1.5% of the maximum.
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
