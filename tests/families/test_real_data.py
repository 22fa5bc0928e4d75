"""Counts, skew, shares, times and curves: densities, gaps and questions, against brute force."""

import pickle

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, sound_fit
from oracle import Oracle, finite_differences
from scipy import integrate, special, stats

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.program import Program

TIGHT = {
    **dict.fromkeys(["intercept", "effects", "slopes"], "Normal(0, 0.3)"),
    "shape": "LogNormal(1.2, 0.2)",
    "alpha": "LogNormal(2, 0.2)",
    "phi": "LogNormal(2.5, 0.2)",
    "sigma": "LogNormal(-0.7, 0.2)",
    "zeros": "Normal(-1, 0.3)",
    "spread": "Normal(0, 0.15)",
    "group_sd": "HalfNormal(0.2)",
    "smooth_sd": "LogNormal(-1, 0.2)",
}
# Each kind of node: its settings, and how to make up n of its values.
NODES = {
    "lognormal": ({"family": "lognormal"}, lambda rng, n: rng.lognormal(3, 0.5, n)),
    "gamma": ({"family": "gamma"}, lambda rng, n: rng.gamma(4, 7, n)),
    "hurdle": (
        {"family": "gamma", "zeros": True},
        lambda rng, n: rng.gamma(4, 7, n) * (np.arange(n) % 3 > 0),
    ),
    "beta": ({"bounds": (10, 60)}, lambda rng, n: 10 + 50 * rng.beta(4, 6, n)),
    "hurdle beta": (
        {"family": "beta", "zeros": True},
        lambda rng, n: rng.beta(4, 6, n) * (np.arange(n) % 3 > 0),
    ),
    "weibull": ({"event": "seen"}, lambda rng, n: 30 * rng.weibull(3, n)),
    "censored lognormal": (
        {"family": "lognormal", "event": "seen"},
        lambda rng, n: rng.lognormal(3, 0.5, n),
    ),
    "exposure": (
        {"family": "negative_binomial", "exposure": "years"},
        lambda rng, n: rng.poisson(3, n),
    ),
    "inflated": ({"family": "poisson", "zeros": True}, lambda rng, n: rng.poisson(3, n)),
    "binomial": ({"trials": "tries"}, lambda rng, n: rng.binomial(4, 0.5, n)),
    "beta binomial": (
        {"family": "beta_binomial", "trials": "tries"},
        lambda rng, n: rng.binomial(4, 0.5, n),
    ),
    "fixed trials": ({"trials": 6, "zeros": True}, lambda rng, n: rng.binomial(6, 0.5, n)),
    "spread": ({"family": "gaussian", "spread": ["x"]}, lambda rng, n: rng.normal(20, 5, n)),
    "hurdle with a spread": (
        {"family": "lognormal", "zeros": True, "spread": ["x"], "variance": "by_parents"},
        lambda rng, n: rng.gamma(4, 7, n) * (np.arange(n) % 3 > 0),
    ),
    "curve": ({"family": "gaussian", "smooth": ["x"]}, lambda rng, n: rng.normal(20, 5, n)),
    "monotonic": (
        {"family": "gaussian", "monotonic": ["stage"]},
        lambda rng, n: rng.normal(20, 5, n),
    ),
}
EACH = pytest.mark.parametrize("kind", NODES)


def problem(kind, n=16, given=(), draws=2):
    """Give draws for x, stage -> y -> flag, z, and rows with all patterns of gaps in x, y, z."""
    rng, (settings, make) = np.random.default_rng(0), NODES[kind]
    data = pd.DataFrame(
        {
            "x": rng.normal(50, 10, n),
            "stage": rng.choice(list("abcd"), n),
            "y": make(rng, n),
            "flag": rng.choice(["no", "yes"], n),
            "z": rng.normal(size=n),
            "seen": np.arange(n) // 2 % 2,
            "years": rng.gamma(9, 0.2, n),
            "tries": 4 + rng.poisson(2, n),
        }
    )
    gaps = np.arange(n)[:, None] >> np.array([0, 2, 3]) & 1
    data[["x", "y", "z"]] = data[["x", "y", "z"]].mask(gaps == 1)
    data.loc[[2, 5], "stage"], data.loc[[2, 8, 10, 11], "flag"] = np.nan, np.nan
    data.loc[[0, 4], ["years", "tries"]] = np.nan
    network = bbn.Network(
        "[x][stage][y|x:stage][flag|y][z|y]",
        continuous=["x", "z"],
        ordinal={"stage": list("abcd")},
        nodes={"y": bbn.Node(**settings)},
        given=given,
        priors=TIGHT,
        group="site",
    )
    data = data.assign(site=np.resize(["a", "b", "b"], n))
    return bbn.prior(network, data, draws=draws, random_seed=1), data


@EACH
@pytest.mark.parametrize("given", [(), ("x", "stage")], ids=["modelled", "given"])
def test_rows_with_gaps_equal_brute_force(kind, given):
    model, data = problem(kind, given=given)
    oracle = Oracle(model, 1)
    expected = [oracle.row(row) for _, row in data.iterrows()]
    np.testing.assert_allclose(model.log_likelihood(data)[0, 1], expected, atol=0.005)


@EACH
def test_the_samplers_likelihood_integrates_to_that_of_the_rows(kind):
    model, data = problem(kind)
    oracle, program = Oracle(model, 0), Program.read(model.network, data)
    for row in (2, 3, 6, 10, 12):
        likelihood = Likelihood(program.on(program.table.take(np.array([row]))))
        layout = likelihood.layout
        theta = np.zeros(layout.size)
        for at, own in zip(layout.positions, model.parameters, strict=True):
            at.put(own.draws(0), theta)
        theta[layout.first_unknown :] = np.maximum(likelihood.floors + 0.9, 0.13)
        numeric = finite_differences(lambda t, likelihood=likelihood: likelihood(t)[0], theta, 1e-6)
        np.testing.assert_allclose(likelihood(theta)[1], numeric, atol=1e-5, rtol=1e-5)
        if layout.n_unknown > 1:
            continue

        def density(*value, likelihood=likelihood, theta=theta):
            return np.exp(likelihood(np.append(theta[: len(theta) - len(value)], value))[0])

        total = density()
        for node in likelihood.unknown.nonzero()[1]:
            variable = model.schema.variables[node]
            high = min((variable.support.high - variable.centre) / variable.scale, 40)
            total = integrate.quad(
                density, max(likelihood.floors[0], -40), high, points=[0.5], limit=200, epsabs=0
            )[0]
        units = model.schema.log_units(likelihood.cases.values).sum()
        expected = oracle.probability(
            data.iloc[row]
            .drop("site")
            .dropna()[lambda s: s.index.isin(model.network.names)]
            .to_dict(),
            data["site"][row],
        )
        assert np.log(total) - units == pytest.approx(np.log(expected), abs=1e-4)


@EACH
def test_ranges_tails_and_quantiles_equal_brute_force(kind):
    model, data = problem(kind)
    oracle, sides = Oracle(model, 0), {"years": 1.5, "tries": 7}
    sides = {name: value for name, value in sides.items() if name in model.network.names}
    low, high = data["y"].quantile([0.45, 0.85])
    scale = data["y"].std()

    def ask(target, evidence, **options):
        return model.query(target, sides | evidence, **options).draws.to_numpy()[0, 0]

    def mixed(evidence, **options):
        return oracle.mixed(evidence, do=sides, **options)

    def chance(event, evidence):
        return mixed(evidence | event) / mixed(evidence)

    def mean(target, evidence):
        total = mixed(evidence, keep=[target], weight=lambda v: v[target])
        return total / mixed(evidence, keep=[target])

    within = {"y": (low, high), "x": 55}
    assert ask("flag", within)[1] == pytest.approx(chance({"flag": "yes"}, within), abs=5e-4)
    assert ask("y", within) == pytest.approx(mean("y", within), abs=2e-3 * scale)
    assert ask("x", {"y": (high, None)}) == pytest.approx(
        mean("x", {"y": (high, np.inf)}), abs=0.02
    )
    for evidence in ({"x": (45, 60)}, {"x": 40, "z": 1.0, "flag": "no"}):
        expected = [chance({"y": (-np.inf, point)}, evidence) for point in (high, low)]
        np.testing.assert_allclose(ask("y", evidence, at_most=[high, low]), expected, atol=1e-3)
        assert ask("y", evidence, above=low) == pytest.approx(1 - expected[1], abs=1e-3)
        found = ask("y", evidence, quantile=0.8)
        if model.schema.counts[2]:
            below, reached = (chance({"y": (0, found - k)}, evidence) for k in (1, 0))
            assert below < 0.8 <= reached
        else:
            assert chance({"y": (-np.inf, found)}, evidence) == pytest.approx(0.8, abs=1e-3)


@EACH
def test_draws_follow_the_rest_of_their_row(kind):
    model, data = problem(kind, draws=1)
    n, oracle = 3000, Oracle(model, 0)
    known = {"x": 45, "flag": "yes", "z": 0.5, "years": 1.5, "tries": 7}
    known = {name: value for name, value in known.items() if name in model.network.names}
    rows = pd.DataFrame(known | {"y": np.nan, "stage": np.nan, "site": "b"}, range(n))
    imputed = model.impute(rows, m=1, random_seed=0)[0]["y"]
    do = {name: value for name, value in known.items() if name not in ("flag", "z")}
    simulated = model.simulate(n, do=do, group="b", random_seed=0)["y"]
    points = np.unique([data["y"].min(), *data["y"].quantile([0.5, 0.8])])
    for drawn, evidence in ((imputed, known), (simulated, do)):
        total = oracle.probability(evidence, "b")
        expected = [oracle.probability(evidence | {"y": (-np.inf, p)}, "b") / total for p in points]
        # By the inequality of Dvoretzky, Kiefer and Wolfowitz, once in a million runs.
        np.testing.assert_allclose(
            [(drawn <= p).mean() for p in points], expected, atol=np.sqrt(np.log(2e6) / (2 * n))
        )
        assert model.schema.variables[2].support.holds(drawn.to_numpy()).all()


@EACH
def test_a_fit_with_gaps_and_groups_serves_every_use(kind, tmp_path):
    model, data = problem(kind, n=64, given=("stage",))
    fit = quick_fit(model.network, data, draws=30, tune=60)
    fit.save(tmp_path / "fit.nc")
    fit.network.to_toml(tmp_path / "model.toml")
    assert bbn.Network.from_toml(tmp_path / "model.toml") == fit.network
    with pytest.warns(bbn.ConvergenceWarning):
        loaded = bbn.load(tmp_path / "fit.nc")
    sides = {name: 5 for name in ("years", "tries") if name in fit.network.names}
    asked = {"target": "flag", "evidence": {"y": (data["y"].median(), None), "x": 50, **sides}}
    for other in (loaded, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_array_equal(other.query(**asked).draws, fit.query(**asked).draws)
    assert 0 < fit.thin(10).query(**asked, group=bbn.NEW_GROUP)["yes"].draws.mean() < 1
    assert np.isfinite(fit.thin(10).log_likelihood(data)).all()
    assert np.isfinite(fit.table("y", group="a")).all(axis=None)
    (filled,) = fit.impute(data, m=1, random_seed=0)
    assert filled[list(fit.network.names)].notna().all(axis=None)
    pd.testing.assert_series_equal(filled["y"].where(data["y"].notna()), data["y"])
    assert np.isfinite(fit.thin(20).predict(data.head(8), "y", above=data["y"].median())).all(
        axis=None
    )


FAR = {
    "lognormal": ({"sigma": 0.4}, [1e-6, 1e7], lambda y: stats.lognorm.logpdf(y, 0.4, scale=np.e)),
    "gamma": ({"shape": 30}, [1e-6, 1e5], lambda y: stats.gamma.logpdf(y, 30, scale=np.e / 30)),
    "weibull": ({"shape": 4}, [1e-6, 300], lambda y: stats.weibull_min.logpdf(y, 4, scale=np.e)),
    "beta": (
        {"phi": 900},
        [1e-6, 1 - 1e-6],
        lambda y: stats.beta.logpdf(y, 900 * special.expit(1), 900 * special.expit(-1)),
    ),
    "negative_binomial": (
        {"alpha": 1e4},
        [0, 1e5],
        lambda y: stats.nbinom.logpmf(y, 1e4, 1e4 / (1e4 + np.e)),
    ),
}


@pytest.mark.parametrize("family", FAR)
def test_far_tails_equal_scipys(family):
    others, values, expected = FAR[family]
    network = bbn.Network("[y]", nodes={"y": bbn.Node(family=family)})
    model = bbn.known(network, {"y": {"coefficients": {"Intercept": 1}, **others}})
    for y in values:
        assert model.log_likelihood(pd.DataFrame({"y": [y]})).item() == pytest.approx(
            expected(y), rel=1e-9
        )


@pytest.mark.parametrize("log_odds", [-300, -40, 40, 300])
def test_binomial_keeps_its_digits_at_extreme_odds(log_odds):
    network = bbn.Network("[y]", nodes={"y": bbn.Node(trials=5)})
    model = bbn.known(network, {"y": {"coefficients": {"Intercept": log_odds}}})
    y = np.arange(6)
    # SciPy is exact where the chance of a success is the small one.
    expected = stats.binom.logpmf(y if log_odds < 0 else 5 - y, 5, special.expit(-abs(log_odds)))
    np.testing.assert_allclose(
        model.log_likelihood(pd.DataFrame({"y": y}))[0, 0], expected, atol=1e-12
    )


@pytest.mark.parametrize(
    ("family", "other", "law"),
    [("weibull", "shape", stats.weibull_min), ("lognormal", "sigma", stats.lognorm)],
)
def test_censored_tails_equal_scipys(family, other, law):
    network = bbn.Network("[t]", nodes={"t": bbn.Node(family=family, event="seen")})
    model = bbn.known(network, {"t": {"coefficients": {"Intercept": 1}, other: 0.3}})
    times = np.array([1e-3, 2, 50, 1e3, 1e5])
    rows = pd.DataFrame({"t": times, "seen": False})
    expected = law.logsf(times, 0.3, scale=np.e)
    np.testing.assert_allclose(model.log_likelihood(rows)[0, 0], expected, rtol=1e-9, atol=1e-12)
    program = Program(bbn.prior(network, draws=1).regressions, encode(model.schema, rows, False))
    likelihood = Likelihood(program)
    theta = np.array([1 - program.nodes[0].response.offset, 0.3, 0])[: likelihood.layout.size]
    assert likelihood(theta)[0] == pytest.approx(expected.sum(), rel=1e-9)


def test_a_censored_parent_means_its_true_time():
    rng = np.random.default_rng(0)
    time, limit = 10 * rng.weibull(2, 600), rng.uniform(2, 14, 600)
    data = pd.DataFrame(
        {"t": np.minimum(time, limit), "seen": time < limit, "y": 3 * time + rng.normal(0, 6, 600)}
    )
    network = bbn.Network("[t][y|t]", continuous=["y"], nodes={"t": bbn.Node(event="seen")})
    summary = sound_fit(network, data).summary()
    for label, truth in {("t", "shape"): 2, ("y", "t"): 3, ("y", "sigma"): 6}.items():
        assert summary.loc[label, "mean"] == pytest.approx(
            truth, abs=4.2 * summary.loc[label, "sd"]
        )
