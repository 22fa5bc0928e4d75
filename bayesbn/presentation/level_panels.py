"""Panels that show something of each level of a grouping column, be there five or thousands."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesbn.arrays import Array, evenly
from bayesbn.data.grouping import Grouping
from bayesbn.presentation import figures
from bayesbn.presentation.figures import BLUE, FAINT, GREY, RED

# Up to so many levels keep their order, get a line each, and are all shown.
_IN_ORDER, _NAMED, _SHOWN = 12, 40, 400
MOST_PANELS = 24


class LevelPanels:
    """A figure with the levels down its side or, if they are many or are times, along its foot.

    Attributes
    ----------
    shown
        The levels in the order drawn. Of very many, these are some at even ranks.
    """

    def __init__(self, grouping: Grouping, key: Array, count: int) -> None:
        """Make ``count`` panels, with many levels sorted by ``key``."""
        figures.require_room(count, "panels", "Choose some with terms=[...].", MOST_PANELS)
        self._own, n = grouping, len(grouping)
        self._timed = grouping.times is not None
        self._across, self._handles = self._timed or n > _NAMED, dict[str, Any]()
        order = np.arange(n) if self._timed or n <= _IN_ORDER else np.argsort(key, kind="stable")
        ranks = evenly(n, n if self._timed else _SHOWN)
        self.shown = order[ranks]
        self._at = ranks if grouping.times is None else grouping.times
        if self._across:
            self._columns = 1 if count < 4 else 2
            size = (
                8.5 if count < 4 else 11.0,
                1.5 + (3 if count == 1 else 2.1) * -(-count // self._columns),
            )
        else:
            self._columns = figures.columns_for(count)
            height = (0.7 + n * (0.27 if n <= _IN_ORDER else 0.15)) * -(-count // self._columns)
            size = max(6.5, 1.4 + 2.2 * self._columns), height + 0.9
        self.figure = figures.new_figure(*size)
        self.grid = figures.panels(self.figure, count, self._columns, sharey=not self._across)

    def draw(self, axes: Axes, title: str, name: str, draws: Array, ci_prob: float) -> Array:
        """Draw the intervals of the shown levels' (level, draw) values, and give their means."""
        mean, low, high = figures.interval(draws, ci_prob)
        figures.title(axes, title, 70 if self._across else 26 if self._columns > 2 else 36)
        if not self._across:
            self._handles[name] = figures.draw_intervals(axes, self._at, mean, low, high)
            names = (
                f"{figures.wrapped(self._own.labels[g], 24, 1)} ({self._own.sizes[g]:,})"
                for g in self.shown
            )
            figures.name_lines(axes, names, 40)
            return mean
        if self._timed:
            axes.fill_between(
                self._at, low, high, color=BLUE, alpha=0.25, linewidth=0, gid="interval"
            )
        else:
            width = min(1.4, 330 / len(mean) / self._columns)
            axes.vlines(
                self._at, low, high, color=BLUE, alpha=0.45, linewidth=width, gid="interval"
            )
        size = 4 if len(mean) <= _NAMED else 2 if len(mean) <= _SHOWN else 0
        style: dict[str, Any] = {
            "linestyle": "-" if self._timed else "",
            "linewidth": 1.2,
            "markersize": size,
        }
        (self._handles[name],) = axes.plot(
            self._at, mean, color=BLUE, marker="o", gid="estimate", zorder=3, **style
        )
        axes.grid(axis="y", color=FAINT, linewidth=0.7)
        self._name_foot(axes, axes in self.grid[-self._columns :])
        return mean

    def _ticks(self, most: int) -> tuple[Array, list[str]]:
        """Choose round times if those are whole numbers, such as years, or else even levels."""
        labels = [self._own.labels[level] for level in self.shown]
        if self._timed and len(labels) > most and all(str(own).isdecimal() for own in labels):
            times = np.array([int(str(own)) for own in labels])
            locator = MaxNLocator(most, steps=(1, 2, 5, 10), integer=True)
            ticks = np.asarray(locator.tick_values(times[0], times[-1]))
            ticks = ticks[(times[0] <= ticks) & (ticks <= times[-1])]
            if len(ticks) > 1 and (np.diff(times) > 0).all():
                return np.interp(ticks, times, self._at), [f"{tick:.0f}" for tick in ticks]
        wanted = np.linspace(self._at[0], self._at[-1], most)
        picks = np.unique(np.abs(self._at[:, None] - wanted).argmin(axis=0))
        return self._at[picks], [figures.plain(labels[pick], 12, 2) for pick in picks]

    def _name_foot(self, axes: Axes, lowest: bool) -> None:
        """Name a few levels, and say under the lowest panels what they are."""
        at, names = self._ticks(8 if self._columns == 1 else 5)
        axes.set_xticks(at, names if lowest else [])
        if lowest:
            n, column = len(self._own), self._own.column
            some = f"{len(self.shown):,} of " * (len(self.shown) < n)
            order = f"{some}{n:,} levels of {column}, by rank" + " in the first panel" * (
                len(self.grid) > 1
            )
            axes.set_xlabel(figures.plain(column if self._timed else order, 80))

    def reference(self, axes: Axes, name: str | None, draws: Array, ci_prob: float) -> None:
        """Draw a value that all levels are set against, with its interval."""
        centre, low, high = map(float, figures.interval(draws, ci_prob))
        span, line = (axes.axhspan, axes.axhline) if self._across else (axes.axvspan, axes.axvline)
        drawn = (
            span(low, high, color=GREY, alpha=0.15, linewidth=0),
            line(centre, color=GREY, linewidth=1, gid="population"),
        )
        self._handles |= {name: drawn} if name else {}

    def beside(self, axes: Axes, name: str, values: Array, mean: Array) -> None:
        """Draw another estimate for each shown level, tied to its mean if there is room."""
        if np.isnan(values).all():
            return
        few = len(values) <= _NAMED
        if few:
            ties = axes.vlines if self._across else axes.hlines
            ties(self._at, values, mean, color=RED, linewidth=0.7, linestyle=":", zorder=1)
        (self._handles[name],) = axes.plot(
            *((self._at, values) if self._across else (values, self._at)),
            "o",
            color=RED,
            markerfacecolor="none",
            markersize=5.5 if few else 2.5,
            markeredgewidth=1 if few else 0.5,
            gid="own",
        )

    def finish(self, node: str, what: str) -> Any:
        """Add the heading and the key, and give the figure."""
        rows = " (rows)" * (not self._across)
        figures.heading(self.figure, f"{node} by {self._own.column}{rows}: {what}")
        if len(self._handles) > 1:
            figures.legend(self.figure, self._handles)
        return self.figure
