"""A picture of a network's graph, with or without its beliefs."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.families.family import BUILT_IN
from bayesbn.posterior.beliefs import Beliefs
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.evidence import Settings
from bayesbn.posterior.model import Model
from bayesbn.posterior.strength import arc_strengths
from bayesbn.posterior.summary import CI_PROB
from bayesbn.presentation.card_plots import SETTING_COLOURS, body_size, draw_body, tint
from bayesbn.presentation.cards import Card, cards_of, plate_label
from bayesbn.presentation.diagram import (
    CORNER,
    Diagram,
    arc_head,
    arc_width,
    lag_labels,
    nesting_of,
)
from bayesbn.presentation.figures import GREY, INK, RED, new_figure, plain, text_width
from bayesbn.presentation.graph_geometry import HEAD
from bayesbn.spec.network import Network

# Lengths are in inches.
_MARGIN, _LINE, _NARROWEST = 0.12, 0.2, 4.8
_FONT, _ARC, _CUT, _MOST_CARDS = 9, "#52606d", "#cbd2d9", 100
_NOMINAL, _ORDINAL, _UNDECLARED = "#0072b2", "#00805e", "#7b8794"
_NUMERIC = ("#b87700", "#a8487e", "#5b4bb5", "#c2410c", "#5f7a00", "#00838f", "#6d4c41", INK)
_SWATCH, _ANGLES = np.array([0.26, 0.15]), np.linspace(0, np.pi / 2, 10)
_ROUND = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])

# Some words for the key, and what draws their sample at a point.
type Entry = tuple[str, Callable[[Array], None]]


class _Style(NamedTuple):
    """A node's colour, and the points of its outline's corner within the unit square."""

    colour: str
    corner: Array
    fill: float = 0.14


def plot_graph(
    network: Any,
    evidence: Settings = None,
    do: Settings = None,
    group: Any = None,
    *,
    beliefs: bool | None = None,
    strength: bool = False,
    ci_prob: float = CI_PROB,
) -> Figure:
    """Draw a network, and in each node of a fit what is believed of it.

    Parameters
    ----------
    network
        A fit or a network with known parameters. A `Network`, or the result of a search, gives the
        graph alone.
    evidence, do, group
        As for `Model.query`.
    beliefs
        Whether each node shows its posterior: a bar for each state, or a number's density and
        mean, with intervals. By default it does, except for draws from a prior and for over 100
        nodes, where it takes some evidence.
    strength
        Draw each arc as wide as its parent moves the child's distribution.
    ci_prob
        The probability inside the intervals.

    Returns
    -------
    matplotlib.figure.Figure
        Grouping columns are plates, lags and latent nodes are dashed, and tied nodes share a
        letter. Without beliefs, colour gives each node's family and shape its kind. The graph
        runs downwards, or to the right if it would be too wide.
    """
    model, schema = network, getattr(network, "schema", None)
    network = schema.declared if schema is not None else getattr(network, "network", network)
    if not isinstance(network, Network):
        raise ModelError(f"plot_graph needs a Network or a fit, not a {type(network).__name__}.")
    network, asked = network.written, any(own is not None for own in (evidence, do, group))
    if (asked or beliefs or strength) and not isinstance(model, Model):
        raise ModelError("Beliefs and strengths need parameters. Pass a fit, not only its graph.")
    if asked and beliefs is False:
        raise ModelError("evidence, do and group change the beliefs, which beliefs=False hides.")
    believed = Beliefs.of(model, evidence, do, group) if asked or beliefs else None
    if not believed and beliefs is None and isinstance(model, Model):
        believed = _unasked_beliefs(model)
    cards = cards_of(model.schema, believed, ci_prob) if believed else []
    strengths = arc_strengths(model) if strength else {}

    figure = new_figure(1, 1, arranged=False)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    names = [plain(name, 18, 3) for name in network.names]
    diagram = Diagram.of(network, _sizes(names, cards), nesting_of(network, schema))
    if cards:
        key = _draw_cards(axes, network, diagram, names, cards)
    else:
        key = _draw_plain_nodes(axes, network, diagram, names)
    key += _draw_ties(axes, network, diagram)
    cut = {name for name, card in zip(network.names, cards, strict=False) if card.setting == "do"}
    key += _draw_arcs(axes, network, diagram, strengths, cut)
    for plate in diagram.plates:
        _draw_plate(axes, plate.corners, plate_label(schema, plate.column, group))
    if believed and model.joint.n_draws > 1:
        key.insert(0, (f"{100 * ci_prob:g}% interval", partial(_draw_sample_interval, axes)))
    notes = _notes(network, believed) if believed else []
    figure.set_size_inches(_frame(axes, diagram.extent, key, notes))
    return figure


def _unasked_beliefs(model: Model) -> Beliefs | None:
    """Give the beliefs without evidence, unless they would say less than the plain graph."""
    # Draws from a prior can be so wild that their beliefs take minutes.
    of_prior = isinstance(model, Draws) and not model._whole.fitted
    if of_prior or len(model.schema.written) > _MOST_CARDS:
        return None
    found = Beliefs.of(model)
    return None if all(own.draws is None for own in found.nodes) else found


def _heading_height(name: str) -> float:
    return 0.15 * name.count("\n") + 0.24


def _sizes(names: list[str], cards: list[Card]) -> Array:
    if not cards:
        bare = [(text_width(name, _FONT) + 0.26, _heading_height(name) + 0.04) for name in names]
        return np.maximum(bare, [0.48, 0.3])
    sizes = np.array([body_size(card) for card in cards])
    sizes[:, 0] = np.maximum(sizes[:, 0], [text_width(name, 8, "bold") + 0.2 for name in names])
    sizes[:, 1] += list(map(_heading_height, names))
    return sizes


def _draw_plain_nodes(
    axes: Axes, network: Network, diagram: Diagram, names: list[str]
) -> list[Entry]:
    styles, nodes = _styles(network), zip(diagram.centres, diagram.sizes, strict=True)
    for name, label, (centre, size) in zip(network.names, names, nodes, strict=True):
        axes.text(centre[0], centre[1], label, ha="center", va="center", size=_FONT, color=INK)
        _draw_node(axes, styles[_kind(network, name)], name in network.latent, centre, size, "node")
    used = {_kind(network, name) for name in network.names if name not in network.latent}
    entries = [(name or "undeclared", styles[name], False) for name in styles if name in used]
    if any(network.latent.values()):
        entries.append(("latent", styles["nominal"], True))
    if not all(network.latent.values()):
        entries.append(("continuous latent", styles["gaussian"], True))
    return [(words, partial(_draw_node, axes, style, latent)) for words, style, latent in entries]


def _draw_cards(
    axes: Axes, network: Network, diagram: Diagram, names: list[str], cards: list[Card]
) -> list[Entry]:
    corner = 0.5 + _ROUND / 2
    styles = {"": _Style(GREY, corner, 0), "given": _Style(GREY, corner, 0.2)} | {
        setting: _Style(SETTING_COLOURS[setting], corner, 1) for setting in ("seen", "do")
    }
    corners = diagram.centres - diagram.sizes / 2
    for i, (name, card) in enumerate(zip(names, cards, strict=True)):
        centre, size, height = diagram.centres[i], diagram.sizes[i], _heading_height(name)
        ink, latent = "white" if card.setting else INK, network.names[i] in network.latent
        at = centre[0], corners[i, 1] + height / 2
        axes.text(*at, name, ha="center", va="center", size=8, weight="bold", color=ink)
        style = styles[card.setting or "given" * (network.names[i] in network.given)]
        _draw_node(axes, style, latent and not card.setting, centre, size, "node")
        if card.setting:
            inner = centre + np.array([0, height / 2 - 0.02]), size - [0.03, height - 0.01]
            _draw_node(axes, _Style("white", corner, 0), False, *inner, "body")
    for name, card, at, size in zip(names, cards, corners, diagram.sizes, strict=True):
        draw_body(axes, card, at + np.array([0, _heading_height(name) + 0.015]), size[0])
    used = {card.setting for card in cards if card.setting}
    used |= {"given"} if network.given else set()
    used |= {""} if network.latent else set()
    words = {"seen": "observed", "do": "set by do", "given": "given", "": "latent"}
    return [(words[k], partial(_draw_node, axes, styles[k], not k)) for k in words if k in used]


def _notes(network: Network, beliefs: Beliefs) -> list[str]:
    """Say what is known that the cards do not show, and why any card is empty."""
    known = beliefs.known
    unshown = known.soft or known.bounds or np.isfinite(known.values[len(network.names) :]).any()
    said = [f"Given {', '.join(known.words)}."] * bool(unshown)
    return [*said, *beliefs.cautions, *beliefs.refusals(network.names)[:3]]


def _draw_ties(axes: Axes, network: Network, diagram: Diagram) -> list[Entry]:
    """Give the nodes that share a regression the same letter."""
    owners = list(dict.fromkeys(network.ties.values()))
    letters = {name: chr(65 + i % 26) + str(i // 26 or "") for i, name in enumerate(owners)}
    letters |= {name: letters[owner] for name, owner in network.ties.items()}
    for name, corner in zip(network.names, diagram.centres - diagram.sizes / 2, strict=True):
        if name in letters:
            _draw_tie(axes, letters[name], corner + 0.02, "tie")
    return [("one regression", partial(_draw_tie, axes, "A"))] * bool(letters)


def _draw_tie(axes: Axes, letter: str, centre: Array, gid: str = "key") -> None:
    disc = {"boxstyle": "circle,pad=0.18", "facecolor": INK, "linewidth": 0}
    x, y = centre
    axes.text(x, y, letter, ha="center", va="center", size=6, color="white", bbox=disc, gid=gid)


def _draw_arcs(
    axes: Axes,
    network: Network,
    diagram: Diagram,
    strengths: dict[tuple[str, str], float],
    cut: set[str],
) -> list[Entry]:
    for parent, child, points, lag in diagram.arcs:
        colour = _CUT if child in cut else _ARC if lag is None else RED
        _draw_arc(axes, points, colour, arc_width(strengths.get((parent, child))), lag)

    def sample(colour: str, strength: float | None, lag: str | None, at: Array) -> None:
        along = np.append(np.linspace(-0.15, 0.15 - HEAD, 4), 0.15)
        _draw_arc(axes, at + np.outer(along, [1, 0]), colour, arc_width(strength), lag, "key")

    key: list[Entry] = []
    if any(arc.child in cut for arc in diagram.arcs):
        key.append(("cut", partial(sample, _CUT, None, None)))
    if network.lags:
        words = "lag, in steps" if any(lag_labels(network).values()) else "lag of one step"
        key.append((words, partial(sample, RED, None, "")))
    for strength in (0.02, 0.4) if strengths else ():
        key.append((f"strength {strength}", partial(sample, _ARC, strength, None)))
    return key


def _draw_arc(
    axes: Axes, points: Array, colour: str, width: float, lag: str | None, gid: str = ""
) -> None:
    """Draw a curve and its head. A ``lag`` is dashed, and has its label on its last bend."""
    path = Path(points[:-1], [Path.MOVETO] + [Path.CURVE4] * (len(points) - 2))
    dashes, kind = ("solid", "arc") if lag is None else ((0, (3.6 / width, 1.8 / width)), "lag")
    style: dict[str, Any] = {"color": colour, "lw": width, "linestyle": dashes, "capstyle": "butt"}
    axes.add_artist(PathPatch(path, fill=False, gid=gid or kind, **style))
    axes.add_artist(Polygon(arc_head(points, width), color=colour, linewidth=0))
    if lag:
        bend = points[:4] if len(points) == 5 else points[-8:-4]
        x, y = np.array([1, 3, 3, 1]) / 8 @ bend
        patch = {"boxstyle": "round,pad=0.1", "facecolor": "white", "linewidth": 0}
        text = axes.text(x, y, lag, ha="center", va="center", size=7, color=colour, bbox=patch)
        # A long label would cover the arcs that run beside this one.
        text.set_rotation(90 * (len(lag) > 2 and np.ptp(bend[:, 0]) < 0.2))


def _draw_plate(axes: Axes, corners: Array, label: str) -> None:
    (left, top), (right, bottom) = corners
    shape = (left, top), right - left, bottom - top, "round,pad=0,rounding_size=0.08"
    axes.add_artist(FancyBboxPatch(*shape, fill=False, color="#9aa5b1", lw=0.8, gid="plate"))
    words = plain(label, min(int(15 * (right - left)), 60))
    axes.text(right - 0.08, bottom - 0.11, words, ha="right", va="center", size=8, color=_ARC)


def _draw_sample_interval(axes: Axes, at: Array) -> None:
    axes.plot(at[0] + np.array([-0.12, 0.12]), [at[1]] * 2, color=SETTING_COLOURS[""], lw=2)


def _kind(network: Network, name: str) -> str | None:
    return "given" if name in network.given else network.family(name)


def _styles(network: Network) -> dict[str | None, _Style]:
    """Give each family a style: square, bevelled, round if continuous, and notched for counts."""
    square = np.ones((1, 2))
    modelled = (name for name in network.names if name not in network.given)
    families = {family for name in modelled if (family := network.family_of(name))}
    numeric = sorted(
        (family for family in families if not family.finite),
        key=lambda family: (family.name not in BUILT_IN, family.name),
    )
    return {
        "nominal": _Style(_NOMINAL, square),
        "ordinal": _Style(_ORDINAL, np.eye(2)),
        **{
            family.name: _Style(colour, 1 - _ROUND[::-1] / 2 if family.counts else _ROUND)
            for family, colour in zip(numeric, cycle(_NUMERIC))
        },
        "given": _Style(_ARC, square, 0.22),
        None: _Style(_UNDECLARED, square, 0),
    }


def _draw_node(
    axes: Axes, style: _Style, latent: bool, centre: Array, size: Array = _SWATCH, gid: str = "key"
) -> None:
    radius = min(CORNER, size[1] / 2.5)
    corner = size / 2 - radius * (1 - style.corner)
    half = np.concatenate([corner, corner[::-1] * [-1, 1]])
    outline = Polygon(centre + np.concatenate([half, -half]), zorder=2, gid=gid, linewidth=1)
    outline.set(edgecolor=style.colour, facecolor=tint(style.colour, style.fill))
    if latent:
        outline.set(facecolor="white", linestyle=(0, (3, 2)))
    axes.add_artist(outline)


def _frame(axes: Axes, extent: Array, key: list[Entry], notes: list[str]) -> tuple[float, float]:
    """Put the key and any notes under the graph, and give the size of it all."""
    middle, y, room = extent[0] / 2, extent[1] + 0.1, max(extent[0], _NARROWEST)
    lines: list[list[tuple[Entry, float]]] = []
    for words, draw in key:
        width = text_width(words := plain(words, 24), 8) + 0.5
        if not lines or sum(own for _, own in lines[-1]) + width > room:
            lines.append([])
        lines[-1].append(((words, draw), width))
    totals = [sum(width for _, width in line) for line in lines]
    for line, total in zip(lines, totals, strict=True):
        x, y = middle - total / 2, y + _LINE
        for (words, draw), width in line:
            draw(np.array([x + 0.22, y]))
            axes.text(x + 0.41, y, words, va="center", size=8, color=_ARC)
            x += width
    for note in (plain(note, int(15 * room), 6) for note in notes):
        axes.text(middle, y + 0.16, note, ha="center", va="top", size=7.5, color=_ARC, gid="note")
        y += 0.13 * note.count("\n") + _LINE
        totals.append(text_width(note, 7.5))
    width, height = max([extent[0], *totals]) + 2 * _MARGIN, y + 0.06 + 2 * _MARGIN
    axes.set(xlim=(middle - width / 2, middle + width / 2), ylim=(height - _MARGIN, -_MARGIN))
    return width, height
