"""Beliefs as the numbers and words that a node's card shows, in a figure or on a web page."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter1d

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema, Variable
from bayesbn.posterior.beliefs import Belief, Beliefs
from bayesbn.posterior.groups import NEW_GROUP, by_column
from bayesbn.posterior.summary import describe_draws

_POINTS, _MOST_COUNTS, _TAIL = 96, 32, 0.005
_MINUS = "\N{MINUS SIGN}"


class Bar(NamedTuple):
    """A probability or a mean, with the ends of its interval."""

    label: str
    mean: float
    low: float
    high: float
    text: str


@dataclass(frozen=True, eq=False)
class Axis:
    """The range over which a number's distribution is drawn, and whether it holds counts."""

    low: float
    high: float
    counts: bool

    @classmethod
    def over(cls, variable: Variable, samples: list[Array]) -> "Axis":
        """Choose round ends that hold nearly all of each of some samples."""
        tails = [
            np.quantile(own, [_TAIL, 0.1, 0.9, 1 - _TAIL], method="nearest") for own in samples
        ]
        # A heavy tail would squeeze the rest into a spike.
        ends = [
            np.clip(q[::3], *q[1:3] + np.array([-2, 2]) * (q[2] - q[1] or np.inf)) for q in tails
        ]
        low, high = np.min(ends), np.max(ends)
        if low == high:
            low, high = low - variable.scale, high + variable.scale
        ticks = MaxNLocator(8, steps=(1, 2, 5, 10), integer=variable.family.counts)
        first, last = np.take(ticks.tick_values(low, high), [0, -1])
        held = np.clip([first, last], variable.support.low, variable.support.high)
        first, last = held[0] if low >= held[0] else first, held[1] if high <= held[1] else last
        return cls(float(first), float(last), variable.family.counts)

    @property
    def stepped(self) -> bool:
        """Whether each count gets a bar."""
        return self.counts and self.high - self.low < _MOST_COUNTS

    def share(self, values: Any) -> Array:
        """Place values between 0 and 1."""
        half = 0.5 * self.stepped
        return ((np.asarray(values) - self.low + half) / (self.high - self.low + 2 * half)).clip(
            0, 1
        )

    def outline(self, values: Array) -> Array:
        """Give (point, 2) places and heights between 0 and 1, for a density or a count's bars."""
        if self.stepped:
            heights, edges = np.histogram(values, np.arange(self.low - 0.5, self.high + 1))
            places, heights = self.share(edges).repeat(2)[1:-1], heights.repeat(2)
        else:
            counts, edges = np.histogram(values, _POINTS, (self.low, self.high))
            spread = min(values.std(), np.ptp(np.quantile(values, [0.25, 0.75])) / 1.34 or np.inf)
            # Silverman's bandwidth, unless it would show the steps between values that repeat.
            steps = np.diff(distinct := np.unique(values))
            width = 1.06 * spread * min(len(values), 10 * len(distinct)) ** -0.2
            width = max(width, np.median(steps) if len(steps) else 0) / (edges[1] - edges[0])
            places = np.linspace(0, 1, _POINTS)
            heights = gaussian_filter1d(1.0 * counts, float(np.clip(width, 0.5, _POINTS)))
        heights = heights / (heights.max() or 1)
        return np.column_stack([[0, *places, 1], [0, *heights, 0]])

    @property
    def labels(self) -> list[str]:
        """Its ends in words."""
        ends, span = (self.low, self.high), self.high - self.low
        for unit, suffix in ((1e6, "M"), (1e3, "k")):
            if 10 * unit <= span < 1e9:
                return [number(end / unit, span / unit, True) + suffix * bool(end) for end in ends]
        return [number(end, span, True) for end in ends]


@dataclass(frozen=True, eq=False)
class Card:
    """What a node shows.

    Attributes
    ----------
    setting
        ``"seen"``, ``"do"``, or empty for a node of which nothing is said.
    bars
        One for each state, or one for a number's mean.
    axis, values
        For a number that is not known, its distribution.
    """

    setting: str
    bars: list[Bar]
    axis: Axis | None
    values: Array | None
    refusal: str
    exact: bool

    def write(self, value: float) -> str:
        """Write a probability, or a value of the number."""
        return percent(value) if self.values is None else number(value, _span(self.values))

    def change(self, difference: float) -> str:
        """Write a change with its sign, in points for a probability, unless it rounds to none."""
        size = abs(difference)
        text = f"{100 * size:.0f}" if self.values is None else self.write(size)
        return f"{'+' if difference > 0 else _MINUS}{text}" if text.strip("0.") else ""


def cards_of(schema: Schema, beliefs: Beliefs, ci_prob: float, *others: Beliefs) -> list[Card]:
    """Give each node's card, with axes that also suit some ``others``."""
    known, cards = beliefs.known, []
    for node, belief in enumerate(beliefs.nodes):
        variable, axis = schema.variables[node], None
        said = node in known.soft or node in known.bounds or not np.isnan(known.values[node])
        if belief.values is not None:
            samples = (own.nodes[node].values for own in (beliefs, *others))
            axis = Axis.over(variable, [own for own in samples if own is not None])
        setting = "do" if node in known.cut else "seen" * said
        bars = _bars(variable, belief, ci_prob)
        cards.append(Card(setting, bars, axis, belief.values, belief.refusal, belief.exact))
    return cards


def _bars(variable: Variable, belief: Belief, ci_prob: float) -> list[Bar]:
    if belief.draws is None:
        return []
    mean, _, low, high = (own.tolist() for own in describe_draws(belief.draws, ci_prob).values())
    if variable.discrete:
        return list(map(Bar, map(str, variable.states), mean, low, high, map(percent, mean)))
    if belief.values is None:
        return [Bar("", mean[0], mean[0], mean[0], f"{mean[0]:,.12g}".replace("-", _MINUS))]
    return [Bar("mean", mean[0], low[0], high[0], number(mean[0], _span(belief.values)))]


def _span(values: Array) -> float:
    return float(np.ptp(np.quantile(values, [0.1, 0.9]))) or float(values.std()) or 1.0


def percent(probability: float) -> str:
    """Write a probability, without rounding one that is possible to 0 or to 100."""
    value, rest = 100 * probability, 100 * min(probability, 1 - probability)
    if rest < 1e-10 or rest >= 9.95:
        return f"{value:.0f}%"
    return f"{value:.1f}%" if rest >= 0.05 else "<0.1%" if value < 50 else ">99.9%"


def number(value: float, span: float, trimmed: bool = False) -> str:
    """Write a number to the digit that is a hundredth to a thousandth of some span."""
    digits = 2 - int(np.floor(np.log10(span)))
    text = f"{value:z,.{max(digits, 0)}f}"
    if digits > 6 or abs(value) >= 1e7:
        text = f"{value:z.4g}"
    elif trimmed and digits > 0:
        text = text.rstrip("0").rstrip(".")
    return text.replace("-", _MINUS)


def plate_label(schema: Schema | None, column: str | None, group: Any) -> str:
    """Say what a plate repeats over, and which of its levels the beliefs are about."""
    if column is None:
        return "each row"
    if schema is None or not len(grouping := schema.grouping(column)):
        return f"each {column}"
    named = by_column(schema, group)
    if (chosen := named.get(column)) is None:
        count = f" ({len(grouping) + grouping.withheld[0]:,})"
        return f"each {column}" + count * named.keys().isdisjoint(grouping.outer)
    return f"a new {column}" if chosen is NEW_GROUP else f"{column} = {chosen}"
