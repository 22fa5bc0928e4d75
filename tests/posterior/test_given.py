"""Given columns: they add nothing to a score, and questions average them over the fitted rows."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, sound_fit
from scipy import stats
from scipy.special import expit, logsumexp

import bayesbn as bbn

NETWORK = bbn.Network(
    "[age][sex][ill|age:sex][cost|age:ill]",
    given=["age", "sex"],
    continuous=["age", "cost"],
    group="site",
    random="intercept",
)


@pytest.fixture(scope="module")
def data():
    """Rows whose given columns follow each other and the site closely."""
    rng, site = np.random.default_rng(0), np.arange(120) % 3
    male = rng.random(120) < 0.2 + 0.3 * site
    age = np.round(40 + 25 * male + rng.normal(0, 9, 120))
    ill = rng.random(120) < expit(0.1 * (age - 50) - male + 0.4 * site)
    return pd.DataFrame(
        {
            "age": age,
            "sex": np.where(male, "m", "f"),
            "ill": np.where(ill, "yes", "no"),
            "cost": rng.normal(age + 20 * ill, 5),
            "site": np.array(list("abc"))[site],
        }
    )


@pytest.fixture(scope="module")
def fit(data):
    return quick_fit(NETWORK, data)


def by_hand(fit, rows):
    """Give (draw, row) chances of being ill, and the cost's mean if not, its rise and its sd."""
    posterior = fit.idata["posterior"].to_dataset().stack(sample=("chain", "draw"))

    def linear(node, term):
        own = posterior[f"{node}.coefficient"].sel({f"{node}.term": term})
        return own.squeeze().to_numpy()[:, None]

    def shift(node):
        effects = posterior[f"{node}.group_effect"].sel(group=rows["site"].to_numpy())
        return effects.to_numpy().reshape(len(rows), -1).T + linear(node, "Intercept")

    age, male = rows["age"].to_numpy(), (rows["sex"] == "m").to_numpy()
    chance = expit(shift("ill") + linear("ill", "age") * age + linear("ill", "sex[m]") * male)
    sd = posterior["cost.sigma"].to_numpy()[:, None]
    return chance, shift("cost") + linear("cost", "age") * age, linear("cost", "ill[yes]"), sd


def draws(answer):
    return answer.draws.to_numpy().ravel()


def test_given_columns_have_no_parameters_and_no_score(fit, data):
    assert list(fit.summary().index.unique("node")) == ["ill", "cost"]
    (chance, mean, rise, sd), ill = by_hand(fit, data), (data["ill"] == "yes").to_numpy()
    expected = stats.bernoulli.logpmf(ill, chance)
    expected += stats.norm.logpdf(data["cost"].to_numpy(), mean + rise * ill, sd)
    np.testing.assert_allclose(fit.log_likelihood().to_numpy().reshape(-1, 120), expected)
    with pytest.raises(bbn.ModelError, match="'age' is given"):
        fit.loo("age")


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({}, {}),
        ({"evidence": {"sex": "f"}}, {"sex": "f"}),
        ({"do": {"age": 70}}, {"age": 70}),
        ({"group": "b"}, {"site": "b"}),
    ],
)
def test_what_is_not_in_the_evidence_is_averaged_over_the_rows(fit, data, options, changes):
    expected = by_hand(fit, data.assign(**changes))[0].mean(axis=1)
    np.testing.assert_allclose(draws(fit.query("ill", **options)["yes"]), expected)


@pytest.mark.parametrize(
    ("evidence", "rows"),
    [({"age": (40, 62)}, "40 <= age <= 62"), ({"sex": {"m": 1}}, "sex == 'm'")],
)
def test_a_range_or_soft_evidence_picks_rows(fit, data, evidence, rows):
    expected = by_hand(fit, data.query(rows))[0].mean(axis=1)
    np.testing.assert_allclose(draws(fit.query("ill", evidence)["yes"]), expected)


def test_evidence_on_a_modelled_node_weighs_the_rows(fit, data):
    chance, mean, rise, sd = by_hand(fit, data)
    weights = chance / chance.sum(axis=1, keepdims=True)
    ill = {"ill": "yes"}
    np.testing.assert_allclose(draws(fit.query("age", ill)), weights @ data["age"])
    np.testing.assert_allclose(draws(fit.query("sex", ill)["m"]), weights @ (data["sex"] == "m"))
    above = (weights * stats.norm.sf(70, mean + rise, sd)).sum(axis=1)
    np.testing.assert_allclose(draws(fit.query("cost", ill, above=70)), above)
    median = draws(fit.query("cost", ill, quantile=0.5))[:, None]
    below = (weights * stats.norm.cdf(median, mean + rise, sd)).sum(axis=1)
    np.testing.assert_allclose(below, 0.5, atol=2e-4)
    drawn = draws(fit.query("cost", ill, predictive=True, random_seed=0))[:, None]
    shares = (weights * stats.norm.cdf(drawn, mean + rise, sd)).sum(axis=1)
    assert stats.kstest(shares, "uniform").pvalue > 1e-4


def test_new_rows_with_gaps_take_their_given_values_from_the_fitted_rows(fit, data):
    rows = pd.DataFrame({"age": np.nan, "sex": ["m"], "ill": "yes", "cost": np.nan, "site": "a"})
    chance = by_hand(fit, data.assign(sex="m", site="a"))[0]
    np.testing.assert_allclose(fit.log_likelihood(rows).to_numpy().ravel(), np.log(chance.mean(1)))
    assert fit.deviance(rows) == pytest.approx(-2 * logsumexp(np.log(chance), b=1 / chance.size))
    asked = fit.query("cost", {"sex": "m", "ill": "yes"}, group="a")
    assert fit.predict(rows, "cost")["mean"].item() == pytest.approx(asked.draws.mean())
    ages = pd.concat(fit.impute(rows, m=200, random_seed=0))["age"]
    expected = (chance @ data["age"] / chance.sum(axis=1)).mean()
    assert ages.isin(data["age"]).all()
    assert ages.mean() == pytest.approx(expected, abs=4 * data["age"].std() / np.sqrt(200))


def test_simulated_rows_keep_the_given_columns_together(fit, data):
    columns = ["age", "sex", "site"]
    rows = fit.simulate(500, random_seed=0)[columns].itertuples(index=False)
    assert set(rows) <= set(data[columns].itertuples(index=False))


def test_a_new_group_agrees_with_its_simulated_rows(fit):
    each = [fit.simulate(100, group=bbn.NEW_GROUP, draw=d, random_seed=d) for d in range(200)]
    rows = pd.concat(each, keys=range(200)).query("cost > 70")
    share = (rows["ill"] == "yes").mean()
    excess = ((rows["ill"] == "yes") - share).groupby(level=0).sum()
    answer = fit.query("ill", {"cost": (70, None)}, group=bbn.NEW_GROUP)["yes"].draws
    error = np.hypot(np.sqrt((excess**2).sum()) / len(rows), answer.std().item() / np.sqrt(100))
    assert answer.mean() == pytest.approx(share, abs=4 * error)


def test_a_file_without_rows_asks_for_the_given_values(fit, tmp_path):
    fit.save(tmp_path / "fit.nc", data=False)
    with pytest.warns(bbn.ConvergenceWarning):
        shared = bbn.load(tmp_path / "fit.nc")
    whole = {"age": 50, "sex": "f"}
    np.testing.assert_allclose(draws(shared.query("ill", whole)), draws(fit.query("ill", whole)))
    for ask in (
        lambda: shared.query("ill", {"sex": "f"}),
        lambda: shared.simulate(5, do={"sex": "f"}),
    ):
        with pytest.raises(bbn.ModelError, match="needs values of 'age'"):
            ask()


def test_given_values_that_cancel_are_not_needed():
    network = bbn.Network("[x][m|x][y|m]", given=["x"], continuous=["x", "m", "y"])
    slopes = {
        "m": {"coefficients": {"x": 1}, "sigma": 1},
        "y": {"coefficients": {"m": 2}, "sigma": 1},
    }
    assert bbn.known(network, slopes).query("y", {"m": 3}).draws.item() == pytest.approx(6)
    rows = pd.DataFrame({"x": [1.0, 2.5, 4.0], "m": [0.0, 1.5, 1.0], "y": [0.5, 1.0, 3.0]})
    model = bbn.prior(network, rows, draws=3, random_seed=0)
    found = model.predict(pd.DataFrame({"m": [3, np.nan, 1]}), "y")["mean"]
    expected = [model.query("y", {"m": m}).draws.mean() for m in (3, None, 1)]
    np.testing.assert_allclose(found, expected)


def test_gaps_in_a_given_column_are_imputed_from_the_others_and_the_outcome():
    rng = np.random.default_rng(1)
    a = rng.normal(size=600)
    b = 2 * a + rng.normal(size=600)
    y = a + b + rng.normal(size=600)
    # Gaps follow the outcome, so complete rows alone would give a slope near 0.7.
    gaps = rng.random(600) < expit(2 * y)
    data = pd.DataFrame({"a": a, "square": a**2, "b": np.where(gaps, np.nan, b), "y": y})
    network = bbn.Network("[a][square][b][y|a:b]", given=["a", "square", "b"])
    fit = sound_fit(network, data)
    slope = fit.coefficients("y").loc["b"]
    assert slope["mean"] == pytest.approx(1, abs=4 * slope["sd"])
    imputed = np.mean([table["b"][gaps] for table in fit.impute(random_seed=0)], axis=0)
    # Given a and y, b has the sd 0.71; without either it would have 1 or more.
    assert np.std(imputed - b[gaps]) < 0.9
    assert fit.query("y").draws.mean() == pytest.approx(y.mean(), abs=0.2)


def test_models_may_differ_in_their_given_columns_but_not_in_what_they_score(fit, data):
    fewer = quick_fit(NETWORK.replace(graph="[age][ill|age][cost|age:ill]"), data)
    comparison = bbn.compare({"all": fit, "fewer": fewer}, criterion="waic")
    assert set(comparison.table.index) == {"all", "fewer"}
    with pytest.raises(bbn.DataError, match=r"differ in the observed nodes 'sex'.*given"):
        bbn.compare({"all": fit, "scored": quick_fit(NETWORK.replace(given=["age"]), data)})


def test_given_nodes_have_no_share_of_loo(fit):
    shares = bbn.compare({"all": fit}, progressbar=False).by_node["elpd"]
    assert list(shares.index.unique("node")) == ["ill", "cost"]
