"""Sorting blocks into patterns, and laying those out for the kernel.

Blocks have one *pattern* if their factors have the same slopes and sds under any parameters. The
segments compute all that a pattern needs as cells, at three kinds of point:

- a factor's log-density where every feature and the value are zero, which tells its sd;
- its residual with the unknowns at zero;
- its residual's slope in one unknown, which is a residual too, with only that unknown's features.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, distinct, members_of, spans, starts
from bayesbn.engine.gaussian.blocks import Blocks, owners
from bayesbn.engine.gaussian.kernel import INTEGRALS, PATTERN
from bayesbn.engine.gaussian.lanes import WIDTH
from bayesbn.engine.pools import Pools
from bayesbn.engine.segments import Segments, sufficient_rows, tabulate
from bayesbn.inference.cells import Points
from bayesbn.model.regression import Regression


@dataclass(frozen=True, eq=False)
class _Uses:
    """One node's factors in all blocks, with each block's hidden states filled in.

    Attributes
    ----------
    at
        Their places among all factors.
    points
        A point for each, with the values to integrate out at zero.
    columns
        Like the points' values: each such value's number within its block, or else -1.
    peak, slope
        For each, and for each of its ``columns``, which of the distinct points it needs.
    peaks, slopes
        For each of those, a factor that needs it; and for a slope, the column.
    """

    node: Regression
    at: Array
    points: Points
    columns: Array
    peak: Array
    peaks: Array
    slope: Array
    slopes: Array

    @classmethod
    def of(cls, node: Regression, at: Array, points: Points, columns: Array) -> "_Uses":
        numeric, inputs = [*node.design.continuous, node.node], node.design.inputs
        by_node = dict(zip(numeric, points.values.T, strict=True))
        peaks, peak = distinct([points.config, *(by_node[v] for v in inputs.sides)], len(at))
        slope, slopes = np.full(columns.shape, -1), [np.zeros((2, 0), np.int64)]
        for j in np.flatnonzero((columns >= 0).any(axis=0)):
            own, count = np.flatnonzero(columns[:, j] >= 0), sum(s.shape[1] for s in slopes)
            partners = {v for product in inputs.monomials if numeric[j] in product for v in product}
            keys = [points.config[own], *(by_node[v][own] for v in partners)]
            first, which = distinct(keys, len(own))
            slope[own, j] = count + which
            slopes.append(np.array([own[first], np.full(len(first), j)]))
        return cls(node, at, points, columns, peak, peaks, slope, np.hstack(slopes))

    def kinds(self) -> Array:
        """Label the factors alike that can take the same place in a pattern."""
        sampled = (self.points.slots >= 0).any(axis=1)
        return distinct([self.peak, sampled, *self.slope.T, *self.columns.T], len(self.at))[1]

    def add_peaks(self, segments: Segments) -> Array:
        """Store the points that tell the sds, and give each factor's cell."""
        points = self._closed(self.peaks)
        table, shape = tabulate(self.node, points), (1, len(points))
        table[:, : len(self.node.design.inputs) + 1] = 0
        cells = segments.add(self.node, points, table, np.zeros(shape), np.ones(shape, bool))
        return cells[0, self.peak]

    def add_residuals(self, segments: Segments, chosen: Array, table: Array) -> tuple[Array, Array]:
        """Store some factors' residuals and all slopes. Give their cells, the latter by column."""
        node, (source, column) = self.node, self.slopes
        probes, numeric = self._closed(source), [*node.design.continuous, node.node]
        probes.values[np.arange(len(source)), column] = 1
        products = [*node.design.inputs.parents, (node.node,)]
        members = np.array([[v in product for product in products] for v in numeric])
        slopes = tabulate(node, probes)[:, : len(products)] * members[column]
        both = self.points.take(np.append(chosen, source))
        both.slots[len(chosen) :] = -1
        cells = segments.add_residuals(node, both, np.vstack([table, slopes]))
        return cells[: len(chosen)], cells[len(chosen) :][self.slope]

    def _closed(self, chosen: Array) -> Points:
        """Give some points without their sampled values, on which no sd or slope depends."""
        points = self.points.take(chosen)
        return replace(points, values=np.nan_to_num(points.values), slots=0 * points.slots - 1)


class Patterns:
    """The patterns of some blocks, each block with one copy for each of its cells.

    Parameters
    ----------
    sampled
        Shape (case, node): the numbers of the unknown values that are not integrated out.
    weights, in_sums
        For each of the blocks' cells, its fixed weight and whether it has a further one.

    Attributes
    ----------
    n_operations
        Once they are stored, about how many products their factorisations take.
    """

    def __init__(
        self,
        nodes: Sequence[Regression],
        blocks: Blocks,
        sampled: Array,
        weights: Array,
        in_sums: Array,
    ) -> None:
        n_states = blocks.n_states.astype(np.int64)
        block = np.repeat(np.arange(len(blocks)), n_states)
        self._n_factors = np.diff(blocks.first)[block]
        self._first, self._weights = starts(self._n_factors), weights.copy()
        self._uses = list(_uses(nodes, blocks, sampled, block, spans(0 * n_states, n_states)))

        kinds, widths = np.empty(self._first[-1], np.int64), np.empty(self._first[-1], np.int64)
        plain = ~in_sums & (weights > 0)
        owner = np.repeat(np.arange(len(block)), self._n_factors)
        for own in self._uses:
            kinds[own.at] = own.kinds() * len(nodes) + own.node.node
            widths[own.at] = len(own.node.design.inputs) + 1
            plain[owner[own.at[(own.points.slots >= 0).any(axis=1)]]] = False
        self._pattern = distinct([_label_runs(kinds, self._first), plain], len(block))[1]

        # The features and the value of every factor, end to end, so that a block's are together.
        self._offsets = starts(widths)
        self._tables = np.empty(self._offsets[-1])
        for own in self._uses:
            places = self._places(own.node, own.at)
            self._tables[places] = tabulate(own.node, own.points)[:, : places.shape[1]]
        self._kept = np.ones(len(block), bool)
        many = np.flatnonzero(plain & (np.bincount(self._pattern)[self._pattern] > 2))
        for members in members_of(self._pattern[many]):
            self._condense(many[members])

    def _places(self, node: Regression, factors: Array) -> Array:
        return self._offsets[factors, None] + np.arange(len(node.design.inputs) + 1)

    def _condense(self, members: Array) -> None:
        """Replace a pattern's blocks by a few with the same sufficient statistics.

        The residuals are linear in the tables, and the log-integral is quadratic in those.
        """
        low, high = (self._offsets[self._first[members + end]] for end in (0, 1))
        places = low[:, None] + np.arange(high[0] - low[0])
        columns = self._tables[places.T]
        # Factors that read the same value repeat its column.
        first, which = distinct([_label_runs(columns, None)], len(columns))
        used = columns[first].any(axis=1)
        if len(members) > (n := int(used.sum())):
            rows = np.zeros((n, len(first)))
            rows[:, used], share = sufficient_rows(columns[first[used]].T, self._weights[members])
            self._tables[places[:n]], self._weights[members] = rows[:, which], share
            self._kept[members[n:]] = False

    def store(self, segments: Segments, pools: Pools) -> tuple[int, Array]:
        """Store everything. Give the place of the header, and where the blocks' cells went."""
        blocks, real, n_blocks = self._in_lanes()
        begin = starts(n_blocks)[:-1]
        n_factors = self._n_factors[blocks[begin]]
        pattern = np.repeat(np.arange(len(begin)), n_factors)
        # The kernel wants the residuals by pattern, then by factor, then by block.
        wanted = self._first[blocks[spans(begin[pattern], n_blocks[pattern])]]
        wanted += np.repeat(spans(0 * n_factors, n_factors), n_blocks[pattern])
        peak, residuals, entries = self._add_points(
            segments, wanted, starts(n_blocks[pattern])[:-1]
        )
        factor, column, slope = entries[:, np.lexsort(entries[1::-1])]
        end = starts(np.bincount(factor))[1:][factor]
        n_unknown, edges = _envelope(pattern[factor], column, column[end - 1])
        self.n_operations = int(np.square(np.diff(edges)).sum())
        # Each entry meets itself, and the later ones of its factor.
        n_later = end - np.arange(len(end))
        one, other = np.repeat(np.arange(len(end)), n_later), spans(end - n_later, n_later)
        some, product = distinct([peak[factor[one]], slope[one], slope[other]], len(one))
        diagonal = edges[starts(n_unknown)[pattern[factor]] + column]
        places, n_entries = (
            diagonal[one] + column[other] - column[one],
            np.bincount(pattern[factor]),
        )

        start = segments.reserve(self._weights[blocks] * real)
        moved, best = np.zeros(len(self._kept), np.int64), starts(n_unknown * n_blocks)
        moved[blocks[real]] = start + np.flatnonzero(real)
        fields = {
            **{"factor": starts(n_factors)[:-1], "n_factors": n_factors},
            **{"entry": starts(n_entries)[:-1], "n_entries": n_entries},
            **{"unknown": starts(n_unknown)[:-1], "n_unknown": n_unknown},
            **{"n_blocks": n_blocks, "cells": start + begin, "best": best[:-1]},
        }
        lists = {"peak": peak, "residuals": residuals, "edges": edges}
        lists |= {"slope": slope, "factor": factor, "column": column, "residual": residuals[factor]}
        lists |= {"products": np.c_[one, other][some], "pairs": np.c_[product, places]}
        scratch = {"precision": len(peak), "a": len(slope), "pivots": len(edges) - 1}
        scratch |= {"weighted": len(slope), "terms": len(some)}
        scratch |= {"lower": edges[-1], "inverse": edges[-1], "best": best[-1]}
        header = {
            "patterns": pools.ints(np.transpose([fields[name] for name in PATTERN.names or ()])),
            **{"n_patterns": len(begin), "n_factors": len(peak), "n_entries": len(slope)},
            **{"n_unknown": len(edges) - 1, "n_envelope": edges[-1], "n_best": best[-1]},
            **{"n_products": len(some), "n_pairs": len(one)},
            **{name: pools.ints(values) for name, values in lists.items()},
            **{name: pools.work(size) for name, size in scratch.items()},
        }
        return pools.records(INTEGRALS, [header]), moved

    def _in_lanes(self) -> tuple[Array, Array, Array]:
        """List the blocks by pattern, with repeats to fill the lanes. Mark and count them."""
        kept = np.flatnonzero(self._kept)
        kept = kept[np.argsort(self._pattern[kept], kind="stable")]
        n_real = np.bincount(self._pattern[kept])
        n_blocks = np.where(n_real > 1, -(-n_real // WIDTH) * WIDTH, 1)
        pattern, rank = np.repeat(np.arange(len(n_real)), n_blocks), spans(0 * n_real, n_blocks)
        real = rank < n_real[pattern]
        return kept[starts(n_real)[pattern] + rank * real], real, n_blocks

    def _add_points(
        self, segments: Segments, wanted: Array, leading: Array
    ) -> tuple[Array, Array, Array]:
        """Store the ``wanted`` factors, of which those at ``leading`` stand for their patterns.

        Returns the cells of those factors' peaks and residuals, and for each of their entries its
        factor, column and cell.
        """
        place, number = np.full(len(wanted), -1), np.empty(self._first[-1], np.int64)
        place[leading] = np.arange(len(leading))
        owner = np.empty(len(number), np.int64)
        for index, own in enumerate(self._uses):
            owner[own.at], number[own.at] = index, np.arange(len(own.at))
        (peak, residuals), entries = np.empty((2, len(leading)), np.int64), []
        for own, members in zip(self._uses, members_of(owner[wanted]), strict=True):
            chosen, leads = number[wanted[members]], place[members] >= 0
            table = self._tables[self._places(own.node, wanted[members])]
            cells, slopes = own.add_residuals(segments, chosen, table)
            chosen, at = chosen[leads], place[members[leads]]
            peak[at], residuals[at] = own.add_peaks(segments)[chosen], cells[leads]
            row, j = np.nonzero(own.columns[chosen] >= 0)
            entries.append([at[row], own.columns[chosen[row], j], slopes[chosen[row], j]])
        return peak, residuals, np.hstack(entries)


def _uses(
    nodes: Sequence[Regression], blocks: Blocks, sampled: Array, block: Array, state: Array
) -> Iterator[_Uses]:
    """Yield each node's `_Uses`, in copies of blocks that have some combinations of states."""
    cases, structure, lengths = blocks.cases, blocks.cases.structure, np.diff(blocks.first)
    factor, copy = spans(blocks.first[block], lengths[block]), np.arange(len(block))
    copy, columns = np.repeat(copy, lengths[block]), blocks.ranks
    # The last of a block's hidden states runs fastest.
    sizes = np.where(blocks.scope < 0, 1, structure.sizes[blocks.scope % len(nodes)])
    strides = sizes[:, ::-1].cumprod(axis=1)[:, ::-1] // sizes
    for at in members_of(blocks.node[factor]):
        node, rows = int(blocks.node[factor[at[0]]]), blocks.row[factor[at]]
        above, numeric = structure.discrete[node], structure.numeric(node)
        reads = owners(cases, rows, above)[..., None] == blocks.scope[block[copy[at]], None]
        stride = (reads * strides[block[copy[at]], None]).sum(axis=2).clip(min=1)
        tried, codes = state[copy[at], None] // stride, cases.codes(rows, above)
        codes = np.where(codes < 0, tried % structure.sizes[above], codes)
        group = structure.group_of(node, cases.group[rows])
        same, config = distinct([group, *codes.T], len(rows))
        own = columns[blocks.slots[:, numeric][rows]]
        values = np.where(own >= 0, 0.0, cases.values[:, numeric][rows])
        slots, spare = sampled[:, numeric][rows], np.zeros(len(rows), bool)
        points = Points(group[same], codes[same], config, values, slots, spare)
        yield _Uses.of(nodes[node], at, points, own)


def _label_runs(values: Array, first: Array | None) -> Array:
    """Label equal runs of a vector alike, given where they begin; or else the rows of a matrix."""
    data = values.tobytes()
    edges = np.arange(len(values) + 1) * values[0].size if first is None else first
    ends = (edges * values.itemsize).tolist()
    return pd.factorize(np.array([data[a:b] for a, b in pairwise(ends)], object))[0]


def _envelope(pattern: Array, column: Array, last: Array) -> tuple[Array, Array]:
    """Count the patterns' unknowns, and give the edges of the columns of their envelopes.

    The arguments are by entry; ``last`` is the latest unknown of the entry's factor.
    """
    n_unknown = np.zeros(pattern[-1] + 1, np.int64)
    np.maximum.at(n_unknown, pattern, column + 1)
    offset, reach = starts(n_unknown)[pattern], np.zeros(n_unknown.sum(), np.int64)
    np.maximum.at(reach, offset + column, offset + last)
    # Elimination fills a column as far down as any earlier one reaches.
    return n_unknown, starts(np.maximum.accumulate(reach) + 1 - np.arange(len(reach)))
