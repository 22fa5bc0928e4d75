"""Fitting continuous latent nodes: their signs, their grids, and what is refused."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from examples import sound_fit
from scipy import stats
from scipy.special import log_expit, logsumexp

import bayesbn as bbn
from bayesbn.engine import resolution
from bayesbn.engine.likelihood import Likelihood
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import joint_of
from bayesbn.inference.marginal import Marginal
from bayesbn.model.parameters import shared
from bayesbn.model.prior import draw, log_given_scales, log_prior
from bayesbn.model.program import Grid, Program
from bayesbn.model.signs import orient, reflections

ONE, BOTH = {"f": "continuous"}, {"f": "continuous", "g": "continuous"}


def answers(loadings, n, seed=0):
    rng = np.random.default_rng(seed)
    right = rng.normal(size=(n, 1)) * loadings + rng.logistic(size=(n, len(loadings))) > 0
    data = pd.DataFrame(right * 1.0, columns=[f"q{j}" for j in range(len(loadings))])
    states = dict.fromkeys(data, (0, 1))
    return bbn.Network([("f", q) for q in data], latent=ONE, nominal=states), data


def test_likelihood_on_a_grid_and_its_gradient():
    network, data = answers(np.linspace(-2, 2, 12), 300)
    rng = np.random.default_rng(1)
    data = data.mask(rng.random(data.shape) < 0.1)
    grid = Grid(reach=8, step=0.2)
    likelihood = Likelihood(replace(Program.read(network, data), grids={0: grid}))
    theta, line = rng.normal(size=likelihood.layout.size), np.linspace(-9, 9, 400)

    def exact(theta):
        own = [at.coefficients.ravel() for at in likelihood.layout.unpack(theta)]
        eta = np.array([intercept + slope * line for intercept, slope in own[1:]])
        logs = data.eq(1).to_numpy() @ log_expit(eta) + data.eq(0).to_numpy() @ log_expit(-eta)
        logs += stats.norm.logpdf(line, own[0]) + np.log((line[1] - line[0]) / grid.step)
        return logsumexp(logs, axis=1).sum()

    value, gradient = likelihood(theta)
    assert value == pytest.approx(exact(theta), abs=1e-6)
    for step in rng.normal(0, 1e-5, (4, len(theta))):
        change = (exact(theta + step) - exact(theta - step)) / 2
        assert gradient @ step == pytest.approx(change, rel=1e-5)


RICH = {
    "groups and shapes": bbn.Network(
        "[x][k][f|x:k][g|f][a|f:k][b|f:g][c|g][d|g:f]",
        latent=BOTH,
        group="site",
        random="correlated",
        nodes={
            "f": bbn.Node(monotonic=["k"]),
            "a": bbn.Node(interactions=2),
            "b": bbn.Node(interactions=2, spread=["g"]),
        },
    ),
    "between terms": bbn.Network("[x][f|x][a|f][c|f:x]", latent=ONE, group="site"),
    "unpooled": bbn.Network("[x][f|x][a|f][c|f]", latent=ONE, group="site", pooling="none"),
    "tied loadings": bbn.Network(
        "[f][g|f][a|f][b|f][x|g][d|g]",
        latent=BOTH,
        nodes={"x": bbn.Node(same_as="a"), "d": bbn.Node(same_as="b")},
    ),
}


@pytest.mark.parametrize("name", RICH)
def test_fixing_signs_changes_neither_likelihood_nor_prior(name):
    rng, network = np.random.default_rng(0), RICH[name]
    data = pd.DataFrame(rng.normal(size=(45, 4)), columns=list("xabd")).assign(
        k=pd.Categorical(rng.integers(3, size=45), ordered=True),
        c=rng.choice(list("pqr"), 45),
        site=np.arange(45) % 3,
    )
    program = Program.read(network.replace(priors={"slopes": "Normal(0, 0.4)"}), data)
    nodes, cases = program.nodes, cases_of(program.schema, program.table.take(np.arange(2)))
    draws = shared(nodes, lambda node: draw(node, 8, rng))
    for node in (node for node in nodes if node.response.standard):
        draws[node.node].coefficients[:, :, 0] = 0

    def densities():
        priors = [
            log_prior(node, own) + log_given_scales(node, own) + np.log(own.aux).sum(axis=(0, 1, 2))
            for node, own in zip(nodes, draws, strict=True)
        ]
        return np.vstack([Marginal(joint_of(nodes, draws), cases).log_prob(), *priors])

    before, found = densities(), reflections(nodes)
    assert len(found) == (1 if name == "tied loadings" else len(network.latent))
    assert all(own.is_backwards(draws).any() for own in found)
    assert orient(nodes, draws).all()
    np.testing.assert_allclose(densities(), before, atol=1e-6)
    first = nodes[program.schema.node("a")]
    assert (draws[first.node].coefficients[:, 0, first.design.labels.index("f")] > 0).all()


@pytest.mark.parametrize("centre", [0, 0.5])
def test_prior_cuts_only_the_first_loading_at_zero(centre):
    network = bbn.Network(
        "[f][a|f][b|f]", latent=ONE, continuous=["a", "b"], priors={"slopes": bbn.Normal(centre, 1)}
    )
    draws = bbn.prior(network, draws=3000, random_seed=0).idata["prior"]
    laws = {"a": stats.truncnorm(-centre, np.inf, centre), "b": stats.norm(centre)}
    for name, law in laws.items():
        loadings = draws[f"{name}.coefficient"].sel({f"{name}.term": "f"}).to_numpy().ravel()
        assert stats.kstest(loadings, law.cdf).pvalue > 1e-4


@pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
def test_a_prior_that_favours_one_side_is_cut_and_not_folded():
    """With one item the posterior has three parameters, few enough to weigh draws of the prior."""
    y = np.random.default_rng(0).normal(size=12)
    priors = {"slopes": "Normal(0.2, 0.4)", "sigma": "LogNormal(0, 0.3)"}
    network = bbn.Network("[f][y|f]", latent=ONE, continuous={"y": (0, 1)}, priors=priors)
    fit = bbn.fit(network, pd.DataFrame({"y": y}), retry=False, random_seed=0, progressbar=False)
    rng, n = np.random.default_rng(1), 200_000
    loading, sigma = rng.normal(0.2, 0.4, n), rng.lognormal(0, 0.3, n)
    logs = stats.norm.logpdf(y[:, None], rng.normal(0, 2.5, n), np.hypot(loading, sigma)).sum(0)
    found = fit.summary().loc[("y", "f")]
    expected = np.average(loading, weights=np.exp(logs - logs.max()) * (loading > 0))
    assert found["mean"] == pytest.approx(expected, abs=4 * found["sd"] / found["ess_bulk"] ** 0.5)
    assert fit.idata["posterior"]["y.coefficient"].sel({"y.term": "f"}).min() > 0


def test_a_first_child_with_no_loading_is_named():
    network, data = answers(np.array([0, 2, 2, 2]), 400)
    # Both answers to the first item go with each pattern, so it tells nothing at all.
    data = pd.concat([data.assign(q0=0), data.assign(q0=1)])
    with pytest.warns(bbn.ConvergenceWarning, match="sign of 'f' is in doubt.*'q0'.*'q1' first"):
        bbn.fit(network, data, draws=300, random_seed=0, progressbar=False)


def test_a_grid_that_proves_too_coarse_is_refined(monkeypatch, tmp_path):
    network, data = answers(np.array([1.5, -2, 1, 2, -1, 1.5]), 400)
    right = sound_fit(network, data, draws=600).summary()
    coarse = lambda program, _: Likelihood(replace(program, grids={0: Grid(1.5, 0.5)}))  # noqa: E731
    monkeypatch.setattr("bayesbn.fitting.sampling.resolved", coarse)
    fit = sound_fit(network, data, draws=600, random_seed=1)
    found = fit.summary()
    errors = right["sd"] * np.sqrt(1 / right["ess_bulk"] + 1 / found["ess_bulk"])
    np.testing.assert_array_less(abs(found["mean"] - right["mean"]), 4.5 * errors)
    assert list(np.sign(found["mean"].iloc[1::2])) == [1, -1, 1, 1, -1, 1]

    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        bbn.load(tmp_path / "fit.nc").predict(data[:5], "f"), fit.predict(data[:5], "f")
    )


def test_large_groups_that_differ_in_the_latent_mix_at_once():
    """Their effects trade off against all the items' intercepts together."""
    rng, group = np.random.default_rng(0), np.arange(2000) % 8
    latent = np.linspace(-1, 1, 8)[group] + rng.normal(size=2000)
    data = pd.DataFrame(latent[:, None] + rng.normal(size=(2000, 3)), columns=list("abc"))
    network = bbn.Network(
        "[f][a|f][b|f][c|f]",
        latent=ONE,
        group="site",
        random="intercept",
        nodes=dict.fromkeys("abc", bbn.Node(pooling="complete")),
    )
    fit = sound_fit(network, data.assign(site=group), retry=False)
    low, high = (fit.query("f", group=site).draws.to_numpy() for site in (0, 7))
    assert (high - low).mean() == pytest.approx(2, abs=4 * (high - low).std())
    # A new group's mean is unknown, which widens each row's score.
    blank = data[:1] * np.nan
    sd = fit.group_scales("f").iloc[0]
    found = fit.predict(blank, "f", group=bbn.NEW_GROUP)["sd"].item()
    assert found == pytest.approx(np.sqrt(1 + sd["mean"] ** 2 + sd["sd"] ** 2), rel=0.05)
    assert not fit.check_nodes(draws=3, level=1e-4, random_seed=0)["flagged"].any()


def test_latents_whose_grids_would_multiply_are_sampled():
    rng, names = np.random.default_rng(0), list("fghi")
    data = pd.DataFrame(rng.choice(["no", "yes"], (30, 4)), columns=list("abcd"))
    items = list(zip(names, data, strict=True))

    def grids(arcs):
        network = bbn.Network(items + arcs, latent=dict.fromkeys(names, "continuous"))
        return resolution.with_first_grids(Program.read(network, data)).grids

    assert len(grids([("f", "g")])) == 4
    assert not grids([(a, b) for i, a in enumerate(names) for b in names[i + 1 :]])


@pytest.mark.parametrize(
    ("graph", "nodes", "message"),
    [
        ("[a][f|a]", {}, "no child"),
        ("[f][a|f]", {"f": {"priors": {"sigma": "HalfNormal(1)"}}}, "sd is 1"),
        ("[f][a|f]", {"f": {"priors": {"intercept": "Normal(1, 1)"}}}, "intercept is 0"),
        ("[b][f|b][a|f]", {"f": {"variance": "by_parents"}}, "takes no variance"),
        ("[f][a|f]", {"a": {"smooth": ["f"]}}, "curve"),
        ("[f][b][a|f:b]", {"a": {"terms": ["b"]}}, "nothing measures it"),
        ("[f][a|f]", {"a": {"priors": {"slopes": "Normal(-1, 1)"}}}, "centred below zero"),
    ],
)
def test_what_has_no_meaning_is_refused(graph, nodes, message):
    data = pd.DataFrame({"a": np.random.default_rng(0).normal(size=20), "b": list("pq") * 10})
    with pytest.raises(bbn.ModelError, match=message):
        bbn.fit(bbn.Network(graph, latent=ONE, nodes=nodes), data, progressbar=False)
