"""What holds for one node, from its own settings, the network's and the defaults."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from bayesbn.errors import ModelError, listing, suggestion
from bayesbn.families.family import BUILT_IN
from bayesbn.spec.node import Node
from bayesbn.spec.priors import Priors
from bayesbn.spec.scales import learned_slots

if TYPE_CHECKING:
    from bayesbn.spec.network import Network


def resolve(network: "Network", name: str) -> Node:
    """Fill in the settings of a node of a sliced network."""
    if name not in network.parents:
        raise ModelError(f"There is no node {name!r}. {suggestion(name, network.parents)}")
    node, family = network.nodes.get(name, Node()), network.family_of(name)
    chosen = node.terms is not None or node.design is not None
    interactions = None if chosen else node.interactions or network.interactions
    variance = node.variance or ("by_parents" if interactions == "saturated" else "shared")
    pooling = node.pooling or ("complete" if name in network.given else network.pooling)
    groups = {} if pooling == "complete" else _groups_of(network, name, node, pooling)
    if network.timing(name).once and node.groups is None:
        # Each sequence has one such row, whose residual would take in the sequence's effect.
        groups.pop(str(network.sequence), None)
    defaults = network.defaults.priors_of(
        family or BUILT_IN["nominal"],
        len(network.states(name) or ()) or 1,
        auto=interactions == "auto",
        start=network.timing(name).is_start,
    )
    chosen_priors = Priors.of(node.priors).over(network.priors)
    # A prior that is given for the sds across groups holds for all of them.
    defaults = Priors(deviation_sd=chosen_priors.group_sd).over(defaults)
    return replace(
        node,
        family=family,
        interactions=interactions,
        pooling=pooling if groups else "complete",
        groups=groups,
        random=node.random or network.random,
        variance=variance if family and not family.finite and family.auxiliaries else None,
        priors=chosen_priors.over(defaults),
    )


def _groups_of(network: "Network", name: str, node: Node, pooling: str) -> dict[str, str]:
    """Give what varies by each of the grouping columns that a node has effects of."""
    chosen = {
        column: group
        for column, group in network.groups.items()
        if (node.groups is None or column in node.groups)
        and (column != node.level or (group.structured and pooling == "partial"))
    }
    # Beside independent levels, a setting for all columns is not meant for structured ones.
    mixed, found = not all(group.structured for group in chosen.values()), {}
    for column, group in chosen.items():
        own = node.groups[column] if isinstance(node.groups, Mapping) else None
        if group.structured:
            usual = "intercept" if mixed or network.random != "slopes" else network.random
            found[column] = own or (None if mixed else node.random) or group.random or usual
        else:
            found[column] = own or node.random or group.random or network.random
        if group.structured and found[column] == "correlated":
            raise ModelError(
                f"The levels of {column!r} depend on each other, so its effects on "
                f"{name!r} cannot be 'correlated' too. Use 'slopes'."
            )
    if pooling == "none" and len(found) > 1:
        raise ModelError(
            f"Without pooling, {name!r} has a separate regression for each level of one "
            f"column. Choose it from {listing(found)} with Node(groups=[...])."
        )
    return found


def priors_used(network: "Network", name: str) -> dict[str, Any]:
    """Give the priors that apply to a parameter of a node of a sliced network."""
    node, terms = network.settings(name), list(islice(network.terms(name), 1000))
    if name in network.given or node.same_as:
        return {}
    learned = learned_slots(network, name, terms, network.parents)
    fixed = [term for term in terms if term not in learned]
    single = [network.is_numeric(term[0]) for term in fixed if len(term) == 1]
    family, varying = network.family_of(name), node.groups if node.pooling == "partial" else {}
    free = network.latent.get(name) != ()
    groups = [network.groups[column] for column in varying]
    auxiliaries = family.auxiliaries if family and free else ()
    used = {
        "intercept": free,
        "effects": node.design is not None or not all(single),
        "slopes": any(single),
        "effect_sd": "effect_sd" in learned.values(),
        "interactions": any(len(term) > 1 for term in fixed),
        "interaction_sd": "interaction_sd" in learned.values(),
        "smooth_sd": bool(node.smooth),
        "steps": any(len(network.states(parent) or ()) != 2 for parent in node.monotonic or ()),
        **dict.fromkeys(auxiliaries, len(network.states(name) or ()) != 2),
        "spread": bool(node.spread),
        "group_sd": bool(varying),
        "deviation_sd": "all" in varying.values() and bool(terms or auxiliaries),
        "between": "all" in varying.values() and bool(terms),
        "correlation": "correlated" in varying.values() and bool(network.parents[name]),
        "autocorrelation": any(group.time == "ar1" for group in groups),
        "spatial_share": any(g.neighbours is not None and g.independent for g in groups),
    }
    return {slot: node.priors.given()[slot] for slot, applies in used.items() if applies}
