"""Brute force, from the labelled parameters as the manual defines them.

Nothing here calls the package's maths: it enumerates every state, and integrates on a grid.
"""

import math
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, softmax

MOST_COUNTS = 120
# Each numeric family's density, from its predictor and then its other parameters by name.
DENSITIES = {
    "gaussian": lambda y, eta, sigma: stats.norm.pdf(y, eta, sigma),
    "student_t": lambda y, eta, sigma, nu: stats.t.pdf(y, nu, eta, sigma),
    "poisson": lambda y, eta: stats.poisson.pmf(y, np.exp(np.minimum(eta, 50))),
    "laplace": lambda y, eta, b: stats.laplace.pdf(y, eta, b),
    "own gamma": lambda y, eta, shape: stats.gamma.pdf(
        y, shape, scale=np.exp(np.clip(eta, -50, 50)) / shape
    ),
    "own beta": lambda y, eta, nu: stats.beta.pdf(
        y, nu * expit(np.clip(eta, -30, 30)), nu * expit(-np.clip(eta, -30, 30))
    ),
    "own inflated": lambda y, eta, psi: psi * DENSITIES["poisson"](y, eta) + (1 - psi) * (y == 0),
}


def grid(variable, size):
    """Give points that cover a numeric node's values, and their weights."""
    z, step = np.linspace(-14, 14, size, retstep=True)
    if variable.family.support == "counts":
        return np.arange(MOST_COUNTS), np.ones(MOST_COUNTS)
    if variable.family.support == "positive":
        return (x := variable.centre * np.exp(z / 2)), x * step / 2
    if variable.family.support == "unit":
        return (x := expit(z)), x * (1 - x) * step
    if variable.family.name == "gaussian":
        return variable.centre + variable.scale * z, np.full(size, variable.scale * step)
    return variable.centre + variable.scale * np.sinh(z / 3), variable.scale * np.cosh(
        z / 3
    ) * step / 3


class Oracle:
    def __init__(self, model, draw, chain=0):
        self.network = model.network
        self.variables = {v.name: v for v in model.schema.variables}
        tree = model.idata
        draws = tree["posterior" if "posterior" in tree else "prior"]
        self.draw = draws.to_dataset().isel(chain=chain, draw=draw)
        self.shares = dict(zip(model.groups, model.schema.group_sizes, strict=True))
        self._cache = {}

    def _parameter(self, name, kind, group):
        if (name, kind, group) not in self._cache:
            array = self.draw.get(f"{name}.{kind}")
            if array is not None:
                array = array.sel(group=group) if "group" in array.dims else array
                labels = [array[dim].to_numpy().tolist() for dim in array.dims]
                array = labels, array.to_numpy()
            self._cache[name, kind, group] = array
        return self._cache[name, kind, group]

    @staticmethod
    def _term(label, values):
        result = 1.0
        for part in label.split(":") if label != "Intercept" else ():
            parent, _, state = part.rstrip("]").partition("[")
            result = result * (str(values[parent]) == state if state else values[parent])
        return result

    def factor(self, name, values, group):
        """P(node | parents), where continuous values may be arrays."""
        variable, eta = self.variables[name], 0.0
        for kind in ("coefficient", "group_effect"):
            if (found := self._parameter(name, kind, group)) is not None:
                for j, label in enumerate(found[0][-1]):
                    eta = eta + np.multiply.outer(self._term(label, values), found[1][..., j])
        if not variable.states:
            others = {}
            for kind in list(variable.family.parameters)[1:]:
                labels, value = self._parameter(name, kind, group)
                if labels:
                    (value,) = [
                        s for k, s in zip(labels[0], value, strict=True) if self._term(k, values)
                    ]
                others[kind] = value
            return DENSITIES[variable.family.name](values[name], eta, **others)
        own = variable.states.index(values[name])
        if variable.family.name == "ordinal":
            cuts = [-np.inf, *self._parameter(name, "cutpoint", group)[1], np.inf]
            return expit(cuts[own + 1] - eta) - expit(cuts[own] - eta)
        return softmax(np.concatenate([np.zeros_like(eta[..., :1]), eta], -1), -1)[..., own]

    def needed(self, given, do=()):
        """Strip unobserved leaves, which sum or integrate to one."""
        names = [name for name in self.network.names if name not in do]
        while leaves := [
            name
            for name in names
            if name not in given and not any(name in self.network.parents[n] for n in names)
        ]:
            names.remove(leaves[0])
        return names

    def probability(self, given, group=None, do=None, weight=None, keep=()):
        """P(given | do, group), times the expectation of ``weight(values)``."""
        do = do or {}
        names = self.needed([*given, *keep], do)
        # Discrete leaves stay in, so that their summing to one is tested and not assumed.
        for name in self.network.names:
            parents = set(self.network.parents[name])
            if self.variables[name].states and name not in do and parents <= {*names, *do}:
                names += [name] * (name not in names)
        free = [name for name in names if name not in given]
        discrete = [name for name in free if self.variables[name].states]
        continuous = [self.variables[name] for name in free if name not in discrete]
        grids = [grid(v, 281 if len(continuous) < 3 else 113) for v in continuous]
        axes = np.meshgrid(*(points for points, _ in grids), sparse=True)
        volume = math.prod(np.meshgrid(*(weights for _, weights in grids), sparse=True))
        total = 0.0
        for states in product(*(self.variables[name].states for name in discrete)):
            values = given | do | dict(zip(discrete, states, strict=True))
            values |= {v.name: axis for v, axis in zip(continuous, axes, strict=True)}
            term = weight(values) if weight else 1.0
            for name in names:
                term = term * self.factor(name, values, group)
            total += np.sum(term * volume)
        return total

    def mixed(self, given, group=None, **options):
        shares = self.shares if group is None and self.shares else {group: 1}
        return sum(n * self.probability(given, g, **options) for g, n in shares.items())

    def row(self, row, filled=None):
        given = {k: v for k, v in row.items() if k in self.variables and not pd.isna(v)}
        return np.log(self.probability(given | (filled or {}), row.get(self.network.group)))


def finite_differences(function, x, step=1e-5):
    return np.array([function(x + step * e) - function(x - step * e) for e in np.eye(len(x))]) / (
        2 * step
    )
