"""Drawing a node's card: its bars, or its density. Lengths are in inches."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Polygon, Rectangle

from bayesbn.arrays import Array
from bayesbn.presentation.cards import Bar, Card, percent
from bayesbn.presentation.figures import INK, plain, text_width

SETTING_COLOURS = {"": "#0072b2", "seen": "#3e4c59", "do": "#c2410c"}
_ROW, _DENSITY, _PAD, _FONT, _MOST_STATES = 0.185, 0.36, 0.07, 8, 8


def tint(colour: str, share: float) -> Array:
    """Mix some share of a colour into white."""
    return 1 - share + share * np.array(to_rgb(colour))


def _shown(card: Card) -> list[Bar]:
    """Keep the likeliest states of a node that has too many, and add up the others."""
    if len(card.bars) <= _MOST_STATES:
        return card.bars
    kept = np.sort(np.argsort([-bar.mean for bar in card.bars], kind="stable")[: _MOST_STATES - 1])
    rest = max(1 - sum(card.bars[i].mean for i in kept), 0)
    label = f"{len(card.bars) - len(kept)} others"
    return [*(card.bars[i] for i in kept), Bar(label, rest, rest, rest, percent(rest))]


def _is_value(card: Card) -> bool:
    return len(card.bars) == 1 and card.axis is None and not card.bars[0].label


def body_size(card: Card) -> Array:
    """Give the room that a card needs under its name, which evidence seldom changes."""
    if card.axis is not None or _is_value(card):
        words = [*(card.axis.labels if card.axis else ()), *(bar.text for bar in card.bars)]
        return np.array([max(text_width(" ".join(words), 7) + 0.6, 1.45), _DENSITY + _ROW + 0.1])
    bars = _shown(card)
    labels = max((text_width(plain(bar.label, 18), _FONT) for bar in bars), default=0)
    return np.array([max(labels + 0.66, 1.0), _ROW * max(len(bars), 1) + _PAD])


def draw_body(axes: Axes, card: Card, corner: Array, width: float) -> None:
    """Draw what goes under a card's name, from its top left corner."""
    (left, top), width = corner + np.array([_PAD, 0]), width - 2 * _PAD
    colour = SETTING_COLOURS[card.setting]
    write = partial(axes.text, va="center", size=_FONT, color=INK, zorder=5)
    if (axis := card.axis) is not None and card.values is not None:
        base = top + _DENSITY + 0.02
        points = axis.outline(card.values) * [width, -_DENSITY] + [left, base]
        axes.add_artist(Polygon(points, color=tint(colour, 0.3), lw=0, zorder=3, gid="density"))
        for x, label, side in zip(
            (left, left + width), axis.labels, ("left", "right"), strict=True
        ):
            write(x, base + 0.13, label, ha=side, size=6.5, color="#52606d")
        for bar in card.bars:
            low, mean, high = left + width * axis.share([bar.low, bar.mean, bar.high])
            _draw_interval(axes, low, high, base, colour)
            axes.plot([mean, mean], [base, base - 0.09], color=colour, lw=1, zorder=4, gid="mean")
            write(left + width / 2, base + 0.13, f"mean {bar.text}", ha="center", size=7.5)
    elif _is_value(card):
        write(left + width / 2, top + 0.29, card.bars[0].text, ha="center", size=11, gid="value")
    elif not card.bars:
        write(
            left + width / 2,
            top + _ROW / 2,
            "no answer" if card.refusal else "censoring",
            ha="center",
        )
    else:
        for row, bar in enumerate(_shown(card)):
            y = top + _ROW * row
            for length, share, gid in ((1, 0.06, None), (bar.mean, 0.3, "bar")):
                style: dict[str, Any] = {"color": tint(colour, share), "lw": 0, "gid": gid}
                axes.add_artist(Rectangle((left, y), width * length, 0.16, zorder=3, **style))
            _draw_interval(axes, left + width * bar.low, left + width * bar.high, y + 0.152, colour)
            write(left + 0.03, y + 0.078, plain(bar.label, 18))
            write(left + width - 0.03, y + 0.078, bar.text, ha="right", gid="probability")


def _draw_interval(axes: Axes, low: float, high: float, y: float, colour: str) -> None:
    if high - low > 1e-9:
        style: dict[str, Any] = {"lw": 2, "solid_capstyle": "butt", "zorder": 4, "gid": "interval"}
        axes.plot([low, high], [y, y], color=colour, **style)
