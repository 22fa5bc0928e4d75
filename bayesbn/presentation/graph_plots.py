"""Pictures of a network's graph, and of the probabilities of arcs."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import cycle, pairwise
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
from bayesbn.presentation.figures import INK, new_figure, panels, plain, require_room, title
from bayesbn.presentation.graph_layout import Layers, arrange
from bayesbn.spec.network import Network

# Lengths are in inches.
_SPACE, _MARGIN, _HEAD, _CORNER, _KEY, _PAGE = 0.16, 0.12, 0.085, 0.12, 0.4, 11.0
_FONT, _ARC = 9, "#52606d"
_NOMINAL, _ORDINAL, _UNDECLARED = "#0072b2", "#00805e", "#7b8794"
_NUMERIC = ("#b87700", "#a8487e", "#5b4bb5", "#c2410c", "#5f7a00", "#00838f", "#6d4c41", INK)


class _Style(NamedTuple):
    """A node's colour, and the points of its outline's corner within the unit square."""

    colour: str
    corner: Array


@dataclass(frozen=True, eq=False)
class _Geometry:
    """Positions along the layers (``across``) and from one layer to the next (``down``)."""

    layers: Layers
    breadth: Array
    depth: Array
    across: Array
    down: Array
    band: Array

    @classmethod
    def of(cls, layers: Layers, breadth: Array, depth: Array) -> "_Geometry":
        across = layers.spread(breadth, _SPACE)
        down, band, reach = np.zeros((3, len(across)))
        for a, b in layers.steps:
            reach[a] = max(reach[a], abs(across[a] - across[b]))
        top = 0.0
        for row in layers.rows:
            band[row] = max((depth[p] for p in row if p < len(depth)), default=0)
            down[row] = top + band[row] / 2
            top += band[row[0]] + min(0.3 + 0.09 * reach[row].max(), 1.2)
        return cls(layers, breadth, depth, across, down, band)

    @property
    def extent(self) -> Array:
        half = np.zeros(len(self.across))
        half[: len(self.breadth)] = self.breadth / 2
        return np.array([(self.across + half).max() + _SPACE / 2, max(self.down + self.band / 2)])

    def _ports(self, flat: Array) -> dict[tuple[int, int], float]:
        """Spread the arcs that meet a node over the flat part of its side."""
        sides, ports = defaultdict(list), {}
        for route in self.layers.routes:
            sides[route[0], "out"].append(route[1])
            sides[route[-1], "in"].append(route[-2])
        for (node, _), others in sides.items():
            step = min(0.13, flat[node] / len(others))
            for i, other in enumerate(sorted(others, key=self.across.__getitem__)):
                ports[node, other] = self.across[node] + step * (i - (len(others) - 1) / 2)
        return ports

    def curves(self, flat: Array) -> list[Array]:
        """Give each arc's cubic Bézier points. Arcs bend only between layers, clear of nodes."""
        ports, curves = self._ports(flat), []
        for route in self.layers.routes:
            first, last = route[0], route[-1]
            xs = [ports[first, route[1]], *self.across[route[1:-1]], ports[last, route[-2]]]
            corners = [
                [x, self.down[place] + side * self.band[place] / 2]
                for x, place in zip(xs, route, strict=True)
                for side in (-1, 1)
            ]
            corners[0][1] = self.down[first] + self.depth[first] / 2
            corners[-2][1] -= _HEAD
            corners[-1][1] = self.down[last] - self.depth[last] / 2 - _HEAD
            points = [corners[0]]
            for (x0, y0), (x1, y1) in pairwise(corners):
                points += [[x0, (y0 + y1) / 2], [x1, (y0 + y1) / 2], [x1, y1]]
            curves.append(np.array(points))
        return curves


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
        grey. The graph runs downwards, or to the right if it would be too wide.
    """
    schema = getattr(network, "schema", None)
    network = schema.declared if schema is not None else getattr(network, "network", network)
    if not isinstance(network, Network):
        raise ModelError(f"plot_graph needs a Network or a fit, not a {type(network).__name__}.")
    figure, names = new_figure(1, 1, arranged=False), network.names
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    texts = [
        axes.text(0, 0, plain(name, 18, 3), ha="center", va="center", size=_FONT, color=INK)
        for name in names
    ]
    sizes = np.array([text.get_window_extent().size for text in texts]) / figure.dpi
    sizes = np.maximum(sizes + np.array([0.26, 0.13]), [0.48, 0.3])

    position = {name: i for i, name in enumerate(names)}
    layers = arrange(len(names), [(position[a], position[b]) for a, b in network.arcs])
    geometry, turn = _Geometry.of(layers, *sizes.T), 1
    if geometry.extent[0] > _PAGE:
        sideways = _Geometry.of(layers, *sizes.T[::-1])
        if sideways.extent[1] < 0.75 * geometry.extent[0]:
            geometry, turn = sideways, -1

    centres = np.column_stack([geometry.across, geometry.down])[:, ::turn]
    styles = _styles(network)
    for name, text, centre, size in zip(names, texts, centres, sizes, strict=False):
        text.set_position(centre)
        _draw_node(axes, centre, size, styles[_kind(network, name)], name in network.latent, "node")
    for points in geometry.curves(geometry.breadth - 2 * _CORNER):
        path = Path(points[:, ::turn], [Path.MOVETO] + [Path.CURVE4] * (len(points) - 1))
        axes.add_artist(PathPatch(path, fill=False, color=_ARC, linewidth=0.9, gid="arc"))
        head = points[-1] + _HEAD * np.array([[-0.38, 0], [0.38, 0], [0, 1]])
        axes.add_artist(Polygon(head[:, ::turn], color=_ARC, linewidth=0))

    width, height = geometry.extent[::turn]
    taken = _draw_key(axes, network, styles, width / 2, height + _KEY - 0.05)
    spare = max(taken - width, 0) / 2 + _MARGIN
    axes.set(xlim=(-spare, width + spare), ylim=(height + _KEY + _MARGIN, -_MARGIN))
    figure.set_size_inches(width + 2 * spare, height + _KEY + 2 * _MARGIN)
    return figure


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
    entries += [("latent", styles["nominal"], True)] * bool(network.latent)
    texts = [axes.text(0, y, plain(e[0], 24), va="center", size=8, color=_ARC) for e in entries]
    ends = np.cumsum([0, *(0.5 + t.get_window_extent().width / axes.figure.dpi for t in texts)])
    for (_, style, latent), text, start in zip(entries, texts, ends, strict=False):
        x = middle - ends[-1] / 2 + start + 0.22
        _draw_node(axes, np.array([x, y]), np.array([0.26, 0.15]), style, latent, "key")
        text.set_x(x + 0.19)
    return ends[-1]


def plot_arcs(arcs: Any) -> Figure:
    """Show the probability of every arc as a grid.

    Parameters
    ----------
    arcs
        A square DataFrame with parents as rows and children as columns, or an object that has
        one as its ``probabilities``.

    Returns
    -------
    matplotlib.figure.Figure
        Up to 25 nodes, probabilities from 0.05 are also written out.
    """
    table = getattr(arcs, "probabilities", arcs)
    if not (
        isinstance(table, pd.DataFrame)
        and len(table) == len(table.columns) == len(set(table.index)) > 0
        and set(table.index) == set(table.columns)
    ):
        raise ModelError("plot_arcs needs a DataFrame with the same nodes as rows and as columns.")
    require_room(n := len(table), "nodes", "Pass a part of the table.")
    values = table[list(table.index)].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    values = np.ma.masked_array(values, np.eye(n, dtype=bool))
    if not (np.abs(values.compressed() - 0.5) <= 0.5 + 1e-9).all():
        raise ModelError("The probabilities of arcs must be numbers between 0 and 1.")
    names = [plain(name, 24) for name in table.index]
    side = n * (0.38 if n <= 25 else 0.2) + 0.07 * max(map(len, names))
    figure = new_figure(max(side, 2.2) + 1.4, max(side, 2.2) + 0.6)
    (axes,) = panels(figure)
    image = axes.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.set_xticks(range(n), names, rotation=50, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(n), names)
    axes.set(xlabel="Child", ylabel="Parent", facecolor="#d5d9de")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for lines in (axes.hlines, axes.vlines):
        lines(np.arange(1, n) - 0.5, -0.5, n - 0.5, color="white", linewidth=1)
    for i, j in np.argwhere((values.filled(0) >= 0.05) & (n <= 25)):
        colour = "white" if values[i, j] > 0.6 else INK
        axes.text(j, i, f"{values[i, j]:.2f}", ha="center", va="center", size=7.5, color=colour)
    bar = figure.colorbar(image, shrink=0.6, aspect=25)
    bar.ax.tick_params(labelsize=8.5, length=0)
    bar.ax.spines[:].set_visible(False)
    title(axes, "Probability of each arc")
    return figure
