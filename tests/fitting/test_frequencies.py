"""A frequency table gives the answers of its rows, without writing them out."""

import copy
import itertools
import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn
from bayesbn import limits
from bayesbn.errors import LimitError

GRAPHS = {"chain": "[a][b|a][c|b]", "full": "[a][b|a][c|a:b]"}
SHORT = {"draws": 500, "chains": 2, "random_seed": 1, "progressbar": False, "retry": False}
pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")


def lines(total):
    """Count rows of three nodes in three sites, with gaps and with some rows quite empty."""
    states = ["no", "yes", None]
    table = pd.DataFrame(itertools.product("xyz", *[states] * 3), columns=["site", *"abc"])
    a, b, c = (table[["a", "b", "c"]] == "yes").to_numpy(float).T
    odds = np.exp(a * b - b * c + 0.4 * a * c - 2.5 * table.isna().sum(axis=1).to_numpy())
    return table.assign(n=np.random.default_rng(0).multinomial(total, odds / odds.sum()))


def written_out(table):
    return table.loc[table.index.repeat(table["n"])].drop(columns="n").reset_index(drop=True)


def fit_both(network, table):
    tallied = bbn.fit(network.replace(frequency="n"), table, **SHORT)
    assert len(tallied.tallied) < table["n"].sum()
    return tallied, bbn.fit(network, written_out(table), **SHORT)


@pytest.fixture(scope="module", params=[None, "site"])
def pairs(request):
    return {
        name: fit_both(bbn.Network(graph, group=request.param), lines(6000))
        for name, graph in GRAPHS.items()
    }


def assert_same_scores(ours, theirs):
    assert str(ours) == str(theirs)
    for field in ("elpd", "se", "p", "n_data_points", "elpd_i"):
        np.testing.assert_allclose(ours[field], theirs[field], rtol=1e-7)


@pytest.mark.parametrize("target", [None, "b"])
def test_scores_are_those_of_the_rows(pairs, target):
    tallied, plain = pairs["full"]
    assert_same_scores(tallied.waic(target), plain.waic(target))
    ours, theirs = tallied.loo(target), plain.loo(target)
    for own in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours), ours):
        assert_same_scores(own, theirs)
        for field in ("pareto_k", "p_loo_i", "influence_pareto_k"):
            np.testing.assert_allclose(own[field], theirs[field], atol=1e-7)
    assert az.compare({"a": tallied.loo(target), "b": theirs})["dse"].max() < 1e-6


@pytest.mark.parametrize("criterion", ["loo", "waic"])
def test_comparisons_are_those_of_the_rows(pairs, criterion):
    plain = bbn.compare({name: pair[1] for name, pair in pairs.items()}, criterion)
    for sides in ((0, 0), (0, 1)):
        ours = bbn.compare({n: pairs[n][s] for n, s in zip(pairs, sides, strict=True)}, criterion)
        tables = [own.table.drop(columns="weight") for own in (ours, plain)]
        pd.testing.assert_frame_equal(*tables)
        np.testing.assert_allclose(ours.table["weight"], plain.table["weight"], atol=1e-3)
        pd.testing.assert_frame_equal(ours.pointwise, plain.pointwise)
        pd.testing.assert_frame_equal(ours.by_node, plain.by_node)
        assert ours.verdict == plain.verdict


def test_lines_in_another_order_are_paired():
    table, networks = lines(6000), [bbn.Network(g, frequency="n") for g in GRAPHS.values()]
    fits = [bbn.fit(n, t, **SHORT) for n, t in zip(networks, (table, table[::-1]), strict=True)]
    comparison = bbn.compare(dict(zip(GRAPHS, fits, strict=True)))
    rows = comparison.pointwise.groupby([fits[0].data[c] for c in "abc"], dropna=False)
    assert rows.std().max(axis=None) < 1e-12
    gaps = comparison.pointwise["full"] - comparison.pointwise["chain"]
    assert comparison.table["dse"].max() == pytest.approx(np.sqrt(len(gaps) * gaps.var(ddof=0)))


def test_checks_and_files_are_those_of_the_rows(pairs, tmp_path):
    tallied, plain = pairs["chain"]
    pd.testing.assert_frame_equal(tallied.data, plain.data)
    pd.testing.assert_frame_equal(tallied.check_nodes(), plain.check_nodes())
    pd.testing.assert_frame_equal(tallied.prior_sensitivity(), plain.prior_sensitivity())
    checks = bbn.check(tallied.network, lines(6000)), bbn.check(plain.network, plain.data)
    pd.testing.assert_frame_equal(*(check.nodes for check in checks))
    tallied.save(tmp_path / "fit.nc")
    assert_same_scores(bbn.load(tmp_path / "fit.nc").loo(), plain.loo())


def test_an_influential_row_among_common_ones_is_repaired_alike():
    table = pd.DataFrame({"x": [0.0, 0, 1, 1, 1], "y": [-1.0, 1, 0, 2, 60], "n": [90] * 4 + [1]})
    tallied, plain = fit_both(bbn.Network("[x][y|x]", continuous=["x", "y"]), table)
    ours, theirs = tallied.loo(), plain.loo()
    assert ours.influence_pareto_k[-1] > 1 > 0.7 > ours.pareto_k.max()
    # Each is within the Monte Carlo error of a repair, 0.15, of the truth.
    assert ours.elpd_i[-1] == pytest.approx(theirs.elpd_i[-1].item(), abs=4 * 0.15 * 2**0.5)


def test_given_columns_are_averaged_over_all_the_rows():
    tallied, plain = fit_both(bbn.Network("[a][b|a]", given=["a"]), lines(6000))
    np.testing.assert_allclose(tallied.query("b").draws, plain.query("b").draws, rtol=1e-6)


def test_latent_classes_are_those_of_the_rows():
    tallied, plain = fit_both(bbn.Network("[z][a|z][b|z][c|z]", latent={"z": 2}), lines(6000))
    assert_same_scores(tallied.waic(), plain.waic())


@pytest.mark.parametrize("missing", ["numbers", "most states"])
def test_rows_are_written_out_where_the_sampler_needs_each(missing):
    values = [0.5, 2.5, np.nan] if missing == "numbers" else ["no", "yes", None]
    table = pd.DataFrame({"x": values, "y": ["no", "yes", "yes"], "n": [40, 40, 100]})
    network = bbn.Network("[x][y|x]", frequency="n", continuous=["x"] * (missing == "numbers"))
    assert len(bbn.fit(network, table, **SHORT).tallied) == 180


def test_a_billion_rows_are_never_written_out(tmp_path):
    table = lines(10**9)
    assert table["n"].sum() > limits.TABLE_CELLS
    fits = {
        name: bbn.fit(bbn.Network(graph, group="site", frequency="n"), table, **SHORT)
        for name, graph in GRAPHS.items()
    }
    fits["full"].save(tmp_path / "fit.nc")
    fits["full"].save(tmp_path / "shared.nc", data=False)
    fit = bbn.load(tmp_path / "fit.nc")
    assert "1,000,000,000 rows" in repr(fit)
    assert fit.idata["constant_data"]["row_count"].sum() == fit.loo().n_data_points == 10**9
    comparison = bbn.compare(fits)
    assert comparison.table.loc["full", "weight"] == pytest.approx(1, abs=0.01)
    comparison.report(tmp_path / "report.html")
    assert "1,000,000,000" in (tmp_path / "report.html").read_text()
    with pytest.raises(LimitError, match="one by one"):
        _ = fit.data
