"""Graphs as dagitty and DOT text, adjacency matrices and edge lists."""

import contextlib

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesbn as bbn

DAGITTY = """dag {
bb="-1.5,0,1,1"
"blood pressure" [outcome,pos="0.2,-0.1"]
U [latent]
edge [pos="0.9,0.1"]
U -> { dose.1 größe }
dose.1 -> größe -> "blood pressure" <- U [pos="0.4,0.2"]
}"""
DOT = """/* x -> y */ strict DiGraph "a { title" {
# 1 "made by cpp"
  graph [rankdir=LR] NODE [shape=box; label=<<b>x -- y</b>>] edge [color="a]b"][weight=2]
  "edge"; // p -> q
  subgraph cluster_0 { label = "not a node"; {rank=same; "dose" + ".1"; größe} }
  U:port:n -> "dose.1", größe:s
  dose.1 -> größe -> subgraph { "blood \\
pressure" } [label="u -- v"]; U -> "blood pressure"; U -> größe
}"""
MODEL = "[U][edge][dose.1|U][größe|U:dose.1][blood pressure|größe:U]"
MATRIX = pd.DataFrame([[0, 1, 1], [0, 0, 0], [0, 0, 0]], list("abc"), list("abc"))


def shape(graph):
    network = graph if isinstance(graph, bbn.Network) else bbn.Network(graph)
    return set(network.names), set(network.arcs)


@pytest.mark.parametrize("text", [DAGITTY, DOT])
def test_text_gives_its_graph_wherever_one_is_taken(text, tmp_path):
    path = tmp_path / "model.toml"
    path.write_text(tomli_w.dumps({"graph": text}), "utf-8")
    for graph in (text, "\ufeff" + text.replace("\n", "\r\n"), bbn.Network.from_toml(path)):
        assert shape(graph) == shape(MODEL)
    assert bbn.shd(text, MODEL) == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dag{a->b<-c d}", "[a][b|a:c][c][d]"),
        ("a -> b; c <- a", "[a][b|a][c|a]"),
        ("mag -> dag -> graphs", "[mag][dag|mag][graphs|dag]"),
        ("dag { {a, b} -> {c -> d} }", "[a][b][c|a:b][d|c:a:b]"),
        ("dag { a {b c} -> d }", "[a][b][c][d|b:c]"),
        ("pdag g { Node [exposure] subgraphs -> 1 }", "[Node][subgraphs][1|subgraphs]"),
        ("digraph { a -> b, c -> d }", "[a][b|a][c|a][d|b:c]"),
        ("digraph { subgraph s {a} subgraph s {b} -> c }", "[a][b][c|a:b]"),
        ('digraph { -1.5 -> <x y> -> "5\\" pipe" }', '[-1.5][x y|-1.5][5" pipe|x y]'),
        ('digraph { "node" [shape=box]; "a // b" -> ≥65 }', "[node][a // b][≥65|a // b]"),
        (" [a->b][{c}|a->b]", "[a->b][{c}|a->b]"),
    ],
)
def test_corners_of_the_languages(text, expected):
    assert bbn.Network(text) == bbn.Network(expected)


def test_names_that_look_the_same_are_one_node():
    edges = pd.DataFrame({"from": ["a", "cafe\u0301"], "to": ["caf\u00e9", "b"]})
    for graph in (edges, "dag { a -> caf\u00e9; cafe\u0301 -> b }"):
        assert bbn.Network(graph) == bbn.Network("[a][café|a][b|café]")


def test_dot_that_networkx_writes():
    graph = nx.relabel_nodes(nx.gn_graph(30, seed=0), lambda node: f"größe {node}")
    graph.add_node("alone")
    assert shape(nx.nx_pydot.to_pydot(graph).to_string()) == (set(graph), set(graph.edges))


@pytest.mark.parametrize(
    "graph",
    [
        MATRIX,
        MATRIX.astype(bool).iloc[[2, 0, 1], ::-1],
        MATRIX.astype(float),
        MATRIX.astype("boolean"),
        MATRIX.astype(str),
        pd.DataFrame({"from": ["a", "a", "a"], "to": ["b", " c", "b"]}),
        pd.DataFrame({"weight": [0.1, None], "Target": ["b", "c"], "Source": ["a", "a"]}),
        pd.DataFrame({"child": ["b", "c"], "parent": ["a", "a"]}, dtype="category"),
    ],
)
def test_table_is_matched_by_label(graph):
    assert shape(graph) == shape("[a][b|a][c|a]")
    assert bbn.shd(graph, "[a][b|a][c|a]") == 0


def test_matrix_keeps_a_lone_node_and_any_name():
    names = ["to", "from", "alone"]
    matrix = pd.DataFrame([[0, 1, 0], [0, 0, 0], [0, 0, 0]], names, names)
    assert bbn.Network(matrix) == bbn.Network("[to][from|to][alone]")


@pytest.mark.parametrize(
    "text",
    [
        'graph = ["a", {to = "b", from = "a"}, {from = "a", to = "c", note = 1}]',
        '[graph]\nparent = ["a", "a"]\nchild = ["b", "c"]',
        'graph = [["", "c", "b", "a"], ["a", 1, 1, 0], ["b", 0, 0, 0], ["c", 0, 0, 0]]',
    ],
)
def test_tables_in_a_model_file(text, tmp_path):
    (tmp_path / "model.toml").write_text(text)
    assert bbn.Network.from_toml(tmp_path / "model.toml") == bbn.Network("[a][b|a][c|a]")


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("dag {\n a -> b <-> c }", "Line 2: the edge b <-> c .* latent"),
        ("dag { a -- {b c} }", "the edge a -- b"),
        ("digraph { a -- b }", "the edge a -- b"),
        ("pag { a @-> b }", "the edge a @-> b"),
        ("graph { a -- b }", "undirected"),
        ("strict graph g { a }", "undirected"),
        ("diagraph g { a -> b }", "must begin with"),
        ("dag { a -> b, c -> d }", "comma between 'b', 'c'"),
        ("dag { a:b -> c }", "'a:b' needs double quotes"),
        ("dag { x-ray -> b }", "not valid dagitty or DOT at line 1"),
        ("dag { x-1 -> b }", "not valid"),
        ("dag { a → b }", "not valid"),
        ("dag { “a b” -> c }", "not valid"),
        ("dag {\n a -> b", "line 2.* ends too soon"),
        ("digraph { a } digraph { b }", "not valid"),
        ("dag { a -> b -> a }", "cycle"),
        ("dag { }", "no nodes"),
        pytest.param("dag" + "{" * 5000 + "}" * 5000, "nested too deeply", id="deep"),
        (MATRIX * 0.7, "holds 0.7 for 'a' -> 'b'"),
        (MATRIX.where(MATRIX > 0), "holds nan for 'a' -> 'a'"),
        (MATRIX.astype("Int64").where(MATRIX > 0), "holds <NA> for 'a' -> 'a'"),
        (MATRIX + MATRIX.T, "cycle"),
        (MATRIX + np.eye(3), "cycle"),
        (MATRIX.iloc[:2], "only one side has 'c'"),
        (MATRIX.iloc[[0, 1, 2, 2]], "'c' twice"),
        (MATRIX.reset_index(), "index_col=0"),
        (pd.DataFrame(np.eye(2)), "needs names"),
        (pd.DataFrame({"x": ["a"], "y": ["b"]}), "from/to.* headers are 'x', 'y'"),
        (pd.DataFrame([list("abba")], columns=["from", "to", "parent", "child"]), "just one pair"),
        (pd.DataFrame({"from": ["a", "b"], "to": ["b", None]}), "Row 1 .* lacks an end"),
        (bbn.cpdag("[a][b|a]").to_frame(), "edge a -- b"),
        ([{"a": 1, "b": 2}], "headers are 'a', 'b'"),
        ([{"a", "b"}], "must be a .parent, child. pair"),
    ],
)
def test_bad_graph_names_the_cause(graph, message):
    with pytest.raises(bbn.ModelError, match=message):
        bbn.Network(graph)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'{}[],;:="<>+ab ', "->", "<-", "subgraph ", "node"]), max_size=9))
def test_any_text_gives_a_graph_or_our_error(pieces):
    for heading in ("dag {", "digraph {", "a ->"):
        with contextlib.suppress(bbn.ModelError):
            network = bbn.Network(heading + "".join(pieces) + "}" * ("{" in heading))
            assert nx.is_directed_acyclic_graph(network.graph)
