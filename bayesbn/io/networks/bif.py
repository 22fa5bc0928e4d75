"""Reading the Bayesian Interchange Format."""

import re
from typing import Any

from lark import Token, Tree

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
from bayesbn.parsing import parse
from bayesbn.spec.labels import tidy

_WORD = r'"[^"\n]*"|(?:[^\s,;|(){}\[\]"\/]|\/(?![\/*]))+'
_COMMENT = r"\/\/[^\n]*|\/\*[\s\S]*?\*\/"
# A row's labels are one token and its numbers another, which keeps large tables quick.
_GRAMMAR = rf"""
start: (network | variable | probability)*
network: "network"i WORD* "{{" _PROPERTY* "}}"
variable: "variable"i WORD "{{" _PROPERTY* "type"i WORD _states? ";" _PROPERTY* "}}"
_states: "[" WORD "]" "{{" words "}}"
probability: "probability"i "(" WORD ("|" | ",")? words ")" "{{" (entry | _PROPERTY)* "}}"
entry: KEY NUMBERS ";"
words: (WORD ","?)*

KEY: /table|default|\((?:[\s,]|{_COMMENT}|{_WORD})*+\)/i
NUMBERS: /[-+.\d](?:[-+.\deE,\s]+|{_COMMENT})*/
WORD: /{_WORD}/
_PROPERTY.2: /property\b(?:"[^"]*"|[^;"])*;/i
%ignore /\s+|{_COMMENT}/
"""
_COMMENTS, _LABELS = re.compile(_COMMENT), re.compile(f"{_COMMENT}|({_WORD})")
_LAYOUTS = {"table": Layout.OWN_STATE_SLOWEST, "default": Layout.DEFAULT_ROW}


def parse_bif(text: str) -> Parsed:
    """Read the text of a BIF file."""
    blocks = parse(text, _GRAMMAR, "BIF", FileError)
    return to_model(
        [_node(*block.children) for block in blocks if block.data == "variable"],
        [_table(*block.children) for block in blocks if block.data == "probability"],
    )


def _text(word: Any) -> str:
    return tidy(word.strip('"'))


def _words(words: Tree) -> list[str]:
    return list(map(_text, words.children))


def _node(name: Any, kind: Token, count: str = "0", states: Tree | None = None) -> NodeDeclaration:
    if kind.lower() != "discrete":
        raise unsupported(name.line, _text(name), str(kind))
    labels = _words(states) if states else []
    if count != str(len(labels)):
        raise FileError(
            f"Line {name.line}: variable {_text(name)!r} announces {count} states but lists "
            f"{len(labels)}. A label with a space needs quotes."
        )
    return NodeDeclaration(name.line, _text(name), labels)


def _table(name: Any, parents: Tree, *entries: Tree) -> TableDeclaration:
    rows = [_entry(*entry.children) for entry in entries]
    return TableDeclaration(name.line, _text(name), _words(parents), rows)


def _entry(key: Any, numbers: Any) -> Entry:
    place = _LAYOUTS.get(key.lower()) or [_text(word) for word in _LABELS.findall(key) if word]
    return Entry(numbers.line, place, _COMMENTS.sub(" ", numbers))
