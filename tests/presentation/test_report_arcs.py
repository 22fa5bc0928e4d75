"""The sizes of arcs, against closed forms and brute force over the draws."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from scipy.special import expit, gamma, logit, softmax
from test_report import Page, number

import bayesbn as bbn

N = 400


def draws(fit, name):
    found = fit.idata["posterior"][name].to_numpy()
    return found.reshape(-1, *found.shape[2:])


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    site, x, z = np.arange(N) % 4, rng.normal(50, 10, N), rng.normal(size=N)
    arm, years = rng.integers(2, size=N), rng.uniform(0.5, 3, N)
    eta = (x - 50) / 10 + arm * (0.5 + z) + 0.8 * (site - 1.5)
    time = 5 * np.exp(0.5 * arm + 0.5 * z) * rng.weibull(1.5, N)
    columns = {
        "site": np.array(list("abcd"))[site],
        "x": x,
        "z": z,
        "arm": np.array(["old", "new"])[arm],
        "years": years,
        "ill": np.where(rng.logistic(eta) > 0, "yes", "no"),
        "grade": np.array(["low", "mid", "high"])[np.digitize(rng.logistic(z + arm), [0, 1.5])],
        "kind": np.array(list("pqr"))[np.argmax(rng.gumbel(np.outer(z, [0, 1, -1])), axis=1)],
        "visits": rng.poisson(years * np.exp(0.5 * z + 0.4 * arm)),
        "cost": rng.lognormal(3 + 0.5 * z + 0.3 * arm, 0.7),
        "time": time.clip(max=8),
        "seen": (time < 8).astype(int),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def fit(data):
    network = bbn.Network(
        "[x][z][arm][ill|x:z:arm][grade|z:arm][kind|z][visits|z:arm][cost|z:arm][time|z:arm]",
        given=["x", "z", "arm"],
        nominal={"arm": ["old", "new"]},
        ordinal={"grade": ["low", "mid", "high"]},
        group="site",
        pooling="complete",
        random="intercept",
        nodes={
            "ill": bbn.Node(add_terms=["z:arm"], pooling="partial"),
            "visits": bbn.Node(family="poisson", exposure="years"),
            "cost": bbn.Node(family="lognormal"),
            "time": bbn.Node(event="seen"),
        },
    )
    return quick_fit(network, data, draws=300)


def by_hand(fit, child, rows):
    """Give a child's mean, or each state's probability, by draw and row."""
    one, z, arm = np.ones(N), rows["z"].to_numpy(float), (rows["arm"] == "new").to_numpy(float)
    beta = draws(fit, f"{child}.coefficient")
    if child == "ill":
        site = draws(fit, "ill.group_effect")[:, pd.factorize(rows["site"])[0], 0, 0]
        return {"yes": expit(beta[:, 0] @ [one, rows["x"], z, arm, z * arm] + site)}
    if child == "grade":
        low, mid = expit(draws(fit, "grade.cutpoint").T[..., None] - beta @ [z, arm])
        return {"low": low, "mid": mid - low, "high": 1 - mid}
    if child == "kind":
        logits = np.pad(beta @ [one, z], [(0, 0), (1, 0), (0, 0)])
        return dict(zip("pqr", softmax(logits, axis=1).swapaxes(0, 1), strict=True))
    factor = {
        "visits": rows["years"].to_numpy(),
        "cost": np.exp(draws(fit, "cost.sigma")[:, None] ** 2 / 2),
        "time": gamma(1 + 1 / draws(fit, "time.shape")[:, None]),
    }
    return {None: np.exp(beta @ [one, z, arm]) * factor[child]}


def test_each_family_matches_brute_force_over_rows_and_draws(fit, data):
    table = fit.arc_effects()
    assert len(table) == 3 + 2 * 3 + 3 + 2 * 3
    assert {*table.index.get_level_values("parent")} == {"x", "z", "arm"}
    for (child, parent), line in table.iterrows():
        before, after = (
            by_hand(fit, child, data.assign(**{parent: line[end]}))[line["state"]]
            for end in ("from", "to")
        )
        change = after - before
        # The bootstrap adds the variance of a mean over the rows, and so a little noise.
        of_rows = change.var(axis=1).mean() / N
        noise = 4 * np.sqrt(of_rows / len(change)) + 1e-6
        assert line["mean"] == pytest.approx(change.mean(), abs=noise)
        assert line["baseline"] == pytest.approx(before.mean(), rel=0.01)
        assert line["sd"] ** 2 == pytest.approx(change.mean(axis=1).var() + of_rows, rel=0.2)


def test_a_number_moves_between_round_values_near_its_quartiles(fit, data):
    line = fit.arc_effects("ill").loc["ill", "x"]
    assert [line["from"], line["to"]] == pytest.approx(data["x"].quantile([0.25, 0.75]), abs=1)
    assert line["from"] % 2 == line["to"] % 2 == 0


def test_a_groups_average_and_the_spread_between_groups_match_brute_force(fit, data, tmp_path):
    fit.report(tmp_path / "r.html")
    _, (_, lowest, highest, spread, verdict), *lines = Page(tmp_path / "r.html").rows["groups"]
    chances = 100 * by_hand(fit, "ill", data)["yes"]
    means = pd.Series(chances.mean(axis=0)).groupby(data["site"]).mean()
    assert {line[0]: number(line[2]) for line in lines[:4]} == pytest.approx(dict(means), abs=0.7)
    assert (lowest[-2], highest[-2], verdict) == (means.idxmin(), means.idxmax(), "clear")
    site = draws(fit, "ill.group_effect")[:, np.arange(N) % 4, 0, 0]
    added = pd.DataFrame((chances - 100 * expit(logit(chances / 100) - site)).T)
    assert number(spread) == pytest.approx(added.groupby(data["site"]).mean().std().mean(), abs=0.2)


def linear_rows():
    rng = np.random.default_rng(1)
    person = np.arange(240) // 6
    rows = pd.DataFrame(rng.normal(size=(240, 4)), columns=list("abcd"))
    rows += rng.normal(size=(240, 1))
    rows["size"] = rng.normal(100, 20, 40)[person]
    rows = rows.mask(rng.random(rows.shape) < [0.15, 0.1, 0, 0, 0])
    return rows.assign(person=person, rater=rng.integers(5, size=240))


@pytest.mark.parametrize(
    ("graph", "settings"),
    [
        ("[a][b|a][c|a:b]", {}),
        ("[a][b][c|a:b]", {"given": ["a", "b"]}),
        ("[d][f|d][a|f][b|f][c|f]", {"latent": {"f": "continuous"}}),
        ("[a][b|a][c][d|c]", {"nodes": {"d": bbn.Node(same_as="b")}}),
        ("[size][a][c|size:a]", {"group": ["person", "rater"], "random": "intercept"}),
        ("[a][c|a]", {"sequence": "person", "lags": [("c", "c"), ("a", "c", 2)]}),
    ],
    ids=["gaps", "given", "latent", "tied", "level", "lags"],
)
def test_in_a_linear_network_it_is_the_slope_times_the_change(graph, settings):
    fit = quick_fit(network := bbn.Network(graph, **settings), linear_rows())
    table = fit.arc_effects()
    assert len(table) == len(network.arcs) + len(network.lags)
    for (child, parent), line in table.iterrows():
        slope = fit.coefficients(child).loc["a" if child in network.ties else parent]
        columns = ["mean", "sd", "eti89_lb", "eti89_ub"]
        expected = slope[columns].to_numpy(float) * (line["to"] - line["from"])
        np.testing.assert_allclose(line[columns].to_numpy(float), expected, rtol=1e-4, atol=1e-6)


def test_curves_and_gaps_in_other_parents_give_the_true_change():
    rng = np.random.default_rng(2)
    x, z, arm = rng.uniform(0, 4, 800), rng.normal(size=800), rng.integers(2, size=800)
    y = np.sin(2 * x) + arm * z + z + rng.normal(0, 0.2, 800)
    # The observed z are the low ones, in which the arm does harm.
    rows = pd.DataFrame({"x": x, "z": np.where(y > 0.5, np.nan, z), "arm": arm == 1, "y": y})
    node = bbn.Node(smooth=["x"], add_terms=["z:arm"])
    network = bbn.Network("[x][z][arm][y|x:z:arm]", given=["x", "arm"], nodes={"y": node})
    table = quick_fit(network, rows).arc_effects().loc["y"]
    curve = np.sin(2 * table.loc["x", "to"]) - np.sin(2 * table.loc["x", "from"])
    assert rows["z"].mean() < -0.3
    for parent, truth in {"x": curve, "arm": z.mean()}.items():
        assert abs(table.loc[parent, "mean"] - truth) < min(4 * table.loc[parent, "sd"], 0.2)


def test_a_frequency_table_gives_the_difference_of_its_shares():
    rows = pd.DataFrame({"a": list("uuvvww"), "b": ["no", "yes"] * 3, "n": [9, 1, 5, 5, 2, 8]})
    network = bbn.Network("[a][b|a]", nominal={"b": ["yes", "no"]}, frequency="n")
    table = quick_fit(network, rows.assign(n=rows["n"] * 10**6)).arc_effects()
    assert table[["from", "to", "state"]].to_numpy().tolist() == [["u", own, "yes"] for own in "vw"]
    np.testing.assert_allclose(table[["baseline", "mean"]], [[0.1, 0.4], [0.1, 0.7]], atol=0.001)


def test_a_column_of_mostly_zeros_and_a_derived_one(data):
    rows = data.assign(dose=np.where(np.arange(N) % 10, 0, 30 + data["z"]), square=data["x"] ** 2)
    given = ["dose", "x", "square"]
    network = bbn.Network([(name, "z") for name in given], given=given)
    fit = quick_fit(network, rows)
    table = fit.arc_effects().loc["z"]
    assert table.loc["dose", ["from", "to"]].tolist() == [0, 30]
    assert table.loc[["x", "square"], "mean"].isna().all()
    assert "is an exact function of" in table.loc["x", "note"]
    with pytest.raises(bbn.ModelError, match="no node 'y'"):
        fit.arc_effects("y")


def test_a_relation_that_rests_on_its_prior_is_named_with_what_a_refit_gives(tmp_path):
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"x": rng.normal(size=100)})
    rows["y"] = 0.4 * rows["x"] + rng.normal(size=100)
    rows["z"] = rows["x"] + rng.normal(size=100)

    def under(sd):
        node = bbn.Node(priors={"slopes": bbn.Normal(0, sd)})
        network = bbn.Network("[x][y|x][z|x]", given=["x"], nodes={"y": node})
        return quick_fit(network, rows, draws=1000, tune=300)

    under(0.1).report(tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert "moves 1 of 2 relations" in page.text["model-1"]
    ((_, now, weaker, _),) = (row for row in page.rows["model-1"] if "→" in row[0])
    refit = under(0.1 * np.sqrt(2)).arc_effects("y").iloc[0]
    assert refit["mean"] - number(now) > refit["sd"] / 2
    assert number(weaker) == pytest.approx(refit["mean"], abs=refit["sd"] / 4)
