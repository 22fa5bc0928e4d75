"""The sampler's change of variables keeps the posterior exactly as the priors define it."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from examples import random_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import finite_differences
from own_families import EVERY_NUMERIC
from prior_oracle import correlations, scipy_prior
from scipy import stats

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.engine.coordinates import curvature
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import plain_density
from bayesbn.engine.preparation import prepare
from bayesbn.engine.warmup import refit, warm_up
from bayesbn.model.program import Program


def curved_density(seed):
    """Give a density whose coordinates lean on the data, and a random generator."""
    model, data = random_problem(
        seed, 2, 3 - seed % 2, n_rows=20, families=EVERY_NUMERIC * (seed % 2)
    )
    rng = np.random.default_rng(seed)
    for name in list(model.network.continuous)[:1]:
        data.loc[4:, name] = np.nan
    table = encode(model.schema, data, bool(model.groups))
    density = plain_density(Likelihood(Program(model.regressions, table)))
    return refit(density, density.start + rng.normal(0, 0.3, (3, density.size)), 2, rng), rng


def natural(density, x):
    """Give the free parameters as the manual states their priors."""
    theta, free = density.values(x), []
    for node, p in zip(density.layout.nodes, density.layout.unpack(theta), strict=True):
        correlation, term = correlations(node, p)
        free += [p.group_sd, p.scales, p.aux, p.top, p.effects(node)]
        free.append(correlation[(term[:, None] > term) & node.hierarchy.correlated])
    free.append(np.logaddexp(0, x[density.is_precision]))
    return np.concatenate([*map(np.ravel, free), theta[density.layout.first_unknown :]])


def log_precisions(density, x):
    """Give the density of the Student-t terms' own precisions, given the model's parameters."""
    total, left = 0.0, list(np.logaddexp(0, x[density.is_precision]))
    for node, p in zip(density.layout.nodes, density.layout.unpack(density.values(x)), strict=True):
        mean, sd = node.coefficient_prior
        for unit, (columns, nu) in product(range(node.n_units), node.heavy_tails):
            if (scale := node.scale_of[columns.start]) >= 0:
                z = ((p.top[unit] - mean) / sd)[:, columns] / p.scales[unit, scale]
                law = stats.gamma((nu + z.size) / 2, scale=2 / (nu + (z**2).sum()))
                total += law.logpdf(left.pop(0))
    assert not left
    return total


def log_posterior(density, x):
    theta = density.values(x)
    return (
        scipy_prior(density.layout, theta)
        + density.likelihood(theta)[0]
        + log_precisions(density, x)
    )


def assert_gradient(density, rng):
    function, x = density.function(), density.start + rng.normal(0, 0.5, density.size)
    expected = finite_differences(lambda x: function(x)[0], x, 1e-6)
    np.testing.assert_allclose(function(x)[1], expected, rtol=1e-5, atol=1e-6)


def assert_density(density, rng):
    constants = []
    for x in density.start + rng.normal(0, 0.4, (2, density.size)):
        jacobian = finite_differences(lambda x: natural(density, x), x)
        expected = log_posterior(density, x) + np.linalg.slogdet(jacobian)[1]
        constants.append(density.function()(x)[0] - expected)
    assert constants[0] == pytest.approx(constants[1], abs=1e-6)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_gradient_equals_finite_differences(seed):
    assert_gradient(*curved_density(seed))


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_density_is_prior_times_likelihood_times_jacobian(seed):
    density, rng = curved_density(seed)
    if density.size > 150:
        density, rng = curved_density(0)
    assert_density(density, rng)


@pytest.mark.parametrize("n_rows", [24, 160])
@pytest.mark.parametrize("pooling", ["complete", "none", "partial"])
def test_every_kind_of_learned_scale_keeps_the_posterior(pooling, n_rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.choice(list("pqr"), n_rows) for name in "az"})
    data = data.assign(b=rng.random(n_rows) < 0.5, x=np.resize([-2, -1, 0.5, 1, 3], n_rows))
    data = data.assign(y=rng.normal(3 * data.b), g=np.arange(n_rows) % 2)
    network = bbn.Network(
        "[a][b][x][y|a:b:x][z|a:b]",
        given=["a", "b", "x"],
        continuous=["x", "y"],
        nodes={"y": bbn.Node(smooth=["x"]), "z": bbn.Node(random="intercept")},
        group="g",
        pooling=pooling,
        defaults={"many_parents": 2},
    )
    plain = plain_density(Likelihood(prepare(network, data)))
    curved = refit(plain, plain.start + rng.normal(0, 0.3, (3, plain.size)), 2, rng)
    for density in (plain, curved):
        assert density.is_precision.any()
        assert_gradient(density, rng)
        assert_density(density, rng)


@pytest.mark.parametrize("raw_scale", [-6.0, 0.0, 3.0])
def test_a_gaussian_curve_is_standard_normal_at_any_smoothness(raw_scale):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": (x := rng.normal(size=300)), "y": rng.normal(np.sin(2 * x))})
    network = bbn.Network("[x][y|x]", given=["x"], nodes={"y": bbn.Node(smooth=["x"])})
    plain = plain_density(Likelihood(prepare(network, data)))
    density = refit(plain, plain.start[None], 1)
    function, x = density.function(), density.start + density.is_scale * raw_scale
    # The smoothness comes first and the residual sd last.
    hessian = finite_differences(lambda x: function(x)[1], x)[1:-1, 1:-1]
    np.testing.assert_allclose(hessian, -np.eye(len(hessian)), atol=1e-3)
    np.testing.assert_allclose(function(x)[1][1:-3], 0, atol=1e-3)


@pytest.mark.parametrize("pooling", ["complete", "none"])
def test_sparse_tables_are_warped_exactly_and_towards_normal(pooling):
    rng = np.random.default_rng(0)
    a, b = rng.integers(3, size=300), rng.integers(2, size=300)
    data = pd.DataFrame({"a": a, "b": b, "c": (a + b) % 3, "d": a == 1})
    data = data.mask(rng.random(data.shape) < 0.1).assign(g=np.arange(300) % 2)
    network = bbn.Network(
        "[a][b][c|a:b][d|a]", nominal=["a", "b", "c"], ordinal={"d": [False, True]}, group="g"
    ).replace(interactions="saturated", pooling=pooling)
    warped = warm_up(Likelihood(prepare(network, data)), rng, 1)[0]
    assert_gradient(warped, rng)
    assert_density(warped, rng)

    # Against a standard normal, the log-density of a perfect map would be constant.
    scores = rng.standard_normal((500, warped.size))
    linear = refit(warped, scores, 50)
    misfits = [
        [f(z)[0] + z @ z / 2 for z in scores] for f in (warped.function(), linear.function())
    ]
    assert np.std(misfits[0]) < np.std(misfits[1]) / 2


def test_table_without_a_measured_curvature_keeps_its_linear_map(monkeypatch):
    monkeypatch.setattr(curvature, "_MOST_ENTRIES", 0)
    data, rng = pd.DataFrame({"a": list("pqr" * 9), "b": list("stt" * 9)}), np.random.default_rng(0)
    assert_density(warm_up(Likelihood(prepare(bbn.Network("[a][b|a]"), data)), rng, 1)[0], rng)
