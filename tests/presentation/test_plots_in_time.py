"""Pictures of networks with lags, tied nodes and continuous latents."""

import numpy as np
import pandas as pd
from matplotlib.path import Path

import bayesbn as bbn


def drawn(figure, gid):
    return figure.findobj(lambda artist: artist.get_gid() == gid)


def words(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_lags_are_dashed_arcs_from_parent_to_child_and_pass_through_no_node():
    lags = [("a", "b"), ("c", "a"), ("b", "a", 2), ("d", "c"), ("b", "b"), ("b", "b", 3)]
    network = bbn.Network("[a][b|a][c|b][d]", lags=lags)
    figure = bbn.plot_graph(network.sliced)
    shapes = (Path(node.get_xy()).get_extents() for node in drawn(figure, "node"))
    boxes = dict(zip("abcd", shapes, strict=True))
    assert {arc.get_linestyle() for arc in drawn(figure, "arc")} == {"solid"}
    for (parent, child, *_), arc in zip(lags[:-1], drawn(figure, "lag"), strict=True):
        curves = list(arc.get_path().iter_bezier())[1:]
        points = np.vstack([curve(np.linspace(0.02, 1, 40)) for curve, _ in curves])
        assert arc.get_linestyle() != "solid"
        assert boxes[parent].padded(0.01).contains(*arc.get_path().vertices[0])
        assert boxes[child].padded(0.1).contains(*points[-1])
        # An arc starts on its parent's outline.
        for name, box in boxes.items():
            assert not box.padded(-1e-9 if name == parent else 0.01).count_contains(points)
        assert figure.axes[0].viewLim.count_contains(points) == len(points)
    assert words(figure)[4:] == ["1", "1", "2", "1", "1,3", "undeclared", "lag, in steps"]


def test_tied_nodes_share_a_letter_and_a_continuous_latent_has_its_own_key():
    nodes = {"b": {"same_as": "a"}, "e": {"same_as": "d"}}
    graph = "[f][a|f][b|f][c|f][d|f][e|f]"
    figure = bbn.plot_graph(bbn.Network(graph, latent={"f": "continuous"}, nodes=nodes))
    assert [text.get_text() for text in drawn(figure, "tie")] == list("AABB")
    assert {"continuous latent", "one regression"} <= set(words(figure))
    assert "latent" not in words(figure)


def test_the_grid_of_arcs_has_rows_for_earlier_values():
    table = pd.DataFrame([[0.9, 0.2], [0, 0.3], [0.4, 0]], ["x[t-1]", "x", "y"], ["x", "y"])
    axes = bbn.plot_arcs(table).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["x", "y", "x[t-1]"]
    assert axes.images[0].get_array().tolist() == [[None, 0.3], [0.4, None], [0.9, 0.2]]
