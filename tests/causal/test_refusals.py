"""What an effect refuses or warns of: what is not identified, not supported, or not meant."""

import warnings

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from fixed_draws import flat
from scipy.special import expit

import bayesbn as bbn


def as_if_fitted(graph, **settings):
    """Draws on some rows, which are judged as a fit's would be. Nodes in u, v, w are latent."""
    names = bbn.Network(graph).names
    network = bbn.Network(graph, latent={name: 2 for name in names if name in "uvw"}, **settings)
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.random(60) < 0.5 for name in names if name not in "uvw"})
    model = bbn.prior(network, data, draws=2, random_seed=0)
    model.fitted = True
    return model, {"data": data}


@pytest.mark.parametrize(
    ("graph", "options", "path"),
    [
        ("[u][x|u][y|x:u]", {}, "x <- u -> y"),
        ("[z][u][x|z:u][y|x:u]", {}, "x <- u -> y"),
        ("[u][x|u][m|x:u][y|m]", {}, "x <- u -> m"),
        ("[u][v|u][x|u][y|x:v]", {}, "x <- u -> v -> y"),
        ("[u][v][z|u:v][x|u:z][y|x:v]", {}, "x <- u -> z <- v -> y"),
        ("[u][v][z|u:v][x|u][y|x:v:z]", {}, "x <- u -> z <- v -> y"),
        ("[u][v][z|u:v][x|u][y|x:v]", {}, None),
        ("[u][v][z|u:v][x|u][y|x:v]", {"by": "z"}, "x <- u -> z <- v -> y"),
        ("[u][x|u][m|x][y|m:u]", {}, None),
        ("[u][x|u][m|x][y|m:u]", {"among": {"x": True}}, None),
        ("[u][v][a|u:v][z|a][x|z:u][y|x:v]", {}, None),
        ("[u][v][a|u:v][z|a][x|z:u][y|x:v]", {"among": {"x": True}}, "x <- u -> a <- v -> y"),
        ("[x][u|x][y|u]", {}, None),
        ("[u][x|u][y|x:u][a|u][b|u]", {}, "x <- u -> y"),
        ("[u][x|u][y|x:u][a|u][b|u][c|u]", {}, None),
        ("[x][m|x][y|m]", {"among": {"m": True}}, "x -> m"),
        ("[x][y|x][d|y]", {"by": "d"}, "x -> y -> d"),
        ("[u][x][m|x:u][y|m:x:u]", {}, None),
        ("[u][x][m|x:u][y|m:x:u]", {"mediator": "m"}, "m <- u -> y"),
        ("[u][x][m|x:u][y|m:x:u]", {"do": {"m": True}}, "m <- u -> y"),
        ("[x][k|x][m|k][y|m:k]", {"mediator": "m"}, "x -> k -> m and x -> k -> y"),
        ("[x][k|x][m|k][y|m:k]", {"mediator": ["m", "k"]}, None),
        ("[x][k|x][m|k][y|m:k]", {"mediator": "k"}, None),
        ("[x][k|x][m|k][y|m:x]", {"mediator": "m"}, None),
    ],
)
def test_only_what_the_graph_identifies_is_answered(graph, options, path):
    model, data = as_if_fitted(graph)
    ask = model.mediation if "mediator" in options else model.effect
    if path is None:
        assert ask("y", "x", **options, **data)
    else:
        with pytest.raises(bbn.ModelError, match=path):
            ask("y", "x", **options, **data)


def test_the_front_door_and_a_measured_confounder_give_the_true_effect():
    rng = np.random.default_rng(1)
    u = rng.random(3000) < 0.5
    x = rng.random(3000) < 0.2 + 0.6 * u
    m = rng.random(3000) < 0.2 + 0.5 * x
    data = pd.DataFrame({"x": x, "m": m, "y": rng.normal(2 * m + 3 * u)})
    data = data.assign(**{name: rng.random(3000) < 0.1 + 0.8 * u for name in "abc"})
    for graph in ("[u][x|u][m|x][y|m:u]", "[u][x|u][y|x:u][a|u][b|u][c|u]"):
        found = flat(quick_fit(bbn.Network(graph, latent={"u": 2}), data).effect("y", "x"))
        assert found.mean() == pytest.approx(1, abs=4 * found.std())
        assert found.std() < 0.1


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(2)
    age, ward = rng.uniform(20, 80, 400), rng.choice(["east", "north", "west"], 400)
    data = pd.DataFrame({"age": age, "ward": ward, "dose": rng.normal(age / 10, 0.5)})
    data["fair"], data["young"] = (
        rng.random(400) < expit((age - 50) / 30),
        age < rng.normal(35, 2, 400),
    )
    data["east"], data["dose2"] = (ward == "east") & (rng.random(400) < 0.5), data.dose**2
    data["y"] = rng.normal(size=400)
    arcs = [(name, "y") for name in data if name != "y"]
    networks = {
        name: bbn.Network([(p, "y") for p in ("age", "ward", name)], given=["age", "ward", name])
        for name in ("fair", "young", "east", "dose")
    }
    networks["dose2"] = bbn.Network(
        [arc for arc in arcs if "dose" in arc[0]], given=["dose", "dose2"]
    )
    return {name: quick_fit(network, data) for name, network in networks.items()}


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("fair", {}, None),
        ("fair", {"by": "ward"}, None),
        ("fair", {"data": pd.DataFrame({"age": [-60.0, 50], "ward": "east"})}, "fair=True for 50%"),
        ("young", {}, r"young=True for [67]\d% of the rows"),
        ("young", {"among": {"age": (33, 37)}}, None),
        ("east", {}, r"east=True for [67]\d% of the rows"),
        ("east", {"by": "ward"}, "100% of the rows where ward is 'north', 'west'"),
        ("east", {"among": {"east": True}}, None),
        ("dose", {"levels": (4, 6)}, r"dose=4 for \d\d% of the rows; dose=6"),
        ("dose", {"levels": (4.6, 5.4), "among": {"age": (45, 55)}}, None),
        ("dose", {"levels": (5, 30), "among": {"age": (45, 55)}}, "at dose=30 for 100%"),
    ],
)
def test_a_lack_of_overlap_is_said(study, name, options, words):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = study[name].effect("y", name, **options)
    said = [own for own in caught if own.category is bbn.AccuracyWarning]
    assert len(said) == ("no overlap" in repr(found)) == (words is not None)
    if words:
        assert pd.Series([str(said[0].message)]).str.contains(words).all(), said[0].message


def test_columns_that_are_functions_of_each_other_are_set_together(study):
    with pytest.raises(bbn.ModelError, match="Set 'dose2' too"):
        study["dose2"].effect("y", "dose", (4, 5))
    assert study["dose2"].effect("y", ["dose", "dose2"], [(4, 16), (5, 25)]).draws.ndim == 2


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("stay", "smokr"), {}, "Did you mean 'smoker'"),
        (("stay", "stay"), {}, "only one of the outcome"),
        (("stay", "site"), {}, "grouping column"),
        (("stay", "smoker", "yes"), {}, "levels must be a pair"),
        (("stay", "smoker", ["yes"]), {}, "levels must be a pair"),
        (("stay", "smoker", ["no", "maybe"]), {}, "has no state 'maybe'"),
        (("stay", "age", [40, None]), {}, "needs a value"),
        (("stay", "age", [40, np.inf]), {}, "not a finite number"),
        (("stay", ["age", "smoker"], [(40,), (50,)]), {}, "a value for each of"),
        (("stay", "smoker"), {"state": "yes"}, "is numeric, so it has no state"),
        (("stay", "smoker"), {"scale": "odds"}, "The choices are"),
        (("stay", "smoker"), {"scale": "odds_ratio"}, "compares probabilities"),
        (("stay", "smoker"), {"among": "age"}, "must be a dictionary"),
        (("stay", "smoker"), {"among": {"age": 41.5}}, "No row has age=41.5"),
        (("stay", "smoker"), {"among": {"site": "z"}}, "no group 'z'"),
        (("stay", "smoker"), {"by": ["age", "site"]}, "by takes one column"),
        (("stay", "age"), {"by": {"smoker": [1]}}, "only a numeric column"),
        (("stay", "age", range(500)), {}, "takes 200 levels"),
    ],
)
def test_bad_arguments_are_named(clinic, arguments, options, words):
    with pytest.raises(bbn.BayesBNError, match=words):
        clinic[0].effect(*arguments, **options)


def test_what_is_no_mediator_no_path_and_no_ratio(clinic, study):
    with pytest.raises(bbn.ModelError, match=r"'ward' is no mediator.*are 'pain'"):
        clinic[0].mediation("stay", "smoker", "ward")
    none = clinic[0].effect("stay", "ward", ("east", "west"))
    assert not flat(none).any()
    assert "No path leads from 'ward' to 'stay'" in repr(none)
    with pytest.raises(bbn.ModelError, match="zero or negative"):
        study["fair"].effect("y", "fair", scale="ratio")
    with pytest.raises(bbn.ModelError, match="The outcome comes first"):
        study["fair"].effect("fair", "y")
