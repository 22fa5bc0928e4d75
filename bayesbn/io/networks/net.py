"""Reading Hugin's NET language."""

import re
from itertools import pairwise
from typing import Any, NamedTuple

from lark import Tree

from bayesbn.errors import FileError, listing
from bayesbn.io.networks.declarations import (
    Entry,
    Layout,
    NodeDeclaration,
    Parsed,
    TableDeclaration,
    to_model,
    unsupported,
)
from bayesbn.parsing import parse

# An attribute's value is one token, which keeps large tables quick and passes over expressions.
_GRAMMAR = r"""
start: block*
block: WORD+ LINKS? "{" (attribute | block)* "}"
attribute: WORD "=" VALUE ";"

WORD: /[^\s%"(){}=;|]+/
LINKS: /\((?:[^()%]|%[^\n]*+)*+\)/
VALUE: /(?![\s%])(?:[^;"%{}]++|"(?:[^"\\]|\\[\s\S])*+"|%[^\n]*+)++/
%ignore /\s+|%[^\n]*/
"""
_COMMENT = re.compile(r"%[^\n]*")
_ITEM = re.compile(r'"((?:[^"\\]|\\.)*)"|%[^\n]*|([()]|[^\s,"%()]+)', re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\])')


class _Block(NamedTuple):
    line: int
    kind: str
    name: str
    links: str
    attributes: dict[str, Any]
    blocks: list[Tree]


def parse_net(text: str) -> Parsed:
    """Read the text of a NET file, whose network may be wrapped in a class."""
    blocks = list(map(_block, parse(text, _GRAMMAR, "NET", FileError)))
    classes = [block for block in blocks if block.kind == "class"]
    if classes and len(blocks) > 1:
        raise FileError(
            f"The file holds more than one network: see class {listing(c.name for c in classes)}. "
            "In Hugin, save the one that you want as a flat NET file."
        )
    if classes:
        blocks = list(map(_block, classes[0].blocks))
    nodes = [_node(block) for block in blocks if block.kind not in ("net", "potential")]
    return to_model(nodes, [_table(block) for block in blocks if block.kind == "potential"])


def _block(tree: Any) -> _Block:
    head = [child for child in tree.children if not isinstance(child, Tree)]
    body: list[Any] = tree.children[len(head) :]
    links = head.pop() if head[-1].type == "LINKS" else ""
    # An instance is headed "instance name : class", and a node "discrete node name".
    *kind, name = " ".join(head).partition(":")[0].split() or [""]
    attributes: dict[str, Any] = {}
    for key, value in (child.children for child in body if child.data == "attribute"):
        if key in attributes and key in ("states", "data"):
            raise FileError(f"Line {key.line}: {key} is given twice.")
        attributes[key] = value
    inner = [child for child in body if child.data == "block"]
    return _Block(head[0].line, (" ".join(kind) or name).lower(), name, links, attributes, inner)


def _list(block: _Block, key: str) -> list[str]:
    if (value := block.attributes.get(key)) is None:
        return []
    items = [match for match in _ITEM.finditer(value) if match.lastindex]
    brackets = [(i, match[2]) for i, match in enumerate(items) if match[2] in ("(", ")")]
    if brackets != [(0, "("), (len(items) - 1, ")")]:
        raise FileError(
            f'Line {value.line}: node {block.name!r} needs a list such as {key} = ("a" "b");'
        )
    return [match[2] or _ESCAPE.sub(r"\1", match[1]) for match in items[1:-1]]


def _node(block: _Block) -> NodeDeclaration:
    if block.kind not in ("node", "discrete node"):
        raise unsupported(block.line, block.name, block.kind)
    labels, values = _list(block, "states"), _list(block, "state_values")
    # Hugin leaves the labels empty where the states are numbers, intervals or truth values.
    subtype = block.attributes.get("subtype", "")
    if subtype.startswith("interval"):
        values = [f"{low} - {high}" for low, high in pairwise(values)]
    elif subtype.startswith("boolean"):
        values = ["false", "true"]
    if labels and len(values) != len(labels):
        values = list(map(str, range(len(labels))))
    states = [labels[i].strip() or value for i, value in enumerate(values)] if labels else values
    return NodeDeclaration(block.line, block.name, states)


def _table(block: _Block) -> TableDeclaration:
    children, _, parents = _COMMENT.sub("", block.links)[1:-1].replace(",", " ").partition("|")
    name, data = children.strip(), block.attributes.get("data")
    if len(name.split()) != 1:
        raise FileError(
            f"Line {block.line}: a potential must be of one node, as in (child | parents), "
            f"not of {name!r}."
        )
    if data is None and "model_data" in block.attributes:
        way_out = "In Hugin, generate its table and save the file again."
        raise unsupported(block.line, name, "expression", way_out)
    entries = []
    if data is not None:
        numbers = _COMMENT.sub("", data).replace("(", " ").replace(")", " ")
        entries.append(Entry(data.line, Layout.OWN_STATE_FASTEST, numbers))
    return TableDeclaration(block.line, name, parents.split(), entries)
