"""Gaussian rows that share a quadratic get the scores that they would get one by one."""

import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.inference import quadratic, rows

GRAPH = "[a][b|a][x|a][y|x:b][z|x:y]"
NETWORKS = {
    "plain": (bbn.Network(GRAPH), True),
    "grouped": (bbn.Network(GRAPH, group="site", random="all"), True),
    "given": (bbn.Network("[a][x][b|a][y|x:b][z|x:y]", given=["a", "x"]), True),
    "latent": (bbn.Network("[f][b][x|f][y|f:b][z|f]", latent={"f": "continuous"}), True),
    "classes": (bbn.Network("[f][b|f][x|f][y|f][z|f]", latent={"f": 2}), True),
    # In these, only rows that lack some cells are quadratic.
    "product": (bbn.Network(GRAPH, interactions=2), False),
    "curve": (bbn.Network(GRAPH, nodes={"z": bbn.Node(smooth=["x"])}), False),
    "heavy": (bbn.Network(GRAPH, nodes={"z": bbn.Node(family="student_t")}), False),
    "logistic": (bbn.Network("[x][y|x][b|y]"), False),
}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 3000
    a, b = rng.choice(["no", "yes"], (2, n))
    x, y, z = rng.normal(size=(3, n)).cumsum(axis=0) * [[1], [30], [0.01]] + 5
    table = pd.DataFrame({"a": a, "b": b, "x": x, "y": y, "z": z}).mask(rng.random((n, 5)) < 0.15)
    return table.assign(site=np.arange(n) % 2)


@pytest.mark.parametrize("target", [None, "b", "y"])
@pytest.mark.parametrize("name", NETWORKS)
def test_scores_are_those_of_each_row_alone(data, name, target):
    network, mostly = NETWORKS[name]
    model = bbn.prior(network, data, draws=13, random_seed=1)
    schema, joint, table = model.schema, model.joint, encode(model.schema, data, True)
    node = target and schema.node(target)
    patterns = [own for own, _ in quadratic._patterns(schema, joint, table, node)]
    shared = np.concatenate([np.zeros(0, int), *patterns])
    assert (len(shared) > len(table) / 2) == mostly
    # The other rows' integrals are slow under a prior, so only a complete one is kept.
    table = table if mostly else table.take(np.append(shared, data.notna().all(axis=1).argmax()))
    found = np.zeros((len(table), 13))
    for some, log_prob in quadratic.unordered_chunks(schema, joint, table, node):
        found[some] += log_prob
    alone = rows.stack(rows.target_chunks(schema, joint, table, node))
    np.testing.assert_allclose(found, alone, rtol=1e-8, atol=1e-8)
