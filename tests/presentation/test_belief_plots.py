"""Belief bars, plates and the widths of arcs."""

from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from matplotlib.path import Path

import bayesbn as bbn
from bayesbn.presentation.cards import number, percent


def drawn(figure, gid):
    return figure.findobj(lambda artist: artist.get_gid() == gid)


def words(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def boxes_of(figure, names):
    shapes = (Path(node.get_xy()).get_extents() for node in drawn(figure, "node"))
    return dict(zip(names, shapes, strict=True))


def test_bars_and_intervals_are_those_of_the_query(clinic):
    fit, evidence = clinic[0], {"age": 60, "stay": 8, "ward": "east"}
    figure = bbn.plot_graph(fit, evidence, {"smoker": "yes"}, "b", ci_prob=0.5)
    draws = fit.query("pain", evidence, {"smoker": "yes"}, "b").draws.to_numpy().reshape(-1, 3)
    box = boxes_of(figure, fit.network.names)["pain"]
    bars = [bar for bar in drawn(figure, "bar") if box.contains(*bar.get_xy())]
    full, left = sum(bar.get_width() for bar in bars), bars[0].get_x()
    np.testing.assert_allclose([bar.get_width() / full for bar in bars], draws.mean(axis=0))
    ends = np.array([line.get_xdata() for line in drawn(figure, "interval")])
    np.testing.assert_allclose((ends - left) / full, np.quantile(draws, [0.25, 0.75], axis=0).T)
    assert {"50% interval", "observed", "set by do", "site = b", "60"} <= set(words(figure))


def test_a_number_shows_its_density():
    network = bbn.Network("[x]", continuous=["x"])
    model = bbn.known(network, {"x": {"coefficients": {"Intercept": 50}, "sigma": 10}})
    figure = bbn.plot_graph(model)
    assert {"20", "80", "mean 50.0"} <= set(words(figure))
    x, y = drawn(figure, "density")[0].get_xy()[1:-2].T
    x, heights = 20 + 60 * (x - x.min()) / np.ptp(x), (y.max() - y) / np.ptp(y)
    # Smoothing 20,000 values leaves an error of about 0.015 in each height.
    np.testing.assert_allclose(heights, np.exp(-((x - 50) ** 2) / 200), atol=0.09)


def test_forty_nodes_keep_their_words_apart_and_inside():
    graph = nx.gnp_random_graph(40, 0.06, 1)
    names = [f"node {i}" + " with a long name" * (i % 9 == 0) for i in graph]
    states = {
        name: [f"state {k}" * (1 + i % 3) for k in range(2 + i % 11)]
        for i, name in enumerate(names)
    }
    arcs = [(names[a], names[b]) for a, b in graph.edges]
    network = bbn.Network([*names, *arcs], nominal=states, interactions=1)
    figure = bbn.plot_graph(bbn.prior(network, draws=5, random_seed=0), beliefs=True)
    axes, boxes = figure.axes[0], list(boxes_of(figure, names).values())
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    texts = [own.get_window_extent().transformed(axes.transData.inverted()) for own in axes.texts]
    for box in boxes:
        own = [text for text in texts if text.overlaps(box)]
        assert all(box.count_contains(text.corners()) == 4 for text in own)
        assert not any(a.overlaps(b) for a, b in combinations(own, 2))
    assert min(text.get_fontsize() for text in axes.texts) >= 8
    assert "5 others" in words(figure)


def test_plates_hold_just_what_is_repeated_in_them():
    levels = {"private": "school", "age": "pupil", "length": "item"}
    network = bbn.Network(
        "[private][age|private][length][time|age:length][right|time][alone]",
        group=["school/pupil", "item"],
        nodes={name: bbn.Node(level=level) for name, level in levels.items()},
    )
    figure, rows = bbn.plot_graph(network), {"time", "right", "alone"}
    labels = [text for text in words(figure) if text.startswith("each ")]
    plates = dict(zip(labels, (own.get_bbox() for own in drawn(figure, "plate")), strict=True))
    boxes = boxes_of(figure, network.names)
    for label, expected in {
        "each row": rows,
        "each pupil": rows | {"age"},
        "each school": rows | {"age", "private"},
        "each item": rows | {"length"},
    }.items():
        inside = {name: plates[label].count_contains(box.corners()) for name, box in boxes.items()}
        assert inside == {name: 4 * (name in expected) for name in boxes}
    assert plates["each school"].count_contains(plates["each pupil"].corners()) == 4


def test_stronger_arcs_are_wider_and_do_fades_those_that_it_cuts():
    network = bbn.Network("[a][b|a][c|a]", nominal={name: [0, 1] for name in "abc"})
    tables = {"a": [0.5, 0.5], "b": [[0.9, 0.1], [0.1, 0.9]], "c": [[0.5, 0.5], [0.4, 0.6]]}
    model = bbn.known(network, {name: {"table": own} for name, own in tables.items()})
    strong, weak = drawn(bbn.plot_graph(model, do={"c": 1}, strength=True), "arc")
    assert strong.get_linewidth() > 2 * weak.get_linewidth()
    assert sum(weak.get_edgecolor()) > sum(strong.get_edgecolor())


def test_the_plain_graph_is_there_to_ask_for(clinic):
    assert not drawn(bbn.plot_graph(clinic[0], beliefs=False), "bar")
    with pytest.raises(bbn.ModelError, match="Pass a fit"):
        bbn.plot_graph(clinic[0].network, {"age": 3})
    with pytest.raises(bbn.ModelError, match="no state 'often'"):
        bbn.plot_graph(clinic[0], {"smoker": "often"})


def test_rounding_never_makes_the_possible_look_certain():
    assert list(map(percent, [0, 1e-5, 0.034, 0.5, 0.9999, 1])) == [
        *("0%", "<0.1%", "3.4%", "50%", ">99.9%", "100%")
    ]
    assert [number(3195.4, 1700), number(0.01234, 0.02), number(-0.0001, 5)] == [
        *("3,195", "0.0123", "0.00")
    ]
