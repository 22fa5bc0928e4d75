"""Which terms of a node have a scale that is learned, and so are shrunk as far as the data ask."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from bayesbn.priors import Normal, StudentT
from bayesbn.spec.node import Node
from bayesbn.spec.priors import Priors
from bayesbn.spec.terms import Term, parse_term

if TYPE_CHECKING:
    from bayesbn.spec.network import Network

# For each slot of `Priors` that holds a learned scale, the prior that the scale multiplies.
# Heavy tails let one strong effect stand among many that are nil.
BEFORE_SCALE = {"interaction_sd": Normal(), "effect_sd": StudentT(2), "smooth_sd": Normal()}


def learned_slots(
    network: "Network", name: str, terms: list[Term], parents: Mapping[str, Collection[str]]
) -> dict[Term, str]:
    """Give the slot of each of a node's ``terms`` that has a learned scale. Curves always do.

    ``parents`` is the graph as it was drawn, without the arcs that only fill gaps.
    """
    node, interactions = network.nodes.get(name, Node()), network.settings(name).interactions
    priors, fixed = Priors.of(node.priors).over(network.priors), set(network.added_terms(name))
    if node.design is not None:
        return {}
    own = {parse_term(key, name, network.parents[name]) for key in priors.terms}
    slots = {}
    if interactions in ("discrete", "auto"):
        fixed |= own if interactions == "discrete" else set()
        slots = {term: "interaction_sd" for term in terms if len(term) > 1 and term not in fixed}
    # Of two parents that an arc joins, one is a treatment or a mediator, whose effect is wanted.
    # To shrink the other would leave some of its confounding in that effect.
    others = set(parents.get(name, ()))
    joined = {end for p in others for q in parents[p] if q in others for end in (p, q)}
    main = [term for term in terms if len(term) == 1 and term[0] not in joined]
    chosen = priors.effects or priors.slopes or interactions == "saturated"
    if 0 < network.defaults.many_parents <= len(main) and not chosen:
        slots |= {term: "effect_sd" for term in main if term not in own}
    return slots
