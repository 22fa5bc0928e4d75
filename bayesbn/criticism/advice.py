"""What a failed check means, and the settings that mend it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bayesbn.criticism.battery import Check
from bayesbn.criticism.trials import Trial
from bayesbn.errors import listing
from bayesbn.model.regression import Regression
from bayesbn.spec.network import Network
from bayesbn.spec.node import SIDES, Node
from bayesbn.spec.ties import matched_parents

_CUT = "cut it into levels and declare it ordinal"
# What a start regression cannot set for itself.
_OF_COLUMN = ("family", "zeros", "bounds", *SIDES, "level", "same_as")


@dataclass(frozen=True)
class Advice:
    """Some words, and the settings of the node that they ask to change."""

    words: str
    settings: dict[str, Any] = field(default_factory=dict)


def finding(node: Regression, check: Check, size: float) -> str:
    """Say what a check found, with a misfit of some size."""
    about = " and ".join(repr(node.schema.variables[parent].name) for parent in check.parents)
    response, family = node.response, node.response.family.name
    spread = " or ".join(map(repr, response.family.spreads))
    residuals = "The" if response.linear else f"Under the family {family!r}, the quantile"
    return {
        "spread": f"The {'residual spread' if response.scaled else f'parameter {spread}'} "
        f"changes with {about}.",
        "proportional odds": f"The effect of {about} differs between the levels, so odds are not "
        "proportional.",
        "interaction": f"{about} interact.",
        "curvature": f"The effect of {about} is curved.",
        "earlier value": f"It depends on its own value {check.lag} step{'s' * (check.lag > 1)} "
        "before.",
        "groups": f"The groups of {check.column!r} differ.",
        "slopes by group": f"The effect of {about} differs between the groups of {check.column!r}.",
        "zeros": f"More rows are zero than the family {family!r} allows, by {size:.0%} of all.",
        "dispersion": f"{residuals} residuals are {'over' if size > 1 else 'under'}dispersed "
        f"(variance {size:.2f}).",
        "two humps": f"{residuals} residuals have two humps or more, "
        f"with a valley {size:.0%} deep.",
        "skew": f"{residuals} residuals are skewed (skewness {size:.1f}).",
        "tails": f"{residuals} residuals have {'heavy' if size > 0 else 'light'} tails "
        f"(excess kurtosis {size:.1f}).",
    }[check.kind]


def applied(network: Network, advice: Iterable[tuple[str, Mapping[str, Any]]]) -> Network:
    """Give a network with the settings of some pieces of advice, each under its node's name."""
    nodes, lags, ties = dict(network.nodes), list(network.lags), network.sliced.ties
    # A start regression builds on its node's settings, so it comes after those have changed.
    for name, settings in sorted(advice, key=lambda pair: pair[0] not in network.names):
        name, settings = ties.get(name, name), dict(settings)
        lags += settings.pop("lags", [])
        node = nodes.get(name, Node())
        if name not in network.names:
            inherited = network.replace(nodes=nodes).sliced.nodes[name]
            node = replace(inherited, **dict.fromkeys(_OF_COLUMN))
        if kept := settings.get("monotonic"):
            settings["monotonic"] = set(kept).intersection(node.monotonic or ())
        nodes |= {name: merged(node, settings)} if settings else {}
    return network.replace(nodes=nodes, **({"lags": lags} if lags else {}))


def merged(node: Node, changes: dict[str, Any]) -> Node:
    """Apply a piece of advice to a node. Curves, terms and groups add to those that it has."""
    added: dict[str, Any] = {
        key: tuple(dict.fromkeys([*(getattr(node, key) or ()), *changes[key]]))
        for key in ("smooth", "add_terms", "groups")
        if key in changes
    }
    by_column = [own for own in (node.groups, changes.get("groups")) if isinstance(own, Mapping)]
    if by_column and "groups" in changes:
        # Advice only ever lets more vary, so a column keeps the first setting that goes further.
        added["groups"] = {
            column: next(
                (own[column] for own in by_column if own.get(column, "intercept") != "intercept"),
                "intercept",
            )
            for column in added["groups"]
        }
    return replace(node, **changes | added)


def _use(node: Regression, changes: dict[str, Any], rest: str = "") -> Advice:
    """Spell out the node with some changes, but for its settings that can be long."""
    network, owner = node.schema.network, node.source.name
    own, where = network.nodes.get(owner, Node()), ""
    if node.tied:
        changes, where = _for_source(node, changes), f" for {owner!r}, whose regression it shares"
    if (source := network.timing(owner).source) != owner:
        own, where = replace(own, **dict.fromkeys(_OF_COLUMN)), f" for {owner!r}"
        if not (changes := {key: v for key, v in changes.items() if key not in _OF_COLUMN}):
            return Advice(f"A start regression has the family of {source!r}. Change it there.")
    whole = merged(own, changes)
    short = replace(whole, design=None, priors=None)
    shown = {
        key: list(value) if isinstance(value, tuple) and key != "bounds" else value
        for key, value in short.to_dict().items()
    }
    text = ", ".join(f"{key}={value!r}" for key, value in shown.items())
    others = ", with its other settings" * (short != whole)
    return Advice(f"Use Node({text}){where}{others}.{rest}", changes)


def _for_source(node: Regression, changes: dict[str, Any]) -> dict[str, Any]:
    """Put a tied node's changes in terms of its source's parents."""
    network, found = node.schema.network, dict(changes)
    names = matched_parents(network.parents, network.nodes, node.source.name, node.name)
    for key in ("smooth", "monotonic", "spread"):
        if found.get(key):
            found[key] = [names[parent] for parent in found[key]]
    if "add_terms" in found:
        terms = (own.split(":") if isinstance(own, str) else own for own in found["add_terms"])
        found["add_terms"] = [_term([names[parent] for parent in own]) for own in terms]
    return found


def _term(parents: list[str]) -> str | tuple[str, ...]:
    return tuple(parents) if ":" in "".join(parents) else ":".join(parents)


def term_advice(node: Regression, check: Check) -> Advice:
    """Give the way out of a check that is not about a numeric node's family."""
    names = [node.schema.variables[parent].name for parent in check.parents]
    monotonic = node.schema.network.nodes.get(node.name, Node()).monotonic or ()
    changes: dict[str, Any]
    match check.kind:
        case "earlier value":
            tied = (node.schema.variables[own].name for own in node.sharers)
            lags = [(name, name, check.lag) for name in tied]
            people = node.schema.network.sequence
            other = f" If sequences differ for good, try group={people!r} instead."
            other *= people is not None and people not in node.groups
            return Advice(f"Add {listing(lags)} to lags.{other}", {"lags": lags})
        case "proportional odds":
            changes = {"family": "nominal"} | ({"monotonic": None} if monotonic else {})
        case "interaction":
            changes = {"add_terms": [_term(names)]}
            if set(names).intersection(monotonic):
                changes["monotonic"] = [name for name in monotonic if name not in names]
        case "curvature" if node.schema.variables[check.parents[0]].latent:
            way = "" if node.response.discrete else f", transform this column, or {_CUT}"
            return Advice(f"A latent parent takes no curve. Give it ordered levels{way}.")
        case "curvature":
            changes = {"smooth": names}
        case "slopes by group":
            changes = _with_slopes(node, check.column)
        case _:
            changes = _with_column(node, check.column)
    return _use(node, changes)


def _with_slopes(node: Regression, column: str) -> dict[str, Any]:
    """Give the settings that let a node's slopes vary by one column, and leave the others be."""
    network = node.schema.network
    if len(network.groups) == 1 and not isinstance(
        network.nodes.get(node.name, Node()).groups, Mapping
    ):
        return {"random": "slopes"}
    return {"groups": {own.column: own.random for own in node.hierarchies} | {column: "slopes"}}


def _with_column(node: Regression, column: str) -> dict[str, Any]:
    """Give the settings that add one grouping column's effects to those that a node has."""
    network = node.schema.network
    own, group = network.nodes.get(node.name, Node()), network.groups[column]
    changes: dict[str, Any] = {} if node.pooling == "partial" else {"pooling": "partial"}
    if isinstance(own.groups, Mapping):
        usual = "intercept" if group.structured else own.random or network.random
        changes["groups"] = {column: group.random or usual}
    elif own.groups is not None or len(network.groups) > 1:
        changes["groups"] = [*node.groups, column]
    return changes


def family_advice(
    node: Regression, trial: Trial | None, passes: bool, failed: dict[Check, float]
) -> Advice:
    """Give the way out of all of a node's ``failed`` checks, from the family that was best."""
    variable, settings = node.variable, node.schema.resolved.settings(node.name)
    present = {
        "family": Node(family=variable.family.base).family,
        "zeros": variable.family.base is not variable.family,
        "bounds": variable.bounds,
        "variance": settings.variance,
        "spread": settings.spread,
    }
    changes = {k: v for k, v in (trial.settings if trial else {}).items() if v != present[k]}
    if changes.get("variance") == "shared" and not present["variance"]:
        del changes["variance"]
    if trial and changes and node.schema.network.family_of(node.name) is None:
        # A family that the values chose would otherwise be chosen again.
        changes |= {key: trial.settings[key] for key in ("family", "zeros")}
    terms = [c for c in failed if not (c.of_shape or c.kind == "spread")]
    if passes and changes:
        odd = " Look also for mistaken values." * (changes.get("family") == "student_t")
        return _use(node, changes, odd)
    if passes and terms:
        first = term_advice(node, terms[0])
        return replace(first, words=f"{first.words} The term that is left out accounts for this.")
    rest = _beyond_families(node, failed)
    if changes:
        # The trial was a quick fit of this node alone, so the whole fit may yet pass.
        doubt = " That fits better, but may not be enough, so fit it and check again."
        return _use(node, changes, f"{doubt} If it still fails, {rest[0].lower()}{rest[1:]}")
    return Advice(f"No built-in family {'does better' if trial else 'was tried'}. {rest}")


def _beyond_families(node: Regression, failed: dict[Check, float]) -> str:
    first, size = next(iter(failed.items()))
    mixture = "give it a latent parent" + " and Node(variance='by_parents')" * bool(node.n_aux)
    if first.kind == "spread":
        parent = node.schema.variables[first.parents[0]]
        if parent.discrete:
            return "Try Node(variance='by_parents')."
        return f"Try Node(spread=[{parent.name!r}])."
    if first.kind == "skew" and node.response.located:
        transform = "the logarithm of it plus a constant" if size > 0 else "a power above 1"
        return f"Transform the column ({transform} often helps), or {_CUT}."
    if first.kind == "dispersion" and size < 1:
        return f"Give its upper limit as Node(trials=...) if it has one, or else {_CUT}."
    return f"Add the parent that is left out, {mixture}, or {_CUT}."
