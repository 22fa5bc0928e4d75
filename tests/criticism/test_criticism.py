"""Model criticism. Run as a script, with a number of data sets, to measure its error rates."""

import sys
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from own_families import BETA, GAMMA, INFLATED, LAPLACE
from scipy import stats
from scipy.special import expit, logit

import bayesbn as bbn
from bayesbn.criticism import rows as criticism_rows
from bayesbn.criticism import sensitivity
from bayesbn.criticism import shape as criticism_shape
from bayesbn.criticism.chain_rule import total_log_likelihood
from bayesbn.criticism.checks import check_nodes
from bayesbn.criticism.residuals import normal_scores
from bayesbn.criticism.scores import Scores
from bayesbn.criticism.sensitivity import prior_sensitivity
from bayesbn.families.builtin.nominal import NOMINAL, Nominal
from bayesbn.families.family import find_family
from bayesbn.families.numeric import Numeric

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")

MIXED = bbn.Network(
    "[a][x][y|a:x][o|a:x][c|a:y]",
    nominal=["a", "c"],
    ordinal={"o": [0, 1, 2, 3]},
    continuous=["x", "y"],
    group="site",
    pooling="complete",
)
LATENT = bbn.Network("[k][u|k][v|k][w|k]", latent={"k": 2}, continuous=["u", "v"], nominal=["w"])
FAMILIES = {
    "t": "student_t",
    "poisson": "poisson",
    "laplace": LAPLACE,
    "gamma": GAMMA,
    "beta": BETA,
    "inflated": INFLATED,
}
OTHERS = bbn.Network(
    "[a][x]" + "".join(f"[{name}|a:x]" for name in FAMILIES),
    nominal=["a"],
    nodes={name: bbn.Node(family=family) for name, family in FAMILIES.items()},
    group="site",
    pooling="complete",
)
COUNTED = bbn.Network("[a][x][y|a:x]", nominal=["a"], count=["y"])
LEFT_OUT = {"interaction": "a:x", "curvature": "x", "groups": ""}
PLANTED = {
    "two humps": ("y", "two humps", ""),
    "skew": ("y", "skew", ""),
    "tails": ("y", "tails", ""),
    "spread": ("y", "spread", "a"),
    "proportional odds": ("o", "proportional odds", "a"),
    "interaction": ("c", "interaction", "a:y"),
    "curvature": ("y", "curvature", "x"),
    "groups": ("y", "groups", ""),
}


def quick_fit(network, data, seed=1, draws=100):
    return bbn.fit(
        network,
        data,
        draws=draws,
        tune=150,
        chains=2,
        cores=1,
        retry=False,
        random_seed=seed,
        progressbar=False,
    )


def mixed_rows(rng, fault=None, n=500, gaps=True):
    a, x, site = rng.integers(2, size=n), rng.normal(size=n), rng.integers(4, size=n)
    noise = {
        "two humps": rng.normal(size=n) * 0.4 + rng.choice([-1, 1], n),
        "skew": rng.exponential(size=n),
        "tails": rng.standard_t(3, n),
        "spread": rng.normal(size=n) * (1 + 0.7 * a),
    }.get(fault, rng.normal(size=n))
    y = a + 0.8 * x + noise + 0.3 * x**2 * (fault == "curvature")
    y += 0.8 * (site == 0) * (fault == "groups")
    cuts = np.array([-1.5, 0, 1.5]) * (1 - 0.6 * a[:, None] * (fault == "proportional odds"))
    o = ((0.5 * a + x + rng.logistic(size=n))[:, None] > cuts).sum(axis=1)
    c = rng.random(n) < expit(-0.5 * a + y * (0.7 - 1.2 * a * (fault == "interaction")))
    frame = pd.DataFrame({"a": a, "x": x, "y": y, "o": o, "c": c.astype(int), "site": site})
    if gaps:
        # Missingness follows children, so complete cases are a biased sample of each regression.
        frame["y"] = frame["y"].mask(rng.random(n) < 0.3 * c)
        frame["a"] = frame["a"].mask(rng.random(n) < 0.3 * (o == 1))
    return frame


def latent_rows(rng, n=400):
    k = rng.random(n) < 0.4
    frame = pd.DataFrame({"u": 5 * k + rng.normal(size=n), "v": k + rng.normal(size=n)})
    frame["w"] = (rng.random(n) < 0.2 + 0.6 * k).astype(int)
    return frame.mask(rng.random(frame.shape) < 0.15)


def other_rows(rng, fault=None, n=500):
    a, x, site = rng.integers(2, size=n), rng.normal(size=n), rng.integers(4, size=n)
    left_out = {"interaction": 0.5 * a * x, "curvature": -0.2 * x**2, "groups": 0.6 * (site == 0)}
    eta = 0.5 + 0.4 * a + 0.3 * x + left_out.get(fault, 0)
    columns = {
        "t": eta + 0.5 * rng.standard_t(3, n),
        "poisson": rng.poisson(np.exp(eta)),
        "laplace": rng.laplace(eta, 0.5),
        "gamma": rng.gamma(4, 25 * np.exp(eta)),
        "beta": rng.beta(20 * expit(eta), 20 * expit(-eta)),
        "inflated": rng.poisson(2 * np.exp(eta)) * (rng.random(n) < 0.7),
    }
    frame = pd.DataFrame(columns).mask(rng.random((n, len(columns))) < 0.1)
    return frame.assign(
        a=np.where(rng.random(n) < 0.3 * (columns["t"] > 1), np.nan, a), x=x, site=site
    )


def overdispersed_rows(rng, n=500):
    x, a = rng.normal(size=n), rng.integers(2, size=n)
    return pd.DataFrame({"a": a, "x": x, "y": rng.poisson(np.exp(1 + x) * rng.gamma(5, 0.2, n))})


@cache
def mixed_fit(fault=None):
    return quick_fit(MIXED, mixed_rows(np.random.default_rng(1), fault, n=1000))


def flags(table):
    return list(table.index[table["flagged"]])


def test_sound_data_with_gaps_raise_no_flag():
    table = check_nodes(mixed_fit())
    assert set(PLANTED.values()) <= set(table.index)
    assert table["p_value"].notna().all()
    assert flags(table) == []
    assert set(table["advice"]) == {""}


@pytest.mark.parametrize(
    ("fault", "way_out"),
    [
        ("two humps", "latent parent"),
        ("skew", "transform the column"),
        ("tails", "mistaken values"),
        ("spread", "variance='by_parents'"),
        ("proportional odds", "family='nominal'"),
        ("interaction", "'a:y'"),
        ("curvature", "smooth=['x']"),
        ("groups", "pooling='partial'"),
    ],
)
def test_a_planted_misfit_is_flagged_with_its_way_out(fault, way_out):
    table = check_nodes(mixed_fit(fault))
    assert PLANTED[fault] in flags(table)
    assert way_out in table.loc[PLANTED[fault], "advice"]
    assert "x" not in [node for node, _, _ in flags(table)]


def test_a_student_t_clears_heavy_tails_as_advised():
    fit = mixed_fit("tails")
    assert "Node(family='student_t')" in check_nodes(fit).loc[PLANTED["tails"], "advice"]
    mended = quick_fit(MIXED.replace(nodes={"y": bbn.Node(family="student_t")}), fit.data)
    assert flags(check_nodes(mended, "y")) == []


def test_tails_so_heavy_that_they_look_skewed_still_lead_to_a_student_t():
    data = pd.DataFrame({"y": np.append(np.random.default_rng(13).standard_t(2, 500), 300)})
    table = check_nodes(quick_fit(bbn.Network("[y]"), data))
    assert ("y", "skew", "") in flags(table)
    assert "Node(family='student_t')" in table.loc[PLANTED["tails"], "advice"]


@pytest.mark.parametrize("fault", [None, *LEFT_OUT])
def test_other_families_are_flagged_for_what_is_left_out_and_else_not(fault):
    table = check_nodes(
        quick_fit(OTHERS, other_rows(np.random.default_rng(9), fault, 800)), draws=5
    )
    assert table["p_value"].notna().all()
    if fault is None:
        assert flags(table) == []
    else:
        assert {(name, fault, LEFT_OUT[fault]) for name in FAMILIES} <= set(flags(table))


def test_overdispersed_counts_are_not_taken_for_a_term_that_is_left_out():
    fit = quick_fit(COUNTED, overdispersed_rows(np.random.default_rng(10)))
    failed = check_nodes(fit, "y").query("flagged").loc["y"]
    assert "overdispersed" in failed.loc[("dispersion", ""), "finding"]
    assert not {"interaction", "curvature"} & set(failed.index.unique("check"))
    assert failed["advice"].str.contains("negative_binomial").all()


@pytest.mark.parametrize("has_cdf", [True, False])
@pytest.mark.parametrize("family", ["poisson", GAMMA])
def test_quantile_residuals_are_standard_normal(family, has_cdf, monkeypatch):
    rng, counts = np.random.default_rng(11), family == "poisson"
    eta = rng.normal(size=(1, 5000))
    mean = 2 * np.exp(eta[0])
    y = rng.poisson(mean) if counts else rng.gamma(0.4, mean / 0.4)
    if not has_cdf:
        monkeypatch.setattr(Numeric, "cdf", lambda *_: None)
    response, aux = Numeric(find_family(family), 2, 3), np.full((1 - counts, 5000), 0.4)
    z = normal_scores(response, eta, aux, (y - 2) / 3, criticism_rows.resolution(y / 3), rng)
    assert stats.kstest(z, "norm").pvalue > 2e-5


def test_score_test_equals_raos_for_a_poisson_regression():
    rng = np.random.default_rng(12)
    x, added = rng.normal(size=(2, 4000))
    design, mean = np.column_stack([np.ones(4000), x]), np.exp(0.5 * x)
    y = rng.poisson(mean * np.exp(0.06 * added))
    rest = added - design @ np.linalg.solve(design.T * mean @ design, design.T * mean @ added)
    dispersion = max(1, ((y - mean) ** 2).sum() / mean.sum())
    expected = (rest @ (y - mean)) ** 2 / (dispersion * mean @ rest**2 + 1)
    response = Numeric(find_family("poisson"), 1, 1)
    scores = Scores(response, 0.5 * x[None], np.zeros((0, 4000)), y - 1.0, design, rng)
    # The information is from 64 replicas of each row, so its relative sd is about 0.7%.
    found = stats.chi2.isf(scores.test(added[:, None], slice(1)), 1)
    assert found == pytest.approx(expected, rel=0.03)


def test_a_latent_parent_explains_two_humps():
    data = latent_rows(np.random.default_rng(2))
    without = check_nodes(quick_fit(bbn.Network("[u]", continuous=["u"]), data))
    assert ("u", "two humps", "") in flags(without)
    assert flags(check_nodes(quick_fit(LATENT, data))) == []


def test_gaps_that_follow_a_child_do_not_look_like_humps():
    rng = np.random.default_rng(3)
    x = rng.normal(size=1500)
    data = pd.DataFrame({"x": x, "y": x + 0.3 * rng.normal(size=1500)})
    data["x"] = data["x"].mask((data["y"].abs() < 0.5) & (rng.random(1500) < 0.8))
    assert criticism_shape.humps(data["x"].dropna().to_numpy())[0] < 1e-6
    assert flags(check_nodes(quick_fit(bbn.Network("[x][y|x]"), data))) == []


def test_rounding_does_not_look_like_humps():
    data = pd.DataFrame({"u": np.rint(np.random.default_rng(4).normal(50, 2, 2000))})
    assert criticism_shape.humps(data["u"].to_numpy())[0] < 1e-6
    assert flags(check_nodes(quick_fit(bbn.Network("[u]", continuous=["u"]), data))) == []


@pytest.mark.parametrize("test", [criticism_shape.humps, criticism_shape.skew])
def test_shape_tests_hold_their_level(test):
    samples = np.random.default_rng(5).normal(size=(600, 300))
    alarms = sum(test(z)[0] < 0.05 for z in samples)
    assert alarms <= stats.binom.ppf(0.999, 600, 0.05)


def test_score_test_equals_raos_for_a_logistic_regression():
    rng = np.random.default_rng(6)
    x, aux = rng.normal(size=(2, 4000))
    design, y = np.column_stack([np.ones(4000), x]), rng.random(4000) < expit(x + 0.1 * aux)
    p = expit(x)
    weights = p * (1 - p)
    explained = np.linalg.solve(design.T * weights @ design, design.T * weights @ aux)
    rest = aux - design @ explained
    # The 1 is the damping that guards against rare events.
    expected = stats.chi2.sf((rest @ (y - p)) ** 2 / (weights @ rest**2 + 1), 1)
    scores = Scores(Nominal(NOMINAL, 2), x[None], np.zeros((0, 4000)), y.astype(float), design, rng)
    assert scores.test(aux[:, None], slice(1)) == pytest.approx(expected, rel=1e-3)


def test_too_few_rows_are_reported_as_untested():
    table = check_nodes(quick_fit(MIXED, mixed_rows(np.random.default_rng(7), n=12, gaps=False)))
    assert len(table)
    assert table["p_value"].isna().all()
    assert flags(table) == []


def test_a_node_without_assumptions_gives_an_empty_table():
    table = check_nodes(quick_fit(bbn.Network("[a]"), pd.DataFrame({"a": ["p", "q"] * 20})))
    assert flags(table) == []
    assert list(table.columns) == ["p_value", "flagged", "finding", "advice", "settings"]


def test_checks_repeat_and_can_be_limited_to_nodes_and_rows(monkeypatch):
    fit = mixed_fit("skew")
    whole = check_nodes(fit, "y")
    pd.testing.assert_frame_equal(whole, check_nodes(fit, ["y"]))
    assert list(whole.index.unique("node")) == ["y"]
    monkeypatch.setattr(criticism_rows, "MOST_ROWS", 200)
    key = PLANTED["skew"]
    assert check_nodes(fit, "y").loc[key, "p_value"] > whole.loc[key, "p_value"]


def test_log_prior_is_that_of_the_top_level_alone():
    priors = {"sigma": "Gamma(3, 2)", "group_sd": "LogNormal(0, 2)", "correlation": "LKJ(3)"}
    network = bbn.Network(
        "[x][y|x]", continuous=["x", "y"], group="g", random="correlated", priors=priors
    )
    draws = bbn.prior(network, groups=["p", "q", "r"], draws=50, random_seed=1)
    own, usual = draws.parameters[1], network.settings("y").priors
    expected = (
        stats.norm.logpdf(own.coefficients[0, 0, 0], 0, usual.intercept.sigma)
        + stats.norm.logpdf(own.coefficients[0, 0, 1], 0, usual.slopes.sigma)
        + stats.gamma.logpdf(own.aux.ravel(), 3, scale=1 / 2)
        + stats.lognorm.logpdf(own.groups[0].sd, 2).sum(axis=0)
        + stats.beta.logpdf((own.groups[0].factor[1, 0] + 1) / 2, 3, 3)
    )
    assert np.ptp(sensitivity.stated_log_prior(draws.regressions[1], own) - expected) < 1e-9


def test_log_prior_has_each_prior_on_the_scale_where_it_is_stated():
    nodes = {"x": bbn.Node(family="student_t"), "y": bbn.Node(family=INFLATED)}
    network = bbn.Network("[x][y]", nodes=nodes, priors={"intercept": "StudentT(3, 0, 2)"})
    draws = bbn.prior(network, draws=50, random_seed=1)
    shown = {name: own.to_numpy().ravel() for name, own in draws.idata["prior"].items()}
    others = (
        stats.lognorm.logpdf(shown["x.sigma"], 1, scale=np.exp(-0.5))
        + stats.gamma.logpdf(shown["x.nu"], 2, scale=10),
        stats.norm.logpdf(logit(shown["y.psi"]), 1, 1),
    )
    for node, own, other in zip(draws.regressions, draws.parameters, others, strict=True):
        expected = other + stats.t.logpdf(own.coefficients.ravel(), 3, 0, 2)
        assert np.ptp(sensitivity.stated_log_prior(node, own) - expected) < 1e-8


def test_total_log_likelihood_counts_repeated_rows():
    fit = quick_fit(bbn.Network("[a]"), pd.DataFrame({"a": ["p"] * 30 + ["q"] * 10}))
    p = fit.query("a")["p"].draws.to_numpy().ravel()
    expected = 30 * np.log(p) + 10 * np.log1p(-p)
    np.testing.assert_allclose(total_log_likelihood(fit.schema, fit.joint, fit.rows), expected)


@pytest.mark.parametrize(
    ("prior", "diagnosis"),
    [("Normal(0, 2.5)", ""), ("Normal(0, 0.1)", sensitivity.CONFLICT)],
)
def test_sensitivity_finds_a_prior_at_odds_with_the_data_as_arviz_does(prior, diagnosis):
    import arviz_stats

    rng = np.random.default_rng(8)
    x = rng.normal(size=100)
    data = pd.DataFrame({"x": x, "y": x + rng.normal(size=100)})
    fit = quick_fit(bbn.Network("[x][y|x]", priors={"slopes": prior}), data, draws=500)
    table = prior_sensitivity(fit)
    assert table.index.equals(fit.summary().index)
    assert table.loc[("y", "x"), "diagnosis"] == diagnosis
    assert not table.loc["x", "flagged"].any()

    tree = fit.idata.copy()
    log_prior = sensitivity.stated_log_prior(fit.regressions[1], fit.parameters[1]).reshape(2, -1)
    tree["log_prior"] = xr.Dataset({"y": (("chain", "draw"), log_prior)})
    for group in ("prior", "likelihood"):
        expected = arviz_stats.psense(tree, var_names=["y.coefficient"], group=group)
        found = table.loc["y", group][["Intercept", "x"]]
        np.testing.assert_allclose(found, expected["y.coefficient"], rtol=1e-4)


@pytest.mark.parametrize("function", [check_nodes, prior_sensitivity])
def test_bad_input_is_refused_by_name(function, tmp_path):
    with pytest.raises(bbn.BayesBNError, match="needs a fit, not a Network"):
        function(MIXED)
    with pytest.raises(bbn.BayesBNError, match="no node 'z'"):
        function(mixed_fit(), "z")
    setting = "level" if function is check_nodes else "threshold"
    with pytest.raises(bbn.BayesBNError, match=setting):
        function(mixed_fit(), **{setting: -1})
    mixed_fit().save(tmp_path / "fit.nc", data=False)
    with pytest.raises(bbn.BayesBNError, match="without its rows"):
        function(bbn.load(tmp_path / "fit.nc"))


def measure(count, only=()):
    """Print how often sound data get any flag, and how often each planted misfit gets its own."""
    warnings.simplefilter("ignore", bbn.ConvergenceWarning)
    pooled = MIXED.replace(pooling="partial", random="intercept")
    cases = {
        "sound, 500 rows with gaps": (MIXED, mixed_rows, []),
        "sound, 60 complete rows": (MIXED, partial(mixed_rows, n=60, gaps=False), []),
        "sound, latent parent": (LATENT, latent_rows, []),
        "sound, partially pooled": (pooled, partial(mixed_rows, fault="groups", n=300), []),
        "sound, six other families": (OTHERS, other_rows, []),
        "sound, six other families, 60 rows": (OTHERS, partial(other_rows, n=60), []),
        "overdispersion": (COUNTED, overdispersed_rows, [("y", "dispersion", "")]),
    }
    for fault, key in PLANTED.items():
        cases[fault] = MIXED, partial(mixed_rows, fault=fault), [key]
    for fault, term in LEFT_OUT.items():
        keys = [(name, fault, term) for name in FAMILIES]
        cases[f"{fault}, other families"] = OTHERS, partial(other_rows, fault=fault), keys
    for name in only or cases:
        network, simulate, keys = cases[name]
        hits, runs = 0, count // 5 if keys else count
        for seed in range(runs):
            data = simulate(np.random.default_rng([seed, 99]))
            found = flags(check_nodes(quick_fit(network, data, seed)))
            hits += np.array([key in found for key in keys] or [bool(found)], int)
        print(f"{name}: {hits} of {runs}", flush=True)


if __name__ == "__main__":
    measure(int(sys.argv[1]), sys.argv[2:])
