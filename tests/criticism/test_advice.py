"""Each piece of advice names a setting, and a fit with that setting passes."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from scipy.special import expit

import bayesbn as bbn
from bayesbn.criticism import shape

N = 800
POISSON, GAUSSIAN = {"family": "poisson"}, {"family": "gaussian"}
# The node as first stated, its values from a predictor, the check that fails, and the cure.
MISFITS = {
    "overdispersed": (
        POISSON,
        lambda r, eta, d: r.poisson(r.gamma(2, 2 * np.exp(eta))),
        "dispersion",
        "family='negative_binomial'",
    ),
    "extra zeros": (
        POISSON,
        lambda r, eta, d: r.poisson(4 * np.exp(eta)) * (r.random(N) < 0.8),
        "zeros",
        "family='poisson', zeros=True",
    ),
    "both, with an exposure": (
        {"exposure": "years"},
        lambda r, eta, d: r.poisson(d.years * r.gamma(4, 2 * np.exp(eta))) * (r.random(N) < 0.75),
        "zeros",
        "family='negative_binomial', exposure='years', zeros=True",
    ),
    "overdispersed trials": (
        {"trials": 20},
        lambda r, eta, d: r.binomial(20, r.beta(6 * expit(eta), 6 * expit(-eta))),
        "dispersion",
        "family='beta_binomial', trials=20",
    ),
    "long tail": (
        GAUSSIAN,
        lambda r, eta, d: r.lognormal(5 + eta, 1),
        "skew",
        "family='lognormal'",
    ),
    "spike at zero": (
        GAUSSIAN,
        lambda r, eta, d: r.gamma(2, np.exp(eta)) * (r.random(N) < 0.7),
        "zeros",
        "zeros=True",
    ),
    "percentages": (
        GAUSSIAN,
        lambda r, eta, d: 100 * r.beta(5 * expit(1 + eta), 5 * expit(-1 - eta)).clip(max=0.9999),
        "skew",
        "family='beta', bounds=(0.0, 100.0)",
    ),
    "censored": (
        {"event": "seen"},
        lambda r, eta, d: r.lognormal(eta, 1),
        "skew",
        "family='lognormal', event='seen'",
    ),
    "curved": (
        GAUSSIAN,
        lambda r, eta, d: r.normal(np.cos(1.5 * d.x), 0.4),
        "curvature",
        "smooth=['x']",
    ),
    "curved count": (
        POISSON,
        lambda r, eta, d: r.poisson(np.exp(2 - 0.5 * d.x**2)),
        "curvature",
        "smooth=['x']",
    ),
    "interacting": (
        GAUSSIAN,
        lambda r, eta, d: r.normal(eta + 2 * d.a * d.x),
        "interaction",
        "add_terms=['a:x']",
    ),
    "spread by number": (
        GAUSSIAN,
        lambda r, eta, d: r.normal(eta, np.exp(0.4 * d.x)),
        "spread",
        "spread=['x']",
    ),
    "zeros by number": (
        {"family": "gamma", "zeros": True},
        lambda r, eta, d: r.gamma(3, np.exp(eta)) * (r.random(N) < expit(d.x)),
        "spread",
        "spread=['x']",
    ),
    "spread by state": (
        GAUSSIAN,
        lambda r, eta, d: r.normal(eta, 1 + d.a),
        "spread",
        "variance='by_parents'",
    ),
}


@pytest.mark.parametrize("misfit", MISFITS)
def test_following_the_advice_clears_every_flag(misfit):
    (settings, make, check, cure), rng = MISFITS[misfit], np.random.default_rng(0)
    data = pd.DataFrame(
        {"a": rng.integers(2, size=N), "x": rng.normal(size=N), "years": rng.gamma(4, 0.25, N)}
    )
    data["y"] = make(rng, 0.4 * data["a"] + 0.3 * data["x"], data)
    if "event" in settings:
        limit = rng.uniform(0, 20, N)
        data["y"], data["seen"] = np.minimum(data["y"], limit), data["y"] < limit
    data["y"] = data["y"].mask(rng.random(N) < 0.1)
    network = bbn.Network("[a][x][y|a:x]", given=["a", "x"], nodes={"y": settings})
    fit = quick_fit(network, data)
    checks = fit.check_nodes(draws=9)
    assert cure in checks.loc["y"].query("flagged").loc[check, "advice"].iloc[0]
    mended = quick_fit(fit.apply_advice(checks), data)
    assert not mended.check_nodes(draws=9, level=0.001)["flagged"].any()


def test_the_test_of_zeros_is_the_exact_tail():
    chances, seen = np.array([0.9, 0.5, 0.1]), np.array([True, True, False])
    expected = 0.9 * 0.5 + 0.9 * 0.5 * 0.1 + 0.1 * 0.5 * 0.1
    assert shape.zeros(seen, chances) == pytest.approx((expected, 0.5 / 3))
