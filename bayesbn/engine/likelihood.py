"""Laying out a network's cells and circuit for the likelihood kernel."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, distinct
from bayesbn.engine import likelihood_kernel
from bayesbn.engine.gaussian.patterns import Patterns
from bayesbn.engine.levels import find_terms
from bayesbn.engine.pools import Pools
from bayesbn.engine.segments import Segments, tabulate
from bayesbn.engine.shapes import STEPS
from bayesbn.engine.stars import STAR, store_star
from bayesbn.errors import LimitError
from bayesbn.inference.cases import cases_of
from bayesbn.inference.cells import Points
from bayesbn.inference.counts import cuts_from_rows, with_cuts
from bayesbn.inference.grids import with_grids
from bayesbn.inference.levels.values import with_shared
from bayesbn.model.parameters import Layout
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression


class Reached(NamedTuple):
    """The points of a node: groups, parents' states, (state, point) cells, and complete rows."""

    group: Array
    codes: Array
    cells: Array
    sure: Array


class Likelihood:
    """The log-likelihood of standardised rows, as a function of the packed parameters.

    Parameters
    ----------
    program
        The model and its rows.
    eliminate
        Whether to integrate out the unknown values in which it is Gaussian.

    Attributes
    ----------
    cases, repeats
        The distinct rows, each with all the factors that it would need alone, and their weights.
    counted, unknown
        Shape (case, node): the factors, and the values that end the packed vector in row order.
        Those of a node that describes a level are marked in one row of each. Values that are
        integrated out are not among them.
    ints, floats
        What the kernel reads.
    n_operations
        The products in its Gaussian integrals that the sizes of those arrays do not tell.
    readouts
        For each node with several grouping columns, what `by_point` needs of its segments.
    reached
        For each `tallied` node, the points that the rows can reach.
    """

    def __init__(self, program: Program, eliminate: bool = True) -> None:
        self.program, nodes, table = program, program.nodes, program.table
        cases = cases_of(program.schema, with_shared(program.schema, table))
        cases = with_cuts(cases, cuts_from_rows(cases) | dict(program.cuts))
        cases = with_grids(cases, program.grids)
        # Equal rows share their terms, unless they have unknown values or a place in a sequence.
        alone = cases.unknown.any(axis=1) | (cases.step is not None)
        own = np.where(alone, np.arange(len(cases)), -1)
        first, which = distinct([own, cases.group, *cases.values.T], len(cases))
        self.cases, self.repeats = cases.take(first), np.bincount(which, table.powers)
        if omissions := program.omissions:
            omissions = omissions._replace(rows=which[omissions.rows])
        terms = find_terms(nodes, self.cases, self.repeats, eliminate, omissions)
        cells, self.counted, self.unknown = terms.cells, terms.counted, terms.unknown
        self.layout = Layout(nodes, int(self.unknown.sum()))
        circuit, self.n_terms = cells.circuit, len(cells.circuit.out)

        pools = Pools(likelihood_kernel.ROOT)
        segments, in_sums = Segments(self.layout, pools), terms.in_sums
        weights, root_weights = np.split(terms.weights, cells.start[-1:])
        moved, integrals, self.n_operations = np.zeros(cells.start[-1], np.int64), 0, 0
        _check_design_size(nodes, cells.points)
        self.reached: dict[int, Reached] = {}
        for node, points in cells.points.items():
            span, shape = slice(*cells.start[node : node + 2]), (-1, len(points))
            parts = tabulate(nodes[node], points), weights[span].reshape(shape)
            moved[span] = segments.add(
                nodes[node], points, *parts, in_sums[span].reshape(shape)
            ).ravel()
            if nodes[node].tallied:
                where = points.group[points.config], points.codes[points.config]
                self.reached[node] = Reached(*where, moved[span].reshape(shape), parts[1].sum(0))
        if len(terms.blocks):
            span = slice(cells.start[len(nodes)], None)
            patterns = Patterns(nodes, terms.blocks, terms.sampled, weights[span], in_sums[span])
            integrals, moved[span] = patterns.store(segments, pools)
            self.n_operations = patterns.n_operations
        self.n_cells, self.readouts = segments.n_cells, segments.readouts

        n_logs = self.n_cells + len(circuit.roots)
        stars = [
            store_star(pools, star, moved[star.cells(cells)], self.repeats[star.rows])
            for star in terms.stars
        ]
        self.n_terms += sum(star.vectors.size * len(star.points) for star in terms.stars)
        root = {
            "stars": pools.records(STAR, stars),
            "n_stars": len(stars),
            "segments": pools.records(likelihood_kernel.SEGMENT, segments.headers),
            "n_segments": len(segments.headers),
            "weights": pools.floats(np.concatenate([*segments.weights, root_weights])),
            "leaves": pools.ints(moved[circuit.leaves]),
            "ties": terms.store_ties(pools, np.append(moved, np.arange(self.n_cells, n_logs))),
            **{k: pools.ints(getattr(circuit, k)) for k in ("leaf_start", "left", "right")},
            **{k: pools.work(n_logs) for k in ("cells", "counts")},
            "value": pools.work(2 * circuit.n_values),
            "adjoint": pools.work(circuit.n_values),
            "longest": circuit.longest,
            "steps": pools.records(STEPS, segments.steps),
            "n_steps": len(segments.steps),
            "effective": pools.work(2 * segments.n_effective * bool(segments.steps)),
            "n_effective": segments.n_effective,
        }
        self.ints, self.floats = pools.finish(
            **root,
            roots=pools.ints(circuit.roots),
            runs=pools.ints(circuit.runs),
            n_runs=len(circuit.runs),
            n_cells=self.n_cells,
            n_leaves=len(circuit.leaves),
            n_factors=len(circuit.leaf_start) - 1,
            integrals=integrals,
            n_terms=len(circuit.out),
            n_roots=len(circuit.roots),
            n_values=circuit.n_values,
            n_work=pools.n_work,
        )
        self.n_work, self._counts = pools.n_work, root["counts"]

    def __call__(self, theta: Array) -> tuple[float, Array]:
        """Return the log-likelihood and its gradient."""
        return likelihood_kernel.evaluate(np.ascontiguousarray(theta), self.ints, self.floats)

    def expected_counts(self, work: Array) -> Array:
        """Read the cells' expected counts from the scratch space of the last evaluation."""
        return work[self._counts :][: self.n_cells].copy()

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


def _check_design_size(nodes: Sequence[Regression], points: dict[int, Points]) -> None:
    sizes = {node: len(points[node].group) * nodes[node].design.width for node in points}
    if sum(sizes.values()) > limits.DESIGN_ENTRIES:
        largest = nodes[max(sizes, key=lambda node: sizes[node])]
        raise LimitError(
            f"The design matrices would have {sum(sizes.values()):,} entries, most of all for "
            f"{largest.name!r}; the limit is {limits.DESIGN_ENTRIES:,}. Lower its interaction "
            "order, or give it fewer parents."
        )
