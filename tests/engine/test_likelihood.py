"""The likelihood and its gradient against brute force, on small random networks."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from examples import random_problem
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracle import MOST_COUNTS, Oracle, finite_differences
from own_families import EVERY_NUMERIC
from scipy.special import log_expit, logsumexp
from scipy.stats import multivariate_normal, norm

import bayesbn as bbn
from bayesbn import vector_math
from bayesbn.data.encode import encode, learn
from bayesbn.engine import segments
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.program import Program
from bayesbn.model.regression import regressions

seeds, families = st.integers(0, 2**32), st.sampled_from([(), EVERY_NUMERIC])


def packed(model, data, rng):
    """Give the kernel for some rows, and the first draw with random values for every gap."""
    table, cuts = (
        encode(model.schema, data, bool(model.groups)),
        dict.fromkeys(range(9), MOST_COUNTS),
    )
    likelihood = Likelihood(Program(model.regressions, table, cuts), eliminate=False)
    theta = rng.normal(size=likelihood.layout.size)
    columns = np.nonzero(likelihood.cases.unknown)[1]
    bounded = np.array([v.family.support != "real" for v in model.schema.variables])[columns]
    theta[likelihood.layout.first_unknown :][bounded] = rng.uniform(-1, 1, bounded.sum())
    for at, draws in zip(likelihood.layout.positions, model.parameters, strict=True):
        at.put(draws.draws(0), theta)
    return likelihood, theta


@settings(max_examples=140)
@given(seeds, families)
@example(7255, EVERY_NUMERIC)  # The far tail of a summed count has probability 0.
def test_kernel_equals_enumeration(seed, families):
    model, data = random_problem(
        seed, most_continuous=3 - bool(families), n_rows=12, families=families
    )
    data = pd.concat([data, data.iloc[:3]], ignore_index=True)
    likelihood, theta = packed(model, data, np.random.default_rng(seed))
    oracle, unknown, expected = Oracle(model, 0), iter(theta[likelihood.layout.first_unknown :]), 0
    for _, row in data.iterrows():
        needed = oracle.needed(list(row.dropna().index))
        numeric = [v for v in model.schema.variables if not v.states and v.name in needed]
        numeric = [v for v in numeric if not v.family.counts]
        filled = {
            v.name: v.centre + v.scale * next(unknown) for v in numeric if pd.isna(row[v.name])
        }
        expected += oracle.row(row, filled) + sum(math.log(v.scale) for v in numeric)
    assert next(unknown, None) is None
    assert likelihood(theta)[0] == pytest.approx(expected, abs=1e-9)


@settings(max_examples=60)
@given(seeds, families)
def test_gradient_equals_finite_differences(seed, families):
    likelihood, theta = packed(
        *random_problem(seed, 2, 3 - bool(families), n_rows=25, families=families),
        np.random.default_rng(seed),
    )
    expected = finite_differences(lambda x: likelihood(x)[0], theta, 1e-6)
    np.testing.assert_allclose(likelihood(theta)[1], expected, rtol=1e-6, atol=1e-6)


def test_sums_over_many_states_equal_enumeration():
    states = {"a": list("pqrstuv"), "b": list("xyzwk"), "c": list("mn")}
    network = bbn.Network("[a][b|a][c|a:b]", nominal=states, interactions="saturated")
    model = bbn.prior(network, draws=1, random_seed=0)
    data = model.simulate(40, missing=0.4, random_seed=1)
    likelihood, theta = packed(model, data, np.random.default_rng(0))
    value, gradient = likelihood(theta)
    assert value == pytest.approx(
        sum(Oracle(model, 0).row(row) for _, row in data.iterrows()), abs=1e-9
    )
    expected = finite_differences(lambda x: likelihood(x)[0], theta, 1e-6)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-6)


@settings(max_examples=120)
@given(seeds, families)
def test_row_log_likelihood_equals_enumeration(seed, families):
    model, data = random_problem(seed, most_continuous=2, families=families)
    found, oracle = model.log_likelihood(data).to_numpy()[0, 1], Oracle(model, 1)
    expected = np.array([oracle.row(row) for _, row in data.iterrows()])
    integrated = (
        data[[*model.network.continuous, *model.network.count]].isna().any(axis=1).to_numpy()
    )
    np.testing.assert_allclose(found[~integrated], expected[~integrated], rtol=0, atol=1e-9)
    np.testing.assert_allclose(found[integrated], expected[integrated], rtol=0, atol=0.01)


def test_gaussian_gaps_are_integrated_in_closed_form():
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(14)]
    weights = np.tril(rng.normal(size=(14, 14)) * (rng.random((14, 14)) < 0.3), -1)
    intercepts, sds = rng.normal(size=14), rng.uniform(0.05, 2, 14)
    arcs = [(names[j], names[i]) for i, j in zip(*weights.nonzero(), strict=True)]
    slopes = [{names[j]: w[j] for j in np.flatnonzero(w)} for w in weights]
    model = bbn.known(
        bbn.Network([*names, *arcs], continuous=names),
        {
            name: {"coefficients": {"Intercept": intercept, **slope}, "sigma": sd}
            for name, intercept, slope, sd in zip(names, intercepts, slopes, sds, strict=True)
        },
    )
    total = np.linalg.inv(np.eye(14) - weights)
    mean, covariance = total @ intercepts, total * sds**2 @ total.T
    rows, seen = rng.multivariate_normal(mean, covariance, 30), rng.random((30, 14)) < 0.5
    expected = [
        multivariate_normal.logpdf(row[s], mean[s], covariance[np.ix_(s, s)])
        for row, s in zip(rows, seen, strict=True)
    ]
    found = model.log_likelihood(pd.DataFrame(rows, columns=names).where(seen))
    np.testing.assert_allclose(found.to_numpy().ravel(), expected, atol=1e-7)


@pytest.mark.parametrize("n_parents", [1, 3, 6])
@pytest.mark.parametrize("slope", [1, 6])
def test_missing_continuous_parents_of_a_discrete_node(n_parents, slope):
    # The parents act only through their sum, so one grid gives the exact answer.
    names, weight = [f"x{i}" for i in range(n_parents)], slope / n_parents**0.5
    network = bbn.Network([(x, "y") for x in names], continuous=names, nominal={"y": [0, 1]})
    parameters = {x: {"sigma": 1} for x in names}
    parameters["y"] = {"coefficients": {"Intercept": -3, **dict.fromkeys(names, weight)}}
    data = pd.DataFrame({**dict.fromkeys(names, np.nan), "y": [1]})
    z = np.linspace(-10, 10, 4001)
    expected = logsumexp(norm.logpdf(z) + log_expit(slope * z - 3), b=z[1] - z[0])
    found = bbn.known(network, parameters).log_likelihood(data).item()
    assert found == pytest.approx(expected, abs=0.01)


def test_well_separated_mixture_of_a_missing_value():
    network = bbn.Network("[c][x|c][y|x]", nominal={"c": [0, 1]}, continuous=["x", "y"])
    model = bbn.known(
        network,
        {
            "c": {"table": [0.3, 0.7]},
            "x": {"coefficients": {"c[1]": 1000}, "sigma": 0.01},
            "y": {"coefficients": {"x": 0.001}, "sigma": 1},
        },
    )
    found = model.log_likelihood(pd.DataFrame({"c": [None], "x": [None], "y": [0.2]})).item()
    assert found == pytest.approx(np.log(norm.pdf(0.2, [0, 1]) @ [0.3, 0.7]), abs=1e-9)


def test_400_observed_children_of_a_missing_node_do_not_underflow():
    names, states = [f"c{i}" for i in range(400)], list("abcdefghij")
    network = bbn.Network(
        [("z", c) for c in names], latent={"z": 2}, nominal=dict.fromkeys(names, states)
    )
    model = bbn.prior(network, draws=1, random_seed=0)
    data = pd.DataFrame(np.random.default_rng(0).choice(states, (1, 400)), columns=names)
    oracle, row = Oracle(model, 0), data.iloc[0].to_dict()
    expected = logsumexp(
        [sum(np.log(oracle.factor(n, row | {"z": z}, None)) for n in network.names) for z in (0, 1)]
    )
    likelihood, theta = packed(model, data, np.random.default_rng(0))
    value, gradient = likelihood(theta)
    assert expected < -800
    assert value == pytest.approx(expected, abs=1e-9)
    assert model.log_likelihood(data).item() == pytest.approx(expected, abs=1e-9)
    direction = np.random.default_rng(1).normal(size=len(theta))
    slope = finite_differences(lambda t: likelihood(theta + t * direction)[0], np.zeros(1))
    assert gradient @ direction == pytest.approx(slope[0], rel=1e-6)


@pytest.mark.parametrize("eta", [-800, -50, 50, 800])
def test_middle_ordinal_level_in_the_far_tails(eta):
    schema, table = learn(bbn.Network("[y]", ordinal={"y": [0, 1, 2]}), pd.DataFrame({"y": [1]}))
    value, gradient = Likelihood(Program(regressions(schema), table))(np.array([eta, 2.0]))
    # With cutpoints at -1 and 1, the tail is exp(-|eta|) * (e - 1 / e).
    assert value == pytest.approx(-abs(eta) + np.log(np.e - 1 / np.e), abs=1e-12)
    np.testing.assert_allclose(gradient, [-np.sign(eta), 0.5 / np.tanh(1)], rtol=1e-12)
    model = bbn.known(schema.network, {"y": {"cutpoints": [-1 - eta, 1 - eta]}})
    assert model.log_likelihood(pd.DataFrame({"y": [1]})).item() == pytest.approx(value, abs=1e-9)


def test_complete_rows_collapse_to_counts_and_sufficient_statistics():
    rng, network = np.random.default_rng(0), bbn.Network("[a][b|a][x|a][y|x:b]")

    def cells(n):
        data = {"a": rng.choice(["p", "q"], n), "b": rng.choice(["r", "s", "t"], n)}
        return bbn.check(network, pd.DataFrame(data | {k: rng.normal(size=n) for k in "xy"}))

    assert cells(100).n_cells == cells(10_000).n_cells


def test_complete_lognormal_rows_collapse_and_keep_their_likelihood():
    network = bbn.Network(
        "[a][x][y|a:x]",
        nominal={"a": ["p", "q"]},
        continuous={"x": (0, 1), "y": (900, 400)},
        nodes={"y": {"family": "lognormal"}},
    )
    model, rng = bbn.prior(network, draws=1, random_seed=0), np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.choice(["p", "q"], 200), "x": rng.normal(size=200)})
    data["y"] = rng.lognormal(6, 1, 200)
    data.loc[:2, "a"] = None
    data = pd.concat([data, data.iloc[:50]], ignore_index=True)
    (likelihood, theta), oracle = packed(model, data, rng), Oracle(model, 0)
    expected = sum(oracle.row(row, {}) + math.log(400) for _, row in data.iterrows())
    assert likelihood(theta)[0] == pytest.approx(expected, rel=1e-11)
    assert likelihood.n_cells < 30


def test_long_chain_with_gaps_has_a_circuit_of_linear_size():
    names, rng = [f"n{i}" for i in range(70)], np.random.default_rng(0)
    data = pd.DataFrame(rng.choice(["a", "b", None], (100, 70), p=[0.2, 0.2, 0.6]), columns=names)
    network = bbn.Network(list(pairwise(names)))
    assert bbn.check(network, data).n_terms < 8 * data.isna().sum(axis=None)


def test_vector_exp_and_log_match_the_c_library():
    x = np.random.default_rng(0).uniform(-1, 1, 3000) * np.resize([1e-3, 2, 700], 3000)
    np.testing.assert_array_max_ulp([vector_math.exp(v) for v in x], np.exp(x), 2)
    np.testing.assert_array_max_ulp([vector_math.log(v) for v in np.exp(x)], np.log(np.exp(x)), 2)
    np.testing.assert_equal(
        [vector_math.exp(v) for v in (-np.inf, 800.0, np.nan)], [0, np.inf, np.nan]
    )
    logs = [vector_math.log(v) for v in (0.0, np.inf, -1.0, np.nan)]
    np.testing.assert_equal(logs, [-np.inf, np.inf, np.nan, np.nan])


@pytest.mark.parametrize("family", ["ordinal", "gamma"])
def test_a_level_s_shared_auxiliaries_equal_each_point_s_own(family, monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(90) % 3, "x": rng.normal(size=90)})
    data["y"] = rng.integers(1, 6, size=90) * 1.0
    data.loc[:5, "x"] = np.nan
    network = bbn.Network("[x][y|x]", group="g", nodes={"y": bbn.Node(family=family)})
    found, sizes = [], []
    for least in (1, 10**6):
        monkeypatch.setattr(segments, "_SHARED_AUXILIARIES", least)
        likelihood = Likelihood(Program.read(network, data))
        theta = np.random.default_rng(1).uniform(0.1, 0.6, likelihood.layout.size)
        found.append(np.append(*likelihood(theta)))
        sizes.append(len(likelihood.ints))
    assert sizes[0] != sizes[1]
    np.testing.assert_allclose(*found, rtol=1e-9, atol=1e-9)
