"""Finding rival labellings of a discrete node that is missing in most rows.

Rows without the node fit equally well under any order of its states, so each order is a mode,
and only the rows that observe it choose between them. Chains seldom cross from one to another,
and R-hat cannot see a mode that none of them found.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import scipy
from scipy.special import expit, logsumexp, softmax

from bayesbn.arrays import Array, chunks, evenly
from bayesbn.data.table import Table
from bayesbn.engine.latent.by_state import Spots, hidden_cells, in_rows, in_sequences
from bayesbn.engine.latent.labels import Labels, labels_of, unpooled_by
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import find_modes, mode_heights, plain_density
from bayesbn.errors import LimitError, listing
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import Joint, joint_of
from bayesbn.inference.sequences.marginal import SequenceMarginal
from bayesbn.inference.simulation import complete_rows
from bayesbn.model.regression import Regression

_DRAWS, _HIDDEN_ROWS = 400, 500
# The share of the posterior that may go unvisited, and that which is worth moving to.
_NEGLIGIBLE, _BETTER = 0.02, 0.6
# How many rivals are climbed to, and the gap in height under which a climb has only come back.
_CLIMBS, _SAME_MODE = 5, 0.01


@dataclass(frozen=True, eq=False)
class Scarce:
    """Some states and, among cells with one labelling, the few that are seen and the rest."""

    labels: Labels
    observed: Spots
    hidden: Spots
    group: int | None


@dataclass(frozen=True, eq=False)
class Rival:
    """A labelling that the chains missed, in which state ``s`` is their state ``order[s]``.

    Its ``share`` is the mean chance, over the draws, of preferring it to the draw's own. That
    saturates at 1, so rivals are ranked by their mean ``log_odds``.
    """

    where: Scarce
    order: Array
    share: float
    log_odds: float

    @property
    def better(self) -> bool:
        """Whether the chains should have been there."""
        return self.share > _BETTER


class Labellings:
    """The search for rivals of the nodes that are summed out more often than they are observed."""

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator) -> None:
        table = likelihood.program.table
        self._likelihood, self._table, self._rng = likelihood, table, rng
        self._nodes = nodes = likelihood.layout.nodes
        cases, self._scarce = cases_of(likelihood.program.schema, table), list[Scarce]()
        summed = cases.everywhere(cases.hidden).any(axis=0)
        found = labels_of(nodes, (n.node for n in nodes if summed[n.node] and n.n_states > 1))
        for labels in (labels for labels in found if labels.members and not labels.latent):
            own, apart = labels.written, unpooled_by(labels.regressions)
            seen, hidden = ~np.isnan(table.values[:, own]), hidden_cells(cases, own)
            unit = labels.first.unit(table.group) * bool(apart)
            for group in np.unique(unit).tolist():
                observed, rest = (
                    Spots.of(m & (unit == group)[:, None], own) for m in (seen, hidden)
                )
                if len(rest.rows) > len(observed.rows):
                    self._scarce.append(Scarce(labels, observed, rest, group if apart else None))

    def first_guess(self) -> list[Likelihood]:
        """Give a guide, if any is needed: classes found without the labels, and then named by them.

        Climbing with the labels would let those under the wrong names distort the classes.
        """
        # Rows too tangled to score can still be fitted, without this help.
        with contextlib.suppress(LimitError):
            if self._scarce:
                return [self._named(self._blind_modes())]
        return []

    def rivals(self, joint: Joint) -> list[Rival]:
        """Give each scarce node's strongest rival, if it deserves more draws than it has."""
        found: list[Rival] = []
        for where in self._scarce:
            if where.labels.untouched:
                with contextlib.suppress(LimitError):
                    found += self._strongest(where, joint.take(evenly(joint.n_draws, _DRAWS)))
        return found

    def guide(self, rivals: Sequence[Rival], joint: Joint) -> Likelihood:
        """Fill in the scarce nodes, so that the rows have one mode: the best labelling known."""
        return self._filled(self._impute(joint), {r.where: r.order for r in rivals if r.better})

    def _blind_modes(self) -> Joint:
        """Give modes of the rows without their labels, as draws."""
        values = self._table.values.copy()
        for where in self._scarce:
            values[where.observed] = np.nan
        blind = plain_density(self._with_values(values))
        thetas = np.array([blind.parameters(x) for x in find_modes(blind, self._rng, True, [None])])
        return joint_of(self._nodes, blind.layout.unpack(thetas.T))

    def _named(self, modes: Joint) -> Likelihood:
        drawn, imputed, orders = self._table.values.copy(), dict[int, Array](), {}
        for where in self._scarce:
            best = 0
            if where.group is not None:
                # No one start is likely to be the best in every group.
                scores = logsumexp(_hidden_by_state(where, modes, self._table), axis=0)
                best = int(scores.sum(axis=0).argmax())
            mode, cells = modes.take(slice(best, best + 1)), where.hidden
            if best not in imputed:
                imputed[best] = self._impute(mode)
            drawn[cells] = imputed[best][cells]
            orders[where] = _best_order(_fits(where, mode, self._table))
        return self._filled(drawn, orders)

    def _strongest(self, where: Scarce, joint: Joint) -> list[Rival]:
        rivals = sorted(_unvisited(where, joint, self._table), key=lambda rival: -rival.log_odds)
        mirrors = [rival for rival in rivals if _is_mirror(where.labels, rival.order)]
        if others := [rival for rival in rivals if rival not in mirrors][:_CLIMBS]:
            # The hidden rows have a say in these too, so compare the heights of the modes.
            drawn = self._impute(joint)
            guides = [self._filled(drawn, o) for o in ({}, *({where: r.order} for r in others))]
            own, *heights = mode_heights(self._likelihood, guides, self._rng)
            others = [
                Rival(where, rival.order, expit(height - own), height - own)
                for rival, height in zip(others, heights, strict=True)
                if expit(height - own) > _NEGLIGIBLE and abs(height - own) > _SAME_MODE
            ]
        return sorted(mirrors + others, key=lambda rival: -rival.log_odds)[:1]

    def _impute(self, joint: Joint) -> Array:
        if joint.structure.timeline:
            cases = cases_of(self._nodes[0].schema, self._table)
            marginal = SequenceMarginal(joint.take(slice(1)), cases, drawing=True)
            return cases.everywhere(marginal.sample(self._rng)[0])
        standard = self._nodes[0].schema.standardise(self._table.values)
        table = replace(self._table, values=standard)
        return complete_rows(joint.take(slice(1)), table, self._rng)[0]

    def _filled(self, drawn: Array, orders: Mapping[Scarce, Array]) -> Likelihood:
        values = self._table.values.copy()
        for where in self._scarce:
            values[where.hidden] = drawn[where.hidden]
        for where, order in orders.items():
            values[where.hidden] = np.argsort(order)[values[where.hidden].astype(int)]
        return self._with_values(values)

    def _with_values(self, values: Array) -> Likelihood:
        return Likelihood(self._likelihood.program.on(replace(self._table, values=values)))


def _unvisited(where: Scarce, joint: Joint, table: Table) -> Iterator[Rival]:
    """Yield the orders that the observed rows allow and the chains have neglected."""
    states, fits = np.arange(where.labels.n_states), _fits(where, joint, table)
    chances = softmax(_hidden_by_state(where, joint, table), axis=0)
    likeness = np.einsum("ar,brd->abd", chances.mean(axis=-1), chances)

    own_fit, own_likeness = np.trace(fits), np.trace(likeness)
    for order in np.array(sorted(_orders(fits))):
        crossed = likeness[states, order].sum(axis=0) >= own_likeness
        log_odds = fits[states, order].sum(axis=0) - own_fit
        share = np.mean(expit(log_odds) * ~crossed)
        # By detailed balance, chains that mix have crossed in at least this share of draws.
        if share > _NEGLIGIBLE + 3 * crossed.mean():
            yield Rival(where, order, float(share), float(log_odds.mean()))


def _fits(where: Scarce, joint: Joint, table: Table) -> Array:
    """Give the observed cells' (state, state put in its place, draw) log-likelihood."""
    states = np.arange(where.labels.n_states)
    fits = np.zeros((len(states), len(states), joint.n_draws))
    for part in chunks(len(where.observed.rows), 5000 / len(states)):
        spots = where.observed.take(part)
        labels = table.values[spots] == states[:, None]
        fits += np.einsum("ar,brd->abd", labels, _by_state(where, joint, table, spots))
    return fits


def _best_order(fits: Array) -> Array:
    return scipy.optimize.linear_sum_assignment(fits.mean(axis=-1), maximize=True)[1]


def _hidden_by_state(where: Scarce, joint: Joint, table: Table) -> Array:
    step = table.step if joint.structure.timeline else None
    return _by_state(where, joint, table, where.hidden.sample(step, _HIDDEN_ROWS))


def _by_state(where: Scarce, joint: Joint, table: Table, spots: Spots) -> Array:
    """Give the (state, cell, draw) log-probability with a cell in each state, and no label seen."""
    schema, values = where.labels.first.schema, table.values.copy()
    values[:, where.labels.written] = np.nan
    table = replace(table, values=values)
    if joint.structure.timeline:
        return in_sequences(schema, table, spots)(joint)
    cases = cases_of(schema, table.take(spots.rows), np.unique(spots.nodes).tolist())
    return in_rows(cases, Spots(np.arange(len(cases)), spots.nodes))(joint)


def _orders(fits: Array) -> set[tuple[int, ...]]:
    """Give the best order for the observed rows, the reversal, and every swap of two states."""
    states = range(len(fits))
    swaps = ([{a: b, b: a}.get(s, s) for s in states] for a, b in combinations(states, 2))
    return {tuple(_best_order(fits)), tuple(states[::-1]), *map(tuple, swaps)}


def _is_mirror(labels: Labels, order: Array) -> bool:
    """Tell whether the states' own regressions can follow a change in their order."""
    plain_table = not any(n.schema.parents[n.node] or n.hierarchies for n in labels.members)
    return labels.symmetric or plain_table or bool((np.diff(order) < 0).all())


def name_group(node: Regression, group: int) -> str:
    """Name an unpooled group for the verdict, in the words that `sharing.redact` looks for."""
    return f"group {node.schema.grouping(node.groups[0]).labels[group]!r}"


def describe(rivals: Sequence[Rival]) -> str:
    """Say what is ambiguous, and what to do."""
    worst = max(rivals, key=lambda rival: rival.log_odds)
    labels, group = worst.where.labels, worst.where.group
    node, n_rows = labels.first, len(np.unique(worst.where.observed.rows))
    moved = [state for s, state in enumerate(node.variable.states) if worst.order[s] != s]
    place = "" if group is None else f" in {name_group(node, group)}"
    name, *others = dict.fromkeys(n for own in (worst, *rivals) for n in own.where.labels.names)
    return (
        f"{name!r} is observed in only {n_rows:,} of the rows{place}, and "
        f"the data are also explained with its states {listing(moved)} exchanged, which the chains "
        f"did not explore. {f'The same holds for {listing(others)}. ' if others else ''}"
        "Add rows that observe those states, or declare the node latent."
    )
