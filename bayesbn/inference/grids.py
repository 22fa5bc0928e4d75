"""Summing a continuous latent node over an even grid of its values.

That is the trapezoid rule, whose error for a smooth integrand falls like
``exp(-2 (pi sd / step)^2)``. The grid is the same for every row and draw, so the circuit takes the
node for a count, and rows with the same answers share their cells and their sums.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.errors import LimitError
from bayesbn.families.response import Response
from bayesbn.inference.cases import Cases
from bayesbn.inference.circuit.plan import plan
from bayesbn.inference.structure import Counts
from bayesbn.model.program import Grid
from bayesbn.terms.inputs import Inputs

FIRST = Grid(reach=5.0, step=0.6)
_WIDER, _FINER, _MOST_POINTS = 1.2, 1.25, 1500
# Gaussian children have cells of their own in each row, and need no grid. A few are no hindrance.
_FEW_GAUSSIAN = 4

type Grids = Mapping[int, Grid]


class GridPoints(Counts):
    """A grid in the form of a count, whose values from 0 up stand for the points."""

    @classmethod
    def of(cls, grid: Grid) -> "GridPoints":
        """Centre the points on zero."""
        return cls((grid.size - 1) / 2, 1 / grid.step, grid.size)


def grids_of(cases: Cases) -> dict[int, Grid]:
    """Give the grids that some cases are summed over."""
    own = ((n, c) for n, c in cases.structure.counts.items() if isinstance(c, GridPoints))
    return {
        node: Grid((points.cut - 1) / 2 / points.scale, 1 / points.scale) for node, points in own
    }


def with_grids(cases: Cases, grids: Grids) -> Cases:
    """Give cases that are summed over those grids, and over no others."""
    old = cases.structure.counts
    counts = {node: own for node, own in old.items() if not isinstance(own, GridPoints)}
    counts |= {node: GridPoints.of(grid) for node, grid in grids.items()}
    if counts == old:
        return cases
    return replace(cases, structure=replace(cases.structure, counts=counts))


def log_steps(cases: Cases) -> Array:
    """Give what turns the log of each case's sum over grids into that of the integral."""
    grids = grids_of(cases)
    return cases.hidden[:, list(grids)] @ np.log([grid.step for grid in grids.values()])


def without_closed_form(nodes: Sequence[tuple[Response, Inputs]], cases: Cases) -> list[int]:
    """List the continuous latent nodes that a grid suits, since most children are not Gaussian.

    Along a sequence, grids would multiply at every step.
    """
    found, used = [], cases.active.any(axis=0)
    latents = {v for v, (response, _) in enumerate(nodes) if response.standard}
    for latent in () if cases.structure.timeline else sorted(latents):
        if not cases.read[:, latent].any() or cases.ranged[:, latent].any():
            continue
        gaussian = [
            response.linear
            and not any(latent in m and latents & set(m) != {latent} for m in inputs.monomials)
            for v, (response, inputs) in enumerate(nodes)
            if used[v] and latent in cases.structure.continuous[v]
        ]
        if not all(gaussian) and sum(gaussian) <= max(len(gaussian) / 2, _FEW_GAUSSIAN):
            found.append(latent)
    return found


def is_tangled(cases: Cases, latents: Sequence[int]) -> bool:
    """Tell whether a sum over some latent nodes would need a table in three of them."""
    if len(latents) < 3:
        return False
    # With so many points, such a table outweighs all the smaller ones together.
    long = Grid(reach=5000, step=1)
    cases = with_grids(cases, dict.fromkeys(latents, long))
    scopes = [cases.structure.summed(node) for node in range(len(cases.structure.names))]
    found = plan(scopes, cases.structure.ranges, cases.hidden, cases.active)
    return bool(found.terms.max(initial=0) >= long.size**3)


def settle(
    grids: Grids, results: Callable[[Grids], tuple[Array, Array]], tolerance: float
) -> Grids | None:
    """Widen and refine grids until neither changes some results, or give None if none will do.

    ``results`` gives them with any error that they have from other causes.
    """
    try:
        return _settle(grids, results, tolerance)
    except LimitError:
        return None


def _settle(
    grids: Grids, results: Callable[[Grids], tuple[Array, Array]], tolerance: float
) -> Grids | None:
    def change(one: tuple[Array, Array], other: tuple[Array, Array]) -> float:
        with np.errstate(invalid="ignore"):
            gaps = np.where(one[0] == other[0], 0, np.abs(one[0] - other[0])) - one[1] - other[1]
        return float(np.nan_to_num(gaps, nan=np.inf).max(initial=0))

    grids, before, calm = dict(grids), results(grids), 0
    ways = [(node, wider) for wider in (True, False) for node in grids]
    while calm < len(ways):
        (node, wider), calm = ways[0], calm + 1
        reach, step = grids[node]
        other = Grid(reach * _WIDER, step) if wider else Grid(reach, step / _FINER)
        if other.size > _MOST_POINTS:
            return None
        after = results(grids | {node: other})
        if change(before, after) > tolerance:
            grids[node], before, calm = other, after, 0
        else:
            ways.append(ways.pop(0))
    return grids
