"""The batched convergence statistics, against ArviZ's."""

import arviz as az
import numpy as np
import pytest
from scipy.signal import lfilter

from bayesbn.engine.mixing import mixing


@pytest.mark.parametrize("length", [8, 9, 10, 13, 60, 501])
@pytest.mark.parametrize("chains", [2, 3])
def test_statistics_equal_arviz_for_sticky_alternating_tied_and_split_chains(chains, length):
    rng = np.random.default_rng(length)
    series = [
        lfilter([1], [1, -memory], rng.normal(size=(chains, length)))
        for memory in np.repeat([-0.95, -0.5, 0, 0.5, 0.9, 1], 3)
    ]
    series += [series[9].round(), series[6] + 5 * np.arange(chains)[:, None]]
    expected = [
        [az.ess(x), az.ess(x, method="tail", prob=(0.05, 0.95)), az.rhat(x)] for x in series
    ]
    np.testing.assert_allclose(mixing(np.array(series)).T, expected, rtol=1e-9)


def test_chains_that_never_move_have_no_r_hat():
    assert np.isnan(mixing(np.ones((1, 4, 100)))[2, 0])
