"""Jumps between a latent model's modes, made by giving states the behaviour of other states."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, permutations
from math import prod

import numpy as np

from bayesbn.arrays import Array, all_codes
from bayesbn.engine.latent.ordering import direction, reorder_levels
from bayesbn.engine.latent.relabel import (
    by_predictor,
    children_of,
    label_sets,
    profile,
    sizes,
    treats_alike,
)
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import latent_nodes
from bayesbn.families.response import contrasts
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

type Move = Callable[[Array], Array]

# The fewest moves in a round, and the most of each kind.
_FEWEST, _MOST = 8, 48
_COMBINATIONS = 1000


class Moves:
    """The moves of a network. Each takes packed parameters, and returns a changed copy."""

    def __init__(self, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self._layout, self._rng = likelihood.layout, rng
        self._latents, self._nodes = latent_nodes(likelihood), likelihood.layout.nodes
        self._designs: dict[int, tuple[Array, Array]] = {}
        self._overall: list[Move] = []
        self._by_group: list[Move] = []
        for latent in self._latents:
            self._add(latent)
        if any(node.hierarchies for node in self._nodes):
            self._overall.append(self._pool)

    def round(self) -> Iterator[Move]:
        """Yield every move, or a sample where there are many, in random order."""
        moves = []
        for kind in (self._overall * -(-_FEWEST // len(self._overall)), self._by_group):
            moves += [kind[i] for i in self._rng.permutation(len(kind))[:_MOST]]
        return (moves[i] for i in self._rng.permutation(len(moves)))

    def _add(self, latent: Regression) -> None:
        children, states = children_of(self._nodes, latent), np.arange(latent.n_states)
        # One state gives up its rows, and takes half of another's.
        splits = [np.where(states == a, b, states) for a, b in permutations(states, 2)]
        swaps = [
            states + (b - a) * (1 * (states == a) - (states == b))
            for a, b in combinations(states, 2)
        ]
        overall = splits + [0 * states] * (len(self._latents) > 1)
        if not treats_alike(latent, children):
            overall += [*swaps, states[::-1]]
        elif not latent.response.symmetric and latent.design.width > 1:
            overall += swaps
        self._overall += [partial(self.remap, latent, source) for source in overall]
        for grouping in latent.schema.groupings:
            column = grouping.column
            apart = any(child.n_units > 1 and column in child.groups for child in children)
            sloped = any(
                own.column == column and own.width > 1 and own.structure.independent
                for child in children
                for own in child.hierarchies
            )
            local = splits * apart
            if len(label_sets(latent, children)) == 1:
                local += swaps * (apart or sloped)
            self._by_group += [
                partial(self.remap, latent, source, groups=slice(g, g + 1), column=column)
                for g in range(len(grouping))
                for source in local
            ]

    def remap(
        self,
        latent: Regression,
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
        column = None if groups.start is None else column or latent.groups[0]
        for node in (*children_of(self._nodes, latent), latent):
            if column is None or column in node.groups:
                at = self._layout.positions[node.node]
                whole = at.take(moved[:, None])
                own = _in_group(node, whole, column, groups) if column else whole
                if node is latent:
                    _restate(latent, own, source, alone=bool(column and node.hierarchies))
                else:
                    codes, parent = self._design(node)[0].copy(), node.design.discrete.index
                    codes[:, parent(latent.node)] = source[codes[:, parent(latent.node)]]
                    self._recode(node, codes, own, spread)
                if column:
                    _set_effects(node, whole, column, groups, own)
                at.put(whole, moved[:, None])
        return moved

    def sort_twins(self, theta: Array) -> Array | None:
        """Exchange two latent nodes that the model cannot tell apart, if the weaker is first."""
        parameters = self._layout.unpack(theta[:, None])

        def strength(latent: Regression) -> float:
            shares = sizes(latent, parameters[latent.node])[:, 0]
            each = [
                profile(child, latent, parameters[child.node], slice(None))[..., 0]
                for child in children_of(self._nodes, latent)
            ]
            return float(shares @ ((np.hstack(each) - shares @ np.hstack(each)) ** 2).sum(axis=1))

        for a, b in combinations(sorted(self._latents, key=lambda node: node.node), 2):
            if self._are_twins(a, b) and strength(a) < strength(b):
                return self._exchange(a, b, theta)
        return None

    def _are_twins(self, a: Regression, b: Regression) -> bool:
        schema, children = a.schema, children_of(self._nodes, a)
        swap = {a.node: b.node, b.node: a.node}

        def has_both(child: Regression) -> bool:
            terms = {frozenset(term.parents) for term in child.design.terms}
            return not child.priors.terms and terms == {
                frozenset(swap.get(parent, parent) for parent in term) for term in terms
            }

        return (
            (a.n_states, a.design.labels) == (b.n_states, b.design.labels)
            and schema.resolved.settings(a.name) == schema.resolved.settings(b.name)
            and children == children_of(self._nodes, b)
            and treats_alike(a, children)
            and treats_alike(b, children)
            and all(map(has_both, children))
        )

    def _exchange(self, a: Regression, b: Regression, theta: Array) -> Array:
        moved, positions = theta.copy(), self._layout.positions
        for child in children_of(self._nodes, a):
            codes = self._design(child)[0].copy()
            columns = [child.design.discrete.index(node.node) for node in (a, b)]
            codes[:, columns] = codes[:, columns[::-1]]
            self._recode(child, codes, own := positions[child.node].take(theta[:, None]), 0.0)
            positions[child.node].put(own, moved[:, None])
        positions[a.node].put(positions[b.node].take(theta), moved)
        positions[b.node].put(positions[a.node].take(theta), moved)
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
