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
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, logsumexp, softmax

from bayesbn.arrays import Array, chunks, evenly, members_of
from bayesbn.data.schema import Table
from bayesbn.engine.latent.labels import Labels, unpooled_by
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import find_modes, mode_heights, plain_density
from bayesbn.errors import LimitError, listing
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint, joint_of
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.simulation import complete_rows
from bayesbn.model.regression import Regression

_DRAWS, _HIDDEN_ROWS, _TOLERANCE = 400, 500, 0.05
# The share of the posterior that may go unvisited, and that which is worth moving to.
_NEGLIGIBLE, _BETTER = 0.02, 0.6
# How many rivals are climbed to, and the gap in height under which a climb has only come back.
_CLIMBS, _SAME_MODE = 5, 0.01


@dataclass(frozen=True, eq=False)
class Scarce:
    """A node and, among rows that share its labelling, the few that have it and the rest."""

    node: Regression
    observed: Array
    hidden: Array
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
        hidden, self._scarce = Cases.of(likelihood.cases.structure, table).hidden, list[Scarce]()
        for node in nodes:
            if node.variable.latent or not (node.n_states and hidden[:, node.node].any()):
                continue
            apart, unit = (
                unpooled_by(Labels.of(nodes, node.node).regressions),
                node.unit(table.group),
            )
            for rows in members_of(unit * bool(apart)):
                observed = rows[~np.isnan(table.values[rows, node.node])]
                if len(rest := rows[hidden[rows, node.node]]) > len(observed):
                    group = int(unit[rows[0]]) if apart else None
                    self._scarce.append(Scarce(node, observed, rest, group))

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
            if Labels.of(self._nodes, where.node.node).untouched:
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
            values[where.observed, where.node.node] = np.nan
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
            mode, cells = modes.take(slice(best, best + 1)), (where.hidden, where.node.node)
            if best not in imputed:
                imputed[best] = self._impute(mode)
            drawn[cells] = imputed[best][cells]
            orders[where] = _best_order(_fits(where, mode, self._table))
        return self._filled(drawn, orders)

    def _strongest(self, where: Scarce, joint: Joint) -> list[Rival]:
        rivals = sorted(_unvisited(where, joint, self._table), key=lambda rival: -rival.log_odds)
        mirrors = [rival for rival in rivals if _is_symmetry(where.node, rival.order)]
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
        standard = self._nodes[0].schema.standardise(self._table.values)
        table = replace(self._table, values=standard)
        return complete_rows(joint.take(slice(1)), table, self._rng)[0]

    def _filled(self, drawn: Array, orders: Mapping[Scarce, Array]) -> Likelihood:
        values = self._table.values.copy()
        for where in self._scarce:
            values[where.hidden, where.node.node] = drawn[where.hidden, where.node.node]
        for where, order in orders.items():
            cells = where.hidden, where.node.node
            values[cells] = np.argsort(order)[values[cells].astype(int)]
        return self._with_values(values)

    def _with_values(self, values: Array) -> Likelihood:
        return Likelihood(self._likelihood.program.on(replace(self._table, values=values)))


def _unvisited(where: Scarce, joint: Joint, table: Table) -> Iterator[Rival]:
    """Yield the orders that the observed rows allow and the chains have neglected."""
    states, fits = np.arange(where.node.n_states), _fits(where, joint, table)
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
    """Give the observed rows' (state, state put in its place, draw) log-likelihood."""
    node, states = where.node, np.arange(where.node.n_states)
    fits = np.zeros((len(states), len(states), joint.n_draws))
    for part in chunks(len(where.observed), 5000 / len(states)):
        rows = table.take(where.observed[part])
        labels = rows.values[:, node.node] == states[:, None]
        fits += np.einsum("ar,brd->abd", labels, _by_state(node, joint, rows))
    return fits


def _best_order(fits: Array) -> Array:
    return linear_sum_assignment(fits.mean(axis=-1), maximize=True)[1]


def _hidden_by_state(where: Scarce, joint: Joint, table: Table) -> Array:
    sample = where.hidden[evenly(len(where.hidden), _HIDDEN_ROWS)]
    return _by_state(where.node, joint, table.take(sample))


def _by_state(node: Regression, joint: Joint, rows: Table) -> Array:
    """Give the (state, row, draw) log-probability of rows with the node set to each state."""
    result = []
    for state in range(node.n_states):
        values = node.schema.standardise(rows.values)
        values[:, node.node] = state
        cases = Cases.of(joint.structure, replace(rows, values=values))
        result.append(Marginal(joint, cases, _TOLERANCE).log_prob())
    return np.array(result)


def _orders(fits: Array) -> set[tuple[int, ...]]:
    """Give the best order for the observed rows, the reversal, and every swap of two states."""
    states = range(len(fits))
    swaps = ([{a: b, b: a}.get(s, s) for s in states] for a, b in combinations(states, 2))
    return {tuple(_best_order(fits)), tuple(states[::-1]), *map(tuple, swaps)}


def _is_symmetry(node: Regression, order: Array) -> bool:
    """Tell whether the node's own regression can follow a change in the order of its states."""
    plain_table = not (node.schema.parents[node.node] or node.hierarchies)
    return node.response.symmetric or plain_table or bool((np.diff(order) < 0).all())


def name_group(node: Regression, group: int) -> str:
    """Name an unpooled group for the verdict, in the words that `sharing.redact` looks for."""
    return f"group {node.schema.grouping(node.groups[0]).labels[group]!r}"


def describe(rivals: Sequence[Rival]) -> str:
    """Say what is ambiguous, and what to do."""
    worst = max(rivals, key=lambda rival: rival.log_odds)
    node, group = worst.where.node, worst.where.group
    moved = [state for s, state in enumerate(node.variable.states) if worst.order[s] != s]
    place = "" if group is None else f" in {name_group(node, group)}"
    others = dict.fromkeys(
        rival.where.node.name for rival in rivals if rival.where.node is not node
    )
    return (
        f"{node.name!r} is observed in only {len(worst.where.observed):,} of the rows{place}, and "
        f"the data are also explained with its states {listing(moved)} exchanged, which the chains "
        f"did not explore. {f'The same holds for {listing(others)}. ' if others else ''}"
        "Add rows that observe those states, or declare the node latent."
    )
