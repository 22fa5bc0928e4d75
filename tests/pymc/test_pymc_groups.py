"""The PyMC model with several or structured grouping columns, and nodes that describe a group."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from groupings import KINDS
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import bayesbn as bbn

# Each of the few hundred comparisons of distributions fails by chance this often.
CHANCE = 1e-7


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.mark.parametrize("kind", ["singular kinship", "bym2", "ar1"])
def test_prior_draws_are_those_of_the_network(kind):
    (settings, labels), rng = KINDS[kind], np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(5, 2, 10), "y": rng.normal(size=10), "h": 2 * labels})
    nodes = {"x": bbn.Node(pooling="complete"), "y": bbn.Node(groups={"h": "all"})}
    network = bbn.Network("[x][y|x]", group={"h": settings()}, nodes=nodes)
    theirs = pm.sample_prior_predictive(
        1000, bbn.to_pymc(network, data, by_node=True), random_seed=1
    )
    ours = bbn.prior(network, data, draws=1000, random_seed=2).idata.prior
    assert set(theirs.prior) == set(ours) > {"y.between", "y.group_aux_effect"}
    for name, own in ours.items():
        assert theirs.prior[name].dims == own.dims
        both = [draws.values.reshape(1000, -1) for draws in (own, theirs.prior[name])]
        # Differences and sums show how the entries covary.
        both = [
            np.hstack([x, x - np.roll(x, x.shape[1] // 5 or 1, 1), x.sum(1)[:, None]]) for x in both
        ]
        assert (stats.ks_2samp(*both, method="asymp").pvalue > CHANCE).all()


def hospitals(gaps=False):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(6), 3)
    data = pd.DataFrame({"region": np.array(list("nnnsse"))[site], "site": site[::-1] * 10})
    data["rain"] = data.region.map({"n": 1.0, "s": 2.5, "e": 1.7})
    data["beds"], data["debt"] = rng.normal([[300], [4]], [[50], [1]], (2, 6))[:, site]
    data["z"], data["y"] = rng.choice(["no", "yes"], 18), rng.normal(data.beds / 50)
    if gaps:
        data.loc[[1, 7], "z"], data.loc[data.site == 20, "debt"] = None, np.nan
    nodes = {"rain": bbn.Node(level="region")} | dict.fromkeys(
        ["beds", "debt"], bbn.Node(level="site")
    )
    network = bbn.Network(
        "[rain][beds|rain][debt|beds][z|beds][y|beds:z]",
        continuous=["rain", "beds", "debt", "y"],
        nodes=nodes,
        group=["region", "site"],
    )
    return network, data


@pytest.mark.parametrize("gaps", [False, True])
def test_a_node_that_describes_a_group_counts_once_in_each(gaps):
    network, data = hospitals(gaps)
    prior = bbn.prior(network, data, draws=1, random_seed=0)
    model = remove_value_transforms(bbn.to_pymc(network, data, by_node=True))
    assert model.named_vars_to_dims["beds"] == ("group.site",)
    point = {name: own.to_numpy()[0, 0] for name, own in prior.idata.prior.items()}
    terms = model.compile_logp(model.observed_RVs, sum=False)(point)
    terms = dict(zip((own.name for own in model.observed_RVs), terms, strict=True))
    assert sum(own.sum() for own in terms.values()) == pytest.approx(
        prior.log_likelihood(data).sum()
    )
    rain = data.groupby("region").rain.first()[list(model.coords["group.region"])]
    expected = stats.norm.logpdf(rain, point["rain.coefficient"], point["rain.sigma"])
    np.testing.assert_allclose(terms["rain"], expected)


def test_setting_a_group_s_value_moves_all_of_its_rows():
    network, data = hospitals()
    prior, model = (
        bbn.prior(network, data, draws=1, random_seed=0),
        bbn.to_pymc(network, data, by_node=True),
    )
    draws = prior.idata.prior.to_dataset()
    draws["y.sigma"] = 0 * draws["y.sigma"] + 1e-9
    beds = 100.0 * np.arange(6)
    changed = pm.do(model, {"beds": beds, "z": np.zeros(len(data), int)})
    drawn = pm.sample_posterior_predictive(draws, changed, var_names=["y"], progressbar=False)
    for row in (0, 4, 17):
        group = data.loc[row, ["region", "site"]].to_dict()
        expected = prior.query("y", do={"beds": 10.0 * group["site"], "z": "no"}, group=group)
        assert drawn.posterior_predictive["y"][0, 0, row] == pytest.approx(expected.draws.item())


def test_a_missing_value_that_rows_share_is_refused_by_node_alone():
    network, data = hospitals()
    data.loc[data.site == 20, "beds"] = np.nan
    with pytest.raises(bbn.ModelError, match="'beds' describes a group, has children, and is miss"):
        bbn.to_pymc(network, data, by_node=True)
    model = bbn.to_pymc(network, data)
    point = model.initial_point()
    assert len(point["missing"]) == 1
    assert np.isfinite(model.compile_logp()(point))


def as_fit(network, data, change=lambda draws: draws):
    draws = change(bbn.prior(network, data, draws=120, random_seed=0).idata.prior.to_dataset())
    with warnings.catch_warnings(action="ignore", category=bbn.ConvergenceWarning):
        return bbn.from_pymc(network, data, xr.DataTree.from_dict({"posterior": draws}))


def test_draws_of_several_columns_make_a_fit_that_arviz_can_read():
    network, data = hospitals(gaps=True)
    fit = as_fit(network, data, lambda draws: draws.isel({"group.site": slice(None, None, -1)}))
    expected = as_fit(network, data).log_likelihood()
    np.testing.assert_allclose(fit.log_likelihood(), expected)
    for nodes in (["beds"], None):
        tree = fit.to_arviz(nodes, random_seed=0, progressbar=False)
        total = sum(own.sum(own.dims[2:]) for own in tree.log_likelihood.values())
        np.testing.assert_allclose(total, expected.sum("row"))
    assert tree.observed_data["beds.row"].to_numpy().tolist() == [0, 3, 6, 9, 12, 15]
    assert tree.posterior["y.group_effect.site"].dims[2] == "site"
    assert tree.constant_data["region"].to_numpy().tolist() == data.region.tolist()
    with pytest.raises(bbn.ModelError, match="'beds' describes a group and is missing"):
        as_fit(network, data.assign(beds=data.beds.mask(data.site == 0))).to_arviz()


def test_draws_that_do_not_suit_the_columns_are_refused():
    network, data = hospitals()
    draws = as_fit(network, data).idata
    with pytest.raises(bbn.ModelError, match=r"z\.group_sd\.site', which 'z' does not have"):
        bbn.from_pymc(
            network.replace(nodes={**network.nodes, "z": bbn.Node(groups=["region"])}), data, draws
        )
    timed = bbn.Network("[y]", group={"site": bbn.Group(time="ar1")})
    with pytest.raises(bbn.ModelError, match="out of range"):
        as_fit(
            timed, data, lambda own: own.assign({"y.autocorrelation": own["y.autocorrelation"] + 1})
        )
