"""Scores and answers of dynamic networks with known parameters, against `by_hand`."""

import numpy as np
import pandas as pd
import pytest
from by_hand import CrossLagged, Mixed, Switching, forward, on_every_step
from scipy import stats
from scipy.special import expit

import bayesbn as bbn

NAN = np.nan


def shuffled(rows):
    return rows.sample(frac=1, random_state=0)


def flat(rows):
    return on_every_step(rows)[["x", "y"]].to_numpy().ravel()


def test_hidden_states_equal_the_forward_algorithm():
    truth = Switching()
    rows = shuffled(truth.data([1, 2, 5, 9, 30], seed=1))
    solved = [truth.solve(own.sort_values("t")) for _, own in rows.groupby("id")]
    found = truth.model().log_likelihood(rows)
    assert found.dims == ("chain", "draw", "sequence")
    np.testing.assert_allclose(found.to_numpy().ravel(), [own for own, _ in solved], atol=1e-9)
    smoothed = truth.model().predict(rows, "state").sort_index()
    np.testing.assert_allclose(smoothed, np.vstack([own for _, own in solved]), atol=1e-9)


def test_a_long_sequence_does_not_underflow():
    truth = Switching()
    rows = truth.data([20_000], seed=2)
    # No state comes near this value, which is some 20,000 nats from each.
    rows.loc[5000, "level"] = 160.0
    total, smoothed = truth.solve(rows)
    model = truth.model()
    assert model.log_likelihood(rows).item() == pytest.approx(total, rel=1e-12)
    np.testing.assert_allclose(model.predict(rows, "state"), smoothed, atol=1e-9)


def test_forecasts_of_hidden_states_with_a_future_intervention():
    truth = Switching()
    model, history = truth.model(), truth.data([6], seed=3)
    now = truth.solve(history)[1][-1]
    later = now @ truth.moves(1.0) @ truth.moves(-2.0) @ truth.moves(1.0)
    doses = {"dose": 1.0, 2: {"dose": -2.0}}
    answer = model.forecast(history, "sign", 3, do=doses)
    np.testing.assert_allclose(answer.draws[0, 0], later @ truth.signs, atol=1e-12)
    unlabelled = history.drop(columns=["id", "t"]).to_dict("records")
    mean = model.forecast(unlabelled, "level", 3, evidence=doses).draws.item()
    assert mean == pytest.approx(later @ truth.means, abs=1e-12)
    chance = model.forecast(history, "level", 3, do=doses, above=2).draws.item()
    assert chance == pytest.approx(later @ stats.norm.sf(2, truth.means, truth.sd), abs=1e-9)
    both = model.forecast(history, ["state", "sign"], 3, do=doses).draws.to_numpy().ravel()
    np.testing.assert_allclose(both, (later[:, None] * truth.signs).ravel(), atol=1e-12)
    # Setting a state cuts it off from the past, and seeing a sign only weighs the states.
    forced = model.forecast(history, "state", 2, do={"dose": 0, 1: {"state": 2}})
    np.testing.assert_allclose(forced.draws[0, 0], truth.moves(0.0)[2], atol=1e-12)
    seen = model.forecast(history, "state", evidence={"dose": 0, "sign": "yes"})
    weighed = now @ truth.moves(0.0) * truth.signs[:, 1]
    np.testing.assert_allclose(seen.draws[0, 0], weighed / weighed.sum(), atol=1e-12)
    with pytest.raises(bbn.ModelError, match=r"needs values of 'dose'.*forecast"):
        model.forecast(history, "sign")


def test_a_cross_lagged_panel_equals_the_multivariate_normal():
    truth = CrossLagged()
    rows = shuffled(truth.data([1, 2, 3, 6, 12, 40], seed=4, missing=0.3))
    each = [own.sort_values("t") for _, own in rows.groupby("id")]
    found = truth.model().log_likelihood(rows).to_numpy().ravel()
    np.testing.assert_allclose(found, [truth.given(flat(own))[0] for own in each], atol=1e-9)
    means, chances = (truth.model().predict(rows, "y", **how)["mean"] for how in ({}, {"above": 0}))
    for own in each:
        _, mean, covariance = truth.given(flat(own.assign(y=NAN)))
        at = 2 * own.t.to_numpy() + 1
        np.testing.assert_allclose(means[own.index], mean[at], atol=1e-9)
        tails = stats.norm.sf(0, mean[at], np.sqrt(covariance[at, at]))
        np.testing.assert_allclose(chances[own.index], tails, atol=1e-9)


def test_normal_forecasts():
    truth = CrossLagged()
    history = pd.DataFrame({"t": [0, 1, 3], "x": [0.5, NAN, 2.0], "y": [1.0, -1.0, NAN]})
    _, mean, covariance = truth.given(np.append(flat(history), [NAN] * 8), forced={10: 4.0})
    model, do = truth.model(), {2: {"x": 4.0}}
    assert model.forecast(history, "y", 4, do=do).draws.item() == pytest.approx(mean[-1], abs=1e-9)
    top = model.forecast(history, "y", 4, do=do, quantile=0.9).draws.item()
    assert top == pytest.approx(stats.norm.ppf(0.9, mean[-1], covariance[-1, -1] ** 0.5), abs=1e-4)


MIXED = pd.DataFrame({"flag": [1, 0, 1, 1], "visits": [2, 0, 3, 1], "cost": [1.5, 2.0, 4.0, 2.2]})
MIXED_GAPS = [
    [("flag", 0), ("visits", 0), ("visits", 1), ("flag", 2)],
    [("cost", 0), ("cost", 1), ("flag", 2)],
    [("flag", 1), ("visits", 1), ("cost", 1), ("cost", 3)],
]


def mixed_rows(gaps):
    rows = MIXED.astype(float).assign(id=0, t=range(4))
    for name, t in gaps:
        rows.loc[t, name] = NAN
    return rows


def test_gaps_in_states_counts_and_skewed_numbers_equal_brute_force():
    truth, each = Mixed(), [mixed_rows(gaps) for gaps in MIXED_GAPS]
    rows = pd.concat([own.assign(id=k) for k, own in enumerate(each)])
    found = truth.model().log_likelihood(rows).to_numpy().ravel()
    np.testing.assert_allclose(found, np.log([truth.probability(own) for own in each]), atol=5e-3)


@pytest.mark.parametrize("target", ["flag", "visits", "cost"])
def test_forecasts_of_other_families_equal_brute_force(target):
    truth = Mixed()
    rows = mixed_rows([(name, t) for name in truth.points for t in (2, 3)])
    expected = truth.probability(rows, lambda values: values[target, 3]) / truth.probability(rows)
    found = truth.model().forecast(rows[:2], target, steps=2).draws.to_numpy().ravel()[-1]
    assert found == pytest.approx(expected, rel=2e-3)
    if target != "flag":
        # The edge lies halfway between two of the oracle's points.
        edge = np.exp(1.05)
        above = truth.probability(rows, lambda v: v[target, 3] > edge) / truth.probability(rows)
        found = truth.model().forecast(rows[:2], target, steps=2, above=edge).draws.item()
        assert found == pytest.approx(above, abs=2e-3)


def assert_mean(draws, mean, variance):
    assert abs(np.mean(draws) - mean) < 4.5 * np.sqrt(variance / len(draws))


def test_imputations_follow_the_whole_sequence():
    truth, n = Mixed(), 1500
    for gaps in MIXED_GAPS[::2]:
        rows = mixed_rows(gaps)
        copies = pd.concat([rows.assign(id=k) for k in range(n)], ignore_index=True)
        (filled,) = truth.model().impute(shuffled(copies), m=1, random_seed=0)
        for name, t in gaps:
            mean, square = (
                truth.probability(rows, lambda v, k=k, key=(name, t): v[key] ** k) for k in (1, 2)
            )
            mean, square = (own / truth.probability(rows) for own in (mean, square))
            assert_mean(filled[name][filled.t == t], mean, square - mean**2)


def test_imputed_paths_and_normal_gaps_are_joint_draws():
    truth, n = Switching(), 2000
    rows = truth.data([3], seed=5, missing=0)
    copies = pd.concat([rows.assign(id=k) for k in range(n)], ignore_index=True)
    (filled,) = truth.model().impute(copies, m=1, latent=True, random_seed=0)
    smoothed = truth.solve(rows)[1]
    for t, k in np.ndindex(3, 3):
        own = smoothed[t, k]
        count = (filled.state[filled.t == 3 + t] == k).sum()
        assert stats.binomtest(int(count), n, own).pvalue > 1e-5

    truth = CrossLagged()
    rows = pd.DataFrame({"t": [0, 1, 3], "x": [0.5, NAN, 2.0], "y": [1.0, NAN, NAN]})
    copies = pd.concat([rows.assign(id=k) for k in range(n)], ignore_index=True)
    (filled,) = truth.model().impute(copies, m=1, random_seed=0)
    _, mean, covariance = truth.given(flat(rows))
    x, y = (filled[name][filled.t == t].to_numpy() for name, t in (("x", 1), ("y", 3)))
    product = (x - mean[2]) * (y - mean[7])
    assert_mean(x, mean[2], covariance[2, 2])
    assert_mean(
        product, covariance[2, 7], covariance[2, 2] * covariance[7, 7] + covariance[2, 7] ** 2
    )


def test_simulated_sequences_have_the_model_s_moments():
    truth, n = CrossLagged(), 4000
    rows = truth.model().simulate(4 * n, steps=4, random_seed=0)
    assert list(rows) == ["id", "t", "x", "y"]
    values = rows.pivot(index="id", columns="t").swaplevel(axis=1).sort_index(axis=1).to_numpy()
    mean, covariance = truth.normal(4)
    scores = (values - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert np.abs(scores.mean(axis=0)).max() < 4.5 / np.sqrt(n)
    assert np.abs(np.cov(scores.T) - np.eye(8)).max() < 4.5 * np.sqrt(2 / n)


def test_censored_times_that_follow_each_other():
    node = bbn.Node(family="weibull", event="seen")
    network = bbn.Network("[y]", continuous={"y": (1, 0.5)}, nodes={"y": node}, lags=[("y", "y")])
    model = bbn.known(
        network,
        {
            "y[start]": {"coefficients": {"Intercept": 0.1}, "shape": 2},
            "y": {"coefficients": {"Intercept": 0.3, "y[t-1]": -0.4}, "shape": 3},
        },
    )
    rows = pd.DataFrame({"y": [0.8, 0.7, 1.1, 0.9], "seen": [0, 0, 1, 0]})

    def after(before):
        return stats.weibull_min(3, scale=np.exp(0.3 - 0.4 * before))

    first, second = (low + 0.005 * (np.arange(1000) + 0.5) for low in (0.8, 0.7))
    both = stats.weibull_min.pdf(first, 2, scale=np.exp(0.1)) * after(first).pdf(second[:, None])
    expected = both.sum(axis=1) @ after(second).pdf(1.1) * 0.005**2 * after(1.1).sf(0.9)
    assert model.log_likelihood(rows).item() == pytest.approx(np.log(expected), abs=0.01)


def test_a_state_space_model_equals_the_multivariate_normal():
    network = bbn.Network(
        "[level][y|level]", continuous=["y"], latent={"level": "continuous"}, lags=[("level",) * 2]
    )
    signal = {"coefficients": {"Intercept": 2, "level": 0.6}, "sigma": 0.9}
    model = bbn.known(
        network, {"level[start]": {}, "level": {"coefficients": {"level[t-1]": 0.8}}, "y": signal}
    )
    y = np.random.default_rng(0).normal(2, 1.5, 60)
    y[[3, 20, 21]], total = NAN, np.tril(0.8 ** np.subtract.outer(range(60), range(60)))
    levels, seen = total @ total.T, ~np.isnan(y)
    covariance = (0.36 * levels + 0.81 * np.eye(60))[np.ix_(seen, seen)]
    expected = stats.multivariate_normal.logpdf(y[seen] - 2, cov=covariance)
    assert model.log_likelihood(pd.DataFrame({"y": y})).item() == pytest.approx(expected, abs=1e-9)
    gain = 0.6 * levels[:, seen] @ np.linalg.inv(covariance)
    found = model.predict(pd.DataFrame({"y": y}), "level")
    np.testing.assert_allclose(found["mean"], gain @ (y[seen] - 2), atol=1e-9)
    np.testing.assert_allclose(
        found["sd"] ** 2, np.diag(levels - 0.6 * gain @ levels[seen]), atol=1e-9
    )


def test_a_latent_level_with_binary_signs_equals_a_fine_forward_pass():
    network = bbn.Network(
        "[level][y|level]",
        nominal={"y": [0, 1]},
        latent={"level": "continuous"},
        lags=[("level",) * 2],
    )
    signal = {"coefficients": {"Intercept": -0.3, "level": 1.2}}
    model = bbn.known(
        network, {"level[start]": {}, "level": {"coefficients": {"level[t-1]": 0.7}}, "y": signal}
    )
    y, points = np.sin(np.arange(600) / 3) > 0.2, np.linspace(-10, 10, 201)
    moves = 0.1 * stats.norm.pdf(points, 0.7 * points[:, None])
    logs = stats.bernoulli.logpmf(y[:, None], expit(1.2 * points - 0.3))
    total, smoothed = forward(0.1 * stats.norm.pdf(points), [moves] * len(y), logs)
    rows = pd.DataFrame({"y": y * 1})
    assert model.log_likelihood(rows).item() == pytest.approx(total, abs=1e-3 * len(y))
    np.testing.assert_allclose(model.predict(rows, "level")["mean"], smoothed @ points, atol=0.01)
    chances = model.predict(rows, "level", above=0.55)["mean"]
    np.testing.assert_allclose(chances, smoothed @ (points > 0.55), atol=0.003)


def test_a_mean_that_explodes_is_refused():
    network = bbn.Network("[y]", continuous={"y": (1, 1)}, nodes={"y": {"family": "lognormal"}})
    rising = {"coefficients": {"y[t-1]": 0.4}, "sigma": 0.5}
    model = bbn.known(network.replace(lags=[("y", "y")]), {"y[start]": {"sigma": 1}, "y": rising})
    assert model.forecast([{"y": 1.0}], "y").draws.item() == pytest.approx(np.exp(0.4 + 0.125))
    with pytest.raises(bbn.ModelError, match="without bound"):
        model.forecast([{"y": 1.0}], "y", 5)
