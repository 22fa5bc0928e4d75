"""Giving latent states the same meaning in every chain and draw.

The posterior is the same under any order of a latent node's states, so draws may differ in it.
Each draw is permuted to match the mean profile of the states' children, and the states are then
put in order of size, largest first.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesbn.arrays import Array
from bayesbn.compiler.layout import Parameters
from bayesbn.data.regression import Regression
from bayesbn.families.base import contrasts


def relabel(nodes: Sequence[Regression], draws: Sequence[Parameters]) -> None:
    """Relabel, in place, every latent node whose states the model treats alike."""
    for latent in (node for node in nodes if node.variable.latent and node.family.symmetric):
        children = children_of(nodes, latent)
        if not treats_alike(latent, children):
            continue
        apart = labelled_apart(latent, children)
        sets = [slice(g, g + 1) for g in range(latent.n_groups)] if apart else [slice(None)]
        orders, means = [], []
        for groups in sets:
            size = _profile(latent, None, draws[latent.node], groups)[0]
            each = [_profile(node, latent, draws[node.node], groups) for node in children]
            profiles = np.concatenate([size[:, None], *each], axis=1)
            orders.append(_match(profiles))
            means.append(profiles[orders[-1], :, np.arange(profiles.shape[-1])].mean(axis=1))
        # Between groups a state may well differ in size, so there the children decide.
        typical = np.stack(means, axis=-1)
        typical[:, 0] *= 1e-3
        for groups, order, across in zip(sets, orders, _match(typical).T, strict=True):
            _permute(latent, children, draws, groups, order[across])


def children_of(nodes: Sequence[Regression], parent: Regression) -> list[Regression]:
    """Give the children of a discrete node."""
    return [node for node in nodes if parent.node in node.design.discrete]


def labelled_apart(parent: Regression, children: Sequence[Regression]) -> bool:
    """Tell whether groups share nothing, and so label a node's states independently."""
    return all(node.pooling == "none" for node in (parent, *children))


def treats_alike(parent: Regression, children: Sequence[Regression]) -> bool:
    """Tell whether no prior mean or design matrix singles out any of a node's states."""
    return all(_treats_alike(node, parent) for node in (parent, *children))


def _treats_alike(node: Regression, latent: Regression) -> bool:
    mean, terms = node.coefficient_prior[0], node.design.terms
    if node is latent:
        return not mean.any()
    involved = np.array([latent.node in term.parents for term in terms])[node.design.term_of]
    return not mean[:, involved].any() and all(term.table is None for term in terms)


def _profile(
    node: Regression, latent: Regression | None, draws: Parameters, groups: slice
) -> Array:
    """Give (latent state, feature, draw): a child's distribution with other parents at centre."""
    coefficients, design = draws.coefficients[groups].mean(axis=0), node.design
    eta, extras = coefficients[:, :1], draws.extras[groups].mean(axis=0)
    for index, term in enumerate(design.terms):
        if latent is not None and term.parents == (latent.node,):
            eta = eta + contrasts(latent.n_states) @ coefficients[:, design.columns(index)]
    eta = np.broadcast_to(eta, (len(eta), latent.n_states if latent else 1, eta.shape[-1]))
    if node.family.discrete:
        return np.exp(node.family.log_prob(eta, extras[0][:, None], None)).swapaxes(0, 1)
    spread = np.zeros_like(eta[0])
    if node.n_variants > 1 and latent is not None:
        by_state = np.moveaxis(_by_parent(node, extras), design.discrete.index(latent.node), 0)
        spread = by_state.reshape(latent.n_states, -1, eta.shape[-1]).mean(axis=1)
    return np.stack([eta[0], spread], axis=1) / 2


def _by_parent(node: Regression, extras: Array) -> Array:
    return extras.reshape(*node.design.sizes, -1, extras.shape[-1])


def _match(profiles: Array) -> Array:
    """Give (new state, draw) -> old state. The first feature is the state's size."""
    every = np.arange(profiles.shape[-1])
    reference, order = profiles[..., 0], np.zeros(0, np.int64)
    for _ in range(20):
        gains = np.einsum("nf,ofd->dno", reference, profiles)
        previous = order
        order = np.array([linear_sum_assignment(gain, maximize=True)[1] for gain in gains]).T
        reference = profiles[order, :, every].mean(axis=1)
        if np.array_equal(order, previous):
            break
    return order[np.argsort(-reference[:, 0], kind="stable")]


def _permute(
    latent: Regression,
    children: Sequence[Regression],
    draws: Sequence[Parameters],
    groups: slice,
    order: Array,
) -> None:
    basis = contrasts(latent.n_states)
    turn = 2 * np.einsum("si,sdj->ijd", basis, basis[order])

    def rotate(block: Array, shape: Sequence[int], axis: int) -> None:
        moved = np.moveaxis(block.reshape(*shape, -1, block.shape[-1]), axis, 0)
        turned = np.einsum("ijd,j...d->i...d", turn, moved)
        block[:] = np.moveaxis(turned, 0, axis).reshape(block.shape)

    own = draws[latent.node]
    for table in (*own.coefficients[groups], *own.shared):
        rotate(table, [latent.n_predictors], 0)
    for child in (child for child in children if child.n_predictors):
        design, parameters = child.design, draws[child.node]
        for index, term in enumerate(design.terms):
            if latent.node in term.parents:
                axis = [p for p in term.parents if p in design.discrete].index(latent.node)
                shape, columns = [size - 1 for size in term.sizes], design.columns(index)
                for table in (*parameters.coefficients[groups], *parameters.shared):
                    rotate(table[:, columns], [len(table), *shape], axis + 1)
                if child.correlated and index < child.n_random_terms:
                    rotate(parameters.factor[columns], shape, axis)
        for extras in parameters.extras[groups] if child.n_variants > 1 else ():
            table, axis = _by_parent(child, extras), design.discrete.index(latent.node)
            index_shape = [1] * table.ndim
            index_shape[axis], index_shape[-1] = order.shape
            extras[:] = np.take_along_axis(table, order.reshape(index_shape), axis).reshape(
                extras.shape
            )
