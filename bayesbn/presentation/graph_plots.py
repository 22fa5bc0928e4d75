"""Pictures of a network's graph, and of the probabilities of arcs."""

from collections import defaultdict
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Polygon
from matplotlib.path import Path

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.families.family import BUILT_IN
from bayesbn.presentation.figures import INK, RED, new_figure, panels, plain, require_room, title
from bayesbn.presentation.graph_geometry import HEAD, LOOP, Geometry
from bayesbn.presentation.graph_layout import arrange, closing_cycles
from bayesbn.spec.network import Network

# Lengths are in inches.
_MARGIN, _CORNER, _KEY, _PAGE = 0.12, 0.12, 0.4, 11.0
_FONT, _ARC = 9, "#52606d"
_NOMINAL, _ORDINAL, _UNDECLARED = "#0072b2", "#00805e", "#7b8794"
_NUMERIC = ("#b87700", "#a8487e", "#5b4bb5", "#c2410c", "#5f7a00", "#00838f", "#6d4c41", INK)


class _Style(NamedTuple):
    """A node's colour, and the points of its outline's corner within the unit square."""

    colour: str
    corner: Array


def plot_graph(network: Any) -> Figure:
    """Draw a network in layers, with parents before children and no arc through a node.

    Parameters
    ----------
    network
        A `Network`, or anything that has one, such as a fit or the result of a search.

    Returns
    -------
    matplotlib.figure.Figure
        Colour gives each node's family and shape its kind, latent nodes are dashed and given ones
        grey. Lags are dashed arcs, and tied nodes share a letter. The graph runs downwards, or to
        the right if it would be too wide.
    """
    schema = getattr(network, "schema", None)
    network = schema.declared if schema is not None else getattr(network, "network", network)
    if not isinstance(network, Network):
        raise ModelError(f"plot_graph needs a Network or a fit, not a {type(network).__name__}.")
    network = network.written
    figure, names = new_figure(1, 1, arranged=False), network.names
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    texts = [
        axes.text(0, 0, plain(name, 18, 3), ha="center", va="center", size=_FONT, color=INK)
        for name in names
    ]
    sizes = np.array([text.get_window_extent().size for text in texts]) / figure.dpi
    sizes = np.maximum(sizes + np.array([0.26, 0.13]), [0.48, 0.3])

    position, lags = {name: i for i, name in enumerate(names)}, _lag_labels(network)
    arcs = [*network.arcs, *(pair for pair in lags if pair[0] != pair[1])]
    loops = {position[a]: label for (a, b), label in lags.items() if a == b}
    pairs = [(position[a], position[b]) for a, b in arcs]
    upwards, beside = closing_cycles(len(names), pairs), np.zeros(len(names))
    layers = arrange(
        len(names), [(b, a) if up else (a, b) for (a, b), up in zip(pairs, upwards, strict=True)]
    )
    beside[list(loops)] = [LOOP + 0.03 * len(label) for label in loops.values()]
    for ends in pairs[len(network.arcs) :]:
        # Arcs between the same two nodes run side by side, and need the room.
        sizes[list(ends), 0] = sizes[list(ends), 0].clip(min=0.66)
    apart = 0.5 if len(arcs) > len(network.arcs) else 0.3
    geometry, turn = Geometry.of(layers, sizes[:, 0], sizes[:, 1], beside, apart), 1
    if geometry.extent[0] > _PAGE:
        sideways = Geometry.of(layers, sizes[:, 1], sizes[:, 0], beside, apart)
        if sideways.extent[1] < 0.75 * geometry.extent[0]:
            geometry, turn = sideways, -1

    centres = np.column_stack([geometry.across, geometry.down])[:, ::turn]
    styles, ties = _styles(network), _tie_letters(network)
    for name, text, centre, size in zip(names, texts, centres, sizes, strict=False):
        text.set_position(centre)
        _draw_node(axes, centre, size, styles[_kind(network, name)], name in network.latent, "node")
        if name in ties:
            _draw_tie(axes, centre - size / 2 + 0.02, ties[name], "tie")
    labels = [None] * len(network.arcs) + [lags[arc] for arc in arcs[len(network.arcs) :]]
    curves = geometry.curves(geometry.breadth - 2 * _CORNER, upwards)
    for points, label in zip(
        [*curves, *map(geometry.loop, loops)], [*labels, *loops.values()], strict=True
    ):
        _draw_arc(axes, points[:, ::turn], label, "arc" if label is None else "lag")

    width, height = geometry.extent[::turn]
    taken = _draw_key(axes, network, styles, width / 2, height + _KEY - 0.05)
    spare = max(taken - width, 0) / 2 + _MARGIN
    axes.set(xlim=(-spare, width + spare), ylim=(height + _KEY + _MARGIN, -_MARGIN))
    figure.set_size_inches(width + 2 * spare, height + _KEY + 2 * _MARGIN)
    return figure


def _lag_labels(network: Network) -> dict[tuple[str, str], str]:
    """Give the lengths of each pair's lags, which go without saying if all are of one step."""
    steps, said = defaultdict(list), any(lag.steps > 1 for lag in network.lags)
    for lag in network.lags:
        steps[lag.parent, lag.child].append(lag.steps)
    return {pair: ",".join(map(str, sorted(own))) * said for pair, own in steps.items()}


def _tie_letters(network: Network) -> dict[str, str]:
    """Give the nodes that share a regression the same letter."""
    owners = list(dict.fromkeys(network.ties.values()))
    letters = {name: chr(65 + i % 26) + str(i // 26 or "") for i, name in enumerate(owners)}
    return letters | {name: letters[owner] for name, owner in network.ties.items()}


def _draw_tie(axes: Axes, centre: Array, letter: str, gid: str) -> None:
    disc = {"boxstyle": "circle,pad=0.18", "facecolor": INK, "linewidth": 0}
    x, y = centre
    axes.text(x, y, letter, ha="center", va="center", size=6, color="white", bbox=disc, gid=gid)


def _draw_arc(axes: Axes, points: Array, lag: str | None, gid: str) -> None:
    """Draw a curve and its head. A ``lag`` is dashed, and has its label on its last bend."""
    colour, dashes = (_ARC, "solid") if lag is None else (RED, (0, (4, 2)))
    path = Path(points[:-1], [Path.MOVETO] + [Path.CURVE4] * (len(points) - 2))
    axes.add_artist(PathPatch(path, fill=False, color=colour, lw=0.9, linestyle=dashes, gid=gid))
    base, tip = points[-2:]
    side = 0.38 * (tip - base)[::-1] * [1, -1]
    axes.add_artist(Polygon([base - side, base + side, tip], color=colour, linewidth=0))
    if lag:
        bend = points[:4] if len(points) == 5 else points[-8:-4]
        x, y = np.array([1, 3, 3, 1]) / 8 @ bend
        patch = {"boxstyle": "round,pad=0.1", "facecolor": "white", "linewidth": 0}
        text = axes.text(x, y, lag, ha="center", va="center", size=7, color=RED, bbox=patch)
        # A long label would cover the arcs that run beside this one.
        text.set_rotation(90 * (len(lag) > 2 and np.ptp(bend[:, 0]) < 0.2))


def _kind(network: Network, name: str) -> str | None:
    return "given" if name in network.given else network.family(name)


def _styles(network: Network) -> dict[str | None, _Style]:
    """Give each family a style: square, bevelled, round if continuous, and notched for counts."""
    angles = np.linspace(0, np.pi / 2, 10)
    square, arc = np.ones((1, 2)), np.column_stack([np.cos(angles), np.sin(angles)])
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
            family.name: _Style(colour, 1 - arc[::-1] / 2 if family.counts else arc)
            for family, colour in zip(numeric, cycle(_NUMERIC))
        },
        "given": _Style(_ARC, square),
        None: _Style(_UNDECLARED, square),
    }


def _draw_node(
    axes: Axes, centre: Array, size: Array, style: _Style, latent: bool, gid: str
) -> None:
    radius = min(_CORNER, size[1] / 2.5)
    corner = size / 2 - radius * (1 - style.corner)
    half = np.concatenate([corner, corner[::-1] * [-1, 1]])
    outline = Polygon(centre + np.concatenate([half, -half]), zorder=2, gid=gid, linewidth=1)
    outline.set(edgecolor=style.colour, facecolor=0.86 + 0.14 * np.array(to_rgb(style.colour)))
    if latent:
        outline.set(facecolor="white", linestyle=(0, (3, 2)))
    axes.add_artist(outline)


def _draw_key(
    axes: Axes, network: Network, styles: dict[str | None, _Style], middle: float, y: float
) -> float:
    """Explain the styles that occur, and return the width taken."""
    used = {_kind(network, name) for name in network.names if name not in network.latent}
    entries = [(name or "undeclared", styles[name], False) for name in styles if name in used]
    if any(network.latent.values()):
        entries.append(("latent", styles["nominal"], True))
    if not all(network.latent.values()):
        entries.append(("continuous latent", styles["gaussian"], True))
    words = [entry[0] for entry in entries] + ["one regression"] * bool(network.ties)
    if network.lags:
        words.append("lag, in steps" if any(_lag_labels(network).values()) else "lag of one step")
    texts = [axes.text(0, y, plain(word, 24), va="center", size=8, color=_ARC) for word in words]
    ends = np.cumsum([0, *(0.5 + t.get_window_extent().width / axes.figure.dpi for t in texts)])
    places = np.column_stack([middle - ends[-1] / 2 + ends[:-1] + 0.22, np.full(len(texts), y)])
    for text, (x, _) in zip(texts, places, strict=True):
        text.set_x(x + 0.19)
    for (_, style, latent), place in zip(entries, places, strict=False):
        _draw_node(axes, place, np.array([0.26, 0.15]), style, latent, "key")
    if network.ties:
        _draw_tie(axes, places[len(entries)] + [0.06, 0], "A", "key")
    if network.lags:
        along = np.append(np.linspace(-0.15, 0.15 - HEAD, 4), 0.15)
        _draw_arc(axes, places[-1] + np.outer(along, [1, 0]), "", "key")
    return ends[-1]


def plot_arcs(arcs: Any) -> Figure:
    """Show the probability of every arc as a grid.

    Parameters
    ----------
    arcs
        A DataFrame with parents as rows and children as columns, or an object that has one as its
        ``probabilities``. Earlier values have rows, and no columns.

    Returns
    -------
    matplotlib.figure.Figure
        Up to 25 nodes, probabilities from 0.05 are also written out.
    """
    table = getattr(arcs, "probabilities", arcs)
    if not (
        isinstance(table, pd.DataFrame)
        and table.index.is_unique
        and len(table.columns) == len(set(table.columns) & set(table.index)) > 0
        and all(name in table or "[t-" in str(name) for name in table.index)
    ):
        raise ModelError("plot_arcs needs a DataFrame with the same nodes as rows and as columns.")
    require_room(len(table), "nodes", "Pass a part of the table.")
    children = [name for name in table.index if name in table]
    table = table.loc[[*children, *(name for name in table.index if name not in table)], children]
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    n_rows, n = table.shape
    values = np.ma.masked_array(values, np.eye(n_rows, n, dtype=bool))
    if not (np.abs(values.compressed() - 0.5) <= 0.5 + 1e-9).all():
        raise ModelError("The probabilities of arcs must be numbers between 0 and 1.")
    names = [plain(name, 24) for name in table.index]
    sides = np.array([n, n_rows]) * (0.38 if n <= 25 else 0.2) + 0.07 * max(map(len, names))
    figure = new_figure(*sides.clip(min=2.2) + np.array([1.4, 0.6]))
    (axes,) = panels(figure)
    image = axes.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.set_xticks(range(n), names[:n], rotation=50, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(n_rows), names)
    axes.set(xlabel="Child", ylabel="Parent", facecolor="#d5d9de")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.hlines(np.arange(1, n_rows) - 0.5, -0.5, n - 0.5, color="white", linewidth=1)
    axes.vlines(np.arange(1, n) - 0.5, -0.5, n_rows - 0.5, color="white", linewidth=1)
    if n_rows > n:
        axes.axhline(n - 0.5, color=RED, linewidth=1.2, linestyle=(0, (4, 2)))
    for i, j in np.argwhere((values.filled(0) >= 0.05) & (n <= 25)):
        colour = "white" if values[i, j] > 0.6 else INK
        axes.text(j, i, f"{values[i, j]:.2f}", ha="center", va="center", size=7.5, color=colour)
    bar = figure.colorbar(image, shrink=0.6, aspect=25)
    bar.ax.tick_params(labelsize=8.5, length=0)
    bar.ax.spines[:].set_visible(False)
    title(axes, "Probability of each arc")
    return figure
