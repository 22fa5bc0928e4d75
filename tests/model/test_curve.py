"""A curve's columns, against SciPy's splines."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from bayesbn.terms.curve import _basis


@pytest.mark.parametrize("n_knots", [3, 4, 20])
def test_columns_are_natural_splines_that_go_on_straight(n_knots):
    knots = np.sort(np.random.default_rng(n_knots).normal(size=n_knots))
    spline, x = _basis(knots), np.linspace(-6, 6, 200).reshape(2, -1)
    natural = CubicSpline(knots, spline(knots), bc_type="natural")
    inside = x.clip(knots[0], knots[-1])
    expected = natural(inside) + natural(inside, 1) * (x - inside)[..., None]
    np.testing.assert_allclose(spline(x), expected, atol=1e-8)
    np.testing.assert_allclose(np.vander(knots, 2).T @ spline(knots), 0, atol=1e-10)
    assert np.sum(spline(knots) ** 2) == pytest.approx(n_knots)
