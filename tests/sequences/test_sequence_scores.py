"""LOO, WAIC, K-fold and comparisons, where the unit is a whole sequence."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import arviz_stats as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp

import bayesbn as bbn
from bayesbn.comparison.preflight import check_comparison
from bayesbn.errors import AccuracyWarning, DataError, ModelError
from bayesbn.fitting import refitting
from bayesbn.fitting.loo.by_sequence import held_out

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.errors.ConvergenceWarning")
QUIET = {"random_seed": 1, "progressbar": False}
SHORT = {"chains": 2, "draws": 1000, "retry": False, **QUIET}
PANEL = {"sequence": "id", "time": "t"}
LAGGED = bbn.Network("[x][y|x]", lags=[("y", "y")], **PANEL)


def panel(n, length, seed, spread=0.0):
    rng = np.random.default_rng(seed)
    own, x, y = rng.normal(0, spread, n), rng.normal(size=(n, length)), rng.normal(size=(n, length))
    y[:, 0] += 0.5 * x[:, 0]
    for t in range(1, length):
        y[:, t] += own + 0.6 * y[:, t - 1] + 0.5 * x[:, t]
    keys = {"id": np.repeat([f"p{i:02}" for i in range(n)], length), "t": np.tile(range(length), n)}
    return pd.DataFrame({**keys, "x": x.ravel(), "y": y.ravel()})


def draws_of(fit, node):
    """Give a node's coefficients by term, and its sigma, as (draw, 1) arrays."""
    posterior = fit.idata["posterior"]
    own = posterior[f"{node}.coefficient"].stack(sample=["chain", "draw"])
    terms = own[f"{node}.term"].to_numpy()
    found = dict(zip(terms, own.to_numpy()[..., None], strict=True))
    return found | {"sigma": posterior[f"{node}.sigma"].to_numpy().reshape(-1, 1)}


def normal_terms(fit, node, value, **parents):
    own = draws_of(fit, node)
    mean = own["Intercept"] + sum(own[name] * values for name, values in parents.items())
    return stats.norm.logpdf(value, mean, own["sigma"])


def by_hand(fit, data):
    """Give the (draw, sequence) log-likelihoods of x, and of y given x, in complete rows."""
    x, y = (data.pivot(index="id", columns="t", values=name).to_numpy().T for name in "xy")
    of_y = normal_terms(fit, "y[start]", y[0], x=x[0])
    for t in range(1, len(y)):
        of_y += normal_terms(fit, "y", y[t], **{"x": x[t], "y[t-1]": y[t - 1]})
    return sum(normal_terms(fit, "x", own) for own in x), of_y


def psis(fit, log_prob):
    values = xr.Dataset(
        {"y": (["chain", "draw", "unit"], log_prob.reshape(2, -1, len(log_prob.T)))}
    )
    tree = xr.DataTree.from_dict({"posterior": fit.idata["posterior"], "log_likelihood": values})
    return az.loo(tree, pointwise=True).elpd_i.to_numpy()


@pytest.fixture(scope="module")
def plain():
    data = panel(40, 5, seed=0).sample(frac=1, random_state=0)
    return bbn.fit(LAGGED, data, **SHORT), data


@pytest.fixture(scope="module")
def personal():
    """People with intercepts of their own, whose marginal likelihood is a normal density."""
    data = panel(60, 8, seed=1, spread=1.5)
    nodes = {"x": bbn.Node(pooling="complete"), "y[start]": bbn.Node(pooling="complete")}
    fit = bbn.fit(LAGGED.replace(group="id", random="intercept", nodes=nodes), data, **SHORT)
    x, y = (data.pivot(index="id", columns="t", values=name).to_numpy().T for name in "xy")
    own, sd = draws_of(fit, "y"), fit.idata["posterior"]["y.group_sd"].to_numpy().reshape(-1, 1)
    errors = y[1:, None] - own["Intercept"] - own["x"] * x[1:, None] - own["y[t-1]"] * y[:-1, None]
    n, variance, total = 7, own["sigma"] ** 2, own["sigma"] ** 2 + 7 * sd**2
    squares = ((errors**2).sum(axis=0) - errors.sum(axis=0) ** 2 * sd**2 / total) / variance
    later = -(n * np.log(2 * np.pi) + (n - 1) * np.log(variance) + np.log(total) + squares) / 2
    start = normal_terms(fit, "y[start]", y[0], x=x[0])
    return fit, data, sum(normal_terms(fit, "x", row) for row in x), start + later


def test_loo_and_waic_score_whole_sequences(plain):
    fit, data = plain
    whole, loo, waic = sum(by_hand(fit, data)), fit.loo(repair=False), fit.waic()
    assert loo.elpd_i["sequence"].to_numpy().tolist() == sorted(set(data["id"]))
    np.testing.assert_allclose(loo.elpd_i, psis(fit, whole), atol=1e-8)
    assert loo.elpd == pytest.approx(az.loo(fit.idata).elpd)
    expected = logsumexp(whole, axis=0) - np.log(len(whole)) - whole.var(axis=0, ddof=1)
    np.testing.assert_allclose(waic.elpd_i, expected, atol=1e-8)
    # Nothing else reads y, so given the rest it has its own factors.
    found = fit.loo("y", repair=False).elpd_i
    np.testing.assert_allclose(found, psis(fit, by_hand(fit, data)[1]), atol=1e-8)


@pytest.mark.parametrize("target", [None, "y"])
def test_own_effects_are_integrated_out(personal, target):
    fit, _, of_x, of_y = personal
    loo, expected = fit.loo(target, progressbar=False), psis(fit, of_y + of_x * (target is None))
    assert (loo.influence_pareto_k > 0.7).sum() > 3
    assert not loo.warning
    np.testing.assert_allclose(loo.elpd_i, expected, atol=0.3)
    # The sum's Monte Carlo error is at most 0.15.
    assert loo.elpd == pytest.approx(expected.sum(), abs=0.8)
    assert fit.loo(target, repair=False).elpd > expected.sum() + 3


def test_effects_in_a_given_columns_model_for_gaps_are_not_integrated():
    data = panel(30, 4, seed=7)
    data["x"] += np.repeat(np.random.default_rng(0).normal(0, 3, 30), 4)
    data.loc[::17, "x"] = np.nan
    nodes = {name: bbn.Node(pooling="complete") for name in ("y", "y[start]")}
    fit = bbn.fit(LAGGED.replace(given=["x"], group="id", nodes=nodes), data, **SHORT)
    assert fit.regressions[0].hierarchies
    assert fit.loo(progressbar=False).elpd == pytest.approx(fit.loo(repair=False).elpd, abs=1)


def test_a_held_out_person_is_a_new_one(personal):
    fit = personal[0]
    scored, fold = fit.by_sequence, np.arange(0, 60, 2)
    # Any draws will do, since the held-out levels' own effects are not read.
    own = scored.sequences.own(fit.parameters, fold)
    scores, reached, _ = held_out(scored.sequences, fit, fold, None, own)
    parts = (logsumexp(part, axis=0) - np.log(len(part)) for part in personal[2:])
    assert reached.all()
    np.testing.assert_allclose(scores.sum(axis=1), sum(parts)[fold], atol=0.15)


def test_an_outlier_is_repaired_as_in_the_same_model_without_lags(monkeypatch):
    data = panel(30, 2, seed=2)
    data.loc[3, "y"] = 9.0
    wide = data.pivot(index="id", columns="t", values="y").set_axis(["a", "b"], axis=1)
    lagged = bbn.Network("[y]", lags=[("y", "y")], continuous={"y": (0, 1)}, **PANEL)
    static = bbn.Network("[a][b|a]", continuous={"a": (0, 1), "b": (0, 1)})
    fits = bbn.fit(lagged, data, **SHORT), bbn.fit(static, wide, **SHORT)
    loo, expected = (fit.loo(progressbar=False) for fit in fits)
    assert loo.influence_pareto_k[1] > 0.7
    assert not loo.warning
    np.testing.assert_allclose(loo.elpd_i, expected.elpd_i, atol=0.8)
    assert fits[0].loo(repair=False).elpd_i[1] > loo.elpd_i[1] + 1
    monkeypatch.setattr(refitting, "MOST_MATCHES", 0)
    refitted = bbn.reloo(fits[0], **QUIET)
    assert not refitted.warning
    np.testing.assert_allclose(refitted.elpd_i, expected.elpd_i, atol=0.8)
    monkeypatch.setattr(refitting, "MOST_REFITS", 0)
    with pytest.warns(AccuracyWarning, match=r"1 of 30 sequences \('p01'\)"):
        bbn.reloo(fits[0], **QUIET)


def test_kfold_equals_fits_to_the_other_sequences():
    data = panel(6, 25, seed=3)
    network = LAGGED.replace(continuous={"x": (0, 1), "y": (0, 1)})
    with ThreadPoolExecutor(1) as pool:
        found = bbn.kfold(bbn.fit(network, data, **SHORT), 6, executor=pool, **QUIET)
    one = data["id"] == "p02"
    parts = by_hand(bbn.fit(network, data[~one], **SHORT), data[one])
    expected = sum(logsumexp(part) - np.log(len(part)) for part in parts)
    assert float(found.elpd_i.sel(sequence="p02")) == pytest.approx(expected, abs=0.4)


def test_a_model_without_lags_is_scored_by_the_same_sequences():
    data = panel(30, 5, seed=4)
    data = data[(data["t"] != 2) | (data["id"] > "p05")]
    data.loc[data.index[::11], "x"] = np.nan
    other = data.sample(frac=1, random_state=1)
    fits = {
        "static": bbn.fit(bbn.Network("[y][x|y]"), other, **SHORT),
        "lagged": bbn.fit(LAGGED, data, **SHORT),
    }
    comparison = bbn.compare(fits, "waic")
    rows = fits["static"].log_likelihood().to_numpy().reshape(-1, len(other))
    whole = pd.DataFrame(rows.T).groupby(other["id"].to_numpy()).sum().to_numpy()
    expected = logsumexp(whole, axis=1) - np.log(len(rows)) - whole.var(axis=1, ddof=1)
    np.testing.assert_allclose(comparison.pointwise["static"], expected, atol=1e-6)
    assert comparison.best == "lagged"
    assert "only 30 sequences" in comparison.verdict

    comparison = bbn.compare(fits, progressbar=False)
    shares = comparison.by_node["elpd"].unstack()
    pd.testing.assert_series_equal(
        shares.sum(), comparison.table["elpd"], check_like=True, check_names=False
    )
    # The lag helps y, and x comes first in both, whichever way its arc points.
    gaps = shares["lagged"] - shares["static"]
    assert gaps["y"] > 10
    assert abs(gaps["x"]) < 3
    folded = bbn.compare(fits, "kfold", folds=3, **QUIET)
    assert (folded.table["elpd"] - comparison.table["elpd"]).abs().max() < 10


def test_by_node_is_each_node_given_the_past(plain):
    fit, data = plain
    shares = bbn.compare({"only": fit}, progressbar=False).by_node["elpd"]
    np.testing.assert_allclose(
        shares, [psis(fit, own).sum() for own in by_hand(fit, data)], atol=0.5
    )


def test_groups_are_left_out_with_all_their_sequences():
    data = panel(12, 4, seed=5).assign(site=lambda rows: rows.index // 16)
    fit = bbn.fit(LAGGED.replace(group=["site", "t"], pooling="complete"), data, **SHORT)
    found, rest = bbn.leave_one_group_out(fit, group="site", **QUIET), data["site"] > 0
    other = bbn.fit(fit.schema.declared.replace(group=None), data[rest], **SHORT)
    parts = by_hand(other, data[~rest])
    expected = sum((logsumexp(part, axis=0) - np.log(len(part))).sum() for part in parts)
    assert float(found.elpd_i[0]) == pytest.approx(expected, abs=1)
    with pytest.raises(ModelError, match="several levels of 't'"):
        bbn.leave_one_group_out(fit, group="t")


def test_one_series_is_scored_in_segments_given_the_past():
    data = panel(1, 102, seed=6)
    data.loc[[20, 21, 60], "y"] = np.nan
    fit = bbn.fit(LAGGED, data, **SHORT)
    fits = {"one": fit, "two": bbn.fit(LAGGED.replace(lags=[("y", "y", 2)]), data, **SHORT)}
    comparison = bbn.compare(fits | {"none": bbn.fit(LAGGED.replace(lags=None), data, **SHORT)})
    own, (x, y), terms = draws_of(fit, "y"), data[["x", "y"]].to_numpy().T, []
    mean, variance = y[1], 0.0
    for t in range(2, 102):
        mean = own["Intercept"] + own["x"] * x[t] + own["y[t-1]"] * mean
        variance = own["sigma"] ** 2 + own["y[t-1]"] ** 2 * variance
        terms.append(np.nan_to_num(stats.norm.logpdf(y[t], mean, np.sqrt(variance))))
        mean, variance = (mean, variance) if np.isnan(y[t]) else (y[t], 0.0)
    whole = (np.hstack(terms) + normal_terms(fit, "x", x[2:])).reshape(-1, 50, 2).sum(axis=2)
    np.testing.assert_allclose(comparison.pointwise["one"], psis(fit, whole), atol=1e-6)
    assert comparison.best == "one"
    assert comparison.by_node.loc[("x", "none"), "elpd_diff"] == pytest.approx(0, abs=0.5)
    assert fit.loo("y").elpd == pytest.approx(comparison.by_node.loc[("y", "one"), "elpd"], abs=6)


def test_what_cannot_be_scored_or_paired_is_refused(plain):
    fit, data = plain
    few = data[data["id"] < "p03"]
    with pytest.raises(ModelError, match="at least 5 of them, not 3"):
        bbn.kfold(bbn.fit(LAGGED, few, **SHORT), 3)
    with pytest.raises(ModelError, match="at least 5 of them, not 3"):
        check_comparison({"lagged": LAGGED}, few, "kfold")
    backwards = bbn.fit(LAGGED, data.assign(t=-data["t"]), **SHORT)
    with pytest.raises(DataError, match="different rows"):
        bbn.compare({"one": fit, "other": backwards})
    with pytest.raises(ModelError, match="as many sequences"):
        bbn.kfold(fit, 41)
    with pytest.raises(ModelError, match="name 'y'"):
        fit.loo("y[start]")
    assert len(pickle.loads(pickle.dumps(fit.by_sequence.sequences))) == 40
