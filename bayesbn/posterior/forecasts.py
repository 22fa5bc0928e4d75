"""Questions about the future of one sequence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesbn import limits
from bayesbn.data.source import Data
from bayesbn.errors import LimitError, ModelError, listing, require_count
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.evidence import Settings, read_evidence, read_targets
from bayesbn.posterior.generation import Generation
from bayesbn.posterior.groups import by_column
from bayesbn.posterior.interventions import check_intervention
from bayesbn.posterior.meaning import Groups, levels_at
from bayesbn.posterior.sequences import Sequences, require_written
from bayesbn.posterior.statistics import Statistic
from bayesbn.seeds import Seed

type Schedule = Mapping[Any, Any] | None


class Forecasts(Generation):
    """Forecasting, for a network with lags."""

    def forecast(
        self,
        history: Data | Sequence[Mapping[str, Any]],
        target: str | Sequence[str],
        steps: int = 1,
        *,
        evidence: Schedule = None,
        do: Schedule = None,
        group: Any = None,
        above: Any = None,
        at_most: Any = None,
        quantile: float | Sequence[float] | None = None,
        predictive: bool = False,
        random_seed: Seed = None,
    ) -> Answer:
        """Compute P(target so many steps ahead | history, do, evidence), once for each draw.

        Parameters
        ----------
        history
            The rows of one sequence, as a table or as a list of dictionaries. They may have gaps
            and lack columns. Without the time column they are taken in order, one step apart.
        target
            A node, or a list of discrete nodes for their joint distribution.
        steps
            How far past the last row.
        evidence, do
            Values that are seen, or set by intervention, after the last row. ``{"dose": 2}`` holds
            at every step, and ``{1: {"dose": 2}}`` at the first. A given column that changes within
            sequences needs its future values here.
        group
            As for `query`. By default the history's own levels or, where it lacks the column, the
            fitted ones mixed by how well they explain it. The history updates `NEW_GROUP` too,
            which is the default for the sequence column.
        above, at_most, quantile, predictive, random_seed
            As for `query`.

        Returns
        -------
        Answer
            As from `query`.
        """
        schema, targets = self.schema, read_targets(self.schema, target)
        if not self.network.lags:
            raise ModelError(
                "The network has no lags, so the past says nothing of the future. Add some, as in "
                "lags=[('y', 'y')], or use query()."
            )
        require_count("steps", steps)
        if steps > limits.FORECAST_STEPS:
            raise LimitError(f"A forecast can go {limits.FORECAST_STEPS:,} steps, not {steps:,}.")
        require_written(schema, targets)
        if given := [schema.variables[node].name for node in targets if schema.given[node]]:
            raise ModelError(f"{given[0]!r} is given, so the network has no forecast of it.")
        statistic = Statistic.of(schema, targets, above=above, at_most=at_most, quantile=quantile)
        statistic.check_predictive(predictive)
        sequences = Sequences.read(self, _as_table(history), group, ahead=steps)
        values, words = sequences.table.values.copy(), ["history"]
        cut, bounds = np.zeros(values.shape, bool), dict[int, Any]()
        plans = zip(_by_step("evidence", evidence, steps), _by_step("do", do, steps), strict=True)
        for row, (seen, forced) in enumerate(plans, -steps):
            if not (seen or forced):
                continue
            known = read_evidence(schema, seen, forced)
            named = [*np.flatnonzero(~np.isnan(known.values)), *known.bounds]
            require_written(schema, named)
            if soft := [schema.variables[node].name for node in known.soft]:
                raise ModelError(f"A forecast takes one state of {listing(soft)}, not several.")
            if fixed := [schema.variables[n].name for n in named if schema.variables[n].level]:
                raise ModelError(f"{fixed[0]!r} has one value in a level. Put it in the history.")
            check_intervention(schema, known, targets, self.query)
            np.copyto(values[row], schema.standardise(known.values), where=~np.isnan(known.values))
            cut[row, [*known.cut, *known.outside]] = True
            for node, ends in known.bounds.items():
                bounds.setdefault(node, np.tile([-np.inf, np.inf], (len(values), 1)))[row] = ends
            words += [f"{word} at t+{row + steps + 1}" for word in known.words]
        ranged = any(np.isfinite(bounds[node][-1]).any() for node in targets if node in bounds)
        if ranged or not np.isnan(values[-1, targets]).all():
            raise ModelError(
                f"{listing(schema.variables[node].name for node in targets)} is the target, so it "
                f"cannot also have a value at step {steps}. Name a step, as in do={{1: {{...}}}}."
            )
        sequences = replace(sequences, table=replace(sequences.table, values=values))
        ((_, inquiry),) = sequences.inquiries(targets, np.arange(len(values)) == len(values) - 1)
        inquiry = replace(inquiry, cut=cut, bounds=bounds)
        words += sequences.place.words(sequences.model.schema, by_column(schema, group))
        label = statistic.label(", ".join(_shortened(words, steps)), f" at t+{steps}")
        found = self._of_one_case(inquiry, statistic, label, predictive, random_seed)
        schema, last = sequences.model.schema, sequences.table.group[-1:]
        levels = {column: int(schema.levels(last, column)[0]) for column in sequences.own}
        groups = Groups(levels_at(schema, {**sequences.place.levels, **levels}.items()))
        return replace(found, groups=groups)


def _as_table(history: Any) -> Data:
    listed = isinstance(history, list | tuple) and all(isinstance(r, Mapping) for r in history)
    return pd.DataFrame(list(history)) if listed else history


def _by_step(what: str, schedule: Schedule, steps: int) -> list[Settings]:
    """Give the values at each step, where those for one step go before those for all."""
    if not isinstance(schedule, Mapping | None):
        raise ModelError(f"{what} must be a dictionary from nodes to values, not {schedule!r}.")
    always = {key: own for key, own in (schedule or {}).items() if not isinstance(key, Integral)}
    found = [dict(always) for _ in range(steps)]
    for step, own in (schedule or {}).items():
        if isinstance(step, Integral):
            if not (1 <= int(step) <= steps and isinstance(own, Mapping)):
                raise ModelError(
                    f"{what} takes a dictionary of values for any step from 1 to {steps}, not "
                    f"{own!r} for step {step}."
                )
            found[int(step) - 1] |= own
    return list(found)


def _shortened(words: list[str], steps: int) -> list[str]:
    """Say once, and with no time, what holds at every step."""
    bare = [word.rpartition(" at t+")[0] or word for word in words]
    pairs = zip(words, bare, strict=True)
    return list(
        dict.fromkeys(short if bare.count(short) == steps else word for word, short in pairs)
    )
