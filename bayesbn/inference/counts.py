"""Where to cut the sum over a missing count."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, complete, distinct, evenly
from bayesbn.errors import LimitError
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint, predictor

# The probability that may lie past a cut, and the change in a result that a longer sum may make.
_TAIL, _CHANGE = 1e-8, 1e-5
_DRAWS = 32


def with_cuts(cases: Cases, cuts: dict[int, int]) -> Cases:
    """Give cases whose missing counts are summed from 0 to just below some cuts."""
    for node in (node for node, cut in cuts.items() if cut > limits.COUNT_RANGE):
        row = int(cases.hidden[:, node].argmax())
        raise LimitError(
            f"The count {cases.structure.names[node]!r} can exceed {limits.COUNT_RANGE:,}, too "
            f"many values to sum over in {cases.describe(row, cases.hidden[row])}. Supply it or "
            "its parents, or model it as continuous."
        )
    counts = {
        n: own._replace(cut=cuts.get(n, own.cut)) for n, own in cases.structure.counts.items()
    }
    return replace(cases, structure=replace(cases.structure, counts=counts))


def cuts_from_rows(cases: Cases) -> dict[int, int]:
    """Guess cuts before anything is fitted, well past the largest counts that were seen."""
    cuts = {}
    for node in cases.summed_counts:
        own = cases.structure.counts[node]
        most = own.centre + own.scale * np.nanmax(np.append(cases.values[:, node], 1.0))
        cuts[node] = int(1.25 * max(most, 0) + 5 * np.sqrt(max(most, 0)) + 10)
    return cuts


def cut_counts(joint: Joint, cases: Cases, results: Callable[[Cases], Array]) -> Cases:
    """Choose cuts that leave out a negligible part of each sum.

    Under every draw and every state of the discrete parents, the count's own tail is negligible.
    Unknown numeric parents and the count's children can still favour larger counts, so the cuts
    then grow until that no longer changes the ``results``.
    """
    cuts = {node: _own_tail(joint, cases, node) for node in cases.summed_counts}
    some = cases.take(cases.hidden[:, list(cuts)].any(axis=1))
    before = results(with_cuts(some, cuts))
    while True:
        longer = {node: 5 + cut + cut // 2 for node, cut in cuts.items()}
        after = results(with_cuts(some, longer))
        if np.allclose(before, after, rtol=0, atol=_CHANGE, equal_nan=True):
            return with_cuts(cases, cuts)
        cuts, before = longer, after


def _own_tail(joint: Joint, cases: Cases, node: int) -> int:
    structure, conditional = cases.structure, joint.conditionals[node]
    rows, parents = np.flatnonzero(cases.hidden[:, node]), structure.discrete[node]
    group, values = cases.group[rows] * structure.grouped[node], cases.values[rows]
    first = distinct([group, *values[:, list(structure.parents[node])].T], len(rows))[0]
    codes, source, _ = complete(cases.codes(rows[first], parents), structure.sizes[parents])
    group, values = group[first[source]], np.nan_to_num(values[first[source]])
    slopes, aux = conditional.at(group, codes)
    eta = predictor(conditional, slopes, dict(enumerate(values.T[:, :, None])))
    aux, response = np.broadcast_to(aux, (len(aux), *eta.shape[1:])), conditional.response
    # The longest tails are where the means are highest.
    means = response.mean(eta, aux)
    draws = np.append(np.argsort(-means.max(axis=0))[:_DRAWS], evenly(means.shape[1], _DRAWS))
    points = means.argmax(axis=0)[draws]
    eta, aux, own = eta[:, points, draws, None], aux[:, points, draws, None], structure.counts[node]
    for length in (2**power for power in range(5, limits.COUNT_RANGE.bit_length() + 1)):
        chances = np.exp(response.log_prob(eta, aux, own.standardise(np.arange(length)))[0])
        if (enough := chances.cumsum(axis=1).min(axis=0) > 1 - _TAIL).any():
            return int(enough.argmax()) + 2
    return limits.COUNT_RANGE + 1
