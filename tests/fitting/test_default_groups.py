"""What groups can differ in under the default, and how its verdict counts their effects."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from examples import sound_fit

import bayesbn as bbn
from bayesbn.fitting.verdict import judge


def test_each_site_has_its_own_residual_sd():
    rng, site = np.random.default_rng(27), np.arange(6).repeat(200)
    data = pd.DataFrame({"site": site})
    data["y"] = rng.normal(rng.normal(0, 2, 6)[site], np.where(site == 0, 10, 2))
    fit = sound_fit(bbn.Network("[y]", group="site"), data)
    for label, own in list(data.groupby("site").y)[:2]:
        low, high = own.mean() + 1.6 * own.std() * np.array([-1, 1])
        inside = fit.query("y", at_most=high, group=label) - fit.query(
            "y", at_most=low, group=label
        )
        # The posterior sd of this share is 0.02.
        assert inside.draws.mean() == pytest.approx(0.89, abs=0.02)


def test_each_site_has_its_own_spacing_of_cutpoints():
    site, place = np.divmod(np.arange(1500), 250)
    middle, u = np.where(site < 3, 0.76, 0.16), (place + 0.5) / 250
    data = pd.DataFrame({"site": site, "y": 1 * (u > (1 - middle) / 2) + (u > (1 + middle) / 2)})
    fit = sound_fit(bbn.Network("[y]", ordinal=["y"], group="site"), data)
    found = [fit.query("y", group=label)[1].draws.mean() for label in (0, 5)]
    assert found == pytest.approx([0.76, 0.16], abs=0.015)


def test_each_site_has_its_own_interaction():
    row = np.arange(2400)
    site, a, b, rare = row // 400, row % 2 == 1, row % 4 > 1, row % 400 < 60
    data = pd.DataFrame({"site": site, "a": a, "b": b, "y": a ^ b ^ rare ^ (site >= 3)})
    fit = sound_fit(bbn.Network("[a][b][y|a:b]", group="site"), data)
    for label, share in ((0, 0.85), (5, 0.15)):
        answer = fit.query("y", {"a": True, "b": False}, group=label)
        assert answer.summary()["mean"].iloc[1] == pytest.approx(share, abs=0.015)


@pytest.mark.parametrize("given", [[], ["x"]])
def test_what_a_site_does_to_both_nodes_is_not_an_effect(given):
    rng, site = np.random.default_rng(30), np.arange(40).repeat(4)
    shared = rng.normal(0, 2, 40)[site]
    data = pd.DataFrame({"site": site, "x": rng.normal(shared, 0.7), "y": rng.normal(shared)})
    x, y = (data[name] - data.groupby("site")[name].transform("mean") for name in "xy")
    slope = x @ y / (x @ x)
    error = np.sqrt(((y - slope * x) ** 2).sum() / 119 / (x @ x))
    fit = sound_fit(bbn.Network("[x][y|x]", given=given, group="site"), data)
    effect = (fit.query("y", do={"x": 1}) - fit.query("y", do={"x": 0})).draws
    assert effect.mean() == pytest.approx(slope, abs=error / 2)
    assert effect.std() == pytest.approx(error, rel=0.2)


def test_one_row_a_level_against_the_posterior_of_its_variances_on_a_grid():
    rng, labels = np.random.default_rng(0), [f"line {i}" for i in range(220)]
    markers = rng.normal(size=(220, 60)) @ rng.normal(size=(60, 300)) + 5 * rng.normal(
        size=(220, 300)
    )
    kinship = np.corrcoef(markers)
    y = rng.multivariate_normal(np.zeros(220), kinship) + 0.3 * rng.normal(size=220)
    column = bbn.Group(covariance=pd.DataFrame(kinship, labels, labels))
    network = bbn.Network(
        "[y]",
        continuous={"y": (0, 1)},
        group={"line": column},
        priors={"intercept": "Normal(0, 1e-3)"},
    )
    summary = sound_fit(network, pd.DataFrame({"line": labels, "y": y})).summary().loc["y"]
    values, vectors = np.linalg.eigh(kinship)
    sigma, sd = np.meshgrid(np.linspace(0.004, 1, 125), np.linspace(0.5, 1.7, 60))
    variances = sigma[..., None] ** 2 + sd[..., None] ** 2 * values
    log_density = -((y @ vectors) ** 2 / variances + np.log(variances)).sum(axis=-1) / 2
    log_density -= (np.log(sigma) + 0.5) ** 2 / 2 + np.log(sigma) + sd**2 / 2
    weights = np.exp(log_density - log_density.max())
    for name, grid in (("sigma", sigma), ("group_sd Intercept", sd)):
        mean, spread, ess = summary.loc[name, ["mean", "sd", "ess_bulk"]]
        assert mean == pytest.approx(np.average(grid, weights=weights), abs=4.5 * spread / ess**0.5)


@pytest.mark.parametrize(
    ("variable", "r_hats", "passes"),
    [
        ("y.group_effect", [1.02] * 2, True),
        ("y.group_effect", [1.02] * 3, False),
        ("y.group_effect", [1.04], False),
        ("y.group_effect", [np.nan], False),
        ("y.group_sd", [1.02], False),
    ],
)
def test_one_effect_in_a_hundred_may_have_a_high_r_hat(variable, r_hats, passes):
    network = bbn.Network("[y]", continuous=["y"], group="site")
    model = bbn.prior(network, groups=list(range(250)), draws=3, random_seed=0)
    draws = model.idata["prior"].to_dataset()
    diagnostics = xr.ones_like(draws.isel(chain=0)) * xr.DataArray([999, 999, 1], dims="draw")
    diagnostics[variable].to_numpy()[2].flat[: len(r_hats)] = r_hats
    verdict = judge(model.regressions, draws, diagnostics, np.zeros((1, 3), bool))
    assert (verdict.ok, verdict.mixed) == (passes, passes)
