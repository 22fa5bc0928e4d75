"""The default finds interactions, curves and strong effects, and makes little of noise."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, sound_fit
from prior_oracle import scipy_prior
from scipy import stats
from scipy.special import expit

import bayesbn as bbn
from bayesbn.model import prior
from bayesbn.model.parameters import Layout

COINS = {f"x{i}": [False, True] for i in range(8)}


def star(parents, **settings):
    parents = list(parents)
    return bbn.Network([(parent, "y") for parent in parents], given=parents, **settings)


def coins(rng, n_rows, n_parents):
    return pd.DataFrame(rng.random((n_rows, n_parents)) < 0.5).add_prefix("x")


def test_an_exclusive_or_is_found():
    data = coins(rng := np.random.default_rng(31), 1600, 2)
    fit = sound_fit(
        star(data), data := data.assign(y=data.x0 ^ data.x1 ^ (rng.random(1600) < 0.15))
    )
    for (a, b), share in data.groupby(["x0", "x1"]).y.mean().items():
        answer = fit.query("y", {"x0": a, "x1": b})[True].draws
        assert abs(answer.mean() - share) < answer.std() / 2


def test_noise_parents_give_a_rare_outcome_no_large_risk():
    data = coins(np.random.default_rng(32), 1200, 25)
    network, data = star(data), data.assign(y=np.arange(1200) < 12)
    fits = sound_fit(network, data), quick_fit(network.replace(defaults={"many_parents": 0}), data)
    learned, fixed = (fit.predict(data, "y")[True].max() for fit in fits)
    assert learned < 0.05 < 0.15 < fixed


def test_one_strong_effect_among_noise_is_hardly_shrunk():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 12))
    y = rng.normal(0.35 * x[:, 0])
    data = pd.DataFrame(x).add_prefix("x")
    fit = sound_fit(star(data), data.assign(y=y))
    found = fit.idata.posterior["y.coefficient"].mean(["chain", "draw"]).to_numpy()[1:]
    least_squares = np.linalg.lstsq(np.column_stack([np.ones(400), x]), y)[0][1:]
    assert 0.9 < found[0] / least_squares[0] < 1.01
    assert np.linalg.norm(found[1:]) < 0.7 * np.linalg.norm(least_squares[1:])


def test_absent_interactions_cost_little_on_new_rows():
    data = coins(rng := np.random.default_rng(0), 2300, 5)
    network = star(data)
    data["y"] = rng.random(2300) < expit(data.to_numpy() @ [1, -1, 0.5, 0, 0.5] - 0.5)
    scores = {}
    for order in (1, "discrete", "saturated"):
        fit = quick_fit(network.replace(interactions=order), data[:300], draws=400)
        scores[order] = np.log(
            np.exp(fit.log_likelihood(data[300:])).mean(["chain", "draw"])
        ).mean()
    assert scores[1] - scores["discrete"] < 0.02 < scores[1] - scores["saturated"]


def test_each_curve_learns_its_own_smoothness():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-3, 3, (400, 2)), columns=["wave", "line"])
    network = star(data, nodes={"y": bbn.Node(smooth=["wave", "line"])})
    fit = sound_fit(network, data.assign(y=rng.normal(np.sin(2 * data.wave) + data.line / 3, 0.3)))
    scales = fit.idata.posterior["y.smooth_sd"].median(["chain", "draw"]).to_series()
    assert scales["wave"] > 10 * scales["line"]
    for at in (-2.4, -0.8, 0.8, 2.4):
        answer = fit.query("y", {"wave": at, "line": 0}).draws
        assert abs(answer.mean() - np.sin(2 * at)) < 4 * answer.std() < 0.3


@pytest.mark.parametrize(
    ("n_parents", "settings", "learned", "fixed"),
    [
        (2, {}, {"x0:x1"}, {"x0"}),
        (2, {"interactions": 2}, set(), {"x0:x1"}),
        (3, {"nodes": {"y": {"add_terms": ["x1:x0"]}}}, {"x0:x2"}, {"x0:x1"}),
        (
            3,
            {"nodes": {"y": {"priors": {"terms": {"x1:x0": "Normal(0, 1)"}}}}},
            {"x0:x2"},
            {"x0:x1"},
        ),
        (7, {}, {"x0:x1"}, {"x0"}),
        (8, {}, {"x0", "x0:x1"}, {"Intercept"}),
        (8, {"nodes": {"y": {"priors": {"terms": {"x0": "Normal(0, 1)"}}}}}, {"x1"}, {"x0"}),
        (8, {"priors": {"effects": "Normal(0, 1)"}}, {"x0:x1"}, {"x0"}),
        (8, {"interactions": "saturated"}, set(), {"x0", "x0:x1"}),
    ],
)
def test_which_terms_have_a_learned_scale(n_parents, settings, learned, fixed):
    states = {name: [False, True] for name in [*list(COINS)[:n_parents], "y"]}
    network = star(list(states)[:-1], nominal=states, **settings)
    node = bbn.prior(network, draws=2, random_seed=0).regressions[network.names.index("y")]
    found = {node.design.terms[term].name for term in node.design.term_of[node.scale_of >= 0]}
    assert found >= learned
    assert not found & fixed
    assert {slot for slot in network.priors_used("y") if "_sd" in slot} == set(node.scale_slots)


def test_a_treatment_and_its_confounder_are_not_shrunk_and_an_effect_says_if_one_is():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("x")
    data["t"] = rng.normal(0.5 * data.x0)
    design = np.column_stack([data, np.ones(400)])
    # The least-squares slope is exactly three standard errors, where shrinkage does most.
    noise = rng.normal(size=400)
    data["y"] = 0.15 * data.t + noise - design @ np.linalg.lstsq(design, noise)[0]
    # Gaps give the covariates arcs of their own, which must not count.
    data.iloc[0, :3] = np.nan
    plain = star(data.columns[:-1])
    confounded = plain.replace(graph=[*plain.arcs, ("x0", "t")], given=list(data)[:10])
    fit = sound_fit(confounded, data)
    effect = fit.effect("y", "t", (0, 1))
    assert effect.draws.mean() == pytest.approx(0.15, abs=0.01)
    assert "shrunk" not in repr(effect)
    assert fit.regressions[fit.schema.node("y")].shrunk_parents == {
        fit.schema.node(name) for name in data.columns[1:10]
    }
    shrunk = quick_fit(plain, data)
    with pytest.warns(bbn.AccuracyWarning, match="that of 't' too"):
        shrunk.effect("y", "t")


def test_prior_draws_and_density_of_many_effects():
    network = star(COINS, nominal=COINS | {"y": list("pqr")})
    node = bbn.prior(network, draws=2, random_seed=0).regressions[network.names.index("y")]
    draws = prior.draw(node, 4000, np.random.default_rng(0))
    scores = draws.coefficients[0, 0, 1] / draws.scales[0, node.scale_slots["effect_sd"]][0]
    assert stats.kstest(scores, stats.t(2).cdf).pvalue > 1e-4

    draws, layout = draws.draws(slice(5)), Layout([node])
    layout.positions[0].put(draws, packed := np.zeros((layout.size, 5)))
    found = prior.log_prior(node, draws) + prior.log_given_scales(node, draws)
    assert np.ptp(found - [scipy_prior(layout, theta) for theta in packed.T]) < 1e-8


def test_description_shows_given_columns_sides_and_shapes():
    node = bbn.Node(exposure="years", smooth=["age"], monotonic=["stage"])
    network = star(["age", "stage"], ordinal={"stage": [1, 2, 3]}, nodes={"y": node})
    table = network.describe()
    assert table.loc["years", ["family", "priors"]].tolist() == ["given (exposure)", ""]
    assert table.loc["y", "family"].endswith("exposure years")
    assert table.loc["y", "terms"] == "1 + s(age) + mo(stage)"
    assert {"smooth_sd", "steps"} <= network.priors_used("y").keys()
