"""Questions averaged over graphs, against fits of every graph that is allowed."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from fixed_draws import flat

import bayesbn as bbn
from bayesbn.learning.layers import exact_arcs, exact_graphs, tabulate

ARCS = list(combinations("zxy", 2))


def confounded(n=120, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    x = rng.normal(z)
    return pd.DataFrame({"z": z, "x": x, "y": rng.normal(0.2 * x + 0.2 * z)})


def test_exact_draws_of_graphs_have_the_exact_arc_probabilities():
    rng = np.random.default_rng(0)
    candidates = np.array([[other for other in range(5) if other != node] for node in range(5)])
    weights = np.where(rng.random((5, 16)) < 0.2, -np.inf, 1.5 * rng.normal(size=(5, 16)))
    weights[:, 0] = 0
    tables = tabulate(candidates, weights)
    graphs, shares = exact_graphs(tables, 20_000, rng), np.zeros((5, 5))
    assert np.isfinite(weights[np.arange(5), graphs]).all()
    for bit in range(4):
        shares[candidates[:, bit], np.arange(5)] = (graphs >> bit & 1).mean(axis=0)
    np.testing.assert_allclose(shares, exact_arcs(tables), atol=4.6 * 0.5 / np.sqrt(20_000))


@pytest.mark.parametrize("method", ["exact", "mcmc"])
def test_an_average_is_the_mixture_of_each_graphs_own_fit(method):
    data = confounded()
    settings = {"tiers": [["z"], ["x"], ["y"]], "required": [("z", "x")], "random_seed": 0}
    found = bbn.arc_probabilities(data, method=method, progressbar=False, **settings)
    # The weights of y's parent sets, from the scores of searches that have no choice.
    scores, effects = [], []
    for chosen in ([], ARCS[1:2], ARCS[2:], ARCS[1:]):
        barred = [arc for arc in ARCS[1:] if arc not in chosen]
        fixed = settings | {"required": [ARCS[0], *chosen], "forbidden": barred}
        learned = bbn.learn_structure(data, progressbar=False, restarts=0, **fixed)
        scores.append(learned.score)
        effects.append(flat(quick_fit(learned.network, data, draws=1000).effect("y", "x", (0, 1))))
    weights = np.exp(scores - np.logaddexp.reduce(scores))
    assert np.sort(weights)[-3] > 0.05
    effect = found.effect("y", "x", (0, 1))
    # Graphs are picked evenly from 2,000 or more, so each share is within 0.05.
    for cut in (-1e-9, 1e-9, 0.2, 0.3):
        expected = weights @ [(own <= cut).mean() for own in effects]
        assert (flat(effect) <= cut).mean() == pytest.approx(expected, abs=0.07)
    assert f"In {(flat(effect) == 0).mean():.0%} of them no path" in repr(effect)
    contrast = found.query("y", do={"x": 1}) - found.query("y", do={"x": 0})
    np.testing.assert_allclose(flat(contrast), flat(effect), atol=1e-9)
    again = pickle.loads(pickle.dumps(found))
    np.testing.assert_array_equal(
        flat(again.query("y", {"z": 1})), flat(found.query("y", {"z": 1}))
    )


@pytest.mark.filterwarnings("ignore::bayesbn.AccuracyWarning")
def test_gaps_groups_and_subgroups():
    rng, data = np.random.default_rng(1), confounded(200)
    data = data.assign(site=np.arange(200) % 2, x=data.x > 0, z=data.z.mask(rng.random(200) < 0.1))
    data["y"] += (1 + 2 * data.site) * data.x
    settings = {"group": "site", "imputations": 2, "random_seed": 0, "progressbar": False}
    found = bbn.arc_probabilities(data, tiers=[["z"], ["x"], ["y"]], **settings)
    effect = found.effect("y", "x", by="site").summary()
    np.testing.assert_array_less(abs(effect["mean"] - [1.3, 3.3]), 4 * effect["sd"])
    assert found.effect("y", "x", by="z").draws.shape == (1, 4000, 4)
    assert found.query("x", {"y": 3}, group=bbn.NEW_GROUP)[True].draws.mean() > 0.5
    with pytest.raises(bbn.ModelError, match="In 100% of the graphs, 'x' follows from"):
        found.effect("y", "z", by="x")


def test_a_learned_network_says_that_its_fit_takes_the_graph_as_known(tmp_path):
    data = confounded()
    network = bbn.learn_structure(data, required=ARCS, progressbar=False).network
    network.to_toml(tmp_path / "model.toml")
    quick_fit(bbn.Network.from_toml(tmp_path / "model.toml"), data, draws=1000).save(
        tmp_path / "fit.nc"
    )
    fit, drawn = bbn.load(tmp_path / "fit.nc"), network.replace(learned=False)
    for shown in (fit, fit.effect("y", "x"), fit.query("y", do={"x": 1})):
        assert "take it as known" in repr(shown)
        assert "arc_probabilities" in shown._repr_html_()
    assert drawn == network
    assert "as known" not in repr(quick_fit(drawn, data).effect("y", "x"))


def test_a_treatment_that_describes_a_site_is_averaged_over_graphs():
    rng, site = np.random.default_rng(0), np.arange(400) % 40
    size = rng.normal(size=40)[site]
    data = confounded(400).assign(site=site, size=size)
    data["y"] += size
    tiers = [["z", "size"], ["x"], ["y"]]
    found = bbn.arc_probabilities(data, group="site", tiers=tiers, random_seed=0, progressbar=False)
    # The standard error of that slope is about 0.06.
    assert found.effect("y", "size", (0, 1)).draws.mean() == pytest.approx(1, abs=0.25)
    new = [found.query("y", do={"size": own}, group=bbn.NEW_GROUP) for own in (0, 1)]
    assert (new[1] - new[0]).draws.mean() == pytest.approx(1, abs=0.25)
