"""The command line."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from examples import clinic_network

import bayesbn as bbn
from bayesbn.presentation.cli import main

QUICK = ["--draws", "60", "--chains", "2", "--tune", "80", "--seed", "1", "--quiet"]
pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")


@pytest.fixture
def run(tmp_path, clinic, monkeypatch, capsys):
    """Run a command beside two model files, the data and a fit. Give its output, or its error."""
    monkeypatch.chdir(tmp_path)
    clinic_network().to_toml("partial.toml")
    clinic_network(pooling="complete").to_toml("pooled.toml")
    clinic[1].to_csv("data.csv", index=False)
    clinic[0].save("fit.nc")

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["bayesbn", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    return run


def test_groups_are_named_by_column(run, clinic):
    data = clinic[1].assign(nurse=np.resize(["x=1", "y", "z", "w"], 240), week=np.arange(240) // 30)
    data.assign(beds=data.site.map({"a": 10.5, "b": 31.0, "c": 22.0})).to_csv(
        "data.csv", index=False
    )
    group = {"site/nurse": bbn.Group(), "week": bbn.Group(time="random_walk")}
    network = bbn.Network("[beds][stay]", continuous=["beds"], group=group, random="intercept")
    network.to_toml("several.toml")
    printed = run("check", "several.toml", "data.csv")
    assert "12 groups of nurse (within site; crossed with week): 20 rows each" in printed
    assert "from 0 to 7 in steps of 1" in printed
    assert "Took 'beds' as describing 'site'" in printed
    run("fit", "several.toml", "data.csv", "-o", "several.nc", *QUICK)
    fit, new = bbn.load("several.nc"), bbn.NEW_GROUP
    for words, meant in {
        "--group site=a --group nurse=x=1 stay": {"site": "a", "nurse": "x=1"},
        "--new-group nurse stay --group site=b": {"site": "b", "nurse": new},
        "--group week=3 --new-group stay": {"week": 3, "site": new, "nurse": new},
    }.items():
        printed = run("query", "several.nc", *words.split(), "--seed", "1")
        assert printed.strip() == str(fit.query(["stay"], group=meant, random_seed=1)).strip()
    assert "COLUMN=LABEL" in run("query", "several.nc", "stay", "--group", "a")
    words = ["--new-group", "week", "several.nc", "data.csv", "stay"]
    expected = fit.predict("data.csv", "stay", group={"week": new})
    np.testing.assert_allclose(pd.read_csv(io.StringIO(run("predict", *words))), expected)


def test_check_prints_how_the_data_were_understood(run, clinic):
    printed, data = run("check", "partial.toml", "data.csv"), clinic[1]
    assert "240 rows in 3 groups: a (80), b (80), c (80)" in printed
    assert (
        "none ({}) < mild ({}) < severe ({})".format(
            *data.pain.value_counts()[["none", "mild", "severe"]]
        )
        in printed
    )
    assert f"Missing cells: {data.isna().sum(axis=None)}" in printed
    assert f"Parameters: {len(clinic[0].summary(group_effects=True))}" in printed
    assert "A fit takes about" in printed


def test_fit_saves_what_the_python_interface_gives(run, clinic):
    assert "smoker[yes]" in run("fit", "pooled.toml", "data.csv", "-o", "new.nc", *QUICK)
    settings = {"draws": 60, "chains": 2, "tune": 80, "random_seed": 1, "progressbar": False}
    expected = bbn.fit(clinic_network(pooling="complete"), clinic[1], **settings)
    pd.testing.assert_frame_equal(bbn.load("new.nc").summary(), expected.summary())


def test_compare_ranks_and_reports(run, tmp_path):
    printed = run(
        "compare", "data.csv", "partial.toml", "pooled.toml", "--report", "r.html", *QUICK
    )
    assert "By LOO, '" in printed
    assert "Caution: 'pooled': This fit is not reliable" in printed
    assert "pooled" in (tmp_path / "r.html").read_text(encoding="utf-8")
    options = ["--criterion", "kfold", "--folds", "2", "--target", "pain"]
    assert "By K-fold" in run(
        "compare", "data.csv", "partial.toml", "pooled.toml", *options, *QUICK
    )


def test_query_predict_and_impute(run, clinic):
    fit, data = clinic
    expected = fit.query("pain", {"stay": 7}, {"smoker": "yes"}, "b")
    assert (
        run("query", "fit.nc", "pain", "-e", "stay=7", "--do", "smoker=yes", "--group", "b")
        == f"{expected}\n"
    )
    predicted = pd.read_csv(io.StringIO(run("predict", "fit.nc", "data.csv", "ward")))
    pd.testing.assert_frame_equal(predicted, fit.predict(data, "ward"), check_names=False)
    run("impute", "fit.nc", "data.csv", "-m", "2", "-o", "whole.csv")
    whole = pd.read_csv("whole.csv")
    assert whole.notna().all(axis=None)
    second = whole[whole.pop("imputation") == 2].reset_index(drop=True)
    pd.testing.assert_frame_equal(second.where(data.notna()), data)


def test_parquet_takes_mixed_labels_and_blank_headers(run, tmp_path):
    (tmp_path / "m.toml").write_text('graph = "[n]"\nordinal = {n = [0, 1, "2+"]}')
    (tmp_path / "d.csv").write_text("n,,,id\n0,,,a\n2+,,,b\n,,,c\n")
    run("fit", "m.toml", "d.csv", "-o", "f.nc", *QUICK)
    run("impute", "f.nc", "d.csv", "-m", "1", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")["n"].tolist()[:2] == ["0", "2+"]


def test_learn_writes_a_model_file_that_fit_accepts(run):
    options = ["--group", "site", "--ordinal", "pain=none,mild,severe", "--require", "age->pain"]
    run(
        "learn", "data.csv", *options, "--tier", "age,smoker", "--tier", "stay", "--seed", "1", "-q"
    )
    network = bbn.Network.from_toml("learned.toml")
    assert {("age", "pain"), ("pain", "stay")} <= set(network.arcs)
    assert "Saved" in run("fit", "learned.toml", "data.csv", "-o", "new.nc", *QUICK)
    assert "--force" in run("learn", "data.csv")
    run("learn", "data.csv", "--model", "pooled.toml", "--force", "-q")
    assert set(bbn.Network.from_toml("learned.toml").arcs) >= set(clinic_network().arcs)


def test_counts_and_families_go_from_a_search_to_every_command(run):
    rng = np.random.default_rng(0)
    visits = rng.poisson(np.exp(1 + 0.6 * (age := rng.normal(size=200))))
    data = pd.DataFrame({"age": age, "visits": visits, "cost": visits + rng.standard_t(3, 200)})
    data.assign(visits=data.visits.mask(data.index < 10)).to_csv("d.csv", index=False)
    options = ["--count", "visits", "--family", "cost=student_t", "--tier", "age"]
    run("learn", "d.csv", *options, "--tier", "visits", "--tier", "cost", "--seed", "1", "-q")
    network = bbn.Network.from_toml("learned.toml")
    assert set(network.arcs) == {("age", "visits"), ("visits", "cost")}
    assert list(map(network.family, data)) == ["gaussian", "poisson", "student_t"]
    run("learn", "d.csv", "--model", "learned.toml", "-o", "again.toml", "-q")
    assert bbn.Network.from_toml("again.toml").nodes == network.nodes
    twice = ["--model", "learned.toml", "--family", "cost=gaussian", "-o", "new.toml"]
    assert "given twice" in run("learn", "d.csv", *twice)
    assert "NODE=NAME" in run("learn", "d.csv", "--family", "student_t", "--force")

    run("fit", "learned.toml", "d.csv", "-o", "f.nc", *QUICK)
    fit = bbn.load("f.nc")
    assert run("query", "f.nc", "visits", "-e", "age=1") == f"{fit.query('visits', {'age': 1})}\n"
    assert run("query", "f.nc", "cost", "-e", "visits=3") == f"{fit.query('cost', {'visits': 3})}\n"
    assert "whole numbers" in run("query", "f.nc", "cost", "-e", "visits=2.5")
    predicted = pd.read_csv(io.StringIO(run("predict", "f.nc", "d.csv", "visits")))
    pd.testing.assert_frame_equal(predicted, fit.predict("d.csv", "visits").reset_index(drop=True))
    filled = pd.read_csv(io.StringIO(run("impute", "f.nc", "d.csv", "-m", "1"))).visits
    assert ((filled >= 0) & (filled % 1 == 0)).all()
    assert filled[10:].tolist() == visits[10:].tolist()


def test_learn_takes_missing_codes_and_writes_no_id(run, tmp_path, clinic):
    data = clinic[1][["age", "stay"]].dropna().assign(name=lambda d: [f"Mx {i}x" for i in d.index])
    data.iloc[:5, 0] = -99
    data.to_csv("ids.csv", index=False)
    for option, expected in (("-99", (-99,)), ("age=-99,unknown", {"age": (-99, "unknown")})):
        assert "Left out 'name'" in run("learn", "ids.csv", "--missing", option, "--force", "-q")
        assert bbn.Network.from_toml("learned.toml").missing == expected
        assert "Mx" not in (tmp_path / "learned.toml").read_text()
    assert "every one" in run("learn", "ids.csv", "--missing", "9", "--missing", "age=8", "--force")


@pytest.mark.parametrize("name", ["rain.net", "rain.txt"])
def test_a_network_file_stands_for_a_fit(run, tmp_path, name):
    (tmp_path / name).write_text(
        'net {} node rain { states = ("no" "yes"); } node wet { states = ("no" "yes"); }\n'
        "potential (rain) { data = (0.75 0.25); }\n"
        "potential (wet | rain) { data = ((0.8 0.2) (0.1 0.9)); }\n"
    )
    (tmp_path / "d.csv").write_text("rain,wet\n,yes\nno,no\n")
    assert "0.6" in run("query", name, "rain", "-e", "wet=yes")
    predicted = pd.read_csv(io.StringIO(run("predict", name, "d.csv", "rain")))
    assert predicted["yes"].tolist() == pytest.approx([0.225 / 0.375, 0.025 / 0.625])
    assert pd.read_csv(io.StringIO(run("impute", name, "d.csv", "-m", "1"))).notna().all(axis=None)


def test_ctrl_c_exits_quietly(run, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("bayesbn.learning.structure.search", interrupt)
    assert run("learn", "data.csv", "--column", "age", "-q") == 130
    assert capsys.readouterr().err.strip() == ""


def test_text_stays_text_in_a_spreadsheet_and_reads_back(run, tmp_path):
    (tmp_path / "m.toml").write_text('graph = "[=x][y|=x]"')
    (tmp_path / "d.csv").write_text("=x,y,note\n=1+1,-1.5,@cmd\n-ve,2.5,-3\n,0.25,+\n=1+1,1,\n")
    run("fit", "m.toml", "d.csv", "-o", "f.nc", *QUICK)
    run("impute", "f.nc", "d.csv", "-m", "1", "-o", "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[:3] == ["imputation,'=x,y,note", "1,'=1+1,-1.5,'@cmd", "1,'-ve,2.5,-3"]
    assert run("predict", "f.nc", "out.csv", "=x").startswith("'-ve,'=1+1\n")
    assert "P(y" not in run("query", "f.nc", "y", "-e", "=x==1+1")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check absent.toml data.csv", "Cannot read absent.toml"),
        ("check data.csv data.csv", "not a valid TOML"),
        ("fit partial.toml data.csv -o nowhere/f.nc", "Cannot write"),
        ("fit partial.toml data.csv -o data.csv", "one of the inputs"),
        ("fit partial.toml data.csv -o f.nc --draws 0", "draws must be"),
        ("check partial.toml data.csv --draws 1000000000", "Take fewer draws"),
        ("compare data.csv partial.toml --draws 1000000000", "Model 'partial': A fit of"),
        ("compare data.csv partial.toml --report .", "folder"),
        ("compare data.csv partial.toml --criterion aic", "'loo', 'waic'"),
        ("compare data.csv partial.toml --target pian", "Did you mean 'pain'"),
        ("query fit.nc pain -e age", "NODE=VALUE"),
        ("query fit.nc pain -e site=a", "Use --group"),
        ("compare partial.toml data.csv", "data come first"),
        ("query data.csv pain", "not a fit"),
        ("impute fit.nc -o out.docx", ".csv, .tsv or .parquet"),
    ],
)
def test_bad_input_is_refused_before_sampling(run, monkeypatch, command, message):
    monkeypatch.setattr("bayesbn.fitting.sampling.warm_up", None)
    assert message in run(*command.split())


def test_error_is_one_message_without_a_traceback():
    result = subprocess.run(
        [sys.executable, "-m", "bayesbn", "check", "a", "b"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "Error: Cannot read a: No such file or directory.\n"


@pytest.mark.filterwarnings("ignore::bayesbn.AccuracyWarning")
def test_effect(run, clinic, tmp_path):
    fit, among = clinic[0], {"age": (40, 60), "site": "a"}
    printed = run(
        "effect", "fit.nc", "stay", "smoker", "--among", "age=40..60", "--among", "site=a"
    )
    assert printed.strip() == repr(fit.effect("stay", "smoker", among=among))
    printed = run(
        "effect", "fit.nc", "stay", "pain", "--among", "site=a,b", "--among=smoker=no,yes"
    )
    assert "smoker in {no, yes}" in printed
    assert "site=a or b" in printed
    options = ["--state", "severe", "--scale", "ratio", "--by", "age=50", "--ci-prob", "0.95"]
    printed = run("effect", "fit.nc", "pain", "smoker", *options, "--plot", "effect.svg")
    expected = fit.effect("pain", "smoker", state="severe", scale="ratio", by={"age": [50]})
    assert printed.startswith(expected.to_text(0.95))
    assert "<svg" in (tmp_path / "effect.svg").read_text()
    printed = run("effect", "fit.nc", "stay", "age", "--levels", "45,55", "--mediator", "pain")
    assert repr(fit.mediation("stay", "age", "pain", (45, 55))["indirect"]) in printed
    printed = run("effect", "fit.nc", "stay", "age", "pain", "--levels=45,55", "--levels=none,mild")
    assert "age=55, pain=mild against age=45, pain=none" in printed
    assert "with pain=mild" in run("effect", "fit.nc", "stay", "age", "--do", "pain=mild")
    assert "Did you mean 'age'" in run("effect", "fit.nc", "stay", "smoker", "--among", "Age=4")
    assert "--plot writes" in run("effect", "fit.nc", "stay", "smoker", "--plot", "fit.txt")
    assert "must lie" in run("effect", "fit.nc", "stay", "smoker", "--ci-prob", "95")
