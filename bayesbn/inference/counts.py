"""Where to cut the sum over a missing count."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, complete, distinct, evenly
from bayesbn.errors import LimitError
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint

# The probability that may lie past a cut, and the change in a result that a longer sum may make.
_TAIL, _CHANGE = 1e-8, 1e-5
_DRAWS, _TRACE = 32, 1e-4
# An open-ended sum starts no longer than this, or than twice what a typical draw needs.
_AMPLE = 100


def with_cuts(cases: Cases, cuts: dict[int, int]) -> Cases:
    """Give cases whose missing counts are summed from 0 to just below some cuts."""
    for node in (node for node, cut in cuts.items() if cut > limits.COUNT_RANGE):
        row = int(cases.read[:, node].argmax())
        lacking = cases.hidden[row] | cases.read[row]
        raise LimitError(
            f"The count {cases.structure.names[node]!r} can exceed {limits.COUNT_RANGE:,}, too "
            f"many values to sum over in {cases.describe(row, lacking)}. Supply it or "
            "its parents, or model it as continuous."
        )
    if timeline := cases.structure.timeline:
        cuts = timeline.largest(cuts)
    counts = {
        n: own._replace(cut=cuts.get(n, own.cut)) for n, own in cases.structure.counts.items()
    }
    return replace(cases, structure=replace(cases.structure, counts=counts))


def cuts_from_rows(cases: Cases, nodes: list[int] | None = None) -> dict[int, int]:
    """Guess cuts before anything is fitted, well past the largest counts that were seen."""
    cuts = {}
    for node in cases.summed_counts if nodes is None else nodes:
        own = cases.structure.counts[node]
        most = own.centre + own.scale * np.nanmax(np.append(cases.values[:, node], 1.0))
        cuts[node] = int(1.25 * max(most, 0) + 5 * np.sqrt(max(most, 0)) + 10)
    return cuts


def cut_counts(
    joint: Joint,
    cases: Cases,
    results: Callable[[Cases], Array],
    open_ended: bool = False,
    nodes: list[int] | None = None,
) -> Cases:
    """Choose cuts that leave out a negligible part of each sum.

    Under every draw and every state of the discrete parents, the count's own tail is negligible.
    Unknown numeric parents and the count's children can still favour larger counts, so the cuts
    then grow until that no longer changes the ``results``.

    A new group or a heavy-tailed parent gives a count a tail with no practical end. A sum that may
    be ``open_ended`` keeps that tail's probability, and need only go as far as the children care.
    """
    counts, cuts = dict(cases.structure.counts), {}
    for node in nodes or cases.summed_counts:
        cuts[node], typical, has_cdf = own_tail(joint, cases, node)
        if open_ended and has_cdf:
            counts[node] = counts[node]._replace(open_ended=True)
            cuts[node] = min(cuts[node], max(_AMPLE, 2 * typical))
        if node in cases.bounds:
            ends = counts[node].centre + counts[node].scale * cases.bounds[node]
            cuts[node] = max(cuts[node], int(ends[np.isfinite(ends)].max(initial=0)) + 3)
    if (timeline := cases.structure.timeline) and cases.step is not None:
        # All of a value's places must agree on what its last count stands for.
        counts |= timeline.largest({node: counts[node] for node in cuts})
    cases = replace(cases, structure=replace(cases.structure, counts=counts))
    some = cases.around(cases.read[:, list(cuts)].any(axis=1))
    before = results(with_cuts(some, cuts))
    while True:
        longer = {node: 5 + cut + cut // 2 for node, cut in cuts.items()}
        after = results(with_cuts(some, longer))
        if np.allclose(before, after, rtol=0, atol=_CHANGE, equal_nan=True):
            return with_cuts(cases, cuts)
        cuts, before = longer, after


def lengthened(joint: Joint, cases: Cases, results: Callable[[Cases], Array]) -> dict[int, int]:
    """Give longer cuts for the cases' missing counts, if theirs leave out more than a trace."""
    cases = cases.around(cases.read[:, cases.summed_counts].any(axis=1))
    chosen = cut_counts(joint, cases, results)
    with np.errstate(invalid="ignore"):
        if np.max(results(chosen) - results(cases)) < _TRACE:
            return {}
    ranges = np.maximum(chosen.structure.ranges, cases.structure.ranges)
    return {node: int(1.25 * ranges[node]) for node in cases.summed_counts}


def draws_by_reach(joint: Joint, cases: Cases) -> list[Array]:
    """Sort the draws into sets with like means of the summed counts.

    A few draws can need sums hundreds of times as long as the rest do, as for a new group.
    """
    excess = np.zeros(joint.n_draws)
    for node in cases.summed_counts:
        response, eta, aux = _distributions(joint, cases, node)
        own = cases.structure.counts[node]
        means = np.clip(own.centre + own.scale * response.mean(eta, aux).max(axis=0), 1, 1e9)
        excess = np.fmax(excess, np.log(means / np.median(means)) // np.log(2))
    return [np.flatnonzero(excess == own) for own in np.unique(excess)]


def _distributions(joint: Joint, cases: Cases, node: int) -> tuple[Any, Array, Array]:
    """Give a count's response, and its (any, point, draw) arguments wherever it is summed."""
    structure, conditional = cases.structure, joint.conditionals[node]
    rows, parents = np.flatnonzero(cases.read[:, node]), structure.discrete[node]
    group, values = structure.group_of(node, cases.group[rows]), cases.values[rows]
    first = distinct([group, *values[:, list(structure.parents[node])].T], len(rows))[0]
    codes, source, _ = complete(cases.codes(rows[first], parents), structure.sizes[parents])
    group, values = group[first[source]], np.nan_to_num(values[first[source]])
    slopes, aux = conditional.at(group, codes)
    eta, aux = conditional.inputs.arguments(slopes, aux, dict(enumerate(values.T[:, :, None])))
    return conditional.response, eta, np.broadcast_to(aux, (len(aux), *eta.shape[1:]))


def own_tail(joint: Joint, cases: Cases, node: int) -> tuple[int, int, bool]:
    """Give the cuts that every draw and a typical one need, and whether the count has a cdf."""
    (response, eta, aux), own = _distributions(joint, cases, node), cases.structure.counts[node]
    # The longest tails are where the means are highest.
    means = response.mean(eta, aux)
    spaced = evenly(means.shape[1], _DRAWS)
    draws = np.append(spaced, np.argsort(-means.max(axis=0))[:_DRAWS])
    points = means.argmax(axis=0)[draws]
    eta, aux = eta[:, points, draws, None], aux[:, points, draws, None]
    for length in (2**power for power in range(5, limits.COUNT_RANGE.bit_length() + 1)):
        values = (np.arange(length) - own.centre) / own.scale
        cuts = 2 + (np.exp(response.log_prob(eta, aux, values)[0]).cumsum(axis=1) < 1 - _TAIL).sum(
            1
        )
        if cuts.max() < length + 2:
            break
    has_cdf = response.cdf(eta, aux, values[:1]) is not None
    return int(cuts.max()), int(np.median(cuts[: len(spaced)])), has_cdf
