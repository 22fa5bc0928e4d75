"""Questions about nodes that describe a group."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from fixed_draws import fixed, flat
from scipy import stats

import bayesbn as bbn

NEW = bbn.NEW_GROUP
BEDS, KINDS, ROWS = np.array([1.5, 2.25, 4, 7, 8.5]), np.array([0, 1, 0, 1, 1]), [6, 7, 8, 9, 10]
OFFSETS = np.array([0.1, -0.2, 0.3, 0, -0.1])


def hospitals():
    site = np.repeat(np.arange(5), ROWS)
    y = np.random.default_rng(0).normal(2 * BEDS[site], 0.3)
    return pd.DataFrame({"site": site, "beds": BEDS[site], "kind": KINDS[site], "y": y})


def model_of(given=(), draws=2000):
    network = bbn.Network(
        "[kind][beds][y|beds]" if given else "[kind][beds|kind][y|beds]",
        nominal={"kind": [0, 1]},
        continuous=["beds", "y"],
        group="site",
        random="intercept",
        given=given,
    )
    values = {"y.coefficient": [0, 2], "y.sigma": 1, "y.group_sd": 0.5, "kind.coefficient": 0}
    values |= {"y.group_effect": OFFSETS[:, None]}
    values |= {} if given else {"beds.coefficient": [3, 4], "beds.sigma": 1}
    return fixed(network, hospitals(), values, draws)


@pytest.mark.parametrize("given", [(), ["beds"]])
def test_a_fitted_level_has_its_own_value_unless_one_is_set(given):
    model, means = model_of(given, 3), 2 * BEDS + OFFSETS
    for answer, expected in (
        (model.query("y", group=2), means[2]),
        (model.query("beds", group=2), 4),
        (model.query("kind", group=3)[1], 1),
        (model.query("y", {"beds": 5}, group=2), 10.3),
        (model.query("y", do={"beds": 5}, group=2), 10.3),
        (model.query("y", {"kind": 1}, group=2), means[2]),
        (model.query("y"), np.average(means, weights=ROWS)),
        (model.query("y", {"kind": 1}), np.average(means, weights=ROWS * KINDS)),
        (model.query("y", {"beds": (4, 7)}), np.average(means[2:4], weights=ROWS[2:4])),
        (model.query("beds", above=4), 19 / 40),
        (
            model.query("beds", {"y": 12}),
            np.average(BEDS, weights=ROWS * stats.norm.pdf(12, means)),
        ),
        (
            model.query("beds", {"y": 11}, at_most=4),
            np.average(BEDS <= 4, weights=ROWS * stats.norm.pdf(11, means)),
        ),
    ):
        np.testing.assert_allclose(answer.draws, expected, atol=1e-6, err_msg=answer.label)
    rows = pd.DataFrame({"site": [4, 0, 0], "beds": [np.nan, np.nan, np.nan]})
    np.testing.assert_allclose(model.predict(rows, "y")["mean"], means[[4, 0, 0]])
    rows = model.simulate(200, random_seed=0)
    np.testing.assert_array_equal(rows.beds, BEDS[rows.site.astype(int)])
    assert model.simulate(50, group=NEW, random_seed=0)[["beds", "kind"]].nunique().max() == 1


def test_setting_a_levels_node_changes_those_that_follow_it():
    model = model_of(draws=3)
    np.testing.assert_allclose(model.query("y", do={"kind": 1}, group=2).draws, 14.3)
    np.testing.assert_allclose(model.table("beds")["mean"], [3, 7])
    rows = model.simulate(200, do={"kind": 1}, random_seed=0)
    assert (rows.groupby("site").beds.nunique() == 1).all()
    assert not rows.beds.isin(BEDS).any()


def test_a_new_level_draws_its_value_once():
    model = model_of()
    np.testing.assert_allclose(model.query("kind", group=NEW).draws, 0.5)
    found = flat(model.query("y", group=NEW))
    halves = stats.norm([[6], [14]], np.hypot(2, 0.5))
    assert stats.kstest(found, lambda y: halves.cdf(y).mean(axis=0)).pvalue > 1e-4
    rows = model.simulate(400, group=NEW, draw=7, random_seed=0)
    assert rows.y.mean() == pytest.approx(found[7], abs=4 / 400**0.5)
    likelihood = stats.norm.pdf(11, [6, 14], np.sqrt(5.25))
    np.testing.assert_allclose(
        flat(model.query("kind", {"y": 11}, group=NEW)[1]).mean(),
        likelihood[1] / likelihood.sum(),
        atol=0.01,
    )
    found = flat(model.query("y", {"beds": (None, 3), "kind": 0}, group=NEW))
    assert found.mean() == pytest.approx(2 * stats.truncnorm.mean(-9, 0, 3), abs=4 * 1.3 / 700**0.5)


def test_a_value_that_a_level_lacks_is_what_its_rows_say():
    data = hospitals()
    data.loc[data.site == 3, "beds"] = np.nan
    network = bbn.Network(
        "[beds][y|beds]", continuous=["beds", "y"], group="site", pooling="complete"
    )
    fit = quick_fit(network, data.drop(columns="kind"))
    elsewhere = fit.predict(pd.DataFrame({"site": [9, 9], "beds": [3, np.nan]}), "y")
    assert elsewhere["mean"][0] == pytest.approx(6, abs=0.3)
    assert elsewhere["sd"][1] > 3
    # Its nine rows give the value an sd of 0.05, and the line as much again.
    assert flat(fit.query("beds", group=3)).mean() == pytest.approx(7, abs=0.3)
    assert flat(fit.query("y", group=3)).mean() == pytest.approx(
        data.y[data.site == 3].mean(), abs=0.1
    )
