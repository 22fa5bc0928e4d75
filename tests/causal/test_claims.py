"""Adjustment sets and independences, against the algebra of random linear models."""

from itertools import combinations

import numpy as np
import pytest

import bayesbn as bbn


def random_model(seed, n=7):
    """Give a network, its observed nodes, its matrix of slopes and its covariance."""
    rng = np.random.default_rng(seed)
    slopes = np.triu(rng.random((n, n)) < 0.4, 1) * rng.uniform(0.5, 1.5, (n, n))
    names = [f"v{i}" for i in range(n)]
    hidden = rng.choice(n, seed % 3, replace=False)
    arcs = [(names[a], names[b]) for a, b in zip(*slopes.nonzero(), strict=True)]
    network = bbn.Network([*rng.permutation(names), *arcs], latent={names[h]: 2 for h in hidden})
    total = np.linalg.inv(np.eye(n) - slopes)
    covariance = total.T @ np.diag(rng.uniform(0.5, 2, n)) @ total
    return network, sorted(set(range(n)) - set(hidden)), slopes, covariance


def subsets(items):
    return [set(own) for size in range(len(items) + 1) for own in combinations(items, size)]


def regression(covariance, y, xs):
    return np.linalg.solve(covariance[np.ix_(xs, xs)], covariance[xs, y])


@pytest.mark.parametrize("seed", range(30))
def test_adjustment_sets_are_the_least_that_give_the_true_slopes(seed):
    network, seen, slopes, covariance = random_model(seed)
    y, xs = seen[-1], seen[2 : 3 + seed % 2]
    cut = slopes * ~np.isin(np.arange(len(slopes)), xs)
    truth = np.linalg.inv(np.eye(len(slopes)) - cut)[xs, y]
    valid = [
        own
        for own in subsets([v for v in seen if v not in (y, *xs)])
        if np.allclose(regression(covariance, y, [*xs, *own])[: len(xs)], truth, atol=1e-9)
    ]
    least = {frozenset(f"v{v}" for v in own) for own in valid if not any(o < own for o in valid)}
    found = bbn.adjustment_sets(network, [f"v{x}" for x in xs], f"v{y}")
    assert len(found) == len(least)
    assert set(map(frozenset, found)) == least


@pytest.mark.parametrize("seed", range(15))
def test_independences_are_the_partial_correlations_that_can_vanish(seed):
    network, seen, _, covariance = random_model(seed)

    def vanishes(a, b, given):
        return abs(regression(covariance, a, [b, *given])[0]) < 1e-9

    claims = {
        frozenset(int(name[1]) for name in (a, b)): [int(name[1]) for name in given]
        for a, b, given in bbn.independences(network)
    }
    for a, b in combinations(seen, 2):
        others = [v for v in seen if v not in (a, b)]
        given = claims.get(frozenset((a, b)))
        assert (given is not None) == any(vanishes(a, b, own) for own in subsets(others))
        if given is not None:
            assert [own for own in subsets(given) if vanishes(a, b, own)] == [set(given)]


def test_no_set_says_which_path_stays_open():
    network = bbn.Network("[u][x|u][m|x][y|m:u]", latent={"u": 2})
    found = bbn.adjustment_sets(network, "x", "y")
    assert found == []
    assert "x <- u -> y" in repr(found)
    assert bbn.adjustment_sets(network, "x", "m") == [set()]
    assert repr(bbn.independences("[a][b|a][c|b]")) == "a _||_ c | b"


def test_given_columns_may_share_a_cause_and_groups_are_named():
    network = bbn.Network("[x][z][y|x:z]", group="site")
    assert bbn.adjustment_sets(network, "x", "y") == [set()]
    assert "within the levels of site" in repr(bbn.independences(network))
    given = network.replace(given=["x", "z"])
    assert bbn.adjustment_sets(given, "x", "y") == [{"z"}]
    assert bbn.independences(given) == []


def test_lags_bring_in_earlier_values():
    lags = [("x", "x"), ("y", "y"), ("x", "y"), ("y", "x")]
    network = bbn.Network("[x][y]", lags=lags)
    assert {"y[t-1]"} in bbn.adjustment_sets(network, "x[t-1]", "y")
    assert bbn.independences(network) == [("x", "y", ("x[t-1]", "y[t-1]"))]


def test_many_sets_are_cut_short_and_bad_names_refused():
    arcs = [arc for k in range(12) for arc in ((f"a{k}", "x"), (f"a{k}", f"b{k}"), (f"b{k}", "y"))]
    found = bbn.adjustment_sets(arcs, "x", "y", most=20)
    assert len(set(map(frozenset, found))) == 20
    assert "There may be more" in repr(found)
    with pytest.raises(bbn.ModelError, match="Did you mean 'a1'"):
        bbn.adjustment_sets(arcs, "A1", "y")
    with pytest.raises(bbn.ModelError, match="both a treatment and the outcome"):
        bbn.adjustment_sets(arcs, "y", "y")
