"""A network laid out on a page, in inches from the top left, for a figure or a web page to draw."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesbn.arrays import Array
from bayesbn.presentation.graph_geometry import LOOP, Geometry
from bayesbn.presentation.graph_layout import arrange, closing_cycles
from bayesbn.spec.network import Network

CORNER, PLATE_LABEL = 0.12, 0.24
_PAGE, _PLATE_SIDE, _LEAST_PLATE = np.array([11.0, 22.0]), 0.1, 2.0

# For each grouping column, the columns that it is nested in.
type Nesting = Mapping[str, Collection[str]]


class Arc(NamedTuple):
    """Cubic Bézier points, and then the tip of the head. A lag has a label, which may be empty."""

    parent: str
    child: str
    points: Array
    lag: str | None


class Plate(NamedTuple):
    """The top left and bottom right of what is repeated in a column's levels, or in each row."""

    column: str | None
    corners: Array


@dataclass(frozen=True, eq=False)
class Diagram:
    """The nodes' centres and sizes, the arcs between them, and the plates around them."""

    centres: Array
    sizes: Array
    arcs: list[Arc]
    plates: list[Plate]
    extent: Array

    @classmethod
    def of(cls, network: Network, sizes: Array, nesting: Nesting, room: Array = _PAGE) -> "Diagram":
        """Lay out nodes of some (node, 2) sizes: downwards, or rightwards if that fits better."""
        names, lags, sizes = network.names, lag_labels(network), sizes.copy()
        position = {name: i for i, name in enumerate(names)}
        between = [pair for pair in lags if pair[0] != pair[1]]
        loops = {position[a]: label for (a, b), label in lags.items() if a == b}
        pairs = [(position[a], position[b]) for a, b in (*network.arcs, *between)]
        levels = [level_of(network, name) for name in names]
        tiers = _tiers(levels, nesting)
        upwards = closing_cycles(tiers, pairs)
        turned = [(b, a) if up else (a, b) for (a, b), up in zip(pairs, upwards, strict=True)]
        layers, beside = arrange(len(names), turned, tiers), np.zeros(len(names))
        beside[list(loops)] = [LOOP + 0.03 * len(label) for label in loops.values()]
        for pair in pairs[len(network.arcs) :]:
            # Arcs between the same two nodes run side by side, and need the room.
            sizes[list(pair), 0] = sizes[list(pair), 0].clip(min=0.66)

        # The edges and labels of plates pass between the tiers.
        apart, borders = 0.5 if between else 0.3, PLATE_LABEL * len(nesting)
        geometry, turn = Geometry.of(layers, sizes[:, 0], sizes[:, 1], beside, apart, borders), 1
        if (excess := (geometry.extent / room).max()) > 1:
            sideways = Geometry.of(layers, sizes[:, 1], sizes[:, 0], beside, apart, borders)
            if (sideways.extent[::-1] / room).max() < 0.8 * excess:
                geometry, turn = sideways, -1
        centres = np.column_stack([geometry.across, geometry.down])[: len(names), ::turn]
        curves = geometry.curves(geometry.breadth - 2 * CORNER, upwards)
        curves = [points[:, ::turn] for points in (*curves, *map(geometry.loop, loops))]
        ends = [*network.arcs, *between, *((names[node], names[node]) for node in loops)]
        labels = [*[None] * len(network.arcs), *map(lags.get, ends[len(network.arcs) :])]

        whole = np.array([[0, 0], geometry.extent[::turn]])
        boxes = np.stack([centres - sizes / 2, centres + sizes / 2], axis=1)
        boxes[:, :, int(turn < 0)] = whole[:, int(turn < 0)]
        plates = _plates(boxes, levels, nesting)
        corners = np.vstack([whole, *(plate.corners for plate in plates)])
        origin = corners.min(axis=0)
        return cls(
            centres - origin,
            sizes,
            [Arc(*e, p - origin, lag) for e, p, lag in zip(ends, curves, labels, strict=True)],
            [Plate(plate.column, plate.corners - origin) for plate in plates],
            corners.max(axis=0) - origin,
        )


def arc_width(strength: float | None) -> float:
    """Give an arc's width in points."""
    return 0.9 if strength is None else 0.35 + 5.5 * min(strength, 0.8) ** 0.75


def arc_head(points: Array, width: float) -> Array:
    """Give the corners of an arc's head."""
    base, tip = points[-2:]
    side = (0.3 + 0.1 * width) * (tip - base)[::-1] * [1, -1]
    return np.array([base - side, base + side, tip])


def level_of(network: Network, name: str) -> str | None:
    """Give the grouping column that a node describes, if any."""
    return getattr(network.nodes.get(name), "level", None)


def nesting_of(network: Network, schema: Any = None) -> Nesting:
    """Give the nesting that a fit's rows showed, or else the declared one."""
    found = {own.column: set(own.outer) for own in getattr(schema, "groupings", ())}
    for column in network.groups:
        outer, group = found.setdefault(column, set()), network.groups[column]
        while group.outer:
            outer.add(group.outer)
            group = network.groups[group.outer]
    return found


def lag_labels(network: Network) -> dict[tuple[str, str], str]:
    """Give the lengths of each pair's lags, which go without saying if all are of one step."""
    steps, said = defaultdict(list), any(lag.steps > 1 for lag in network.lags)
    for lag in network.lags:
        steps[lag.parent, lag.child].append(lag.steps)
    return {pair: ",".join(map(str, sorted(own))) * said for pair, own in steps.items()}


def _tiers(levels: list[str | None], nesting: Nesting) -> list[int]:
    """Order the nodes of groups around those of rows, so that each plate is one rectangle.

    The most deeply nested column and those around it go above. Any crossed with it go below.
    """
    described = sorted(set(filter(None, levels)), key=lambda c: (-len(nesting[c]), c))
    above = [c for c in described if c == described[0] or c in nesting[described[0]]]
    order = [*above[::-1], None, *(column for column in described if column not in above)]
    return [order.index(level) for level in levels]


def _plates(boxes: Array, levels: list[str | None], nesting: Nesting) -> list[Plate]:
    """Give the plates from the inside out, where nested ones nest and crossed ones overlap."""
    columns: list[str | None] = [None] * (any(levels) and None in levels)
    columns += sorted(nesting, key=lambda column: -len(nesting[column]))
    depths = [-np.inf if column is None else -len(nesting[column]) for column in columns]
    lefts = np.argsort(np.lexsort(np.array([-np.arange(len(columns)), depths]))) + 1
    plates, edges = [], np.zeros((0, 2, 2))
    for column, left in zip(columns, lefts, strict=True):
        inside = [own in (None, column) or column in nesting[str(own)] for own in levels]
        if any(inside):
            low, high = own = np.array([boxes[inside, 0].min(axis=0), boxes[inside, 1].max(axis=0)])
            edges = np.append(edges, own[None], axis=0)
            # Each side stands clear of the plates that end at the same nodes.
            rings = np.isclose(edges, own).sum(axis=0)
            rings[0, 0] = left if rings[0, 0] == len(edges) else rings[0, 0]
            margins = rings * [[_PLATE_SIDE, _PLATE_SIDE], [_PLATE_SIDE, PLATE_LABEL]]
            margins += [max(_LEAST_PLATE - (high - low)[0], 0) / 2, 0.04]
            plates.append(Plate(column, own + margins * [[-1], [1]]))
    return plates
