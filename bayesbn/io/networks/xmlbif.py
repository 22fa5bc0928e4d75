"""Reading XMLBIF 0.3."""

from bayesbn.errors import FileError
from bayesbn.io.networks.declarations import (
    Entry,
    Layout,
    NodeDeclaration,
    Parsed,
    TableDeclaration,
    to_model,
    unsupported,
)
from bayesbn.io.networks.elements import Element, only, text_of


def parse_xmlbif(root: Element) -> Parsed:
    """Read a ``<BIF>`` element."""
    network = only(root, "network")
    if network.find("probability") is not None:
        raise FileError(
            "This XMLBIF has <PROBABILITY> where version 0.3 has <DEFINITION>, and may order its "
            "tables differently. Save it as XMLBIF 0.3."
        )
    return to_model(
        map(_node, network.findall("variable")), map(_table, network.findall("definition"))
    )


def _node(variable: Element) -> NodeDeclaration:
    name, kind = text_of(only(variable, "name")), variable.get("type", "nature")
    if kind.lower() not in ("nature", "chance", "discrete"):
        raise unsupported(variable.sourceline, name, kind)
    states = list(map(text_of, variable.findall("outcome")))
    return NodeDeclaration(variable.sourceline, name, states)


def _table(definition: Element) -> TableDeclaration:
    return TableDeclaration(
        definition.sourceline,
        text_of(only(definition, "for")),
        list(map(text_of, definition.findall("given"))),
        [
            Entry(table.sourceline, Layout.OWN_STATE_FASTEST, text_of(table))
            for table in definition.findall("table")
        ],
    )
