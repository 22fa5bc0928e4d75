"""The sampler's change of variables keeps the posterior exactly as the priors define it."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from examples import random_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import finite_differences
from own_families import EVERY_NUMERIC
from prior_oracle import correlations, scipy_prior, support
from scipy import linalg, stats

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.engine.coordinates import curvature, table
from bayesbn.engine.coordinates.density import Density
from bayesbn.engine.coordinates.pooled import sequence, sets
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import plain_density
from bayesbn.engine.preparation import prepare
from bayesbn.engine.warmup import refit, warm_up
from bayesbn.model.program import Program

supports = cache(support)


def curved_density(seed):
    """Give a density whose coordinates lean on the data, and a random generator."""
    model, data = random_problem(
        seed, 2, 3 - seed % 2, n_rows=20, families=EVERY_NUMERIC * (seed % 2), any_groups=seed % 3
    )
    rng = np.random.default_rng(seed)
    for name in list(model.network.continuous)[:1]:
        data.loc[4:, name] = np.nan
    table = encode(model.schema, data, bool(model.schema.groupings))
    density = plain_density(Likelihood(Program(model.regressions, table), seed % 4 > 1))
    return refit(density, density.start + rng.normal(0, 0.3, (3, density.size)), 2, rng), rng


def natural(density, x):
    """Give the free parameters as the manual states their priors."""
    theta, free = density.values(x), []
    for node, p in zip(density.layout.nodes, density.layout.unpack(theta), strict=True):
        free += [p.scales, p.aux, p.coefficients]
        for h, v in zip(node.hierarchies, p.groups, strict=True):
            (correlation, term), basis = correlations(h, v), supports(node, h.column)
            free += [v.sd, v.shape, v.between, np.tensordot(basis, v.deviations(h), (0, 0))]
            free += [basis.T @ v.aux, correlation[(term[:, None] > term) & h.correlated]]
    free.append(np.logaddexp(0, x[density.is_precision]))
    return np.concatenate([*map(np.ravel, free), theta[density.layout.first_unknown :]])


def log_precisions(density, x):
    """Give the density of the Student-t terms' own precisions, given the model's parameters."""
    total, left = 0.0, list(np.logaddexp(0, x[density.is_precision]))
    for node, p in zip(density.layout.nodes, density.layout.unpack(density.values(x)), strict=True):
        mean, sd = node.coefficient_prior
        for unit, (columns, nu) in product(range(node.n_units), node.heavy_tails):
            if (scale := node.scale_of[columns.start]) >= 0:
                z = ((p.coefficients[unit] - mean) / sd)[:, columns] / p.scales[unit, scale]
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


def integrated(density, x, jacobian):
    """Integrate out the directions that move no parameter: how BYM2 splits an effect in two."""
    function, null = density.function(), linalg.svd(jacobian)[0][:, jacobian.shape[1] :]
    value, gradient = function(x)
    if not null.size:
        return value
    precision = np.array([gradient - function(x + step)[1] for step in null.T]) @ null
    gain = gradient @ null @ np.linalg.solve(precision, gradient @ null)
    return value + (gain - np.linalg.slogdet(precision)[1]) / 2


def assert_density(density, rng):
    constants = []
    for x in density.start + rng.normal(0, 0.4, (2, density.size)):
        jacobian = finite_differences(lambda x: natural(density, x), x)
        expected = log_posterior(density, x) + np.log(linalg.svdvals(jacobian)).sum()
        constants.append(integrated(density, x, jacobian) - expected)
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
    for density in curved_at(network, data, rng):
        assert density.is_precision.any()
        assert_gradient(density, rng)
        assert_density(density, rng)


def grouped_rows(n, rng):
    data = pd.DataFrame({"g": np.arange(n) % 6, "h": rng.choice(list("pqr"), n)})
    x = rng.normal(data.g / 3)
    return data.assign(x=x, y=rng.normal(x + np.sin(data.g)), o=rng.integers(3, size=n))


ROOT = np.random.default_rng(0).normal(size=(6, 4))
COLUMNS = {
    "independent": bbn.Group(random="all"),
    "correlated": bbn.Group(random="correlated"),
    "singular kinship": bbn.Group(
        covariance=pd.DataFrame(ROOT @ ROOT.T, list("012345"), list("012345"))
    ),
    "BYM2": bbn.Group(neighbours=[(0, 1), (1, 2), (0, 2), (3, 4)], random="all"),
    "ICAR": bbn.Group(neighbours=[(0, 1), (1, 2), (2, 3), (4, 5)], independent=False),
    "AR(1)": bbn.Group(time="ar1", random="slopes"),
    "random walk": bbn.Group(time="random_walk"),
}


def curved_at(network, data, rng):
    plain = plain_density(Likelihood(prepare(network, data)))
    return plain, refit(plain, plain.start + rng.normal(0, 0.3, (3, plain.size)), 2, rng)


@pytest.mark.parametrize("most_dense", [0, 256])
@pytest.mark.parametrize("column", COLUMNS)
def test_every_kind_of_column_keeps_the_posterior_in_head_and_tail(column, most_dense, monkeypatch):
    monkeypatch.setattr(sets, "_MOST_DENSE", most_dense)
    rng = np.random.default_rng(0)
    network = bbn.Network(
        "[x][y|x][o|y]", given=["x"], ordinal=["o"], group={"g": COLUMNS[column], "h": {}}
    )
    plain, curved = curved_at(network, grouped_rows(120, rng), rng)
    assert_gradient(curved, rng)
    assert_density(curved, rng)
    theta = curved.values(curved.start + rng.normal(0, 0.3, curved.size) * ~curved.is_correlation)
    np.testing.assert_allclose(plain.values(plain.plain_coordinates(theta)), theta, atol=1e-8)


@pytest.mark.parametrize("most_dense", [0, 256])
@pytest.mark.parametrize("column", sorted(COLUMNS.keys() - {"independent", "BYM2"}))
def test_gaussian_effects_are_standard_normal_at_the_typical_scales(
    column, most_dense, monkeypatch
):
    monkeypatch.setattr(sets, "_MOST_DENSE", most_dense)
    monkeypatch.setattr(sequence, "_NEGLIGIBLE", 0)
    rng, groups = np.random.default_rng(0), {"g": COLUMNS[column], "h": {"random": "intercept"}}
    network = bbn.Network("[x][y|x]", given=["x"], group=groups)
    plain = plain_density(Likelihood(prepare(network, grouped_rows(120, rng))))
    density = refit(plain, plain.start[None], 1)
    function, scores = density.function(), np.flatnonzero(~density.is_scale)[1:]  # After sigma.
    hessian = finite_differences(lambda x: function(x)[1], density.start)[np.ix_(scores, scores)]
    np.testing.assert_allclose(hessian, -np.eye(len(scores)), atol=2e-3)
    np.testing.assert_allclose(function(density.start)[1][scores], 0, atol=2e-3)


@pytest.mark.parametrize("raw_correlation", [-4.0, 4.0])
def test_a_few_times_leave_no_funnel_at_an_extreme_autocorrelation(raw_correlation):
    rng, time = np.random.default_rng(0), np.arange(4).repeat(200)
    data = pd.DataFrame({"time": time, "y": rng.normal(np.array([0, 1, 0.5, 0.7])[time])})
    network = bbn.Network("[y]", group={"time": bbn.Group(time="ar1")})
    plain = plain_density(Likelihood(prepare(network, data)))
    density = refit(plain, plain.start[None], 1)
    x = np.where(density.is_correlation, raw_correlation, density.start)
    function, scores = density.function(), np.flatnonzero(~density.is_scale)[1:]  # After sigma.
    hessian = finite_differences(lambda x: function(x)[1], x)[np.ix_(scores, scores)]
    # Leapfrog's steps of 0.6 diverge where a curvature is past 4 / 0.6².
    assert np.linalg.eigvalsh(-hessian).max() < 4 / 0.6**2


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


@pytest.mark.parametrize("most_scores", [4, 1200])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_table_with_few_rows_reached_keeps_the_posterior(missing, most_scores, monkeypatch):
    monkeypatch.setattr(table, "_MOST_SCORES", most_scores)
    monkeypatch.setattr(table, "_SMALL", 8)
    rng = np.random.default_rng(0)
    a = rng.integers(4, size=40)
    data = pd.DataFrame({"a": a, "b": (a + (rng.random(40) < 0.1)) % 4, "c": a % 3})
    states = {"a": range(4), "b": range(4), "c": range(3)}
    network = bbn.Network("[a][b][c|a:b]", nominal=states, given=["b"], interactions="saturated")
    data["a"] = data["a"].mask(rng.random(40) < missing)
    density = warm_up(Likelihood(prepare(network, data)), rng, 1)[0]
    maps = table.table_maps(density.probe(density.parameters(density.start)[None], 1))
    assert len(maps[2, 0].spread) < 16 or missing
    assert_gradient(density, rng)
    assert_density(density, rng)


@pytest.mark.parametrize("pooling", ["complete", "none"])
@pytest.mark.parametrize("interactions", [1, "saturated"])
def test_complete_categorical_rows_give_their_curvature_by_counting(interactions, pooling):
    rng = np.random.default_rng(0)
    a, b = rng.integers(4, size=200), rng.integers(9, size=200)
    data = pd.DataFrame({"a": a, "b": b, "c": (a + b // 2) % 3, "d": a == 1, "g": a % 2})
    data.loc[::3, "d"] = ~data["d"]
    settings = {"nominal": ["a", "b", "c"], "ordinal": {"d": [False, True]}, "group": "g"}
    network = bbn.Network(
        "[a][b][c|a:b][d|a]", **settings, interactions=interactions, pooling=pooling
    )
    plain = plain_density(Likelihood(prepare(network, data)))
    density = refit(plain, plain.start + rng.normal(0, 0.2, (1, plain.size)), 1)
    function = density.function()
    hessian = finite_differences(lambda x: function(x)[1], density.start)
    np.testing.assert_allclose(hessian, -np.eye(density.size), atol=1e-4)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_gradients_before_the_first_draw_do_not_grow_with_the_tables(missing, monkeypatch):
    calls, gradient = [], Density.likelihood_gradient
    monkeypatch.setattr(Density, "likelihood_gradient", lambda *a: calls.append(1) or gradient(*a))
    counts, rng = [], np.random.default_rng(0)
    for n_states in (5, 14):
        data = pd.DataFrame(rng.integers(n_states, size=(200, 3)), columns=list("abc"))
        network = bbn.Network("[a][b][c|a:b]", nominal=dict.fromkeys("abc", range(n_states)))
        data = data.mask(rng.random(data.shape) < missing)
        warm_up(Likelihood(prepare(network.replace(interactions="saturated"), data)), rng, 1)
        counts.append(len(calls) - sum(counts))
    assert counts[1] < 1.2 * counts[0]


def test_table_without_a_measured_curvature_keeps_its_linear_map(monkeypatch):
    monkeypatch.setattr(curvature, "MOST_ENTRIES", 0)
    monkeypatch.setattr(table, "MOST_ENTRIES", 0)
    data, rng = pd.DataFrame({"a": list("pqr" * 9), "b": list("stt" * 9)}), np.random.default_rng(0)
    assert_density(warm_up(Likelihood(prepare(bbn.Network("[a][b|a]"), data)), rng, 1)[0], rng)


def test_chains_start_within_reach_under_a_very_tight_prior():
    rng, tight = np.random.default_rng(0), "LogNormal(0, 0.0001)"
    data = pd.DataFrame({"g": np.arange(24) % 3, "y": rng.normal(size=24)})
    priors = {"sigma": tight, "group_sd": tight}
    network = bbn.Network("[y]", group="g", random="intercept", priors=priors)
    density, first_point = warm_up(Likelihood(prepare(network, data)), rng, 1)
    function = density.function()
    falls = [function(density.start)[0] - function(first_point(seed))[0] for seed in range(20)]
    # Each coordinate is within 10 sds, where a normal's log-density has fallen by 50.
    assert 1 < np.median(falls) <= max(falls) < 60 * density.size
