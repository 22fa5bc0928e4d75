"""Columns' kinds, states and gaps, and files as people save them."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import bayesbn as bbn
from bayesbn.data.encode import learn

NETWORK = bbn.Network(
    "[größe][grade|größe][smoker]", ordinal={"grade": ["low", "mid", "high"]}, group="site"
)
CLEAN = """größe,grade,smoker,site
1.625,low,no,Köln
1.5,high,yes,Köln
,mid,no,Bonn
1234.75,,yes,Bonn
"""
EXPECTED = np.array([[1.625, 0, 0], [1.5, 2, 1], [np.nan, 1, 0], [1234.75, np.nan, 1]])


def column(values, **settings):
    schema, table = learn(bbn.Network("[x]", **settings), pd.DataFrame({"x": values}))
    return schema.variables[0], table


def assert_clean(data, network=NETWORK):
    schema, table = learn(network, data)
    np.testing.assert_array_equal(table.values, EXPECTED)
    assert [schema.groupings[0].labels[code] for code in table.group] == [
        "Köln",
        "Köln",
        "Bonn",
        "Bonn",
    ]
    assert schema.variables[2].states == ("no", "yes")
    return table


def frame():
    header, *rows = (line.split(",") for line in CLEAN.splitlines())
    return pd.DataFrame(rows, columns=header).replace("", None).astype({"größe": float})


@pytest.mark.parametrize(
    ("values", "settings", "family", "states", "codes"),
    [
        (
            ["None", "a", "", "  ", "NA", "NaN", "?"],
            {},
            "nominal",
            ("a", "None"),
            [1, 0] + [None] * 5,
        ),
        (["NA", "", "EU"], {"nominal": {"x": ["EU", "NA"]}}, "nominal", ("EU", "NA"), [1, None, 0]),
        (["No ", "No", "   ", "NO", "yes"], {}, "nominal", ("No", "yes"), [0, 0, None, 0, 1]),
        (["aa", "Aa"], {"nominal": {"x": ["Aa", "aa"]}}, "nominal", ("Aa", "aa"), [1, 0]),
        ([2.0, np.nan, 1.0], {}, "nominal", (1, 2), [1, None, 0]),
        ([1, -1, 0], {"nominal": ["x"]}, "nominal", (-1, 0, 1), [2, 0, 1]),
        (
            ["10", "-2", "2", "-1"],
            {"ordinal": ["x"]},
            "ordinal",
            ("-2", "-1", "2", "10"),
            [3, 0, 2, 1],
        ),
        (["4", "1.0"], {"ordinal": {"x": [1, 2, 3, 4]}}, "ordinal", (1, 2, 3, 4), [3, 0]),
        (["01", "1", "2"], {}, "nominal", ("01", "1", "2"), [0, 1, 2]),
        ([False, False], {}, "nominal", (False, True), [0, 0]),
        (
            [True, False],
            {"nominal": {"x": ["TRUE", "FALSE"]}},
            "nominal",
            ("TRUE", "FALSE"),
            [0, 1],
        ),
        (
            pd.Categorical(["a", None], ["z", "a"], ordered=True),
            {},
            "ordinal",
            ("z", "a"),
            [1, None],
        ),
        (pd.cut([1, 7], [0, 5, 9]), {}, "ordinal", ("(0, 5]", "(5, 9]"), [0, 1]),
        ([0.5, 1, 2], {}, "lognormal", (), [0.5, 1, 2]),
        (list(map(str, range(21))), {}, "negative_binomial", (), list(range(21))),
    ],
)
def test_kind_states_and_codes_of_a_column(values, settings, family, states, codes):
    variable, table = column(values, **settings)
    assert (variable.family.name, variable.states) == (family, states)
    np.testing.assert_array_equal(table.values[:, 0], np.array(codes, float))


def test_missing_markers_are_counted():
    notes = column(["a", "b", "NA", "NA", "?", " "])[1].notes
    assert notes == ("Took as missing: 'NA' (2), '?' (1), blank (1).",)


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        ([1, 2, 3], {}, r"nominal=\['x'\], ordinal=\{'x': \[1, 2, 3\]\}, continuous=\['x'\]"),
        (["low", "mid", "high"], {"ordinal": ["x"]}, "never guessed"),
        (pd.Categorical(["low", "high"]), {"ordinal": ["x"]}, "never guessed"),
        (["AA", "Aa", "aa"], {}, "differ only in letter case"),
        ([1, 1.5], {"nominal": {"x": [1, 2]}}, "'x' holds 1.5 in row 1, but its states are 1, 2"),
        ([5, 5], {"continuous": ["x"]}, "'x' is always 5"),
        ([0.5, np.inf, 2], {}, "'x' holds inf in row 1"),
        (["1.5", "2", "12 kg", "3"], {}, "'x' holds '12 kg' in row 2"),
        ([None, None], {}, "'x' has no values"),
        (pd.date_range("2020", periods=3), {}, "dates"),
        ([[1], [2]], {}, "lists"),
        ([], {}, "no rows"),
    ],
)
def test_bad_column_names_the_value_and_the_way_out(values, settings, message):
    with pytest.raises(bbn.DataError, match=message):
        column(values, **settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda d: d.rename(columns={"smoker": "smokes"}),
            "no column 'smoker'. Did you mean 'smokes'",
        ),
        (lambda d: pd.concat([d, d.grade], axis=1), "2 columns called 'grade'"),
        (lambda d: d.assign(site=["a", None, "b", " "]), "no label in rows 1, 3"),
        (lambda d: d.to_numpy(), "must be a pandas DataFrame"),
    ],
)
def test_bad_table_names_the_cause(change, message):
    with pytest.raises(bbn.DataError, match=message):
        learn(NETWORK, change(frame()))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace("\n", "\r"), "mac_roman"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "cp1252"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"), "utf-8"),
        (CLEAN.replace("1234.75", '"1,234.75"'), "utf-8"),
        ("Survey of 2020, all sites\n,,,\n" + CLEAN, "utf-8"),
        (CLEAN.replace(",", " , ").replace("low", "LOW").replace("grade", "Grade"), "utf-8"),
        (CLEAN.replace("\n", ",\n"), "utf-8"),
        ("".join(f'"note, {i}",{line}\n' for i, line in enumerate(CLEAN.splitlines())), "utf-8"),
        (CLEAN.replace(",,", ",NA,").replace("\n,", "\n?,"), "utf-8"),
        (CLEAN.replace("ö", "o\u0308"), "utf-8"),
    ],
)
def test_text_file_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "d.csv").write_bytes(text.encode(encoding))
    assert_clean(tmp_path / "d.csv")


def test_empty_rows_are_skipped_and_counted(tmp_path):
    (tmp_path / "d.csv").write_text(CLEAN.replace("Köln\n", "Köln\n,,,\n") + "\n", encoding="utf-8")
    assert_clean(tmp_path / "d.csv")
    printed = str(bbn.check(NETWORK, tmp_path / "d.csv"))
    assert "Skipped 2 empty rows" in printed
    assert "Skipped 1 line as empty" in printed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", "1,5"), "line 3, has 5 fields where the header has 4"),
        (CLEAN + "Source: a survey\n", "line 6, has 1 field "),
        (CLEAN.replace("Köln\n,", '"Köln\n,'), "quotes"),
        (CLEAN.replace("mid", "medium"), "'medium' in line 4"),
        (
            "größe;grade;smoker;site\n1.625;low;no;a\n2.500;low;no;a\n900;low;no;a\n",
            "decimals or thousands",
        ),
        ("", "empty"),
    ],
)
def test_ambiguous_text_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "d.csv").write_text(text, encoding="utf-8")
    with pytest.raises(bbn.BayesBNError, match=message):
        learn(NETWORK, tmp_path / "d.csv")


def test_one_column_file_is_not_split_on_a_letter(tmp_path):
    (tmp_path / "d.csv").write_text("smoker\nyes\n\nno smoking\n")
    assert learn(bbn.Network("[smoker]"), tmp_path / "d.csv")[0].variables[0].states == (
        "no smoking",
        "yes",
    )


def test_excel_and_parquet(tmp_path):
    with pd.ExcelWriter(tmp_path / "d.xlsx") as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="notes")
        frame().to_excel(book, sheet_name="data", startrow=2, startcol=1)
    frame().set_index("site").to_parquet(tmp_path / "d.parquet")
    frame().to_csv(tmp_path / "d.csv.gz")
    for name in ("d.xlsx", "d.parquet", "d.csv.gz"):
        assert_clean(tmp_path / name)


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_and_their_order_are_kept(tmp_path, suffix):
    data = (
        frame()
        .assign(grade=[1, 3, 2, np.nan], smoker=[0, 1, 0, 1])
        .rename(columns={"größe": "size"})
    )
    labels = {"grade": {1: "low", 2: "mid", 3: "high"}, "smoker": {0: "no", 1: "yes"}}
    options = {}
    if suffix == "sav":
        data["grade"], labels["grade"][9] = data["grade"].fillna(9), "refused"
        options = {"missing_ranges": {"grade": [9]}}
    getattr(pyreadstat, f"write_{suffix}")(
        data, tmp_path / f"d.{suffix}", variable_value_labels=labels, **options
    )
    network = bbn.Network("[size][grade][smoker]", ordinal=["grade"], group="site")
    assert_clean(tmp_path / f"d.{suffix}", network)
    assert learn(network, tmp_path / f"d.{suffix}")[0].variables[1].states == ("low", "mid", "high")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "dta", "sav", "csv.gz"])
def test_damaged_file_gets_our_error(tmp_path, suffix):
    (tmp_path / f"d.{suffix}").write_bytes(b"\x00\x01 not that format")
    with pytest.raises(bbn.FileError, match="Cannot read"):
        learn(NETWORK, tmp_path / f"d.{suffix}")


def test_one_table_for_each_data_set(tmp_path):
    data = frame().drop(columns="site")
    data[2:].rename(columns=str.upper).to_csv(tmp_path / "b.csv", sep=";", decimal=",")
    assert_clean({"Köln": data[:2], "Bonn": tmp_path / "b.csv"})
    with pytest.raises(bbn.DataError, match="group='site'"):
        learn(NETWORK.replace(group=None), {"a": data})


def test_frequency_column_stands_for_repeated_rows():
    counted = learn(NETWORK.replace(frequency="n"), frame().assign(n=[2, 0, 3, 1]))
    repeated = learn(NETWORK, frame().loc[[0, 0, 2, 2, 2, 3]])
    assert counted[0].variables == repeated[0].variables
    assert counted[0].groupings[0].sizes == repeated[0].groupings[0].sizes
    np.testing.assert_array_equal(counted[1].values, repeated[1].values)
    with pytest.raises(bbn.DataError, match=r"'n' holds 0.5 in row 1"):
        learn(NETWORK.replace(frequency="n"), frame().assign(n=[2, 0.5, 3, 1]))


def test_each_file_keeps_its_own_decimal_mark(tmp_path):
    (tmp_path / "us.csv").write_text("x,y,,\n1.250,a,,\n2.500,b,1,2\n")
    (tmp_path / "de.csv").write_text("x;y\n1,2;a\n1.250;b\n")
    files = {"1.10": tmp_path / "us.csv", "1.1": tmp_path / "de.csv"}
    schema, table = learn(bbn.Network("[x][y]", group="s"), files)
    assert table.values[:, 0].tolist() == [1.25, 2.5, 1.2, 1250]
    assert [schema.groupings[0].labels[code] for code in table.group] == [
        "1.10",
        "1.10",
        "1.1",
        "1.1",
    ]


def test_another_column_does_not_turn_decimals_into_thousands(tmp_path):
    (tmp_path / "d.tsv").write_text("x\tsymptoms\n1.234\t1,3\n2.500\t2\n3.125\t1\n")
    with pytest.raises(bbn.DataError, match="decimals or thousands"):
        learn(bbn.Network("[x]"), tmp_path / "d.tsv")


@pytest.mark.parametrize("cells", ["(1.5);(2.25)", "1.5-;2.25-", "(1,5);(2,25)"])
def test_an_accountants_negative_is_a_number_but_a_grade_is_not(cells, tmp_path):
    first, second = cells.split(";")
    (tmp_path / "d.csv").write_text(f"x;grade\n{first};1-\n{second};2-\n4;3-\n7;1\n")
    schema, table = learn(bbn.Network("[x][grade]"), tmp_path / "d.csv")
    assert table.values[:, 0].tolist() == [-1.5, -2.25, 4, 7]
    assert set(schema.variables[1].states) >= {"1-", "2-", "3-"}


def test_joining_data_sets_keeps_each_columns_kind(tmp_path):
    def ordered(*levels):
        return pd.Categorical(levels[:2], levels, ordered=True)

    network = bbn.Network("[o][flag]", group="s")
    first = pd.DataFrame({"o": ordered("lo", "mid"), "flag": [True, False]}, [[0, 0], [1, 2]])
    second = pd.DataFrame({"o": ordered("lo", "mid", "hi"), "flag": ["0", "1"]})
    schema, table = learn(network, {"NA": first, "EU": second})
    assert [v.states for v in schema.variables] == [("lo", "mid", "hi"), (False, True)]
    assert (schema.variables[0].family.name, table.values[:, 1].tolist()) == (
        "ordinal",
        [1, 0, 0, 1],
    )
    refusals = {
        "disagree on the levels": second.assign(o=ordered("mid", "lo")),
        "several groups": second.assign(s=["p", "q"]),
        "Data set 'b': .* have 'flags'": second.rename(columns={"flag": "flags"}),
    }
    for message, table in refusals.items():
        with pytest.raises(bbn.DataError, match=message):
            learn(network, {"a": first, "b": table})


def test_label_for_a_refusal_does_not_make_a_measurement_nominal(tmp_path):
    labels = {"variable_value_labels": {"x": {-9: "refused"}}}
    pyreadstat.write_dta(pd.DataFrame({"x": [21.5, 30.1, 25.0]}), tmp_path / "d.dta", **labels)
    assert learn(bbn.Network("[x]"), tmp_path / "d.dta")[0].variables[0].family.name == "gaussian"
    pyreadstat.write_dta(pd.DataFrame({"x": [21.5, 30.1, 25, -9]}), tmp_path / "d.dta", **labels)
    with pytest.raises(bbn.DataError, match="'refused' in row 4"):
        learn(bbn.Network("[x]"), tmp_path / "d.dta")


def test_rows_that_resemble_the_header_or_are_empty_stay(tmp_path):
    (tmp_path / "d.csv").write_text("A,B\nA,B\nA,A\nB,B\n")
    assert len(learn(bbn.Network("[A][B]"), tmp_path / "d.csv")[1]) == 3
    schema, table = learn(NETWORK, frame().reindex(range(5)))
    assert (len(table), schema.groupings[0].sizes) == (5, (2, 2))


def test_text_that_spells_numbers():
    assert column(["250.1", "401.9", "272.4"])[0].family.name == "nominal"
    assert column(["250.1", "401.9", "272.4", "?"])[0].family.name == "gaussian"
    with pytest.raises(bbn.DataError, match="differ only in spelling"):
        column(["1.1", "1.10", "1.2"])


@pytest.mark.parametrize(("word", "n"), [("Total:", 3), ("Summe", 30), ("", 30)])
def test_a_row_of_totals_is_not_taken_for_data(tmp_path, word, n):
    weights = np.random.default_rng(0).normal(70, 5, n).round(1)
    lines = ["id,weight", *(f"p{i},{w}" for i, w in enumerate(weights))]
    (path := tmp_path / "d.csv").write_text(
        "\n".join(
            [*lines, ",", f"{word},{weights.sum():.0f}" if n > 3 else f"{word},{weights.sum()}"]
        )
    )
    network = bbn.Network("[weight]")
    with pytest.raises(bbn.DataError, match=f"'weight' in line {n + 3} is the sum"):
        bbn.check(network, path)
    with pytest.raises(bbn.DataError, match="is the sum"):
        bbn.check(
            network.replace(group="site"), {"u": path, "v": pd.DataFrame({"weight": weights})}
        )


def test_totals_of_counts_are_refused_but_chance_sums_are_data():
    counts = pd.DataFrame({"x": ["no", "yes", "Total"], "n": [30, 10, 40]})
    network = bbn.Network("[x]", frequency="n")
    with pytest.raises(bbn.DataError, match="'n' in row 2 is the sum"):
        bbn.check(network, counts)
    assert bbn.check(network, counts.replace("Total", "maybe")).n_rows == 80
    assert len(column([0.5, 1.5, 2.0])[1]) == 3


def test_only_spellings_of_one_state_are_said_to_be_merged():
    assert column(["yes", "no", "Yes", "yes"])[1].notes == (
        "Merged the spellings 'yes', 'Yes' in 'x'.",
    )
