"""What results look like when they are printed."""

import warnings
from dataclasses import replace

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from examples import quick_fit
from scipy import special

import bayesbn as bbn
from bayesbn.display import Estimates, html_table
from bayesbn.fitting.verdict import judge

STATES = {name: ["no", "yes"] for name in "abc"}
ROWS = [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.6, 0.4]]


def collider(table=ROWS):
    roots = {"a": {"table": [0.5, 0.5]}, "b": {"table": [0.25, 0.75]}}
    return bbn.known(bbn.Network("[a][b][c|a:b]", nominal=STATES), roots | {"c": {"table": table}})


def cells(table):
    return [line.split()[1:] for line in repr(table).splitlines()[1:]]


def answer_of(values, label="E(y)", error=0.0):
    return bbn.Answer(xr.DataArray([values], dims=["chain", "draw"]), label, error)


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    data = pd.DataFrame({"x": x, "y": x + rng.standard_t(2, size=300)})
    return quick_fit(bbn.Network("[x][y|x]"), data)


def test_a_rounded_table_keeps_its_zeros_and_has_no_minus_zero():
    table = Estimates({"mean": [6.031, -0.1, 1.0], "eti89_ub": [5.9, -0.001, 1.004]})
    assert cells(table.round(2)) == [["6.03", "5.90"], ["-0.10", "0.00"], ["1.00", "1.00"]]


def test_rows_of_unlike_size_get_the_digits_of_their_sds_and_line_up():
    table = (
        Estimates({"mean": [3200.1, -1.5234, 0.00213], "sd": [25.12, 0.2134, 0.00051]}) * 1.00001
    )
    assert cells(table) == [["3200", "25"], ["-1.52", "0.21"], ["0.00213", "0.00051"]]
    whole, *others = repr(table).splitlines()[1:]
    assert {line.index(".") for line in others} == {whole.index("3200") + 4}


def test_very_small_and_very_large_numbers_are_not_lost():
    table = Estimates({"x": [1.234e-9, 0.5, np.inf, 3e15], "p_value": [1e-30, 0.04321, np.nan, 1]})
    assert cells(table) == [
        ["1.23e-09", "<0.0001"],
        ["0.500", "0.0432"],
        ["inf", "NaN"],
        ["3.00e+15", "1.0000"],
    ]


def test_a_long_table_is_cut_in_the_middle_and_keeps_its_texts():
    table = Estimates({"x": np.arange(200) / 2, "note": ""})
    table.loc[100, "note"] = "Something is the matter with this row."
    lines = repr(table).splitlines()
    assert (lines[1].split(), lines[61].split()) == (["0", "0.0"], ["199", "99.5"])
    assert "[200 rows x 2 columns]" in lines
    assert lines[-2:] == ["100", "  note: Something is the matter with this row."]
    assert "200 rows" in table._repr_html_()


def test_checks_print_every_column_and_all_their_advice_within_the_width(fit):
    checks = fit.check_nodes(draws=3)
    for table in (checks, fit.prior_sensitivity(), fit.check_arcs(), fit.arc_effects()):
        assert all(column in repr(table) for column in table)
        assert max(map(len, repr(table).splitlines())) <= 100
    advice = checks.loc[("y", "tails", ""), "advice"]
    assert "student_t" in advice
    assert advice in " ".join(repr(checks).split())
    assert advice in checks._repr_html_()


def test_html_keeps_the_users_text_as_text():
    assert "<b>" not in Estimates({"<b>": [1.5], "note": "<b>"}, ["<b>"])._repr_html_()


def test_a_known_answer_has_no_interval():
    answer = collider().query("b")
    assert repr(answer).split() == ["P(b)", "probability", "state", "no", "0.25", "yes", "0.75"]
    assert "eti89" not in answer._repr_html_()
    assert "eti89_lb" in answer.summary()


def test_rounding_noise_and_negligible_errors_are_not_printed():
    steady = answer_of(0.49312345 + np.array([0, 1e-16, -1e-16]), error=1e-12)
    assert repr(steady).splitlines()[2:] == ["0.4931 0.0000   0.4931   0.4931"]
    assert "Integration" not in repr(answer_of([1e6 - 1, 1e6 + 1], error=1e-3))
    assert "Integration error: about 0.1" in repr(answer_of([1e6 - 1, 1e6 + 1], error=0.1))
    assert "Integration error: about 0.01." in repr(answer_of([2.0], error=0.01))


def test_a_state_that_is_picked_goes_into_the_label(fit):
    model = collider()
    assert model.query("c", {"a": "no"})["yes"].label == "P(c=yes | a=no)"
    assert model.query(["a", "b"])["no", "yes"].label == "P(a=no, b=yes)"
    assert (model.query("a") - model.query("b"))["yes"].label == "P(a) - P(b)[yes]"
    assert fit.query("y", quantile=[0.1, 0.5])[0.5].label == fit.query("y", quantile=0.5).label


def test_a_plot_is_headed_by_what_its_answers_share():
    def heading(ask):
        return bbn.plot_answer({state: ask(state) for state in ("no", "yes")}).get_suptitle()

    query = collider().query
    assert heading(lambda b: query("c", {"a": "no", "b": b})["yes"]) == "P(c=yes | a=no, …)"
    assert heading(lambda b: query("c", {"b": b}) - query("c")) == "P(c | …) - P(c)"
    assert heading(lambda s: answer_of([1, 2], f"Ratio of E(y), x={s}")) == "Ratio of E(y)"
    assert heading(lambda s: query("a" if s == "no" else "b")) == ""


def test_a_notebook_shows_the_same_image_before_pyplot_starts_as_after():
    show = "bbn.plot_graph(bbn.Network('[a][b|a]'))"
    sources = ["import bayesbn as bbn", show, "%matplotlib inline", show]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    (before,), (after,) = (cell.outputs for cell in nbclient.execute(notebook).cells[1::2])
    assert before.data["image/png"] == after.data["image/png"]
    assert before.metadata["image/png"]["width"] == after.metadata["image/png"]["width"]


def test_years_are_ticked_at_round_ones():
    data = pd.DataFrame({"year": range(1861, 1918), "y": np.random.default_rng(0).normal(size=57)})
    network = bbn.Network("[y]", group={"year": bbn.Group(time="ar1")})
    axes = bbn.plot_forest(quick_fit(network, pd.concat([data, data.assign(y=-data.y)])), "y").axes[
        0
    ]
    years = [int(label.get_text()) for label in axes.get_xticklabels()]
    assert years == [1870, 1880, 1890, 1900, 1910]
    (line,) = (own for own in axes.lines if own.get_gid() == "estimate")
    np.testing.assert_allclose(axes.get_xticks(), line.get_xdata()[np.array(years) - 1861])


def test_one_of_a_thing_is_singular():
    assert repr(bbn.Network("[a][b|a]")).startswith("Network of 2 nodes and 1 arc\n")
    assert repr(bbn.Network("[a]")).startswith("Network of 1 node and 0 arcs\n")
    heading, edge, legend = repr(bbn.cpdag("[a][b|a]")).splitlines()
    assert heading.endswith("0 directed and 1 undirected edge")
    assert (edge, legend[:19]) == ("  a -- b", 'An edge marked "--"')


def test_the_empty_adjustment_set_says_what_it_means():
    sets = bbn.adjustment_sets("[x][m|x][y|m:x]", "x", "y")
    assert (sets, repr(sets)) == ([set()], "{} (no adjustment is needed)")


def test_a_verdict_is_wrapped_and_stays_one_paragraph_in_html(fit):
    problem = "The chains disagree at some length. " * 5 + "Take more draws."
    verdict = replace(fit.verdict, problems=(problem,))
    assert max(map(len, repr(verdict).splitlines())) <= 100
    assert verdict.text == f"This fit is not reliable. {problem}"
    assert f"<p>{problem}</p>" in html_table("", pd.DataFrame(), repr(verdict))


def test_divergences_are_not_blamed_on_a_node_where_the_user_added_variables(fit):
    posterior, diverging = fit.idata["posterior"].to_dataset(), np.eye(2, 100, dtype=bool)
    plain, added = (
        judge(fit.regressions, posterior, fit._diagnostics.assign_attrs(notes), diverging).text
        for notes in ({}, {"added": "'tau'"})
    )
    assert "most likely because of" in plain
    assert "most likely because of" not in added
    assert "what was added to it ('tau')" in added


def test_a_spread_in_a_discrete_parent_is_refused_with_the_way_out():
    with pytest.raises(bbn.ModelError, match="variance='by_parents'"):
        bbn.Network(
            "[a][y|a]", nominal=["a"], continuous=["y"], nodes={"y": bbn.Node(spread=["a"])}
        )


def test_a_name_with_a_bracket_is_refused_with_the_way_out():
    with pytest.raises(bbn.ModelError, match=r"list of \(parent, child\) pairs"):
        bbn.Network("[a][Baby [g]|a]")


def test_a_known_table_may_have_a_row_for_each_combination():
    for table in (ROWS, pd.DataFrame(ROWS)):
        found = collider(table).query("c", {"a": "no", "b": "yes"})["yes"]
        assert found.draws.item() == pytest.approx(0.2)
    with pytest.raises(bbn.ModelError, match="4 rows of 2, in which 'b' changes fastest"):
        collider(np.transpose(ROWS))


@pytest.mark.parametrize("target", [None, "y"])
def test_deviance_warns_only_where_one_draw_decides_it(fit, target):
    rng = np.random.default_rng(1)
    usual = pd.DataFrame({"x": (x := rng.normal(size=50)), "y": rng.normal(x)})
    with warnings.catch_warnings(action="error"):
        fit.deviance(usual, target)
    far = pd.DataFrame({"x": [0.0], "y": [1000.0]})
    weights = special.softmax(fit.log_likelihood(far).to_numpy().ravel())
    assert weights.max() > 0.99
    with pytest.warns(bbn.AccuracyWarning, match="For 1 row, one draw gives most"):
        fit.deviance(pd.concat([usual, far]), target)
