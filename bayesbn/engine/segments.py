"""Laying out the nodes' points for the likelihood kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbn.arrays import Array, run_edges, starts
from bayesbn.engine import likelihood_kernel
from bayesbn.engine.pools import Pools
from bayesbn.engine.predictors import Predictors, Readout
from bayesbn.engine.shapes import CURVE
from bayesbn.inference.cells import Points
from bayesbn.model.parameters import Layout
from bayesbn.model.regression import Regression

# A segment costs about as much as working out this many points' own auxiliaries.
_SHARED_AUXILIARIES = 64


@dataclass(frozen=True, eq=False)
class _Segment:
    """Points that share their auxiliaries, sorted by configuration.

    ``features`` is shaped (point, feature + value) and ``weights`` (state, point). If all the
    values that the family reads are known, they may have been ``prepared``.
    """

    config: Array
    features: Array
    slots: Array
    weights: Array
    prepared: bool

    def take(self, points: Array) -> "_Segment":
        parts = self.config[points], self.features[points], self.slots[points]
        return _Segment(*parts, np.ascontiguousarray(self.weights[:, points]), self.prepared)


def tabulate(node: Regression, points: Points) -> Array:
    """Give the (point, feature + value) table of a node, with unknown values at 1."""
    values = np.where(points.slots >= 0, 1.0, points.values)
    if node.response.discrete:
        values = np.column_stack([values, np.zeros(len(points))])
    sides = [node.design.continuous.index(side) for side in node.design.inputs.sides]
    own = [values[:, -1], *values.T[sides], points.spare][: node.response.n_values]
    return np.column_stack([node.design.features(values[:, :-1]), *own])


class Segments:
    """The segments that have been stored so far.

    Attributes
    ----------
    headers, steps
        Their records, and those of the monotonic effects' products.
    weights, n_cells
        The fixed weights of their cells, in pieces, and the number of those cells.
    n_effective
        The length of the packed vector with those products.
    readouts
        For each node with several grouping columns, where its gradient is left.
    """

    def __init__(self, layout: Layout, pools: Pools) -> None:
        self._layout, self._pools, self._predictors = layout, pools, dict[int, Predictors]()
        self.headers, self.steps = list[dict[str, Any]](), list[dict[str, Any]]()
        self.weights, self.n_cells, self.n_effective = [np.zeros(0)], 0, layout.size
        self.readouts: dict[int, list[Readout]] = {}

    def add(
        self, node: Regression, points: Points, features: Array, weights: Array, in_sums: Array
    ) -> Array:
        """Store points with the table that `tabulate` gave; return their (state, point) cells."""
        slots, predictors = self._slots(node, points), self._predictors_of(node)
        sides = [node.design.continuous.index(side) for side in node.design.inputs.sides]
        level = _shared_levels(node, points)
        n_varying = node.n_varying if level is None else 0
        response: Any = node.response.varying(n_varying)
        collapses = response.linear or response.log_linear
        plain = ~in_sums.any(axis=0) & (slots < 0).all(axis=1) & (weights[0] > 0) & collapses
        origin = response.offset * response.log_linear

        unit = node.unit(points.group) * (node.n_aux > 0)
        aux = (unit * node.n_strata + node.stratum(points.codes))[points.config]
        known = (slots[:, [-1, *sides]] < 0).all(axis=1) & response.prepares
        kind = 2 * (aux if level is None else aux + node.n_strata * level) + known
        order, moved = np.lexsort((points.config, kind)), np.zeros(weights.shape, np.int64)
        for members in np.split(order, np.flatnonzero(np.diff(kind[order])) + 1):
            table, prepared = features[members], bool(known[members[0]])
            if prepared:
                table, read = np.hsplit(table, [len(node.design.inputs)])
                table = np.hstack([table, response.prepare(read.T).T])
            segment = _Segment(
                points.config[members], table, slots[members], weights[:, members], prepared
            )
            segment, position = _condense(segment, plain[members], origin)
            rows = len(segment.config) * np.arange(len(weights))[:, None]
            arranged = predictors.arrange(
                points.group[segment.config], points.codes[segment.config]
            )
            moved[:, members] = self.n_cells + rows + np.argsort(arranged[0])[position]
            header = self._family(response, prepared, node, int(aux[members[0]]))
            if level is not None:
                shifts = self._layout.positions[node.node].groups[0].aux[level[members[0]]]
                header |= {"shifts": shifts[0], "n_shifts": len(shifts)}
            segment = segment.take(arranged[0])
            header |= self._segment(node, points, segment, n_varying, *arranged[1:])
            self.headers.append(header)
        return moved

    def add_residuals(self, node: Regression, points: Points, features: Array) -> Array:
        """Store points whose cells are their values less their predictors, and return those cells.

        Neighbours with the same configuration stay neighbours.
        """
        weights, predictors = np.zeros((1, len(points))), self._predictors_of(node)
        segment = _Segment(points.config, features, self._slots(node, points), weights, False)
        order, config, blocked = predictors.arrange(
            points.group[points.config], points.codes[points.config], scatter=False
        )
        moved = self.n_cells + np.argsort(order)
        header = dict.fromkeys(["constants", "n_constants", "n_aux", "aux", "own_aux"], 0)
        header |= {"family": likelihood_kernel.RESIDUAL, "n_kept": node.response.n_kept}
        header |= {"n_predictors": 1, "shifts": 0, "n_shifts": 0}
        self.headers.append(
            header
            | self._segment(node, points, segment.take(order), node.n_varying, config, blocked)
        )
        return moved

    def reserve(self, weights: Array) -> int:
        """Make room for some cells with fixed weights, and give the first."""
        self.weights.append(weights.ravel())
        self.n_cells += weights.size
        return self.n_cells - weights.size

    def _slots(self, node: Regression, points: Points) -> Array:
        """Give the places of the unknown values in the packed vector, a node's own always last."""
        slots = np.where(points.slots >= 0, points.slots + self._layout.first_unknown, -1)
        return np.pad(slots, [(0, 0), (0, int(node.response.discrete))], constant_values=-1)

    def _predictors_of(self, node: Regression) -> Predictors:
        if node.node not in self._predictors:
            at = self._layout.positions[node.node]
            found = Predictors(node, at, self._pools, self.n_effective)
            self.steps, self.n_effective = self.steps + found.steps, found.end
            self._predictors[node.node] = found
        return self._predictors[node.node]

    def _family(self, response: Any, prepared: bool, node: Regression, aux: int) -> dict[str, Any]:
        at = self._layout.positions[node.node]
        return {
            "family": response.prepared_kernel if prepared else response.kernel,
            "constants": self._pools.floats(response.constants),
            "n_constants": len(response.constants),
            "n_kept": response.n_kept,
            "n_predictors": node.n_predictors,
            "n_aux": node.n_aux,
            "own_aux": self._pools.work(2 * node.n_aux),
            **{"shifts": 0, "n_shifts": 0},
            "aux": at.aux.flat[aux * node.n_aux] if node.n_aux else 0,
        }

    def _segment(
        self,
        node: Regression,
        points: Points,
        segment: _Segment,
        n_varying: int,
        config: Array,
        blocked: int,
    ) -> dict[str, Any]:
        """Store a segment's points, in the configurations that `Predictors.arrange` gave."""
        pools, design, group = self._pools, node.design, points.group[segment.config]
        (n_states, n_points), n_features = segment.weights.shape, len(design.inputs)
        first, predictors = run_edges(config), self._predictors_of(node)
        rows = design.rows(points.codes[segment.config[first[:-1]]])
        blocks, plain = predictors.blocks(group[first[:-1]], blocked), segment.features[:, 0] == 1
        gathers = list(predictors.gathers(group, config, rows, blocked, bool(plain.all())))
        gathers = [own for own in gathers if own["row"] < node.n_predictors + n_varying]
        opened = np.flatnonzero((segment.slots >= 0).any(axis=1))
        inputs, numeric = design.inputs, [*design.continuous, node.node]
        products = [*inputs.monomials, *[()] * (n_features - len(inputs.monomials))]
        n_values = segment.features.shape[1] - n_features
        read = [] if segment.prepared else [(node.node,), *((side,) for side in inputs.sides)]
        products += [*read, *[()] * n_values][:n_values]
        members = [[v in product for v in numeric] for product in products]
        curves = [
            {
                "parent": numeric.index(curve.parents[0]),
                "feature": inputs.parents.index(curve.parents, len(inputs.monomials)),
                "width": curve.width,
                "n_pieces": len(curve.spline.x) - 1,
                "breaks": pools.floats(curve.spline.x),
                "cubics": pools.floats(np.moveaxis(curve.spline.c, 0, -1)),
            }
            for curve in (inputs.curves if len(opened) else ())
        ]
        n_slopes = n_features * node.n_predictors * len(rows) + n_varying * n_points
        header = {
            "n_states": n_states,
            "n_features": n_features,
            "n_values": n_values,
            "n_varying": n_varying,
            "curves": pools.records(CURVE, curves),
            "n_curves": len(curves),
            "n_configs": len(rows),
            "n_points": n_points,
            "n_blocks": len(blocks),
            "lone": predictors.lone(config),
            "n_open": len(opened),
            "n_numeric": len(design.continuous),
            "cells": self.reserve(segment.weights),
            "blocks": pools.ints(blocks),
            "gathers": pools.records(likelihood_kernel.GATHER, gathers),
            "n_gathers": len(gathers),
            "design": pools.floats(rows.T),
            "first": pools.ints(first),
            "features": pools.floats(segment.features.T),
            "open": pools.ints(np.column_stack([opened, config[opened], segment.slots[opened]])),
            "members": pools.ints(members),
            "filled": pools.work(segment.features.size * bool(len(opened))),
            "slopes": pools.work(n_slopes),
            "d_slopes": pools.work(n_slopes),
            "eta": pools.work((node.n_predictors + n_varying) * n_points),
            "kept": pools.work(node.response.n_kept * n_points),
        }
        if len(node.hierarchies) > 1:
            features = header["filled" if len(opened) else "features"]
            places = features, bool(len(opened)), header["d_slopes" if header["lone"] else "eta"]
            self.readouts.setdefault(node.node, []).append(Readout(group, config, rows, *places))
        return header


def _shared_levels(node: Regression, points: Points) -> Array | None:
    """Give each point's level, if it pays to work out a level's auxiliaries once for its points."""
    if len(node.hierarchies) != 1 or node.response.linear or node.response.log_linear:
        return None
    own = node.hierarchies[0]
    if len(points) * node.n_varying < _SHARED_AUXILIARIES * own.n_levels * node.n_strata:
        return None
    return node.schema.levels(points.group, own.column)[points.config]


def sufficient_rows(table: Array, weights: Array) -> tuple[Array, float]:
    """Give a square table, and one weight, with a long table's cross-products and total weight.

    The rows of R, from the QR decomposition, have the same residual sum of squares for any
    coefficients, without the cancellation that cross-products suffer.
    """
    share = weights.sum() / table.shape[1]
    return np.linalg.qr(table * np.sqrt(weights / share)[:, None], mode="r"), share


def _condense(segment: _Segment, plain: Array, origin: float) -> tuple[_Segment, Array]:
    """Replace many fully observed Gaussian points by a few with the same sufficient statistics.

    Returns also the new position of each point that was kept.

    A lognormal's prepared points end in the value's log, whose predictor is measured from
    ``origin``, and in a Jacobian, of which only the sum matters.
    """
    width = segment.features.shape[1] - segment.prepared
    if plain.sum() <= width:
        return segment, np.arange(len(plain))
    edges, shift = run_edges(segment.config), origin * (np.arange(width) == width - 1)
    keep, features, weights = np.ones(len(plain), bool), segment.features, segment.weights
    for c in np.flatnonzero(np.diff(starts(plain)[edges]) > width):
        rows = edges[c] + np.flatnonzero(plain[edges[c] : edges[c + 1]])
        few, share = sufficient_rows(features[rows, :width] - shift, weights[0, rows])
        features[rows, width:] = weights[0, rows] @ features[rows, width:] / (share * width)
        features[rows[:width], :width] = few + shift
        weights[0, rows] = share
        keep[rows[width:]] = False
    return segment.take(keep), np.cumsum(keep) - 1
