"""How far a model's distribution is from a known one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.encode import encode, encode_present, open_new_rows
from bayesbn.data.group_columns import group_codes
from bayesbn.data.schema import Schema
from bayesbn.data.source import Data
from bayesbn.data.table import Table
from bayesbn.errors import ModelError, listing, require_count
from bayesbn.inference.levels.values import levels_of, needs_groups
from bayesbn.inference.rows import log_predictive
from bayesbn.inference.simulation import fill_forwards
from bayesbn.learning.structure import LearnedStructure
from bayesbn.posterior.model import Model
from bayesbn.seeds import Seed, make_rng


class Divergence(NamedTuple):
    """A Kullback-Leibler divergence in nats a row, and its Monte Carlo standard error."""

    value: float
    se: float


def kl_divergence(
    truth: Model,
    model: Model | LearnedStructure,
    *,
    n: int = 10_000,
    covariates: Data | None = None,
    random_seed: Seed = None,
) -> Divergence:
    """Estimate the mean of log P_truth(row | group) - log P_model(row | group) over true rows.

    Both are conditional on every column that either takes as given, or as describing a group. No
    time is censored.

    Parameters
    ----------
    truth
        Known parameters, from `known` or `read_network`. Its groups occur by their shares.
    model
        A fit, whose posterior predictive distribution is used; other known parameters; or the
        result of `learn_structure`, at its posterior mode. It must have the same observed nodes.
    n
        The number of rows to simulate.
    covariates
        If the truth has given columns, such as an exposure, rows of those to draw from.
    random_seed
        Makes the result repeat.

    Returns
    -------
    Divergence
        Its ``value`` is infinite if the model rules out a simulated row.
    """
    require_count("n", n, least=2)
    other = model.estimate if isinstance(model, LearnedStructure) else model
    if not isinstance(truth, Model) or truth.joint.n_draws != 1:
        raise ModelError("truth must have known parameters, as from known() or read_network().")
    if not isinstance(other, Model):
        raise ModelError(f"model must be a fit or known parameters, not a {type(model).__name__}.")
    if truth.network.lags or other.network.lags:
        raise ModelError(
            "kl_divergence scores single rows, so it takes no lags. Simulate sequences from the "
            "truth, and take half the difference between the two models' deviance() on them."
        )
    given = {*truth.network.given, *other.network.given}
    first, second = (
        {
            (v.name, v.discrete, v.family.counts and v.name not in given)
            for v in one.schema.variables
            if not v.latent and one.network.role(v.name) != "event"
        }
        for one in (truth, other)
    )
    if differing := sorted({name for name, *_ in first ^ second}):
        raise ModelError(
            "The two networks must have the same observed nodes, each discrete in both, a count "
            f"in both or continuous in both. They differ in {listing(differing)}."
        )
    rows = _simulate(truth, n, covariates, make_rng(random_seed))
    rows = rows.assign(**{other.network.names[event]: 1 for event in other.schema.events.values()})
    if not _can_hold(other.schema, truth.schema, rows, given):
        return Divergence(np.inf, 0.0)
    given |= {v.name for one in (truth, other) for v in one.schema.variables if v.level}
    own, theirs = (_log_conditional(one, rows, given) for one in (truth, other))
    if np.isneginf(theirs).any():
        return Divergence(np.inf, 0.0)
    return Divergence(float((own - theirs).mean()), float((own - theirs).std(ddof=1) / np.sqrt(n)))


def _simulate(
    truth: Model, n: int, covariates: Data | None, rng: np.random.Generator
) -> pd.DataFrame:
    schema, events = truth.schema, list(truth.schema.events.values())
    needed = [node for node in np.flatnonzero(schema.given).tolist() if node not in events]
    if not needed:
        return truth.simulate(n, random_seed=rng)
    refusal = (
        f"The truth takes {listing(schema.network.names[node] for node in needed)} as given. "
        "Pass covariates=, with a value of each in every row."
    )
    if covariates is None:
        raise ModelError(refusal)
    others = [node for node in range(len(schema.variables)) if node not in needed]
    sheet = open_new_rows(schema, covariates, bool(schema.groupings), others)
    table = encode_present(
        schema, sheet, group_codes(schema, sheet) if schema.groupings else 0, others
    )
    if np.isnan(table.values[:, needed]).any():
        raise ModelError(refusal)
    table = table.take(rng.integers(len(table), size=n))
    table.values[:, events] = 1
    values = schema.standardise(table.values)
    fill_forwards(truth.joint, values, table.group, rng, levels=levels_of(schema, table.group))
    values = np.where(schema.given, table.values, schema.in_units(values))
    return schema.to_frame(Table(values, table.group, pd.RangeIndex(n)))


def _can_hold(schema: Schema, truth: Schema, rows: pd.DataFrame, given: set[str]) -> bool:
    """Tell whether a model allows all numbers, and has a hurdle for any zeros of the truth's."""
    for variable in (v for v in schema.variables if not v.discrete and v.name not in given):
        values, true = rows[variable.name].to_numpy(), truth.variables[truth.node(variable.name)]
        trials = schema.network.settings(variable.name).trials or np.inf
        if (
            not variable.support.holds(values).all()
            or (values > (rows[trials] if isinstance(trials, str) else trials)).any()
            or (true.family.hurdle > variable.family.hurdle and (values == true.support.low).any())
        ):
            return False
    return True


def _log_conditional(model: Model, rows: pd.DataFrame, given: set[str]) -> Array:
    """Give each row's log predictive density, given some columns that the model may score."""
    schema = model.schema
    table = encode(schema, rows, needs_groups(schema, model.joint.structure))
    found, known = (
        log_predictive(schema, model.joint, table),
        np.isin(schema.network.names, [*given]),
    )
    if (known & ~schema.given).any():
        rest = replace(table, values=np.where(known, table.values, np.nan))
        found -= log_predictive(schema, model.joint, rest)
    return found
