"""Levels added to a fitted joint: relatives, other times, or some in place of withheld ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.grouping import Grouping
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError, listing
from bayesbn.inference.effects import stream
from bayesbn.inference.joint import Joint, Regressed
from bayesbn.inference.mix import choose_levels, even_points
from bayesbn.inference.new_group import Population
from bayesbn.inference.structure import Structure
from bayesbn.model.parameters import Parameters
from bayesbn.spec.labels import Label

_MOST_IN_PLACE = 30

# By node, the arrays of `Deviations` for the added levels.
type Added = Mapping[int, Sequence[Array]]


def with_predicted(
    schema: Schema,
    joint: Joint,
    draws: Sequence[Parameters],
    column: str,
    labels: Sequence[Label],
    seed: int,
) -> tuple[Schema, Joint]:
    """Add levels of a structured column, each drawn given the fitted ones."""
    grouping, added = schema.grouping(column), dict[int, list[Array]]()
    if apart := unpooled(joint, [column]):
        raise ModelError(
            f"{listing(labels)} was not fitted, and groups share nothing (pooling='none') for "
            f"{listing(schema.variables[node].name for node in apart)}. Name a fitted group, or "
            "fit with partial pooling."
        )
    relations = (
        grouping.relations_of(labels) if schema.network.groups[column].structured else np.zeros(0)
    )
    for node, own in enumerate(joint.conditionals):
        assert isinstance(own, Regressed)
        for h, variation in zip(own.regression.hierarchies, draws[node].groups, strict=True):
            if h.column != column:
                continue
            rngs = [stream(seed, own.regression.source.name, column, label) for label in labels]
            sds = variation.sd[h.term_of], h.aux_sd(variation.sd)
            for fitted, sd in zip((variation.deviations(h), variation.aux), sds, strict=True):
                z = np.stack([rng.standard_normal(fitted.shape[1:]) for rng in rngs]) * sd
                if fitted.size and len(relations):
                    mean, spread = h.structure.predict(fitted, variation.shape, relations)
                    z = mean + z * np.expand_dims(spread, tuple(range(1, z.ndim - 1)))
                added.setdefault(node, []).append(z)
    outer = dict.fromkeys(grouping.outer, np.full(len(labels), -1))
    times = None if grouping.times is None else relations
    return _extended(
        schema, joint, _longer(grouping, labels, [0] * len(labels), outer, times), added
    )


def with_withheld(
    schema: Schema, joint: Joint, draws: Sequence[Parameters], column: str, seed: int
) -> tuple[Schema, Joint]:
    """Add new levels in place of those that a shared file lacks, with their numbers of rows."""
    grouping = schema.grouping(column)
    count, n_rows = min(grouping.withheld[0], _MOST_IN_PLACE), grouping.withheld[1]
    sizes, outer = np.full(count, n_rows / count), {}
    if grouping.outer:
        above = max(map(schema.grouping, grouping.outer), key=lambda own: len(own.outer))
        inside = grouping.outer[above.column]
        left = above.sizes - np.bincount(inside + 1, grouping.sizes, len(above) + 1)[1:]
        left = left if (left > 0).any() else np.array(above.sizes)
        level = np.tile(np.flatnonzero(left > 0), -(-count // (left > 0).sum()))
        sizes = n_rows * left[level] / left[level].sum()
        outer = {above.column: level} | {c: own[level] for c, own in above.outer.items()}
        if crossed := grouping.outer.keys() - outer.keys():
            points = (even_points(len(level), 1 + k) for k in range(len(crossed)))
            found = choose_levels(schema, crossed, outer, points)
            outer |= {other: schema.levels(found, other) for other in crossed}
    codes = schema.combine([outer.get(c, 0) for c in schema.network.groups]) + np.zeros(
        len(sizes), int
    )
    each = [
        Population.of(schema, joint, draws, seed + 1 + k, [column]).deviations(code)
        for k, code in enumerate(codes)
    ]
    added = {
        n: list(map(np.concatenate, zip(*(own[n] for own in each), strict=True))) for n in each[0]
    }
    labels = [f"{new_label(grouping)} {k + 1}" for k in range(len(sizes))]
    times = None if grouping.times is None else np.full(len(sizes), np.nan)
    return _extended(schema, joint, _longer(grouping, labels, sizes.tolist(), outer, times), added)


def new_label(grouping: Grouping) -> str:
    """Give a label for a new level, which no fitted one starts with."""
    label, taken = "new", {str(own).split(" ")[0] for own in grouping.labels}
    while label in taken:
        label += "_"
    return label


def unpooled(joint: Joint, columns: Sequence[str] | frozenset[str]) -> tuple[int, ...]:
    """Give the nodes whose parameters share nothing between the levels of one of some columns."""
    nodes = (own.regression for own in joint.conditionals if isinstance(own, Regressed))
    return tuple(n.node for n in nodes if n.pooling == "none" and n.groups[0] in columns)


def _longer(
    grouping: Grouping,
    labels: Sequence[Label],
    sizes: Sequence[int],
    outer: Mapping[str, Array],
    times: Array | None,
) -> Grouping:
    padding = [(0, len(labels)), (0, 0)]
    return replace(
        grouping,
        labels=(*grouping.labels, *labels),
        sizes=(*grouping.sizes, *sizes),
        inner=grouping.inner and (*grouping.inner, *labels),
        outer={column: np.append(own, outer[column]) for column, own in grouping.outer.items()},
        means={
            n: np.pad(own, padding, constant_values=np.nan) for n, own in grouping.means.items()
        },
        times=None if times is None or grouping.times is None else np.append(grouping.times, times),
    )


def _extended(
    schema: Schema, joint: Joint, grouping: Grouping, added: Added
) -> tuple[Schema, Joint]:
    """Put a longer grouping in a schema. That changes what group codes mean, in every column."""
    groupings = (grouping if own.column == grouping.column else own for own in schema.groupings)
    schema, conditionals = replace(schema, groupings=tuple(groupings)), []
    for node, own in enumerate(joint.conditionals):
        assert isinstance(own, Regressed)
        regression, deviations = own.regression, []
        for h, old in zip(regression.hierarchies, own.deviations, strict=True):
            effects, aux = old.effects, old.aux
            if h.column == grouping.column:
                effects, aux = map(np.concatenate, zip((effects, aux), added[node], strict=True))
            level_of = partial(schema.levels, column=h.column)
            deviations.append(replace(old, effects=effects, aux=aux, level_of=level_of))
        unit_of = (
            partial(schema.levels, column=regression.groups[0]) if regression.n_units > 1 else None
        )
        conditionals.append(replace(own, deviations=tuple(deviations), unit_of=unit_of))
    return schema, Joint(Structure.of(schema), tuple(conditionals), joint.n_draws)
