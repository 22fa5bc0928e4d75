"""Cells that would be misread in silence, beside the clean ones that they resemble."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

import bayesbn as bbn
from bayesbn.data.encode import encode, learn
from bayesbn.data.identifiers import find_identifiers
from bayesbn.data.schema import Schema
from bayesbn.data.sheet import Sheet

RAIN = np.random.default_rng(0).normal(20, 5, 60).round(1).tolist()
YES_NO = ["yes", "no"] * 30


@pytest.fixture(params=["frame", ",", ";"])
def read(request, tmp_path):
    """Read a column ``x`` from a DataFrame and from text files. Give its variable and values."""

    def read(cells, **settings):
        data = pd.DataFrame({"x": cells, "y": np.resize(["u", "v"], len(cells))})
        if request.param != "frame":
            data.to_csv(tmp_path / "d.csv", sep=request.param, index=False)
            data = tmp_path / "d.csv"
        schema, table = learn(bbn.Network("[x][y]", **settings), data)
        return schema.variables[0], table.values[:, 0]

    return read


def read_text(tmp_path, text, graph="[x][y]", encoding="utf-8", **settings):
    (tmp_path / "d.csv").write_bytes(text.encode(encoding))
    return learn(bbn.Network(graph, **settings), tmp_path / "d.csv")


def decoded(schema, table):
    return (
        schema.to_frame(table).astype(object).where(lambda d: d.notna(), None).to_numpy().tolist()
    )


@pytest.mark.parametrize(
    ("state", "encoding"),
    [(s, "utf-8") for s in ("≥65", "µg", "½", "→", "€", "흡연", "ж", "🙂")]
    + [
        ("≥65", "utf-16"),
        ("≥65", "utf-8-sig"),
        ("€ à", "cp1252"),
        ("À", "cp1252"),
        ("sí", "cp1252"),
    ],
)
def test_symbols_survive_in_tables_and_model_files(tmp_path, state, encoding):
    schema, _ = read_text(tmp_path, f"x,y\n{state},u\n<65,v\n", encoding=encoding)
    assert set(schema.variables[0].states) == {state, "<65"}
    (tmp_path / "m.toml").write_bytes(f'graph = "[{state}]"\n'.encode(encoding))
    assert bbn.Network.from_toml(tmp_path / "m.toml").names == (state,)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        *((RAIN, [code]) for code in (-99, -999, 999, 9999, -9999, 999.9, -88, 99)),
        (RAIN, [-99, 999]),
        (RAIN, [998, 999]),
        *((RAIN, [code] * 4) for code in (-999.25, -90, -66, 1e20, -3.4028235e38, 5000)),
        (RAIN, [-99] * 6 + [-66]),
        (RAIN, [-66, -77, -99] * 3),
        (RAIN, [990, 999] * 3),
        *(([*RAIN, stray], [999] * 7) for stray in (215, 650, 1200)),
        ([*range(0, 900, 9), -3.5], [-99] * 4),
        *((list(range(youngest, 80)), [-1, -2, -9] * 4) for youngest in (0, 18)),
        (list(range(18, 91)), [-9] * 4),
        (list(range(0, 200_000, 2500)), [-99]),
        (list(range(1950, 2020)), [9999]),
        (list(range(11)) * 3, [98, 99]),
    ],
)
def test_a_far_code_is_refused_until_it_is_listed_or_called_real(read, values, codes):
    cells, listed = [*codes, *values], sorted(set(codes))
    with pytest.raises(bbn.DataError, match="'x' holds") as refusal:
        read(cells, continuous=["x"])
    assert f"missing={listed}" in str(refusal.value)
    blank = read([None] * len(codes) + values, continuous=["x"])
    for missing in (listed, {"x": listed}, list(map(str, listed))):
        variable, found = read(cells, continuous=["x"], missing=missing)
        assert variable == blank[0]
        np.testing.assert_array_equal(found, blank[1])
    assert read(cells, continuous=["x"], missing={"x": []})[1].tolist() == cells


@pytest.mark.parametrize(
    "values",
    [
        [*range(60, 140), 99, 99],
        [*range(18, 92), 99],
        [*range(-150, 50, 7), -99],
        [96.5, 96.8, 97, 98, 99, 99],
        [*range(30), -1, -1, -1],
        [*RAIN, 1000],
        [199, 299, 349.5, 499, 999],
        [0.99, 1.99, 2.99, 9.99] * 20,
        [4.99, 9.99, 14.99, 19.99, 24.99] * 20 + [99.99] * 5,
        [12.5, 14, 15.2, 77],
        [*RAIN, 99, 120, 180.5],
        [*np.arange(100, 110, 0.5), 0, 0, 0],
        [0, 0.5, 1, 2, 100] * 9,
    ],
)
def test_a_number_among_its_like_is_data(read, values):
    assert read(values)[1].tolist() == values


def test_codes_in_discrete_columns(read):
    cells = [1, 2, 3, -99] * 5
    with pytest.raises(bbn.DataError, match=r"missing=\[-99\]"):
        read(cells, ordinal=["x"])
    assert read(cells, ordinal=["x"], missing=-99)[0].states == (1, 2, 3)
    assert read(cells, nominal=["x"])[0].states == (-99, 1, 2, 3)
    assert read(cells, nominal={"x": [1, 2, 3, -99]}, missing=[-99])[1][3] == 3
    assert read([*YES_NO, "Refused"], missing=["refused"])[0].states == ("no", "yes")
    assert read(pd.Categorical(cells), nominal=["x"], missing=[-99])[0].states == (1, 2, 3)


def test_the_missing_setting_is_kept_and_checked(tmp_path):
    network = bbn.Network("[x][y]", missing={"x": [-99.0, "n.d."], "y": []})
    network.to_toml(tmp_path / "m.toml")
    assert bbn.Network.from_toml(tmp_path / "m.toml").missing == {"x": (-99, "n.d."), "y": ()}
    assert network.replace(interactions=2).missing == network.missing
    assert network.replace(graph="[y]").missing == {"y": ()}
    with pytest.raises(bbn.ModelError, match="missing names 'z'"):
        network.replace(missing={"z": [1]})
    with pytest.raises(bbn.ModelError, match="numbers or text"):
        network.replace(missing=[[1]])


def test_a_saved_fit_applies_its_codes_to_new_rows_and_refuses_others(tmp_path):
    data = pd.DataFrame({"x": [-99, *RAIN[1:]], "y": YES_NO})
    network = bbn.Network("[y][x|y]", missing=[-99])
    bbn.fit(network, data, draws=400, random_seed=0, progressbar=False).save(tmp_path / "f.nc")
    fit = bbn.load(tmp_path / "f.nc")
    blank = data.replace(-99, np.nan)
    pd.testing.assert_frame_equal(fit.predict(data, "y"), fit.predict(blank, "y"))
    np.testing.assert_array_equal(fit.log_likelihood(data), fit.log_likelihood(blank))
    assert (
        fit.impute(data, m=1, random_seed=0)[0].x[0]
        == fit.impute(blank, m=1, random_seed=0)[0].x[0]
    )
    with pytest.raises(bbn.DataError, match=r"999 in row 0.*fitted values.*missing=\[-99, 999\]"):
        fit.predict(pd.DataFrame({"x": [999]}), "y")


@pytest.mark.parametrize(
    "word",
    ["null", "Null", "#NULL!", "#DIV/0!", "#NAME?", "#SPILL!", "#WERT!", "#¡VALOR!", "Err:502"],
)
def test_words_for_missing(read, word):
    variable, values = read([word, *YES_NO])
    assert (variable.states, np.isnan(values).sum()) == (("no", "yes"), 1)
    np.testing.assert_array_equal(read([word, *RAIN])[1], [np.nan, *RAIN])
    assert read([word, *YES_NO], nominal={"x": [word, "no", "yes"]})[1][0] == 0


@pytest.mark.parametrize("mark", ["*", "-", "--", "—", "...", "??", "_", "/", "=", "`", "+"])
@pytest.mark.parametrize(
    "others", [YES_NO, ["1", "2"] * 9, RAIN], ids=["words", "codes", "numbers"]
)
def test_a_bare_mark_is_no_state(read, mark, others):
    with pytest.raises(bbn.DataError, match="'x' holds") as refusal:
        read([*others, mark, mark])
    assert repr(mark) in str(refusal.value)
    assert np.isnan(read([*others, mark, mark], missing=[mark])[1]).sum() == 2


@pytest.mark.parametrize(
    ("meant", "typo"),
    [
        *(("yes", typo) for typo in ("yse", "ye", "yess", "yrs", "tes", "yas", "yes.", "es")),
        *(("no", typo) for typo in ("on", "noo", "n0", "mo")),
        *(("Female", typo) for typo in ("Femal", "Fmeale", "femsle", "eFmale", "Femaale", "emale")),
        ("CONTROL", "CONTORL"),
        ("MALE", "MAEL"),
        ("LOW", "LWO"),
        ("high", "igh"),
        ("New York", "New ork"),
        ("employee", "employwe"),
        ("smoker", "smokers"),
        ("weiblich", "weiblch"),
        ("non-smoker", "non smoker"),
        ("group A", "gruop A"),
    ],
)
def test_a_slip_of_the_keys_names_both_spellings(read, meant, typo):
    cells = [meant, "else"] * 20 + [typo] + [meant]
    with pytest.raises(bbn.DataError, match=f"{typo!r} in .* 4[02], .* typo of {meant!r}"):
        read(cells, nominal=["x"])
    assert read(cells, nominal={"x": [meant, "else", typo]})[1][40] == 2


@pytest.mark.parametrize(
    "states",
    [
        *(["yes", "no", "unsure"], ["male", "else", "female"], ["mother", "father", "other"]),
        *(
            ["stage I", "stage II", "stage III"],
            ["group A", "group B", "group S"],
            ["A", "B", "AB"],
        ),
        *(["type 1", "type 2", "type 3"], ["Iran", "Oman", "Iraq"], ["cat", "dog", "rat"]),
        *(["typical", "none", "atypical"], ["AB+", "O+", "AB-"], ["ACT", "GGT", "CAT"]),
        *(
            ["+", "-"],
            ["-", "+", "++"],
            ["+", "-", "unclear"],
            ["none", "*", "**"],
            ["<", "=", ">"],
        ),
        *(["5 mg", "10 mg", "2.5 mg"], ["10%", "20%", "50%"], ["1-5", "6-10", "11-15"]),
        *(["1.2.3", "1.2.10", "1.3.10"], ["1:16", "1:32", "1:40"], ["May", "June", "July"]),
        ["#1", "#2", "#yes"],
        *(["Ireland", "UK", "Iceland"], ["employee", "retired", "employer"], ["Mrs", "Mr", "Ms"]),
        *(["house", "flat", "horse"], ["abduction", "none", "adduction"], ["Jun", "Jul", "Jan"]),
        *(["ethanol", "water", "methanol"], ["IgG", "IgM", "IgA"], ["PER", "CAN", "POR"]),
        *(["neg", "trace", "+"], ["07/08", "08/09", "09/10"], ["6/6", "6/9", "6/12"]),
        [f"Marketing {year}" for year in (2020, 2021, 2022)],
        [f"{dose} mg" for dose in (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)],
        [f"{age}-{age + 4} years" for age in range(0, 110, 5)],
        [f"site {i}" for i in range(30)],
        [f"{i}{c}" for i in range(1, 16) for c in "AB"],
    ],
    ids=lambda states: states[-1],
)
def test_ordinary_states_are_read_though_one_is_rare(read, states):
    common = states[:-1] * 20
    for cells in ([states[-1], *common], [*common, states[-1]]):
        assert set(read(cells)[0].states) == set(states)


DAYS = pd.date_range("2024-01-20 09:30", periods=40, freq="61h")
STYLES = "%F|%d/%m/%Y|%m/%d/%y|%d.%m.%Y|%d.%m.%y|%d-%b-%y|%d%b%Y|%B %d, %Y|%a, %d %b %Y|%Y/%m/%d"
STYLES += "|%F %T|%FT%T+01:00|%m/%d/%Y %I:%M %p|%Y%m%d|%H:%M|%Y年%m月%d日|%d. März %Y|%c"
STYLES += "|%Y/%m/%d %I:%M:%S %p GMT+1|%a %b %d %Y %T GMT+0100 (CET)|%d/%m|%d.%m.|%d %m %Y|%Y_%m_%d"
STYLES += "|%F %H.%M|%d/%m/%Y %Hh%M|%Y%m%d%H%M%S|%Y%m%d_%H%M"


@pytest.mark.parametrize("style", [*STYLES.split("|"), None])
def test_dates_are_not_states_unless_declared(read, style):
    cells = list(DAYS.date if style is None else DAYS.strftime(style))
    with pytest.raises(bbn.DataError, match="'x' holds dates"):
        read(cells)
    assert len(read(cells, nominal=["x"])[0].states) == len(set(cells))


def test_dates_in_typed_files(tmp_path):
    data = pd.DataFrame({"x": [datetime.date(2024, 1, 1), datetime.date(2024, 5, 2)] * 3})
    pyreadstat.write_sav(data, tmp_path / "d.sav")
    pyreadstat.write_dta(data, tmp_path / "d.dta")
    data.to_excel(tmp_path / "d.xlsx", index=False)
    data.to_parquet(tmp_path / "d.parquet")
    for source in (*tmp_path.iterdir(), DAYS.to_period("M").to_frame(name="x", index=False)):
        with pytest.raises(bbn.DataError, match="'x' holds dates"):
            learn(bbn.Network("[x]"), source)


@pytest.mark.parametrize(
    "style",
    ["{}%", "{} %", "${}", "{} €", "EUR {}", "{}kg", "{} mg/dL", "{} °C", "{} kg/m2", "£1,2{}"],
)
def test_measurements_with_a_unit_are_not_states(read, style):
    with pytest.raises(bbn.DataError, match="'x' holds measurements with a unit") as refusal:
        read([style.format(value) for value in RAIN])
    assert style.format(RAIN[0]) in str(refusal.value)


@pytest.mark.parametrize(
    "answers",
    [
        *(["1", "2", "3", "1,2", "2,3"], ["1", "2", "1,2,4", "1,4"], ["1", "2", "5", "2,1", "1,5"]),
        *(["0", "1", "2", "0,1", "1,2", "0,2"], ["1", "2", "3", "2,1", "1,4"]),
        *(["1", "2", "3", "1,2", "1,3", other] for other in ("2,7", "1,99")),
        ["01", "02", "01,02"],
    ],
)
def test_lists_of_codes_are_not_decimals(tmp_path, answers):
    text = "x;y\n" + "".join(f"{answer};u\n" for answer in answers * 4)
    with pytest.raises(bbn.DataError, match=r"'x' holds cells such as .* lists of codes"):
        read_text(tmp_path, text)
    assert [row[0] for row in decoded(*read_text(tmp_path, text, nominal=["x"]))] == answers * 4
    network = bbn.Network("[x]", nominal=["x"], group="g")
    schema, _ = learn(network, dict.fromkeys("ab", tmp_path / "d.csv"))
    assert set(schema.variables[0].states) == set(answers)


@pytest.mark.parametrize(
    "values",
    [RAIN, [1, 1.5, 2, 2.5, 3, 4, 4.5, 5], [1, 1.25, 2, 0.5], [1, 2, 1.1, 1.2], [0, 0.1, 1, 10]],
)
def test_decimal_commas_are_still_numbers(tmp_path, values):
    text = "x;y\n" + "".join(f"{value:g};u\n".replace(".", ",") for value in values)
    assert read_text(tmp_path, text)[1].values[:, 0].tolist() == values


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize(("closes", "n"), [(31, 60), (50, 60), (None, 60), (None, 20_000)])
def test_a_stray_quote_is_named_by_its_line(tmp_path, delimiter, column, closes, n):
    rows = [[YES_NO[i % 2], f"{i % 7}.5", f"remark {i}"] for i in range(n)]
    rows[30][column] = '"old joint'
    if closes:
        rows[closes][column] = 'bore 5"'
    text = "\n".join(delimiter.join(row) for row in [["x", "y", "note"], *rows])
    with pytest.raises(bbn.FileError, match="line 32, opens a quote"):
        read_text(tmp_path, text)


@pytest.mark.parametrize("order", [["x", "y", "note"], ["note", "x", "y"], ["x", "note"]])
@pytest.mark.parametrize(
    "note",
    ["two\nlines", "a, b, c\nd, e, f\ng, h, i", 'wet,\ncold, dark\n\nsaid "no"', "a, b\nc, d"],
)
def test_proper_notes_and_inch_marks_are_read(tmp_path, order, note):
    data = pd.DataFrame({"x": YES_NO, "y": "u", "note": ["ok", "INCH", note] * 20})
    text = data[order].to_csv(index=False).replace("INCH", '5" pipe')
    assert [row[0] for row in decoded(*read_text(tmp_path, text, "[x]"))] == YES_NO


@pytest.mark.parametrize(
    ("lines", "at"),
    [
        (["Do you smoke?,How often?", '"{""id"":1}","{""id"":2}"'], 0),
        (["Smoker,Frequency"], 0),
        ([",Times in a usual week"], 0),
        (["(text),(text)"], 0),
        (["Response,Response"], 0),
        (["string,string"], 0),
        (["Source: a survey,"], 60),
    ],
)
def test_lines_that_describe_the_columns_are_not_rows(tmp_path, lines, at):
    body = [f"{answer},{'often' if i % 3 else 'never'}" for i, answer in enumerate(YES_NO)]
    with pytest.raises(bbn.DataError, match=f"as if line {at + 2} "):
        read_text(tmp_path, "\n".join(["x,y", *body[:at], *lines, *body[at:]]))
    frame = pd.read_csv(tmp_path / "d.csv")
    added = (frame.reset_index(), frame.assign(wave="spring"), frame.assign(wave=1))
    for data, group in (*((f, None) for f in (frame, *added)), ({"a": frame, "b": frame}, "site")):
        with pytest.raises(bbn.DataError, match="as if row"):
            learn(bbn.Network("[x][y]", group=group), data)


@pytest.mark.parametrize("mark", "\u200b\u200c\u200d\u200e\u202a\u2060\u2066\ufeff\xad")
def test_characters_that_show_nothing_mean_nothing(read, mark):
    variable, values = read(["yes", f"{mark}yes", f"y{mark}es", "né", f"né{mark}{mark}", mark])
    assert variable.states == ("né", "yes")
    np.testing.assert_array_equal(values, [1, 1, 1, 0, 0, np.nan])
    assert read([f"{mark}{value}" for value in RAIN])[1].tolist() == RAIN


def test_one_long_rare_answer_at_either_end_is_data():
    answers = ["would rather not say", *YES_NO]
    data = pd.DataFrame({"name": [f"p{i}" for i in range(61)], "x": answers, "y": answers})
    for rows in (data, data[::-1], data[["name", "x"]], data.assign(y=[np.ones(2)] * 61)):
        assert len(learn(bbn.Network("[x]"), rows)[1]) == 61


def test_full_width_letters_and_digits_are_the_ordinary_ones(read):
    assert read([*YES_NO, "\uff59\uff45\uff53"])[0].states == ("no", "yes")
    assert read([*RAIN, "\uff11\uff0e\uff15"])[1][-1] == 1.5


@pytest.mark.parametrize("label", ["-", "Bonn."])
def test_punctuation_makes_no_group(label):
    data = pd.DataFrame({"x": YES_NO, "site": ["Bonn", "Ulm"] * 29 + [label, "Bonne"]})
    network = bbn.Network("[x]", group="site")
    with pytest.raises(bbn.DataError, match=f"'site' holds '{label}' in row 58"):
        learn(network, data)
    assert learn(network, data.drop(58))[0].groupings[0].labels == ("Bonn", "Bonne", "Ulm")


def test_a_joiner_that_shapes_letters_stays(read):
    assert read(["می\u200cروم", "👩\u200d🔬"])[0].states == ("می\u200cروم", "👩\u200d🔬")


def test_two_exports_joined(tmp_path):
    export = '\ufeff"x","y"\n' + "".join(f"{answer},u\n" for answer in YES_NO)
    assert decoded(*read_text(tmp_path, export * 2)) == [[answer, "u"] for answer in YES_NO * 2]
    with pytest.raises(bbn.DataError, match="row 60, which is a copy of the header"):
        learn(bbn.Network("[x][y]"), pd.read_csv(tmp_path / "d.csv").replace('\ufeff"x"', "x"))


@pytest.fixture(params=["sav", "dta"])
def labelled(request, tmp_path):
    def write(codes, labels):
        path = tmp_path / f"d.{request.param}"
        writer = getattr(pyreadstat, f"write_{request.param}")
        writer(
            pd.DataFrame({"x": np.array(codes, float)}), path, variable_value_labels={"x": labels}
        )
        return path

    return write


def test_codes_that_share_a_label_stay_apart(labelled):
    path = labelled([1, 2, 3, 4], {1: "bus", 2: "other", 3: "car", 4: "Other"})
    assert decoded(*learn(bbn.Network("[x]"), path)) == [
        ["bus"],
        ["other (2)"],
        ["car"],
        ["Other (4)"],
    ]
    assert learn(bbn.Network("[x]", missing=[4]), path)[0].variables[0].states == (
        "bus",
        "other (2)",
        "car",
    )


@pytest.mark.parametrize(
    ("scale", "code"),
    [
        (range(11), 98),
        (range(11), -1),
        (range(1, 6), 9),
        (range(1, 10), -2),
        (range(91), 99),
        (range(11), 55),
    ],
)
def test_a_labelled_scale_is_read_as_its_numbers(labelled, scale, code):
    labels = {scale[0]: "gar nicht", scale[-1]: "sehr", code: "entfällt"}
    network = bbn.Network("[x]", continuous=["x"])
    assert learn(network, labelled(scale, labels))[1].values[:, 0].tolist() == list(scale)
    path = labelled([*scale, code], labels)
    with pytest.raises(bbn.DataError, match=rf"{code} \('entfällt'\).*missing=\[{code}\]"):
        learn(network, path)
    for missing in (code, "entfällt"):
        listed = network.replace(missing=[missing])
        np.testing.assert_array_equal(learn(listed, path)[1].values[:, 0], [*scale, np.nan])
        joined = learn(listed.replace(group="g"), {"a": path, "b": path})[1]
        np.testing.assert_array_equal(joined.values[:, 0], [*scale, np.nan] * 2)


@pytest.mark.parametrize(
    ("values", "points"),
    [
        ([0, 1, 2, 10], [0, 10]),
        (range(1, 10), range(1, 10)),
        (range(1, 10), [1, 5, 9]),
        (range(1, 9), range(1, 9)),
        (range(-3, 3), range(-3, 4)),
        ([-1, 0, 1], [-1, 0, 1]),
        (range(-9, 10), [-9, 9]),
        ([*range(30), 100], [0, 50, 100]),
        (range(100), [0, 99]),
        (range(86), [0, 99]),
        (range(-1, 4), [-1, 3]),
        ([0, 1, 12, 52, 365], [0, 1, 12, 52, 365]),
    ],
)
def test_labelled_points_of_a_scale_are_no_codes(labelled, values, points):
    path = labelled(values, {point: f"point {point}" for point in points})
    table = learn(bbn.Network("[x]", continuous=["x"]), path)[1]
    assert table.values[:, 0].tolist() == list(values)


def test_single_precision_levels_are_as_they_were_typed(tmp_path):
    data = pd.DataFrame({"x": np.array([0.1, 0.3, 0.2], np.float32)})
    data.to_stata(tmp_path / "d.dta", write_index=False)
    network = bbn.Network("[x]", ordinal=["x"])
    for source in (tmp_path / "d.dta", data.astype("Float32"), data.astype("float[pyarrow]")):
        assert learn(network, source)[0].variables[0].states == (0.1, 0.2, 0.3)
        both = {"a": source, "b": pd.DataFrame({"x": [0.1]})}
        assert learn(network.replace(group="g"), both)[0].variables[0].states == (0.1, 0.2, 0.3)


MERGED = [["a", "u"], ["a", "v"], ["a", None], ["b", "u"], ["b", "v"], [None, "u"]]


def test_merged_cells_hold_for_all_their_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["A trial"], ["x", "Outcome"], [None, "y"], *MERGED]:
        book.active.append(row)
    for cells in ("A1:B1", "A2:A3", "A4:A6", "A7:A8"):
        book.active.merge_cells(cells)
    book.active["B6"] = "#DIV/0!"
    book.save(tmp_path / "d.xlsx")
    schema, table = learn(bbn.Network("[x][y]"), tmp_path / "d.xlsx")
    assert decoded(schema, table) == MERGED
    assert "'#DIV/0!' (1)" in table.notes[-1]


def test_merged_cells_in_an_open_document(tmp_path):
    def cell(text, rows=1):
        if text is None:
            return "<table:table-cell/>"
        return (
            f'<table:table-cell office:value-type="string" table:number-rows-spanned="{rows}">'
            f"<text:p>{text}</text:p></table:table-cell>"
        )

    covered = "<table:covered-table-cell/>"
    firsts = [cell("x"), cell("a", 3), covered, covered, cell("b", 2), covered, cell(None)]
    seconds = [cell("y"), *(cell(row[1]) for row in MERGED)]
    rows = "".join(
        f"<table:table-row>{a}{b}</table:table-row>" for a, b in zip(firsts, seconds, strict=True)
    )
    spaces = " ".join(
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"'
        for n in ("office", "table", "text")
    )
    with zipfile.ZipFile(tmp_path / "d.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert decoded(*learn(bbn.Network("[x][y]"), tmp_path / "d.ods")) == MERGED


LEVELS = ("low", "mid", "high")


def arrow_column():
    cells = pa.array(pd.Categorical(["high", None, "low"], LEVELS, ordered=True))
    return pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(cells)}, index=[7, 8, 9])


def test_an_ordered_arrow_dictionary_is_an_ordered_categorical(tmp_path):
    data = arrow_column()
    data.to_parquet(tmp_path / "d.parquet")
    for source in (data, tmp_path / "d.parquet", {"a": data}):
        for ordinal in ([], ["x"]):
            group = "g" if isinstance(source, dict) else None
            schema, table = learn(bbn.Network("[x]", ordinal=ordinal, group=group), source)
            assert (schema.variables[0].family.name, schema.variables[0].states) == (
                "ordinal",
                LEVELS,
            )
            np.testing.assert_array_equal(table.values[:, 0], [2, np.nan, 0])


def test_imputing_keeps_an_arrow_dictionary():
    model = bbn.known(
        bbn.Network("[x]", nominal={"x": LEVELS}), {"x": {"table": [1e-9, 1 - 2e-9, 1e-9]}}
    )
    filled = model.impute(data := arrow_column(), m=1)[0]
    assert (filled.x.dtype, filled.x.tolist()) == (data.x.dtype, ["high", "mid", "low"])


@pytest.mark.parametrize("dtype", ["Float32", "float32", "float[pyarrow]"])
def test_imputing_keeps_single_precision(dtype):
    model = bbn.known(bbn.Network("[x]", nominal={"x": [0.1, 0.2]}), {"x": {"table": [0.5, 0.5]}})
    filled = model.impute(
        pd.DataFrame({"x": [0.1] + [None] * 50}).astype(dtype), m=1, random_seed=0
    )[0].x
    assert filled.dtype == dtype
    assert set(filled.to_numpy(np.float32)) == {np.float32(0.1), np.float32(0.2)}


def normal(mean, sd, **settings):
    network = bbn.Network("[x]", continuous=["x"], **settings)
    return bbn.known(network, {"x": {"coefficients": {"Intercept": mean}, "sigma": sd}})


@pytest.mark.parametrize(
    ("dtype", "end"),
    [("UInt8", 0), ("UInt8", 255), ("Int8", -128), ("uint16[pyarrow]", 0), ("UInt64", 0)],
)
def test_imputed_integers_stay_within_their_dtype(dtype, end):
    data = pd.DataFrame({"x": pd.array([end] + [None] * 2000, dtype)})
    filled = normal(end, 5).impute(data, m=1, random_seed=0)[0].x
    assert filled.dtype == dtype
    distance = (filled.astype(float) - end).abs()
    assert distance.max() < 35
    # All that rounds to the end or past it: Phi(0.5 / 5), give or take 4.5 standard errors.
    assert (distance == 0).mean() == pytest.approx(0.54, abs=0.05)


def test_imputing_a_labelled_scale_gives_numbers(labelled):
    path = labelled([0, 3, 10, 98], {0: "none", 10: "worst", 98: "refused"})
    filled = normal(5, 1e-3, missing=[98]).impute(path, m=1)[0].x
    np.testing.assert_allclose(filled, [0, 3, 10, 5], atol=0.01)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_text_with_nul_bytes_is_refused(tmp_path, encoding):
    with pytest.raises(bbn.FileError, match=r"NUL bytes.*UTF-8"):
        read_text(tmp_path, "x,y\n≥65,u\n<65,v\n", encoding=encoding)


def test_new_rows_are_judged_as_the_fitted_ones_were():
    def row(value, fitted):
        schema = learn(bbn.Network("[x]"), pd.DataFrame({"x": fitted}))[0]
        return encode(Schema.from_dict(schema.to_dict()), pd.DataFrame({"x": [value]}), False)

    rng = np.random.default_rng(1)
    stays, costs = np.r_[rng.geometric(0.25, 996), 45, 60, 88, 120], rng.lognormal(3.5, 1, 300)
    assert row(88, stays).values.tolist() == [[88]]
    assert row(-99, costs - 120).values.tolist() == [[-99]]
    for value, fitted in ((-99, costs), (-99, stays), (9999, stays), (99, RAIN)):
        with pytest.raises(bbn.DataError, match=f"holds {value} in row 0"):
            row(value, fitted)


@pytest.mark.parametrize("code", [98, 9, -1])
def test_a_labelled_code_is_no_ordinal_level(labelled, code):
    labels = {1: "a", 2: "b", 3: "c", 4: "d", 5: "e", code: "refused"}
    network, scale = bbn.Network("[x]", ordinal=["x"]), [1, 2, 3, 5] * 4
    assert learn(network, labelled(scale, labels))[0].variables[0].states == tuple("abcde")
    path = labelled([*scale, code], labels)
    with pytest.raises(bbn.DataError, match=rf"{code} \('refused'\)"):
        learn(network, path)
    assert learn(network.replace(missing=[code]), path)[0].variables[0].states == tuple("abcde")
    assert "refused" in learn(network.replace(missing={"x": []}), path)[0].variables[0].states


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (range(1, 6), {1: "strong decline", 2: "decline", 3: "same", 5: "growth"}),
        (range(29), {0: "no missing teeth", 28: "all missing"}),
        ([*range(18, 90), 99], {99: "99 or older"}),
        (range(3), {0: "no response", 1: "partial", 2: "complete"}),
        (range(1, 6), {1: "no", 3: "don't know", 5: "yes"}),
    ],
)
def test_the_wording_of_a_point_does_not_make_it_a_code(labelled, values, labels):
    path = labelled(values, labels)
    table = learn(bbn.Network("[x]", continuous=["x"]), path)[1]
    assert table.values[:, 0].tolist() == list(values)


def test_a_misspelling_may_recur(read):
    with pytest.raises(bbn.DataError, match="typo of 'yes'"):
        read([*YES_NO, "yse", "yse", "yes"])


@pytest.mark.parametrize(
    "cells",
    [
        [f"{tenths / 10}%" for tenths in range(50, 62)] * 10,
        [f"{value}%" for value in RAIN[:8]],
        *(
            [style.format(value) for value in range(40, 100, 2)] * 3
            for style in (
                *("{}F", "{}K", "{} V", "{}d", "SEK {}", "R {}.53", "{}.5 kg/m^2", "{} x10^9/L"),
                *("{} mL/min/1.73m2", "{} degrees Celsius", "{} beats per minute", "{} (kg)"),
            )
        ),
    ],
    ids=lambda cells: cells[0],
)
def test_any_unit_and_few_readings_are_noticed(read, cells):
    with pytest.raises(bbn.DataError, match="measurements with a unit"):
        read(cells)


@pytest.mark.parametrize("style", ["%d.%m.%y", "%d-%m-%y", "%d/%m"])
def test_a_few_padded_dates_are_dates(read, style):
    with pytest.raises(bbn.DataError, match="holds dates"):
        read(list(DAYS[4:8].strftime(style)) * 9)


def test_half_marks_or_lists_outside_a_file_with_semicolons(tmp_path):
    answers = ["1", "2", "3", "4", "5", "1,5", "2,5"] * 3
    text = pd.DataFrame({"x": answers, "y": "u"}).to_csv(index=False)
    with pytest.raises(bbn.DataError, match="lists of codes"):
        read_text(tmp_path, text)
    assert [row[0] for row in decoded(*read_text(tmp_path, text, nominal=["x"]))] == answers


@pytest.mark.parametrize("line", ["Prefer not to say,", "Maybe,Unsure", "Other: vaping,"])
def test_a_rare_answer_is_no_description(tmp_path, line):
    body = ["Yes,Agree", "No,Disagree"] * 40
    for lines in ([line, *body], [*body, line]):
        assert len(read_text(tmp_path, "\n".join(["x,y", *lines]))[1]) == 81


@pytest.mark.parametrize("n", [6, 10, 60])
def test_questions_are_noticed_over_few_rows_and_beside_other_columns(n):
    data = pd.DataFrame({"x": ["Do you smoke?", *YES_NO[:n]], "y": ["Why?", *YES_NO[:n]]})
    for rows in (data, data.assign(weight=[1.5, *RAIN[:n]])):
        with pytest.raises(bbn.DataError, match="as if row 0"):
            learn(bbn.Network("[x][y]"), rows)


def test_counters_that_restart_or_skip_are_ids_and_countries_are_not():
    def is_id(values):
        return bool(find_identifiers(bbn.Network("[v]"), Sheet(pd.DataFrame({"v": values}))))

    rng = np.random.default_rng(0)
    assert is_id(np.r_[1:101, 1:61])
    assert is_id(rng.permutation(np.r_[1:101, 1:101]))
    assert is_id(rng.choice(300, 200, replace=False))
    assert not is_id(np.tile(np.arange(1960, 2020), 2))
    assert not is_id(np.tile(np.arange(1, 32), 3))
    assert not is_id(np.sort(rng.integers(0, 150, 100)))
    countries = np.repeat([f"c{i}" for i in range(30)], [1, 2, 3, 4, 4, 6] * 5)
    assert not is_id(countries)


def test_not_available_with_stops_is_missing_and_not_a_third_state():
    married = pd.Series(np.resize(["yes", "no", "n.a.", "no", "N.A."], 50))
    printed = str(bbn.check(bbn.Network("[married]"), pd.DataFrame({"married": married})))
    assert "no (20), yes (10)\n" in printed
    assert "Missing cells: 20" in printed
