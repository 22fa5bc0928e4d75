"""Time an item response model of many people, its scores and its LOO, in processor seconds."""

import argparse
import time

import numpy as np
import pandas as pd

import bayesbn as bbn


def questionnaire(people, items, rng):
    """Give a two-parameter model, answers of which 3% are missing, and the true abilities."""
    ability, names = rng.normal(size=people), [f"q{j}" for j in range(items)]
    eta = np.outer(ability, rng.lognormal(0.2, 0.35, items)) + rng.normal(size=items)
    data = pd.DataFrame((eta > rng.logistic(size=eta.shape)) * 1.0, columns=names)
    network = bbn.Network(
        [("ability", name) for name in names],
        latent={"ability": "continuous"},
        nominal=dict.fromkeys(names, (0, 1)),
    )
    return network, data.mask(rng.random(data.shape) < 0.03), ability


def timed(name, work):
    start, result = time.process_time(), work()
    print(f"{name}: {time.process_time() - start:.1f} s", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=20_000)
    parser.add_argument("--items", type=int, default=30)
    options = parser.parse_args()
    network, data, ability = questionnaire(options.people, options.items, np.random.default_rng(0))
    settings = {"cores": 1, "random_seed": 0, "progressbar": False}
    # A small fit first, so that no time goes to loading the kernels.
    bbn.fit(*questionnaire(500, 4, np.random.default_rng(0))[:2], **settings).loo()
    fit = timed("fit", lambda: bbn.fit(network, data, **settings))
    print(fit.verdict)
    scores = timed("scores", lambda: fit.predict(data, "ability"))
    errors = (scores["mean"] - ability) / scores["sd"]
    print(f"sd of the standardised errors: {errors.std():.3f}")
    timed("loo", fit.loo)


if __name__ == "__main__":
    main()
