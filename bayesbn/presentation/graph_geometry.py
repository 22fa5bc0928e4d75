"""Where the nodes and arcs of a layered graph lie on the page, in inches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bayesbn.arrays import Array
from bayesbn.presentation.graph_layout import Layers

HEAD, LOOP, _SPACE = 0.085, 0.25, 0.16


@dataclass(frozen=True, eq=False)
class Geometry:
    """Positions along the layers (``across``) and from one layer to the next (``down``)."""

    layers: Layers
    breadth: Array
    depth: Array
    beside: Array
    across: Array
    down: Array
    band: Array

    @classmethod
    def of(
        cls,
        layers: Layers,
        breadth: Array,
        depth: Array,
        beside: Array,
        apart: float,
        border: float,
    ) -> "Geometry":
        """Place nodes with some room ``beside`` each, in layers at least so far ``apart``.

        Tiers have a ``border`` between them as well.
        """
        across = layers.spread(breadth + 2 * beside, _SPACE)
        down, band, reach = np.zeros((3, len(across)))
        for a, b in layers.steps:
            reach[a] = max(reach[a], abs(across[a] - across[b]))
        top = 0.0
        for k, row in enumerate(layers.rows):
            band[row] = max((depth[p] for p in row if p < len(depth)), default=0)
            down[row] = top + band[row] / 2
            top += band[row[0]] + min(apart + 0.09 * reach[row].max(), 1.2)
            top += border * (k in layers.borders)
        return cls(layers, breadth, depth, beside, across, down, band)

    @property
    def extent(self) -> Array:
        """The size of it all."""
        half = np.zeros(len(self.across))
        half[: len(self.breadth)] = self.breadth / 2 + self.beside
        return np.array([(self.across + half).max() + _SPACE / 2, max(self.down + self.band / 2)])

    def _ports(self, flat: Array) -> dict[tuple[int, int], float]:
        """Spread the arcs that meet a node over the flat part of its side."""
        sides, ports = defaultdict(list), {}
        for arc, route in enumerate(self.layers.routes):
            sides[route[0], "out"].append((self.across[route[1]], arc))
            sides[route[-1], "in"].append((self.across[route[-2]], arc))
        for (node, _), arcs in sides.items():
            step = min(0.13, flat[node] / len(arcs))
            for i, (_, arc) in enumerate(sorted(arcs)):
                ports[node, arc] = self.across[node] + step * (i - (len(arcs) - 1) / 2)
        return ports

    def curves(self, flat: Array, upwards: Sequence[bool]) -> list[Array]:
        """Give each arc's cubic Bézier points, and then the tip of its head.

        Arcs bend only between layers, clear of nodes. Some run ``upwards``, against their routes.
        """
        ports, curves = self._ports(flat), []
        for arc, (route, up) in enumerate(zip(self.layers.routes, upwards, strict=True)):
            route, sign = (route[::-1], -1) if up else (route, 1)
            first, last = route[0], route[-1]
            xs = [ports[first, arc], *self.across[route[1:-1]], ports[last, arc]]
            corners = [
                [x, self.down[place] + side * sign * self.band[place] / 2]
                for x, place in zip(xs, route, strict=True)
                for side in (-1, 1)
            ]
            tip = self.down[last] - sign * self.depth[last] / 2
            corners[0][1] = self.down[first] + sign * self.depth[first] / 2
            corners[-2][1] -= sign * HEAD
            corners[-1][1] = tip - sign * HEAD
            points = [corners[0]]
            for (x0, y0), (x1, y1) in pairwise(corners):
                points += [[x0, (y0 + y1) / 2], [x1, (y0 + y1) / 2], [x1, y1]]
            curves.append(np.array([*points, [xs[-1], tip]]))
        return curves

    def loop(self, node: int) -> Array:
        """Give the same for an arc from a node to itself."""
        far, near = 1.25 * LOOP, 0.06
        points = [[0, -near], [far, -3.5 * near], [far, 2.5 * near], [HEAD, 1.4 * near], [0, near]]
        return np.add(points, [self.across[node] + self.breadth[node] / 2, self.down[node]])
