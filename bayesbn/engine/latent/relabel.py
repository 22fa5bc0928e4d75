"""Giving latent states the same meaning in every chain and draw.

The posterior is the same under any order of a latent node's states, so draws may differ in it.
Each draw is permuted to match the mean profile of the states' children, and the states are then
put in order of size, largest first.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesbn.arrays import Array
from bayesbn.families.response import contrasts
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

# Mean sizes closer than this many posterior sds could change places under another seed.
_TOO_CLOSE = 0.15


@dataclass(frozen=True, eq=False)
class Runs:
    """Draws from each basin of one posterior, heaviest first, and the basins' shares.

    The first draw of each is taken for its mode.
    """

    nodes: Sequence[Regression]
    draws: Sequence[Sequence[Parameters]]
    shares: Sequence[float]


def relabel(nodes: Sequence[Regression], draws: Sequence[Parameters]) -> None:
    """Relabel, in place, every nominal latent node whose states the model treats alike."""
    relabel_together([Runs(nodes, [draws], [1.0])])


def relabel_together(pieces: Sequence[Runs]) -> None:
    """Do what `relabel` does, so that all basins and all separately fitted groups agree."""
    nodes = pieces[0].nodes
    # Children come first, since a latent child's labels are part of its parent's profile.
    for latent in (nodes[node] for node in nodes[0].schema.order[::-1]):
        if (
            latent.variable.latent
            and latent.response.symmetric
            and latent.n_predictors
            and treats_alike(latent, children_of(nodes, latent))
        ):
            sets = [
                _Matched(runs, runs.nodes[latent.node], groups)
                for runs in pieces
                for groups in label_sets(runs.nodes[latent.node], children_of(nodes, latent))
            ]
            # Between groups a state may well differ in size, so there the children decide.
            typical = np.stack([matched.mean for matched in sets], axis=-1)
            typical[:, 0] *= 1e-3
            across = _match(typical).T
            by_size = _by_size(sets, across)
            for matched, states in zip(sets, across, strict=True):
                matched.number(states[by_size])


class _Matched:
    """A node's states in one set of groups, matched across all draws.

    Attributes
    ----------
    mean, mode
        The (state, feature) profiles: on average, and at the heaviest mode.
    spread
        The typical posterior sd of a state's size.
    """

    def __init__(self, runs: Runs, latent: Regression, groups: slice) -> None:
        self._runs, self._latent, self._groups = runs, latent, groups
        self._children, self._orders, means = children_of(runs.nodes, latent), [], list[Array]()
        for draws in runs.draws:
            profiles = _profiles(latent, self._children, draws, groups)
            order = _match(profiles)
            matched = profiles[order, :, np.arange(profiles.shape[-1])]
            mean, states = matched.mean(axis=1), np.arange(latent.n_states)
            if means:
                states = assign((means[0] @ mean.T)[None])[:, 0]
            else:
                self.mode, self.spread = matched[:, 0], matched[..., 0].std(axis=1).mean()
            self._orders.append(order[states])
            means.append(mean[states])
        self.mean = np.average(means, axis=0, weights=runs.shares)

    def number(self, states: Array) -> None:
        """Permute the draws, in place, so that the matched states come in this order."""
        for draws, order in zip(self._runs.draws, self._orders, strict=True):
            own, turn = draws[self._latent.node], _turn(order[states])
            for table in by_predictor(own, self._groups):
                _rotate(turn, table, table.shape[:2], 1)
            permute_children(self._latent, self._children, draws, self._groups, order[states])


def _by_size(sets: Sequence[_Matched], across: Array) -> Array:
    """Order the states from the largest, given each set's (set, state) counterparts."""
    pairs = list(zip(sets, across, strict=True))
    mean, mode = np.mean([[own.mean[states], own.mode[states]] for own, states in pairs], axis=0)
    # Close calls go to the mode, which no seed changes, and its profile parts equal sizes.
    key = mode[:, 0] + 3e-3 * mode[:, 1:] @ np.arange(1, mode.shape[1]) ** -1.5
    margin = _TOO_CLOSE * np.mean([own.spread for own in sets]) / np.sqrt(len(sets))
    return np.argsort(-mean[:, 0] - margin * np.argsort(np.argsort(key)))


def assign(gains: Array) -> Array:
    """Give the (row, draw) columns that sum to the most in (draw, row, column) gains."""
    return np.array([linear_sum_assignment(gain, maximize=True)[1] for gain in gains]).T


def label_sets(latent: Regression, children: Sequence[Regression]) -> list[slice]:
    """Give the sets of groups that share one labelling of a node's states."""
    apart = latent.n_units > 1 and unpooled_by([latent, *children])
    return [slice(g, g + 1) for g in range(latent.n_units)] if apart else [slice(None)]


def by_predictor(draws: Parameters, groups: slice = slice(None)) -> list[Array]:
    """Give views of all that adds to a node's predictors, each (any, predictor, column, draw)."""
    tables = (table for own in draws.groups for table in (own.effects, own.between[None]))
    return [draws.coefficients[groups], *(table for table in tables if table.size)]


def children_of(nodes: Sequence[Regression], parent: Regression) -> list[Regression]:
    """Give the children of a discrete node, other than those with a single state."""
    return [node for node in nodes if parent.node in node.design.discrete and node.n_predictors]


def unpooled_by(nodes: Sequence[Regression]) -> str | None:
    """Give the column, if any, whose groups share none of some nodes' parameters."""
    columns = {node.groups[0] if node.pooling == "none" else None for node in nodes}
    return columns.pop() if len(columns) == 1 else None


def treats_alike(parent: Regression, children: Sequence[Regression]) -> bool:
    """Tell whether no prior mean or design matrix singles out any of a node's states."""
    return all(_treats_alike(node, parent) for node in (parent, *children))


def _treats_alike(node: Regression, latent: Regression) -> bool:
    mean, terms = node.coefficient_prior[0], node.design.terms
    if node is latent:
        return not mean.any()
    involved = np.array([latent.node in term.parents for term in terms])[node.design.term_of]
    return not mean[:, involved].any() and all(term.table is None for term in terms)


def _profiles(
    latent: Regression, children: Sequence[Regression], draws: Sequence[Parameters], groups: slice
) -> Array:
    """Give (state, feature, draw): each state's size, and then its children's profiles."""
    each = [profile(node, latent, draws[node.node], groups) for node in children]
    return np.concatenate([sizes(latent, draws[latent.node], groups)[:, None], *each], axis=1)


def _average(node: Regression, draws: Parameters, groups: slice) -> tuple[Array, Array]:
    """Give the coefficients and the auxiliaries of the average group."""
    coefficients, aux = draws.coefficients[groups].mean(axis=0), draws.aux[groups].mean(axis=0)
    for hierarchy, own in zip(node.hierarchies, draws.groups, strict=True):
        coefficients[:, hierarchy.columns] += own.effects.mean(axis=0)
        aux[:, : hierarchy.n_aux] *= np.exp(own.aux.mean(axis=0))
    return coefficients, aux


def sizes(latent: Regression, draws: Parameters, groups: slice = slice(None)) -> Array:
    """Give a node's (state, draw) probabilities, with its parents at their centre."""
    coefficients, aux = _average(latent, draws, groups)
    return np.exp(latent.response.log_prob(coefficients[:, 0], aux[0], None))


def profile(node: Regression, latent: Regression, draws: Parameters, groups: slice) -> Array:
    """Give (latent state, feature, draw): a child's distribution with other parents at centre.

    The features are its probabilities, or else its mean and sd, and then any slopes that differ
    between the states.
    """
    (coefficients, aux), design, slopes = _average(node, draws, groups), node.design, []
    eta = np.repeat(coefficients[:, :1], latent.n_states, axis=1)

    def by_state(table: Array) -> Array:
        table = np.moveaxis(_by_parent(node, table), design.discrete.index(latent.node), 0)
        return table.reshape(latent.n_states, -1, table.shape[-1]).mean(axis=1)

    for index, term in enumerate(design.terms):
        own = coefficients[:, design.columns(index)]
        if term.table is not None:
            eta += by_state(term.table[:, None]) * own
        elif term.parents == (latent.node,):
            eta += contrasts(latent.n_states) @ own
        elif set(term.parents) - set(design.continuous) == {latent.node}:
            slopes.append(contrasts(latent.n_states) @ own / (8 if node.response.discrete else 2))
    if node.response.discrete:
        features = np.exp(node.response.log_prob(eta, aux[0][:, None], None))
    else:
        features = np.stack([eta[0], by_state(aux[:, :1]) if node.n_strata > 1 else 0 * eta[0]]) / 2
    return np.concatenate([features, *slopes]).swapaxes(0, 1)


def _by_parent(node: Regression, aux: Array) -> Array:
    return aux.reshape(*node.design.sizes, -1, aux.shape[-1])


def _match(profiles: Array) -> Array:
    """Give (new state, draw) -> old state, where the new states begin as the first draw's."""
    every = np.arange(profiles.shape[-1])
    reference, order = profiles[..., 0], np.zeros(0, np.int64)
    for _ in range(20):
        previous, order = order, assign(np.einsum("nf,ofd->dno", reference, profiles))
        reference = profiles[order, :, every].mean(axis=1)
        if np.array_equal(order, previous):
            break
    return order


def _turn(order: Array) -> Array:
    basis = contrasts(len(order))
    return 2 * np.einsum("si,sdj->ijd", basis, basis[order])


def _rotate(turn: Array, block: Array, shape: Sequence[int], axis: int) -> None:
    moved = np.moveaxis(block.reshape(*shape, -1, block.shape[-1]), axis, 0)
    turned = np.einsum("ijd,j...d->i...d", turn, moved)
    block[:] = np.moveaxis(turned, 0, axis).reshape(block.shape)


def permute_children(
    latent: Regression,
    children: Sequence[Regression],
    draws: Sequence[Parameters],
    groups: slice,
    order: Array,
) -> None:
    """Give each draw's state ``s`` the effects that its state ``order[s]`` had, in place."""
    turn = _turn(order)
    for child in children:
        design, parameters = child.design, draws[child.node]
        for index, term in enumerate(design.terms):
            if latent.node in term.parents:
                axis = [p for p in term.parents if p in design.discrete].index(latent.node)
                shape = [size - 1 for size in term.sizes]
                blocks = [parameters.coefficients[groups, :, design.columns(index)]]
                for hierarchy, own in zip(child.hierarchies, parameters.groups, strict=True):
                    if term in hierarchy.terms:
                        first = int(np.searchsorted(hierarchy.columns, design.offsets[index]))
                        blocks.append(own.effects[:, :, first : first + term.width])
                        if hierarchy.correlated:
                            _rotate(turn, own.factor[first : first + term.width], shape, axis)
                for block in blocks:
                    _rotate(turn, block, [*block.shape[:2], *shape], axis + 2)
        for aux in parameters.aux[groups] if child.n_strata > 1 else ():
            table, axis = _by_parent(child, aux), design.discrete.index(latent.node)
            index_shape = [1] * table.ndim
            index_shape[axis], index_shape[-1] = order.shape
            aux[:] = np.take_along_axis(table, order.reshape(index_shape), axis).reshape(aux.shape)
