"""The cells that a set of cases touches, and the circuit over them.

A point is one node's group and parent values; for a continuous node, its own value too. A cell
is the log-probability of one state at one point, or the log-density there. Only points that
the cases can reach are listed, so a node with 40 parents needs no table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, complete, distinct, starts
from bayesbn.errors import LimitError
from bayesbn.inference.cases import Cases
from bayesbn.inference.circuit.build import Circuit, build
from bayesbn.inference.circuit.plan import Plan, Sharing, plan


@dataclass(frozen=True, eq=False)
class Points:
    """One node's points. The cell of state ``k`` at point ``i`` is ``k * len(points) + i``.

    Attributes
    ----------
    group, codes
        The distinct combinations of a group and the discrete parents' states.
    config
        Each point's combination.
    values
        Shape (point, continuous parent), with a continuous node's own value as a last column.
    slots
        Like ``values``: the number of an unknown value, or -1 for a known one.
    spare
        Marks the points at which a hurdle's missing value is zero. The sampler still holds a
        positive value there, which no child reads, and whose density the point keeps.
    """

    group: Array
    codes: Array
    config: Array
    values: Array
    slots: Array
    spare: Array

    def __len__(self) -> int:
        return len(self.config)

    def take(self, chosen: Array) -> "Points":
        """Select points."""
        own = (self.config, self.values, self.slots, self.spare)
        return Points(self.group, self.codes, *(values[chosen] for values in own))


@dataclass(frozen=True, eq=False)
class Cells:
    """The points of every node that has any, where each node's cells start, and the circuit."""

    points: dict[int, Points]
    start: Array
    circuit: Circuit

    @cached_property
    def used(self) -> Array:
        """Mark the cells that the circuit reads."""
        used = np.zeros(self.start[-1], bool)
        used[self.circuit.leaves] = used[self.circuit.row_cells.indices] = True
        return used


def plan_cases(cases: Cases) -> Plan:
    """Plan the sums over hidden values, and refuse any that are too large."""
    structure = cases.structure
    scopes = [structure.summed(node) for node in range(len(structure.names))]
    return plan_sums(cases, scopes, structure.ranges, cases.hidden, cases.active, cases.owner)


def plan_sums(
    cases: Cases,
    scopes: Sequence[Sequence[int]],
    sizes: Array,
    hidden: Array,
    active: Array,
    owner: Array | None,
) -> Plan:
    """Do the same for any factors of the cases, as `plan` takes them."""
    sharing, most = None, np.inf
    if owner is not None:
        first = np.arange(len(cases)) if cases.step is None else np.flatnonzero(cases.step == 0)
        sharing = Sharing(np.append(first, len(cases)), owner)
        most = limits.ROW_TERMS
    result = plan(scopes, sizes, hidden, active, most, sharing)
    lengths = np.diff(result.unit_start)
    costs = np.repeat(result.terms / lengths, lengths)
    if sharing:
        costs = np.where(cases.hidden.any(axis=1), costs, 0)
    if costs.max(initial=0) > limits.ROW_TERMS:
        raise _too_large(cases, costs, costs.max(), limits.ROW_TERMS, "products")
    if result.terms.sum() > limits.CIRCUIT_TERMS:
        raise _too_large(cases, costs, result.terms.sum(), limits.CIRCUIT_TERMS, "products")
    return result


def _too_large(cases: Cases, costs: Array, total: float, limit: int, unit: str) -> LimitError:
    worst, size = int(costs.argmax()), f"{total:.2g}" if total < np.inf else "too many"
    lacking = np.isnan(cases.values[worst]) & cases.active[worst] & (cases.structure.ranges > 0)
    return LimitError(
        f"Summing out the missing values exactly would take {size} {unit}; the limit is "
        f"{limit:.2g}. The costliest is "
        f"{cases.describe(worst, cases.hidden[worst] if cases.step is None else lacking)}. Supply "
        "some of those values, or give their children fewer parents"
        + " or shorter lags" * (cases.step is not None)
        + "."
    )


def find_cells(cases: Cases, slots: Array | None = None, switches: Array | None = None) -> Cells:
    """List the points that the cases touch, and build their circuit.

    Unknown continuous values are numbered in the order of ``cases.unknown.nonzero()``, unless
    cases share some. Then ``slots`` has the (case, node) numbers, and ``switches`` says where such
    a value of a hurdle is held at zero (0) or away from it (1). Both are -1 elsewhere.
    """
    elimination = plan_cases(cases)
    points, start, entries, counts = find_tables(cases, slots, switches)
    return Cells(points, starts(counts), build(elimination, start, entries, counts.tolist()))


def find_tables(
    cases: Cases, slots: Array | None = None, switches: Array | None = None
) -> tuple[dict[int, Points], Array, Array, Array]:
    """Give the points, and the ``start``, ``entries`` and cell counts that `build` takes."""
    sizes = cases.structure.sizes
    if slots is None:
        slots = np.full(cases.values.shape, -1, np.int32)
        slots[cases.unknown] = np.arange(cases.unknown.sum())
        slots = cases.everywhere(slots)
    start, counts = np.full(cases.active.shape, -1), np.zeros(len(sizes), np.int64)
    points, entries, n_entries = {}, [np.zeros(0, np.int64)], 0
    for node in map(int, np.flatnonzero(cases.active.any(axis=0))):
        rows = np.flatnonzero(cases.active[:, node])
        scope = cases.structure.summed(node)
        codes = cases.codes(rows, scope)
        if switches is not None:
            np.maximum(codes, switches[:, scope][rows], out=codes)
        so_far = int(counts.sum())
        points[node], tables, table_start = _points(cases, node, rows, codes, slots, so_far)
        start[rows, node] = n_entries + table_start
        entries.append(tables + so_far)
        n_entries += len(tables)
        counts[node] = len(points[node]) * max(1, sizes[node])
    return points, start, np.concatenate(entries), counts


def _points(
    cases: Cases, node: int, rows: Array, codes: Array, slots: Array, cells_so_far: int
) -> tuple[Points, Array, Array]:
    """Return a node's points, the cells of its distinct tables, and each row's table."""
    structure = cases.structure
    scope, numeric, own = structure.summed(node), structure.numeric(node), structure.sizes[node] > 0
    counts = [v for v in numeric if v in scope]
    group = structure.group_of(node, cases.group[rows])
    values, slots = cases.values[:, numeric][rows], slots[:, numeric][rows]
    context = distinct([group, *values.T, *slots.T], len(rows))[1] if numeric else group
    first, table = distinct([context, *codes.T], len(rows))

    lengths = np.where(codes[first] < 0, structure.ranges[scope], 1.0).prod(axis=1)
    total = max(cells_so_far + lengths.sum(), lengths.sum() * len(scope) / 10)
    if total > limits.CELLS:
        raise _too_large(
            replace(cases, step=None).take(rows[first]), lengths, total, limits.CELLS, "cells"
        )
    filled, source, offsets = complete(codes[first], structure.ranges[scope])
    source, above = first[source], filled[:, : len(scope) - own]
    chosen, point = distinct([context[source], *above.T], len(source))
    source, above = source[chosen], above[chosen]
    values, slots, spare = values[source], slots[source], np.zeros(len(source), bool)
    for count, tried in zip(counts, above.T, strict=False):
        column, slot = values[:, numeric.index(count)], slots[:, numeric.index(count)]
        if count in structure.counts:
            tried = structure.counts[count].standardise(tried)
            np.copyto(column, tried, where=np.isnan(column) & (slot < 0))
        elif count == node:
            spare = (slot >= 0) & (tried == 0)
        else:
            zero = (slot >= 0) & (tried == 0)
            column[zero], slot[zero] = structure.zeros[count], -1
    above = above[:, len(counts) :]
    same, config = distinct([group[source], *above.T], len(source))
    if own:
        point = point + filled[:, -1].astype(np.int64) * len(chosen)
    points = Points(group[source][same], above[same], config, values, slots, spare)
    return points, point, offsets[table]
