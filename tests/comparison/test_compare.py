"""LOO, WAIC, cross-validation and comparisons."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pandas as pd
import pytest
from examples import PAIN, clinic_data, clinic_network, grouped_data, quick_fit, sound_fit
from scipy import stats
from scipy.special import expit, logsumexp

import bayesbn as bbn

# With the residual sd all but fixed at 1, this is the normal model whose answers are known.
KNOWN_SD = {"sigma": "LogNormal(0, 0.0001)", "group_sd": "LogNormal(0, 0.0001)"}


def normal_predictive(y, held_out, covariance):
    """Give log p(y[i] | the rows not held out) for each held-out row of a joint normal."""
    seen = np.setdiff1d(np.arange(len(y)), held_out)
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, held_out)]).T
    variance = covariance[held_out, held_out] - (gain * covariance[np.ix_(held_out, seen)]).sum(1)
    return stats.norm.logpdf(y[held_out], gain @ y[seen], np.sqrt(variance))


def test_loo_and_waic_equal_arviz_and_the_definition(clinic):
    fit = clinic[0]
    ours, theirs = fit.loo(repair=False), az.loo(fit.idata)
    assert isinstance(ours, az.ELPDData)
    assert (ours.elpd, ours.se, ours.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-8)
    values = fit.log_likelihood().to_numpy().reshape(-1, 240)
    expected = np.log(np.exp(values).mean(axis=0)) - values.var(axis=0, ddof=1)
    waic = pickle.loads(pickle.dumps(fit.waic()))
    np.testing.assert_allclose(waic.elpd_i, expected)
    assert "elpd_waic" in str(waic)
    assert az.compare({"a": waic, "b": waic}, round_to="none").loc["a", "elpd"] == waic.elpd


def test_loo_agrees_with_exact_refits_when_values_are_missing():
    rng, n = np.random.default_rng(0), 24
    a = rng.random(n) < 0.5
    x = rng.normal(1.5 * a)
    data = pd.DataFrame({"a": a, "x": x, "b": rng.random(n) < expit(x - 0.7)}).astype(object)
    data = data.mask(rng.random(data.shape) < [0.3, 0.3, 0])
    network = bbn.Network("[a][x|a][b|x]", continuous={"x": (0.7, 1.2)})
    fit = sound_fit(network, data, draws=2000)
    loo, weights = fit.loo(), np.exp(-fit.log_likelihood().to_numpy())
    for row in np.flatnonzero(data.isna().any(axis=1)):
        refit = quick_fit(network, data.drop(row), draws=1500, tune=300, random_seed=int(row))
        density = np.exp(refit.log_likelihood(data.loc[[row]]).to_numpy()[..., 0])
        # Each side is the log of a mean over draws, and the integral adds 0.002.
        error = np.hypot(*(az.mcse(x) / x.mean() for x in (density, weights[..., row])))
        assert loo.elpd_i[row] == pytest.approx(np.log(density.mean()), abs=4 * error + 0.002)


def test_rows_with_nothing_observed_count_zero(clinic):
    data = clinic[1].head(50).copy()
    data.loc[[3, 7], list(clinic_network().names)] = np.nan
    fit = quick_fit(clinic_network(), data)
    assert not fit.log_likelihood()[..., [3, 7]].any()
    for result in (fit.loo(), fit.waic()):
        assert result.elpd_i.shape == (50,)
        assert not result.elpd_i[[3, 7]].any()
    assert az.loo(fit.idata).elpd == pytest.approx(fit.loo(repair=False).elpd)


@pytest.mark.parametrize(("spread", "size", "truth"), [(0.7, 12, "partial"), (0.0, 12, "complete")])
def test_loo_picks_the_true_pooling(spread, size, truth):
    data, network = grouped_data(20, size, spread, seed=0), bbn.Network("[x][y|x][b|x]", group="g")
    settings = {"draws": 500, "tune": 200}
    fits = {
        p: quick_fit(network.replace(pooling=p), data, **settings)
        for p in ("complete", "partial", "none")
    }
    comparison = bbn.compare(fits)
    assert comparison.best == truth
    assert "'none' is worse by" in comparison.verdict


@pytest.mark.parametrize("truth", [1, 2])
@pytest.mark.parametrize("criterion", ["loo", "waic"])
def test_the_true_interaction_order_is_picked(truth, criterion):
    rng = np.random.default_rng(0)
    a, b = rng.integers(4, size=(2, 800))
    logits = rng.normal(size=(4, 3))[a] + rng.normal(size=(4, 3))[b]
    logits += (truth - 1) * rng.normal(size=(4, 4, 3))[a, b]
    data = pd.DataFrame({"a": a, "b": b, "c": (logits + rng.gumbel(size=(800, 3))).argmax(1)})
    data = data.mask(rng.random(data.shape) < 0.1)
    network = bbn.Network("[a][b][c|a:b]", nominal=list("abc"))
    fits = {
        f"order {k}": quick_fit(network.replace(interactions=k), data, draws=500) for k in (1, 2)
    }
    assert bbn.compare(fits, criterion).best == f"order {truth}"


@pytest.fixture(scope="module")
def rivals(clinic):
    fit, data = clinic
    no_arc = clinic_network(graph="[age][smoker][pain|age:smoker][ward|pain][stay|age]")
    return {"full": fit, "cut": quick_fit(no_arc, data, draws=500)}


def test_table_is_arviz_s_unrounded(rivals):
    expected = az.compare({name: fit.idata for name, fit in rivals.items()}, round_to="none")
    pd.testing.assert_frame_equal(bbn.compare(rivals).table, expected, rtol=1e-4, atol=1e-4)


def test_breakdown_adds_up_and_finds_the_node(rivals):
    comparison = bbn.compare(rivals)
    totals = comparison.by_node["elpd"].groupby("model").sum()
    np.testing.assert_allclose(totals[comparison.table.index], comparison.table["elpd"])
    gaps = comparison.by_node.xs("cut", level="model")["elpd_diff"]
    assert gaps["stay"] == pytest.approx(comparison.table.loc["cut", "elpd_diff"], rel=0.1)


def test_reordered_rows_and_states_are_aligned(clinic):
    fit, data = clinic
    network = clinic_network(ordinal={"pain": PAIN[::-1]})
    shuffled = quick_fit(network, data.sample(frac=1, random_state=0), draws=1000)
    comparison = bbn.compare({"first": fit, "shuffled": shuffled})
    assert comparison.table["dse"].max() < 1
    assert "cannot be told apart" in comparison.verdict


@pytest.mark.parametrize(
    ("change", "network", "message"),
    [
        (lambda d: d.head(200), {}, "200 rows"),
        (lambda d: d.assign(stay=d.stay + 1), {}, r"different rows \(see 'stay'\)"),
        (lambda d: d.assign(ward=d.ward[::-1].to_numpy()), {}, "different rows"),
        (lambda d: d, {"graph": "[age][smoker][pain][stay]"}, "observed nodes 'ward'"),
        (
            lambda d: d.assign(stay=d.stay > 6),
            {"continuous": ["age"]},
            "'stay' is continuous in 'first' and discrete",
        ),
    ],
)
def test_fits_of_other_cells_are_refused(clinic, change, network, message):
    other = quick_fit(clinic_network(pooling="complete", **network), change(clinic[1]), draws=20)
    with pytest.raises(bbn.DataError, match=message):
        bbn.compare({"first": clinic[0], "other": other})


def test_stacking_survives_rows_of_very_low_density(clinic):
    data = pd.DataFrame(np.random.default_rng(0).normal(0, 1e100, (100, 4)), columns=list("abcd"))
    data["d"] += 2 * data["a"]
    graphs = {"arc": "[a][b][c][d|a]", "none": "[a][b][c][d]"}
    table = bbn.compare({k: quick_fit(bbn.Network(g), data) for k, g in graphs.items()}).table
    assert table.loc["arc", "elpd"] / 100 < -900
    assert table.loc["arc", "weight"] > 0.9


def test_target_loo_is_the_regressions_own(clinic):
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    y = np.where(np.arange(30) == 4, np.nan, rng.normal(x))
    network = bbn.Network("[x][y|x]", continuous=dict.fromkeys("xy", (0, 1)), priors=KNOWN_SD)
    loo = sound_fit(network, pd.DataFrame({"x": x, "y": y})).loo("y")
    x, y = np.delete(x, 4), np.delete(y, 4)
    covariance = 2.5**2 * (1 + np.outer(x, x)) + np.eye(29)
    expected = np.concatenate([normal_predictive(y, [i], covariance) for i in range(29)])
    error = 4 * np.sqrt(np.delete(loo.p_loo_i.to_numpy(), 4) / 1000)
    np.testing.assert_array_less(abs(np.delete(loo.elpd_i.to_numpy(), 4) - expected), error)
    assert loo.elpd_i[4] == 0


@pytest.fixture(scope="module")
def sites():
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2], 8)
    y = rng.normal(np.array([-1, 0.2, 1.2])[group])
    network = bbn.Network(
        "[y]", continuous={"y": (0, 1)}, group="g", priors=KNOWN_SD, random="slopes"
    )
    covariance = 2.5**2 + (group[:, None] == group) + np.eye(24)
    return sound_fit(network, pd.DataFrame({"y": y, "g": group})), y, group, covariance


def test_leave_one_group_out_integrates_out_the_groups_effect(sites):
    fit, y, group, covariance = sites
    result = bbn.leave_one_group_out(fit, random_seed=0, progressbar=False)
    expected = [
        normal_predictive(y, np.flatnonzero(group == g), covariance).sum() for g in range(3)
    ]
    # A row's density has a relative sd near 1 over 2,000 effective draws, and 8 rows err together.
    np.testing.assert_allclose(result.elpd_i, expected, atol=4 * 8 / 2000**0.5)
    pooled = sound_fit(fit.network.replace(group=None), fit.data)
    comparison = bbn.compare(
        {"pooled": pooled, "partial": fit}, "logo", random_seed=0, progressbar=False
    )
    expected = [
        normal_predictive(y, np.flatnonzero(group == g), 2.5**2 + np.eye(24)).sum()
        for g in range(3)
    ]
    np.testing.assert_allclose(comparison.pointwise["pooled"], expected, atol=4 * 8 / 2000**0.5)
    with pytest.raises(bbn.ModelError, match="needs a network with a group"):
        bbn.leave_one_group_out(pooled)
    with pytest.raises(bbn.ModelError, match="pooling='none'"):
        bbn.leave_one_group_out(quick_fit(fit.network.replace(pooling="none"), fit.data))


def test_kfold_with_a_fold_for_each_row_is_exact_loo(sites):
    fit, y, _, covariance = sites
    result = bbn.kfold(fit, 24, random_seed=0, progressbar=False)
    expected = np.concatenate([normal_predictive(y, [i], covariance) for i in range(24)])
    np.testing.assert_allclose(result.elpd_i, expected, atol=4 / 2000**0.5)


def test_any_executor_gives_the_serial_result(sites):
    distributed = pytest.importorskip("distributed")

    data, network = grouped_data(2, 30, 0.5, seed=0).drop(columns="o"), bbn.Network("[x][b][y|x:b]")

    def scores(executor):
        options = {"executor": executor, "random_seed": 5, "progressbar": False}
        return [
            *bbn.kfold(sites[0], 3, **options).elpd_i.to_numpy(),
            *bbn.select_interactions(network, data, draws=100, **options).table["elpd_gain"],
            *bbn.learn_structure(data, group="g", restarts=2, **options).table["score"],
        ]

    serial = scores(None)
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(scores(pool), serial)
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        np.testing.assert_array_equal(scores(client.get_executor()), serial)


def test_held_out_deviance_is_per_row(clinic):
    rows = clinic_data(40, missing=0.1, seed=9)
    values = clinic[0].log_likelihood(rows).to_numpy().reshape(-1, 40)
    expected = -2 * logsumexp(values, axis=0, b=1 / len(values)).mean()
    assert clinic[0].deviance(rows) == pytest.approx(expected)


def test_stacked_predictions_use_the_weights(rivals):
    comparison, rows = bbn.compare(rivals), clinic_data(5, missing=0.2, seed=3)
    comparison.table["weight"] = [0.75, 0.25]
    expected = 0.75 * rivals["full"].predict(rows, "pain") + 0.25 * rivals["cut"].predict(
        rows, "pain"
    )
    pd.testing.assert_frame_equal(comparison.predict(rows, "pain"), expected)
    draws = comparison.query("stay", {"pain": "severe", "age": 50}).draws.to_numpy().ravel()
    own = rivals["cut"].query("stay", {"pain": "severe", "age": 50}).draws
    assert np.isin(draws, own).mean() == 0.25


def test_deviance_of_a_target_leaves_out_rows_without_it():
    model = bbn.known(bbn.Network("[y]", nominal={"y": [0, 1]}), {"y": {"table": [0.5, 0.5]}})
    assert model.deviance(pd.DataFrame({"y": [0, None, None]}), "y") == pytest.approx(2 * np.log(2))


def test_stacking_pairs_states_that_fits_spell_differently():
    data, network = (
        pd.DataFrame({"a": list("pq" * 15), "y": list("001" * 10)}),
        bbn.Network("[a][y|a]"),
    )
    fits = {
        "text": quick_fit(network, data),
        "codes": quick_fit(network.replace(nominal={"y": [1, 0]}), data),
    }
    comparison = bbn.compare(fits)
    comparison.table["weight"] = 0.5
    assert comparison.predict(data, "y").shape == (30, 2)
    assert comparison.query(["a", "y"]).draws.shape == (1, 200, 4)
    assert comparison.query("y")[1].draws.min() > 0
