"""Gaps that the likelihood integrates out, against SciPy and against brute force."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from examples import random_problem
from oracle import Oracle, finite_differences
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.engine.gaussian import blocks
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.program import Program


def kernel_of(model, data, weights=None):
    """Give the likelihood of some rows, and the first draw with random sampled values."""
    table = encode(model.schema, data, bool(model.schema.groupings))
    table = table if weights is None else replace(table, weights=weights)
    likelihood = Likelihood(Program(model.regressions, table))
    theta = np.random.default_rng(0).uniform(0.1, 0.9, likelihood.layout.size)
    for at, draws in zip(likelihood.layout.positions, model.parameters, strict=True):
        at.put(draws.draws(0), theta)
    return likelihood, theta


def assert_gradient(likelihood, theta):
    directions = np.random.default_rng(1).normal(size=(4, len(theta)))
    expected = finite_differences(
        lambda t: likelihood(theta + t @ directions)[0], np.zeros(4), 1e-6
    )
    np.testing.assert_allclose(directions @ likelihood(theta)[1], expected, rtol=1e-6, atol=1e-5)


def linear_gaussian(size, density, rng):
    """Draw a Gaussian network; give it with its mean and covariance."""
    names = [f"x{i}" for i in range(size)]
    linked = np.tril(rng.random((size, size)) < density, -1)
    arcs = [(names[j], names[i]) for i, j in zip(*linked.nonzero(), strict=True)]
    network = bbn.Network(
        [*rng.permutation(names).tolist(), *arcs],
        continuous=dict.fromkeys(names, (0, 1)),
        priors={"slopes": "Normal(0, 0.6)", "sigma": "LogNormal(0, 0.5)"},
    )
    model = bbn.prior(network, draws=1, random_seed=rng)
    table = pd.DataFrame({name: model.coefficients(name)["mean"] for name in names})
    slopes = table.reindex(names).fillna(0).to_numpy().T
    intercepts, sds = table.loc[["Intercept", "sigma"]].to_numpy()
    total = np.linalg.inv(np.eye(size) - slopes)
    return model, total @ intercepts, total * sds**2 @ total.T


def rows_with_gaps(mean, covariance, n_rows, missing, rng):
    rows = pd.DataFrame(rng.multivariate_normal(mean, covariance, n_rows)).add_prefix("x")
    return rows.mask(rng.random(rows.shape) < missing).dropna(how="all")


@pytest.mark.parametrize(
    ("size", "density", "n_rows", "missing"),
    [(4, 1, 600, 0.3), (8, 0.4, 600, 0.2), (25, 0.15, 40, 0.6)],
)
def test_a_gaussian_network_has_the_multivariate_normal_likelihood(size, density, n_rows, missing):
    rng = np.random.default_rng(size)
    model, mean, covariance = linear_gaussian(size, density, rng)
    data = rows_with_gaps(mean, covariance, n_rows, missing, rng)
    weights = rng.choice([0, 0.5, 1, 3], len(data))
    likelihood, theta = kernel_of(model, data, weights)
    expected = [
        multivariate_normal.logpdf(row[seen], mean[seen], covariance[np.ix_(seen, seen)])
        for row, seen in zip(data.to_numpy(), data.notna().to_numpy(), strict=True)
    ]
    assert likelihood.layout.n_unknown == 0
    assert likelihood(theta)[0] == pytest.approx(weights @ expected, abs=1e-9, rel=0)
    assert_gradient(likelihood, theta)


def test_the_rows_of_a_pattern_collapse_to_sufficient_statistics():
    rng = np.random.default_rng(0)
    model, *moments = linear_gaussian(4, 1, rng)
    few, many = (kernel_of(model, rows_with_gaps(*moments, n, 0.4, rng))[0] for n in (1000, 9000))
    assert few.n_work == many.n_work


def log_gaussian_integral(log_density, size):
    """Integrate the exponential of what must be a quadratic, from some of its values."""
    steps, at_zero = np.eye(size), log_density(np.zeros(size))
    up, down = (np.array([log_density(sign * step) for step in steps]) for sign in (1, -1))
    pairs = np.array([[log_density(a + b) for a in steps] for b in steps]).reshape(size, size)
    precision, slope = up + up[:, None] - pairs - at_zero, (up - down) / 2
    peak = at_zero + slope @ np.linalg.solve(precision, slope) / 2
    return peak - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2


def brute_force(model, data, likelihood, theta):
    """Enumerate each row's hidden states, with the values that are sampled filled in."""
    oracle, variables, total = Oracle(model, 0), model.schema.variables, 0.0
    sampled = [{} for _ in range(len(data))]
    places = zip(
        *likelihood.unknown.nonzero(), theta[likelihood.layout.first_unknown :], strict=True
    )
    for case, node, value in places:
        v = variables[node]
        sampled[likelihood.cases.origin[case]][v.name] = v.centre + v.scale * value
    for (_, row), filled in zip(data.iterrows(), sampled, strict=True):
        known, group = row.dropna().to_dict() | filled, tuple(map(row.get, oracle.columns))
        needed = [v for v in variables if v.name in oracle.needed(list(known))]
        free = [v for v in needed if v.name not in known and not v.states]
        hidden = {v.name: v.states for v in needed if v.name not in known and v.states}

        def log_density(scores, values, free=free, needed=needed, group=group):
            values |= {v.name: v.centre + v.scale * z for v, z in zip(free, scores, strict=True)}
            factors = [oracle.factor(v.name, values, group) for v in needed if v.modelled]
            return np.log(factors).sum()

        combinations = (dict(zip(hidden, own, strict=True)) for own in product(*hidden.values()))
        total += logsumexp(
            [
                log_gaussian_integral(lambda z, own=known | own: log_density(z, own), len(free))
                for own in combinations
            ]
        )
        total += sum(np.log(v.scale) for v in needed if v.modelled and not v.states)
    return total


@pytest.mark.parametrize("seed", range(2, 16))
def test_random_networks_equal_enumeration(seed):
    families = ("gaussian", "gaussian", "student_t", "gamma") * (seed % 2)
    model, data = random_problem(seed, 1, 4, 8, families, any_groups=seed % 3 == 0)
    likelihood, theta = kernel_of(model, data)
    expected = brute_force(model, data, likelihood, theta)
    assert likelihood(theta)[0] == pytest.approx(expected, abs=1e-8)
    assert_gradient(likelihood, theta)


def three_numbers(graph="[a][b][w][x|a][y|x:w:b]", n_rows=40, gaps="abwx", **settings):
    """Give a prior draw and rows, in which x's factor and y's have different discrete parents."""
    rng, nominal = np.random.default_rng(0), {"a": ["p", "q"], "b": ["r", "s", "t"]}
    data = pd.DataFrame({k: rng.choice(states, n_rows) for k, states in nominal.items()})
    data = data.assign(**{k: rng.normal(3, 2, n_rows) for k in "wxy"})
    data[list(gaps)] = data[list(gaps)].mask(rng.random((n_rows, len(gaps))) < 0.4)
    data = data.assign(g=np.arange(n_rows) % 2, h=rng.integers(3, size=n_rows))
    priors = dict.fromkeys(["intercept", "effects", "slopes", "interactions"], "Normal(0, 0.3)")
    priors |= {"sigma": "LogNormal(0, 0.2)", "group_sd": "HalfNormal(0.2)"}
    network = bbn.Network(
        graph, **{"nominal": nominal, "continuous": ["w", "x", "y"], "priors": priors} | settings
    )
    return bbn.prior(network, data, draws=1, random_seed=0), data


def in_y(**settings):
    return {"nodes": {"y": bbn.Node(**settings)}}


@pytest.mark.parametrize(
    ("settings", "sampled"),
    [
        ({}, lambda w, x: (False, False)),
        (in_y(variance="by_parents"), lambda w, x: (False, False)),
        (in_y(interactions=3), lambda w, x: (w & x, w & x)),
        (in_y(smooth=["w"]), lambda w, x: (w, False)),
        (in_y(spread=["w"]), lambda w, x: (w, w & x)),
        (in_y(family="student_t"), lambda w, x: (w, x)),
        ({"nodes": {"w": bbn.Node(family="student_t")}}, lambda w, x: (w, False)),
        ({"group": "g", "pooling": "none"}, lambda w, x: (False, False)),
        ({"group": ["g", "h"], "random": "all"}, lambda w, x: (False, False)),
        (
            {"nominal": {"a": ["p", "q"]}, "ordinal": {"b": list("rst")}, **in_y(monotonic=["b"])},
            lambda w, x: (False, False),
        ),
    ],
)
def test_only_what_is_not_linear_and_gaussian_is_sampled(settings, sampled):
    model, data = three_numbers(n_rows=24, **settings)
    likelihood, theta = kernel_of(model, data)
    rows = data.iloc[likelihood.cases.origin]
    for name, expected in zip("wx", sampled(rows["w"].isna(), rows["x"].isna()), strict=True):
        np.testing.assert_array_equal(likelihood.unknown[:, model.schema.node(name)], expected)
    assert likelihood(theta)[0] == pytest.approx(
        brute_force(model, data, likelihood, theta), abs=1e-8
    )
    assert_gradient(likelihood, theta)


@pytest.mark.parametrize(
    "settings",
    [
        {"group": "g", "random": "all", **in_y(variance="by_parents")},
        in_y(smooth=["w"]),
        in_y(spread=["w"], interactions=2),
    ],
)
def test_collapsed_rows_keep_their_likelihood(settings):
    model, data = three_numbers("[a][w][x|a:w][y|x:w:a][b]", 90, "x", **settings)
    data["w"] = data["w"].round() if "smooth" not in str(settings) else data["w"]
    likelihood, theta = kernel_of(model, data)
    assert likelihood(theta)[0] == pytest.approx(
        brute_force(model, data, likelihood, theta), abs=1e-8
    )
    assert_gradient(likelihood, theta)


def test_a_block_with_too_many_hidden_states_is_sampled(monkeypatch):
    monkeypatch.setattr(blocks, "MOST_STATES", 3)
    model, data = three_numbers(n_rows=24, gaps="abx")
    data.loc[:1, ["a", "b", "x"]] = np.nan
    likelihood, theta = kernel_of(model, data)
    assert likelihood.layout.n_unknown == data[["a", "b", "x"]].isna().all(axis=1).sum() > 0
    assert likelihood(theta)[0] == pytest.approx(
        brute_force(model, data, likelihood, theta), abs=1e-8
    )


def test_the_gaps_of_given_columns_are_integrated_out():
    model, data = three_numbers("[a][b][w][x][y|x:w:b]", given=["w", "x"], gaps="wx")
    likelihood, theta = kernel_of(model, data)
    assert likelihood.layout.n_unknown == 0
    assert likelihood(theta)[0] == pytest.approx(
        brute_force(model, data, likelihood, theta), abs=1e-8
    )


def test_many_precise_items_of_one_factor_mix_well_and_share_its_sampling_error():
    rng, n = np.random.default_rng(0), 1000
    data = pd.DataFrame(rng.normal(rng.normal(size=(n, 1)), 0.3, (n, 12))).add_prefix("x")
    network = bbn.Network([("f", item) for item in data], latent={"f": "continuous"})
    fit = bbn.fit(network, data, retry=False, random_seed=0, progressbar=False)
    # Without a map for their common direction, the intercepts have about 150 effective draws.
    assert fit.verdict.ess > 1000
    # A sample mean's sd is known to 2.2% from the draws, and the rows' variance is nearly known.
    sd = fit.coefficients("x0").loc["Intercept", "sd"]
    assert sd == pytest.approx(data["x0"].sem(), rel=0.1)


def test_the_packed_pymc_model_has_no_variable_for_a_gaussian_gap():
    model, data = three_numbers(n_rows=24, gaps="wx")
    assert "missing" not in bbn.to_pymc(model.network, data).named_vars
    assert "missing" in bbn.to_pymc(model.network.replace(**in_y(smooth=["w"])), data).named_vars
