"""The log predictive density of rows that a fit has not seen, with its Monte Carlo error.

Averaging a whole row's probability over the draws fails as nodes are added, since few draws suit
all of them at once. So each part of a row that no missing value ties to the rest is averaged on
its own. That is exact where the fitted rows leave the parts' posteriors independent, and each pair
that their gaps link gets a correction. In a new group, between-group terms tie nodes together too,
and each is then averaged given those before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesbn.arrays import Array, chunks, distinct, log_mean, members_of
from bayesbn.data.table import Table
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.matching import LEAST_SHARE, Matched, Matcher
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.joint import joint_of
from bayesbn.inference.levels.scores import held_out_chunks
from bayesbn.inference.levels.values import linked_nodes, tied_rows
from bayesbn.inference.new_group import Population
from bayesbn.inference.rows import CHUNK, distinct_rows, log_cases, stack, with_and_without, without
from bayesbn.model.parameters import Parameters

MOST_MATCHES = 20

# The columns in which some rows' levels had no fitted rows.
type Columns = tuple[str, ...]
# What gives the (part, draw) log-probabilities of some parts, by position, under some draws.
type LogParts = Callable[[Array, Sequence[Parameters]], Array]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Rows' scores, the Monte Carlo error of their sum, and the rows that stayed out of reach."""

    scores: Array
    error: float
    unreached: Array


def score_held_out(fit: Fit, table: Table, target: int | None = None) -> HeldOut:
    """Score rows, or a target given the rest of each.

    A row whose level has no fitted rows is scored as the first row of a new level or, in a
    structured column, of one that is predicted from the others.
    """
    table, which = distinct_rows(table)
    counts, scorer = np.bincount(which), _Scorer(fit)
    schema = fit.schema
    fitted, columns = fit.rows.group[fit.counted()], list(schema.network.groups)
    unseen = [~np.isin(schema.levels(table.group, c), schema.levels(fitted, c)) for c in columns]
    scores, unreached = np.zeros(len(table)), np.zeros(len(table), bool)
    tied = tied_rows(schema, table) & ~np.any(unseen, axis=0)
    if tied.any():
        scores[tied], unreached[tied] = scorer.score_tied(table.take(tied), counts[tied], target)
    others = np.flatnonzero(~tied)
    for members in (others[own] for own in members_of(distinct(unseen, len(table))[1][others])):
        new = tuple(c for c, own in zip(columns, unseen, strict=True) if own[members[0]])
        for some in chunks(len(members), 4 * CHUNK / fit.joint.n_draws / len(fit.regressions)):
            rows = members[some]
            for sign, own in zip(
                (1, -1), scorer.sides(table.take(rows), target, new), strict=False
            ):
                found, lost = scorer.score(own, sign * counts[rows], new)
                scores[rows] += sign * found
                unreached[rows] |= lost
    return HeldOut(scores[which], scorer.error, unreached[which])


def _to_ratios(log_prob: Array) -> tuple[Array, Array]:
    """Give the log of each row's mean over draws, and overwrite the logs with ratios to that."""
    top = np.maximum(log_prob.max(axis=1, keepdims=True), -1e300)
    log_prob -= top
    ratios = np.exp(log_prob, out=log_prob)
    means = ratios.mean(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios /= means
        return (top + np.log(means))[:, 0], ratios


def _log_one(log_parts: LogParts, part: int, draws: Sequence[Parameters]) -> Array:
    return log_parts(np.array([part]), draws)[0]


def mean_error(values: Array) -> float:
    """Give the Monte Carlo error of the mean of (chain, draw) values."""
    from arviz_stats.base import array_stats

    if np.ptp(values) < 1e-12 or values.shape[1] < 4:
        return float(values.std() / np.sqrt(values.size))
    return float(array_stats.mcse(values, chain_axis=0, draw_axis=1, method="mean"))


class _Scorer:
    """Scores cases, and adds up how much each draw sways their weighted sum."""

    def __init__(self, fit: Fit) -> None:
        self._fit, self._links = fit, cases_of(fit.schema, fit.rows).links().astype(np.float32)
        self._matches_left, self._populations = MOST_MATCHES, dict[Columns, Population]()
        self._sways: dict[Matched | None, Array] = {None: np.zeros(fit.joint.n_draws)}

    @property
    def error(self) -> float:
        chains = self._fit.settings["chains"]
        errors = [mean_error(s.reshape(1 if key else chains, -1)) for key, s in self._sways.items()]
        return float(np.linalg.norm(errors))

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._fit.program, self._fit.parameters)

    def _population(self, new: Columns, draws: Sequence[Parameters]) -> Population:
        fit = self._fit
        if draws is fit.parameters and new in self._populations:
            return self._populations[new]
        related = [column for column in new if fit.network.groups[column].structured]
        joint, others = joint_of(fit.regressions, draws), set(new).difference(related)
        found = Population.of(fit.schema, joint, draws, fit.settings["seed"], others, related)
        return self._populations.setdefault(new, found) if draws is fit.parameters else found

    def sides(self, table: Table, target: int | None, new: Columns) -> list[Cases]:
        """Give the rows or, for a target, the top and the bottom of P(row) / P(rest)."""
        schema, population = self._fit.schema, self._population(new, self._fit.parameters)
        if target is None:
            return [cases_of(schema, table)]
        if not population.dependent:
            return with_and_without(schema, table, target)
        rest = without(table, target)
        tied = population.tied_to(cases_of(schema, rest, [target]), [target])
        tied &= ~np.isnan(table.values[:, [target]])
        both = cases_of(schema, table), cases_of(schema, rest)
        return [replace(cases, active=cases.active & tied) for cases in both]

    def score(self, cases: Cases, weights: Array, new: Columns) -> tuple[Array, Array]:
        parts, owner = self._population(new, self._fit.parameters).parts(cases)

        def log_parts(rows: Array, draws: Sequence[Parameters]) -> Array:
            return self._population(new, draws).log_parts(cases, parts.take(rows), owner[rows])

        scores = np.zeros(len(cases))
        if not len(parts):
            return scores, scores > 0
        log_prob = log_parts(np.arange(len(parts)), self._fit.parameters)
        depth, (means, ratios) = np.ptp(log_prob, axis=1), _to_ratios(log_prob)
        poor = ~(ratios.shape[1] / np.vecdot(ratios, ratios) >= LEAST_SHARE)
        self._sways[None] += weights[owner[~poor]] @ ratios[~poor]
        for members in members_of(owner) if np.triu(self._links, 1).any() else ():
            row, members = owner[members[0]], members[~poor[members]]
            scores[row] = self._dependence(parts.active[members], ratios[members], weights[row])
        self._reach(parts, log_parts, weights[owner], means, poor, depth)
        self._sways[None] += weights[owner[poor]] @ ratios[poor]
        scores += np.bincount(owner, means, len(cases))
        return scores, np.bincount(owner, poor, len(cases)) > 0

    def score_tied(self, table: Table, weights: Array, target: int | None) -> tuple[Array, Array]:
        """Score rows whose level lacks a value, with what its fitted rows tell of that."""
        fit, scores, poor = self._fit, np.zeros(len(table)), np.zeros(len(table), bool)
        apart = ~linked_nodes(fit.schema, table) & (target is None)
        cases = cases_of(fit.schema, table)
        if (cases := replace(cases, active=cases.active & apart)).active.any():
            scores, poor = self.score(cases, weights, ())
        for rows, log_prob in held_out_chunks(fit.schema, fit.joint, table, fit.rows, target):
            log_prob -= stack(log_cases(fit.schema, fit.joint, cases.take(rows)))
            means = log_mean(log_prob)
            self._sways[None] += weights[rows] @ np.exp(log_prob - means[:, None])
            scores[rows] += means
            poor[rows] |= ~(elpd.effective_share(log_prob) >= LEAST_SHARE)
        return scores, poor

    def _dependence(self, active: Array, ratios: Array, weight: float) -> float:
        """Give the log of how much linked pairs of one row's parts rise and fall together."""
        first, second = np.nonzero(np.triu(active @ self._links @ active.T, 1))
        together = ratios[first] * ratios[second]
        means = together.mean(axis=1)
        sway = together / means[:, None] - ratios[first] - ratios[second]
        self._sways[None] += weight * sway.sum(axis=0)
        return float(np.log(means).sum())

    def _reach(
        self,
        parts: Cases,
        log_parts: LogParts,
        weights: Array,
        means: Array,
        poor: Array,
        depth: Array,
    ) -> None:
        """Mend ``poor`` means in place, by draws that are moved towards the worst of them."""
        tried, ready = ~poor, [key for key in self._sways if key]
        while poor.any():
            if not ready:
                if not self._matches_left or tried[poor].all():
                    return
                worst = np.argmax(np.where(poor & ~tried, depth, -np.inf))
                one, tried[worst] = parts.take(np.array([worst])), True
                self._matches_left -= 1
                matched = self._matcher.match(
                    partial(_log_one, log_parts, int(worst)),
                    np.flatnonzero(one.active[0]).tolist(),
                    one.group[0],
                )
                if matched is None:
                    continue
                self._sways[matched], ready = np.zeros(len(matched.log_weights)), [matched]
            # Rows that are far out for the same reason, such as their group, share those draws.
            matched, rows = ready.pop(), np.flatnonzero(poor)
            terms = log_parts(rows, matched.draws) + matched.log_weights
            good = elpd.effective_share(terms) >= LEAST_SHARE
            means[rows] = np.maximum(means[rows], log_mean(terms))
            rows, terms = rows[good], terms[good]
            means[rows], poor[rows] = log_mean(terms), False
            self._sways[matched] += weights[rows] @ np.exp(terms - means[rows, None])
