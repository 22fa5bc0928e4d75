"""Drawing values of nodes: forwards for new rows, and given the rest of an incomplete row."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array, distinct
from bayesbn.circuit.draws import log_rows, sample_cells
from bayesbn.data.schema import Table
from bayesbn.integration.cases import Cases
from bayesbn.integration.cells import find_cells
from bayesbn.integration.joint import Joint, predictor
from bayesbn.integration.marginal import Marginal
from bayesbn.posterior.inference import require_possible


def draw_node(
    joint: Joint, node: int, values: Array, group: Array, rng: np.random.Generator
) -> Array:
    """Draw a node for each (row, draw), given standardised values of all its parents."""
    structure, conditional = joint.structure, joint.conditionals[node]
    codes, group = values[:, structure.discrete[node]].astype(int), group * structure.grouped[node]
    first, which = distinct([group, *codes.T], len(values))
    slopes, extras = conditional.at(group[first], codes[first])
    eta = predictor(conditional, slopes[:, :, which], dict(enumerate(values.T[:, :, None])))
    return conditional.family.draw(eta, extras[:, which] if extras.shape[1] > 1 else extras, rng)


def fill_forwards(
    joint: Joint, values: Array, group: Array, rng: np.random.Generator, skip: Collection[int] = ()
) -> None:
    """Fill, in place and under one draw, missing values that have no observed descendant."""
    for node in joint.structure.order:
        if node not in skip and len(rows := np.flatnonzero(np.isnan(values[:, node]))):
            values[rows, node] = draw_node(joint, node, values[rows], group[rows], rng)[:, 0]


def complete_rows(joint: Joint, table: Table, rng: np.random.Generator) -> Array:
    """Draw all missing values of standardised rows jointly, once for each draw.

    Returns
    -------
    numpy.ndarray
        Shape (draw, row, node).
    """
    cases = Cases.of(joint.structure, table)
    continuous = Marginal(joint, cases).sample(rng) if cases.unknown.any() else {}
    completed, cells = np.tile(cases.values, (joint.n_draws, 1, 1)), None
    for draw, values in enumerate(completed):
        one = joint.take(slice(draw, draw + 1))
        for node, drawn in continuous.items():
            np.copyto(values[:, node], drawn[:, draw], where=cases.unknown[:, node])
        if cells is None or continuous:
            cells = find_cells(replace(cases, values=values.copy()))
        log_cells = one.log_cells(cells)
        require_possible(log_rows(cells.circuit, log_cells)[:, 0], table.names)
        rows, picked = sample_cells(cells.circuit, log_cells[:, 0], rng)
        owner = np.searchsorted(cells.start, picked, side="right") - 1
        for node, points in cells.points.items():
            own = (owner == node) & cases.hidden[rows, node]
            values[rows[own], node] = (picked[own] - cells.start[node]) // len(points)
        fill_forwards(one, values, table.group, rng)
    return completed
