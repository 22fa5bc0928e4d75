"""The factors of some sequences, grouped by the unknown numbers that tie them together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesbn.arrays import Array
from bayesbn.inference import logits
from bayesbn.inference.cases import Cases
from bayesbn.inference.components import FEW_STATES
from bayesbn.inference.joint import Joint


@dataclass(frozen=True, eq=False)
class Clusters:
    """Sets of factors that share unknown numbers, each of which has one integral.

    Attributes
    ----------
    label
        Shape (case, node): each factor's cluster, or -1 if it holds no unknown number.
    hidden
        Shape (cluster, any): the flat owners of the states and counts that it holds, then -1.
    normal
        Whether each is Gaussian and linear in its numbers, with nothing hidden.
    """

    label: Array
    hidden: Array
    normal: Array

    @classmethod
    def of(cls, joint: Joint, cases: Cases) -> "Clusters":
        """Find the clusters of whole sequences."""
        label = np.full(cases.values.shape, -1)
        if not cases.unknown.any():
            return cls(label, np.zeros((0, 0), np.int64), np.zeros(0, bool))
        factors, cells = cases.holdings()
        numbers, size = cases.unknown.flat[cells], label.size
        ends = factors[numbers], cells[numbers]
        graph = coo_array((np.ones(len(ends[0]), bool), ends), (size, size))
        found, own = connected_components(graph, directed=False)[1], np.unique(ends[0])
        label.flat[own] = pd.factorize(found[own])[0]

        summed = ~numbers & (label.flat[factors] >= 0)
        cluster, cell = np.unique([label.flat[factors[summed]], cells[summed]], axis=1)
        place = np.arange(len(cluster)) - np.searchsorted(cluster, cluster)
        hidden = np.full((label.max() + 1, place.max(initial=-1) + 1), -1)
        hidden[cluster, place] = cell
        normal = (hidden < 0).all(axis=1)
        normal[label[(label >= 0) & (cases.ranged | ~_linear(joint, cases))]] = False
        return cls(label, hidden, normal)


def without_grids(joint: Joint, cases: Cases) -> Array:
    """Mark the cases of the sequences whose gaps can be drawn exactly, and sooner than on grids.

    Their clusters are Gaussian but for a few logit factors, and they lack no count.
    """
    clusters, structure = Clusters.of(joint, cases), cases.structure
    label, responses = clusters.label, [own.response for own in joint.conditionals]
    is_logit = np.array([logits.is_logit(own) for own in responses])
    hard = cases.ranged | ~_linear(joint, cases, is_logit)
    sizes = np.where(hard, np.inf, [logits.is_logit(own) and own.n_predictors for own in responses])
    dimensions = np.bincount(label[label >= 0], sizes[label >= 0], len(clusters.normal))
    states = np.where(clusters.hidden < 0, 1.0, structure.sizes[clusters.hidden % len(responses)])
    costly = (dimensions > logits.MOST_DIMENSIONS) | (states.prod(axis=1) > FEW_STATES)
    marked = np.append(costly, False)[label].any(axis=1)
    marked |= cases.read[:, list(structure.counts)].any(axis=1)
    return ~np.isin(cases.sequence, cases.sequence[marked])


def _linear(joint: Joint, cases: Cases, also: Array | None = None) -> Array:
    """Mark the (case, factor) pairs that are linear in the unknowns, and Gaussian or ``also``."""
    unknown, linear = cases.everywhere(cases.unknown), np.zeros(cases.values.shape, bool)
    for node in np.flatnonzero(cases.active.any(axis=0)):
        if (own := joint.conditionals[node]).response.linear or (also is not None and also[node]):
            linear[:, node] = ~unknown[:, [c.parents[0] for c in own.inputs.curves]].any(axis=1)
            for monomial in own.inputs.monomials:
                linear[:, node] &= unknown[:, list(monomial)].sum(axis=1) < 2
    return linear
