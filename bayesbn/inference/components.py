"""Splitting the parts of cases by the states and counts that their unknown numbers depend on."""

from dataclasses import replace

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, complete, run_edges
from bayesbn.errors import LimitError
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint
from bayesbn.inference.logits import is_logit

# The most combinations of states for which logit factors are worth integrating one at a time.
FEW_STATES = 32


def components_of(joint: Joint, parts: Cases) -> tuple[Cases, Array, Array, Array]:
    """Expand parts into components.

    Returns also the part of each, each part's first, and the components that lie out of range. A
    part keeps one of those only if it would have no other.
    """
    structure, switch = parts.structure, np.zeros_like(parts.active)
    for node in np.flatnonzero(structure.sizes == 0).tolist():
        touched = parts.active[:, node] & parts.unknown[:, structure.numeric(node)].any(1)
        switch[:, structure.discrete[node]] |= touched[:, None]
    switch = (switch | _around_logits(joint, parts)) & parts.hidden
    numbers, ranges = [*structure.counts, *structure.zeros], structure.ranges.copy()
    switch[:, numbers], ranges[list(structure.zeros)] = parts.read[:, numbers], 2
    counts = np.where(switch, ranges, 1.0).prod(axis=1)
    if (
        counts.max() > limits.MIXTURE_COMPONENTS
        or counts.sum() * len(switch.T) > limits.TABLE_CELLS
    ):
        worst = int(counts.argmax())
        raise LimitError(
            f"Missing numbers with missing discrete parents or counts form mixtures of up to "
            f"{counts.max():,.0f} distributions, {counts.sum():,.0f} in all, which is too "
            f"many. The largest is in {parts.describe(worst, switch[worst])}. Supply some of those."
        )
    filled, source, first = complete(-switch.astype(np.int16), ranges)
    filled = filled.astype(float)
    for node, own in structure.counts.items():
        filled[:, node] = own.standardise(filled[:, node])
    for node, zero in structure.zeros.items():
        filled[:, node] = np.where(filled[:, node] == 0, zero, np.nan)
    filled, excluded = np.where(switch[source], filled, np.nan), np.zeros(len(source), bool)
    for node in parts.bounds.keys() & numbers:
        # Whole numbers and a hurdle's zero lie on the ends, but for rounding.
        low, high = parts.bounds[node][source].T + 1e-12
        excluded |= (filled[:, node] <= low) | (filled[:, node] > high)
    kept = ~excluded
    kept[first[:-1]] |= np.logical_and.reduceat(excluded, first[:-1])
    components, filled, source = parts.take(source[kept]), filled[kept], source[kept]
    components = replace(components, values=np.where(switch[source], filled, components.values))
    return components, source, run_edges(source), excluded[kept]


def _around_logits(joint: Joint, parts: Cases) -> Array:
    """Mark the hidden states of logit factors that read several normal numbers, if they are few."""
    structure, found = parts.structure, np.zeros_like(parts.active)
    normal, read = parts.unknown & ~joint.curved, np.zeros_like(found)
    for node, own in enumerate(joint.conditionals):
        if is_logit(own.response) and (numbers := structure.continuous[node]):
            reads = normal[:, numbers] & parts.active[:, [node]]
            read[:, numbers] |= reads
            found[:, structure.scope(node)] |= reads.any(axis=1, keepdims=True)
    found &= parts.hidden & (read.sum(axis=1, keepdims=True) > 1)
    return found & (np.where(found, structure.sizes, 1.0).prod(axis=1, keepdims=True) <= FEW_STATES)
