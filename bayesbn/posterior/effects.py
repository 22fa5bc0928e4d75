"""What a treatment does: its effect, and the part of that which goes through mediators."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.source import Data
from bayesbn.errors import AccuracyWarning
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.contrasts import Measure
from bayesbn.posterior.evidence import Settings
from bayesbn.posterior.experiment import Experiment, Level
from bayesbn.posterior.generation import Generation
from bayesbn.posterior.meaning import Effect, Groups, Levels, levels_at
from bayesbn.posterior.populations import OverRows
from bayesbn.posterior.support import lack_of_overlap, unsupported


class Effects(Generation):
    """Causal effects, as the graph implies them."""

    def effect(
        self,
        outcome: str,
        treatment: str | Sequence[str],
        levels: Sequence[Any] | None = None,
        state: Any = None,
        *,
        among: Settings = None,
        scale: str = "difference",
        by: Any = None,
        do: Settings = None,
        above: Any = None,
        at_most: Any = None,
        quantile: float | Sequence[float] | None = None,
        data: Data | None = None,
    ) -> Answer:
        """Compare the outcome if everyone had one level of a treatment, and if all had another.

        Each fitted row keeps its group and all that the treatment cannot change. The rest follows
        from the regressions, and the outcome is averaged over the rows. The interval includes the
        sampling error of those rows. A network that has none is averaged over its own cases.

        Parameters
        ----------
        outcome
            A node that is not given.
        treatment
            A node, or a list of nodes that are set together. With lags, ``"x[t-1]"`` is an
            earlier value.
        levels
            ``(from, to)``. In a longer list, each later level is compared with the first. For
            several treatments, a level has a value for each, or one for all. By default, all
            states, or a number's lower and upper quartile.
        state
            The state of a discrete outcome whose probability is compared. By default, each.
        among
            The subgroup, by column: a value, a range ``(low, high)`` or a set of states. Naming
            the treatment gives the effect among the treated. Grouping columns count too.
        scale
            ``"difference"``, ``"ratio"`` or ``"odds_ratio"``, each of the two averages; or
            ``"mean"`` for the averages themselves, at every level.
        by
            A node or a grouping column, for an effect in each of its levels. A number with over 8
            values is cut at its quartiles, or where ``{"age": [40, 60]}`` says.
        do
            Values that are set under both levels. Setting a mediator gives a controlled direct
            effect.
        above, at_most, quantile
            As for `query`: compare a tail's probability or a quantile, in place of the mean.
        data
            Rows to average over, in place of the fitted ones. They too count as a sample.

        Returns
        -------
        Answer
            Its draws have dimensions ``(chain, draw)``, and then any of ``subgroup``, ``level``
            and ``state`` that has several.

        Raises
        ------
        ModelError
            If the graph does not identify the effect. The message names the path at fault.

        Warns
        -----
        AccuracyWarning
            If the data have no overlap: no rows like some of these had one of the levels. Also if
            a regression's settings hold back a part of the effect.
        """
        experiment = Experiment(self, outcome, treatment, None, among, by, do, data)
        asked = {"above": above, "at_most": at_most, "quantile": quantile}
        measure = Measure.of(self.schema, experiment.outcome.name, scale, state, **asked)
        chosen = experiment.read_levels(levels, 1 if scale == "mean" else 2)
        means = experiment.under(measure, [(level, level) for level in chosen])
        return labelled(experiment, measure, chosen, means, *_with_cautions(experiment, chosen))

    def mediation(
        self,
        outcome: str,
        treatment: str,
        mediator: str | Sequence[str],
        levels: Sequence[Any] | None = None,
        state: Any = None,
        *,
        among: Settings = None,
        scale: str = "difference",
        by: Any = None,
        above: Any = None,
        at_most: Any = None,
        quantile: float | Sequence[float] | None = None,
        data: Data | None = None,
    ) -> dict[str, Answer]:
        """Split a treatment's effect into what goes through some mediators, and the rest.

        The natural direct effect is ``Y(to, M(from))`` against ``Y(from, M(from))``: the treatment
        changes, and the mediators stay as they would have been. The indirect effect is the rest of
        the total. As differences the two add up to it, and as ratios they multiply.

        Parameters
        ----------
        outcome, treatment, levels, state
            As for `effect`, with just two levels.
        mediator
            A node, or a list of nodes that are taken together.
        among, scale, by, above, at_most, quantile, data
            As for `effect`.

        Returns
        -------
        dict of Answer
            With the keys ``"total"``, ``"direct"`` and ``"indirect"``.

        Raises
        ------
        ModelError
            If the graph does not identify them, as where the treatment changes a confounder of a
            mediator and the outcome. The message names the path at fault.
        """
        experiment = Experiment(self, outcome, treatment, mediator, among, by, None, data)
        asked = {"above": above, "at_most": at_most, "quantile": quantile}
        measure = Measure.of(self.schema, experiment.outcome.name, scale, state, True, **asked)
        pair = low, high = experiment.read_pair(levels)
        start, between, end = experiment.under(measure, [(low, low), (high, low), (high, high)])
        notes, groups = _with_cautions(experiment, pair)
        parts = {"total": (start, end), "direct": (start, between), "indirect": (between, end)}
        return {
            part: labelled(experiment, measure, pair, means, notes, groups, part)
            for part, means in parts.items()
        }


def labelled(
    experiment: Experiment,
    measure: Measure,
    levels: Sequence[Level],
    means: Sequence[tuple[Array, float]],
    notes: Sequence[str] = (),
    groups: Groups | None = None,
    part: str = "",
) -> Answer:
    """Label the contrasts of some means with the first, or else the means themselves."""
    words, plain = list(map(experiment.words, levels)), measure.scale == "mean"
    found = means if plain else [measure.contrast(means[0], own) for own in means[1:]]
    axes = {"subgroup": None, "level": None, "state": measure.axis}
    if experiment.subgroups.by is not None:
        axes["subgroup"] = pd.Index(experiment.population.labels, name="subgroup")
    if len(found) > 1:
        axes["level"] = pd.Index(list(map(experiment.label, levels[not plain :])), name="level")
    kept = tuple(0 if axis is None else slice(None) for axis in axes.values())
    values, effect = np.stack([own for own, _ in found], axis=1)[kept], None
    draws = experiment.model._labelled(
        values, **{k: own for k, own in axes.items() if own is not None}
    )
    what = words[-1] if len(found) == 1 else f"each {', '.join(map(str, experiment.treatments))}"
    if plain:
        label = f"{measure.words} under {what}"
    else:
        names = ", ".join(map(str, experiment.mediators))
        path = {"direct": f"(not through {names}) ", "indirect": f"(through {names}) "}
        kind = f"{part} {path.get(part, '')}" * bool(part)
        label = f"{kind}{measure.comparison} {measure.words}, {what} against {words[0]}"
        draws.attrs["combined"] = measure.scale
        first, *later = (own.mean(axis=-1) for own, _ in means)
        averages = [np.stack(own, axis=1)[kept] for own in ([first] * len(later), later)]
        effect = _effect(experiment, measure, levels, np.array(averages), notes, part)
    if values.ndim == 1 and not (plain or part):
        pairs = zip(words, means, strict=True)
        each = " and ".join(f"{own.mean():.4g} under {name}" for name, (own, _) in pairs)
        notes = [f"{measure.words} is {each}.", *notes]
    label = f"{label[0].upper()}{label[1:]}{experiment.conditions}"
    error = max(error for _, error in found)
    return Answer(draws, label, error, experiment.model._source, tuple(notes), effect, groups)


def _effect(
    experiment: Experiment,
    measure: Measure,
    levels: Sequence[Level],
    averages: Array,
    notes: Sequence[str],
    part: str,
) -> Effect:
    start, *ends = (tuple(map(experiment._shown, experiment.treatments, own)) for own in levels)
    by = None if experiment.subgroups.by is None else str(experiment.subgroups.by)
    return Effect(
        outcome=experiment.outcome.name,
        measure=measure.kind,
        point=measure.point,
        treatments=tuple(map(str, experiment.treatments)),
        start=start,
        ends=tuple(ends),
        scale=measure.scale,
        averages=averages,
        conditions=experiment.conditions.removesuffix(f", by {by}" * bool(by)),
        by=by,
        part=part,
        mediators=tuple(map(str, experiment.mediators)),
        cautions=tuple(notes),
    )


def _groups(experiment: Experiment, lacking: str) -> Groups:
    """Find the groups that were named, and any that holds all the rows of a subgroup."""
    schema, subgroups, population = experiment.schema, experiment.subgroups, experiment.population
    named = levels_at(schema, ((c, at) for c, own in subgroups.levels.items() for at in own))
    each: dict[Any, Levels] = {
        label: frozenset([(subgroups.by, label)] if isinstance(subgroups.by, str) else [])
        for label in population.labels
    }
    if isinstance(population, OverRows):
        counted = population.weights > 0
        for column in (own.column for own in schema.groupings if len(own) > 1):
            level = pd.Series(schema.levels(population.group[counted], column))
            ends = level.groupby(population.member[counted]).agg(["min", "max"])
            for member, code in ends.loc[ends["min"] == ends["max"], "min"].items():
                each[population.labels[member]] |= levels_at(schema, [(column, code)])
    every = frozenset[Any]().union(*each.values())
    if subgroups.by is None:
        return Groups(named | every)
    return Groups(named, each, {lacking: every} if lacking else {})


def _with_cautions(experiment: Experiment, levels: Sequence[Level]) -> tuple[list[str], Groups]:
    """Give an experiment's notes and groups. Warn of its cautions, and of unsupported levels."""
    shares, first = unsupported(experiment, levels), experiment.treatments[0]
    if experiment.mediators and experiment.schema.sizes[experiment.schema.node(first.name)]:
        # A direct effect pairs the second state with the mediators of the first. No row has those
        # of a dose.
        alike = unsupported(experiment, levels[1:], experiment.mediators)
        shares[1:] = np.maximum(shares[1:], alike)
    lacking = lack_of_overlap(experiment, levels, shares)
    for caution in (cautions := [*filter(None, [lacking]), *experiment.cautions()]):
        warnings.warn(caution, AccuracyWarning, stacklevel=3)
    notes = [*cautions, *experiment.notes]
    if experiment.model._whole.fitted and experiment.fitted_population is None:
        notes.append("Overlap was not checked, since this fit was saved without its rows.")
    return notes, _groups(experiment, lacking)
