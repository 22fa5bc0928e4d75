"""How strongly each arc moves its child, on one scale for every family."""

import numpy as np

from bayesbn.arrays import Array, evenly
from bayesbn.inference.joint import Joint
from bayesbn.inference.simulation import arguments_of
from bayesbn.posterior.evidence import read_evidence
from bayesbn.posterior.generation import Generation
from bayesbn.posterior.paths import simulate_sequences
from bayesbn.progress import counting

_ROWS, _DRAWS = 8000, 8


def arc_strengths(model: Generation) -> dict[tuple[str, str], float]:
    """Give each arc's strength between 0 and 1, by its parent's and its child's written names.

    It is the total variation distance by which the child's distribution moves when the parent
    takes its value from another simulated row, and the other parents stay. Of several arcs between
    two nodes, as with lags, the strongest counts.
    """
    schema, rng = model.schema, np.random.default_rng(0)
    nothing, (model, place) = read_evidence(schema, None, None), model._place(None)
    arcs = [
        (parent, child)
        for child in schema.written
        for parent in map(schema.node, schema.network.parents[schema.variables[child].name])
    ]
    draws, total = evenly(model.joint.n_draws, _DRAWS), np.zeros(len(arcs))
    for draw in counting(draws.tolist(), "Weighing the arcs"):
        if model.network.lags:
            table = simulate_sequences(model, _ROWS // len(draws), None, nothing, place, draw, rng)
            values, group = table.values, table.group
        else:
            values, group = model._new_rows(_ROWS // len(draws), nothing, place, draw, rng)
        joint, values = model.joint.take(slice(draw, draw + 1)), schema.standardise(values)
        for i, (parent, child) in enumerate(arcs):
            # A sequence's first steps have no earlier values.
            rows = np.isfinite(values[:, [child, *schema.parents[child]]]).all(axis=1)
            own, swapped = values[rows], values[rows]
            swapped[:, parent] = np.roll(own[:, parent], len(own) // 2)
            total[i] += _distance(joint, child, own, swapped, group[rows]) if rows.any() else 0
    found: dict[tuple[str, str], float] = {}
    for (parent, child), strength in zip(arcs, total / len(draws), strict=True):
        source = schema.network.timing(schema.variables[parent].name).source
        arc = source, schema.variables[child].name
        found[arc] = max(found.get(arc, 0.0), float(strength))
    return found


def _distance(joint: Joint, node: int, own: Array, swapped: Array, group: Array) -> float:
    response = joint.conditionals[node].response
    with np.errstate(all="ignore"):
        before, after = (
            response.log_prob(*arguments_of(joint, node, values, group), own[:, [node]])
            for values in (own, swapped)
        )
        if response.discrete:
            return float(np.abs(np.exp(before) - np.exp(after)).sum(axis=0).mean() / 2)
        # The distance is the mean of (1 - q / p)+ under p, from which the rows' values were drawn.
        return float(np.nan_to_num(-np.expm1(np.minimum(after - before, 0)), nan=1).mean())
