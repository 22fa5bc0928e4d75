"""Networks with side columns, extra zeros, given columns, curves and monotonic effects."""

from functools import cache

import numpy as np
import pandas as pd
from examples import quick_fit
from groupings import vary_all, with_column
from scipy.special import expit

import bayesbn as bbn

STUDY = bbn.Network(
    "[age][stage][visits|age][cost|stage][share|cost][days|stage][hits|days]",
    ordinal={"stage": ["i", "ii", "iii", "iv"]},
    continuous=["age"],
    given=["age", "stage"],
    nodes={
        "visits": bbn.Node(
            family="negative_binomial", zeros=True, exposure="years", smooth=["age"]
        ),
        "cost": bbn.Node(family="gamma", zeros=True, monotonic=["stage"]),
        "share": bbn.Node(bounds=(10, 60), zeros=True),
        "days": bbn.Node(event="died"),
        "hits": bbn.Node(trials="tries"),
    },
)


def study_data(n=120, seed=0):
    rng = np.random.default_rng(seed)
    age, stage = rng.normal(50, 10, n), rng.integers(4, size=n)
    years, tries = rng.uniform(1, 3, n), rng.integers(5, 12, n)
    cost = rng.gamma(4, 25 * np.array([1, 1.1, 2, 2.2])[stage]) * (rng.random(n) < 0.7)
    share = rng.beta(20 * (mean := expit(cost / 200 - 1)), 20 * (1 - mean))
    days, followed = 100 * np.exp(-0.2 * stage) * rng.weibull(2, n), rng.uniform(20, 200, n)
    rate = years * np.exp(1 + np.sin(age / 8))
    columns = {
        "stage": np.array(STUDY.states("stage"))[stage],
        "visits": rng.poisson(rng.gamma(8, rate / 8)) * (rng.random(n) < 0.8),
        "cost": cost,
        "share": 10 + 50 * share * (rng.random(n) < 0.8),
        "days": np.minimum(days, followed),
        "hits": rng.binomial(tries, expit(days / 50 - 1.5)),
    }
    data = pd.DataFrame(columns).mask(rng.random((n, len(columns))) < 0.08)
    died = np.where(data["days"].isna(), np.nan, days < followed)
    return data.assign(age=age, years=years, tries=tries, died=died)


@cache
def study_fit():
    return quick_fit(STUDY, study_data())


# Moderate, so that no row is so unlikely that brute force underflows.
PRIORS = dict.fromkeys(["intercept", "effects", "slopes"], "Normal(0.1, 0.6)")
PRIORS |= {"spread": "Normal(0.05, 0.2)"}
KINDS = (
    *("ordinal", "weibull", "gamma", "nominal", "binomial", "beta", "lognormal"),
    *("negative_binomial", "ordinal", "gaussian", "poisson", "beta_binomial"),
)


def rich_program(seed, n_rows=8, any_groups=False):
    """Draw a network, and rows with gaps. ``any_groups`` adds a column as `random_problem` does."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def with_gaps(values):
        return pd.Series(values).mask((rng.random(n_rows) < 0.35) & (np.arange(n_rows) > 2))

    def counts(mean):
        return np.append([0, 1, 3], rng.poisson(mean, n_rows - 3)) + 0.0

    declared = {"nominal": {}, "ordinal": {}, "given": []}
    parents, nodes, columns, numeric = {}, {}, {}, []

    def side(name, values):
        """Add a column that is given, with gaps or without, or that is a node of its own."""
        role = pick("complete", "gaps", "node")
        columns[name] = values if role == "complete" else with_gaps(values)
        if role == "node":
            parents[name] = [p for p in parents if rng.random() < 0.3 and p in declared["ordinal"]]
        return name

    for position in range(pick(3, 4)):
        name, family = f"n{position}", pick(*KINDS)
        given = position < 2 and not any(parents.values()) and rng.random() < 0.3
        above = [] if given else [p for p in parents if p[0] == "n" and rng.random() < 0.7]
        own = {"family": family}
        if family in declared:
            states = [f"s{k}" for k in range(pick(3, 4) if family == "ordinal" else pick(2, 2, 3))]
            declared[family][name], values = states, rng.choice(states, n_rows)
        elif family == "gaussian":
            values = rng.normal(-20, 5, n_rows)
        elif family.endswith(("poisson", "binomial")):
            values = counts(2)
        else:
            values = rng.beta(4, 6, n_rows) if family == "beta" else rng.gamma(4, 8, n_rows)
        if family in ("weibull", "lognormal") and not given and rng.random() < 0.7:
            own["event"] = f"seen{position}"
        elif family not in (*declared, "gaussian") and rng.random() < 0.5:
            own["zeros"] = True
            values[[0, -1]] = 0
        if family == "beta" and pick(0, 1):
            own["bounds"], values = (-2, 5), 7 * values - 2
        if family in ("binomial", "beta_binomial"):
            trials = values + counts(2)
            own["trials"] = 9 if given or pick(0, 0, 1) else side(f"trials{position}", trials)
        if family in ("poisson", "negative_binomial") and not given and pick(0, 1, 1):
            own["exposure"] = side(f"years{position}", rng.gamma(4, 0.5, n_rows))
        columns[name] = values if given and pick(0, 1) else with_gaps(values)
        if "event" in own:
            seen = np.append([1, 0], rng.random(n_rows - 2) < 0.5)
            columns[own["event"]] = np.where(columns[name].isna() & pick(0, 1), np.nan, seen)
        if given:
            declared["given"].append(name)
        else:
            ordered = family != "nominal" or len(states) == 2
            own |= {
                "smooth": [p for p in above if p in numeric and rng.random() < 0.4],
                "monotonic": [
                    p for p in above if p in declared["ordinal"] and ordered and pick(0, 1, 1)
                ],
                "interactions": pick(1, 2, "discrete"),
                "pooling": pick("complete", "none", "partial", "partial"),
                "random": pick("intercept", "slopes", "correlated"),
            }
            if family not in (*declared, "poisson", "binomial"):
                own["variance"] = pick("shared", "shared", "by_parents")
                own["spread"] = [p for p in above if p in numeric and (seed + int(p[1])) % 2]
        parents[name], nodes[name] = above, bbn.Node(**own)
        numeric += [name] * (family not in declared)

    group = pick("g", "g", None)
    arcs = [(parent, child) for child, above in parents.items() for parent in above]
    network = bbn.Network([*parents, *arcs], **declared, nodes=nodes, priors=PRIORS, group=group)
    data = pd.DataFrame(columns)
    data = data.assign(g=np.resize(list("uvw"), n_rows)) if group else data
    network = vary_all(network, seed)
    return with_column(network, data, seed) if any_groups else (network, data)
