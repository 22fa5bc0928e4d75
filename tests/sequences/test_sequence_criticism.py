"""Checks, the tree for ArviZ and files to share, where there are lags."""

import sys
import warnings

import arviz_stats as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from test_sequence_scores import LAGGED, PANEL, SHORT, by_hand, normal_terms, panel

import bayesbn as bbn
from bayesbn.errors import ModelError

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.errors.ConvergenceWarning")
BRIEF = SHORT | {"draws": 300}


def flagged(fit):
    checks = fit.check_nodes(draws=7)
    return checks[checks["flagged"]]


@pytest.fixture(scope="module")
def gappy():
    data = panel(60, 5, seed=0).sample(frac=0.95, random_state=0, ignore_index=True)
    data.loc[::9, "y"] = np.nan
    return bbn.fit(LAGGED, data, **BRIEF), data


def test_a_right_model_passes_and_copies_are_not_shown(gappy):
    checks = gappy[0].check_nodes(draws=7)
    assert checks.index.unique("node").tolist() == ["x", "y", "y[start]"]
    assert {("x", "earlier value", "x[t-1]"), ("y", "earlier value", "y[t-2]")} < {*checks.index}
    assert checks["p_value"].notna().all()
    assert not checks["flagged"].any()
    with pytest.raises(ModelError, match="Name 'y'"):
        gappy[0].check_nodes("y[t-1]")


def test_advice_adds_a_lag_and_mends_a_start_regression():
    data = panel(150, 5, seed=1)
    data["x"] += 0.8 * data.groupby("id")["x"].shift(fill_value=0)
    first = data["t"] == 0
    data["y"] = np.random.default_rng(0).normal(data["x"] + first * data["x"] ** 2)
    fit = bbn.fit(LAGGED, data, **BRIEF)
    found = flagged(fit)
    assert {("x", "earlier value", "x[t-1]"), ("y[start]", "curvature", "x")} <= {*found.index}
    mended = fit.apply_advice(found)
    assert ("x", "x", 1) in mended.lags
    assert mended.sliced.settings("y[start]").smooth == ("x",)
    assert not mended.sliced.settings("y").smooth


def test_advice_for_a_tied_node_goes_to_its_source():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd"))
    data["d"] += data["c"] ** 2
    network = bbn.Network("[a][b|a][c][d|c]", nodes={"d": bbn.Node(same_as="b")})
    fit = bbn.fit(network, data, **BRIEF)
    found = flagged(fit).loc[[("d", "curvature", "c")]]
    assert "for 'b'" in found["advice"].iloc[0]
    assert fit.apply_advice(found).settings("b").smooth == ("a",)


def test_the_tree_predicts_one_step_ahead(gappy):
    fit, data = gappy
    tree = fit.to_arviz(random_seed=0, progressbar=False)
    before = data.assign(t=data["t"] + 1).set_index(["id", "t"])["y"].rename("y[t-1]")
    rows = data.join(before, on=["id", "t"]).dropna()
    assert tree["observed_data"]["y.row"].to_numpy().tolist() == rows.index.tolist()
    parents = {name: rows[name].to_numpy() for name in ("x", "y[t-1]")}
    scores = tree["log_likelihood"].to_dataset()
    expected = normal_terms(fit, "y", rows["y"].to_numpy(), **parents)
    np.testing.assert_allclose(scores["y"].to_numpy().reshape(expected.shape), expected)
    total = sum(own.sum([d for d in own.dims if d.endswith("row")]) for own in scores.values())
    np.testing.assert_allclose(total, fit.log_likelihood().sum("sequence"))
    drawn = tree["posterior_predictive"]["y"].mean(["chain", "draw"])
    assert np.corrcoef(drawn, 0.5 * rows["x"] + 0.6 * rows["y[t-1]"])[0, 1] > 0.98


def test_prior_sensitivity_scales_the_likelihood_of_sequences():
    data = panel(8, 4, seed=2)
    fit = bbn.fit(LAGGED, data, **BRIEF)
    total = xr.Dataset({"all": (["chain", "draw"], sum(by_hand(fit, data)).sum(1).reshape(2, -1))})
    tree = xr.DataTree.from_dict({"posterior": fit.idata["posterior"], "log_likelihood": total})
    expected = az.psense(tree, group="likelihood", var_names=["y.sigma"])["y.sigma"]
    found = fit.prior_sensitivity().loc[("y", "sigma"), "likelihood"]
    assert found == pytest.approx(float(expected), rel=1e-3)


def test_a_shared_file_holds_no_first_or_last_value(tmp_path):
    data = panel(40, 6, seed=3, spread=1.0).query("t < 3 or id > 'p00'")
    data["y"] += data.groupby("id")["y"].transform("first") * (data["t"] > 0)
    network = bbn.Network("[x][y|x]", lags=[("y", "y"), ("x", "y")], group="id", **PANEL)
    fit = bbn.fit(network, data, **BRIEF)
    fit.save(tmp_path / "fit.nc", data=False)
    shared, tree = bbn.load(tmp_path / "fit.nc"), xr.load_datatree(tmp_path / "fit.nc")
    held = np.hstack([own.to_numpy().ravel() for own in tree["groupings"].data_vars.values()])
    assert not np.isclose(held[:, None], data[["x", "y"]].to_numpy().ravel(), 0, 1e-9).any()
    own = shared.schema.grouping("id")
    assert np.isnan([own.means["y[t-1]"], own.means["x[t-1]"]]).all()
    assert min(own.pools.sizes) >= 3 + 4 * 6

    history = data[data["id"] == "p07"]
    before, after = (model.forecast(history, "y", steps=2).draws for model in (fit, shared))
    np.testing.assert_allclose(after, before, atol=1e-8)
    # A new person's first value still says what their effect will be.
    new = history.drop(columns="id").head(1).assign(y=2.0)
    before, after = (float(model.forecast(new, "y").draws.mean()) for model in (fit, shared))
    assert after == pytest.approx(before, abs=0.1)


def measure(count):
    """Print how often right models get any flag, and how often a lag that is left out is found."""
    warnings.simplefilter("ignore", bbn.ConvergenceWarning)
    cases = {
        "sound, 60 sequences of 5": (LAGGED, 60, 5, 0.0),
        "sound, with people's own effects": (
            LAGGED.replace(group="id", random="intercept"),
            60,
            5,
            1.0,
        ),
        "sound, one series of 200": (LAGGED, 1, 200, 0.0),
        "the lag left out": (LAGGED.replace(lags=[("x", "y")]), 60, 5, 0.0),
    }
    for name, (network, n, length, spread) in cases.items():
        hits = np.zeros(2, int)
        for seed in range(count):
            data = panel(n, length, seed, spread)
            data.loc[np.random.default_rng([seed, 1]).random(len(data)) < 0.1, "y"] = np.nan
            checks = bbn.fit(network, data, **BRIEF | {"draws": 100}).check_nodes()
            found = checks[checks["flagged"]].index.get_level_values("check")
            hits += [len(found) > 0, "earlier value" in found]
        print(
            f"{name}: any flag in {hits[0]}, and that of a lag in {hits[1]}, of {count}", flush=True
        )


if __name__ == "__main__":
    measure(int(sys.argv[1]))
