"""Fits with nodes that describe levels, and their comparison."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp

import bayesbn as bbn

QUICK = {"draws": 500, "chains": 2, "random_seed": 0, "progressbar": False, "cores": 1}
pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")


def sites(n_sites=30, size=6, seed=35):
    rng = np.random.default_rng(seed)
    own = pd.DataFrame({"site": range(n_sites), "area": rng.uniform(100, 900, n_sites).round(1)})
    frame = own.assign(kind=rng.choice(list("abc"), n_sites)).loc[own.index.repeat(size)]
    noise = rng.normal(size=len(frame))
    return frame.assign(y=frame["area"] / 300 + (frame["kind"] == "a") + noise).reset_index(
        drop=True
    )


@pytest.mark.parametrize("node", ["area", "kind"])
def test_every_imputation_is_the_one_value_of_its_site(node):
    frame = sites()
    holed = frame.assign(**{node: frame[node].where(frame.index % 6 >= 3)})
    fit = bbn.fit(bbn.Network(f"[{node}][y|{node}]", group="site"), holed, **QUICK)
    for table in fit.impute(holed, m=3):
        assert list(table[node]) == list(frame[node])


@cache
def lacking():
    """Give 20 sites, of which three lack their area and two their kind."""
    frame = sites(20, 8)
    return frame.assign(
        area=frame["area"].where(frame["site"] > 2),
        kind=frame["kind"].where(~frame["site"].isin([2, 3])),
    )


@cache
def fitted(graph, given=()):
    network = bbn.Network(graph, group="site", pooling="complete", given=given, continuous=["area"])
    return bbn.fit(network, lacking(), **QUICK)


def test_a_level_counts_once_in_the_posterior_and_in_loo():
    frame, prior = sites(12, 20), bbn.Priors(intercept=bbn.Normal(0, 1), sigma=bbn.HalfNormal(1))
    network = bbn.Network("[area]", group="site", continuous={"area": (500, 250)}, priors=prior)
    fit = bbn.fit(network, frame, **QUICK | {"draws": 2000})
    mu, sigma = np.meshgrid(np.linspace(-250, 1250, 301), np.linspace(20, 1200, 301))
    each = stats.norm.logpdf(frame["area"][::20].to_numpy()[:, None, None], mu, sigma)
    log_posterior = each.sum(0) + stats.norm.logpdf(mu, 500, 250) + stats.norm.logpdf(sigma, 0, 250)
    weights = np.exp(log_posterior - logsumexp(log_posterior))
    sd = np.sqrt((weights * mu**2).sum() - (weights * mu).sum() ** 2)
    # An sd from 2,000 effective draws is good to 2%.
    assert float(fit.idata.posterior["area.coefficient"].std()) == pytest.approx(sd, rel=0.09)
    exact, loo = -logsumexp(-each, axis=(1, 2), b=weights), fit.loo(progressbar=False)
    assert loo.elpd_i.to_numpy() == pytest.approx(np.repeat(exact / 20, 20), abs=0.1 / 20)
    assert loo.se == pytest.approx(np.sqrt(12 * exact.var(ddof=1)), rel=0.1)
    assert fit.waic().p == pytest.approx(loo.p, abs=0.3)


def test_a_missing_number_is_one_value_in_the_posterior():
    frame = sites(8, 5)
    frame = frame.assign(area=frame["area"].where(frame["site"] > 2))
    # Only the slope is free, so the posterior is one integral of a normal with equal correlations.
    tight = {"intercept": bbn.Normal(0, 1e-3), "sigma": bbn.LogNormal(0, 1e-3)}
    network = bbn.Network(
        "[area][y|area]",
        group="site",
        pooling="complete",
        continuous={"area": (500, 250), "y": (2, 1)},
        priors=bbn.Priors(slopes=bbn.Normal(0, 1), **tight),
    )
    slopes = bbn.fit(network, frame, **QUICK).idata.posterior["y.coefficient"][..., 1] * 250
    y, x = frame["y"].to_numpy().reshape(8, 5) - 2, (frame["area"].to_numpy()[15::5] - 500) / 250

    def density(b):
        shared = stats.multivariate_normal.logpdf(y[:3], cov=np.eye(5) + b**2).sum()
        return np.exp(shared + stats.norm.logpdf([b, *(y[3:] - b * x[:, None]).flat]).sum() + 60)

    total, first, second = integrate.quad_vec(lambda b: density(b) * b ** np.arange(3), -4, 4)[0]
    sd = np.sqrt(second / total - (first / total) ** 2)
    assert float(slopes.mean()) == pytest.approx(first / total, abs=4 * sd / np.sqrt(400))
    assert float(slopes.std()) == pytest.approx(sd, rel=4 / np.sqrt(800))


def test_comparisons_score_rows_given_their_levels_and_levels_once():
    graphs = {"both": "[kind][area][y|area:kind]", "none": "[kind][area][y]"}
    fits = {name: fitted(graph) for name, graph in graphs.items()}
    found = bbn.compare(
        fits | {"needless": fitted("[kind][area|kind][y|area:kind]")}, progressbar=False
    )
    assert found.table.index[-1] == "none"
    by_node = found.by_node["elpd"].unstack()
    assert by_node.sum().to_dict() == pytest.approx(found.table["elpd"].to_dict())
    # With flat priors, each of the 17 areas would be a Student-t given the others.
    areas = lacking()["area"][::8].dropna().to_numpy()
    others = np.array([np.delete(areas, site) for site in range(17)])
    flat = stats.t.logpdf(areas, 15, others.mean(1), others.std(1, ddof=1) * np.sqrt(17 / 16))
    assert by_node.loc["area", "none"] == pytest.approx(flat.sum(), abs=0.6)
    gaps = (found.pointwise["needless"] - found.pointwise["both"]).groupby(lacking()["site"]).sum()
    other = ({"both", "needless"} - {found.best}).pop()
    assert found.table.loc[other, "dse"] == pytest.approx(np.sqrt(20) * gaps.std(), rel=0.35)


def test_kfold_agrees_with_loo():
    fit = fitted("[kind][area][y|area:kind]")
    loo, folds = fit.loo(progressbar=False), bbn.kfold(fit, 4, random_seed=0, progressbar=False)
    tied = (lacking()["site"] < 4).to_numpy()
    # A quarter fewer rows cost about p / 6, and each side of the split errs by about 1.
    for rows in (tied, ~tied):
        assert float(folds.elpd_i[rows].sum()) == pytest.approx(
            float(loo.elpd_i[rows].sum()), abs=4
        )
    assert folds.se == pytest.approx(loo.se, rel=0.1)


def test_a_node_must_count_alike_in_the_fits_that_are_compared():
    flat = bbn.Network("[kind][area][y]", continuous=["area"])
    fits = {"sites": fitted("[kind][area][y]"), "rows": bbn.fit(flat, lacking(), **QUICK)}
    with pytest.raises(bbn.DataError, match="once for each level of 'site' in 'sites'"):
        bbn.compare(fits)
    with pytest.raises(bbn.ModelError, match="one value in each level of 'site'"):
        fits["sites"].loo(target="area")


def test_loo_of_values_that_alone_hold_their_own_effects_agrees_with_refits():
    frame = sites(12, 2)
    frame = frame.assign(area=(frame["area"] / 5 + 200 * np.sin(frame["site"] / 2)).round(1))
    network = bbn.Network("[area]", group={"site": bbn.Group(time="ar1")}, continuous=["area"])
    fit = bbn.fit(network, frame, **QUICK)
    refitted = bbn.leave_one_group_out(fit, random_seed=0, progressbar=False).elpd
    # Each level's score has a Monte Carlo error of about 0.1.
    assert fit.loo(progressbar=False).elpd == pytest.approx(refitted, abs=1.5)
    assert fit.loo(repair=False).elpd > refitted + 1.5
