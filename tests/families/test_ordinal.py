"""The ordinal family's shortcuts, against differences of the logistic cdf to 400 digits."""

from decimal import Decimal, localcontext

import numpy as np
import pytest

from bayesbn.families.builtin.ordinal import ORDINAL, Ordinal


def exact(eta, spacings):
    cuts = np.append(0, spacings.cumsum())
    with localcontext(prec=400):
        below = [1 / (1 + Decimal(eta - cut).exp()) for cut in cuts - cuts.mean()]
        return np.diff([0, *below, 1]).astype(float)


@pytest.mark.parametrize("n_states", [2, 3, 6])
def test_probabilities_and_single_cells_keep_their_digits_in_both_tails(n_states):
    rng, response = np.random.default_rng(0), Ordinal(ORDINAL, n_states)
    eta = np.array([-300, -40, -1, 0.5, 40, 300])[:, None] + rng.normal(size=(6, 3))
    aux, config = rng.gamma(2, size=(n_states - 2, 2, 3)), np.array([0, 1, 1, 0, 1, 0])
    expected = np.empty((n_states, *eta.shape))
    for point, draw in np.ndindex(eta.shape):
        expected[:, point, draw] = exact(eta[point, draw], aux[:, config[point], draw])
    found = response.probabilities(eta[None], aux[:, config])
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    cells, used = np.zeros((n_states * 6, 3)), rng.permutation(n_states * 6)[:9]
    response.fill_cells(eta, aux, config, used, cells)
    np.testing.assert_allclose(cells[used], np.log(expected).reshape(-1, 3)[used], atol=1e-10)
