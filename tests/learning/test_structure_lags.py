"""Searching for arcs from earlier times."""

import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn
from bayesbn.errors import DataError, ModelError

KEYS = {"sequence": "person", "time": "year"}
QUICK = {"random_seed": 1, "progressbar": False}


def panel(n=150, steps=6, own=0.0, echo=0.0, seed=0):
    """Make x follow itself by 0.6, and y the last x and, by ``echo``, itself two steps before."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(2, n, steps + 10)) + own * rng.normal(size=(2, n, 1))
    for t in range(2, steps + 10):
        x[:, t] += 0.6 * x[:, t - 1]
        y[:, t] += 0.6 * x[:, t - 1] + echo * y[:, t - 2]
    keys = {"person": np.repeat(np.arange(n), steps), "year": np.tile(2 * np.arange(steps), n)}
    return pd.DataFrame(keys | {"x": x[:, 10:].ravel(), "y": y[:, 10:].ravel()})


def search(frame, **settings):
    return bbn.learn_structure(frame, **KEYS | QUICK | {"restarts": 2} | settings)


def test_lags_are_found_in_shuffled_rows_and_the_keys_are_no_nodes():
    learned = search(panel(echo=0.5).sample(frac=1, random_state=0), max_lag=2)
    network = learned.network
    assert set(network.lags) == {("x", "x", 1), ("x", "y", 1), ("y", "y", 2)}
    assert (network.names, network.arcs, network.given) == (("x", "y"), (), ())
    assert (network.sequence, network.time) == ("person", "year")
    assert "y[t-2] -> y" in repr(learned)
    assert "Without arcs" not in repr(learned)
    assert all(
        "[t-" in change or "x -> y" in change or "y -> x" in change
        for change in learned.table.change[1:]
    )
    assert bbn.check(network, panel()).n_rows == 900


def test_the_score_is_that_of_least_squares_on_pairs_of_successive_years():
    frame = panel(n=40).sample(frac=0.8, random_state=0)
    pairs = frame.merge(frame.assign(year=frame.year + 2), on=[*KEYS.values()], suffixes=["", "0"])
    learned = search(frame, score="bic", required=[("x[t-1]", "x"), ("x[t-1]", "y")], max_parents=1)
    n, expected = len(pairs), 0.0
    for child in "xy":
        variance = np.polyfit(pairs.x0, pairs[child], 1, full=True)[1][0] / n
        expected -= n / 2 * (np.log(2 * np.pi * variance) + 1) + 1.5 * np.log(n)
    assert learned.score == pytest.approx(expected, abs=1e-4)


def test_gaps_that_follow_the_last_value_leave_the_lags():
    frame, rng = panel(), np.random.default_rng(1)
    frame[["x", "y"]] = np.where(frame[["x", "y"]] > 0, "high", "low")
    for year in range(2, 12, 2):
        was_high = frame.x.shift().eq("high") & frame.year.eq(year)
        frame.loc[was_high & (rng.random(len(frame)) < 0.4), "x"] = None
    assert set(search(frame, imputations=4).network.lags) == {("x", "x", 1), ("x", "y", 1)}


@pytest.mark.parametrize("group", ["person", ["person", "year"]])
def test_people_who_differ_get_no_lag_from_that(group):
    frame = panel(n=300, steps=5, own=1.0)
    assert ("y", "y", 1) in search(frame).network.lags
    network = search(frame, group=group).network
    assert set(network.lags) == {("x", "x", 1), ("x", "y", 1)}
    assert not network.nodes


@pytest.mark.parametrize("group", [None, "person"])
def test_a_column_that_never_changes_has_no_lags_and_no_parents(group):
    frame = panel().assign(sex=lambda own: np.where(own.person % 2, "f", "m"))
    frame["y"] += frame.person % 2
    network = search(frame, group=group).network
    assert network.arcs == (("sex", "y"),)
    assert set(network.lags) == {("x", "x", 1), ("x", "y", 1)}
    assert network.given == (() if group else ("sex",))


def test_constraints_name_lags_and_tiers_bind_one_time_only():
    frame = panel()
    assert ("x", "y", 1) in search(frame, tiers=["y", "x"]).network.lags
    lags = search(frame, forbidden=[("x[t-1]", "y")], required=[("y[t-1]", "x")]).network.lags
    assert ("x", "y", 1) not in lags
    assert ("y", "x", 1) in lags
    assert not search(frame, max_lag=0).network.lags


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"required": [("x", "y[t-1]")]}, ModelError, "points to a given column"),
        ({"required": [("x[t-2]", "y")]}, ModelError, "go back max_lag steps"),
        ({"max_lag": 6}, DataError, "No sequence has 7 steps"),
        ({"max_lag": -1}, ModelError, "max_lag"),
        ({"nodes": {"y": {"same_as": "x"}}}, ModelError, "Tie them in the learned network"),
        ({"group": "person", "interactions": 2}, ModelError, "interactions='discrete' or 1"),
    ],
)
def test_refusals(settings, error, words):
    with pytest.raises(error, match=words):
        search(panel(n=20), **settings)


@pytest.mark.parametrize(("method", "group"), [("exact", "person"), ("mcmc", None)])
def test_arc_probabilities_have_a_row_for_each_earlier_value(method, group):
    found = bbn.arc_probabilities(panel(), method=method, group=group, draws=100, **KEYS | QUICK)
    table = found.probabilities
    assert (list(table.index), list(table)) == (["x", "y", "x[t-1]", "y[t-1]"], ["x", "y"])
    assert table.loc["x[t-1]"].min() > 0.99
    assert set(found.consensus().lags) == {("x", "x", 1), ("x", "y", 1)}
    assert "x[t-1]" in repr(found)


def test_a_lag_directs_arcs_and_counts_in_the_distance():
    plain = bbn.Network("[x][y|x]")
    lagged = plain.replace(lags=[("x", "x")])
    assert bbn.cpdag(lagged).directed == (("x", "y"), ("x[t-1]", "x"))
    assert bbn.cpdag(lagged).nodes == ("x", "y")
    shielded = plain.replace(lags=[("x", "x"), ("x", "y")])
    assert bbn.cpdag(shielded).undirected == (("x", "y"),)
    assert bbn.shd(plain, lagged) == 2
    assert bbn.shd(lagged, plain.replace(lags=[("x", "x", 2)])) == 2


@pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
@pytest.mark.parametrize("lags", [[("x", "x"), ("x", "y")], []])
def test_cross_validation_pairs_with_that_of_a_fixed_graph_by_sequence(lags):
    frame, sampler = panel(n=40).drop([8, 20]), {"draws": 200, "chains": 2, "tune": 100}
    required = [(f"{parent}[t-1]", child) for parent, child in lags]
    settings = {"required": required, "max_parents": len(lags) // 2, "restarts": 0}
    found = bbn.cross_validate_structure(frame, folds=2, **settings | sampler | KEYS | QUICK)
    assert found.elpd_i.dims == ("sequence",)
    assert found.p > 0
    fit = bbn.fit(bbn.Network("[x][y]", lags=lags, **KEYS), frame, **sampler | QUICK)
    if lags:
        expected = bbn.kfold(fit, 2, **QUICK).elpd_i
        # Each score averages 400 draws of a log-likelihood whose sd is about 0.8.
        np.testing.assert_allclose(found.elpd_i, expected, atol=0.7)
    else:
        rows = fit.log_likelihood().mean(["chain", "draw"]).to_numpy()
        expected = pd.Series(rows).groupby(frame.person.to_numpy()).sum()
    assert np.corrcoef(found.elpd_i, expected)[0, 1] > 0.9


def test_an_interaction_with_an_earlier_value_is_selected():
    frame = panel(n=30)
    frame["a"] = np.random.default_rng(1).random(len(frame)) < 0.5
    frame["x"] += 4 * (frame.a != frame.a.shift())
    network = bbn.Network("[a][x|a]", lags=[("a", "x")], **KEYS)
    chosen = bbn.select_interactions(network, frame, draws=100, **QUICK).network
    assert chosen.nodes["x"].interactions == 2
    assert chosen.lags == network.lags
