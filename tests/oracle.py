"""Brute force, from the labelled parameters as the manual defines them.

Nothing here calls the package's maths: it enumerates every state, and integrates on a grid.
"""

import math
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logit, softmax

MOST_COUNTS = 120
# Each numeric family's density, from its predictor and then its other parameters by name.
DENSITIES = {
    "gaussian": lambda y, eta, sigma: stats.norm.pdf(y, eta, sigma),
    "student_t": lambda y, eta, sigma, nu: stats.t.pdf(y, nu, eta, sigma),
    "poisson": lambda y, eta: stats.poisson.pmf(y, np.exp(np.minimum(eta, 50))),
    "lognormal": lambda y, eta, sigma: stats.lognorm.pdf(y, sigma, scale=_exp(eta)),
    "gamma": lambda y, eta, shape: stats.gamma.pdf(y, shape, scale=_exp(eta) / shape),
    "weibull": lambda y, eta, shape: stats.weibull_min.pdf(y, shape, scale=_exp(eta)),
    "beta": lambda y, eta, phi: DENSITIES["own beta"](y, eta, phi),
    "negative_binomial": lambda y, eta, alpha: stats.nbinom.pmf(
        y, alpha, alpha / (alpha + _exp(eta))
    ),
    "binomial": lambda y, eta, n=10: stats.binom.pmf(y, n, expit(eta)),
    "beta_binomial": lambda y, eta, phi, n=10: stats.betabinom.pmf(
        y, n, phi * expit(np.clip(eta, -30, 30)), phi * expit(-np.clip(eta, -30, 30))
    ),
    "laplace": lambda y, eta, b: stats.laplace.pdf(y, eta, b),
    "own gamma": lambda y, eta, shape: stats.gamma.pdf(
        y, shape, scale=np.exp(np.clip(eta, -50, 50)) / shape
    ),
    "own beta": lambda y, eta, nu: stats.beta.pdf(
        y, nu * expit(np.clip(eta, -30, 30)), nu * expit(-np.clip(eta, -30, 30))
    ),
    "own inflated": lambda y, eta, psi: psi * DENSITIES["poisson"](y, eta) + (1 - psi) * (y == 0),
}


def _exp(eta):
    return np.exp(np.clip(eta, -50, 50))


def density(family, y, eta, bounds=None, **others):
    """Give a density in the column's units, or for extra zeros their probability."""
    low, high = bounds or (0, 1)
    y, name, zeros = (y - low) / (high - low), family.name, others.pop("zeros", None)
    if zeros is None:
        return DENSITIES[name](y, eta, **others) / (high - low)
    if name.startswith("zero_inflated_"):
        plain = DENSITIES[name.removeprefix("zero_inflated_")](y, eta, **others)
        return (1 - zeros) * plain + zeros * (y == 0)
    plain = DENSITIES[name.removeprefix("hurdle_")](np.where(y == 0, 0.5, y), eta, **others)
    return np.where(y == 0, zeros, (1 - zeros) * plain / (high - low))


def curve(knots, x):
    """Give a curve's columns in truncated powers, from its second derivatives at the knots."""
    knots, n = np.array(knots), len(knots)
    x, knots = (x - knots[0]) / np.ptp(knots), (knots - knots[0]) / np.ptp(knots)
    h, penalty = np.diff(knots), np.zeros((n, n))
    for i in range(n - 1):
        penalty[i : i + 2, i : i + 2] += h[i] / 6 * np.array([[2, 1], [1, 2]])
    second = np.zeros((n, n - 2))
    second[1:-1] = np.linalg.inv(np.linalg.cholesky(penalty[1:-1, 1:-1])).T
    jumps = np.diff(np.diff(second, axis=0) / h[:, None], axis=0, prepend=0, append=0) / 6

    def cubic(at):
        # Past the last knot the cubes cancel to a line, which is taken from there.
        inside = np.minimum(at, 1)[..., None] - knots
        slope = 3 * (1 - knots) ** 2 @ jumps
        return np.maximum(inside, 0) ** 3 @ jumps + np.maximum(at - 1, 0)[..., None] * slope

    slope, level = np.polyfit(knots, cubic(knots), 1)
    size = np.sqrt(((cubic(knots) - level - knots[:, None] * slope) ** 2).sum() / n)
    return (cubic(np.asarray(x)) - level - np.asarray(x)[..., None] * slope) / size


def step_shares(contrasts):
    """Give each step's share of a monotonic effect, from Helmert contrasts of their logs."""
    logs = np.zeros(len(contrasts) + 1)
    for k, contrast in enumerate(contrasts, 1):
        logs[: k + 1] += contrast * np.array([-1] * k + [k]) / np.sqrt(2 * k * (k + 1))
    return softmax(logs)


def grid(variable, size, ends=None):
    """Give points that cover a numeric node's values, or a closed range, and their weights."""
    if variable.family.support == "counts":
        low, high = ends or (0, np.inf)
        counts = np.arange(MOST_COUNTS)
        return counts, 1.0 * ((counts >= low) & (counts <= high))
    least, most = {"positive": (0, np.inf), "unit": variable.bounds or (0, 1)}.get(
        variable.family.support, (-np.inf, np.inf)
    )
    low, high = np.clip(ends or (least, most), least, most)
    points, weights = _points(variable, size, low, high)
    if variable.family.name.startswith("hurdle") and (ends or (least,))[0] <= least:
        return np.append(points, least), np.append(weights, 1)
    return points, weights


def _points(variable, size, low, high):
    z, step = np.linspace(-14, 14, size, retstep=True)
    if np.isfinite([low, high]).all():
        return low + (high - low) * expit(z), (high - low) * expit(z) * expit(-z) * step
    if np.isfinite(low) or np.isfinite(high):
        # The logs of the distances reach further towards the end, where a density may be high.
        log_x = z / 2 - np.exp(-z / 3 - 2)
        x = (variable.centre if low == 0 else variable.scale) * np.exp(log_x)
        weights = x * (1 / 2 + np.exp(-z / 3 - 2) / 3) * step
        return (low + x if np.isfinite(low) else high - x), weights
    if variable.family.name == "gaussian":
        return variable.centre + variable.scale * z, np.full(size, variable.scale * step)
    return variable.centre + variable.scale * np.sinh(z / 3), variable.scale * np.cosh(
        z / 3
    ) * step / 3


LINKS = {"log": (np.log, np.exp), "logit": (logit, expit), "identity": (lambda x: x,) * 2}


class Oracle:
    """One draw. A group is a label, or with several columns a dictionary or a tuple of labels.

    With several, `mixed` needs ``shares`` to be set: the number of rows for each tuple.
    """

    def __init__(self, model, draw, chain=0):
        self.network = model.network
        self.variables = {v.name: v for v in model.schema.variables}
        tree = model.idata
        draws = tree["posterior" if "posterior" in tree else "prior"]
        self.draw = draws.to_dataset().isel(chain=chain, draw=draw)
        self.columns, self.shares = list(self.network.groups), {}
        if len(self.columns) == 1:
            (own,) = model.schema.groupings
            self.shares = dict(zip(own.labels, own.sizes, strict=True))
        self.suffixes = [f".{column}" * (len(self.columns) > 1) for column in self.columns]
        self._cache = {}
        # A given column has no factor, unless it has a model for its gaps.
        self.parents = {
            v.name: v.imputed_from or self.network.parents[v.name]
            for v in self.variables.values()
            if not v.given or v.imputed_from is not None
        }

    def _parameter(self, name, kind, group):
        if isinstance(group, dict):
            group = tuple(map(group.get, self.columns))
        if (name, kind, group) not in self._cache:
            array = self.draw.get(f"{name}.{kind}")
            if array is not None:
                levels = group if isinstance(group, tuple) else [group] * len(self.columns)
                for suffix, level in zip(self.suffixes, levels, strict=True):
                    if f"group{suffix}" in array.dims:
                        array = array.sel({f"group{suffix}": level})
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

    def _column(self, name, label, values, group):
        """Give what a coefficient multiplies."""
        kind, _, rest = label.partition("(")
        parent, _, number = rest.partition(")")
        if kind == "s":
            return curve(self.variables[parent].knots, values[parent])[..., int(number[1:-1]) - 1]
        if kind == "mo":
            labels, numbers = self._parameter(name, "coefficient", group)
            own = [j for j, term in enumerate(labels[-1]) if term.startswith(f"steps({parent})")]
            level = self.variables[parent].states.index(values[parent])
            return step_shares(numbers[..., own].ravel())[:level].sum()
        return 0.0 if kind == "steps" else self._term(label, values)

    def _moved(self, link, value, labels, slopes, values):
        """Move a parameter from the centre of the parents that it has slopes in."""
        if len(labels) > 1:
            (slopes,) = [s for k, s in zip(labels[0], slopes, strict=True) if self._term(k, values)]
        pairs = zip(labels[-1], slopes, strict=True)
        shift = sum(slope * (values[p] - self.variables[p].centre) for p, slope in pairs)
        return LINKS[link][1](LINKS[link][0](value) + shift)

    def _aux_effect(self, name, label, group):
        """Add up the groups' effects on one of the other parameters, on its link's scale."""
        each = (self._parameter(name, f"group_aux_effect{end}", group) for end in self.suffixes)
        return sum(own[1][own[0][0].index(label)] for own in each if own is not None)

    def _cutpoints(self, name, group):
        """Give a group's cutpoints: the population's, with other gaps around the same mean."""
        cuts, middle = (
            self._parameter(name, "cutpoint", group)[1],
            self.variables[name].states[1:-1],
        )
        stretch = np.exp([self._aux_effect(name, f"log gap {state}", group) for state in middle])
        own = np.cumsum([0, *np.diff(cuts) * stretch])
        return own - own.mean() + cuts.mean()

    def factor(self, name, values, group):
        """P(node | parents), where continuous values may be arrays."""
        variable, eta, node = self.variables[name], 0.0, self.network.nodes.get(name)
        for kind in ("coefficient", *(f"group_effect{suffix}" for suffix in self.suffixes)):
            if (found := self._parameter(name, kind, group)) is not None:
                for j, label in enumerate(found[0][-1]):
                    column = self._column(name, label, values, group)
                    eta = eta + np.multiply.outer(column, found[1][..., j])
        if not variable.states:
            others = {}
            for kind in list(variable.family.parameters)[1:]:
                labels, value = self._parameter(name, kind, group)
                if labels:
                    (value,) = [
                        s for k, s in zip(labels[0], value, strict=True) if self._term(k, values)
                    ]
                link = variable.family.parameters[kind].link
                if shift := self._aux_effect(
                    name, f"{link} {kind}".removeprefix("identity "), group
                ):
                    value = LINKS[link][1](LINKS[link][0](value) + shift)
                if (slopes := self._parameter(name, f"{kind}_slope", group)) is not None:
                    value = self._moved(link, value, *slopes, values)
                others[kind] = value
            if node and node.exposure:
                eta = eta + np.log(values[node.exposure])
            if node and node.trials:
                others["n"] = values.get(node.trials, node.trials)
            return density(variable.family, values[name], eta, variable.bounds, **others)
        own = variable.states.index(values[name])
        if variable.family.name == "ordinal":
            cuts = [-np.inf, *self._cutpoints(name, group), np.inf]
            return expit(cuts[own + 1] - eta) - expit(cuts[own] - eta)
        return softmax(np.concatenate([np.zeros_like(eta[..., :1]), eta], -1), -1)[..., own]

    def needed(self, given, do=()):
        """Strip unobserved leaves, which sum or integrate to one."""
        names = [name for name in self.parents if name not in do]
        while leaves := [
            name
            for name in names
            if name not in given and not any(name in self.parents[n] for n in names)
        ]:
            names.remove(leaves[0])
        return names

    def probability(self, given, group=None, do=None, weight=None, keep=(), only=None):
        """P(given | do, group), times the expectation of ``weight(values)``.

        A pair among the ``given`` values is a range, and so is a time whose event is 0.
        """
        do, given = do or {}, dict(given)
        for name, node in self.network.nodes.items():
            if node.event and given.pop(node.event, 1) == 0 and name in given:
                given[name] = (given[name], np.inf)
        ranges = {name: given.pop(name) for name in list(given) if isinstance(given[name], tuple)}
        names = self.needed([*given, *keep, *ranges], do)
        # Discrete leaves stay in, so that their summing to one is tested and not assumed.
        for name in self.parents:
            parents = set(self.parents[name]) - given.keys()
            if self.variables[name].states and name not in do and parents <= {*names, *do}:
                names += [name] * (name not in names)
        names = [name for name in names if only is None or name in only]
        free = [name for name in names if name not in given]
        discrete = [name for name in free if self.variables[name].states]
        continuous = [self.variables[name] for name in free if name not in discrete]
        size = 281 if len(continuous) < 3 else 113
        grids = [grid(v, size, ranges.get(v.name)) for v in continuous]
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
        group = tuple(map(row.get, self.columns))
        covariates = {k: given[k] for k in given if k in self.network.given}
        # A given column adds nothing to the score, though its gaps have a model.
        below = self.probability(covariates, group, only=self.network.given) if covariates else 1
        return np.log(self.probability(given | (filled or {}), group) / below)


def finite_differences(function, x, step=1e-5):
    return np.array([function(x + step * e) - function(x - step * e) for e in np.eye(len(x))]) / (
        2 * step
    )
