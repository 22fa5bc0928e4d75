"""Reading GeNIe's XDSL."""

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

_TABLES = {
    "cpt": ("probabilities", Layout.OWN_STATE_FASTEST),
    "deterministic": ("resultingstates", Layout.RESULTING_STATES),
}


def parse_xdsl(root: Element) -> Parsed:
    """Read a ``<smile>`` element."""
    elements = list(only(root, "nodes"))
    nodes, tables = list(map(_node, elements)), list(map(_table, elements))
    for temporal in root.findall("dynamic/*"):
        raise unsupported(temporal.sourceline, temporal.get("id", ""), "dynamic", "Unroll it.")
    # pyAgrum reverses the parents both in reading and in writing. So its file is in GeNIe's order
    # if the network came from GeNIe, and otherwise not, and nothing shows which.
    if any("agrum" in genie.get("app", "").lower() for genie in root.iter("genie")):
        for table in tables:
            if len(table.parents) > 1:
                raise FileError(
                    f"pyAgrum wrote this XDSL, and may have laid out the table of {table.name!r} "
                    "with its parents reversed. Save the network from pyAgrum as .bifxml."
                )
    return to_model(nodes, tables)


def _node(element: Element) -> NodeDeclaration:
    line, name = element.sourceline, element.get("id", "")
    if element.tag not in _TABLES:
        way_out = "In GeNIe, change its type to a general chance node." * ("noisy" in element.tag)
        raise unsupported(line, name, element.tag, way_out)
    return NodeDeclaration(line, name, [state.get("id", "") for state in element.findall("state")])


def _table(element: Element) -> TableDeclaration:
    tag, layout = _TABLES[element.tag]
    return TableDeclaration(
        element.sourceline,
        element.get("id", ""),
        " ".join(map(text_of, element.findall("parents"))).split(),
        [Entry(table.sourceline, layout, text_of(table)) for table in element.findall(tag)],
    )
