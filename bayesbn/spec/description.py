"""A network in words."""

from itertools import islice
from textwrap import wrap
from typing import TYPE_CHECKING

from bayesbn.display import counted
from bayesbn.spec.missing import missing_to_plain

if TYPE_CHECKING:
    from bayesbn.spec.network import Network


def described(network: "Network") -> list[str]:
    """List the nodes, each followed by its start regressions."""
    sliced = network.sliced
    timings = {name: sliced.timing(name) for name in sliced.names if not sliced.timing(name).lag}
    return sorted(timings, key=lambda name: sliced.names.index(timings[name].source))


def describe(network: "Network", name: str) -> dict[str, str]:
    """Put one node's settings into words."""
    node = network.settings(name)
    family = network.family(name) or "to be read from the data (shown here as if nominal)"
    family += " (latent)" * (name in network.latent)
    level = f", one value for each {node.level}" * bool(node.level and network.groups)
    between = " < " if node.family == "ordinal" else ", "
    states = between.join(map(str, network.states(name) or ()))
    if name in network.given:
        role = f" ({network.role(name)})" * bool(network.role(name))
        unread = not (role or network.family(name) or network.states(name))
        role += ", of a kind to be read from the data (shown here as if nominal)" * unread
        return {
            "family": f"given{role}{level}",
            "states": states,
            "terms": "",
            "pooling": "",
            "priors": "",
        }
    family += f", the same as {node.same_as}" * bool(node.same_as)
    family += " (one sd for each combination)" * (node.variance == "by_parents")
    for setting in ("exposure", "trials", "event", "bounds"):
        if (value := getattr(node, setting)) is not None:
            family += f", {setting} {value}"
    family += f", spread in {', '.join(node.spread or ())}" * bool(node.spread)
    shapes: dict[tuple[str, ...], str]
    shapes = {(parent,): f"s({parent})" for parent in node.smooth or ()}
    shapes |= {(parent,): f"mo({parent})" for parent in node.monotonic or ()}
    terms = ["1", *(node.design.columns if node.design else ())]
    listed, added = list(islice(network.terms(name), 41)), network.added_terms(name)
    # Until the data say which parents are discrete, the default's interactions are not known.
    undecided = node.interactions == "discrete" and not all(
        network.is_numeric(parent) or network.states(parent) for parent in network.parents[name]
    )
    known = [term for term in listed if not undecided or len(term) == 1 or term in added]
    terms += [shapes.get(term, ":".join(term)) for term in known]
    terms += ["(interactions of those that are discrete)"] * (len(known) < len(listed))
    priors = [*network.priors_used(name).items(), *node.priors.terms.items()]
    return {
        "family": family + level,
        "states": states,
        "terms": " + ".join(terms[:41] + ["..."] * (len(terms) > 41)),
        "pooling": pooling_of(network, name),
        "priors": "; ".join(f"{slot} ~ {prior}" for slot, prior in priors),
    }


def pooling_of(network: "Network", name: str) -> str:
    """Say how a node is pooled, and what varies by each column."""
    node, several = network.settings(name), len(network.groups) > 1
    if node.pooling != "partial":
        return f"{node.pooling}{''.join(f' (by {column})' for column in node.groups) * several}"
    columns: dict[str, list[str]] = {}
    for column, random in node.groups.items():
        columns.setdefault(random, []).append(column)
    parts = (random + f" by {', '.join(own)}" * several for random, own in columns.items())
    return f"partial ({'; '.join(parts)})"


def heading(network: "Network") -> str:
    """Sum a network up in one line."""
    columns = (f"{c!r}{f' ({own.kind})' * bool(own.kind)}" for c, own in network.groups.items())
    grouped = f", grouped by {', '.join(columns)}" * bool(network.groups)
    written, n_lags = network.written, len(network.lags)
    arcs = f" and {counted(len(written.arcs), 'arc')}"
    if n_lags:
        arcs = f", {counted(len(written.arcs), 'arc')} and {counted(n_lags, 'lagged arc')}"
    steps = f", in sequences by {network.sequence!r}" * bool(network.sequence)
    steps += f", in order of {network.time!r}" * bool(network.time)
    return f"Network of {counted(len(written.names), 'node')}{arcs}{steps}{grouped}"


def outline(network: "Network") -> str:
    """Describe every node, as plain text."""
    lines = [heading(network)]
    if network.missing:
        lines.append(f"Codes for missing: {missing_to_plain(network.missing)}")
    for name in described(network):
        lines.append(name)
        for key, text in describe(network.sliced, name).items():
            for part in text.split("; ") if key == "priors" else [text]:
                lines += wrap(part, 100, initial_indent=f"  {key:9}", subsequent_indent=" " * 11)
                key = ""
    return "\n".join(lines)
