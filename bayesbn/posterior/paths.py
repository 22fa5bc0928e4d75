"""Simulating whole sequences."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, run_edges, starts
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ModelError, listing
from bayesbn.inference.cases import Cases
from bayesbn.inference.levels.values import fitted_values, levels_of
from bayesbn.inference.mix import choose_levels
from bayesbn.inference.sequences.forwards import fill_steps
from bayesbn.inference.sequences.new_levels import with_new_levels
from bayesbn.inference.simulation import fill_forwards
from bayesbn.posterior.base import Base
from bayesbn.posterior.evidence import Evidence
from bayesbn.posterior.groups import Place
from bayesbn.posterior.sequences import refuse_one_time


def simulate_sequences(
    model: Base,
    n: int,
    steps: int | None,
    known: Evidence,
    place: Place,
    draw: int,
    rng: np.random.Generator,
) -> Table:
    """Draw ``n`` rows in the data's units. Each sequence takes after a fitted one, if any.

    It has that one's length, times, levels and given values.
    """
    schema, network = model.schema, model.schema.network
    refuse_one_time(schema, place)
    table = _blank_sequences(model, n, steps, known, place, rng)
    assert table.step is not None
    values, sequence, codes = table.values, table.sequence, table.group
    loose = model._below(known.cut)
    for node, variable in enumerate(schema.variables):
        if variable.level and not (variable.level in place.new or node in loose):
            held = fitted_values(schema, codes)[:, node]
            values[:, node] = np.where(np.isnan(held), values[:, node], held)
    values[:, list(known.cut)] = known.values[list(known.cut)]
    values[:, list(schema.events.values())] = 1
    unmodelled = [
        n for n in schema.written if not schema.modelled[n] and np.isnan(values[:, n]).any()
    ]
    if unmodelled:
        raise ModelError(
            f"This needs values of {listing(network.names[node] for node in unmodelled)}, which "
            "the network takes as given, and no fitted sequence has them for so many steps. Set "
            "them with do."
        )
    joint, group, levels = model.joint, codes, levels_of(schema, codes)
    if place.new:
        own, count = str(network.sequence), int(sequence[-1]) + 1
        first = schema.levels(codes[table.step == 0], own) if own in place.new else None
        means = (
            {} if first is None else {k: m[first] for k, m in schema.grouping(own).means.items()}
        )
        counts = {column: count if column == own else 1 for column in place.new}
        draws = [p.map(lambda a: a[..., draw : draw + 1]) for p in model._population_draws()[0]]
        joint = joint.take(slice(draw, draw + 1))
        joint = with_new_levels(schema, joint, draws, int(rng.integers(2**63)), counts, means)
        group = codes * max(counts.values()) + sequence % max(counts.values())
        for node in (node for node in levels if schema.variables[node].level in place.new):
            levels[node] = sequence % counts[str(schema.variables[node].level)]
    else:
        joint = joint.take(slice(draw, draw + 1))
    standard = schema.standardise(values)
    fill_forwards(
        joint, standard, group, rng, set(range(len(network.names))) - levels.keys(), levels
    )
    everything = np.ones((1, len(network.names)), bool)
    cases = Cases.of_steps(
        joint.structure,
        replace(table, values=standard, group=group),
        everything,
        ~everything,
        apart=True,
    )
    standard = cases.values.copy()
    fill_steps(joint, cases, standard, rng)
    return replace(table, values=np.where(np.isnan(values), schema.in_units(standard), values))


def _blank_sequences(
    model: Base, n: int, steps: int | None, known: Evidence, place: Place, rng: np.random.Generator
) -> Table:
    """Lay out the rows, with their levels, their keys and their given values."""
    schema, network, fitted = model.schema, model.schema.network, None
    with suppress(ModelError):
        fitted = model._whole.rows
    if network.sequence is None:
        if steps not in (None, n):
            raise ModelError("The network has no sequence column, so its n rows are one sequence.")
        steps = n
    if fitted is None and steps is None:
        raise ModelError("There are no fitted sequences to take lengths from. Pass steps.")
    if fitted is None:
        return _laid_out(model, n, np.full(-(-n // int(steps or 1)), steps), place, rng)
    edges, groupings = run_edges(fitted.sequence), model._whole.schema
    lengths, fit = np.diff(edges), np.ones(len(edges) - 1, bool)
    for column, level in place.levels.items():
        own = groupings.levels(fitted.group[edges[:-1]], column) == level
        fit &= own | (not (fit & own).any())
    timed = [name for name in network.written.given if name not in (*schema.steady, network.time)]
    if steps and any(schema.node(name) not in known.cut for name in timed):
        fit &= lengths >= min(steps, lengths[fit].max())
    if steps and network.time in network.groups:
        if steps > lengths[fit].max():
            raise ModelError(
                f"{network.time!r} has effects of its own, so a simulated sequence can have at "
                f"most the {lengths[fit].max():,} steps of a fitted one."
            )
        fit &= lengths >= steps
    # Each is used once before any is used again.
    rounds = -(-n // int(fit.sum() * steps if steps else lengths[fit].sum()))
    like = np.concatenate([rng.permutation(np.flatnonzero(fit)) for _ in range(rounds)])
    table = _laid_out(model, n, np.full(len(like), steps) if steps else lengths[like], place, rng)
    assert table.step is not None
    like = like[table.sequence]
    source = edges[like] + np.minimum(table.step, lengths[like] - 1)
    for node in (node for node in schema.written if schema.given[node]):
        lasting = network.names[node] in schema.steady or bool(schema.variables[node].level)
        table.values[:, node] = np.where(
            lasting | (table.step < lengths[like]), fitted.values[source, node], np.nan
        )
    levels = [
        place.levels.get(column, groupings.levels(fitted.group[source], column))
        for column in network.groups
    ]
    table = replace(table, group=schema.combine(levels) + 0 * table.group)
    if fitted.keys is None or network.time not in fitted.keys:
        return table
    return _timed(schema, table, fitted.keys[network.time].iloc[edges[like]].array)


def _laid_out(model: Base, n: int, lengths: Array, place: Place, rng: np.random.Generator) -> Table:
    schema, network = model.schema, model.schema.network
    sequence = np.repeat(np.arange(len(lengths)), lengths)[:n]
    step, keys = np.arange(n) - starts(lengths)[sequence], pd.DataFrame(index=range(n))
    if network.sequence:
        keys[network.sequence] = sequence + 1
    if network.time:
        keys[network.time] = step + 1
        if clock := schema.clock:
            first = 1.0 if clock.unit == "number" else clock.times(network.time, ["2000-01-01"])
            keys[network.time] = clock.labels(first + step)
    points = (rng.random(len(lengths)) for _ in schema.groupings)
    codes = choose_levels(schema, place.mixed(schema), place.levels, points) + 0 * lengths
    values = np.full((n, len(schema.variables)), np.nan)
    return Table(
        values, place.code(schema) + codes[sequence], pd.RangeIndex(n), step=step, keys=keys
    )


def _timed(schema: Schema, table: Table, first: pd.Categorical) -> Table:
    """Count each sequence's times on from that of its first step."""
    assert table.keys is not None
    assert table.step is not None
    if schema.clock is None:
        return table
    name = str(schema.network.time)
    times = schema.clock.times(name, first.categories.tolist())[first.codes] + table.step
    labels = schema.clock.labels(times)
    if name in schema.network.parents and not schema.sizes[schema.node(name)]:
        table.values[:, schema.node(name)] = labels
    return replace(table, keys=table.keys.assign(**{name: labels}))


def label_sequences(schema: Schema, table: Table, frame: pd.DataFrame, place: Place) -> None:
    """Keep simulated sequences apart where their labels are those of a grouping column."""
    column = schema.network.sequence
    if column is None or column not in schema.network.groups:
        return
    if column in place.new:
        frame[column] = table.sequence + 1
        return
    labels = frame[column][table.step == 0].astype(object)
    again = labels.groupby(schema.levels(table.group[table.step == 0], column)).cumcount()
    if again.any():
        labels = labels.astype(str).where(
            again == 0, labels.astype(str) + " (" + (again + 1).astype(str) + ")"
        )
        frame[column] = labels.to_numpy()[table.sequence]
