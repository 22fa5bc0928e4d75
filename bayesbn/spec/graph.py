"""Graphs in the forms that users write them."""

import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

import pandas as pd

from bayesbn.deferred import nx
from bayesbn.errors import ModelError, suggestion
from bayesbn.spec.graph_tables import from_columns, from_frame, from_rows

type Parents = dict[str, tuple[str, ...]]
type GraphLike = str | nx.DiGraph | pd.DataFrame | Iterable[str | Iterable[str]]

_BRACKET = re.compile(r"\s*\[([^\[\]|]*)(?:\|([^\[\]|]*))?\]\s*")
_DAGITTY_OR_DOT = re.compile(r"(?!\s*\[).*?(?:\{|->|<-|--)", re.DOTALL)


def parse_graph(graph: GraphLike) -> Parents:
    """Give each node's parents, with nodes and parents in the order written."""
    parents = _parents(graph)
    if not parents:
        raise ModelError("The graph has no nodes.")
    if len(parents_first(parents)) < len(parents):
        cycle = [tail for tail, _ in nx.find_cycle(to_digraph(parents))]
        path = " -> ".join(map(repr, [*cycle, cycle[0]]))
        raise ModelError(f"The graph has a cycle: {path}. Remove or reverse one of these arcs.")
    return parents


def parents_first(parents: Mapping[str, Iterable[str]]) -> list[str]:
    """Sort nodes after their parents, and otherwise by name. Any in or below a cycle drop out."""
    sorter, ready, order = TopologicalSorter(parents), list[str](), []
    with suppress(CycleError):
        sorter.prepare()
    while ready := sorted([*ready, *sorter.get_ready()]):
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order


def to_digraph(parents: Mapping[str, tuple[str, ...]]) -> "nx.DiGraph":
    """Build the networkx form."""
    graph = nx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from((parent, child) for child in parents for parent in parents[child])
    return graph


def to_plain(parents: Mapping[str, tuple[str, ...]]) -> str | list[str | list[str]]:
    """Write a model string or, where a name would break one, a list of nodes and arcs."""
    if any(re.search(r"[\[\]|:]", name) or name != name.strip() for name in parents):
        return [*parents, *([parent, child] for child in parents for parent in parents[child])]
    return "".join(
        f"[{child}|{':'.join(above)}]" if above else f"[{child}]"
        for child, above in parents.items()
    )


def _parents(graph: GraphLike) -> Parents:
    if isinstance(graph, str):
        if not _DAGITTY_OR_DOT.match(graph):
            return _from_string(graph)
        from bayesbn.spec.graph_text import from_text

        return _from_arcs(from_text(graph))
    if isinstance(graph, nx.Graph):
        if not graph.is_directed():
            raise ModelError("The graph must be directed. Use a networkx.DiGraph.")
        return {_name(node): tuple(graph.pred[node]) for node in graph}
    if isinstance(graph, pd.DataFrame):
        return _from_arcs(from_frame(graph))
    if isinstance(graph, Mapping) and (arcs := from_columns(graph)) is not None:
        return _from_arcs(arcs)
    if isinstance(graph, Iterable) and not isinstance(graph, Mapping):
        return _from_arcs(from_rows(list(graph)))
    raise ModelError(
        "The graph must be a model string such as '[a][b|a]', dagitty or DOT text, a list of "
        "(parent, child) arcs, an edge list, an adjacency matrix or a networkx.DiGraph, "
        f"not {graph!r}."
    )


def _name(node: object) -> str:
    if not isinstance(node, str) or not node.strip() or "\0" in node:
        raise ModelError(f"A node's name must be text that is not blank, not {node!r}.")
    return str(node)


def _from_string(text: str) -> Parents:
    parents: Parents = {}
    position = 0
    while position < len(text.rstrip()):
        match = _BRACKET.match(text, position)
        if match is None:
            raise ModelError(
                f"Cannot read the model string from character {position + 1}: "
                f"{text[position : position + 30]!r}. Write each node as [child|parent:parent], "
                "or give the text of a dagitty or DOT graph. If a name holds a bracket, a bar or "
                "a colon, give a list of (parent, child) pairs."
            )
        child = _name(match[1].strip())
        above = () if match[2] is None else tuple(_name(p.strip()) for p in match[2].split(":"))
        if child in parents:
            raise ModelError(f"The model string lists node {child!r} twice. Give it one bracket.")
        if len(set(above)) < len(above):
            raise ModelError(f"The model string lists a parent of {child!r} twice.")
        parents[child], position = above, match.end()
    for child, above in parents.items():
        for parent in above:
            if parent not in parents:
                raise ModelError(
                    f"{parent!r} is a parent of {child!r} but has no bracket of its own. "
                    f"Add [{parent}], or separate parents with ':'. {suggestion(parent, parents)}"
                )
    return parents


def _from_arcs(arcs: Iterable[str | Iterable[str]]) -> Parents:
    parents: dict[str, dict[str, None]] = {}
    for arc in arcs:
        if isinstance(arc, str):
            parents.setdefault(_name(arc), {})
            continue
        ends = tuple(arc) if isinstance(arc, Iterable) and not isinstance(arc, Set) else ()
        if len(ends) != 2:
            raise ModelError(f"An arc must be a (parent, child) pair, not {arc!r}.")
        parents.setdefault(_name(ends[0]), {})
        parents.setdefault(_name(ends[1]), {})[str(ends[0])] = None
    return {child: tuple(above) for child, above in parents.items()}
