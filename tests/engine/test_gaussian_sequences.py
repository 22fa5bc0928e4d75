"""Gaps and continuous latents that the likelihood integrates out along sequences."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from test_gaussian_blocks import assert_gradient, kernel_of

import bayesbn as bbn
from bayesbn.engine.gaussian import blocks

PRIORS = {"intercept": "Normal(0, 0.5)", "slopes": "Normal(0, 0.4)", "sigma": "LogNormal(0, 0.3)"}


def drawn(graph, lags, data, **settings):
    """Give one draw from the prior, with every number on the scale that it has."""
    numbers = dict.fromkeys(data.select_dtypes(float), (0, 1))
    network = bbn.Network(
        graph, sequence="id", time="t", lags=lags, continuous=numbers, priors=PRIORS, **settings
    )
    return bbn.prior(network, data, draws=1, random_seed=3)


def panel(lengths, columns, missing, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(sum(lengths), len(columns))), columns=list(columns))
    times = np.concatenate([np.arange(n) for n in lengths])
    data = data.mask(rng.random(data.shape) < missing)
    return data.assign(id=np.repeat(np.arange(len(lengths)), lengths), t=times)


def longest_lag(labels):
    return max(map(int, re.findall(r"t-(\d)", " ".join(labels))), default=0)


def log_normal(table, names, rows):
    """Give one sequence's density, from the multivariate normal of all its numbers."""
    cells = list(product(range(len(rows)), names))
    slopes, (intercepts, sds) = (
        np.zeros((len(cells),) * 2),
        np.array([[0.0], [1]]).repeat(len(cells), 1),
    )
    for i, (t, name) in enumerate(cells):
        early = (f"{name}[start+{k}]" for k in range(t, 0, -1))
        # A latent node with no parents has no parameters.
        options = [table[key] for key in (name, *early, f"{name}[start]") if key in table]
        own = next((own for own in options if longest_lag(own) <= t), {})
        for label, value in own.items():
            parent, lag, state = re.fullmatch(r"(\w+)(?:\[t-(\d)\])?(?:\[(\w)\])?", label).groups()
            then = t - int(lag or 0)
            if label == "sigma":
                sds[i] = value
            elif parent in names:
                slopes[i, cells.index((then, parent))] = value
            else:
                intercepts[i] += value * (not state or rows[parent].iloc[then] == state)
    total, values = (
        np.linalg.inv(np.eye(len(cells)) - slopes),
        rows.reindex(columns=names).to_numpy().ravel(),
    )
    total, values = total[~np.isnan(values)], values[~np.isnan(values)]
    if not len(values):
        return 0.0
    return multivariate_normal.logpdf(values, total @ intercepts, total * sds**2 @ total.T)


def coefficients(model):
    means = model.summary()["mean"]
    return {node: means[node].to_dict() for node in means.index.unique("node")}


@pytest.mark.parametrize(
    ("lengths", "missing"), [([60], 0.5), ([1, 2, 9, 4, 30], 0.3), ([3] * 90, 0.1), ([4] * 30, 0)]
)
@pytest.mark.parametrize("latent", [False, True])
def test_sequences_have_the_multivariate_normal_likelihood(latent, lengths, missing):
    data = panel(lengths, "xy", missing)
    if latent:
        model = drawn("[f][x|f][y|f]", [("f", "f"), ("x", "y")], data, latent={"f": "continuous"})
    else:
        model = drawn("[x][y|x]", [("x", "x"), ("y", "x", 3), ("y", "y")], data)
    table, names = coefficients(model), [*"f" * latent, "x", "y"]
    likelihood, theta = kernel_of(model, data.sample(frac=1, random_state=0))
    expected = sum(log_normal(table, names, rows) for _, rows in data.groupby("id"))
    assert likelihood.layout.n_unknown == 0
    assert likelihood(theta)[0] == pytest.approx(expected, abs=1e-9, rel=0)
    assert_gradient(likelihood, theta)


def test_a_gap_is_integrated_for_the_hidden_states_of_several_steps():
    data, rng = panel([6, 5, 6], "y", 0.4), np.random.default_rng(1)
    data["z"] = rng.choice(["a", "b", None], len(data), p=[0.25, 0.25, 0.5])
    settings = {"nominal": {"z": ["a", "b"]}, "interactions": 1}
    model = drawn("[z][y|z]", [("y", "y"), ("z", "y")], data, **settings)
    table, expected = coefficients(model), 0.0
    shares = pd.Series(softmax([0, *table["z"].values()]), ["a", "b"])
    for _, rows in data.groupby("id"):
        terms = []
        for states in product(*(["a", "b"] if pd.isna(z) else [z] for z in rows["z"])):
            terms.append(
                np.log(shares[list(states)]).sum() + log_normal(table, ["y"], rows.assign(z=states))
            )
        expected += logsumexp(terms)
    likelihood, theta = kernel_of(model, data)
    assert likelihood.layout.n_unknown == 0
    assert likelihood(theta)[0] == pytest.approx(expected, abs=1e-9, rel=0)
    assert_gradient(likelihood, theta)


def test_a_latent_state_over_many_steps_equals_the_kalman_filter_in_linear_space():
    data = panel([20_000], "y", 0.2)
    model = drawn("[f][y|f]", [("f", "f")], data[:50], latent={"f": "continuous"})
    table, (mean, variance), expected = coefficients(model), (0.0, 1.0), 0.0
    rho, (intercept, loading, sd) = table["f"]["f[t-1]"], table["y"].values()
    for y in data["y"]:
        if not np.isnan(y):
            error, spread = y - intercept - loading * mean, loading**2 * variance + sd**2
            expected -= (error**2 / spread + np.log(2 * np.pi * spread)) / 2
            mean, variance = mean + variance * loading * error / spread, variance * sd**2 / spread
        mean, variance = rho * mean, rho**2 * variance + 1
    likelihood, theta = kernel_of(model, data)
    assert likelihood(theta)[0] == pytest.approx(expected, rel=1e-12)
    assert likelihood.n_work < 11 * kernel_of(model, data[:2000])[0].n_work


def test_a_factor_model_costs_the_same_for_any_number_of_complete_rows():
    network = bbn.Network("[f][x|f][y|f][z|f]", latent={"f": "continuous"})
    few, many = (bbn.check(network, panel([n], "xyz", 0)) for n in (50, 5000))
    assert (few.n_cells, few.n_sampled_values) == (many.n_cells, 0)


def test_a_state_with_a_very_long_lag_is_sampled(monkeypatch):
    data, lags = panel([12], "y", 0), [("f", "f"), ("f", "f", 4)]
    model = drawn("[f][y|f]", lags, data, latent={"f": "continuous"})
    for most, n_sampled in {4: 0, 3: 12}.items():
        monkeypatch.setattr(blocks, "MOST_BAND", most)
        assert kernel_of(model, data)[0].layout.n_unknown == n_sampled
