"""A latent state has one labelling at all times, and in all nodes that share a regression."""

import numpy as np
import pandas as pd
import pytest
from examples import sound_fit
from prior_oracle import scipy_prior

import bayesbn as bbn
from bayesbn.engine.latent.labels import all_labels
from bayesbn.engine.latent.moves import Moves
from bayesbn.engine.latent.ordering import turn_to_rise
from bayesbn.engine.latent.relabel import permute_children, permute_states, relabel
from bayesbn.engine.latent.search import ASCENTS, Search
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.program import Program

STAY = np.array([0.9, 0.7])
IN_TIME = {"sequence": "id", "time": "t"}


def chains(n, length):
    """Give rows in which ``y`` is 3 higher in the second state."""
    rng, states = np.random.default_rng(0), [np.arange(n) % 4 == 3]
    for _ in range(length - 1):
        states.append(states[-1] ^ (rng.random(n) > STAY[1 * states[-1]]))
    state, row = np.transpose(states).ravel(), np.arange(n * length)
    signs = {name: rng.normal(3.0 * state) for name in "yw"}
    return pd.DataFrame({"id": row // length, "t": row % length, "s": state, **signs})


def problem(network):
    """Give a likelihood, and (position, draw) parameters from its prior."""
    data = chains(4, 5).drop(columns="s")
    prior = bbn.prior(network, data, draws=8, random_seed=0)
    likelihood = Likelihood(Program.read(network, data))
    return likelihood, packed(likelihood.layout, prior.parameters)


def packed(layout, draws):
    thetas = np.zeros((layout.size, draws[0].aux.shape[-1]))
    for node, at in layout.own:
        at.put(draws[node.node], thetas)
    return thetas


def assert_same_density(likelihood, old, new):
    assert likelihood(new)[0] == pytest.approx(likelihood(old)[0], rel=1e-6)
    layout = likelihood.layout
    assert scipy_prior(layout, new) == pytest.approx(scipy_prior(layout, old), rel=1e-6)


@pytest.mark.parametrize("family", ["nominal", "ordinal"])
def test_relabelling_carries_lags_starts_and_ties(family):
    network = bbn.Network(
        "[a][b][y|a][w|b]",
        latent={"a": 3, "b": 3},
        lags=[("a", "a"), ("a", "a", 2), ("b", "b"), ("b", "b", 2), ("a", "y"), ("b", "w")],
        nodes={"a": {"family": family}, "b": {"same_as": "a"}, "w": {"same_as": "y"}},
        **IN_TIME,
    )
    likelihood, before = problem(network)
    layout, moves = likelihood.layout, Moves(likelihood, np.random.default_rng(0))
    draws, (labels,) = layout.unpack(before), all_labels(layout.nodes)
    relabel(layout.nodes, draws)
    turn_to_rise(labels, draws)
    after = packed(layout, draws)
    assert not np.allclose(after, before)
    for old, new in zip(before.T, after.T, strict=True):
        assert_same_density(likelihood, old, new)
        assert_same_density(likelihood, old, moves.remap(labels, np.arange(3)[::-1], old))


def test_two_chains_with_the_same_place_in_the_model_are_exchanged_whole():
    network = bbn.Network(
        "[a][b][y|a:b]", latent={"a": 2, "b": 2}, lags=[("a", "a"), ("b", "b")], **IN_TIME
    )
    likelihood, thetas = problem(network)
    moves = Moves(likelihood, np.random.default_rng(0))
    pairs = [(old, new) for old in thetas.T if (new := moves.sort_twins(old)) is not None]
    assert pairs
    for old, new in pairs:
        assert_same_density(likelihood, old, new)
        assert moves.sort_twins(new) is None


@pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
def test_one_long_sequence_is_recovered_and_its_lone_start_confuses_no_labels():
    network = bbn.Network("[s][y|s]", latent={"s": 2}, lags=[("s", "s"), ("y", "y")], **IN_TIME)
    data = chains(1, 300).drop(columns="s")
    fit = bbn.fit(network, data, draws=100, retry=False, random_seed=0, progressbar=False)
    rows = fit.coefficients("y").loc[["Intercept", "s[1]", "y[t-1]"]]
    assert (abs(rows["mean"] - [0, 3, 0]) < 4 * rows["sd"]).all()
    assert (rows["sd"] < 0.3).all()

    draws = [own.map(np.copy) for own in fit.parameters]
    (labels,), swapped = all_labels(fit.regressions), np.arange(fit.joint.n_draws) % 2
    order = np.array([swapped, 1 - swapped])
    permute_children(labels, draws, slice(None), order)
    for member in labels.members:
        permute_states(draws[member.node], slice(None), order)
    relabel(fit.regressions, draws, 300)
    for own, fitted in zip(draws, fit.parameters, strict=True):
        np.testing.assert_allclose(own.coefficients, fitted.coefficients, atol=1e-9)


def test_a_few_observed_states_name_a_chain():
    data = chains(30, 10)
    named = data.s.map({False: "well", True: "ill"}).where(np.arange(300) % 13 == 0)
    fit = sound_fit(bbn.Network("[s][y|s]", lags=[("s", "s")], **IN_TIME), data.assign(s=named))
    effect = fit.coefficients("y").loc["s[well]"]
    assert effect["mean"] == pytest.approx(-3, abs=4 * effect["sd"])
    assert effect["sd"] < 0.3


def test_a_childs_own_lag_does_not_hide_a_lasting_state():
    rng = np.random.default_rng(0)
    y = rng.normal(3.0 * (np.arange(400) % 40 < 12))
    for t in range(1, len(y)):
        y[t] += 0.4 * y[t - 1]
    network = bbn.Network("[s][y|s]", latent={"s": 2}, lags=[("s", "s"), ("y", "y")])
    likelihood = Likelihood(Program.read(network, pd.DataFrame({"y": y})))
    (search := Search(likelihood, rng, 200)).run([None], lambda *_: None)
    best = max(search.modes, key=lambda mode: mode.height)
    assert best.ascents >= ASCENTS
    # Without the state, the slope would be near 0.8. Its standard error is about 0.04.
    assert best.theta[likelihood.layout.positions[1].coefficients[0, 0, -1]] == pytest.approx(
        0.4, abs=0.16
    )
