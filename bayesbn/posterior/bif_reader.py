"""Reading the Bayesian Interchange Format."""

import math
import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from lark import Lark, Token, Transformer, UnexpectedInput

from bayesbn import limits
from bayesbn.arrays import Array
from bayesbn.data.schema import Schema, Variable
from bayesbn.errors import BayesBNError, FileError, LimitError, listing, suggestion
from bayesbn.files import PathLike, decode, read_bytes
from bayesbn.integration.cases import Structure
from bayesbn.integration.joint import Joint
from bayesbn.posterior.known import from_table
from bayesbn.posterior.model import Model
from bayesbn.spec.labels import tidy
from bayesbn.spec.network import Network

# A row of numbers is one token, which keeps tables of a million entries quick.
_GRAMMAR = r"""
start: (network | variable | probability)*
network: "network"i WORD* "{" _PROPERTY* "}"
variable: "variable"i WORD "{" _PROPERTY* "type"i "discrete"i "[" WORD "]" states _PROPERTY* "}"
states: "{" words "}" ";"
probability: "probability"i "(" WORD ("|" | ",")? words ")" "{" (entry | _PROPERTY)* "}"
entry: "(" words ")" NUMBERS ";" | KIND NUMBERS ";"
words: (WORD ","?)*

KIND: "table"i | "default"i
NUMBERS: /[-+.\d](?:[-+.\deE,\s]+|\/\/[^\n]*|\/\*[\s\S]*?\*\/)*/
WORD: /"[^"\n]*"|(?:[^\s,;|(){}\[\]"\/]|\/(?![\/*]))+/
_PROPERTY.2: /property\b(?:"[^"]*"|[^;"])*;/i
%ignore /\s+|\/\/[^\n]*|\/\*[\s\S]*?\*\//
"""
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


@dataclass
class _Declarations:
    states: dict[str, list[str]] = field(default_factory=dict)
    blocks: dict[str, tuple[int, list[str], list[Any]]] = field(default_factory=dict)


def _text(token: Token) -> str:
    return tidy(token.strip('"'))


class _Collect(Transformer):
    def words(self, tokens: list[Token]) -> list[str]:
        return list(map(_text, tokens))

    def entry(self, items: list[Any]) -> tuple[Any, Token]:
        return items[0].lower() if isinstance(items[0], str) else items[0], items[1]


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Collect())


def read_bif(path: PathLike) -> Model:
    """Read a discrete network and its tables from a BIF file, which may be gzipped.

    Parameters
    ----------
    path
        The file. Rows are matched by label, and rescaled if rounding keeps them from summing to 1.

    Returns
    -------
    Model
        The known parameters, as one chain of one draw. Its ``network`` is nominal and
        saturated, with all states declared.
    """
    raw = read_bytes(path)
    try:
        return parse_bif(decode(raw, path))
    except BayesBNError as error:
        raise type(error)(f"{path}: {error}") from None


def parse_bif(text: str) -> Model:
    """Read the text of a BIF file."""
    try:
        found = _declarations(_parser().parse(text).children)
    except UnexpectedInput as error:
        lines = text.split("\n")
        line = error.line if 0 < error.line <= len(lines) else len(lines)
        raise FileError(
            f"This is not valid BIF at line {line}: {lines[line - 1].strip()[:60]!r}."
        ) from None
    for name in found.states.keys() - found.blocks.keys():
        raise FileError(f"Variable {name!r} has no probability block.")
    arcs = [(parent, name) for name in found.states for parent in found.blocks[name][1]]
    network = Network([*found.states, *arcs], nominal=found.states, interactions="saturated")
    variables = tuple(Variable(name, "nominal", tuple(s)) for name, s in found.states.items())
    schema = Schema(network, variables)
    tables = tuple(
        from_table(schema, node, _table(name, found), f"Line {found.blocks[name][0]}: ")
        for node, name in enumerate(found.states)
    )
    return Model(schema, Joint(Structure.of(schema), tables, 1))


def _declarations(blocks: list[Any]) -> _Declarations:
    found = _Declarations()
    for name, count, states in (block.children for block in blocks if block.data == "variable"):
        labels = states.children[0]
        if _text(name) in found.states:
            raise FileError(f"Line {name.line}: variable {_text(name)!r} is declared twice.")
        if count != str(len(labels)):
            raise FileError(
                f"Line {name.line}: variable {_text(name)!r} announces {count} states but lists "
                f"{len(labels)}. A label with a space needs quotes."
            )
        found.states[_text(name)] = labels
    for name, parents, *entries in (b.children for b in blocks if b.data == "probability"):
        for node in (_text(name), *parents):
            if node not in found.states:
                raise FileError(
                    f"Line {name.line}: there is no variable {node!r}. "
                    f"{suggestion(node, found.states)}"
                )
        if _text(name) in found.blocks or len(set(parents)) < len(parents):
            raise FileError(f"Line {name.line}: {_text(name)!r} has two tables, or a parent twice.")
        found.blocks[_text(name)] = name.line, parents, entries
    return found


def _table(name: str, found: _Declarations) -> Array:
    line, parents, entries = found.blocks[name]
    codes = [{state: i for i, state in enumerate(found.states[parent])} for parent in parents]
    shape = [*map(len, codes), len(found.states[name])]
    if math.prod(shape) > limits.CELLS or len(shape) > 32:
        raise LimitError(f"Line {line}: the table of {name!r} has over {limits.CELLS:,} entries.")
    table, default = np.full(shape, np.nan), None
    for key, token in entries:
        where = f"Line {token.line}: node {name!r}"
        numbers = _numbers(token, table.size if key == "table" else shape[-1], where)
        if key == "default":
            default = numbers
            continue
        at: Any = ...
        if key == "table":
            # The node's own state changes slowest, and the last parent's fastest.
            numbers = np.moveaxis(numbers.reshape(shape[-1], *shape[:-1]), 0, -1)
        elif len(key) != len(codes) or any(s not in c for s, c in zip(key, codes, strict=True)):
            raise FileError(
                f"{where} has a row ({listing(key)}), not states of ({listing(parents)})."
            )
        else:
            at = tuple(c[s] for s, c in zip(key, codes, strict=True))
        if not np.isnan(table[at]).all():
            raise FileError(f"{where} is given probabilities twice for the same parents' states.")
        table[at] = numbers
    uncovered = np.isnan(table[..., 0])
    if default is not None:
        table[uncovered] = default
    elif uncovered.any():
        states = [
            found.states[p][i] for p, i in zip(parents, np.argwhere(uncovered)[0], strict=True)
        ]
        raise FileError(f"Line {line}: node {name!r} has no row for ({listing(states)}).")
    return table


def _numbers(token: Token, count: int, where: str) -> Array:
    words = _COMMENT.sub(" ", token).replace(",", " ").split()
    try:
        numbers = np.array(words, float)
    except ValueError:
        raise FileError(
            f"{where} has something that is not a number in {listing(words)}."
        ) from None
    if len(numbers) != count or not (np.abs(numbers) < 1e6).all():
        raise FileError(f"{where} needs {count} probabilities here, but has {listing(words, 6)}.")
    return numbers
