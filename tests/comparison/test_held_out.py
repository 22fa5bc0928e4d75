"""Scores of rows and groups that a refit has not seen, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from closed_forms import left_out, log_marginal, new_group_scores
from examples import random_problem, sound_fit
from scipy import stats
from scipy.special import logsumexp

import bayesbn as bbn
from bayesbn.comparison import held_out
from bayesbn.data.encode import encode
from bayesbn.inference.cases import cases_of
from bayesbn.inference.new_group import Population

QUIET = {"random_seed": 0, "progressbar": False}


def fit_columns(values, group):
    data = pd.DataFrame(values).add_prefix("n")
    network = bbn.Network(
        list(data), continuous=dict.fromkeys(data, (0, 3)), group="g", random="slopes"
    )
    return sound_fit(network, data.assign(g=group))


def test_many_nodes_leave_no_bias_and_the_error_is_reported():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(5), 20)
    values = rng.normal(rng.normal(0, 3, (5, 10))[group])
    exact = sum(new_group_scores(y / 3, group) - 20 * np.log(3) for y in values.T)
    fit = fit_columns(values, group)
    result = bbn.leave_one_group_out(fit, **QUIET)
    np.testing.assert_array_less(abs(result.elpd_i - exact), 4.5 * result.mcse_i)
    assert result.mcse == pytest.approx(np.linalg.norm(result.mcse_i))
    assert result.mcse < 3
    comparison = bbn.compare({"m": fit}, "logo", **QUIET)
    assert comparison.table.loc["m", ["elpd", "mcse"]].tolist() == pytest.approx(
        [result.elpd, result.mcse]
    )


def test_a_site_far_from_all_others(monkeypatch):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(8), 20)
    y = rng.normal(np.append(25, rng.normal(0, 0.7, 7))[group])
    exact, fit = new_group_scores(y / 3, group) - 20 * np.log(3), fit_columns(y, group)
    result = bbn.leave_one_group_out(fit, **QUIET)
    # Over 40 seeds, the far site's real error was 1.4 times the reported one.
    np.testing.assert_array_less(abs(result.elpd_i - exact), 4.5 * 1.4 * result.mcse_i)
    assert result.mcse < 3
    monkeypatch.setattr(held_out, "MOST_MATCHES", 0)
    with pytest.warns(bbn.AccuracyWarning, match="20 held-out rows"):
        assert bbn.leave_one_group_out(fit, **QUIET).warning


@pytest.mark.parametrize("labels", ["abz", "baz", "zba"])
def test_kfold_without_pooling_scores_a_lone_row_under_the_prior(labels):
    y = np.append(np.random.default_rng(0).normal(np.repeat([0, 9], 10), 0.3), 0)
    network = bbn.Network("[y]", continuous={"y": (0, 3)}, group="g", pooling="none")
    fit = sound_fit(network, pd.DataFrame({"y": y, "g": np.repeat(list(labels), [10, 10, 1])}))
    exact = log_marginal(np.ones((1, 1)), np.zeros(1)) - np.log(3)
    # The density's relative sd is about 2.5, over 2,000 effective draws.
    assert bbn.kfold(fit, 2, **QUIET).elpd_i[20] == pytest.approx(exact, abs=4.5 * 2.5 / 2000**0.5)
    assert fit.loo(progressbar=False).elpd_i[20] == pytest.approx(exact, abs=4 * 0.14)


def test_kfold_reaches_an_outlier():
    y = np.append(40, np.random.default_rng(0).normal(size=11))
    fit = sound_fit(bbn.Network("[y]", continuous={"y": (0, 3)}), pd.DataFrame({"y": y}))
    result = bbn.kfold(fit, 12, **QUIET)
    exact = sum(left_out(np.ones((12, 1)), y / 3, row) - np.log(3) for row in range(12))
    assert result.elpd == pytest.approx(exact, abs=4.5 * result.mcse)
    assert result.mcse < 0.2


@pytest.mark.parametrize("target", [None, "x"])
def test_gaps_that_link_nodes(target):
    """With slope and scales known, all cells are jointly normal."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(3), 6)
    x = rng.normal(rng.normal(size=3)[group])
    values = np.column_stack([x, rng.normal(x + 2 + rng.normal(size=3)[group])])
    values[1:12, 0] = np.nan
    values[[13, 14], [0, 1]] = np.nan
    priors = dict.fromkeys(["sigma", "group_sd"], "LogNormal(0, 0.0001)")
    network = bbn.Network(
        "[x][y|x]",
        continuous=dict.fromkeys("xy", (0, 1)),
        group="g",
        random="intercept",
        priors=priors | {"slopes": "Normal(1, 0.0001)"},
    )
    fit = sound_fit(network, pd.DataFrame(values, columns=["x", "y"]).assign(g=group))
    covariance = np.kron(2.5**2 + (group[:, None] == group) + np.eye(18), [[1, 1], [1, 2]])

    def log_density(seen):
        seen = (seen & ~np.isnan(values)).ravel()
        return stats.multivariate_normal(cov=covariance[np.ix_(seen, seen)]).logpdf(
            values.ravel()[seen]
        )

    exact = np.zeros(3)
    for row, g in enumerate(group):
        own, others = np.arange(18)[:, None] == row, (group != g)[:, None]
        given = others | own & [False, target is not None]
        exact[g] += log_density(others | own) - log_density(given)
    result = bbn.leave_one_group_out(fit, target=target, **QUIET)
    np.testing.assert_array_less(abs(result.elpd_i - exact), 4.5 * result.mcse_i + 0.002)
    assert result.mcse < 0.5


@pytest.mark.parametrize("seed", range(12))
def test_integrated_effects_equal_the_average_over_groups(seed):
    """Under a prior a named group is a new one too, so both average to the same density."""
    model, data = random_problem(seed, most_continuous=2, n_rows=5)
    nodes = {n: node.to_dict() | {"pooling": "partial"} for n, node in model.network.nodes.items()}
    priors = model.network.priors.to_dict()
    priors |= {"group_sd": "HalfNormal(1)", "deviation_sd": "HalfNormal(0.2)"}
    network = model.network.replace(nodes=nodes, group="g", priors=priors)
    model, data = bbn.prior(network, groups=["a"], draws=3000, random_seed=seed), data.assign(g="a")
    population = Population.of(model.schema, model.joint, model.parameters, seed, ["g"])
    cases = cases_of(model.schema, encode(model.schema, data, True))
    ours = population.log_parts(cases, cases, np.arange(len(cases)), 5)
    plain = model.log_likelihood(data).to_numpy()[0].T
    gaps = np.subtract(*np.exp([ours, plain] - logsumexp(ours, axis=1, b=1 / 3000)[:, None]))
    np.testing.assert_array_less(abs(gaps.mean(axis=1)), 4.5 * gaps.std(axis=1) / 3000**0.5 + 3e-3)
