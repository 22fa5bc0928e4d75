"""The values that a column can take, and the links between those and the whole line."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from bayesbn.arrays import Array

# A standardised value cannot come closer to a bound than this, in standard deviations.
CLOSEST = 1e-14
# Added to a count, this makes it stand for all counts from there up.
OR_MORE = 0.25


@dataclass(frozen=True)
class Link:
    """A map onto the whole line. Its ``inverse`` takes values and then NumPy or PyTensor."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Any, Any], Any]


LINKS = {
    "identity": Link(lambda x: x, lambda x, xp: x),
    "log": Link(np.log, lambda x, xp: xp.exp(x)),
    "logit": Link(logit, lambda x, xp: 1 / (1 + xp.exp(-x))),
}


@dataclass(frozen=True)
class Support:
    """The numbers strictly between two bounds.

    Attributes
    ----------
    words
        What a message calls them.
    link
        The link that takes their mean to the whole line.
    whole
        Whether only whole numbers count.
    closed
        Whether the lower bound itself belongs.
    """

    words: str
    link: str = "identity"
    low: float = -np.inf
    high: float = np.inf
    whole: bool = False
    closed: bool = False

    def holds(self, values: Array) -> Array:
        """Tell which of some numbers belong."""
        above = values >= self.low if self.closed else values > self.low
        return above & (values < self.high) & ((values % 1 == 0) | (not self.whole))

    def margin(self, values: Array) -> float:
        """Give the distance from a bound within which standardising some values would blur one."""
        return float(10 * CLOSEST * (values.std() + values.mean() - self.low))

    @property
    def bounded(self) -> bool:
        """Whether it has a lower bound."""
        return self.low > -np.inf

    def inverse(self, x: Array) -> tuple[Array, Array]:
        """Undo its link, and give the derivative of that."""
        value = LINKS[self.link].inverse(x, np)
        return value, value * (1 - value / self.high) if self.bounded else np.ones_like(value)

    def origin(self, centre: float) -> float:
        """Give a column's centre on the link's scale, or 0 if it has no place there."""
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(LINKS[self.link].forward(centre), posinf=0, neginf=0))

    def stretched(self, bounds: tuple[float, float] | None, closed: bool) -> "Support":
        """Give the numbers that a column can hold, with other ``bounds`` or with its lower one."""
        if not (bounds or closed):
            return self
        low, high = bounds or (self.low, self.high)
        words = f"numbers between {low:g} and {high:g}, without the ends"
        if closed:
            words = f"numbers from {low:g} " + ("up" if high == np.inf else f"to below {high:g}")
        return Support(words, self.link, low, high, closed=closed)


SUPPORTS = {
    "real": Support("numbers"),
    "positive": Support("numbers above 0", "log", low=0),
    "unit": Support("numbers between 0 and 1, without the ends", "logit", 0, 1),
    "counts": Support("whole numbers from 0 up", "log", low=-1, whole=True),
}
