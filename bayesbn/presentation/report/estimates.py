"""A posterior as a reader sees it: a few digits, a verdict, and a bar on an axis."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import median_high

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtr

from bayesbn.arrays import Array
from bayesbn.data.schema import Variable
from bayesbn.posterior.summary import describe_draws
from bayesbn.presentation.report.wording import number

# A direction is called clear from this probability on.
CLEAR = 0.99


def per_cent(variable: Variable) -> int:
    """Give what a node's averages are multiplied by, so that probabilities are in per cent."""
    return 100 if variable.discrete else 1


@dataclass(frozen=True)
class Estimate:
    """A mean with its interval, and the ``doubt``: the chance that it has the other sign."""

    mean: float
    sd: float
    low: float
    high: float
    doubt: float
    ci_prob: float
    least_digits: int = 0

    @classmethod
    def of(cls, draws: Array, ci_prob: float) -> "Estimate":
        """Sum up some draws."""
        mean, sd, low, high = map(float, describe_draws(draws, ci_prob).values())
        return cls(mean, sd, low, high, float(np.mean(draws * mean <= 0)), ci_prob)

    @classmethod
    def around(cls, mean: float, error: float) -> "Estimate":
        """Give a number with two standard errors on each side."""
        doubt = float(ndtr(-abs(mean) / error)) if error else 0.0
        return cls(mean, error, mean - 2 * error, mean + 2 * error, doubt, 2 * float(ndtr(2)) - 1)

    @classmethod
    def check(cls, ci_prob: float) -> None:
        """Refuse a probability that no interval can have."""
        cls.of(np.zeros(1), ci_prob)

    @property
    def clarity(self) -> float:
        """Its distance from zero, in standard deviations."""
        return abs(self.mean) / self.sd if self.sd > 0 else 0.0

    def verdict(self, among: float = 1) -> str:
        """Say how sure its sign is, if it was picked from ``among`` so many comparisons."""
        if self.low <= 0 <= self.high or self.doubt * among > (1 - self.ci_prob) / 2:
            return "unclear"
        return "clear" if self.doubt * among <= 1 - CLEAR else "suggestive"

    @property
    def digits(self) -> int:
        """The decimals that its interval can support."""
        reach = (self.high - self.low) / 2 or abs(self.mean) / 100
        own = -int(np.floor(np.log10(reach / 5))) if 0 < reach < np.inf else 0
        return max(own, self.least_digits)

    def on(self, axis: "Axis") -> "Estimate":
        """Give it at least the decimals of the others on an axis, so that a column lines up."""
        return replace(self, least_digits=axis.digits)

    def write(self, amount: float, signed: bool = False) -> str:
        """Write a number with those decimals."""
        return number(amount, self.digits, signed)

    def interval(self, signed: bool = False) -> str:
        """Write the interval."""
        return f"{self.write(self.low, signed)} to {self.write(self.high, signed)}"

    @property
    def in_words(self) -> str:
        """The interval of a difference, in which words take the place of signs."""
        near, far = sorted([abs(self.low), abs(self.high)])
        if self.low * self.high > 0:
            return f"{self.write(near)} to {self.write(far)}"
        return f"from {self.write(-self.low)} lower to {self.write(self.high)} higher"


class Axis:
    """A scale on which some intervals, and any ``origin``, all fit."""

    def __init__(self, estimates: Iterable[Estimate], origin: float | None = 0.0) -> None:
        estimates = list(estimates)
        self.digits = median_high([own.digits for own in estimates] or [0])
        ends = [end for own in estimates for end in (own.low, own.mean, own.high)]
        ends = [end for end in (*ends, origin) if end is not None and np.isfinite(end)] or [0.0]
        margin = 0.07 * (max(ends) - min(ends)) or 1.0
        self.origin, self._low, self._high = origin, min(ends) - margin, max(ends) + margin
        # A label must not stick out past an end.
        self._inset = margin / 2

    def place(self, amount: float) -> float:
        """Give a number's position, in per cent of the axis."""
        return round(
            float(np.clip(100 * (amount - self._low) / (self._high - self._low), 0, 100)), 1
        )

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The positions and labels of a few round numbers."""
        ends = self._low + self._inset, self._high - self._inset
        marks = MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=2).tick_values(*ends)
        digits = max(0, -int(np.floor(np.log10(marks[1] - marks[0]) + 1e-9)))
        inside = (mark for mark in marks if ends[0] <= mark <= ends[1])
        return [(self.place(mark), number(mark, digits)) for mark in inside]
