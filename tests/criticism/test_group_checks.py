"""Checks of nodes with several grouping columns, and of nodes that describe a group."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from scipy import stats

import bayesbn as bbn
from bayesbn.criticism.advice import applied
from bayesbn.criticism.scores import Scores
from bayesbn.families.binding import response_of
from bayesbn.families.family import BUILT_IN


def flagged(checks):
    return checks.index[checks["flagged"]].tolist()


@pytest.mark.parametrize(
    "node", [{"groups": ["subject"]}, {"groups": {"subject": "all"}}, {"pooling": "complete"}]
)
def test_each_column_that_is_left_out_is_checked_and_the_advice_adds_it(node):
    rng, rows = np.random.default_rng(0), np.arange(240)
    data = pd.DataFrame({"subject": rows % 8, "item": rows // 8 % 6, "day": rows // 48})
    data["y"] = rng.normal(np.linspace(-1, 1, 8)[data.subject] + np.linspace(-1, 1, 6)[data.item])
    network = bbn.Network("[y]", group=["subject", "item", "day"], nodes={"y": bbn.Node(**node)})
    checks = (fit := quick_fit(network, data)).check_nodes()
    left_out = ["subject"] * ("pooling" in node) + ["item"]
    assert checks.xs("groups", level="check").index.unique("term").tolist() == [*left_out, "day"]
    assert flagged(checks) == [("y", "groups", column) for column in left_out]
    assert checks.loc[("y", "groups", "item"), "finding"] == "The groups of 'item' differ."
    assert fit.apply_advice(checks).settings("y").groups == {"subject": "all", "item": "all"}


def test_the_test_for_very_many_levels_keeps_its_size_and_has_power():
    rng, level = np.random.default_rng(0), np.append(np.arange(1400) // 2, [0] * 30)
    response, ones = (
        response_of(BUILT_IN["gaussian"], 0, 0.0, 1.0, {}, None, {}),
        np.ones((1, 1430)),
    )

    def p_value(sd):
        y = rng.normal(rng.normal(0, sd, 700)[level])
        return Scores(response, 0 * ones, ones, y, ones.T, rng).likeness(level, slice(1))

    small = sum(p_value(0) < 0.05 for _ in range(600))
    assert stats.binomtest(small, 600, 0.05).pvalue > 1e-4
    assert p_value(1) < 1e-4


def test_a_node_that_describes_a_group_is_checked_on_one_row_of_each():
    """Counted by row, 40 values that each occur 25 times would look like as many humps."""
    rng, site = np.random.default_rng(0), np.repeat(np.arange(40), 25)
    area = rng.normal(size=40)
    data = pd.DataFrame({"site": site, "region": site % 4, "y": rng.normal(area[site])})
    data["area"] = np.where(site == 3, np.nan, area[site])
    network = bbn.Network("[area][y|area]", group=["region", "site"], pooling="complete")
    fit = quick_fit(network, data)
    checks = fit.check_nodes("area", level=1e-4, draws=5)
    assert not flagged(checks)
    assert checks["p_value"].notna().all()
    assert checks.xs("groups", level="check").index.unique("term").tolist() == ["region"]
    assert fit.prior_sensitivity()["likelihood"].notna().all()


def test_advice_on_a_family_allows_for_spreads_that_differ_by_group():
    rng, site = np.random.default_rng(0), np.arange(600) % 6
    x = rng.normal(size=600)
    y = rng.normal(0, np.exp(0.5 * x + np.linspace(-1.5, 1.5, 6)[site]))
    network = bbn.Network("[x][y|x]", given=["x"], continuous=["y"], group="site")
    fit = quick_fit(network, pd.DataFrame({"x": x, "y": y, "site": site}))
    checks = fit.check_nodes(draws=5)
    assert checks.loc[("y", "spread", "x"), "settings"] == {"spread": ("x",)}
    assert fit.prior_sensitivity().index.equals(fit.summary().index)


def sloped_rows(sd):
    """Sites with a high x have a high y for other reasons, which is no slope that varies."""
    rng, rows = np.random.default_rng(0), np.arange(600)
    site, level = rows % 12, np.linspace(-1, 1, 12)
    x = rng.normal(level[site])
    y = rng.normal(2 * level[site] + (0.5 + sd * rng.permutation(level)[site]) * x)
    return pd.DataFrame({"site": site, "day": rows // 120, "area": level[site], "x": x, "y": y})


@pytest.mark.parametrize("sd", [0, 0.8])
def test_a_slope_that_varies_is_flagged_and_the_advice_lets_it(sd):
    network = bbn.Network(
        "[x][area][y|x:area]", given=["x", "area"], group="site", random="intercept"
    )
    fit = quick_fit(network, sloped_rows(sd))
    checks = fit.check_nodes(level=1e-4, draws=5)
    slopes = checks.xs("slopes by group", level="check")
    assert slopes["flagged"].to_dict() == {("y", "x"): bool(sd)}
    if sd:
        mended = quick_fit(fit.apply_advice(checks), sloped_rows(sd))
        assert mended.network.settings("y").groups == {"site": "slopes"}
        assert not flagged(mended.check_nodes(level=1e-4, draws=5))


def test_advice_on_slopes_leaves_the_other_columns_as_they_were():
    network = bbn.Network("[x][y|x]", given=["x"], group=["site", "day"], random="intercept")
    fit = quick_fit(network, sloped_rows(0.8))
    checks = fit.check_nodes(level=1e-4, draws=5)
    assert checks.loc[("y", "slopes by group", "x by site"), "flagged"]
    assert fit.apply_advice(checks).settings("y").groups == {"site": "slopes", "day": "intercept"}


def test_pieces_of_advice_on_several_columns_add_up():
    network = bbn.Network("[x][y|x]", group=["a", "b", "c"], random="intercept")
    pieces = [{"a": "slopes", "b": "intercept"}, {"a": "intercept", "b": "slopes"}, ["a", "b", "c"]]
    for order in (pieces, pieces[::-1]):
        found = applied(network, [("y", {"groups": own}) for own in order]).settings("y")
        assert found.groups == {"a": "slopes", "b": "slopes", "c": "intercept"}


@pytest.mark.parametrize("n_levels", [5, 100])
def test_the_test_of_slopes_keeps_its_size_where_levels_differ_in_spread(n_levels):
    rng, ones = np.random.default_rng(0), np.ones((1, 500))
    response = response_of(BUILT_IN["gaussian"], 0, 0.0, 1.0, {}, None, {})
    level, x = np.arange(500) % n_levels, rng.normal(size=(500, 1))

    def p_value():
        y = rng.normal(0.3 * x[:, 0], np.exp(np.linspace(-0.7, 0.7, n_levels))[level])
        return Scores(response, 0 * ones, ones, y, ones.T, rng).varying_slopes(level, x, slice(1))

    small = sum(p_value() < 0.05 for _ in range(600))
    assert stats.binomtest(small, 600, 0.05, alternative="greater").pvalue > 1e-4
