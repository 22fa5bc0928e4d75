"""The networks and data that are timed."""

import numpy as np
import pandas as pd
from common import as_ordinal, example, short_fit

import bayesbn as bbn


def alarm(form="saturated", rows=500, missing=0.2, groups=5, copies=1):
    """Simulate from ALARM, or from several copies of it side by side."""
    truth, rng = example("alarm"), np.random.default_rng(1)
    tags = [""] if copies == 1 else [f"_{i}" for i in range(copies)]
    data = pd.concat(
        [truth.simulate(rows, missing=missing, random_seed=rng).add_suffix(t) for t in tags], axis=1
    )
    network = bbn.Network(
        [(a + tag, b + tag) for tag in tags for a, b in truth.network.arcs],
        nominal={
            name + tag: states for tag in tags for name, states in truth.network.nominal.items()
        },
        interactions="saturated",
    )
    if form == "pooled":
        network = as_ordinal(network).replace(group="site", random="slopes")
        return network, data.assign(site=np.arange(rows) % groups)
    return network if form == "saturated" else as_ordinal(network), data


def load_kernels():
    """Load the libraries and the kernels, as any earlier fit would have."""
    short_fit(*alarm(), 1, draws=50, tune=10).loo(repair=False)


def child():
    truth = example("child")
    return truth.network, truth.simulate(500, missing=0.2, random_seed=1)


def gaussian(nodes=50, groups=20, rows=1000):
    """Simulate complete rows, with two parents a node and coefficients that vary by group."""
    rng, site = np.random.default_rng(1), np.arange(rows) % groups
    names, values, arcs = [f"x{i}" for i in range(nodes)], np.zeros((rows, nodes)), []
    for node in range(nodes):
        parents = rng.choice(node, min(node, 2), replace=False)
        slopes = rng.normal(rng.choice([-0.5, 0.5], len(parents)), 0.2, (groups, len(parents)))
        mean = rng.normal(0, 0.5, groups)[site] + (slopes[site] * values[:, parents]).sum(axis=1)
        values[:, node] = rng.normal(mean)
        arcs += [(names[parent], names[node]) for parent in parents]
    network = bbn.Network(arcs, group="site", random="slopes")
    return network, pd.DataFrame(values, columns=names).assign(site=site)


def opt():
    """The OPT trial with main effects and Gaussian measurements, which JAGS can be given too."""
    network = bbn.Network(
        "[treatment][age][black][education|age:black][tobacco|education:black][bmi|age:black]"
        "[pockets_before|age:tobacco][pockets_after|pockets_before:treatment]"
        "[preterm|treatment:black:bmi][birthweight|preterm:tobacco:bmi]",
        continuous=["age", "bmi", "pockets_before", "pockets_after", "birthweight"],
        ordinal={"education": ["under 8 years", "8 to 12 years", "over 12 years"]},
        interactions=1,
        group="clinic",
        random="slopes",
    )
    return network, bbn.load_opt()


WORK = {
    "ALARM saturated": alarm,
    "ALARM ordinal": lambda: alarm("ordinal"),
    "ALARM ordinal, 5 groups": lambda: alarm("pooled"),
    "CHILD saturated": child,
    "Gaussian, 20 groups": gaussian,
    "OPT": opt,
}
