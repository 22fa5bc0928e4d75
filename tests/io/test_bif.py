"""BIF in and out, against pgmpy and pyAgrum."""

import contextlib
import importlib.util
from pathlib import Path

import numpy as np
import pytest
from examples import clinic_data, clinic_network, quick_fit
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesbn as bbn
from bayesbn.io.networks.bif import parse_bif

EXAMPLES = Path(importlib.util.find_spec("pgmpy").origin).parent / "utils" / "example_models"
HEAD = """// A comment
network "my net" { property author "a; b" ; }
variable a { type discrete [ 2 ] { >=7.5, Asy/Patch }; property position = (1, 2); }
variable b { type discrete[3] { 01, 1, "no one" }; }
variable c { /* another
  comment */ type discrete [2] { table, None }; }
probability ( a ) { table 0.1234567890123456, 0.8765432109876544; }
probability ( b ) { table 0.333, 0.333, 0.333; }
"""
ROWS = ["(>=7.5, 01) 0.1, 0.9;", "(>=7.5, 1) 0.2 0.8;", '(>=7.5, "no one") 3e-1, .7;']
ROWS += [f"(Asy/Patch, {b}) 0.6, 0.4;" for b in ("01", "1", '"no one"')]


def with_c(*lines):
    return HEAD + "probability ( c | a, b ) {\n" + "\n".join(lines) + "\n}\n"


@pytest.mark.parametrize(
    "lines",
    [
        ROWS,
        ROWS[::-1],
        ["default 0.6, 0.4; // the rest", *ROWS[:3]],
        ["table 0.1 0.2 0.3 0.6 0.6 0.6 // first state\n 0.9 0.8 0.7 0.4 0.4 0.4;"],
    ],
)
def test_every_way_to_write_a_table(lines):
    model = bbn.Model(*parse_bif(with_c(*lines)))
    assert model.network.nominal["b"] == ("01", "1", "no one")
    assert model.network.interactions == "saturated"
    first = model.table("c")["mean"].xs("table", level="c")
    np.testing.assert_allclose(first, [0.1, 0.2, 0.3, 0.6, 0.6, 0.6], rtol=1e-14)
    assert model.query("a")[">=7.5"].draws.item() == pytest.approx(0.1234567890123456, rel=1e-14)
    np.testing.assert_allclose(model.query("b").draws, 1 / 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_c(*ROWS[1:]), "Line 9: node 'c' has no row for .'>=7.5', '01'"),
        (with_c("(>=7.5, 01) 0.5, 0.4;", *ROWS[1:]), "'>=7.5', '01'. of node 'c' is 0.5, 0.4"),
        (with_c("(>=7.5, 2) 0.5, 0.5;"), "Line 10: node 'c' has a row"),
        (with_c("(>=7.5, 1) 0.5;"), "Line 10: node 'c' needs 2"),
        (with_c(*ROWS, ROWS[0]), "twice"),
        (with_c(*ROWS)[:-9], "not valid BIF at line 15"),
        (HEAD, "'c' has no table of probabilities"),
        (HEAD + "probability (c | A) { }", "Did you mean 'a'"),
        ("", "no nodes"),
    ],
)
def test_bad_file_names_the_cause(text, message):
    with pytest.raises(bbn.BayesBNError, match=message):
        parse_bif(text)


@settings(max_examples=600)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 600), st.integers(0, 12), st.text('{}()[],;|"/* \n01.e-abc', max_size=3)
        ),
        min_size=1,
        max_size=3,
    )
)
def test_any_damage_gives_a_model_or_our_error(edits):
    text = with_c(*ROWS)
    for start, length, replacement in edits:
        text = text[:start] + replacement + text[start + length :]
    with contextlib.suppress(bbn.BayesBNError):
        model = bbn.Model(*parse_bif(text))
        assert model.query(model.network.names[-1]).draws.sum() == pytest.approx(1)


def test_all_networks_of_pgmpy_load():
    sizes = {path.name: len(bbn.read_bif(path).network.names) for path in EXAMPLES.glob("*.bif.gz")}
    assert len(sizes) == 24
    assert (sizes["alarm.bif.gz"], sizes["link.bif.gz"], sizes["munin.bif.gz"]) == (37, 724, 1041)


@pytest.mark.parametrize("name", ["child", "insurance", "hailfinder", "win95pts"])
def test_writing_and_reading_keeps_double_precision(name, tmp_path):
    model = bbn.read_bif(EXAMPLES / f"{name}.bif.gz")
    model.to_bif(tmp_path / "out.bif.gz")
    again, rows = (
        bbn.read_bif(tmp_path / "out.bif.gz"),
        model.simulate(20, missing=0.3, random_seed=0),
    )
    assert again.network == model.network
    np.testing.assert_allclose(again.log_likelihood(rows), model.log_likelihood(rows), rtol=1e-13)


def test_peers_read_our_tables_and_agree_on_queries(tmp_path):
    import pyagrum as gum
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    network = clinic_network(graph="[smoker][pain|smoker][ward|pain:smoker]", continuous=None)
    fit, path = quick_fit(network, clinic_data(200, missing=0.1)), tmp_path / "b.bif"
    with pytest.raises(bbn.ModelError, match="Choose the group"):
        fit.to_bif(path)
    fit.to_bif(path, group="b")
    written, evidence = bbn.read_bif(path), {"ward": "north"}
    np.testing.assert_allclose(written.table("ward")["mean"], fit.table("ward", group="b")["mean"])
    ours = written.query("smoker", evidence).draws.to_numpy().ravel()
    theirs = VariableElimination(BIFReader(path).get_model()).query(["smoker"], evidence)
    np.testing.assert_allclose(theirs.values, ours, atol=1e-6)
    loaded = gum.loadBN(str(path))
    np.testing.assert_allclose(
        gum.getPosterior(loaded, target="smoker", evs=evidence).tolist(), ours, atol=1e-6
    )


def test_label_that_bif_cannot_hold_is_refused_and_nothing_is_written(tmp_path):
    model = bbn.known(
        bbn.Network("[a]", nominal={"a": ["(0, 5]", "x"]}), {"a": {"table": [0.5, 0.5]}}
    )
    with pytest.raises(bbn.ModelError, match=r"cannot hold the label '\(0, 5\]'"):
        model.to_bif(tmp_path / "a.bif")
    assert not list(tmp_path.iterdir())
