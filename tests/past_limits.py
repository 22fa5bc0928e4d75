"""Try work past each limit under a memory cap, and print what is raised."""

import resource
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import bayesbn as bbn

rng, names = np.random.default_rng(0), [f"p{i}" for i in range(40)]
wide = pd.DataFrame(rng.choice(["a", "b"], (300, 41)), columns=[*names, "y"])
star = bbn.Network([(name, "y") for name in names], nominal=dict.fromkeys(wide, ("a", "b")))
smaller = bbn.Network([(name, "y") for name in names[:18]], continuous=["y"])
pairs = [(p, a + b) for a, b in combinations(names, 2) for p in (a, b)]
dense = bbn.Network(pairs, nominal={n: ["a", "b"] for pair in pairs for n in pair})


def blank(data, rows, columns):
    data = data.copy()
    data.loc[rows, columns] = None
    return data


numeric = wide.assign(y=rng.normal(size=300), z=rng.normal(size=300))
model = bbn.prior(star, draws=4000)
attempts = {
    "circuit": lambda: bbn.fit(star, blank(wide, 17, names)),
    "cells": lambda: bbn.fit(star, blank(wide, slice(0, 99), names[:17])),
    "states": lambda: bbn.fit(
        bbn.Network("[id]"), pd.DataFrame({"id": [f"id{i}" for i in range(9999)]})
    ),
    "groups": lambda: bbn.fit(
        bbn.Network("[y]", group="id"), pd.DataFrame({"id": range(200_001), "y": 1})
    ),
    "node": lambda: bbn.fit(star.replace(interactions="saturated"), wide),
    "parameters": lambda: bbn.fit(
        star.replace(group="g", pooling="none", interactions=2), wide.assign(g=range(300))
    ),
    "auto": lambda: bbn.check(
        bbn.Network([(name, "y") for name in names[:14]], interactions="auto"), wide, draws=50_000
    ),
    "draws": lambda: bbn.fit(star, wide, draws=10**7),
    "rows": lambda: bbn.fit(star.replace(frequency="n"), wide.assign(n=10**9)),
    "query": lambda: model.query("y"),
    "dense": lambda: bbn.prior(dense, draws=1).query("p0", {child: "a" for _, child in pairs}),
    "joint": lambda: model.query(names),
    "table": lambda: model.table("y"),
    "mixture": lambda: bbn.prior(smaller, numeric, draws=10).query("y"),
    "log-likelihood": lambda: model.log_likelihood(wide.loc[wide.index.repeat(300)]),
    "simulate": lambda: model.simulate(10**9),
}
bbn.check(star, blank(wide, 0, "p0"))
pages = int(Path("/proc/self/statm").read_text().split()[0])
cap = pages * resource.getpagesize() + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name, attempt in attempts.items():
    try:
        attempt()
    except (bbn.LimitError, MemoryError) as error:
        print(name, type(error).__name__, error, sep="\t")
