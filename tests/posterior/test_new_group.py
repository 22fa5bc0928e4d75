"""Questions about a group that was not fitted."""

import numpy as np
import pandas as pd
import pytest
from examples import clinic_data, clinic_network, random_problem
from scipy import stats
from scipy.special import expit

import bayesbn as bbn

FIXED = "Normal({}, 0.00001)".format


def near(value):
    return f"LogNormal({np.log(value)}, 0.00001)"


def flat(answer):
    return answer.draws.to_numpy().reshape(-1, *answer.draws.shape[2:])


def test_a_positive_test_makes_a_sick_site_likelier():
    ill = {"intercept": FIXED(-4.5), "group_sd": near(3)}
    result = {"intercept": FIXED(-0.8), "effects": FIXED(6), "group_sd": near(0.5)}
    network = bbn.Network(
        "[ill][result|ill]",
        nominal={"ill": [0, 1], "result": [0, 1]},
        group="site",
        random="intercept",
        nodes={"ill": bbn.Node(priors=ill), "result": bbn.Node(priors=result)},
    )
    model = bbn.prior(network, groups=["a"], draws=8000, random_seed=0)
    u, v = np.meshgrid(*[np.linspace(-8, 8, 401)] * 2)
    both = expit(-4.5 + 3 * u) * expit(2.2 + 0.5 * v)
    positive = both + expit(4.5 - 3 * u) * expit(-3.8 + 0.5 * v)
    weight = positive * np.exp(-(u**2 + v**2) / 2)
    found = flat(model.query("ill", {"result": 1}, group=bbn.NEW_GROUP)[1])
    for power in (1, 2):
        expected = np.average((both / positive) ** power, weights=weight)
        # Values in (0, 1) have an sd under 0.5, and at least half of the draws are effective.
        assert (found**power).mean() == pytest.approx(expected, abs=4 * 0.5 / 4000**0.5)
    soft = model.query("ill", {"result": {0: 0, 1: 1}}, group=bbn.NEW_GROUP)[1]
    assert flat(soft).mean() == pytest.approx(found.mean(), abs=6 * 0.5 / 4000**0.5)


def test_much_evidence_about_the_group_gives_the_closed_form():
    """Twelve gauges pin down their own effects, so no blind draw of the group would do."""
    names, readings = [f"y{i}" for i in range(12)], np.linspace(-6, 9, 12)
    priors = {"intercept": FIXED(0), "slopes": FIXED(1), "sigma": near(0.3), "group_sd": near(2)}
    network = bbn.Network(
        [("x", name) for name in names],
        continuous=dict.fromkeys(["x", *names], (0, 1)),
        group="site",
        random="intercept",
        priors=priors,
    )
    model = bbn.prior(network, groups=["a"], draws=4000, random_seed=0)
    evidence = dict(zip(names, readings, strict=True))
    variance, within = (2**2 + 0.3**2) / 13, 0.3**2 / 13
    means = flat(model.query("x", evidence, group=bbn.NEW_GROUP))
    expected = stats.norm(readings.sum() / 13, np.sqrt(variance - within))
    assert stats.kstest(means, expected.cdf).pvalue > 1e-4
    values = model.query("x", evidence, group=bbn.NEW_GROUP, predictive=True, random_seed=0)
    expected = stats.norm(readings.sum() / 13, np.sqrt(variance))
    assert stats.kstest(flat(values), expected.cdf).pvalue > 1e-4


@pytest.mark.parametrize("seed", range(12))
def test_any_network_gives_the_long_run_frequency(seed):
    """Under a prior each named group is a new one too, to be weighed by the row's likelihood."""
    model, data = random_problem(seed, most_continuous=2, n_rows=4)
    nodes = {
        name: node.to_dict() | {"pooling": "partial"} for name, node in model.network.nodes.items()
    }
    priors = model.network.priors.to_dict() | {"group_sd": "HalfNormal(1)"}
    network = model.network.replace(nodes=nodes, group="g", priors=priors)
    model = bbn.prior(network, groups=["a"], draws=3000, random_seed=seed)
    target = next(v.name for v in model.schema.variables if v.name not in network.latent)
    rows = data.assign(g="a", **{target: np.nan})
    weights = np.exp(flat(bbn.Answer(model.log_likelihood(rows), "")))
    blind, updated = (
        flat(model.predict(rows, target, group=group, draws=True)).reshape(3000, len(rows), -1)
        for group in ("a", bbn.NEW_GROUP)
    )
    weights = (weights / weights.sum(axis=0))[:, :, None]
    centre = (weights * blind).sum(axis=0)
    for statistic in (lambda x: x, lambda x: np.abs(x - centre)):
        expected = (weights * statistic(blind)).sum(axis=0)
        error = np.sqrt((weights**2 * (statistic(blind) - expected) ** 2).sum(axis=0))
        # Ours has at most that error, and as much again from resampling.
        gap = np.abs(statistic(updated).mean(axis=0) - expected)
        np.testing.assert_array_less(gap, 4.5 * np.sqrt(3) * error + 2e-3)


@pytest.mark.parametrize("evidence", [{}, {"ward": "west"}, {"stay": 9, "age": 60}])
def test_thinning_keeps_the_group(clinic, evidence):
    whole, thinned, twice = (
        model.query("pain", evidence, group=bbn.NEW_GROUP).draws
        for model in (clinic[0], clinic[0].thin(7), clinic[0].thin(7).thin(2))
    )
    np.testing.assert_allclose(thinned, whole[:, ::7])
    np.testing.assert_allclose(twice, whole[:, ::14])


def test_thinned_simulation_is_of_the_same_group(clinic):
    whole, thinned = (
        model.simulate(20, group=bbn.NEW_GROUP, draw=draw, random_seed=0)
        for model, draw in ((clinic[0], 15), (clinic[0].thin(5), 3))
    )
    pd.testing.assert_frame_equal(whole, thinned)


def test_interventions_under_the_same_evidence_share_the_group():
    network = clinic_network(graph="[age][smoker|age][pain][ward][stay|age:pain]")
    model = bbn.prior(network, clinic_data(30), draws=200, random_seed=0)
    gaps = [
        flat(model.query("stay", {"smoker": "yes"}, {"pain": pain}, bbn.NEW_GROUP))
        for pain in ("none", "severe")
    ]
    plain = [
        flat(model.query("stay", do={"pain": pain}, group=bbn.NEW_GROUP))
        for pain in ("none", "severe")
    ]
    # The evidence says nothing of this effect, so each contrast is one that some draw has.
    distance = np.subtract.outer(gaps[1] - gaps[0], plain[1] - plain[0])
    assert np.abs(distance).min(axis=1).max() < 1e-6
    assert (np.abs(distance.diagonal()) < 1e-6).mean() > 0.5


def test_evidence_that_few_draws_allow_is_said_so(clinic):
    with pytest.warns(bbn.AccuracyWarning, match="rests on about"):
        clinic[0].query("pain", {"stay": 400, "age": 50}, group=bbn.NEW_GROUP)
