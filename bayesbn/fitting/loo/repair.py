"""Repairing leave-one-out scores where Pareto k is too high.

A group's only row has its effects integrated out. A row is then split between nodes whose
posteriors are independent. A part that still has a high k gets moment matching, and failing that
a path of refits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from bayesbn.arrays import Array, chunks, log_mean
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.matching import Matcher
from bayesbn.fitting.loo.tempering import Path, follow
from bayesbn.fitting.refitting import Refits
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import joint_of
from bayesbn.inference.rows import (
    CHUNK,
    log_cases,
    log_factors,
    scored_rows,
    stack,
    target_factors,
    without,
)
from bayesbn.model.parameters import Parameters
from bayesbn.progress import progress_bar

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit

# Weights that stay within this many times their mean need no smoothing.
_EVEN = 10
# Pareto k is only estimated. Where a heavy tail is to be expected, a lower one is repaired too.
_DOUBTFUL_K, _DOUBTFUL_P = 0.5, 0.5
_CANDIDATES = 67
# In nats: a correction that takes moment matching far from the fit.
_FAR = 3


@dataclass(eq=False)
class _Part:
    """The factors of one row that belong to some nodes, and their score so far."""

    row: int
    factors: Array
    elpd: float
    pareto_k: float
    mended: bool = False

    def mend(self, score: float, pareto_k: float = 0.0) -> None:
        self.elpd, self.pareto_k, self.mended = score, pareto_k, True


def repair(
    fit: "Fit", rows: Array, raw: elpd.Pointwise, target: int | None, refits: Refits
) -> tuple[elpd.Pointwise, list[str]]:
    """Repair the PSIS scores of some of a fit's rows; give also what went wrong in any refit."""
    limit, sizes = elpd.good_k(fit.joint.n_draws), np.bincount(fit.rows.group, fit.counted())
    own_group = sizes[fit.rows.group[rows]] if any(fit.joint.structure.grouped) else np.inf
    raw = _integrate(fit, rows, raw, target, np.flatnonzero(own_group == 1))
    assert raw.pareto_k is not None
    # Without pooling, a few rows are all that hold a wide prior in, whatever k appears to be.
    unpooled = any(node.pooling == "none" for node in fit.regressions)
    floor = np.where((sizes < FEW_ROWS) & unpooled, 0, min(limit, _DOUBTFUL_K))[fit.rows.group]
    doubtful = (own_group < FEW_ROWS) & (raw.p > _DOUBTFUL_P) & (raw.pareto_k > floor[rows])
    if not len(high := np.flatnonzero(doubtful | (raw.pareto_k > limit))):
        return raw, []
    with progress_bar(refits.progressbar) as advance:
        report = advance("Repairing LOO")
        parts = _split(fit, rows[high], raw.take(high), target)
        before = np.array([part.elpd for part in parts])
        poor = [part for part in parts if part.pareto_k > floor[part.row]]
        poor.sort(key=lambda part: -part.pareto_k)
        matching, count = _Matching(fit, target), min(len(poor), refits.most_matches)
        for done, part in enumerate(poor[:count]):
            report(done / count, f"{done} of {count}")
            matching.match(part)
        poor = [part for part in poor if not part.mended][: refits.most_refits]
        paths = [Path(fit, p.row, p.factors, target, partial(matching.bridge, p)) for p in poor]
        problems = follow(paths, refits, advance("Refitting for LOO"))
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


def _integrate(
    fit: "Fit", rows: Array, raw: elpd.Pointwise, target: int | None, alone: Array
) -> elpd.Pointwise:
    """Score rows that are ``alone`` in their groups with those groups' effects integrated out.

    Such a row is all that holds its effects in place, so its plain weights have no finite variance.
    """
    if not (len(alone) and fit.population.effects):
        return raw
    scores, pareto_k = raw.elpd.copy(), np.array(raw.pareto_k)
    for some in chunks(len(alone), CHUNK / fit.joint.n_draws):
        table = fit.rows.take(rows[alone[some]])
        sides = []
        for own in [table] if target is None else [table, without(table, target)]:
            joint, cases = fit.population.integrated(cases_of(fit.schema, own), _CANDIDATES)
            sides.append(stack(log_cases(fit.schema, joint, cases)))
        log_prob = (sides[0] - sum(sides[1:])) * scored_rows(fit.schema, table, target)[:, None]
        found = elpd.psis([(slice(None), log_prob)], len(table), fit.relative_ess)
        scores[alone[some]], pareto_k[alone[some]] = found.elpd, found.pareto_k
    return elpd.Pointwise(scores, raw.p + raw.elpd - scores, pareto_k, raw.raw_k)


def _split(fit: "Fit", rows: Array, raw: elpd.Pointwise, target: int | None) -> list[_Part]:
    """Score each row's independent parts on their own. Their weights are far more even."""
    assert raw.pareto_k is not None
    table = fit.rows.take(rows)
    if target is not None:
        factors = target_factors(fit.schema, table, target)
        return list(map(_Part, rows, factors, raw.elpd, raw.pareto_k))
    block = cases_of(fit.schema, fit.rows).independent_blocks()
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


class _Matching:
    """Moment matching for the parts of a fit's rows."""

    def __init__(self, fit: "Fit", target: int | None) -> None:
        self._fit, self._target = fit, target

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._fit.program, self._fit.parameters)

    @cached_property
    def _many_modes(self) -> Array:
        """Mark the nodes whose posterior may have several: those with learned scales or gaps."""
        links = cases_of(self._fit.schema, self._fit.rows).links()
        learned = [bool(node.n_random or node.scales) for node in self._fit.regressions]
        return (links.sum(axis=0) > 1) | learned

    def _log_inverse(self, part: _Part, draws: Sequence[Parameters]) -> Array:
        fit, target = self._fit, self._target
        row, joint = fit.rows.take(np.array([part.row])), joint_of(fit.regressions, draws)
        tables = [row] if target is None else [row, without(row, target)]
        whole, *rest = (next(log_factors(fit.schema, joint, t, part.factors))[1] for t in tables)
        return (sum(rest) - whole)[0]

    def match(self, part: _Part) -> None:
        """Improve a part's score without a refit."""
        nodes, group = np.flatnonzero(part.factors).tolist(), self._fit.rows.group[part.row]
        matched = self._matcher.match(partial(self._log_inverse, part), nodes, group)
        if matched is None:
            return
        # A long way off, the draws can settle on a lesser mode and look sound. A refit must tell.
        far = part.elpd + matched.log_mean > _FAR and self._many_modes[nodes].any()
        if matched.reliable and not far:
            part.mend(-matched.log_mean, matched.pareto_k)
        else:
            part.elpd = min(part.elpd, -matched.log_mean)

    def bridge(self, part: _Part, goal: Sequence[Parameters]) -> bool:
        """Find a part's score from the draws of a refit without it, and tell if that worked."""
        nodes = np.flatnonzero(part.factors).tolist()
        log_mean = self._matcher.bridge_to(partial(self._log_inverse, part), nodes, goal)
        if log_mean is not None:
            part.mend(-log_mean)
        return log_mean is not None
