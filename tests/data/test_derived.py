"""Columns that are exact functions of others, and the interventions that would break them."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from examples import quick_fit

import bayesbn as bbn
from bayesbn.engine.preparation import prepare
from bayesbn.posterior.prior import draw_prior

N = 400
rng = np.random.default_rng(0)
dose, age, z, u, noise = rng.uniform(0, 10, N), rng.uniform(20, 85, N), *rng.normal(size=(3, N))
weight = rng.normal(75, 12, N)
height = rng.normal(1.7, 0.09, N) + 0.003 * (weight - 75)
income, level = np.exp(rng.normal(10, 1, N)), rng.choice([0, 5, 10.0], N)
town, (p, q), items = (
    rng.integers(6, size=N),
    rng.integers(2, size=(2, N)),
    rng.integers(1, 6, (5, N)),
)


def labels(codes):
    return np.array([f"s{int(code)}" for code in codes])


def digits(values, count):
    return np.array([float(f"{value:.{count}g}") for value in values])


def found(columns, gaps=0.0, n=N, **settings):
    """Give the sets of tied columns among these and some unrelated ones."""
    own = np.random.default_rng(1)
    others = {f"n{i}": own.normal(size=N) for i in range(6)} | {"m": labels(own.random(N) < 0.5)}
    data = pd.DataFrame(others | columns).head(n)
    data = data.mask(own.random(data.shape) < gaps)
    nodes = [name for name in data if name != settings.get("group")]
    numbers = [name for name in nodes if data[name].dtype.kind in "fi"]
    schema = prepare(bbn.Network(nodes, continuous=numbers, **settings), data).schema
    return {frozenset(derivation.members) for derivation in schema.derivations}


EXACT = {
    "square": (dose, dose**2),
    "square, both rounded": (dose.round(2), (dose**2).round(2)),
    "square, source rounded later": (age.round(), (age**2).round()),
    "square of a signed column": (z, z**2),
    "square of three doses": (level, level**2),
    "centred square of three doses": (level, (level - 5) ** 2),
    "log to three decimals": (income.round(), np.log(income).round(3)),
    "four significant digits": (digits(income, 4), digits(income**2, 4)),
    "single precision": (dose.astype("f4"), np.sqrt(dose).astype("f4")),
    "sine": (dose.round(2), np.sin(dose / 2).round(3)),
    "month as a wave": (np.ceil(1.2 * dose), np.sin(2 * np.pi * np.ceil(1.2 * dose) / 12).round(3)),
    "the larger": (z.round(2), u.round(2), np.maximum(z, u).round(2)),
    "distance": (z, u, abs(z - u)),
    "hinge": (dose, np.maximum(dose - 6, 0)),
    "other units": (dose.round(1), (1.8 * dose + 32).round(1)),
    "product": (z.round(2), u.round(2), (z * u).round(2)),
    "ratio": (z, dose + 1, z / (dose + 1)),
    "BMI": (weight.round(1), (100 * height).round(), (weight / height**2).round(1)),
    "percent change": (weight, age, 100 * (age - weight) / weight),
    "dose if treated": (dose, labels(p), dose * p),
    "bands": (age, labels(np.digitize(age, [40, 65]))),
    "bands, source rounded later": (age.round(), labels(np.digitize(age, [40, 65]))),
    "outside a range": (z, labels(abs(z) > 1)),
    "decade": (age, age // 10 * 10),
    "recoded states": (labels(town), labels(town % 2)),
    "a number for each state": (labels(town), np.array([1.5, 7, 2, 9, 4, 3])[town]),
    "either": (labels(p), labels(q), labels(p | q)),
    "mean of items": (*items, items.mean(axis=0).round(1)),
}
INEXACT = {
    "a close curve": (dose, dose**2 + 0.1 * noise),
    "a correlation of 0.9999995": (z, z + 0.001 * noise),
    "rounded and close": (dose.round(2), (2 * dose + 0.1 * noise).round(2)),
    "a response to three doses": (level, 2 * level + 0.2 * noise),
    "clusters": (labels(p), 10 * p + noise),
    "a close product": (z, u, z * u + 0.01 * noise),
    "measured BMI": (weight.round(1), height.round(2), (weight / height**2 + 0.5 * noise).round(1)),
    "zero in most rows": (dose, np.where(dose > 8, dose + noise, 0)),
    "a steep threshold": (z, labels(z + 0.1 * noise > 0)),
    "a copy with slips": (labels(p), labels(p ^ (np.arange(N) < 2))),
    "two traits of 30 sites": (z[np.arange(N) % 30], labels(town[np.arange(N) % 30] % 3)),
    "two measures of 8 sites": (z[np.arange(N) % 8], u[np.arange(N) % 8]),
}


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize("name", EXACT)
def test_an_exact_function_is_found(name, gaps):
    columns = {f"c{i}": column for i, column in enumerate(EXACT[name])}
    sets = found(columns, gaps)
    assert frozenset(columns) in sets
    assert set().union(*sets) == set(columns)


@pytest.mark.parametrize("name", INEXACT)
def test_a_strong_dependence_is_not_one(name):
    assert not found({f"c{i}": column for i, column in enumerate(INEXACT[name])})


def test_what_could_be_chance_is_not_one():
    copies = {"a": labels(p), "b": labels(1 - p), "c": z, "d": labels(z > 0)}
    assert not found(copies, n=14)
    traits = {"a": labels(town < 2), "b": labels(town // 2)}
    assert found(traits)
    assert not found(traits | {"site": town}, group="site")


def test_a_formula_is_found_among_a_hundred_columns():
    columns = {f"x{i}": values for i, values in enumerate(rng.normal(size=(90, N)))}
    assert found(columns | {"a": z, "b": u, "ab": z * u}) == {frozenset(["a", "b", "ab"])}


DATA = pd.DataFrame(
    {
        **{"dose": dose, "dose2": dose**2, "celsius": z.round(1), "y": noise, "x": u},
        **{"fahrenheit": (1.8 * z.round(1) + 32).round(1), "age": age, "old": labels(age > 65)},
        **{
            "w": weight,
            "h": height,
            "bmi": weight / height**2,
            "obese": labels(weight / height**2 > 27),
        },
        **{"town": labels(town), "region": labels(town % 2)},
        **{"p": labels(p), "q": labels(q), "either": labels(p | q), "pq": (weight * age).round(1)},
    }
)


def model(graph, **settings):
    """The refusals do not depend on the parameters, so the prior's will do."""
    return draw_prior(
        prepare(bbn.Network(graph, **settings), DATA).nodes, 5, np.random.default_rng(0)
    )


@pytest.mark.parametrize(
    ("graph", "do", "named"),
    [
        ("[dose][dose2][y|dose:dose2]", {"dose": 9}, "dose2"),
        ("[dose][dose2][y|dose:dose2]", {"dose2": 81}, "dose"),
        ("[dose][dose2][y|dose2]", {"dose": 9}, "dose2"),
        ("[dose][dose2|dose][y|dose:dose2]", {"dose": 9}, "dose2"),
        ("[x][dose|x][dose2][y|dose:dose2]", {"x": 1}, "dose2"),
        ("[celsius][fahrenheit|celsius][y|celsius:fahrenheit]", {"fahrenheit": 30}, "celsius"),
        ("[w][h][bmi][y|bmi]", {"w": 70}, "bmi"),
        ("[bmi][w][h][y|bmi]", {"w": 70}, "bmi"),
        ("[bmi][h][w][y|bmi]", {"h": 1.7}, "bmi"),
        ("[w][h][bmi][y|w:bmi]", {"w": 70}, "bmi"),
        ("[w][h][bmi|w:h][y|w:bmi]", {"bmi": 25}, "w"),
        ("[w][h][bmi][obese][y|obese]", {"w": 70}, "obese"),
        ("[w][age][pq|w:age][y|pq]", {"w": 70}, "pq"),
        ("[age][old][y|age:old]", {"age": 70}, "old"),
        ("[age][old|age][y|age:old]", {"old": "s1"}, "age"),
        ("[town][region][y|region]", {"town": "s1"}, "region"),
        ("[town][region|town][y|town:region]", {"region": "s1"}, "town"),
        ("[p][q][either][y|either]", {"p": "s1"}, "either"),
    ],
)
def test_an_intervention_that_leaves_a_column_behind_is_refused(graph, do, named):
    prior = model(graph)
    with pytest.raises(bbn.ModelError, match=f"'{next(iter(do))}'.*change '{named}' to match"):
        prior.query("y", do=do)
    with pytest.raises(bbn.ModelError, match="exact function"):
        prior.simulate(5, do=do)


@pytest.mark.parametrize(
    ("graph", "do", "whole"),
    [
        ("[dose][dose2][y|dose:dose2]", {"dose": 9, "dose2": 81}, True),
        ("[dose][dose2][x][y|dose:dose2:x]", {"x": 1}, True),
        ("[dose][dose2][y|dose]", {"dose": 9}, False),
        ("[dose][dose2|dose][y|dose2]", {"dose2": 81}, False),
        ("[celsius][fahrenheit|celsius][y|fahrenheit]", {"celsius": 1}, True),
        ("[fahrenheit][celsius|fahrenheit][y|celsius]", {"fahrenheit": 30}, True),
        ("[w][h][bmi][y|w:h]", {"w": 70}, False),
        ("[w][h][bmi][y|bmi]", {"bmi": 25}, False),
        ("[w][h][bmi|w:h][y|h]", {"w": 70}, False),
        ("[town][region|town][y|region]", {"town": "s1"}, True),
        ("[region][town|region][y|town]", {"region": "s1"}, True),
        ("[p][q][either|p:q][y|either]", {"p": "s1"}, True),
        ("[p][q][either|p:q][y|either]", {"either": "s1"}, True),
    ],
)
def test_an_intervention_that_the_network_carries_is_answered(graph, do, whole):
    prior = model(graph)
    assert np.isfinite(prior.query("y", do=do).draws).all()
    if whole:
        assert len(prior.simulate(5, do=do)) == 5
    else:
        with pytest.raises(bbn.ModelError, match="exact function"):
            prior.simulate(5, do=do)


def test_an_interaction_carries_a_product():
    prior = model("[w][age][pq|w:age][y|pq]", interactions=2)
    assert np.isfinite(prior.query("y", do={"w": 70}).draws).all()


def test_evidence_can_open_a_path_from_the_column_left_behind():
    prior = model("[dose][dose2][y|dose][x|y:dose2]")
    prior.query("y", do={"dose": 9})
    prior.query("y", {"x": 1, "dose2": 81}, do={"dose": 9})
    with pytest.raises(bbn.ModelError, match="'dose2'"):
        prior.query("y", {"x": 1}, do={"dose": 9})


def test_an_arc_carries_a_band_only_away_from_the_cut():
    fit = quick_fit(bbn.Network("[age][old|age][y|old]"), DATA.assign(y=5.0 * (age > 65) + noise))
    # The band's mean has a standard error of 0.1, and the arc may miss 5% of the effect.
    assert float(fit.query("y", do={"age": 84}).draws.mean()) == pytest.approx(5, abs=0.65)
    fit.query("old", do={"age": 65.5})
    with pytest.raises(bbn.ModelError, match="'old' is an exact function of 'age'"):
        fit.query("y", do={"age": 65.5})


@pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
def test_dose_and_its_square_through_every_kind_of_file(tmp_path):
    data = DATA.assign(y=0.5 * dose**2 - 2 * dose + noise)
    network = bbn.Network("[dose][dose2][y|dose:dose2]")
    assert "'dose2' is an exact function of 'dose'" in repr(bbn.check(network, data))
    fit = quick_fit(network, data)
    high, low = (fit.query("y", do={"dose": x, "dose2": x**2}).draws for x in (9, 3))
    assert abs(float((high - low).mean()) - 24) < 4 * float((high - low).std()) < 1

    fit.save(tmp_path / "shared.nc", data=False)
    fit.save(tmp_path / "rows.nc")
    tree = xr.load_datatree(tmp_path / "rows.nc", engine="h5netcdf")
    description = json.loads(tree.attrs["bayesbn"])
    written = description["schema"].pop("derivations")
    assert {"node": "dose2", "sources": ["dose"], "form": "curve", "sure": True} in written
    tree.attrs["bayesbn"] = json.dumps(description)
    tree.to_netcdf(tmp_path / "earlier.nc", engine="h5netcdf")
    opened = [bbn.load(tmp_path / f"{name}.nc") for name in ("shared", "rows", "earlier")]
    learned = bbn.learn_structure(
        data[["dose", "dose2", "y"]], required=network.arcs, random_seed=1, progressbar=False
    )
    for other in (fit, fit.thin(2), learned.estimate, *opened):
        with pytest.raises(bbn.ModelError, match="'dose2' is an exact function of 'dose'"):
            other.query("y", do={"dose": 9})


def test_numbers_of_any_size_do_not_stop_the_search():
    extremes = {"huge": 1e140 * weight, "tiny": 1e-140 * height, "far": 1e9 + town}
    assert found(extremes | {"square": (1e70 * height) ** 2}) == {frozenset(["tiny", "square"])}
