"""Side columns, values that a family cannot hold, and families that the values choose."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, sound_fit

import bayesbn as bbn

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x": RNG.normal(size=30),
        "y": 1.0 + np.arange(30) % 7,
        "n": 10,
        "years": RNG.gamma(3, 1, 30),
        "died": np.arange(30) % 2,
    }
)


def network(**settings):
    return bbn.Network("[x][y|x]", nodes={"y": bbn.Node(**settings)})


@pytest.mark.parametrize(
    ("settings", "column", "value", "message"),
    [
        ({"family": "gamma"}, "y", 0, r"0.* row 4.*above 0.*'gamma' with Node\(zeros=True\)"),
        ({"family": "lognormal", "zeros": True}, "y", -2, r"row 4.*from 0 up.*'gaussian'"),
        ({"bounds": (0, 8)}, "y", 8, r"row 4.*between 0 and 8.*wider Node\(bounds"),
        ({"family": "negative_binomial"}, "y", 2.5, r"row 4.*whole numbers.*'gamma'"),
        ({"trials": "n"}, "y", 11, r"11 in row 4.*more than its trials.*'poisson'"),
        ({"trials": 7}, "y", 8, "more than its trials"),
        ({"trials": "n"}, "n", 9.5, "row 4, but a column of trials takes whole numbers"),
        (
            {"exposure": "years"},
            "years",
            0,
            "row 4, but a column of exposure takes numbers above 0",
        ),
        ({"event": "died"}, "died", 2, "holds 2.* row 4.*R's 1 and 2"),
        ({"event": "died"}, "died", np.nan, "'died' is empty in row 4, where 'y' has a time"),
    ],
)
def test_a_value_that_cannot_be_is_refused_with_its_row(settings, column, value, message):
    rows = ROWS.astype(float)
    rows.loc[4, column] = value
    with pytest.raises(bbn.DataError, match=message):
        bbn.check(network(**settings), rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "gamma", "exposure": "years"}, "exposure is for a count"),
        ({"trials": "n", "exposure": "years"}, "exposure is for a count"),
        ({"family": "binomial"}, r"needs Node\(trials"),
        ({"family": "gamma", "event": "died"}, "event is for a Weibull or lognormal"),
        ({"family": "gaussian", "zeros": True}, "zeros=True is for counts"),
        ({"family": "gamma", "bounds": (0, 1)}, "bounds is for a beta"),
        ({"bounds": (1, 0)}, "bounds must be"),
        ({"exposure": "y"}, "cannot be its exposure"),
        ({"exposure": 3}, "must be the name of a column"),
        ({"smooth": ["z"]}, "not one of its parents"),
        ({"family": "gaussian", "monotonic": ["x"]}, "monotonic is for observed ordinal parents"),
        ({"add_terms": ["x:z"]}, "not one of its parents"),
    ],
)
def test_settings_that_do_not_suit_a_node_are_refused(settings, message):
    with pytest.raises(bbn.ModelError, match=message):
        bbn.check(network(**settings), ROWS)


def test_a_given_node_has_no_parents():
    with pytest.raises(bbn.ModelError, match="'y' has parents, so it cannot be given"):
        bbn.Network("[x][y|x]", given=["y"])


def test_a_side_column_leaves_with_its_setting():
    with_exposure = network(exposure="years")
    assert with_exposure.given == ("years",)
    assert with_exposure.replace(nodes={}) == bbn.Network("[x][y|x]")


@pytest.mark.parametrize("words", [[False, True], ["No", "YES"], ["FALSE", "TRUE"], ["0", "1.0"]])
def test_events_are_read_as_people_write_them(words, tmp_path):
    model = bbn.prior(network(event="died"), ROWS, draws=2, random_seed=0)
    rows = ROWS.assign(died=np.array(words)[ROWS["died"]])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    for data in (rows, tmp_path / "rows.csv"):
        np.testing.assert_allclose(model.log_likelihood(data), model.log_likelihood(ROWS))
    rows = rows.assign(y=rows["y"].mask(rows.index < 2))
    (filled,) = model.impute(rows, m=1, random_seed=0)
    assert filled["died"].tolist() == [words[1], *rows["died"][1:]]


@pytest.mark.parametrize(
    ("make", "family"),
    [
        (lambda rng: rng.lognormal(3, 1.2, 400), "lognormal"),
        (lambda rng: rng.gamma(1.2, 50, 400), "gamma"),
        (lambda rng: 1e-5 * rng.gamma(1.2, 50, 400), "gamma"),
        (lambda rng: rng.lognormal(3, 1, 400) * (rng.random(400) < 0.6), "hurdle_lognormal"),
        (lambda rng: rng.negative_binomial(2, 0.15, 400), "negative_binomial"),
        (lambda rng: np.round(rng.lognormal(8, 1, 400)), "lognormal"),
        (lambda rng: rng.beta(1, 1.2, 400), "beta"),
        (lambda rng: rng.normal(50, 10, 400), "gaussian"),
        (lambda rng: rng.gamma(1.2, 50, 400) - 1, "gaussian"),
    ],
)
def test_an_undeclared_column_gets_a_family_that_fits_its_values(make, family):
    data = pd.DataFrame({"y": make(np.random.default_rng(1))})
    found = bbn.check(bbn.Network("[y]"), data)
    assert found.nodes.loc["y", "family"].split()[0] == family
    assert (f"Took 'y' as {family}: it is never negative" in str(found)) == (family != "gaussian")
    declared = bbn.check(bbn.Network("[y]", continuous=["y"]), data)
    assert declared.nodes.loc["y", "family"].startswith("gaussian")


def test_a_skewed_column_gets_no_negative_imputation():
    rng = np.random.default_rng(33)
    age = rng.normal(50, 10, 900)
    cost, gaps = rng.lognormal(3 + 0.03 * age, 1.2), rng.random(900) < 0.25
    data = pd.DataFrame({"age": age, "cost": np.where(gaps, np.nan, cost)})
    fit = sound_fit(bbn.Network("[age][cost|age]"), data)
    imputed = pd.concat(fit.impute(random_seed=0))["cost"][np.tile(gaps, 20)]
    assert imputed.min() > 0
    # The log of the median has a standard error of about 0.055, from the fit and the draws.
    assert np.log(imputed.median()) == pytest.approx(4.5, abs=0.22)


def test_a_chosen_family_does_not_limit_what_a_cause_is_set_to(tmp_path):
    rng = np.random.default_rng(2)
    dose = rng.uniform(0.1, 10, 100)
    data = pd.DataFrame({"dose": dose, "y": rng.normal(dose - 5)})
    fit = quick_fit(bbn.Network("[dose][y|dose]"), data)
    intercept = fit.idata["posterior"]["y.coefficient"].sel({"y.term": "Intercept"})
    for options in ({"do": {"dose": 0}}, {"evidence": {"dose": 0}}):
        np.testing.assert_allclose(fit.query("y", **options).draws, intercept)
    old = tmp_path / "old.toml"
    old.write_text('format = 1\ngraph = "[dose][y|dose]"')
    families = bbn.check(bbn.Network.from_toml(old), data).nodes["family"]
    assert families["dose"].startswith("gaussian")


def test_counts_that_are_missing_together_become_amounts_if_their_sums_would_be_too_long():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(
        {name: rng.geometric(1 / mean, 500) for name, mean in {"a": 8, "b": 30}.items()}
    )
    network = bbn.Network("[a][b]")
    for rows, family in ((slice(50, 100), "negative_binomial"), (slice(0, 50), "gamma|lognormal")):
        gaps = data.astype(float)
        gaps.iloc[:50, 0] = gaps.iloc[rows, 1] = np.nan
        families = bbn.check(network, gaps).nodes["family"]
        assert families["a"] == "negative_binomial"
        assert families.str.match(family)["b"]


def test_counts_of_rows_and_of_levels_get_their_families_together():
    rng, site = np.random.default_rng(0), np.arange(200) // 5
    data = pd.DataFrame({"site": site, "beds": rng.geometric(0.03, 40)[site]})
    data["visits"] = rng.geometric(0.05, 200)
    schema = bbn.prior(bbn.Network("[beds][visits|beds]", group="site"), data, draws=1).schema
    found = [(v.family.name, v.level) for v in schema.variables]
    assert found == [("negative_binomial", "site"), ("negative_binomial", None)]
