"""Randomised trials, whose effects must equal the differences between their arms."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, sound_fit
from fixed_draws import flat
from scipy.special import expit

import bayesbn as bbn


def assert_as_the_arms_differ(answer, outcome, arm):
    """Hold an answer to the difference of two means of independent units, and to its error."""
    low, high = (np.asarray(outcome)[np.asarray(arm) == own] for own in (0, 1))
    error = np.sqrt(low.var(ddof=1) / len(low) + high.var(ddof=1) / len(high))
    # Both come from the same rows, so they differ by much less than either's error.
    assert flat(answer).mean() == pytest.approx(high.mean() - low.mean(), abs=error)
    assert flat(answer).std() == pytest.approx(error, rel=0.3)


def test_a_cluster_trial_keeps_the_effect_that_moves_a_clusters_mean(tmp_path):
    rng, site = np.random.default_rng(0), np.arange(1200) % 60
    m = rng.normal(2 * (site % 2) + rng.normal(0, 0.3, 60)[site])
    context = (np.bincount(site, m) / 20)[site]
    y = rng.normal(0.5 * m + 0.5 * context + rng.normal(0, 0.3, 60)[site])
    data = pd.DataFrame({"site": site, "arm": site % 2, "m": m, "y": y})
    fit = sound_fit(bbn.Network("[arm][m|arm][y|arm:m]", group="site"), data)
    sites, effect = data.groupby("site").mean(), fit.effect("y", "arm")
    assert_as_the_arms_differ(effect, sites["y"], sites["arm"])
    for group in (None, bbn.NEW_GROUP):
        low, high = (fit.query("y", do={"arm": own}, group=group) for own in (0, 1))
        assert flat(high - low).mean() == pytest.approx(flat(effect).mean(), abs=0.06)
    # A site under its own arm is as it was fitted.
    own = fit.query("y", do={"arm": 1}, group=1)
    np.testing.assert_allclose(flat(own), flat(fit.query("y", group=1)), atol=1e-9)
    # Only a row's own mediator is one.
    assert flat(fit.mediation("y", "arm", "m")["indirect"]).mean() == pytest.approx(1, abs=0.3)
    thinned = fit.thin(5).effect("y", "arm").draws
    np.testing.assert_allclose(thinned, effect.draws.thin(draw=5), atol=1e-5)
    fit.save(tmp_path / "fit.nc", data=False)
    shared = bbn.load(tmp_path / "fit.nc").effect("y", "arm", data=data)
    assert flat(shared).mean() == pytest.approx(flat(effect).mean(), abs=0.02)
    assert "Overlap was not checked" in repr(shared)


def visits(gain, person=0.0, n=600):
    """Give five steps of an outcome that gains so much at each under treatment."""
    rng, arm, y = np.random.default_rng(1), np.arange(n) % 2, np.zeros((6, n))
    own = rng.normal(0, person, n)
    for t in range(1, 6):
        y[t] = rng.normal(gain * arm + own + 0.3 * y[t - 1], 0.7)
    step, who = np.divmod(np.arange(5 * n), n)
    return pd.DataFrame({"id": who, "t": step, "arm": arm[who], "y": y[1:].ravel()})


def test_repeated_measures_are_not_adjusted_for_a_first_value_that_the_arm_changed():
    data, settings = visits(1, person=1), {"sequence": "id", "time": "t", "lags": [("y", "y")]}
    fit = sound_fit(bbn.Network("[arm][y|arm]", given=["arm"], group="id", **settings), data)
    last = data[data["t"] == 4]
    assert_as_the_arms_differ(fit.effect("y", "arm"), last["y"], last["arm"])


def test_those_who_dropped_out_are_in_the_population():
    frail = np.arange(600) % 4 < 2
    data = visits(2.0 * frail).assign(frail=np.tile(frail, 5))
    data["wind"], data["rain"] = np.random.default_rng(2).normal(size=(2, len(data)))
    kept = data[~(data["frail"] & (data["id"] < 420) & (data["t"] > 1))]
    network = bbn.Network(
        "[arm][frail][t][wind][rain][y|arm:frail:t:wind:rain]",
        given=["arm", "frail", "t", "wind"],
        continuous=["t"],
        sequence="id",
        time="t",
        lags=[("y", "y")],
    )
    effect = sound_fit(network, kept).effect("y", "arm")
    truth = 2 * frail.mean() * (1 - 0.3**5) / 0.7
    assert flat(effect).mean() == pytest.approx(truth, abs=4 * flat(effect).std())
    assert flat(effect).std() < 0.1
    assert "includes 210 that ended before it" in repr(effect)


def test_a_hurdle_that_was_chosen_follows_its_parents_and_a_declared_one_says_that_it_does_not():
    rng, arm = np.random.default_rng(0), np.arange(1000) % 2
    dose = rng.normal(size=1000)
    pays = 2 * arm + dose > rng.logistic(size=1000)
    data = pd.DataFrame({"arm": arm, "dose": dose, "cost": pays * rng.gamma(2, size=1000)})
    network = bbn.Network("[arm][dose][cost|arm:dose]")
    fit = sound_fit(network, data)
    assert_as_the_arms_differ(fit.effect("cost", "arm"), data["cost"], arm)
    assert_as_the_arms_differ(fit.effect("cost", "arm", above=0), pays, arm)
    more = fit.effect("cost", "dose", (-1, 1), above=0)
    assert flat(more).mean() == pytest.approx(
        np.mean(expit([1, 3]) - expit([-1, 1])), abs=4 * flat(more).std()
    )
    fixed = sound_fit(network.replace(nodes={"cost": bbn.Node(family="gamma", zeros=True)}), data)
    with pytest.warns(bbn.AccuracyWarning, match="cannot change the share of extra zeros"):
        fixed.effect("cost", "arm")


def test_mediators_that_the_arms_do_not_share_lack_overlap():
    rng, arm = np.random.default_rng(0), np.arange(400) % 2
    data = pd.DataFrame({"arm": arm, "m": rng.normal(8 * arm), "y": rng.normal(arm)})
    fit = sound_fit(bbn.Network("[arm][m|arm][y|arm:m]"), data)
    assert "overlap" not in repr(fit.effect("y", "arm"))
    with pytest.warns(bbn.AccuracyWarning, match="no overlap"):
        fit.mediation("y", "arm", "m")


def test_a_few_whole_sites_of_one_arm_are_no_lack_of_overlap():
    rng, site = np.random.default_rng(0), np.arange(1200) // 40
    # The four smallest of 30 sites happen to be controls.
    arm = (site % 2) * (site > 3)
    data = pd.DataFrame({"site": site, "size": site + 0.5, "arm": arm, "y": rng.normal(arm)})
    network = bbn.Network("[size][arm][y|arm:size]", given=["size", "arm"], group="site")
    assert "overlap" not in repr(quick_fit(network, data).effect("y", "arm"))
