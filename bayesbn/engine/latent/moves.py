"""Jumps between a latent model's modes, made by giving states the behaviour of other states."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, permutations
from math import prod

import numpy as np

from bayesbn.arrays import Array, all_codes
from bayesbn.engine.latent.labels import Labels, summed_labels
from bayesbn.engine.latent.ordering import direction, reorder_levels
from bayesbn.engine.latent.relabel import by_predictor, profile, sizes
from bayesbn.engine.likelihood import Likelihood
from bayesbn.families.response import contrasts
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

type Move = Callable[[Array], Array]

# The fewest moves in a round, and the most of each kind.
_FEWEST, _MOST = 8, 48
_COMBINATIONS = 1000
# The log-odds of staying in a state, against each other one, where a chain starts out lasting.
_LASTING = 3.0


class Moves:
    """The moves of a network. Each takes packed parameters, and returns a changed copy."""

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self._layout, self._rng = likelihood.layout, rng
        self._latents, self._nodes = summed_labels(likelihood), likelihood.layout.nodes
        self._designs: dict[int, tuple[Array, Array]] = {}
        self._overall: list[Move] = []
        self._by_group: list[Move] = []
        for labels in self._latents:
            self._add(labels)
        if any(node.hierarchies for node in self._nodes):
            self._overall.append(self._pool)

    def round(self) -> Iterator[Move]:
        """Yield every move, or a sample where there are many, in random order."""
        moves = []
        for kind in (self._overall * -(-_FEWEST // len(self._overall)), self._by_group):
            moves += [kind[i] for i in self._rng.permutation(len(kind))[:_MOST]]
        return (moves[i] for i in self._rng.permutation(len(moves)))

    def _add(self, labels: Labels) -> None:
        children, states = labels.children, np.arange(labels.n_states)
        # One state gives up its rows, and takes half of another's.
        splits = [np.where(states == a, b, states) for a, b in permutations(states, 2)]
        swaps = [
            states + (b - a) * (1 * (states == a) - (states == b))
            for a, b in combinations(states, 2)
        ]
        overall = splits + [0 * states] * (len(self._latents) > 1)
        if not labels.alike:
            overall += [*swaps, states[::-1]]
        elif not labels.symmetric and labels.has_parents:
            overall += swaps
        self._overall += [partial(self.remap, labels, source) for source in overall]
        for grouping in labels.first.schema.groupings:
            column = grouping.column
            apart = any(child.n_units > 1 and column in child.groups for child in children)
            sloped = any(
                own.column == column and own.width > 1 and own.structure.independent
                for child in children
                for own in child.hierarchies
            )
            local = splits * apart
            if len(labels.sets) == 1:
                local += swaps * (apart or sloped)
            self._by_group += [
                partial(self.remap, labels, source, groups=slice(g, g + 1), column=column)
                for g in range(len(grouping))
                for source in local
            ]

    def remap(
        self,
        labels: Labels,
        source: Array,
        theta: Array,
        groups: slice = slice(None),
        column: str | None = None,
    ) -> Array:
        """Make state ``s`` behave as state ``source[s]`` did, and part the copies at random.

        It acts on all groups, or on one of a ``column``, which by default is the node's own.
        """
        moved = theta.copy()
        spread = np.exp(self._rng.uniform(-1.2, 1.2)) * (len(set(source)) < len(source))
        column = None if groups.start is None else column or labels.first.groups[0]
        for node in labels.regressions:
            if column is None or column in node.groups:
                at = self._layout.positions[node.node]
                whole = at.take(moved[:, None])
                own = _in_group(node, whole, column, groups) if column else whole
                if axes := labels.axes(node):
                    codes = self._design(node)[0].copy()
                    codes[:, axes] = source[codes[:, axes]]
                    self._recode(node, codes, own, spread)
                if node in labels.members:
                    _restate(node, own, source, alone=bool(column and node.hierarchies))
                if column:
                    _set_effects(node, whole, column, groups, own)
                at.put(whole, moved[:, None])
        return moved

    def lasting(self, theta: Array) -> tuple[Array, Array]:
        """Make the states of chains last, and silence the lags that compete with them.

        A child's own past explains its runs nearly as well as a lasting state does, and a climb
        that learns this first never finds the state. Gives also the places of those lags.
        """
        moved, places = theta.copy(), [np.zeros(0, np.int64)]
        for labels in self._latents:
            if (node := labels.transition) is None:
                continue
            at, (codes, inverse) = self._layout.positions[node.node], self._design(node)
            before, plain = codes[:, labels.axes(node)[0]], node.design.feature_of == 0
            if node.response.symmetric:
                eta = 2 * contrasts(node.n_states)[before]
            else:
                eta = 2 * before[:, None] - (node.n_states - 1.0)
                moved[at.aux] = 2 * _LASTING
            moved[at.coefficients[:, :, plain]] = _LASTING * (inverse[plain] @ eta).T
            for child in labels.signs:
                lagged = labels.other_lags(child)
                places.append(self._layout.positions[child.node].coefficients[:, :, lagged].ravel())
        moved[np.concatenate(places)] = 0
        return moved, np.concatenate(places)

    def sort_twins(self, theta: Array) -> Array | None:
        """Exchange two latent nodes that the model cannot tell apart, if the weaker is first."""
        draws = self._layout.unpack(theta[:, None])

        def strength(labels: Labels) -> float:
            shares = sizes(labels, draws)[:, 0]
            each = [profile(c, labels, draws[c.node], slice(None))[..., 0] for c in labels.signs]
            return float(shares @ ((np.hstack(each) - shares @ np.hstack(each)) ** 2).sum(axis=1))

        for a, b in combinations(sorted(self._latents, key=lambda own: own.columns), 2):
            if (swap := self._twins(a, b)) and strength(a) < strength(b):
                return self._exchange(a, b, swap, theta)
        return None

    def _twins(self, a: Labels, b: Labels) -> dict[int, int]:
        """Give each column's counterpart, if the model is the same with the two exchanged."""
        sides = [(own.n_states, len(own.columns), len(own.members), own.alike) for own in (a, b)]
        if sides[0] != sides[1] or not a.alike or not a.signs:
            return {}
        swap = dict(zip(a.columns + b.columns, b.columns + a.columns, strict=True))

        def terms(node: Regression, swapped: bool) -> list[tuple[int, ...]]:
            found = (term.parents for term in node.design.terms)
            return [tuple(swap.get(p, p) for p in own) if swapped else own for own in found]

        def mirrors(one: Regression, other: Regression) -> bool:
            settings = one.schema.resolved.settings
            return (
                swap[one.node] == other.node
                and terms(one, True) == terms(other, False)
                and settings(one.name) == settings(other.name)
            )

        def has_both(child: Regression) -> bool:
            before, after = (set(map(frozenset, terms(child, own))) for own in (False, True))
            return not child.priors.terms and before == after

        outer = (child for child in a.children + b.children if child.node not in swap)
        return swap if all(map(mirrors, a.members, b.members)) and all(map(has_both, outer)) else {}

    def _exchange(self, a: Labels, b: Labels, swap: dict[int, int], theta: Array) -> Array:
        moved, positions = theta.copy(), self._layout.positions
        for child in (child for child in a.children if child.node not in swap):
            parents = child.design.discrete
            codes = self._design(child)[0][:, [parents.index(swap.get(p, p)) for p in parents]]
            self._recode(child, codes, own := positions[child.node].take(theta[:, None]), 0.0)
            positions[child.node].put(own, moved[:, None])
        for member in a.members + b.members:
            positions[member.node].put(positions[swap[member.node]].take(theta), moved)
        return moved

    def _pool(self, theta: Array) -> Array:
        """Start every partially pooled group again from the population."""
        moved = theta.copy()
        for at in (variation for own in self._layout.positions for variation in own.groups):
            moved[at.effects] = moved[at.aux] = moved[at.between] = 0
        return moved

    def _design(self, child: Regression) -> tuple[Array, Array]:
        """Give combinations of a node's discrete parents, and the inverse of their design."""
        if child.node not in self._designs:
            design, most = child.design, max(_COMBINATIONS, 3 * child.design.width)
            if prod(design.sizes.tolist()) <= most:
                codes = all_codes(design.sizes)
            else:
                codes = self._rng.integers(design.sizes, size=(most, len(design.sizes)))
            rows = design.rows(codes)
            inverse = np.empty(rows.T.shape)
            for monomial in range(len(design.inputs)):
                columns = design.feature_of == monomial
                inverse[columns] = np.linalg.pinv(rows[:, columns])
            self._designs[child.node] = codes, inverse
        return self._designs[child.node]

    def _recode(self, child: Regression, codes: Array, own: Parameters, spread: float) -> None:
        """Give each of `_design`'s combinations the predictors of another, as far as can be."""
        design, (before, inverse) = child.design, self._design(child)
        matrix = inverse @ design.rows(codes) * (design.feature_of[:, None] == design.feature_of)
        unit = np.median(own.aux[:, :, 0]) if child.response.scaled else 1.0
        noise = self._rng.normal(0, spread * unit, own.coefficients.shape[1:])
        # The noise that survives this difference lies only in the combinations that changed.
        own.coefficients[:] = matrix @ (own.coefficients - noise) + noise
        if child.response.standard:
            own.coefficients[:, :, 0] = 0
        for hierarchy, variation in zip(child.hierarchies, own.groups, strict=False):
            columns = hierarchy.columns
            variation.effects[:] = matrix[np.ix_(columns, columns)] @ variation.effects
        if child.n_strata > 1:
            old, new = child.stratum(before), child.stratum(codes)
            factor = np.exp(self._rng.normal(0, 0.4 * min(spread, 2), len(old)) * (old != new))
            own.aux[:, old] = own.aux[:, new] * factor[:, None, None]


def _restate(latent: Regression, own: Parameters, source: Array, alone: bool) -> None:
    """Give a node's states the sizes of others, in place. A group ``alone`` keeps its spacings."""
    if latent.response.symmetric:
        basis = contrasts(latent.n_states)
        for table in by_predictor(own):
            table[:] = np.einsum("ij,gj...->gi...", 2 * basis.T @ basis[source], table)
    elif alone:
        own.coefficients *= direction(source[:, None])
    else:
        reorder_levels(latent, own, slice(None), source[:, None])


def _in_group(node: Regression, whole: Parameters, column: str, group: slice) -> Parameters:
    """Give one group's parameters: views if it is not pooled, and otherwise a copy."""
    if not node.hierarchies:
        return Parameters(whole.coefficients[group], whole.aux[group], whole.scales[group], [])
    index, coefficients = node.groups.index(column), whole.coefficients.copy()
    coefficients[:, :, node.hierarchies[index].columns] += whole.groups[index].effects[group]
    return Parameters(coefficients, whole.aux.copy(), whole.scales, [])


def _set_effects(
    node: Regression, whole: Parameters, column: str, group: slice, own: Parameters
) -> None:
    """Carry a change in the copy that `_in_group` made over to that group's effects."""
    if node.hierarchies:
        index, change = node.groups.index(column), own.coefficients - whole.coefficients
        whole.groups[index].effects[group] = change[:, :, node.hierarchies[index].columns]
