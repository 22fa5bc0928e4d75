"""Whether the fitted rows support the levels that an experiment sets."""

from collections.abc import Sequence

import numpy as np

from bayesbn.arrays import Array
from bayesbn.causal.diagram import Moment
from bayesbn.causal.overlap import Overlap
from bayesbn.errors import listing
from bayesbn.posterior.experiment import Experiment, Level
from bayesbn.posterior.populations import OverRows

# The share of a subgroup's rows that may lack overlap without a word.
TOLERATED = 0.05
_MOST_NAMED = 3


def unsupported(
    experiment: Experiment, levels: Sequence[Level], mediators: Sequence[Moment] = ()
) -> Array:
    """Give the (level, subgroup) shares of the rows that are like no fitted row at that level.

    They must be alike in some ``mediators`` too.
    """
    population, schema = experiment.population, experiment.schema
    found = np.zeros((len(levels), len(population.labels)))
    if not isinstance(population, OverRows) or (fitted := experiment.fitted_population) is None:
        return found
    sources, n = list(dict.fromkeys([population, fitted])), len(population.rows)
    overlap, lacking = _overlap(experiment, sources, mediators), np.zeros((len(levels), n), bool)
    forced = [*experiment.treatments, *experiment.held]
    # Among the treated, nobody is untreated, and that is no fault.
    own_rows = population is fitted and not {*forced} & {*experiment.subgroups.nodes}

    def seen(moment: Moment) -> Array:
        return np.append(np.full(n * (population is not fitted), np.nan), fitted.seen(moment))

    def absent(marked: Array) -> Array:
        return own_rows & (np.bincount(population.member, marked[:n] * population.weights) == 0)

    states = []
    for moment, values in zip(
        forced, np.array([experiment.coded(own) for own in levels]).T, strict=True
    ):
        variable = schema.variables[schema.node(moment.name)]
        if variable.discrete and not variable.latent:
            states.append((seen(moment), values))
        elif not variable.latent:
            lacking |= overlap.lacking_doses(doses := seen(moment), values)[:, :n]
            for shares, value in zip(found, values, strict=True):
                shares[absent(doses <= value + 1e-9) | absent(doses >= value - 1e-9)] = 1
    for at in range(len(levels) if states else 0):
        # A regime of several treatments is followed only by the rows that have them all.
        each = [np.where(np.isnan(own), np.nan, own == values[at]) for own, values in states]
        lacking[at] |= overlap.lacking_state(has := np.prod(each, axis=0))[:n]
        found[at, absent(has == 1)] = 1
    sums = np.array([np.bincount(population.member, population.weights * own) for own in lacking])
    return np.maximum(found, sums / np.bincount(population.member, population.weights))


def _overlap(
    experiment: Experiment, sources: list[OverRows], mediators: Sequence[Moment]
) -> Overlap:
    schema, numbers, states = experiment.schema, list[Array](), list[Array]()
    for moment in (*experiment.worlds.inputs, *mediators):
        variable = schema.variables[schema.node(moment.name)]
        if not (variable.latent or schema.network.role(moment.name) == "event"):
            column = np.concatenate([own.seen(moment) for own in sources])
            (states if variable.discrete else numbers).append(column)
    # A treatment that whole groups or sequences share was never meant to vary within them.
    levels = () if experiment.lasts else zip(*(own.levels for own in sources), strict=True)
    groups = [np.concatenate(own) for own in levels]
    fitted = sources[-1]
    columns = (schema.variables[schema.node(own.name)].level for own in experiment.treatments)
    units = [len(np.unique(schema.levels(fitted.group, own))) for own in columns if own]
    together = len(fitted.rows) / min(units, default=len(fitted.rows))
    return Overlap(numbers, states, groups, sum(len(own.rows) for own in sources), together)


def lack_of_overlap(experiment: Experiment, levels: Sequence[Level], shares: Array) -> str:
    """Say where more than a few rows are `unsupported`, or else nothing."""
    found, labels, by = [], experiment.population.labels, experiment.subgroups.by
    for level, own in zip(levels, shares, strict=True):
        if len(short := np.flatnonzero(own > TOLERATED)):
            where = f" where {by} is {listing((labels[at] for at in short), 5)}" * bool(by)
            share = f"{'up to ' * bool(np.ptp(own[short]) > 0.005)}{own.max():.0%}"
            found.append(f"{experiment.words(level)} for {share} of the rows{where}")
    if not found:
        return ""
    more = f"; and {len(found) - _MOST_NAMED} more levels" * (len(found) > _MOST_NAMED)
    return (
        f"The data have no overlap at {'; '.join(found[:_MOST_NAMED])}{more}. No fitted row like "
        "those had that level, so the answer for them is extrapolated."
    )
