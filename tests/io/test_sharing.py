"""What is made for sharing does not point to a person."""

import base64
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from examples import clinic_data, clinic_network, quick_fit

import bayesbn as bbn
from bayesbn.io.sharing import redact

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
LONE, SITES = "Lighthouse", ["north", "south", "east", "west"]


def weights():
    rng = np.random.default_rng(0)
    weight = np.append(rng.normal(np.repeat([70, 77, 83, 90], 60), 4), 131)
    return pd.DataFrame({"site": [*np.repeat(SITES, 60), LONE], "weight": weight})


def shared_copy(fit, folder):
    fit.save(folder / "shared.nc", data=False)
    return bbn.load(folder / "shared.nc")


@pytest.mark.parametrize("pooling", ["partial", "none", "complete"])
def test_a_site_of_one_is_left_out(pooling, tmp_path):
    data = weights()
    fit = quick_fit(bbn.Network("[weight]", group="site", pooling=pooling), data)
    shared, raw = shared_copy(fit, tmp_path), (tmp_path / "shared.nc").read_bytes()
    assert sorted(shared.groups) == sorted(SITES)
    assert LONE.encode() not in raw
    assert "1 too small to share" in repr(shared)
    for part in xr.load_datatree(tmp_path / "shared.nc").children.values():
        assert part.sizes.get("group", 4) == 4
    with pytest.raises(bbn.ModelError, match="no group 'Lighthouse'"):
        shared.query("weight", group=LONE)
    for site in SITES:
        np.testing.assert_allclose(*(f.query("weight", group=site).draws for f in (shared, fit)))
    # The mean of all rows, less the four sites' means, would give the one weight away.
    variable, others = shared.schema.variables[0], data.weight[:-1]
    assert (variable.centre, variable.scale) == pytest.approx((others.mean(), others.std()))
    fit.save(tmp_path / "whole.nc")
    assert LONE in bbn.load(tmp_path / "whole.nc").groups


def test_the_other_groups_and_a_new_one_answer_as_before(tmp_path):
    data = clinic_data(90, missing=0.1)
    data.loc[:3, "site"] = "tiny"
    nodes = {"stay": bbn.Node(terms=["age:pain"], random="intercept"), "ward": {"pooling": "none"}}
    declared = {"age": (54, 10), "stay": None}
    fit = quick_fit(clinic_network(random="correlated", nodes=nodes, continuous=declared), data)
    shared, rest = shared_copy(fit, tmp_path), data[4:]
    np.testing.assert_allclose(shared.log_likelihood(rest), fit.log_likelihood(rest), atol=5e-3)
    answers = (
        f.query("stay", {"age": 70, "smoker": "no"}, group=bbn.NEW_GROUP) for f in (shared, fit)
    )
    np.testing.assert_allclose(*(answer.draws for answer in answers), rtol=1e-6)
    assert "tiny" not in shared.summary(group_effects=True).to_string()
    assert set(shared.simulate(200, random_seed=0).site) == set("abc")
    assert shared_copy(shared, tmp_path).schema.groupings[0].withheld == (1, 4)


def with_a_lone_patient():
    rng, site = np.random.default_rng(0), np.repeat([*SITES, LONE], [20, 22, 24, 26, 1])
    beds = pd.Series(site).map(dict(zip([*SITES, LONE], rng.uniform(100, 900, 5), strict=True)))
    age, years = np.append(rng.normal(50, 10, 92), 97), rng.uniform(1, 3, 93)
    columns = {"site": site, "beds": beds, "age": age, "years": years}
    return pd.DataFrame(columns).assign(y=rng.normal(age / 10), visits=rng.poisson(3 * years))


def test_the_centres_of_parents_do_not_give_a_lone_row(tmp_path):
    data = with_a_lone_patient().assign(doctor=np.resize(list("abc"), 93))
    network = bbn.Network(
        "[beds][age][y|age:beds][visits|age]",
        continuous=["beds"],
        nodes={"visits": bbn.Node(family="poisson", exposure="years")},
        group=["site", "doctor"],
    )
    fit, rest = quick_fit(network, data), data[:-1]
    shared = shared_copy(fit, tmp_path)
    expected = rest.mean(numeric_only=True).to_dict() | {"beds": rest.beds.unique().mean()}
    assert {v.name: v.centre for v in shared.schema.variables} == pytest.approx(expected)
    for node in ("y", "visits"):
        np.testing.assert_allclose(*(f.predict(rest, node)["mean"] for f in (shared, fit)))


@pytest.mark.parametrize(
    "node", [{"smooth": ["age"]}, {"spread": ["age"]}, {"terms": ["years", "age:years"]}]
)
def test_a_centre_that_cannot_move_costs_the_smallest_other_site(node, tmp_path):
    data = with_a_lone_patient()
    network = bbn.Network("[age][years][y|age:years]", group="site", nodes={"y": node})
    fit, rest = quick_fit(network, data), data[20:-1]
    shared = shared_copy(fit, tmp_path)
    assert sorted(shared.groups) == sorted(SITES[1:])
    np.testing.assert_allclose(*(f.predict(rest, "y")["mean"] for f in (shared, fit)))


def test_with_only_small_groups_the_population_answers(tmp_path):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    data = pd.DataFrame({"site": site, "y": rng.normal(rng.normal(5, 2, 40)[site])})
    network = bbn.Network("[y]", group="site")
    fit = quick_fit(network, data, draws=500)
    shared = shared_copy(fit, tmp_path)
    assert shared.groups == ()
    # Thirty new groups stand for the forty, so a draw has an sd near 0.5; 100 are effective.
    assert shared.query("y").draws.mean() == pytest.approx(data.y.mean(), abs=4.5 * 0.05)
    np.testing.assert_array_equal(shared.thin(3).query("y").draws, shared.query("y").draws[:, ::3])
    np.testing.assert_allclose(*(f.query("y", group=bbn.NEW_GROUP).draws for f in (shared, fit)))
    assert shared.simulate(2000, random_seed=0).site.nunique() == 30
    assert shared.summary(group_effects=True).equals(fit.summary())
    with pytest.raises(bbn.BayesBNError, match="NEW_GROUP"):
        shared.predict(data, "y")
    with pytest.raises(bbn.ModelError, match="Every group has under 5 rows"):
        shared_copy(quick_fit(network.replace(pooling="none"), data), tmp_path)


def test_a_report_names_no_small_group(tmp_path):
    data = weights().assign(age=np.where(np.arange(241) % 9, np.arange(241.0) % 50 + 0.5, np.nan))
    network = bbn.Network("[age][weight]", group="site")
    fits = {p: quick_fit(network.replace(pooling=p), data, draws=300) for p in ("partial", "none")}
    bbn.compare(fits, "waic").report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    images = [base64.b64decode(text).decode() for text in re.findall(r'base64,([^"]+)', page)]
    assert "south" in page
    assert "in 5 groups" in page
    assert not any(LONE in text for text in [page, *images])
    message = f"'x' in group {LONE!r} and in group 'south'"
    assert (
        redact(message, fits["none"].schema, {"site": np.array(fits["none"].groups) == LONE})
        == "'x' in a small group and in group 'south'"
    )


def test_empty_rows_or_a_column_that_mirrors_the_site_do_not_give_it_away(tmp_path):
    data = pd.concat([weights(), pd.DataFrame({"site": [LONE] * 4})], ignore_index=True)
    assert (
        LONE
        not in shared_copy(quick_fit(bbn.Network("[weight]", group="site"), data), tmp_path).groups
    )
    network = bbn.Network("[town][weight|town]", group="site", pooling="complete")
    with pytest.raises(bbn.DataError, match="states of 'town' all to itself"):
        shared_copy(quick_fit(network, weights().assign(town=lambda d: d.site + " town")), tmp_path)


def test_a_learned_model_file_lists_no_label_that_could_be_a_name(tmp_path):
    rng, people = np.random.default_rng(0), [f"person {i}" for i in range(45)]
    columns = {
        "carer": [*people, *["none given"] * 155],
        "patient": np.repeat(people[:20], 10),
        "town": rng.permutation([LONE, *np.resize(SITES, 199)]),
        "ill": rng.choice(["no", "yes"], 200),
    }
    learned = bbn.learn_structure(
        pd.DataFrame(columns), max_parents=1, restarts=1, progressbar=False
    )
    learned.network.to_toml(tmp_path / "model.toml")
    text = (tmp_path / "model.toml").read_text()
    assert "yes" in text
    assert "person" not in text
    assert LONE not in text


@pytest.mark.parametrize("people", [20, 17, 11])
def test_a_node_of_names_is_not_shared(people, tmp_path):
    names = [f"person {i % people}" for i in range(20)]
    data = pd.DataFrame({"name": names, "ill": ["no", "yes"] * 10})
    fit = quick_fit(bbn.Network("[name][ill]"), data)
    with pytest.raises(bbn.DataError, match="states of 'name'"):
        fit.save(tmp_path / "shared.nc", data=False)
    with pytest.raises(bbn.DataError, match="states of 'name'"):
        bbn.compare({"m": fit}, "waic").report(tmp_path / "report.html")
    assert not list(tmp_path.iterdir())
