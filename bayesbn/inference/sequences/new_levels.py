"""Levels that were not fitted, with effects that hold for all the steps of a sequence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.families.response import contrasts
from bayesbn.inference.added import unpooled
from bayesbn.inference.effects import stream
from bayesbn.inference.joint import Joint, Regressed
from bayesbn.inference.question import Scope
from bayesbn.model.parameters import Parameters
from bayesbn.terms.hierarchy import Hierarchy


def with_new_levels(
    schema: Schema,
    joint: Joint,
    draws: Sequence[Parameters],
    seed: int,
    counts: Mapping[str, int],
    means: Mapping[str, Array],
) -> Joint:
    """Give a joint in which some columns have so many new levels, drawn from the population.

    With ``n`` the most of any column, the group code ``n * code + k`` has the k-th new level, or a
    column's only one, and the levels of ``code`` in all other columns. ``means`` are as in a
    `Grouping`, for the new levels of the sequence column.
    """
    if apart := unpooled(joint, list(counts)):
        Scope(joint, barred=apart).refuse_barred(np.ones(len(joint.conditionals), bool))
    n, conditionals, structure = max(counts.values()), [], joint.structure

    def fitted(level_of: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda group: level_of(group // n)

    for node, own in enumerate(joint.conditionals):
        assert isinstance(own, Regressed)
        deviations, name = [], structure.names[structure.ties.get(node, node)]
        parts = zip(own.regression.hierarchies, own.deviations, draws[node].groups, strict=True)
        for h, old, variation in parts:
            if h.column not in counts:
                deviations.append(replace(old, level_of=fitted(old.level_of)))
                continue
            count, rng = counts[h.column], stream(seed, name, h.column)
            z = _spread_evenly(count, old.effects[0].size // joint.n_draws + h.n_aux, joint, rng)
            effects, aux = np.split(z, [z.shape[1] - h.n_aux], axis=1)
            effects = effects.reshape(count, *old.effects.shape[1:])
            effects = h.effects(effects, variation.sd, variation.factor)
            if h.n_between and h.column == schema.network.sequence:
                effects[:, :, 0] += np.tensordot(
                    _between(schema, h, means), variation.between, (1, 1)
                )
            aux, level_of = aux * h.aux_sd(variation.sd), partial(_new_level, count=count)
            deviations.append(replace(old, effects=effects, aux=aux, level_of=level_of))
        unit_of = fitted(own.unit_of or own.regression.unit)
        conditionals.append(replace(own, deviations=tuple(deviations), unit_of=unit_of))
    assert structure.timeline is not None
    levels = {node: fitted(own) for node, own in structure.timeline.levels.items()}
    structure = replace(
        structure, restricted={}, timeline=replace(structure.timeline, levels=levels)
    )
    return Joint(structure, tuple(conditionals), joint.n_draws)


def _new_level(group: Array, count: int) -> Array:
    return group % count


def _spread_evenly(count: int, width: int, joint: Joint, rng: np.random.Generator) -> Array:
    """Give (level, width, draw) standard normal scores, from a lattice that each draw shifts.

    One draw alone is a simulation, whose levels must be independent.
    """
    if joint.n_draws == 1 or count == 1:
        return rng.standard_normal((count, width, joint.n_draws))
    from scipy.stats import qmc

    points = qmc.Sobol(width, rng=rng).random(count)[:, :, None]
    return ndtri(((points + rng.random((width, joint.n_draws))) % 1).clip(1e-12, 1 - 1e-12))


def _between(schema: Schema, hierarchy: Hierarchy, means: Mapping[str, Array]) -> Array:
    """Give the (level or 1, column) values of the between-group terms; typical where unknown."""
    columns = []
    for parent in (term.parents[0] for term in hierarchy.between):
        variable, centre = schema.variables[parent], hierarchy.centres[parent]
        own = means.get(variable.name, np.full((1, max(len(variable.states), 1)), np.nan))
        own = own @ contrasts(len(variable.states)) if variable.discrete else own
        columns += list(np.nan_to_num((own - variable.centre) / variable.scale - centre).T)
    return np.column_stack(np.broadcast_arrays(*columns))
