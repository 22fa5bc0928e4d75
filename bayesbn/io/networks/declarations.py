"""What a file declares, whatever its format, and the checks that make a model of it."""

import math
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array
from bayesbn.data.encode import declared_schema
from bayesbn.data.schema import Schema
from bayesbn.errors import FileError, LimitError, listing, suggestion
from bayesbn.inference.joint import Joint, from_table
from bayesbn.inference.structure import Structure
from bayesbn.spec.network import Network


class Layout(Enum):
    """How an entry's words fill a table. The last parent always changes faster than the first."""

    OWN_STATE_FASTEST = auto()
    OWN_STATE_SLOWEST = auto()
    RESULTING_STATES = auto()
    DEFAULT_ROW = auto()


class Entry(NamedTuple):
    """Part or all of a table: the row for some states of the parents, or as a layout says."""

    line: int
    key: Layout | Sequence[str]
    text: str


class NodeDeclaration(NamedTuple):
    """A node and its states."""

    line: int
    name: str
    states: Sequence[str]


class TableDeclaration(NamedTuple):
    """A node's parents and probabilities."""

    line: int
    name: str
    parents: Sequence[str]
    entries: Sequence[Entry]


type Parsed = tuple[Schema, Joint]
type _States = dict[str, Sequence[str]]


def unsupported(line: int, name: str, kind: str, way_out: str = "") -> FileError:
    """Make the error for a node that is not a table of probabilities."""
    return FileError(
        f"Line {line}: node {name!r} is of type {kind!r}, and only discrete chance nodes with "
        f"tables can be read. {way_out or 'Change it to one, or remove it.'}"
    )


def to_model(nodes: Iterable[NodeDeclaration], tables: Iterable[TableDeclaration]) -> Parsed:
    """Check that the declarations make a network, with one whole table for each node."""
    states: _States = {}
    for line, name, own in nodes:
        if name in states:
            raise FileError(f"Line {line}: variable {name!r} is declared twice.")
        states[name] = own
    by_node = _by_node(tables, states)
    arcs = [(parent, name) for name in states for parent in by_node[name].parents]
    network = Network([*states, *arcs], nominal=states, interactions="saturated")
    schema = declared_schema(network, None)
    conditionals = tuple(
        from_table(schema, node, _fill(by_node[name], states), f"Line {by_node[name].line}: ")
        for node, name in enumerate(states)
    )
    return schema, Joint(Structure.of(schema), conditionals, 1)


def _by_node(tables: Iterable[TableDeclaration], states: _States) -> dict[str, TableDeclaration]:
    by_node: dict[str, TableDeclaration] = {}
    for table in tables:
        line, name, parents, _ = table
        for node in (name, *parents):
            if node not in states:
                raise FileError(
                    f"Line {line}: there is no variable {node!r}. {suggestion(node, states)}"
                )
        if name in by_node or len(set(parents)) < len(parents):
            raise FileError(f"Line {line}: {name!r} has two tables, or a parent twice.")
        by_node[name] = table
    for name in states:
        if name not in by_node:
            raise FileError(f"Variable {name!r} has no table of probabilities.")
    return by_node


def _fill(declared: TableDeclaration, states: _States) -> Array:
    """Give the table with an axis for each parent, and last the node's own."""
    line, name, parents, entries = declared
    codes = [{state: i for i, state in enumerate(states[parent])} for parent in parents]
    shape = [*map(len, codes), len(states[name])]
    if math.prod(shape) > limits.CELLS or len(shape) > 32:
        raise LimitError(f"Line {line}: the table of {name!r} has over {limits.CELLS:,} entries.")
    if not entries:
        raise FileError(f"Line {line}: node {name!r} has no probabilities.")
    table, covered, default = np.empty(shape), np.zeros(shape[:-1], bool), None
    for entry in entries:
        where, key = f"Line {entry.line}: node {name!r}", entry.key
        values = _values(entry, shape, states[name], where)
        if key is Layout.DEFAULT_ROW:
            default = values
            continue
        at: Any = ...
        if not isinstance(key, Layout):
            if len(key) != len(codes) or any(s not in c for s, c in zip(key, codes, strict=True)):
                raise FileError(
                    f"{where} has a row ({listing(key)}), not states of ({listing(parents)})."
                )
            at = tuple(c[s] for s, c in zip(key, codes, strict=True))
        if covered[at].any():
            raise FileError(f"{where} is given probabilities twice for the same parents' states.")
        table[at], covered[at] = values, True
    if default is not None:
        table[~covered] = default
    elif not covered.all():
        row = [states[p][i] for p, i in zip(parents, np.argwhere(~covered)[0], strict=True)]
        raise FileError(f"Line {line}: node {name!r} has no row for ({listing(row)}).")
    return table


def _values(entry: Entry, shape: list[int], own: Sequence[str], where: str) -> Array:
    match entry.key:
        case Layout.OWN_STATE_FASTEST:
            return _numbers(entry.text, math.prod(shape), where).reshape(shape)
        case Layout.OWN_STATE_SLOWEST:
            numbers = _numbers(entry.text, math.prod(shape), where)
            return np.moveaxis(numbers.reshape(shape[-1], *shape[:-1]), 0, -1)
        case Layout.RESULTING_STATES:
            results, count = entry.text.split(), math.prod(shape[:-1])
            for result in sorted(set(results) - set(own)):
                raise FileError(f"{where} has no state {result!r}. {suggestion(result, own)}")
            if len(results) != count:
                raise FileError(f"{where} needs {count} resulting states, but has {len(results)}.")
            return (np.array(results)[:, None] == np.array(own)).reshape(shape)
    return _numbers(entry.text, shape[-1], where)


def _numbers(text: str, count: int, where: str) -> Array:
    words = text.replace(",", " ").split()
    try:
        numbers = np.array(words, float)
    except ValueError as error:
        word = str(error).partition(": ")[2][:40]
        raise FileError(f"{where} has {word}, which is not a number.") from None
    if len(numbers) != count or not (np.abs(numbers) < 1e6).all():
        raise FileError(
            f"{where} needs {count} probabilities here, but has {listing(words, 6) or 'none'}."
        )
    return numbers
