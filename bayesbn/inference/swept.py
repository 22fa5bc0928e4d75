"""The sweeps of many cases, and the joint distributions that follow from them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesbn.arrays import Array, distinct
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Conditional, Deviations, Joint, Regressed
from bayesbn.inference.pinned import Pinned, with_pinned, with_sure_values
from bayesbn.inference.population import Averaged, Widened
from bayesbn.inference.sweep import Sweep

if TYPE_CHECKING:
    from bayesbn.inference.new_group import Population


class Swept:
    """One sweep for each distinct case.

    If some nodes are ``wanted`` afterwards, every observed node's effects are drawn. Otherwise
    the sweeps leave to the joint all that it can integrate.

    Attributes
    ----------
    sweeps, first
        The sweeps, and the first case of each.
    done
        Shape (case, node): the factors that they have accounted for.
    averaged
        The nodes whose effects nothing else reads, so that a joint can integrate them.
    """

    def __init__(
        self,
        population: "Population",
        cases: Cases,
        count: int,
        wanted: Array | None = None,
        resampled: bool = False,
    ) -> None:
        self._population, self._cases, self._count = population, cases, count
        between, effects, active = population.between, population.effects, cases.active.any(axis=0)
        self._nodes = [
            n for n in population.varying if active[n] or (wanted is not None and wanted[n])
        ]
        behind = set[int]().union(*(between.behind[node] for node in self._nodes))
        self._traced = behind - between.borrowed
        # A Gaussian with a drawn sd is a mixture, which the joint could only hold at one member.
        mixtures = (n for n in self._nodes if effects[n].base.response.linear and effects[n].n_aux)
        special = population.dependent.union(population.pinned, mixtures)
        observed = {n for n in self._nodes if active[n] and (wanted is not None or n in special)}
        # Shared effects stay as they were drawn, and the evidence weighs the draws.
        observed -= between.tied
        held = self._traced | population.pinned | between.tied
        self.averaged = [n for n in self._nodes if effects[n].new and n not in held]

        self.first, self._which = distinct(self._keys(behind, observed), len(cases))
        settled = population.settled(cases.take(self.first)) & resampled
        visited = behind.union(self._nodes)
        self.sweeps = [
            Sweep(
                population,
                cases.take(slice(row, row + 1)),
                visited,
                self._traced,
                observed,
                count,
                set(np.flatnonzero(own)),
            )
            for row, own in zip(self.first, settled, strict=True)
        ]
        done = [np.isin(np.arange(len(active)), sweep.done) for sweep in self.sweeps]
        self.done = np.array(done)[self._which]

    def _keys(self, behind: set[int], observed: set[int]) -> list[Array]:
        """Give the columns in which cases must agree to share a sweep."""
        cases, between, columns = self._cases, self._population.between, self._population.columns
        schema = between.schema
        if observed:
            ends = (column for own in cases.bounds.values() for column in own.T)
            return [cases.group, *cases.values.T, *cases.active.T, *ends]
        read = [
            n for n, v in enumerate(schema.variables) if v.level or n in between.borrowed & behind
        ]
        shared = set[str]().union(*map(between.holds, columns))
        return [schema.restrict(cases.group, shared), *cases.values[:, read].T]

    def log_weights(self, rows: Array | slice = slice(None), factors: Array | None = None) -> Array:
        """Give the (row, draw) sums of the sweeps' log-weights, over all or some ``factors``."""
        which = self._which[rows]
        found = np.zeros((len(which), self._population.joint.n_draws))
        for row, sweep in enumerate(which):
            for node, own in self.sweeps[sweep].log_weights.items():
                if factors is None or factors[row, node]:
                    found[row] += own
        return found

    def integrated(self) -> tuple[Joint, Cases]:
        """Give the factors that the sweeps left, and a joint that integrates their effects."""
        rest = replace(self._cases, active=self._cases.active & ~self.done)
        nodes = [node for node in self._nodes if rest.active[:, node].any()]
        joint, group = self._joint(nodes, rest.unknown)
        return joint, with_sure_values(joint, replace(rest, group=group))

    def drawn(self) -> tuple[Joint, Array]:
        """Give the distribution in the levels that were drawn, and each case's group code."""
        return self._joint(self._nodes)

    def _joint(self, nodes: list[int], unknown: Array | None = None) -> tuple[Joint, Array]:
        population, cases = self._population, self._cases
        n_draws, sweeps = population.joint.n_draws, self.sweeps
        gaps = () if unknown is None else np.packbits(unknown, axis=1).T
        first, group = distinct([cases.group, self._which, *gaps], len(cases))
        codes, which = cases.group[first], self._which[first]
        conditionals = [_regrouped(own, codes) for own in population.joint.conditionals]
        pinned = {}
        for node in nodes:
            effects = population.effects[node]
            base = _regrouped(effects.base, codes)
            if node in population.pinned:
                values = np.stack(
                    [np.broadcast_to(sweep.values[node], n_draws) for sweep in sweeps]
                )
                pinned[node] = Pinned(values, effects.regression.n_states, which.__getitem__)
                continue
            if node in population.between.terms:
                shifts = np.stack([sweep.shifts[node] for sweep in sweeps])[:, :, None]
                added = Deviations(np.zeros(1, int), shifts, shifts[:, :0, 0], which.__getitem__)
                base = replace(base, deviations=(*base.deviations, added))
            effects = replace(effects, base=base)
            if unknown is None or node not in self.averaged:
                conditionals[node] = effects.conditional(
                    np.stack([s.z[node] for s in sweeps]), which
                )
            elif base.response.linear:
                conditionals[node] = Widened(effects, effects.on_unknown(unknown[first]))
            else:
                conditionals[node] = Averaged(effects, self._count)
        structure = replace(population.joint.structure, restricted={})
        return with_pinned(Joint(structure, tuple(conditionals), n_draws), pinned), group


def _regrouped[C: Conditional](own: C, codes: Array) -> C:
    """Make a conditional read positions among some group codes."""

    def through(level_of: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return level_of(codes).__getitem__

    if isinstance(own, Pinned):
        return replace(own, level_of=through(own.level_of))
    if not isinstance(own, Regressed):
        return own
    deviations = tuple(replace(d, level_of=through(d.level_of)) for d in own.deviations)
    return replace(own, deviations=deviations, unit_of=through(own.unit_of or own.regression.unit))
