"""Student-t, Poisson and users' nodes, from the fit to every question."""

import pickle

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, random_problem, sound_fit
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Oracle
from own_families import BETA, EVERY_NUMERIC, GAMMA, INFLATED, LAPLACE
from scipy import integrate, special, stats

import bayesbn as bbn
from bayesbn.engine import likelihood

T = bbn.Node(family="student_t")


def assert_means(fit, node, grids, log_posterior):
    """Hold a node's posterior means to those on a grid, within 4.5 Monte Carlo errors."""
    weights = special.softmax(log_posterior)
    for label, grid in grids.items():
        found = fit.coefficients(node).loc[label]
        error = found["sd"] / np.sqrt(found["ess_bulk"])
        assert found["mean"] == pytest.approx(np.sum(weights * grid), abs=4.5 * error)


def test_student_t_posterior_equals_quadrature():
    y = 20 + 3 * np.random.default_rng(0).standard_t(3, 40)
    fit = sound_fit(bbn.Network("[y]", nodes={"y": T}), pd.DataFrame({"y": y}))
    centre, sd = y.mean(), y.std(ddof=1)
    axes = np.linspace(16, 24, 60), np.geomspace(0.8, 12, 50), np.geomspace(0.5, 200, 50)
    mu, sigma, nu = np.meshgrid(*axes)
    prior = stats.norm.logpdf(mu, centre, 2.5 * sd) + stats.norm.logpdf(np.log(sigma / sd), -0.5)
    prior += stats.gamma.logpdf(nu, 2, scale=10) + np.log(nu)
    rows = sum(stats.t.logpdf(value, nu, mu, sigma) for value in y)
    assert_means(fit, "y", {"Intercept": mu, "sigma": sigma, "nu": nu}, prior + rows)


@pytest.mark.parametrize("pooling", ["complete", "partial"])
def test_student_t_prior_yields_to_the_data_as_quadrature_says(pooling):
    rng = np.random.default_rng(0)
    x = stats.zscore(rng.normal(size=60), ddof=1)
    y = rng.poisson(np.exp(1 + 0.8 * x))
    priors = {"slopes": "StudentT(2, 0, 0.02)", "group_sd": "HalfNormal(0.0001)"}
    network = bbn.Network("[x][y|x]", count=["y"], priors=priors, group="g", pooling=pooling)
    fit = sound_fit(network, pd.DataFrame({"x": x, "y": y, "g": np.arange(60) % 3}))
    a, b = np.meshgrid(np.linspace(0.4, 1.6, 200), np.linspace(-0.1, 1.4, 300))
    prior = stats.norm.logpdf(a, np.log(y.mean()), 2.5) + stats.t.logpdf(b, 2, scale=0.02)
    rows = sum(stats.poisson.logpmf(k, np.exp(a + b * u)) for k, u in zip(y, x, strict=True))
    assert_means(fit, "y", {"Intercept": a, "x": b}, prior + rows)


@pytest.mark.parametrize("too_short", [False, True])
def test_missing_counts_are_summed_out_of_the_fit(too_short, monkeypatch):
    rng = np.random.default_rng(0)
    k = rng.poisson(6, 80).astype(float)
    y, k[30:] = rng.random(80) < special.expit(0.5 * (k - 6)), np.nan
    # The child's coefficients are pinned, so that the posterior has one dimension.
    pinned = bbn.Node(priors={"intercept": "Normal(0, 0.0001)", "slopes": "Normal(1, 0.0001)"})
    network = bbn.Network("[k][y|k]", count={"k": (6, 2)}, nodes={"y": pinned})
    if too_short:
        monkeypatch.setattr(likelihood, "cuts_from_rows", lambda cases: {0: 6})
    fit = sound_fit(network, pd.DataFrame({"k": k, "y": y}))
    a, counts = np.linspace(1.2, 2.4, 400), np.arange(100)[:, None]
    yes = (stats.poisson.pmf(counts, np.exp(a)) * special.expit((counts - 6) / 2)).sum(axis=0)
    rows = stats.poisson.logpmf(k[:30, None], np.exp(a)).sum(axis=0)
    rows += stats.bernoulli.logpmf(y[30:, None], yes).sum(axis=0)
    assert_means(fit, "k", {"Intercept": a}, rows + stats.norm.logpdf(a, np.log(6), 2.5))


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_query_equals_enumeration(seed):
    # A count's mean is infinite under a heavy-tailed parent, so those are tried apart.
    families = [("gaussian", "student_t", LAPLACE), ("gaussian", "poisson", BETA, INFLATED)][
        seed % 2
    ]
    model, data = random_problem(seed, most_continuous=2, families=families)
    rng, oracle = np.random.default_rng(seed), Oracle(model, 0)
    numeric = [*model.network.continuous, *model.network.count]
    target = str(rng.choice(numeric or model.network.names))
    evidence = {
        k: v for k, v in data.iloc[0].items() if k not in (target, "g") and rng.random() < 0.5
    }
    try:
        found = model.query(target, evidence).draws.to_numpy()[0, 0]
    except bbn.ModelError as error:
        assert "is infinite" in str(error)  # noqa: PT017
        assert model.network.family(target) in ("poisson", "own inflated")
        assert model.network.count.keys() - {target, *evidence}
        return
    total = oracle.mixed(evidence, keep=[target])
    if target in numeric:
        expected = oracle.mixed(evidence, keep=[target], weight=lambda v: v[target]) / total
    else:
        expected = [
            oracle.mixed(evidence | {target: s}) / total for s in model.network.states(target)
        ]
    np.testing.assert_allclose(found, expected, atol=0.01 * oracle.variables[target].scale)


@pytest.fixture(scope="module")
def chain():
    """Age, a count that follows it, and a cost that follows the count."""
    network = bbn.Network(
        "[age][visits|age][cost|visits]", continuous=["age"], count=["visits"], nodes={"cost": T}
    )
    return bbn.known(
        network,
        {
            "age": {"coefficients": {"Intercept": 50}, "sigma": 10},
            "visits": {"coefficients": {"Intercept": -1, "age": 0.04}},
            "cost": {"coefficients": {"Intercept": 5, "visits": 20}, "sigma": 15, "nu": 4},
        },
    )


def test_means_have_their_closed_forms(chain):
    visits = np.exp(-1 + 0.04 * 50 + 0.4**2 / 2)
    assert chain.query("visits").draws.item() == pytest.approx(visits, rel=1e-4)
    assert chain.query("cost").draws.item() == pytest.approx(5 + 20 * visits, rel=1e-4)
    assert chain.query("cost", do={"visits": 7}).draws.item() == pytest.approx(145)
    # Far more visits than the parameters make usual.
    assert chain.query("cost", do={"age": 180}).draws.item() == pytest.approx(5 + 20 * np.exp(6.2))


def test_imputed_and_predictive_counts_follow_the_rest_of_their_row(chain):
    counts, n = np.arange(60), 4000
    chances = stats.poisson.pmf(counts, np.exp(1.4)) * stats.t.pdf(150, 4, 5 + 20 * counts, 15)
    chances /= chances.sum()
    rows = pd.DataFrame({"age": 60.0, "visits": np.full(n, np.nan), "cost": 150.0})
    imputed = chain.impute(rows, m=1, random_seed=0)[0]["visits"]
    asked = {"target": "visits", "evidence": {"age": 60, "cost": 150}}
    assert chain.query(**asked).draws.item() == pytest.approx(counts @ chances, abs=1e-4)
    many = bbn.Model(chain.schema, chain.joint.take(np.zeros(n, int)))
    for drawn in (imputed, many.query(**asked, predictive=True, random_seed=0).draws[0]):
        assert set(np.unique(drawn)) <= set(counts)
        shares = np.bincount(np.asarray(drawn, int), minlength=60).cumsum() / n
        assert np.abs(shares - chances.cumsum()).max() < np.sqrt(np.log(2e5) / (2 * n))


def test_mean_that_a_heavy_tail_makes_infinite_is_refused():
    network = bbn.Network("[x][k|x]", count=["k"], nodes={"x": T})
    model = bbn.known(network, {"x": {"sigma": 1, "nu": 4}, "k": {"coefficients": {"x": 0.5}}})
    with pytest.raises(bbn.ModelError, match=r"mean of 'k' is infinite.*lacks 'x'"):
        model.query("k")
    assert model.query("k", {"x": 2}).draws.item() == pytest.approx(np.e)


@pytest.mark.parametrize("family", ["poisson", INFLATED])
def test_a_count_with_an_endless_tail_is_summed_for_a_probability(family):
    nodes = {"x": T, "k": bbn.Node(family=family)}
    network = bbn.Network("[x][k|x][b|k]", nominal={"b": [0, 1]}, nodes=nodes)
    psi = {"psi": 0.7} if family is INFLATED else {}
    parameters = {
        "x": {"sigma": 1, "nu": 3},
        "k": {"coefficients": {"Intercept": 1.5, "x": 0.6}, **psi},
        "b": {"coefficients": {"Intercept": -2, "k": 0.3}},
    }
    counts, share = np.arange(400), psi.get("psi", 1)

    def chance_of_no(x):
        pmf = share * stats.poisson.pmf(counts, np.exp(min(1.5 + 0.6 * x, 50)))
        pmf[0] += 1 - share
        return stats.t.pdf(x, 3) * pmf @ special.expit(2 - 0.3 * counts)

    expected = integrate.quad(chance_of_no, -np.inf, np.inf)[0]
    model = bbn.known(network, parameters)
    assert model.query("b")[1].draws.item() == pytest.approx(1 - expected, abs=2e-4)
    found = model.log_likelihood(pd.DataFrame({"x": [np.nan], "k": [np.nan], "b": [1]})).item()
    assert found == pytest.approx(np.log1p(-expected), abs=2e-3)


def test_draws_with_very_different_counts_each_get_their_own_sum():
    network = bbn.Network("[k][y|k]", count={"k": (20, 10)}, continuous={"y": (0, 1)})
    prior = bbn.prior(
        network.replace(priors={"intercept": "Normal(0, 1.5)"}), draws=60, random_seed=0
    )
    draws = prior.idata.prior
    rate, (intercept, slope) = np.exp(draws["k.coefficient"][0, :, 0]), draws["y.coefficient"][0].T
    assert rate.max() > 8 * rate.median()
    expected = intercept.values + slope.values * rate.values
    np.testing.assert_allclose(prior.query("y").draws[0], expected, atol=1e-4)


@pytest.mark.parametrize("parameter", ["lam", "scale"])
def test_a_rate_or_a_scale_gives_the_same_answer_in_any_units(parameter):
    family = bbn.Family(
        parameter,
        support="positive",
        parameters={parameter: bbn.Parameter()},
        distribution="Exponential",
    )
    network, y = bbn.Network("[y]", nodes={"y": bbn.Node(family=family)}), np.array([0.3, 1.1, 2.9])
    means = [
        bbn.prior(network, pd.DataFrame({"y": unit * y}), random_seed=0).query("y").draws / unit
        for unit in (1, 86400)
    ]
    np.testing.assert_allclose(*means, rtol=1e-9)
    # The prior of its logarithm is centred on the data's mean, with an sd of at most 2.5.
    assert np.log(means[0]).mean() == pytest.approx(
        np.log(y.mean()), abs=4 * 2.5 / means[0].size ** 0.5
    )


@pytest.mark.parametrize("nu", [1.5, 4, 50])
def test_mean_far_into_a_heavy_tail_equals_quadrature(nu):
    network = bbn.Network("[x][b|x]", nominal={"b": [0, 1]}, nodes={"x": T})
    model = bbn.known(network, {"x": {"sigma": 1, "nu": nu}, "b": {"coefficients": {"x": 1}}})
    # By symmetry P(b) is a half, and only the odd part of the logistic curve adds to the mean.
    expected = 2 * integrate.quad(lambda x: x * np.tanh(x / 2) * stats.t.pdf(x, nu), 0, np.inf)[0]
    assert model.query("x", {"b": 1}).draws.item() == pytest.approx(expected, abs=0.003)


def simulate(family, rng, eta):
    return {
        "gaussian": lambda: rng.normal(eta, 0.5),
        "student_t": lambda: eta + 0.5 * rng.standard_t(3, len(eta)),
        "poisson": lambda: rng.poisson(np.exp(1 + eta)),
        LAPLACE: lambda: rng.laplace(eta, 0.5),
        GAMMA: lambda: rng.gamma(5, 100 * np.exp(eta) / 5),
        BETA: lambda: rng.beta(20 * special.expit(eta), 20 * special.expit(-eta)),
        INFLATED: lambda: rng.poisson(np.exp(1 + eta)) * (rng.random(len(eta)) < 0.7),
    }[family]()


@pytest.mark.parametrize("family", EVERY_NUMERIC[1:], ids=str)
def test_family_works_with_groups_gaps_loo_and_files(family, tmp_path):
    rng, site = np.random.default_rng(0), np.arange(240) % 8
    x = rng.normal(size=240)
    y = simulate(family, rng, 0.4 * x + rng.normal(0, 0.3, 8)[site])
    data = pd.DataFrame({"x": x, "y": y, "z": rng.normal(stats.zscore(y), 1)})
    data = data.mask(np.arange(240)[:, None] % 19 == [1, 2, 3]).assign(site=site)
    network = bbn.Network(
        "[x][y|x][z|y]", group="site", random="intercept", nodes={"y": {"family": family}}
    )
    fit = sound_fit(network, data, draws=600)
    slope = fit.coefficients("y").loc["x"]
    assert slope["mean"] == pytest.approx(0.4, abs=4.5 * slope["sd"])

    few, oracle = fit.thin(200), Oracle(fit, 0)
    expected = [oracle.row(row) for _, row in data.iloc[:4].iterrows()]
    np.testing.assert_allclose(few.log_likelihood(data.iloc[:4])[0, 0], expected, atol=0.01)
    loo = fit.loo(progressbar=False)
    assert (loo.warning, 5 < loo.p < 30) == (False, True)
    filled = fit.impute(data, m=1, random_seed=0)[0]
    assert np.isfinite(few.log_likelihood(filled)).all()
    assert np.isfinite(few.log_likelihood(fit.simulate(50, random_seed=0))).all()

    # Evidence about a new group must act as it does among rows simulated from new groups.
    thinned = fit.thin(4)
    rows = pd.concat(
        thinned.simulate(60, group=bbn.NEW_GROUP, draw=d, random_seed=d).assign(site=d)
        for d in range(600)
    )
    near = rows[abs(rows.z - 1) < 0.15]
    error = np.hypot(near.y.std() * np.sqrt(2 / len(near)), near.y.std() / np.sqrt(600))
    found = thinned.query("y", {"z": 1}, group=bbn.NEW_GROUP).draws.mean()
    assert found == pytest.approx(near.y.mean(), abs=4.5 * error)

    fit.save(tmp_path / "fit.nc")
    for again in (bbn.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert again.network == network
        assert again.query("y", {"x": 1}).draws.equals(fit.query("y", {"x": 1}).draws)


def test_latent_classes_of_counts_are_found():
    rng = np.random.default_rng(0)
    high = rng.random(300) < 0.3
    data = pd.DataFrame({name: rng.poisson(np.where(high, 9, 2)) for name in "ab"})
    fit = sound_fit(bbn.Network("[c][a|c][b|c]", latent={"c": 2}, count=["a", "b"]), data)
    rates = fit.table("a")
    assert (abs(rates["mean"] - [2, 9]) < 4.5 * rates["sd"]).all()


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [
        ("poisson", -1, r"holds -1 in row 2.*whole numbers from 0 up.*'gaussian'"),
        ("poisson", 0.5, r"holds 0.5 in row 2"),
        (GAMMA, 0, r"holds 0 in row 2.*above 0.*'poisson'"),
        (GAMMA, 1e-30, "too close to a bound"),
    ],
)
def test_value_outside_the_support_names_its_row_and_a_family(family, value, message):
    network = bbn.Network("[y]", nodes={"y": {"family": family}})
    with pytest.raises(bbn.DataError, match=message):
        bbn.check(network, pd.DataFrame({"y": [3, 1, value, 4]}))


def test_a_time_of_zero_gets_advice_that_suits_censoring():
    network = bbn.Network("[y]", nodes={"y": {"event": "seen"}})
    with pytest.raises(bbn.DataError, match=r"holds 0 in row 2.*half a day\.$"):
        bbn.check(network, pd.DataFrame({"y": [3, 1, 0, 4], "seen": [1, 0, 1, 1]}))


def test_a_value_twelve_orders_below_the_mean_keeps_its_density():
    network = bbn.Network("[y]", continuous={"y": (2, 2)}, nodes={"y": {"family": "gamma"}})
    model, y = bbn.prior(network, draws=1, random_seed=0), np.array([3, 1, 2e-12, 4])
    shape = model.idata["prior"]["y.shape"].item()
    exact = stats.gamma.logpdf(y, shape, scale=model.query("y").draws.item() / shape)
    found = model.log_likelihood(pd.DataFrame({"y": y})).to_numpy().ravel()
    # Standardising leaves such a value four digits.
    np.testing.assert_allclose(found, exact, atol=2e-4 * (1 + shape))


def test_bad_settings_and_evidence_name_the_cause(chain):
    with pytest.raises(bbn.ModelError, match=r"whole numbers from 0 up, not 1\.5"):
        chain.query("cost", {"visits": 1.5})
    with pytest.raises(bbn.DataError, match="holds -2"):
        chain.predict(pd.DataFrame({"visits": [1, -2]}), "cost")
    for message, arguments in {
        "is nominal, so it cannot be 'poisson'": {
            "nominal": ["y"],
            "nodes": {"y": {"family": "poisson"}},
        },
        "is count, so it cannot be 'student_t'": {"count": ["y"], "nodes": {"y": T}},
        "prior for 'nu', but no such": {
            "count": ["y"],
            "nodes": {"y": {"priors": {"nu": "Gamma(2, 1)"}}},
        },
        "variance applies": {"count": ["y"], "nodes": {"y": {"variance": "shared"}}},
        "choices are .*'poisson'": {"nodes": {"y": {"family": "poison"}}},
    }.items():
        with pytest.raises(bbn.ModelError, match=message):
            bbn.Network("[y]", **arguments)


def test_sum_over_a_huge_count_is_refused_at_once():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"k": [np.nan, *rng.poisson(1e6, 30)], "y": rng.normal(size=31)})
    with pytest.raises(bbn.LimitError, match="'k' can exceed 30,000"):
        bbn.check(bbn.Network("[k][y|k]", count=["k"]), data)
    alone = quick_fit(bbn.Network("[y][k|y]", count=["k"]), data)
    assert alone.query("k").draws.mean() == pytest.approx(1e6, rel=2e-3)
