"""Drawing values of nodes: forwards for new rows, and given the rest of an incomplete row."""

from collections.abc import Collection, Mapping

import numpy as np

from bayesbn.arrays import Array, distinct
from bayesbn.data.table import Table
from bayesbn.inference.cases import Cases, require_possible
from bayesbn.inference.cells import find_cells
from bayesbn.inference.circuit.draws import log_rows, sample_cells
from bayesbn.inference.joint import Joint
from bayesbn.inference.marginal import PROPOSALS, Marginal


def arguments_of(joint: Joint, node: int, values: Array, group: Array) -> tuple[Array, Array]:
    """Give a node's predictors and auxiliaries, from standardised values of all its parents."""
    structure, conditional = joint.structure, joint.conditionals[node]
    codes, group = values[:, structure.discrete[node]].astype(int), structure.group_of(node, group)
    first, which = distinct([group, *codes.T], len(values))
    slopes, aux = conditional.at(group[first], codes[first])
    slopes, aux = slopes[:, :, which], aux[:, which] if aux.shape[1] > 1 else aux
    numbers = dict(enumerate(values.T[:, :, None]))
    return conditional.inputs.arguments(slopes, aux, numbers)


def draw_node(
    joint: Joint, node: int, values: Array, group: Array, rng: np.random.Generator
) -> Array:
    """Draw a node for each (row, draw), given the same."""
    return joint.conditionals[node].response.draw(*arguments_of(joint, node, values, group), rng)


def fill_forwards(
    joint: Joint,
    values: Array,
    group: Array,
    rng: np.random.Generator,
    skip: Collection[int] = (),
    levels: Mapping[int, Array] | None = None,
) -> None:
    """Fill, in place and under one draw, missing values that have no observed descendant.

    A node for which ``levels`` has each row's level is drawn once in each.
    """
    skip = {*skip, *joint.structure.unmodelled}
    for node in joint.structure.order:
        if node not in skip and len(rows := np.flatnonzero(np.isnan(values[:, node]))):
            own, which = rows, np.arange(len(rows))
            if levels and node in levels:
                first, which = distinct([levels[node][rows]], len(rows))
                own = rows[first]
            values[rows, node] = draw_node(joint, node, values[own], group[own], rng)[which, 0]


def complete_rows(
    joint: Joint, table: Table, rng: np.random.Generator, skip: Collection[int] = ()
) -> Array:
    """Draw all missing values of standardised rows jointly, once for each draw.

    A node in ``skip`` stays missing where it has no observed descendant. A censored time is
    replaced by a draw of the true one.

    Returns
    -------
    numpy.ndarray
        Shape (draw, row, node).
    """
    completed = complete_cases(joint, Cases.of(joint.structure, table, uncensor=True), rng)
    for draw, values in enumerate(completed):
        fill_forwards(joint.take(slice(draw, draw + 1)), values, table.group, rng, skip)
    return completed


def complete_cases(
    joint: Joint,
    cases: Cases,
    rng: np.random.Generator,
    marginal: Marginal | None = None,
    proposals: int = PROPOSALS,
) -> Array:
    """Draw the missing values that the cases' factors hold, as `complete_rows` gives them."""
    completed, unknown = np.tile(cases.values, (joint.n_draws, 1, 1)), None
    if cases.unknown.any() or cases.summed_counts:
        marginal = marginal or Marginal(joint, cases, gridded=False, drawing=True)
        cases = marginal.cases
        for node, drawn in marginal.sample(rng, proposals).items():
            np.copyto(completed[..., node], drawn.T, where=cases.unknown[:, node])
        unknown = completed[:, cases.unknown].T
    cells = find_cells(cases)
    circuit = cells.circuit
    for block in joint.blocks(cells, 4 * max(len(circuit.out), cases.hidden.sum())):
        log_cells = joint.log_cells(cells, block, unknown)
        require_possible(log_rows(circuit, log_cells).min(axis=1), cases.names)
        draws, rows, picked = sample_cells(circuit, log_cells, rng)
        owner = np.searchsorted(cells.start, picked, side="right") - 1
        own = np.flatnonzero(cases.hidden[rows, owner])
        n_points = np.diff(cells.start) // np.maximum(joint.structure.sizes, 1)
        states = (picked[own] - cells.start[owner[own]]) // n_points[owner[own]]
        completed[block][draws[own], rows[own], owner[own]] = states
        for node in (node for node in cases.summed_counts if cases.hidden[:, node].any()):
            at = own[owner[own] == node]
            counts = cells.points[node].values[picked[at] - cells.start[node], -1]
            completed[block][draws[at], rows[at], node] = counts
    return completed
