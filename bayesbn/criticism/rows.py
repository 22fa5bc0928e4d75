"""The rows that a model is judged on: the fitted ones completed, and replicas of them.

If the model is right and values are missing at random, a posterior draw together with the rows
completed under it is distributed like true parameters with a complete table. The observed cells
alone are not: which of them are seen may depend on the others.
"""

from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Table
from bayesbn.errors import ModelError
from bayesbn.inference.joint import Joint
from bayesbn.inference.simulation import complete_rows, fill_forwards
from bayesbn.model.regression import Regression
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.model import Model

MOST_ROWS = 5000


def require_draws(fit: object, action: str) -> None:
    """Refuse anything but a fit or draws from a prior."""
    if not isinstance(fit, Draws):
        raise ModelError(f"{action} needs a fit, not a {type(fit).__name__}.")


def some_rows(fit: Model, rng: np.random.Generator) -> Table:
    """Give the fitted rows, standardised: all of them, or a random `MOST_ROWS`."""
    table = fit.rows
    if len(table) > MOST_ROWS:
        table = table.take(np.sort(rng.choice(len(table), MOST_ROWS, replace=False)))
    return replace(table, values=fit.schema.standardise(table.values))


def spaced_draws(model: Model, count: int) -> Array:
    """Pick draws evenly from all chains, repeating them if there are too few."""
    return np.linspace(0, model.joint.n_draws - 1, count).astype(int)


def completed(fit: Model, table: Table, draws: Array, rng: np.random.Generator) -> Array:
    """Fill the gaps of standardised rows under each of some draws: (draw, row, node)."""
    if not np.isnan(table.values).any():
        return np.broadcast_to(table.values, (len(draws), *table.values.shape))
    return complete_rows(fit.joint.take(draws), table, rng)


def replica(joint: Joint, draw: int, group: Array, rng: np.random.Generator) -> Array:
    """Simulate standardised (row, node) values in given groups, under one draw."""
    values = np.full((len(group), len(joint.conditionals)), np.nan)
    fill_forwards(joint.take(slice(draw, draw + 1)), values, group, rng)
    return values


def design_matrix(node: Regression, values: Array) -> Array:
    """Give a node's (row, column) design, for complete standardised (row, node) values."""
    design = node.design
    features = design.features(values[:, list(design.continuous)])
    rows = design.rows(values[:, list(design.discrete)].astype(int))
    return rows * features[:, design.monomial_of]


def row_aux(node: Regression, aux: Array, values: Array, group: Array) -> Array:
    """Turn (unit, stratum, aux) parameters into each row's: (aux, row)."""
    stratum = node.stratum(values[:, list(node.design.discrete)].astype(int))
    return aux[group * (node.n_units > 1), stratum].T


def resolution(values: Array) -> float:
    """Give the usual step between a column's distinct values, which shows how it was rounded."""
    steps = np.diff(np.unique(values[~np.isnan(values)]))
    return float(np.median(steps)) if len(steps) else 0.0
