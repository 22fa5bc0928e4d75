"""Circuits with further factors, whose cells the caller computes, such as tables of integrals."""

from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array, spans, starts
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import Cells, find_tables, plan_sums
from bayesbn.inference.circuit.build import build


def with_tables(
    cases: Cases,
    hidden: Array,
    scope: Array,
    row: Array,
    slots: Array | None = None,
    switches: Array | None = None,
) -> tuple[Cells, Array]:
    """Do what `find_cells` does, with further factors whose cells follow the others.

    Each has a row of flat owners in ``scope``, padded with -1, and belongs to the case in ``row``.
    Returns also where each one's cells begin among the further ones.
    """
    structure, (n_cases, n_nodes), width = cases.structure, cases.values.shape, scope.shape[1]
    first = starts(np.where(scope < 0, 1, structure.ranges[scope % n_nodes]).prod(axis=1))
    per_case, place = np.bincount(row), np.empty(len(row), np.int64)
    place[np.argsort(row, kind="stable")] = spans(0 * per_case, per_case)
    n_places = int(per_case.max(initial=0))
    # Such a factor reads its values through columns of its own, which stand for them.
    wide, columns = n_nodes + n_places * width, n_nodes + np.arange(n_places * width)
    owner = np.arange(n_cases * wide).reshape(n_cases, wide)
    if cases.owner is not None:
        owner[:, :n_nodes] = cases.owner // n_nodes * wide + cases.owner % n_nodes
    factor, k = np.nonzero(scope >= 0)
    held = scope[factor, k]
    owner[row[factor], columns[place[factor] * width + k]] = held // n_nodes * wide + held % n_nodes
    points, start, entries, counts = find_tables(cases, slots, switches)
    further = np.full((n_cases, n_places), -1)
    further[row, place] = len(entries) + first[:-1]
    start = np.hstack([start, further])
    factors = [*map(structure.summed, range(n_nodes)), *columns.reshape(n_places, width).tolist()]
    sizes = np.pad(structure.ranges, (0, len(columns)))
    hidden = np.pad(hidden, [(0, 0), (0, len(columns))])
    plan = plan_sums(cases, factors, sizes, hidden, start >= 0, owner)
    entries = np.append(entries, counts.sum() + np.arange(first[-1]))
    # Integrals of densities can be large, and a row can have several, so plain floats may not do.
    circuit = build(plan, start, entries, [*counts.tolist(), first[-1]])
    circuit = replace(circuit, longest=circuit.longest * max(n_places, 1))
    return Cells(points, starts(counts), circuit), first
