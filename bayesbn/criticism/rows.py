"""The rows that a model is judged on: the fitted ones, completed.

If the model is right and values are missing at random, a posterior draw together with the rows
completed under it is distributed like true parameters with a complete table. The observed cells
alone are not: which of them are seen may depend on the others.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ModelError
from bayesbn.inference.joint import Regressed
from bayesbn.inference.levels.drawing import complete_levels
from bayesbn.inference.levels.values import first_rows
from bayesbn.inference.sequences import scores as sequences
from bayesbn.inference.simulation import complete_rows
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.model import Model

MOST_ROWS = 5000


def require_draws(fit: object, action: str) -> None:
    """Refuse anything but a fit or draws from a prior."""
    if not isinstance(fit, Draws):
        raise ModelError(f"{action} needs a fit, not a {type(fit).__name__}.")


def chosen_nodes(schema: Schema, nodes: str | Sequence[str] | None) -> list[int]:
    """Give the positions of a node, of some, or by default of all that were written."""
    if nodes is None:
        return list(schema.written)
    if not len(names := [nodes] if isinstance(nodes, str) else nodes):
        raise ModelError("nodes is empty. Name at least one, or pass None for all.")
    found = list(dict.fromkeys(map(schema.node, names)))
    for name in (name for name in names if schema.network.timing(name).lag):
        source = schema.network.timing(name).source
        raise ModelError(f"{name!r} is an earlier value, which has no regression. Name {source!r}.")
    return found


def with_starts(schema: Schema, nodes: Sequence[int], table: Table, least: int) -> list[int]:
    """Put after each of some nodes those of its start regressions that have enough rows."""
    found, network = [], schema.network
    timings = list(enumerate(map(network.timing, network.names)))[len(schema.written) :]
    for node in nodes:
        found.append(node)
        for other, (source, lag, first, end) in timings:
            n_rows = np.count_nonzero((first <= (step := np.asarray(table.step))) & (step < end))
            if source == network.names[node] and not lag and n_rows >= least:
                found.append(other)
    return list(dict.fromkeys(found))


def some_rows(fit: Model, rng: np.random.Generator) -> Table:
    """Give the fitted rows, standardised: all of them, or a random `MOST_ROWS`.

    With lags those are whole sequences, but for one that may stop early.
    """
    table = fit.tallied
    if len(table) > MOST_ROWS and table.step is not None:
        turn = rng.permutation(table.sequence[-1] + 1)[table.sequence]
        table = table.take(np.sort(np.argsort(turn, kind="stable")[:MOST_ROWS]))
    elif table.n_rows > MOST_ROWS:
        table = table.among_all(np.sort(rng.choice(table.n_rows, MOST_ROWS, replace=False)))
    table = table.expanded()
    return replace(table, values=fit.schema.standardise(table.values))


def spaced_draws(model: Model, count: int) -> Array:
    """Pick draws evenly from all chains, repeating them if there are too few."""
    return np.linspace(0, model.joint.n_draws - 1, count).astype(int)


def unrelated(schema: Schema, nodes: Sequence[int]) -> list[int]:
    """List the nodes that are neither among some nodes nor their ancestors."""
    wanted = set(nodes)
    for node in reversed(schema.order):
        wanted.update(schema.parents[node] if node in wanted else ())
    return [node for node in schema.order if node not in wanted]


def completed(
    fit: Model, table: Table, draws: Array, nodes: Sequence[int], rng: np.random.Generator
) -> Array:
    """Fill the gaps of some nodes and their parents under some draws: (draw, row, node)."""
    if table.step is not None:
        return sequences.complete(fit.joint.take(draws), table, rng)
    complete = partial(complete_rows, rng=rng, skip=unrelated(fit.schema, nodes))
    return complete_levels(fit.schema, fit.joint.take(draws), table, complete, rng)


def predictors(
    node: Regression, draws: Parameters, values: Array, group: Array
) -> tuple[Array, Array]:
    """Give a node's predictors and auxiliaries, where each draw has rows of its own.

    The values are standardised and shaped (draw, row, node). Both results end in (row, draw).
    """
    n_draws, n_rows, n_nodes = values.shape
    design, stratum = node.design_rows(values.reshape(-1, n_nodes))
    coefficients = node.design.effective(Regressed.of(node, draws).coefficients_at(group))
    eta = np.einsum("drc,rkcd->krd", design.reshape(n_draws, n_rows, -1), coefficients)
    unit, draw = node.unit(group), np.arange(n_draws)[:, None]
    aux = draws.aux[unit, stratum.reshape(n_draws, n_rows), :, draw].T
    aux[: node.n_varying] *= np.exp(aux_effects(node, draws, group))
    return eta, node.design.inputs.with_sides(aux, dict(enumerate(values.T)))


def aux_effects(node: Regression, draws: Parameters, group: Array) -> Array:
    """Give what each row's groups add to the logs of the auxiliaries: (varying aux, row, draw)."""
    total = np.zeros((len(group), node.n_varying, draws.aux.shape[-1]))
    for hierarchy, own in zip(node.hierarchies, draws.groups, strict=True):
        total[:, : hierarchy.n_aux] += own.aux[node.schema.levels(group, hierarchy.column)]
    return total.swapaxes(0, 1)


def earlier(values: Array, table: Table, lag: int) -> Array:
    """Give each row a column's value some steps before, or NaN."""
    return np.where(np.asarray(table.step) >= lag, np.roll(values, lag), np.nan)


def counted_rows(node: Regression, table: Table, marked: Array) -> Array:
    """Give the rows that a mask marks; for a node of a group's level, the first in each level."""
    rows = np.flatnonzero(marked)
    if (column := node.variable.level) is None:
        return rows
    return np.sort(rows[first_rows(node.schema, table.take(rows), column)])


def resolution(values: Array) -> float:
    """Give the usual step between a column's distinct values, which shows how it was rounded."""
    steps = np.diff(np.unique(values[~np.isnan(values)]))
    return float(np.median(steps)) if len(steps) else 0.0
