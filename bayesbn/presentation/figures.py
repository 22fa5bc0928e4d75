"""What all plots share: figures that pyplot does not know of, colours, and plain text."""

import base64
import io
import math
import textwrap
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from bayesbn.arrays import Array
from bayesbn.errors import LimitError
from bayesbn.files import write_bytes
from bayesbn.posterior.summary import describe_draws

INK, GREY, FAINT, BLUE, RED = "#1f2933", "#7b8794", "#e4e7eb", "#0072b2", "#d55e00"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = (BLUE, "#e69f00", "#009e73", "#cc79a7", RED, "#56b4e9", INK)
_MARKERS, _STEPS = "osD^v", (1, 2, 5, 10)
MOST_LINES = 300


class Plot(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=192)
        return image.getvalue(), {"width": round(96 * self.get_figwidth())}

    def _ipython_display_(self) -> None:
        # Once pyplot has started, Jupyter would use its own printer, at half the resolution.
        image, size = self._repr_png_()
        import_module("IPython.display").publish_display_data(
            {"image/png": base64.b64encode(image).decode(), "text/plain": repr(self)},
            {"image/png": size},
        )


def new_figure(width: float, height: float, arranged: bool = True) -> Figure:
    """Start a figure of a size in inches, which arranges its panels unless told otherwise."""
    figure = Plot(figsize=(width, height), facecolor="white")
    figure.set_layout_engine(
        ConstrainedLayoutEngine(w_pad=0.07, h_pad=0.06) if arranged else "none"
    )
    FigureCanvasAgg(figure)
    return figure


def save(figure: Figure, path: Path) -> None:
    """Write a figure in the format that its file's name ends in."""
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=192)
    write_bytes(path, image.getvalue())


def columns_for(count: int) -> int:
    """Choose how many panels go in a row, so that the last row is not nearly empty."""
    return min(count, 3 if count in (5, 6, 9) else 4)


def panels(figure: Figure, count: int = 1, columns: int = 1, **sharing: Any) -> list[Axes]:
    """Fill a figure with plainly styled panels, row by row."""
    grid = figure.subplots(math.ceil(count / columns), columns, squeeze=False, **sharing).ravel()
    for spare in grid[count:]:
        spare.remove()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelcolor=INK, labelsize=8.5)
        axes.set(axisbelow=True, facecolor="white")
        axes.xaxis.set_major_locator(MaxNLocator(4 if columns > 2 else "auto", steps=_STEPS))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=_STEPS))
        for axis in (axes.xaxis, axes.yaxis):
            axis.label.set(color=INK, fontsize=9)
            axis.get_offset_text().set_fontsize(8)
    return list(grid[:count])


def wrapped(label: object, width: int, lines: int) -> str:
    """Break a label into lines. One that is too long loses its middle, since ends tend to vary."""
    whole = "".join(c if c.isprintable() else " " for c in str(label))
    text, keep = whole, width * lines
    while len(parts := textwrap.wrap(text, width)) > lines:
        keep -= 1
        text = f"{whole[: keep - keep // 3]}…{whole[len(whole) - keep // 3 :]}"
    return "\n".join(parts)


def plain(label: object, width: int = 36, lines: int = 1) -> str:
    """Fit a user's label into a space, and keep Matplotlib from reading it as a formula."""
    return wrapped(label, width, lines).replace("$", r"\$")


def text_width(text: str, points: float, weight: str = "normal") -> float:
    """Give the width in inches of the longest line of a `plain` text."""
    font = FontProperties(size=points, weight=weight)
    lines = text.replace(r"\$", "$").splitlines() or [""]
    return (
        max(text_to_path.get_text_width_height_descent(own, font, False)[0] for own in lines) / 72
    )


def title(axes: Axes, label: object, width: int = 70) -> None:
    """Put a label above a panel."""
    axes.set_title(plain(label, width, 2), loc="left", fontsize=9.5, color=INK)


def heading(figure: Figure, label: object) -> None:
    """Put a label above all panels."""
    figure.suptitle(plain(label, int(12 * figure.get_figwidth()), 3), fontsize=10, color=INK)


def name_lines(axes: Axes, labels: Iterable[object], width: int = 36, lines: int = 1) -> None:
    """Label the lines of a panel, which lie at 0, 1, ... from the top."""
    names = [plain(label, width, lines) for label in labels]
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x", color=FAINT, linewidth=0.7)


def require_room(count: int, what: str, advice: str, most: int = MOST_LINES) -> None:
    """Refuse a plot that nobody could read."""
    if count > most:
        raise LimitError(f"The plot would have {count:,} {what}; the limit is {most}. {advice}")


def interval(draws: Array, ci_prob: float) -> tuple[Array, Array, Array]:
    """Give the mean and the ends of the equal-tailed interval along the last axis."""
    mean, _, low, high = describe_draws(draws, ci_prob).values()
    return mean, low, high


def draw_intervals(
    axes: Axes, at: Array, mean: Array, low: Array, high: Array, series: int = 0, of: int = 1
) -> Any:
    """Draw one of some series of points with horizontal intervals, and return its points."""
    at = at + (series - (of - 1) / 2) * min(0.75 / of, 0.25)
    colour, marker = COLOURS[series % len(COLOURS)], _MARKERS[series % len(_MARKERS)]
    axes.hlines(at, low, high, color=colour, linewidth=1.6, gid="interval")
    return axes.plot(mean, at, marker, color=colour, markersize=4.5, gid="estimate")[0]


def stripe(axes: Axes, count: int) -> None:
    """Shade every other line, to show which points belong together."""
    for line in np.arange(0, count, 2):
        axes.axhspan(line - 0.5, line + 0.5, color="#f5f7fa", linewidth=0, zorder=0)


def legend(figure: Figure, handles: Mapping[Any, Any], caption: object = None) -> None:
    """Put a key under a figure, in as many columns as fit."""
    labels = [plain(label, 44) for label in handles]
    room = int(figure.get_figwidth() / (0.55 + 0.062 * max(map(len, labels))))
    figure.legend(
        list(handles.values()),
        labels,
        loc="outside lower center",
        ncols=max(1, min(len(labels), room)),
        frameon=False,
        fontsize=8.5,
        labelcolor=INK,
        title=None if caption is None else plain(caption),
        title_fontsize=8.5,
    )
