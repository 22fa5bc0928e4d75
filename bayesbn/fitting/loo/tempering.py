"""Leaving a row out by degrees, where the posteriors with it and without it barely overlap.

A row's LOO density is the ratio of two normalising constants. Refits give the row fractional
weights, and bridge sampling gives the ratio between each pair of neighbours.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbn.arrays import Array, evenly
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.engine.bridging import LEAST_OVERLAP, bridge_ratio
from bayesbn.fitting.refitting import Refits, failures, refit
from bayesbn.inference.cases import cases_of
from bayesbn.inference.levels.values import of_levels
from bayesbn.inference.rows import log_factors, stack, without
from bayesbn.inference.simulation import complete_cases
from bayesbn.model.parameters import Parameters
from bayesbn.parallel import run_all
from bayesbn.progress import Report
from bayesbn.seeds import make_rng

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit

# A stage gives one ratio, which needs far fewer draws than the tails of a posterior do.
_CHAINS, _LEAST_DRAWS, _UNMIXED_R_HAT, _MOST_DIVERGENT = 2, 500, 1.05, 0.01
_FILLING_DRAWS, _AT_ONCE = 21, 4


@dataclass(frozen=True, eq=False)
class _Stage:
    """Weights for a path's four rows, and their (row, draw) log-likelihoods under that fit."""

    power: float
    weights: Array
    log_prob: Array
    draws: Sequence[Parameters] = ()


class Path:
    """Posteriors that lead from the fit to one without a row, or without its target's value.

    A fractional weight on a row with unknown continuous values would not leave their integral
    proper. So the stages between the ends weigh copies of the ends with typical values filled in.

    Where the ends are far apart, ``shortcut`` is given the draws of the last one. If it finds the
    row's score from them, no stages are needed between.
    """

    def __init__(
        self,
        fit: "Fit",
        row: int,
        factors: Array,
        target: int | None,
        shortcut: Callable[[Sequence[Parameters]], bool],
    ) -> None:
        self._shortcut, self._cut_short = shortcut, False
        # The factors of a target are not independent of the others, which the filling changes.
        self.fit, self._row, self._factors = fit, row, factors | (target is not None)
        first = fit.tallied.take(np.array([row]))
        last = replace(first, values=np.where(of_levels(fit.schema), first.values, np.nan))
        last = last if target is None else without(first, target)
        values = np.vstack([first.values, self._filled(first), self._filled(last), last.values])
        self._rows = replace(fit.tallied.take(np.full(4, row)), values=values)
        log_prob = stack(log_factors(fit.schema, fit.joint, self._rows, self._factors))
        self._stages = [_Stage(1.0, np.array([1.0, 0, 0, 0]), log_prob)]

    def _filled(self, row: Table) -> Array:
        schema, joint = self.fit.schema, self.fit.joint
        cases, joint = cases_of(schema, row), joint.take(evenly(joint.n_draws, _FILLING_DRAWS))
        drawn = np.median(complete_cases(joint, cases, np.random.default_rng(0)), axis=0)
        return np.where(cases.unknown & ~of_levels(schema), schema.in_units(drawn), row.values)

    def _links(self) -> list[tuple[float, float]]:
        """Give the log-ratio and the overlap of each pair of neighbouring stages."""
        return [
            bridge_ratio(*((a.weights - b.weights) @ stage.log_prob for stage in (a, b)))
            for a, b in pairwise(self._stages)
        ]

    @property
    def settled(self) -> bool:
        """Whether the stages reach the end, and each overlaps the next."""
        return not self.wanted() and not self._cut_short

    def log_ratio(self) -> float:
        """Give the row's score."""
        return sum(log_ratio for log_ratio, _ in self._links())

    def wanted(self) -> list[float]:
        """List the powers of the row's likelihood at which a stage is missing."""
        if self._cut_short:
            return []
        if len(self._stages) == 1:
            return [0.0]
        powers = []
        for (a, b), (_, overlap) in zip(pairwise(self._stages), self._links(), strict=True):
            if overlap < LEAST_OVERLAP:
                # The posterior moves fastest where the log-likelihood varies most.
                near, far = (np.sqrt(np.std(s.log_prob[1] - s.log_prob[2]) + 1e-9) for s in (a, b))
                powers.append(b.power + (a.power - b.power) * near / (near + far))
        return powers

    def task(self, power: float, **settings: Any) -> Any:
        """Give a picklable call that samples a stage."""
        weights = np.array([0, power, 1 - power, 0] if power else [0, 0, 0, 1.0])
        fitted, used = self.fit.tallied, weights > 0
        others = np.delete(np.arange(len(fitted)), self._row)
        table = replace(
            fitted.take(np.append(others, np.full(used.sum(), self._row))),
            values=np.vstack([fitted.values[others], self._rows.values[used]]),
            weights=np.append(np.ones(len(others)), weights[used]),
        )
        # Most paths have no stage but the end. The errors of a long one add up.
        settings = short_run(self.fit, settings, 1 if power else 4)
        stage = _Stage(power, weights, np.zeros(0))
        return partial(_sample, self.fit.schema, table, self._rows, self._factors, stage, settings)

    def add(self, stage: _Stage) -> None:
        """Put a stage in its place."""
        kept = replace(stage, draws=())
        self._stages = sorted([*self._stages, kept], key=lambda own: -own.power)
        if not stage.power and self.wanted():
            self._cut_short = self._shortcut(stage.draws)


def _sample(
    schema: Schema, table: Table, rows: Table, factors: Array, stage: _Stage, settings: Any
) -> tuple[_Stage, tuple[str, ...]]:
    fit = refit(schema, table, **settings)
    log_prob = stack(log_factors(schema, fit.joint, rows, factors))
    draws = () if stage.power else fit.parameters
    return replace(stage, log_prob=log_prob, draws=draws), serious_problems(fit)


def short_run(fit: "Fit", settings: dict[str, Any], fewer: int) -> dict[str, Any]:
    """Give the settings of a refit that has some times ``fewer`` draws than a fit."""
    draws = max(_LEAST_DRAWS, fit.joint.n_draws // _CHAINS // fewer)
    return settings | {"chains": _CHAINS, "draws": draws, "tune": max(settings["tune"], 200)}


def serious_problems(fit: "Fit") -> tuple[str, ...]:
    """Give the problems of such a refit, if they are bad enough to spoil one score."""
    verdict, most = fit.verdict, _MOST_DIVERGENT * fit.joint.n_draws
    unmixed = verdict.divergences > most or not verdict.r_hat <= _UNMIXED_R_HAT
    return verdict.problems if unmixed or verdict.ambiguous or verdict.unsettled else ()


def follow(paths: Sequence[Path], refits: Refits, most: int, report: Report) -> list[str]:
    """Add stages until the paths are settled or there are ``most``, first paths first."""
    rng, problems = make_rng(refits.random_seed), list[Sequence[str]]()
    while wanted := [(path, power) for path in paths for power in path.wanted()]:
        if not (wanted := wanted[: min(_AT_ONCE, most - len(problems))]):
            break
        done = len(problems)
        report(done / most, f"{done} of at most {most}")
        tasks = [
            path.task(power, random_seed=int(rng.integers(2**63)), **refits.settings(path.fit))
            for path, power in wanted
        ]
        for (path, _), (stage, own) in zip(wanted, run_all(tasks, refits.executor), strict=True):
            path.add(stage)
            problems.append(own)
    return failures(problems)
