"""Networks and data for the tests. Rows are simulated here, without the package."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from groupings import vary_all, with_column
from scipy.special import expit

import bayesbn as bbn
from bayesbn.families.family import find_family

PAIN = ["none", "mild", "severe"]
# A centre and a scale for each support.
UNITS = {"counts": (2.5, 3.0), "positive": (30.0, 20.0), "unit": (0.4, 0.2)}


def quick_fit(network, data, **settings):
    """Fit with too few draws to pass the checks, where only the plumbing is under test."""
    settings = {"draws": 100, "chains": 2, "tune": 100, "random_seed": 0, "retry": False} | settings
    with warnings.catch_warnings(action="ignore", category=bbn.ConvergenceWarning):
        return bbn.fit(network, data, progressbar=False, **settings)


def sound_fit(network, data, **settings):
    """Fit with default settings, and insist on a clean verdict."""
    fit = bbn.fit(network, data, progressbar=False, **({"random_seed": 0} | settings))
    assert fit.verdict.ok, fit.verdict
    return fit


def clinic_network(**changes):
    network = bbn.Network(
        "[age][smoker][pain|age:smoker][ward|pain][stay|age:pain]",
        ordinal={"pain": PAIN},
        continuous=["age", "stay"],
        group="site",
    )
    return network.replace(**changes)


def clinic_data(n, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    site = np.arange(n) % 3
    age, smoker = rng.normal(50 + 4 * site, 10), rng.random(n) < 0.35
    pain = np.digitize(0.08 * (age - 54) + 1.2 * smoker + 0.5 * site + rng.logistic(size=n), [0, 2])
    ward = (np.outer(pain, [0, 0.8, -0.6]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    data = pd.DataFrame(
        {
            "age": age,
            "smoker": np.array(["no", "yes"])[smoker.astype(int)],
            "pain": np.array(PAIN)[pain],
            "ward": np.array(["east", "north", "west"])[ward],
            "stay": rng.normal(3 + 0.05 * age + 1.5 * pain, 1.2),
        }
    )
    data = data.mask(rng.random(data.shape) < missing)
    return data.assign(site=np.array(["a", "b", "c"])[site])


def grouped_data(n_groups, size, spread, seed):
    """Rows of x -> y, b, o, whose intercepts and slopes differ between groups by ``spread``."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(n_groups), size)
    x = rng.normal(size=len(group))

    def eta():
        shift, tilt = rng.normal(0, spread, (2, n_groups))
        return shift[group] + (1 + 0.5 * tilt[group]) * x

    return pd.DataFrame(
        {
            "g": group,
            "x": x,
            "y": rng.normal(eta(), 0.7),
            "b": np.where(rng.random(len(x)) < expit(eta()), "yes", "no"),
            "o": np.digitize(eta() + rng.logistic(size=len(x)), [-1, 0.5, 2]),
        }
    )


def grouped_network(**settings):
    return bbn.Network("[x][y|x][b|x][o|x]", ordinal={"o": [0, 1, 2, 3]}, group="g", **settings)


def random_problem(seed, n_draws=2, most_continuous=3, n_rows=7, families=(), any_groups=False):
    """Draw a small network of any kind, parameters for it, and rows with gaps.

    Numeric nodes take any of ``families``, and then some priors are Student-t too. With
    ``any_groups``, most have a column "h" that is crossed with "g", nested in it or structured, and
    the groups' levels of the parents come from the rows, so that there are between terms.
    """
    rng = np.random.default_rng(seed)
    names = [f"n{i}" for i in range(rng.integers(2, 6))]
    arcs = [(a, b) for i, b in enumerate(names) for a in rng.permutation(names[:i]).tolist()]
    arcs = [arc for arc in arcs if rng.random() < 0.6]
    kinds = {"nominal": {}, "ordinal": {}, "continuous": {}, "latent": {}}
    for name in names:
        kind = rng.choice(list(kinds), p=[0.3, 0.25, 0.35, 0.1])
        if name == names[-1] and kind == "latent":
            kind = "ordinal"
        if kind == "continuous" and len(kinds[kind]) < most_continuous:
            kinds[kind][name] = (rng.normal(0, 5), rng.uniform(0.3, 4))
        else:
            states = [f"s{k}" for k in rng.permutation(rng.integers(2, 5))]
            kinds["nominal" if kind == "continuous" else kind][name] = states

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    nodes = {
        name: bbn.Node(
            interactions=pick(1, 1, 2, 3, "saturated", "auto"),
            pooling=pick("complete", "none", "partial", "partial"),
            random=pick("intercept", "slopes", "correlated"),
        )
        for name in names
    }
    # Moderate priors, so that the oracle's fixed grid resolves every density.
    priors = dict.fromkeys(["intercept", "effects", "slopes"], "Normal(0.1, 0.6)")
    priors |= {"interactions": "Normal(0, 0.3)", "sigma": "LogNormal(-0.2, 0.15)"}
    priors |= {
        "group_sd": "HalfNormal(0.3)",
        "interaction_sd": "Exponential(4)",
        "nu": "Gamma(12, 2)",
    }
    chosen = {name: pick(*families) for name in kinds["continuous"]} if families else {}
    supports = {name: find_family(family).support for name, family in chosen.items()}
    numeric = kinds["continuous"] | {n: UNITS[s] for n, s in supports.items() if s != "real"}
    kinds["count"] = {name: numeric[name] for name in numeric if supports.get(name) == "counts"}
    kinds["continuous"] = {name: numeric[name] for name in numeric if name not in kinds["count"]}
    for name in names if families else ():
        own = {
            slot: "StudentT(7, 0.1, 0.3)"
            for slot in ("intercept", "effects", "slopes")
            if pick(0, 1)
        }
        own |= pick({}, {"interactions": "StudentT(5, 0, 0.2)", "group_sd": "HalfStudentT(6, 0.2)"})
        nodes[name] = replace(nodes[name], family=chosen.get(name), priors=own)
    grouped = rng.random() < 0.7
    network = bbn.Network(
        [*rng.permutation(names).tolist(), *arcs],
        **kinds,
        nodes=nodes,
        priors=priors,
        group="g" if grouped else None,
    )
    network = vary_all(network, seed)
    groups = {"u": 3, "v": 1, "w": 2} if grouped else None
    model = bbn.prior(network, groups=groups, draws=n_draws, random_seed=rng)

    columns = {
        name: rng.choice(states, n_rows)
        for name, states in (kinds["nominal"] | kinds["ordinal"]).items()
    }
    for name, (centre, scale) in numeric.items():
        columns[name] = {
            "real": lambda *pair: rng.normal(*pair, n_rows),
            "counts": lambda centre, _: rng.poisson(centre, n_rows),
            "positive": lambda centre, _: rng.gamma(4, centre / 4, n_rows),
            "unit": lambda *_: rng.beta(4, 6, n_rows),
        }[supports.get(name, "real")](centre, scale)
    data = pd.DataFrame(columns)
    gaps = rng.random(data.shape) < 0.35
    gaps[:2] = False
    data = data.mask(gaps)
    data = data.assign(g=np.resize(list(groups), n_rows)) if grouped else data
    if any_groups:
        network, data = with_column(network, data, seed) if seed % 11 else (network, data)
        model = bbn.prior(network, data, draws=n_draws, random_seed=rng)
    return model, data
