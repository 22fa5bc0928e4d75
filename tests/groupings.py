"""Grouping columns of every kind, for random programs."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesbn.spec.group import Group

LEVELS = list("pqrst")
# The parts of this map are three areas in a row and a pair. That of the next has an island.
TWO_PARTS = [("p", "r"), ("r", "s"), ("q", "t")]
WITH_ISLAND = {"p": ["q", "r"], "q": ["r"], "r": ["t"], "s": [], "t": []}


def kinship(rank):
    markers = np.random.default_rng(rank).normal(size=(len(LEVELS), rank))
    return pd.DataFrame(markers @ markers.T, LEVELS, LEVELS)


# For each kind of column, what makes its settings, and its labels.
KINDS = {
    "crossed": (Group, ["p", "q"]),
    "nested": (lambda: Group(within="g"), None),
    "kinship": (lambda: Group(covariance=kinship(9)), LEVELS),
    "singular kinship": (lambda: Group(covariance=kinship(3)), LEVELS),
    "bym2": (lambda: Group(neighbours=WITH_ISLAND), LEVELS),
    "intrinsic": (lambda: Group(neighbours=TWO_PARTS, independent=False), LEVELS),
    "intrinsic with island": (lambda: Group(neighbours=WITH_ISLAND, independent=False), LEVELS),
    "ar1": (lambda: Group(time="ar1"), [2004, 2001, 2002, 2005, 2008]),
    "uneven ar1": (lambda: Group(time="ar1"), [0.5, 3.0, 2.0, 7.25]),
    "random walk": (lambda: Group(time="random_walk"), [12, 3, 5, 6]),
}


def vary_all(network, seed):
    """Let everything vary in some nodes, under priors that keep the densities moderate."""
    rng = np.random.default_rng([seed, 1])
    nodes = {
        name: replace(node, random="all") if node.random and rng.random() < 0.4 else node
        for name, node in network.nodes.items()
    }
    priors = {"between": "Normal(0, 0.3)"} | ({"deviation_sd": "Gamma(4, 25)"} if seed % 3 else {})
    return network.replace(nodes=nodes, priors=network.priors.to_dict() | priors)


def with_column(network, data, seed, kind=None):
    """Add a grouping column "h" of one of the `KINDS`, beside any column "g"."""
    rng, rows = np.random.default_rng([seed, 2]), np.arange(len(data))
    kind = kind or list(KINDS)[seed % len(KINDS)]
    settings, labels = KINDS[kind]
    if labels is None or kind == "crossed":
        data = data if "g" in data else data.assign(g=np.resize(list("uvw"), len(data)))
    values = np.resize(labels, len(data)) if labels else data["g"] + (rows % 6 < 5).astype(str)
    groups = [*([("g", Group())] if "g" in data else []), ("h", settings())]
    groups, nodes = dict(groups[:: rng.choice([1, -1])]), {}
    for name, node in network.nodes.items():
        columns = [column for column in groups if rng.random() < (0.7, 0.9)[column == "h"]]
        if node.pooling == "none":
            node = replace(node, groups=columns[-1:] or ["h"])
        elif node.pooling == "partial":
            own = {"g": node.random, "h": str(rng.choice(["intercept", "slopes", "all", "all"]))}
            node = replace(node, groups={column: own[column] for column in columns})
        nodes[name] = replace(node, random=None)
    priors = {"autocorrelation": "Beta(3, 2)", "spatial_share": "Beta(1.5, 2.5)"}
    priors = network.priors.to_dict() | priors
    return network.replace(group=groups, nodes=nodes, priors=priors), data.assign(h=values)
