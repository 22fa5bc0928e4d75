"""The compiled PSIS against ArviZ's, and the parts of the repairs that spare refits."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy.special import logsumexp

import bayesbn as bbn
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.mixing import ess_of_mean
from bayesbn.fitting.loo import whole
from bayesbn.fitting.loo.smoothing import smoothed_scores, smoothed_weights
from bayesbn.parallel import in_threads, streamed


@pytest.mark.parametrize(("n_draws", "r_eff"), [(25, 1.0), (300, 0.4), (1001, 1.0), (4000, 1.7)])
def test_smoothing_is_that_of_arviz(n_draws, r_eff):
    rng = np.random.default_rng(0)
    log_prob = -((np.geomspace(0.01, 4, 40)[:, None] * rng.normal(size=(40, n_draws))) ** 2) - 3
    # As in a chain that sticks.
    log_prob[::5, 1::2] = log_prob[::5, :-1:2]
    weights, pareto_k = array_stats.psislw(log_prob, r_eff=r_eff)
    scores = logsumexp(weights + log_prob, axis=1)
    p = logsumexp(log_prob, axis=1, b=1 / n_draws) - scores
    pareto_k = np.nan_to_num(pareto_k, nan=np.inf)
    np.testing.assert_allclose(smoothed_scores(log_prob, r_eff), [scores, p, pareto_k], atol=1e-8)
    ours, our_k = smoothed_weights(log_prob, r_eff)
    np.testing.assert_allclose(np.sort(ours), np.sort(weights), atol=1e-8)
    np.testing.assert_allclose(logsumexp(ours + log_prob, axis=1), scores, atol=1e-8)
    np.testing.assert_allclose(our_k, pareto_k, atol=1e-8)


def test_rows_with_no_tail_to_fit():
    log_prob = np.tile(np.linspace(-2, -1, 100), (4, 1))
    log_prob[0], log_prob[1], log_prob[2, :50], log_prob[3, 0] = -1, -np.inf, -2, -np.inf
    scores, _, pareto_k = smoothed_scores(log_prob, 1.0)
    assert pareto_k.tolist() == [0, 0, np.inf, np.inf]
    assert scores[:3] == pytest.approx([-1, -np.inf, np.log(np.exp(log_prob[2]).mean())])


def test_effective_sample_sizes_are_those_of_arviz():
    draws = np.random.default_rng(0).normal(size=(3, 301, 2, 4))
    for step in range(1, 301):
        draws[:, step] += np.array([-0.5, 0, 0.5, 0.95]) * draws[:, step - 1]
    theirs = array_stats.ess(draws, chain_axis=0, draw_axis=1, method="mean")
    np.testing.assert_allclose(ess_of_mean(draws), theirs.ravel())


def test_chunks_keep_their_order_and_few_are_held():
    taken = []
    for done, result in enumerate(streamed(np.square, (taken.append(i) or i for i in range(50)))):
        assert result == done**2
        assert len(taken) <= done + 8
    assert len(taken) == 50


@pytest.fixture(scope="module")
def sparse():
    """A chain with many gaps, in whose last row a state is seen for the only time."""
    rng, names = np.random.default_rng(0), list("abcdefg")
    codes = (rng.random((800, 7)) < 0.3).cumsum(axis=1) % 2
    data = pd.DataFrame(np.array(["x", "y"])[codes], columns=names).mask(rng.random((800, 7)) < 0.4)
    data.iloc[-1] = [*"xxxxxx", "z"]
    network = bbn.Network(list(pairwise(names)), nominal={"g": list("xyz")})
    return bbn.fit(network, data, random_seed=1, progressbar=False), data


@pytest.mark.parametrize("moved", [(0,), (3,), (2, 6)])
def test_the_sums_that_read_some_nodes_change_as_the_whole_likelihood_does(sparse, moved):
    fit, picks = sparse[0], np.arange(13)
    likelihood, kernel = whole.RowsLikelihood(fit.program), Likelihood(fit.program)
    assert likelihood._plain._part(moved) is not None
    ours, theirs = [], []
    for shift in (0, 100):
        draws = [own.draws(picks + shift * (n in moved)) for n, own in enumerate(fit.parameters)]
        packed = np.zeros((len(picks), kernel.layout.size))
        for at, own in zip(kernel.layout.positions, draws, strict=True):
            at.put(own, packed.T)
        ours.append(likelihood(draws, moved))
        theirs.append([kernel(theta)[0] for theta in packed])
    np.testing.assert_allclose(np.diff(ours, axis=0), np.diff(theirs, axis=0), atol=1e-8)


def test_threads_handle_numpys_errors_as_their_caller_does():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        in_threads(np.log, [1.0, 0.0], "")
