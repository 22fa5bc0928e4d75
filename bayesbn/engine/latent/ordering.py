"""Putting the levels of an ordinal latent node in order.

Its children take it as a factor, so they fit equally well under any order of its levels. The
model is therefore held to the order in which the levels lie along the first principal axis of
the children's distributions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import logit, softmax

from bayesbn.arrays import Array, distinct, members_of
from bayesbn.engine.latent.labels import Labels, mean_length, summed_labels
from bayesbn.engine.latent.relabel import (
    by_predictor,
    permute_children,
    permute_states,
    profile,
    relabel,
    sizes,
)
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.parameters import Parameters
from bayesbn.model.prior import log_prior
from bayesbn.model.regression import Regression

# The share of the differences between levels that an axis explains if they lie along a line.
_LINE = 0.8
# A child has a say in the direction if its loading is at least this share of the largest.
_CLEAR = 1 / 3
_TIE = 0.005


@dataclass(frozen=True, eq=False)
class Axis:
    """The direction along which a mode's levels differ most.

    Attributes
    ----------
    weights
        What turns the children's profiles into a score.
    scores
        Each level's score.
    straight
        Whether the levels lie close to this line.
    """

    weights: Array
    scores: Array
    straight: bool

    @property
    def rises(self) -> bool:
        """Whether the scores rise with the level, on the whole."""
        levels = np.arange(len(self.scores))
        return bool((levels - levels.mean()) @ self.scores >= 0)

    @property
    def order(self) -> Array:
        """The levels by score, in the direction that they now run. Near ties stay as they are."""
        scores = self.scores if self.rises else -self.scores
        return np.argsort(scores + (_TIE * np.ptp(scores) + _TIE) * np.arange(len(scores)))


def _profiles(labels: Labels, draws: Sequence[Parameters], groups: slice) -> list[Array]:
    return [profile(child, labels, draws[child.node], groups) for child in labels.signs]


def principal_axis(labels: Labels, draws: Sequence[Parameters], groups: slice) -> Axis:
    """Give the axis of the first draw, pointing so that most children rise along it."""
    shares, children = sizes(labels, draws, groups)[:, 0], labels.signs
    each = [p[..., 0] for p in _profiles(labels, draws, groups)]
    scalings = [_scaling(child, shares @ p) for child, p in zip(children, each, strict=True)]
    scaling = block_diag(*scalings)
    features = (np.hstack(each) - shares @ np.hstack(each)) @ scaling
    _, lengths, axes = np.linalg.svd(features * np.sqrt(shares)[:, None], full_matrices=False)
    axis, firsts = axes[0], np.cumsum([0, *(s.shape[1] for s in scalings[:-1])])
    clear = np.abs(axis) >= _CLEAR * np.abs(axis).max()
    voters = [
        i for i, child in zip(firsts, children, strict=True) if _has_order(child) and clear[i]
    ]
    # A tie goes to the first voter. Without one, the first state that clearly changes falls.
    votes = np.sign(axis[voters]) if voters else -np.sign(axis[clear][:1])
    axis = axis * np.sign(votes.sum() + votes[0] / 2)
    straight = bool(lengths[0] ** 2 >= _LINE * np.sum(lengths**2))
    return Axis(scaling @ axis, features @ axis, straight)


def _has_order(child: Regression) -> bool:
    return not child.response.symmetric or child.n_states == 2


def _scaling(child: Regression, mean: Array) -> Array:
    """Give the matrix that turns a profile into features in sds of the child, its score first."""
    chances = np.maximum(mean[: child.n_states], 1e-6)
    if not child.response.discrete:
        own = np.diag([2.0, 1.0])
    elif _has_order(child):
        scores = np.arange(child.n_states) - chances @ np.arange(child.n_states)
        own = scores[:, None] / np.sqrt(chances @ scores**2)
    else:
        own = np.diag(chances**-0.5)
    return block_diag(own, np.eye(len(mean) - len(own)))


def direction(order: Array) -> Array:
    """Give -1 for each (level, draw) order that runs mostly backwards, and else 1."""
    levels = np.arange(len(order))
    return np.where((levels - levels.mean()) @ order < 0, -1, 1)


def reorder_levels(latent: Regression, own: Parameters, groups: slice, order: Array) -> Array:
    """Give level ``s`` the size of level ``order[s]`` in place, and return the log-Jacobian.

    Sizes are those at the centre of the parents and of the groups. The effects of both stay, but
    are mirrored where the new order runs mostly backwards. So a reversal changes no probability.
    """
    sign, log_jacobian = direction(order), np.zeros(order.shape[-1])
    for table in by_predictor(own, groups):
        table *= sign
    for variation in own.groups:
        variation.aux[:] = np.where(sign < 0, variation.aux[:, ::-1], variation.aux)
    for top, aux in zip(own.coefficients[groups], own.aux[groups], strict=True):
        old = np.exp(latent.response.log_prob(sign * top[:, 0], aux[0], None))
        new = np.maximum(np.take_along_axis(old, order, axis=0), 1e-12)
        below = [
            np.clip(np.cumsum(p / p.sum(axis=0), axis=0)[:-1], 1e-15, 1 - 1e-15) for p in (old, new)
        ]
        log_jacobian += np.subtract(*(np.log(f * (1 - f)).sum(axis=0) for f in below))
        cutpoints = logit(below[1])
        top[0, 0] = -cutpoints.mean(axis=0)
        aux[0] = np.maximum(np.diff(cutpoints, axis=0), 1e-12)
    return log_jacobian


def _reorder(labels: Labels, draws: Sequence[Parameters], groups: slice, order: Array) -> Array:
    """Put the levels in some order, in place, in all regressions; give the log-Jacobian."""
    permute_children(labels, draws, groups, order)
    log_jacobian = np.zeros(order.shape[-1])
    for member in labels.members:
        if member.response.symmetric:
            permute_states(draws[member.node], groups, order)
        else:
            log_jacobian += reorder_levels(member, draws[member.node], groups, order)
    return log_jacobian


def has_order(labels: Labels) -> bool:
    """Tell whether some states are levels, whose order is for their children to give."""
    return labels.latent and not labels.symmetric


def turn_to_rise(labels: Labels, draws: Sequence[Parameters]) -> float:
    """Reverse, in place, the draws whose levels fall, and give the share still out of order."""
    levels, worst = np.arange(labels.n_states)[:, None], 0.0
    for groups in labels.sets if has_order(labels) else ():
        weights = principal_axis(labels, draws, groups).weights
        scores = weights @ np.concatenate(_profiles(labels, draws, groups), axis=1)
        order = np.where(scores[-1] < scores[0], levels[::-1], levels)
        steps = np.diff(np.take_along_axis(scores, order, axis=0), axis=0)
        worst = max(worst, (steps < 0).any(axis=0).mean())
        if labels.alike:
            _reorder(labels, draws, groups, order)
    return worst


def put_in_order(likelihood: Likelihood, thetas: Array) -> tuple[Array, Array]:
    """Give (draw, position) parameters in the order of the first, a mode, and their weights.

    Neither the prior nor the parents' effects are the same under another order of the levels.
    So a draw that had to be moved is weighed by the posterior density where it lands over that
    where it was, which makes it an importance sample of the ordered posterior.
    """
    layout, nodes = likelihood.layout, likelihood.layout.nodes
    ordinal = [
        labels
        for labels in summed_labels(likelihood)
        if has_order(labels)
        and all(term.table is None for child in labels.children for term in child.design.terms)
    ]
    if not ordinal:
        return thetas, np.ones(len(thetas))
    draws, orders, log_weights = layout.unpack(thetas.T), [], np.zeros(len(thetas))
    relabel(nodes, draws, mean_length(likelihood))
    log_weights -= _log_prior(nodes, draws)
    for labels in ordinal:
        for groups in labels.sets:
            orders.append(order := _orders(labels, draws, groups))
            log_weights += _reorder(labels, draws, groups, order)
    log_weights += _log_prior(nodes, draws)
    ordered = thetas.copy()
    for at, values in zip(layout.positions, draws, strict=True):
        at.put(values, ordered.T)
    weights, regions = np.ones(len(thetas)), distinct(np.vstack(orders), len(thetas))[1]
    for members in members_of(regions)[1:]:
        change = [likelihood(ordered[i])[0] - likelihood(thetas[i])[0] for i in members]
        shares = softmax(np.nan_to_num(log_weights[members] + change, nan=-1e300))
        # The draws in each order are a sample of their own, which counts by its effective size.
        weights[members] = shares / np.sum(shares**2)
    return ordered, weights


def _log_prior(nodes: Sequence[Regression], draws: Sequence[Parameters]) -> Array:
    """Give the part of the log-prior that the order of the levels can change."""
    # Correlations are only rotated, and their factor is then no longer triangular.
    plain = (
        replace(own, groups=[replace(v, factor=np.ones_like(v.factor)) for v in own.groups])
        for own in draws
    )
    return np.sum(
        [log_prior(n, p) for n, p in zip(nodes, plain, strict=True) if not n.tied], axis=0
    )


def _orders(labels: Labels, draws: Sequence[Parameters], groups: slice) -> Array:
    """Give each draw's levels by rising score, along an axis that leaves the first as it is."""
    profiles = np.concatenate(_profiles(labels, draws, groups), axis=1)
    axis, levels = principal_axis(labels, draws, groups), np.arange(labels.n_states)
    weights = axis.weights if axis.rises else -axis.weights
    if (axis.order != levels).any():
        # The node's parents gave the mode another order.
        centred = profiles[..., 0] - profiles[..., 0].mean(axis=0)
        weights = np.linalg.lstsq(centred, levels - levels.mean())[0]
    order = np.argsort(weights @ profiles, axis=0)
    order[:, 0] = levels
    return order
