"""Small programs with ties, lags or continuous latents, which the random ones do not have."""

import numpy as np
import pandas as pd

import bayesbn as bbn


def _rows(n=8):
    rng = np.random.default_rng(0)
    numbers = {name: rng.normal(index, 1 + index, n) for index, name in enumerate("xyz")}
    states = {name: rng.permutation(np.resize(["p", "q", "r"], n)) for name in "ab"}
    return pd.DataFrame(numbers | states | {"g": np.resize(["u", "v"], n)})


def tied():
    data = _rows()
    data.loc[[1, 4], "b"], data.loc[[2, 4], "y"] = None, None
    nodes = {"x": {"same_as": "z"}, "y": {"same_as": "z"}, "a": {"same_as": "b"}}
    return bbn.Network("[a][b][x|b][y|b][z|a]", group="g", random="slopes", nodes=nodes), data


NAMED = {"tied": tied}
