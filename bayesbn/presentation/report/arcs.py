"""Each arc's effect, and the few that a report opens with."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from bayesbn.criticism.sensitivity import THRESHOLD, moved_by_priors
from bayesbn.posterior.arc_effects import ArcEffect, Contrast, effects_of_arcs, shown_states
from bayesbn.posterior.local_averages import FittedRows
from bayesbn.presentation.report.estimates import Axis, Estimate, per_cent
from bayesbn.presentation.report.parts import Attempt

# The tables aim at so many lines in all, within these limits for one arc.
_LINES, _LEAST_OF_ARC, _MOST_OF_ARC = 150, 2, 12
_HEADLINES = 6


@dataclass(frozen=True)
class _Line:
    """A contrast, with probabilities in per cent."""

    contrast: Contrast
    estimate: Estimate
    before: float
    after: float


@dataclass(frozen=True)
class _Arc:
    """An arc with the lines that are shown of it, and the ``clearest`` of all."""

    effect: ArcEffect
    lines: list[_Line]
    clearest: _Line | None
    verdict: str


def arc_findings(rows: FittedRows, ci_prob: float, target: str | None) -> dict[str, Any]:
    """Give the arcs by child, and sorted by how clear they are. Those of a ``target`` lead."""
    schema = rows.schema
    children = [node for node in schema.order if node in schema.written]
    n_arcs = sum(len(rows.parents(child)) for child in children)
    most = int(np.clip(_LINES // max(n_arcs, 1), _LEAST_OF_ARC, _MOST_OF_ARC))
    arcs = [_arc(effect, ci_prob, most) for effect in effects_of_arcs(rows, children)]
    tables = []
    for child, group in groupby(arcs, lambda arc: arc.effect.child):
        own = list(group)
        estimates = [line.estimate for arc in own for line in arc.lines]
        table = {"child": child, "arcs": own, "state": shown_states(child.states)[0][1]}
        tables.append(table | {"axis": Axis(estimates)})
    ranked = sorted(arcs, key=lambda arc: -arc.clearest.estimate.clarity if arc.clearest else 0)
    by_verdict = {
        verdict: [arc for arc in ranked if arc.verdict == verdict]
        for verdict in ("clear", "suggestive", "unclear", "unavailable")
    }
    headlines = _headlines(by_verdict["clear"], target)
    held = {schema.variables[child].name: _held(rows, child) for child in children}
    found = {"count": n_arcs, "tables": tables, "headlines": headlines, "held": held}
    return by_verdict | found | {"priors": Attempt.of(lambda: _priors(rows, arcs))}


def _priors(rows: FittedRows, arcs: list[_Arc]) -> dict[str, Any]:
    """Find the arcs with a line that is sensitive to its child's priors, the most so first."""
    moved, tested = [], [arc for arc in arcs if arc.lines]
    for arc in tested:
        child, kept = arc.effect.child, arc.effect.kept
        assert kept is not None
        draws = per_cent(child) * np.array([line.contrast.change for line in arc.lines])
        senses, shifts = moved_by_priors(rows.fit, child.name, draws, kept)
        if senses[at := int(senses.argmax())] >= THRESHOLD:
            line = arc.lines[at]
            weaker = line.estimate.mean + shifts[at]
            moved.append({"arc": arc, "line": line, "prior": senses[at], "weaker": weaker})
    return {"run": len(tested), "moved": sorted(moved, key=lambda own: -own["prior"])}


def _held(rows: FittedRows, child: int) -> list[str]:
    """List all that a child's regression adjusts for."""
    parents = [rows.schema.variables[parent].name for parent in rows.parents(child)]
    return [*parents, *rows.fit.regressions[child].groups]


def _arc(effect: ArcEffect, ci_prob: float, most: int) -> _Arc:
    unit = per_cent(effect.child)
    lines = [
        _Line(
            own,
            Estimate.of(unit * own.change, ci_prob),
            unit * own.before.mean(),
            unit * own.after.mean(),
        )
        for own in effect.contrasts
    ]
    if not lines:
        return _Arc(effect, [], None, "unavailable")
    order = np.argsort([-line.estimate.clarity for line in lines], kind="stable")
    # Among lines that are as sure as the draws can tell, the largest says the most.
    clearest = min(lines, key=lambda line: (line.estimate.doubt, -abs(line.estimate.mean)))
    shown = [lines[at] for at in sorted(order[:most])]
    return _Arc(effect, shown, clearest, clearest.estimate.verdict(_independent(effect)))


def _independent(effect: ArcEffect) -> float:
    """Count an arc's contrasts, less what they have in common, as an ordinal child's states do."""
    changes = np.array([own.change - own.change.mean() for own in effect.contrasts])
    lengths = np.linalg.norm(changes, axis=1, keepdims=True)
    shares = np.linalg.svd(changes / np.where(lengths > 0, lengths, 1), compute_uv=False) ** 2
    return max(1.0, shares.sum() ** 2 / (shares @ shares or 1))


def _headlines(clear: list[_Arc], target: str | None) -> list[_Arc]:
    """Choose some of the clear arcs. Each child gets one before any gets two."""
    turns, children = [], list[str]()
    for arc in clear:
        name = arc.effect.child.name
        turns.append(-1 if name == target else children.count(name))
        children.append(name)
    chosen = np.argsort(turns, kind="stable")[:_HEADLINES]
    return [clear[at] for at in sorted(chosen, key=lambda at: (turns[at] >= 0, at))]
