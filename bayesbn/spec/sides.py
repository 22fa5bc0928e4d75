"""What a node's settings say of its family, and the columns that they bring into the graph."""

from collections.abc import Mapping

from bayesbn.deferred import nx
from bayesbn.errors import ModelError, listing
from bayesbn.families.family import Family
from bayesbn.spec.graph import to_digraph
from bayesbn.spec.node import Node

type Parents = Mapping[str, tuple[str, ...]]

# The family of a node that has only the setting, and that of the column which the setting names.
IMPLIED = {"trials": "binomial", "event": "weibull", "bounds": "beta", "exposure": "poisson"}
OF_SIDE = {"exposure": "gamma", "trials": "negative_binomial", "event": "poisson"}


def with_sides(written: Parents, nodes: Mapping[str, Node]) -> dict[str, tuple[str, ...]]:
    """Make each exposure, trials or event column a parent of its node."""
    parents = dict(written)
    for name in (name for name in written if name in nodes):
        for setting, column in nodes[name].sides.items():
            above = parents.setdefault(column, ())
            if setting == "event" and above:
                raise ModelError(
                    f"{column!r} says whether {name!r} was seen, so it cannot have parents. Draw "
                    f"those arcs to {name!r}."
                )
            parents[name] = tuple(dict.fromkeys([*parents[name], column]))
            if column == name or (above and nx.has_path(to_digraph(parents), name, column)):
                raise ModelError(f"{column!r} depends on {name!r}, so it cannot be its {setting}.")
    for name in (name for name in written if name in nodes and nodes[name].event):
        event = nodes[name].event
        if others := [child for child in parents if event in parents[child] and child != name]:
            raise ModelError(
                f"{event!r} says whether {name!r} was seen, so it cannot also bear on "
                f"{listing(others)}. Give them a copy of the column."
            )
    return parents


def check_settings(name: str, node: Node, family: Family) -> None:
    """Refuse settings that a node's family has no use for."""
    rules = {
        "exposure": (family.counts and family.link == "log", "a count with a log link"),
        "trials": (family.trials, "a binomial node"),
        "spread": (not family.finite and family.auxiliaries, "a node with a scale or a shape"),
        "bounds": (family.support == "unit", "a beta node"),
        "event": (
            family.support == "positive" and family.log_survival,
            "a Weibull or lognormal node without extra zeros",
        ),
    }
    for setting, (suits, what) in rules.items():
        if getattr(node, setting) is not None and not suits:
            raise ModelError(f"{setting} is for {what}, and {name!r} is {family.name}.")
    if family.trials and node.trials is None:
        raise ModelError(
            f"{name!r} is {family.name}, so it needs Node(trials=...): a column or a number."
        )


def check_shape(setting: str, parent: str, kind: str | None, family: Family) -> None:
    """Refuse a curve or a spread in a parent with states, or a monotonic effect of no order."""
    ordered = kind != "latent" and "ordinal" in (kind, family.name)
    if not (ordered if setting == "monotonic" else not family.finite):
        wanted = "ordinal" if setting == "monotonic" else "continuous"
        way_out = " For a spread that differs between its states, use Node(variance='by_parents')."
        raise ModelError(
            f"{setting} is for observed {wanted} parents, and {parent!r} is {kind or family.name}."
            + way_out * (setting == "spread")
        )
