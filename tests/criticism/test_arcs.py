"""Checks of the arcs that a graph leaves out."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from scipy import stats
from scipy.special import expit

import bayesbn as bbn

# At this level a sound model is flagged less than once in 10,000 runs.
STRICT = {"level": 1e-4}


def flagged(fit, **options):
    checks = fit.check_arcs(**STRICT | options)
    return [set(pair) for pair in checks.index[checks["flagged"]]]


def test_a_p_value_is_that_of_the_added_term_of_a_regression():
    rng = np.random.default_rng(0)
    a = rng.random(2000) < 0.5
    b = rng.normal(a)
    data = pd.DataFrame({"a": a, "b": b, "c": rng.normal(b + 0.15 * a)})
    checks = quick_fit(bbn.Network("[a][b|a][c|b]"), data).check_arcs()
    left = [own - np.polyval(np.polyfit(b, own, 1), b) for own in (1.0 * a, data.c)]
    assert list(checks.index) == [("a", "c")]
    expected = stats.norm.isf(stats.pearsonr(*left).pvalue / 2)
    assert stats.norm.isf(checks["p_value"].item() / 4) == pytest.approx(expected, rel=0.06)


def mixed_data(n, arc=0.0, bend=0.0, seed=0):
    rng = np.random.default_rng(seed)
    site = np.arange(n) % 10
    # Sites move a and d together, which is no arc.
    shift = rng.normal(size=10)[site]
    a, b = rng.normal(shift), rng.integers(3, size=n)
    c = rng.random(n) < expit(a - shift + b - 1)
    d = rng.poisson(np.exp(0.5 * c + 0.4 * shift + arc * (b == 1)))
    e = rng.normal(0.3 * d + bend * (a - shift) ** 2)
    data = pd.DataFrame({"a": a, "b": np.array(["p", "q", "r"])[b], "c": c, "d": d, "e": e})
    data["a"], data["b"] = (
        data.a.mask(rng.random(n) < 0.3 * c),
        data.b.mask(rng.random(n) < expit(e - 3)),
    )
    return data.assign(site=site)


@pytest.mark.parametrize(
    ("planted", "expected"),
    [({}, []), ({"arc": 0.6}, [{"b", "d"}]), ({"bend": 0.5}, [{"a", "e"}])],
)
def test_only_a_planted_arc_is_flagged_with_gaps_and_groups(planted, expected):
    network = bbn.Network("[a][b][c|a:b][d|c][e|d]", count=["d"], group="site", random="intercept")
    fit = quick_fit(network, mixed_data(800, **planted))
    assert flagged(fit, draws=8) == expected


def test_the_table_has_each_pair_once_and_says_what_to_do():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(200, 5)), columns=list("abcgh"))
    data["b"] += data.a
    fit = quick_fit(bbn.Network("[a][b][c|a][g][h]", given=["g", "h"]), data)
    checks = fit.check_arcs(**STRICT)
    assert sorted("".join(sorted(pair)) for pair in checks.index) == [
        "ab",
        "ag",
        "ah",
        "bc",
        "bg",
        "bh",
        "cg",
        "ch",
    ]
    assert {"g", "h"}.isdisjoint(checks.index.get_level_values("child"))
    assert checks["flagged"].tolist() == [True] + [False] * 7
    assert "or take both as given" in checks["advice"].iloc[0]
    assert len(fit.check_arcs("g")) == 3
    assert quick_fit(bbn.Network("[a][b|a]"), data).check_arcs().empty
    with pytest.raises(bbn.ModelError, match="level must lie"):
        fit.check_arcs(level=5)


def test_a_parent_that_describes_a_level_is_tested_against_the_levels():
    rng = np.random.default_rng(2)
    site, rich, old = np.repeat(np.arange(60), 10), rng.normal(size=60), rng.normal(size=60)
    y = rng.normal((1.5 * rich + rng.normal(size=60))[site])
    data = pd.DataFrame({"site": site, "rich": rich[site], "old": old[site], "y": y})
    assert flagged(quick_fit(bbn.Network("[rich][old][y]", group="site"), data)) == [{"rich", "y"}]


def test_a_lag_and_a_tie_between_a_latent_nodes_children_are_found():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(2, 5, 120))
    for t in range(1, 5):
        x[t] += 0.5 * x[t - 1]
        y[t] += 0.6 * x[t - 1]
    data = pd.DataFrame({"id": np.tile(range(120), 5), "x": x.ravel(), "y": y.ravel()})
    network = bbn.Network("[x][y]", sequence="id", lags=[("x", "x")])
    assert flagged(quick_fit(network, data))[0] == {"x[t-1]", "y"}
    items = rng.normal(rng.normal(size=(600, 1)), 0.7, (600, 6))
    items[:, :2] += 0.8 * rng.normal(size=(600, 1))
    network = bbn.Network([("f", name) for name in "abcdeg"], latent={"f": "continuous"})
    assert flagged(quick_fit(network, pd.DataFrame(items, columns=list("abcdeg")))) == [{"a", "b"}]


def test_a_dependence_that_cancels_between_a_parents_states_is_found():
    rng = np.random.default_rng(4)
    a, ward = rng.random(1500) < 0.5, rng.integers(4, size=1500)
    effect = np.array([1.2, -1.2, 0, 0])[ward]
    data = pd.DataFrame({"a": a, "ward": np.array(list("pqrs"))[ward]})
    network = bbn.Network("[a][ward][y|ward]")
    for size, expected in ((0, []), (1, [("a", "y")])):
        data["y"] = rng.random(1500) < expit(size * effect * (2 * a - 1))
        checks = quick_fit(network, data).check_arcs(**STRICT)
        assert checks.index[checks["flagged"]].tolist() == expected
