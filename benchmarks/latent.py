"""How often a hard latent model passes its checks, and whether passing fits agree across seeds."""

import time
import warnings
from itertools import combinations

import numpy as np
import pandas as pd

import bayesbn as bbn

SEEDS = 3
# Rows, kinds of rows, states fitted, and what is special.
PROBLEMS = [
    (1200, 16, 5, "binary"),
    (1200, 12, 6, "binary"),
    (600, 16, 4, "binary"),
    (300, 10, 4, "binary"),
    (300, 20, 5, "binary"),
    (600, 10, 4, "gaps"),
    (600, 8, 3, "partial"),
    (900, 8, 3, "none"),
    (500, 9, 4, "gaussian"),
    (600, 10, 2, "two nodes"),
    (400, 2, 3, "binary"),
    (300, 16, 3, "noisy"),
]


def problem(index):
    """Give a network and its rows. Each kind of row has a random pattern on the items."""
    (n, kinds, states, special), rng = PROBLEMS[index], np.random.default_rng(100 + index)
    patterns = (rng.random((kinds, 12)) < 0.5)[rng.integers(kinds, size=n)]
    flipped = rng.random(patterns.shape) < (0.2 if special == "noisy" else 0.05)
    values = rng.normal(3 * patterns) if special == "gaussian" else patterns ^ flipped
    data = pd.DataFrame(values).add_prefix("item")
    latent = dict.fromkeys("yz" if special == "two nodes" else "z", states)
    network = bbn.Network(
        [(z, item) for z in latent for item in data], latent=latent, interactions=1
    )
    if special == "gaps":
        data = data.mask(rng.random(data.shape) < 0.25)
    if special in ("partial", "none"):
        return network.replace(group="site", pooling=special), data.assign(site=np.arange(n) % 3)
    return network, data


def answers(fit, special):
    """Give the draws of each item's expectation given the one before, and of the class sizes."""
    high = 3.0 if special == "gaussian" else True
    found = [fit.query(f"item{i + 1}", {f"item{i}": high}) for i in range(11)] + [fit.query("z")]
    return np.hstack([answer.draws.to_numpy().reshape(fit.joint.n_draws, -1) for answer in found])


def measure(index):
    """Fit one problem under each seed."""
    (network, data), passed, modes, start = problem(index), [], [], time.process_time()
    for seed in range(SEEDS):
        with warnings.catch_warnings(action="ignore", category=bbn.ConvergenceWarning):
            fit = bbn.fit(network, data, random_seed=seed, cores=1, progressbar=False)
        modes.append(fit.verdict.modes)
        if fit.verdict.ok:
            passed.append(answers(fit, PROBLEMS[index][-1]))
    gaps = [
        np.max(abs(a.mean(axis=0) - b.mean(axis=0)) / np.sqrt((a.var(axis=0) + b.var(axis=0)) / 2))
        for a, b in combinations(passed, 2)
    ]
    gap, seconds = max(gaps, default=np.nan), (time.process_time() - start) / SEEDS
    return f"{len(passed)} pass, modes {modes}, gap {gap:.2f} sd, {seconds:.0f} s"


if __name__ == "__main__":
    for index, description in enumerate(PROBLEMS):
        print(description, measure(index), flush=True)
