"""Summing unknown numbers over grids, where they follow each other and have no closed form.

Quadrature would multiply its points at every step. A grid that all steps share turns each number
into a state of a hidden chain, and so costs the square of its points for each step.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import sici

from bayesbn.arrays import Array
from bayesbn.inference.cases import Cases
from bayesbn.inference.grids import Grids
from bayesbn.inference.joint import Joint
from bayesbn.inference.sequences.clusters import Clusters
from bayesbn.inference.structure import Counts
from bayesbn.model.program import Grid

FIRST = Grid(reach=4.5, step=0.55)
# A grid's point u lies at sinh(a u) / a on the scale of the link, so as to reach the tails.
_STRETCH, _HEAVY_STRETCH = 0.25, 0.5


class Line(Counts):
    """A grid along the scale of a family's link, in the form of a count.

    A hurdle's zero is one more point, the last.
    """

    grid: Grid
    _response: Any
    _zero: float | None

    @classmethod
    def of(cls, grid: Grid, response: Any, zero: float | None) -> "Line":
        """Lay a grid along a response's support."""
        line = cls(0.0, 1.0, grid.size + (zero is not None))
        line.grid, line._response, line._zero = grid, response, zero
        return line

    def _replace(self, **changes: Any) -> "Line":
        return self

    def _at(self, positions: Array) -> tuple[Array, Array]:
        """Give the standardised values at some positions, and the logs of their weights."""
        response, size = self._response, self.grid.size
        rate = _HEAVY_STRETCH if response.located and not response.linear else _STRETCH
        angle = rate * self.grid.step * (positions - size // 2)
        value, log_weight = np.sinh(angle) / rate, np.log(np.cosh(angle) * self.grid.step)
        if not response.located:
            value, log_slope = response.from_line(value)
            log_weight = log_weight + log_slope
        if self._zero is None:
            return value, log_weight
        zero = positions > size - 0.5
        return np.where(zero, self._zero, value), np.where(zero, 0.0, log_weight)

    def standardise(self, counts: Array) -> Array:
        """Give the values at some positions, which may lie between the points."""
        return self._at(counts)[0]

    def spans(self, ends: Array) -> tuple[Array, Array]:
        """Give the (range, point) first and last positions of each point's cell within a range."""
        size = self.grid.size
        fine = np.linspace(-0.5, size - 0.5, 32 * size + 1)
        low, high = np.interp(ends.T, self.standardise(fine), fine)[:, :, None]
        points = np.arange(size)
        first, last = (
            np.clip(low, points - 0.5, points + 0.5),
            np.clip(high, points - 0.5, points + 0.5),
        )
        if self._zero is None:
            return first, last
        holds = (ends[:, :1] < self._zero) & (self._zero <= ends[:, 1:])
        return np.hstack([first, np.full(holds.shape, size)]), np.hstack([last, size + holds])

    def shares(self, ends: Array) -> Array:
        """Give the (range, point) shares of each point's probability that lie in some ranges.

        A smooth density is the sum of a sinc around each point, which is far closer than a step.
        """
        first, last = self.spans(ends)
        size, shares = self.grid.size, last - first
        low = first[:, :size].sum(axis=1) - (np.arange(size) - 0.5).sum() - 0.5
        high = low + shares[:, :size].sum(axis=1)
        for sign, end in ((-1, low), (1, high)):
            offsets = end[:, None] - np.arange(size)
            smooth = sici(np.pi * offsets)[0] / np.pi - offsets.clip(-0.5, 0.5)
            shares[:, :size] += sign * smooth * (np.abs(end - size // 2) < size // 2)[:, None]
        return shares

    def log_weights(self, ends: Array) -> Array:
        """Give the (range, point) logs of the trapezoid rule's weights."""
        first, last = self.spans(ends)
        with np.errstate(divide="ignore"):
            return self._at(np.arange(self.cut))[1] + np.log(last - first)


def lines_of(cases: Cases) -> dict[int, Line]:
    """Give the nodes that are summed along a line."""
    return {node: own for node, own in cases.structure.counts.items() if isinstance(own, Line)}


def on_lines(cases: Cases) -> tuple[Cases, Array, Array]:
    """Give cases in which all read values on lines are hidden, with their owners and their ends."""
    marked = cases.read & np.isin(np.arange(cases.values.shape[1]), list(lines_of(cases)))
    (row, node), bounds = np.nonzero(marked), dict(cases.bounds)
    ends = np.tile([-np.inf, np.inf], (len(row), 1))
    for own in bounds.keys() & lines_of(cases).keys():
        ends[node == own] = bounds[own][row[node == own]]
        bounds[own] = np.where(marked[:, [own]], [-np.inf, np.inf], bounds[own])
    return (
        replace(cases, bounds=bounds, kept=()) if len(row) else cases,
        np.flatnonzero(marked),
        ends,
    )


def chained(joint: Joint, cases: Cases, asked: Array | None) -> list[int]:
    """List the written nodes whose read numbers share an integral with another, or a count."""
    assert cases.structure.timeline is not None
    clusters, read = Clusters.of(joint, cases), cases.unknown & cases.read
    counted = read.copy()
    if asked is not None:
        counted.flat[asked] = cases.unknown.flat[asked]
    sizes = np.bincount(clusters.label[counted], minlength=len(clusters.normal))
    counts = np.isin(clusters.hidden % read.shape[1], list(cases.structure.counts))
    several = ~clusters.normal & (sizes + (counts & (clusters.hidden >= 0)).sum(axis=1) > 1)
    read[:, list(cases.structure.counts)] = False
    nodes = np.nonzero(read & np.append(several, False)[clusters.label])[1]
    return np.unique(cases.structure.timeline.source[nodes]).tolist()


def with_lines(joint: Joint, cases: Cases, grids: Grids) -> Cases:
    """Give cases in which some written nodes' values are summed over grids."""
    old = cases.structure
    assert old.timeline is not None
    lines = {
        node: Line.of(grid, joint.conditionals[node].response, old.zeros.get(node))
        for node, grid in grids.items()
    }
    return replace(
        cases, structure=replace(old, counts={**old.counts, **old.timeline.spread(lines)})
    )
