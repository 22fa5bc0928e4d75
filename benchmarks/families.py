"""One regression of each family, against bambi with nutpie: least bulk ESS a second of CPU.

Needs bambi. Each side is timed from its call to its result, with its default priors and 4 chains
of 1,000 draws. Both have first fitted other rows of the same model, so their caches are warm.
Exits with 1 if a ratio is under 10.
"""

import argparse
import logging
import time
import warnings

import arviz as az
import bambi
import numpy as np
import pandas as pd
from common import markdown
from scipy.special import expit

import bayesbn as bbn

TARGET = 10
# Each model's node, bambi's left side, family and further term, and how its values are made.
MODELS = {
    "lognormal": (
        {"family": "lognormal"},
        "y",
        "lognormal",
        "",
        lambda r, d: r.lognormal(d.eta, 0.6),
    ),
    "gamma": ({"family": "gamma"}, "y", "gamma", "", lambda r, d: r.gamma(3, np.exp(d.eta) / 3)),
    "weibull, censored": (
        {"family": "weibull", "event": "seen"},
        "censored(y, status)",
        "weibull",
        "",
        lambda r, d: np.exp(d.eta) * r.weibull(1.5, len(d)),
    ),
    "beta": (
        {"family": "beta"},
        "y",
        "beta",
        "",
        lambda r, d: r.beta(15 * expit(d.eta), 15 * expit(-d.eta)),
    ),
    "poisson, exposure": (
        {"family": "poisson", "exposure": "years"},
        "y",
        "poisson",
        " + offset(log_years)",
        lambda r, d: r.poisson(d.years * np.exp(d.eta)),
    ),
    "negative binomial": (
        {"family": "negative_binomial"},
        "y",
        "negativebinomial",
        "",
        lambda r, d: r.poisson(r.gamma(2, 2 * np.exp(d.eta))),
    ),
    "binomial": (
        {"trials": "n"},
        "p(y, n)",
        "binomial",
        "",
        lambda r, d: r.binomial(d.n, expit(d.eta)),
    ),
    "beta-binomial": (
        {"family": "beta_binomial", "trials": "n"},
        "p(y, n)",
        "beta_binomial",
        "",
        lambda r, d: r.binomial(d.n, r.beta(8 * expit(d.eta), 8 * expit(-d.eta))),
    ),
    "zero-inflated poisson": (
        {"family": "poisson", "zeros": True},
        "y",
        "zero_inflated_poisson",
        "",
        lambda r, d: r.poisson(3 * np.exp(d.eta)) * (r.random(len(d)) < 0.7),
    ),
    "hurdle gamma": (
        {"family": "gamma", "zeros": True},
        "y",
        "hurdle_gamma",
        "",
        lambda r, d: r.gamma(3, np.exp(d.eta) / 3) * (r.random(len(d)) < 0.7),
    ),
}


def rows(name, n, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    data["kind"], data["n"] = rng.choice(["p", "q", "r"], n), 5 + rng.poisson(10, n)
    data["years"], data["seen"] = rng.gamma(4, 0.5, n), True
    data["eta"] = 0.3 + 0.4 * data["a"] - 0.2 * data["b"] + 0.3 * (data["kind"] == "q")
    data["y"] = MODELS[name][-1](rng, data)
    if "censored" in name:
        limit = rng.uniform(0.5, 4, n)
        data["y"], data["seen"] = np.minimum(data["y"], limit), data["y"] < limit
    return data.assign(
        log_years=np.log(data["years"]), status=np.where(data["seen"], "none", "right")
    )


def ours(name, data, seed):
    parents = ["a", "b", "c", "kind"]
    network = bbn.Network([(p, "y") for p in parents], given=parents, nodes={"y": MODELS[name][0]})
    fit = bbn.fit(network, data, random_seed=seed, progressbar=False)
    return lambda: fit.summary()["ess_bulk"].min()


def theirs(name, data, seed):
    _, left, family, more, _ = MODELS[name]
    link = {"link": "log"} if family in ("gamma", "weibull") else {}
    model = bambi.Model(f"{left} ~ a + b + c + kind{more}", data, family=family, **link)
    tree = model.fit(chains=4, inference_method="nutpie", random_seed=seed, progressbar=False)
    return lambda: float(az.ess(tree).to_dataset().min().to_array().min())


def timed(side, name, n):
    side(name, rows(name, n, 0), 0)
    data, start = rows(name, n, 1), time.process_time()
    ess = side(name, data, 1)
    seconds = time.process_time() - start
    return ess(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--only", nargs="+", default=list(MODELS), choices=list(MODELS))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    found = {}
    for name in options.only:
        for n in options.rows:
            (ess, seconds), (peer_ess, peer_seconds) = (timed(s, name, n) for s in (ours, theirs))
            found[name, n] = {
                "bayesbn": f"{ess:,.0f} in {seconds:.2f} s",
                "bambi": f"{peer_ess:,.0f} in {peer_seconds:.1f} s",
                "Ratio": ess / seconds / (peer_ess / peer_seconds),
            }
            print(name, n, found[name, n], flush=True)
    table = pd.DataFrame(
        list(found.values()), pd.MultiIndex.from_tuples(found, names=["Model", "Rows"])
    )
    print(markdown(table, 1))
    raise SystemExit(int(table["Ratio"].min() < TARGET))


if __name__ == "__main__":
    main()
