import io
import subprocess
import sys
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from every_family import every_family_fit
from examples import quick_fit
from matplotlib.path import Path
from own_families import EVERY_NUMERIC, LAPLACE

import bayesbn as bbn
from bayesbn.presentation.graph_layout import Layers, arrange, crossings

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")

STATES, SITES = ["_a", "$x^$", "größe"], ["$s$", "_t", "u"]
ODD = "<script>"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    site, kind = rng.choice(3, 300, p=[0.6, 0.3, 0.1]), rng.choice(3, 300, p=[0.5, 0.3, 0.2])
    x = rng.normal(50, 10, 300)
    y = 100 + 8 * site + 0.5 * x + rng.normal(0, 5, 300)
    high = pd.Series(rng.random(300) < 0.2 + 0.25 * kind).map({False: "no", True: "yes"})
    columns = {ODD: np.array(STATES)[kind], "x": x, "y": y, "site": np.array(SITES)[site]}
    return pd.DataFrame({**columns, "high": high.mask(rng.random(300) < 0.2)})


@pytest.fixture(scope="module")
def fits(data):
    network = bbn.Network([("x", "y"), (ODD, "high")], nominal={ODD: STATES}, group="site")
    settings = {"draws": 150, "tune": 150, "chains": 2, "cores": 1, "retry": False}
    return {
        name: bbn.fit(
            network.replace(pooling=pooling), data, random_seed=1, progressbar=False, **settings
        )
        for name, pooling in {"_pooled": "complete", "$partial$": "partial"}.items()
    }


@pytest.fixture(scope="module")
def fit(fits):
    return fits["$partial$"]


@pytest.fixture(scope="module")
def comparison(fits):
    return bbn.compare(fits)


def drawn(figure, gid):
    return figure.findobj(lambda artist: artist.get_gid() == gid)


def ends(lines):
    return np.array(lines.get_segments())[:, :, 0]


def words(figure):
    """The text that a reader sees. A label taken for a formula would come out in pieces."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    return [text.text for text in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")]


def random_network(n, density, seed):
    graph = nx.gnp_random_graph(n, density, seed)
    names = [f"n{i}" + " long" * (i * 7 % 11 if i % 4 == 0 else 0) for i in graph]
    return bbn.Network([*names, *((names[a], names[b]) for a, b in graph.edges)])


@pytest.mark.parametrize(
    "network",
    [
        bbn.Network("[a][b|a][c|a:b]"),
        bbn.Network([("k", f"item {i}") for i in range(25)] + [("item 0", "item 1")]),
        bbn.Network([f"n{i}" for i in range(9)]),
        random_network(37, 0.07, 1),
        random_network(37, 0.12, 2),
        random_network(9, 1.0, 3),
    ],
    ids=["triangle", "sideways", "no arcs", "sparse", "dense", "complete"],
)
def test_arcs_join_their_nodes_and_pass_through_none(network):
    figure = bbn.plot_graph(network)
    axes, shapes = figure.axes[0], [Path(node.get_xy()) for node in drawn(figure, "node")]
    boxes = dict(zip(network.names, (shape.get_extents() for shape in shapes), strict=True))
    assert not any(a.overlaps(b) for a, b in combinations(boxes.values(), 2))
    for text, box in zip(axes.texts, boxes.values(), strict=False):
        corners = text.get_window_extent().transformed(axes.transData.inverted()).corners()
        assert all(box.contains(*corner) for corner in corners)
        assert ((box.min > axes.viewLim.min) & (box.max < axes.viewLim.max)).all()
    for (parent, child), arc in zip(network.arcs, drawn(figure, "arc"), strict=True):
        along = np.linspace(0.01, 1, 60)
        points = np.vstack([curve(along) for curve, _ in list(arc.get_path().iter_bezier())[1:]])
        assert boxes[parent].padded(0.01).contains(*arc.get_path().vertices[0])
        assert boxes[child].padded(0.1).contains(*points[-1])
        for name, box in boxes.items():
            low, high = box.padded(-0.005 if name == parent else 0.01).get_points()
            assert not ((points > low) & (points < high)).all(axis=1).any()


def test_a_shuffled_tree_is_drawn_without_crossings():
    place = np.random.default_rng(1).permutation(31).tolist()
    layers = arrange(31, [(place[(i - 1) // 2], place[i]) for i in range(1, 31)])
    assert crossings(Layers([sorted(row) for row in layers.rows], layers.routes)) > 20
    assert crossings(layers) == 0


def test_families_differ_in_colour_and_shape_and_latent_nodes_are_dashed():
    network = bbn.Network(
        "[n][o|n][g|o][k]", nominal=["n"], ordinal=["o"], continuous=["g"], latent={"k": 2}
    )
    figure = bbn.plot_graph(network)
    nodes = drawn(figure, "node")
    assert len({node.get_facecolor() for node in nodes}) == 4
    assert len({len(np.unique(node.get_xy(), axis=0)) for node in nodes[:3]}) == 3
    assert [node.get_linestyle() != "solid" for node in nodes] == [False, False, False, True]
    assert {"nominal", "ordinal", "gaussian", "latent"} <= set(words(figure))


def test_any_family_has_a_colour_of_its_own_and_its_name_in_the_key():
    families = [*EVERY_NUMERIC, replace(LAPLACE, name="$x^$ and a long name")]
    nodes = {f"n{i}": bbn.Node(family=family) for i, family in enumerate(families)}
    figure = bbn.plot_graph(bbn.Network(list(nodes), nodes=nodes))
    assert len({node.get_edgecolor() for node in drawn(figure, "node")}) == len(families)
    assert {"student_t", "own gamma", "$x^$ and a long name"} <= set(words(figure))
    key = [text.get_window_extent() for text in figure.axes[0].texts[len(nodes) :]]
    key += [shape.get_window_extent() for shape in drawn(figure, "key")]
    assert not any(a.overlaps(b) for a, b in combinations(key, 2))
    assert all(0 < box.x0 < box.x1 < figure.bbox.width for box in key)


def test_long_names_keep_what_tells_them_apart():
    names = [f"{'a very long name ' * 9}{i}" for i in (1, 2)]
    labels = [text.get_text() for text in bbn.plot_graph(bbn.Network(names)).axes[0].texts[:2]]
    assert [label[-1] for label in labels] == ["1", "2"]
    assert max(map(len, labels)) < 60


def test_answers_are_drawn_at_their_means_and_quantiles(fit):
    answers = {site: fit.query(ODD, group=site) for site in SITES}
    figure = bbn.plot_answer(answers, ci_prob=0.5)
    pairs = zip(drawn(figure, "estimate"), drawn(figure, "interval"), strict=True)
    for answer, (points, lines) in zip(answers.values(), pairs, strict=True):
        draws = answer.draws.to_numpy().reshape(-1, 3)
        np.testing.assert_allclose(points.get_xdata(), draws.mean(axis=0))
        np.testing.assert_allclose(ends(lines), np.quantile(draws, [0.25, 0.75], axis=0).T)
        assert np.rint(points.get_ydata()).tolist() == [0, 1, 2]
    assert {*STATES, *SITES, f"P({ODD} | …)"} <= set(words(figure))


def test_answers_without_states_get_a_line_each(fit):
    answers = {site: fit.query("y", group=site) for site in SITES}
    (points,) = drawn(bbn.plot_answer(answers), "estimate")
    np.testing.assert_allclose(points.get_xdata(), [a.draws.mean() for a in answers.values()])
    contrast = bbn.plot_answer(answers["$s$"] - answers["u"])
    assert contrast.axes[0].get_xlim()[1] < 0
    assert "high, <script>" in " ".join(words(bbn.plot_answer(fit.query(["high", ODD]))))


def test_a_table_puts_each_probability_on_its_own_line_and_panel():
    network = bbn.Network(
        "[a][b][c|a:b]", nominal={"a": ["p", "q"], "b": STATES, "c": [1, 2, 3, 4]}
    )
    table = np.random.default_rng(2).dirichlet(np.ones(4), (2, 3))
    tables = {"a": [0.5, 0.5], "b": [0.2, 0.3, 0.5], "c": table}
    figure = bbn.plot_table(bbn.known(network, {n: {"table": t} for n, t in tables.items()}), "c")
    shown = np.array([points.get_xdata() for points in drawn(figure, "estimate")])
    np.testing.assert_allclose(shown.T, table.reshape(6, 4))
    lines = [f"a={a}, b={b}" for a in "pq" for b in STATES]
    assert [word for word in words(figure) if word in lines] == lines


def test_a_table_by_group_shows_each_groups_answer(fit):
    figure = bbn.plot_table(fit, "high", by_group=True)
    for site, points in zip(fit.groups, drawn(figure, "estimate"), strict=True):
        expected = [fit.query("high", {ODD: s}, group=site)["yes"].draws.mean() for s in STATES]
        np.testing.assert_allclose(points.get_xdata(), expected)
    (point,) = drawn(bbn.plot_table(fit, "y", group="u", at={"x": 70}), "estimate")
    assert point.get_xdata()[0] == pytest.approx(fit.query("y", {"x": 70}, group="u").draws.mean())


def test_a_chosen_column_is_plotted_with_its_outer_effects_and_times_in_order():
    rng, pupil = np.random.default_rng(0), np.repeat(range(500), 2)
    years = rng.choice([2001, 2002, 2003, 2010], 1000)
    data = pd.DataFrame({"school": pupil // 100, "pupil": pupil, "year": years})
    group = {"school/pupil": bbn.Group(), "year": bbn.Group(time="ar1")}
    model = bbn.prior(
        bbn.Network("[y]", group=group), data.assign(y=rng.normal(size=1000)), draws=50
    )
    means = model.idata["prior"].to_dataset().mean(["chain", "draw"])
    school, own, year = (means[f"y.group_effect.{c}"].to_numpy()[:, 0] for c in data)
    (line,) = drawn(bbn.plot_forest(model, "y", group="year"), "estimate")
    np.testing.assert_allclose(line.get_data(), [[0, 1, 2, 9], year])
    (line,) = drawn(bbn.plot_shrinkage(model, "y", group="pupil"), "estimate")
    whole = np.sort(means["y.coefficient"].item() + school.repeat(100) + own)
    assert len(line.get_xdata()) == 400
    np.testing.assert_allclose(line.get_ydata(), whole[line.get_xdata()])
    (line,) = drawn(bbn.plot_forest(model, "y", "log sigma", group="school"), "estimate")
    np.testing.assert_allclose(line.get_xdata(), means["y.group_aux_effect.school"][:, 0])
    with pytest.raises(bbn.ModelError, match="group=: 'school', 'pupil', 'year'"):
        bbn.plot_forest(model, "y")


def test_shrinkage_sets_pooled_estimates_beside_least_squares(fit, data):
    figure, centre = bbn.plot_shrinkage(fit, "y"), fit.schema.centres[fit.schema.node("x")]
    pooled, own = ([p.get_xdata() for p in drawn(figure, gid)] for gid in ("estimate", "own"))
    for i, site in enumerate(fit.groups):
        level, next_ = (fit.query("y", {"x": centre + d}, group=site).draws.mean() for d in (0, 1))
        np.testing.assert_allclose([pooled[0][i], pooled[1][i]], [level, next_ - level])
        rows = data[data["site"] == site]
        (slope, intercept), covariance = np.polyfit(rows["x"] - centre, rows["y"], 1, cov=True)
        # The prior is so weak that it moves the mode by a small part of a standard error.
        errors = np.abs([own[1][i] - slope, own[0][i] - intercept]) / np.sqrt(np.diag(covariance))
        assert errors.max() < 0.1
    assert len(bbn.plot_shrinkage(fit, "high", ODD).axes) == 2


def test_predictive_checks_show_the_data_and_what_the_model_expects(fit, data):
    figure = bbn.plot_predictive(fit, [ODD, "y"], draws=200)
    shares = data[ODD].value_counts(normalize=True)[STATES]
    *bars, histogram = drawn(figure, "data")
    np.testing.assert_allclose([bar.get_height() for bar in bars], shares)
    heights, edges, _ = histogram.get_data()
    open_ended = [-np.inf, *edges[1:-1], np.inf]
    np.testing.assert_allclose(heights, np.histogram(data["y"], open_ended)[0] / len(data))
    # A replica's share has twice the binomial variance, half of it from the parameters.
    error = np.sqrt(2 * 0.25 / len(data) / 200)
    expected = fit.query(ODD).summary()["mean"]
    np.testing.assert_allclose(drawn(figure, "estimate")[0].get_ydata(), expected, atol=4 * error)


def test_counts_get_a_bin_each_and_heavy_tails_leave_room_for_the_bulk():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"t": rng.standard_cauchy(500), "n": rng.poisson(0.1, 500)})
    fit = quick_fit(bbn.Network("[t][n]", count=["n"], nodes={"t": {"family": "student_t"}}), data)
    tails, counts = (own.get_data() for own in drawn(bbn.plot_predictive(fit), "data"))
    assert tails.values.sum() == pytest.approx(1)
    assert np.diff(tails.edges).max() < 3
    np.testing.assert_array_equal(counts.edges, np.arange(len(counts.edges)) - 0.5)
    np.testing.assert_allclose(counts.values[:2], np.bincount(data["n"])[:2] / 500, atol=0.005)


def test_prior_checks_of_counts_say_how_many_data_sets_overflow():
    prior = bbn.prior(bbn.Network("[m][n|m]", count=["m", "n"]), draws=100, random_seed=0)
    figure = bbn.plot_predictive(prior)
    assert "of 100 simulated data sets overflowed" in figure.get_suptitle()
    assert figure.axes[1].get_xscale() == "symlog"
    assert not bbn.plot_predictive(prior, "m").get_suptitle()


@pytest.mark.parametrize("node", ["heavy", "visits", "cost"])
def test_every_family_is_plotted_on_the_scale_of_its_predictor(node):
    fit = every_family_fit()
    figure = bbn.plot_shrinkage(fit, node)
    (pooled,), (own,) = ([a.get_xdata() for a in drawn(figure, gid)] for gid in ("estimate", "own"))
    # The centre of a discrete parent is the average over its states.
    means = [fit.table(node, group=site)["mean"] for site in fit.groups]
    expected = np.mean(means if node == "heavy" else np.log(means), axis=1)
    sd = np.ptp(np.array(drawn(figure, "interval")[0].get_segments())[..., 0], axis=1) / 3.2
    np.testing.assert_allclose(pooled, expected, atol=0.3 * sd.max())
    np.testing.assert_allclose(own, pooled, atol=2 * sd.max())
    assert ("log scale" in figure.get_suptitle()) == (node != "heavy")
    shown = drawn(bbn.plot_table(fit, node, group="a"), "estimate")[0].get_xdata()
    np.testing.assert_allclose(shown, means[0])


def test_prior_checks_are_wider_and_need_no_data(fit):
    def widths(figure):
        return np.ptp(np.array(drawn(figure, "interval")[0].get_segments())[:, :, 1], axis=1)

    before, after = (bbn.plot_predictive(fit, ODD, prior) for prior in (True, False))
    assert (widths(before) > 3 * widths(after)).all()
    network = bbn.Network("[a][z|a]", nominal={"a": STATES}, continuous={"z": (1e4, 10)})
    figure = bbn.plot_predictive(bbn.prior(network, draws=50, random_seed=1))
    assert not drawn(figure, "data")
    assert abs(np.median([line.get_xdata() for line in drawn(figure, "replica")]) - 1e4) < 100


def test_thinned_draws_are_shown_as_what_they_came_from(fit, data):
    prior = bbn.prior(fit.network, data, draws=20, random_seed=1)
    for model, label, group in ((prior, "Prior", "prior"), (fit, "Model", "posterior")):
        thinned = model.thin(2)
        assert f"{label}: mean and 89% interval" in words(
            bbn.plot_predictive(thinned, ODD, draws=5)
        )
        assert list(thinned.idata.children) == [group]


def test_ranking_shows_differences_and_their_errors(comparison, fit):
    figure, table = comparison.plot(), comparison.table
    np.testing.assert_allclose(drawn(figure, "estimate")[0].get_xdata(), table["elpd_diff"])
    np.testing.assert_allclose(np.ptp(ends(drawn(figure, "2 se")[0]), axis=1), 4 * table["dse"])
    assert [word for word in words(figure) if word in table.index] == ["$partial$", "_pooled"]
    (alone,) = drawn(bbn.plot_ranking(bbn.compare({"only": fit})), "estimate")
    assert alone.get_xdata()[0] == pytest.approx(fit.loo().elpd)


def test_pareto_k_shows_every_row_even_an_infinite_one(fits):
    comparison = bbn.compare(fits)
    scores = comparison.scores[comparison.best]
    scores.pareto_k[[7, 9]] = [np.inf, 0.9]
    scores.raw_k[:] = np.where(comparison.units == 11, 0.8, 0)
    axes = bbn.plot_pareto_k(comparison).axes[0]
    shown = dict(np.vstack([line.get_xydata() for line in drawn(axes, "k")]))
    assert shown.pop(7) > 0.9
    assert shown == comparison.pareto_k[comparison.best].drop(7).to_dict()
    assert drawn(axes, "repaired")[0].get_xydata().tolist() == [[11, 0.8]]
    assert {"7", "9", "11"} <= {text.get_text() for text in axes.texts}


def test_by_node_points_at_the_node_where_groups_differ(comparison):
    figure = bbn.plot_by_node(comparison)
    gaps = drawn(figure, "estimate")[0].get_xdata()
    assert gaps.sum() == pytest.approx(comparison.table.loc["_pooled", "elpd_diff"])
    assert figure.axes[0].get_yticklabels()[gaps.argmin()].get_text() == "y"
    assert "_pooled" in words(figure)


def test_arcs_have_parents_as_rows_whatever_the_order_of_columns():
    table = pd.DataFrame([[0, 0.9, 0.2], [0.1, 0, 0.01], [0.3, 0.7, 0]], STATES, STATES)
    figure = bbn.plot_arcs(SimpleNamespace(probabilities=table[STATES[::-1]]))
    np.testing.assert_allclose(figure.axes[0].images[0].get_array().filled(0), table)
    assert {text.get_text(): text.get_position() for text in figure.axes[0].texts}["0.90"] == (1, 0)
    assert set(STATES) <= set(words(figure))


def test_labels_stay_text_in_the_other_plots(fit):
    assert ODD in words(bbn.plot_graph(fit))
    assert {ODD, *STATES} <= set(words(bbn.plot_predictive(fit, ODD, draws=5)))
    assert "Intercept ($x^$ vs _a)" in words(bbn.plot_shrinkage(fit, ODD))


def test_a_figure_shows_itself_without_pyplot_and_changes_no_style():
    program = """
import sys, matplotlib, bayesbn
before = dict(dict.items(matplotlib.rcParams))
image, _ = bayesbn.plot_graph(bayesbn.Network("[a][b|a]"))._repr_png_()
assert image.startswith(b"\\x89PNG")
assert "matplotlib.pyplot" not in sys.modules
assert dict(dict.items(matplotlib.rcParams)) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_bad_input_is_refused_by_name(fits, fit):
    wide = bbn.Network([(f"p{i}", "c") for i in range(9)], continuous=["c"])
    wide = bbn.prior(wide.replace(nominal={f"p{i}": [0, 1] for i in range(9)}), draws=2)
    cases = {
        "not a str": lambda: bbn.plot_graph("[a]"),
        "what query": lambda: bbn.plot_answer({}),
        "some have none": lambda: bbn.plot_answer({"a": fit.query("y"), "b": fit.query("high")}),
        "ci_prob": lambda: bbn.plot_answer(fit.query("y"), ci_prob=89),
        "no node 'z'": lambda: bbn.plot_table(fit, "z"),
        "512 lines": lambda: bbn.plot_table(wide, "c"),
        "not partially pooled": lambda: bbn.plot_shrinkage(fits["_pooled"], "y"),
        "No term 'z'": lambda: bbn.plot_shrinkage(fit, "y", "z"),
        "nodes is empty": lambda: bbn.plot_predictive(fit, []),
        "not a Network": lambda: bbn.plot_predictive(fit.network),
        "not a Fit": lambda: bbn.plot_ranking(fit),
        "by WAIC": lambda: bbn.plot_pareto_k(bbn.compare(fits, "waic")),
        "one model": lambda: bbn.plot_by_node(bbn.compare({"only": fit})),
        "same nodes": lambda: bbn.plot_arcs(pd.DataFrame([[0.5, 0.5]])),
        "between 0 and 1": lambda: bbn.plot_arcs(pd.DataFrame([[0, 2], [0, 0]])),
    }
    for message, call in cases.items():
        with pytest.raises(bbn.BayesBNError, match=message):
            call()
