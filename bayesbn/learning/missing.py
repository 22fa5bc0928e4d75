"""Structural EM: searching rows with gaps by completing them from the graph found so far.

Rows completed from a graph agree with that graph. They understate the gain from an arc that it
lacks, and overstate the gain from one that it has. So rows are completed from a graph that also
has each node's most promising further parent, and at the end each weak arc has to raise the
score of the observed cells themselves.

A child of a censored time reads the true time, which is one more gap. A time without children
needs no completing, so such graphs are searched first, on the censored likelihood itself.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesbn.errors import LimitError
from bayesbn.inference.levels.values import levels_of
from bayesbn.learning import particles
from bayesbn.learning.climbing import Climber, changed, legal_moves, to_arcs, toggled
from bayesbn.learning.constraints import Constraints
from bayesbn.learning.models import Graph
from bayesbn.learning.pairs import promising_pairs
from bayesbn.learning.problem import Problem
from bayesbn.learning.scores import Scorer
from bayesbn.progress import Report

_MOST_ROUNDS, _STABLE_ROUNDS, _SETTLING_STEPS = 15, 3, 4
# An arc's gain in log-likelihood, as a multiple of its penalty, above which it is promising and
# below which it is weak. With half of all cells missing, completion distorts gains about so much.
_PROMISING, _WEAK = 0.25, 4.0
_MOST_CELLS = 100_000_000


class Imputer:
    """Completes a problem's rows, always with the same random numbers, so that EM settles."""

    def __init__(self, problem: Problem, imputations: int, rng: np.random.Generator) -> None:
        self.problem, self._models, self._rows = problem, problem.models(), problem.rows
        self._imputations, self._seed = imputations, int(rng.integers(2**63))
        if self._rows.values.size * imputations > _MOST_CELLS:
            raise LimitError(
                f"{imputations} completions of the rows would hold over {_MOST_CELLS:,} cells. "
                "Lower imputations, or use a sample of the rows."
            )

    def first(self) -> Scorer:
        """Fill each gap with one of its column's observed values."""
        rng = np.random.default_rng(self._seed)
        values = np.tile(self._rows.values, (self._imputations, 1, 1))
        for node, column in enumerate(self._rows.values.T):
            gaps = np.isnan(column)
            seen = np.zeros(1) if gaps.all() else column[~gaps]
            values[:, gaps, node] = rng.choice(seen, (self._imputations, gaps.sum()))
        for node, level in levels_of(self.problem.schema, self._rows.group).items():
            _, first, which = np.unique(level, return_index=True, return_inverse=True)
            values[:, :, node] = values[:, first[which], node]
        self.problem.keep_within_trials(values)
        return self.problem.scorer(self._models, values)

    def step(self, completed: Scorer, graph: Graph) -> Scorer:
        """Estimate a graph's parameters, and complete the rows from them."""
        (schema, joint, _), rng = completed.mode(graph), np.random.default_rng(self._seed)
        values = self.problem.complete(schema, joint, completed.completions, rng)
        return self.problem.scorer(self._models, values)

    def widened_step(self, completed: Scorer, graph: Graph) -> Scorer:
        """Take a step with the promising arcs added, unless that is too much to sum over."""
        try:
            return self.step(completed, _widened(completed, self.problem.constraints, graph))
        except LimitError:
            return self.step(completed, graph)

    def settle(self, completed: Scorer, graph: Graph) -> tuple[Scorer, float]:
        """Run EM on one graph, and give its score on the observed cells.

        That is the completed rows' score, with their log-likelihood at the mode exchanged for
        that of the observed cells (Cheeseman and Stutz's approximation).
        """
        for _ in range(_SETTLING_STEPS):
            completed = self.step(completed, graph)
        schema, joint, log_likelihood = completed.mode(graph)
        rng = np.random.default_rng(self._seed)
        observed = particles.log_likelihood(schema, joint, self._rows, rng)
        return completed, completed.total(graph) - log_likelihood + observed


def _strength(scorer: Scorer, child: int, parents: tuple[int, ...], parent: int) -> float:
    """Give an arc's gain in log-likelihood, as a multiple of the penalty that it brings."""
    fewer, more = sorted([parents, toggled(parents, parent)], key=len)
    (before, fit_before), (after, fit_after) = (
        max(scorer.options(child, p)) for p in (fewer, more)
    )
    if not np.isfinite(after):
        return -np.inf
    return 1 + (after - before) / max((fit_after - after) - (fit_before - before), 1.0)


def _widened(scorer: Scorer, constraints: Constraints, graph: Graph) -> Graph:
    """Give each node its most promising further parent. Constraints do not bind imputation."""
    arcs, wide, free = to_arcs(graph), list(graph), constraints.loosened()
    strengths = sorted(
        (-_strength(scorer, child, graph[child], parent), parent, child)
        for parent, child in np.argwhere(legal_moves(arcs, free)[0] & ~arcs).tolist()
    )
    for strength, parent, child in strengths:
        if -strength < _PROMISING:
            break
        if wide[child] == graph[child] and legal_moves(arcs, free)[0, parent, child]:
            wide[child], arcs[parent, child] = toggled(graph[child], parent), True
    return tuple(wide)


class Exploration(NamedTuple):
    """A search's constraints, its imputer if it needed one, its last scores and their summits."""

    constraints: Constraints
    imputer: Imputer | None
    scorer: Scorer
    summits: list[Graph]


def explore(
    problem: Problem, climber: Climber, imputations: int, rng: np.random.Generator, report: Report
) -> Iterator[Exploration]:
    """Search, by EM if there are gaps. If censored times may have children, first bar those."""
    plain = replace(problem, constraints=problem.constraints.childless(problem.drawn))
    found = None
    for own in [plain] * (plain.drawn != problem.drawn) + [problem]:
        pairs = promising_pairs(own.schema, own.rows, own.constraints)
        climber = replace(climber, constraints=own.constraints, pairs=pairs)
        if own.incomplete:
            imputer = Imputer(own, imputations, rng)
            scorer, summits = _structural_em(imputer, climber, found, rng, report)
        else:
            imputer, scorer = None, own.scorer(own.models(), own.rows.values[None])
            summits = climber.search(scorer, own.start(scorer), rng, report)
        found = Exploration(own.constraints, imputer, scorer, summits)
        yield found


def _structural_em(
    imputer: Imputer,
    climber: Climber,
    earlier: Exploration | None,
    rng: np.random.Generator,
    report: Report,
) -> tuple[Scorer, list[Graph]]:
    """Alternate completing and climbing. Give the last completions' scores and summits."""
    completed = imputer.first() if earlier is None else earlier.scorer
    start = imputer.problem.start(completed)
    graph = start if earlier is None else earlier.summits[0]
    if imputer.problem.drawn:
        completed, graph = _turned(imputer, completed, climber.climb(completed, graph))
    stable = 0
    for done in range(_MOST_ROUNDS):
        report(done / _MOST_ROUNDS, f"round {done + 1}")
        found = climber.climb(completed, graph if np.isfinite(completed.total(graph)) else start)
        # Early completions are too noisy, and arcs that made up for that can trap a climb.
        if stable == 1 or done == _MOST_ROUNDS // 2:
            found = climber.search(completed, found, rng, lambda done, remark: None)[0]
        graph, stable = found, (stable + 1) * (found == graph)
        completed = imputer.widened_step(imputer.widened_step(completed, graph), graph)
        if stable >= _STABLE_ROUNDS:
            break
    start = graph if np.isfinite(completed.total(graph)) else start
    return completed, climber.search(completed, start, rng, report)


def _turned(imputer: Imputer, completed: Scorer, graph: Graph) -> tuple[Scorer, Graph]:
    """Reverse arcs into censored times while that suits the observed cells, and complete the rows.

    Times that are drawn from a graph lie far out in its tail, and would hold it to its directions.
    """
    (completed, score), problem = imputer.settle(completed, graph), imputer.problem
    tried: set[tuple[int, int]] = set()
    while True:
        legal = legal_moves(to_arcs(graph), problem.constraints)[1]
        arcs = [(p, time) for time in problem.drawn for p in graph[time] if legal[p, time]]
        if not (arcs := [arc for arc in arcs if arc not in tried]):
            return imputer.widened_step(completed, graph), graph
        tried.update([arcs[0], arcs[0][::-1]])
        other = changed(graph, *arcs[0], reverse=True)
        if np.isfinite(completed.total(other)):
            trial, trial_score = imputer.settle(completed, other)
            if trial_score > score:
                completed, graph, score = trial, other, trial_score


def prune(found: Exploration, report: Report) -> tuple[Scorer, Graph, float]:
    """Remove the weak arcs that the observed cells do not support, and give the score."""
    _, imputer, completed, (graph, *_) = found
    if imputer is None:
        return completed, graph, completed.total(graph)
    completed, score = imputer.settle(completed, graph)
    optional = np.argwhere(to_arcs(graph) & ~imputer.problem.constraints.required).tolist()
    arcs = sorted((_strength(completed, c, graph[c], p), p, c) for p, c in optional)
    weak = [(parent, child) for strength, parent, child in arcs if strength < _WEAK]
    for done, (parent, child) in enumerate(weak):
        report(done / len(weak), f"{done} of {len(weak)}")
        smaller = changed(graph, parent, child)
        trial, trial_score = imputer.settle(completed, smaller)
        if trial_score > score:
            completed, graph, score = trial, smaller, trial_score
    return completed, graph, score
