"""The signs of continuous latent nodes.

Reflecting such a node, along with every coefficient into and out of it, changes no row's
probability. The model is therefore held to the half in which its first child's loading is positive.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.terms.monotonic import Steps
from bayesbn.terms.term import Term


@dataclass(frozen=True, eq=False)
class Reflection:
    """A continuous latent node, and all that must change sign with it.

    Attributes
    ----------
    turned
        The variables that change sign: the node at every lag, and any that share its loadings.
    anchor, column
        The child whose loading is held positive, and that loading's column.
    """

    nodes: Sequence[Regression]
    latent: Regression
    turned: frozenset[int]
    anchor: Regression
    column: int

    @cached_property
    def affected(self) -> list[Regression]:
        """The regressions that have a parameter to change."""
        own = (node for node in self.nodes if node.n_predictors and not node.tied)
        return [node for node in own if _signature(node, self.turned).any()]

    @property
    def symmetric(self) -> bool:
        """Whether the prior is the same on both sides."""
        return not any(
            node.coefficient_prior[0][:, _columns(node, self.turned)].any()
            or (_spreads(node, self.turned).any() and node.priors.spread.mu)
            for node in self.affected
        )

    def loadings(self, draws: Sequence[Parameters], node: Regression, column: int) -> Array:
        """Give a (unit or 1, draw) loading, for each unit if those can be reflected alone."""
        own = node.response.readout[-1] @ draws[node.node].coefficients[:, :, column]
        apart = all(n.n_units > 1 and n.groups == node.groups for n in self.affected)
        return own if apart else own.mean(axis=0, keepdims=True)

    def is_backwards(self, draws: Sequence[Parameters]) -> Array:
        """Mark the (unit or 1, draw) pairs in which the anchor's loading is negative."""
        return self.loadings(draws, self.anchor, self.column) < 0

    def reflect(self, draws: Sequence[Parameters], chosen: Array) -> None:
        """Reflect, in place, the (unit or 1, draw) pairs that are marked."""

        def signs(marked: Array) -> Array:
            return np.where(marked[:, None] & chosen[:, None, None], -1.0, 1.0)

        for node in self.affected:
            own, columns = draws[node.node], _marks(node, node.design.terms, self.turned)
            own.coefficients *= signs(columns)
            own.aux **= signs(_spreads(node, self.turned))
            for hierarchy, variation in zip(node.hierarchies, own.groups, strict=True):
                random = signs(columns[hierarchy.columns])[0]
                variation.effects *= random
                variation.between *= signs(_marks(node, hierarchy.between, self.turned))[0]
                if hierarchy.correlated:
                    variation.factor *= random * random.swapaxes(0, 1)


def _marks(node: Regression, terms: Sequence[Term], turned: Collection[int]) -> Array:
    """Mark the columns of some terms whose coefficients change sign. Shares of an effect do not."""
    odd = [
        sum(v in turned for v in (node.node, *term.parents)) % 2 and not isinstance(term, Steps)
        for term in terms
    ]
    return np.repeat(np.array(odd, bool), [term.width for term in terms])


def _columns(node: Regression, turned: Collection[int]) -> Array:
    """Mark a design's columns, but for an intercept that is only held at zero."""
    marks = _marks(node, node.design.terms, turned)
    marks[0] &= bool(node.hierarchies)
    return marks


def _spreads(node: Regression, turned: Collection[int]) -> Array:
    """Mark the auxiliaries that are the exponentials of slopes in reflected parents."""
    marks, response = np.zeros(node.n_aux, bool), node.response
    for kind in response.slope_kinds:
        own = response.aux_kinds[kind]
        marks[own] = [side in turned for side in node.design.inputs.sides[own.start - own.stop :]]
    return marks


def _signature(node: Regression, turned: Collection[int]) -> Array:
    return np.append(_columns(node, turned), _spreads(node, turned))


def continuous_latents(nodes: Sequence[Regression]) -> dict[int, frozenset[int]]:
    """Give the continuous latent nodes, children first, each with its copies at other times."""
    schema = nodes[0].schema
    source = [schema.node(schema.network.timing(node.name).source) for node in nodes]
    return {
        latent: frozenset(v for v, own in enumerate(source) if own == latent)
        for latent in schema.order[::-1]
        if nodes[latent].response.standard and source[latent] == latent
    }


def _with_sharers(nodes: Sequence[Regression], turned: frozenset[int]) -> frozenset[int] | None:
    """Add the latents that ties force to turn too, or give None if something else would have to."""
    latents = continuous_latents(nodes).values()
    for node in (node for node in nodes if node.tied and node.n_predictors):
        ours, theirs = _signature(node, turned), _signature(node.source, turned)
        if (ours == theirs).all():
            continue
        for other in (other for other in latents if not other <= turned):
            moved = _signature(node, other) != _signature(node.source, other)
            if (moved & (ours != theirs)).any():
                return _with_sharers(nodes, turned | other)
        return None
    return turned


def loading_columns(
    nodes: Sequence[Regression], copies: Collection[int]
) -> Iterator[tuple[Regression, int]]:
    """Yield a latent node's children with their loadings' columns, the first child first.

    Observed children come before latent ones, and those at the same time before later ones.
    """
    found = []
    for node in (node for node in nodes if node.n_predictors and node.node not in copies):
        if (marks := _columns(node, copies)).any():
            term = node.design.terms[node.design.term_of[marks.argmax()]]
            later = min(copies) not in term.parents
            found.append((later, node.variable.latent, node.node, int(marks.argmax())))
    return ((nodes[node], column) for *_, node, column in sorted(found))


def reflections(nodes: Sequence[Regression]) -> list[Reflection]:
    """List the signs that the data cannot tell, in the order in which to fix them."""
    found, latents = list[Reflection](), continuous_latents(nodes)
    for latent, copies in latents.items():
        if (turned := _with_sharers(nodes, copies)) is None:
            continue
        if latent == min(turned & latents.keys()):
            for anchor, column in loading_columns(nodes, copies):
                found.append(Reflection(nodes, nodes[latent], turned, anchor, column))
                break
    return found


def check_latents(nodes: Sequence[Regression]) -> None:
    """Refuse a continuous latent node that nothing measures, or whose priors defy its sign."""
    for latent, copies in continuous_latents(nodes).items():
        if not any(loading_columns(nodes, copies)):
            raise ModelError(
                f"No other node has a term in the continuous latent node {nodes[latent].name!r}, "
                "so nothing measures it. Give it children that vary, or take it out."
            )
    for own in reflections(nodes):
        centre = own.anchor.response.readout[-1] @ own.anchor.coefficient_prior[0][:, own.column]
        if centre < 0:
            raise ModelError(
                f"{own.anchor.name!r} is the first child of {own.latent.name!r}, so its loading is "
                "positive, but its prior is centred below zero. Write another child first."
            )


def orient(nodes: Sequence[Regression], draws: Sequence[Parameters]) -> Array:
    """Make first loadings positive, in place, and mark the draws that the model then allows.

    Where the prior favours one side, a draw from the other has no counterpart, and is left alone.
    """
    allowed = np.ones(draws[0].coefficients.shape[-1], bool)
    for own in reflections(nodes):
        if own.symmetric:
            own.reflect(draws, own.is_backwards(draws))
        else:
            allowed &= ~own.is_backwards(draws).any(axis=0)
    return allowed
