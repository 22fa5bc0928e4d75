"""The distribution of some nodes given the rest of each row, for every draw."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, all_codes, choose
from bayesbn.data.table import Table
from bayesbn.errors import LimitError, ModelError, listing
from bayesbn.inference.cases import Bounds, Cases, require_possible
from bayesbn.inference.counts import draws_by_reach
from bayesbn.inference.joint import Joint, Regressed
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.mix import Mix
from bayesbn.inference.new_group import Population
from bayesbn.inference.particles import split_costly
from bayesbn.inference.pinned import Pinned, with_sure_values

# With more terms than this under each draw, an exact answer would take many seconds.
_MOST_TERMS = 8000


@dataclass(frozen=True, eq=False)
class Scope:
    """The groups that a question is about.

    Attributes
    ----------
    joint
        The distribution in the fitted groups.
    mix
        The levels to mix, of the columns whose levels the rows do not name.
    barred
        The nodes that have no distribution in this group.
    population
        For new levels, what they are drawn from.
    """

    joint: Joint
    mix: Mix | None = None
    barred: tuple[int, ...] = ()
    population: Population | None = None

    @property
    def breadth(self) -> int:
        """The groups, or a new group's coefficients, that each row of a question needs."""
        if self.population is not None:
            return max(self.population.breadth // 4, 1)
        return 1 if self.mix is None else len(self.mix)

    def with_child(self, parent: int, likelihood: Array) -> "Scope":
        """Add a node that carries soft evidence."""
        population = self.population
        if population is not None:
            population = replace(population, joint=population.joint.with_child(parent, likelihood))
        return replace(self, joint=self.joint.with_child(parent, likelihood), population=population)

    def refuse_barred(self, needed: Array) -> None:
        """Refuse a question that needs, by the mask ``needed``, a node with no distribution."""
        if names := [self.joint.structure.names[node] for node in self.barred if needed[node]]:
            raise ModelError(
                f"A new group has no distribution for {listing(names)}, where groups share "
                "nothing (pooling='none'). Name a fitted group, or fit with partial pooling."
            )


class Question:
    """Targets to infer from standardised rows: several discrete nodes, or one continuous one.

    Parameters
    ----------
    scope, table, targets
        The distribution, the evidence and the targets. The targets' own cells are ignored.
    cut
        The nodes whose values were set by intervention.
    bounds
        The ranges in which some numbers are known to lie.
    ranges
        For a numeric target, the (range, 2) ends of some ranges, whose probabilities are wanted.
    pruned
        Whether to drop the factors that cancel from the answer, without a look at them.
    power
        2 asks for the mean of a continuous latent target's square.
    whole
        What the scope's draws are a selection of, to choose rules and particles for.
    """

    def __init__(
        self,
        scope: Scope,
        table: Table,
        targets: Sequence[int],
        cut: Collection[int] = (),
        bounds: Bounds | None = None,
        ranges: Array | None = None,
        pruned: bool = False,
        power: int = 1,
        whole: Joint | None = None,
    ) -> None:
        structure, targets = scope.joint.structure, list(targets)
        values = table.values.copy()
        values[:, targets] = np.nan
        table = replace(table, values=values)
        cases = Cases.of(structure, table, cut, targets, bounds).conditioned()
        telling = None
        if population := scope.population:
            telling = Cases.of(structure, table, cut, bounds=bounds).active
            telling &= population.tied_to(cases, targets)
            scope.refuse_barred(telling.any(axis=0))
            telling &= telling[:, population.varying].any(axis=1, keepdims=True)
        if (
            scope.barred
            or population
            or pruned
            or (scope.mix is None and _all_possible(scope.joint))
        ):
            # What is not tied to a target cancels, so it does not matter that it is unknown.
            cases = replace(cases, active=cases.tied_to(targets))
            scope.refuse_barred(cases.active.any(axis=0))
        mix = scope.mix if cases.active[:, list(structure.grouped)].any() else None
        self._log_shares = np.zeros(1) if mix is None else np.log(mix.shares)

        sizes = structure.sizes[targets].tolist()
        # A last range holds every value, and the others are shares of it.
        sizes, self._shares = sizes if ranges is None else [len(ranges) + 1], ranges is not None
        self._target = targets[0] if not sizes[0] else None
        if (n_states := math.prod(sizes) or 1) > limits.ANSWER_STATES:
            raise LimitError(
                f"The joint target has {n_states:,} states; the limit is {limits.ANSWER_STATES:,}. "
                "Ask about fewer nodes at once."
            )
        self._shape = (len(table), len(self._log_shares), n_states, scope.joint.n_draws)
        if math.prod(self._shape) > limits.DRAW_VALUES:
            raise LimitError(
                f"The answer needs {math.prod(self._shape):,} numbers; the limit is "
                f"{limits.DRAW_VALUES:,}. Ask about fewer nodes at once, or about one group."
            )
        joint, self._picks = scope.joint, None
        if population and telling is not None:
            wanted = cases.active.any(axis=0)
            whole, group, picks = population.given(replace(cases, active=telling), wanted)
            used = population.kept
            if picks is not None:
                used, self._picks = np.unique(picks, return_inverse=True)
            joint, cases = whole.take(used), replace(cases, group=group)
            self._shape = (*self._shape[:3], joint.n_draws)
        row, member, state = np.indices(self._shape[:3]).reshape(3, -1)
        cases = cases.take(row)
        cases = with_sure_values(
            joint, replace(cases, group=cases.group + mix.codes[member]) if mix else cases
        )
        own, self._log_within = joint.conditionals[targets[0]], np.zeros((1, 1))
        if ranges is not None:
            ends = np.vstack([ranges, [-np.inf, np.inf]])[state]
            if isinstance(own, Pinned):
                self._log_within = np.where(own.within(cases.group, ends), 0, -np.inf)
            else:
                evidence = Cases.of(structure, table, cut, bounds=bounds).active[row]
                active = cases.active & (evidence | (state < len(ranges))[:, None])
                cases = within(replace(cases, active=active), targets[0], ends)
        elif self._target is None:
            cases.values[:, targets] = all_codes(sizes)[state]
        self._cases, self._curved = cases, not (sizes[0] or own.response.located)
        every = [np.arange(joint.n_draws)]
        self._draws = (
            every
            if self._target is None
            else draws_by_reach(joint, split_costly(joint, self._cases, _MOST_TERMS)[0])
        )
        build = partial(
            Marginal,
            target=self._target,
            relative=True,
            open_ended=self._target is None,
            most_terms=_MOST_TERMS,
            peers=1 if ranges is None else n_states,
            power=power,
        )
        self._marginals = (
            [build(joint.take(draws), self._cases, 1e-3) for draws in self._draws]
            if len(self._draws) > 1
            else [build(joint, self._cases, 1e-3, whole=whole)]
        )

    def _joined(self, parts: Iterable[Array]) -> Array:
        """Put each set of draws' results back in the draws' order."""
        parts = list(parts)
        if len(parts) == 1 or not parts[0].size:
            return parts[0]
        return np.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(self._draws))]

    def answer(self) -> tuple[Array, float]:
        """Give (row, state, draw) probabilities or (row, 1, draw) means, and their error."""
        results = (marginal.log_prob_and_mean() for marginal in self._marginals)
        log_prob, mean = map(self._joined, zip(*results, strict=True))
        weights = self._weights(log_prob)
        errors = np.average([m.error for m in self._marginals], 0, list(map(len, self._draws)))
        errors = errors.reshape(self._shape[:3]) * weights.mean(axis=-1)
        if self._target is not None:
            with np.errstate(invalid="ignore"):
                weights = np.where(weights > 0, weights * mean.reshape(self._shape), 0)
            self._require_mean(weights.sum(axis=(1, 2)), errors.sum(axis=(1, 2)))
        if self._shares:
            return self._picked(weights.sum(axis=1)[:, :-1].clip(max=1)), float(
                errors.sum(axis=1).max()
            )
        return self._picked(weights.sum(axis=1)), float(errors.sum(axis=(1, 2)).max())

    def _require_mean(self, means: Array, errors: Array) -> None:
        """Refuse a mean that quadrature finds no end to, as of a count with a Student-t parent."""
        settled = np.isfinite(means).all(axis=1) & (errors < 1)
        if self._curved and not settled.all():
            case = int(settled.argmin()) * self._shape[1]
            name = self._cases.structure.names[self._target or 0]
            lacking = self._cases.unknown[case] | self._cases.hidden[case]
            lacking[self._target] = False
            if not lacking.any():
                raise ModelError(
                    f"The mean of {name!r} is infinite under some draws. Ask with predictive=True "
                    "and take the median."
                )
            raise ModelError(
                f"The mean of {name!r} is infinite, or rests on the far tail of an unknown parent, "
                f"for {self._cases.describe(case, lacking)}. Give those parents values, or ask "
                "with predictive=True and take the median."
            )

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw a continuous target once for each (row, draw)."""
        log_prob = self._joined(marginal.log_prob() for marginal in self._marginals)
        with np.errstate(divide="ignore"):
            group = choose(np.log(self._weights(log_prob)), rng, axis=1)
        drawn = (marginal.sample(rng)[int(self._target or 0)] for marginal in self._marginals)
        values = self._joined(drawn).reshape(self._shape)
        return self._picked(np.take_along_axis(values, group[:, None], axis=1)[:, 0])

    def _picked(self, result: Array) -> Array:
        if self._picks is None:
            return result
        return np.take_along_axis(result, self._picks[:, None], axis=2)

    def _weights(self, log_prob: Array) -> Array:
        log_prob = (log_prob + self._log_within).reshape(self._shape) + self._log_shares[
            :, None, None
        ]
        top = log_prob.max(axis=(1, 2), keepdims=True)
        require_possible(top.min(axis=(1, 2, 3)), self._cases.names)
        weights = np.exp(log_prob - top)
        return weights / weights[:, :, -1 if self._shares else 0 :].sum(axis=(1, 2), keepdims=True)


def _all_possible(joint: Joint) -> bool:
    """Tell whether all nodes are logits of states, under which no evidence is impossible."""
    return all(isinstance(own, Regressed) and own.response.discrete for own in joint.conditionals)


def within(cases: Cases, target: int, ends: Array) -> Cases:
    """Hold each case's target to a range, within any range of its own."""
    if (own := cases.bounds.get(target)) is not None:
        ends = np.clip(ends, own[:, :1], own[:, 1:])
    return replace(cases, bounds={**cases.bounds, target: ends}, kept=())
