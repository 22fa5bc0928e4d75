"""Where the data have no rows like these at some level of a treatment.

There an effect rests on the form of the regressions alone. This needs no model of the treatment:
it looks at the strata of the discrete covariates, and at a least-squares propensity score.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, distinct, evenly

# A gap counts once chance would have put this many rows in it, and a tail once it has this share.
_EXPECTED, _LEAST_TAIL = 5, 0.1
# A dose counts as seen within this many residual sds of one that was.
_MARGIN = 0.25
_MOST_STATES, _MOST_ROWS = 50, 20_000


@dataclass(frozen=True, eq=False)
class Overlap:
    """Rows' covariates, any of which may be NaN.

    Attributes
    ----------
    numbers, states, groups
        Columns of standardised numbers, of states' codes, and of grouping columns' levels.
    together
        How many rows got their treatment together, on average.
    """

    numbers: list[Array]
    states: list[Array]
    groups: list[Array]
    n_rows: int
    together: float

    @cached_property
    def _strata(self) -> list[Array]:
        codes = [pd.factorize(own, use_na_sentinel=False)[0] for own in self.states]
        return [*codes, *self.groups, distinct(codes, self.n_rows)[1]]

    def _score(self, values: Array) -> Array:
        """Regress a column that may have gaps on the covariates, and predict every row."""
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[evenly(len(rows), _MOST_ROWS)]
        codes = [own for own in self._strata[:-1] if own.max() < _MOST_STATES]
        numbers = [np.nan_to_num(own) for own in self.numbers]
        blocks = [np.eye(own.max() + 1)[own[rows]] for own in codes]
        design = np.column_stack([*blocks, *(own[rows] for own in numbers), np.ones(len(rows))])
        # A little ridge, since the indicators add up to the constant.
        gram = design.T @ design + 1e-6 * np.eye(design.shape[1])
        slopes = np.linalg.solve(gram, design.T @ values[rows])
        *by_state, rest = np.split(slopes, np.cumsum([own.shape[1] for own in blocks], dtype=int))
        found = np.full(self.n_rows, rest[-1])
        for own, code in zip(by_state, codes, strict=True):
            found += own[code]
        return found + sum(slope * own for slope, own in zip(rest, numbers, strict=False))

    def lacking_state(self, has: Array) -> Array:
        """Mark the rows unlike any that ``has`` a state. That is 1, 0, or NaN for unknown."""
        seen, treated = ~np.isnan(has), has == 1
        if not treated.any():
            return np.ones(self.n_rows, bool)
        score = self._score(has)
        lowest = (score < score[treated].min() - 1e-6).astype(np.int64)
        # Under any confounding, the last few rows of a tail have none.
        lowest *= lowest[seen].mean() >= _LEAST_TAIL or not lowest[seen].any()
        lacking = np.zeros(self.n_rows, bool)
        for stratum in (*self._strata, lowest):
            expected = np.bincount(stratum, seen) * treated.sum() / seen.sum() / self.together
            # A stratum that only new rows have is as empty as can be.
            empty = (expected >= _EXPECTED) | (expected == 0) & (stratum is not self._strata[-1])
            lacking |= (empty & (np.bincount(stratum, treated) == 0))[stratum]
        return lacking

    def lacking_doses(self, doses: Array, levels: Array) -> Array:
        """Mark the (level, row) pairs that lie further from what the row predicts than any does."""
        if np.isnan(doses).all():
            return np.ones((len(levels), self.n_rows), bool)
        score = self._score(doses)
        residuals, wanted = doses - score, levels[:, None] - score
        margin = _MARGIN * np.nanstd(residuals) + 1e-6
        outside = (levels < np.nanmin(doses) - 1e-9) | (levels > np.nanmax(doses) + 1e-9)
        low, high = np.nanmin(residuals) - margin, np.nanmax(residuals) + margin
        return outside[:, None] | (wanted < low) | (wanted > high)
