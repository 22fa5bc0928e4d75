"""Comparisons and held-out scores of counts, heavy tails and users' families."""

import numpy as np
import pandas as pd
import pytest
from every_family import NETWORK, every_family_data, every_family_fit
from examples import quick_fit
from scipy import stats
from scipy.special import logsumexp

import bayesbn as bbn

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")


@pytest.mark.parametrize(
    ("kind", "message"),
    [("continuous", "probability cannot be compared with a density"), ("ordinal", "not seen")],
)
def test_a_count_is_compared_only_with_counts(kind, message):
    data = pd.DataFrame({"n": np.random.default_rng(0).poisson(2, 50)})
    fits = {own: quick_fit(bbn.Network("[n]", **{own: ["n"]}), data) for own in ("count", kind)}
    with pytest.raises(bbn.DataError, match=f"'n' is a count in 'count' .*{message}"):
        bbn.compare(fits)


def test_the_gain_of_a_student_t_is_found_at_its_node():
    data = every_family_data(400, missing=0.02)[["kind", "x", "heavy", "site"]]
    network = bbn.Network("[x][kind][heavy|x:kind]", group="site", random="intercept")
    fits = {
        family: quick_fit(network.replace(nodes={"heavy": {"family": family}}), data)
        for family in ("gaussian", "student_t")
    }
    comparison = bbn.compare(fits, progressbar=False)
    gaps = comparison.by_node.xs("gaussian", level="model")["elpd_diff"]
    assert comparison.best == "student_t"
    assert gaps["heavy"] < 5 * -gaps.drop("heavy").abs().max()


def test_refits_of_counts_equal_the_integral_over_the_mean():
    y = np.array([3, 1, 4, np.nan, 2, 5, 0, 19])
    network = bbn.Network("[y]", count={"y": (4, 3)}, priors={"intercept": "Normal(0, 1)"})
    fit = quick_fit(network, pd.DataFrame({"y": y}), draws=1000)
    eta = np.linspace(-3, 5, 2000)
    terms = np.nan_to_num(stats.poisson.logpmf(y[:, None], np.exp(eta)))
    whole = terms.sum(axis=0) + stats.norm.logpdf(eta, np.log(4), 1)
    expected = logsumexp(whole) - logsumexp(whole - terms, axis=1)
    folded = bbn.kfold(fit, 8, random_seed=0, progressbar=False)
    assert folded.elpd == pytest.approx(expected.sum(), abs=4 * folded.mcse)
    # A repaired row has a Monte Carlo error of up to 0.15.
    repaired = bbn.reloo(fit, random_seed=0, progressbar=False)
    np.testing.assert_allclose(repaired.elpd_i, expected, atol=4 * 0.15)


def test_a_new_group_of_any_family_is_scored_as_by_simulated_groups():
    rng, data = np.random.default_rng(1), every_family_data(240)
    data["site"] = data["site"] + np.array(["1", "2"])[np.arange(240) % 2]
    data.loc[data["site"] == "b1", list(NETWORK.names)] = every_family_data(240, 0).iloc[:, :-1]
    nodes = {name: NETWORK.nodes[name] for name in ("heavy", "visits", "cost")}
    network = bbn.Network(list(nodes), nodes=nodes, group="site")
    fit = quick_fit(network, data, draws=300)
    result = bbn.leave_one_group_out(fit, random_seed=0, progressbar=False)

    held = data[data["site"] == "b1"]
    refit = quick_fit(fit.schema.resolved, data[data["site"] != "b1"], draws=1000)
    own = {name: v.to_numpy().reshape(2000, -1) for name, v in refit.idata["posterior"].items()}
    effects = {
        name: np.moveaxis(rng.normal(0, sd, (20, *sd.shape)), -1, 0)[..., None]
        for name, sd in ((name, own[f"{name}.group_sd"]) for name in nodes)
    }
    eta = {name: own[f"{name}.coefficient"] + effects[name][0] for name in nodes}
    sigma, nu = np.exp(effects["heavy"][1:]) * [[own["heavy.sigma"]], [own["heavy.nu"]]]
    shape = own["cost.shape"] * np.exp(effects["cost"][1])
    densities = [
        stats.t.pdf(held["heavy"].to_numpy(), nu, eta["heavy"], sigma),
        stats.poisson.pmf(held["visits"].to_numpy(), np.exp(eta["visits"])),
        stats.gamma.pdf(held["cost"].to_numpy(), shape, scale=np.exp(eta["cost"]) / shape),
    ]
    expected = sum(np.log(density.mean(axis=(0, 1))).sum() for density in densities)
    # The second refit has over three times the draws of the first.
    error = float(result.mcse_i.sel(group="b1")) * np.sqrt(1 + 1 / 3)
    assert result.elpd_i.sel(group="b1") == pytest.approx(expected, abs=4 * error)


def test_kfold_of_every_family_with_groups_and_gaps_is_near_loo():
    fit = every_family_fit()
    folded, loo = bbn.kfold(fit, 3, random_seed=0, progressbar=False), fit.loo(repair=False)
    # With two thirds of the rows, the cost of estimating p parameters is half as large again.
    assert folded.elpd == pytest.approx(loo.elpd - loo.p / 4, abs=4 * np.sqrt(loo.p / 2))
