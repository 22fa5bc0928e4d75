"""Families' formulas, the kernels made from them, and priors, against SciPy."""

import math

import numpy as np
import pytest
from oracle import DENSITIES
from own_families import BUILT_IN, EVERY_NUMERIC
from scipy import integrate, special, stats

import bayesbn as bbn
from bayesbn import vector_math
from bayesbn.families import kernels
from bayesbn.families.binding import response_of
from bayesbn.families.family import find_family
from bayesbn.families.numeric import Numeric
from bayesbn.jit import kernel

FAMILIES = pytest.mark.parametrize(
    "family", [*map(find_family, EVERY_NUMERIC + BUILT_IN)], ids=repr
)
UNITS = {"real": (50, 4), "counts": (30, 9), "positive": (8, 5), "unit": (0.3, 0.2)}


@kernel
def forward(key, eta, aux, constants, value, cells, kept):
    kernels.forward(key, eta, aux, constants, np.atleast_2d(value), cells, kept)


def run(key, eta, aux, value, constants=()):
    """Give a kernel's log-densities, and then their derivatives."""
    cells, kept = np.empty((1, len(eta))), np.empty((2 + len(aux), len(eta)))
    forward(key, eta[None], aux, np.array(constants, float), value, cells, kept)
    return cells[0], *kept


def central(function, x, step=1e-6):
    return (function(x + step) - function(x - step)) / (2 * step)


def example(family, n):
    rng, response = (
        np.random.default_rng(0),
        Numeric(family, *(4, 2) if family.trials else UNITS[family.support]),
    )
    narrow = 0.15 if family.name == "lognormal" else 1
    return response, rng.normal(0, 0.5, n), narrow * rng.uniform(2, 5, response.n_aux), rng


@FAMILIES
def test_formula_and_kernel_have_scipys_density(family):
    response, eta, aux, rng = example(family, 50)
    value = response.draw(eta[None], aux, rng).astype(float)
    raw = response.centre + response.scale * value

    def expected(eta=eta, aux=aux, raw=raw):
        shown = dict(zip(response.aux_names, response.show_aux(aux, None), strict=True))
        y, predictor = np.rint(raw) if family.counts else raw, response.offset + response.unit * eta
        unit = 1 if family.counts else response.scale
        return np.log(DENSITIES[family.name](y, predictor, **shown) * unit)

    found, d_eta, d_value, *d_aux = run(response.kernel, eta, aux, value, response.constants)
    np.testing.assert_allclose(found, expected(), atol=1e-10)
    np.testing.assert_allclose(response.log_prob(eta[None], aux, value)[0], expected(), atol=1e-10)
    np.testing.assert_allclose(d_eta, central(lambda x: expected(eta=x), eta), atol=1e-5)
    for unit, derivative in zip(np.eye(len(aux)), d_aux, strict=True):
        slope = central(lambda t, unit=unit: expected(aux=aux + t * unit), 0)
        np.testing.assert_allclose(derivative, slope, atol=1e-5)
    if not family.counts:
        slope = central(lambda x: expected(raw=x), raw, 1e-6 * np.minimum(abs(raw), 1))
        np.testing.assert_allclose(d_value, response.scale * slope, rtol=1e-4, atol=1e-4)


@FAMILIES
def test_draws_mean_and_cdf_agree_with_the_density(family):
    response, _, aux, rng = example(family, 0)
    eta, n = np.array([[0.3]]), 20_000
    draws = response.draw(np.full((1, n), 0.3), aux, rng)
    if family.counts:
        grid = (np.arange(200) - response.centre) / response.scale
        below = np.exp(response.log_prob(eta, aux, grid)[0]).cumsum()
    else:
        grid, log_slope = response.from_line(
            line := np.sinh(np.linspace(-6, 6, 20_001)) / (1 if response.located else 15)
        )
        density = np.exp(response.log_prob(eta, aux, grid)[0] + log_slope)
        below = integrate.cumulative_trapezoid(density, line, initial=0)
    np.testing.assert_allclose(response.cdf(eta, aux, grid), below, atol=1e-4)
    assert response.mean(eta, aux) == pytest.approx(grid @ np.diff(below, prepend=0), abs=3e-3)
    # By the inequality of Dvoretzky, Kiefer and Wolfowitz, this fails once in 100,000 runs.
    shares = np.searchsorted(np.sort(draws), grid + 1e-9) / n
    assert np.abs(shares - below).max() < math.sqrt(math.log(2e5) / (2 * n))


def test_every_function_of_a_formula_has_its_derivative():
    def formula(a, aux, b, constants=None):
        c = aux[0]
        return (
            np.sqrt(b) * np.expm1(a) / np.log1p(b)
            + special.erf(a * c) * special.erfc(b)
            + np.tanh(a) ** 3 * special.log_expit(a - b) ** -2
            + np.maximum(a, 0.1) * np.minimum(b, c) * np.sign(a) * abs(a - 0.2)
            + special.xlogy(b, c) * special.betaln(b, c) * np.square(a)
            + b**a * 2**c * special.expit(a)
            + np.where((a < 0) & ~(b <= 1) | np.isnan(a), np.log(np.where(a < 0, -a, 1)), b**0.5)
        )

    rng = np.random.default_rng(0)
    a, b, aux = rng.normal(size=40), rng.uniform(0.2, 3, 40), np.array([1.7])
    key = kernels.register_source(kernels.source(kernels.trace(formula, 1, 0, 0)))
    expected = [
        formula(a, aux, b),
        central(lambda x: formula(x, aux, b), a),
        central(lambda x: formula(a, aux, x), b),
        central(lambda x: formula(a, x, b), aux),
    ]
    np.testing.assert_allclose(run(key, a, aux, b), expected, rtol=1e-6, atol=1e-6)


def test_branch_that_is_not_taken_leaves_the_derivative_alone():
    traced = kernels.trace(lambda a, aux, b, _: np.where(a > 0, np.sqrt(a), 2 * a), 0, 0, 0)
    key = kernels.register_source(kernels.source(traced))
    found = run(key, np.array([-1.0, 4.0]), np.zeros(0), np.zeros(2))
    np.testing.assert_array_equal(found[:2], [[-2, 2], [2, 0.25]])


def test_special_functions_match_scipy():
    x = np.geomspace(1e-200, 1e200, 801).tolist() + np.linspace(0.01, 30, 500).tolist()
    for ours, theirs in [
        ("gammaln", special.gammaln),
        ("digamma", special.psi),
        ("log1p", np.log1p),
    ]:
        found = list(map(getattr(vector_math, ours), x))
        np.testing.assert_allclose(found, theirs(x), rtol=2e-14, atol=2e-14 * (ours != "log1p"))


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (bbn.HalfNormal(2), stats.halfnorm(scale=2)),
        (bbn.HalfStudentT(3, 2), stats.truncate(stats.make_distribution(stats.t)(df=3) * 2, lb=0)),
        (bbn.LogNormal(1, 0.5), stats.lognorm(0.5, scale=math.e)),
        (bbn.Exponential(3), stats.expon(scale=1 / 3)),
        (bbn.Gamma(2.5, 0.4), stats.gamma(2.5, scale=2.5)),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_positive_prior_has_scipys_density_and_draws(prior, expected):
    x = np.geomspace(1e-3, 50, 40)
    np.testing.assert_allclose(prior.log_density(x), expected.logpdf(x), atol=1e-10)
    assert stats.kstest(prior.draw(np.random.default_rng(0), (5000,)), expected.cdf).pvalue > 1e-5


def test_student_t_prior_is_the_same_for_every_pair_of_states():
    states = {"a": list("pqrs"), "y": list("uvw")}
    network = bbn.Network("[a][y|a]", nominal=states, priors={"effects": "StudentT(2, 0, 1.5)"})
    draws = bbn.prior(network, draws=20_000, random_seed=0).idata.prior["y.coefficient"][0]
    q, s = (draws.sel({"y.term": f"a[{state}]"}) for state in "qs")
    for difference in (q[:, 0], s[:, 1], (s - q)[:, 1] - (s - q)[:, 0]):
        assert stats.kstest(difference, stats.t(2, scale=1.5).cdf).pvalue > 1e-5


SCALE = bbn.Parameter("log", bbn.LogNormal(), scale=True)
GOOD = {"support": "real", "distribution": "Normal"}
GOOD["parameters"] = {"mu": bbn.Parameter("identity"), "sigma": SCALE}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "gaussian"}, "is built in"),
        ({"support": "integers"}, "support cannot be 'integers'"),
        ({"parameters": ["mu"]}, "must map names to Parameter"),
        ({"parameters": {"mu": bbn.Parameter("identity"), "b": bbn.Parameter()}}, "needs a prior"),
        ({"parameters": {"sigma": SCALE}}, "comes first"),
        ({"parameters": {"mu": bbn.Parameter(), "group_sd": SCALE}}, "cannot be called 'group_sd'"),
        ({"distribution": "Normall"}, "does not give a PyMC variable"),
        ({"distribution": "Beta"}, "total probability"),
        ({"support": "positive", "distribution": "LogNormal"}, "depend on the column's units"),
        ({"log_density": lambda y, mu, sigma: -(((y - mu) / sigma) ** 2) / 2}, "total probability"),
        (
            {
                "log_density": lambda y, mu, sigma: (
                    stats.norm.logpdf(0)
                    - np.log(sigma)
                    - ((y - mu) / sigma) ** 2 / 2
                    + 0 * np.cos(y)
                )
            },
            "use cos",
        ),
        (
            {"log_density": lambda y, mu, sigma: -abs(y - mu) / sigma - math.log(2 * sigma)},
            "not math's",
        ),
        (
            {
                "parameters": {
                    "mu": bbn.Parameter("identity"),
                    "sigma": bbn.Parameter("log", bbn.LogNormal()),
                }
            },
            "scale=True",
        ),
    ],
)
def test_bad_family_gets_an_error_that_names_the_cause(changes, message):
    with pytest.raises(bbn.ModelError, match=message):
        _ = response_of(bbn.Family(**{"name": "bad", **GOOD, **changes}), 0, 0, 1).kernel
