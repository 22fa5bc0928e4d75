"""The engine's likelihood of sequences, and fits of them."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from by_hand import PANEL, CrossLagged, Switching
from examples import quick_fit, sound_fit
from oracle import finite_differences
from scipy import stats
from scipy.special import expit

import bayesbn as bbn
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.program import Program


def engine_and_scores(network, rows):
    """Give the engine, two draws from the prior as it takes them, and their sequences' scores."""
    likelihood = Likelihood(Program.read(network, rows))
    prior = bbn.prior(network, rows, draws=2, random_seed=0)
    packed = np.zeros((likelihood.layout.size, 2))
    for positions, own in zip(likelihood.layout.positions, prior.parameters, strict=True):
        positions.put(own, packed)
    return likelihood, packed.T, prior.log_likelihood(rows)[0]


@pytest.mark.parametrize("lengths", [[1, 2, 7, 7, 20], [3000]], ids=["panel", "long"])
def test_the_engine_sums_out_hidden_states(lengths):
    likelihood, thetas, scores = engine_and_scores(Switching.network, Switching().data(lengths, 1))
    found = [likelihood(theta)[0] for theta in thetas]
    assert np.diff(found).item() == pytest.approx(np.diff(scores.sum("sequence")).item(), rel=1e-10)
    slopes = finite_differences(lambda theta: likelihood(theta)[0], thetas[0])
    np.testing.assert_allclose(likelihood(thetas[0])[1], slopes, rtol=1e-5, atol=1e-4)


def test_a_cross_lagged_fit_recovers_its_truth_and_survives_a_file(tmp_path):
    truth = CrossLagged()
    rows = truth.data([6] * 200, seed=1).sample(frac=1, random_state=0)
    fit = sound_fit(truth.network, rows)
    summary, known = fit.summary(), {}
    for (node, first), (intercept, slopes, sd) in truth.equations.items():
        own = {f"{p}[t-{lag}]" if lag else p: slope for (p, lag), slope in slopes.items()}
        for name, value in (own | {"Intercept": intercept, "sigma": sd}).items():
            known[node if first else f"{node}[start]", name] = value
    assert len(known) == len(summary)
    assert (
        abs(summary["mean"] - pd.Series(known).reindex(summary.index)) < 4.5 * summary["sd"]
    ).all()

    fit.save(tmp_path / "fit.nc")
    loaded, history = bbn.load(tmp_path / "fit.nc"), rows[rows.id == 3]
    np.testing.assert_array_equal(loaded.data.astype(float), rows)
    assert loaded.log_likelihood().equals(fit.log_likelihood(rows))
    assert loaded.forecast(history, "y", 2).draws.equals(fit.forecast(history, "y", 2).draws)
    step = fit.query("x", {"x[t-1]": 0, "y[t-1]": 0}).draws.mean()
    assert step == pytest.approx(summary.loc[("x", "Intercept"), "mean"])
    assert fit.log_likelihood(fit.simulate(50, random_seed=0)).sizes["sequence"] >= 9


@pytest.fixture(scope="module")
def people():
    """An autoregression in which each person has a level of their own, which they start near."""
    rng, n = np.random.default_rng(0), 300
    effect, arm = rng.normal(size=n), np.arange(n) % 2
    y = [2 * (effect + arm) + rng.normal(size=n) / np.sqrt(0.75)]
    for _ in range(4):
        y.append(0.5 * y[-1] + effect + arm + rng.normal(size=n))
    rows = pd.DataFrame({"id": np.tile(range(n), 5), "t": np.repeat(range(5), n), "y": np.ravel(y)})
    rows["arm"] = rows.id % 2
    network = bbn.Network("[arm][y|arm]", group="id", lags=[("y", "y")], **PANEL)
    return rows, quick_fit(network, rows, draws=400, tune=300)


def test_a_person_s_effect_does_not_bias_the_lag(people):
    slope = people[1].coefficients("y").loc["y[t-1]"]
    # Between terms in the means would give about 0.15, and none at all about 0.85.
    # Four sds are 0.25 in a long run, with a Monte Carlo error here of under 0.01.
    assert abs(slope["mean"] - 0.5) < 4 * slope["sd"] < 0.3


def test_a_node_of_the_person_counts_once(people):
    rows, fit = people
    assert fit.schema.variables[0].level == "id"
    assert fit.coefficients("arm")["sd"].item() == pytest.approx(2 / np.sqrt(300), rel=0.25)
    one = rows[rows.id == 1]
    whole, first = (
        fit.log_likelihood(own).mean().item()
        for own in (one.assign(y=None), one[:1].assign(y=None))
    )
    assert whole == pytest.approx(first)
    assert whole == pytest.approx(np.log(0.5), abs=0.02)


def test_a_history_updates_a_new_person():
    rng, n = np.random.default_rng(1), 150
    effect, y = 1.5 * rng.normal(size=n), [rng.random(n) < 0.5]
    for _ in range(7):
        y.append(rng.random(n) < expit(effect + y[-1] - 0.5))
    rows = pd.DataFrame({"id": np.tile(range(n), 8), "y": np.ravel(y)})
    network = bbn.Network("[y]", sequence="id", lags=[("y", "y")], group="id", random="intercept")
    fit = quick_fit(network, rows)
    draws, seen = fit.idata.posterior, np.array([0, 1, 1, 0, 1, 1])
    intercept, slope = np.moveaxis(draws["y.coefficient"].to_numpy().reshape(-1, 2, 1), 1, 0)
    z = np.linspace(-7, 7, 141)
    odds = intercept + draws["y.group_sd"].to_numpy().reshape(-1, 1) * z
    weights = stats.norm.pdf(z) * np.ones_like(odds)
    for before, now in pairwise(seen):
        weights *= expit((2 * now - 1) * (odds + slope * before))
    expected = (weights * expit(odds + slope)).sum(axis=1) / weights.sum(axis=1)
    found = fit.forecast(pd.DataFrame({"y": seen == 1}), "y").draws[..., 1].to_numpy().ravel()
    np.testing.assert_allclose(found, expected, atol=0.005)
    new = fit.simulate(800, group=bbn.NEW_GROUP, random_seed=0)
    assert new.id.nunique() == 100


def test_a_hidden_markov_model_against_depmix(case):
    folder, description, _ = case("hmm_union")
    settings = {key: description[key] for key in ("latent", "sequence", "time", "lags")}
    fit = sound_fit(bbn.Network(description["arcs"], **settings), folder / "data.csv")
    for entry in description["expected"]:
        found = fit.forecast(pd.DataFrame(entry["history"]), "union").summary()["mean"]["yes"]
        assert found == pytest.approx(entry["value"]["yes"], abs=entry["se"]["yes"])
    # The gap is half a chi-square, whose variance is its mean.
    gaps = description["loglik"] - fit.log_likelihood().sum("sequence")
    assert gaps.min() > 0
    assert gaps.mean() == pytest.approx(2.5, abs=0.25 + 4 * np.sqrt(2.5 / 1000))


def test_dates_with_effects_of_their_own():
    rng, months = np.random.default_rng(2), pd.date_range("2024-01-31", periods=6, freq="ME")
    shocks, y = np.array([0, 3, -3, 3, -3, 3.0]), [rng.normal(size=60)]
    for shock in shocks[1:]:
        y.append(0.5 * y[-1] + shock + rng.normal(size=60))
    rows = pd.DataFrame({"id": np.tile(range(60), 6), "t": months.repeat(60), "y": np.ravel(y)})
    network = bbn.Network("[y]", group="t", random="intercept", lags=[("y", "y")], **PANEL)
    fit, history = quick_fit(network, rows, draws=300), rows[rows.id == 0]
    # May was fitted, and July is a new draw of the months' effects.
    may, july = (fit.forecast(own, "y").draws for own in (history[:4], history))
    assert abs(may.mean() - (0.5 * y[3][0] - 3)) < 4.5 * may.std() < 2
    assert july.std() > 2
    simulated = fit.simulate(360, random_seed=0)
    assert fit.log_likelihood(simulated).sizes["sequence"] == 60
    assert (simulated.groupby("t").y.mean().diff()[1:] * np.sign(shocks[1:]) > 1).all()
    with pytest.raises(bbn.ModelError, match="its own 't'"):
        fit.forecast(history, "y", group=bbn.NEW_GROUP)
    dated = bbn.prior(network.replace(group=None), rows, draws=2).simulate(3, steps=3)
    assert pd.to_datetime(dated.t).dt.is_month_end.all()
