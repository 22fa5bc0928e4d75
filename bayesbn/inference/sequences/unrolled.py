"""Clusters of one shape as the rows of a small static network, with a node for each value."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, complete, distinct, run_edges
from bayesbn.errors import LimitError
from bayesbn.families.response import Response
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Conditional, Joint
from bayesbn.inference.sequences.clusters import Clusters
from bayesbn.inference.structure import Counts, Structure
from bayesbn.terms.inputs import Inputs


@dataclass(frozen=True, eq=False)
class _Moved:
    """A node's distribution at one time: with its parents renumbered, and that row's ``groups``."""

    inner: Conditional
    inputs: Inputs
    groups: Array

    @property
    def response(self) -> Response:
        return self.inner.response

    @property
    def breadth(self) -> int:
        return self.inner.breadth

    def at(self, group: Array, codes: Array) -> tuple[Array, Array]:
        return self.inner.at(self.groups[group], codes)

    def take(self, draws: Array | slice) -> "_Moved":
        return replace(self, inner=self.inner.take(draws))


@dataclass(frozen=True, eq=False)
class Unrolled:
    """A case for each cluster and each state of its hidden values, the last changing fastest.

    Attributes
    ----------
    cluster
        Each case's cluster.
    cells
        Shape (case, node): the flat position in the sequences of each node's value.
    """

    joint: Joint
    cases: Cases
    cluster: Array
    cells: Array


def unroll(joint: Joint, cases: Cases, clusters: Clusters) -> Iterator[Unrolled]:
    """Yield the clusters that have no closed form, those of one shape together."""
    assert cases.owner is not None
    n_nodes, rank = cases.values.shape[1], np.argsort(cases.structure.order)
    row, node = np.nonzero(np.append(~clusters.normal, False)[clusters.label])
    order = np.lexsort((rank[node], row, clusters.label[row, node]))
    row, node = row[order], node[order]
    edges = run_edges(label := clusters.label[row, node])
    origin = np.repeat(row[edges[:-1]], np.diff(edges))
    # A factor's shape is its place, and those of the missing values that it holds.
    kind, status = np.zeros(len(row), np.int64), 1 * cases.hidden + 2 * cases.unknown + cases.ranged
    for factor in np.unique(node).tolist():
        own = np.flatnonzero(node == factor)
        cells = cases.owner[row[own]][:, [*cases.structure.parents[factor], factor]]
        places = np.where(status.flat[cells] > 0, cells - n_nodes * origin[own, None], 0)
        columns = [row[own] - origin[own], *places.T, *status.flat[cells].T]
        kind[own] = distinct(columns, len(own))[1] * n_nodes + factor
    alike = defaultdict(list)
    for first, end in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        alike[kind[first:end].tobytes()].append(first)
    for shape, firsts in alike.items():
        span = np.array(firsts)[:, None] + np.arange(len(shape) // kind.itemsize)
        yield _unroll(joint, cases, row[span], node[span[0]], label[firsts], clusters.hidden)


def _unroll(
    joint: Joint, cases: Cases, rows: Array, factors: Array, cluster: Array, hidden: Array
) -> Unrolled:
    """Unroll some clusters, given the (cluster, factor) rows of their factors."""
    assert cases.owner is not None
    old, n_nodes = cases.structure, cases.values.shape[1]
    if len(factors) > limits.TIED_VALUES:
        raise LimitError(
            f"Missing numbers tie together {len(factors):,} values of one sequence, from "
            f"{cases.describe(rows[0, 0], cases.unknown[rows[0, 0]])}. Unless all of them are "
            f"linear and Gaussian, the limit is {limits.TIED_VALUES:,}. Pass shorter sequences."
        )
    number, columns, cells = dict[int, int](), list[int](), list[Array]()
    owns: dict[int, tuple[int, dict[int, int]]] = {}
    for k, factor in enumerate(factors.tolist()):
        found = {}
        for column in (*old.parents[factor], factor):
            own = cases.owner[rows[:, k], column]
            # Only a missing value need be one node for all the factors that hold it.
            missing = np.isnan(cases.values.flat[own[0]])
            found[column] = number.setdefault(own[0], len(cells)) if missing else len(cells)
            if found[column] == len(cells):
                columns.append(column)
                cells.append(own)
        owns[found[factor]] = k, found
    where = np.column_stack(cells)
    first, group = distinct(cases.group[rows].T, len(rows))
    conditionals = [_Moved(joint.conditionals[c], Inputs(), np.zeros(0)) for c in columns]
    parents, grouped = [tuple[int, ...]()] * len(cells), [False] * len(cells)
    for node, (k, found) in owns.items():
        factor, inner = int(factors[k]), joint.conditionals[factors[k]]
        groups = old.group_of(factor, cases.group[rows[first, k]])
        conditionals[node] = _Moved(inner, inner.inputs.renumbered(found), groups)
        parents[node] = tuple(found[parent] for parent in old.parents[factor])
        grouped[node] = old.grouped[factor]

    summed = hidden[cluster][:, hidden[cluster[0]] >= 0]
    ranges = old.ranges[summed[0] % n_nodes]
    if (size := ranges.prod(dtype=float)) > limits.MIXTURE_COMPONENTS:
        raise LimitError(
            f"Missing numbers with missing states or counts form a mixture of {size:,.0f} "
            f"distributions, which is too many. It starts in "
            f"{cases.describe(rows[0, 0], cases.unknown[rows[0, 0]])}. Supply some of those values."
        )
    states, source, _ = complete(np.full(summed.shape, -1), ranges)
    where, unknown = where[source], np.flatnonzero(cases.unknown.flat[where[0]]).tolist()
    values = cases.values.ravel()[where]
    for cell, own in zip(summed[0], states.T, strict=True):
        counts = old.counts.get(cell % n_nodes)
        values[:, number[cell]] = own if counts is None else counts.standardise(own)
    counted = (
        (v, old.counts[columns[v]]) for v in unknown if type(old.counts.get(columns[v])) is Counts
    )
    structure = Structure(
        tuple(old.names[column] for column in columns),
        old.sizes[columns],
        tuple(parents),
        tuple(range(len(cells))),
        tuple(grouped),
        {node: Counts(own.centre, own.scale) for node, own in counted},
        zeros={v: old.zeros[columns[v]] for v in unknown if columns[v] in old.zeros},
    )
    bounds = {
        v: cases.bounds[where[0, v] % n_nodes][where[:, v] // n_nodes]
        for v in unknown
        if cases.ranged.flat[where[0, v]]
    }
    active = np.tile(np.isin(np.arange(len(cells)), list(owns)), (len(source), 1))
    origin = cases.origin[rows[source, 0]]
    return Unrolled(
        Joint(structure, tuple(conditionals), joint.n_draws),
        Cases(structure, values, group[source], active, origin, cases.names, bounds),
        cluster[source],
        where,
    )
