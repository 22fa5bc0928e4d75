"""Repairing leave-one-out scores where Pareto k is too high.

A row is split between nodes whose posteriors are independent. A part with a high k first has the
effects of its smallest group integrated out. If k is still high it gets moment matching, and
failing that a path of refits. Where several parts need either, a refit of a mixture goes first.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from bayesbn.arrays import Array, log_mean
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.display import counted
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.levels import CANDIDATES, DOUBTFUL_K, SMALL_GROUP, LevelIntegral
from bayesbn.fitting.loo.matching import FAR, Matcher
from bayesbn.fitting.loo.mixture import RowMixture
from bayesbn.fitting.loo.tempering import Path, follow
from bayesbn.fitting.refitting import Refits
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import Joint, joint_of
from bayesbn.inference.levels.scores import log_given_others
from bayesbn.inference.levels.values import linked_nodes, tied_rows
from bayesbn.inference.rows import log_factors, scored_rows, stack, target_factors, without
from bayesbn.model.parameters import Parameters
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression
from bayesbn.progress import Advance, Report, progress_bar
from bayesbn.seeds import make_rng

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit

# Weights that stay within this many times their mean need no smoothing.
_EVEN = 10
# The effective parameters of a row in a small group past which a heavy tail is to be expected.
_DOUBTFUL_P = 0.5
# The most rows times candidates on any lattice but the first.
_MOST_POINTS = 200_000
# Past this many group effects, matches and refits cost so much that their budget shrinks.
_MANY_EFFECTS = 500
# The parts from which a mixture costs less than their matches, and than their paths.
_WORTH_MATCHES, _WORTH_PATHS = 5, 2
# A part with a heavier tail could take all of a mixture's draws.
_MOST_MIXED_K = 1.5
# The parts in one mixture, whose draws must fit in memory.
_MOST_MIXED = 100
_STAGE = "Repairing LOO"


@dataclass(eq=False)
class _Part:
    """The factors of one row that belong to some nodes, and their score so far.

    A ``tied`` part is scored given the other rows that share a level's missing value with it.
    It is ``far`` once some step has moved its score a long way.
    """

    row: int
    factors: Array
    elpd: float
    pareto_k: float
    mended: bool = False
    integrated: bool = False
    tied: bool = False
    far: bool = False

    def mend(self, score: float, pareto_k: float = 0.0) -> None:
        self.elpd, self.pareto_k, self.mended = score, pareto_k, True


def repair(
    fit: "Fit", rows: Array, raw: elpd.Pointwise, target: int | None, refits: Refits
) -> tuple[elpd.Pointwise, list[str]]:
    """Repair the PSIS scores of some of a fit's rows; give also what went wrong in any refit."""
    assert raw.pareto_k is not None
    limit, nodes = elpd.good_k(fit.joint.n_draws), fit.regressions
    pooled, apart = (
        _smallest_groups(fit, [node for node in nodes if node.pooling == pooling])[1]
        for pooling in ("partial", "none")
    )
    # Without pooling, a few rows are all that hold a wide prior in, whatever k appears to be.
    floor = np.where(apart < FEW_ROWS, 0, min(limit, DOUBTFUL_K))
    doubtful = (np.minimum(pooled, apart)[rows] < FEW_ROWS) & (raw.p > _DOUBTFUL_P)
    # A group's only row alone holds its effects in place, so its weights have no finite variance.
    alone = (pooled[rows] == 1) & scored_rows(fit.schema, fit.tallied.take(rows), target)
    high = np.flatnonzero(alone | (raw.pareto_k > np.where(doubtful, floor[rows], limit)))
    if not len(high):
        return raw, []
    share = _MANY_EFFECTS / max(_MANY_EFFECTS, _n_effects(nodes))
    most_matches, most_refits = (ceil(share * n) for n in (refits.most_matches, refits.most_refits))
    with progress_bar(refits.progressbar) as advance:
        report = advance(_STAGE)
        parts = _split(fit, rows[high], raw.take(high), target)
        before = np.array([part.elpd for part in parts])
        wanted = [p for p in parts if p.pareto_k > floor[p.row] or pooled[p.row] == 1]
        _integrate(fit, wanted, target, refits.effort, report)
        # The usual limit serves for weights that have had their heavy tail integrated out.
        poor = [p for p in parts if p.pareto_k > (limit if p.integrated else floor[p.row])]
        poor.sort(key=lambda part: -part.pareto_k)
        repairs, mixed = _Repairs(fit, target, refits, advance), most_matches * bool(most_refits)
        repairs.mix(poor[:mixed], _WORTH_MATCHES)
        repairs.match([part for part in poor if not part.mended][:most_matches])
        repairs.mix([part for part in poor if not part.mended][:mixed], _WORTH_PATHS)
        poor = [part for part in poor if not (part.mended or part.tied)][:most_refits]
        paths = [Path(fit, p.row, p.factors, target, partial(repairs.bridge, p)) for p in poor]
        problems = follow(paths, refits, most_refits, advance("Refitting for LOO"))
        report(1, f"repairs of LOO for {len(high):,} of the rows")
    for part, path in zip(poor, paths, strict=True):
        if path.settled:
            part.mend(path.log_ratio())
    owner, after = np.searchsorted(rows, [p.row for p in parts]), np.array([p.elpd for p in parts])
    scores, pareto_k = raw.elpd.copy(), raw.pareto_k.copy()
    scores[high], pareto_k[high] = 0, -np.inf
    np.add.at(scores, owner, after)
    np.maximum.at(pareto_k, owner, [part.pareto_k for part in parts])
    mended = np.zeros((len(rows), len(fit.parameters)))
    mended[owner, [part.factors.argmax() for part in parts]] = after - before
    return elpd.Pointwise(scores, raw.p + raw.elpd - scores, pareto_k, raw.raw_k, mended), problems


def _n_effects(nodes: Sequence[Regression]) -> int:
    """Count the group effects of the node that has the most."""
    return max(
        sum(own.n_levels * (node.n_predictors * own.width + own.n_aux) for own in node.hierarchies)
        for node in nodes
    )


def _smallest_groups(fit: "Fit", nodes: Sequence[Regression]) -> tuple[Array, Array]:
    """Give each row's smallest group among some nodes' columns: that column, and its rows."""
    sizes = np.full((len(fit.schema.groupings) + 1, len(fit.tallied)), np.inf)
    counted = scored_rows(fit.schema, fit.tallied) * fit.tallied.tally
    for own, column in zip(sizes, fit.network.groups, strict=False):
        if any(column in node.groups for node in nodes):
            level = fit.schema.levels(fit.tallied.group, column)
            own[:] = np.bincount(level, counted)[level]
    return sizes.argmin(axis=0), sizes.min(axis=0)


def _integrate(
    fit: "Fit", parts: Sequence[_Part], target: int | None, effort: int, report: Report
) -> None:
    """Score the parts of rows in small groups again, with those groups' effects integrated out."""
    batches, smallest = defaultdict(list), {}
    # The rows of a group are not independent given its effects if some share a missing value.
    tied, linked = tied_rows(fit.schema, fit.tallied), linked_nodes(fit.schema, fit.tallied)
    levels = [fit.schema.levels(fit.tallied.group, column) for column in fit.network.groups]
    barred = [np.isin(level, level[tied]) for level in levels]
    for part in parts:
        nodes = tuple(node for node in compress(fit.regressions, part.factors) if node.hierarchies)
        if nodes not in smallest:
            smallest[nodes] = _smallest_groups(fit, nodes)
        column, size = (own[part.row] for own in smallest[nodes])
        if size <= SMALL_GROUP and not (barred[column][part.row] and linked[part.factors].any()):
            batches[column, () if target is not None else tuple(part.factors)].append((part, size))
    for done, ((column, factors), batch) in enumerate(batches.items()):
        name = fit.schema.groupings[column].column
        integral = LevelIntegral(fit, name, np.array(factors) if factors else None, target)
        for count in CANDIDATES:
            if count > CANDIDATES[0]:
                batch = sorted(batch, key=lambda pair: -pair[0].pareto_k)
                cost = count * np.cumsum([size for _, size in batch])
                batch = list(compress(batch, cost <= _MOST_POINTS * effort))
            report(done / len(batches), f"{len(batch):,} in small groups of {name!r}")
            rows, left = np.array([part.row for part, _ in batch], int), []
            for some, log_prob in integral.log_prob(rows, count):
                found = elpd.psis([(slice(None), log_prob)], len(some), fit.relative_ess)
                assert found.pareto_k is not None
                for index, score, pareto_k in zip(some, found.elpd, found.pareto_k, strict=True):
                    part = batch[index][0]
                    part.elpd, part.pareto_k = score, pareto_k
                    part.integrated = all(
                        node.pooling != "none" for node in compress(fit.regressions, part.factors)
                    )
                    left += [batch[index]] * bool(pareto_k > DOUBTFUL_K)
            if not (batch := left):
                break


def _split(fit: "Fit", rows: Array, raw: elpd.Pointwise, target: int | None) -> list[_Part]:
    """Score each row's independent parts on their own. Their weights are far more even."""
    assert raw.pareto_k is not None
    tied, linked = tied_rows(fit.schema, fit.tallied)[rows], linked_nodes(fit.schema, fit.tallied)
    if target is not None and tied.any():
        factors = target_factors(fit.schema, fit.tallied.take(rows), target)
        tied &= factors[:, linked].any(axis=1)
        linked = linked | factors[tied].any(axis=0)
    if not tied.any():
        return _split_alone(fit, rows, raw, target)
    parts = [] if tied.all() else _split_alone(fit, rows[~tied], raw.take(~tied), target)
    rows, raw = rows[tied], raw.take(tied)
    if target is None and not linked.all():
        parts += [p for p in _split_alone(fit, rows, raw, None) if not linked[p.factors].any()]
        log_prob = _log_tied(fit, fit.joint, rows, linked, None)
        raw = elpd.psis([(slice(None), log_prob)], len(rows), fit.relative_ess)
    assert raw.pareto_k is not None
    found = zip(rows, raw.elpd, raw.pareto_k, strict=True)
    return parts + [_Part(row, linked, score, k, tied=True) for row, score, k in found]


def _log_tied(fit: "Fit", joint: Joint, rows: Array, linked: Array, target: int | None) -> Array:
    """Give the (row, draw) scores of the tied parts of some rows."""
    found = log_given_others(fit.schema, joint, fit.tallied, rows, target)
    if target is None:
        found -= stack(log_factors(fit.schema, joint, fit.tallied.take(rows), ~linked))
    return found


def _split_alone(fit: "Fit", rows: Array, raw: elpd.Pointwise, target: int | None) -> list[_Part]:
    assert raw.pareto_k is not None
    table = fit.tallied.take(rows)
    if target is not None:
        factors = target_factors(fit.schema, table, target)
        return list(map(_Part, rows, factors, raw.elpd, raw.pareto_k))
    block = cases_of(fit.schema, fit.tallied).independent_blocks()
    if not block.any():
        factors = np.ones((len(rows), len(block)), bool)
        return list(map(_Part, rows, factors, raw.elpd, raw.pareto_k))
    parts: list[_Part] = []
    for factors in block == np.unique(block)[:, None]:
        for some, log_prob in log_factors(fit.schema, fit.joint, table, factors):
            scores, pareto_k = -log_mean(-log_prob), np.zeros(len(log_prob))
            uneven = np.flatnonzero(scores - log_prob.min(axis=1) > np.log(_EVEN))
            smoothed = elpd.psis([(slice(None), log_prob[uneven])], len(uneven), fit.relative_ess)
            scores[uneven], pareto_k[uneven] = smoothed.elpd, smoothed.pareto_k
            parts += map(_Part, rows[some], [factors] * len(scores), scores, pareto_k)
    return parts


class _Repairs:
    """Moment matching and mixtures for the parts of a fit's rows."""

    def __init__(self, fit: "Fit", target: int | None, refits: Refits, advance: Advance) -> None:
        self._fit, self._target, self._refits, self._advance = fit, target, refits, advance
        self._rng = make_rng(refits.random_seed).spawn(1)[0]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(Program(self._fit.regressions, self._fit.tallied), self._fit.parameters)

    @cached_property
    def _many_modes(self) -> Array:
        """Mark the nodes whose posterior may have several: those with learned scales or gaps."""
        links = cases_of(self._fit.schema, self._fit.tallied).links()
        learned = [bool(node.hierarchies or node.scales) for node in self._fit.regressions]
        return (links.sum(axis=0) > 1) | learned

    def _log_inverse(self, part: _Part, draws: Sequence[Parameters]) -> Array:
        fit, target = self._fit, self._target
        row, joint = fit.tallied.take(np.array([part.row])), joint_of(fit.regressions, draws)
        if part.tied:
            return -_log_tied(fit, joint, np.array([part.row]), part.factors, target)[0]
        tables = [row] if target is None else [row, without(row, target)]
        whole, *rest = (next(log_factors(fit.schema, joint, t, part.factors))[1] for t in tables)
        return (sum(rest) - whole)[0]

    def _offer(self, part: _Part, score: float, pareto_k: float = 0, reliable: bool = True) -> None:
        """Mend a part with an estimate if that can be trusted, or else keep the lower score."""
        # A long way off, the draws can settle on a lesser mode and look sound. A refit must tell.
        part.far |= part.elpd - score > FAR
        if reliable and not (part.far and self._many_modes[part.factors].any()):
            part.mend(score, pareto_k)
        else:
            part.elpd = min(part.elpd, score)

    def match(self, parts: Sequence[_Part]) -> None:
        """Improve some parts' scores without a refit."""
        report = self._advance(_STAGE)
        for done, part in enumerate(parts):
            report(done / len(parts), f"{done} of {len(parts)}")
            nodes, group = np.flatnonzero(part.factors).tolist(), self._fit.tallied.group[part.row]
            if matched := self._matcher.match(partial(self._log_inverse, part), nodes, group):
                self._offer(part, -matched.log_mean, matched.pareto_k, matched.reliable)

    def _mixture(self, parts: Sequence[_Part]) -> RowMixture:
        rows, factors = np.array([p.row for p in parts]), np.array([p.factors for p in parts])
        return RowMixture(self._fit, rows, factors, self._target)

    def mix(self, parts: Sequence[_Part], least: int) -> None:
        """Score the parts that a mixture can leave out, if those are at ``least`` so many."""
        parts = [p for p in parts if not (p.tied or p.far) and p.pareto_k <= _MOST_MIXED_K]
        if parts:
            parts = list(compress(parts, self._mixture(parts).possible))
        if len(parts) < least:
            return
        count = ceil(len(parts) / _MOST_MIXED)
        for some in (parts[first::count] for first in range(count)):
            settings = self._refits.settings(self._fit) | {"random_seed": self._rng, "cores": None}
            settings |= {"progressbar": self._refits.progressbar}
            self._advance(f"Leaving out {counted(len(some), 'row')} for LOO")
            scores = self._mixture(some).scores(np.array([p.elpd for p in some]), settings)
            for part, score in compress(zip(some, scores, strict=True), ~np.isnan(scores)):
                self._offer(part, score)

    def bridge(self, part: _Part, goal: Sequence[Parameters]) -> bool:
        """Find a part's score from the draws of a refit without it, and tell if that worked."""
        nodes = np.flatnonzero(part.factors).tolist()
        log_mean = self._matcher.bridge_to(partial(self._log_inverse, part), nodes, goal)
        if log_mean is not None:
            part.mend(-log_mean)
        return log_mean is not None
