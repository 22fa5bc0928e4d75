"""Small tables in which whole levels lack values, each with its network."""

from functools import cache

import numpy as np
import pandas as pd

import bayesbn as bbn

# Narrow priors keep every draw within the oracle's grids.
PRIORS = bbn.Priors(
    intercept=bbn.Normal(0, 0.4),
    effects=bbn.Normal(0, 0.6),
    slopes=bbn.Normal(0, 0.5),
    sigma=bbn.Gamma(30, 40),
    shape=bbn.Gamma(30, 6),
)
SIZES = [3, 1, 2, 3, 2, 2]
SITES = {
    "region": list("nnnsse"),
    "climate": list("cccddc"),
    "rain": [1.0, 1.0, 1.0, 2.5, 2.5, 1.7],
    "kind": list("abcabc"),
    "owner": list("ppqqpq"),
    "area": [310.5, 420.1, 250.7, 515.2, 380.9, 460.3],
    "age": [12.5, 30.2, 21.4, 18.3, 25.9, 15.1],
    "staff": [3.0, 1.0, 4.0, 0.0, 2.0, 5.0],
    "debt": [0.0, 1.4, 0.7, 0.0, 2.2, 1.1],
}
LEVELS = dict.fromkeys(["kind", "owner", "area", "age", "staff", "debt", "class"], "site")
LEVELS |= {"climate": "region", "rain": "region", "form": "item"}
FAMILIES = {
    "age": {"family": "gamma"},
    "staff": {"family": "poisson"},
    "debt": {"family": "gamma", "zeros": True},
}

# The graph, the levels that lack each node, the rows that lack others, and further settings.
EXAMPLES = {
    "complete": ("[kind][area|kind][y|kind:area]", {}, {"y": [0]}, {}),
    "state": ("[kind][z|kind][y|kind:z]", {"kind": [0, 1]}, {"z": [1], "y": [2]}, {}),
    "number": ("[area][x][y|area:x][z|area]", {"area": [0, 3]}, {"x": [0, 5], "z": [1]}, {}),
    "count": ("[staff][y|staff]", {"staff": [0, 2]}, {}, {}),
    "hurdle": ("[debt][y|debt]", {"debt": [0, 4]}, {}, {}),
    "several": (
        "[kind][owner|kind][area|owner][x][y|area:kind:x][z|owner]",
        {"kind": [0, 2, 4], "owner": [0, 3, 4], "area": [0, 2]},
        {"x": [1]},
        {},
    ),
    "two numbers": ("[area][age|area][y|area:age]", {"area": [0], "age": [0, 2]}, {}, {}),
    "only levels read it": ("[kind][area|kind][y|area]", {"kind": [0, 1]}, {}, {}),
    "nested": (
        "[climate][kind|climate][area|climate][y|kind:area]",
        {"climate": ["n"], "kind": [0, 2, 3], "area": [1]},
        {},
        {"group": ["region", "site"]},
    ),
    "nested numbers": (
        "[rain][area|rain][y|area]",
        {"rain": ["n"], "area": [0, 3]},
        {},
        {"group": ["region", "site"]},
    ),
    "crossed": (
        "[kind][form][z|kind:form]",
        {"kind": [0, 3], "form": [0, 1]},
        {},
        {"group": ["site", "item"]},
    ),
    "given": (
        "[kind][x][owner|kind][y|kind:x:owner]",
        {"kind": [0], "owner": [0, 2]},
        {"x": [0, 3, 4, 7]},
        {"given": ["kind", "x"]},
    ),
    "latent": ("[class][z|class][y|class]", {}, {}, {"latent": {"class": 2}}),
    "effects": ("[kind][y|kind]", {"kind": [0]}, {}, {"pooling": "partial", "random": "intercept"}),
}


def rows():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(len(SIZES)), SIZES)
    item = np.arange(len(site)) % 4
    return pd.DataFrame({name: np.array(values)[site] for name, values in SITES.items()}).assign(
        site=site,
        item=item,
        form=np.array(list("uvuv"))[item],
        x=rng.normal(size=len(site)),
        y=rng.normal(5, 2, len(site)),
        z=rng.choice(["no", "yes"], len(site)),
    )


def network_of(graph, **settings):
    names = bbn.Network(graph).names
    nodes = {n: bbn.Node(level=LEVELS[n], **FAMILIES.get(n, {})) for n in names if n in LEVELS}
    scales = {"area": (400, 100), "rain": (2, 1), "x": (0, 1), "y": (5, 2)}
    states = {"kind": list("abc"), "climate": list("cd"), "form": list("uv"), "owner": list("pq")}
    usual = {"group": "site", "pooling": "complete", "priors": PRIORS, "nodes": nodes}
    return bbn.Network(
        graph,
        continuous={name: own for name, own in scales.items() if name in names},
        nominal={name: own for name, own in states.items() if name in names},
        **usual | settings,
    )


@cache
def example(name):
    """Give a network's prior draws, and its table."""
    graph, lacking, gaps, settings = EXAMPLES[name]
    network, frame = network_of(graph, **settings), rows()
    for node, levels in lacking.items():
        frame[node] = frame[node].where(~frame[LEVELS[node]].isin(levels))
    for node, own in gaps.items():
        frame[node] = frame[node].where(~frame.index.isin(own))
    frame = frame[[*network.groups, *(n for n in network.names if n in frame)]]
    return bbn.prior(network, frame, draws=6, random_seed=1), frame
