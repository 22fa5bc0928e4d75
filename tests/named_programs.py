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
    return bbn.Network("[a][b][x|b][y|b][z|a]", group="g", random="intercept", nodes=nodes), data


def sequences():
    """Two hidden chains of unequal length, with a skipped time and a lagged number with gaps."""
    data = _rows().assign(id=[0] * 5 + [1] * 3, t=[0, 1, 2, 4, 5, 0, 1, 2])
    data.loc[5, "y"] = None
    network = bbn.Network(
        "[s][y|s]", latent={"s": 2}, sequence="id", time="t", lags=[("s", "s"), ("y", "y")]
    )
    return network, data


def factor():
    network = bbn.Network(
        "[x][a][f|x:a][y|f][z|f][b|f]", latent={"f": "continuous"}, given=["x", "a"]
    )
    return network, _rows()


NAMED = {own.__name__: own for own in (tied, sequences, factor)}
