"""The stepwise search for interaction orders and families."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn

QUICK = {"draws": 250, "random_seed": 0, "progressbar": False}


def simulate(n, missing):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(2, size=(3, n))
    data = pd.DataFrame({"a": a, "b": b, "c": c})
    data["additive"] = np.digitize(a - b + rng.logistic(size=n), [-1, 1])
    data["crossed"] = rng.normal(1.5 * (a ^ b))
    # Parity has a three-way interaction and nothing below it.
    data["parity"] = rng.random(n) < np.where(a ^ b ^ c, 0.85, 0.15)
    # Here c moves rows from the middle level to both ends, which no shift can do.
    data["spread"] = np.digitize(rng.logistic(size=n) * (1 + 3 * c), [-1, 1])
    return data.astype(float).mask(rng.random(data.shape) < missing)


NETWORK = bbn.Network(
    "[a][b][c][additive|a:b][crossed|a:b][parity|a:b:c][spread|c]", ordinal=["additive", "spread"]
)


@pytest.mark.parametrize(("direction", "missing"), [("forward", 0.15), ("backward", 0)])
def test_true_orders_and_families_are_found(direction, missing):
    result = bbn.select_interactions(NETWORK, simulate(500, missing), direction=direction, **QUICK)
    assert {name: node.to_dict() for name, node in result.network.nodes.items()} == {
        "additive": {"interactions": 1},
        "crossed": {"interactions": 2},
        "parity": {"interactions": 3},
        "spread": {"family": "nominal", "interactions": 1},
    }
    crossed = result.table[result.table.node == "crossed"].iloc[0]
    assert crossed.added == 1
    assert crossed.elpd_gain > 2 * crossed.dse > 0


def test_chosen_terms_are_left_alone_and_an_executor_changes_nothing():
    fixed = {"parity": bbn.Node(terms=["a", "a:b"]), "additive": bbn.Node(terms=["a"])}
    network, data = NETWORK.replace(nodes=fixed), simulate(100, 0)
    serial = bbn.select_interactions(network, data, families=False, **QUICK)
    with ThreadPoolExecutor(2) as pool:
        parallel = bbn.select_interactions(network, data, families=False, executor=pool, **QUICK)
    pd.testing.assert_frame_equal(serial.table, parallel.table)
    assert set(serial.table.node) == {"crossed"}
    assert serial.network.nodes["parity"] == fixed["parity"]


def test_given_columns_are_skipped_and_a_nodes_other_settings_are_kept():
    rng, n = np.random.default_rng(0), 300
    (a, b), x, years = rng.integers(2, size=(2, n)), rng.normal(size=n), rng.uniform(1, 3, n)
    stage = np.digitize(rng.logistic(size=n) * (1 + 5 * a), [-1, 1])
    visits = rng.poisson(years * np.exp((a ^ b) + 0.3 * stage))
    data = pd.DataFrame({"a": a, "b": b, "x": x, "years": years, "stage": stage, "visits": visits})
    data["y"] = rng.normal(np.sin(2 * x) + a * x)
    data.loc[:9, "b"] = np.nan
    nodes = {
        "stage": bbn.Node(family="ordinal"),
        "visits": bbn.Node(exposure="years", monotonic=["stage"]),
        "y": bbn.Node(smooth=["x"], spread=["x"], add_terms=["a:x"]),
    }
    graph = "[a][b][x][stage|a][visits|a:b:stage][y|a:x]"
    network = bbn.Network(graph, given=["a", "b", "x"], nodes=nodes)
    result = bbn.select_interactions(network, data, **QUICK)
    assert result.network.nodes == {
        "stage": bbn.Node(family="nominal", interactions=1),
        "visits": replace(nodes["visits"], interactions=2),
        "y": replace(nodes["y"], interactions=1),
    }
    assert result.network.given == network.given
    assert result.table.set_index("node").added.to_dict() == {"stage": 1, "visits": 1}
