"""Declaring networks, and the design matrices that follow."""

import contextlib
import copy
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesbn as bbn
from bayesbn.arrays import all_codes
from bayesbn.data.encode import declared_schema
from bayesbn.model.regression import Regression

FOUR = list("pqrs")


def regression(network, name):
    schema = declared_schema(network, None)
    return Regression(schema, schema.node(name))


def rijmen(**node):
    states = {"a": FOUR, "b": FOUR}
    return bbn.Network(
        "[a][b][c|a:b]", nominal=states, ordinal={"c": [1, 2, 3]}, nodes={"c": node}, interactions=1
    )


def test_every_form_of_graph_gives_the_same_network(tmp_path):
    graph = nx.DiGraph()
    graph.add_nodes_from("abcd")
    graph.add_edges_from([("a", "c"), ("b", "c")])
    (tmp_path / "m.toml").write_text('graph = "[a] [b] [c|a:b] [d]"\n', encoding="utf-8-sig")
    expected = bbn.Network("[a][b][c|a:b][d]")
    assert expected.arcs == (("a", "c"), ("b", "c"))
    assert set(expected.graph) == set("abcd")
    assert bbn.Network(graph) == expected
    assert bbn.Network(["a", "b", ("a", "c"), ("b", "c"), "d"]) == expected
    assert bbn.Network.from_toml(tmp_path / "m.toml") == expected


def test_model_file_keeps_every_setting(tmp_path):
    network = bbn.Network(
        [("a:[1]", "y"), ("größe", "y"), ("k", "z"), ("a:[1]", "z"), "t"],
        nominal={"a:[1]": ["01", 1, "None"], "t": None},
        ordinal={"z": [False, True]},
        continuous={"größe": (170, 10), "y": None},
        latent={"k": 2},
        group="site",
        pooling="none",
        priors={"slopes": bbn.Normal(0.1, 1 / 3)},
        nodes={
            "y": bbn.Node(
                terms=["größe", ("a:[1]", "größe")],
                priors={"terms": {"größe": "normal(1, sigma=2)"}},
            ),
            "z": bbn.Node(design=np.eye(6)[:, :2], pooling="partial", random="correlated"),
        },
    )
    network.to_toml(tmp_path / "m.toml")
    for again in (bbn.Network.from_toml(tmp_path / "m.toml"), pickle.loads(pickle.dumps(network))):
        assert again == network == copy.deepcopy(network)
        assert again.nodes == network.nodes
        assert [type(state) for state in again.nominal["a:[1]"]] == [str, int, str]
        assert again.priors.slopes.sigma == 1 / 3


def test_network_is_immutable():
    network = bbn.Network("[a][b|a]")
    with pytest.raises(AttributeError, match="replace"):
        network.group = "g"
    network.graph.add_edge("b", "c")
    grouped = network.replace(group="g")
    assert (network.pooling, grouped.pooling, network.arcs) == (
        "complete",
        "partial",
        (("a", "b"),),
    )
    assert grouped.replace(graph="[b][a|b]").arcs == (("b", "a"),)


def test_printing_shows_family_terms_pooling_and_priors():
    text = str(rijmen(interactions=2, priors={"gaps": "Exponential(2)"}).replace(group="g"))
    for part in (
        "ordinal",
        "1 < 2 < 3",
        "1 + a + b + a:b",
        "partial (all)",
        "gaps ~ Exponential(2)",
    ):
        assert part in text
    assert "&lt;b&gt;" in bbn.Network("[<b>]")._repr_html_()


@pytest.mark.parametrize(
    ("node", "count"),
    [
        ({"family": "nominal", "interactions": "saturated"}, 32),
        ({"family": "nominal", "interactions": 7}, 32),
        ({"family": "nominal"}, 14),
        ({}, 8),
        ({"interactions": 2}, 17),
        ({"terms": ["b"]}, 5),
        ({"family": "nominal", "design": np.eye(16)}, 32),
        ({"family": "nominal", "design": np.eye(4).repeat(4, axis=0)}, 8),
    ],
)
def test_free_parameters_of_the_papers_example(node, count):
    assert regression(rijmen(**node), "c").n_parameters == count


@pytest.mark.parametrize("order", [1, 2, 3])
def test_design_spans_the_indicators_of_its_order(order):
    sizes = {"a": 2, "b": 4, "c": 3}
    states = {name: list(range(size)) for name, size in sizes.items()}
    network = bbn.Network(
        "[a][b][c][y|a:b:c]", nominal=states, continuous=["y"], interactions=order
    )
    codes = all_codes(sizes.values())
    matrix = regression(network, "y").design.rows(codes)
    subsets = {1: [[0], [1], [2]], 2: [[0, 1], [0, 2], [1, 2]], 3: [[0, 1, 2]]}[order]
    dummies = np.hstack([pd.get_dummies(list(map(str, codes[:, s])), dtype=float) for s in subsets])
    rank = np.linalg.matrix_rank
    assert rank(matrix) == matrix.shape[1] == rank(dummies) == rank(np.hstack([matrix, dummies]))


def test_design_matrix_is_shown_as_dummies():
    matrix = bbn.design_matrix(rijmen(interactions=2), "c")
    assert matrix.shape == (16, 16)
    row = matrix.loc[("q", "s")]
    assert row[row != 0].to_dict() == dict.fromkeys(["Intercept", "a[q]", "b[s]", "a[q]:b[s]"], 1)
    np.testing.assert_allclose(
        bbn.design_matrix(rijmen(), "c", coding="sum").sum(), [16] + [0] * 6, atol=1e-12
    )


def test_saturated_gaussian_is_a_separate_regression_in_each_cell():
    network = bbn.Network("[a][u][v][y|a:u:v]", nominal={"a": FOUR}, continuous=list("uvy"))
    assert regression(network.replace(interactions="saturated"), "y").n_parameters == 4 * (3 + 1)
    shared = {"y": bbn.Node(interactions="saturated", variance="shared")}
    assert regression(network.replace(nodes=shared), "y").n_parameters == 4 * 3 + 1
    assert "u:v" in regression(network.replace(interactions=2), "y").design.labels


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (2020, 1e-3)])
def test_origin_and_unit_of_a_design_column_change_nothing(origin, unit):
    rng, years = np.random.default_rng(0), np.arange(2018, 2023)
    data = pd.DataFrame({"year": rng.choice(years, 1000)})
    data["y"] = rng.normal(data.year - 2020)
    design = pd.DataFrame({"trend": (years - origin) * unit}, pd.Index(years, name="year"))
    network = bbn.Network("[year][y|year]", ordinal=["year"], nodes={"y": bbn.Node(design=design)})
    fit = quick_fit(network, data, draws=500)
    slope, intercept = np.polyfit((data.year - origin) * unit, data.y, 1)
    found = fit.coefficients("y").loc[["Intercept", "trend"]]
    # A quarter of a posterior sd is over five Monte Carlo errors.
    assert (abs(found["mean"] - [intercept, slope]) < found["sd"] / 4).all()
    table = fit.table("y")
    assert (
        abs(table["mean"] - (intercept + slope * design.trend.to_numpy())) < table["sd"] / 4
    ).all()
    np.testing.assert_allclose(
        bbn.design_matrix(network.replace(ordinal={"year": years}, continuous=["y"]), "y")["trend"],
        design.trend,
        atol=1e-9,
    )


def test_array_design_needs_the_order_of_text_states():
    network = bbn.Network("[dose][y|dose]", nodes={"y": bbn.Node(design=[[0], [1], [2]])})
    data = pd.DataFrame({"dose": ["low", "mid", "high"], "y": [0.1, 1.2, 1.9]})
    with pytest.raises(bbn.ModelError, match="'dose' is never guessed"):
        bbn.check(network, data)
    declared = network.replace(nominal={"dose": data.dose}, continuous=["y"])
    np.testing.assert_allclose(
        bbn.design_matrix(declared, "y").loc[data.dose, "design[0]"], [0, 1, 2], atol=1e-12
    )


def test_equal_design_rows_share_one_distribution():
    index = pd.MultiIndex.from_product([FOUR[::-1], FOUR], names=["b", "a"])
    design = pd.DataFrame({"special": [(b, a) == ("q", "s") for b, a in index]}, index)
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.choice(FOUR, 400), "b": rng.choice(FOUR, 400)})
    data["c"] = np.where((data.a == "s") & (data.b == "q"), 3, rng.integers(1, 4, 400))
    means = quick_fit(rijmen(design=design), data).table("c")["mean"].unstack()
    assert means.loc[("s", "q"), 3] > 0.85
    assert np.ptp(means.drop(("s", "q")), axis=0).max() < 1e-12


@pytest.mark.parametrize(
    ("graph", "settings", "message"),
    [
        ("[a|c][b|a][c|b]", {}, "cycle: 'a' -> 'b' -> 'c' -> 'a'"),
        ([("a", "a")], {}, "cycle"),
        ("[age][b|agee]", {}, "Did you mean 'age'"),
        ("[a\u0302ge][b]", {"given": ["\xe2ge"]}, "accents are encoded otherwise"),
        ("[a][a]", {}, "twice"),
        ("[a][b|a", {}, "character 4"),
        ("", {}, "no nodes"),
        (nx.Graph([("a", "b")]), {}, "directed"),
        ("[age]", {"continuous": ["Age"]}, "Did you mean 'age'"),
        ("[age]", {"nodes": {"agee": bbn.Node()}}, "Did you mean 'age'"),
        ("[a]", {"continuous": ["a"], "nominal": ["a"]}, "nominal and continuous"),
        ("[a]", {"group": "a"}, "both the group column and a node"),
        ("[a]", {"pooling": "full"}, "'partial', 'complete', 'none'"),
        ("[a]", {"interactions": 0}, "interactions cannot be 0"),
        ("[a]", {"latent": {"a": 0}}, "at least 1"),
        ("[a]", {"ordinal": {"a": [1, 1.0]}}, "twice"),
        ("[a]", {"ordinal": {"a": {"x", "y"}}}, "in order"),
        ("[a]", {"priors": {"slope": "Normal(0, 1)"}}, "Did you mean 'slopes'"),
        ("[a]", {"priors": {"sigma": "Normal(0, 1)"}}, "HalfNormal"),
        ("[a]", {"priors": {"slopes": "Normal(0, -1)"}}, "positive"),
        ("[a][b]", {"nodes": {"b": {"terms": ["a"]}}}, "not one of its parents"),
        ("[a]", {"nodes": {"a": {"interaction": 2}}}, "Did you mean 'interactions'"),
    ],
)
def test_bad_network_names_the_cause(graph, settings, message):
    with pytest.raises(bbn.ModelError, match=message):
        bbn.Network(graph, **settings)


@settings(max_examples=400)
@given(st.text("[]|: ab\n,", max_size=24) | st.text(max_size=12))
def test_any_model_string_gives_a_network_or_our_error(text):
    with contextlib.suppress(bbn.BayesBNError):
        network = bbn.Network(text)
        assert network.replace().arcs == network.arcs


VALUES = st.recursive(
    st.sampled_from(["a", "b", "a:b", "Normal(0, 1)", "auto", ""])
    | st.integers(-1, 3)
    | st.booleans()
    | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["a", "b", "terms", "design", "priors", "matrix", "family"]),
            inner,
            max_size=2,
        )
    ),
)
KEYS = [
    "graph",
    "ordinal",
    "nominal",
    "continuous",
    "latent",
    "interactions",
    "group",
    "pooling",
    "priors",
    "nodes",
]


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2))
def test_any_model_file_gives_a_network_or_our_error(settings):
    with contextlib.suppress(bbn.BayesBNError):
        assert "Network of" in repr(bbn.Network.from_dict({"graph": "[a][b|a]"} | settings))
