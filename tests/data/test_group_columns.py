"""Grouping columns: nested, crossed, related, on a map and in time."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn
from bayesbn.data.encode import declared_schema, encode, learn
from bayesbn.data.group_columns import find_levels
from bayesbn.data.sheet import Sheet

NAMES = ["sire", "dam", "calf", "twin"]
KINSHIP = pd.DataFrame(
    [[1, 0, 0.5, 0.5], [0, 1.25, 0.4, 0.4], [0.5, 0.4, 1, 1], [0.5, 0.4, 1, 1]], NAMES, NAMES
)
PAIRS = [("Ashe", "Wilkes"), ("Wilkes", "Surry"), ("Surry", "Stokes")]


def rows(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(y=np.random.default_rng(0).normal(size=len(frame)))


def grouping(labels, **settings):
    network = bbn.Network("[y]", continuous=["y"], group={"g": bbn.Group(**settings)})
    return learn(network, rows(g=labels))[0].grouping("g")


def read(group, data, **settings):
    return learn(bbn.Network("[y]", continuous=["y"], group=group, **settings), data)


@pytest.mark.parametrize(
    "form", ["frame", "shuffled", "first column", "header only", "csv", "semicolons", "parquet"]
)
def test_a_covariance_is_matched_by_its_labels(form, tmp_path):
    KINSHIP.to_csv(tmp_path / "csv")
    KINSHIP.to_csv(tmp_path / "semicolons", sep=";", decimal=",")
    KINSHIP.to_parquet(tmp_path / "k.parquet")
    matrix = {
        "frame": KINSHIP,
        "shuffled": KINSHIP.iloc[[2, 0, 3, 1], [1, 3, 0, 2]],
        "first column": KINSHIP.reset_index(),
        "header only": KINSHIP.reset_index(drop=True),
        "parquet": tmp_path / "k.parquet",
    }.get(form, tmp_path / form)
    own = grouping(["Twin", "sire", "dam"], covariance=matrix)
    fitted = ["dam", "sire", "twin"]
    np.testing.assert_allclose(own.covariance, KINSHIP.loc[fitted, fitted])
    np.testing.assert_allclose(own.relations_of(["calf"]), [[0.4, 0.5, 1, 1]])
    with pytest.raises(bbn.DataError, match="nor of its covariance matrix"):
        own.relations_of(["stranger"])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (KINSHIP.to_numpy(), "unlabelled"),
        (pd.DataFrame(KINSHIP.to_numpy()), "unlabelled"),
        (KINSHIP + np.eye(4, k=1) / 10, "not symmetric"),
        (KINSHIP.replace(0, -0.9), "not positive semi-definite"),
        (1 - KINSHIP, "positive semi-definite"),
        (KINSHIP.where(np.tri(4, dtype=bool)), "no finite number in row 'sire', column 'dam'"),
        (KINSHIP.iloc[:2], "must be square"),
        (KINSHIP.add_prefix("X"), "only its columns have 'Xsire'"),
        (KINSHIP.iloc[1:, 1:], "lacks the level 'sire'"),
    ],
)
def test_a_bad_covariance_is_refused(matrix, message):
    with pytest.raises(bbn.BayesBNError, match=message):
        grouping(NAMES, covariance=matrix)


def test_a_file_of_bare_numbers_is_unlabelled(tmp_path):
    KINSHIP.to_csv(tmp_path / "k.csv", header=False, index=False)
    with pytest.raises(bbn.ModelError, match=r"k\.csv: .* unlabelled"):
        grouping(NAMES, covariance=tmp_path / "k.csv")


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_rounding_does_not_make_a_singular_covariance_bad(unit):
    markers = np.random.default_rng(0).normal(size=(80, 20))
    exact, labels = markers @ markers.T / 20, list(range(1, 81))
    assert np.linalg.eigvalsh(exact.round(3))[0] < -1e-3
    found = grouping(labels, covariance=unit * pd.DataFrame(exact.round(3), labels, labels))
    assert np.linalg.eigvalsh(found.covariance / unit)[0] > -1e-12
    np.testing.assert_allclose(found.covariance / unit, exact, atol=2e-3)
    with pytest.raises(bbn.ModelError, match="not positive semi-definite"):
        bbn.Group(covariance=unit * pd.DataFrame(exact - 0.01 * np.eye(80), labels, labels))


@pytest.mark.parametrize(
    "form", ["list", "frame", "adjacency", "lists", "graph", "file", "numbered", "bare", "matrix"]
)
def test_every_form_of_neighbours_gives_one_map(form, tmp_path):
    graph, frame = nx.Graph(PAIRS), pd.DataFrame(PAIRS, columns=["a", "b"])
    frame.to_csv(tmp_path / "file", index=False)
    frame.to_csv(tmp_path / "numbered")
    frame.to_csv(tmp_path / "bare", index=False, header=False)
    nx.to_pandas_adjacency(graph, dtype=bool).to_csv(tmp_path / "matrix")
    neighbours = {
        "list": [*PAIRS, ("WILKES", "Ashe")],
        "frame": frame,
        "adjacency": nx.to_pandas_adjacency(graph),
        "lists": nx.to_dict_of_lists(graph),
        "graph": graph,
    }.get(form, tmp_path / form)
    with pytest.warns(bbn.DataWarning, match="'Dare'.* 'Surry'.* islands"):
        own = grouping(["wilkes", "Ashe", "Dare", "Stokes", "Ashe"], neighbours=neighbours)
    sizes = {"Ashe": 2, "Dare": 1, "Stokes": 1, "Surry": 0, "wilkes": 1}
    assert dict(zip(own.labels, own.sizes, strict=True)) == sizes
    found = {frozenset(own.labels[level].title() for level in pair) for pair in own.pairs}
    assert found == set(map(frozenset, PAIRS))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["Ashe County", "Wilkes", "Surry", "Stokes"], "'Ashe County'.* they have 'Ashe'"),
        (["Ashe", "Wilkes", "Surrey", "Stokes"], "'Surrey'.* they have 'Surry'"),
        (["Ashe", "Wilkes", "Wilkès", "Surry", "Stokes"], "'Wilkès'.* they have 'Wilkes'"),
        ([37009, 37193, 37171], "lack 3 of the 3 areas"),
    ],
)
def test_a_mismatched_label_is_no_island(labels, message):
    with pytest.raises(bbn.DataError, match=message):
        grouping(labels, neighbours=PAIRS)
    assert len(grouping(labels, neighbours=[*PAIRS, *([x] for x in labels)]).pairs) == 3


def test_a_slip_in_the_map_makes_no_new_area():
    with pytest.raises(bbn.DataError, match=r"both 'Ashe\.', with no rows, and 'Ashe'"):
        grouping(["Ashe", "Wilkes", "Surry"], neighbours=[*PAIRS, ("Ashe.", "Surry")])
    assert len(grouping(["r1c12", "r2c1"], neighbours=[("r1c12", "r11c2"), ("r11c2", "r2c1")])) == 3


MONTHS = pd.period_range("2023-11", periods=7, freq="M")[[0, 1, 2, 3, 5, 6]]


@pytest.mark.parametrize(
    "labels",
    [
        [1990, 1995, 2000, 2005, 2015],
        [0.1, 0.2, 0.3, 0.4, 0.6],
        [202311, 202312, 202401, 202402, 202404],
        MONTHS[:5],
        MONTHS.to_timestamp()[:5],
        MONTHS.to_timestamp(how="end").date[:5],
        MONTHS.strftime("%b %Y")[:5],
        MONTHS.strftime("15/%m/%Y")[:5],
        pd.period_range("2020Q3", periods=6, freq="Q").delete(4),
        pd.period_range("2020-12-20", periods=6, freq="W").delete(4),
        pd.date_range("2019", periods=6, freq="YS").delete(4),
        pd.date_range("2024-03-29", periods=6, tz="Europe/Paris").delete(4),
        pd.date_range("2024-10-27", periods=6, freq="h", tz="Europe/Paris").delete(4),
    ],
)
def test_times_count_steps_however_they_are_written(labels):
    own = grouping(labels[::-1], time="ar1")
    np.testing.assert_array_equal(own.times, [0, 1, 2, 3, 5])
    assert [own.find(label) for label in labels] == [0, 1, 2, 3, 4]


def test_a_later_time_is_counted_on():
    own = grouping(MONTHS.to_timestamp()[:5], time="random_walk")
    assert own.labels[0] == "2023-11-01"
    later = [pd.Timestamp("2025-01-01"), "2024-03", MONTHS[5]]
    np.testing.assert_array_equal(own.relations_of(later), [14, 4, 6])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["spring", "summer", "autumn"], "must all be numbers, or all be dates"),
        (["01/02/2024", "01/03/2024"], "either the day or the month"),
        ([3, 3], "only one time"),
        ([202151, 202152, 202201], "write them as 2024-W05"),
        ([20213, 20214, 20221], "write them as 2024Q1"),
        ([2021.11, 2021.12, 2022.01], "write them as 2024-01"),
    ],
)
def test_times_are_not_guessed(labels, message):
    with pytest.raises(bbn.DataError, match=message):
        grouping(labels, time="ar1")


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_durations_count_days(unit):
    own = grouping(pd.to_timedelta([0, 12, 24, 48], "h").as_unit(unit), time="ar1")
    assert own.labels == (0, 0.5, 1, 2)
    np.testing.assert_array_equal(own.relations_of([pd.Timedelta(days=3)]), [6])


@pytest.mark.parametrize("form", ["{}-{:02}", "{}/{:02}", "{}/20{:02}"])
def test_school_years_are_not_months(form):
    years = [form.format(year, year - 1999) for year in (2001, 2002, 2003, 2005, 2014)]
    own = grouping(years[:-1], time="ar1")
    assert str(own.clock) == "1"
    np.testing.assert_array_equal([*own.times, *own.relations_of(years[-1:])], [0, 1, 2, 4, 13])


@pytest.mark.parametrize("labels", [["1.1", "1.10", "1.2"], ["AA", "Aa", "aa"]])
def test_categories_that_differ_only_in_spelling_are_different_groups(labels):
    with pytest.raises(bbn.DataError, match="pandas Categorical"):
        grouping(labels * 3)
    schema, table = read("g", data := rows(g=pd.Categorical(labels * 3)))
    assert schema.grouping("g").sizes == (3, 3, 3)
    np.testing.assert_array_equal(encode(schema, data, True).group, table.group)


def test_categories_keep_their_order_and_usual_spellings_merge():
    labels = pd.Categorical(["west", "west", "West", "east"] * 3, ["west", "West", "east"])
    own = grouping(labels)
    assert (own.labels, own.sizes) == (("west", "east"), (9, 3))


def test_an_absent_node_with_a_slash_is_not_taken_for_a_nested_column():
    with pytest.raises(bbn.DataError, match="declared latent"):
        learn(bbn.Network([("y", "y/height")]), rows(g=list("aabb")))


def test_labels_may_be_tuples():
    assert grouping([(1, 2), (1, 3)] * 6).sizes == (6, 6)


def test_a_node_that_would_be_a_nested_column_too_is_named():
    data = rows(block=list("aabb"), variety=list("xyxy"))
    with pytest.raises(bbn.DataError, match=r"'variety' is a node.*copy"):
        learn(bbn.Network("[variety][y|variety]", group="block/variety"), data)


def pupils():
    index = pd.MultiIndex.from_product([["n", "s"], ["a", "b"], [1, 2, 3], ["q1", "q2"]])
    return rows(**index.to_frame(False, ["town", "school", "pupil", "item"]))


def test_inner_labels_may_repeat():
    data = pupils()
    schema, table = read(["item", "town/school/pupil"], data)
    assert [len(own) for own in schema.groupings] == [2, 2, 4, 12]
    pupil = schema.grouping("pupil")
    assert pupil.labels[-1] == "s/b/3"
    assert {c: list(level) for c, level in pupil.outer.items()} == {
        "town": [0] * 6 + [1] * 6,
        "school": list(np.repeat(range(4), 3)),
    }
    assert schema.to_frame(table)[list(data)].astype(data.dtypes).equals(data)
    np.testing.assert_array_equal(encode(schema, data[::-1], True).group, table.group[::-1])
    assert schema.group_code(3, "pupil", outer=3) == schema.group_code("s/b/3", "pupil") == 11
    with pytest.raises(bbn.DataError, match="Give 'school' too"):
        schema.group_code(3, "pupil")
    new = Sheet(data[:8].assign(pupil=9))
    assert list(find_levels(schema, new, unfitted=["pupil"])["pupil"].level) == [12] * 6 + [13] * 2
    assert [len(own) for own in read(["school", "pupil"], data)[0].groupings] == [2, 3]


def test_nesting_is_found_and_gives_an_absent_outer_column():
    data = pupils().assign(pupil=lambda d: d.school + d.pupil.astype(str))
    schema, table = read(["pupil", "item", "school"], data)
    assert [list(own.outer) for own in schema.groupings] == [["school"], [], []]
    np.testing.assert_array_equal(
        encode(schema, data.drop(columns="school"), True).group, table.group
    )
    with pytest.raises(bbn.DataError, match="no column 'item'"):
        encode(schema, data.drop(columns="item"), True)


def test_a_column_may_have_a_slash_in_its_name():
    data = pupils().assign(**{"town/school": lambda d: d.school + d.town})
    for pooling in ("partial", "none"):
        schema, _ = read("town/school", data, pooling=pooling)
        assert schema.resolved.group == "town/school"
        assert schema.groupings[0].labels == ("an", "as", "bn", "bs")
    assert read("town/school", data, nodes={"y": {"groups": ["town"]}})[0].grouping("town")
    assert declared_schema(schema.network.replace(group="a/b"), [1, 2]).grouping("a/b").labels == (
        1,
        2,
    )


def test_the_keys_of_data_sets_fill_the_column_that_they_lack():
    data = pupils()
    parts = {town: part.drop(columns="town") for town, part in data.groupby("town")}
    (one, rows), (other, same) = (read(["item", "town/school"], own) for own in (data, parts))
    assert one == other
    np.testing.assert_array_equal(rows.group, same.group)


def test_several_columns_can_be_declared_without_data():
    group = {"school/pupil": bbn.Group(), "animal": bbn.Group(covariance=KINSHIP)}
    network = bbn.Network("[y]", continuous=["y"], group=group)
    schema = declared_schema(network, {"school": ["a", "b"], "pupil": {"b/1": 3, "a/1": 2}})
    assert list(schema.grouping("pupil").outer["school"]) == [1, 0]
    assert schema.grouping("animal").covariance.shape == (4, 4)
    with pytest.raises(bbn.ModelError, match="column: labels"):
        declared_schema(network, ["a", "b"])


def test_too_many_combinations_are_refused():
    columns = {f"g{i}": np.arange(200) for i in range(9)}
    with pytest.raises(bbn.LimitError, match="can be combined"):
        read(list(columns), rows(**columns))
