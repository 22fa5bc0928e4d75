"""Writing tables in the Bayesian Interchange Format, and in its XML form."""

import re
from collections.abc import Sequence
from itertools import product

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.deferred import etree
from bayesbn.errors import FileError, ModelError
from bayesbn.files import PathLike, write_bytes
from bayesbn.io.networks.elements import XML_SPACE, Element
from bayesbn.io.networks.formats import format_by_name

_BARE = re.compile(r'(?:(?!//|/\*)[^\s,;|(){}\[\]"])+')


def write_bif(path: PathLike, schema: Schema, tables: Sequence[Array]) -> None:
    """Write each node's (parents' combination, state) table, as XMLBIF if the suffix says so."""
    if _promised(path) == "XMLBIF":
        write_xmlbif(path, schema, tables)
        return
    names = [_word(v.name, v.name) for v in schema.variables]
    states = [[_word(state, v.name) for state in v.states] for v in schema.variables]
    lines = ["network unknown {", "}"]
    for name, own in zip(names, states, strict=True):
        lines += [
            f"variable {name} {{",
            f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};",
            "}",
        ]
    for name, parents, table in zip(names, schema.parents, tables, strict=True):
        given = " | " * bool(parents) + ", ".join(names[parent] for parent in parents)
        lines.append(f"probability ( {name}{given} ) {{")
        for key, row in zip(product(*(states[p] for p in parents)), table.tolist(), strict=True):
            start = f"({', '.join(key)})" if parents else "table"
            lines.append(f"  {start} {', '.join(map(repr, row))};")
        lines.append("}")
    write_bytes(path, "\n".join([*lines, ""]).encode())


def write_xmlbif(path: PathLike, schema: Schema, tables: Sequence[Array]) -> None:
    """Write each node's (parents' combination, state) table as XMLBIF 0.3, in double precision."""
    _promised(path)
    root = etree.Element("BIF", VERSION="0.3")
    network = etree.SubElement(root, "NETWORK")
    etree.SubElement(network, "NAME").text = "unknown"
    for variable in schema.variables:
        element = etree.SubElement(network, "VARIABLE", TYPE="nature")
        _add_labels(element, "NAME", [variable.name], variable.name)
        _add_labels(element, "OUTCOME", variable.states, variable.name)
    for (name, parents), table in zip(schema.network.parents.items(), tables, strict=True):
        element = etree.SubElement(network, "DEFINITION")
        _add_labels(element, "FOR", [name], name)
        _add_labels(element, "GIVEN", parents, name)
        rows = "".join(f"\n        {' '.join(map(repr, row))}" for row in table.tolist())
        etree.SubElement(element, "TABLE").text = f"{rows}\n      "
    text = etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)
    write_bytes(path, text)


def _promised(path: PathLike) -> str | None:
    """Give the format that other programs will expect from the file's name."""
    promised = format_by_name(path)
    if promised not in (None, "BIF", "XMLBIF"):
        raise FileError(
            f"Cannot write {path}: its suffix stands for {promised}, and only BIF and XMLBIF can "
            "be written. End the name in .bif or .xml."
        )
    return promised


def _word(label: object, node: str) -> str:
    if not _BARE.fullmatch(text := str(label)):
        raise ModelError(
            f"BIF cannot hold the label {text!r} of node {node!r}: other programs would misread "
            'spaces, comment marks or any of , ; | ( ) { } [ ] ". Use to_xmlbif(), which keeps it.'
        )
    return text


def _add_labels(parent: Element, tag: str, labels: Sequence[object], node: str) -> None:
    for text in map(str, labels):
        element = etree.SubElement(parent, tag)
        if text != text.strip():
            element.set(XML_SPACE, "preserve")
        try:
            element.text = text
        except ValueError:
            raise ModelError(
                f"XML cannot hold the control character in the label {text!r} of node {node!r}. "
                "Rename it, or use save()."
            ) from None
