"""Renaming a latent node's states changes nothing that the posterior reads."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from groupings import with_column
from prior_oracle import scipy_prior

import bayesbn as bbn
from bayesbn.engine.latent.labels import Labels
from bayesbn.engine.latent.moves import Moves
from bayesbn.engine.latent.ordering import turn_to_rise
from bayesbn.engine.latent.relabel import relabel
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.program import Program


def problem(family, kind):
    """Give a likelihood, and (position, draw) parameters from its prior."""
    rng, n = np.random.default_rng(0), 30
    data = pd.DataFrame(
        {"x": rng.normal(size=n), "y": rng.normal(size=n), "g": rng.choice(list("uvw"), n)}
    )
    data = data.assign(a=rng.choice(list("pqr"), n), b=rng.choice(list("pqr"), n))
    nodes = {name: bbn.Node() for name in "xyab"}
    nodes |= {"z": bbn.Node(family=family), "y": bbn.Node(interactions=2, variance="by_parents")}
    network = bbn.Network("[x][a][z|x:a][y|x:z][b|a:z]", latent={"z": 4}, nodes=nodes, group="g")
    network, data = with_column(network, data, 0, kind)
    network = network.replace(
        group={c: replace(own, random="all") for c, own in network.groups.items()}
    )
    prior = bbn.prior(network, data, draws=8, random_seed=0)
    assert all(own.n_between for own in prior.regressions[2].hierarchies)
    likelihood = Likelihood(Program.read(network, data))
    thetas = np.zeros((likelihood.layout.size, 8))
    for at, own in zip(likelihood.layout.positions, prior.parameters, strict=True):
        at.put(own, thetas)
    return likelihood, thetas


@pytest.mark.parametrize("kind", ["crossed", "ar1"])
@pytest.mark.parametrize("family", ["nominal", "ordinal"])
def test_relabelling_carries_all_effects_and_between_terms(family, kind):
    likelihood, before = problem(family, kind)
    layout, after = likelihood.layout, before.copy()
    draws, latent = layout.unpack(before), Labels.of(layout.nodes, 2)
    relabel(layout.nodes, draws)
    turn_to_rise(latent, draws)
    for at, own in zip(layout.positions, draws, strict=True):
        at.put(own, after)
    assert not np.allclose(*(own[layout.positions[2].groups[0].between] for own in (before, after)))
    moves = Moves(likelihood, np.random.default_rng(0))
    for old, new in zip(before.T, after.T, strict=True):
        for theta in (new, moves.remap(latent, np.arange(4)[::-1], old)):
            assert likelihood(theta)[0] == pytest.approx(likelihood(old)[0], rel=1e-6)
            assert scipy_prior(layout, theta) == pytest.approx(scipy_prior(layout, old), rel=1e-6)


def test_states_can_be_exchanged_in_one_level_of_one_column():
    likelihood, thetas = problem("nominal", "crossed")
    layout, moves = likelihood.layout, Moves(likelihood, np.random.default_rng(0))
    swap, before = np.array([1, 0, 2, 3]), thetas[:, 0]
    labels = Labels.of(layout.nodes, 2)
    after = moves.remap(labels, swap, before, slice(1, 2), "g")
    for at in layout.positions[2:]:
        changed = np.intersect1d(
            np.flatnonzero(~np.isclose(after, before)), np.concatenate(list(at.arrays()), axis=None)
        )
        index = layout.nodes[2].groups.index("g")
        assert 0 < len(changed) == len(np.intersect1d(changed, at.groups[index].effects[1]))
    np.testing.assert_allclose(moves.remap(labels, swap, after, slice(1, 2), "g"), before)
