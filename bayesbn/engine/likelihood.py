"""Laying out a network's cells and circuit for the likelihood kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, distinct, run_edges, starts
from bayesbn.engine import likelihood_kernel
from bayesbn.engine.levels import find_terms
from bayesbn.engine.pools import Pools
from bayesbn.engine.predictors import Predictors, Readout
from bayesbn.engine.shapes import CURVE, STEPS
from bayesbn.errors import LimitError
from bayesbn.inference.cases import cases_of
from bayesbn.inference.cells import Points
from bayesbn.inference.counts import cuts_from_rows, with_cuts
from bayesbn.inference.grids import with_grids
from bayesbn.inference.levels.values import with_shared
from bayesbn.model.parameters import Layout
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression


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


class Likelihood:
    """The log-likelihood of standardised rows, as a function of the packed parameters.

    Parameters
    ----------
    program
        The model and its rows.

    Attributes
    ----------
    cases, repeats
        The distinct rows, each with all the factors that it would need alone, and their weights.
    counted, unknown
        Shape (case, node): the factors, and the values that end the packed vector in row order.
        Those of a node that describes a level are marked in one row of each.
    ints, floats
        What the kernel reads.
    readouts
        For each node with several grouping columns, what `by_point` needs of its segments.
    """

    def __init__(self, program: Program) -> None:
        self.program, nodes, table = program, program.nodes, program.table
        cases = cases_of(program.schema, with_shared(program.schema, table))
        cases = with_cuts(cases, cuts_from_rows(cases) | dict(program.cuts))
        cases = with_grids(cases, program.grids)
        # Equal rows share their terms, unless they have unknown values or a place in a sequence.
        alone = cases.unknown.any(axis=1) | (cases.step is not None)
        own = np.where(alone, np.arange(len(cases)), -1)
        first, which = distinct([own, cases.group, *cases.values.T], len(cases))
        self.cases, self.repeats = cases.take(first), np.bincount(which, table.weights) * 1.0
        terms = find_terms(program.schema, self.cases, self.repeats)
        cells, self.counted, self.unknown = terms.cells, terms.counted, terms.unknown
        self.layout = Layout(nodes, int(self.unknown.sum()))
        circuit, self.n_terms = cells.circuit, len(cells.circuit.out)

        self._pools, self._headers = Pools(likelihood_kernel.ROOT), list[dict[str, Any]]()
        self._weights, self.n_cells = [np.zeros(0)], 0
        self._steps, self._n_effective = list[dict[str, Any]](), self.layout.size
        self.readouts: dict[int, list[Readout]] = {}
        (weights, root_weights), in_sums = np.split(terms.weights, cells.start[-1:]), terms.in_sums
        moved = np.zeros(cells.start[-1], np.int64)
        _check_design_size(nodes, cells.points)
        for node, points in cells.points.items():
            span, shape = slice(*cells.start[node : node + 2]), (-1, len(points))
            moved[span] = self._add_node(
                nodes[node], points, weights[span].reshape(shape), in_sums[span].reshape(shape)
            ).ravel()

        pools, n_logs = self._pools, self.n_cells + len(circuit.roots)
        root = {
            "segments": pools.records(likelihood_kernel.SEGMENT, self._headers),
            "n_segments": len(self._headers),
            "weights": pools.floats(np.concatenate([*self._weights, root_weights])),
            "leaves": pools.ints(moved[circuit.leaves]),
            "ties": terms.store_ties(pools, np.append(moved, np.arange(self.n_cells, n_logs))),
            **{k: pools.ints(getattr(circuit, k)) for k in ("leaf_start", "left", "right")},
            **{k: pools.work(n_logs) for k in ("cells", "counts")},
            "value": pools.work(2 * circuit.n_values),
            "adjoint": pools.work(circuit.n_values),
            "longest": circuit.longest,
            "steps": pools.records(STEPS, self._steps),
            "n_steps": len(self._steps),
            "effective": pools.work(2 * self._n_effective * bool(self._steps)),
            "n_effective": self._n_effective,
        }
        self.ints, self.floats = pools.finish(
            **root,
            roots=pools.ints(circuit.roots),
            runs=pools.ints(circuit.runs),
            n_runs=len(circuit.runs),
            n_cells=self.n_cells,
            n_leaves=len(circuit.leaves),
            n_factors=len(nodes),
            n_terms=self.n_terms,
            n_roots=len(circuit.roots),
            n_values=circuit.n_values,
            n_work=pools.n_work,
        )
        self.n_work = pools.n_work
        del self._pools, self._weights, self._headers, self._steps

    def __call__(self, theta: Array) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient."""
        return likelihood_kernel.evaluate(np.ascontiguousarray(theta), self.ints, self.floats)

    def by_point(self, node: Regression, work: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Read a node's points from the scratch space of the last evaluation.

        Yields group codes, the (point, column) design, and the (point, predictor + varying aux)
        gradient.
        """
        n_rows, n_features = node.n_predictors + node.n_varying, len(node.design.inputs)
        for own in self.readouts.get(node.node, ()):
            n, source = len(own.group), work if own.filled else self.floats
            features = source[own.features :][: n_features * n].reshape(-1, n)
            design = own.design[own.config] * features[node.design.feature_of].T
            yield own.group, design, work[own.d_eta :][: n_rows * n].reshape(-1, n).T

    @property
    def floors(self) -> Array:
        """What each unknown value lies above: a lower bound, or where it is censored."""
        rows, columns = self.unknown.nonzero()
        floors = np.empty(len(rows))
        for node in np.unique(columns).tolist():
            response: Any = self.layout.nodes[node].response
            own, ends = columns == node, self.cases.bounds.get(node)
            least = (response.support.low - response.centre) / response.scale
            floors[own] = least if ends is None else np.maximum(least, ends[rows[own], 0])
        return floors

    def _add_node(self, node: Regression, points: Points, weights: Array, in_sums: Array) -> Array:
        """Store a node's segments, and return where its (state, point) cells went."""
        n_numeric = len(node.design.continuous)
        values, slots = np.where(points.slots >= 0, 1.0, points.values), points.slots
        if node.response.discrete:
            values = np.column_stack([values, np.zeros(len(points))])
            slots = np.column_stack([slots, np.full(len(points), -1)])
        sides = [node.design.continuous.index(side) for side in node.design.inputs.sides]
        own = [values[:, -1], *values.T[sides], points.spare][: node.response.n_values]
        features = np.column_stack([node.design.features(values[:, :n_numeric]), *own])
        slots = np.where(slots >= 0, slots + self.layout.first_unknown, -1)
        response: Any = node.response.varying(node.n_varying)
        predictors = Predictors(
            node, self.layout.positions[node.node], self._pools, self._n_effective
        )
        self._steps, self._n_effective = self._steps + predictors.steps, predictors.end
        collapses = response.linear or response.log_linear
        plain = ~in_sums.any(axis=0) & (slots < 0).all(axis=1) & (weights[0] > 0) & collapses
        origin = response.offset * response.log_linear

        unit = node.unit(points.group) * (node.n_aux > 0)
        aux = (unit * node.n_strata + node.stratum(points.codes))[points.config]
        known = (slots[:, [-1, *sides]] < 0).all(axis=1) & response.prepares
        order = np.lexsort((points.config, known, aux))
        moved = np.zeros(weights.shape, np.int64)
        for members in np.split(order, np.flatnonzero(np.diff((2 * aux + known)[order])) + 1):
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
            header |= self._segment(
                node, points, segment.take(arranged[0]), predictors, *arranged[1:]
            )
            self._headers.append(header)
        return moved

    def _family(self, response: Any, prepared: bool, node: Regression, aux: int) -> dict[str, Any]:
        at = self.layout.positions[node.node]
        return {
            "family": response.prepared_kernel if prepared else response.kernel,
            "constants": self._pools.floats(response.constants),
            "n_constants": len(response.constants),
            "n_kept": response.n_kept,
            "n_predictors": node.n_predictors,
            "n_aux": node.n_aux,
            "n_varying": node.n_varying,
            "aux": at.aux.flat[aux * node.n_aux] if node.n_aux else 0,
        }

    def _segment(
        self,
        node: Regression,
        points: Points,
        segment: _Segment,
        predictors: Predictors,
        config: Array,
        blocked: int,
    ) -> dict[str, Any]:
        """Store a segment's points, in the configurations that `Predictors.arrange` gave."""
        pools, design, group = self._pools, node.design, points.group[segment.config]
        (n_states, n_points), n_features = segment.weights.shape, len(design.inputs)
        first = run_edges(config)
        rows = design.rows(points.codes[segment.config[first[:-1]]])
        blocks, plain = predictors.blocks(group[first[:-1]], blocked), segment.features[:, 0] == 1
        gathers = list(predictors.gathers(group, config, rows, blocked, bool(plain.all())))
        opened = np.flatnonzero((segment.slots >= 0).any(axis=1))
        inputs, numeric = design.inputs, [*design.continuous, node.node]
        products = [*inputs.monomials, *[()] * (n_features - len(inputs.monomials))]
        n_values = segment.features.shape[1] - n_features
        read = [] if segment.prepared else [(node.node,), *((side,) for side in inputs.sides)]
        products += read + [()] * (n_values - len(read))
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
        n_slopes = n_features * node.n_predictors * len(rows) + node.n_varying * n_points
        header = {
            "n_states": n_states,
            "n_features": n_features,
            "n_values": n_values,
            "curves": pools.records(CURVE, curves),
            "n_curves": len(curves),
            "n_configs": len(rows),
            "n_points": n_points,
            "n_blocks": len(blocks),
            "lone": predictors.lone(config),
            "n_open": len(opened),
            "n_numeric": len(design.continuous),
            "cells": self.n_cells,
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
            "eta": pools.work((node.n_predictors + node.n_varying) * n_points),
            "kept": pools.work(node.response.n_kept * n_points),
        }
        if len(node.hierarchies) > 1:
            features = header["filled" if len(opened) else "features"]
            places = features, bool(len(opened)), header["d_slopes" if header["lone"] else "eta"]
            self.readouts.setdefault(node.node, []).append(Readout(group, config, rows, *places))
        self._weights.append(segment.weights.ravel())
        self.n_cells += segment.weights.size
        return header


def _condense(segment: _Segment, plain: Array, origin: float) -> tuple[_Segment, Array]:
    """Replace many fully observed Gaussian points by a few with the same sufficient statistics.

    The rows of R, from the QR decomposition of [features, value], have the same residual sum of
    squares for any coefficients, without the cancellation that cross-products suffer. Returns
    also the new position of each point that was kept.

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
        share = weights[0, rows].sum() / width
        scaled = (features[rows, :width] - shift) * np.sqrt(weights[0, rows] / share)[:, None]
        features[rows, width:] = weights[0, rows] @ features[rows, width:] / (share * width)
        features[rows[:width], :width] = np.linalg.qr(scaled, mode="r") + shift
        weights[0, rows] = share
        keep[rows[width:]] = False
    return segment.take(keep), np.cumsum(keep) - 1


def _check_design_size(nodes: Sequence[Regression], points: dict[int, Points]) -> None:
    sizes = {node: len(points[node].group) * nodes[node].design.width for node in points}
    if sum(sizes.values()) > limits.DESIGN_ENTRIES:
        largest = nodes[max(sizes, key=lambda node: sizes[node])]
        raise LimitError(
            f"The design matrices would have {sum(sizes.values()):,} entries, most of all for "
            f"{largest.name!r}; the limit is {limits.DESIGN_ENTRIES:,}. Lower its interaction "
            "order, or give it fewer parents."
        )
