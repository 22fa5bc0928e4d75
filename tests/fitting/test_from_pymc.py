"""Draws that PyMC made give the same `Fit` as the package's own."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from every_family import NETWORK, every_family_data, every_family_fit
from examples import quick_fit, sound_fit
from rich_programs import STUDY, study_data, study_fit

import bayesbn as bbn

LINE = bbn.Network("[x][y|x]")


def line_data():
    rng = np.random.default_rng(0)
    x = rng.normal(20, 4, 60)
    return pd.DataFrame({"x": x, "y": rng.normal(45 + 2 * x, 3)})


@cache
def line_fit():
    return sound_fit(LINE, line_data())


def with_posterior(fit, change):
    return xr.DataTree.from_dict({"posterior": change(fit.idata.posterior.to_dataset())})


def assert_same_posterior(first, second):
    a, b = first.summary(), second.summary()
    assert a.index.equals(b.index)
    error = np.hypot(a["sd"] / a["ess_bulk"] ** 0.5, b["sd"] / b["ess_bulk"] ** 0.5)
    assert (abs(a["mean"] - b["mean"]) < 4.8 * error).all()


def test_both_engines_give_the_same_fit(tmp_path):
    network = NETWORK.replace(
        nodes={
            **NETWORK.nodes,
            **dict.fromkeys(["x", "kind", "flag"], bbn.Node(pooling="complete")),
        }
    )
    data = every_family_data(90)
    with warnings.catch_warnings(action="ignore", category=bbn.ConvergenceWarning):
        theirs = bbn.fit(
            network, data, engine="pymc", chains=2, retry=False, random_seed=1, progressbar=False
        )
    ours = quick_fit(network, data, draws=1000)
    assert_same_posterior(ours, theirs)
    assert set(theirs.idata.sample_stats) == set(ours.idata.sample_stats)
    theirs.save(tmp_path / "fit.nc")
    with warnings.catch_warnings(action="ignore", category=bbn.ConvergenceWarning):
        loaded = bbn.load(tmp_path / "fit.nc")
    assert loaded.settings["engine"] == "pymc"
    pd.testing.assert_frame_equal(loaded.summary(), theirs.summary())


def test_an_unknown_engine_is_refused():
    with pytest.raises(bbn.ModelError, match="engine"):
        bbn.fit(LINE, line_data(), engine="stan")


def test_a_model_extended_by_hand_becomes_a_fit():
    data, plain = line_data(), line_fit().coefficients("y").loc["x"]
    with bbn.to_pymc(LINE, data, by_node=True) as model:
        pm.Normal("earlier study", model["y.coefficient"][1], 0.05, observed=2.3)
        fixed = pm.do(model, {"y.sigma": 3.0})
    trace = pm.sample(model=fixed, chains=4, nuts_sampler="nutpie", random_seed=1, quiet=True)
    fit = bbn.from_pymc(LINE, data, trace)

    # With sigma known the posterior is normal. The prior's sd is over 20 times the likelihood's.
    centred = data.x - data.x.mean()
    precisions = np.array([centred @ centred / 9, 1 / 0.05**2])
    expected = precisions @ [centred @ data.y / (centred @ centred), 2.3] / precisions.sum()
    slope = fit.coefficients("y").loc["x"]
    assert slope["mean"] == pytest.approx(expected, abs=0.002 + 4 * slope["sd"] / 1000**0.5)
    assert abs(slope["mean"] - plain["mean"]) > 0.1
    effect = fit.query("y", do={"x": 21}) - fit.query("y", do={"x": 20})
    assert effect.summary()["mean"].item() == pytest.approx(slope["mean"])
    assert fit.verdict.ok
    trace["sample_stats"]["diverging"][0, :5] = True
    with pytest.warns(bbn.ConvergenceWarning, match="most likely because of"):
        bbn.from_pymc(LINE, data, trace)
    trace["posterior"]["tau"] = trace["posterior"]["x.sigma"]
    with pytest.warns(bbn.ConvergenceWarning, match=r"what was added to it \('tau'\)"):
        bbn.from_pymc(LINE, data, trace)
    assert fit.loo().elpd == fit.loo(repair=False).elpd
    with pytest.raises(bbn.ModelError, match="came from from_pymc"):
        bbn.kfold(fit, folds=2, progressbar=False)


@pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
def test_draws_are_read_by_label():
    fit = every_family_fit()

    def shuffle(draws):
        turned = {dim: slice(None, None, -1) for dim in draws.dims if dim not in ("chain", "draw")}
        return draws.isel(turned).transpose(..., "draw", "chain").assign(extra=draws["x.sigma"])

    again = bbn.from_pymc(NETWORK, every_family_data(), with_posterior(fit, shuffle))
    pd.testing.assert_frame_equal(again.summary(), fit.summary())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.drop_vars("y.sigma"), "have no 'y.sigma'"),
        (lambda d: d.assign({"y.sigma": -d["y.sigma"]}), "'y' are impossible"),
        (lambda d: d.assign({"y.group_sd": d["y.sigma"]}), "have 'y.group_sd', which 'y' does not"),
        (lambda d: d.assign({"y.nu": d["y.sigma"]}), "have 'y.nu', which 'y' does not"),
        (lambda d: d.where(d.draw > 0), "missing or not finite"),
        (lambda d: d.assign({"y.sigma": d["y.coefficient"]}), "must have the dimensions"),
        (lambda d: d.assign_coords({"y.term": ["Intercept", "z"]}), "has the labels"),
    ],
)
def test_draws_of_another_model_are_refused(change, message):
    with pytest.raises(bbn.ModelError, match=message):
        bbn.from_pymc(LINE, line_data(), with_posterior(line_fit(), change))


def test_draws_that_saw_other_rows_are_refused():
    data, tree = line_data(), with_posterior(line_fit(), lambda draws: draws)
    tree["observed_data"] = xr.Dataset({"y": ("row", data.y[::-1])})
    with pytest.raises(bbn.DataError, match="other values of 'y'"):
        bbn.from_pymc(LINE, data, tree)
    tree["constant_data"] = xr.Dataset({"x": ("row", data.x)})
    with pytest.raises(bbn.ModelError, match=r"'x' was set by pm\.do"):
        bbn.from_pymc(LINE, data, tree)
    with pytest.raises(bbn.ModelError, match="DataTree"):
        bbn.from_pymc(LINE, data, tree["posterior"].to_dataset())


def test_draws_that_saw_other_groups_are_refused():
    data, tree = every_family_data(), with_posterior(every_family_fit(), lambda draws: draws)
    tree["constant_data"] = xr.Dataset({"site": ("row", np.arange(len(data))[::-1] % 3)})
    with pytest.raises(bbn.DataError, match="other values of 'site'"):
        bbn.from_pymc(NETWORK, data, tree)


@pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
def test_given_columns_may_be_constant_data_but_not_other_data():
    data, tree = study_data(), with_posterior(study_fit(), lambda draws: draws)
    model = bbn.to_pymc(STUDY, data, by_node=True)
    tree["constant_data"] = xr.Dataset(
        {name: ("row", model[name].get_value()) for name in ("age", "years", "tries", "died")}
    )
    again = bbn.from_pymc(STUDY, data, tree)
    pd.testing.assert_frame_equal(again.summary(), study_fit().summary())
    with pytest.raises(bbn.DataError, match="other values of 'years'"):
        bbn.from_pymc(STUDY, data.assign(years=data["years"] + 1), tree)


def test_a_sum_over_a_count_that_stopped_too_soon_is_refused():
    rng = np.random.default_rng(0)
    n = rng.poisson(6, 80)
    data = pd.DataFrame({"n": np.where(np.arange(80) < 9, np.nan, n), "y": rng.normal(n, 2)})
    network = bbn.Network("[n][y|n]", count=["n"])
    tree = sound_fit(network, data).idata
    with pytest.raises(bbn.ModelError, match=r"stopped too soon.*cuts=\{'n': "):
        bbn.from_pymc(network, data, tree, cuts={"n": 8})
    with pytest.raises(bbn.ModelError, match="Only a count can have a cut"):
        bbn.to_pymc(network, data, cuts={"y": 8})


def test_chains_that_number_latent_states_differently_are_matched():
    rng = np.random.default_rng(0)
    z = rng.random(200) < 0.3
    data = pd.DataFrame({"u": rng.normal(4.0 * z), "v": rng.normal(-3.0 * z)})
    network = bbn.Network("[z][u|z][v|z]", latent={"z": 2})
    fit = sound_fit(network, data)

    def exchange(draws):
        draws = draws.copy(deep=True)
        draws["z.coefficient"].values[0] *= -1
        for name in ("u.coefficient", "v.coefficient"):
            intercept, effect = draws[name].values[0].T
            intercept += effect
            effect *= -1
        return draws

    again = bbn.from_pymc(network, data, with_posterior(fit, exchange))
    np.testing.assert_allclose(again.summary()["mean"], fit.summary()["mean"], atol=1e-9)
