"""Giving latent states the same meaning in every chain and draw.

The posterior is the same under any order of a latent node's states, so draws may differ in it.
Each draw is permuted to match the mean profile of the states' children, and the states are then
put in order of size, largest first.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from bayesbn.arrays import Array
from bayesbn.engine.latent.labels import Labels, all_labels
from bayesbn.families.response import contrasts
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

# Mean sizes closer than this many posterior sds could change places under another seed.
_TOO_CLOSE = 0.15
# The weight of a state's chance of lasting, beside that of its children's probabilities.
_STAYING = 0.5


@dataclass(frozen=True, eq=False)
class Runs:
    """Draws from each basin of one posterior, heaviest first, and the basins' shares.

    The first draw of each is taken for its mode.
    """

    nodes: Sequence[Regression]
    draws: Sequence[Sequence[Parameters]]
    shares: Sequence[float]


def relabel(nodes: Sequence[Regression], draws: Sequence[Parameters], length: float = 1.0) -> None:
    """Relabel, in place, every nominal latent node whose states the model treats alike."""
    relabel_together([Runs(nodes, [draws], [1.0])], length)


def relabel_together(pieces: Sequence[Runs], length: float = 1.0) -> None:
    """Do what `relabel` does, so that all basins and all separately fitted groups agree."""
    each = [all_labels(runs.nodes, length) for runs in pieces]
    # Children come first, since a latent child's labels are part of its parent's profile.
    for index, labels in enumerate(each[0]):
        if labels.symmetric and labels.alike:
            waiting = {node for later in each[0][index + 1 :] for node in later.columns}
            sets = [
                _Matched(runs, own[index], groups, waiting)
                for runs, own in zip(pieces, each, strict=True)
                for groups in own[index].sets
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

    def __init__(self, runs: Runs, labels: Labels, groups: slice, waiting: Collection[int]) -> None:
        self._runs, self._labels, self._groups = runs, labels, groups
        self._orders, means = [], list[Array]()
        for draws in runs.draws:
            profiles = _profiles(labels, draws, groups, waiting)
            order = _match(profiles)
            matched = profiles[order, :, np.arange(profiles.shape[-1])]
            mean, states = matched.mean(axis=1), np.arange(labels.n_states)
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
            for member in self._labels.members:
                permute_states(draws[member.node], self._groups, order[states])
            permute_children(self._labels, draws, self._groups, order[states])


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
    return np.array(
        [scipy.optimize.linear_sum_assignment(gain, maximize=True)[1] for gain in gains]
    ).T


def by_predictor(draws: Parameters, groups: slice = slice(None)) -> list[Array]:
    """Give views of all that adds to a node's predictors, each (any, predictor, column, draw)."""
    tables = (table for own in draws.groups for table in (own.effects, own.between[None]))
    return [draws.coefficients[groups], *(table for table in tables if table.size)]


def _profiles(
    labels: Labels, draws: Sequence[Parameters], groups: slice, waiting: Collection[int]
) -> Array:
    """Give (state, feature, draw): each state's size, its children's profiles, and how it stays.

    The nodes that are ``waiting`` for their own labels have no say.
    """
    children = (node for node in labels.signs if node.node not in waiting)
    each = [profile(node, labels, draws[node.node], groups) for node in children]
    if labels.transition:
        each.append(np.einsum("ssd->sd", _transitions(labels, draws, groups))[:, None] * _STAYING)
    return np.concatenate([sizes(labels, draws, groups)[:, None], *each], axis=1)


def _average(node: Regression, draws: Parameters, groups: slice) -> tuple[Array, Array]:
    """Give the coefficients and the auxiliaries of the average group."""
    coefficients, aux = draws.coefficients[groups].mean(axis=0), draws.aux[groups].mean(axis=0)
    for hierarchy, own in zip(node.hierarchies, draws.groups, strict=True):
        coefficients[:, hierarchy.columns] += own.effects.mean(axis=0)
        aux[:, : hierarchy.n_aux] *= np.exp(own.aux.mean(axis=0))
    return coefficients, aux


def _transitions(labels: Labels, draws: Sequence[Parameters], groups: slice) -> Array:
    """Give the (earlier state, state, draw) probabilities."""
    node = labels.transition
    assert node is not None
    return profile(node, labels, draws[node.node], groups)[:, : labels.n_states]


def sizes(labels: Labels, draws: Sequence[Parameters], groups: slice = slice(None)) -> Array:
    """Give the (state, draw) probabilities, with the parents at their centre.

    Those of a chain are its mean over about as many steps as it has.
    """
    coefficients, aux = _average(labels.first, draws[labels.first.node], groups)
    shares = np.exp(labels.first.response.log_prob(coefficients[:, 0], aux[0], None))
    if labels.transition:
        power = _transitions(labels, draws, groups)
        for _ in range(round(np.log2(labels.steps))):
            shares = (shares + np.einsum("ad,abd->bd", shares, power)) / 2
            power = np.einsum("abd,bcd->acd", power, power)
    return shares


def profile(node: Regression, labels: Labels, draws: Parameters, groups: slice) -> Array:
    """Give (latent state, feature, draw): a child's distribution with other parents at centre.

    The features are its probabilities, or else its mean and sd, and then any slopes that differ
    between the states. Where several parents have the states, all are in the same one.
    """
    (coefficients, aux), design, slopes = _average(node, draws, groups), node.design, []
    eta, states = (
        np.repeat(coefficients[:, :1], labels.n_states, axis=1),
        np.arange(labels.n_states),
    )
    axes, codes = labels.axes(node), dict.fromkeys(labels.columns, states)

    def by_state(table: Array) -> Array:
        table = np.moveaxis(_by_parent(node, table), axes, range(len(axes)))[(states,) * len(axes)]
        return table.reshape(labels.n_states, -1, table.shape[-1]).mean(axis=1)

    for index, term in enumerate(design.terms):
        own = coefficients[:, design.columns(index)]
        discrete = set(term.parents).difference(design.continuous)
        if term.table is not None:
            eta += by_state(term.table[:, None]) * own
        elif not (term.coded and discrete and discrete <= codes.keys()):
            continue
        elif len(discrete) == len(term.parents):
            eta += term.design(codes) @ own
        else:
            slopes.append(term.design(codes) @ own / (8 if node.response.discrete else 2))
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


def permute_states(own: Parameters, groups: slice, order: Array) -> None:
    """Give a nominal node's state ``s`` the probabilities of its state ``order[s]``, in place."""
    turn = _turn(order)
    for table in by_predictor(own, groups):
        _rotate(turn, table, table.shape[:2], 1)


def permute_children(
    labels: Labels, draws: Sequence[Parameters], groups: slice, order: Array
) -> None:
    """Give each draw's state ``s`` the effects that its state ``order[s]`` had, in place."""
    for child in labels.children:
        for axis in labels.axes(child):
            _permute_parent(child, child.design.discrete[axis], draws[child.node], groups, order)


def _permute_parent(
    child: Regression, parent: int, parameters: Parameters, groups: slice, order: Array
) -> None:
    design, turn = child.design, _turn(order)
    for index, term in enumerate(design.terms):
        if parent in term.parents:
            axis = [p for p in term.parents if p in design.discrete].index(parent)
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
        table, axis = _by_parent(child, aux), design.discrete.index(parent)
        index_shape = [1] * table.ndim
        index_shape[axis], index_shape[-1] = order.shape
        aux[:] = np.take_along_axis(table, order.reshape(index_shape), axis).reshape(aux.shape)
