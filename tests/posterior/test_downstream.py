"""The fast ways to average over many rows or particles, against brute force."""

import networkx as nx
import numpy as np
import pytest
from examples import random_problem
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from oracle import Oracle
from scipy import stats
from scipy.special import expit

import bayesbn as bbn
from bayesbn.inference import downstream


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_a_row_under_a_treatment_equals_brute_force(seed):
    (model, data), rng = random_problem(seed, most_continuous=2), np.random.default_rng(seed)
    network, variables = model.network, {v.name: v for v in model.schema.variables}
    pairs = [(a, b) for a in network.names for b in sorted(nx.descendants(network.graph, a))]
    assume(pairs and not network.latent)
    (treatment, outcome), row = pairs[rng.integers(len(pairs))], data.iloc[0]
    changed = nx.descendants(network.graph, treatment) | {treatment}
    kept, do = {n: row[n] for n in variables if n not in changed}, {treatment: data[treatment][1]}
    oracle = Oracle(model, 1)

    def mass(fixed, weight=lambda values: 1):
        return oracle.mixed(kept | fixed, row.get("g"), do=do, weight=weight, keep=[outcome])

    if states := variables[outcome].states:
        expected, unit = np.array([mass({outcome: own}) for own in states]) / mass({}), 1
    else:
        expected, unit = (
            mass({}, lambda values: values[outcome]) / mass({}),
            variables[outcome].scale,
        )
    with pytest.MonkeyPatch.context() as patch:
        # So small a question would else take this way only if it had a few terms.
        patch.setattr(downstream, "_SMALL", 0)
        found = model.effect(outcome, treatment, [*do.values()], scale="mean", data=data.head(1))
    exact = changed.isdisjoint({*network.continuous} - {treatment})
    tolerance = 1e-6 if exact else max(1e-3 * unit, 4.5 * found.error)
    np.testing.assert_allclose(found.draws[0, 1], expected, rtol=0, atol=tolerance)


def test_the_states_of_a_target_share_their_particles():
    nodes = {name: bbn.Node(family="poisson") for name in "abcd"}
    network = bbn.Network(
        "[a][b][c][d][y|a:b:c:d][z|a]", nominal={"y": ["no", "yes"]}, continuous=["z"], nodes=nodes
    )
    parameters = {name: {"coefficients": {"Intercept": np.log(20)}} for name in "abcd"}
    parameters["y"] = {"coefficients": {"Intercept": -18} | dict.fromkeys("abcd", 0.2)}
    model = bbn.known(network, parameters | {"z": {"coefficients": {"a": 1}, "sigma": 6}})
    a, rest = np.arange(80)[:, None], np.arange(160)
    prior, risk = stats.poisson.pmf(a, 20) * stats.poisson.pmf(rest, 60), expit((a + rest) / 5 - 18)
    for evidence, weights in ((None, prior), ({"z": 30}, prior * stats.norm.pdf(30, a, 6))):
        answer = model.query("y", evidence)
        assert 0 < answer.error < 0.01
        expected = (weights * risk).sum() / weights.sum()
        assert answer["yes"].draws.item() == pytest.approx(expected, abs=4.5 * answer.error)


def test_a_quantile_through_linear_mediators_is_exact():
    network = bbn.Network("[z][x|z][m|x][k|m:z][y|m:k:z]", continuous=[*"zxmky"])
    slopes = {"z": {}, "x": {"z": 1}, "m": {"x": 2}, "k": {"m": -1, "z": 1}}
    slopes["y"] = {"m": 3, "k": 0.5, "z": 1}
    model = bbn.known(network, {n: {"coefficients": own, "sigma": 2} for n, own in slopes.items()})
    data = model.simulate(1, random_seed=0)
    found = model.effect("y", "x", [1], scale="mean", quantile=0.9, data=data).draws
    sd = 2 * np.sqrt(2.5**2 + 0.5**2 + 1)
    assert found.item() == pytest.approx(stats.norm.ppf(0.9, 5 + 1.5 * data.z[0], sd), abs=1e-5)
