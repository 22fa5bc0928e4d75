"""One refit that leaves out many rows, against closed forms and likelihoods that lack each row."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from closed_forms import left_out
from examples import sound_fit
from scipy import stats
from scipy.special import expit, logsumexp

import bayesbn as bbn
from bayesbn.engine.likelihood import Likelihood
from bayesbn.fitting.loo import mixture
from bayesbn.fitting.loo.matching import Matcher
from bayesbn.fitting.loo.mixture import RowMixture, pooled_scores
from bayesbn.fitting.refitting import Refits

# A score is accepted up to this Monte Carlo error.
ERROR = 0.15


@pytest.mark.parametrize("target", [None, 0, -1])
def test_the_kernel_mixes_the_likelihoods_that_lack_each_row(clinic, target):
    fit = clinic[0]
    table = fit.tallied
    node = None if target is None else np.flatnonzero(fit.schema.sizes > 0)[target]
    everything = np.ones(table.values.shape, bool)
    rows = np.flatnonzero(RowMixture(fit, np.arange(len(table)), everything, node).possible)[:12]
    assert np.isnan(table.values[rows]).any()
    omissions = RowMixture(fit, rows, everything[rows], node).omissions(np.linspace(-5, -2, 12))
    mixed = Likelihood(replace(fit.program, omissions=omissions))
    theta = np.random.default_rng(0).uniform(0.3, 1, mixed.layout.size)
    logs, gradients = [], []
    for row, log_share in zip(rows, omissions.log_shares, strict=True):
        values = table.values.copy()
        values[row, slice(None) if node is None else node] = np.nan
        value, gradient = Likelihood(fit.program.on(replace(table, values=values)))(theta)
        logs.append(log_share + value)
        gradients.append(gradient)
    value, gradient = mixed(theta)
    assert value == pytest.approx(logsumexp(logs), abs=1e-8)
    np.testing.assert_allclose(gradient, np.exp(np.array(logs) - value) @ gradients, atol=1e-7)


def test_pooled_draws_find_means_whose_weights_have_no_variance():
    """Each row's likelihood is a gamma variable of shape 1.5. Without the row its shape is 0.5."""
    rng, n = np.random.default_rng(0), 4000
    shapes = np.full((10, 2 * n), 1.5)
    shapes[rng.integers(9, size=n), n + np.arange(n)] = 0.5
    log_prob = np.log(rng.gamma(shapes))
    # The mixture gives the last row next to no share.
    terms = np.append(np.zeros(9), -30)[:, None] - log_prob
    scores = pooled_scores(terms, log_prob, [n, n])
    # With 440 draws a row, the error is under 0.04.
    np.testing.assert_allclose(scores[:9], np.log(0.5), atol=4.5 * 0.04)
    assert np.isnan(scores[9])


@pytest.mark.parametrize("target", [None, "y"])
def test_many_rare_states_take_at_most_two_refits(target, monkeypatch):
    """Each group has a single event in each of two nodes, and one row has both."""
    group, lone = np.repeat(np.arange(12), 40), np.arange(480) % 40 == 0
    data = pd.DataFrame({"y": lone, "z": lone, "g": group})
    priors = {"intercept": "Normal(0, 8)"}
    fit = sound_fit(bbn.Network("[y][z]", group="g", pooling="none", priors=priors), data)
    refit, made = mixture.refit, []
    monkeypatch.setattr(mixture, "refit", lambda *a, **k: made.append(k) or refit(*a, **k))
    monkeypatch.setattr(Matcher, "match", lambda *_: None)
    loo = fit.loo(target, progressbar=False)
    eta = np.linspace(-60, 10, 7001)
    exact = np.log(np.average(expit(eta), weights=stats.norm.pdf(eta, 0, 8) * expit(-eta) ** 39))
    n_nodes, high = 1 if target else 2, (loo.influence_pareto_k > 0.7).to_numpy()
    assert 1 <= len(made) <= 2
    assert high.any()
    errors = loo.elpd_i.to_numpy()[high] - n_nodes * exact
    assert abs(errors.mean()) < 4 * ERROR * (n_nodes / high.sum()) ** 0.5


def test_influential_gaussian_rows_get_their_exact_scores():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 30))
    x[:3], y[:3] = (6, -5, 0), (-4, -5, 6)
    network = bbn.Network("[x][y|x]", continuous={"x": (0, 2), "y": (0, 4)})
    fit = sound_fit(network, pd.DataFrame({"x": x, "y": y}), draws=20_000)
    rows, factors = np.arange(3), np.tile([False, True], (3, 1))
    design = np.column_stack([np.ones(30), x / 2])
    exact = np.array([left_out(design, y / 4, row) - np.log(4) for row in rows])
    settings = Refits().settings(fit) | {"random_seed": 1}
    # The guesses need only be rough.
    scores = RowMixture(fit, rows, factors, None).scores(exact + np.array([0.5, 0, -0.5]), settings)
    np.testing.assert_allclose(scores, exact, atol=4 * ERROR)
