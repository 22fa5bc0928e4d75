"""One network with every kind of node, a user's family, groups and gaps, and rows that suit it."""

from functools import cache

import numpy as np
import pandas as pd
from examples import quick_fit
from own_families import GAMMA
from scipy.special import expit

import bayesbn as bbn

NETWORK = bbn.Network(
    "[x][kind][flag|x][grade|kind][heavy|x:kind][visits|x][cost|flag]",
    nominal={"kind": ["q", "p", "r"], "flag": ["no", "yes"]},
    ordinal={"grade": ["low", "mid", "high"]},
    nodes={
        "heavy": bbn.Node(family="student_t"),
        "visits": bbn.Node(family="poisson"),
        "cost": bbn.Node(family=GAMMA),
    },
    group="site",
    random="intercept",
)


def every_family_data(n=150, missing=0.06, seed=0):
    rng = np.random.default_rng(seed)
    site, x, kind = np.arange(n) % 3, rng.normal(size=n), rng.integers(3, size=n)
    flag = rng.random(n) < expit(x)
    columns = {
        "x": 50 + 10 * x,
        "kind": np.array(["q", "p", "r"])[kind],
        "flag": np.where(flag, "yes", "no"),
        "grade": np.array(["low", "mid", "high"])[np.digitize(rng.logistic(kind), [0, 2])],
        "heavy": 200 + 20 * (x + kind + site + rng.standard_t(3, n)),
        "visits": rng.poisson(np.exp(1 + 0.5 * x + 0.3 * site)),
        "cost": rng.gamma(4, 100 * np.exp(0.7 * flag + 0.3 * site)),
    }
    data = pd.DataFrame(columns).mask(rng.random((n, len(columns))) < missing)
    return data.assign(site=np.array(["a", "b", "c"])[site])


@cache
def every_family_fit():
    return quick_fit(NETWORK, every_family_data())
