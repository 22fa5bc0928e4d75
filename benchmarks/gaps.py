"""Time fits of Gaussian networks with gaps, and gradients of factor and state-space models.

Times are processor seconds, the least of three runs, after a first fit has loaded the kernels.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from speed import best_time, checked_fit, gradient_of, row

import bayesbn as bbn


def gaussian(rows, missing, parents):
    """Simulate 8 nodes, each with up to so many random parents, and empty cells at random."""
    rng, names = np.random.default_rng(1), [f"x{i}" for i in range(8)]
    above = [rng.choice(node, min(node, parents), replace=False) for node in range(8)]
    slopes = [rng.uniform(-0.7, 0.7, len(own)) for own in above]
    values = rng.normal(size=(rows, 8))
    for node, own in enumerate(above):
        values[:, node] += values[:, own] @ slopes[node]
    arcs = [(names[parent], names[node]) for node, own in enumerate(above) for parent in own]
    data = pd.DataFrame(values, columns=names).mask(rng.random(values.shape) < missing)
    return bbn.Network([*names, *arcs], continuous=names), data


def factor(rows):
    """Simulate complete rows of one factor with ten items."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(rng.normal(size=(rows, 1)), 0.8, (rows, 10))).add_prefix("x")
    return bbn.Network([("f", item) for item in data], latent={"f": "continuous"}), data


def state_space(steps):
    """Simulate one sequence of an autoregressive state, with two noisy measurements and gaps."""
    rng = np.random.default_rng(1)
    state = lfilter([1], [1, -0.8], rng.normal(size=steps))
    data = pd.DataFrame(rng.normal(state[:, None], 1, (steps, 2)), columns=["x", "y"])
    data = data.mask(rng.random(data.shape) < 0.2).assign(id=1, t=np.arange(steps))
    settings = {"sequence": "id", "time": "t", "lags": [("state", "state")]}
    return bbn.Network(
        "[state][x|state][y|state]", latent={"state": "continuous"}, **settings
    ), data


def fit_seconds(*settings):
    work, seconds = gaussian(*settings), []
    for seed in range(3):
        start = time.process_time()
        checked_fit(*work, seed)
        seconds.append(time.process_time() - start)
    return min(seconds)


def fits():
    checked_fit(*gaussian(500, 0.2, 2))
    for parents, label in {2: "two parents a node", 7: "all 28 arcs"}.items():
        for measure, ours, base, most in (
            ("4,000 rows with 20% missing, over the same complete", (4000, 0.2), (4000, 0), 10),
            ("100,000 rows with 20% missing, over 10,000", (100_000, 0.2), (10_000, 0.2), 3),
        ):
            a, b = fit_seconds(*ours, parents), fit_seconds(*base, parents)
            row(f"{measure}; {label}", f"{a:.2f} s", f"{b:.2f} s", a / b, ("at most", most))


def gradients():
    for measure, work, small, most in (
        ("Gradient of a factor model, 100,000 rows over 1,000", factor, 1000, 1.5),
        ("Gradient of a latent state, 100,000 steps over 10,000", state_space, 10_000, 12),
    ):
        a, b = (best_time(gradient_of(*work(n))) for n in (100_000, small))
        row(measure, f"{1e6 * a:,.1f} µs", f"{1e6 * b:,.1f} µs", a / b, ("at most", most))


def main():
    parts = {part.__name__: part for part in (fits, gradients)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    print("| Measure | Measured | Base | Ratio | Target | |\n|---|---|---|---|---|---|")
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
