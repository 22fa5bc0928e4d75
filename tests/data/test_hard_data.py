"""Awkward data give a sound posterior or a clear refusal, under default settings."""

import numpy as np
import pandas as pd
import pytest
from examples import grouped_data, sound_fit

import bayesbn as bbn


@pytest.fixture
def data():
    return grouped_data(3, 40, 0.5, seed=0)


def test_perfect_separation(data):
    data = data.assign(b=data.x > 0, o=np.digitize(data.x, [-0.5, 0.5]), c=data.x > 0)
    fit = sound_fit(bbn.Network("[x][b|x][o|x][c|b]", ordinal=["o"]), data)
    assert fit.query("b", {"x": 1})[True].draws.mean() > 0.99
    assert fit.query("o", {"x": 0})[1].draws.mean() > 0.9
    assert fit.query("c", {"b": False})[False].draws.mean() > 0.98


def test_state_seen_once_or_never_and_a_node_that_never_varies(data):
    data = data.assign(never="no", b=["rare", *data.b[1:]], o=data.o.replace(2, 3))
    network = bbn.Network(
        "[never][b|never][o|b][y|b:o:never]", ordinal={"o": [0, 1, 2, 3]}, group="g"
    )
    fit = sound_fit(network, data)
    assert fit.query("never", {"y": 1}).summary()["mean"].to_dict() == {"no": pytest.approx(1)}
    assert 0.002 < fit.query("b")["rare"].draws.mean() < 0.03
    assert 0 < fit.query("o")[2].draws.mean() < 0.04
    assert np.isfinite(fit.loo().elpd)


@pytest.mark.parametrize("group", [None, "g"])
def test_saturated_gaussian_with_sparse_cells(data, group):
    data = data.assign(b=["rare", *"ttuuuvvvvv", *data.b[11:]])
    fit = sound_fit(bbn.Network("[b][x][y|b:x]", interactions="saturated", group=group), data)
    sigma = fit.coefficients("y")["sd"]
    assert sigma["sigma b[rare]"] > 5 * sigma["sigma b[yes]"]


@pytest.mark.parametrize("pooling", ["partial", "none"])
def test_group_of_one_row(data, pooling):
    data.loc[0, "g"] = 9
    fit = sound_fit(bbn.Network("[x][y|x][b|x]", group="g", pooling=pooling), data)
    lone, large = (fit.query("y", {"x": 0}, group=g).draws.std() for g in (9, 1))
    assert lone > 2 * large


def test_single_group(data):
    fit = sound_fit(bbn.Network("[x][y|x][b|x]", group="g"), data.assign(g="only"))
    own, new = (fit.query("y", {"x": 0}, group=g).draws for g in ("only", bbn.NEW_GROUP))
    assert own.mean() == pytest.approx(np.polyfit(data.x, data.y, 1)[1], abs=0.2 * own.std().item())
    assert new.std() > 5 * own.std()


@pytest.mark.parametrize(("column", "graph"), [("b", "[x][b|x][y|b]"), ("y", "[x][y|x][b|y]")])
def test_column_wholly_missing_at_one_site(data, column, graph):
    data.loc[data.g == 0, column] = None
    for network in (
        bbn.Network(graph, group="g"),
        bbn.Network(f"[x][{column}|x]", group="g", pooling="none"),
    ):
        fit = sound_fit(network, data)
        blind, seen = (fit.query(column, {"x": 0}, group=g).summary()["sd"].iloc[0] for g in (0, 1))
        assert blind > 1.5 * seen
    with pytest.raises(bbn.DataError, match=f"'{column}' is never observed in group 0.*partially"):
        bbn.fit(bbn.Network(graph, group="g", pooling="none"), data)


def test_collinear_parents(data):
    data = data.assign(twin=3 * data.x + 1, copy=data.b)
    fit = sound_fit(bbn.Network("[x][twin][b][copy][y|x:twin:b:copy]"), data)
    matrix = np.column_stack([np.ones(120), data.x, data.b == "yes"])
    answer = fit.query("y", {"x": 1, "twin": 4, "b": "yes", "copy": "yes"}).draws
    assert answer.mean() == pytest.approx(
        np.linalg.lstsq(matrix, data.y)[0].sum(), abs=0.1 * answer.std().item()
    )


def test_nearly_exact_relation_with_gaps(data):
    noise = np.random.default_rng(1).normal(0, 1e-3, 120)
    data = data.assign(y=2 * data.x + noise, x=data.x.mask(data.index % 7 == 0))
    summary = sound_fit(bbn.Network("[x][y|x]", group="g"), data).coefficients("y")
    assert summary.loc["sigma", "mean"] == pytest.approx(1e-3, abs=3 * summary.loc["sigma", "sd"])


@pytest.mark.parametrize(
    ("graph", "change", "settings"),
    [
        ("[x][y|x]", lambda d: d.assign(y=3 * d.x + 1), {}),
        ("[b][y|b]", lambda d: d.assign(y=np.where(d.b == "no", 0.5, 1.5)), {}),
        ("[b][y|b]", lambda d: d.assign(y=d.y * (d.b == "no")), {"interactions": "saturated"}),
        ("[x][y|x]", lambda d: d.assign(y=d.x + d.g), {"group": "g"}),
        ("[y]", lambda d: d.assign(y=d.y * (d.g > 0)), {"group": "g", "pooling": "none"}),
    ],
)
def test_continuous_node_without_residuals_is_refused(data, graph, change, settings):
    with pytest.raises(bbn.DataError, match="'y' is an exact function"):
        bbn.fit(bbn.Network(graph, continuous=["y"], **settings), change(data))


def test_fewer_rows_than_parameters():
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(12)]
    data = pd.DataFrame(rng.normal(size=(6, 13)), columns=[*names, "y"]).assign(b=list("pqpqrr"))
    fit = sound_fit(bbn.Network([(x, child) for x in names for child in "yb"]), data)
    slopes = fit.coefficients("y").loc[names]
    assert (abs(slopes["mean"]) < slopes["sd"]).all()


def test_40_complete_parents_need_no_table():
    rng, names = np.random.default_rng(0), [f"p{i}" for i in range(40)]
    data = pd.DataFrame(rng.random((300, 40)) < 0.5, columns=names)
    data["y"] = rng.random(300) < np.where(data.p0, 0.9, 0.1)
    fit = sound_fit(bbn.Network([(name, "y") for name in names]), data)
    assert (
        fit.coefficients("y")["mean"].drop("Intercept (True vs False)").idxmax()
        == "p0[True] (True vs False)"
    )


def test_graph_without_arcs(data):
    fit = sound_fit(bbn.Network("[b][y]"), data)
    assert fit.query("b", {"y": 3})["yes"].draws.mean() == pytest.approx(
        (data.b == "yes").mean(), abs=0.005
    )
    assert fit.loo().p == pytest.approx(3, abs=0.6)
