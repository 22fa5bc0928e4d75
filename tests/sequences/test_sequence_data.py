"""Stating lags, and reading long tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from by_hand import CrossLagged
from examples import quick_fit

import bayesbn as bbn
from bayesbn.model.program import Program

SERIES = bbn.Network("[y]", continuous=["y"], sequence="id", time="t", lags=[("y", "y")])


def earlier(network, data):
    """Give the coded value of ``y[t-1]`` in each row of the data."""
    program = Program.read(network, data)
    return program.table.values[program.table.passed, program.schema.node("y[t-1]")]


def test_a_network_keeps_its_lags_in_files_and_copies(tmp_path):
    network = CrossLagged.network.replace(
        nodes={"y[start]": {"priors": {"slopes": "Normal(0, 1)"}}}
    )
    network.to_toml(tmp_path / "model.toml")
    read = bbn.Network.from_toml(tmp_path / "model.toml")
    assert read.lags == network.lags == (("x", "x", 1), ("y", "x", 1), ("y", "y", 2))
    assert pickle.loads(pickle.dumps(network.sliced)).names == network.sliced.names
    assert network.names == ("x", "y")
    assert read.describe().terms.to_dict() == {
        "x": "1 + x[t-1] + y[t-1]",
        "x[start]": "1",
        "y": "1 + x + y[t-2]",
        "y[start]": "1 + x",
    }
    assert read.settings("y[start]").priors.slopes == bbn.Normal(0, 1)
    assert read.settings("y").priors.slopes != bbn.Normal(0, 1)


def test_a_start_regression_loses_the_terms_of_absent_lags():
    node = bbn.Node(add_terms=["x:y[t-1]", "x:y[t-3]"], smooth=["y[t-3]"])
    network = bbn.Network(
        "[x][y|x]", continuous=["x", "y"], lags=[("y", "y"), ("y", "y", 3)], nodes={"y": node}
    )
    terms = network.describe().terms
    assert (terms["y[start]"], terms["y[start+1]"]) == ("1 + x", "1 + x + y[t-1] + x:y[t-1]")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lags": ("y", "y")}, r"must be \(parent, child\)"),
        ({"lags": [("y", "z")]}, "'z', which is not a node"),
        ({"lags": [("x", "y", 0)]}, "belongs in the graph"),
        ({"lags": [("y", "x")], "given": ["x"]}, "cannot be given"),
        ({"sequence": "x"}, "both the sequence column and a node"),
        ({"time": "x"}, r"given=\['x'\]"),
        ({"sequence": "id", "frequency": "n"}, "frequency"),
        ({"lags": [("y", "y")], "nodes": {"y[t-1]": {"pooling": "none"}}}, "no settings"),
        ({"lags": [("y", "y")], "nodes": {"y[start]": {"family": "gamma"}}}, "its node's family"),
        ({"lags": [("x", "y")], "group": "id", "nodes": {"x": {"level": "id"}}}, "no lagged arc"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(bbn.ModelError, match=message):
        bbn.Network("[x][y|x]", **settings)


@pytest.mark.parametrize(
    "times",
    [
        [1, 2, 4, 5],
        [1990, 1992, 1996, 1998],
        [0.1, 0.2, 0.4, 0.5],
        [0.33, 0.67, 1.33, 1.67],
        ["2023Q3", "2023Q4", "2024Q2", "2024Q3"],
        ["2023-12-31", "2024-01-31", "2024-03-31", "2024-04-30"],
        pd.to_datetime(["2024-03-24", "2024-03-31", "2024-04-14", "2024-04-21"]),
        pd.Categorical(["pre", "mid", "end", "late"], ["pre", "mid", "x", "end", "late"], True),
    ],
    ids=lambda times: str(times[0]),
)
def test_times_as_people_write_them(times, tmp_path):
    rows = pd.DataFrame({"id": "a", "t": times, "y": [1.5, 2.5, 3.5, 4.5]}).iloc[[2, 0, 3, 1]]
    np.testing.assert_array_equal(earlier(SERIES, rows), [np.nan, np.nan, 3.5, 1.5])
    if not isinstance(times, pd.Categorical):
        rows.to_csv(tmp_path / "rows.csv", index=False)
        np.testing.assert_array_equal(earlier(SERIES, tmp_path / "rows.csv"), earlier(SERIES, rows))


def test_rows_without_times_or_labels_are_taken_in_order(tmp_path):
    rows = pd.DataFrame({"id": list("abab"), "y": [1.5, 2.5, 3.5, 4.5]})
    in_order = SERIES.replace(time=None)
    np.testing.assert_array_equal(earlier(in_order, rows), [np.nan, np.nan, 1.5, 2.5])
    sites = {"north": rows[:2].assign(id="a"), "south": rows[2:].assign(id="a")}
    np.testing.assert_array_equal(
        earlier(in_order.replace(group="site"), sites), [np.nan, 1.5, np.nan, 3.5]
    )
    series, path = in_order.replace(sequence=None), tmp_path / "series.csv"
    path.write_text("y,note\n1.5,a\n,\n3.5,b\n4.5,c\n")
    np.testing.assert_array_equal(earlier(series, path), [np.nan, 1.5, np.nan, 3.5])
    path.write_text("y\n1.5\n\n3.5\n4.5\n")
    with pytest.raises(bbn.DataError, match="follows line 2 is blank"):
        earlier(series, path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"t": [1, 2, 2, 1, 2, 3]}, r"repeated within a sequence: id 'a', t 2 \(rows 1, 2\)"),
        ({"t": [0, 28, 71, 0, 28, 62]}, "even steps"),
        ({"t": [2001, 2002, 20003, 2001, 2002, 2003]}, "from 2002 to 20003"),
        ({"t": [1, None, 3, 1, 2, 3]}, "time column 't' is empty in row 1"),
        ({"id": ["a", "a", "a", None, "b", "b"]}, "sequence column 'id' is empty in row 3"),
    ],
)
def test_bad_times_are_named(changes, message):
    rows = pd.DataFrame({"id": list("aaabbb"), "t": [1, 2, 3] * 2, "y": np.arange(6) + 0.5})
    with pytest.raises(bbn.DataError, match=message):
        bbn.check(SERIES, rows.assign(**changes))


def test_skipped_times_keep_what_is_known_of_them():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": np.repeat(range(30), 4), "t": np.tile([1, 2, 3, 4], 30)})
    rows = rows.assign(sex=rows.id % 2, dose=rng.normal(size=120), y=rng.normal(size=120))
    network = SERIES.replace(graph="[sex][dose][t][y|sex:dose:t]", given=["sex", "dose", "t"])
    program = Program.read(network.replace(continuous=["y", "t"]), rows.drop(index=5))
    assert program.schema.steady == ("sex",)
    np.testing.assert_array_equal(program.table.values[5, :4], [1, np.nan, 2, np.nan])
    assert [v.name for v in program.schema.variables if v.imputed_from is not None] == ["dose"]
    by_year = Program.read(SERIES.replace(group="t"), rows.drop(index=5))
    np.testing.assert_array_equal(by_year.table.group, np.tile(range(4), 30))


@pytest.mark.parametrize(
    ("lacking", "skipped", "family"),
    [
        ([3, 5, 29, 31], [], "negative_binomial"),
        ([27, 28, 29, 57, 58, 59], [], "negative_binomial"),
        ([3, 4], [], "gamma"),
        ([3], [4], "gamma"),
    ],
    ids=["apart", "dropout", "adjacent", "beside a skipped time"],
)
def test_large_counts_that_are_missing_in_a_run_are_taken_as_amounts(lacking, skipped, family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(60) // 30, "t": np.arange(60) % 30})
    data["y"] = np.append(200, np.ceil(rng.gamma(1.5, 30, 59)))
    data.loc[lacking, "y"] = np.nan
    network, data = SERIES.replace(continuous=[]), data.drop(skipped).sample(frac=1, random_state=0)
    assert Program.read(network, data).schema.variables[0].family.name == family


@pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
@pytest.mark.parametrize(("n", "sd"), [(4, 0.5), (5, 2)])
def test_few_sequences_narrow_the_prior_of_a_start_regression_s_spread(n, sd, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(40) % n, "t": np.arange(40) // n})
    data["y"], network = rng.gamma(2, size=40), SERIES.replace(nodes={"y": {"family": "gamma"}})
    draws = bbn.prior(network, data, draws=4000, random_seed=0).idata["prior"]
    for name, expected in (("y.shape", 2), ("y[start].shape", sd)):
        assert np.log(draws[name]).std() == pytest.approx(expected, rel=4.5 / 8000**0.5)

    quick_fit(network, data).save(tmp_path / "fit.nc")
    read = bbn.load(tmp_path / "fit.nc")
    assert read.network == network
    assert read.schema.declared.priors_used("y[start]")["shape"] == bbn.LogNormal(1.5, sd)
    own = Program.read(network.replace(priors={"shape": "LogNormal(0, 3)"}), data).schema.declared
    assert own.priors_used("y[start]")["shape"] == bbn.LogNormal(0, 3)
    # Other data may have more sequences.
    learned = bbn.learn_structure(data, sequence="id", time="t", progressbar=False).network
    assert not learned.defaults.start_sd
