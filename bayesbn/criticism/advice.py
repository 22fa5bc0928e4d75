"""What a failed check means, and the settings that mend it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bayesbn.criticism.battery import Check
from bayesbn.criticism.trials import Trial
from bayesbn.model.regression import Regression
from bayesbn.spec.node import Node

_CUT = "cut it into levels and declare it ordinal"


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
        "groups": f"The groups of {check.column!r} differ.",
        "zeros": f"More rows are zero than the family {family!r} allows, by {size:.0%} of all.",
        "dispersion": f"{residuals} residuals are {'over' if size > 1 else 'under'}dispersed "
        f"(variance {size:.2f}).",
        "two humps": f"{residuals} residuals have two humps or more, "
        f"with a valley {size:.0%} deep.",
        "skew": f"{residuals} residuals are skewed (skewness {size:.1f}).",
        "tails": f"{residuals} residuals have {'heavy' if size > 0 else 'light'} tails "
        f"(excess kurtosis {size:.1f}).",
    }[check.kind]


def merged(node: Node, changes: dict[str, Any]) -> Node:
    """Apply a piece of advice to a node. Curves, terms and groups add to those that it has."""
    added: dict[str, Any] = {
        key: tuple(dict.fromkeys([*(getattr(node, key) or ()), *changes[key]]))
        for key in ("smooth", "add_terms", "groups")
        if key in changes
    }
    if isinstance(changes.get("groups"), Mapping):
        added["groups"] = {**changes["groups"], **node.groups}
    return replace(node, **changes | added)


def _use(node: Regression, changes: dict[str, Any], rest: str = "") -> Advice:
    """Spell out the node with some changes, but for its settings that can be long."""
    whole = merged(node.schema.network.nodes.get(node.name, Node()), changes)
    short = replace(whole, design=None, priors=None)
    shown = {
        key: list(value) if isinstance(value, tuple) and key != "bounds" else value
        for key, value in short.to_dict().items()
    }
    text = ", ".join(f"{key}={value!r}" for key, value in shown.items())
    others = ", with its other settings" * (short != whole)
    return Advice(f"Use Node({text}){others}.{rest}", changes)


def term_advice(node: Regression, check: Check) -> Advice:
    """Give the way out of a check that is not about a numeric node's family."""
    names = [node.schema.variables[parent].name for parent in check.parents]
    monotonic = node.schema.network.nodes.get(node.name, Node()).monotonic or ()
    changes: dict[str, Any]
    match check.kind:
        case "proportional odds":
            changes = {"family": "nominal"} | ({"monotonic": None} if monotonic else {})
        case "interaction":
            changes = {"add_terms": [tuple(names) if ":" in "".join(names) else ":".join(names)]}
            if set(names).intersection(monotonic):
                changes["monotonic"] = [name for name in monotonic if name not in names]
        case "curvature" if node.schema.variables[check.parents[0]].latent:
            way = "" if node.response.discrete else f", transform this column, or {_CUT}"
            return Advice(f"A latent parent takes no curve. Give it ordered levels{way}.")
        case "curvature":
            changes = {"smooth": names}
        case _:
            changes = _with_column(node, check.column)
    return _use(node, changes)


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
        return _use(node, changes, f" That fits better, but no built-in family passes. {rest}")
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
        return f"If it has an upper limit, give that as Node(trials=...), or else {_CUT}."
    return f"Add the parent that is left out, {mixture}, or {_CUT}."
